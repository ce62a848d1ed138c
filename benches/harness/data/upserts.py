"""The source of a MERGE: one row for every hundred of a table, of which a tenth have new keys."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from harness import checksum, files
from harness.data import ssb, synthetic
from harness.data.incoming import Source
from harness.dataset import Dataset, Recipe
from harness.settings import CODEC, LEVEL, Settings

_FILE = "source.parquet"
_ROWS_PER_SOURCE_ROW = 100
_SOURCE_ROWS_PER_INSERT = 10


@dataclass(frozen=True)
class Target:
    recipe: Recipe
    # Unique together. The first is an integer that is never negative.
    keys: tuple[str, ...]
    # An integer column that every update changes, so that the checksum shows a lost one.
    changed: str


SSB = Target(ssb.SHUFFLED, ("lo_orderkey", "lo_linenumber"), "lo_revenue")
WARM_UP = Target(synthetic.WARM_UP, ("a", "b"), "payload_0")


class Upserts:
    """A table, the file to merge into it, and the checksum that it must then have."""

    def __init__(self, settings: Settings, target: Target) -> None:
        self.dataset = Dataset(settings, target.recipe)
        self.keys = target.keys
        name = f"upserts-{target.recipe.name}"
        source = Source(settings, name, partial(_write, self.dataset, target))
        self.path = source.folder / _FILE
        self.rows: int = pq.read_metadata(self.path).num_rows
        self.checksum = source.checksum


def _add(rows: pa.Table, name: str, amount: int) -> pa.Table:
    column = pc.add(rows[name], pa.scalar(amount, rows[name].type))
    return rows.set_column(rows.schema.get_field_index(name), name, column)


def _write(dataset: Dataset, target: Target, folder: Path) -> str:
    paths = sorted(file.path for file in files.of_iceberg(dataset.load()))
    table, keys = f"read_parquet({paths!r})", ", ".join(target.keys)
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        [(repeated, highest)] = database.execute(
            f"SELECT count(*) - count(DISTINCT ({keys})), max({target.keys[0]}) FROM {table}"
        ).fetchall()
    if repeated:
        raise ValueError(f"{repeated} rows of {dataset.name} repeat a key ({keys})")

    sample = pa.concat_tables(
        rows.take(np.arange(0, len(rows), _ROWS_PER_SOURCE_ROW))
        for rows in map(pq.read_table, paths)
    )
    is_new = np.arange(len(sample)) % _SOURCE_ROWS_PER_INSERT == 0
    updates = _add(sample.filter(~is_new), target.changed, 1)
    inserts = _add(sample.filter(is_new), target.keys[0], highest + 1)
    # Shuffled, so that no tool gains from meeting the rows in the table's order.
    order = np.random.default_rng(8).permutation(len(sample))
    rows = pa.concat_tables([updates, inserts]).take(order)
    # A file from outside the table has no field ids.
    plain = pa.schema([(column.name, column.type) for column in rows.schema])
    pq.write_table(rows.cast(plain), folder / _FILE, compression=CODEC, compression_level=LEVEL)

    # The expected rows come from DuckDB, by an anti-join and a union instead of a MERGE.
    source = f"read_parquet({str(folder / _FILE)!r})"
    merged = f"FROM {table} t ANTI JOIN {source} s USING ({keys}) UNION ALL FROM {source}"
    return checksum.of_query(merged, dataset.checked_columns())
