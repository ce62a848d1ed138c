//! Computes a snapshot's statistics, and keeps them through changes that leave its rows alone.

use iceberg::TableUpdate;
use iceberg::spec::{SnapshotRef, StatisticsFile};
use icefold_base::resources::{Resources, unless_cancelled};
use icefold_base::{ErrorKind, Result};
use icefold_data::statistics::{write_distinct_counts, write_partition_statistics};
use icefold_storage::NewFiles;
use icefold_table::schema::ColumnPath;
use icefold_table::{Table, TableVersion};
use tokio_util::sync::CancellationToken;

use crate::update::update;
use crate::{Change, Kind};

/// Counts the distinct values of `columns`, and of those that `snapshot` has counts for already. Returns the file.
pub async fn compute_for_columns(
    table: &Table,
    snapshot: &SnapshotRef,
    mut columns: Vec<ColumnPath>,
    resources: &Resources,
    cancel: &CancellationToken,
) -> Result<String> {
    // A snapshot has one file, and the new one takes its place.
    let earlier = table.metadata().statistics_for_snapshot(snapshot.snapshot_id());
    let counted = earlier.into_iter().flat_map(|file| &file.blob_metadata).flat_map(|blob| &blob.fields);
    columns.extend(counted.filter_map(|&id| ColumnPath::by_id(table.fields(), id)));
    columns.sort_by_key(|column| column.id);
    columns.dedup_by_key(|column| column.id);
    let files = NewFiles::new(table.storage());
    let work = async {
        let statistics =
            unless_cancelled(cancel, write_distinct_counts(table, snapshot, &columns, resources, &files)).await?;
        let path = statistics.statistics_path.clone();
        record(table, snapshot, &files, TableUpdate::SetStatistics { statistics }).await.map(|()| path)
    };
    discarding_on_failure(&files, work.await).await
}

/// Adds up the partitions of `snapshot`. Returns the file, unless the snapshot is empty.
pub async fn compute_for_partitions(
    table: &Table,
    snapshot: &SnapshotRef,
    cancel: &CancellationToken,
) -> Result<Option<String>> {
    let files = NewFiles::new(table.storage());
    let work = async {
        let written = unless_cancelled(cancel, write_partition_statistics(table, snapshot, &files)).await?;
        let Some(partition_statistics) = written else { return Ok(None) };
        let path = partition_statistics.statistics_path.clone();
        record(table, snapshot, &files, TableUpdate::SetPartitionStatistics { partition_statistics }).await?;
        Ok(Some(path))
    };
    discarding_on_failure(&files, work.await).await
}

async fn record(table: &Table, snapshot: &SnapshotRef, files: &NewFiles, entry: TableUpdate) -> Result<()> {
    files.sync().await?;
    update(table, |latest| latest.snapshot(snapshot.snapshot_id()).map(|_| vec![entry.clone()])).await
}

async fn discarding_on_failure<T>(files: &NewFiles, outcome: Result<T>) -> Result<T> {
    if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::CommitUnknown) {
        files.discard().await;
    }
    outcome
}

/// What gives the snapshot `snapshot_id` of `change` the distinct counts of its parent, if those still hold.
pub(crate) fn carried(table: &TableVersion, change: &Change, parent_id: i64, snapshot_id: i64) -> Option<TableUpdate> {
    let file = table.metadata().statistics_for_snapshot(parent_id).filter(|_| change.keeps_rows())?;
    // A sketch can tell whether a column had some value, so a purge lets go of those of dropped columns.
    let mut ids = file.blob_metadata.iter().flat_map(|blob| &blob.fields);
    if matches!(change.kind, Kind::DropRemovedEntries) && ids.any(|&id| table.schema().field_by_id(id).is_none()) {
        return None;
    }
    Some(TableUpdate::SetStatistics { statistics: StatisticsFile { snapshot_id, ..file.clone() } })
}
