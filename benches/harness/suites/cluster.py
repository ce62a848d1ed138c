"""A z-order on one and on two single-core executors, and the planning of a million files.

Every process runs on this machine, so the scheduler and the client share the executors' cores.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

from harness import files, icefold, pruning
from harness.data import metadata_only, ssb
from harness.dataset import Dataset, Recipe
from harness.process import CaseError, Measurement
from harness.report import TIME_COLUMNS, Record, Report, repeat
from harness.settings import MB, Settings
from remote.cluster import MEMBER, Cluster, start_cluster


@dataclass(frozen=True)
class Setup:
    variant: str
    # Without any, the client does the work on all cores.
    executors: int = 0
    limit_mb: int | None = None


LOCAL, ONE, TWO = Setup("local"), Setup("1 executor", 1), Setup("2 executors", 2)
REWRITES = {
    "cluster-32mb": (32 * MB, (LOCAL, ONE, TWO, Setup("2 executors, 512M", 2, 512))),
    "cluster-4mb": (4 * MB, (LOCAL, ONE, TWO)),
}
PLANNING = "cluster-million"
WORKLOADS = (*REWRITES, PLANNING)
PLANNING_ALLOWED_MB = 2048
NOTE = re.compile(r"(\d+) tasks? in (\d+) groups? would read at most (\d+) files? each")


def _chosen(settings: Settings) -> list[tuple[str, Recipe]]:
    return [
        (name, metadata_only.MILLION if name == PLANNING else ssb.SHUFFLED)
        for name in WORKLOADS
        if settings.wants(name) and settings.choose_tools(["icefold"])
    ]


def prepare(settings: Settings) -> None:
    for _, recipe in _chosen(settings):
        Dataset(settings, recipe)


@contextmanager
def _cluster(settings: Settings, setup: Setup) -> Iterator[Cluster]:
    settings.temp.mkdir(parents=True, exist_ok=True)
    flags = ("--memory-limit", f"{setup.limit_mb}M") if setup.limit_mb else ()
    with (
        # The measured client inherits this process's environment.
        patch.dict(os.environ, MEMBER),
        tempfile.TemporaryDirectory(dir=settings.temp) as home,
        start_cluster(icefold.binary(), Path(home), executors=0) as cluster,
    ):
        # With `--threads 1` alone, an executor's I/O and shuffle would still use the idle core.
        for core in islice(cycle(sorted(os.sched_getaffinity(0))), setup.executors):
            cluster.add_executor(*flags, core=core)
        yield cluster


def _optimize(dataset: Dataset, target: int, setup: Setup, record: Record) -> Measurement:
    """Each run has a new cluster, which starts before the clock does."""
    dataset.restore()
    settings = dataset.settings
    sql = icefold.optimize(dataset.name, icefold.strategy(ssb.KEYS), target)
    if not setup.executors:
        return icefold.run(settings, sql)
    with _cluster(settings, setup) as cluster:
        measurement = icefold.run(settings, sql, scheduler=cluster.address)
        for role, nodes in (("executor", cluster.executors), ("scheduler", [cluster.scheduler])):
            key, peak = f"{role}_peak_rss_mb", max(node.peak_bytes() for node in nodes)
            record[key] = max(record.get(key, 0), round(peak / MB))
        record["files_by_executor"] = [each.files_written() for each in cluster.executors]
    return measurement


def _rewrite(dataset: Dataset, target: int, setup: Setup, record: Record) -> None:
    repeat(dataset.settings, record, partial(_optimize, dataset, target, setup, record))
    columns = sorted({name for each in ssb.FILTERS.values() for name in each})
    output = files.of_iceberg(dataset.load(), columns)
    dataset.check(output)
    record.update(
        rows=sum(file.rows for file in output),
        target_bytes=target,
        output_bytes=sum(file.size for file in output),
        files=len(output),
        rows_read={
            name: round(pruning.share_read(output, each), 4) for name, each in ssb.FILTERS.items()
        },
    )
    if setup.limit_mb:
        # As in the memory suite.
        allowed = round(1.25 * setup.limit_mb + 128)
        record.update(
            limit_mb=setup.limit_mb,
            allowed_rss_mb=allowed,
            within_limit=record["executor_peak_rss_mb"] <= allowed,
        )


def _rewrites(report: Report, name: str, dataset: Dataset) -> None:
    target, setups = REWRITES[name]
    input_bytes = sum(file.size for file in files.of_iceberg(dataset.load()))
    seconds: dict[Setup, float] = {}
    for setup in setups:
        with report.case(name, "icefold", setup.variant) as record:
            _rewrite(dataset, dataset.settings.scaled(target), setup, record)
            record["input_bytes"], seconds[setup] = input_bytes, record["median_seconds"]
            if setup.executors and LOCAL in seconds:
                record["time_over_local"] = round(seconds[setup] / seconds[LOCAL], 2)
            if setup == TWO and ONE in seconds:
                record["speed_up"] = round(seconds[ONE] / seconds[TWO], 2)
    dataset.restore()


def _plan(settings: Settings, dataset: Dataset, record: Record) -> None:
    sql = icefold.optimize(dataset.name, icefold.strategy(metadata_only.KEYS), dry_run=True)
    with _cluster(settings, ONE) as cluster:
        once = partial(icefold.run, settings, sql, scheduler=cluster.address)
        [result] = icefold.rows(repeat(settings, record, once))
    if not (note := NOTE.search(result["note"] or "")):
        raise CaseError(f"no tasks were planned: {result['note']}")
    tasks, groups, most_files = map(int, note.groups())
    record.update(
        files=result["rewritten_data_files_count"],
        input_bytes=result["rewritten_bytes_count"],
        groups=groups,
        tasks=tasks,
        most_files_in_a_task=most_files,
        note=result["note"],
        allowed_rss_mb=PLANNING_ALLOWED_MB,
        within_limit=record["peak_rss_mb"] <= PLANNING_ALLOWED_MB,
    )
    if most_files >= record["files"]:
        raise CaseError("one task carries the whole file list")


def run(settings: Settings, report: Report) -> None:
    for name, recipe in _chosen(settings):
        dataset = Dataset(settings, recipe)
        if name == PLANNING:
            with report.case(name, "icefold", "dry run") as record:
                _plan(settings, dataset, record)
        else:
            _rewrites(report, name, dataset)
    within = {"Within limit": lambda record: "yes" if record["within_limit"] else "NO"}
    report.print(
        "SSB on a cluster (Peak MB is the client's)",
        {
            **TIME_COLUMNS,
            "Speed-up": lambda record: f"{record['speed_up']:.2f}",
            "Time / local": lambda record: f"{record['time_over_local']:.2f}",
            "Executor MB": lambda record: record["executor_peak_rss_mb"],
            **within,
            "Scheduler MB": lambda record: record["scheduler_peak_rss_mb"],
            "Rows": lambda record: f"{record['rows']:,}",
            "Files": lambda record: record["files"],
            "By executor": lambda record: " + ".join(map(str, record["files_by_executor"])),
            "Rows read": lambda record: ", ".join(
                f"{name} {share:.1%}" for name, share in record["rows_read"].items()
            ),
        },
        only=lambda record: record["workload"] in REWRITES,
    )
    report.print(
        "Planning for a cluster",
        {
            **TIME_COLUMNS,
            **within,
            "Files": lambda record: f"{record['files']:,}",
            "Note": lambda record: record["note"],
        },
        only=lambda record: record["workload"] == PLANNING,
    )
