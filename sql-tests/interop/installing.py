"""Lets runs of the suite that go side by side share what is installed under target/."""

from __future__ import annotations

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TARGET = Path(__file__).resolve().parents[2] / "target"


@contextmanager
def in_turn() -> Iterator[None]:
    """Wait until no other run is installing. Two Mavens at once can damage their one repository."""
    TARGET.mkdir(exist_ok=True)
    with (TARGET / "installing.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
