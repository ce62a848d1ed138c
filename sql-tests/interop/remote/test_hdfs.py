"""Iceberg tables on a real HDFS, in a Hive Metastore, shared with Spark."""

from contextlib import ExitStack
from hashlib import sha512
from zlib import crc32

import pytest

from remote import faults
from remote.faults import Fault, matching
from remote.hdfs import BLOCK_BYTES, USER, write_conf_dir
from remote.process import HOST
from remote.thrift_relay import ThriftRelay
from rows import assert_same_rows


@pytest.fixture
def icefold(on_hadoop):
    return on_hadoop()


@pytest.fixture
def table(spark_hive):
    """Spark's table on the name service, with the ids 0 and 1 in two files."""
    name = f"{spark_hive.new_database()}.t"
    spark_hive.run(f"CREATE TABLE ice.{name} USING iceberg AS SELECT id FROM range(0, 2, 1, 2)")
    return name


def ids(rows):
    return sorted(row["id"] for row in rows)


def test_a_table_from_create_to_purge(spark_hive, hdfs, icefold):
    del icefold.environment["HADOOP_CONF_DIR"]
    database = spark_hive.new_database(hdfs.direct_uri)
    name, folder = f"{database}.t", f"{hdfs.direct_uri}/{database}.db/t"
    # Its name begins with that of the table's folder.
    neighbour = spark_hive.stray(f"{folder}2/data/theirs.parquet")
    # Digests do not compress below half their length.
    rows = "SELECT id, sha2(string(id), 512) digest FROM range(0, 160000, 1, 2)"
    totals = "SELECT count(*) n, sum(id) ids, sum(crc32(digest)) digests FROM {}".format
    digests = {id: sha512(b"%d" % id).hexdigest() for id in range(160_000)} | {-1: "ours"}
    checksum = sum(crc32(digest.encode()) for digest in digests.values())
    expected = [{"n": len(digests), "ids": sum(digests), "digests": checksum}]

    icefold.sql(f"CREATE TABLE {name} (id BIGINT, digest STRING)")
    icefold.sql(f"INSERT INTO {name} VALUES (-1, 'ours')")
    assert {file.owner for file in spark_hive.files(folder).values()} == {USER}
    spark_hive.run(f"INSERT INTO ice.{name} {rows}")

    icefold.optimize(name, "SORT BY digest")
    (packed,) = spark_hive.rows(f"SELECT file_path, file_size_in_bytes FROM ice.{name}.files")
    stored = spark_hive.files(folder)[packed["file_path"]]
    assert stored.size == packed["file_size_in_bytes"] > 2 * BLOCK_BYTES
    assert spark_hive.rows(totals(f"ice.{name}")) == expected
    last = [{"id": id, "digest": digest} for id, digest in digests.items() if digest >= "fff"]
    assert_same_rows(icefold.select(f"SELECT * FROM {name} WHERE digest >= 'fff'"), last)

    spark_hive.stray(f"{folder}/data/deep/er/old 50%.parquet")
    recent = spark_hive.stray(f"{folder}/data/recent.parquet", days=1)
    (result,) = icefold.sql(f"VACUUM {name} RETAIN 0 HOURS")
    assert result["deleted_orphan_files_count"] == 1
    assert set(spark_hive.files(f"{folder}/data")) == {packed["file_path"], recent}
    assert spark_hive.rows(totals(f"ice.{name}")) == expected

    icefold.sql(f"DROP TABLE {name} PURGE")
    assert spark_hive.rows(f"SHOW TABLES IN {database}") == []
    assert set(spark_hive.files(f"{hdfs.direct_uri}/{database}.db")) - {recent} == {neighbour}


def test_partition_values_that_paths_escape(spark_hive, icefold):
    name = f"{spark_hive.new_database()}.t"
    rows = [{"id": n, "site": site} for n, site in enumerate(["a/b", "x: y", "50%", "é#?", None])]
    values = ", ".join(f"({row['id']}, {row['site']!r})" for row in rows).replace("None", "NULL")

    icefold.sql(f"CREATE TABLE {name} (id BIGINT, site STRING) PARTITIONED BY (site)")
    icefold.sql(f"INSERT INTO {name} VALUES {values}")
    spark_hive.run(f"INSERT INTO ice.{name} VALUES {values}")

    assert_same_rows(spark_hive.rows(f"SELECT * FROM ice.{name}"), rows * 2, "Spark")
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), rows * 2, "Icefold")


def test_a_failover_between_two_statements(table, spark_hive, hdfs, on_hadoop, metastore):
    """One process lives through it, with a connection to the name node that steps down."""
    with ThriftRelay(metastore.port) as relay, ExitStack() as stack:
        fail_over = faults.after(lambda: stack.enter_context(hdfs.failed_over()))
        relay.layers.append(first_commit := Fault(matching("unlock"), fail_over, times=1))
        found = on_hadoop(relay.uri).sql(
            f"INSERT INTO {table} VALUES (2); INSERT INTO {table} VALUES (3);"
            f"OPTIMIZE {table} SORT BY id; SELECT * FROM {table}"
        )
        assert first_commit.hits == 1

    assert ids(found) == ids(spark_hive.rows(f"SELECT * FROM ice.{table}")) == [0, 1, 2, 3]
    (file,) = spark_hive.rows(f"SELECT file_path FROM ice.{table}.files")
    assert file["file_path"].startswith(f"{hdfs.uri}/")


def test_the_first_name_node_is_down(table, spark_hive, hdfs, closed, tmp_path, icefold):
    conf_dir = write_conf_dir(tmp_path / "hadoop", [closed, hdfs.ports[0]])
    icefold.environment["HADOOP_CONF_DIR"] = str(conf_dir)

    icefold.sql(f"INSERT INTO {table} VALUES (2)")

    assert ids(spark_hive.rows(f"SELECT * FROM ice.{table}")) == [0, 1, 2]


def test_the_only_name_node_is_down(spark_hive, metastore, closed, icefold):
    database, down = spark_hive.new_database(), f"{HOST}:{closed}"

    message = icefold.error_line(f"CREATE TABLE {database}.t (id INT) LOCATION 'hdfs://{down}/t'")

    assert down in message
    assert metastore.call("get_all_tables", database) == []


def test_a_user_who_may_only_read(table, spark_hive, metastore, icefold):
    icefold.environment["HADOOP_USER_NAME"] = "visitor"
    entry = metastore.table(table)
    files = spark_hive.files(entry.sd.location)

    assert ids(icefold.sql(f"SELECT * FROM {table}")) == [0, 1]
    message = icefold.error_line(f"INSERT INTO {table} VALUES (2)")

    assert "denied" in message.lower()
    assert "visitor" in message
    assert metastore.table(table) == entry
    assert spark_hive.files(entry.sd.location) == files
