//! Divides a group's rows into buckets by their range ids, and spills those that do not fit in memory.

use std::sync::Arc;
use std::time::Instant;

use datafusion::physical_plan::metrics::MetricsSet;
use futures::{StreamExt, TryStreamExt, stream};
use icefold_base::error;
use icefold_data::write::{Clusterer, Keying};
use tokio::task::JoinSet;

use super::operator::{Batches, Call, Operator, figures};
use crate::rewrite::recipe::JobMetrics;
use crate::rewrite::work::{Work, describe_buckets};
use crate::session::error::{Failure, Result};
use crate::tables::exec::metrics_set;

pub(super) const NAME: &str = "RangeRepartitionExec";

#[derive(Debug)]
pub(super) struct RangeRepartition(pub(super) Arc<JobMetrics>);

impl Operator for RangeRepartition {
    fn name(&self) -> &'static str {
        NAME
    }

    fn execute(&self, call: Call) -> Result<Batches> {
        let (work, metrics) = (Work::of(&call.context)?, self.0.clone());
        let pass = work.pass.clone().ok_or_else(|| error!(Internal, "a group has no buckets"))?;
        let clusterer = Arc::new(Clusterer::new(work.writer.clone(), Keying::Located(pass)));
        let divide = async move {
            let (started, mut readers) = (Instant::now(), JoinSet::new());
            // Each task routes the rows that it has read, so that none changes threads.
            for partition in 0..work.scan.partitions.len() {
                let (clusterer, mut batches) = (clusterer.clone(), call.read(partition)?);
                readers.spawn(async move {
                    while let Some(batch) = batches.try_next().await? {
                        clusterer.push(batch.columns()).await?;
                        tokio::task::yield_now().await;
                    }
                    Ok::<_, Failure>(())
                });
            }
            while let Some(read) = readers.join_next().await {
                read??;
            }
            let bucketed = clusterer.seal().await?;
            metrics.read_time.add_time_since(started);
            describe_buckets(work.bucketed.lock().insert(bucketed).rows())
        };
        Ok(stream::once(divide).boxed())
    }

    fn metrics(&self) -> MetricsSet {
        let own = [("buckets", self.0.buckets.get()), ("passes", self.0.passes.get())];
        metrics_set(&[&figures(&self.0.tasks.write.repartition)[..], &own].concat())
    }
}
