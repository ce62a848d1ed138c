"""The Star Schema Benchmark as one flat table, from Icefold's generator."""

import copy
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from harness import icefold
from harness.dataset import PROPERTIES, Dataset, Recipe
from harness.pruning import Filter
from harness.settings import MB

KEYS = ("c_region", "s_region", "d_year")
FILES = 100

_YEARS = [(1992, 1997)]
_ASIA = [("ASIA", "ASIA")]
_USA = [("UNITED STATES", "UNITED STATES")]
_CITIES = [("UNITED KI1", "UNITED KI1"), ("UNITED KI5", "UNITED KI5")]
FILTERS: dict[str, Filter] = {
    "Q3.1": {"c_region": _ASIA, "s_region": _ASIA, "d_year": _YEARS},
    "Q3.2": {"c_nation": _USA, "s_nation": _USA, "d_year": _YEARS},
    "Q3.3": {"c_city": _CITIES, "s_city": _CITIES, "d_year": _YEARS},
    "Q3.4": {"c_city": _CITIES, "s_city": _CITIES, "d_yearmonth": [("Dec1997", "Dec1997")]},
}


def _dimensions(scale: float) -> list[tuple[str, str, str]]:
    """Each one's source, foreign key and primary key."""
    return [
        ("ssb_dates()", "lo_orderdate", "d_datekey"),
        (f"ssb_customer({scale})", "lo_custkey", "c_custkey"),
        (f"ssb_supplier({scale})", "lo_suppkey", "s_suppkey"),
        (f"ssb_part({scale})", "lo_partkey", "p_partkey"),
    ]


def _export(dataset: Dataset, source: str) -> pa.Table:
    with tempfile.TemporaryDirectory(dir=dataset.settings.data) as directory:
        path = Path(directory, "export.parquet")
        icefold.run(dataset.settings, f"COPY (SELECT * FROM {source}) TO '{path}'")
        table = pq.read_table(path)
    # Plain nullable types, as the peers' own writers would make them.
    plain = [
        (column.name, column.type if pa.types.is_integer(column.type) else pa.string())
        for column in table.schema
    ]
    return table.cast(pa.schema(plain)).combine_chunks()


def _build_with_pyiceberg(dataset: Dataset) -> None:
    scale = dataset.settings.shrink
    facts = _export(dataset, f"ssb_lineorder({scale})")
    dimensions = [
        (_export(dataset, source), foreign, primary)
        for source, foreign, primary in _dimensions(scale)
    ]
    matches = [
        pc.index_in(facts[foreign], table[primary]).combine_chunks()
        for table, foreign, primary in dimensions
    ]
    schema = pa.unify_schemas([facts.schema, *(table.schema for table, _, _ in dimensions)])
    # Joining one file's rows at a time keeps the wide table out of memory.
    with dataset.create(schema).transaction() as transaction:
        for rows in np.array_split(np.random.default_rng(1).permutation(len(facts)), FILES):
            columns = facts.take(rows).columns
            for (table, _, _), match in zip(dimensions, matches, strict=True):
                columns += table.take(match.take(rows)).columns
            transaction.append(pa.table(columns, schema=schema))


def _build_with_icefold(scale: int, dataset: Dataset) -> None:
    settings = dataset.settings
    size = scale * settings.shrink
    properties = {
        **PROPERTIES,
        "write.target-file-size-bytes": str(max(settings.scaled(5 * MB), MB // 4)),
    }
    joins = (
        f"JOIN {source} AS {primary[0]} ON {foreign} = {primary}"
        for source, foreign, primary in _dimensions(size)
    )
    icefold.run(
        settings,
        f"CREATE TABLE {dataset.name} USING iceberg "
        f"TBLPROPERTIES ({', '.join(f'{key!r} = {value!r}' for key, value in properties.items())}) "
        f"AS SELECT * FROM ssb_lineorder({size}) AS lo {' '.join(joins)}",
    )


# Rows in random order, in files that Icefold did not write.
SHUFFLED = Recipe("ssb", _build_with_pyiceberg)


# Larger tables are checked on some columns of each type and dimension, to stay cheap.
_CHECKED = ("lo_orderkey", "lo_linenumber", "lo_revenue", "c_phone", "s_city", "p_name", "d_year")


def at_scale(scale: int) -> Recipe:
    """In the generator's order."""
    return Recipe(f"ssb_scale_{scale}", partial(_build_with_icefold, scale), _CHECKED)


def _build_with_links(copies: int, dataset: Dataset) -> None:
    source = Dataset(dataset.settings, SHUFFLED).load()
    originals = [task.file for task in source.scan().plan_files()]
    table = dataset.create(source.schema().as_arrow())
    (dataset.directory / "data").mkdir(parents=True, exist_ok=True)
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        for number in range(copies * len(originals)):
            file = copy.deepcopy(originals[number % len(originals)])
            path = dataset.directory / "data" / f"copy-{number}.parquet"
            os.link(file.file_path.removeprefix("file://"), path)
            # The second field is file_path, which has no setter.
            file[1] = f"file://{path}"
            append.append_data_file(file)


def linked(copies: int) -> Recipe:
    """Each file of SHUFFLED so many times, as hard links."""
    return Recipe(f"ssb_times_{copies}", partial(_build_with_links, copies), _CHECKED)
