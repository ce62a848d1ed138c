//! Reads a group's files, without their deleted rows.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use futures::{StreamExt, TryStreamExt};
use icefold_data::metrics::StageMetrics;

use super::operator::{Batches, Call, Operator};
use crate::rewrite::work::Work;
use crate::session::error::Result;
use crate::tables::exec::{ScanExec, metrics_set};

#[derive(Debug)]
pub(super) struct Scan {
    /// The scans of all groups count into this one's metrics.
    pub(super) all_groups: ScanExec,
    pub(super) metrics: Arc<StageMetrics>,
}

impl Operator for Scan {
    fn name(&self) -> &'static str {
        "IcebergScanExec"
    }

    fn execute(&self, call: Call) -> Result<Batches> {
        let (batches, metrics) =
            (Work::of(&call.context)?.scan.execute(call.partition, call.context)?, self.metrics.clone());
        Ok(batches.inspect_ok(move |batch| metrics.rows.add(batch.num_rows() as u64)).err_into().boxed())
    }

    fn metrics(&self) -> MetricsSet {
        let mut set = self.all_groups.metrics().unwrap_or_default();
        let own =
            [("output_rows", self.metrics.rows.get()), ("elapsed_compute", self.all_groups.read.decode_time.get())];
        metrics_set(&own).iter().for_each(|metric| set.push(metric.clone()));
        set
    }
}
