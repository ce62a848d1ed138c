//! `DESCRIBE HISTORY` and `DESCRIBE DETAIL`, which are Delta's, and Spark's `SHOW PARTITIONS`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListBuilder, MapBuilder, StringBuilder, TimestampMillisecondArray};
use datafusion::execution::context::SQLOptions;
use iceberg::spec::MAIN_BRANCH;
use icefold_base::bail;
use icefold_base::config::is_secret;
use icefold_sql::ast::Name;
use icefold_table::Table;
use icefold_table::layout::Layout;
use icefold_table::predicate::Predicate;
use icefold_table::scan::ScanPlan;
use icefold_table::workload::WORKLOAD;

use super::{Handled, Scope, describe, query, texts};
use crate::expressions::types::column_sql;
use crate::session::Extension;
use crate::session::error::Result;

/// The newest first.
pub(super) async fn history(scope: &Scope<'_>, name: &Name, limit: Option<u32>) -> Handled {
    let (catalog, table) = scope.resolver().iceberg_table_and_catalog(name).await?;
    let part = |kind: &str| {
        Name(vec![catalog.name.clone(), table.name().namespace.clone(), format!("{}${kind}", table.name().name)])
    };
    let sql = format!(
        "SELECT h.snapshot_id, h.made_current_at, s.operation, s.parent_id, h.is_current_ancestor, s.summary \
         FROM {} h JOIN {} s ON s.snapshot_id = h.snapshot_id ORDER BY h.made_current_at DESC{}",
        part("history"),
        part("snapshots"),
        limit.map_or(String::new(), |rows| format!(" LIMIT {rows}"))
    );
    Box::pin(query::run(scope, &sql, SQLOptions::new())).await.map(Some)
}

async fn files(table: &Table) -> Result<ScanPlan> {
    Ok(table.plan_scan(table.head(MAIN_BRANCH)?.map(Arc::as_ref), &Predicate::ALWAYS, &[]).await?)
}

fn counts(values: impl IntoIterator<Item = u64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values.into_iter().map(|count| count as i64)))
}

pub(super) async fn detail(scope: &Scope<'_>, name: &Name) -> Handled {
    let (catalog, table) = scope.resolver().iceberg_table_and_catalog(name).await?;
    let (metadata, scan) = (table.metadata(), files(&table).await?);
    let list = |items: Vec<String>| {
        let mut list = ListBuilder::new(StringBuilder::new());
        list.append_value(items.into_iter().map(Some));
        Arc::new(list.finish()) as ArrayRef
    };
    let mut properties = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for (key, value) in BTreeMap::from_iter(metadata.properties().iter().filter(|own| own.0 != WORKLOAD)) {
        properties.keys().append_value(key);
        properties.values().append_value(if is_secret(key) { "(hidden)" } else { value });
    }
    properties.append(true)?;
    let modified = TimestampMillisecondArray::from(vec![metadata.last_updated_ms()]);
    let full_name = Name(vec![catalog.name, table.name().namespace.clone(), table.name().name.clone()]);
    scope.rows(vec![
        ("format", texts(["iceberg".to_owned()])),
        ("id", texts([metadata.uuid().to_string()])),
        ("name", texts([full_name.to_string()])),
        ("description", texts([metadata.properties().get("comment").cloned()])),
        ("location", texts([metadata.location().to_owned()])),
        ("lastModified", Arc::new(modified.with_timezone(Extension::in_config(scope.state.config()).zone()))),
        ("partitionColumns", list(describe::partition_terms(&table)?)),
        ("clusteringColumns", list(Layout::of_table(&table)?.columns().into_iter().map(column_sql).collect())),
        ("numFiles", counts([scan.tasks.len() as u64])),
        ("sizeInBytes", counts([scan.tasks.iter().map(|task| task.file().size).sum()])),
        ("properties", Arc::new(properties.finish())),
        ("formatVersion", counts([table.version() as u64])),
        ("numDeleteFiles", counts([scan.counts.delete_files])),
    ])
}

/// Those that have data files, in the order of their values.
pub(super) async fn partitions(scope: &Scope<'_>, name: &Name) -> Handled {
    let table = scope.resolver().iceberg_table(name).await?;
    if table.metadata().partition_specs_iter().all(|spec| spec.is_unpartitioned()) {
        bail!(Invalid, "table {} is not partitioned", table.name());
    }
    let (scan, mut totals) = (files(&table).await?, BTreeMap::<_, [u64; 2]>::new());
    for file in scan.tasks.iter().map(|task| task.file()) {
        let [files, bytes] = totals.entry(&file.partition).or_default();
        (*files, *bytes) = (*files + 1, *bytes + file.size);
    }
    // As Hive does, so that a value cannot pass for two.
    let escape = |text: &str| text.replace('%', "%25").replace('/', "%2F").replace('=', "%3D");
    let names = totals.keys().map(|partition| Ok(table.spec(partition.spec_id)?.describe(partition, escape)));
    scope.rows(vec![
        ("partition", texts(names.collect::<Result<Vec<String>>>()?)),
        ("file_count", counts(totals.values().map(|total| total[0]))),
        ("total_data_file_size_in_bytes", counts(totals.values().map(|total| total[1]))),
    ])
}
