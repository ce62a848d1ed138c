//! `OPTIMIZE`: from a request to a job, from a job to a plan, and from a plan to a commit.

mod builder;
mod codec;
mod driver;
mod fingerprints;
mod for_delete;
mod group;
mod job;
mod logical;
mod notes;
mod on_cluster;
pub mod options;
mod physical;
mod prediction;
mod recipe;
mod result;
mod round;
mod rounds;
mod settings;
mod task;
mod task_spec;
mod work;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

pub use builder::RewriteDataFiles;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;
pub(crate) use for_delete::{Found, rewrite_without};
use icefold_sql::ast::{Name, Optimize, Options, Strategy};
use icefold_table::Table;
use icefold_table::partition::Partition;
pub use result::RewriteResult;
pub(crate) use settings::{Settings, check_option_name};
pub(crate) use task::run_task;

use self::job::Job;
use crate::expressions::filter::Filter;
use crate::session::error::Result;
use crate::tables::catalog::Resolver;

/// An OPTIMIZE as it was asked for: in SQL, through the builder, or by another statement.
#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub(crate) table: Name,
    pub(crate) full: bool,
    pub(crate) filters: Vec<Filter>,
    /// A sort without columns is by the table's own order.
    pub(crate) strategy: Option<Strategy>,
    pub(crate) options: Options,
    pub(crate) choice: Choice,
    /// If given, files of other partitions are left alone.
    pub(crate) partitions: Option<Arc<BTreeSet<Partition>>>,
}

/// By what rules files are chosen.
#[derive(Debug, Clone)]
pub(crate) enum Choice {
    /// Those that gain, by their size, deletes and overlap.
    ByGain,
    /// By size and deletes alone, whatever the strategy.
    AsSpark,
    /// Those at these paths.
    Only(Arc<HashSet<Arc<str>>>),
}

impl Request {
    pub(crate) fn new(table: Name) -> Self {
        let (filters, strategy, options, partitions) = Default::default();
        Self { table, full: false, filters, strategy, options, choice: Choice::ByGain, partitions }
    }
}

impl From<Optimize> for Request {
    fn from(Optimize { table, full, filter, strategy, options }: Optimize) -> Self {
        let filters = filter.into_iter().map(|filter| Filter::Sql(filter.into(), None)).collect();
        Self { full, filters, strategy, options, ..Self::new(table) }
    }
}

/// Chooses the files, and writes nothing.
async fn prepare(host: SessionState, request: Request) -> Result<Arc<Job>> {
    let table = Resolver::new(&host).iceberg_table(&request.table).await?;
    job_for(host, table, request).await
}

pub(crate) async fn execute(host: SessionState, request: Request) -> Result<RewriteResult> {
    let table = Resolver::new(&host).iceberg_table(&request.table).await?;
    execute_on(host, table, request).await
}

/// As [`execute`], whatever table the request names.
pub(crate) async fn execute_on(host: SessionState, table: Table, request: Request) -> Result<RewriteResult> {
    let job = job_for(host, table, request).await?;
    let child = logical::for_groups(&job.recipe).await?;
    driver::run(job, child).await
}

async fn job_for(host: SessionState, table: Table, request: Request) -> Result<Arc<Job>> {
    Ok(Arc::new(Job::plan(private_state(host), table, request, Arc::default()).await?))
}

/// A host's planner consults only its own extension planners. Nor is there anything for an optimizer to do here.
fn private_state(host: SessionState) -> Arc<SessionState> {
    let state = SessionStateBuilder::new_from_existing(host)
        .with_query_planner(Arc::new(physical::Planner))
        .with_optimizer_rules(Vec::new())
        .with_physical_optimizer_rules(Vec::new())
        .build();
    Arc::new(state)
}

/// The statement as a frame, which rewrites the table when it is executed.
pub(crate) async fn plan(host: SessionState, request: Request) -> Result<DataFrame> {
    let job = prepare(host, request).await?;
    let plan: LogicalPlan = logical::commit(&job)?;
    Ok(DataFrame::new((*job.state).clone(), plan))
}
