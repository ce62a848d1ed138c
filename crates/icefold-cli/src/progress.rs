//! Progress and notices, on standard error.

use std::io::IsTerminal;

use icefold::{Listener, Progress, Report};
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use crate::stderr::say;

pub struct Console {
    shows_progress: bool,
    bar: Mutex<Option<ProgressBar>>,
    commits: Mutex<Vec<i64>>,
}

impl Console {
    pub fn new(is_quiet: bool) -> Self {
        Self {
            shows_progress: !is_quiet && std::io::stderr().is_terminal(),
            bar: Mutex::default(),
            commits: Mutex::default(),
        }
    }

    pub fn clear_bar(&self) {
        self.bar.lock().take().inspect(ProgressBar::finish_and_clear);
    }

    /// Clears the bar, and gives the snapshots committed since the last call.
    pub fn end_statement(&self) -> Vec<i64> {
        self.clear_bar();
        std::mem::take(&mut self.commits.lock())
    }
}

impl Listener for Console {
    fn progress(&self, progress: &Progress) {
        if self.shows_progress {
            let style = || {
                ProgressStyle::with_template("{msg} [{bar:30}] {percent}% {elapsed}")
                    .map(|style| style.progress_chars("=> "))
            };
            let mut bar = self.bar.lock();
            let bar = bar.get_or_insert_with(|| {
                ProgressBar::new(2 * progress.rows).with_style(style().unwrap_or(ProgressStyle::default_bar()))
            });
            bar.set_message(format!("optimizing {}", progress.table.escape_debug()));
            bar.set_position(progress.rows_read + progress.rows_written);
        }
    }

    fn notice(&self, message: &str) {
        say!("notice: {message}");
    }

    fn report(&self, report: &Report) {
        self.commits.lock().extend(report.committed_snapshot_id());
    }
}
