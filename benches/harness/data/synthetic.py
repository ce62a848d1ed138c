"""Tables of random rows, written by PyIceberg."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.random import Generator, default_rng
from pyiceberg.table import Table

from harness.dataset import Dataset, Recipe
from harness.settings import MB

KEY_RANGE = 1_000_000_000
NARROW_KEYS = ("a", "b", "c")
WIDE_KEYS = ("c000", "c001")
WIDE_DECODED_BYTES = 640 * MB
KEYED_ROWS = 1_000_000


def write(dataset: Dataset, appends: Iterable[pa.Table]) -> Table:
    """Creates the table. Each append makes one file per partition."""
    appends = iter(appends)
    first = next(appends)
    table = dataset.create(first.schema)
    for rows in chain([first], appends):
        table.append(rows)
    return table


def words(random: Generator, prefix: str, distinct: int, rows: int) -> pa.Array:
    return pa.array([f"{prefix}-{n:04}" for n in range(distinct)]).take(
        random.integers(distinct, size=rows)
    )


def keyed_rows(random: Generator, rows: int, keys: tuple[str, ...], distribution: str) -> pa.Table:
    """Independent keys, and an incompressible payload, so that order hardly changes the size."""
    columns = {}
    for key in keys:
        if distribution == "uniform":
            columns[key] = random.integers(KEY_RANGE, size=rows)
        else:
            columns[key] = (random.lognormal(sigma=2, size=rows) * 1e7).astype(np.int64)
    return pa.table(
        columns | {f"payload_{n}": random.integers(1 << 63, size=rows) for n in range(6)}
    )


def keyed(keys: tuple[str, ...], distribution: str) -> Recipe:
    def build(dataset: Dataset) -> None:
        random, rows = default_rng(2), dataset.settings.scaled(KEYED_ROWS / 10)
        write(dataset, (keyed_rows(random, rows, keys, distribution) for _ in range(10)))

    return Recipe(f"keys_{len(keys)}_{distribution}", build)


def _small(files: int, rows: int, dataset: Dataset) -> None:
    random = default_rng(3)
    write(dataset, (keyed_rows(random, rows, ("a", "b"), "uniform") for _ in range(files)))


def _narrow(dataset: Dataset) -> None:
    random, rows = default_rng(4), dataset.settings.scaled(120_000)

    def append() -> pa.Table:
        keys = {key: random.integers(KEY_RANGE, size=rows) for key in NARROW_KEYS}
        return pa.table(
            {**keys, "amount": random.random(rows) * 1000, "kind": words(random, "kind", 20, rows)}
        )

    write(dataset, (append() for _ in range(50)))


def _tiny_files(dataset: Dataset) -> None:
    random, partitions, rows_per_file = default_rng(5), dataset.settings.scaled(500), 100
    rows = partitions * rows_per_file

    def append(number: int) -> pa.Table:
        return pa.table(
            {
                "id": np.arange(number * rows, (number + 1) * rows),
                "sensor": random.integers(10_000, size=rows),
                "reading": random.random(rows),
                "status": words(random, "status", 8, rows),
                "site": np.repeat(np.arange(partitions), rows_per_file),
            }
        )

    write(dataset, map(append, range(20)))


def _wide(dataset: Dataset) -> None:
    random = default_rng(6)

    def column(number: int, rows: int) -> object:
        if number < len(WIDE_KEYS):
            return random.integers(KEY_RANGE, size=rows)
        if number % 4 == 3:
            return words(random, "word", 50, rows)
        return random.integers(10 ** (1 + number % 4), size=rows)

    def appends() -> Iterator[pa.Table]:
        remaining, rows = (
            dataset.settings.scaled(WIDE_DECODED_BYTES),
            dataset.settings.scaled(20_000),
        )
        while remaining > 0:
            table = pa.table({f"c{number:03}": column(number, rows) for number in range(400)})
            remaining -= table.nbytes
            yield table

    write(dataset, appends())


NARROW = Recipe("narrow", _narrow)
TINY_FILES = Recipe("tiny_files", _tiny_files, partition="site")
WIDE = Recipe("wide", _wide)
WARM_UP = Recipe("warm_up", partial(_small, 10, 5_000))
LAYOUTS = Recipe("layouts", partial(_small, 96, 2_000))
