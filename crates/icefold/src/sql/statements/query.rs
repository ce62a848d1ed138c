//! Runs DataFusion's own statements.

use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use icefold_base::bail;
use sqlparser::ast;

use super::{Scope, dml_stand_in, overwrite, planning, prepared, rows, set};
use crate::expressions::names::name_of;
use crate::session::Extension;
use crate::session::error::Result;
use crate::sql::sources;

pub(super) async fn run(scope: &Scope<'_>, sql: &str, options: SQLOptions) -> Result<DataFrame> {
    let mut statement = rows::for_truncate(scope, planning::parse(scope, sql)?).await?;
    if Extension::in_config(scope.state.config()).is_fenced {
        check_within_fence(&statement)?;
    }
    if prepared::concerns(scope, &statement) {
        options.verify_plan(&set::plan("", ""))?;
        match prepared::run(scope, statement, options).await? {
            Some(filled_in) => statement = filled_in,
            None => return Ok(DataFrame::new(scope.ctx.state(), LogicalPlanBuilder::empty(false).build()?)),
        }
    }
    let mut innermost = &mut statement;
    while let Statement::Explain(explain) = innermost {
        innermost = &mut explain.statement;
    }
    if let Statement::Statement(own) = innermost {
        rows::move_with_into_insert(own)?;
    }
    let (inner, explain) = match &statement {
        Statement::Explain(explain) => (&*explain.statement, Some(explain)),
        other => (other, None),
    };
    if let Statement::Statement(inner) = inner
        && rows::concerns(scope, inner).await?
        && let Some(frame) = Box::pin(rows::run(scope, inner, sql)).await?
    {
        options.verify_plan(&dml_stand_in()?)?;
        return Ok(match explain {
            Some(explain) => frame.explain(explain.verbose, explain.analyze)?,
            None => frame,
        });
    }
    let is_overwrite = |own: &&Statement| matches!(own, Statement::Statement(own) if matches!(&**own, ast::Statement::Insert(insert) if insert.overwrite));
    let (overwrites, overwrite) = (is_overwrite(&inner), Some(&statement).filter(is_overwrite).cloned());
    let is_temporary = matches!(inner, Statement::Statement(own) if matches!(&**own, ast::Statement::CreateView(view) if view.temporary));
    let planned = planning::plan(scope, statement).await?.with_text(sql);
    options.verify_plan(&planned.plan)?;
    if overwrites {
        planned.check_unambiguous(scope, "INSERT OVERWRITE")?;
    }
    let plan = planned.plan;
    // It would be held outside the memory limit, and be gone with the connection.
    if matches!(plan, LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(_)))
        && Extension::in_config(scope.state.config()).is_fenced
    {
        bail!(Denied, "a table in memory is not allowed over the network; write CREATE TABLE name AS SELECT ...");
    }
    // Tables and views are made and dropped through the catalogs as Icefold sees them. A host's provider of the same
    // name would take a view's name for a table's, and drop that.
    let catalogs = || SessionContext::new_with_state(scope.state.clone());
    if let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(external)) = &plan
        && (!catalogs().table_exist(external.name.clone())? || (external.or_replace && !external.if_not_exists))
        && let Some(provider) = sources::external_table(&scope.state, external).await?
    {
        if catalogs().table_exist(external.name.clone())? {
            catalogs().deregister_table(external.name.clone())?;
        }
        catalogs().register_table(external.name.clone(), provider)?;
        return Ok(DataFrame::new(scope.ctx.state(), LogicalPlanBuilder::empty(false).build()?));
    }
    if let Some(statement) = overwrite
        && let Some(frame) = overwrite::with_restarts(scope, statement, &plan)?
    {
        return Ok(frame);
    }
    let extension = Extension::in_config(scope.state.config());
    match (&plan, extension.cluster().filter(|_| is_query(&plan))) {
        (_, Some(cluster)) => {
            let state = cluster.for_queries(scope.state.clone()).await?;
            Ok(DataFrame::new(icefold_expr::adapt(state, scope.dialect()), plan))
        }
        (LogicalPlan::Ddl(DdlStatement::CreateView(view)), _) => {
            let name = view.name.table().to_lowercase();
            let note = format!(
                "view {} lasts only as long as this session; write CREATE TEMPORARY VIEW to say that you mean that",
                view.name.table()
            );
            let done = catalogs().execute_logical_plan(plan).await?;
            if !is_temporary {
                extension.notice(&note);
            }
            extension.views.lock().insert(name, planned.spelling);
            Ok(done)
        }
        // This session has the same catalogs.
        (LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(_)), _) => {
            Ok(SessionContext::new_with_state(scope.adapted()).execute_logical_plan(plan).await?)
        }
        // These change the session itself.
        (
            LogicalPlan::Ddl(DdlStatement::CreateFunction(_) | DdlStatement::DropFunction(_))
            | LogicalPlan::Statement(_),
            _,
        ) => Ok(scope.ctx.execute_logical_plan(plan).await?),
        (LogicalPlan::Ddl(_), _) => Ok(catalogs().execute_logical_plan(plan).await?),
        _ => Ok(DataFrame::new(scope.adapted(), plan)),
    }
}

/// DataFusion reaches files by itself for these, and a setting could move or lift the limits of every session.
fn check_within_fence(statement: &Statement) -> Result<()> {
    let is_harmless = |name: &ast::ObjectName| {
        let name = name_of(name).0.join(".").to_lowercase();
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
                let parts = name_of(&table.name).0;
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
