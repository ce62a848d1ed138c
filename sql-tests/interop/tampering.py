"""Damages a table's files and metadata, and finds out which rows it still holds."""

from __future__ import annotations

import json
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyroaring import BitMap64

from avro_bytes import AvroBytes
from harness import TIMEOUT_SECONDS, Icefold, Warehouse, local
from rows import Row

#: A record of a manifest list, or the `data_file` of a manifest's entry.
Fields = dict[str, Any]

DATA, POSITION_DELETES = 0, 1
EXISTING, ADDED, DELETED = 0, 1, 2


@dataclass(frozen=True)
class Outcome:
    refused: bool
    #: The result of each statement that gave one.
    results: list[list[Row]]
    message: str


def attempt(icefold: Icefold, *statements: str) -> Outcome:
    """Run statements that may succeed or be refused, but may not end in any other way."""
    sql = "; ".join(statements)
    with icefold.start(sql) as process:
        try:
            output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            process.kill()
    assert process.returncode in (0, 1), f"exit {process.returncode} from {sql}\n{errors}"
    assert "panicked" not in errors, f"{sql}\n{errors}"
    refused = process.returncode == 1
    return Outcome(refused, [] if refused else list(map(json.loads, output.splitlines())), errors)


def results(icefold: Icefold, *statements: str) -> list[list[Row]]:
    """Run statements in one process, and return every result."""
    outcome = attempt(icefold, *statements)
    assert not outcome.refused, outcome.message
    return outcome.results


def attempt_write(icefold: Icefold, warehouse: Warehouse, name: str, sql: str) -> Outcome:
    """Run a statement that, if it is refused, must leave neither a commit nor a file."""
    before = warehouse.metadata_location(name), warehouse.stored(name)
    outcome = attempt(icefold, sql)
    if outcome.refused:
        after = warehouse.metadata_location(name), warehouse.stored(name)
        assert after == before, f"{sql} was refused, and changed the table\n{outcome.message}"
    return outcome


def flip(file: Path, byte: int, bit: int = 0) -> None:
    data = bytearray(file.read_bytes())
    data[byte] ^= 1 << bit
    file.write_bytes(data)


def manifest_list(warehouse: Warehouse, name: str, ref: str = "main") -> AvroBytes:
    metadata = warehouse.metadata(name)
    id = metadata["current-snapshot-id"] if ref == "main" else metadata["refs"][ref]["snapshot-id"]
    (snapshot,) = (each for each in metadata["snapshots"] if each["snapshot-id"] == id)
    return AvroBytes(local(snapshot["manifest-list"]))


def manifests(warehouse: Warehouse, name: str, ref: str = "main") -> list[AvroBytes]:
    listed = manifest_list(warehouse, name, ref).records
    return [AvroBytes(local(each["manifest_path"])) for each in listed]


def live(manifest: AvroBytes) -> list[Fields]:
    return [entry["data_file"] for entry in manifest.records if entry["status"] != DELETED]


def live_files(warehouse: Warehouse, name: str, ref: str = "main") -> list[Fields]:
    return [file for manifest in manifests(warehouse, name, ref) for file in live(manifest)]


def save_manifest(warehouse: Warehouse, name: str, manifest: AvroBytes) -> None:
    """Write a manifest back, and make each list that has it agree with its length and rows."""
    manifest.save()
    rows = dict.fromkeys((EXISTING, ADDED, DELETED), 0)
    for entry in manifest.records:
        rows[entry["status"]] += entry["data_file"]["record_count"]
    for snapshot in warehouse.metadata(name)["snapshots"]:
        listing = AvroBytes(local(snapshot["manifest-list"]))
        for listed in listing.records:
            if local(listed["manifest_path"]) == manifest.path:
                listed["manifest_length"] = manifest.path.stat().st_size
                listed["existing_rows_count"] = rows[EXISTING]
                listed["added_rows_count"] = rows[ADDED]
                listing.save()


def edit_files(
    warehouse: Warehouse, name: str, edit: Callable[[Fields], object], content: int = DATA
) -> None:
    """Change what the manifests say of each live file with that `content`, in place."""
    edited = 0
    for manifest in manifests(warehouse, name):
        if files := [file for file in live(manifest) if file.get("content", DATA) == content]:
            for file in files:
                edit(file)
            save_manifest(warehouse, name, manifest)
            edited += len(files)
    assert edited, f"{name} has no such files"


def edit_listed(warehouse: Warehouse, name: str, edit: Callable[[Fields], object]) -> None:
    """Change what the current manifest list says of each manifest, in place."""
    listing = manifest_list(warehouse, name)
    for listed in listing.records:
        edit(listed)
    listing.save()


def write_file(warehouse: Warehouse, name: str, data: pa.Table, **parquet: Any) -> Path:
    """Write a Parquet file with the table's field ids into its folder, without committing it."""
    path = warehouse.location(name) / "data" / f"{uuid.uuid4()}.parquet"
    path.parent.mkdir(exist_ok=True)
    schema = schema_to_pyarrow(warehouse.table(name).schema())
    parquet = {"store_schema": False, "data_page_version": "1.0"} | parquet
    pq.write_table(data.cast(schema), path, **parquet)
    return path


def commit_file(warehouse: Warehouse, name: str, path: Path, rows: int) -> None:
    """Append a file to an unpartitioned table, with no statistics in its entry."""
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=path.as_uri(),
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=rows,
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = 0
    with (
        warehouse.table(name).transaction() as transaction,
        transaction.update_snapshot().fast_append() as append,
    ):
        append.append_data_file(file)


def vector_place(file: Fields) -> range:
    """Find a deletion vector by its Puffin file's footer, whatever the manifest says."""
    data = local(file["file_path"]).read_bytes()
    footer = json.loads(data[-12 - int.from_bytes(data[-12:-8], "little") : -12])
    (blob,) = (
        blob
        for blob in footer["blobs"]
        if blob["properties"]["referenced-data-file"] == file["referenced_data_file"]
    )
    return range(blob["offset"], blob["offset"] + blob["length"])


def deleted_positions(file: Fields) -> Iterator[tuple[str, int]]:
    path = local(file["file_path"])
    if file["file_format"].upper() == "PUFFIN":
        place = vector_place(file)
        # The bitmap lies between a length and a magic number, and a CRC.
        bitmap = BitMap64.deserialize(path.read_bytes()[place.start + 8 : place.stop - 4])
        yield from ((file["referenced_data_file"], position) for position in bitmap)
    else:
        yield from ((row["file_path"], row["pos"]) for row in rows_of(path))


def rows_of(path: Path) -> list[Row]:
    return list(pq.ParquetFile(path).read().to_pylist())


def held_rows(warehouse: Warehouse, name: str, ref: str = "main") -> list[Row]:
    """Read every live file whole, trusting no count, size, bound or partition value."""
    files = live_files(warehouse, name, ref)
    deleted = defaultdict(set)
    for file in files:
        if file.get("content", DATA) != DATA:
            assert file["content"] == POSITION_DELETES
            for path, position in deleted_positions(file):
                deleted[path].add(position)
    return [
        {column: value for column, value in row.items() if not column.startswith("_")}
        for file in files
        if file.get("content", DATA) == DATA
        for position, row in enumerate(rows_of(local(file["file_path"])))
        if position not in deleted[file["file_path"]]
    ]
