//! The logical plan of an OPTIMIZE.
//!
//! ```text
//! Commit                runs the plan below for each group of files, and commits
//!   WriteFiles          encodes the files, and emits a row for each
//!     BucketSort        cuts each bucket into files, and orders their rows
//!       Repartition     into buckets, by ranges of the range ids
//!         Projection    *, z_value(range_id(a), range_id(b))
//!           TableScan   the group's files, deletes applied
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
use icefold_base::size::format_size;
use icefold_curve::Curve;
use icefold_table::layout::Layout;
use icefold_table::scan::ScanPlan;
use icefold_table::schema::ColumnPath;

use super::job::Job;
use super::recipe::Recipe;
use super::{RewriteResult, work};
use crate::expressions::curve::{Position, RangeId, SortKey};
use crate::session::error::Result;
use crate::tables::exec::ScanExec;

#[derive(Debug, Clone)]
pub(super) enum Step {
    Commit(Arc<Job>),
    WriteFiles,
    /// By this column.
    BucketSort(String),
    /// By these range ids.
    Repartition(Vec<String>),
}

#[derive(Clone)]
pub(super) struct Node {
    pub(super) recipe: Arc<Recipe>,
    pub(super) step: Step,
    input: LogicalPlan,
    schema: DFSchemaRef,
}

/// The whole plan. Its scan shows the files of all groups together.
pub(super) fn commit(job: &Arc<Job>) -> Result<LogicalPlan> {
    let files = ScanPlan { tasks: job.chosen().cloned().collect(), counts: job.scan.counts.clone() };
    let input = write_files(&job.recipe, files)?;
    node(&job.recipe, Step::Commit(job.clone()), input, RewriteResult::default().to_batch()?.schema())
}

/// The physical plan below Commit, for those who show none.
pub(super) async fn for_groups(recipe: &Arc<Recipe>) -> Result<Arc<dyn ExecutionPlan>> {
    let plan = write_files(recipe, ScanPlan::default())?;
    // Straight to the planner: the plan is already in its final form.
    Ok(recipe.state.query_planner().create_physical_plan(&plan, &recipe.state).await?)
}

fn write_files(recipe: &Arc<Recipe>, files: ScanPlan) -> Result<LogicalPlan> {
    let name = TableReference::partial(recipe.table.name().namespace.as_str(), recipe.table.name().name.as_str());
    let source = provider_as_source(Arc::new(ChosenFiles(work::scan(recipe, files, None)?)));
    let rows = LogicalPlanBuilder::scan(name, source, None)?.build()?;
    let rows = if recipe.layout == Layout::Packed { rows } else { arrange(recipe, rows)? };
    node(recipe, Step::WriteFiles, rows, work::files_schema())
}

/// Adds each key's range id and then the position on the curve, or the sort key and then its range id. Then divides
/// the rows by the ids, and sorts them.
fn arrange(recipe: &Arc<Recipe>, scan: LogicalPlan) -> Result<LogicalPlan> {
    let mut prefix = "_".to_owned();
    while recipe.fields.iter().any(|field| field.name.starts_with(&prefix)) {
        prefix.push('_');
    }
    let own = || recipe.fields.iter().map(|field| ident(&field.name));
    let value =
        |column: &ColumnPath| column.names().skip(1).fold(ident(&recipe.fields[column.column()].name), get_field);
    let values: Vec<Expr> = recipe.layout.columns().into_iter().map(value).collect();
    let range_id = |key: usize, value: Expr| {
        ScalarUDF::from(RangeId::unbound()).call(vec![value]).alias(format!("{prefix}range_id_{key}"))
    };
    let ids: Vec<String> =
        (0..recipe.layout.curve().map_or(1, |_| values.len())).map(|key| format!("{prefix}range_id_{key}")).collect();
    let (first, second): (Vec<Expr>, Vec<Expr>) = match recipe.layout.curve() {
        Some(curve) => {
            let name = format!("{prefix}{}", if curve == Curve::Z { "z" } else { "hilbert" });
            let position = ScalarUDF::from(Position::new(curve))
                .call(ids.iter().take(recipe.layout.curve_keys()).map(ident).collect())
                .alias(name);
            (
                values.into_iter().enumerate().map(|(key, value)| range_id(key, value)).collect(),
                ids.iter().map(ident).chain([position]).collect(),
            )
        }
        None => {
            let name = format!("{prefix}sort_key");
            (
                vec![ScalarUDF::from(SortKey::new(&recipe.layout)).call(values).alias(&name)],
                vec![range_id(0, ident(&name)), ident(name)],
            )
        }
    };
    let located = LogicalPlanBuilder::new(scan).project(own().chain(first))?.project(own().chain(second))?.build()?;
    let order = located.schema().fields().last().map(|field| field.name().clone()).unwrap_or_default();
    let buckets = node(recipe, Step::Repartition(ids), located, work::buckets_schema())?;
    node(recipe, Step::BucketSort(order), buckets, work::buckets_schema())
}

fn node(recipe: &Arc<Recipe>, step: Step, input: LogicalPlan, schema: SchemaRef) -> Result<LogicalPlan> {
    let schema = Arc::new(DFSchema::try_from(schema)?);
    Ok(LogicalPlan::Extension(Extension { node: Arc::new(Node { recipe: recipe.clone(), step, input, schema }) }))
}

impl Node {
    /// What EXPLAIN says after the step's name.
    pub(super) fn details(&self) -> String {
        let Recipe { table, settings, layout, .. } = &*self.recipe;
        match &self.step {
            Step::Commit(job) => format!(
                "table={}, operation=replace, branch={}, groups={}, files={}",
                table.name(),
                settings.branch,
                job.groups.len(),
                job.chosen().count()
            ),
            Step::WriteFiles => format!("{layout}, target={}", format_size(settings.rules.target_file_size)),
            Step::BucketSort(order) => format!("by {order}"),
            Step::Repartition(ids) => format!("by range of {}", ids.join(", ")),
        }
    }

    fn identity(&self) -> (*const Recipe, &str, &LogicalPlan) {
        (Arc::as_ptr(&self.recipe), UserDefinedLogicalNodeCore::name(self), &self.input)
    }
}

/// DataFusion prints every node that it plans, in case of an error. The fields would list every file of the table.
impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(UserDefinedLogicalNodeCore::name(self))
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
            Step::Commit(_) => "Commit",
            Step::WriteFiles => "WriteFiles",
            Step::BucketSort(_) => "BucketSort",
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
        write!(f, "{}: {}", UserDefinedLogicalNodeCore::name(self), self.details())
    }

    fn with_exprs_and_inputs(
        &self,
        _exprs: Vec<Expr>,
        mut inputs: Vec<LogicalPlan>,
    ) -> datafusion::error::Result<Self> {
        let Some(input) = inputs.pop() else { return internal_err!("a step of OPTIMIZE has no input") };
        Ok(Self { recipe: self.recipe.clone(), step: self.step.clone(), input, schema: self.schema.clone() })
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
