//! Everything that the console shows of one table.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::Uri;
use chrono::DateTime;
use iceberg::spec::{MAIN_BRANCH, Transform};
use icefold::hosting::{self, column_sql, type_sql};
use icefold_base::config::is_secret;
use icefold_base::{Error, ErrorKind, error};
use icefold_table::Table;
use icefold_table::layout::Layout;
use icefold_table::predicate::Predicate;
use icefold_table::scan::ScanTask;
use icefold_table::schema::ColumnPath;
use icefold_table::select::Clustering;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::request::{Shared, read_parameters};
use crate::failure::{Failure, Kind, Result};
use crate::log::format_time;
use crate::service::Service;
use crate::tables::watched::Watched;

const MAX_SNAPSHOTS: usize = 200;
const MAX_BOXES: usize = 2000;

#[derive(Deserialize)]
struct Asked {
    name: String,
    x: Option<String>,
    y: Option<String>,
}

/// The table of this name, which is written as in SQL.
pub(super) async fn find(service: &Service, name: &str) -> Result<(Arc<Watched>, Table)> {
    let ctx = service.context(service.query_pool.clone())?;
    let name = icefold_sql::parse_name(name)?;
    let found = hosting::table(&ctx, &name).await.map_err(Failure::from);
    if found.as_ref().is_err_and(|failure| failure.kind == Kind::Engine(ErrorKind::NotFound)) {
        // It must not stay in the list until the next round.
        for table in service.registry.called(&name) {
            table.check(&service.shared(), false).await;
        }
    }
    let (catalog, table) = found?;
    let attached = hosting::catalogs(&ctx).into_iter().find(|attached| attached.name == catalog);
    let attached = attached.ok_or_else(|| error!(NotFound, "there is no catalog {catalog}"))?;
    Ok((service.registry.table(&attached, table.name()), table))
}

pub(super) fn column(table: &Table, name: &str) -> Result<ColumnPath> {
    let parts = icefold_sql::parse_name(name).map_or_else(|_| vec![name.into()], |name| name.0);
    Ok(ColumnPath::by_name(table.fields(), &parts)?)
}

pub(super) async fn table(State(service): Shared, uri: Uri) -> Result<Json<Value>> {
    let asked: Asked = read_parameters(&uri)?;
    let (watched, table) = find(&service, &asked.name).await?;
    watched.check(&service.shared(), true).await;
    // The summary has the error of a bad property, and the rest of the page helps to mend it.
    let suggestion = watched.suggestion(&service.shared(), &table).await.ok().flatten();
    let layout = Layout::of_table(&table).unwrap_or(Layout::Packed);

    let all = ColumnPath::all(table.fields());
    let [x, y] = [asked.x, asked.y].map(|name| name.map(|name| column(&table, &name)).transpose());
    let (x, y) = (x?, y?);
    let suggested = suggestion.iter().flat_map(|found| &found.keys).filter_map(|key| column(&table, key).ok());
    let usual = Vec::from_iter(layout.columns().into_iter().cloned().chain(suggested).chain(all.iter().cloned()));
    let other_than = |taken: &Option<ColumnPath>| usual.iter().find(|key| Some(*key) != taken.as_ref()).cloned();
    let x = x.or_else(|| other_than(&y));
    let keys = Vec::from_iter([x.clone(), y.or_else(|| other_than(&x))].into_iter().flatten());

    let ids = Vec::from_iter(keys.iter().map(|key| key.id));
    let tasks = table.plan_scan(table.head(MAIN_BRANCH)?.map(Arc::as_ref), &Predicate::ALWAYS, &ids).await?.tasks;
    let file_sizes = file_sizes(&tasks, table.properties().target_file_size().unwrap_or(1));
    let plot = tokio::task::spawn_blocking(move || plot(&tasks, &keys)).await.map_err(Error::from)?;

    let schema = table.fields().iter().map(|field| {
        let kind = type_sql(&field.field_type);
        json!({"id": field.id, "name": field.name, "type": kind, "required": field.required, "doc": field.doc})
    });
    let properties = table.metadata().properties().iter();
    let properties = properties.map(|(key, value)| (key.clone(), json!(if is_secret(key) { "***" } else { value })));
    Ok(Json(json!({
        "table": watched.summary(),
        "table_uuid": table.metadata().uuid().to_string(),
        "schema": Vec::from_iter(schema),
        "partitioning": partitioning(&table)?,
        "properties": Map::from_iter(std::collections::BTreeMap::from_iter(properties)),
        "snapshots": snapshots(&table),
        "file_sizes": file_sizes,
        "key_columns": Vec::from_iter(all.iter().map(column_sql)),
        "plot": plot,
        "suggestion": suggestion,
    })))
}

fn partitioning(table: &Table) -> Result<Vec<String>> {
    let fields = &table.spec(table.metadata().default_partition_spec_id())?.fields;
    let live = fields.iter().filter(|field| field.transform != Transform::Void);
    let spelled = live.filter_map(|field| {
        Some(hosting::transform_sql(field.transform, &column_sql(&table.column_ever(field.source_id)?)))
    });
    Ok(spelled.collect())
}

fn snapshots(table: &Table) -> Vec<Value> {
    let mut all = Vec::from_iter(table.metadata().snapshots());
    all.sort_by_key(|snapshot| Reverse((snapshot.timestamp_ms(), snapshot.sequence_number())));
    let described = all.iter().take(MAX_SNAPSHOTS).map(|snapshot| {
        let summary = snapshot.summary().additional_properties.iter().filter(|(key, _)| !is_secret(key));
        json!({
            "snapshot_id": snapshot.snapshot_id().to_string(),
            "parent_id": snapshot.parent_snapshot_id().map(|id| id.to_string()),
            "committed_at": DateTime::from_timestamp_millis(snapshot.timestamp_ms()).map(format_time),
            "operation": snapshot.summary().operation.as_str(),
            "is_current": table.metadata().current_snapshot_id() == Some(snapshot.snapshot_id()),
            "summary": std::collections::BTreeMap::from_iter(summary),
        })
    });
    described.collect()
}

/// By powers of two, over all the files and the target.
fn file_sizes(tasks: &[Arc<ScanTask>], target: u64) -> Vec<Value> {
    let bucket = |size: u64| size.max(1).ilog2().min(62);
    let buckets = Vec::from_iter(tasks.iter().map(|task| bucket(task.file().size)));
    let Some((&least, &most)) = buckets.iter().min().zip(buckets.iter().max()) else { return Vec::new() };
    let counted = (least.min(bucket(target))..=most.max(bucket(target))).map(|power| {
        json!({"from": 1u64 << power, "to": 2u64 << power, "files": buckets.iter().filter(|&&own| own == power).count()})
    });
    counted.collect()
}

fn plot(tasks: &[Arc<ScanTask>], keys: &[ColumnPath]) -> Option<Value> {
    let ([x, y], false) = (keys, tasks.is_empty()) else { return None };
    let measured = Clustering::measure(tasks, &[x, y]);
    let round = |share: f64| (share * 1e4).round() / 1e4;
    let boxes = tasks.iter().zip(&measured.boxes).step_by(tasks.len().div_ceil(MAX_BOXES)).map(|(task, sides)| {
        let ([x0, x1, y0, y1], file) = ([sides[0].0, sides[0].1, sides[1].0, sides[1].1].map(round), task.file());
        json!({"x0": x0, "x1": x1, "y0": y0, "y1": y1, "rows": file.record_count, "bytes": file.size})
    });
    Some(json!({
        "x": column_sql(x),
        "y": column_sql(y),
        "files": tasks.len(),
        "x_rows_read_share": round(measured.keys[0].read),
        "y_rows_read_share": round(measured.keys[1].read),
        "depth": round(measured.depth),
        "boxes": Vec::from_iter(boxes),
    }))
}
