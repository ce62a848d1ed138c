"""Whether Icefold stays within `--memory-limit`, and what that costs."""

from dataclasses import dataclass
from functools import partial

from harness import files, icefold
from harness.data import cdc, ssb, synthetic, text
from harness.dataset import Dataset, Recipe
from harness.process import Measurement
from harness.report import TIME_COLUMNS, Report, repeat
from harness.settings import CORES, MB, Settings


@dataclass(frozen=True)
class Workload:
    recipe: Recipe
    keys: tuple[str, ...]
    limits_mb: tuple[int, ...]
    threads: int = CORES
    target: int = 32 * MB


WORKLOADS = {
    "ssb-limits": Workload(ssb.SHUFFLED, ssb.KEYS, (128, 512)),
    "ssb-64-threads": Workload(ssb.SHUFFLED, ssb.KEYS, (128, 512, 2048), threads=64),
    "text-limits": Workload(text.EVENTS, text.KEYS, (64, 256)),
    "lopsided": Workload(text.LOPSIDED, text.LOPSIDED_KEYS, (64, 256)),
    "wide-limits": Workload(synthetic.WIDE, synthetic.WIDE_KEYS, (64, 128, 256)),
    "cdc-limits": Workload(cdc.WITH_DELETES, cdc.KEYS, (64, 128, 256)),
}


def _chosen(settings: Settings) -> list[tuple[str, Workload]]:
    return [
        case
        for case in WORKLOADS.items()
        if settings.wants(case[0]) and settings.choose_tools(["icefold"])
    ]


def prepare(settings: Settings) -> None:
    for _, workload in _chosen(settings):
        Dataset(settings, workload.recipe)


def _optimize(dataset: Dataset, workload: Workload, limit_mb: int) -> Measurement:
    dataset.restore()
    clause, settings = icefold.strategy(workload.keys), dataset.settings
    sql = icefold.optimize(dataset.name, clause, settings.scaled(workload.target))
    return icefold.run(settings, sql, limit_mb, threads=workload.threads)


def run(settings: Settings, report: Report) -> None:
    for name, workload in _chosen(settings):
        dataset = Dataset(settings, workload.recipe)
        for limit in workload.limits_mb:
            with report.case(name, "icefold", f"{limit}M") as record:
                repeat(settings, record, partial(_optimize, dataset, workload, limit))
                output = files.of_iceberg(dataset.load())
                dataset.check(output)
                # The allowance covers the binary, thread stacks and what the allocator holds back.
                allowed = round(1.25 * limit + 128)
                record.update(
                    limit_mb=limit,
                    allowed_rss_mb=allowed,
                    within_limit=record["peak_rss_mb"] <= allowed,
                    rows=sum(file.rows for file in output),
                    files=len(output),
                    output_bytes=sum(file.size for file in output),
                )
        dataset.restore()
    report.print(
        "Memory",
        {
            **TIME_COLUMNS,
            "Allowed MB": lambda record: record["allowed_rss_mb"],
            "Within": lambda record: "yes" if record["within_limit"] else "NO",
            "Rows": lambda record: f"{record['rows']:,}",
            "Files": lambda record: record["files"],
        },
    )
