"""Position deletes and vectors that land during an OPTIMIZE move to its files, in its commit."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from harness import Icefold
from overtaking import assert_carried, metric, optimize_overtaken
from rows import assert_same_rows
from spark_tables import PLAIN, History
from twins import LINEAGE

ROWS = 4_000_000
MERGE_ON_READ = "'write.delete.mode' = 'merge-on-read'"


def narrow(start, stop):
    id = pa.arange(start, stop)
    a, b = (
        pc.bit_wise_and(pc.shift_right(pc.multiply(id, factor), 7), 1023).cast(pa.int32())
        for factor in (7919, 104_729)
    )
    return pa.table({"id": id.cast(pa.int32()), "a": a, "b": b})


@pytest.fixture(scope="module")
def large(warehouse):
    name = warehouse.create(narrow(0, ROWS), files=0)
    for start in range(0, ROWS, ROWS // 4):
        warehouse.table(name).append(narrow(start, start + ROWS // 4))
    return name


@pytest.mark.parametrize("version", [2, 3])
def test_a_large_zorder_beside_a_writer_that_never_stops(version, large, icefold, warehouse):
    name = warehouse.fork(large)
    icefold.sql(
        f"ALTER TABLE {name} SET TBLPROPERTIES ('format-version' = '{version}', {MERGE_ON_READ})"
    )
    inputs = {file.file_path for file in warehouse.data_files(name)}
    stop, wrote, deleted = threading.Event(), threading.Event(), []

    def keep_deleting():
        try:
            for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                # The step is a prime a little over one file, so no id comes twice.
                first = number * 1_000_003 % (ROWS // 2) * 2
                sql = f"DELETE FROM {name} WHERE id BETWEEN {first} AND {first + 1}"
                assert icefold.sql(sql) == [{"count": 2}]
                deleted.extend([first, first + 1])
                wrote.set()
        finally:
            wrote.set()

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_deleting)
        try:
            # The first commit on version 3 gives rows their ids, which no rewrite may miss.
            assert wrote.wait(60), "the writer is stuck"
            plan = icefold.sql(
                f"EXPLAIN ANALYZE OPTIMIZE {name} ZORDER BY a, b"
                " OPTIONS ('target-file-size' = '2MB')"
            )
        finally:
            stop.set()
            writer.result()

    assert_carried(warehouse, name, plan)
    assert not inputs & {file.file_path for file in warehouse.data_files(name)}
    formats = {file.file_format.name for file in warehouse.delete_files(name)}
    assert formats == {"PARQUET" if version == 2 else "PUFFIN"}
    data = narrow(0, ROWS)
    left = data.filter(pc.invert(pc.is_in(data["id"], pa.array(deleted, pa.int32()))))
    found = warehouse.table(name).scan().to_arrow()
    assert len(found) == ROWS - len(deleted)
    assert found.sort_by("id").cast(data.schema).equals(left)


@pytest.mark.parametrize(
    ("version", "granularity", "how"),
    [
        ("v2", "file", "ZORDER BY k, id"),
        ("v2", "partition", "FULL BINPACK"),
        ("v3", "file", "SORT BY k DESC"),
    ],
)
def test_sparks_deletes_and_updates(version, granularity, how, icefold, spark, warehouse):
    t = History(spark, warehouse, warehouse.new_name(), version)
    t.create(PLAIN, "part", {"write.delete.granularity": granularity})
    t.insert(0, 1000)
    t.insert(1000, 2000)
    # These are applied, so they shift the rows after them. A later vector holds them again.
    t.delete_by_position([0, 3, 500, 1001])
    ahead = warehouse.fork(t.name)
    spark.run(
        f"DELETE FROM {ahead} WHERE id % 7 = 2 OR id = 1999",
        f"UPDATE {ahead} SET note = 'updated' WHERE id IN (1, 4, 1500)",
    )
    columns = f"*, {LINEAGE}" if version == "v3" else "*"
    rows = spark.rows(f"SELECT {columns} FROM {ahead}")
    assert {row["id"] for row in rows} == {id for id in t.ids if id % 7 != 2} - {1999}

    options = "OPTIONS ('target-file-size' = '4000')"
    plan = optimize_overtaken(icefold, warehouse, t.name, f"{how} {options}", ahead)

    assert assert_carried(warehouse, t.name, plan) == warehouse.head(t.name)
    assert_same_rows(spark.rows(f"SELECT {columns} FROM {t.name}"), rows, "Spark")
    # No delete is left over that points into a replaced file.
    stored = sum(file.record_count for file in warehouse.data_files(t.name))
    assert sum(file.record_count for file in warehouse.delete_files(t.name)) == stored - len(rows)
    changes = f"SELECT id FROM table_changes('{t.name}', {warehouse.head(ahead)})"
    assert icefold.sql(changes) == []


@pytest.mark.parametrize("version", [2, 3])
def test_only_as_many_identical_rows_go_as_were_deleted(version, icefold, spark, warehouse):
    name = warehouse.new_name()
    insert = f"INSERT INTO {name} SELECT value % 3, value % 2 FROM range(600)"
    icefold.sql(
        f"CREATE TABLE {name} (a bigint, b bigint)"
        f" TBLPROPERTIES ('format-version' = '{version}', {MERGE_ON_READ}); {insert}; {insert}"
    )
    ahead = warehouse.fork(name)
    spark.run(f"DELETE FROM {ahead} WHERE (a = 0 AND b = 0) OR (a = 1 AND _pos % 5 = 0)")
    columns = f"*, {LINEAGE}" if version == 3 else "*"
    rows = spark.rows(f"SELECT {columns} FROM {ahead}")
    assert len(rows) == 1200 - 200 - 80

    plan = optimize_overtaken(icefold, warehouse, name, "ZORDER BY a, b", ahead)

    assert_carried(warehouse, name, plan)
    assert_same_rows(spark.rows(f"SELECT {columns} FROM {name}"), rows, "Spark")


def test_rows_that_do_not_fit_in_memory(icefold, warehouse):
    name = warehouse.new_name()
    icefold.sql(
        f"CREATE TABLE {name} TBLPROPERTIES ({MERGE_ON_READ}) AS SELECT value AS id,"
        " value * 7919 % 100 AS a, repeat(md5(CAST(value AS STRING)), 60) AS text FROM range(40000)"
    )
    ahead = warehouse.fork(name)
    icefold.sql(f"DELETE FROM {ahead} WHERE id % 3 = 1")
    limited = Icefold(warehouse.path)
    limited.command += ["-m", "64M"]

    plan = optimize_overtaken(limited, warehouse, name, "ZORDER BY a, id", ahead)

    assert metric(plan, "bytes_spilled") > 0
    assert_carried(warehouse, name, plan)
    found = warehouse.rows(name, selected_fields=("id",))
    assert sorted(row["id"] for row in found) == [id for id in range(40_000) if id % 3 != 1]
