//! Runs the tasks of a rewrite, as the session's [`Cluster`].

use std::time::{Duration, Instant};

use arrow::array::{AsArray, RecordBatch};
use async_trait::async_trait;
use ballista_core::serde::protobuf::PartitionLocation;
use bytes::Bytes;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt, stream};
use icefold::remote::{Cluster, Shape, Source};
use icefold_base::resources::unless_cancelled;
use icefold_base::{Result, bail, error};
use tokio_util::sync::CancellationToken;

use crate::client::Client;
use crate::job::{Job, MAX_RUNS, fetch};
use crate::link::Link;
use crate::query;
use crate::task::TaskExec;

/// Executors that were started together with the client need a moment to appear.
const WAIT_FOR_FIRST_EXECUTOR: Duration = Duration::from_secs(10);

async fn answer_at(link: Link, location: PartitionLocation) -> Result<Bytes> {
    let batches = fetch(link, location).await?.try_collect::<Vec<RecordBatch>>().await;
    match &batches.map_err(|cause| error!(Cluster, "cannot fetch a result from an executor: {cause}"))?[..] {
        [only] if only.num_rows() == 1 => Ok(Bytes::copy_from_slice(only.column(0).as_binary::<i64>().value(0))),
        _ => bail!(Internal, "a task did not give one answer"),
    }
}

async fn answers(link: &Link, job: &mut Job, shape: Shape) -> Result<Vec<Bytes>> {
    let plan = TaskExec::plan(job.key(), shape).map_err(|cause| error!(Internal, "{cause}"))?;
    // A row of the shuffle is a whole batch, and Ballista would gather thousands before it passed any on.
    let config = SessionConfig::new().with_batch_size(1);
    job.open().await?;
    let mut runs = 0;
    loop {
        runs += 1;
        let answers = match job.run(&plan, &config).await? {
            Ok(locations) => {
                stream::iter(locations)
                    .map(|location| answer_at(link.clone(), location))
                    .buffered(8)
                    .try_collect()
                    .await
            }
            Err(failure) => Err(failure),
        };
        if answers.is_ok() || runs == MAX_RUNS {
            return answers;
        }
    }
}

#[async_trait]
impl Cluster for Client {
    fn scheduler(&self) -> &str {
        &self.link.address
    }

    async fn slots(&self) -> Result<usize> {
        let (started, address) = (Instant::now(), self.scheduler());
        loop {
            match self.link.overview().await?.slots {
                0 if started.elapsed() > WAIT_FOR_FIRST_EXECUTOR => bail!(
                    Cluster,
                    "the scheduler at {address} has no executors; start one with: icefold executor --scheduler {address}"
                ),
                0 => tokio::time::sleep(Duration::from_millis(100)).await,
                slots => return Ok(slots),
            }
        }
    }

    async fn run(&self, source: Source, shape: Shape, cancel: &CancellationToken) -> Result<Vec<Bytes>> {
        let mut job = Job::new(self, vec![source]);
        let answers = unless_cancelled(cancel, answers(&self.link, &mut job, shape)).await;
        job.end().await;
        answers
    }

    async fn for_queries(&self, state: SessionState) -> Result<SessionState> {
        Ok(query::on_cluster(self, state, self.slots().await?))
    }
}
