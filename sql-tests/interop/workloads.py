"""Teaches a table some filters, and asks PyIceberg what they must read."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from pyiceberg.table import Table

from harness import Icefold

#: For `samples.points`: a corner, and a narrow slab.
FILTERS = ("a < 20 AND b >= 700000000000", "id >= 3000 AND id < 3500")


def learn(icefold: Icefold, name: str, conditions: Sequence[str], replace: bool = False) -> None:
    """Learn one query for each of `conditions`, and have the table clustered by them."""
    log = icefold.home / "queries.sql"
    log.write_text("".join(f"SELECT * FROM {name} WHERE {own};\n" for own in conditions))
    (row,) = icefold.sql(
        f"ALTER TABLE {name} CLUSTER BY AUTO;"
        f"CALL system.learn_workload('{name}', '{log}', {str(replace).lower()})"
    )
    assert row["learned_queries_count"] == len(conditions), row


def share_planned(table: Table, conditions: Sequence[str]) -> float:
    """The share of the rows that are in the files chosen for a condition, as a mean."""

    def rows(condition: str) -> int:
        return sum(task.file.record_count for task in table.scan(condition).plan_files())

    return fmean(map(rows, conditions)) / rows("true")
