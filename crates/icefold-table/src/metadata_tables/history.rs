//! The tables that come from the metadata file alone.

use std::collections::{BTreeMap, BTreeSet};

use iceberg::spec::{SnapshotRef, SnapshotRetention};
use icefold_base::Result;

use super::arrays::*;
use crate::TableVersion;

pub(super) fn oldest_first(table: &TableVersion) -> Vec<&SnapshotRef> {
    let mut snapshots = Vec::from_iter(table.metadata().snapshots());
    snapshots.sort_by_cached_key(|&s| (s.sequence_number(), s.timestamp_ms(), s.snapshot_id()));
    snapshots
}

pub(super) fn snapshots(shape: &Shape, table: &TableVersion) -> Result<Columns> {
    let all = oldest_first(table);
    let summaries = Vec::from_iter(all.iter().map(|s| BTreeMap::from_iter(&s.summary().additional_properties)));
    let keys = texts(summaries.iter().flat_map(|summary| summary.keys().map(Some)));
    let values = texts(summaries.iter().flat_map(|summary| summary.values().map(Some)));
    Ok(columns![
        "committed_at" => shape.instants(all.iter().map(|snapshot| Some(snapshot.timestamp_ms()))),
        "snapshot_id" => longs(all.iter().map(|snapshot| snapshot.snapshot_id())),
        "parent_id" => longs(all.iter().map(|snapshot| snapshot.parent_snapshot_id())),
        "operation" => texts(all.iter().map(|snapshot| Some(snapshot.summary().operation.as_str()))),
        "manifest_list" => texts(all.iter().map(|snapshot| Some(snapshot.manifest_list()))),
        "summary" => maps(summaries.iter().map(BTreeMap::len).collect(), None, keys, values)?,
    ])
}

pub(super) fn history(shape: &Shape, table: &TableVersion) -> Columns {
    let (metadata, log) = (table.metadata(), table.metadata().history());
    let ancestors = BTreeSet::from_iter(table.ancestors(metadata.current_snapshot()).map(|s| s.snapshot_id()));
    columns![
        "made_current_at" => shape.instants(log.iter().map(|entry| Some(entry.timestamp_ms))),
        "snapshot_id" => longs(log.iter().map(|entry| entry.snapshot_id)),
        "parent_id" => longs(log.iter().map(|entry| metadata.snapshot_by_id(entry.snapshot_id)?.parent_snapshot_id())),
        "is_current_ancestor" => flags(log.iter().map(|entry| ancestors.contains(&entry.snapshot_id))),
    ]
}

pub(super) fn refs(table: &TableVersion) -> Columns {
    let refs = || table.refs().values();
    let retention = || {
        refs().map(|reference| match reference.retention {
            SnapshotRetention::Branch { max_ref_age_ms, min_snapshots_to_keep, max_snapshot_age_ms } => {
                (max_ref_age_ms, min_snapshots_to_keep, max_snapshot_age_ms)
            }
            SnapshotRetention::Tag { max_ref_age_ms } => (max_ref_age_ms, None, None),
        })
    };
    columns![
        "name" => texts(table.refs().keys().map(Some)),
        "type" => texts(refs().map(|reference| Some(if reference.is_branch() { "BRANCH" } else { "TAG" }))),
        "snapshot_id" => longs(refs().map(|reference| reference.snapshot_id)),
        "max_reference_age_in_ms" => longs(retention().map(|retention| retention.0)),
        "min_snapshots_to_keep" => ints(retention().map(|retention| retention.1)),
        "max_snapshot_age_in_ms" => longs(retention().map(|retention| retention.2)),
    ]
}

pub(super) fn metadata_log(shape: &Shape, table: &TableVersion) -> Columns {
    let earlier =
        table.metadata().metadata_log().iter().map(|entry| (entry.timestamp_ms, entry.metadata_file.as_str()));
    let log =
        Vec::from_iter(earlier.chain(table.metadata_location().map(|file| (table.metadata().last_updated_ms(), file))));
    let latest = || log.iter().map(|entry| table.snapshot_at(entry.0).ok());
    columns![
        "timestamp" => shape.instants(log.iter().map(|entry| Some(entry.0))),
        "file" => texts(log.iter().map(|entry| Some(entry.1))),
        "latest_snapshot_id" => longs(latest().map(|snapshot| Some(snapshot?.snapshot_id()))),
        "latest_schema_id" => ints(latest().map(|snapshot| snapshot?.schema_id())),
        "latest_sequence_number" => longs(latest().map(|snapshot| Some(snapshot?.sequence_number()))),
    ]
}
