"""A table together with the folder that its changes come in."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from debezium import COLUMNS, append, apply_changes
from harness import Icefold, Warehouse
from rows import Row, assert_same_rows


class Stream:
    def __init__(self, icefold: Icefold, warehouse: Warehouse, folder: Path) -> None:
        self.icefold, self.warehouse, self.folder = icefold, warehouse, folder
        self.name = warehouse.new_name()

    def create(self, columns: str = COLUMNS, rest: str = "") -> None:
        self.icefold.sql(f"CREATE TABLE {self.name} ({columns}) {rest}")

    def put(self, events: Iterable[object], file: str = "1.json") -> Path:
        return append(self.folder / file, events)

    def apply(self, more: str = "", key: str = "id") -> int:
        """Return how many changes were applied."""
        [result] = self.icefold.sql(apply_changes(self.name, self.folder, more, key))
        return int(result["applied_changes_count"])

    def refusal(self, more: str = "", key: str = "id") -> str:
        """Return the error of a run that must fail and commit nothing."""
        before = self.warehouse.metadata_location(self.name)
        message = self.icefold.error(apply_changes(self.name, self.folder, more, key))
        assert self.warehouse.metadata_location(self.name) == before, message
        return message

    def assert_holds(self, rows: Iterable[Row]) -> None:
        assert_same_rows(self.icefold.select(f"SELECT * FROM {self.name}"), rows, "Icefold")
