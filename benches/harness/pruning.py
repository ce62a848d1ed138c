"""What a reader that prunes by file bounds alone must read."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyiceberg.table import Table

from harness.files import File

# Every column must fall in one of its closed ranges.
Filter = Mapping[str, Sequence[tuple[Any, Any]]]
# Values of the keys in some of the table's rows.
Points = Mapping[str, NDArray[np.int64]]


def share_read(files: Sequence[File], condition: Filter) -> float:
    def may_match(file: File) -> bool:
        return all(
            any(
                low <= file.bounds[name][1] and file.bounds[name][0] <= high for low, high in ranges
            )
            for name, ranges in condition.items()
            if name in file.bounds
        )

    return sum(file.rows for file in files if may_match(file)) / sum(file.rows for file in files)


def share_planned(table: Table, condition: Filter) -> float:
    """The same figure from PyIceberg's planner."""
    text = " AND ".join(
        "("
        + " OR ".join(f"({name} >= {low!r} AND {name} <= {high!r})" for low, high in ranges)
        + ")"
        for name, ranges in condition.items()
    )
    read = sum(task.file.record_count for task in table.scan(row_filter=text).plan_files())
    return read / sum(task.file.record_count for task in table.scan().plan_files())


def point_shares(files: Sequence[File], points: Points) -> dict[str, float]:
    """For each key, the mean share of rows that an equality filter on it reads."""
    rows = np.array([file.rows for file in files])
    return {
        key: float(_hits(files, key, points[key]).mean(axis=0) @ rows / rows.sum())
        for key in points
    }


def depth(files: Sequence[File], points: Points) -> float:
    """The mean number of files that an equality filter on all keys reads."""
    hits = reduce(np.logical_and, (_hits(files, key, values) for key, values in points.items()))
    return float(hits.sum(axis=1).mean())


def _hits(files: Sequence[File], key: str, values: NDArray[np.int64]) -> NDArray[np.bool_]:
    """One row per value and one column per file."""
    everything = (np.iinfo(np.int64).min, np.iinfo(np.int64).max)
    lower, upper = np.array([file.bounds.get(key, everything) for file in files]).T
    hits: NDArray[np.bool_] = (lower <= values[:, None]) & (values[:, None] <= upper)
    return hits
