"""A namespace of 2,000 tables of mixed health, whose data files exist only in their manifests.

PyIceberg builds one table of each kind. Every copy of it has its own metadata file and manifest
list, and its own hard links to the manifests, so nothing that is read for one serves another.
"""

import shutil
import sqlite3
import sys
import time
import uuid
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Operation
from pyiceberg.typedef import Record

from harness.data import snapshots
from harness.settings import MB, Settings

NAMESPACE = "db"
FILES_PER_COMMIT = 10
_SCHEMA = pa.schema({name: pa.int64() for name in ["day", *(f"n{n:02}" for n in range(19))]})
_IDS = range(1, len(_SCHEMA) + 1)
_KEY, _RANGE, _BYTES_PER_ROW = 2, 10**9, 100
_MAX_AGE = "history.expire.max-snapshot-age-ms"
# Or the cached tables would all come due for expiry after five days.
_CENTURY_MS = 100 * 365 * 86_400_000


@dataclass(frozen=True)
class Kind:
    name: str
    tables: int
    # As `table_health` names them.
    problems: tuple[str, ...] = ()
    appends: int = 10
    appends_per_day: int = 1
    file_size: int = 400 * MB
    # Commits after the appends, each of which deletes a fifth of one day's rows.
    deletes: int = 0
    properties: Mapping[str, str] = field(default_factory=dict)


KINDS = (
    Kind("healthy", 1200),
    Kind("streamed", 300, ("small-files", "manifests"), 60, appends_per_day=10, file_size=2 * MB),
    Kind("deleted", 200, ("deletes",), deletes=5),
    Kind(
        "clustered",
        200,
        ("clustering",),
        appends_per_day=2,
        properties={"icefold.cluster-by.field-ids": str(_KEY)},
    ),
    Kind("unexpired", 100, ("expire",), properties={_MAX_AGE: "1"}),
)


class _DeleteWriter(ManifestWriterV2):
    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return {**super()._meta, "content": "deletes"}


def _file(table: Table, day: int, content: DataFileContent, rows: int, **more: Any) -> DataFile:
    return DataFile.from_args(
        content=content,
        file_path=f"{table.location()}/data/day={day}/{uuid.uuid4()}.parquet",
        file_format=FileFormat.PARQUET,
        partition=Record(day),
        record_count=rows,
        **more,
    )


def _appended(table: Table, kind: Kind, commit: int) -> list[DataFile]:
    """A day's first files divide the key's range among them. Later ones each span all of it."""
    day, later = divmod(commit, kind.appends_per_day)
    random, rows, files = Random(commit), kind.file_size // _BYTES_PER_ROW, []
    for number in range(FILES_PER_COMMIT):
        bounds = {id: (random.randrange(10**6), _RANGE - random.randrange(10**6)) for id in _IDS}
        bounds[1] = (day, day)
        if not later:
            share = _RANGE // FILES_PER_COMMIT
            bounds[_KEY] = (number * share, (number + 1) * share - 1)
        lower, upper = (
            {id: ends[side].to_bytes(8, "little") for id, ends in bounds.items()} for side in (0, 1)
        )
        statistics = {
            "file_size_in_bytes": kind.file_size,
            "column_sizes": dict.fromkeys(_IDS, kind.file_size // len(_IDS)),
            "value_counts": dict.fromkeys(_IDS, rows),
            "null_value_counts": dict.fromkeys(_IDS, 0),
            "lower_bounds": lower,
            "upper_bounds": upper,
        }
        files.append(_file(table, day, DataFileContent.DATA, rows, **statistics))
    return files


def _manifest(table: Table, files: list[DataFile], snapshot_id: int) -> list[ManifestFile]:
    output = snapshots.metadata_file(table, f"{uuid.uuid4()}-m0.avro")
    writer = ManifestWriterV2 if files[0].content == DataFileContent.DATA else _DeleteWriter
    with writer(table.spec(), table.schema(), output, snapshot_id, "deflate") as manifest:
        for file in files:
            manifest.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file))
    return [manifest.to_manifest_file()]


def _name(kind: Kind, number: int) -> str:
    """All of a kind are as long, so one can replace another within an Avro file."""
    return f"{kind.name}_{number:06}"


def _first(catalog: SqlCatalog, kind: Kind) -> Table:
    properties = {_MAX_AGE: str(_CENTURY_MS), **kind.properties}
    table = catalog.create_table((NAMESPACE, _name(kind, 0)), _SCHEMA, properties=properties)
    with table.update_spec() as spec:
        spec.add_identity("day")
    for commit in range(kind.appends):
        files = _appended(table, kind, commit)
        snapshots.commit(table, Operation.APPEND, partial(_manifest, table, files))
    rows = kind.file_size // _BYTES_PER_ROW // 5
    for day in range(kind.deletes):
        files = [
            _file(table, day, DataFileContent.POSITION_DELETES, rows, file_size_in_bytes=2 * rows)
            for _ in range(FILES_PER_COMMIT)
        ]
        snapshots.commit(table, Operation.DELETE, partial(_manifest, table, files))
    return table


def _local(location: str) -> Path:
    return Path(location.removeprefix("file://"))


def _copies(table: Table, kind: Kind, count: int) -> list[tuple[str, str]]:
    """Returns the name and metadata location of each. Older snapshots get no manifest list."""
    head, first = table.current_snapshot(), _name(kind, 0)
    assert head is not None
    assert head.sequence_number is not None
    manifests = head.manifests(table.io)
    # Uncompressed, so that its paths can be replaced.
    plain = snapshots.metadata_file(table, "plain.avro")
    with write_manifest_list(
        2, plain, head.snapshot_id, head.parent_snapshot_id, head.sequence_number, "null"
    ) as writer:
        writer.add_manifests(manifests)
    contents = {
        head.manifest_list: _local(plain.location).read_bytes(),
        table.metadata_location: _local(table.metadata_location).read_bytes(),
    }
    names = [_name(kind, number) for number in range(1, count)]
    for name in names:
        _local(f"{table.location()}/metadata".replace(first, name)).mkdir(parents=True)
        for location in (manifest.manifest_path for manifest in manifests):
            _local(location.replace(first, name)).hardlink_to(_local(location))
        for location, content in contents.items():
            own = content.replace(
                str(table.metadata.table_uuid).encode(), str(uuid.uuid4()).encode()
            )
            _local(location.replace(first, name)).write_bytes(
                own.replace(first.encode(), name.encode())
            )
    return [(name, table.metadata_location.replace(first, name)) for name in names]


def build(settings: Settings) -> None:
    """Fills the warehouse of `settings`, which holds nothing else, unless that has been done."""
    warehouse, start = settings.warehouse, time.perf_counter()
    # Written last, so an interrupted build starts again.
    record = warehouse / "kinds.txt"
    if record.exists() and record.read_text() == repr(KINDS):
        return
    shutil.rmtree(warehouse, ignore_errors=True)
    warehouse.mkdir(parents=True)
    database = warehouse / "catalog.db"
    catalog = SqlCatalog("default", uri=f"sqlite:///{database}", warehouse=f"file://{warehouse}")
    catalog.create_namespace(NAMESPACE)
    for kind in KINDS:
        copies = _copies(_first(catalog, kind), kind, settings.scaled(kind.tables))
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.executemany(
                "INSERT INTO iceberg_tables"
                " (catalog_name, table_namespace, table_name, metadata_location)"
                f" VALUES ('default', '{NAMESPACE}', ?, ?)",
                copies,
            )
    record.write_text(repr(KINDS))
    print(f"built {NAMESPACE} in {time.perf_counter() - start:.1f} s", file=sys.stderr)
