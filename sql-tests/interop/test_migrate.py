"""`migrate` and `add_files` on Hive folders, read back by Spark and PyIceberg."""

import json
import os
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import files_under, local
from rows import assert_same_rows

COLUMNS = (
    "id bigint, n bigint, x double, price decimal(18, 2), wide decimal(30, 4), note string,"
    " blob binary, flag boolean, born date, at timestamp, wall timestamp_ntz,"
    " place struct<city: string, zip: int, floor: int>, tags array<string>,"
    " scores map<string, array<int>>, added string, day date, region string"
)
REGIONS = ["a/b", "x=y", "50%", "%2F", "two words", "a+b:c#d", None]
#: `{0}` to `{2}` are the types of the columns that later files widen.
VALUES = """
    id, CAST(IF(id % 11 = 0, NULL, id * 3 - 300) AS {0}) n,
    CAST(CASE id WHEN 5 THEN double('NaN') WHEN 6 THEN -0.0D ELSE (id - 100) / 4 END AS {1}) x,
    CAST((id - 100) * 1.25 AS {2}) price, CAST((id - 100) * 1e20BD + 0.5 AS decimal(30, 4)) wide,
    concat('longer than a bound is: ', lpad(id, 3, '0'), IF(id % 2 = 0, 'é', '')) note,
    unhex(lpad(hex(id), 4, '0')) blob, id < 50 flag, date_add(DATE '1969-10-01', int(id)) born,
    timestamp_micros((id - 100) * 86400000001) at,
    timestampadd(HOUR, id, TIMESTAMP_NTZ '2024-03-01 00:00:00.000001') wall,
    IF(id % 13 = 0, NULL, named_struct('city', concat('c', id), 'zip', int(id) {3})) place,
    IF(id % 9 = 0, NULL, array('t', NULL, string(id))) tags, map('k', array(int(id))) scores, {4}
    date_add(DATE '2024-01-01', int(id DIV 70)) day, {5} region
"""
FILTERS = [
    "id >= 139",
    "n < -290",
    "n > 300",
    "n IS NULL",
    "x < -24.0",
    "price <= -123.75",
    "price > 130.00",
    "note >= 'longer than a bound is: 208'",
    "flag = true",
    "born < '1969-10-03'",
    "at < '1969-09-25T00:00:00+00:00'",
    "wall > '2024-03-09T15:00:00'",
    "place.zip > 205",
    "added IS NULL",
    "added = 'new 150'",
    "day = '2024-01-02'",
    # Iceberg 1.11 for Java throws if IN meets a string partition that is null.
    "region IS NOT NULL AND region IN ('a/b', '%2F', '50%')",
    "region IS NULL",
]
PAIR = pa.table({"id": pa.array([1, 2], pa.int64()), "note": ["a", "b"]})
PAIR_COLUMNS = "id bigint NOT NULL, note string"


def migrate(name, folder, more=""):
    return f"CALL system.migrate(table => '{name}', location => '{folder}' {more})"


def add_files(name, folder, more=""):
    return (
        f"CALL system.add_files(table => '{name}', source_table => '`parquet`.`{folder}`' {more})"
    )


def state_of(folder):
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files_under(folder)}


def write(folder, files, **parquet):
    """Write tables as Parquet, and bytes as they are."""
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            (folder / path).write_bytes(content)
        else:
            pq.write_table(content, folder / path, store_schema=False, **parquet)
    return folder


def create(icefold, warehouse, columns, by=""):
    name = warehouse.new_name()
    icefold.sql(f"CREATE TABLE {name} ({columns}) {by and f'PARTITIONED BY ({by})'}")
    return name


class Hive:
    """A folder that Spark wrote twice, the second time with more and wider columns."""

    def __init__(self, spark, folder):
        regions = ", ".join("NULL" if region is None else f"'{region}'" for region in REGIONS)
        region = f"array({regions})[int(id % {len(REGIONS)})]"
        early = VALUES.format("int", "float", "decimal(9, 2)", "", "", region)
        more = ", 'floor', int(id % 4)", "concat('new ', id) added,"
        late = VALUES.format("bigint", "double", "decimal(18, 2)", *more, region)
        for values, ids in [(early, "0, 140"), (late, "140, 210")]:
            rows = spark.session.sql(f"SELECT {values} FROM range({ids}, 1, 1)")
            rows.write.mode("append").partitionBy("day", "region").parquet(str(folder))

        self.folder, self.state = folder, state_of(folder)
        self.files = set(folder.rglob("*.parquet"))
        source = spark.session.read.schema(COLUMNS).parquet(str(folder))
        self.rows = source.toArrow().to_pylist()
        matches = source.selectExpr("id", f"array({', '.join(FILTERS)})").collect()
        self.ids = {
            condition: sorted(id for id, holds in matches if holds[place])
            for place, condition in enumerate(FILTERS)
        }


@pytest.fixture(scope="module")
def hive(spark, tmp_path_factory):
    return Hive(spark, tmp_path_factory.mktemp("hive") / "sales")


@pytest.fixture(scope="module")
def migrated(hive, icefold, warehouse):
    name = warehouse.new_name()
    assert icefold.sql(migrate(name, hive.folder)) == [{"migrated_files_count": len(hive.files)}]
    return name


@pytest.fixture
def assert_read_by_all(icefold, spark, warehouse):
    def check(name, expected):
        columns = ", ".join(expected[0])
        assert_same_rows(spark.rows(f"SELECT {columns} FROM {name}"), expected, "Spark")
        assert_same_rows(icefold.select(f"SELECT {columns} FROM {name}"), expected, "Icefold")
        rows = [{column: row[column] for column in expected[0]} for row in warehouse.rows(name)]
        assert_same_rows(rows, expected, "PyIceberg")

    return check


def test_the_folder_has_what_it_is_meant_to(hive):
    names = {part for file in hive.state for part in file.relative_to(hive.folder).parts}
    assert {"_SUCCESS", "._SUCCESS.crc", "region=__HIVE_DEFAULT_PARTITION__"} <= names
    assert {"region=a%2Fb", "region=%252F", "region=two words"} <= names
    schemas = [pq.read_metadata(file).schema for file in hive.files]
    assert len({len(schema) for schema in schemas}) == 2
    assert {own.physical_type for own in schemas[0] if own.name == "at"} == {"INT96"}
    assert {row["region"] for row in hive.rows} == set(REGIONS)
    assert all(0 < len(ids) < len(hive.rows) for ids in hive.ids.values())


def test_a_migrated_table(migrated, hive, spark, warehouse, assert_read_by_all):
    assert_read_by_all(migrated, hive.rows)
    assert spark.session.table(migrated).dtypes == spark.session.createDataFrame([], COLUMNS).dtypes
    table = warehouse.table(migrated)
    assert [field.name for field in table.spec().fields] == ["day", "region"]
    assert table.properties["migrated"] == "true"
    assert json.loads(table.properties["schema.name-mapping.default"])
    assert len(table.snapshots()) == 1
    assert {local(file.file_path) for file in warehouse.data_files(migrated)} == hive.files
    assert state_of(hive.folder) == hive.state


def test_filters_find_the_same_rows(migrated, hive, icefold, spark, warehouse):
    each = (f"SELECT {n} place, id FROM {migrated} WHERE {own}" for n, own in enumerate(FILTERS))
    query = " UNION ALL ".join(each)
    expected = [{"place": n, "id": id} for n, own in enumerate(FILTERS) for id in hive.ids[own]]
    assert_same_rows(spark.rows(query), expected, "Spark")
    assert_same_rows(icefold.sql(query), expected, "Icefold")
    for condition, ids in hive.ids.items():
        # PyIceberg takes a column from the partition only if it is selected.
        rows = warehouse.rows(
            migrated, row_filter=condition, selected_fields=("id", "day", "region")
        )
        assert sorted(row["id"] for row in rows) == ids, condition


@pytest.mark.parametrize("condition", ["id >= 139", "n > 300", "price > 130.00", "flag = true"])
def test_the_bounds_skip_files(condition, migrated, hive, warehouse):
    planned = list(warehouse.table(migrated).scan(row_filter=condition).plan_files())
    assert 0 < len(planned) < len(hive.files) / 2


def test_optimizing_a_migrated_table(migrated, hive, icefold, warehouse, assert_read_by_all):
    name = warehouse.fork(migrated)
    assert icefold.optimize(name, "FULL ZORDER BY n, at")["rewritten_data_files_count"] == 21
    assert_read_by_all(name, hive.rows)
    assert not {local(file.file_path) for file in warehouse.data_files(name)} & hive.files
    assert state_of(hive.folder) == hive.state


def test_add_files_records_what_spark_does(hive, icefold, spark, warehouse, assert_read_by_all):
    ours, theirs = warehouse.new_name(), warehouse.new_name()
    for name in (ours, theirs):
        spark.run(f"CREATE TABLE {name} ({COLUMNS}) USING iceberg PARTITIONED BY (day, region)")
    result = icefold.sql(add_files(ours, hive.folder))
    assert result == [{"added_files_count": 21, "changed_partition_count": 21}]
    assert_read_by_all(ours, hive.rows)
    assert state_of(hive.folder) == hive.state

    spark.run(add_files(theirs, hive.folder))
    # Decoded, since a bound may be stored in the file's narrower type.
    query = (
        "SELECT file_path, partition, record_count, file_size_in_bytes, split_offsets,"
        " readable_metrics FROM {}.files"
    )
    found, wanted = (
        {local(row.pop("file_path")): row for row in spark.rows(query.format(name))}
        for name in (ours, theirs)
    )
    assert found.keys() == wanted.keys() == hive.files
    compared = set()
    for file, entry in found.items():
        metrics, sparks = entry.pop("readable_metrics"), wanted[file].pop("readable_metrics")
        assert entry == wanted[file] | {"split_offsets": [4]}
        for column, own in metrics.items():
            for metric, value in own.items():
                if value is not None and sparks[column][metric] is not None:
                    assert value == sparks[column][metric], (file, column, metric)
                    compared.add((column, metric))
    bounded = "id n x price wide note blob flag born wall place.city place.zip place.floor added"
    for metric in ("column_size", "value_count", "null_value_count", "lower_bound", "upper_bound"):
        assert {column for column, own in compared if own == metric} >= set(bounded.split())

    # Spark spells the paths in its own way.
    assert "already has 21 of these files" in icefold.error(add_files(theirs, hive.folder))


def test_partition_filter(hive, icefold, warehouse):
    name = create(icefold, warehouse, COLUMNS, "day, region")

    def add(pairs):
        return add_files(name, hive.folder, f", partition_filter => map({pairs})")

    assert icefold.sql(add("'region', 'a/b'"))[0]["added_files_count"] == 3
    null = "'day', '2024-01-02', 'region', '__HIVE_DEFAULT_PARTITION__'"
    assert icefold.sql(add(null)) == [{"added_files_count": 1, "changed_partition_count": 1}]
    expected = [
        row["id"]
        for row in hive.rows
        if row["region"] == "a/b" or (row["region"], row["day"]) == (None, date(2024, 1, 2))
    ]
    assert_same_rows(icefold.sql(f"SELECT id FROM {name}"), [{"id": id} for id in expected])

    location = warehouse.metadata_location(name)
    assert "no files in that partition" in icefold.error(add("'region', 'nowhere'"))
    assert "not partitioned by regoin" in icefold.error(add("'regoin', 'a/b'"))
    assert "already has 2 of these files" in icefold.error(add("'day', '2024-01-02'"))
    assert warehouse.metadata_location(name) == location


def test_partition_types(icefold, warehouse, tmp_path, assert_read_by_all):
    path = "n=7/code=007/city=Z%C3%BCrich/price=1.50/at=2024-01-01 10%3A00%3A00/part-0"
    hidden = {"_temporary/0/part-0": PAIR, ".hive-staging/part-0": PAIR, "n=8/empty": b""}
    write(tmp_path, {path: PAIR, **hidden})
    name = warehouse.new_name()
    types = ", partition_types => 'price decimal(9, 2), at timestamptz'"
    assert icefold.sql(migrate(name, tmp_path, types)) == [{"migrated_files_count": 1}]
    values = {"n": 7, "code": "007", "city": "Zürich", "price": Decimal("1.50")}
    values["at"] = datetime(2024, 1, 1, 10, tzinfo=UTC)
    assert_read_by_all(name, [row | values for row in PAIR.to_pylist()])


def test_bounds_of_many_row_groups(icefold, spark, warehouse, tmp_path):
    ids = [50, 99, 0, 51, 52, 53]
    at = pa.array([id * 86_400_000_000 for id in ids], pa.timestamp("us", "UTC"))
    write(tmp_path, {"a.parquet": pa.table({"id": ids, "at": at})}, row_group_size=2)
    name = warehouse.new_name()
    icefold.sql(migrate(name, tmp_path))

    # Java hides offsets that lie beyond the size, even if that is not selected.
    columns = "split_offsets, file_size_in_bytes, readable_metrics m"
    [file] = spark.rows(f"SELECT {columns} FROM {name}.files")
    assert len(file["split_offsets"]) == 3
    bounds = {column: (own["lower_bound"], own["upper_bound"]) for column, own in file["m"].items()}
    assert bounds == {"id": (0, 99), "at": (at[2].as_py(), at[1].as_py())}
    query = f"SELECT id FROM {name} WHERE at > '1970-04-01T00:00:00Z'"
    assert icefold.sql(query) == spark.rows(query) == [{"id": 99}]


def test_files_that_spell_columns_in_another_case(icefold, warehouse, tmp_path, assert_read_by_all):
    write(tmp_path, {"a.parquet": PAIR, "b.parquet": PAIR.rename_columns(["ID", "Note"])})
    name = warehouse.new_name()
    icefold.sql(migrate(name, tmp_path))
    assert_read_by_all(name, PAIR.to_pylist() * 2)


@pytest.mark.parametrize("rewrite", ["OPTIMIZE TABLE {} FULL", "DELETE FROM {} WHERE id = 1"])
def test_rewritten_files_are_not_imported_again(icefold, warehouse, tmp_path, rewrite):
    folder = write(tmp_path / "hive", {"a.parquet": pa.table({"id": [1, 2]})})
    name = warehouse.new_name()
    icefold.sql(migrate(name, folder))
    icefold.sql(rewrite.format(name))
    assert "already has 1 of these files, or their rows" in icefold.error(add_files(name, folder))
    icefold.sql(f"OPTIMIZE TABLE {name} FULL")
    icefold.sql(f"CALL system.expire_snapshots('{name}', TIMESTAMP '2999-01-01')")
    assert "has imported some of these files before" in icefold.error(add_files(name, folder))

    icefold.sql(f"DELETE FROM {name}")
    icefold.sql(add_files(name, folder))
    assert len(warehouse.data_files(name)) == 1


def test_duplicates_are_refused(icefold, warehouse, tmp_path):
    folder = write(tmp_path / "hive", {"a.parquet": PAIR})
    (tmp_path / "link").symlink_to(folder)
    name = warehouse.new_name()
    icefold.sql(migrate(name, folder))
    location = warehouse.metadata_location(name)
    write(folder, {"b.parquet": PAIR})

    for spelling in [
        folder,
        f"{folder}/",
        f"file:{folder}",
        folder.as_uri(),
        f"{tmp_path}//hive/.",
        f"{folder}/../hive",
        os.path.relpath(folder, icefold.home),
        tmp_path / "link",
        folder / "a.parquet",
    ]:
        assert "already has 1 of these files" in icefold.error(add_files(name, spelling)), spelling
    assert "already exists" in icefold.error(migrate(name, folder))
    assert warehouse.metadata_location(name) == location

    icefold.sql(add_files(name, folder, ", check_duplicate_files => false"))
    assert len(warehouse.data_files(name)) == 3


def with_field_ids(*ids):
    fields = zip(PAIR.schema, ids, strict=True)
    return PAIR.cast(pa.schema(f.with_metadata({"PARQUET:field_id": str(id)}) for f, id in fields))


#: What lies beside a good file `p=1/a.parquet`, and what the message must have.
BAD_FOLDERS = {
    "type_clash": (
        {"p=2/b.parquet": PAIR.set_column(1, "note", pa.array([1, 2]))},
        ["p=2/b.parquet", "column note"],
    ),
    "other_partition_column": ({"q=2/b.parquet": PAIR}, ["partitioned by (p)", "by (q)"]),
    "file_outside_partitions": ({"b.parquet": PAIR}, ["b.parquet", "partitioned by"]),
    "not_parquet": ({"p=2/b.csv": b"id,note\n1,a\n" * 9}, ["p=2/b.csv", "Parquet"]),
    "delta": ({"_delta_log/00000000000000000000.json": b"{}"}, ["Delta Lake"]),
    "transactional_hive": ({"p=2/delta_0000001_0000001/b": PAIR}, ["transactional Hive"]),
    "wrong_field_ids": ({"p=2/b.parquet": with_field_ids(2, 1)}, ["p=2/b.parquet", "field id"]),
    "path_contradicts_file": (
        {"p=2/b.parquet": PAIR.append_column("p", pa.array([2, 3], pa.int32()))},
        ["p=2/b.parquet", "other values than its path"],
    ),
}
#: The same, for what only an existing table can refuse.
MISFITS = {
    "extra_column": (
        {"p=2/b.parquet": PAIR.append_column("extra", pa.array([1, 2]))},
        ["p=2/b.parquet", "column extra"],
    ),
    "missing_required_column": ({"p=2/b.parquet": PAIR.select(["note"])}, ["lacks the column id"]),
    "null_in_required_column": (
        {"p=2/b.parquet": PAIR.set_column(0, "id", pa.array([1, None]))},
        ["column id may hold nulls"],
    ),
    "partition_value_of_another_type": ({"p=two/b.parquet": PAIR}, ["p=two is no int"]),
}


@pytest.mark.parametrize("case", BAD_FOLDERS)
def test_a_refused_migration_makes_no_table(case, icefold, warehouse, tmp_path):
    files, words = BAD_FOLDERS[case]
    state = state_of(write(tmp_path, {"p=1/a.parquet": PAIR, **files}))
    name = warehouse.new_name()
    message = icefold.error(migrate(name, tmp_path))
    assert all(word in message for word in words), message
    assert not warehouse.catalog.table_exists(name)
    assert state_of(tmp_path) == state


@pytest.mark.parametrize("case", BAD_FOLDERS | MISFITS)
def test_refused_files_commit_nothing(case, icefold, warehouse, tmp_path):
    files, words = (BAD_FOLDERS | MISFITS)[case]
    state = state_of(write(tmp_path, {"p=1/a.parquet": PAIR, **files}))
    name = create(icefold, warehouse, f"{PAIR_COLUMNS}, p int", "p")
    before = warehouse.metadata_location(name), warehouse.stored(name)
    message = icefold.error(add_files(name, tmp_path))
    assert all(word in message for word in words), message
    assert (warehouse.metadata_location(name), warehouse.stored(name)) == before
    assert state_of(tmp_path) == state


def test_timestamps_in_milliseconds_are_refused(icefold, warehouse, tmp_path):
    """Spark would read them as microseconds."""
    write(tmp_path, {"a.parquet": pa.table({"at": pa.array([1], pa.timestamp("ms", "UTC"))})})
    existing = create(icefold, warehouse, "at timestamptz")
    for statement in (migrate(warehouse.new_name(), tmp_path), add_files(existing, tmp_path)):
        assert "copy its rows with read_parquet" in icefold.error(statement)


@pytest.mark.parametrize("by", ["", "note", "p, note", "bucket(4, p)"])
def test_a_table_that_is_partitioned_otherwise(by, icefold, warehouse, tmp_path):
    name = create(icefold, warehouse, f"{PAIR_COLUMNS}, p int", by)
    message = icefold.error(add_files(name, write(tmp_path, {"p=1/a.parquet": PAIR})))
    assert "its folders are partitioned by (p)" in message
    assert warehouse.table(name).snapshots() == []
