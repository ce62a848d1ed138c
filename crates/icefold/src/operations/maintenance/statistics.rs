//! `compute_table_stats` and `compute_partition_stats`.

use iceberg::spec::{MAIN_BRANCH, SnapshotRef};
use icefold_base::resources::Resources;
use icefold_base::{Result, bail};
use icefold_commit::{check_committable, statistics};
use icefold_sql::ast::Name;
use icefold_table::Table;
use icefold_table::schema::ColumnPath;
use tokio_util::sync::CancellationToken;

async fn latest(table: &Table, snapshot_id: Option<i64>) -> Result<(Table, Option<SnapshotRef>)> {
    let table = table.refresh().await?;
    check_committable(&table)?;
    let snapshot = match snapshot_id {
        Some(id) => Some(table.snapshot(id)?.clone()),
        None => table.head(MAIN_BRANCH)?.cloned(),
    };
    Ok((table, snapshot))
}

/// Without `names`, every column of a primitive type is counted.
pub(super) async fn of_columns(
    table: &Table,
    snapshot_id: Option<i64>,
    names: &[Name],
    resources: &Resources,
    cancel: &CancellationToken,
) -> Result<Option<String>> {
    let (table, snapshot) = latest(table, snapshot_id).await?;
    // As in Spark, a snapshot that is named has the columns of its time.
    let schema = snapshot_id.and(snapshot.as_ref()).and_then(|snapshot| table.schema_by_id(snapshot.schema_id()?));
    let fields = schema.unwrap_or(table.schema()).as_struct().fields();
    let mut columns = names.iter().map(|name| ColumnPath::by_name(fields, &name.0)).collect::<Result<Vec<_>>>()?;
    if names.is_empty() {
        columns.extend(fields.iter().filter_map(|field| ColumnPath::by_id(fields, field.id)));
    }
    if columns.is_empty() {
        bail!(Invalid, "table {} has no column of a primitive type; name the fields to count", table.name());
    }
    let Some(snapshot) = snapshot else { return Ok(None) };
    statistics::compute_for_columns(&table, &snapshot, columns, resources, cancel).await.map(Some)
}

pub(super) async fn of_partitions(
    table: &Table,
    snapshot_id: Option<i64>,
    cancel: &CancellationToken,
) -> Result<Option<String>> {
    match latest(table, snapshot_id).await? {
        (table, Some(snapshot)) => statistics::compute_for_partitions(&table, &snapshot, cancel).await,
        (_, None) => Ok(None),
    }
}
