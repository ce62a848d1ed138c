"""Tables whose files are ORC or Avro: read, changed, and rewritten as Parquet."""

import io
import random
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cache, partial
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import orc

from avro_bytes import HEADER, AvroBytes, decode, read_varint, write_avro
from file_checks import assert_entries_describe_files
from harness import files_under, local
from rows import assert_same_rows
from spark_tables import PLAIN, RECIPES, History
from tampering import DATA, POSITION_DELETES, attempt_write, edit_files

FORMATS = ("orc", "avro")
#: Each codec as the table property spells it, and as the file does.
CODECS = {
    "orc": {"none": 0, "zlib": 1, "snappy": 2, "lzo": 3, "lz4": 4, "zstd": 5},
    "avro": {"uncompressed": "null", "gzip": "deflate", "snappy": "snappy", "zstd": "zstandard"},
}
LINEAGE = ("_row_id", "_last_updated_sequence_number")
TO_PARQUET = "SET TBLPROPERTIES ('write.format.default' = 'parquet')"


@dataclass
class Foreign(History):
    """A table whose data and delete files are all written in `format`."""

    format: str = "orc"

    def create(self, columns, by="", properties=()):
        super().create(columns, by, {"write.format.default": self.format, **dict(properties)})

    def add_columns(self, **types):
        """Add columns of types that Spark SQL cannot spell."""
        update = self.spark.table(self.name).updateSchema()
        for column, kind in types.items():
            update.addColumn(column, self.spark.iceberg.types.Types.fromPrimitiveString(kind))
        update.commit()


def new_table(spark, warehouse, format, version="v2"):
    return Foreign(spark, warehouse, warehouse.new_name(format), version, format=format)


def formats(files):
    return {file.file_format.name.lower() for file in files}


def codec_of(path):
    data = path.read_bytes()
    if path.suffix == ".orc":
        # pyarrow has no name for LZO. The postscript begins with the footer's length and the codec.
        postscript = io.BytesIO(data[-1 - data[-1] :])
        tag, _, next_tag, codec = (read_varint(postscript) for _ in range(4))
        assert (tag, next_tag) == (0x08, 0x10)
        return codec
    return decode(io.BytesIO(data[4:]), HEADER).get("avro.codec", b"null").decode()


def assert_only_parquet(warehouse, name):
    assert formats(warehouse.data_files(name)) == {"parquet"}
    assert warehouse.delete_files(name) == []
    assert_entries_describe_files(warehouse, name)


# Types, codecs, deletes and schema evolution


def decimals(precision, scale):
    most = Decimal(f"{10**precision - 1}e-{scale}")
    values = [f"-{most}", f"-1e-{scale}", "0", f"128e-{scale}", "1", f"{most}"]
    return f"decimal({precision}, {scale})", [f"'{value}'" for value in values]


DAYS = ["0001-01-01", "1500-03-01", "1582-10-10", "1969-12-31", "1970-01-01", "9999-12-31"]
# Before 1970, ORC stores the next second once the fraction reaches a millisecond. So the last
# second of 1969 is stored as the first of 1970, and comes back as that.
MOMENTS = [
    "0001-01-01 00:00:00",
    "1500-03-01 01:02:03.456789",
    "1969-12-31 23:59:58.000999",
    "1969-12-31 23:59:58.001",
    "1969-12-31 23:59:59.5",
    "1970-01-01 00:00:00.000001",
    "2014-12-31 23:59:59.9",
    "9999-12-31 23:59:59.999999",
]
FLOATS = ["'NaN'", "'-0.0'", "'0.0'", "'-Infinity'", "'Infinity'", "'0.1'", "'1e-45'"]
POINT = "struct<x: double, inner: struct<label: string>>"
#: Each column's type, and values that Spark casts to it. Every column also has nulls.
COLUMNS = {
    "c_boolean": ("boolean", ["true", "false"]),
    "c_int": ("int", [-(2**31), -1, 0, 2**31 - 1]),
    "c_long": ("bigint", [-(2**63), -1, 0, 2**53 + 1, 2**63 - 1]),
    "c_float": ("float", FLOATS),
    "c_double": ("double", FLOATS),
    "c_decimal9": decimals(9, 2),
    "c_decimal18": decimals(18, 0),
    "c_decimal19": decimals(19, 4),
    "c_decimal38": decimals(38, 10),
    "c_date": ("date", [f"'{day}'" for day in DAYS]),
    "c_timestamp": ("timestamp_ntz", [f"'{moment}'" for moment in MOMENTS]),
    "c_timestamptz": ("timestamp", [f"'{moment}'" for moment in MOMENTS]),
    "c_string": ("string", ["''", "'é😀'", "chr(0)", "repeat('z', 5000)", "string(id)"]),
    "c_binary": ("binary", ["X''", "X'00'", "X'FF80'"]),
    "c_all_null": ("string", []),
    "c_struct": (POINT, ["(NULL, NULL)", "(-0.0D, struct(NULL))", "(id, struct('label'))"]),
    "c_lists": ("array<array<int>>", ["array()", "array(array())", "array(NULL, array(id, NULL))"]),
    "c_points": (f"array<{POINT}>", ["array(NULL, (1.5D, struct('p')))"]),
    "c_map": ("map<string, double>", ["map()", "map('b', double('NaN'), 'a', NULL)"]),
    "c_int_keys": ("map<int, array<bigint>>", ["map(3, array(id), 1, array(), 2, NULL)"]),
    "c_date_keys": ("map<date, decimal(20, 2)>", ["map('1500-03-01', -1.25, '2024-02-29', id)"]),
    "c_struct_keys": (
        "map<struct<a: int, b: string>, timestamp>",
        ["map((id, 'b'), '1960-01-01')"],
    ),
    "`ship to`": ("string", ["'here'"]),
    "`1st-é`": ("struct<`a.b`: int, `c d`: int>", ["(id, -id)"]),
}
UUIDS = ["00000000-0000-4000-8000-000000000001", "f79c3e09-677c-4bbd-a479-3f349cb785e7"]


def cycle(kind, values):
    cases = (f"WHEN {n} THEN CAST({value} AS {kind})" for n, value in enumerate([*values, "NULL"]))
    return f"CASE id % {len(values) + 1} {' '.join(cases)} END"


def every_type(t):
    """A file in each codec."""
    columns = ", ".join(f"{column} {kind}" for column, (kind, _) in COLUMNS.items())
    t.create(f"id int NOT NULL, k int, {columns}")
    t.add_columns(c_uuid="uuid", c_fixed="fixed[3]")
    more = [("string", [f"'{each}'" for each in UUIDS]), ("binary", ["X'000000'", "X'FF0080'"])]
    values = ", ".join(cycle(*column) for column in [*COLUMNS.values(), *more])
    for number, codec in enumerate(CODECS[t.format]):
        t.alter(f"SET TBLPROPERTIES ('write.{t.format}.compression-codec' = '{codec}')")
        t.insert(number * 20, number * 20 + 20, f"id, id % 5, {values}")
    codecs = {codec_of(local(file.file_path)) for file in t.warehouse.data_files(t.name)}
    assert codecs == set(CODECS[t.format].values())
    t.delete_by_position([1, 22])
    t.keys = "c_timestamp, c_double, `ship to`"


def many_stripes(t):
    """Avro's blocks are 64 kB whatever the table says."""
    t.create(PLAIN, properties={"write.orc.stripe-size-bytes": 1024})
    t.insert(
        0, 16_000, "id, id * 7 % 10, concat('p', id % 2), if(id % 11 = 0, NULL, hex(hash(id)))"
    )
    (path,) = (local(file.file_path) for file in t.warehouse.data_files(t.name))
    assert (orc.ORCFile(path).nstripes if t.format == "orc" else len(AvroBytes(path).blocks)) >= 3
    t.spark.run(f"DELETE FROM {t.name} WHERE id % 7 = 0 OR id BETWEEN 5000 AND 10500 OR id = 15999")
    t.ids = {id for id in range(15_999) if id % 7 and not 5000 <= id <= 10_500}


def formats_mixed(t):
    """Files of each format, with deletes in each of the others."""
    t.create(PLAIN, properties={"write.delete.granularity": "partition"})
    for number, format in enumerate(["parquet", *FORMATS]):
        t.alter(f"SET TBLPROPERTIES ('write.format.default' = '{format}')")
        t.insert(number * 10, number * 10 + 10)
    for number, format in enumerate(["parquet", *FORMATS]):
        t.alter(f"SET TBLPROPERTIES ('write.format.default' = '{format}')")
        t.delete_by_position(range(number, 30, 10))
        gone = range(number + 5, 30, 10)
        t.delete_by_equality(["id"], [{"id": id} for id in gone], gone)


SHARED_RECIPES = (
    "partition_scoped_deletes-v2-to-v3",
    "equality_upserts-v2",
    "equality_null_keys-v2",
    "columns_evolved-v3",
    "nested_evolved-v2",
)
CASES = {
    f"{format}-{case}": (format, *recipe)
    for format in FORMATS
    for case, recipe in {
        "every_type-v2": (every_type, "v2"),
        "every_type-v3": (every_type, "v3"),
        "many_stripes-v2": (many_stripes, "v2"),
        **{case: RECIPES[case] for case in SHARED_RECIPES},
    }.items()
} | {"formats_mixed-v2": ("orc", formats_mixed, "v2")}


@dataclass
class Original:
    table: Foreign
    #: `*`, and row lineage where rows have it.
    columns: str
    rows: list


@pytest.fixture(scope="module", params=CASES)
def original(request, spark, warehouse):
    format, make, version = CASES[request.param]
    t = new_table(spark, warehouse, format, version)
    make(t)
    t.alter(TO_PARQUET)
    assert format in formats(warehouse.data_files(t.name))
    assert formats(warehouse.delete_files(t.name)) >= {"puffin" if version == "v3" else format}
    has_row_ids = warehouse.metadata(t.name).get("next-row-id", 0) > 0
    columns = ", ".join(["*", *LINEAGE]) if has_row_ids else "*"
    rows = spark.rows(f"SELECT {columns} FROM {t.name}")
    assert sorted(row["id"] for row in rows) == sorted(t.ids)
    return Original(t, columns, rows)


def test_select(original, icefold):
    name = original.table.name
    rows = [{key: row[key] for key in row if key not in LINEAGE} for row in original.rows]
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), rows)
    assert icefold.sql(f"SELECT count(*) n FROM {name}") == [{"n": len(rows)}]
    some = [{"k": row["k"], "id": row["id"]} for row in rows if row["id"] > 12 and row["k"] != 1]
    assert_same_rows(icefold.select(f"SELECT k, id FROM {name} WHERE id > 12 AND k <> 1"), some)


def test_zorder(original, icefold, spark, warehouse):
    name = warehouse.fork(original.table.name)
    icefold.optimize(name, f"ZORDER BY {original.table.keys}")
    assert_only_parquet(warehouse, name)
    assert_same_rows(spark.rows(f"SELECT {original.columns} FROM {name}"), original.rows, "Spark")


@pytest.mark.parametrize("format", FORMATS)
def test_types_that_spark_lacks(format, icefold, spark, warehouse):
    t = new_table(spark, warehouse, format, "v3")
    t.create("id int")
    t.add_columns(at="time", ns="timestamp_ns", tz="timestamptz_ns")
    times = [time.min, time(0, 0, 0, 1), time.max]
    moments = [f"1970-01-01T00:00:00.00000000{id}" for id in range(3)]
    rows = [
        {"id": id, "at": times[id].isoformat(), "ns": moment, "tz": f"{moment}+00:00"}
        for id, moment in enumerate(moments)
    ]
    spark.commit(t.name, rows)
    name = fork_as_parquet(warehouse, t.name)

    icefold.optimize(name, "SORT BY at")

    assert formats(warehouse.data_files(name)) == {"parquet"}
    data = warehouse.table(name).scan().to_arrow()
    assert data["at"].to_pylist() == times
    for column in ("id", "ns", "tz"):
        assert data[column].cast(pa.int64()).to_pylist() == [0, 1, 2]


# Changes


@pytest.fixture(scope="module")
def plain(spark, warehouse):
    """Gives a table of one file, which still asks for its format."""

    @cache
    def make(format, version):
        t = new_table(spark, warehouse, format, version)
        t.create(PLAIN)
        t.insert(0, 20)
        return t.name

    return make


def plain_row(id, **changes):
    return {"id": id, "k": id * 7 % 10, "part": f"p{id % 2}", "note": f"note {id}"} | changes


def fork_as_parquet(warehouse, source, more=()):
    name, properties = warehouse.fork(source), {"write.format.default": "parquet", **dict(more)}
    warehouse.edit_metadata(name, lambda metadata: metadata["properties"].update(properties))
    return name


def merge(name):
    return (
        f"MERGE INTO {name} t USING (SELECT * FROM (VALUES (7), (30)) v(id)) s ON t.id = s.id"
        " WHEN MATCHED THEN UPDATE SET k = -1"
        " WHEN NOT MATCHED THEN INSERT (id, k, part, note) VALUES (s.id, 0, 'p0', 'note 30')"
    )


@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
@pytest.mark.parametrize("version", ["v2", "v3"])
@pytest.mark.parametrize("format", FORMATS)
def test_delete_update_and_merge(format, version, mode, plain, icefold, spark, warehouse):
    """Each statement has a fork of its own, or only the first would meet the original file."""
    modes = {f"write.{verb}.mode": mode for verb in ("delete", "update", "merge")}
    names = [fork_as_parquet(warehouse, plain(format, version), modes) for _ in range(3)]

    icefold.sql(
        f"DELETE FROM {names[0]} WHERE id = 7;"
        f" UPDATE {names[1]} SET note = 'new' WHERE id = 7; {merge(names[2])}"
    )

    kept = [plain_row(id) for id in range(20) if id != 7]
    changed = [[], [plain_row(7, note="new")], [plain_row(7, k=-1), plain_row(30)]]
    for name, rows in zip(names, changed, strict=True):
        assert (format in formats(warehouse.data_files(name))) == (mode == "merge-on-read")
        columns = "*, _row_id" if version == "v3" else "*"
        found = spark.rows(f"SELECT {columns} FROM {name}")
        for row in found:
            assert row.pop("_row_id", row["id"]) == row["id"] or row["id"] == 30
        assert_same_rows(found, kept + rows, "Spark")
        assert_same_rows(icefold.select(f"SELECT * FROM {name}"), kept + rows, "Icefold")


@pytest.mark.parametrize(
    "how", ["", "BINPACK", "SORT BY id", "ZORDER BY k, id", "HILBERT BY k, id"]
)
@pytest.mark.parametrize("format", FORMATS)
def test_one_well_sized_file_becomes_parquet(format, how, plain, icefold, warehouse):
    name = fork_as_parquet(warehouse, plain(format, "v2"))
    (file,) = warehouse.data_files(name)
    result = icefold.optimize(name, how, {"target-file-size-bytes": file.file_size_in_bytes})
    assert result["rewritten_data_files_count"] == 1
    assert_only_parquet(warehouse, name)
    assert_same_rows(warehouse.rows(name), map(plain_row, range(20)))


@pytest.mark.parametrize("format", FORMATS)
def test_a_table_that_asks_for_the_format_is_only_read(format, plain, icefold, warehouse):
    name = warehouse.fork(plain(format, "v2"))
    for statement in (
        f"OPTIMIZE {name}",
        f"OPTIMIZE {name} ZORDER BY k, id",
        f"INSERT INTO {name} SELECT * FROM {name}",
        f"DELETE FROM {name} WHERE id = 7",
        f"UPDATE {name} SET k = 0 WHERE id = 7",
        merge(name),
    ):
        outcome = attempt_write(icefold, warehouse, name, statement)
        assert outcome.refused, statement
        assert "write.format.default" in outcome.message
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), map(plain_row, range(20)))

    icefold.sql(f"ALTER TABLE {name} {TO_PARQUET}; OPTIMIZE {name}")
    assert_only_parquet(warehouse, name)


# Files without field ids


@pytest.mark.parametrize("format", FORMATS)
def test_name_mapping(format, icefold, spark, warehouse, tmp_path):
    """Spark imports a file whose columns are in another order, and then renames some."""
    schema = pa.schema({"s": pa.struct({"b": pa.string(), "a": pa.int64()}), "id": pa.int32()})
    data = [{"s": {"b": f"b{id}", "a": -id}, "id": id} for id in range(5)]
    if format == "orc":
        orc.write_table(pa.Table.from_pylist(data, schema), tmp_path / "0.orc")
    else:
        inner = [{"name": "b", "type": "string"}, {"name": "a", "type": "long"}]
        fields = [
            {"name": "s", "type": {"type": "record", "name": "s", "fields": inner}},
            {"name": "id", "type": "int"},
        ]
        write_avro(tmp_path / "0.avro", {"type": "record", "name": "r", "fields": fields}, data)
    t = History(spark, warehouse, warehouse.new_name(), "v2")
    t.create("id int, s struct<a: bigint, b: string>, absent string")
    spark.run(f"CALL system.add_files('{t.name}', '`{format}`.`{tmp_path}`')")
    t.alter("RENAME COLUMN s.a TO renamed", "RENAME COLUMN id TO key")
    rows = [{"key": id, "s": {"renamed": -id, "b": f"b{id}"}, "absent": None} for id in range(5)]
    assert_same_rows(spark.rows(f"SELECT * FROM {t.name}"), rows, "Spark")

    assert_same_rows(icefold.select(f"SELECT * FROM {t.name}"), rows, "Icefold")
    icefold.optimize(t.name, "ZORDER BY key, s.renamed")
    assert_only_parquet(warehouse, t.name)
    assert_same_rows(spark.rows(f"SELECT * FROM {t.name}"), rows, "Spark")


def migrate(name, folder):
    return f"CALL system.migrate(table => '{name}', location => '{folder}')"


def add_files(name, folder):
    return f"CALL system.add_files('{name}', '`orc`.`{folder}`')"


def contents(folder):
    return {file: file.read_bytes() for file in files_under(folder)}


HIVE_COLUMNS = (
    "id bigint, tiny int, small int, x float, price decimal(18, 2), wide decimal(30, 4),"
    " note string, blob binary, flag boolean, born date, at timestamp_ntz,"
    " place struct<city: string, zip: int>, tags array<string>, scores map<int, double>,"
    " day date, region string"
)
HIVE_VALUES = """
    id, tinyint(id - 20) tiny, smallint(id * -800) small,
    float(CASE id WHEN 5 THEN double('NaN') WHEN 6 THEN -0.0D ELSE id / 4 END) x,
    CAST((id - 20) * 1.25 AS decimal(18, 2)) price, CAST(id * -1e20BD AS decimal(30, 4)) wide,
    IF(id % 7 = 0, NULL, concat('é', id)) note, unhex(hex(id)) blob, id < 9 flag,
    date_add(DATE '1582-10-15', int(id) * 5000) born, {} at,
    CAST(IF(id % 5 = 0, NULL, (concat('c', id), id)) AS struct<city: string, zip: int>) place,
    IF(id % 9 = 0, NULL, array('t', NULL)) tags, map(int(id), 0.5D) scores,
    date_add(DATE '2024-01-01', int(id DIV 20)) day, elt(int(id % 3) + 1, 'a/b', 'x=y', NULL) region
"""
HIVE_MOMENT = "timestamp_micros((id - {}) * 86400001001)"


@pytest.fixture(scope="module", params=["spark", "pyarrow"])
def hive(request, spark, tmp_path_factory):
    """A folder in Hive's layout, and its rows."""
    folder = tmp_path_factory.mktemp("hive") / "sales"
    query = f"SELECT {HIVE_VALUES} FROM range(0, 40, 1, 1)"
    # pyarrow's fractions before 1970 are refused.
    moment = HIVE_MOMENT.format(20 if request.param == "spark" else 0)
    wall = spark.session.sql(query.format(f"CAST({moment} AS timestamp_ntz)")).toArrow()
    if request.param == "spark":
        rows = spark.session.sql(query.format(moment))
        with jvm_zone(spark, "UTC"):
            rows.write.partitionBy("day", "region").orc(str(folder))
    else:
        escaped = {"a/b": "a%2Fb", "x=y": "x%3Dy", None: "__HIVE_DEFAULT_PARTITION__"}
        places = [f"day={row['day']}/region={escaped[row['region']]}" for row in wall.to_pylist()]
        for place in set(places):
            data = wall.filter([each == place for each in places]).drop_columns(["day", "region"])
            (folder / place).mkdir(parents=True)
            # Hive's own files have no extension.
            orc.write_table(data, folder / place / "000000_0", compression="zstd")
    return folder, wall.to_pylist()


@pytest.mark.parametrize("procedure", [migrate, add_files])
def test_a_hive_folder(procedure, hive, icefold, spark, warehouse):
    folder, rows = hive
    name, before = warehouse.new_name(), contents(folder)
    if procedure is add_files:
        icefold.sql(f"CREATE TABLE {name} ({HIVE_COLUMNS}) PARTITIONED BY (day, region)")

    icefold.sql(procedure(name, folder))

    files = warehouse.data_files(name)
    assert (len(files), formats(files)) == (6, {"orc"})
    assert str(warehouse.table(name).schema().find_type("at")) == "timestamp"
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), rows, "Icefold")
    # Java takes a second off pyarrow's fractional times before 1970, until they are rewritten.
    with jvm_zone(spark, "UTC"):
        since_1970 = spark.rows(f"SELECT * FROM {name} WHERE id >= 20")
    assert_same_rows(since_1970, rows[20:], "Spark")
    # Wrong bounds would lose these rows.
    edges = "id = 39 OR price = -23.75 OR born = DATE '1582-10-15' OR note = 'é9' OR isnan(x)"
    found = spark.rows(f"SELECT id FROM {name} WHERE {edges}")
    assert sorted(row["id"] for row in found) == [0, 1, 5, 9, 39]

    icefold.optimize(name, "ZORDER BY id, at")
    assert_only_parquet(warehouse, name)
    assert_same_rows(spark.rows(f"SELECT * FROM {name}"), rows, "Spark")
    assert contents(folder) == before


@contextmanager
def jvm_zone(spark, zone):
    """ORC's writer takes its zone from the JVM, and Spark's casts take theirs from the session."""
    zones = spark.jvm.java.util.TimeZone
    before = zones.getDefault()
    zones.setDefault(zones.getTimeZone(zone))
    spark.session.conf.set("spark.sql.session.timeZone", zone)
    try:
        yield
    finally:
        zones.setDefault(before)
        spark.session.conf.set("spark.sql.session.timeZone", "UTC")


def write_moments(spark, folder, zone, moments):
    values = ", ".join(f"({id}, TIMESTAMP '{moment}')" for id, moment in enumerate(moments))
    with jvm_zone(spark, zone):
        rows = spark.session.sql(f"SELECT * FROM VALUES {values} v(id, happened)")
        rows.coalesce(1).write.orc(str(folder))
    (file,) = folder.glob("*.orc")
    assert orc.ORCFile(file).nrows == len(moments)


@pytest.mark.parametrize("zone", ["UTC", "America/Los_Angeles", "GMT+08:00", "Australia/Sydney"])
def test_a_timestamp_is_the_writers_wall_clock(zone, icefold, spark, warehouse, tmp_path):
    moments = [
        datetime(1901, 6, 1, 12),
        datetime(1969, 7, 20, 20, 17, 40, 123456),
        datetime(2015, 1, 1),
        # On either side of the changes of Los Angeles's clocks, and in the hour that it has twice.
        datetime(2024, 3, 10, 1, 59, 59, 999999),
        datetime(2024, 3, 10, 3),
        datetime(2024, 11, 3, 1, 30),
        datetime(2024, 11, 3, 2),
        datetime(2099, 7, 1, 12),
        datetime(9999, 1, 1, 12),
    ]
    write_moments(spark, tmp_path / "t", zone, moments)
    rows = [{"id": id, "happened": moment} for id, moment in enumerate(moments)]
    name = warehouse.new_name()

    icefold.sql(migrate(name, tmp_path / "t"))

    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), rows, "Icefold")
    for row in (rows[0], rows[-1]):
        query = f"SELECT id FROM {name} WHERE happened = TIMESTAMP_NTZ '{row['happened']}'"
        assert icefold.sql(query) == [{"id": row["id"]}]
    icefold.optimize(name, "ZORDER BY id, happened")
    assert_same_rows(spark.rows(f"SELECT * FROM {name}"), rows, "Spark")


def test_an_instant_and_an_old_timestamp_in_utc(icefold, warehouse, tmp_path):
    rows = [{"wall": datetime(1800, 1, 1, 1), "instant": datetime(2024, 7, 1, 1, 2, 3, 4, UTC)}]
    orc.write_table(pa.Table.from_pylist(rows), tmp_path / "0.orc")
    name = warehouse.new_name()
    icefold.sql(migrate(name, tmp_path))
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), rows)


@pytest.fixture
def assert_import_refused(icefold, warehouse):
    def check(folder, columns, reason):
        name, before = warehouse.new_name(), contents(folder)
        assert reason in icefold.error(migrate(name, folder))
        assert not warehouse.catalog.table_exists(name)
        icefold.sql(f"CREATE TABLE {name} ({columns})")
        outcome = attempt_write(icefold, warehouse, name, add_files(name, folder))
        assert outcome.refused
        assert reason in outcome.message
        assert contents(folder) == before

    return check


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("date", pa.array([date(2024, 1, 1), date(1582, 10, 4)])),
        ("array<date>", pa.array([[date(2024, 1, 1)], [date(1, 1, 1)]])),
        # The finer value is neither the lowest nor the highest, so no statistics show it.
        ("timestamp_ntz", pa.array([0, 10**9 + 1, 10**18], pa.timestamp("ns"))),
        # Java reads this a second early.
        ("timestamp_ntz", pa.array([-86_400_001_001], pa.timestamp("us"))),
    ],
    ids=["Julian date", "nested Julian date", "nanoseconds", "negative fraction"],
)
def test_values_that_would_change_are_refused(kind, values, assert_import_refused, tmp_path):
    orc.write_table(pa.table({"happened": values}), tmp_path / "0.orc")
    assert_import_refused(tmp_path, f"happened {kind}", "happened")


@pytest.mark.parametrize("year", [1880, 2200])
def test_a_local_timestamp_without_known_rules_is_refused(
    year, assert_import_refused, spark, tmp_path
):
    moments = [datetime(2024, 1, 1), datetime(year, 6, 1)]
    write_moments(spark, tmp_path / "t", "America/Los_Angeles", moments)
    assert_import_refused(tmp_path / "t", "id int, happened timestamp_ntz", "happened")


def test_integers_that_spark_could_not_read_are_refused(assert_import_refused, tmp_path):
    for number, kind in enumerate([pa.int16(), pa.int64()]):
        orc.write_table(pa.table({"small": pa.array([1], kind)}), tmp_path / f"{number}.orc")
    assert_import_refused(tmp_path, "small bigint", "column small in 8 or 16 bits")


def test_a_hive_acid_file_is_refused(assert_import_refused, tmp_path):
    event = {
        "operation": pa.array([0], pa.int32()),
        "originalTransaction": [1],
        "bucket": pa.array([536870912], pa.int32()),
        "rowId": [0],
        "currentTransaction": [1],
        "row": [{"id": 1}],
    }
    orc.write_table(pa.table(event), tmp_path / "bucket_00000")
    assert_import_refused(tmp_path, "id bigint", "transactional")


# Damage


@dataclass
class Victim:
    name: str
    content: int
    path: Path
    has_checksum: bool


@pytest.fixture(scope="module", params=["orc-zlib", "orc-none", "avro-gzip", "avro-snappy"])
def healthy(request, spark, warehouse):
    """A data file and a position delete file, each of several blocks if it is Avro."""
    format, codec = request.param.split("-")
    t = new_table(spark, warehouse, format)
    t.create(f"{PLAIN}, tags array<int>", properties={f"write.{format}.compression-codec": codec})
    t.insert(0, 6000, "id, id % 10, concat('p', id % 2), hex(hash(id)), array(id, NULL)")
    spark.run(f"DELETE FROM {t.name} WHERE id % 3 = 0")
    t.alter(TO_PARQUET)
    return t.name, codec, spark.rows(f"SELECT * FROM {t.name}")


@pytest.fixture(params=[DATA, POSITION_DELETES], ids=["data", "deletes"])
def victim(request, healthy, warehouse):
    name, codec, _ = healthy
    (file,) = (warehouse.data_files if request.param == DATA else warehouse.delete_files)(name)
    before = contents(warehouse.location(name))
    yield Victim(name, request.param, local(file.file_path), codec == "snappy")
    for path, data in before.items():
        path.write_bytes(data)


def test_a_file_cut_short(victim, icefold, warehouse):
    whole = victim.path.read_bytes()
    sizes = [0, 3, 40, len(whole) // 2, len(whole) - 17, len(whole) - 1]
    if victim.path.suffix == ".avro":
        # Cut where a block begins, an Avro file is still well formed.
        blocks = AvroBytes(victim.path).blocks
        assert len(blocks) > 1
        sizes += [blocks[0].place.start, blocks[-1].place.start]
    name = warehouse.fork(victim.name)

    for manifest_agrees in (False, True):
        for size in sizes:
            victim.path.write_bytes(whole[:size])
            if manifest_agrees:
                edit = partial(dict.update, file_size_in_bytes=size)
                edit_files(warehouse, name, edit, victim.content)
            for sql in (f"SELECT max(note) FROM {name}", f"OPTIMIZE {name} ZORDER BY k, id"):
                outcome = attempt_write(icefold, warehouse, name, sql)
                case = f"{sql}, on {size} of {len(whole)} bytes, {manifest_agrees=}"
                assert outcome.refused, case
                assert victim.path.name in outcome.message, case


def test_flipped_bytes(victim, healthy, icefold, warehouse):
    whole, generator = victim.path.read_bytes(), random.Random(7)
    assert icefold.sql(f"SELECT count(note) n FROM {victim.name}") == [{"n": len(healthy[2])}]
    # Nothing guards Avro's header, which is at the start, or ORC's footer, which is at the end.
    start = AvroBytes(victim.path).blocks[0].place.start if victim.has_checksum else 0
    anywhere = range(start, len(whole))
    places = [*generator.sample(anywhere, 6), *generator.sample(anywhere[:200], 3)]
    places += generator.sample(anywhere[-200:], 4)

    for place in places:
        damaged = bytearray(whole)
        damaged[place] ^= generator.randrange(1, 256)
        victim.path.write_bytes(damaged)
        name = warehouse.fork(victim.name)
        outcome = attempt_write(icefold, warehouse, name, f"OPTIMIZE {name} ZORDER BY k, id")
        if victim.has_checksum and outcome.refused:
            assert victim.path.name in outcome.message, f"byte {place}"
        elif victim.has_checksum:
            assert_same_rows(warehouse.rows(name), healthy[2], f"byte {place}: PyIceberg")
