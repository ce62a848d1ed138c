"""The server learns from its own queries, and keeps a table cut for them."""

import json

from harness import Icefold, Warehouse
from rows import assert_same_rows
from samples import points
from serve.clients import once
from serve.server import Server, eventually
from workloads import FILTERS, learn, share_planned

DATA = points(20_000)
CARED_FOR = {"write.target-file-size-bytes": 24_000, "icefold.auto-optimize": "true"}


def test_queries_become_a_layout(tmp_path):
    warehouse = Warehouse(tmp_path / "lake")
    name, other = warehouse.create(DATA, 2, CARED_FOR), warehouse.create(DATA.slice(0, 100))
    untouched, rare = warehouse.metadata_location(other), DATA["text"][7].as_py()
    with Server(warehouse.path, "--interval", "200ms") as server:
        for condition in FILTERS:
            server.sql(f"SELECT count(*) FROM {name} WHERE {condition}")
            server.sql(f"SELECT count(*) FROM {other} WHERE {condition}")
        # Those that came before count too.
        server.sql(f"ALTER TABLE {name} CLUSTER BY AUTO")
        eventually(lambda: share_planned(warehouse.table(name), FILTERS) < 0.12, "the layout")
        server.sql(f"SELECT count(*) FROM {name} WHERE text = '{rare}'")
        server.sql(f"EXPLAIN SELECT * FROM {name} WHERE a = 1")

    known = Icefold(warehouse.path).sql(f"SELECT filter FROM table_workload('{name}') ORDER BY 1")
    wanted = ["a <= 19 AND b >= 700000000000", "id BETWEEN 3000 AND 3499", "text = ?"]
    assert [row["filter"] for row in known] == wanted
    assert rare not in json.dumps(warehouse.metadata(name))
    assert warehouse.metadata_location(other) == untouched
    assert_same_rows(warehouse.rows(name), DATA.to_pylist())


def test_a_round_follows_a_workload_that_has_changed_and_then_rests(tmp_path):
    warehouse = Warehouse(tmp_path / "lake")
    name, icefold = warehouse.create(DATA, 2, CARED_FOR), Icefold(warehouse.path)
    for condition in FILTERS:
        learn(icefold, name, [condition], replace=True)
        (run,) = once(icefold)
        assert (run["work"], run["state"]) == ("clustering", "succeeded")
        assert run["reason"].startswith("the workload reads")
        assert share_planned(warehouse.table(name), [condition]) < 0.12
        assert once(icefold) == []
