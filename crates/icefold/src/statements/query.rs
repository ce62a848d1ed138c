//! DataFusion's own statements, with names that match whatever their case.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::config::Dialect;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::DataFusionError;
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::{DdlStatement, Filter, LogicalPlan, LogicalPlanBuilder, Partitioning, Repartition};
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, DFParserBuilder, Statement};
use icefold_sql::{IcefoldDialect, MAX_NESTING, ParseError};
use icefold_table::{bail, error};
use sqlparser::ast;

use super::{Scope, delete, dml_stand_in, insert, overwrite, spelling};
use crate::catalog::IcebergProvider;
use crate::error::{Failure, Result};
use crate::null_logic::with_exact_nulls;
use crate::session::Extension;
use crate::sources;

pub(super) async fn run(scope: &Scope<'_>, sql: &str, options: SQLOptions) -> Result<DataFrame> {
    let statement = delete::for_truncate(scope, parse(scope, sql)?).await?;
    if Extension::in_config(scope.state.config()).is_fenced {
        check_within_fence(&statement)?;
    }
    let (inner, explain) = match &statement {
        Statement::Explain(explain) => (&*explain.statement, Some(explain)),
        other => (other, None),
    };
    if matches!(inner, Statement::Statement(inner) if matches!(**inner, ast::Statement::Merge(_))) {
        bail!(Unsupported, "MERGE is not supported; use INSERT OVERWRITE, or CALL system.apply_changes");
    }
    if let Statement::Statement(inner) = inner
        && let ast::Statement::Delete(delete) = &**inner
        && let Some(frame) = delete::run(scope, delete).await?
    {
        options.verify_plan(&dml_stand_in()?)?;
        return Ok(match explain {
            Some(explain) => frame.explain(explain.verbose, explain.analyze)?,
            None => frame,
        });
    }
    let is_overwrite = |own: &&Statement| matches!(own, Statement::Statement(own) if matches!(&**own, ast::Statement::Insert(insert) if insert.overwrite));
    let overwrite = Some(&statement).filter(is_overwrite).cloned();
    let (plan, _) = plan(scope, statement).await?;
    options.verify_plan(&plan)?;
    // It would be held outside the memory limit, and be gone with the connection.
    if matches!(plan, LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(_)))
        && Extension::in_config(scope.state.config()).is_fenced
    {
        bail!(Denied, "a table in memory is not allowed over the network; write CREATE TABLE name AS SELECT ...");
    }
    if let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(external)) = &plan
        && (!scope.ctx.table_exist(external.name.clone())? || (external.or_replace && !external.if_not_exists))
        && let Some(provider) = sources::external_table(&scope.state, external).await?
    {
        if scope.ctx.table_exist(external.name.clone())? {
            scope.ctx.deregister_table(external.name.clone())?;
        }
        scope.ctx.register_table(external.name.clone(), provider)?;
        return Ok(DataFrame::new(scope.ctx.state(), LogicalPlanBuilder::empty(false).build()?));
    }
    if let Some(statement) = overwrite
        && let Some(frame) = overwrite::with_restarts(scope, statement, &plan)?
    {
        return Ok(frame);
    }
    match Extension::in_config(scope.state.config()).cluster().filter(|_| is_query(&plan)) {
        Some(cluster) => Ok(DataFrame::new(cluster.for_queries(scope.ctx.state()).await?, plan)),
        None => Ok(scope.ctx.execute_logical_plan(plan).await?),
    }
}

/// DataFusion reaches files by itself for these, and a setting could move or lift the limits of every session.
fn check_within_fence(statement: &Statement) -> Result<()> {
    let is_harmless = |name: &ast::ObjectName| {
        let name = spelling::name_of(name).0.join(".").to_lowercase();
        let kinds = ["datafusion.explain.", "datafusion.optimizer.", "datafusion.format."];
        ["timezone", "time.zone", "datafusion.execution.time_zone"].contains(&&*name)
            || kinds.iter().any(|kind| name.starts_with(kind))
    };
    let refused = match statement {
        Statement::Explain(explain) => return check_within_fence(&explain.statement),
        Statement::CreateExternalTable(_) => "CREATE EXTERNAL TABLE",
        Statement::CopyTo(_) => "COPY",
        Statement::Reset(_) => "RESET",
        Statement::Statement(statement) => match &**statement {
            ast::Statement::Set(ast::Set::SingleAssignment { variable, .. }) if is_harmless(variable) => return Ok(()),
            ast::Statement::Set(_) => "this SET",
            ast::Statement::Prepare { .. } => "PREPARE",
            _ => return Ok(()),
        },
    };
    bail!(Denied, "{refused} is not allowed over the network; use the icefold command on the server")
}

/// Whether the plan changes no table and no setting.
fn is_query(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Explain(explain) => is_query(&explain.plan),
        LogicalPlan::Analyze(analyze) => is_query(&analyze.input),
        _ => !matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) | LogicalPlan::Statement(_)),
    }
}

/// Whether `sql`, which our parser rejects, is DataFusion's syntax for a table of the host's.
pub(super) fn is_hosts(scope: &Scope<'_>, sql: &str) -> bool {
    let resolver = scope.resolver();
    let Ok(parsed) = scope.state.sql_to_statement(sql, &scope.state.config().options().sql_parser.dialect) else {
        return false;
    };
    match parsed {
        Statement::Statement(statement) => match *statement {
            ast::Statement::CreateTable(table) => {
                let parts = spelling::name_of(&table.name).0;
                let namespace = &parts[..parts.len().saturating_sub(1)];
                resolver.is_hosts_namespace(namespace) || resolver.namespace(namespace, true).is_none()
            }
            ast::Statement::OptimizeTable { .. } | ast::Statement::AlterTable(_) | ast::Statement::Explain { .. } => {
                false
            }
            _ => resolver.current_catalog().is_none(),
        },
        _ => false,
    }
}

pub(super) fn parse(scope: &Scope<'_>, sql: &str) -> Result<Statement> {
    let dialect = &scope.state.config().options().sql_parser.dialect;
    if *dialect != Dialect::Generic {
        return Ok(scope.state.sql_to_statement(sql, dialect)?);
    }
    let parsed = DFParserBuilder::new(icefold_sql::tokenize(sql)?)
        .with_dialect(&IcefoldDialect)
        .with_recursion_limit(MAX_NESTING)
        .build();
    let mut statements =
        parsed.and_then(|mut parser| parser.parse_statements()).map_err(|error| match error.find_root() {
            DataFusionError::SQL(cause, _) => Failure::from(ParseError::from_parser(cause, sql)),
            _ => Failure(error),
        })?;
    let only = statements.pop_front().filter(|_| statements.is_empty());
    Ok(only.ok_or_else(|| error!(Invalid, "give exactly one statement at a time"))?)
}

/// A query of our own, for parts of the user's to be put into.
pub(super) fn template(sql: &'static str) -> Result<Box<ast::Query>> {
    let parsed = sqlparser::parser::Parser::new(&IcefoldDialect).try_with_sql(sql).and_then(|mut p| p.parse_query());
    Ok(parsed.map_err(|cause| error!(Internal, "{cause}"))?)
}

/// The statement's plan, and whether it asks for its rows to be distributed at random.
pub(super) async fn plan(scope: &Scope<'_>, mut statement: Statement) -> Result<(LogicalPlan, bool)> {
    let mut inner = &mut statement;
    while let Statement::Explain(explain) = inner {
        inner = &mut explain.statement;
    }
    let with_sources = match inner {
        Statement::Statement(statement) => sources::open_in(&scope.state, statement, scope.may_read_files).await?,
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => {
            sources::open_in_query(&scope.state, query, scope.may_read_files).await?
        }
        _ => None,
    };
    let with_sources = with_sources.map(|state| Scope { state, ..*scope });
    let scope = with_sources.as_ref().unwrap_or(scope);
    let (mut partition, mut state) = (Vec::new(), None);
    let quoted = match inner {
        Statement::Statement(statement) => {
            // Every view lasts as long as the session, and DataFusion rejects the word.
            if let ast::Statement::CreateView(view) = &mut **statement {
                view.temporary = false;
            }
            if let ast::Statement::Insert(insert) = &mut **statement {
                insert::check_partition_values(insert)?;
            }
            let quoted = spelling::make_exact(scope, &mut **statement).await?;
            if let ast::Statement::Insert(insert) = &mut **statement {
                partition = insert::take_partition_clause(scope, insert).await?;
                state = insert::plan_inner_values_apart(scope, insert).await?;
            }
            quoted
        }
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => spelling::make_exact(scope, &mut **query).await?,
            CopyToSource::Relation(_) => Vec::new(),
        },
        _ => Vec::new(),
    };
    let plan = state
        .as_ref()
        .unwrap_or(&scope.state)
        .statement_to_plan(statement)
        .await
        .map_err(|error| with_hint(error, &quoted))?;

    // DataFusion cannot run DISTRIBUTE BY. Our writer gathers each partition's rows by itself, and can shuffle.
    let mut shuffles = false;
    let plan = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Repartition(Repartition { input, partitioning_scheme: Partitioning::DistributeBy(keys) }) => {
            shuffles |= keys.iter().any(|key| key.is_volatile());
            Ok(Transformed::yes(Arc::unwrap_or_clone(input)))
        }
        LogicalPlan::Filter(filter) => Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(
            with_exact_nulls(filter.predicate)?,
            filter.input,
        )?))),
        LogicalPlan::Dml(mut insert) if shuffles || !partition.is_empty() => {
            if let Some(table) =
                (source_as_provider(&insert.target)?.as_ref() as &dyn Any).downcast_ref::<IcebergProvider>()
            {
                let mut table = table.clone();
                (table.shuffles, table.partition) = (shuffles, partition.clone());
                insert.target = provider_as_source(Arc::new(table));
            }
            Ok(Transformed::yes(LogicalPlan::Dml(insert)))
        }
        other => Ok(Transformed::no(other)),
    })?;
    Ok((plan.data, shuffles))
}

/// Spark reads text in double quotes as a string, so that is what an unknown name in them most likely is.
fn with_hint(error: DataFusionError, quoted: &[String]) -> Failure {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else { return Failure(error) };
    let datafusion::common::SchemaError::FieldNotFound { field, valid_fields } = &**cause else {
        return Failure(error);
    };
    let name = &field.name;
    if quoted.contains(name) {
        return error!(
            NotFound,
            "there is no column \"{name}\"; double quotes are for names, so write a string in single quotes: '{name}'"
        )
        .into();
    }
    let hint = icefold_table::names::suggestion(
        name,
        valid_fields.iter().map(|valid| &valid.name).filter(|valid| *valid != name),
    );
    error!(NotFound, "there is no column {}{hint}", field.flat_name()).into()
}
