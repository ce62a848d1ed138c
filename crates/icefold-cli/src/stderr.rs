//! What the command says beside its results.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is full or closed.
macro_rules! say {
    ($($format:tt)+) => {{
        use std::io::Write as _;
        writeln!(std::io::stderr(), $($format)+).ok();
    }};
}
pub(crate) use say;

/// Shows what the server and the cluster log, as bare lines. Other crates' logs may hold secrets, and are dropped.
pub fn show_logs() {
    let lines = tracing_subscriber::fmt::layer().without_time().with_level(false).with_target(false);
    let own = Targets::new().with_target("icefold", Level::INFO);
    tracing_subscriber::registry().with(lines.with_writer(std::io::stderr).log_internal_errors(false)).with(own).init();
}

/// The crates that decode files panic on some damage. That is caught, and reported as an error that names the file.
pub(crate) fn hide_panics_of_decoders() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !icefold_base::damage::is_expected() {
            usual(panic);
        }
    }));
}
