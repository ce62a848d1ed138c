"""Applying Debezium events, and importing 10,000 files of a Hive folder beside Spark."""

import json
import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from harness import checksum, icefold
from harness.data import incoming
from harness.data.incoming import Source
from harness.peers.job import TIMING, Job
from harness.process import CaseError, Measurement, measure
from harness.report import TIME_COLUMNS, Record, Report, repeat
from harness.settings import CORES, MB, Settings

# The number of events, and whether each carries its schema.
CHANGES = {"changes": (2_000_000, False), "changes-with-schema": (500_000, True)}
HIVE, HIVE_FILES, WARM_UP_FILES = "hive", 10_000, 200
WORKLOADS = (*CHANGES, HIVE)
TABLE = "bench.ingested"


def add_files(table: str, folder: Path | str) -> str:
    """Spark would read the footers on one core unless told otherwise."""
    source = f"source_table => '`parquet`.`{folder}`'"
    return f"CALL system.add_files(table => '{table}', {source}, parallelism => {CORES})"


def _source(settings: Settings, workload: str) -> Source:
    if workload == HIVE:
        build = partial(incoming.write_hive, files=settings.scaled(HIVE_FILES))
    else:
        events, has_schema = CHANGES[workload]
        build = partial(
            incoming.write_events, events=settings.scaled(events), has_schema=has_schema
        )
    return Source(settings, workload, build)


def _warm_up(settings: Settings) -> Source:
    build = partial(incoming.write_hive, files=settings.scaled(WARM_UP_FILES))
    return Source(settings, "hive-warm-up", build)


def _cases(settings: Settings) -> list[tuple[str, str]]:
    return [
        (workload, tool)
        for workload in filter(settings.wants, WORKLOADS)
        for tool in settings.choose_tools(["icefold", "spark"] if workload == HIVE else ["icefold"])
    ]


def prepare(settings: Settings) -> None:
    for workload, tool in _cases(settings):
        _source(settings, workload)
        if tool == "spark":
            _warm_up(settings)


def run(settings: Settings, report: Report) -> None:
    for workload, tool in _cases(settings):
        source = _source(settings, workload)
        if workload != HIVE:
            with report.case(workload, tool, "apply_changes") as record:
                _apply(settings, source, settings.scaled(CHANGES[workload][0]), record)
            continue
        ways = {"add_files": _add_in_icefold, "migrate": _migrate}
        for variant, way in (ways if tool == "icefold" else {"add_files": _add_in_spark}).items():
            with report.case(workload, tool, variant) as record:
                repeat(settings, record, partial(way, settings, source))
                [counted] = icefold.query(settings, f"SELECT count(*) n FROM {TABLE}.files")
                record["files"] = counted["n"]
                _check(settings, source)

    if theirs := report.find(HIVE, "spark"):
        for ours in report.records:
            if (ours["workload"], ours["tool"]) == (HIVE, "icefold") and "error" not in ours:
                ours["speedup"] = round(theirs["median_seconds"] / ours["median_seconds"], 2)
        report.save()
    report.print(
        "Applying changes",
        {
            **TIME_COLUMNS,
            "Changes": lambda record: f"{record['changes']:,}",
            "Input MB": lambda record: record["input_mb"],
            "Commits": lambda record: record["commits"],
            "Changes a second": lambda record: f"{record['changes_per_second']:,}",
        },
        lambda record: record["workload"] != HIVE,
    )
    report.print(
        "Importing a Hive folder",
        {
            **TIME_COLUMNS,
            "Files": lambda record: f"{record['files']:,}",
            "Spark's time / this": lambda record: f"{record['speedup']:.2f}",
        },
        lambda record: record["workload"] == HIVE,
    )


def _drop(settings: Settings, table: str) -> None:
    """Only the table's own folder goes. The imported files lie elsewhere."""
    icefold.run(settings, f"CREATE SCHEMA IF NOT EXISTS bench; DROP TABLE IF EXISTS {table}")
    shutil.rmtree(settings.warehouse.joinpath(*table.split(".")), ignore_errors=True)


def _create(settings: Settings, table: str, definition: str) -> None:
    _drop(settings, table)
    icefold.run(settings, f"CREATE TABLE {table} {definition}")


def _check(settings: Settings, source: Source) -> None:
    rows = settings.temp / "ingested.parquet"
    rows.unlink(missing_ok=True)
    icefold.run(settings, f"COPY (SELECT * FROM {TABLE}) TO '{rows}'")
    checksum.require(incoming.digest(pq.read_table(rows).to_reader()), source.checksum)


def _apply(settings: Settings, source: Source, events: int, record: Record) -> None:
    # Without the schema, nothing says that a decimal is Base64, or at which scale.
    encodings = "" if CHANGES[record["workload"]][1] else ", encodings => map('amount', 'base64:2')"
    call = f"table => '{TABLE}', source => '{source.folder}', key => 'id'{encodings}"

    def once() -> Measurement:
        _create(settings, TABLE, f"({incoming.ORDERS})")
        return icefold.run(settings, f"CALL system.apply_changes({call})")

    [result] = icefold.rows(repeat(settings, record, once))
    if result["applied_changes_count"] != events:
        raise CaseError(f"{result['applied_changes_count']} of {events} changes were applied")
    _check(settings, source)
    record.update(
        changes=events,
        input_mb=round(sum(file.stat().st_size for file in source.folder.iterdir()) / MB),
        commits=result["commits_count"],
        changes_per_second=round(events / record["median_seconds"]),
    )


def _migrate(settings: Settings, source: Source) -> Measurement:
    _drop(settings, TABLE)
    call = f"table => '{TABLE}', location => '{source.folder}'"
    return icefold.run(settings, f"CALL system.migrate({call})")


def _create_sales(settings: Settings, table: str) -> None:
    _create(settings, table, f"({incoming.SALES}) PARTITIONED BY (day)")


def _add_in_icefold(settings: Settings, source: Source) -> Measurement:
    _create_sales(settings, TABLE)
    return icefold.run(settings, add_files(TABLE, source.folder))


def _add_in_spark(settings: Settings, source: Source) -> Measurement:
    """By Spark's own clock, after an untimed import that loads its classes."""
    jobs = []
    for table, each in [(f"{TABLE}_warm_up", _warm_up(settings)), (TABLE, source)]:
        _create_sales(settings, table)
        jobs.append(vars(Job(table, (), 0, [str(each.folder)], str(settings.warehouse))))
    request = settings.temp / "jobs.json"
    request.write_text(json.dumps(jobs))
    command = [sys.executable, "-m", "harness.peers.spark_add_files", str(request)]
    whole = measure(command, cwd=settings.temp)
    return replace(whole, seconds=float(whole.output.rpartition(TIMING)[2].split()[0]))
