//! Encodes a group's files, and emits a row for each.

use std::sync::Arc;
use std::time::Instant;

use datafusion::physical_plan::metrics::MetricsSet;
use futures::{StreamExt, TryStreamExt, stream};
use icefold_base::error;
use icefold_data::write::Packer;

use super::operator::{Batches, Call, Operator, figures};
use crate::rewrite::recipe::JobMetrics;
use crate::rewrite::work::{Work, describe_files};
use crate::session::error::Result;
use crate::tables::exec::metrics_set;

#[derive(Debug)]
pub(super) struct WriteFiles(pub(super) Arc<JobMetrics>);

impl Operator for WriteFiles {
    fn name(&self) -> &'static str {
        "WriteFilesExec"
    }

    fn execute(&self, call: Call) -> Result<Batches> {
        let (work, mut input, metrics) = (Work::of(&call.context)?, call.read(0)?, self.0.clone());
        let write = async move {
            let mut started = Instant::now();
            let files = if work.pass.is_some() {
                input.try_collect::<Vec<_>>().await?;
                started = Instant::now();
                let sorted = work.sorted.lock().take();
                sorted.ok_or_else(|| error!(Internal, "the writer was given no sorted rows"))?.write().await?
            } else {
                let mut packer = Packer::new(work.writer.clone(), Some(work.rows)).with_row_groups(&work.row_groups);
                packer.copy(&work.copies).await?;
                while let Some(batch) = input.try_next().await? {
                    packer.push(batch.columns()).await?;
                }
                packer.finish().await?
            };
            metrics.write_time.add_time_since(started);
            describe_files(&files)
        };
        Ok(stream::once(write).boxed())
    }

    fn metrics(&self) -> MetricsSet {
        let write = &self.0.tasks.write;
        let output = write.output().map(|(name, counter)| (name, counter.get()));
        metrics_set(&[&[("output_rows", write.files_written.get())], &figures(&write.encode)[1..], &output].concat())
    }
}
