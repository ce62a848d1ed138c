"""A table that a stream has fed and a nightly job has compacted, and that nobody has expired.

Each commit adds 100 files. Every hundredth one replaces the files of the 99 appends before it.
The data files exist, but are empty: expiry never opens one.
"""

import os
import random
import shutil
import uuid
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    write_manifest,
    write_manifest_list,
)
from pyiceberg.table import Table
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate, TableUpdate
from pyiceberg.typedef import Record

from harness.data.snapshots import metadata_file
from harness.dataset import Dataset, Recipe

EXPIRING = 1000
FILES_PER_COMMIT = 100
_COMMITS_PER_DAY = 100
_SCHEMA = pa.schema({name: pa.int64() for name in ("day", "id", "device", "site", "value")})
_ROWS, _BYTES = 10_000, 400_000


def _file(table: Table, day: int) -> DataFile:
    location = f"{table.location()}/data/day={day}/{uuid.uuid4()}.parquet"
    path = Path(location.removeprefix("file://"))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    ids = range(1, len(_SCHEMA) + 1)
    lower, upper = (
        {
            id: (day if id == 1 else least + random.randrange(10**6)).to_bytes(8, "little")
            for id in ids
        }
        for least in (0, 10**9)
    )
    return DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=location,
        file_format=FileFormat.PARQUET,
        partition=Record(day),
        record_count=_ROWS,
        file_size_in_bytes=_BYTES,
        column_sizes=dict.fromkeys(ids, _BYTES // len(ids)),
        value_counts=dict.fromkeys(ids, _ROWS),
        null_value_counts=dict.fromkeys(ids, 0),
        lower_bounds=lower,
        upper_bounds=upper,
    )


def _manifest(table: Table, number: int, entries: list[ManifestEntry]) -> ManifestFile:
    output = metadata_file(table, f"{uuid.uuid4()}-m0.avro")
    with write_manifest(2, table.spec(), table.schema(), output, number, "deflate") as writer:
        for entry in entries:
            writer.add_entry(entry)
    manifest = writer.to_manifest_file()
    manifest.sequence_number = manifest.min_sequence_number = number
    return manifest


def _publish(
    table: Table, number: int, operation: Operation, manifests: list[ManifestFile]
) -> list[TableUpdate]:
    """A snapshot's id is its sequence number."""
    output, parent = metadata_file(table, f"snap-{number}.avro"), number - 1 or None
    with write_manifest_list(2, output, number, parent, number, "deflate") as writer:
        writer.add_manifests(manifests)
    snapshot = Snapshot.model_validate(
        {
            "snapshot-id": number,
            "parent-snapshot-id": parent,
            "sequence-number": number,
            "manifest-list": output.location,
            "summary": Summary(operation),
            "schema-id": table.metadata.current_schema_id,
        }
    )
    main = {"ref-name": "main", "type": SnapshotRefType.BRANCH, "snapshot-id": number}
    return [AddSnapshotUpdate(snapshot=snapshot), SetSnapshotRefUpdate.model_validate(main)]


def _build(expiring: int, dataset: Dataset) -> None:
    table, commits = dataset.create(_SCHEMA), max(2, dataset.settings.scaled(expiring))
    updates: list[TableUpdate] = []
    compacted: list[ManifestFile] = []
    appended: list[ManifestFile] = []
    small: list[tuple[int, DataFile]] = []
    # One more commit follows those that expire, and stays.
    for number in range(1, commits + 2):
        files = [_file(table, (number - 1) // _COMMITS_PER_DAY) for _ in range(FILES_PER_COMMIT)]
        entry = partial(ManifestEntry.from_args, snapshot_id=number)
        added = [entry(status=ManifestEntryStatus.ADDED, data_file=file) for file in files]
        if number % _COMMITS_PER_DAY == 0 or number == commits:
            removed = [
                entry(
                    status=ManifestEntryStatus.DELETED,
                    sequence_number=since,
                    file_sequence_number=since,
                    data_file=file,
                )
                for since, file in small
            ]
            compacted.append(_manifest(table, number, added))
            manifests = [*compacted, _manifest(table, number, removed)]
            updates += _publish(table, number, Operation.REPLACE, manifests)
            appended, small = [], []
        else:
            appended.append(_manifest(table, number, added))
            small += [(number, file) for file in files]
            updates += _publish(table, number, Operation.APPEND, compacted + appended)
    table.catalog.commit_table(table, (), tuple(updates))
    shutil.rmtree(_spares(dataset), ignore_errors=True)
    shutil.copytree(dataset.directory, _spares(dataset), copy_function=os.link)


def _spares(dataset: Dataset) -> Path:
    """A second link to every file of the table, from which deleted ones come back."""
    return dataset.settings.data / "spares" / dataset.recipe.name


def names_under(folder: Path) -> set[str]:
    start = len(str(folder)) + 1
    return {f"{parent}/{name}"[start:] for parent, _, names in os.walk(folder) for name in names}


def missing(dataset: Dataset) -> set[str]:
    """The files that the table has lost since it was built."""
    return names_under(_spares(dataset)) - names_under(dataset.directory)


def restore(dataset: Dataset) -> None:
    dataset.restore()
    for name in missing(dataset):
        os.link(_spares(dataset) / name, dataset.directory / name)


STREAMED = Recipe("long_history", partial(_build, EXPIRING), checked=(), partition="day")
WARM_UP = Recipe("short_history", partial(_build, 20), checked=(), partition="day")
