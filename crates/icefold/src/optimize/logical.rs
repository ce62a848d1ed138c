//! The logical plan of an OPTIMIZE.
//!
//! ```text
//! Commit              runs the plan below once for each group of files, and commits
//!   WriteFiles        cuts each bucket into files, and emits a row for each
//!     Repartition     by ranges of the range ids
//!       Projection    *, z_value(range_id(a), range_id(b))
//!         TableScan   the chosen files, deletes applied
//! ```

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, DFSchemaRef, TableReference, internal_err};
use datafusion::datasource::provider_as_source;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, LogicalPlanBuilder, ScalarUDF, TableType, UserDefinedLogicalNodeCore, ident,
};
use datafusion::physical_plan::ExecutionPlan;
use icefold_curve::Curve;
use icefold_table::layout::Layout;
use icefold_table::read::Reader;
use icefold_table::scan::{ScanPlan, ScanTask};
use icefold_table::schema::{ColumnPath, Form, Strings};
use icefold_table::size::format_size;

use super::RewriteResult;
use super::group::Work;
use super::job::Job;
use super::physical::written_files_schema;
use crate::error::Result;
use crate::exec::ScanExec;
use crate::functions::curve::{Position, RangeId, SortKey};

/// Large enough that an ordinary row group is one batch, and its dictionaries are met once.
const BATCH_ROWS: usize = 1 << 17;

#[derive(Debug, Clone)]
pub(super) enum Step {
    Commit,
    /// Has nothing to write with in the plan that stands for all groups.
    WriteFiles(Option<Arc<Work>>),
    Repartition(Vec<String>),
}

#[derive(Debug, Clone)]
pub(super) struct Node {
    pub(super) job: Arc<Job>,
    pub(super) step: Step,
    input: LogicalPlan,
    schema: DFSchemaRef,
}

/// The whole plan. Below Commit it shows all chosen files at once.
pub(super) fn commit(job: &Arc<Job>) -> Result<LogicalPlan> {
    let input = write_files(job, job.chosen().cloned().collect(), None)?;
    node(job, Step::Commit, input, Some(RewriteResult::default().to_batch()?.schema()))
}

/// The plan that rewrites `tasks`.
pub(super) fn write_files(job: &Arc<Job>, tasks: Vec<Arc<ScanTask>>, work: Option<Arc<Work>>) -> Result<LogicalPlan> {
    let rows = located_rows(job, tasks, work.as_deref())?;
    node(job, Step::WriteFiles(work), rows, Some(written_files_schema()))
}

/// The plan below WriteFiles.
pub(super) fn located_rows(job: &Arc<Job>, tasks: Vec<Arc<ScanTask>>, work: Option<&Work>) -> Result<LogicalPlan> {
    let threads = job.state.config().target_partitions();
    let batch_bytes = work.map_or(1 << 20, |work| work.writer.budget.batch_bytes(threads));
    let reader = Reader::new(&job.table, job.fields.clone(), Form::new(Strings::Coded))?
        .with_batch_size(BATCH_ROWS, batch_bytes);
    let (files, deleted) = (ScanPlan { tasks, counts: job.scan.counts.clone() }, work.map(|work| work.deleted.clone()));
    let scan = ScanExec::for_rewrite(
        &job.table,
        files,
        reader,
        deleted,
        (threads, job.layout == Layout::Packed),
        job.metrics.read.clone(),
    );
    let name = TableReference::partial(job.table.name().namespace.as_str(), job.table.name().name.as_str());
    let plan = LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(ChosenFiles(scan))), None)?.build()?;
    if job.layout == Layout::Packed { Ok(plan) } else { locate(job, plan, work) }
}

/// Adds each key's range id and then the position on the curve, or the sort key's range id and then the sort key.
fn locate(job: &Arc<Job>, scan: LogicalPlan, work: Option<&Work>) -> Result<LogicalPlan> {
    let mut prefix = "_".to_owned();
    while job.fields.iter().any(|field| field.name.starts_with(&prefix)) {
        prefix.push('_');
    }
    let own = || job.fields.iter().map(|field| ident(&field.name));
    let value = |column: &ColumnPath| column.names().skip(1).fold(ident(&job.fields[column.column()].name), get_field);
    let values: Vec<Expr> = job.layout.columns().into_iter().map(value).collect();
    let range_id = |key: usize, value: Expr| {
        let sampled = work.and_then(|work| Some(work.model.as_ref()?.ranges.get(key)?.clone()));
        ScalarUDF::from(RangeId::sampled(sampled)).call(vec![value]).alias(format!("{prefix}range_id_{key}"))
    };
    let ids: Vec<String> =
        (0..job.layout.curve().map_or(1, |_| values.len())).map(|key| format!("{prefix}range_id_{key}")).collect();
    let (first, second): (Vec<Expr>, Vec<Expr>) = match job.layout.curve() {
        Some(curve) => {
            let name = format!("{prefix}{}", if curve == Curve::Z { "z" } else { "hilbert" });
            let position = ScalarUDF::from(Position::new(curve)).call(ids.iter().map(ident).collect()).alias(name);
            (
                values.into_iter().enumerate().map(|(key, value)| range_id(key, value)).collect(),
                ids.iter().map(ident).chain([position]).collect(),
            )
        }
        None => {
            let name = format!("{prefix}sort_key");
            (
                vec![ScalarUDF::from(SortKey::new(&job.layout)).call(values).alias(&name)],
                vec![range_id(0, ident(&name)), ident(name)],
            )
        }
    };
    let located = LogicalPlanBuilder::new(scan).project(own().chain(first))?.project(own().chain(second))?.build()?;
    node(job, Step::Repartition(ids), located, None)
}

fn node(job: &Arc<Job>, step: Step, input: LogicalPlan, schema: Option<SchemaRef>) -> Result<LogicalPlan> {
    let schema = schema.map(DFSchema::try_from).transpose()?.map_or_else(|| input.schema().clone(), Arc::new);
    Ok(LogicalPlan::Extension(Extension { node: Arc::new(Node { job: job.clone(), step, input, schema }) }))
}

impl Step {
    /// What EXPLAIN says after the step's name.
    pub(super) fn describe(&self, job: &Job) -> String {
        match self {
            Self::Commit => format!(
                "table={}, operation=replace, branch={}, groups={}, files={}",
                job.table.name(),
                job.settings.branch,
                job.groups.len(),
                job.chosen().count()
            ),
            Self::WriteFiles(_) => {
                format!("{}, target={}", job.layout, format_size(job.settings.rules.target_file_size))
            }
            Self::Repartition(ids) => format!("by range of {}", ids.join(", ")),
        }
    }
}

impl Node {
    fn identity(&self) -> (*const Job, &str, &LogicalPlan) {
        (Arc::as_ptr(&self.job), UserDefinedLogicalNodeCore::name(self), &self.input)
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Node {}

impl PartialOrd for Node {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.identity().partial_cmp(&other.identity())
    }
}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl UserDefinedLogicalNodeCore for Node {
    fn name(&self) -> &str {
        match self.step {
            Step::Commit => "Commit",
            Step::WriteFiles(_) => "WriteFiles",
            Step::Repartition(_) => "Repartition",
        }
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", UserDefinedLogicalNodeCore::name(self), self.step.describe(&self.job))
    }

    fn with_exprs_and_inputs(
        &self,
        _exprs: Vec<Expr>,
        mut inputs: Vec<LogicalPlan>,
    ) -> datafusion::error::Result<Self> {
        let Some(input) = inputs.pop() else { return internal_err!("a step of OPTIMIZE has no input") };
        Ok(Self { job: self.job.clone(), step: self.step.clone(), input, schema: self.schema.clone() })
    }
}

/// Some files, read whole.
#[derive(Debug)]
struct ChosenFiles(ScanExec);

#[async_trait]
impl TableProvider for ChosenFiles {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        if projection.is_some() || limit.is_some() {
            return internal_err!("a rewrite reads every row and column");
        }
        Ok(Arc::new(self.0.clone()))
    }
}
