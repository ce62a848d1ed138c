"""Lets other commits land in the middle of an OPTIMIZE, however short that is."""

from __future__ import annotations

import json
import re
import sqlite3
import time
from contextlib import closing

from harness import TIMEOUT_SECONDS, Icefold, Warehouse
from rows import Row


def metric(plan: list[Row], name: str) -> int:
    """Sum a count over the operators in the result of EXPLAIN ANALYZE."""
    found = re.findall(rf"\b{name}=([\d.]+) ?([KMG]?)", plan[0]["plan"])
    assert found, f"no {name} in {plan}"
    return round(sum(float(n) * 1000 ** ("", "K", "M", "G").index(unit) for n, unit in found))


def optimize_overtaken(
    icefold: Icefold, warehouse: Warehouse, name: str, how: str, ahead: str
) -> list[Row]:
    """Run OPTIMIZE, and return its plan with metrics. `ahead` is a fork of the table.

    The catalog stays locked until the rewrite has written a file, and then gets the fork's commits.
    """
    stored, location = warehouse.stored(name), warehouse.metadata_location(ahead)
    folder, deadline = warehouse.location(name), time.monotonic() + TIMEOUT_SECONDS
    with closing(sqlite3.connect(warehouse.path / "catalog.db", timeout=60)) as catalog:
        catalog.execute(
            "UPDATE iceberg_tables SET metadata_location = ? WHERE table_name = ?",
            (location, name.removeprefix("db.")),
        )
        with icefold.start(f"EXPLAIN ANALYZE OPTIMIZE {name} {how}") as process:
            try:
                while set(folder.rglob("*.parquet")) <= stored:
                    assert process.poll() is None, process.communicate()
                    assert time.monotonic() < deadline, "the rewrite wrote no file"
                    time.sleep(0.01)
                catalog.commit()
                output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
            finally:
                process.kill()
    assert process.returncode == 0, errors
    return list(json.loads(output))


def assert_carried(warehouse: Warehouse, name: str, plan: list[Row]) -> int:
    """The table's one rewrite landed at its first try, with deletes. Return its snapshot's id."""
    assert metric(plan, "groups_planned_again") == 0, plan
    assert metric(plan, "deletes_carried") > 0, plan
    snapshots = warehouse.metadata(name)["snapshots"]
    [rewrite] = (each for each in snapshots if each["summary"]["operation"] == "replace")
    assert int(rewrite["summary"]["added-position-deletes"]) > 0, rewrite
    return int(rewrite["snapshot-id"])
