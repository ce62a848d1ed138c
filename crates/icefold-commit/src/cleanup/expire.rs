//! Expires snapshots, and then deletes the files that only they reached.

use std::collections::BTreeSet;

use iceberg::TableUpdate;
use icefold_base::Result;
use icefold_base::resources::unless_cancelled;
use icefold_table::Table;
use icefold_table::manifest::{Content, ManifestFile};
use tokio_util::sync::CancellationToken;

use super::CATALOG_FORBIDS;
use super::candidates::Candidates;
use super::reach::Walk;
use super::retention::{self, ExpireOptions, Expired};
use crate::attempts::check_committable;
use crate::cleanup::{check_gc_enabled, files_stay, may_delete_files, spare_files_of_others};
use crate::update::update_with;

/// What expiry did, or for a dry run what it would do.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each name says what it counts")]
pub struct ExpireResult {
    pub expired_snapshots_count: u64,
    pub deleted_data_files_count: u64,
    pub deleted_position_delete_files_count: u64,
    pub deleted_equality_delete_files_count: u64,
    pub deleted_manifest_files_count: u64,
    pub deleted_manifest_lists_count: u64,
    pub deleted_statistics_files_count: u64,
    /// Leaves out the manifest lists, whose size metadata does not record.
    pub deleted_bytes_count: u64,
    /// Why snapshots or files stay that would have gone.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy)]
enum Kind {
    File(Content),
    Manifest,
    ManifestList,
    Statistics,
}

/// Each with its size.
type Freed = Candidates<(Kind, u64)>;

/// How many snapshots the table's own retention lets go at the time `now`, in milliseconds.
pub fn snapshots_past_retention(table: &Table, now: i64) -> Result<usize> {
    Ok(retention::decide(table, &ExpireOptions::default(), now)?.snapshots.len())
}

/// Expires snapshots and refs. Cancelling takes effect until the commit.
pub async fn expire_snapshots(
    table: &Table,
    options: &ExpireOptions,
    cancel: &CancellationToken,
) -> Result<ExpireResult> {
    let (now, before) = (chrono::Utc::now().timestamp_millis(), table.refresh().await?);
    check_gc_enabled(&before)?;
    check_committable(&before)?;
    let planned = retention::decide(&before, options, now)?;
    let mut result = ExpireResult { notes: planned.notes.clone(), ..ExpireResult::default() };
    if planned.snapshots.is_empty() && planned.refs.is_empty() && !options.clean_expired_metadata {
        return Ok(result);
    }
    let mut kept = Walk::default();
    let (mut freed, used_specs) = unless_cancelled(cancel, freed_by(&before, &planned, &mut kept)).await?;
    if may_delete_files(&before)? {
        result.notes.extend(unless_cancelled(cancel, spare_files_of_others(&before, &mut freed)).await?);
    } else {
        result.notes.push(format!("{}, since {CATALOG_FORBIDS}", files_stay(freed.files.drain().count())));
    }
    result.expired_snapshots_count = planned.snapshots.len() as u64;

    if !options.dry_run {
        let commit = update_with(&before, |latest| {
            check_gc_enabled(latest)?;
            // Only what was looked into may go.
            let mut expired = retention::decide(latest, options, now)?;
            expired.snapshots.retain(|id| planned.snapshots.contains(id));
            let mut updates = removals(latest, &expired);
            if options.clean_expired_metadata {
                let is_as_read = expired.snapshots == planned.snapshots
                    && latest.metadata().snapshots().all(|s| before.snapshot(s.snapshot_id()).is_ok());
                updates.extend(unused_metadata(&latest.preview(&updates)?, is_as_read.then_some(&used_specs)));
            }
            Ok((updates, expired.snapshots.len() as u64))
        });
        result.expired_snapshots_count = commit.await?;
        let delete = async {
            // Other writers may have come to use some of the files in the meantime.
            kept.everything(&before.refresh().await?, |location| freed.spare(location)).await?;
            let locations = freed.locations();
            before.storage().delete_with_checksums(locations.clone(), options.max_concurrent_deletes).await?;
            before.storage().remove_empty_partitions(&locations).await
        };
        let left = "the snapshots have expired, and remove_orphan_files will find those of their files that remain";
        delete.await.map_err(|cause| cause.context(left))?;
    }
    for &(_, (kind, size)) in freed.files.values() {
        result.deleted_bytes_count += size;
        *match kind {
            Kind::File(Content::Data) => &mut result.deleted_data_files_count,
            Kind::File(Content::PositionDeletes) => &mut result.deleted_position_delete_files_count,
            Kind::File(Content::EqualityDeletes) => &mut result.deleted_equality_delete_files_count,
            Kind::Manifest => &mut result.deleted_manifest_files_count,
            Kind::ManifestList => &mut result.deleted_manifest_lists_count,
            Kind::Statistics => &mut result.deleted_statistics_files_count,
        } += 1;
    }
    Ok(result)
}

/// The files that only the `expired` snapshots reach, and the specs that the others use. `kept` walks the others.
async fn freed_by(before: &Table, expired: &Expired, kept: &mut Walk) -> Result<(Freed, BTreeSet<i32>)> {
    let (metadata, mut freed) = (before.metadata(), Freed::default());
    let snapshots =
        Vec::from_iter(metadata.snapshots().filter(|s| expired.snapshots.contains(&s.snapshot_id())).cloned());
    for snapshot in &snapshots {
        freed.insert(snapshot.manifest_list().into(), (Kind::ManifestList, 0));
        let id = snapshot.snapshot_id();
        let of_columns = metadata.statistics_for_snapshot(id).map(|f| (&f.statistics_path, f.file_size_in_bytes));
        let of_partitions = metadata.partition_statistics_for_snapshot(id);
        for (path, size) in
            of_columns.into_iter().chain(of_partitions.map(|f| (&f.statistics_path, f.file_size_in_bytes)))
        {
            freed.insert(path.as_str().into(), (Kind::Statistics, size as u64));
        }
    }
    let after = before.preview(&removals(before, expired))?;
    let kept_manifests = kept.metadata(&after, |location| freed.spare(location)).await?;
    let used_specs = kept_manifests.iter().map(|manifest| manifest.spec_id).collect();

    let mut going = kept.clone();
    let manifests: Vec<ManifestFile> = going.manifests(before, snapshots).await?;
    manifests.iter().for_each(|m| freed.insert(m.path.clone(), (Kind::Manifest, m.length as u64)));
    kept_manifests.iter().for_each(|manifest| freed.spare(&manifest.path));
    let without_files = freed.files.len();
    going
        .files(before, manifests, |file| freed.insert(file.path.clone(), (Kind::File(file.content), file.size)))
        .await?;
    if freed.files.len() > without_files {
        kept.files(before, kept_manifests, |file| freed.spare(&file.path)).await?;
    }
    Ok((freed, used_specs))
}

fn removals(table: &Table, expired: &Expired) -> Vec<TableUpdate> {
    let mut updates =
        Vec::from_iter(expired.refs.iter().map(|name| TableUpdate::RemoveSnapshotRef { ref_name: name.clone() }));
    for &snapshot_id in &expired.snapshots {
        if table.metadata().statistics_for_snapshot(snapshot_id).is_some() {
            updates.push(TableUpdate::RemoveStatistics { snapshot_id });
        }
        if table.metadata().partition_statistics_for_snapshot(snapshot_id).is_some() {
            updates.push(TableUpdate::RemovePartitionStatistics { snapshot_id });
        }
    }
    let snapshot_ids = Vec::from_iter(expired.snapshots.iter().copied());
    updates.extend((!snapshot_ids.is_empty()).then_some(TableUpdate::RemoveSnapshots { snapshot_ids }));
    updates
}

/// Removes the specs and schemas that the snapshots of `table` do not need. Specs stay unless their use is known.
fn unused_metadata(table: &Table, used_specs: Option<&BTreeSet<i32>>) -> Vec<TableUpdate> {
    let metadata = table.metadata();
    let is_used =
        |id: i32| id == metadata.default_partition_spec_id() || used_specs.is_none_or(|used| used.contains(&id));
    let spec_ids = Vec::from_iter(table.specs().map(|spec| spec.id).filter(|&id| !is_used(id)));

    let mut schemas = BTreeSet::from_iter(metadata.snapshots().filter_map(|snapshot| snapshot.schema_id()));
    schemas.insert(metadata.current_schema_id());
    // A dropped column's type is known from old schemas alone, and partitions and equality deletes may still need it.
    for field in table.specs().filter(|spec| is_used(spec.id)).flat_map(|spec| &spec.fields) {
        let newest = table.schemas_newest_first().find(|schema| schema.field_by_id(field.source_id).is_some());
        schemas.extend(newest.map(|schema| schema.schema_id()));
    }
    let has_equality_deletes = metadata.snapshots().any(|snapshot| {
        snapshot.summary().additional_properties.get("total-equality-deletes").is_none_or(|total| total != "0")
    });
    let unused = metadata.schemas_iter().map(|schema| schema.schema_id()).filter(|id| !schemas.contains(id));
    let schema_ids = Vec::from_iter(unused.filter(|_| !has_equality_deletes));

    let specs = (!spec_ids.is_empty()).then_some(TableUpdate::RemovePartitionSpecs { spec_ids });
    specs.into_iter().chain((!schema_ids.is_empty()).then_some(TableUpdate::RemoveSchemas { schema_ids })).collect()
}
