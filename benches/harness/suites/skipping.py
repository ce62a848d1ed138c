"""How near each tool's files come to the best possible skipping, and how well Icefold foretells it.

With F equal files and d independent keys, a point filter on one key cannot read less than
F^(-1/d) of the rows on average. F is always the number of files that the tool really wrote.
That matters for delta-rs, which closes a file only between batches of thousands of rows, and so
falls short of the higher counts on tables this small.
"""

import re
from statistics import fmean

from harness import icefold, pruning
from harness.files import File
from harness.process import CaseError
from harness.report import Columns, Record, Report
from harness.settings import Settings
from harness.suites import incremental
from harness.suites.keyed_table import KeyedTable
from harness.tools import Rewrite, run_in_spark

FILE_COUNTS = (45, 90, 122, 1000)
SPARK_FILE_COUNT = 122
_GRID = {f"{d}-keys-{shape}": (d, shape) for d in (2, 3) for shape in ("uniform", "lognormal")}
_INCREMENTAL = {f"incremental-{d}-keys": (d, "uniform") for d in (2, 3)}
WORKLOADS = _GRID | _INCREMENTAL


def _estimate(name: str) -> Columns:
    def show(record: Record) -> str:
        estimate = record["estimates"][name]
        return f"{estimate['mean_error']:+.1%} ({estimate['worst_error']:+.1%})"

    return {f"{name.replace('_', ' ').capitalize()}: error (worst key's)": show}


_COLUMNS: Columns = {
    "Files": lambda record: record["files"],
    "One key": lambda record: f"{fmean(record['share_read'].values()):.1%}",
    "Over limit": lambda record: f"{record['share_over_limit']:.2f}",
    "All keys, files": lambda record: f"{record['depth']:.2f}",
    **_estimate("info_before"),
    **_estimate("dry_run_before"),
    **_estimate("dry_run_after"),
    **_estimate("info_after"),
}


def prepare(settings: Settings) -> None:
    for name, shape in WORKLOADS.items():
        if settings.wants(name):
            KeyedTable(settings, *shape)


def run(settings: Settings, report: Report) -> None:
    tables = {
        name: KeyedTable(settings, *shape) for name, shape in _GRID.items() if settings.wants(name)
    }
    for count in FILE_COUNTS:
        if count == SPARK_FILE_COUNT:
            tools = settings.choose_tools(["icefold", "delta-rs", "spark"])
        else:
            tools = settings.choose_tools(["icefold", "delta-rs"], on_request=["spark"])
        for name, table in tables.items():
            for curve in ("ZORDER", "HILBERT") if "icefold" in tools else ():
                with report.case(name, "icefold", f"{curve} F={count}") as record:
                    _icefold(table, curve, count, record)
            if "delta-rs" in tools:
                with report.case(name, "delta-rs", f"F={count}") as record:
                    rewrite = Rewrite(table.dataset, table.keys, table.target_for(count))
                    rewrite.run("delta-rs")
                    _describe(table, rewrite.output("delta-rs", table.keys), record)
        if tables and "spark" in tools:
            _spark(settings, report, tables, count)
    for name, shape in _INCREMENTAL.items():
        if settings.choose_tools(["icefold"]) and settings.wants(name):
            with report.case(name, "icefold") as record:
                incremental.measure(KeyedTable(settings, *shape), record)
    report.print("Skipping", _COLUMNS, only=lambda record: record["workload"] in _GRID)
    report.print(
        "Incremental clustering",
        incremental.COLUMNS,
        only=lambda record: record["workload"] in _INCREMENTAL,
    )


def _describe(table: KeyedTable, output: list[File], record: Record) -> dict[str, float]:
    table.dataset.check(output)
    shares = table.shares(output)
    record.update(
        files=len(output),
        share_read=_rounded(shares),
        share_over_limit=round(fmean(shares.values()) / len(output) ** (-1 / len(table.keys)), 3),
        depth=round(pruning.depth(output, table.points), 3),
    )
    return shares


def _spark(settings: Settings, report: Report, tables: dict[str, KeyedTable], count: int) -> None:
    rewrites = [
        Rewrite(table.dataset, table.keys, table.target_for(count)) for table in tables.values()
    ]
    done = False
    for name, table in tables.items():
        with report.case(name, "spark", f"F={count}") as record:
            # Nothing is timed here, so the tables share one JVM.
            if not done:
                run_in_spark(settings, rewrites)
                done = True
            _describe(table, table.current(), record)


def _icefold(table: KeyedTable, curve: str, count: int, record: Record) -> None:
    dataset, clause, target = (
        table.dataset,
        icefold.strategy(table.keys, curve),
        table.icefold_target_for(count),
    )
    dataset.restore()
    info_before = _clustering_info(table)
    [dry_run] = icefold.query(
        dataset.settings, icefold.optimize(dataset.name, clause, target, dry_run=True)
    )
    icefold.run(dataset.settings, icefold.optimize(dataset.name, clause, target))
    before, after = table.shares(table.inputs), _describe(table, table.current(), record)
    info_after = _clustering_info(table)

    predictions = re.findall(r"(\w+) ([\d.]+)% -> ([\d.]+)%", dry_run["note"])
    if {key for key, _, _ in predictions} != set(table.keys):
        raise CaseError(f"the dry run has no prediction for some key: {dry_run['note']}")
    record["share_read_before"] = _rounded(before)
    record["info_depth_after"] = round(fmean(row["depth"] for row in info_after), 3)
    record["estimates"] = {
        "info_before": _against(
            {row["key"]: row["rows_read_share"] for row in info_before}, before
        ),
        "info_after": _against({row["key"]: row["rows_read_share"] for row in info_after}, after),
        "dry_run_before": _against({key: float(now) / 100 for key, now, _ in predictions}, before),
        "dry_run_after": _against({key: float(then) / 100 for key, _, then in predictions}, after),
    }


def _clustering_info(table: KeyedTable) -> list[Record]:
    sql = f"SELECT * FROM clustering_info('{table.dataset.name}', '{', '.join(table.keys)}')"
    return icefold.query(table.dataset.settings, sql)


def _against(estimated: dict[str, float], measured: dict[str, float]) -> Record:
    worst = max((estimated[key] / measured[key] - 1 for key in measured), key=abs)
    mean = fmean(estimated.values()) / fmean(measured.values()) - 1
    return {
        "share_read": _rounded(estimated),
        "mean_error": round(mean, 3),
        "worst_error": round(worst, 3),
    }


def _rounded(shares: dict[str, float]) -> dict[str, float]:
    return {key: round(share, 4) for key, share in shares.items()}
