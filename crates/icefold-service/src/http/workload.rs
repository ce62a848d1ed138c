//! A table's learned workload, and how much of the table it reads.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::Uri;
use iceberg::spec::MAIN_BRANCH;
use icefold_base::Error;
use icefold_table::predicate::Predicate;
use icefold_table::workload::Workload;
use icefold_workload::{Forecast, filter_text};
use serde::Deserialize;
use serde_json::{Value, json};

use super::detail;
use super::request::{Shared, read_parameters};
use crate::failure::Result;

const MAX_FILTERS: usize = 20;

#[derive(Deserialize)]
struct Asked {
    name: String,
}

/// It has a route of its own, and a place among the statements, because it takes a sample of the rows.
pub(super) async fn of_table(State(service): Shared, uri: Uri) -> Result<Json<Value>> {
    let (_, table) = detail::find(&service, &read_parameters::<Asked>(&uri)?.name).await?;
    let Some(workload) = Workload::of(&table)? else { return Ok(Json(json!({"workload": null}))) };
    let (_place, columns) = (service.query_place()?, workload.columns(&table));
    let ids = Vec::from_iter(columns.iter().map(|column| column.id));
    let tasks = table.plan_scan(table.head(MAIN_BRANCH)?.map(Arc::as_ref), &Predicate::ALWAYS, &ids).await?.tasks;
    let forecast = Forecast::new(&table, &workload, columns, &tasks, &service.resources).await?;
    let rows: f64 = tasks.iter().map(|task| task.file().record_count as f64).sum();
    let read = tokio::task::spawn_blocking(move || forecast.map(|forecast| forecast.rows_read(&tasks)).transpose());
    let read = read.await.map_err(Error::from)??;

    let (total, mut filters) = (workload.filters.total(), Vec::from_iter(workload.filters.iter()));
    filters.sort_by(|a, b| b.1.total_cmp(&a.1));
    let most_used = filters.iter().take(MAX_FILTERS);
    let most_used =
        most_used.map(|(filter, weight)| json!({"filter": filter_text(filter, &table), "share": weight / total}));
    Ok(Json(json!({"workload": {
        "queries": total.round() as u64,
        "rows_read_share": read.map(|read| read / rows),
        "filter_count": filters.len(),
        "filters": Vec::from_iter(most_used),
    }})))
}
