//! The client's side of a job: its state on the scheduler, its run on Ballista, and its results.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::client::BallistaClient;
use ballista_core::extension::SessionConfigExt as _;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::{
    CancelJobParams, CleanJobDataParams, ExecuteQueryParams, GetJobStatusParams, KeyValuePair, PartitionLocation,
    RemoveSessionParams, execute_query_result, job_status,
};
use bytes::Bytes;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use futures::{StreamExt, TryStreamExt, stream};
use icefold::remote::{ACCESS, Source, Step};
use icefold_base::{Error, ErrorKind, Result, bail, error};
use icefold_storage::Access;
use icefold_table::portable::pack;
use reqwest::Method;

use crate::client::Client;
use crate::job_state::{Attempt, TaskEvent};
use crate::link::Link;
use crate::session::MAX_MESSAGE_BYTES;

const POLL: Duration = Duration::from_millis(25);
/// How often credentials are looked at, and executors counted.
const CHECK: Duration = Duration::from_secs(1);
/// How long a running job waits for an executor when none is left.
const WAIT_FOR_EXECUTORS: Duration = Duration::from_secs(60);
/// How long tasks get to stop. One on a dead executor never says that it has.
const WAIT_FOR_TASKS: Duration = Duration::from_secs(3);
/// Ballista itself repeats lost tasks. This is for a job that failed all the same, for no reason of ours.
pub(crate) const MAX_RUNS: usize = 3;

pub(crate) struct Job {
    client: Client,
    key: String,
    sources: Vec<(Source, Option<Access>)>,
    events_read: usize,
    /// For each task, the most that any attempt has counted.
    counted: HashMap<(usize, Step, usize), Vec<u64>>,
    running: HashSet<Attempt>,
    failure: Option<Error>,
    /// Ballista's id for the latest run.
    run: Option<String>,
    is_complete: bool,
}

fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

impl Job {
    pub(crate) fn new(client: &Client, sources: Vec<Source>) -> Self {
        let (counted, running, failure, run) = Default::default();
        let sources = sources.into_iter().map(|source| (source, None)).collect();
        let (client, key) = (client.clone(), new_id());
        Self { client, key, sources, events_read: 0, counted, running, failure, run, is_complete: false }
    }

    pub(crate) fn key(&self) -> &str {
        &self.key
    }

    async fn send(&self, method: Method, path: &str, body: Bytes) -> Result<()> {
        self.client.link.send(method, &format!("jobs/{}{path}", self.key), body).await.map(drop)
    }

    /// Opens the job's state, and stores the payloads there.
    pub(crate) async fn open(&mut self) -> Result<()> {
        self.send(Method::PUT, "", Bytes::new()).await?;
        let mut payloads = Vec::new();
        for (place, (source, _)) in self.sources.iter_mut().enumerate() {
            payloads.extend(
                source.payloads.drain(..).map(|(name, payload)| (format!("/payloads/{place}-{name}"), payload)),
            );
        }
        let this = &*self;
        let leave = |(path, payload): (String, Bytes)| async move { this.send(Method::PUT, &path, payload).await };
        stream::iter(Vec::from_iter(payloads.into_iter().map(leave))).buffer_unordered(8).try_collect::<()>().await?;
        self.hand_on_access().await
    }

    async fn hand_on_access(&mut self) -> Result<()> {
        for place in 0..self.sources.len() {
            let access = self.sources[place].0.storage.access().await;
            if self.sources[place].1.as_ref() != Some(&access) {
                self.send(Method::PUT, &format!("/payloads/{place}-{ACCESS}"), pack(&access)?).await?;
                self.sources[place].1 = Some(access);
            }
        }
        Ok(())
    }

    async fn read_events(&mut self) -> Result<()> {
        let path = format!("jobs/{}/events/{}", self.key, self.events_read);
        for (attempt, event) in self.client.link.get::<Vec<(Attempt, TaskEvent)>>(&path).await? {
            self.events_read += 1;
            let Some((source, _)) = self.sources.get(attempt.source) else { continue };
            let values = match event {
                TaskEvent::Creating(location) => {
                    source.files.adopt(location.into());
                    continue;
                }
                TaskEvent::Failed(kind, message) => {
                    self.failure =
                        self.failure.take().or((kind != ErrorKind::Cluster).then(|| Error::new(kind, message)));
                    continue;
                }
                TaskEvent::Running(values) => (self.running.insert(attempt), values).1,
                TaskEvent::Ended(values) => (self.running.remove(&attempt), values).1,
            };
            let most = self.counted.entry((attempt.source, attempt.step, attempt.partition)).or_default();
            most.resize(values.len(), 0);
            source.counters.add(most.iter().zip(&values).map(|(most, value)| value.saturating_sub(*most)));
            most.iter_mut().zip(values).for_each(|(most, value)| *most = value.max(*most));
        }
        Ok(())
    }

    /// Runs `plan`, and says where each of its partitions is. The inner error is one that another run may not have.
    pub(crate) async fn run(
        &mut self,
        plan: &Arc<dyn ExecutionPlan>,
        config: &SessionConfig,
    ) -> Result<Result<Vec<PartitionLocation>>> {
        self.forget_run().await;
        let (job_id, link) = (self.submit(plan, config).await?, self.client.link.clone());
        (self.run, self.is_complete) = (Some(job_id.clone()), false);
        let (mut checked, mut executor_seen) = (Instant::now(), Instant::now());
        loop {
            tokio::time::sleep(POLL).await;
            let status = link.grpc.clone().get_job_status(GetJobStatusParams { job_id: job_id.clone() }).await;
            // After the status, so that a finished job's events are all there. This is also what finds the scheduler gone.
            self.read_events().await?;
            match status.ok().and_then(|status| status.into_inner().status?.status) {
                Some(job_status::Status::Successful(done)) => {
                    self.is_complete = true;
                    return in_order(done.partition_location, plan.properties().partitioning.partition_count()).map(Ok);
                }
                Some(job_status::Status::Failed(failed)) => {
                    let reason: String = failed.error.trim().chars().take(600).collect();
                    let error = error!(Cluster, "the job failed on the cluster: {reason}");
                    let may_pass = ["FetchFailed", "IO error", "no longer has the job", "cannot reach"];
                    let may_pass = may_pass.iter().any(|cause| failed.error.contains(cause));
                    return self.failure.take().map_or(if may_pass { Ok(Err(error)) } else { Err(error) }, Err);
                }
                _ if checked.elapsed() > CHECK => {
                    checked = Instant::now();
                    self.hand_on_access().await?;
                    if link.overview().await?.executors > 0 {
                        executor_seen = checked;
                    } else if executor_seen.elapsed() > WAIT_FOR_EXECUTORS {
                        bail!(Cluster, "the scheduler at {} has lost all its executors", link.address);
                    }
                }
                _ => {}
            }
        }
    }

    async fn submit(&self, plan: &Arc<dyn ExecutionPlan>, config: &SessionConfig) -> Result<String> {
        let (link, session_id) = (&self.client.link, new_id());
        let plan = physical_plan_to_bytes_with_extension_codec(plan.clone(), self.client.codec.as_ref())
            .map_err(|cause| error!(Internal, "cannot serialise a plan: {cause}"))?;
        // A host's own options may hold anything, and mean nothing there.
        let options = config.options().entries().into_iter().filter(|entry| entry.key.starts_with("datafusion."));
        let settings = options.map(|entry| KeyValuePair { key: entry.key, value: entry.value }).collect();
        let query = Some(Query::PhysicalPlan(plan.into()));
        let request = ExecuteQueryParams { query, settings, session_id: session_id.clone(), operation_id: new_id() };
        let answer = link.grpc.clone().execute_query(request).await.map_err(|cause| link.unreachable(&cause))?;
        link.grpc.clone().remove_session(RemoveSessionParams { session_id }).await.ok();
        match answer.into_inner().result {
            Some(execute_query_result::Result::Success(accepted)) => Ok(accepted.job_id),
            refusal => bail!(Cluster, "the scheduler at {} refused the job: {refusal:?}", link.address),
        }
    }

    /// Stops the latest run if need be, and frees what it left on the executors' disks.
    async fn forget_run(&mut self) {
        let (Some(job_id), mut grpc) = (self.run.take(), self.client.link.grpc.clone()) else { return };
        if self.is_complete {
            grpc.clean_job_data(CleanJobDataParams { job_id, remove_stage_ids: Vec::new() }).await.ok();
        } else {
            grpc.cancel_job(CancelJobParams { job_id }).await.ok();
        }
    }

    /// Stops the tasks, and hears of every file that they began. After this, none can begin another.
    pub(crate) async fn end(mut self) {
        let stop = async {
            self.send(Method::POST, "/close", Bytes::new()).await?;
            self.forget_run().await;
            let closed = Instant::now();
            self.read_events().await?;
            while !self.is_complete && !self.running.is_empty() && closed.elapsed() < WAIT_FOR_TASKS {
                tokio::time::sleep(POLL).await;
                self.read_events().await?;
            }
            self.send(Method::DELETE, "", Bytes::new()).await
        };
        // Without a scheduler, tasks stop by themselves and remove their own files.
        tokio::time::timeout(2 * WAIT_FOR_TASKS, stop).await.ok();
    }

    /// For a query that has only its results left to fetch.
    pub(crate) async fn remove_state(&self) {
        self.send(Method::DELETE, "", Bytes::new()).await.ok();
    }

    /// Stops a query, or frees its results.
    pub(crate) fn release_in_background(mut self, runtime: &tokio::runtime::Handle) {
        let tasks = self.client.tasks.clone();
        tasks.spawn_on(
            async move { if self.is_complete { self.forget_run().await } else { self.end().await } },
            runtime,
        );
    }
}

/// Rows would be lost or repeated unless there is exactly one result for each partition.
fn in_order(mut locations: Vec<PartitionLocation>, partitions: usize) -> Result<Vec<PartitionLocation>> {
    let partition = |location: &PartitionLocation| location.partition_id.as_ref().map(|id| id.partition_id as usize);
    // Ballista keeps the results of a lost executor, in front of those that replaced them.
    locations.reverse();
    locations.sort_by_key(partition);
    locations.dedup_by_key(|location| partition(location));
    if !locations.iter().map(partition).eq((0..partitions).map(Some)) {
        bail!(Internal, "the cluster gave {} results for {partitions} partitions", locations.len());
    }
    Ok(locations)
}

/// One partition's rows, from the executor that made them.
pub(crate) async fn fetch(link: Link, location: PartitionLocation) -> Result<SendableRecordBatchStream> {
    let (Some(executor), Some(partition)) = (location.executor_meta, location.partition_id) else {
        bail!(Internal, "the scheduler does not say where a result is");
    };
    let (host, port) = (&executor.host, executor.port as u16);
    let fetch = async {
        let endpoints = link.for_fetches(SessionConfig::new()).ballista_override_create_grpc_client_endpoint();
        let mut client = BallistaClient::try_new(host, port, MAX_MESSAGE_BYTES, false, endpoints, 1, 0, 0, 0).await?;
        client.fetch_partition(&executor.id, &partition.into(), location.file_id, location.is_sort_shuffle, false).await
    };
    fetch.await.map_err(|cause| {
        // By now the cause is only text, and most of it of no use to a reader.
        let hint =
            if cause.to_string().contains("Certificate") { "; its certificate is not valid for that host" } else { "" };
        error!(Cluster, "cannot fetch a result from the executor at {host}:{port}{hint}")
    })
}
