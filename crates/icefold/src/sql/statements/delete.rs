//! `DELETE FROM`, planned as the query that finds its rows.

use datafusion::sql::parser::Statement;
use icefold_base::bail;
use sqlparser::ast::{self, Delete, FromTable, SetExpr, TableFactor};

use super::template::template;
use super::{Handled, Scope, planning};
use crate::expressions::names::name_of;
use crate::operations::delete::{self, Query};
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

pub(super) async fn run(scope: &Scope<'_>, statement: &Delete, sql: &str) -> Handled {
    let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &statement.from;
    let Some(TableFactor::Table { name, .. }) = from.first().map(|first| &first.relation) else { return Ok(None) };
    if scope.resolver().part(&name_of(name)).await?.is_none() {
        return Ok(None);
    }
    let Delete { tables, using, returning, order_by, limit, output, .. } = statement;
    let has_more =
        !tables.is_empty() || using.is_some() || returning.is_some() || !order_by.is_empty() || limit.is_some();
    if has_more || output.is_some() || from.len() > 1 || !from[0].joins.is_empty() {
        bail!(Unsupported, "DELETE takes one table and a WHERE, which may have subqueries, and no other clause");
    }
    let mut select = template("SELECT 1")?;
    if let SetExpr::Select(select) = &mut *select.body {
        (select.from, select.selection) = (from.clone(), statement.selection.clone());
    }
    let planned =
        planning::plan(scope, Statement::Statement(ast::Statement::Query(select).into())).await?.with_text(sql);
    planned.check_unambiguous(scope, "DELETE")?;
    delete::plan(&scope.adapted(), Query::of(&planned.plan)?).map(Some)
}
