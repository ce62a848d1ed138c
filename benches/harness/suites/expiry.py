"""Expiring 1,000 snapshots over 100,000 files, in Icefold and in Spark."""

import json
import re
import shutil
import sys
from collections import Counter
from dataclasses import replace
from functools import partial

from harness import icefold
from harness.data import long_history
from harness.dataset import Dataset
from harness.peers.job import TIMING, Job
from harness.process import CaseError, Measurement, measure
from harness.report import TIME_COLUMNS, Record, Report, repeat
from harness.settings import Settings

WORKLOAD = "streamed"
WORKLOADS = {WORKLOAD: long_history.STREAMED}


def statement(table: str) -> str:
    older_than = "TIMESTAMP '2200-01-01 00:00:00'"
    return f"CALL system.expire_snapshots(table => '{table}', older_than => {older_than})"


def _tools(settings: Settings) -> list[str]:
    return settings.choose_tools(["icefold", "spark"])


def prepare(settings: Settings) -> None:
    if _tools(settings):
        Dataset(settings, long_history.STREAMED)


def run(settings: Settings, report: Report) -> None:
    if not _tools(settings):
        return
    dataset = Dataset(settings, long_history.STREAMED)
    for tool in _tools(settings):
        with report.case(WORKLOAD, tool) as record:
            repeat(
                settings, record, partial(_in_icefold if tool == "icefold" else _in_spark, dataset)
            )
            _inspect(dataset, record)
            if tool == "icefold" and shutil.which("strace"):
                _count_reads(dataset, record)
    long_history.restore(dataset)

    ours, theirs = report.find(WORKLOAD, "icefold"), report.find(WORKLOAD, "spark")
    if ours and theirs:
        theirs["time_over_icefold"] = round(theirs["median_seconds"] / ours["median_seconds"], 2)
        report.save()
    report.print(
        "Expiry",
        {
            **TIME_COLUMNS,
            "Time / Icefold's": lambda record: f"{record['time_over_icefold']:.2f}",
            "Snapshots expired": lambda record: record["expired_snapshots"],
            "Data files deleted": lambda record: record["deleted_data_files"],
            "Manifests and lists read": lambda record: record["avro_files_read"],
            "Most reads of one": lambda record: record["most_reads_of_one"],
        },
    )


def _in_icefold(dataset: Dataset) -> Measurement:
    long_history.restore(dataset)
    return icefold.run(dataset.settings, statement(dataset.name))


def _in_spark(dataset: Dataset) -> Measurement:
    """By Spark's own clock, after an untimed expiry that loads its classes."""
    settings = dataset.settings
    jobs = []
    for each in (Dataset(settings, long_history.WARM_UP), dataset):
        long_history.restore(each)
        jobs.append(vars(Job(each.name, (), 0, warehouse=str(settings.warehouse))))
    settings.temp.mkdir(exist_ok=True)
    request = settings.temp / "jobs.json"
    request.write_text(json.dumps(jobs))
    command = [sys.executable, "-m", "harness.peers.spark_expiry", str(request)]
    whole = measure(command, cwd=settings.temp)
    return replace(whole, seconds=float(whole.output.rpartition(TIMING)[2].split()[0]))


def _inspect(dataset: Dataset, record: Record) -> None:
    """Each tool must leave exactly the files of the last snapshot, and so the same as the other."""
    table = dataset.load()
    if len(table.snapshots()) != 1:
        raise CaseError(f"{len(table.snapshots())} snapshots are left")
    [last] = table.snapshots()
    needed = {last.manifest_list}
    for manifest in last.manifests(table.io):
        needed.add(manifest.manifest_path)
        needed.update(each.data_file.file_path for each in manifest.fetch_manifest_entry(table.io))
    names = long_history.names_under(dataset.directory)
    left = {f"{table.location()}/{name}" for name in names if name.endswith((".avro", ".parquet"))}
    if left != needed:
        raise CaseError(f"{len(needed - left)} files were lost, and {len(left - needed)} not freed")
    deleted = long_history.missing(dataset)
    record.update(
        expired_snapshots=sum(name.startswith("metadata/snap-") for name in deleted),
        deleted_data_files=sum(name.endswith(".parquet") for name in deleted),
        data_files_left=sum(name.endswith(".parquet") for name in left),
    )


def _count_reads(dataset: Dataset, record: Record) -> None:
    """How often each manifest and manifest list is opened, in a run that is not timed."""
    long_history.restore(dataset)
    settings = dataset.settings
    log = settings.temp / "opened.txt"
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=/^open", "-o", str(log)]
    expire = [
        icefold.binary(),
        "--warehouse",
        str(settings.warehouse),
        "-c",
        statement(dataset.name),
    ]
    measure([*trace, *expire])
    reads = Counter(re.findall(r'"([^"]+\.avro)"', log.read_text()))
    record.update(avro_files_read=len(reads), most_reads_of_one=max(reads.values(), default=0))
    if record["most_reads_of_one"] != 1:
        raise CaseError(f"the most reads of one manifest were {record['most_reads_of_one']}")
