//! A run under way, and what it has reported so far.

use std::time::Instant;

use icefold::hosting::health::Mended;
use icefold::{Listener, Progress, Report, RewriteDataFiles};
use parking_lot::Mutex;

use crate::failure::Result;
use crate::history::Run;

/// A run under way.
pub(crate) struct Live {
    pub(crate) run: Mutex<Run>,
    pub(crate) started: Instant,
}

impl Live {
    pub(crate) fn now(&self) -> Run {
        Run { elapsed_ms: self.started.elapsed().as_millis() as u64, ..self.run.lock().clone() }
    }

    pub(crate) fn add_note(&self, note: &str) {
        let mut run = self.run.lock();
        run.note = Some(run.note.take().map_or_else(|| note.into(), |earlier| format!("{earlier}; {note}")));
    }

    pub(crate) fn count(&self, files_removed: u64, files_added: u64, bytes_rewritten: u64) {
        let mut run = self.run.lock();
        (run.files_removed, run.files_added, run.bytes_rewritten) = (files_removed, files_added, bytes_rewritten);
    }

    pub(crate) fn mended(&self, done: &Mended) {
        self.count(done.files_removed, done.files_added, done.bytes_rewritten);
        done.notes.iter().for_each(|note| self.add_note(note));
    }

    pub(crate) async fn rewrite(&self, rewrite: RewriteDataFiles) -> Result<()> {
        let done = rewrite.execute().await?;
        let removed = done.rewritten_data_files_count + done.removed_delete_files_count;
        self.count(removed, done.added_data_files_count, done.rewritten_bytes_count);
        done.note.inspect(|note| self.add_note(note));
        Ok(())
    }
}

impl Listener for Live {
    fn progress(&self, progress: &Progress) {
        let share = (progress.rows_read + progress.rows_written) as f64 / (2 * progress.rows.max(1)) as f64;
        self.run.lock().progress = Some(share.min(1.0));
    }

    fn notice(&self, message: &str) {
        self.add_note(message);
    }

    fn report(&self, report: &Report) {
        let Some(id) = report.committed_snapshot_id() else { return };
        // A run that is cancelled gives no result, and these then say what it had done.
        let figure = |name: &str| report.as_json()["metrics"][name]["value"].as_u64().unwrap_or(0);
        let mut run = self.run.lock();
        run.snapshot_id = Some(id);
        run.files_removed += figure("removed-data-files") + figure("removed-delete-files");
        run.files_added += figure("added-data-files") + figure("added-delete-files");
        run.bytes_rewritten += figure("removed-files-size-bytes");
    }
}
