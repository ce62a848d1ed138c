"""Runs the same SQL in Spark and in Icefold, each on the same state of one table.

The table is put back between the two, so paths and older snapshot ids can be compared as they are.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Icefold
from rows import Row, assert_same_rows
from spark_tables import History

LINEAGE = "_row_id, _last_updated_sequence_number"
#: The parts of table metadata in which nothing is random.
DEFINITION = (
    "format-version",
    "current-schema-id",
    "last-column-id",
    "default-spec-id",
    "last-partition-id",
    "default-sort-order-id",
    "properties",
)
LISTS = {"schemas": "schema-id", "partition-specs": "spec-id", "sort-orders": "order-id"}


@dataclass
class Outcome:
    """What one engine's statements returned and left. New snapshots are called 1, 2 and so on."""

    result: list[Row]
    definition: dict[str, Any]
    history: dict[str, Any]
    #: The summaries of the new snapshots.
    summaries: list[dict[str, str]]
    #: The files from before that are gone.
    deleted: set[Path]
    #: The rows of each query that was asked for, as Spark reads them.
    seen: list[list[Row]]


def _without_ids_above(last: int, value: Any) -> Any:
    """The order in which the fields of a new nested column get their ids is a writer's choice."""
    if isinstance(value, list):
        return [_without_ids_above(last, item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _without_ids_above(last, item)
        for key, item in value.items()
        if key not in ("id", "element-id", "key-id", "value-id") or item <= last
    }


class Twins:
    def __init__(self, table: History, icefold: Icefold) -> None:
        """Remember `table` as it is now."""
        self.table, self.name, self._icefold = table, table.name, icefold
        self._spark, self._warehouse = table.spark, table.warehouse
        self.metadata = self._warehouse.metadata(self.name)
        #: Oldest first.
        self.snapshots: list[int] = [each["snapshot-id"] for each in self.metadata["snapshots"]]
        self.folder = self._warehouse.location(self.name)
        self._pointer = self._warehouse.metadata_location(self.name)
        self._files = self._warehouse.stored(self.name)
        self._copy = icefold.home / self.name
        shutil.copytree(self.folder, self._copy)

    def restore(self) -> None:
        shutil.rmtree(self.folder)
        shutil.copytree(self._copy, self.folder)
        self._warehouse.point(self.name, self._pointer)

    def spell(self, sql: str) -> str:
        """Fill in `{t}` for the name, `{folder}`, and `{s[0]}` for the first snapshot's id."""
        return sql.format(t=self.name, s=self.snapshots, folder=self.folder)

    def run(self, sql: str, *queries: str) -> tuple[Outcome, Outcome]:
        """Return Icefold's outcome and Spark's, and leave the table as Icefold left it."""

        def in_spark(script: str) -> list[Row]:
            *earlier, last = script.split(";")
            self._spark.run(*earlier)
            return self._spark.rows(last)

        theirs = self._outcome(in_spark, sql, queries)
        return self._outcome(self._icefold.sql, sql, queries), theirs

    def agree(self, sql: str, *queries: str) -> tuple[Outcome, Outcome]:
        """As `run`, and require the same definition, history, deleted files and rows."""
        ours, theirs = self.run(sql, *queries)
        assert ours.definition == theirs.definition
        assert ours.history == theirs.history
        assert ours.deleted == theirs.deleted
        for query, got, wanted in zip(queries, ours.seen, theirs.seen, strict=True):
            assert_same_rows(got, wanted, f"after Icefold, {query}")
        return ours, theirs

    def assert_both_refuse(self, sql: str, ours: str, theirs: str) -> None:
        """Each engine's message must hold the words given for it."""
        self.restore()
        assert theirs in self._spark.error(self.spell(sql))
        self.restore()
        assert ours in self._icefold.error(self.spell(sql))
        assert self._warehouse.metadata_location(self.name) == self._pointer
        assert self._warehouse.stored(self.name) == self._files

    def _outcome(
        self, engine: Callable[[str], list[Row]], sql: str, queries: tuple[str, ...]
    ) -> Outcome:
        self.restore()
        result = engine(self.spell(sql))
        metadata = self._warehouse.metadata(self.name)
        new = [each for each in metadata["snapshots"] if each["snapshot-id"] not in self.snapshots]
        numbers = {each["snapshot-id"]: number for number, each in enumerate(new, 1)}

        def stable(row: Row) -> Row:
            return {
                key: numbers.get(value, value) if isinstance(value, int) else value
                for key, value in row.items()
            }

        def snapshot(each: Row) -> Row:
            keys = ("snapshot-id", "parent-snapshot-id", "sequence-number", "schema-id")
            operation = {"operation": each["summary"]["operation"]}
            return stable({key: each.get(key) for key in keys} | operation)

        definition = {key: metadata[key] for key in DEFINITION}
        for key, id in LISTS.items():
            definition[key] = {each[id]: each for each in metadata[key]}
        definition["schemas"] = _without_ids_above(
            self.metadata["last-column-id"], definition["schemas"]
        )
        history = {
            "snapshots": [snapshot(each) for each in metadata["snapshots"]],
            "refs": {name: stable(ref) for name, ref in metadata["refs"].items()},
            "log": [stable(entry)["snapshot-id"] for entry in metadata["snapshot-log"]],
            "statistics": metadata.get("statistics", []),
            "partition-statistics": metadata.get("partition-statistics", []),
        }
        return Outcome(
            [stable(row) for row in result],
            definition,
            history,
            [each["summary"] for each in new],
            self._files - self._warehouse.stored(self.name),
            [[stable(row) for row in self._spark.rows(self.spell(query))] for query in queries],
        )
