//! `DELETE`, `UPDATE` and `MERGE`: takes them apart into a target, a source and clauses.

use std::sync::Arc;

use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use icefold_base::bail;
use icefold_table::properties::Verb;
use sqlparser::ast::{
    self, AssignmentTarget, Delete, FromTable, Ident, Merge, MergeAction, MergeClause, MergeClauseKind,
    MergeInsertKind, SetExpr, TableAlias, TableFactor, TableWithJoins, Update, With,
};

use super::clauses::{self, Values, Written, WrittenClause};
use super::template::template;
use super::{Handled, Scope, planning};
use crate::expressions::names::name_of;
use crate::operations::rows::statement::Action;
use crate::operations::rows::{self, Replan};
use crate::session::beside;
use crate::session::error::Result;

/// `TRUNCATE TABLE` of an Iceberg table as the DELETE that it is, and any other statement as it stands.
pub(super) async fn for_truncate(scope: &Scope<'_>, statement: Statement) -> Result<Statement> {
    if let Statement::Statement(inner) = &statement
        && let ast::Statement::Truncate(ast::Truncate { table_names, partitions, .. }) = &**inner
        && let [only] = &table_names[..]
        && scope.resolver().part(&name_of(&only.name)).await?.is_some()
    {
        if partitions.is_some() {
            bail!(Unsupported, "TRUNCATE takes no PARTITION; use DELETE with a WHERE");
        }
        return planning::parse(scope, &format!("DELETE FROM {}", name_of(&only.name)));
    }
    Ok(statement)
}

/// `WITH ... INSERT` as `INSERT ... WITH`, which DataFusion plans. Any other statement stays as it is.
pub(super) fn move_with_into_insert(statement: &mut ast::Statement) -> Result<()> {
    let ast::Statement::Query(query) = statement else { return Ok(()) };
    let SetExpr::Insert(ast::Statement::Insert(insert)) = &*query.body else { return Ok(()) };
    let mut insert = insert.clone();
    if let Some(source) = &mut insert.source {
        if source.with.is_some() {
            let inner = std::mem::replace(source, template("SELECT 1")?);
            *source.body = SetExpr::Query(inner);
        }
        source.with = query.with.take();
    }
    *statement = ast::Statement::Insert(insert);
    Ok(())
}

/// The statement, and the WITH before it.
fn without_with(statement: &ast::Statement) -> (&ast::Statement, Option<&With>) {
    match statement {
        ast::Statement::Query(query)
            if let SetExpr::Delete(inner) | SetExpr::Update(inner) | SetExpr::Merge(inner) = &*query.body =>
        {
            (inner, query.with.as_ref())
        }
        other => (other, None),
    }
}

/// Whether `statement` changes rows of an Iceberg table where they are.
pub(super) async fn concerns(scope: &Scope<'_>, statement: &ast::Statement) -> Result<bool> {
    let target = match without_with(statement).0 {
        ast::Statement::Delete(Delete {
            from: FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from),
            ..
        }) => from.first().map(|first| &first.relation),
        ast::Statement::Update(update) => Some(&update.table.relation),
        ast::Statement::Merge(merge) => Some(&merge.table),
        _ => None,
    };
    let Some(TableFactor::Table { name, .. }) = target else { return Ok(false) };
    let (resolver, name) = (scope.resolver(), name_of(name));
    if resolver.part(&name).await?.is_some() {
        return Ok(true);
    }
    // DataFusion has no MERGE of its own, and would not say what is wrong with the name.
    if matches!(without_with(statement).0, ast::Statement::Merge(_)) {
        resolver.iceberg_table(&name).await?;
    }
    Ok(false)
}

pub(super) async fn run(scope: &Scope<'_>, statement: &ast::Statement, sql: &str) -> Handled {
    let (statement, with) = without_with(statement);
    let (with, sql) = (with.cloned(), sql.to_owned());
    let written = Arc::new(match statement {
        ast::Statement::Delete(own) => delete(own, with, sql)?,
        ast::Statement::Update(own) => update(own, with, sql)?,
        ast::Statement::Merge(own) => merge(own, with, sql)?,
        _ => return Ok(None),
    });
    let planned = clauses::plan(scope, &written).await?;
    let (ctx, may_read_files, choice) =
        (SessionContext::new_with_state(scope.ctx.state()), scope.may_read_files, scope.choice);
    let replan: Replan = Arc::new(move || {
        let (ctx, written) = (ctx.clone(), written.clone());
        Box::pin(async move {
            clauses::plan(&Scope { ctx: &ctx, state: beside::state(&ctx), may_read_files, choice }, &written).await
        })
    });
    rows::plan(planned, replan).map(Some)
}

fn delete(statement: &Delete, with: Option<With>, sql: String) -> Result<Written> {
    let Delete { tables, using, returning, order_by, limit, output, from, selection, .. } = statement;
    let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = from;
    let has_more =
        !tables.is_empty() || using.is_some() || returning.is_some() || !order_by.is_empty() || limit.is_some();
    match &from[..] {
        [TableWithJoins { relation, joins }] if joins.is_empty() && !has_more && output.is_none() => {
            let only = WrittenClause {
                condition: selection.clone(),
                action: Action::Delete,
                values: Values::Named(Vec::new()),
            };
            Ok(Written { unmatched_by_source: vec![only], ..Written::new(Verb::Delete, relation, with, sql) })
        }
        _ => bail!(Unsupported, "DELETE takes one table and a WHERE, which may have subqueries, and no other clause"),
    }
}

fn update(statement: &Update, with: Option<With>, sql: String) -> Result<Written> {
    let Update { table, assignments, from, selection, returning, output, or, order_by, limit, .. } = statement;
    if from.is_some() || !table.joins.is_empty() {
        bail!(Unsupported, "UPDATE with FROM or JOIN is not supported; use MERGE INTO, or a subquery");
    }
    if returning.is_some() || output.is_some() || or.is_some() || !order_by.is_empty() || limit.is_some() {
        bail!(Unsupported, "UPDATE takes one table, SET and a WHERE, which may have subqueries, and no other clause");
    }
    let only = WrittenClause { condition: selection.clone(), action: Action::Update, values: set(assignments)? };
    Ok(Written { unmatched_by_source: vec![only], ..Written::new(Verb::Update, &table.relation, with, sql) })
}

fn set(assignments: &[ast::Assignment]) -> Result<Values> {
    let named = |own: &ast::Assignment| match &own.target {
        _ if icefold_sql::sets_all(own) => bail!(Invalid, "SET * sets every column, and so stands alone"),
        AssignmentTarget::ColumnName(name) => Ok((name_of(name), own.value.clone())),
        AssignmentTarget::Tuple(_) => {
            bail!(Unsupported, "SET {} is not supported; set each column by itself", own.target)
        }
    };
    match assignments {
        [only] if icefold_sql::sets_all(only) => Ok(Values::OfSource),
        _ => Ok(Values::Named(assignments.iter().map(named).collect::<Result<_>>()?)),
    }
}

fn merge(statement: &Merge, with: Option<With>, sql: String) -> Result<Written> {
    if statement.output.is_some() || statement.clauses.is_empty() {
        bail!(Invalid, "MERGE takes one WHEN clause or more, and nothing after them");
    }
    let mut source = statement.source.clone();
    // The source's columns are known by its name in several queries.
    match &mut source {
        TableFactor::Table { args: None, name, .. }
            if name.0.iter().all(|own| own.as_ident().is_none_or(|own| !own.value.contains(['/', '.']))) => {}
        TableFactor::Table { alias, .. } | TableFactor::Derived { alias, lateral: false, .. } => {
            alias.get_or_insert(TableAlias {
                explicit: true,
                name: Ident::new("__source"),
                columns: Vec::new(),
                at: None,
            });
        }
        _ => bail!(Unsupported, "the source of a MERGE is a table, or a query in parentheses"),
    }
    let mut written = Written::new(Verb::Merge, &statement.table, with, sql);
    written.source = Some((source, (*statement.on).clone()));
    for MergeClause { clause_kind, predicate, action, .. } in &statement.clauses {
        let (action, values) = match action {
            MergeAction::Delete { .. } => (Action::Delete, Values::Named(Vec::new())),
            MergeAction::Update(own) if own.update_predicate.is_none() && own.delete_predicate.is_none() => {
                (Action::Update, set(&own.assignments)?)
            }
            MergeAction::Insert(own) if own.insert_predicate.is_none() => (Action::Insert, inserted(own)?),
            _ => bail!(Unsupported, "a WHERE after an action is not supported; write WHEN ... AND condition THEN"),
        };
        let clauses = match (clause_kind, action, &values) {
            (MergeClauseKind::NotMatchedBySource, _, Values::OfSource) => {
                bail!(Invalid, "WHEN NOT MATCHED BY SOURCE has no row of the source for * to take values from")
            }
            (MergeClauseKind::Matched, Action::Delete | Action::Update, _) => &mut written.matched,
            (MergeClauseKind::NotMatchedBySource, Action::Delete | Action::Update, _) => {
                &mut written.unmatched_by_source
            }
            (MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget, Action::Insert, _) => {
                &mut written.unmatched_by_target
            }
            _ => bail!(Invalid, "WHEN {clause_kind} does not take this action"),
        };
        if clauses.last().is_some_and(|earlier| earlier.condition.is_none()) {
            bail!(
                Invalid,
                "only the last WHEN {clause_kind} may be without a condition, since no row would reach the next"
            );
        }
        clauses.push(WrittenClause { condition: predicate.clone(), action, values });
    }
    Ok(written)
}

fn inserted(insert: &ast::MergeInsertExpr) -> Result<Values> {
    Ok(match &insert.kind {
        MergeInsertKind::Row if insert.columns.is_empty() => Values::OfSource,
        MergeInsertKind::Values(own) if let [row] = &own.rows[..] => match insert.columns.len() {
            0 => Values::InOrder(row.to_vec()),
            count if count == row.len() => {
                Values::Named(insert.columns.iter().map(name_of).zip(row.iter().cloned()).collect())
            }
            count => bail!(Invalid, "INSERT names {count} columns, and has {} values", row.len()),
        },
        _ => bail!(Invalid, "write INSERT *, or INSERT (columns) VALUES (values) with one row"),
    })
}
