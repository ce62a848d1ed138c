"""Tables of 100,000 or a million files that exist only in their manifests.

PyIceberg's Avro encoder would take minutes over this many entries. It writes each manifest's
header and summary, and the entries are encoded here, in the field order of format version 2.
"""

import uuid
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.random import Generator
from pyiceberg.manifest import (
    DataFile,
    FileFormat,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    write_manifest,
)
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation
from pyiceberg.typedef import Record

from harness.data import snapshots
from harness.dataset import Dataset, Recipe
from harness.settings import MB

KEYS = ("n00", "n01", "n02")
MANIFESTS = 100
FILES_PER_DAY = 100
DAYS_PER_MANIFEST = 10
_NUMBERS, _STRINGS = 14, 5
_SCHEMA = pa.schema(
    [("day", pa.int64())]
    + [(f"n{number:02}", pa.int64()) for number in range(_NUMBERS)]
    + [(f"s{number:02}", pa.string()) for number in range(_STRINGS)]
)
_BYTES_PER_ROW = 100
_NULL, _PRESENT, _END = b"\0", b"\2", b"\0"
_SYNC_MARKER_BYTES = 16


def _long(value: int) -> bytes:
    """Avro's encoding of a number that is not negative."""
    value <<= 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _sized(value: bytes) -> bytes:
    return _long(len(value)) + value


_FIELD_IDS = [_long(number + 1) for number in range(len(_SCHEMA))]


def _by_column(values: list[bytes]) -> bytes:
    return _PRESENT + _long(len(values)) + b"".join(map(bytes.__add__, _FIELD_IDS, values)) + _END


def _bounds(day: int, numbers: list[int]) -> bytes:
    longs = [b"\x10" + number.to_bytes(8, "little") for number in (day, *numbers[:_NUMBERS])]
    return _by_column(longs + [b"\x20%016x" % number for number in numbers[_NUMBERS:]])


def _statistics(random: Generator, day: int, rows: int) -> bytes:
    """The fields of an entry that follow its partition."""
    # Every file spans nearly the whole range of every column but the day, as unclustered data does.
    lower, upper = random.integers(1_000_000, size=(2, _NUMBERS + _STRINGS))
    columns = len(_SCHEMA)
    return b"".join(
        [
            _long(rows),
            _long(rows * _BYTES_PER_ROW),
            _by_column([_long(rows * _BYTES_PER_ROW // columns)] * columns),  # column sizes
            _by_column([_long(rows)] * columns),  # values
            _by_column([_long(0)] * columns),  # nulls
            _NULL,  # NaNs
            _bounds(day, lower.tolist()),
            _bounds(day, (1_000_000_000 - upper).tolist()),
            _NULL,  # key metadata
            _PRESENT + _long(1) + _long(4) + _END,  # split offsets
            _NULL,  # equality ids
            _NULL,  # sort order
        ]
    )


def _manifest(table: Table, snapshot_id: int, number: int, *, days_alike: bool) -> ManifestFile:
    """With `days_alike` each day repeats the first one's statistics, which is far quicker."""
    random = np.random.default_rng(number)
    partitioned = not table.spec().is_unpartitioned()
    days = range(number * DAYS_PER_MANIFEST, (number + 1) * DAYS_PER_MANIFEST)
    rows = (
        random.integers(MB, 64 * MB, size=(len(days), FILES_PER_DAY)) // _BYTES_PER_ROW
    ).tolist()
    if days_alike:
        rows = [rows[0]] * len(days)

    # One stand-in per day, with that day's rows, gets all of the summary right but the file count.
    output = snapshots.metadata_file(table, f"manifest-{number}.avro")
    with write_manifest(2, table.spec(), table.schema(), output, snapshot_id, "deflate") as writer:
        for day, counts in zip(days, rows, strict=True):
            file = DataFile.from_args(
                file_path="",
                file_format=FileFormat.PARQUET,
                content=0,
                partition=Record(day) if partitioned else Record(),
                record_count=sum(counts),
                file_size_in_bytes=0,
            )
            writer.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file))

    path = Path(output.location.removeprefix("file://"))
    stand_ins = path.read_bytes()
    sync = stand_ins[-_SYNC_MARKER_BYTES:]
    blocks = [stand_ins[: stand_ins.index(sync)]]
    # Added by this snapshot, with inherited sequence numbers, and holding data.
    prefix = _long(1) + _PRESENT + _long(snapshot_id) + _NULL + _NULL + _long(0)
    statistics: list[bytes] = []
    for day, counts in zip(days, rows, strict=True):
        if not (days_alike and statistics):
            statistics = [_statistics(random, day, count) for count in counts]
        folder, names = f"{table.location()}/data/day={day}", random.bytes(16 * len(counts))
        middle = _sized(b"PARQUET") + (_PRESENT + _long(day) if partitioned else b"")
        paths = (
            f"{folder}/{uuid.UUID(bytes=names[at : at + 16])}.parquet".encode()
            for at in range(0, len(names), 16)
        )
        entries = b"".join(
            prefix + _sized(file) + middle + rest
            for file, rest in zip(paths, statistics, strict=True)
        )
        blocks.append(_long(len(counts)) + _sized(zlib.compress(entries, wbits=-zlib.MAX_WBITS)))
    path.write_bytes(sync.join(blocks) + sync)

    summary = writer.to_manifest_file()
    kept = "manifest_path manifest_length partition_spec_id content sequence_number"
    kept += " min_sequence_number added_snapshot_id added_rows_count partitions"
    return ManifestFile.from_args(
        **{name: getattr(summary, name) for name in kept.split()},
        added_files_count=len(days) * FILES_PER_DAY,
        existing_files_count=0,
        deleted_files_count=0,
        existing_rows_count=0,
        deleted_rows_count=0,
    )


def _build(dataset: Dataset, manifests: int = MANIFESTS, *, days_alike: bool = False) -> None:
    table, count = dataset.create(_SCHEMA), dataset.settings.scaled(manifests)

    def write(snapshot_id: int) -> list[ManifestFile]:
        return [_manifest(table, snapshot_id, each, days_alike=days_alike) for each in range(count)]

    snapshots.commit(table, Operation.APPEND, write)


PARTITIONED = Recipe("planning_partitioned", _build, checked=(), partition="day")
UNPARTITIONED = Recipe("planning_unpartitioned", _build, checked=())
MILLION = Recipe(
    "planning_million", partial(_build, manifests=10 * MANIFESTS, days_alike=True), checked=()
)
