"""The JSON API and /metrics."""

import json
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import pytest

from harness import Icefold, Warehouse, pairs
from samples import points
from serve.clients import ENDLESS, connect, inserts
from serve.server import Server, eventually

DATA = points(4000)
ODD = 'my "t" <b>\\'
SMALL = {"write.target-file-size-bytes": 16384}


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    return Warehouse(tmp_path_factory.mktemp("api"))


@pytest.fixture(scope="module")
def server(warehouse):
    """Has optimized db.cared, and leaves the others alone."""
    due = {"icefold.auto-optimize": "true", "icefold.auto-optimize.min-small-files": 3}
    Icefold(warehouse.path).sql(
        f"CREATE TABLE db.cared (id BIGINT, part STRING) TBLPROPERTIES ({pairs(due)});"
        "CREATE TABLE db.crumbs (id BIGINT NOT NULL COMMENT 'the key', part STRING)"
        " PARTITIONED BY (part) TBLPROPERTIES ('icefold.auto-optimize.min-small-files' = '2');"
        f"{inserts('db.cared', 3)}; {inserts('db.crumbs', 4)}; CREATE TABLE db.`{ODD}` (id INT)"
    )
    with Server(warehouse.path, "--interval", "300ms") as server:
        eventually(lambda: "small-files" in server.stderr, "the first run")
        server.wait_for_rounds()
        yield server


def finished(server, run):
    def find():
        runs = server.get("runs", table=run["table_name"])["runs"]
        return runs and runs[0]["state"] != "running" and runs[0]

    return eventually(find, "the run's end")


def test_status(server):
    status = server.get("status")
    assert re.fullmatch(r"\d+\.\d+\.\d+", status.pop("version"))
    assert status.pop("rounds") >= 1
    assert status.pop("last_round_at").endswith("Z")
    assert status == {
        "read_only": False,
        "interval_ms": 300,
        "window": None,
        "in_window": True,
        "catalog_errors": [],
    }


def test_tables_are_ranked_by_health(server, warehouse):
    tables = server.get("tables")["tables"]
    healths = [table["health"] for table in tables]
    assert healths == sorted(healths)
    worst, size = tables[0], sum(f.file_size_in_bytes for f in warehouse.data_files("db.crumbs"))
    assert [(each["work"], each["bytes"]) for each in worst.pop("due")] == [("small-files", size)]
    assert worst.pop("health") == pytest.approx(100 / (1 + 4 / 2 + 4 / 50), abs=1)
    assert worst == {
        "name": "default.db.crumbs",
        "catalog": "default",
        "namespace": "db",
        "table": "crumbs",
        "auto_optimize": False,
        "running": False,
        "error": None,
        "retry_at": None,
        "advice": [],
        "figures": {
            "data_files": 4,
            "small_files": 4,
            "delete_files": 0,
            "manifests": 4,
            "snapshots": 4,
            "rows": 4,
            "rows_at_most": False,
            "bytes": size,
            "target_file_size": 512 << 20,
            "layout": "BINPACK",
        },
    }


def test_a_name_can_be_passed_back_as_it_is(server):
    (table,) = (each for each in server.get("tables")["tables"] if each["table"] == ODD)
    assert server.sql(f"SELECT * FROM {table['name']}") == []
    shown = server.get("table", name=table["name"])
    assert (shown["table"]["health"], shown["snapshots"], shown["plot"]) == (100, [], None)


def test_one_table(server, warehouse):
    shown = server.get("table", name="db.crumbs")
    assert shown["table"]["name"] == "default.db.crumbs"
    assert shown["schema"] == [
        {"id": 1, "name": "id", "type": "bigint", "required": True, "doc": "the key"},
        {"id": 2, "name": "part", "type": "string", "required": False, "doc": None},
    ]
    assert shown["partitioning"] == ["part"]
    assert shown["properties"]["icefold.auto-optimize.min-small-files"] == "2"
    assert shown["key_columns"] == ["id", "part"]
    assert shown["suggestion"] is None

    snapshots = warehouse.table("db.crumbs").snapshots()[::-1]
    ids = [str(snapshot.snapshot_id) for snapshot in snapshots]
    assert [each["snapshot_id"] for each in shown["snapshots"]] == ids
    assert [each["parent_id"] for each in shown["snapshots"]] == [*ids[1:], None]
    assert [each["is_current"] for each in shown["snapshots"]] == [True, False, False, False]

    buckets = shown["file_sizes"]
    assert all(low["to"] == high["from"] for low, high in pairwise(buckets))
    assert buckets[-1]["to"] >= 512 << 20
    sizes = [file.file_size_in_bytes for file in warehouse.data_files("db.crumbs")]
    for bucket in buckets:
        assert bucket["files"] == sum(bucket["from"] <= size < bucket["to"] for size in sizes)
    assert sum(bucket["files"] for bucket in buckets) == 4


def test_optimizing_changes_the_plot(server, warehouse):
    name = warehouse.create(DATA, files=2)
    server.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ({pairs(SMALL)})")
    before = server.get("table", name=name, x="a", y="b")["plot"]
    assert (before["files"], len(before["boxes"])) == (2, 2)
    assert before["x_rows_read_share"] > 0.9

    reply = server.request("POST", "/api/v1/optimize", {"table": name, "keys": ["a", "b"]})
    assert reply.status == 202
    run = finished(server, reply.json()["run"])
    assert (run["work"], run["trigger"], run["state"]) == ("optimize", "console", "succeeded")
    assert (run["files_removed"], run["snapshot_id"]) == (2, str(warehouse.head(name)))
    assert warehouse.table(name).scan().to_arrow().sort_by("id").cast(DATA.schema).equals(DATA)

    after = server.get("table", name=name, x="a", y="b")["plot"]
    assert after["files"] == len(after["boxes"]) == run["files_added"]
    assert max(after["x_rows_read_share"], after["y_rows_read_share"]) < 0.6
    assert sum(box["rows"] for box in after["boxes"]) == len(DATA)
    for box in after["boxes"]:
        assert 0 <= box["x0"] <= box["x1"] <= 1
        assert 0 <= box["y0"] <= box["y1"] <= 1

    (result,) = server.post("sql", sql=f"SELECT max(id) FROM {name} WHERE a = 3")["results"]
    assert result["files_skipped"] > 0
    assert result["files_read"] + result["files_skipped"] == after["files"]


def test_a_table_has_one_run_which_can_be_cancelled(server, warehouse):
    name = warehouse.create(points(60_000))
    server.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('write.target-file-size-bytes' = '4096')")
    before = warehouse.stored(name)
    run = server.post("optimize", table=name, keys=["a", "b"], curve="hilbert")["run"]
    assert run["state"] == "running"
    server.request("POST", "/api/v1/optimize", {"table": name}).error(409)
    assert server.get("runs")["runs"][0]["id"] == run["id"]
    assert server.post("cancel", id=run["id"]) == {"cancelled": True}
    assert finished(server, run)["state"] == "cancelled"
    assert warehouse.stored(name) == before
    assert server.post("cancel", id=run["id"]) == {"cancelled": False}


def test_cells(server):
    cells = {
        "NULL": None,
        "true": True,
        "9007199254740991": 2**53 - 1,
        "9007199254740993": "9007199254740993",
        "0.5e0": 0.5,
        "CAST('NaN' AS DOUBLE)": "NaN",
        "CAST(1.5 AS DECIMAL(5, 2))": "1.50",
        "DATE '2024-02-29'": "2024-02-29",
        "'<b>é</b>'": "<b>é</b>",
        "[1, 2]": "[1, 2]",
    }
    select = ", ".join(f"{sql} AS c{n}" for n, sql in enumerate(cells))
    (result,) = server.post("sql", sql=f"SELECT {select}")["results"]
    assert result["rows"] == [list(cells.values())]
    assert [column["name"] for column in result["columns"]] == [f"c{n}" for n in range(len(cells))]
    ids = server.sql("SELECT snapshot_id FROM db.crumbs.snapshots")
    assert all(isinstance(row["snapshot_id"], str) for row in ids)


def test_a_request_is_a_session_that_stops_at_its_first_error(server):
    script = "USE db;\nSELECT count(*) FROM crumbs;\n  SELECT nothing FROM crumbs; SELECT 1"
    reply = server.request("POST", "/api/v1/sql", {"sql": script})
    assert "nothing" in reply.error(404)
    assert (reply.json()["error"]["line"], reply.json()["error"]["column"]) == (3, 10)
    assert [result["rows"] for result in reply.json()["results"]] == [[], [[4]]]
    assert reply.json()["script"] == {"statements": 4, "completed": 2, "begun": True}
    assert server.request("POST", "/api/v1/sql", {"sql": "FROM crumbs"}).status in (400, 404)


@pytest.mark.parametrize(
    ("wrong", "status", "named", "column"),
    [
        ("OPTIMIZE crumbs ZORDER id", 400, "BY", 26),
        ("CALL system.rewrite_data_file('db.crumbs')", 404, "rewrite_data_files", 8),
    ],
    ids=["syntax", "procedure"],
)
def test_a_script_with_a_slip_runs_nothing(wrong, status, named, column, server, warehouse):
    script = f"CREATE TABLE db.never (id INT);\nSELECT 1;\n  {wrong}"
    reply = server.request("POST", "/api/v1/sql", {"sql": script})
    assert not warehouse.catalog.table_exists("db.never")
    assert named in reply.error(status)
    assert (reply.json()["error"]["line"], reply.json()["error"]["column"]) == (3, column)
    assert reply.json()["results"] == []
    assert reply.json()["script"] == {"statements": 3, "completed": 0, "begun": False}


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("GET", "nothing", None, 404),
        ("GET", "table", None, 400),
        ("GET", "table?name=db.missing", None, 404),
        ("GET", "table?name=db.crumbs;DROP", None, 400),
        ("GET", "table?name=db.crumbs&x=nothing&y=id", None, 404),
        ("GET", "runs?limit=many", None, 400),
        ("POST", "sql", b"{", 400),
        ("POST", "sql", {"query": "SELECT 1"}, 400),
        ("POST", "sql", {"sql": "SELECT 1", "once": True}, 400),
        ("POST", "optimize", {"table": "db.missing"}, 404),
        ("POST", "optimize", {"table": "db.crumbs", "keys": ["id; DROP TABLE db.crumbs"]}, 404),
        ("POST", "optimize", {"table": "db.crumbs", "keys": ["id"], "curve": "peano"}, 400),
    ],
)
def test_a_wrong_request_gets_an_error_in_json(method, path, body, status, server):
    reply = server.request(method, f"/api/v1/{path}", body)
    assert reply.error(status)
    assert reply.json()["error"]["kind"]


def test_a_request_to_run_once_is_refused_the_second_time(server, warehouse):
    name = warehouse.create(DATA.select(["id"]).slice(0, 1))
    body = {"sql": f"INSERT INTO {name} VALUES (1)", "id": "twice", "once": True}
    server.post("sql", **body)
    reply = server.request("POST", "/api/v1/sql", body)
    assert (reply.status, reply.json()["error"]["kind"]) == (409, "repeated")
    assert len(warehouse.rows(name)) == 2
    server.post("sql", **body | {"once": False})
    assert len(warehouse.rows(name)) == 3


def running(server):
    return server.metrics()["icefold_queries_running"]


def test_a_query_is_cancelled_by_its_id(server):
    with ThreadPoolExecutor() as pool:
        query = pool.submit(server.request, "POST", "/api/v1/sql", {"sql": ENDLESS, "id": "mine"})
        eventually(lambda: running(server), "the query")
        other = server.post("cancel", id="another")
        assert server.post("cancel", id="mine") == {"cancelled": True}
        assert other == {"cancelled": False}
        assert "cancel" in query.result().error(409)
    (recorded,) = server.get("queries", limit=1)["queries"]
    assert (recorded["source"], recorded["sql"], recorded["state"]) == (
        "http",
        ENDLESS,
        "cancelled",
    )


def test_a_query_ends_when_its_client_leaves(server):
    with closing(server.connection()) as connection:
        connection.request("POST", "/api/v1/sql", json.dumps({"sql": ENDLESS}), server.headers())
        eventually(lambda: running(server), "the query")
    eventually(lambda: not running(server), "the query's end")


def recall_of(server, start):
    """The `recall` of the newest statement that begins with `start`."""

    def find():
        return [each for each in server.get("queries")["queries"] if each["sql"].startswith(start)]

    return eventually(find, "the history")[0]["recall"]


def test_a_recalled_statement_keeps_its_session(server):
    session = ["USE db", "SET TIME ZONE 'Asia/Tokyo'", "CREATE VIEW gone AS SELECT 1 AS id"]
    session += ["DROP VIEW gone", "CREATE VIEW few AS SELECT id FROM crumbs WHERE id < 2"]
    query = "SELECT count(*) AS few FROM few"
    server.sql("; ".join(["SELECT 'first'", *session[:2], "SELECT 'between'", *session[2:], query]))
    assert recall_of(server, "SELECT 'first'") == "SELECT 'first'"
    recall = recall_of(server, query)
    assert recall == ";\n".join([*session, query])
    assert server.sql(recall) == [{"few": 2}]

    server.sql("SELECT 'another session'")
    assert recall_of(server, "SELECT 'another") == "SELECT 'another session'"


def test_a_recalled_statement_keeps_its_connections_settings(server):
    with connect(server, options="-c search_path=db") as connection:
        assert connection.pgconn.exec_(b"SET TIME ZONE 'Nowhere'").error_message
        connection.execute("SELECT max(id) AS below FROM crumbs WHERE id < %s", [2])
    assert server.sql(recall_of(server, "SELECT max(id) AS below")) == [{"below": 1}]


def test_a_comment_at_the_end_of_a_setting_swallows_nothing(server):
    server.sql("USE db -- the lake\n; SELECT count(*) AS commented FROM crumbs")
    assert server.sql(recall_of(server, "SELECT count(*) AS commented")) == [{"commented": 4}]


@pytest.mark.parametrize(
    ("kind", "rest"),
    [
        ("masked", "FROM (SELECT 'BTC' AS token) WHERE token <> 'ETH'"),
        ("shortened", f"WHERE '{'x' * 4000}' <> ''"),
    ],
    ids=["masked", "shortened"],
)
def test_altered_text_is_not_recalled(kind, rest, server):
    server.sql(f"SELECT 1 AS {kind} {rest}; SELECT 2 AS after_{kind}")
    assert recall_of(server, f"SELECT 1 AS {kind}") is None
    assert recall_of(server, f"SELECT 2 AS after_{kind}") == f"SELECT 2 AS after_{kind}"

    server.sql(f"CREATE VIEW {kind} AS SELECT 1 AS n {rest}; SELECT * FROM {kind}")
    assert recall_of(server, f"SELECT * FROM {kind}") is None


def test_an_older_history_is_kept_and_not_recalled(tmp_path):
    file = tmp_path / "icefold-history.db"
    with Server(tmp_path) as server:
        server.sql("SELECT 'old'")
    with closing(sqlite3.connect(file)) as history:
        history.executescript("DROP TABLE recalls")

    with Server(tmp_path) as server:
        server.sql("SELECT 'new'")
        assert recall_of(server, "SELECT 'old'") is None
        assert recall_of(server, "SELECT 'new'") == "SELECT 'new'"
    with closing(sqlite3.connect(file)) as history:
        assert history.execute("PRAGMA user_version").fetchall() == [(1,)]
        recalled = history.execute("SELECT sql, script FROM queries JOIN recalls ON id = query_id")
        assert recalled.fetchall() == [("SELECT 'new'", "SELECT 'new'")]


def test_metrics(server):
    succeeded = 'icefold_queries_total{source="http",state="succeeded"}'
    before = server.metrics().get(succeeded, 0)
    server.sql("SELECT 1; SELECT 2")
    server.wait_for_rounds()
    metrics = server.metrics()
    assert metrics[succeeded] == before + 2
    assert metrics["icefold_tables"] == len(server.get("tables")["tables"])
    assert metrics["icefold_rounds_total"] >= 2
    assert metrics["icefold_last_round_timestamp_seconds"] > 1.7e9
    assert metrics["icefold_rewritten_bytes_total"] > 0
    assert metrics["icefold_tables_failing"] == metrics["icefold_runs_running"] == 0
    assert metrics['icefold_runs_total{state="succeeded",work="small-files"}'] == 1
    assert metrics['icefold_table_data_files{table="default.db.cared"}'] == 1
    assert metrics['icefold_table_delete_files{table="default.db.cared"}'] == 0
    assert metrics['icefold_table_health{table="default.db.crumbs"}'] <= 50

    reply = server.request("GET", "/metrics")
    assert reply.headers.get_content_type() == "text/plain"
    label = r'\w+="([^"\\\n]|\\["\\n])*"'
    for series in metrics:
        assert re.fullmatch(rf"icefold_\w+(\{{{label}(,{label})*\}})?", series)
        assert reply.text.count(f"# TYPE {series.partition('{')[0]} ") == 1
