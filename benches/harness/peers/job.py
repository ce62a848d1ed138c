"""What the harness asks of a peer's process, and how that answers."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

TIMING = "rewrite-seconds:"


@dataclass(frozen=True)
class Job:
    # A table's name for Spark and Polars, and a directory for the others.
    table: str
    keys: Sequence[str]
    target: int
    # For the tools that know no table format.
    inputs: Sequence[str] = ()
    warehouse: str = ""


def requested() -> list[Job]:
    return [Job(**job) for job in json.loads(Path(sys.argv[1]).read_text())]


def serve(rewrite: Callable[[Job], None]) -> None:
    for job in requested():
        start = time.perf_counter()
        rewrite(job)
        print(f"\n{TIMING} {time.perf_counter() - start}", flush=True)
