"""One rewrite, by any of the tools, from the table as it was built."""

import json
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness import delta_twin, files, icefold
from harness.data import synthetic
from harness.dataset import Dataset
from harness.peers.job import TIMING, Job
from harness.process import Measurement, measure
from harness.settings import MB, Settings

TOOLS = ("icefold", "spark", "delta-rs", "polars", "duckdb", "copy")
_PEERS = {
    "spark": "spark",
    "delta-rs": "delta_rs",
    "polars": "polars_rewrite",
    "duckdb": "duckdb_sort",
    "copy": "plain_copy",
}


@dataclass(frozen=True)
class Rewrite:
    dataset: Dataset
    # Without keys, the files are bin-packed.
    keys: tuple[str, ...]
    target: int
    # Or SORT, which is for Icefold, Polars and DuckDB.
    order: str = "ZORDER"

    def run(self, tool: str) -> Measurement:
        self.dataset.restore()
        settings = self.dataset.settings
        if tool == "icefold":
            clause = icefold.strategy(self.keys, self.order)
            return icefold.run(settings, icefold.optimize(self.dataset.name, clause, self.target))
        if tool == "polars":
            job = Job(self.dataset.name, self.keys, self.target, warehouse=str(settings.warehouse))
            return _run_peer(settings, tool, [job])
        if tool == "spark":
            return run_in_spark(settings, [self])
        if tool == "delta-rs":
            return _run_peer(
                settings, tool, [Job(str(delta_twin.restore(self.dataset)), self.keys, self.target)]
            )
        shutil.rmtree(self._plain_output, ignore_errors=True)
        self._plain_output.mkdir()
        inputs = sorted(file.path for file in files.of_iceberg(self.dataset.load()))
        return _run_peer(
            settings, tool, [Job(str(self._plain_output), self.keys, self.target, inputs)]
        )

    def output(self, tool: str, columns: Sequence[str]) -> list[files.File]:
        """The table after `run`, with the bounds of `columns`."""
        if tool == "delta-rs":
            return files.of_delta(delta_twin.directory_of(self.dataset), columns)
        if tool in ("duckdb", "copy"):
            return files.of_directory(self._plain_output, columns)
        return files.of_iceberg(self.dataset.load(), columns)

    @property
    def _plain_output(self) -> Path:
        return self.dataset.settings.data / "plain-output"


def run_in_spark(settings: Settings, rewrites: Sequence[Rewrite]) -> Measurement:
    """Rewrites distinct tables in one JVM, after an untimed rewrite that loads its classes."""
    warm_up = Dataset(settings, synthetic.WARM_UP)
    jobs = [
        Job(
            warm_up.name,
            ("a", "b") if rewrites[0].keys else (),
            32 * MB,
            warehouse=str(settings.warehouse),
        )
    ]
    for rewrite in rewrites:
        rewrite.dataset.restore()
        jobs.append(Job(rewrite.dataset.name, rewrite.keys, rewrite.target))
    return _run_peer(settings, "spark", jobs)


def _run_peer(settings: Settings, tool: str, jobs: list[Job]) -> Measurement:
    return run_peer(settings, _PEERS[tool], jobs)


def run_peer(settings: Settings, module: str, jobs: list[Job]) -> Measurement:
    """The time is the last job's, by the peer's own clock: without imports and start-up."""
    settings.temp.mkdir(exist_ok=True)
    request = settings.temp / "jobs.json"
    request.write_text(json.dumps([vars(job) for job in jobs]))
    whole = measure(
        [sys.executable, "-m", f"harness.peers.{module}", str(request)], cwd=settings.temp
    )
    return replace(whole, seconds=float(whole.output.rpartition(TIMING)[2].split()[0]))
