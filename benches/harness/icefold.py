"""The `icefold` command, driven as a user would."""

import json
import os
from pathlib import Path
from typing import Any

from harness.process import Measurement, measure
from harness.settings import CORES, MB, ROOT, Settings


def binary() -> str:
    return str(
        Path(os.environ.get("ICEFOLD") or ROOT / "target" / "release" / "icefold").absolute()
    )


def run(
    settings: Settings,
    sql: str,
    memory_limit_mb: int | None = None,
    scheduler: str | None = None,
    *,
    threads: int = CORES,
    temp_limit: int | None = None,
) -> Measurement:
    settings.temp.mkdir(parents=True, exist_ok=True)
    command = [binary(), "-q", "--format", "json", "--threads", str(threads)]
    command += ["--warehouse", str(settings.warehouse), "--temp-dir", str(settings.temp)]
    if memory_limit_mb is not None:
        command += ["--memory-limit", f"{memory_limit_mb}M"]
    if temp_limit is not None:
        command += ["--temp-limit", str(temp_limit)]
    if scheduler is not None:
        command += ["--scheduler", scheduler]
    return measure([*command, "-c", sql])


def rows(measurement: Measurement) -> list[dict[str, Any]]:
    """The result of the last statement."""
    result: list[dict[str, Any]] = json.loads(measurement.output.splitlines()[-1])
    return result


def query(settings: Settings, sql: str) -> list[dict[str, Any]]:
    return rows(run(settings, sql))


def optimize(table: str, clause: str, target: int = 128 * MB, *, dry_run: bool = False) -> str:
    options = f"'target-file-size' = '{target}'" + (", 'dry-run' = 'true'" if dry_run else "")
    return f"OPTIMIZE {table} {clause} OPTIONS ({options})"


def strategy(keys: tuple[str, ...], order: str = "ZORDER") -> str:
    return f"{order} BY {', '.join(keys)}" if keys else "BINPACK"
