"""Tables with a history, made by Spark and Iceberg's Java writers.

Each has a unique `id` and a second key, `k`. Each recipe ends by saying which ids are left, so
that a delete which silently missed cannot pass for a test of deletes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from harness import Warehouse, pairs
from rows import Row
from spark_engine import Spark

UPGRADED = "v2-to-v3"
V1_TO_V3 = ("v1", "v2", "v3")
WITH_DELETES = ("v2", "v3", UPGRADED)
PLAIN = "id int, k int, part string, note string"
PLAIN_VALUES = "id, id * 7 % 10, concat('p', id % 2), concat('note ', id)"


@dataclass
class History:
    """A table that a recipe is making, and afterwards what the tests need to know about it."""

    spark: Spark
    warehouse: Warehouse
    name: str
    version: str
    ids: set[int] = field(default_factory=set)
    keys: str = "k, id"
    #: The rows, where the recipe knows them without asking Spark.
    rows: list[Row] | None = None

    def create(self, columns: str, by: str = "", properties: Mapping[str, object] = {}) -> None:
        # A v1 table has no delete files.
        mode = "copy-on-write" if self.version == "v1" else "merge-on-read"
        settings = {
            "format-version": self.version[1],
            **{f"write.{verb}.mode": mode for verb in ("delete", "update", "merge")},
            **properties,
        }
        partitioning = f"PARTITIONED BY ({by})" if by else ""
        self.spark.run(
            f"CREATE TABLE {self.name} ({columns}) USING iceberg {partitioning}"
            f" TBLPROPERTIES ({pairs(settings)})"
        )

    def insert(self, start: int, stop: int, values: str = PLAIN_VALUES) -> None:
        source = f"SELECT CAST(id AS int) AS id FROM range({start}, {stop}, 1, 1)"
        self.spark.run(f"INSERT INTO {self.name} SELECT {values} FROM ({source})")
        self.ids |= set(range(start, stop))

    def alter(self, *changes: str) -> None:
        self.spark.run(*(f"ALTER TABLE {self.name} {change}" for change in changes))

    def upgrade(self) -> None:
        if self.version == UPGRADED:
            self.alter("SET TBLPROPERTIES ('format-version' = '3')")

    def delete_by_position(self, ids: Iterable[int]) -> None:
        """Delete a few rows."""
        gone = set(ids)
        self.spark.run(f"DELETE FROM {self.name} WHERE id IN ({', '.join(map(str, gone))})")
        self.ids -= gone

    def delete_by_equality(
        self, keys: Sequence[str], rows: Sequence[Row], ids: Iterable[int], spec: int | None = None
    ) -> None:
        self.spark.commit(self.name, delete=rows, keys=keys, spec_id=spec)
        self.ids -= set(ids)

    def add_files(self, files: Mapping[str, pa.Table], **parquet: Any) -> None:
        """Import Parquet files that have no field ids, each given by its path in a Hive folder."""
        folder = self.warehouse.path / "imported" / self.name
        for path, data in files.items():
            file: Path = folder / path
            file.parent.mkdir(parents=True, exist_ok=True)
            pq.write_table(data, file, store_schema=False, **parquet)
            self.ids |= set(data["id"].to_pylist())
        self.spark.run(f"CALL system.add_files('{self.name}', '`parquet`.`{folder}`')")


Recipe = Callable[[History], None]
RECIPES: dict[str, tuple[Recipe, str]] = {}


def recipe(*versions: str) -> Callable[[Recipe], Recipe]:
    def register(make: Recipe) -> Recipe:
        RECIPES.update({f"{make.__name__}-{version}": (make, version) for version in versions})
        return make

    return register


# Formats and deletes


@recipe("v1", UPGRADED)
def appends(t: History) -> None:
    t.create(PLAIN, "part")
    t.insert(0, 20)
    t.insert(20, 40)
    t.upgrade()


@recipe(*WITH_DELETES)
def file_scoped_deletes(t: History) -> None:
    """Position delete files on v2, deletion vectors on v3, and some of each after an upgrade."""
    t.create(PLAIN, "part", {"write.delete.granularity": "file"})
    t.insert(0, 20)
    t.insert(20, 40)
    t.delete_by_position([0, 3, 19, 22])
    t.upgrade()
    t.insert(40, 60)
    t.delete_by_position([2, 41])
    t.spark.run(f"UPDATE {t.name} SET note = 'updated' WHERE id IN (4, 45)")


@recipe("v2", UPGRADED)
def partition_scoped_deletes(t: History) -> None:
    """After the upgrade, a vector supersedes the shared delete file for one data file only."""
    t.create(PLAIN, "part", {"write.delete.granularity": "partition"})
    t.insert(0, 20)
    t.insert(20, 40)
    t.delete_by_position([0, 2, 3, 22, 23, 38])
    t.upgrade()
    t.delete_by_position([4])


@recipe("v2", "v3")
def deletes_across_row_groups(t: History) -> None:
    small = {"write.parquet.row-group-size-bytes": 2000, "write.parquet.page-row-limit": 50}
    t.create(PLAIN, properties=small)
    t.insert(0, 1500)
    t.insert(1500, 1510)
    t.delete_by_position([*range(0, 1500, 7), *range(300, 700), 1499])


@recipe(*WITH_DELETES)
def equality_upserts(t: History) -> None:
    """A delete spares the rows of its own commit, later rows, and other partitions."""
    t.create(PLAIN, "part")
    t.insert(0, 20)
    upserts = [{"id": id, "k": 99, "part": f"p{id % 2}", "note": "upserted"} for id in (1, 2, 3)]
    t.spark.commit(t.name, insert=upserts, delete=upserts)
    t.upgrade()
    deletes = [{"id": 4, "part": "p0"}, {"id": 5, "part": "p0"}, {"id": 24, "part": "p0"}]
    t.delete_by_equality(["id"], deletes, [4])
    t.insert(20, 40)
    t.delete_by_position([7, 30])


@recipe("v2", "v3")
def equality_global(t: History) -> None:
    t.create(PLAIN)
    t.insert(0, 20)
    t.alter("ADD PARTITION FIELD part")
    t.insert(20, 40)
    t.delete_by_equality(["id"], [{"id": id} for id in (1, 20, 21)], [1, 20, 21], spec=0)


@recipe("v2")
def equality_null_keys(t: History) -> None:
    t.create("id int, k int, a string, b int")
    values = "id, id % 3, elt(id % 3 + 1, NULL, '', 'x'), nullif(id % 2, 0)"
    t.insert(0, 12, values)
    t.delete_by_equality(["a"], [{"a": "x"}], [2, 5, 8, 11])
    t.insert(12, 24, values)
    deletes: list[Row] = [{"a": None, "b": None}, {"a": "", "b": 1}]
    t.delete_by_equality(["a", "b"], deletes, [0, 6, 12, 18, 1, 7, 13, 19])


@recipe("v2")
def equality_nested_key(t: History) -> None:
    t.create("id int, k int, who struct<name: string, code: int>")
    values = "id, id % 3, named_struct('name', concat('n', id), 'code', id + 100)"
    t.insert(0, 10, values)
    t.insert(10, 20, values)
    t.delete_by_equality(["who.code"], [{"who": {"code": code}} for code in (103, 115)], [3, 15])
    t.rows = [{"id": i, "k": i % 3, "who": {"name": f"n{i}", "code": i + 100}} for i in t.ids]


@recipe("v2")
def equality_dropped_key(t: History) -> None:
    t.create("id int, k int, old string")
    t.insert(0, 10, "id, id % 3, concat('o', id)")
    t.insert(10, 20, "id, id % 3, concat('o', id)")
    t.delete_by_equality(["old"], [{"old": "o3"}, {"old": "o15"}], [3, 15])
    t.alter("DROP COLUMN old")
    t.insert(20, 30, "id, id % 3")
    t.rows = [{"id": id, "k": id % 3} for id in t.ids]


@recipe("v2")
def equality_widened_key(t: History) -> None:
    """Cut to 32 bits, the second key of the last delete would be 5."""
    t.create(PLAIN)
    t.insert(0, 10)
    t.delete_by_equality(["id"], [{"id": 1}], [1])
    t.alter("ALTER COLUMN id TYPE bigint")
    t.insert(10, 20)
    t.delete_by_equality(["id"], [{"id": 2}, {"id": 2**32 + 5}, {"id": 12}], [2, 12])


# Schema evolution


@recipe(*V1_TO_V3)
def columns_evolved(t: History) -> None:
    t.create("id int, k int, a string, b string, f float, d decimal(9, 2), again string, gone int")
    t.insert(0, 20, "id, id % 5, concat('a', id), concat('b', id), id / 10, id / 4, 'old', id")
    t.delete_by_position([3, 11])
    t.alter(
        "RENAME COLUMN a TO swapping",
        "RENAME COLUMN b TO a",
        "RENAME COLUMN swapping TO b",
        "ALTER COLUMN k FIRST",
        "ALTER COLUMN k TYPE bigint",
        "ALTER COLUMN f TYPE double",
        "ALTER COLUMN d TYPE decimal(30, 2)",
        "DROP COLUMNS again, gone",
        "ADD COLUMN again string",
    )
    t.insert(20, 40, "id * 1000000000L, id, concat('b', id), 'a', id / 10, id * 1e15, 'new'")
    t.alter("ADD COLUMN unwritten date AFTER id")
    t.keys = "k, d, again"


@recipe("v2", "v3")
def nested_evolved(t: History) -> None:
    t.create(
        "id int, k int, s struct<x: int, y: int, z: string, deep: struct<p: float, q: string>>,"
        " l array<struct<x: int, y: int, z: string>>, m map<string, struct<x: int, y: int>>,"
        " numbers array<int>"
    )
    t.insert(
        0,
        20,
        "id, id % 5, if(id % 4 = 0, NULL, (id, -id, 'z', if(id % 3 = 0, NULL, (id / 3, 'q')))),"
        " if(id % 5 = 0, NULL, slice(array((+id, -id, 'z'), NULL, (1, 2, 'w')), 1, id % 4)),"
        " if(id % 6 = 0, NULL, map('a', (id, -id), 'b', NULL)), array(id, NULL)",
    )
    t.delete_by_position([1, 10])
    t.alter(
        "RENAME COLUMN s.x TO swapping",
        "RENAME COLUMN s.y TO x",
        "RENAME COLUMN s.swapping TO y",
        "ALTER COLUMN s.deep FIRST",
        "ALTER COLUMN s.deep.p TYPE double",
        "DROP COLUMNS s.z, l.element.z",
        "ADD COLUMNS s.z string, l.element.z string, m.value.added date",
        "ALTER COLUMN l.element.y FIRST",
        "RENAME COLUMN m.value.x TO renamed",
        "ALTER COLUMN m.value.y TYPE bigint",
        "ALTER COLUMN numbers.element TYPE bigint",
    )
    t.insert(
        20,
        30,
        "id, id % 5, ((id / 3, 'q'), id, -id, 'new'), array((id, -id, 'new')),"
        " map('c', (id, id * 1000000000L, DATE '2024-02-29')), array(id * 1000000000L)",
    )
    t.keys = "s.x, s.deep.p"


@recipe("v3")
def defaults(t: History) -> None:
    t.create("id int, k int, s struct<x: int>")
    t.insert(0, 10, "id, id % 5, named_struct('x', id)")
    types, literal = t.spark.iceberg.types.Types, t.spark.iceberg.expressions.Expressions.lit
    update = t.spark.table(t.name).updateSchema()
    update.addColumn("colour", types.StringType.get(), literal("red"))
    update.addRequiredColumn("size", types.LongType.get(), literal(7))
    update.addColumn("s", "y", types.IntegerType.get(), None, literal(-1))
    update.commit()
    t.spark.table(t.name).updateSchema().updateColumnDefault("colour", literal("blue")).commit()
    t.insert(10, 20, "id, id % 5, (id, id), if(id % 2 = 0, NULL, 'green'), id")
    t.keys = "colour, size"


@recipe("v3")
def equality_on_default(t: History) -> None:
    t.create("id int, k int")
    t.insert(0, 10, "id, id % 5")
    red = t.spark.iceberg.expressions.Expressions.lit("red")
    string = t.spark.iceberg.types.Types.StringType.get()
    t.spark.table(t.name).updateSchema().addColumn("colour", string, red).commit()
    t.insert(10, 20, "id, id % 5, CAST(NULL AS string)")
    t.delete_by_equality(["k", "colour"], [{"k": 1, "colour": "red"}], [1, 6])


# Partitioning


@recipe(*V1_TO_V3)
def partitions_evolved(t: History) -> None:
    values = (
        "id, id % 5, TIMESTAMP '1969-12-31 23:30:00' + make_dt_interval(id % 2 * 400, id % 3),"
        " elt(id % 3 + 1, 'éclair', 'écru', NULL)"
    )
    t.create("id int, k int, ts timestamp, word string", "years(ts)")
    t.insert(0, 6, values)
    for start, (old, new) in enumerate([("year", "month"), ("month", "day"), ("day", "hour")], 1):
        t.alter(f"REPLACE PARTITION FIELD ts_{old} WITH {new}s(ts)")
        t.insert(start * 6, start * 6 + 6, values)
    t.alter("DROP PARTITION FIELD ts_hour", "ADD PARTITION FIELD k")
    t.insert(24, 30, values)
    t.alter("REPLACE PARTITION FIELD k WITH bucket(2, id)", "ADD PARTITION FIELD truncate(2, word)")
    t.insert(30, 40, values)
    t.delete_by_position([1, 7, 20, 25, 33])


@recipe("v2")
def partition_source_dropped(t: History) -> None:
    # Spark cannot write delete files for such a table, whoever rewrote it.
    t.create(PLAIN, "part", {"write.delete.mode": "copy-on-write"})
    t.insert(0, 20)
    t.alter("DROP PARTITION FIELD part")
    t.insert(20, 40)
    t.alter("DROP COLUMN part")


@recipe("v2")
def partition_source_widened(t: History) -> None:
    t.create("id int, k int, d decimal(5, 1)", "truncate(2, k), d")
    t.insert(0, 12, "id, id % 4 - 2, id % 2 - 0.5")
    t.delete_by_position([0, 5])
    t.alter("ALTER COLUMN k TYPE bigint", "ALTER COLUMN d TYPE decimal(20, 1)")
    t.insert(12, 24, "id, id % 4 - 2, id % 2 - 0.5")


@recipe("v2")
def odd_partition_names(t: History) -> None:
    columns = "id int, k int, `ship to` string, `1st-é` int, s struct<region: string>"
    t.create(columns, "`ship to`, `1st-é`, s.region")
    values = (
        "id, id % 5, elt(id % 4 + 1, 'a/b=c', '50% + é?#', '', NULL), id % 2,"
        " named_struct('region', if(id % 2 = 0, 'null', NULL))"
    )
    t.insert(0, 12, values)
    t.insert(12, 24, values)
    t.delete_by_position([0, 1, 14, 15])


@recipe("v2")
def partitions_of_each_type(t: History) -> None:
    t.create(
        "id int, k int, flag boolean, n bigint, x double, d decimal(20, 3), day date,"
        " ts timestamp, ntz timestamp_ntz, bytes binary",
        "flag, n, x, d, day, ts, ntz, bytes",
    )
    first = "true, -5000000000, 1.5, -0.001, DATE '1969-12-31', TIMESTAMP '2024-01-01 00:00:00.5'"
    for start in (0, 4):
        t.insert(start, start + 2, f"id, id, {first}, TIMESTAMP_NTZ '1901-01-01 10:00', X'00FF'")
        t.insert(start + 2, start + 4, "id, id" + ", NULL" * 8)


@recipe("v2")
def uuid_partitions(t: History) -> None:
    t.create("id int, k int")
    uuid = t.spark.iceberg.types.Types.UUIDType.get()
    t.spark.table(t.name).updateSchema().addColumn("u", uuid).commit()
    t.alter("ADD PARTITION FIELD u")
    values = ["00000000-0000-4000-8000-000000000001", "f79c3e09-677c-4bbd-a479-3f349cb785e7", None]
    t.rows = [{"id": id, "k": id % 5, "u": values[id % 3]} for id in range(18)]
    t.spark.commit(t.name, insert=t.rows[:9])
    t.alter("ADD PARTITION FIELD bucket(4, u)")
    t.spark.commit(t.name, insert=t.rows[9:])
    t.ids = set(range(18))


# Files from other writers


def keyed(ids: range, **columns: Any) -> pa.Table:
    keys = {"id": pa.array(ids, pa.int32()), "k": pa.array([id % 5 for id in ids], pa.int32())}
    return pa.table(keys | columns)


@recipe("v1", "v3")
def imported_hive_partitions(t: History) -> None:
    """The partition columns are in no file, and the other columns are found by name."""
    t.create(
        "id int, k int, s struct<a: bigint, b: string>, l array<bigint>, region string, day date",
        "region, day",
    )
    folders = ["region=east/day=2024-01-01"] * 2 + [
        "region=__HIVE_DEFAULT_PARTITION__/day=1960-01-01"
    ]
    files = {}
    for number, folder in enumerate(folders):
        ids = range(number * 10, number * 10 + 10)
        data = keyed(ids, s=[{"b": f"b{id}", "a": id} for id in ids], l=[[id, None] for id in ids])
        files[f"{folder}/{number}.parquet"] = data.select(["l", "k", "s", "id"])
    t.add_files(files)
    t.alter("RENAME COLUMN s.a TO renamed", "RENAME COLUMN l TO list")


def import_timestamps(t: History, unit: str, moments: Sequence[datetime], **parquet: Any) -> None:
    t.create("id int, k int, ts timestamp")
    values = pa.array([*moments, None], pa.timestamp(unit, "UTC"))
    size = len(values)
    files = {f"{n}.parquet": keyed(range(n * size, (n + 1) * size), ts=values) for n in range(2)}
    t.add_files(files, **parquet)
    t.rows = [row for data in files.values() for row in data.to_pylist()]
    t.keys = "ts, id"


@recipe("v2")
def imported_int96(t: History) -> None:
    """As nanoseconds, the years 1600 and 3000 overflow 64 bits."""
    moments = [datetime(year, 6, 1, 1, 2, 3, 456789, UTC) for year in (1600, 1969, 2024, 3000)]
    import_timestamps(t, "us", moments, use_deprecated_int96_timestamps=True)


@recipe("v2")
def imported_milliseconds(t: History) -> None:
    """Spark itself takes these for microseconds, until they are rewritten."""
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    import_timestamps(t, "ms", [epoch + timedelta(milliseconds=n) for n in (-1, 0, 1, 17 * 10**11)])


@recipe("v2")
def imported_delta_encodings(t: History) -> None:
    t.create("id int, k int, n bigint, prefixed string, sized string, x double")
    files = {}
    for start in (0, 300):
        ids = range(start, start + 300)
        files[f"{start}.parquet"] = keyed(
            ids,
            n=[None if id % 9 == 0 else (-3) ** (id % 39) for id in ids],
            prefixed=[None if id % 7 == 0 else f"common/prefix/{id:05}" for id in ids],
            sized=["é" * (id % 11) for id in ids],
            x=[id / 7 for id in ids],
        )
    encodings = dict.fromkeys(["id", "k", "n"], "DELTA_BINARY_PACKED") | {
        "prefixed": "DELTA_BYTE_ARRAY",
        "sized": "DELTA_LENGTH_BYTE_ARRAY",
        "x": "BYTE_STREAM_SPLIT",
    }
    t.add_files(files, data_page_version="2.0", use_dictionary=False, column_encoding=encodings)
    t.rows = [row for data in files.values() for row in data.to_pylist()]
    t.keys = "n, prefixed"
