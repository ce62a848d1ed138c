"""Statements on the REST catalog and on PostgreSQL, with PyIceberg as the witness."""

import pytest

from remote import faults
from remote.faults import Fault
from remote.postgres import PASSWORD, USER
from remote.process import HOST
from rows import assert_same_rows
from samples import points

DATA = points(1_000)


@pytest.fixture(params=["rest", "sql"])
def kind(request):
    return request.param


@pytest.fixture
def lake(kind, request):
    return request.getfixturevalue(kind)


@pytest.fixture
def icefold(kind, request, connect):
    return connect(request.getfixturevalue(f"{kind}_conf"))


def test_create_insert_and_alter(icefold, lake):
    name = lake.new_name()
    icefold.sql(
        f"""CREATE TABLE {name} (id BIGINT NOT NULL, n INT, gone STRING)
              PARTITIONED BY (bucket(2, id)) TBLPROPERTIES ('kept' = 'a', 'unset' = 'b');
            INSERT INTO {name} VALUES (1, 10, 'x'), (2, 20, 'y');
            ALTER TABLE {name} CREATE TAG first;
            ALTER TABLE {name} CREATE BRANCH dropped;
            ALTER TABLE {name} DROP BRANCH dropped;
            ALTER TABLE {name} ADD COLUMN note STRING;
            ALTER TABLE {name} DROP COLUMN gone;
            ALTER TABLE {name} RENAME COLUMN n TO m;
            ALTER TABLE {name} ADD PARTITION FIELD note;
            ALTER TABLE {name} WRITE ORDERED BY m;
            ALTER TABLE {name} SET TBLPROPERTIES ('set' = 'c');
            ALTER TABLE {name} UNSET TBLPROPERTIES ('unset');
            INSERT INTO {name} VALUES (3, 30, 'z');
            DELETE FROM {name} WHERE id = 2"""
    )

    table = lake.table(name)
    expected = [{"id": 1, "m": 10, "note": None}, {"id": 3, "m": 30, "note": "z"}]
    assert_same_rows(lake.rows(name), expected)
    assert [str(field.transform) for field in table.spec().fields] == ["bucket[2]", "identity"]
    assert [field.source_id for field in table.sort_order().fields] == [2]
    assert [table.properties.get(key) for key in ("kept", "set", "unset")] == ["a", "c", None]
    assert set(table.refs()) == {"main", "first"}

    first = table.refs()["first"].snapshot_id
    icefold.sql(f"CALL system.rollback_to_snapshot('{name}', {first})")
    assert lake.head(name) == first


def test_create_as_select_is_all_or_nothing(icefold, lake):
    name, failed = lake.new_name(), lake.new_name()
    icefold.sql(
        f"CREATE TABLE {name} PARTITIONED BY (part) AS"
        " SELECT named_struct('x', value) AS point, value % 2 AS part FROM range(4)"
    )
    assert_same_rows(lake.rows(name), [{"point": {"x": x}, "part": x % 2} for x in range(4)])

    assert "exists" in icefold.error_line(f"CREATE TABLE {name} AS SELECT 1 AS id")
    assert "zero" in icefold.error(f"CREATE TABLE {failed} AS SELECT 1 / value AS id FROM range(4)")
    assert not lake.catalog.table_exists(failed)


def test_drop_register_and_purge(icefold, lake, minio):
    name, again = lake.create(DATA, files=2), lake.new_name()
    folder, metadata = lake.table(name).location(), lake.metadata_location(name)
    files = lake.objects(name)

    icefold.sql(f"DROP TABLE {name}; DROP TABLE IF EXISTS {name}")
    assert not lake.catalog.table_exists(name)
    assert minio.stored(folder) == files
    assert f"{name} does not exist" in icefold.error_line(f"OPTIMIZE {name}")

    icefold.sql(f"CALL system.register_table('{again}', '{metadata}')")
    lake.assert_holds(again, DATA)

    icefold.sql(f"DROP TABLE {again} PURGE")
    assert not lake.catalog.table_exists(again)
    assert minio.stored(folder) == set()


def test_nested_namespaces(icefold, lake):
    lake.catalog.create_namespace("sales")
    lake.catalog.create_namespace("sales.eu")
    lake.catalog.create_table("sales.eu.orders", DATA.schema).append(DATA)

    icefold.optimize("sales.eu.orders", "ZORDER BY a, b")
    counted = icefold.sql(
        """CREATE NAMESPACE sales.eu.north;
           CREATE TABLE sales.eu.north.copy AS SELECT * FROM sales.eu.orders;
           USE sales.eu.north;
           SELECT count(*) n FROM copy"""
    )

    assert counted == [{"n": len(DATA)}]
    lake.assert_rewritten("sales.eu.orders", DATA)
    lake.assert_holds("sales.eu.north.copy", DATA)
    assert lake.catalog.list_namespaces("sales.eu") == [("sales", "eu", "north")]
    assert [row["tableName"] for row in icefold.sql("SHOW TABLES IN sales.eu")] == ["orders"]
    assert len(icefold.sql("SELECT * FROM sales.eu.orders.snapshots")) == 2


def test_a_broken_table_spoils_no_other(icefold, lake, minio):
    broken, whole = lake.create(DATA), lake.create(DATA)
    minio.delete(lake.table(broken).current_snapshot().manifest_list)

    assert "snap-" in icefold.error_line(f"SELECT * FROM {broken}")
    assert icefold.sql(f"SELECT max(id) n FROM {whole}") == [{"n": len(DATA) - 1}]
    listed = {f"db.{row['tableName']}" for row in icefold.sql("SHOW TABLES IN db")}
    assert {broken, whole} <= listed
    # It would stop the clean-up in later tests.
    icefold.sql(f"DROP TABLE {broken}")


@pytest.mark.parametrize("scheme", ["postgresql", "postgresql+psycopg", "jdbc:postgresql"])
def test_postgres_uris(scheme, sql, sql_conf, postgres, connect):
    name = sql.create(DATA)
    uri = postgres.uri("lake", scheme)
    if scheme.startswith("jdbc"):
        uri = f"{scheme}://{HOST}:{postgres.port}/lake?user={USER}&password={PASSWORD}"
    assert connect(sql_conf | {"uri": uri}).sql(f"SELECT count(*) n FROM {name}") == [{"n": 1000}]


def test_postgres_over_tls(sql, sql_conf, certificates, connect):
    query = f"SELECT count(*) n FROM {sql.create(DATA)}"
    uri = f"{sql_conf['uri']}?sslmode=verify-full"
    trusting = connect(sql_conf | {"uri": f"{uri}&sslrootcert={certificates.authority}"})

    assert trusting.sql(query) == [{"n": len(DATA)}]
    assert "certificate" in connect(sql_conf | {"uri": uri}).error_line(query)


def test_postgres_drops_its_connections_during_a_rewrite(
    sql, sql_conf, postgres, minio, store, connect
):
    name, dropped = sql.create(DATA, files=2), []
    newest = postgres.execute("postgres", "SELECT now()")[0][0]
    terminate = (
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
        f" WHERE datname = 'lake' AND backend_start > '{newest}'"
    )
    drop = faults.after(lambda: dropped.extend(postgres.execute("postgres", terminate)))
    store.layers.append(Fault(faults.write_data, drop, times=1))

    connect(sql_conf | minio.properties(store.url)).optimize(name, "SORT BY b")

    assert dropped
    sql.assert_rewritten(name, DATA)
