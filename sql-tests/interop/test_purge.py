"""Equality deletes become position deletes, and REORG lets VACUUM erase what was deleted."""

import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from avro_bytes import AvroBytes, decompress
from debezium import Database, append, apply_changes, event
from harness import files_under, local, pairs
from parquet_bytes import Chunk, PageHeader, ParquetBytes
from rows import assert_same_rows
from spark_tables import RECIPES, History
from streams import Stream
from twins import LINEAGE

# Converting equality deletes


def convert(icefold, name, more=""):
    [result] = icefold.sql(f"CALL system.convert_equality_deletes(table => '{name}'{more})")
    assert list(result) == [
        "removed_equality_delete_files_count",
        "added_delete_files_count",
        "deleted_rows_count",
    ]
    return list(result.values())


def paths(files):
    return {file.file_path for file in files}


def equality_deletes(warehouse, name):
    return [file for file in warehouse.delete_files(name) if file.equality_ids]


@pytest.mark.parametrize(
    ("recipe", "deleted"),
    [
        ("equality_upserts-v2", 4),
        ("equality_upserts-v2-to-v3", 4),
        ("equality_global-v3", 3),
        ("equality_null_keys-v2", 12),
    ],
)
def test_javas_equality_deletes_are_converted(recipe, deleted, icefold, spark, warehouse):
    make, version = RECIPES[recipe]
    t = History(spark, warehouse, warehouse.new_name(), version)
    make(t)
    query = f"SELECT *{f', {LINEAGE}' if 'v3' in version else ''} FROM {t.name}"
    rows, parent, data = spark.rows(query), warehouse.head(t.name), warehouse.data_files(t.name)
    equalities = len(equality_deletes(warehouse, t.name))

    result = convert(icefold, t.name)

    head = warehouse.table(t.name).current_snapshot()
    assert (head.parent_snapshot_id, head.summary.operation.value) == (parent, "delete")
    assert result == [equalities, int(head.summary["added-delete-files"]), deleted]
    assert equality_deletes(warehouse, t.name) == []
    assert paths(warehouse.data_files(t.name)) == paths(data)
    assert_same_rows(spark.rows(query), rows, "Spark")
    plain = [{key: row[key] for key in row if not key.startswith("_")} for row in rows]
    assert_same_rows(warehouse.rows(t.name), plain, "PyIceberg")
    assert {row["id"] for row in rows} == t.ids
    assert icefold.sql(f"SELECT id FROM table_changes('{t.name}', {parent})") == []


@pytest.mark.parametrize("version", [2, 3])
def test_pyiceberg_follows_a_change_stream(version, icefold, warehouse, tmp_path):
    t, database = Stream(icefold, warehouse, tmp_path / "in"), Database()
    t.create(rest=f"PARTITIONED BY (part) TBLPROPERTIES ('format-version' = '{version}')")
    for _ in range(2):
        t.put(database.change(80))
        t.apply("batch_size => 30")
        with pytest.raises(ValueError, match="equality deletes"):
            warehouse.rows(t.name)
        live = len(database.rows)
        deleted = sum(file.record_count for file in warehouse.data_files(t.name)) - live
        earlier = [file for file in warehouse.delete_files(t.name) if not file.equality_ids]

        _, _, rows = convert(icefold, t.name)

        assert rows == deleted - sum(file.record_count for file in earlier) > 0
        assert_same_rows(warehouse.rows(t.name), database.rows, "PyIceberg")
    location = warehouse.metadata_location(t.name)
    assert convert(icefold, t.name) == [0, 0, 0]
    assert t.apply() == 0, "the position in the source is kept"
    assert warehouse.metadata_location(t.name) == location


def test_a_condition_converts_the_deletes_of_its_partitions(icefold, spark, warehouse):
    t = History(spark, warehouse, warehouse.new_name(), "v2")
    t.create("id int, part string")
    t.alter("ADD PARTITION FIELD part")
    t.insert(0, 10, "id, concat('p', id % 2)")
    t.delete_by_equality(["id"], [{"id": 0, "part": "p0"}, {"id": 1, "part": "p1"}], [0, 1])
    t.delete_by_equality(["id"], [{"id": 2}, {"id": 3}], [2, 3], spec=0)

    # The global delete is converted as a whole, for the other partition too.
    for part, removed, left in [("p0", 2, 1), ("p1", 1, 0)]:
        assert convert(icefold, t.name, f""", where => 'part = "{part}"'""")[0] == removed
        assert len(equality_deletes(warehouse, t.name)) == left
        assert sorted(row["id"] for row in spark.rows(f"SELECT id FROM {t.name}")) == sorted(t.ids)


# Searching files

# Fields of parquet.thrift, and its codecs.
CODEC, UNCOMPRESSED_SIZE, DEFINITION_BYTES, REPETITION_BYTES, IS_COMPRESSED = 4, 2, 5, 6, 7
CODECS = {0: None, 1: "snappy", 2: "gzip", 6: "zstd"}


def pages(path):
    """Yield each page's kind and decompressed values."""
    file = ParquetBytes(path)
    for chunk in file.chunks():
        codec = CODECS[chunk[Chunk.METADATA][CODEC]]
        for page in file.pages_of(chunk):
            v2 = page.header.get(PageHeader.V2, {})
            levels = v2.get(DEFINITION_BYTES, 0) + v2.get(REPETITION_BYTES, 0)
            body, size = file.body(page)[levels:], page.header[UNCOMPRESSED_SIZE] - levels
            is_compressed = codec and size and v2.get(IS_COMPRESSED, True)
            yield page.kind, bytes(pa.decompress(body, size, codec)) if is_compressed else body


def contents(path):
    """Yield every form in which a file may hold a value. Its bytes include any footer."""
    data = path.read_bytes()
    yield "name", str(path).encode()
    yield "bytes", data
    if data.startswith(b"\x1f\x8b"):
        yield "gzip", gzip.decompress(data)
    elif data.startswith(b"Obj\1"):
        avro = AvroBytes(path)
        kind = "manifest list" if path.name.startswith("snap-") else "manifest"
        yield from ((kind, decompress(avro.codec, block.frame)) for block in avro.blocks)
    elif data.startswith(b"PAR1"):
        yield from pages(path)
        yield "rows", repr(pq.ParquetFile(path).read().to_pydict()).encode()


def search(folder, value):
    """Return where `value` is, as pairs of a form and a file."""
    return {
        (form, str(path.relative_to(folder)))
        for path in files_under(folder)
        for form, data in contents(path)
        if value.encode() in data
    }


def forms(folder, value):
    return {form for form, _ in search(folder, value)}


# Erasing

#: Each is short enough to be a whole bound. TENANT is also the greatest partition value.
SECRET, TENANT = "mallory-4711", "zeta-0815"
NAMES = {
    "lowest": [SECRET, "nina", "olga"],
    "highest": ["ada", "bob", SECRET],
    "between": ["ada", SECRET, "zoe"] * 40,
    "clean": ["ada", "zoe"],
    TENANT: [SECRET] * 2,
}
PEOPLE = [{"tenant": tenant, "name": name} for tenant, names in NAMES.items() for name in names]
OTHERS = [row for row in PEOPLE if row["name"] != SECRET]
#: By the way that rows are deleted, the format version and the delete mode.
WAYS = {
    "copy_on_write": (2, "copy-on-write"),
    "positions": (2, "merge-on-read"),
    "vectors": (3, "merge-on-read"),
    "equality": (2, "merge-on-read"),
}


def people(engine, warehouse, way="positions", properties=()):
    """Make a table with a file for each tenant."""
    name, (version, mode) = warehouse.new_name(), WAYS[way]
    settings = {"format-version": version, "write.delete.mode": mode, **dict(properties)}
    engine(
        f"CREATE TABLE {name} (tenant string, name string) USING iceberg"
        f" PARTITIONED BY (tenant) TBLPROPERTIES ({pairs(settings)})"
    )
    engine(f"INSERT INTO {name} VALUES {', '.join(str(tuple(row.values())) for row in PEOPLE)}")
    return name


def reorg(icefold, name, where=""):
    [result] = icefold.sql(f"REORG TABLE {name} {where} APPLY (PURGE)")
    assert list(result) == [
        "rewritten_data_files_count",
        "added_data_files_count",
        "removed_delete_files_count",
        "snapshot_id",
        "kept_by_snapshots",
        "kept_by_refs",
    ]
    return result


def vacuum(icefold, name):
    icefold.sql(f"VACUUM {name} RETAIN 0 HOURS")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("writer", ["icefold", "spark"])
def test_a_deleted_value_is_in_no_file(writer, way, icefold, spark, warehouse, tmp_path):
    engine = icefold.sql if writer == "icefold" else spark.run
    name = people(engine, warehouse, way)
    folder, files = warehouse.location(name), warehouse.data_files(name)
    assert SECRET.encode() in {file.lower_bounds[2] for file in files}
    assert SECRET.encode() in {file.upper_bounds[2] for file in files}
    [clean] = (file.file_path for file in files if file.partition[0] == "clean")
    if way != "equality":
        engine(f"DELETE FROM {name} WHERE name = '{SECRET}'")
    elif writer == "spark":
        keys = [{"tenant": tenant, "name": SECRET} for tenant in NAMES if tenant != "clean"]
        spark.commit(name, delete=keys, keys=["name"])
    else:
        append(tmp_path / "1.json", [event("d", {"name": SECRET})])
        icefold.sql(apply_changes(name, tmp_path, key="name"))
    deletes = len(warehouse.delete_files(name))
    assert (deletes == 0) == (way == "copy_on_write")
    assert forms(folder, SECRET) >= {"bytes", "dictionary", "rows", "manifest"}
    assert forms(folder, TENANT) >= {"name", "rows", "manifest", "manifest list"}

    result = reorg(icefold, name)
    vacuum(icefold, name)

    assert search(folder, SECRET) == set()
    assert search(folder, TENANT) == set()
    assert_same_rows(warehouse.rows(name), OTHERS, "PyIceberg")
    assert clean in paths(warehouse.data_files(name))
    assert result["added_data_files_count"] == (3 if deletes else 0)
    assert result["removed_delete_files_count"] == deletes
    assert result["kept_by_refs"] == []


def test_nor_is_it_after_an_earlier_rewrite_and_expiry(icefold, warehouse):
    """The last snapshot still lists the replaced files as removed, with their bounds."""
    name = people(icefold.sql, warehouse)
    folder = warehouse.location(name)
    icefold.sql(f"DELETE FROM {name} WHERE name = '{SECRET}'; OPTIMIZE {name} FULL")
    vacuum(icefold, name)
    assert "manifest" in forms(folder, SECRET)

    assert reorg(icefold, name)["rewritten_data_files_count"] == 0
    vacuum(icefold, name)

    assert search(folder, SECRET) == set()
    assert_same_rows(warehouse.rows(name), OTHERS)


def test_nor_in_statistics_or_compressed_metadata(icefold, warehouse):
    name = people(icefold.sql, warehouse, properties={"write.metadata.compression-codec": "gzip"})
    folder = local(warehouse.table(name).location())
    [analyzed] = icefold.sql(f"ANALYZE TABLE {name}")
    statistics = local(analyzed["partition_statistics_file"]).relative_to(folder)
    assert ("rows", str(statistics)) in search(folder, TENANT)
    assert "gzip" in forms(folder, "write.delete.mode")

    icefold.sql(f"DELETE FROM {name} WHERE name = '{SECRET}'; ANALYZE TABLE {name}")
    reorg(icefold, name)
    vacuum(icefold, name)

    assert search(folder, SECRET) | search(folder, TENANT) == set()
    assert_same_rows(warehouse.rows(name), OTHERS)


def test_nor_does_an_empty_folder_have_it_as_its_name(icefold, warehouse):
    name = people(icefold.sql, warehouse)
    folder = warehouse.location(name)
    assert list(folder.rglob(f"*{TENANT}*"))
    icefold.sql(f"DELETE FROM {name} WHERE tenant = '{TENANT}'")
    reorg(icefold, name)
    vacuum(icefold, name)
    assert list(folder.rglob(f"*{TENANT}*")) == []


@pytest.mark.parametrize(("column", "writer"), [("card", "spark"), ("who.card", "icefold")])
def test_a_dropped_columns_values_are_in_no_file(column, writer, icefold, spark, warehouse):
    engine, name = icefold.sql if writer == "icefold" else spark.run, warehouse.new_name()
    top, nested = (SECRET, "kept") if column == "card" else ("kept", SECRET)
    who = f"named_struct('age', 7, 'card', '{nested}')"
    engine(f"CREATE TABLE {name} (id int, card string, who struct<age: int, card: string>)")
    engine(f"INSERT INTO {name} SELECT 1, '{top}', {who}")
    # A new column of the old name must not be taken for the old one.
    engine(f"ALTER TABLE {name} DROP COLUMN {column}")
    engine(f"ALTER TABLE {name} ADD COLUMN {column} string")
    engine(f"INSERT INTO {name} (id) VALUES (2)")
    folder, rows = warehouse.location(name), icefold.sql(f"SELECT * FROM {name}")
    assert forms(folder, SECRET) >= {"bytes", "rows", "manifest"}

    result = reorg(icefold, name)
    vacuum(icefold, name)

    assert search(folder, SECRET) == set()
    assert (result["rewritten_data_files_count"], result["added_data_files_count"]) == (1, 1)
    assert_same_rows(spark.rows(f"SELECT * FROM {name}"), rows, "Spark")
    assert reorg(icefold, name)["rewritten_data_files_count"] == 0


def test_main_is_named_if_the_table_keeps_several_snapshots(icefold, warehouse):
    name = people(icefold.sql, warehouse)
    icefold.sql(
        f"ALTER TABLE {name} SET TBLPROPERTIES ('history.expire.min-snapshots-to-keep' = '10');"
        f"DELETE FROM {name} WHERE name = '{SECRET}'"
    )
    assert reorg(icefold, name)["kept_by_refs"] == ["main"]


def test_it_says_what_still_keeps_the_old_files(icefold, warehouse):
    name = people(icefold.sql, warehouse)
    folder, first = warehouse.location(name), warehouse.head(name)
    icefold.sql(
        f"ALTER TABLE {name} CREATE TAG launch; DELETE FROM {name} WHERE name = '{SECRET}';"
        f"ALTER TABLE {name} CREATE BRANCH side"
    )
    second = warehouse.head(name)

    result = reorg(icefold, name)

    assert result["snapshot_id"] == warehouse.head(name) != second
    assert {first, second} <= set(result["kept_by_snapshots"])
    assert result["snapshot_id"] not in result["kept_by_snapshots"]
    assert sorted(result["kept_by_refs"]) == ["launch", "side"]
    vacuum(icefold, name)
    assert len(warehouse.rows(name, snapshot_id=first)) == len(PEOPLE)

    icefold.sql(f"ALTER TABLE {name} DROP TAG launch")
    vacuum(icefold, name)
    again = reorg(icefold, name)
    assert (again["kept_by_snapshots"], again["kept_by_refs"]) == ([second], ["side"])
    assert "rows" in forms(folder, SECRET)

    icefold.sql(f"ALTER TABLE {name} DROP BRANCH side")
    vacuum(icefold, name)
    assert list(reorg(icefold, name).values()) == [0, 0, 0, None, [], []]
    assert search(folder, SECRET) == set()
