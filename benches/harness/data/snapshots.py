"""Commits manifests that PyIceberg's own operations would not write."""

from collections.abc import Callable

from pyiceberg.io import OutputFile
from pyiceberg.manifest import ManifestFile, write_manifest_list
from pyiceberg.table import Table
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate


def metadata_file(table: Table, name: str) -> OutputFile:
    return table.io.new_output(f"{table.location()}/metadata/{name}")


def commit(
    table: Table, operation: Operation, write_manifests: Callable[[int], list[ManifestFile]]
) -> None:
    """Adds the manifests that `write_manifests` makes for the new snapshot's id."""
    parent = table.current_snapshot()
    parent_id = parent.snapshot_id if parent else None
    snapshot_id, sequence_number = (
        table.metadata.new_snapshot_id(),
        table.metadata.next_sequence_number(),
    )
    manifest_list = metadata_file(table, f"snap-{snapshot_id}.avro")
    with write_manifest_list(
        2, manifest_list, snapshot_id, parent_id, sequence_number, "deflate"
    ) as writer:
        writer.add_manifests(
            write_manifests(snapshot_id) + (parent.manifests(table.io) if parent else [])
        )
    snapshot = Snapshot.model_validate(
        {
            "snapshot-id": snapshot_id,
            "parent-snapshot-id": parent_id,
            "sequence-number": sequence_number,
            "manifest-list": manifest_list.location,
            "summary": Summary(operation),
            "schema-id": table.metadata.current_schema_id,
        }
    )
    main = {"ref-name": "main", "type": SnapshotRefType.BRANCH, "snapshot-id": snapshot_id}
    updates = (AddSnapshotUpdate(snapshot=snapshot), SetSnapshotRefUpdate.model_validate(main))
    table.catalog.commit_table(table, (), updates)
    table.refresh()
