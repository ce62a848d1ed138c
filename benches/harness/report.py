"""A suite's results: merged into its JSON file case by case, and printed as Markdown."""

import json
import os
import platform
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from harness import icefold
from harness.process import CaseError, Measurement, measure
from harness.settings import CODEC, CORES, LEVEL, MB, ROOT, Settings

Record = dict[str, Any]
# A heading, and how to show a record under it. A record that lacks a figure gets an empty cell.
Columns = Mapping[str, Callable[[Record], object]]

_PACKAGES = {
    "spark": "pyspark",
    "delta-rs": "deltalake",
    "polars": "polars",
    "duckdb": "duckdb",
    "copy": "pyarrow",
}


class Report:
    def __init__(self, settings: Settings, suite: str) -> None:
        self.failed = False
        self.records: list[Record] = []
        self._path = settings.results / f"{suite}.json"
        self._header = {
            "hardware": _hardware(),
            "codec": f"{CODEC} {LEVEL}",
            "pyiceberg": metadata.version("pyiceberg"),
        }
        if self._path.exists():
            earlier = json.loads(self._path.read_text())
            # Times from different machines must not meet in one table.
            if earlier["hardware"] == self._header["hardware"]:
                self.records = earlier["results"]

    @contextmanager
    def case(self, workload: str, tool: str, variant: str = "") -> Iterator[Record]:
        """Yields the record to fill, and saves it in place of the same case's earlier one."""
        record: Record = {
            "workload": workload,
            "tool": tool,
            "variant": variant,
            "version": _version(tool),
        }
        record["date"] = datetime.now(UTC).date().isoformat()
        try:
            yield record
        except CaseError as error:
            self.failed = True
            record["error"] = str(error).replace(f"{ROOT}/", "")
        outcome = record.get("error") or record.get("seconds", "done")
        print(f"{workload} {tool} {variant}".strip() + f": {outcome}", file=sys.stderr)
        by_case = {
            (each["workload"], each["tool"], each["variant"]): each
            for each in (*self.records, record)
        }
        self.records = list(by_case.values())
        self.save()

    def find(self, workload: str, tool: str) -> Record | None:
        """The first record of a case that succeeded."""
        matches = (
            each for each in self.records if (each["workload"], each["tool"]) == (workload, tool)
        )
        return next((each for each in matches if "error" not in each), None)

    def compare_with_icefold(self) -> None:
        """Gives each record its time over Icefold's on the same workload."""
        for record in self.records:
            record.pop("time_over_icefold", None)
            if "error" not in record and (ours := self.find(record["workload"], "icefold")):
                record["time_over_icefold"] = round(
                    record["median_seconds"] / ours["median_seconds"], 2
                )
        self.save()

    def save(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_text(
            json.dumps({**self._header, "results": self.records}, indent=1) + "\n"
        )

    def print(
        self, title: str, columns: Columns, only: Callable[[Record], bool] = lambda _: True
    ) -> None:
        records = sorted(filter(only, self.records), key=lambda record: str(record["workload"]))
        if not records:
            return
        if any("error" in record for record in records):
            columns = {**columns, "Error": lambda record: record["error"]}
        lines = [["Workload", "Tool", *columns], ["---"] * (len(columns) + 2)]
        for record in records:
            case = [record["workload"], f"{record['tool']} {record['variant']}".strip()]
            lines.append(case + [_cell(show, record) for show in columns.values()])
        print(f"\n### {title}\n")
        print("\n".join(f"| {' | '.join(line)} |" for line in lines), flush=True)


def repeat(settings: Settings, record: Record, run: Callable[[], Measurement]) -> Measurement:
    """Times a case's runs into `record`, and returns the last."""
    seconds: list[float] = []
    runs = []
    for _ in settings.repeats(record["tool"], seconds):
        runs.append(run())
        seconds.append(round(runs[-1].seconds, 3))
    record["seconds"] = seconds
    record["median_seconds"] = round(statistics.median(seconds), 3)
    record["peak_rss_mb"] = round(max(each.peak_bytes for each in runs) / MB)
    if temp := max(each.temp_bytes for each in runs):
        record["peak_temp_mb"] = round(temp / MB)
    return runs[-1]


TIME_COLUMNS: Columns = {
    "Runs": lambda record: len(record["seconds"]),
    "Seconds": lambda record: f"{record['median_seconds']:.2f}",
    "Peak MB": lambda record: record["peak_rss_mb"],
}


def _cell(show: Callable[[Record], object], record: Record) -> str:
    try:
        return str(show(record))
    except KeyError:
        return ""


def _version(tool: str) -> str:
    if tool == "icefold":
        return measure([icefold.binary(), "--version"]).output.strip()
    return f"{_PACKAGES[tool]} {metadata.version(_PACKAGES[tool])}"


def _hardware() -> Record:
    cpuinfo = Path("/proc/cpuinfo")
    lines: Sequence[str] = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "cpu": next(models, platform.processor()),
        "cores": CORES,
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / (1 << 30)),
        "system": f"{platform.system()} {platform.machine()}",
    }
