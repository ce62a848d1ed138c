//! The one plan node of Icefold's that Ballista sees. Each of its partitions is a task of [`icefold::remote`].

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::{SchemaRef, UInt32Type};
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::internal_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::repartition::{BatchPartitioner, RepartitionExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use icefold::remote::{self, Counters, Shape, Step, Worker, answer_schema, shuffle_schema};
use icefold_base::error;
use icefold_storage::Announce;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

use crate::external;
use crate::job_state::{Attempt, TaskEvent};
use crate::link::Link;

const HEARTBEAT: Duration = Duration::from_millis(200);

/// All that a plan says of a step.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub(crate) key: String,
    pub(crate) source: usize,
    pub(crate) step: Step,
    pub(crate) tasks: usize,
    /// For a scatter, by writer, a number that the shuffle hashes to it.
    pub(crate) tokens: Vec<u32>,
}

/// What an executor runs tasks with, as an extension of their configuration.
#[derive(Debug)]
pub(crate) struct Host {
    pub(crate) link: Link,
    pub(crate) worker: Arc<Worker>,
}

#[derive(Clone)]
pub(crate) struct TaskExec {
    pub(crate) ticket: Ticket,
    input: Option<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
}

impl TaskExec {
    pub(crate) fn new(ticket: Ticket, schema: SchemaRef, input: Option<Arc<dyn ExecutionPlan>>) -> Self {
        let (partitioning, known) =
            (Partitioning::UnknownPartitioning(ticket.tasks), EquivalenceProperties::new(schema));
        let properties = PlanProperties::new(known, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Self { ticket, input, properties: Arc::new(properties) }
    }

    /// The plan of a rewrite's job.
    pub(crate) fn plan(key: &str, shape: Shape) -> Result<Arc<dyn ExecutionPlan>> {
        let ticket = |step, tasks, tokens| Ticket { key: key.into(), source: 0, step, tasks, tokens };
        Ok(Arc::new(match shape {
            Shape::Each(step, tasks) => Self::new(ticket(step, tasks, Vec::new()), answer_schema(), None),
            Shape::Shuffle { readers, writers } => {
                let scatter = Self::new(ticket(Step::Scatter, readers, tokens(writers)?), shuffle_schema(), None);
                let shuffle = RepartitionExec::try_new(Arc::new(scatter), Partitioning::Hash(token_column(), writers))?;
                Self::new(ticket(Step::Write, writers, Vec::new()), answer_schema(), Some(Arc::new(shuffle)))
            }
        }))
    }
}

fn token_column() -> Vec<Arc<dyn PhysicalExpr>> {
    vec![Arc::new(Column::new(shuffle_schema().field(0).name(), 0))]
}

/// Ballista shuffles only by hash, and hashing the writers' own numbers would leave a third of them idle.
fn tokens(writers: usize) -> Result<Vec<u32>> {
    let candidates = Arc::new(UInt32Array::from_iter_values(0..64 * writers as u32));
    let candidates = RecordBatch::try_new(Arc::new(shuffle_schema().project(&[0])?), vec![candidates])?;
    let mut tokens = vec![0; writers];
    let mut partitioner = BatchPartitioner::new_hash_partitioner(token_column(), writers, Default::default())?;
    partitioner.partition(candidates, |writer, own| {
        tokens[writer] = own.column(0).as_primitive::<UInt32Type>().value(0);
        Ok(())
    })?;
    Ok(tokens)
}

/// One attempt's link to its job's state on the scheduler.
struct TaskLink {
    link: Link,
    key: String,
    attempt: Attempt,
}

impl TaskLink {
    async fn tell(&self, event: TaskEvent) -> icefold_base::Result<()> {
        let body = serde_json::to_vec(&(self.attempt, event)).map_err(|cause| error!(Internal, "{cause}"))?;
        self.link.send(Method::POST, &format!("jobs/{}/events", self.key), body.into()).await.map(drop)
    }

    /// Reports progress until the client no longer wants the work.
    async fn report(self: Arc<Self>, counters: Counters) -> icefold::Error {
        loop {
            if let Err(gone) = self.tell(TaskEvent::Running(counters.values())).await {
                return gone;
            }
            tokio::time::sleep(HEARTBEAT).await;
        }
    }
}

impl Announce for TaskLink {
    fn announce(&self, location: &str) -> BoxFuture<'_, icefold_base::Result<()>> {
        self.tell(TaskEvent::Creating(location.into())).boxed()
    }
}

#[async_trait]
impl remote::ClientLink for TaskLink {
    async fn payload(&self, name: &str) -> icefold_base::Result<Bytes> {
        let path = format!("jobs/{}/payloads/{}-{name}", self.key, self.attempt.source);
        self.link.send(Method::GET, &path, Bytes::new()).await
    }
}

/// An attempt under way.
struct Running {
    task_link: Arc<TaskLink>,
    counters: Counters,
    output: BoxStream<'static, Result<RecordBatch>>,
    reporter: AbortOnDropHandle<icefold::Error>,
}

impl Running {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let next = tokio::select! {
            biased;
            gone = &mut self.reporter => Err(external(gone.unwrap_or_else(Into::into))),
            next = self.output.try_next() => next,
        };
        if let Ok(Some(batch)) = next {
            return Ok(Some((batch, self)));
        }
        let Self { task_link, counters, .. } = self;
        if let Some(own) = next.as_ref().err().and_then(icefold::find_error) {
            task_link.tell(TaskEvent::Failed(own.kind(), own.to_string())).await.ok();
        }
        let ended = task_link.tell(TaskEvent::Ended(counters.values())).await;
        let outcome = next.and(ended.map_err(external));
        let Attempt { step, partition, .. } = task_link.attempt;
        match &outcome {
            Ok(()) if matches!(step, Step::Write | Step::Rewrite) => {
                let (files, rows) = counters.written();
                info!("{step:?} task {partition} wrote {files} files, {rows} rows");
            }
            Ok(()) => info!("{step:?} task {partition} finished"),
            Err(cause) => {
                let reason =
                    icefold::find_error(cause).map_or_else(|| cause.find_root().to_string(), ToString::to_string);
                info!("{step:?} task {partition} stopped: {reason:.200}");
            }
        }
        outcome.map(|()| None)
    }
}

impl ExecutionPlan for TaskExec {
    fn name(&self) -> &str {
        "IcefoldTaskExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.input.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.pop(), ..(*self).clone() }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(host) = context.session_config().get_extension::<Host>() else {
            return internal_err!("only an Icefold executor can run this task");
        };
        let Ticket { key, source, step, tokens, .. } = self.ticket.clone();
        let attempt = Attempt { source, step, partition, id: uuid::Uuid::new_v4().as_u64_pair().1 };
        let (task_link, counters) = (Arc::new(TaskLink { link: host.link.clone(), key, attempt }), Counters::default());
        let shuffled = self.input.as_ref().map(|input| input.execute(partition, context.clone())).transpose()?;
        let task = remote::Task { step, partition, client: task_link.clone(), context, counters: counters.clone() };
        let with_token = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            if step != Step::Scatter {
                return Ok::<_, DataFusionError>(batch);
            }
            let own = batch.column(0).as_primitive::<UInt32Type>().unary::<_, UInt32Type>(|at| tokens[at as usize]);
            Ok(RecordBatch::try_new(batch.schema(), vec![Arc::new(own), batch.column(1).clone()])?)
        };
        let output = host.worker.clone().run(task, shuffled).map(with_token).boxed();
        let reporter = AbortOnDropHandle::new(tokio::spawn(task_link.clone().report(counters.clone())));
        let batches = stream::try_unfold(Running { task_link, counters, output, reporter }, Running::next);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

impl DisplayAs for TaskExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: step={:?}, tasks={}", self.name(), self.ticket.step, self.ticket.tasks)
    }
}

/// Neither shows the job's key, which opens its credentials.
impl fmt::Debug for TaskExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl fmt::Debug for TaskLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.attempt.fmt(f)
    }
}
