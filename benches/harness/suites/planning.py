"""How long Icefold takes to choose among 100,000 files: a dry run, timed as the whole command."""

from functools import partial

from harness import icefold
from harness.data import metadata_only
from harness.dataset import Dataset, Recipe
from harness.process import CaseError
from harness.report import TIME_COLUMNS, Report, repeat
from harness.settings import Settings

WORKLOADS = {"partitioned": metadata_only.PARTITIONED, "unpartitioned": metadata_only.UNPARTITIONED}


def _chosen(settings: Settings) -> list[tuple[str, Recipe]]:
    return [
        case
        for case in WORKLOADS.items()
        if settings.wants(case[0]) and settings.choose_tools(["icefold"])
    ]


def prepare(settings: Settings) -> None:
    for _, recipe in _chosen(settings):
        Dataset(settings, recipe)


def run(settings: Settings, report: Report) -> None:
    days = settings.scaled(metadata_only.MANIFESTS) * metadata_only.DAYS_PER_MANIFEST
    where, zorder = f"WHERE day < {days // 10}", icefold.strategy(metadata_only.KEYS)
    clauses = {
        "BINPACK": "BINPACK",
        "BINPACK WHERE": f"{where} BINPACK",
        "ZORDER": zorder,
        "ZORDER WHERE": f"{where} {zorder}",
    }
    for name, recipe in _chosen(settings):
        dataset = Dataset(settings, recipe)
        for variant, clause in clauses.items():
            with report.case(name, "icefold", variant) as record:
                sql = icefold.optimize(dataset.name, clause, dry_run=True)
                [result] = icefold.rows(
                    repeat(settings, record, partial(icefold.run, settings, sql))
                )
                record.update(
                    files=days * metadata_only.FILES_PER_DAY,
                    chosen=result["rewritten_data_files_count"],
                )
                if not record["chosen"]:
                    raise CaseError(f"no file was chosen: {result['note']}")
    report.print(
        "Planning",
        {
            **TIME_COLUMNS,
            "Files": lambda record: record["files"],
            "Chosen": lambda record: record["chosen"],
        },
    )
