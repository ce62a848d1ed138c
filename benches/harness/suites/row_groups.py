"""What row groups that are boxes skip at default settings, and what they cost."""

from statistics import fmean, median

import duckdb
import numpy as np

from harness import bounds, files, icefold, pruning
from harness.data import ssb
from harness.dataset import Dataset
from harness.files import File
from harness.peers.timing import duckdb_seconds
from harness.process import Measurement
from harness.report import TIME_COLUMNS, Columns, Record, Report, repeat
from harness.settings import MB, Settings

KEYS = ("lo_custkey", "lo_orderdate", "lo_revenue")
WORKLOADS = ("ssb-no-options",)
# The size that other writers give a row group, to compare with.
_VARIANTS = {"default": {}, "a million rows": {"write.parquet.row-group-limit": str(1 << 20)}}
_SCANS = 5

_COLUMNS: Columns = {
    **TIME_COLUMNS,
    "Row groups": lambda record: record["row_groups"],
    "One key": lambda record: f"{fmean(record['share_read'].values()):.1%}",
    "Worst key": lambda record: f"{max(record['share_read'].values()):.1%}",
    "Over limit": lambda record: f"{record['share_over_limit']:.2f}",
    "Depth": lambda record: f"{record['depth']:.2f}",
    "MB": lambda record: record["megabytes"],
    "Full scan, s": lambda record: record["scan_seconds"]["icefold"],
    "In DuckDB, s": lambda record: record["scan_seconds"]["duckdb"],
}


def prepare(settings: Settings) -> None:
    Dataset(settings, ssb.SHUFFLED)


def run(settings: Settings, report: Report) -> None:
    dataset = Dataset(settings, ssb.SHUFFLED)
    for variant, properties in _VARIANTS.items():
        with report.case(WORKLOADS[0], "icefold", variant) as record:
            _measure(dataset, properties, record)
    dataset.restore()
    report.print("Row groups", _COLUMNS)


def _measure(dataset: Dataset, properties: dict[str, str], record: Record) -> None:
    settings = dataset.settings

    def rewrite() -> Measurement:
        dataset.restore()
        dataset.load().transaction().set_properties(properties).commit_transaction()
        return icefold.run(settings, f"OPTIMIZE {dataset.name} {icefold.strategy(KEYS)}")

    repeat(settings, record, rewrite)
    output = files.of_iceberg(dataset.load())
    dataset.check(output)
    paths = [file.path for file in output]
    boxes = [
        File("", group["rows"], 0, {k: (group[f"{k}_low"], group[f"{k}_high"]) for k in KEYS})
        for group in bounds.row_groups(output)
    ]
    drawn = f"SELECT {', '.join(KEYS)} FROM read_parquet({paths}) USING SAMPLE 10000 (reservoir, 1)"
    columns = duckdb.execute(drawn).fetchnumpy()
    points = {key: np.asarray(own, np.int64) for key, own in columns.items()}
    shares = pruning.point_shares(boxes, points)

    # A greatest value by itself would be answered from the statistics.
    every_column = ", ".join(f"max({name})" for name in dataset.checked_columns())
    scan = f"SELECT {every_column} FROM {{}} WHERE lo_tax <> 3"
    own_scans = [icefold.run(settings, scan.format(dataset.name)).seconds for _ in range(_SCANS)]
    record.update(
        row_groups=len(boxes),
        share_read={key: round(share, 4) for key, share in shares.items()},
        share_over_limit=round(fmean(shares.values()) / len(boxes) ** (-1 / len(KEYS)), 3),
        depth=round(pruning.depth(boxes, points), 3),
        megabytes=round(sum(file.size for file in output) / MB, 1),
        scan_seconds={
            "icefold": round(median(own_scans), 3),
            "duckdb": duckdb_seconds([(scan, paths)], _SCANS),
        },
    )
