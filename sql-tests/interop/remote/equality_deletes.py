"""Commits equality deletes without a JVM. PyIceberg has the parts for it, but no operation."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.table import Table
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.typedef import Record

from harness import local


class _DeleteManifestWriter(ManifestWriterV2):
    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return {**super()._meta, "content": "deletes"}


def delete_by_equality(table: Table, key: str, values: Iterable[object]) -> None:
    """For an unpartitioned table of format version 2, on local disk."""
    parent = table.current_snapshot()
    assert parent is not None
    id, number = table.metadata.new_snapshot_id(), table.metadata.next_sequence_number()

    location = f"{table.location()}/data/deletes-{id}.parquet"
    rows = pa.table([list(values)], schema=table.schema().select(key).as_arrow())
    pq.write_table(rows, local(location))
    file = DataFile.from_args(
        content=DataFileContent.EQUALITY_DELETES,
        file_path=location,
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=local(location).stat().st_size,
        equality_ids=[table.schema().find_field(key).field_id],
    )

    output = table.io.new_output(f"{table.location()}/metadata/deletes-{id}.avro")
    with _DeleteManifestWriter(table.spec(), table.schema(), output, id, "deflate") as manifest:
        manifest.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file))
    output = table.io.new_output(f"{table.location()}/metadata/snap-{id}.avro")
    with write_manifest_list(2, output, id, parent.snapshot_id, number, "deflate") as manifests:
        manifests.add_manifests([manifest.to_manifest_file(), *parent.manifests(table.io)])

    snapshot = {
        "snapshot-id": id,
        "parent-snapshot-id": parent.snapshot_id,
        "sequence-number": number,
        "manifest-list": output.location,
        "summary": Summary(Operation.DELETE),
        "schema-id": table.metadata.current_schema_id,
    }
    main = {"ref-name": "main", "type": SnapshotRefType.BRANCH, "snapshot-id": id}
    updates = (
        AddSnapshotUpdate(snapshot=Snapshot.model_validate(snapshot)),
        SetSnapshotRefUpdate.model_validate(main),
    )
    table.catalog.commit_table(table, (), updates)
