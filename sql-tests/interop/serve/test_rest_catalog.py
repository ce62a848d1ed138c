"""The server on the reference REST catalog and MinIO, with a proxy in front of each."""

from collections import Counter
from contextlib import closing

import pytest
from pyiceberg.catalog.rest import RestCatalog

from remote.certificates import Certificates
from remote.clients import Lake
from remote.faults import commit, load_table
from remote.minio import BUCKET, start_minio
from remote.postgres import start_postgres
from remote.process import HOST, SECRET
from remote.proxy import Proxy
from remote.rest_server import start_rest_server
from samples import points
from serve.server import Server, eventually

DATA = points(30)
DUE = {"icefold.auto-optimize": "true", "icefold.auto-optimize.min-small-files": 3}
PRIVATE = f"s3://{BUCKET}/rest-private"


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with start_minio(tmp_path_factory.mktemp("minio")) as minio:
        yield minio


@pytest.fixture(scope="module")
def rest_port(minio, tmp_path_factory):
    home = tmp_path_factory.mktemp("rest")
    with start_postgres(Certificates(home)) as postgres:
        properties = minio.java_properties() | {"warehouse": f"s3://{BUCKET}/rest"}
        properties |= postgres.java_properties(postgres.create_database("rest"))
        with start_rest_server(home, properties) as port:
            yield port


@pytest.fixture(scope="module")
def lake(minio, rest_port):
    uri = f"http://{HOST}:{rest_port}"
    return Lake(RestCatalog("default", uri=uri, **minio.properties()), minio)


@pytest.fixture(scope="module")
def front(rest_port):
    with closing(Proxy(rest_port)) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def store(minio):
    with closing(Proxy(minio.port)) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def server(lake, front, store, minio):
    """Has a second catalog, which cannot be used."""
    conf = {"uri": front.url, "catalog.broken.type": "dynamodb", **minio.properties(store.url)}
    flags = (part for key, value in conf.items() for part in ("--conf", f"{key}={value}"))
    with Server(None, "--interval", "300ms", *flags) as server:
        yield server
    assert SECRET not in server.stderr


def test_an_unchanged_table_costs_one_call_a_round(server, lake, front, store):
    cared, ignored = lake.create(DATA, files=3, properties=DUE), lake.create(DATA)
    eventually(lambda: "replace" in lake.operations(cared), "the rewrite", pause=0.3)
    lake.assert_rewritten(cared, DATA)
    server.wait_for_rounds()
    (error,) = server.get("status")["catalog_errors"]
    assert "broken" in error
    assert server.metrics()["icefold_catalogs_failing"] == 1

    seen, reads = len(front.log), len(store.log)
    server.wait_for_rounds(2)
    calls = front.log[seen:]
    starts = [
        n for n, call in enumerate(calls) if call.target.partition("?")[0].endswith("/tables")
    ]
    one_round = calls[starts[0] : starts[1]]
    loads = Counter(call.path.rpartition("/")[2] for call in one_round if load_table(call))
    assert loads == {name.removeprefix("db."): 1 for name in (cared, ignored)}
    # The catalog's namespaces, those within db, and the tables of db.
    assert len(one_round) - loads.total() <= 3, one_round
    assert store.log[reads:] == []


def test_a_cancel_during_the_commit_names_the_snapshot(server, lake, front):
    def cancel_first(request, forward):
        if commit(request):
            assert server.post("cancel", id="late") == {"cancelled": True}
        return forward(request)

    name = lake.create(DATA.select(["id"]))
    front.layers.append(cancel_first)
    try:
        body = {"sql": f"INSERT INTO {name} VALUES (-1)", "id": "late"}
        reply = server.request("POST", "/api/v1/sql", body)
    finally:
        front.layers.clear()
    assert str(lake.head(name)) in reply.error(500)
    assert reply.json()["error"]["kind"] == "commit-unknown"
    assert len(lake.rows(name)) == len(DATA) + 1
    lake.catalog.drop_table(name)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM read_csv('{0}/rows.csv')",
        "SELECT * FROM read_csv('{table}/../../../rest-private/rows.csv')",
        "SELECT * FROM read_csv('{store}/rest-private/rows.csv')",
        "CALL system.migrate('db.new', '{0}/hive')",
        "CALL system.register_table('db.new', '{metadata}')",
        "CREATE TABLE db.new (id INT) LOCATION '{0}/new'",
        "CREATE TABLE db.new LOCATION '{0}/new' AS SELECT 1 AS id",
        "CREATE TABLE db.new TBLPROPERTIES ('write.data.path' = '{0}') AS SELECT 1 AS id",
        "CREATE TABLE db.new (id INT) TBLPROPERTIES ('write.metadata.path' = '{0}')",
        "ALTER TABLE {name} SET TBLPROPERTIES ('write.metadata.path' = '{0}')",
    ],
)
def test_the_catalog_is_not_asked_to_go_outside(sql, server, lake, store, private):
    """The catalog writes metadata itself, and the place that it gives a table is trusted."""
    name, metadata = private
    table, before = lake.table(name).location(), lake.minio.stored(PRIVATE)
    sql = sql.format(PRIVATE, name=name, table=table, metadata=metadata, store=store.url)
    try:
        assert "outside the warehouses" in server.error(sql, 403)
        assert not lake.catalog.table_exists("db.new")
    finally:
        if lake.catalog.table_exists("db.new"):
            lake.catalog.drop_table("db.new")
    assert lake.minio.stored(PRIVATE) == before
    assert not store.requests(lambda request: "rest-private" in request.target)


@pytest.fixture(scope="module")
def private(server, lake):
    """A table that the server made, and the metadata file of a dropped one that lies outside."""
    lake.minio.write(f"{PRIVATE}/rows.csv", b"id\n1\n")
    dropped = lake.catalog.create_table("db.dropped", DATA.schema, location=f"{PRIVATE}/dropped")
    lake.catalog.drop_table("db.dropped")
    name = lake.new_name()
    server.sql(f"CREATE TABLE {name} AS SELECT 1 AS id")
    assert lake.rows(name) == server.sql(f"SELECT * FROM {name}") == [{"id": 1}]
    yield name, dropped.metadata_location
    lake.catalog.drop_table(name)
