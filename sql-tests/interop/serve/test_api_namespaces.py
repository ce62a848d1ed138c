"""`table_health` and `OPTIMIZE ALL TABLES` through the JSON API, beside what the server finds."""

import pytest

from harness import Warehouse, local, pairs
from serve.clients import inserts
from serve.server import Server, eventually

CRUMBS = {"icefold.auto-optimize.min-small-files": 2}


def create(name, properties, files):
    columns = f"(id BIGINT, part STRING) TBLPROPERTIES ({pairs(properties)})"
    namespace = f"CREATE NAMESPACE IF NOT EXISTS {name.partition('.')[0]}"
    return f"{namespace}; CREATE TABLE {name} {columns}; {inserts(name, files)};"


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    return Warehouse(tmp_path_factory.mktemp("namespaces"))


@pytest.fixture(scope="module")
def server(warehouse):
    with Server(warehouse.path, "--interval", "300ms") as server:
        yield server


def test_the_console_and_table_health_agree(server):
    old = {"history.expire.max-snapshot-age-ms": 1}
    server.sql(
        create("ill.crumbs", CRUMBS, 3)
        + create("ill.deletes", {"write.delete.mode": "merge-on-read"}, 0)
        + "INSERT INTO ill.deletes SELECT value, 'a' FROM range(100);"
        + "DELETE FROM ill.deletes WHERE id < 30;"
        + create("ill.manifests", {"icefold.auto-optimize.max-manifests": 2}, 3)
        + create("ill.everything", CRUMBS | old | {"icefold.auto-optimize.max-manifests": 2}, 3)
        + create("ill.sound", CRUMBS, 1)
    )
    rows = server.sql("SELECT * FROM table_health('ill')")
    names = list(dict.fromkeys(row["table_name"] for row in rows))
    shown = [server.get("table", name=name)["table"] for name in names]
    problems = {
        table["table"]: sorted(each["work"] for each in table["due"] + table["advice"])
        for table in shown
    }
    assert problems == {
        "crumbs": ["small-files"],
        "deletes": ["deletes"],
        "manifests": ["manifests"],
        "everything": ["expire", "manifests", "small-files"],
        "sound": [],
    }
    columns = ("table_name", "health", "problem", "reason", "bytes_to_rewrite", "statement")
    assert [[row[column] for column in columns] for row in rows] == [
        [table["name"], table["health"], *map(due.get, ("work", "reason", "bytes", "statement"))]
        for table in shown
        for due in table["due"] + table["advice"] or [{}]
    ]

    def listed():
        return [table for table in server.get("tables")["tables"] if table["namespace"] == "ill"]

    eventually(lambda: listed() == shown, "the same tables in the same order")


def test_a_cut_result_leaves_no_table_out(server, warehouse):
    names = ["cut.a", "cut.b", "cut.c"]
    server.sql("".join(create(name, CRUMBS, 2) for name in names))
    (result,) = server.post("sql", sql="OPTIMIZE ALL TABLES IN cut", max_rows=1)["results"]
    assert [row[:3] for row in result["rows"]] == [["default.cut.a", "optimized", "small-files"]]
    assert (result["truncated"], result["limit"]) == (True, {"name": "max_rows", "value": 1})
    assert [len(warehouse.data_files(name)) for name in names] == [1, 1, 1]


@pytest.mark.parametrize("max_rows", [1, 10])
def test_the_rows_stay_beside_the_error_of_one_table(max_rows, server, warehouse):
    namespace = f"broken_{max_rows}"
    names = [f"{namespace}.{table}" for table in "abc"]
    server.sql("".join(create(name, CRUMBS, 2) for name in names))
    local(warehouse.data_files(names[1])[0].file_path).unlink()

    body = {"sql": f"OPTIMIZE ALL TABLES IN {namespace}; SELECT 1", "max_rows": max_rows}
    reply = server.request("POST", "/api/v1/sql", body)
    message = reply.error(500)
    assert message.startswith("1 of 3 tables failed")
    assert names[1] in message
    (result,) = reply.json()["results"]
    assert [row[1] for row in result["rows"]] == ["optimized", "failed", "optimized"][:max_rows]
    assert (result["complete"], result["truncated"]) == (False, max_rows == 1)
    assert reply.json()["script"] == {"statements": 2, "completed": 0, "begun": True}
    assert [len(warehouse.data_files(name)) for name in names] == [1, 2, 1]
    (recorded,) = server.get("queries", search=f"ALL TABLES IN {namespace}", limit=1)["queries"]
    assert recorded["state"] == "failed"
