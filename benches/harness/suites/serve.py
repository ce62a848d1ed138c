"""Ten minutes of `icefold serve` over 200 tables, a tenth of them written all the while.

The writers are processes of their own. `--shrink` cuts both the time and the number of tables.
"""

import shutil
import statistics
import time
from collections import Counter
from dataclasses import dataclass, field
from hashlib import md5
from pathlib import Path
from typing import Any

from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table.snapshots import Operation

import debezium
from harness import icefold
from harness.process import CaseError
from harness.report import Record, Report
from harness.server import Server, serving
from harness.settings import MB, Settings

WORKLOAD = "soak"
WORKLOADS = (WORKLOAD,)
SECONDS = 600
# How many tables there are of each kind. `ignored` is like `fragmented`, but asks for no care.
TABLES = {"appended": 10, "upserted": 10, "fragmented": 60, "unclustered": 60, "ignored": 60}
ROUND_SECONDS, WRITE_SECONDS, SAMPLE_SECONDS = 5, 2, 15
ROWS_A_COMMIT, UNCLUSTERED_ROWS = 100, 20_000

# The rules act on 12 small files or 20 delete files, and a table may wait ten rounds for its turn.
MOST_FILES = 20 + 12 * ROUND_SECONDS // WRITE_SECONDS
# How far the median memory of the last quarter may lie above that of the second.
MOST_GROWTH = 1.1

AUTO = "'icefold.auto-optimize' = 'true'"
# A snapshot outlives several samples, so the samples see every state that a table was in.
BUSY = f"""{AUTO}, 'icefold.auto-expire' = 'true', 'icefold.auto-expire.interval-ms' = '60000',
    'history.expire.max-snapshot-age-ms' = '60000',
    'write.metadata.delete-after-commit.enabled' = 'true'"""


class _Soak(Settings):
    """Has a warehouse of its own, since the server looks at every table."""

    @property
    def warehouse(self) -> Path:
        return self.data / "serve" / "warehouse"


@dataclass
class Table:
    name: str
    kind: str
    # The rows are those of `source` if there is one, and else the ids below `rows`.
    rows: int = 0
    source: debezium.Database | None = None
    commits: int = 0
    most: Counter[str] = field(default_factory=Counter)

    def append(self, rows: int = ROWS_A_COMMIT) -> str:
        ids, self.rows = f"range({self.rows}, {self.rows + rows})", self.rows + rows
        self.commits += 1
        values = "value, value % 97, md5(CAST(value AS STRING))"
        return f"INSERT INTO {self.name} SELECT {values} FROM {ids}"

    def write(self, changes: Path) -> str:
        if self.source is None:
            return self.append()
        self.commits += 1
        folder = changes / self.name
        debezium.append(folder / f"{self.commits}.json", self.source.change(ROWS_A_COMMIT))
        return debezium.apply_changes(self.name, folder)

    def expected(self) -> list[dict[str, Any]]:
        if self.source:
            return sorted(self.source.rows, key=lambda row: row["id"])
        notes = (md5(str(id).encode()).hexdigest() for id in range(self.rows))
        return [{"id": id, "part": id % 97, "note": note} for id, note in enumerate(notes)]


def prepare(settings: Settings) -> None:
    """A run changes its tables, so each makes its own."""


def run(settings: Settings, report: Report) -> None:
    if not settings.choose_tools(["icefold"]):
        return
    settings = _Soak(**vars(settings))
    home = settings.warehouse.parent
    shutil.rmtree(home, ignore_errors=True)
    with report.case(WORKLOAD, "icefold") as record:
        tables = _create(settings)
        uri = f"sqlite:///{settings.warehouse}/catalog.db"
        with SqlCatalog("default", uri=uri, warehouse=settings.warehouse.as_uri()) as catalog:
            with serving(settings, "--interval", f"{ROUND_SECONDS}s") as server:
                _soak(settings, server, catalog, tables, record)
            _count_runs(settings, record)
            _judge(catalog, tables, record)
            for table in tables:
                _check_rows(settings, catalog, table)
        shutil.rmtree(home)
    report.print(
        "The server beside writers",
        {
            "Seconds": lambda record: record["seconds"],
            "Tables": lambda record: record["tables"],
            "Writers' commits": lambda record: f"{record['commits']:,}",
            "Runs": lambda record: ", ".join(f"{n} {work}" for work, n in record["runs"].items()),
            "Most data files": lambda record: record["most"]["total-data-files"],
            "Most delete files": lambda record: record["most"]["total-delete-files"],
            "Most snapshots": lambda record: record["most"]["snapshots"],
            "MB by quarter": lambda record: ", ".join(map(str, record["rss_mb_by_quarter"])),
            "Peak MB": lambda record: record["peak_rss_mb"],
            "Share of a core": lambda record: f"{record['cpu_share']:.0%}",
        },
    )


def _create(settings: Settings) -> list[Table]:
    icefold.run(settings, "CREATE NAMESPACE db")
    tables = []
    for kind, count in TABLES.items():
        for number in range(settings.scaled(count)):
            table = Table(f"db.{kind}_{number}", kind)
            properties = {"appended": BUSY, "upserted": BUSY, "ignored": "'k' = 'v'"}.get(
                kind, AUTO
            )
            sql = [f"CREATE TABLE {table.name} ({debezium.COLUMNS}) TBLPROPERTIES ({properties})"]
            if kind == "upserted":
                table.source = debezium.Database(keys=10_000 + number)
            elif kind == "unclustered":
                small = "SET TBLPROPERTIES ('write.target-file-size-bytes' = '32768')"
                sql.append(table.append(UNCLUSTERED_ROWS))
                sql += [
                    f"ALTER TABLE {table.name} {how}" for how in (small, "CLUSTER BY (id, part)")
                ]
            elif kind != "appended":
                sql += [table.append() for _ in range(12)]
            icefold.run(settings, "; ".join(sql))
            tables.append(table)
    return tables


def _soak(
    settings: Settings, server: Server, catalog: Catalog, tables: list[Table], record: Record
) -> None:
    busy = [table for table in tables if table.kind in ("appended", "upserted")]
    appended = [table for table in busy if table.kind == "appended"]
    changes, resident = settings.warehouse.with_name("changes"), list[float]()
    start = sampled = time.monotonic()
    while (now := time.monotonic()) < start + settings.scaled(SECONDS):
        icefold.run(settings, "; ".join(table.write(changes) for table in busy))
        table = appended[len(resident) % len(appended)]
        answer = server.ask(
            "sql", {"sql": f"SELECT count(DISTINCT id), count(*) FROM {table.name}"}
        )
        if (counts := answer["results"][0]["rows"][0]) != [table.rows] * 2:
            raise CaseError(f"{table.name} has {counts} ids and rows, and should have {table.rows}")
        resident.append(server.resident_mb())
        if now > sampled + SAMPLE_SECONDS:
            sampled = now
            _sample(catalog, busy)
        time.sleep(max(0, now + WRITE_SECONDS - time.monotonic()))
    seconds = time.monotonic() - start
    _sample(catalog, busy)
    if len(resident) < 4:
        raise CaseError("the run was too short to measure")
    quarters = (resident[len(resident) * n // 4 : len(resident) * (n + 1) // 4] for n in range(4))
    record.update(
        seconds=round(seconds),
        tables=len(tables),
        commits=sum(table.commits for table in busy),
        most={key: max(table.most[key] for table in busy) for key in busy[0].most},
        rss_mb_by_quarter=[round(statistics.median(quarter)) for quarter in quarters],
        peak_rss_mb=round(server.node.peak_bytes() / MB),
        cpu_share=round(server.cpu_seconds() / seconds, 3),
    )


def _sample(catalog: Catalog, tables: list[Table]) -> None:
    for table in tables:
        snapshots = catalog.load_table(table.name).snapshots()
        table.most["snapshots"] = max(table.most["snapshots"], len(snapshots))
        for key in ("total-data-files", "total-delete-files"):
            totals = (int(each.summary[key] or 0) for each in snapshots if each.summary)
            table.most[key] = max(table.most[key], *totals)


def _count_runs(settings: Settings, record: Record) -> None:
    runs = icefold.query(settings, "SELECT * FROM icefold_runs()")
    record["runs"] = dict(Counter(run["work"] for run in runs).most_common())
    record["rewritten_mb"] = round(sum(run["bytes_rewritten"] or 0 for run in runs) / MB)
    if failed := [run for run in runs if run["state"] == "failed"]:
        raise CaseError(f"{len(failed)} runs failed, the first with: {failed[0]['note']}")


def _judge(catalog: Catalog, tables: list[Table], record: Record) -> None:
    for key in ("total-data-files", "total-delete-files"):
        if record["most"][key] > MOST_FILES:
            raise CaseError(f"{key} of a table reached {record['most'][key]}, over {MOST_FILES}")
    _, early, _, late = record["rss_mb_by_quarter"]
    if late > early * MOST_GROWTH:
        raise CaseError(f"the server grew from {early} MB to {late} MB")
    for table in tables:
        allowed = {"fragmented": 1, "unclustered": 1, "ignored": 0}.get(table.kind)
        summaries = (each.summary for each in catalog.load_table(table.name).snapshots())
        rewrites = sum(each.operation == Operation.REPLACE for each in summaries if each)
        if allowed not in (None, rewrites):
            raise CaseError(f"{table.name} was rewritten {rewrites} times, and not {allowed}")


def _check_rows(settings: Settings, catalog: Catalog, table: Table) -> None:
    if table.source:
        # PyIceberg reads no equality deletes.
        options = "'remove-dangling-deletes' = 'true'"
        icefold.run(settings, f"OPTIMIZE {table.name} FULL OPTIONS ({options})")
    rows = catalog.load_table(table.name).scan().to_arrow().sort_by("id").to_pylist()
    if rows != table.expected():
        raise CaseError(f"the rows of {table.name} are wrong")
