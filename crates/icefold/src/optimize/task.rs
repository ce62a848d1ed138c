//! One task of a rewrite, on an executor. It runs its part of the same plan as on one machine.

use std::sync::Arc;

use arrow::array::{AsArray, LargeBinaryArray, RecordBatch, UInt32Array};
use arrow::buffer::OffsetBuffer;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionConfig;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use icefold_sql::{Dialect, Statement};
use icefold_table::deletes::DeletedRows;
use icefold_table::portable::{FileList, pack};
use icefold_table::predicate::Predicate;
use icefold_table::select::Group;
use icefold_table::storage::{NewFiles, Storage};
use icefold_table::write::{Clusterer, Keying, Sample, Writer};
use icefold_table::{bail, error};
use tokio_util::sync::CancellationToken;

use super::group::{Run, Work};
use super::job::Job;
use super::on_cluster::{Order, Wrote};
use super::{logical, private_state};
use crate::error::Result;
use crate::remote::{ORDER, Step, Task, answer, files_paper, shuffle_schema};
use crate::session::{resources, unless_cancelled};

type Output = BoxStream<'static, Result<RecordBatch>>;

struct Attempt {
    task: Task,
    order: Order,
    job: Arc<Job>,
    run: Run,
    files: NewFiles,
}

pub(crate) async fn run_task(
    task: Task,
    storage: Storage,
    shuffled: Option<SendableRecordBatchStream>,
) -> Result<Output> {
    let mut order: Order = task.read(ORDER).await?;
    let Statement::Optimize(statement) = icefold_sql::parse(&order.statement, Dialect::DataFusion)? else {
        bail!(Internal, "a task was given another statement than OPTIMIZE");
    };
    // An executor runs as many tasks at once as it has threads.
    let config = SessionConfig::new().with_target_partitions(1);
    let state = SessionStateBuilder::new().with_config(config).with_runtime_env(task.context.runtime_env()).build();
    let table = std::mem::take(&mut order.table).open(&storage)?;
    let job = Job::without_files(private_state(state), table, (*statement).into())?;
    if job.layout.fingerprint() != order.layout {
        bail!(Internal, "the executor would arrange the rows by {}, and the client otherwise", job.layout);
    }
    let job = Arc::new(Job { is_clustering: order.is_clustering, metrics: task.counters.0.clone(), ..job });
    let mut run = Run::new(resources(&job.state.task_ctx()), 1, CancellationToken::new());
    run.id = order.run;
    let attempt = Attempt { files: NewFiles::announced(&storage, Some(task.board.clone())), task, order, job, run };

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
    Ok(stream::iter([answer(&bytes)]).boxed())
}

impl Attempt {
    async fn own_files(&self) -> Result<(Group, Arc<DeletedRows>, u64)> {
        let (tasks, _) = self.task.read::<FileList>(&files_paper(self.task.partition)).await?.open();
        let deleted = DeletedRows::find(&self.job.table, &tasks, &Predicate::ALWAYS, &self.run.resources).await?;
        let live_rows = tasks.iter().map(|task| deleted.live_rows(task)).sum();
        Ok((Group { tasks, partition: self.order.partition.clone() }, Arc::new(deleted), live_rows))
    }

    fn writer(&self) -> Result<Arc<Writer>> {
        // The rest is for the shuffle's buffers.
        let megabytes = (self.run.resources.memory_limit() / 4 * 3) >> 20;
        self.run.writer(&self.job, self.order.partition.as_ref(), self.order.bytes_per_row, &self.files, megabytes)
    }

    fn clusterer(&self, writer: &Arc<Writer>) -> Result<Clusterer> {
        let model = self.order.model.clone().ok_or_else(|| error!(Internal, "a shuffle has no buckets"))?;
        Ok(Clusterer::new(writer.clone(), Keying::Located(model)))
    }

    /// The number of live rows, and then their sample.
    async fn survey(&self) -> Result<Vec<u8>> {
        let ((group, deleted, live_rows), job) = (self.own_files().await?, &self.job);
        let sample = Sample::new(self.order.rows, self.order.files(job, self.order.rows))
            .read((&job.table, &job.layout), (self.task.partition, &group.tasks), &deleted, &self.run.resources)
            .await?;
        Ok([&live_rows.to_le_bytes()[..], &sample.into_bytes()?].concat())
    }

    async fn scatter(self) -> Result<Output> {
        let ((group, deleted, rows_to_decode), writer) = (self.own_files().await?, self.writer()?);
        let (clusterer, job, writers) = (self.clusterer(&writer)?, self.job, self.order.writers);
        let work = Work { writer, deleted, model: self.order.model, copies: Vec::new(), rows_to_decode };
        let plan = logical::located_rows(&job, group.tasks, Some(&work))?;
        let plan = job.state.query_planner().create_physical_plan(&plan, &job.state).await?;
        let row_of = |(writer, message): (usize, Vec<u8>)| {
            let message = LargeBinaryArray::try_new(OffsetBuffer::from_lengths([message.len()]), message.into(), None)?;
            let writer = UInt32Array::from(vec![writer as u32]);
            Ok(RecordBatch::try_new(shuffle_schema(), vec![Arc::new(writer), Arc::new(message)])?)
        };
        let batches = execute_stream(plan, job.state.task_ctx())?.map(move |batch| -> Result<_> {
            let batch = batch?;
            job.metrics.rows_read.add(batch.num_rows() as u64);
            Ok(stream::iter(clusterer.scatter(batch.columns(), writers)?.into_iter().map(row_of)))
        });
        Ok(batches.try_flatten().boxed())
    }

    async fn write(&self, shuffled: Option<SendableRecordBatchStream>) -> Result<Wrote> {
        let wrote = match shuffled {
            Some(mut batches) => {
                let clusterer = self.clusterer(&self.writer()?)?;
                while let Some(batch) = batches.try_next().await? {
                    for message in batch.column(1).as_binary::<i64>().iter().flatten() {
                        clusterer.receive(message).await?;
                    }
                    tokio::task::yield_now().await;
                }
                Wrote { files: clusterer.finish().await?, live_rows: 0 }
            }
            None => {
                let (group, deleted, live_rows) = self.own_files().await?;
                Wrote { files: self.run.write(&self.job, &group, &deleted, &self.files).await?, live_rows }
            }
        };
        self.files.sync().await?;
        Ok(wrote)
    }
}
