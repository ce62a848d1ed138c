"""Shows a statement's progress, and logs its notices."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass

_BAR_WIDTH = 30


@dataclass(frozen=True)
class Progress:
    """How far a rewrite has come."""

    table: str
    rows: int
    rows_read: int
    rows_written: int

    @property
    def share(self) -> float:
        """From 0 to 1. Reading and writing count half each."""
        return min(1.0, (self.rows_read + self.rows_written) / (2 * max(self.rows, 1)))


class Watcher:
    """Hears of a session's work, on the thread that waits for it."""

    def __init__(self, progress: bool | Callable[[Progress], object] | None) -> None:
        if progress is None:
            is_terminal = sys.stderr is not None and sys.stderr.isatty()
            progress = is_terminal or "ipykernel" in sys.modules
        self._show = self._draw if progress is True else progress or None
        self._drawn = ""

    def notice(self, message: str) -> None:
        self.clear()
        logging.getLogger("icefold").warning("%s", message)

    def progress(self, table: str, rows: int, rows_read: int, rows_written: int) -> None:
        if self._show:
            self._show(Progress(table, rows, rows_read, rows_written))

    def _draw(self, progress: Progress) -> None:
        bar = "=" * int(progress.share * _BAR_WIDTH)
        table = repr(progress.table)[1:-1]
        line = f"optimizing {table} [{bar:<{_BAR_WIDTH}}] {progress.share:.0%}"
        print(f"\r{line:<{len(self._drawn)}}", end="", file=sys.stderr, flush=True)
        self._drawn = line

    def clear(self) -> None:
        if self._drawn:
            print(f"\r{' ' * len(self._drawn)}\r", end="", file=sys.stderr, flush=True)
            self._drawn = ""
