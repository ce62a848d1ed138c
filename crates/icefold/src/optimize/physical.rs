//! The physical plan of an OPTIMIZE.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{AsArray, Int64Array, LargeStringArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, execute_stream, execute_stream_partitioned,
};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use futures::{TryStreamExt, stream};
use icefold_table::layout::Layout;
use icefold_table::manifest::DataFile;
use icefold_table::write::{Clusterer, Keying, Packer};
use icefold_table::{bail, error};
use tokio::task::JoinSet;

use super::driver;
use super::group::Work;
use super::job::Job;
use super::logical::{Node, Step};
use crate::error::{Failure, Result};
use crate::exec::{metrics_set, properties, write_metrics};
use crate::session::Extension;

#[derive(Debug)]
pub(super) struct Planner;

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        state: &SessionState,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Self)]).create_physical_plan(plan, state).await
    }
}

#[async_trait]
impl ExtensionPlanner for Planner {
    async fn plan_extension(
        &self,
        _planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _logical_inputs: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _state: &SessionState,
    ) -> datafusion::error::Result<Option<Arc<dyn ExecutionPlan>>> {
        let (Some(own), [input]) = (node.as_any().downcast_ref::<Node>(), inputs) else { return Ok(None) };
        // On one machine rows need not change threads. WriteFilesExec routes them into spools that all threads share.
        if matches!(own.step, Step::Repartition(_)) {
            return Ok(Some(input.clone()));
        }
        let properties = properties(node.schema().inner().clone(), 1, EmissionType::Final);
        Ok(Some(Arc::new(StepExec { job: own.job.clone(), step: own.step.clone(), input: input.clone(), properties })))
    }
}

/// CommitExec or WriteFilesExec.
#[derive(Debug, Clone)]
struct StepExec {
    job: Arc<Job>,
    step: Step,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl StepExec {
    async fn run(self, context: Arc<TaskContext>) -> Result<RecordBatch> {
        match &self.step {
            Step::Commit => Ok(driver::run(self.job).await?.to_batch()?),
            Step::WriteFiles(Some(work)) => describe_files(&self.write(work, context).await?),
            _ => bail!(Internal, "only CommitExec can run the plan below it"),
        }
    }

    async fn write(&self, work: &Work, context: Arc<TaskContext>) -> Result<Vec<DataFile>> {
        let (metrics, mut started) = (&self.job.metrics, Instant::now());
        let files = if let Some(model) = &work.model {
            let clusterer = Arc::new(Clusterer::new(work.writer.clone(), Keying::Located(model.clone())));
            let mut readers = JoinSet::new();
            for mut batches in execute_stream_partitioned(self.input.clone(), context)? {
                let (clusterer, metrics) = (clusterer.clone(), metrics.clone());
                readers.spawn(async move {
                    while let Some(batch) = batches.try_next().await? {
                        metrics.rows_read.add(batch.num_rows() as u64);
                        clusterer.push(batch.columns()).await?;
                        tokio::task::yield_now().await;
                    }
                    Ok::<_, Failure>(())
                });
            }
            while let Some(read) = readers.join_next().await {
                read??;
            }
            metrics.read_time.add_time_since(std::mem::replace(&mut started, Instant::now()));
            clusterer.finish().await?
        } else {
            let mut packer = Packer::new(work.writer.clone(), Some(work.rows_to_decode));
            let mut batches = execute_stream(self.input.clone(), context)?;
            packer.copy(&work.copies).await?;
            while let Some(batch) = batches.try_next().await? {
                metrics.rows_read.add(batch.num_rows() as u64);
                packer.push(batch.columns()).await?;
            }
            packer.finish().await?
        };
        metrics.write_time.add_time_since(started);
        Ok(files)
    }
}

pub(super) fn written_files_schema() -> SchemaRef {
    let columns =
        [("file_path", DataType::LargeUtf8), ("record_count", DataType::Int64), ("data_file", DataType::LargeUtf8)];
    Arc::new(Schema::new(columns.map(|(name, data_type)| Field::new(name, data_type, false)).to_vec()))
}

fn describe_files(files: &[DataFile]) -> Result<RecordBatch> {
    let described = files
        .iter()
        .map(serde_json::to_string)
        .collect::<Result<Vec<_>, _>>()
        .map_err(|cause| error!(Internal, "{cause}"))?;
    let paths = LargeStringArray::from_iter_values(files.iter().map(|file| &*file.path));
    let rows = Int64Array::from_iter_values(files.iter().map(|file| file.record_count as i64));
    Ok(RecordBatch::try_new(
        written_files_schema(),
        vec![Arc::new(paths), Arc::new(rows), Arc::new(LargeStringArray::from(described))],
    )?)
}

/// The files in the rows that WriteFiles emits.
pub(super) fn files_of(batches: &[RecordBatch]) -> Result<Vec<DataFile>> {
    let described = batches.iter().flat_map(|batch| batch.column(2).as_string::<i64>().iter().flatten());
    Ok(described.map(serde_json::from_str).collect::<Result<_, _>>().map_err(|cause| error!(Internal, "{cause}"))?)
}

impl DisplayAs for StepExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let repartitions = matches!(self.step, Step::WriteFiles(_)) && self.job.layout != Layout::Packed;
        let how = if repartitions { ", repartition=by range" } else { "" };
        write!(f, "{}: {}{how}", self.name(), self.step.describe(&self.job))?;
        match (&self.step, Extension::in_config(self.job.state.config()).cluster()) {
            (Step::WriteFiles(_), Some(cluster)) => write!(f, ", scheduler={}", cluster.scheduler()),
            _ => Ok(()),
        }
    }
}

impl ExecutionPlan for StepExec {
    fn name(&self) -> &str {
        if matches!(self.step, Step::Commit) { "CommitExec" } else { "WriteFilesExec" }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.pop().unwrap_or_else(|| self.input.clone()), ..(*self).clone() }))
    }

    fn execute(
        &self,
        _partition: usize,
        context: Arc<TaskContext>,
    ) -> datafusion::error::Result<SendableRecordBatchStream> {
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(self.clone().run(context)).err_into())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let metrics = &self.job.metrics;
        let Step::Commit = self.step else { return Some(write_metrics(&metrics.write)) };
        Some(metrics_set(&[
            ("planning_time", self.job.planning_time.as_nanos() as u64),
            ("deletes_time", metrics.deletes_time.get()),
            ("sample_time", metrics.sample_time.get()),
            ("read_time", metrics.read_time.get()),
            ("write_time", metrics.write_time.get()),
            ("commit_time", metrics.commit_time.get()),
            ("buckets", metrics.buckets.get()),
            ("commits", metrics.commits.get()),
            ("commit_attempts", metrics.commit_attempts.get()),
            ("groups_planned_again", metrics.groups_planned_again.get()),
        ]))
    }
}
