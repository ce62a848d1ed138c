//! The console's port.

mod assets;
mod detail;
mod guard;
mod metrics;
mod request;
mod routes;
mod sql;
mod workload;

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
pub(crate) use guard::Guard;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use icefold_base::ErrorKind;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::failure::{Failure, Kind};
use crate::listen::{GREETING_TIMEOUT, accept};
use crate::service::Service;

pub(crate) async fn serve(service: Arc<Service>, listener: TcpListener, tls: Option<TlsAcceptor>, guard: Guard) {
    let (routes, guard) = (routes::all(service.clone()), Arc::new(guard));
    accept(&service, listener, |stream| {
        let (service, routes, guard, tls) = (service.clone(), routes.clone(), guard.clone(), tls.clone());
        async move {
            let state = (guard, stream.local_addr().ok()?.ip());
            let routes = routes.layer(axum::middleware::from_fn_with_state(state, guard::check));
            stream.set_nodelay(true).ok();
            match tls {
                None => converse(&service, stream, routes).await,
                Some(tls) => {
                    let stream = tokio::time::timeout(GREETING_TIMEOUT, tls.accept(stream)).await.ok()?.ok()?;
                    converse(&service, stream, routes).await
                }
            }
        }
    })
    .await;
}

/// A connection that breaks is the client's affair, and is not logged.
async fn converse(
    service: &Service,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    routes: axum::Router,
) -> Option<()> {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(GREETING_TIMEOUT).max_buf_size(64 << 10);
    let mut connection =
        std::pin::pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    if let Some(ended) = service.stopping.run_until_cancelled(connection.as_mut()).await {
        return ended.ok();
    }
    connection.as_mut().graceful_shutdown();
    connection.await.ok()
}

impl Failure {
    fn to_json(&self) -> (StatusCode, Value) {
        let (status, kind) = match self.kind {
            Kind::Unauthorized => (StatusCode::UNAUTHORIZED, "unauthorized"),
            Kind::ReadOnly => (StatusCode::FORBIDDEN, "read-only"),
            Kind::TooSlow => (StatusCode::UNPROCESSABLE_ENTITY, "too-slow"),
            Kind::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too-large"),
            Kind::Repeated => (StatusCode::CONFLICT, "repeated"),
            Kind::Busy => (StatusCode::TOO_MANY_REQUESTS, "busy"),
            Kind::Engine(ErrorKind::Invalid) | Kind::InFailedBlock => (StatusCode::BAD_REQUEST, "invalid"),
            Kind::Engine(ErrorKind::Unsupported) => (StatusCode::BAD_REQUEST, "unsupported"),
            Kind::Engine(ErrorKind::Denied) => (StatusCode::FORBIDDEN, "denied"),
            Kind::Engine(ErrorKind::NotFound) => (StatusCode::NOT_FOUND, "not-found"),
            Kind::Engine(ErrorKind::AlreadyExists) => (StatusCode::CONFLICT, "already-exists"),
            Kind::Engine(ErrorKind::Conflict) => (StatusCode::CONFLICT, "conflict"),
            Kind::Engine(ErrorKind::Cancelled) => (StatusCode::CONFLICT, "cancelled"),
            Kind::Engine(ErrorKind::CommitUnknown) => (StatusCode::INTERNAL_SERVER_ERROR, "commit-unknown"),
            Kind::Engine(ErrorKind::Resources) => (StatusCode::INTERNAL_SERVER_ERROR, "resources"),
            Kind::Engine(_) => (StatusCode::INTERNAL_SERVER_ERROR, "failed"),
        };
        let mut error = json!({"kind": kind, "message": self.message});
        if let Some((line, column)) = self.place {
            (error["line"], error["column"]) = (line.into(), column.into());
        }
        (status, json!({"error": error}))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, body) = self.to_json();
        (status, Json(body)).into_response()
    }
}
