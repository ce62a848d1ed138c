//! The settings and functions that the scheduler and every executor have.

use std::time::Duration;

use ballista_core::config::*;
use ballista_core::extension::SessionConfigExt;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
/// An executor that asks for several tasks at once gets the stage's whole plan with each.
pub(crate) const MAX_MESSAGE_BYTES: usize = 1 << 30;
/// An executor that is silent for this long is lost, and its work is done again.
pub(crate) const EXECUTOR_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn config() -> SessionConfig {
    SessionConfig::new_with_ballista()
        // This shuffle holds no rows back, and hashes with DataFusion's own code.
        .set_str(BALLISTA_SHUFFLE_SORT_BASED_ENABLED, "false")
        .set_str(BALLISTA_SHUFFLE_WRITER_CHANNEL_CAPACITY, "2")
        .set_str(BALLISTA_SHUFFLE_READER_MAX_BYTES_IN_FLIGHT, "16777216")
        .set_str(BALLISTA_CLIENT_IO_RETRIES_TIMES, "1")
        .set_str(BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, "200")
        // The client relies on the partitioning that it planned.
        .set_str(BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, "0")
        .set_str(BALLISTA_ADAPTIVE_PLANNER_ENABLED, "false")
}

pub(crate) fn state(config: SessionConfig) -> SessionState {
    let mut state = SessionStateBuilder::new().with_default_features().with_config(config).build();
    icefold::remote::register_functions(&mut state);
    state
}
