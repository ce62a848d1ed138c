//! Executes its input for each group of files, and commits what that has written.

use std::sync::Arc;

use datafusion::physical_plan::metrics::MetricsSet;
use futures::{StreamExt, stream};

use super::operator::{Batches, Call, Operator};
use crate::rewrite::driver;
use crate::rewrite::job::Job;
use crate::session::error::Result;
use crate::tables::exec::metrics_set;

#[derive(Debug)]
pub(super) struct Commit(pub(super) Arc<Job>);

impl Operator for Commit {
    fn name(&self) -> &'static str {
        "CommitExec"
    }

    fn execute(&self, call: Call) -> Result<Batches> {
        let (job, child) = (self.0.clone(), call.input()?.clone());
        Ok(stream::once(async move { Ok(driver::run(job, child).await?.to_batch()?) }).boxed())
    }

    fn metrics(&self) -> MetricsSet {
        let metrics = &self.0.metrics;
        metrics_set(&[
            ("planning_time", self.0.planning_time.as_nanos() as u64),
            ("deletes_time", metrics.deletes_time.get()),
            ("sample_time", metrics.sample_time.get()),
            ("read_time", metrics.read_time.get()),
            ("write_time", metrics.write_time.get()),
            ("commit_time", metrics.commit_time.get()),
            ("commits", metrics.commits.get()),
            ("commit_attempts", metrics.commit_attempts.get()),
            ("deletes_carried", metrics.deletes_carried.get()),
            ("groups_planned_again", metrics.groups_planned_again.get()),
        ])
    }
}
