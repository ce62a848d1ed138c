"""What the maker of the released warehouse and its tests must agree on."""

from __future__ import annotations

import fcntl
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from debezium import event
from rows import Row

ARCHIVE = Path(__file__).resolve().parents[1] / "released" / "warehouse.tar.xz"
#: Locations in Iceberg metadata are absolute, so the warehouse works nowhere else.
ROOT = Path("/tmp/icefold-released-warehouse")
#: The target file size of the clustered tables.
TARGET = 4000


def rows(ids: Iterable[int]) -> list[Row]:
    return [{"id": id, "a": id * 7 % 31, "b": id * 13 % 101, "note": f"row {id}"} for id in ids]


def change(number: int) -> Row:
    row = {"id": number * 7 % 45, "part": number % 3, "note": f"change {number}"}
    return event("d", row) if number % 4 == 3 else event("u", None, row)


EVENTS = [change(number) for number in range(100)]
#: The first events have a file each, which makes more files than a position knows by name.
SMALL_FILES = 70
#: How many events the released binary applied.
APPLIED = 80


def rows_after(events: Iterable[Row]) -> list[Row]:
    latest = {(each["after"] or each["before"])["id"]: each["after"] for each in events}
    return [row for row in latest.values() if row]


@contextmanager
def locked() -> Iterator[None]:
    """Hold ROOT as an empty folder, which other runs on this machine wait for."""
    with ROOT.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if ROOT.exists():
            shutil.rmtree(ROOT)
        ROOT.mkdir()
        try:
            yield
        finally:
            shutil.rmtree(ROOT)
