"""Tables whose bytes are in long strings and nested columns, written by PyIceberg."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator, default_rng

from harness.data.synthetic import words, write
from harness.dataset import Dataset, Recipe
from harness.settings import MB

KEYS = ("tenant", "seconds")
LOPSIDED_KEYS = ("a", "b")


def _offsets(random: Generator, rows: int, least: int, most: int) -> pa.Array:
    lengths = random.integers(least, most + 1, size=rows)
    return pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())


def _phrases(
    random: Generator, vocabulary: pa.Array, rows: int, most: int, separator: str
) -> pa.Array:
    """Of up to `most` words, some of which are far more common than others."""
    offsets = _offsets(random, rows, most // 3, most)
    drawn = vocabulary.take(random.zipf(1.2, offsets[-1].as_py()) % len(vocabulary))
    return pc.binary_join(pa.ListArray.from_arrays(offsets, drawn), separator)


def _events(dataset: Dataset) -> None:
    random, rows = default_rng(9), dataset.settings.scaled(20_000)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    vocabulary = pa.array(
        ["".join(random.choice(letters, random.integers(3, 11))) for _ in range(20_000)]
    )
    agents = _phrases(random, vocabulary, 3000, 24, " ")

    def append(number: int) -> pa.Table:
        tags, attributes = _offsets(random, rows, 0, 6), _offsets(random, rows, 1, 5)
        ends = attributes.to_numpy()
        # A map's keys differ: they are the first few of one list.
        places = np.arange(ends[-1]) - np.repeat(ends[:-1], np.diff(ends))
        names = pa.array(["campaign", "device", "locale", "plan", "source"]).take(places)
        place = [words(random, "city", 900, rows), random.random(rows), random.random(rows)]
        return pa.table(
            {
                "id": np.arange(number * rows, (number + 1) * rows),
                "tenant": words(random, "tenant", 500, rows),
                "seconds": random.integers(30 * 86_400, size=rows),
                "url": _phrases(random, vocabulary, rows, 15, "/"),
                "agent": agents.take(random.integers(len(agents), size=rows)),
                "message": _phrases(random, vocabulary, rows, 60, " "),
                "tags": pa.ListArray.from_arrays(tags, words(random, "tag", 200, tags[-1].as_py())),
                "attributes": pa.MapArray.from_arrays(
                    attributes, names, words(random, "value", 5000, len(names))
                ),
                "place": pa.StructArray.from_arrays(place, ["city", "latitude", "longitude"]),
            }
        )

    write(dataset, map(append, range(50)))


def _lopsided(dataset: Dataset) -> None:
    """One row in 2,000 has 2 MB, and those lie together both in each file and by their keys."""
    random, rows = default_rng(10), dataset.settings.scaled(20_000)

    def append() -> pa.Table:
        keys = {key: random.integers(1_000_000, size=rows) for key in LOPSIDED_KEYS}
        bodies = [random.bytes(8).hex() for _ in range(rows)]
        for row in range(rows // 2, rows // 2 + max(1, rows // 2000)):
            bodies[row] = random.bytes(MB).hex()
            for values in keys.values():
                values[row] %= 1000
        return pa.table({**keys, "body": bodies})

    write(dataset, (append() for _ in range(20)))


EVENTS = Recipe("events", _events)
LOPSIDED = Recipe("lopsided", _lopsided)
