"""Icefold shares catalogs and a bucket with Spark and PyIceberg."""

from datetime import UTC, datetime

import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException

from remote import faults
from remote.clients import Lake, writing
from remote.faults import Fault
from remote.minio import BUCKET
from rows import assert_same_rows
from samples import points
from spark_support import add_catalog

DATA = points(3_000)


@pytest.fixture(scope="module")
def java(spark, minio, postgres, rest_conf, sql_conf, sql):
    """Spark, with the REST catalog as `rest` and the one in PostgreSQL as `jdbc`."""
    add_catalog(spark.session, "rest", {"type": "rest", **rest_conf, **minio.java_properties()})
    jdbc = {"type": "jdbc", **sql_conf, **postgres.java_properties("lake")}
    add_catalog(spark.session, "jdbc", jdbc | minio.java_properties())
    return spark


def maintain_beside(write, icefold, lake, name, store):
    """Rewrite, remove orphans and expire, twice, while `write` goes on."""
    minio, folder = lake.minio, lake.table(name).location()
    first_files = {file.file_path for file in lake.data_files(name)}
    # Only the metadata must protect the live files, not their youth.
    for file in lake.objects(name):
        minio.write(file, minio.read(file), days_old=10)
    young = f"{folder}/data/about-to-be-committed.parquet"
    minio.write(young, b"young")

    with writing(write) as wait:
        for how in ("ZORDER BY a, b", "FULL BINPACK"):
            # This holds the commit back until the writer has got in ahead of it.
            store.layers[:] = [overtake := Fault(faults.write_data, faults.after(wait), times=1)]
            result = icefold.optimize(name, how)
            rewrite = lake.table(name).snapshot_by_id(result["snapshot_id"])
            assert overtake.hits == 1

            minio.write(stray := f"{folder}/data/stray.parquet", b"stray", days_old=10)
            removed = icefold.sql(f"CALL system.remove_orphan_files(table => '{name}')")
            orphans = {row["orphan_file_location"] for row in removed}
            # A quick writer pushes old metadata files out of the log.
            assert {file for file in orphans if not file.endswith(".metadata.json")} == {stray}

            # No engine survives the expiry of the snapshot that it is writing on top of.
            wait()
            cutoff = datetime.fromtimestamp(rewrite.timestamp_ms / 1000, UTC).replace(tzinfo=None)
            (expired,) = icefold.sql(
                f"CALL system.expire_snapshots('{name}', older_than => TIMESTAMP '{cutoff}')"
            )
            assert expired["deleted_data_files_count"] == result["rewritten_data_files_count"]

    left = lake.objects(name)
    assert lake.reachable(name) | {young} <= left
    assert not left & (first_files | {stray})


def test_beside_spark_appending_through_rest(java, rest, connect, proxied, store):
    name = rest.new_name()
    rows = "SELECT id, CAST(id % 97 AS INT) a, id * 7919 % 1009 b FROM range({}, {})".format
    java.run(f"CREATE TABLE rest.{name} USING iceberg AS {rows(0, 3000)}")
    ends = [3000]

    def append(number):
        java.run(f"INSERT INTO rest.{name} {rows(ends[-1], ends[-1] + 5)}")
        ends.append(ends[-1] + 5)

    icefold = connect(proxied)
    maintain_beside(append, icefold, rest, name, store)

    expected = java.rows(rows(0, ends[-1]))
    assert_same_rows(java.rows(f"SELECT * FROM rest.{name}"), expected, "Spark")
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), expected, "Icefold")


def test_beside_pyiceberg_appending_on_postgres(sql, sql_conf, connect, minio, store):
    data = points(10_000)
    expected = data.slice(0, 3000).to_pylist()
    name = sql.create(data.slice(0, 3000), files=2)

    def append(number):
        batch = data.slice(3000 + number * 2, 2)
        try:
            sql.table(name).append(batch)
        except CommitFailedException:
            return
        expected.extend(batch.to_pylist())

    icefold = connect(sql_conf | minio.properties(store.url))
    maintain_beside(append, icefold, sql, name, store)

    assert_same_rows(sql.rows(name), expected, "PyIceberg")
    assert_same_rows(icefold.select(f"SELECT * FROM {name}"), expected, "Icefold")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_format_version_through_rest(version, java, rest, rest_conf, connect):
    name = rest.new_name()
    mode = "copy-on-write" if version == 1 else "merge-on-read"
    java.run(
        f"CREATE TABLE rest.{name} USING iceberg PARTITIONED BY (part)"
        f" TBLPROPERTIES ('format-version' = '{version}', 'write.delete.mode' = '{mode}')"
        # Such a value is escaped in the file's key, and must not be escaped again or unescaped.
        " AS SELECT id, id % 7 k, IF(id % 2 = 0, 'a b/c%+é', 'plain') part FROM range(500)",
        f"DELETE FROM rest.{name} WHERE id % 5 = 0",
    )
    query = f"SELECT *{', _row_id' if version == 3 else ''} FROM rest.{name}"
    expected = java.rows(query)

    icefold = connect(rest_conf)
    result = icefold.optimize(name, "ZORDER BY k, id")

    assert result["added_data_files_count"] == 2
    assert_same_rows(java.rows(query), expected, "Spark")
    assert java.rows(f"SELECT file_path FROM rest.{name}.delete_files") == []
    java.run(f"INSERT INTO rest.{name} VALUES (500, 0, 'plain')")
    assert icefold.sql(f"SELECT count(*) n FROM {name}") == [{"n": 401}]


def test_javas_jdbc_catalog_on_postgres(java, minio, postgres, connect):
    """Icefold takes Java's own properties, and each sees the other's tables."""
    conf = postgres.java_properties("lake") | minio.properties()
    conf |= {"type": "jdbc", "warehouse": f"s3://{BUCKET}/jdbc"}
    flags = [f"--conf=catalog.jdbc.{key}={value}" for key, value in conf.items()]
    icefold = connect({}, "--catalog", "jdbc", *flags)
    java.run(
        "CREATE NAMESPACE jdbc.shared",
        "CREATE TABLE jdbc.shared.theirs USING iceberg AS SELECT id FROM range(10)",
    )

    assert icefold.optimize("shared.theirs", "SORT BY id DESC")["rewritten_data_files_count"] == 2
    icefold.sql("CREATE TABLE shared.ours AS SELECT * FROM shared.theirs")
    java.run("INSERT INTO jdbc.shared.ours VALUES (10)")

    tables = java.rows("SHOW TABLES IN jdbc.shared")
    assert sorted(row["tableName"] for row in tables) == ["ours", "theirs"]
    assert java.rows("SELECT sum(id) n FROM jdbc.shared.theirs") == [{"n": 45}]
    assert icefold.sql("SELECT sum(id) n FROM shared.ours") == [{"n": 55}]


def test_a_database_that_java_set_up(rest, minio, postgres, connect):
    """The REST server's JdbcCatalog has the first schema, without the column `iceberg_type`."""
    name = rest.create(DATA, files=2)
    columns = "SELECT 1 FROM information_schema.columns WHERE column_name = 'iceberg_type'"
    conf = {"uri": postgres.uri("rest"), **minio.properties()}
    flags = [f"--conf=catalog.rest_backend.{key}={value}" for key, value in conf.items()]

    connect({}, *flags).optimize(f"rest_backend.{name}", "SORT BY b")

    rest.assert_rewritten(name, DATA)
    assert postgres.execute("rest", columns) == []


def test_a_database_that_icefold_set_up(minio, postgres, connect):
    uri = postgres.uri(postgres.create_database("empty"))
    conf = {"uri": uri, "warehouse": f"s3://{BUCKET}/empty", **minio.properties()}
    connect(conf).sql("CREATE NAMESPACE db; CREATE TABLE db.t AS SELECT 1 AS id")

    with SqlCatalog("default", **conf) as catalog:
        assert catalog.list_namespaces() == [("db",)]
        assert Lake(catalog, minio).rows("db.t") == [{"id": 1}]
