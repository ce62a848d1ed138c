//! What a rewrite or a scan has done, here or on a cluster's executors.

use std::sync::Arc;

use icefold_base::metrics::Counter;
use icefold_data::metrics::{ReadMetrics, StageMetrics, WriteMetrics};

/// What has been read and written.
#[derive(Debug, Clone, Default)]
pub struct Counters {
    pub(crate) read: Arc<ReadMetrics>,
    pub(crate) scan: Arc<StageMetrics>,
    /// The two projections of a rewrite's keys, the lower first.
    pub(crate) projections: [Arc<StageMetrics>; 2],
    pub(crate) write: Arc<WriteMetrics>,
}

impl Counters {
    fn all(&self) -> impl Iterator<Item = &Counter> {
        let stages = self.projections.iter().chain([&self.scan]).flat_map(|stage| stage.all());
        self.read.all().into_iter().chain(stages).chain(self.write.all())
    }

    /// The figures so far, always in the same order.
    pub fn values(&self) -> Vec<u64> {
        self.all().map(Counter::get).collect()
    }

    /// The files and the rows written.
    pub fn written(&self) -> (u64, u64) {
        (self.write.files_written.get(), self.write.rows_written.get())
    }

    /// Adds to each figure, in that order.
    pub fn add(&self, amounts: impl IntoIterator<Item = u64>) {
        self.all().zip(amounts).for_each(|(counter, amount)| counter.add(amount));
    }
}
