//! The routes, and those that take a few lines each.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{self, DefaultBodyLimit, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use icefold_table::{bail, error};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{assets, detail, sql};
use crate::failure::{Failure, Result};
use crate::history::format_time;
use crate::service::Service;
use crate::session::{MAX_REQUEST_BYTES, too_large};
use crate::{auto, metrics};

pub(super) type Shared = State<Arc<Service>>;
pub(super) type Body = Result<Bytes, BytesRejection>;

pub(super) fn all(service: Arc<Service>) -> Router {
    Router::new()
        .route("/healthz", get("ok"))
        .route("/metrics", get(prometheus))
        .route("/api/v1/status", get(status))
        .route("/api/v1/tables", get(tables))
        .route("/api/v1/table", get(detail::table))
        .route("/api/v1/optimize", post(optimize))
        .route("/api/v1/runs", get(runs))
        .route("/api/v1/queries", get(queries))
        .route("/api/v1/sql", post(sql::run))
        .route("/api/v1/cancel", post(cancel))
        .fallback(file)
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(service)
}

pub(super) fn read_body<T: DeserializeOwned>(body: Body) -> Result<T> {
    let body = body.map_err(|cause| match cause.status() {
        StatusCode::PAYLOAD_TOO_LARGE => too_large(),
        _ => error!(Invalid, "{}", cause.body_text()).into(),
    })?;
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    Ok(serde_json::from_slice(body).map_err(|cause| error!(Invalid, "the request's JSON is wrong: {cause}"))?)
}

pub(super) fn read_parameters<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    Ok(extract::Query::try_from_uri(uri).map_err(|cause| error!(Invalid, "{}", cause.body_text()))?.0)
}

async fn file(uri: Uri) -> Result<Response> {
    let (kind, content) = assets::find(uri.path()).ok_or_else(|| error!(NotFound, "there is no such route"))?;
    Ok(([(header::CONTENT_TYPE, kind)], content).into_response())
}

async fn prometheus(State(service): Shared) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics::render(&service))
}

async fn status(State(service): Shared) -> Json<Value> {
    let (status, options) = (service.board.status(), &service.options);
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
    Json(json!({"tables": service.board.summaries()}))
}

#[derive(Deserialize)]
struct Listing {
    table: Option<String>,
    limit: Option<usize>,
}

impl Listing {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(100).min(sql::MAX_ROWS)
    }
}

async fn runs(State(service): Shared, uri: Uri) -> Result<Json<Value>> {
    let listing: Listing = read_parameters(&uri)?;
    let name = match &listing.table {
        // A table that was dropped, or cannot be loaded, still has its runs.
        Some(name) => {
            Some(detail::find(&service, name).await.map_or_else(|_| name.clone(), |found| found.0.name.clone()))
        }
        None => None,
    };
    // In this order, so that a run that ends in between is not missed.
    let mut runs = service.board.running();
    runs.retain(|run| name.as_ref().is_none_or(|name| *name == run.table_name));
    let mut ended = service.history.runs(name.as_deref(), listing.limit()).await?;
    ended.retain(|ended| runs.iter().all(|run| run.id != ended.id));
    runs.extend(ended);
    runs.truncate(listing.limit());
    Ok(Json(json!({"runs": runs})))
}

async fn queries(State(service): Shared, uri: Uri) -> Result<Json<Value>> {
    Ok(Json(json!({"queries": service.history.queries_to_recall(read_parameters::<Listing>(&uri)?.limit()).await?})))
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
    let run = auto::order(&service, watched, &table, auto::Order { keys, is_hilbert })?;
    Ok((StatusCode::ACCEPTED, Json(json!({"run": run}))))
}

async fn cancel(State(service): Shared, body: Body) -> Result<Json<Value>> {
    #[derive(Deserialize)]
    struct Asked {
        id: String,
    }
    Ok(Json(json!({"cancelled": service.cancel(&read_body::<Asked>(body)?.id)})))
}
