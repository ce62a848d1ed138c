"""How long `table_health` takes over a namespace of 2,000 tables, timed as the whole command."""

from collections import Counter
from dataclasses import asdict
from functools import partial
from pathlib import Path

from harness import icefold
from harness.data import many_tables
from harness.process import CaseError
from harness.report import TIME_COLUMNS, Report, repeat
from harness.settings import Settings

WORKLOADS = ("namespace",)


class _Apart(Settings):
    """A warehouse of their own keeps these tables from the servers that other suites start."""

    @property
    def warehouse(self) -> Path:
        return self.data / "many-tables"


def prepare(settings: Settings) -> None:
    if settings.choose_tools(["icefold"]):
        many_tables.build(_Apart(**asdict(settings)))


def _expected(settings: Settings) -> Counter[str]:
    return Counter(
        problem
        for kind in many_tables.KINDS
        for problem in (kind.problems or ("none",)) * settings.scaled(kind.tables)
    )


def run(settings: Settings, report: Report) -> None:
    if not settings.choose_tools(["icefold"]):
        return
    sql = f"SELECT * FROM table_health('{many_tables.NAMESPACE}')"
    with report.case(WORKLOADS[0], "icefold") as record:
        command = partial(icefold.run, _Apart(**asdict(settings)), sql)
        rows = icefold.rows(repeat(settings, record, command))
        found, expected = Counter(row["problem"] or "none" for row in rows), _expected(settings)
        if found != expected:
            raise CaseError(f"found {dict(found)}, and expected {dict(expected)}")
        files = {row["table_name"]: row["data_files"] + row["delete_files"] for row in rows}
        record.update(
            tables=len(files),
            files=sum(files.values()),
            manifests=sum(files.values()) // many_tables.FILES_PER_COMMIT,
            problems=dict(sorted(found.items())),
        )
    report.print(
        "Health",
        {
            **TIME_COLUMNS,
            "Tables": lambda record: record["tables"],
            "Manifests": lambda record: record["manifests"],
            "Files": lambda record: record["files"],
        },
    )
