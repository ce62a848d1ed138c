"""Real Hive Metastores, shared with Java's HiveCatalog in Spark and with PyIceberg."""

import time
from decimal import Decimal

import pytest
from pyiceberg.catalog.hive import HiveCatalog

from harness import files_under, local, pairs, stray
from remote import faults
from remote.clients import LocalLake, writing
from remote.faults import IMPATIENT, Fault, applied, matching
from remote.process import HOST
from remote.thrift_relay import ThriftRelay
from rows import assert_same_rows
from samples import points
from spark_support import add_catalog

DATA = points(1_000)
ZORDER = "ZORDER BY a, b"
ALTER = "alter_table_with_environment_context"
#: For what does not depend on the server's version.
on_one_version = pytest.mark.parametrize("metastore", ["3.1.3"], indirect=True)


@pytest.fixture(params=["3.1.3", "4.0.1"])
def metastore(metastores, request):
    return metastores(request.param)


@pytest.fixture
def lake(metastore):
    return LocalLake(HiveCatalog("default", uri=metastore.old_uri))


@pytest.fixture
def hive(spark, metastore):
    """The name of the Metastore's catalog in Spark."""
    name = f"hive_{metastore.port}"
    files = {"io-impl": "org.apache.iceberg.hadoop.HadoopFileIO"}
    add_catalog(spark.session, name, {"type": "hive", "uri": metastore.old_uri, **files})
    return name


@pytest.fixture
def relay(metastore):
    """Stands between Icefold and the Metastore, and changes nothing until a test adds a layer."""
    with ThriftRelay(metastore.port) as relay:
        yield relay


@pytest.fixture
def icefold(on_hadoop, relay):
    """Clean-up reads the Metastore's other tables, of which some are in HDFS."""
    return on_hadoop(relay.uri)


@pytest.fixture
def table(lake):
    return lake.create(DATA, files=2, properties=IMPATIENT)


def assert_in_step(metastore, lake, name, columns):
    """The Metastore's entry says what the metadata file does, in the way that Java writes it."""
    entry, table = metastore.table(name), lake.table(name)
    expected = {
        **table.properties,
        "table_type": "ICEBERG",
        "EXTERNAL": "TRUE",
        "uuid": str(table.metadata.table_uuid),
        "snapshot-count": str(len(table.snapshots())),
        "current-snapshot-id": None,
    }
    if log := table.metadata.metadata_log:
        expected["previous_metadata_location"] = log[-1].metadata_file
    if snapshot := table.current_snapshot():
        files = lake.data_files(name)
        expected["current-snapshot-id"] = str(snapshot.snapshot_id)
        expected["numFiles"] = str(len(files))
        expected["numRows"] = str(sum(file.record_count for file in files))
        expected["totalSize"] = str(sum(file.file_size_in_bytes for file in files))
    assert {key: entry.parameters.get(key) for key in expected} == expected
    assert entry.tableType == "EXTERNAL_TABLE"
    assert local(entry.sd.location) == lake.location(name)
    assert [(column.name, column.type) for column in entry.sd.cols] == list(columns.items())
    assert metastore.locks(name) == {}


def test_beside_spark_appending(spark, hive, metastore, lake, relay, icefold):
    name = lake.new_name()
    columns = {"id": "bigint", "a": "int", "b": "bigint"}
    rows = "SELECT id, CAST(id % 97 AS INT) a, id * 7919 % 1009 b FROM range({}, {})".format
    eager = pairs({"commit.retry.num-retries": 50, "commit.retry.max-wait-ms": 200})
    spark.run(
        f"CREATE TABLE {hive}.{name} USING iceberg TBLPROPERTIES ({eager}) AS {rows(0, 3000)}"
    )
    # What Icefold is held to is what Java does.
    assert_in_step(metastore, lake, name, columns)
    ends = [3000]

    def append(number):
        spark.run(f"INSERT INTO {hive}.{name} {rows(ends[-1], ends[-1] + 5)}")
        ends.append(ends[-1] + 5)
        # Without a pause, even a second Spark can lose every race for a minute.
        time.sleep(0.3)

    with writing(append) as wait:
        for statement in (f"OPTIMIZE {name} {ZORDER}", f"INSERT INTO {name} VALUES (-1, 0, 0)"):
            # This holds the commit back until the writer has got in ahead of it.
            relay.layers[:] = [overtake := Fault(matching("lock"), faults.after(wait), times=1)]
            icefold.sql(statement)
            assert overtake.hits == 1
        wait()

    expected = [*spark.rows(rows(0, ends[-1])), {"id": -1, "a": 0, "b": 0}]
    assert_same_rows(spark.rows(f"SELECT * FROM {hive}.{name}"), expected, "Spark")
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), expected, "Icefold")
    assert lake.operations(name).count("replace") == 1
    assert_in_step(metastore, lake, name, columns)


def test_a_table_from_create_to_drop(spark, hive, metastore, lake, icefold):
    namespace = lake.new_namespace()
    name, copy, renamed = (f"{namespace}.{table}" for table in ("t", "copy", "renamed"))
    columns, rows = {"id": "bigint", "price": "decimal(9,2)", "point": "struct<x:int>"}, []

    def check(name):
        assert_same_rows(spark.rows(f"SELECT * FROM {hive}.{name}"), rows, "Spark")
        assert_in_step(metastore, lake, name, columns)

    def check_listed(*tables):
        for found in (
            icefold.sql(f"SHOW TABLES IN {namespace}"),
            spark.rows(f"SHOW TABLES IN {hive}.{namespace}"),
        ):
            assert sorted(row["tableName"] for row in found) == list(tables)

    icefold.sql(f"CREATE NAMESPACE {namespace}")
    assert {"namespace": namespace} in spark.rows(f"SHOW NAMESPACES IN {hive}")
    listed = [row["namespace"] for row in icefold.sql("SHOW NAMESPACES")]
    assert sorted(listed) == sorted(metastore.call("get_all_databases"))

    icefold.sql(
        f"CREATE TABLE {name} (id BIGINT, price DECIMAL(9, 2), point STRUCT<x: INT>)"
        " PARTITIONED BY (bucket(2, id)) TBLPROPERTIES ('kept' = 'a', 'unset' = 'b')"
    )
    check(name)
    folder = lake.location(name)
    assert folder == metastore.warehouse / f"{namespace}.db" / "t"
    assert metastore.table(name).parameters["unset"] == "b"

    icefold.sql(f"INSERT INTO {name} VALUES (1, 1.5, named_struct('x', 7)), (2, NULL, NULL)")
    rows += [{"id": 1, "price": Decimal("1.50"), "point": {"x": 7}}]
    rows += [{"id": 2, "price": None, "point": None}]
    check(name)

    icefold.sql(
        f"""ALTER TABLE {name} ADD COLUMN note STRING;
            ALTER TABLE {name} SET TBLPROPERTIES ('set' = 'c');
            ALTER TABLE {name} UNSET TBLPROPERTIES ('unset')"""
    )
    columns["note"] = "string"
    rows[:] = [row | {"note": None} for row in rows]
    check(name)
    parameters = metastore.table(name).parameters
    assert [parameters.get(key) for key in ("kept", "set", "unset")] == ["a", "c", None]

    icefold.sql(f"CREATE TABLE {copy} AS SELECT * FROM {name}")
    check(copy)
    assert "exists" in icefold.error_line(f"CREATE TABLE {copy} (id BIGINT)")
    assert "exists" in icefold.error_line(f"ALTER TABLE {name} RENAME TO {copy}")

    # The Metastore moves and deletes the folder of a table that it takes for its own.
    files = files_under(folder)
    icefold.sql(f"ALTER TABLE {name} RENAME TO {renamed}")
    check(renamed)
    check_listed("copy", "renamed")

    icefold.sql(f"DROP TABLE {renamed}")
    check_listed("copy")
    assert files_under(folder) == files
    assert "does not exist" in icefold.error_line(f"OPTIMIZE {renamed}")


def test_a_plain_hive_table_beside_an_iceberg_table(metastore, lake, icefold):
    lake.catalog.create_namespace(namespace := lake.new_namespace())
    name, plain = f"{namespace}.t", f"{namespace}.plain"
    lake.catalog.create_table(name, DATA.schema).append(DATA)
    metastore.create_plain_table(plain)
    entry = metastore.table(plain)
    theirs = stray(local(entry.sd.location) / "000000_0")
    orphan = stray(lake.location(name) / "data" / "orphan.parquet")

    assert [row["tableName"] for row in icefold.sql(f"SHOW TABLES IN {namespace}")] == ["t"]
    for statement in ("SELECT * FROM", "OPTIMIZE", "DROP TABLE"):
        message = icefold.error_line(f"{statement} {plain}")
        assert plain in message
        assert "not an Iceberg table" in message
    (result,) = icefold.sql(f"VACUUM {name}")

    assert result["deleted_orphan_files_count"] == 1
    assert (orphan.exists(), theirs.exists()) == (False, True)
    assert metastore.table(plain) == entry
    lake.assert_holds(name, DATA)


@on_one_version
def test_a_commit_lands_and_its_answer_is_lost(table, metastore, lake, relay, icefold):
    relay.layers.append(Fault(matching(ALTER), applied(faults.reset)))

    icefold.sql(f"INSERT INTO {table} (id) VALUES (-1)")

    assert relay.calls(ALTER) == [ALTER]
    assert sorted(row["id"] for row in lake.rows(table)) == list(range(-1, len(DATA)))
    assert lake.objects(table) == lake.reachable(table)
    assert metastore.locks(table) == {}


@on_one_version
def test_a_commit_that_never_arrives_deletes_nothing(table, metastore, lake, relay, icefold):
    before = lake.metadata_location(table)
    relay.layers.append(Fault(matching(ALTER), faults.reset))

    assert "unknown" in icefold.error_line(f"OPTIMIZE {table} {ZORDER}", status=4)

    assert lake.metadata_location(table) == before
    assert metastore.locks(table) == {}
    # Had it been only late, it would find every file that it needs.
    (late,) = filter(matching(ALTER), relay.log)
    relay.deliver(late)
    lake.assert_rewritten(table, DATA)


@on_one_version
def test_nothing_is_altered_under_a_lost_lock(table, metastore, lake, relay, icefold):
    more = points(len(DATA) + 10)

    def take_over():
        (lock,) = metastore.locks(table)
        metastore.unlock(lock)
        lake.append(table, more.slice(len(DATA)))

    relay.layers.append(Fault(matching("heartbeat"), faults.after(take_over), times=1))

    icefold.optimize(table, ZORDER)

    calls = relay.calls("lock", "heartbeat", ALTER)
    assert calls[:3] == ["lock", "heartbeat", "lock"]
    assert calls[-2:] == ["heartbeat", ALTER]
    assert calls.count(ALTER) == 1
    assert lake.operations(table) == ["append", "append", "append", "replace"]
    assert_same_rows(lake.rows(table), DATA.to_pylist() + more.slice(len(DATA)).to_pylist())
    assert lake.objects(table) == lake.reachable(table)
    assert metastore.locks(table) == {}


@on_one_version
def test_a_commit_waits_for_the_lock(table, metastore, lake, relay, icefold):
    held, seen = metastore.lock(table), []

    def release_at_the_third_check():
        seen.append((sorted(metastore.locks(table).values()), relay.calls(ALTER)))
        if len(seen) == 3:
            metastore.unlock(held)

    release = faults.after(release_at_the_third_check)
    relay.layers.append(Fault(matching("check_lock"), release, times=3))

    icefold.optimize(table, ZORDER)

    assert seen == [(["ACQUIRED", "WAITING"], [])] * 3
    lake.assert_rewritten(table, DATA)
    assert metastore.locks(table) == {}


@on_one_version
def test_the_first_of_two_uris_is_down(table, metastore, lake, closed, connect):
    down = f"thrift://{HOST}:{closed}"

    connect({"type": "hive", "uri": f"{down},{metastore.uri}"}).optimize(table, ZORDER)

    lake.assert_rewritten(table, DATA)
    assert metastore.locks(table) == {}
    alone = connect({"type": "hive", "uri": down})
    assert f"{HOST}:{closed}" in alone.error_line(f"OPTIMIZE {table} {ZORDER}")
