//! One task of a rewrite, on an executor. It runs its part of the same plan as on one machine.

use std::sync::Arc;

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch, UInt32Array};
use arrow::buffer::OffsetBuffer;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use icefold_base::resources::unless_cancelled;
use icefold_base::{bail, error};
use icefold_data::deletes;
use icefold_data::read::DeletedRows;
use icefold_data::write::{Clusterer, Keying, Pass, Sample, Scatter, Writer};
use icefold_sql::{Dialect, Statement};
use icefold_storage::{NewFiles, Storage};
use icefold_table::portable::{FileList, pack};
use icefold_table::predicate::Predicate;
use icefold_table::select::Group;
use tokio_util::sync::CancellationToken;

use super::group::Run;
use super::physical::below_repartition;
use super::recipe::{JobMetrics, Recipe};
use super::round::Outputs;
use super::task_spec::{TaskOutput, TaskSpec};
use super::work::Work;
use super::{fingerprints, logical, private_state};
use crate::session::cluster::{SPEC, Step, Task, answer, files_payload, shuffle_schema};
use crate::session::error::{Failure, Result};
use crate::session::resources;

type Output = BoxStream<'static, Result<RecordBatch>>;

struct Attempt {
    task: Task,
    spec: TaskSpec,
    recipe: Arc<Recipe>,
    run: Run,
    files: NewFiles,
}

pub(crate) async fn run_task(
    task: Task,
    storage: Storage,
    shuffled: Option<SendableRecordBatchStream>,
) -> Result<Output> {
    if task.step == Step::Fingerprint {
        return Ok(stream::iter([Ok(answer(&fingerprints::answer(&task, &storage).await?)?)]).boxed());
    }
    let mut spec: TaskSpec = task.read(SPEC).await?;
    let Statement::Optimize(statement) = icefold_sql::parse(&spec.statement, Dialect::DataFusion)? else {
        bail!(Internal, "a task was given another statement than OPTIMIZE");
    };
    // An executor runs as many tasks at once as it has threads.
    let config = SessionConfig::new().with_target_partitions(1);
    let state = SessionStateBuilder::new().with_config(config).with_runtime_env(task.context.runtime_env()).build();
    let table = std::mem::take(&mut spec.table).open(&storage)?;
    let metrics = Arc::new(JobMetrics { tasks: task.counters.clone(), ..JobMetrics::default() });
    let recipe = Recipe::new(private_state(state), table, (*statement).into(), metrics)?;
    if recipe.layout.fingerprint() != spec.layout {
        bail!(Internal, "the executor would arrange the rows by {}, and the client otherwise", recipe.layout);
    }
    let recipe = Arc::new(Recipe { is_clustering: spec.is_clustering, ..recipe });
    let mut run = Run::new(resources(&recipe.state.task_ctx()), 1, CancellationToken::new());
    run.id = spec.run;
    let attempt = Attempt { files: NewFiles::announced(&storage, Some(task.client.clone())), task, spec, recipe, run };

    let bytes = match attempt.task.step {
        Step::Scatter => return attempt.scatter().await,
        Step::Survey => attempt.survey().await?,
        _ => {
            // As a task of its own, which removes its files even if Ballista drops this one.
            let _cancel_on_drop = attempt.run.cancel.clone().drop_guard();
            let written = tokio::spawn(async move {
                let written = unless_cancelled(&attempt.run.cancel, attempt.write(shuffled)).await;
                if written.is_err() {
                    attempt.files.discard().await;
                }
                written
            });
            pack(&written.await??)?.into()
        }
    };
    Ok(stream::iter([Ok(answer(&bytes)?)]).boxed())
}

impl Attempt {
    async fn own_files(&self) -> Result<(Group, Arc<DeletedRows>, u64)> {
        let (tasks, _) = self.task.read::<FileList>(&files_payload(self.task.partition)).await?.open();
        let deleted = deletes::find(&self.recipe.table, &tasks, &Predicate::ALWAYS, &self.run.resources).await?;
        let live_rows = tasks.iter().map(|task| deleted.live_rows(task)).sum();
        Ok((Group { tasks, partition: self.spec.partition.clone() }, Arc::new(deleted), live_rows))
    }

    fn writer(&self) -> Result<Arc<Writer>> {
        // The rest is for the shuffle's buffers.
        let megabytes = (self.run.resources.memory_limit() / 4 * 3) >> 20;
        let (name, partition) = (self.run.name(&self.recipe, &self.spec.round), self.spec.partition.as_ref());
        self.run.writer(&self.recipe, partition, name, self.spec.bytes_per_row, &self.files, megabytes)
    }

    /// The buckets of one of so many `writers`.
    fn pass(&self, writer: usize, writers: usize) -> Result<Arc<Pass>> {
        let model = self.spec.model.clone().ok_or_else(|| error!(Internal, "a shuffle has no buckets"))?;
        let buckets = Scatter::buckets_of(writer, writers, model.buckets());
        let share =
            if model.buckets() > 1 { model.shares()[buckets.clone()].iter().sum() } else { 1.0 / writers as f64 };
        // The client has sized the buckets. Joining those of one writer would cut across better cuts.
        Ok(Arc::new(Pass::only(model, buckets, (share * self.spec.rows as f64) as u64, true)))
    }

    /// The number of live rows, and then their sample.
    async fn survey(&self) -> Result<Vec<u8>> {
        let ((group, deleted, live_rows), recipe) = (self.own_files().await?, &self.recipe);
        let sample = Sample::new(self.spec.rows, self.spec.files(recipe, self.spec.rows))
            .read(&recipe.table, &recipe.layout, self.task.partition, &group.tasks, &deleted, &self.run.resources)
            .await?;
        Ok([&live_rows.to_le_bytes()[..], &sample.into_bytes()?].concat())
    }

    async fn scatter(self) -> Result<Output> {
        let ((group, deleted, _), writer, pass) = (self.own_files().await?, self.writer()?, self.pass(0, 1)?);
        let (scatter, recipe) = (Scatter::new(writer.clone(), pass.clone(), self.spec.writers), self.recipe);
        let context = Work::new(&recipe, group.tasks, &deleted, writer, Some(pass))?.into_context(&recipe);
        let plan = logical::for_groups(&recipe).await?;
        let rows =
            below_repartition(&plan).ok_or_else(|| error!(Internal, "rows that are only packed have no buckets"))?;
        let row_of = |(writer, message): (usize, Vec<u8>)| {
            let message = LargeBinaryArray::try_new(OffsetBuffer::from_lengths([message.len()]), message.into(), None)?;
            let writer = UInt32Array::from(vec![writer as u32]);
            Ok(RecordBatch::try_new(shuffle_schema(), vec![Arc::new(writer), Arc::new(message)])?)
        };
        let next_run = move |reading: Option<(SendableRecordBatchStream, Scatter)>| async move {
            let Some((mut batches, mut scatter)) = reading else { return Ok::<_, Failure>(None) };
            let mut is_full = false;
            while !is_full && let Some(batch) = batches.try_next().await? {
                is_full = scatter.push(batch.columns())?;
            }
            let messages = stream::iter(scatter.messages().await?).map(row_of);
            Ok(Some((messages, is_full.then_some((batches, scatter)))))
        };
        Ok(stream::try_unfold(Some((rows.execute(0, context)?, scatter)), next_run).try_flatten().boxed())
    }

    async fn write(&self, shuffled: Option<SendableRecordBatchStream>) -> Result<TaskOutput> {
        let output = match shuffled {
            Some(mut batches) => {
                let pass = self.pass(self.task.partition, self.spec.writers)?;
                let clusterer = Clusterer::new(self.writer()?, Keying::Located(pass.clone()));
                while let Some(batch) = batches.try_next().await? {
                    for message in batch.column(1).as_binary::<i64>().iter().flatten() {
                        clusterer.receive(message).await?;
                    }
                    tokio::task::yield_now().await;
                }
                let outputs = Outputs { files: clusterer.finish().await?, buckets: pass.buckets_of_files() };
                TaskOutput { outputs, live_rows: 0 }
            }
            None => {
                let (group, deleted, live_rows) = self.own_files().await?;
                let plan = logical::for_groups(&self.recipe).await?;
                let outputs =
                    self.run.write(&self.recipe, &plan, &group, &self.spec.round, &deleted, &self.files).await?;
                TaskOutput { outputs, live_rows }
            }
        };
        self.files.sync().await?;
        Ok(output)
    }
}
