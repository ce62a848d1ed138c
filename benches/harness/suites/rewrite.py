"""The same rewrite by Icefold and by its peers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from harness import checksum, delta_twin, pruning
from harness.data import cdc, ssb, synthetic, text
from harness.dataset import Dataset, Recipe
from harness.report import TIME_COLUMNS, Record, Report, repeat
from harness.settings import MB, Settings
from harness.tools import Rewrite


@dataclass(frozen=True)
class Workload:
    recipe: Recipe
    keys: tuple[str, ...]
    tools: tuple[str, ...]
    on_request: tuple[str, ...] = ()
    target: int = 32 * MB
    order: str = "ZORDER"
    filters: Mapping[str, pruning.Filter] = field(default_factory=dict)
    # PyIceberg reads Icefold's output and plans the filters, as an independent witness.
    read_by_pyiceberg: bool = False


def _points(keys: tuple[str, ...], value: int) -> dict[str, pruning.Filter]:
    return {f"{key} =": {key: [(value, value)]} for key in keys}


# DuckDB stands for a plain sort, so it has no part in bin-packing. Polars has no curve.
_CLUSTERERS = ("icefold", "spark", "delta-rs", "duckdb", "copy")
_SORTERS = ("icefold", "polars", "duckdb")
_PACKERS = ("icefold", "spark", "delta-rs", "polars", "copy")
_CDC_FILTERS = _points(cdc.KEYS, 17_000)
WORKLOADS = {
    "ssb-zorder": Workload(ssb.SHUFFLED, ssb.KEYS, _CLUSTERERS, filters=ssb.FILTERS),
    "ssb-zorder-4mb": Workload(
        ssb.SHUFFLED,
        ssb.KEYS,
        ("icefold", "delta-rs"),
        on_request=("spark", "duckdb", "copy"),
        target=4 * MB,
        filters=ssb.FILTERS,
        read_by_pyiceberg=True,
    ),
    "ssb-binpack": Workload(ssb.SHUFFLED, (), _PACKERS, filters=ssb.FILTERS),
    "ssb-sort": Workload(ssb.SHUFFLED, ssb.KEYS, _SORTERS, order="SORT", filters=ssb.FILTERS),
    "text-zorder": Workload(text.EVENTS, text.KEYS, _CLUSTERERS),
    "text-sort": Workload(text.EVENTS, text.KEYS, _SORTERS, order="SORT"),
    "text-binpack": Workload(text.EVENTS, (), _PACKERS),
    "narrow-zorder": Workload(
        synthetic.NARROW,
        synthetic.NARROW_KEYS,
        _CLUSTERERS,
        target=4 * MB,
        filters=_points(synthetic.NARROW_KEYS, synthetic.KEY_RANGE * 2 // 5),
    ),
    "tiny-files": Workload(synthetic.TINY_FILES, (), _PACKERS),
    "cdc": Workload(cdc.WITH_DELETES, cdc.KEYS, ("icefold", "spark"), filters=_CDC_FILTERS),
    "cdc-no-deletes": Workload(cdc.WITHOUT_DELETES, cdc.KEYS, ("icefold",), filters=_CDC_FILTERS),
}


def _chosen(settings: Settings) -> list[tuple[str, Workload, list[str]]]:
    cases = [
        (name, each, settings.choose_tools(each.tools, each.on_request))
        for name, each in WORKLOADS.items()
    ]
    return [
        (name, workload, tools) for name, workload, tools in cases if tools and settings.wants(name)
    ]


def prepare(settings: Settings) -> None:
    for _, workload, tools in _chosen(settings):
        dataset = Dataset(settings, workload.recipe)
        if "delta-rs" in tools:
            delta_twin.restore(dataset)


def run(settings: Settings, report: Report) -> None:
    for name, workload, tools in _chosen(settings):
        # Tiny files are as tiny at any size, so their target must not shrink.
        target = workload.target if workload.recipe.partition else settings.scaled(workload.target)
        rewrite = Rewrite(Dataset(settings, workload.recipe), workload.keys, target, workload.order)
        for tool in tools:
            with report.case(name, tool) as record:
                repeat(settings, record, partial(rewrite.run, tool))
                _inspect(workload, rewrite, record)
        rewrite.dataset.restore()
    _compare(report)
    report.print(
        "Rewrite",
        {
            **TIME_COLUMNS,
            "Time / Icefold's": lambda record: f"{record['time_over_icefold']:.2f}",
            "Time / no deletes": lambda record: f"{record['time_over_no_deletes']:.2f}",
            "Output MB": lambda record: f"{record['output_bytes'] / MB:.1f}",
            "Files": lambda record: record["files"],
            "Within 25% of target": lambda record: f"{record['share_near_target']:.0%}",
            "Rows read": lambda record: ", ".join(
                f"{name} {share:.1%}" for name, share in record["rows_read"].items()
            ),
        },
    )


def _inspect(workload: Workload, rewrite: Rewrite, record: Record) -> None:
    """Checks and describes what the last run left."""
    dataset = rewrite.dataset
    output = rewrite.output(
        record["tool"], sorted({name for each in workload.filters.values() for name in each})
    )
    dataset.check(output)
    if workload.read_by_pyiceberg and record["tool"] == "icefold":
        table = dataset.load()
        rows = table.scan().to_arrow_batch_reader()
        checksum.require(checksum.of_batches(rows, dataset.checked_columns()), dataset.checksum)
        shares = {
            name: pruning.share_planned(table, each) for name, each in workload.filters.items()
        }
    else:
        shares = {name: pruning.share_read(output, each) for name, each in workload.filters.items()}
    near_target = sum(abs(file.size - rewrite.target) <= rewrite.target / 4 for file in output)
    record.update(
        rows=sum(file.rows for file in output),
        target_bytes=rewrite.target,
        output_bytes=sum(file.size for file in output),
        files=len(output),
        share_near_target=round(near_target / len(output), 3),
        rows_read={name: round(share, 4) for name, share in shares.items()},
    )


def _compare(report: Report) -> None:
    report.compare_with_icefold()
    if (deletes := report.find("cdc", "icefold")) and (
        plain := report.find("cdc-no-deletes", "icefold")
    ):
        deletes["time_over_no_deletes"] = round(
            deletes["median_seconds"] / plain["median_seconds"], 2
        )
    report.save()
