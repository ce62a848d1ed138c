//! Sends each statement to its module, or on to DataFusion.

mod alter_table;
mod clauses;
mod create_table;
mod describe;
mod drop_table;
mod insert;
mod namespaces;
mod overwrite;
mod planning;
mod prepared;
mod query;
mod rename_table;
mod replace_table;
mod rows;
mod set;
mod spelling;
mod summaries;
mod template;
mod time_travel;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::common::{DFSchema, TableReference};
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::{self as logical, DdlStatement, DmlStatement, LogicalPlan, LogicalPlanBuilder, WriteOp};
use datafusion::prelude::{DataFrame, SessionContext};
use icefold_sql::ast::Optimize;
use icefold_sql::{Dialect, DialectChoice, Statement};
pub(crate) use set::spark as set_spark;

use super::procedures;
use crate::operations::health;
use crate::rewrite;
use crate::session::error::Result;
use crate::session::{Extension, beside};
use crate::tables::catalog::Resolver;

/// What a statement runs in.
struct Scope<'a> {
    ctx: &'a SessionContext,
    state: SessionState,
    /// A session that may not run `CREATE EXTERNAL TABLE` must not read files another way, unless it is fenced in.
    may_read_files: bool,
    choice: DialectChoice,
}

/// `None` if the statement is about something of the host's, and so is DataFusion's to run.
type Handled = Result<Option<DataFrame>>;

/// Parses a statement as `choice` has it, which then becomes the choice for the next. Nothing is run or loaded.
pub(crate) fn check(ctx: &SessionContext, sql: &str, choice: &mut DialectChoice) -> Result<()> {
    let scope = Scope { ctx, state: beside::state(ctx), may_read_files: false, choice: *choice };
    let statement = scope.parse(sql)?;
    *choice = choice.after(&statement);
    match &statement {
        Statement::Call(call) => procedures::check(&scope.state, call),
        Statement::Optimize(optimize) | Statement::Explain { optimize, .. } => {
            Ok(optimize.options.iter().try_for_each(|option| rewrite::check_option_name(&option.0))?)
        }
        Statement::Other => planning::parse(&scope, sql).map(drop),
        _ => Ok(()),
    }
}

pub(crate) async fn run(ctx: &SessionContext, sql: &str, options: SQLOptions) -> Result<DataFrame> {
    let may_read_files = Extension::of(ctx).is_fenced || options.verify_plan(&ddl_stand_in()).is_ok();
    let choice = *Extension::of(ctx).dialect.lock();
    let scope = Scope { ctx, state: beside::state(ctx), may_read_files, choice };
    let statement = scope.parse(sql)?;
    if let Some(stand_in) = stand_in(&statement)? {
        options.verify_plan(&stand_in)?;
    }
    let handled = match statement {
        Statement::Optimize(statement) => Some(scope.optimize(*statement).await?),
        Statement::OptimizeAll { tables, dry_run } => Some(procedures::optimize_all(&scope.state, tables, dry_run)?),
        Statement::VacuumAll { tables, retain_ms, dry_run } => {
            Some(procedures::vacuum_all(&scope.state, tables, retain_ms, dry_run)?)
        }
        Statement::Explain { analyze, verbose, optimize } => {
            Some(scope.optimize(*optimize).await?.explain(verbose, analyze)?)
        }
        Statement::Call(call) => Some(procedures::call(&scope.state, call)?),
        Statement::Vacuum { name, retain_ms, dry_run } => {
            Some(procedures::vacuum(&scope.state, name, retain_ms, dry_run)?)
        }
        Statement::Reorg { name, filter } => Some(procedures::reorg(&scope.state, name, filter)?),
        Statement::Analyze { name, columns } => Some(procedures::analyze(&scope.state, name, columns)?),
        Statement::RenameTable { name, to } => rename_table::run(&scope, &name, &to).await?,
        Statement::CreateTable(statement) => Box::pin(create_table::run(&scope, *statement, sql)).await?,
        Statement::AlterTable { name, change } => alter_table::run(&scope, &name, change).await?,
        Statement::DropTable { name, if_exists, purge } => drop_table::run(&scope, &name, if_exists, purge).await?,
        Statement::CreateNamespace { name, if_not_exists, says_namespace } => {
            namespaces::create(&scope, &name, if_not_exists, says_namespace).await?
        }
        Statement::DropNamespace { name, if_exists, cascade } => {
            namespaces::drop(&scope, &name, if_exists, cascade).await?
        }
        Statement::Use(name) => namespaces::switch_to(&scope, &name).await?,
        Statement::ShowNamespaces { catalog, like } => namespaces::show(&scope, catalog, like).await?,
        Statement::ShowTables { namespace, like } => namespaces::show_tables(&scope, namespace, like).await?,
        Statement::ShowCreateTable(name) => describe::show_create(&scope, &name).await?,
        Statement::ShowProperties { name, key } => describe::properties(&scope, &name, key).await?,
        Statement::Refresh(name) => {
            // Every statement sees the latest version anyway.
            scope.resolver().iceberg_table(&name).await?;
            scope.done()?
        }
        Statement::Describe(name) => describe::columns(&scope, &name).await?,
        Statement::DescribeHistory { name, limit } => summaries::history(&scope, &name, limit).await?,
        Statement::DescribeDetail(name) => summaries::detail(&scope, &name).await?,
        Statement::ShowPartitions(name) => summaries::partitions(&scope, &name).await?,
        Statement::SetTimeZone(zone) => set::time_zone(ctx, &zone).await.and_then(|()| scope.done())?,
        Statement::SetDialect(dialect) => {
            set::dialect(ctx, dialect);
            scope.done()?
        }
        Statement::SetSpark { key, value } => set::spark(ctx, &key, &value).await.and_then(|()| scope.done())?,
        Statement::ResetSpark(key) => set::reset_spark(ctx, &key).await.and_then(|()| scope.done())?,
        Statement::Other => None,
    };
    match handled {
        Some(frame) => Ok(frame),
        None => Box::pin(query::run(&scope, sql, options)).await,
    }
}

/// A DataFusion plan of the same kind as a statement that writes, since `SQLOptions` judges only plans of its own.
fn stand_in(statement: &Statement) -> Result<Option<LogicalPlan>> {
    Ok(match statement {
        Statement::Optimize(_)
        | Statement::Explain { analyze: true, .. }
        | Statement::OptimizeAll { dry_run: false, .. }
        | Statement::VacuumAll { .. }
        | Statement::Call(_)
        | Statement::Reorg { .. }
        | Statement::Analyze { .. }
        | Statement::Vacuum { .. } => Some(dml_stand_in()?),
        Statement::CreateTable(_)
        | Statement::AlterTable { .. }
        | Statement::RenameTable { .. }
        | Statement::DropTable { .. }
        | Statement::CreateNamespace { .. }
        | Statement::DropNamespace { .. } => Some(ddl_stand_in()),
        Statement::Use(_)
        | Statement::SetTimeZone(_)
        | Statement::SetDialect(_)
        | Statement::SetSpark { .. }
        | Statement::ResetSpark(_) => Some(set::plan("", "")),
        Statement::Explain { .. } | Statement::ShowNamespaces { .. } | Statement::ShowTables { .. } => None,
        Statement::ShowProperties { .. } | Statement::Refresh(_) | Statement::OptimizeAll { .. } => None,
        Statement::DescribeHistory { .. } | Statement::DescribeDetail(_) | Statement::ShowPartitions(_) => None,
        Statement::ShowCreateTable(_) | Statement::Describe(_) | Statement::Other => None,
    })
}

fn ddl_stand_in() -> LogicalPlan {
    let (name, schema) = (TableReference::bare("table"), Arc::new(DFSchema::empty()));
    LogicalPlan::Ddl(DdlStatement::DropTable(logical::DropTable { name, if_exists: false, schema }))
}

fn dml_stand_in() -> Result<LogicalPlan> {
    let target = provider_as_source(Arc::new(EmptyTable::new(DFSchema::empty().inner().clone())));
    let input = Arc::new(LogicalPlanBuilder::empty(false).build()?);
    Ok(LogicalPlan::Dml(DmlStatement::new(TableReference::bare("table"), target, WriteOp::Update, input)))
}

impl Scope<'_> {
    fn parse(&self, sql: &str) -> Result<Statement> {
        match icefold_sql::parse(sql, self.dialect()) {
            Err(_) if query::is_hosts(self, sql) => Ok(Statement::Other),
            parsed => Ok(parsed?),
        }
    }

    async fn optimize(&self, statement: Optimize) -> Result<DataFrame> {
        rewrite::plan(self.state.clone(), health::narrow_to_due(&self.state, statement.into()).await?).await
    }

    fn resolver(&self) -> Resolver<'_> {
        Resolver::new(&self.state)
    }

    fn dialect(&self) -> Dialect {
        self.choice.dialect()
    }

    /// The session in which plans are made and run.
    fn adapted(&self) -> SessionState {
        icefold_expr::adapt(self.state.clone(), self.dialect())
    }

    /// The answer of a statement that has no result.
    fn done(&self) -> Handled {
        Ok(Some(DataFrame::new(self.ctx.state(), LogicalPlanBuilder::empty(false).build()?)))
    }

    fn rows(&self, columns: Vec<(&str, ArrayRef)>) -> Handled {
        Ok(Some(self.ctx.read_batch(RecordBatch::try_from_iter(columns)?)?))
    }
}

fn texts<T: Into<Option<String>>>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values.into_iter().map(Into::into)))
}
