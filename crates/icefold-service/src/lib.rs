//! What `icefold serve` runs: the auto-optimizer, the web console with its JSON API, and the PostgreSQL port.
//!
//! This crate is a part of [Icefold](https://docs.rs/icefold), and no stable API.

mod auto;
mod failure;
mod first_words;
mod history;
mod http;
mod learning;
mod listen;
mod log;
mod metrics;
mod options;
mod postgres;
mod seen_ids;
mod service;
mod session;
mod tables;
mod window;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::prelude::SessionContext;
pub use history::register_history_functions;
use icefold_base::{Result, error};
pub use options::{Options, Ports};
pub use window::Window;

use crate::service::Service;

/// Serves the catalogs of `ctx` until `stop` ends, and then cancels what is running and waits for it to clean up.
///
/// It calls `ready` once the ports are open.
pub async fn serve(
    ctx: SessionContext,
    options: Options,
    ports: Ports,
    ready: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let Ports { http, http_address, postgres, token, tls, hosts } = ports;
    let service = Service::new(ctx, options, true)?;
    service.history.create().await?;
    if let Some(listener) = http {
        let guard = http::Guard::new(&token, http_address.as_deref(), &hosts);
        service.tasks.spawn(http::serve(service.clone(), listener, tls.clone(), guard));
    }
    if let Some(listener) = postgres {
        service.tasks.spawn(postgres::serve(service.clone(), listener, tls, token));
    }
    ready();
    auto::watch(&service)?;
    service.keep_learning();
    stop.await;
    service.shut_down().await;
    Ok(())
}

/// What one round did.
#[derive(Debug)]
pub struct Round {
    /// The runs, or for a dry run the work that is due.
    pub rows: RecordBatch,
    /// How many tables and catalogs failed.
    pub failures: usize,
}

/// Looks at every table once and, unless this is a dry run, does what is due. `stop` cancels it.
pub async fn once(
    ctx: SessionContext,
    options: Options,
    is_dry_run: bool,
    stop: impl Future<Output = ()>,
) -> Result<Round> {
    let service: Arc<Service> = Service::new(ctx, options, false)?;
    if !is_dry_run {
        service.history.create().await?;
    }
    let round = tokio::select! {
        round = auto::once(&service, is_dry_run) => round,
        () = stop => Err(error!(Cancelled, "cancelled")),
    };
    service.shut_down().await;
    round
}
