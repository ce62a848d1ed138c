"""Merging 1% of SSB's rows into it, by Icefold and by its peers."""

import os
from dataclasses import dataclass
from functools import partial

from deltalake import DeltaTable
from pyiceberg.manifest import DataFileContent

from harness import checksum, delta_twin, files, icefold
from harness.data import upserts
from harness.data.upserts import Upserts
from harness.peers.job import Job
from harness.peers.upsert import statement
from harness.process import CaseError, Measurement
from harness.report import TIME_COLUMNS, Record, Report, repeat
from harness.settings import MB, Settings
from harness.tools import run_peer

TARGET = 128 * MB


@dataclass(frozen=True)
class Workload:
    # The value of `write.merge.mode`.
    mode: str
    tools: tuple[str, ...]
    on_request: tuple[str, ...] = ()
    limit_mb: int | None = None


WORKLOADS = {
    # Spark takes longer here than all other cases together.
    "copy-on-write": Workload("copy-on-write", ("icefold", "delta-rs"), on_request=("spark",)),
    "copy-on-write-512m": Workload("copy-on-write", ("icefold",), limit_mb=512),
    "merge-on-read": Workload("merge-on-read", ("icefold", "spark")),
}


def _cases(settings: Settings) -> list[tuple[str, str]]:
    return [
        (name, tool)
        for name in filter(settings.wants, WORKLOADS)
        for tool in settings.choose_tools(WORKLOADS[name].tools, WORKLOADS[name].on_request)
    ]


def prepare(settings: Settings) -> None:
    for tool in {tool for _, tool in _cases(settings)}:
        merge = Upserts(settings, upserts.SSB)
        if tool == "spark":
            Upserts(settings, upserts.WARM_UP)
        if tool == "delta-rs":
            delta_twin.restore(merge.dataset)


def run(settings: Settings, report: Report) -> None:
    for name, tool in _cases(settings):
        merge, workload = Upserts(settings, upserts.SSB), WORKLOADS[name]
        with report.case(name, tool) as record:
            repeat(settings, record, partial(_run_and_check, merge, workload, record))
            if limit := workload.limit_mb:
                # The same allowance as in the memory suite.
                allowed = round(1.25 * limit + 128)
                record.update(
                    limit_mb=limit,
                    allowed_rss_mb=allowed,
                    within_limit=record["peak_rss_mb"] <= allowed,
                )
        merge.dataset.restore()
        if tool == "delta-rs":
            delta_twin.restore(merge.dataset)
    report.compare_with_icefold()
    report.print(
        "Merge",
        {
            **TIME_COLUMNS,
            "Within limit": lambda record: "yes" if record["within_limit"] else "NO",
            "Time / Icefold's": lambda record: f"{record['time_over_icefold']:.2f}",
            "Written MB": lambda record: f"{record['written_bytes'] / MB:.1f}",
            "Data files": lambda record: record["files"],
            "Delete files": lambda record: record["delete_files"],
            "Rows": lambda record: f"{record['rows']:,}",
        },
    )


def _run_and_check(merge: Upserts, workload: Workload, record: Record) -> Measurement:
    dataset = merge.dataset
    if record["tool"] == "delta-rs":
        measurement = _in_delta_rs(merge)
        data, deletes = files.of_delta(delta_twin.directory_of(dataset)), []
    else:
        measurement = (_in_spark if record["tool"] == "spark" else _in_icefold)(merge, workload)
        data, deletes = files.of_iceberg(dataset.load()), _position_deletes(merge)
    if bool(deletes) != (workload.mode == "merge-on-read"):
        raise CaseError(f"{workload.mode} left {len(deletes)} delete files")
    found = checksum.of_undeleted(data, dataset.checked_columns(), deletes)
    checksum.require(found, merge.checksum)
    written = [*deletes, *(file.path for file in data if not dataset.is_input(file))]
    record.update(
        source_rows=merge.rows,
        rows=int(found.partition(":")[0]),
        checksum=found,
        files=len(data),
        delete_files=len(deletes),
        written_bytes=sum(map(os.path.getsize, written)),
    )
    return measurement


def _position_deletes(merge: Upserts) -> list[str]:
    table = merge.dataset.load()
    snapshot = table.current_snapshot()
    paths = []
    for manifest in snapshot.manifests(table.io) if snapshot else []:
        for entry in manifest.fetch_manifest_entry(table.io):
            if entry.data_file.content == DataFileContent.EQUALITY_DELETES:
                raise CaseError("the table has equality deletes, which the check cannot apply")
            if entry.data_file.content == DataFileContent.POSITION_DELETES:
                paths.append(files.local_path(entry.data_file.file_path))
    return paths


def _restore(merge: Upserts, workload: Workload) -> None:
    dataset = merge.dataset
    dataset.restore()
    properties = {
        "write.merge.mode": workload.mode,
        "write.target-file-size-bytes": str(dataset.settings.scaled(TARGET)),
    }
    with dataset.load().transaction() as transaction:
        transaction.set_properties(properties)


def _in_icefold(merge: Upserts, workload: Workload) -> Measurement:
    _restore(merge, workload)
    sql = statement(merge.dataset.name, f"read_parquet('{merge.path}')", merge.keys)
    measurement = icefold.run(merge.dataset.settings, sql, workload.limit_mb)
    if (result := icefold.rows(measurement)) != [{"count": merge.rows}]:
        raise CaseError(f"the result is {result}, and the source has {merge.rows} rows")
    return measurement


def _in_spark(merge: Upserts, workload: Workload) -> Measurement:
    """By Spark's own clock, after an untimed merge in the same mode that loads its classes."""
    settings = merge.dataset.settings
    warm_up = Upserts(settings, upserts.WARM_UP)
    jobs = []
    for each in (warm_up, merge):
        _restore(each, workload)
        jobs.append(Job(each.dataset.name, each.keys, 0, [str(each.path)], str(settings.warehouse)))
    return run_peer(settings, "spark_merge", jobs)


def _in_delta_rs(merge: Upserts) -> Measurement:
    settings, directory = merge.dataset.settings, delta_twin.restore(merge.dataset)
    target = {"delta.targetFileSize": str(settings.scaled(TARGET))}
    DeltaTable(directory).alter.set_table_properties(target)
    job = Job(str(directory), merge.keys, 0, [str(merge.path)])
    return run_peer(settings, "delta_rs_merge", [job])
