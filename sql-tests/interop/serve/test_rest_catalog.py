"""The server and its console on the reference REST catalog and MinIO, each behind a proxy."""

import threading
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from pyiceberg.catalog.rest import RestCatalog

from remote.certificates import Certificates
from remote.clients import Lake
from remote.faults import Fault, after, answer, commit, load_table, rest_error, write_data
from remote.minio import BUCKET, start_minio
from remote.postgres import start_postgres
from remote.process import HOST, SECRET
from remote.proxy import Proxy
from remote.rest_server import start_rest_server
from samples import points
from serve.browsing import (
    NO_ANSWER,
    button,
    come_back,
    console,
    figure,
    go_to,
    open_table,
    outcome,
    panel,
    sign_in,
)
from serve.server import WAIT_SECONDS, Server, eventually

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
def flags(front, store, minio):
    """They name a second catalog, which cannot be used."""
    conf = {"uri": front.url, "catalog.broken.type": "dynamodb", **minio.properties(store.url)}
    return [part for key, value in conf.items() for part in ("--conf", f"{key}={value}")]


@pytest.fixture(scope="module")
def server(lake, flags):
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


# The console


@pytest.fixture
def table(lake):
    """Has three small files, which are due but not cared for."""
    name = lake.create(DATA, files=3, properties=DUE | {"icefold.auto-optimize": "false"})
    yield name
    lake.catalog.drop_table(name)


@contextmanager
def held(proxy, match):
    """Keep matching requests waiting until the block ends. Gives a wait for the first of them."""
    released = threading.Event()
    fault = Fault(match, after(lambda: released.wait(WAIT_SECONDS)))
    proxy.layers.append(fault)
    try:
        yield lambda: eventually(lambda: fault.hits, "the request to hold")
    finally:
        proxy.layers.remove(fault)
        released.set()


def cancel(page):
    with page.expect_response("**/cancel") as reply:
        button(panel(page, "Layout"), "Cancel").click()
    assert reply.value.json() == {"cancelled": True}


def test_the_console_shows_a_catalogs_failure_while_it_lasts(browser, server, front, table):
    # Rounds may put off judging a table that asks for no care.
    server.get("table", name=table)
    with console(browser, server.url, tolerated=[500, 502, 503]) as page:
        sign_in(page)
        row = page.get_by_role("row", name=table)
        expect(row).to_contain_text("small-files")
        failure = page.get_by_role("alert").filter(has_text="out of order")

        # Without the header, each call would wait for seconds between its tries.
        refusal = rest_error(503, message="out of order")
        front.layers.append(answer(replace(refusal, headers={"retry-after": "0"})))
        try:
            eventually(lambda: len(server.get("status")["catalog_errors"]) == 2, "the failure")
            come_back(page)
            expect(failure).to_contain_text("cannot list catalog default")
            row.get_by_role("link").click()
            expect(page.get_by_role("heading", level=1)).to_contain_text(table)
            expect(failure).to_be_visible()
            expect(button(page, "Optimize")).to_be_hidden()
        finally:
            front.layers.clear()

        come_back(page)
        expect(figure(page, "Data files")).to_have_text("33 small")
        expect(page.get_by_role("alert")).to_have_count(0)
        button(page, "Optimize").click()
        expect(outcome(page)).to_contain_text("Rewrote 3 files")
        go_to(page, "Tables")
        expect(row).to_contain_text("Nothing due")
        expect(failure).to_have_count(0)


def test_a_cancel_that_comes_too_late_says_so(browser, server, lake, front, table):
    with console(browser, server.url) as page:
        sign_in(page)
        open_table(page, table)
        with held(front, commit) as arrival:
            button(page, "Optimize").click()
            arrival()
            cancel(page)
        expect(outcome(page)).not_to_be_empty()
        assert "Rewrote 3 files" in outcome(page).inner_text()
        assert "the cancel came too late" in outcome(page).inner_text()
        expect(panel(page, "Runs").locator(".badge")).to_have_text(["succeeded"])
    lake.assert_rewritten(table, DATA)
    (run,) = server.get("runs", table=table)["runs"]
    assert run["snapshot_id"] == str(lake.head(table))


def test_cancelling_an_automatic_run_is_no_failure(browser, server, lake, store, table):
    with console(browser, server.url) as page:
        sign_in(page)
        open_table(page, table)
        # The next try is held too, or its success would wipe out a failure.
        with held(store, write_data) as arrival:
            page.get_by_role("switch").check()
            arrival()
            come_back(page)
            cancel(page)
            first = panel(page, "Runs").locator("tbody tr").last
            expect(first).to_contain_text("cancelledsmall-files · automatic")
            assert server.get("table", name=table)["table"]["error"] is None
            go_to(page, "Tables")
            expect(figure(page, "Failing")).to_have_text("0")
        eventually(lambda: "replace" in lake.operations(table), "the next try", pause=0.2)


def test_a_run_that_died_with_the_server_stops_running(browser, lake, flags, store, table):
    with (
        Server(None, *flags) as first,
        console(browser, first.url, tolerated=[NO_ANSWER]) as page,
    ):
        sign_in(page)
        open_table(page, table)
        with held(store, write_data) as arrival:
            button(page, "Optimize").click()
            arrival()
            expect(panel(page, "Runs").locator(".badge")).to_have_text(["running"])
            first.kill()
        expect(page.get_by_role("alert").first).to_have_text("The server cannot be reached.")

        with Server(None, *flags, ports=("--http", f"{HOST}:{first.http_port}")):
            expect(page.get_by_role("alert")).to_have_count(0)
            come_back(page)
            expect(outcome(page)).to_contain_text("The server stopped during the run")
            expect(page.get_by_role("progressbar")).to_have_count(0)
            button(page, "Optimize").click()
            expect(outcome(page)).to_contain_text("Rewrote 3 files")
    lake.assert_holds(table, DATA)
