//! Puts the rows of each bucket in order. One that is too large to load is taken a piece at a time.

use std::sync::Arc;
use std::time::Instant;

use datafusion::physical_plan::metrics::MetricsSet;
use futures::{StreamExt, TryStreamExt, stream};
use icefold_base::error;

use super::operator::{Batches, Call, Operator, figures};
use crate::rewrite::recipe::JobMetrics;
use crate::rewrite::work::{Work, describe_buckets};
use crate::session::error::Result;
use crate::tables::exec::metrics_set;

#[derive(Debug)]
pub(super) struct BucketSort(pub(super) Arc<JobMetrics>);

impl Operator for BucketSort {
    fn name(&self) -> &'static str {
        "BucketSortExec"
    }

    fn execute(&self, call: Call) -> Result<Batches> {
        let (work, buckets, metrics) = (Work::of(&call.context)?, call.read(0)?, self.0.clone());
        let sort = async move {
            buckets.try_collect::<Vec<_>>().await?;
            let (started, bucketed) = (Instant::now(), work.bucketed.lock().take());
            let sorted = bucketed.ok_or_else(|| error!(Internal, "the sort was given no buckets"))?.sort().await?;
            metrics.write_time.add_time_since(started);
            describe_buckets(work.sorted.lock().insert(sorted).rows())
        };
        Ok(stream::once(sort).boxed())
    }

    fn metrics(&self) -> MetricsSet {
        let write = &self.0.tasks.write;
        metrics_set(&[&figures(&write.sort)[..], &[("load_time", write.load_time.get())]].concat())
    }
}
