"""Checks that a table's files are boxes that lie side by side."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

from harness import Warehouse

#: For each key, the lowest and the highest value.
Box = list[tuple[int, int]]


def boxes(warehouse: Warehouse, name: str, keys: Sequence[str]) -> list[Box]:
    """The bounds of each data file on some integer columns."""
    ids = [warehouse.table(name).schema().find_field(key).field_id for key in keys]

    def number(bound: bytes) -> int:
        return int.from_bytes(bound, "little", signed=True)

    return [
        [(number(file.lower_bounds[key]), number(file.upper_bounds[key])) for key in ids]
        for file in warehouse.data_files(name)
    ]


def assert_one_layer(files: Sequence[Box], over_limit: float = 1.3) -> None:
    """The keys must be independent and uniform, so that a box's width is the chance of a hit.

    Neighbours may share the values of one range id, so only an overlap of a hundredth counts.
    """
    spans = [
        max(high for _, high in key) - min(low for low, _ in key)
        for key in zip(*files, strict=True)
    ]
    for first, second in combinations(files, 2):
        shared = [min(a[1], b[1]) - max(a[0], b[0]) for a, b in zip(first, second, strict=True)]
        assert any(own < span / 100 for own, span in zip(shared, spans, strict=True))
    widths = [
        (high - low) / span for box in files for (low, high), span in zip(box, spans, strict=True)
    ]
    assert fmean(widths) <= over_limit * len(files) ** (-1 / len(spans))
