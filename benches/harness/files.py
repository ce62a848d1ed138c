"""Data files with their bounds, from Iceberg manifests, a Delta log or Parquet footers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from pyiceberg.conversions import from_bytes
from pyiceberg.manifest import ManifestContent
from pyiceberg.table import Table
from pyiceberg.types import NestedField, PrimitiveType


@dataclass(frozen=True)
class File:
    path: str
    rows: int
    size: int
    # Lowest and highest value by column. A column without bounds is absent.
    bounds: dict[str, tuple[Any, Any]]


def local_path(location: str) -> str:
    return location.removeprefix("file://").removeprefix("file:")


def _decode(field: NestedField, bound: bytes) -> Any:
    assert isinstance(field.field_type, PrimitiveType)
    return from_bytes(field.field_type, bound)


def of_iceberg(table: Table, columns: Sequence[str] = ()) -> list[File]:
    """Reads the manifests directly, since PyIceberg's planner refuses equality deletes."""
    snapshot = table.current_snapshot()
    fields = [table.schema().find_field(column) for column in columns]
    files = []
    for manifest in snapshot.manifests(table.io) if snapshot else []:
        if manifest.content != ManifestContent.DATA:
            continue
        for entry in manifest.fetch_manifest_entry(table.io):
            file = entry.data_file
            lower, upper = file.lower_bounds or {}, file.upper_bounds or {}
            bounds = {
                field.name: (
                    _decode(field, lower[field.field_id]),
                    _decode(field, upper[field.field_id]),
                )
                for field in fields
                if field.field_id in lower and field.field_id in upper
            }
            path = local_path(file.file_path)
            files.append(File(path, file.record_count, file.file_size_in_bytes, bounds))
    return files


def of_delta(directory: Path, columns: Sequence[str] = ()) -> list[File]:
    files = []
    for add in pa.table(DeltaTable(directory).get_add_actions(flatten=True)).to_pylist():
        bounds = {name: (add.get(f"min.{name}"), add.get(f"max.{name}")) for name in columns}
        known = {name: pair for name, pair in bounds.items() if None not in pair}
        files.append(
            File(str(directory / add["path"]), add["num_records"], add["size_bytes"], known)
        )
    return files


def of_directory(directory: Path, columns: Sequence[str] = ()) -> list[File]:
    files = []
    for path in sorted(directory.rglob("*.parquet")):
        footer = pq.read_metadata(path)
        bounds = {}
        for name in columns:
            index = footer.schema.names.index(name)
            chunks = [
                footer.row_group(group).column(index).statistics
                for group in range(footer.num_row_groups)
            ]
            if chunks and all(chunk is not None and chunk.has_min_max for chunk in chunks):
                bounds[name] = (
                    min(chunk.min for chunk in chunks),
                    max(chunk.max for chunk in chunks),
                )
        files.append(File(str(path), footer.num_rows, path.stat().st_size, bounds))
    return files
