"""What one invocation was asked for, and what all tools have in common."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final

ROOT = Path(__file__).resolve().parents[2]
MB = 1 << 20
CODEC: Final = "zstd"
LEVEL = 3
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

# Without --runs, slow cases are not repeated: they vary least and cost most.
DEFAULT_RUNS = 3
REPEAT_SECONDS = 20


@dataclass(frozen=True)
class Settings:
    shrink: float = 1.0
    runs: int | None = None
    spark_runs: int = 1
    tools: tuple[str, ...] = ()
    workloads: tuple[str, ...] = ()

    @property
    def data(self) -> Path:
        return ROOT / "target" / "bench-data" / f"x{self.shrink:g}"

    @property
    def warehouse(self) -> Path:
        return self.data / "warehouse"

    @property
    def temp(self) -> Path:
        """Spill space, on the same disk for every tool."""
        return self.data / "temp"

    @property
    def results(self) -> Path:
        """Figures from shrunken tables mean nothing, so they stay out of the repository."""
        return ROOT / "benches" / "results" if self.shrink == 1 else self.data / "results"

    @property
    def images(self) -> Path:
        return ROOT / "docs" / "images" if self.shrink == 1 else self.data / "images"

    def scaled(self, amount: float) -> int:
        return max(1, round(amount * self.shrink))

    def wants(self, workload: str) -> bool:
        return not self.workloads or workload in self.workloads

    def choose_tools(self, default: Iterable[str], on_request: Iterable[str] = ()) -> list[str]:
        """A tool in `on_request` runs only when both it and the workload are named."""
        offered = (*default, *on_request) if self.tools and self.workloads else default
        return [tool for tool in offered if not self.tools or tool in self.tools]

    def repeats(self, tool: str, seconds: list[float]) -> Iterator[int]:
        """Counts the runs of one case. The caller adds each run's time to `seconds`."""
        runs = self.spark_runs if tool == "spark" else self.runs
        for run in range(runs or DEFAULT_RUNS):
            if runs is None and sum(seconds) > REPEAT_SECONDS:
                return
            yield run
