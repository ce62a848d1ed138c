//! Runs Icefold's `OPTIMIZE` and `SELECT` on an Apache DataFusion Ballista cluster.
//!
//! ```no_run
//! use icefold::IcefoldContext;
//!
//! # async fn example(ctx: datafusion::prelude::SessionContext) -> datafusion::error::Result<()> {
//! icefold_cluster::connect(&ctx, "https://scheduler.internal:50050").await?;
//! ctx.icefold_sql("OPTIMIZE db.t ZORDER BY a, b").await?.collect().await?;
//! # Ok(())
//! # }
//! ```
//!
//! The scheduler and the executors are `icefold scheduler` and `icefold executor`, of the same version as this crate.

mod client;
mod codec;
mod executor;
mod job;
mod job_state;
mod link;
mod port;
mod query;
mod rewrites;
mod scheduler;
mod secret;
mod session;
mod task;
mod work_dir;

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::SessionContext;
#[doc(hidden)]
pub use executor::{ExecutorOptions, run_executor};
#[doc(hidden)]
pub use port::Port;
#[doc(hidden)]
pub use scheduler::run_scheduler;
pub use secret::Security;

/// Sends the session's `OPTIMIZE` and `SELECT` to the scheduler at `https://HOST:PORT` from now on. One on this
/// machine may be plain `HOST:PORT`. The secret is found as for the default [`Security`].
///
/// It is an error if no scheduler of this version answers there. The session itself still plans and commits.
pub async fn connect(ctx: &SessionContext, scheduler: &str) -> Result<()> {
    connect_with(ctx, scheduler, &Security::default()).await
}

/// As [`connect`], with a secret or authority of the caller's choice.
pub async fn connect_with(ctx: &SessionContext, scheduler: &str, security: &Security) -> Result<()> {
    let client = client::Client::connect(scheduler, security, icefold::remote::background_tasks(ctx)).await;
    let client = client.map_err(external)?;
    icefold::remote::use_cluster(ctx, Arc::new(client));
    Ok(())
}

fn external(error: icefold::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
