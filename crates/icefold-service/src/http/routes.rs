//! The routes, and those that take a few lines each.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use icefold_base::{bail, error};
use serde::Deserialize;
use serde_json::{Value, json};

use super::request::{Body, Shared, read_body, read_parameters};
use super::{assets, detail, metrics, sql, workload};
use crate::auto;
use crate::failure::{Failure, Result};
use crate::log::format_time;
use crate::service::Service;
use crate::session::MAX_REQUEST_BYTES;

pub(super) fn all(service: Arc<Service>) -> Router {
    Router::new()
        .route("/healthz", get("ok"))
        .route("/metrics", get(prometheus))
        .route("/api/v1/status", get(status))
        .route("/api/v1/tables", get(tables))
        .route("/api/v1/table", get(detail::table))
        .route("/api/v1/workload", get(workload::of_table))
        .route("/api/v1/optimize", post(optimize))
        .route("/api/v1/runs", get(runs))
        .route("/api/v1/queries", get(queries))
        .route("/api/v1/sql", post(sql::run))
        .route("/api/v1/cancel", post(cancel))
        .fallback(file)
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(service)
}

async fn file(uri: Uri) -> Result<Response> {
    let (kind, content) = assets::find(uri.path()).ok_or_else(|| error!(NotFound, "there is no such route"))?;
    Ok(([(header::CONTENT_TYPE, kind)], content).into_response())
}

async fn prometheus(State(service): Shared) -> Result<impl IntoResponse> {
    let text = metrics::render(&service).map_err(|cause| error!(Internal, "{cause}"))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

async fn status(State(service): Shared) -> Json<Value> {
    let (status, options) = (service.registry.status(), &service.options);
    Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "read_only": options.is_read_only,
        "interval_ms": options.interval.as_millis() as u64,
        "window": options.window.as_ref().map(ToString::to_string),
        "in_window": auto::is_in_window(&service),
        "rounds": status.rounds,
        "last_round_at": status.last_round_at.map(format_time),
        "catalog_errors": status.errors,
    }))
}

async fn tables(State(service): Shared) -> Json<Value> {
    Json(json!({"tables": service.registry.summaries()}))
}

#[derive(Deserialize)]
struct Listing {
    table: Option<String>,
    search: Option<String>,
    limit: Option<usize>,
}

impl Listing {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(100).min(sql::MAX_ROWS)
    }
}

async fn runs(State(service): Shared, uri: Uri) -> Result<Json<Value>> {
    let listing: Listing = read_parameters(&uri)?;
    let found = match &listing.table {
        Some(name) => detail::find(&service, name).await.ok(),
        None => None,
    };
    let uuid = found.map(|(_, table)| table.metadata().uuid().to_string());
    // In this order, so that a run that ends in between is not missed.
    let mut runs = service.registry.running();
    let mut ended = match (&uuid, &listing.table) {
        (Some(uuid), _) => {
            runs.retain(|run| run.table_uuid == *uuid);
            service.history.runs_of(uuid, listing.limit()).await?
        }
        // A table that was dropped, or cannot be loaded, still has its runs.
        (None, name) => {
            runs.retain(|run| name.as_ref().is_none_or(|name| *name == run.table_name));
            service.history.runs(name.as_deref(), listing.limit()).await?
        }
    };
    ended.retain(|ended| runs.iter().all(|run| run.id != ended.id));
    runs.extend(ended);
    runs.truncate(listing.limit());
    Ok(Json(json!({"runs": runs, "table_uuid": uuid})))
}

async fn queries(State(service): Shared, uri: Uri) -> Result<Json<Value>> {
    let listing: Listing = read_parameters(&uri)?;
    let queries =
        service.history.queries_to_recall(listing.search.as_deref().unwrap_or_default(), listing.limit()).await?;
    Ok(Json(json!({"queries": queries})))
}

async fn optimize(State(service): Shared, body: Body) -> Result<(StatusCode, Json<Value>)> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Asked {
        table: String,
        keys: Option<Vec<String>>,
        curve: Option<String>,
    }
    let Asked { table, keys, curve } = read_body(body)?;
    if service.options.is_read_only {
        return Err(Failure::read_only());
    }
    let is_hilbert = match curve.as_deref() {
        None | Some("zorder") => false,
        Some("hilbert") => true,
        Some(_) => bail!(Invalid, "curve must be zorder or hilbert"),
    };
    let (watched, table) = detail::find(&service, &table).await?;
    let keys = keys.unwrap_or_default();
    keys.iter().try_for_each(|key| detail::column(&table, key).map(drop))?;
    let run = auto::start_manual(&service, watched, &table, auto::ManualRun { keys, is_hilbert })?;
    Ok((StatusCode::ACCEPTED, Json(json!({"run": run}))))
}

async fn cancel(State(service): Shared, body: Body) -> Result<Json<Value>> {
    #[derive(Deserialize)]
    struct Asked {
        id: String,
    }
    Ok(Json(json!({"cancelled": service.cancel(&read_body::<Asked>(body)?.id)})))
}
