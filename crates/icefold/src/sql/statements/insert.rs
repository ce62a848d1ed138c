//! The parts of an INSERT that DataFusion does not plan: its `PARTITION (...)` clause, and VALUES within its query.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use iceberg::spec::Transform;
use icefold_base::{bail, error};
use icefold_expr::converted;
use icefold_table::Value;
use icefold_table::partition::SpecField;
use icefold_table::schema::{ColumnPath, primitive_to_arrow};
use sqlparser::ast::{
    self, BinaryOperator, Expr, Ident, Insert, SelectItem, SetExpr, TableFactor, TableObject, Visit, Visitor,
};

use super::Scope;
use super::template::template;
use crate::expressions::constant;
use crate::expressions::names::name_of;
use crate::session::Extension;
use crate::session::error::Result;

/// Makes a string of each value in double quotes, before it can be taken for a name.
pub(super) fn check_partition_values(insert: &mut Insert) -> Result<()> {
    for item in insert.partitioned.iter_mut().flatten() {
        let Expr::BinaryOp { right, .. } = item else { continue };
        let Expr::Identifier(Ident { value, quote_style, .. }) = &**right else { continue };
        if *quote_style != Some('"') {
            bail!(Invalid, "a value in PARTITION must be a constant; write text in single quotes, as in '{value}'");
        }
        **right = Expr::value(ast::Value::SingleQuotedString(value.clone()));
    }
    Ok(())
}

/// Moves the clause's constants into the query, and returns them. The statement's names must be exact already.
pub(super) async fn take_partition_clause(
    scope: &Scope<'_>,
    insert: &mut Insert,
) -> Result<Vec<(SpecField, Option<Value>)>> {
    let (TableObject::TableName(name), Some(_)) = (&insert.table, &insert.partitioned) else { return Ok(Vec::new()) };
    let Some((_, table, _)) = scope.resolver().part(&name_of(name)).await? else { return Ok(Vec::new()) };
    let (spec, zone) =
        (table.spec(table.metadata().default_partition_spec_id())?, Extension::in_config(scope.state.config()).zone());
    let (mut values, mut constants) = (Vec::new(), Vec::new());
    for item in insert.partitioned.take().unwrap_or_default() {
        let (column, value) = match &item {
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => (&**left, Some(&**right)),
            other => (other, None),
        };
        let Expr::Identifier(column) = column else {
            bail!(Invalid, "write PARTITION (column = value), and not {item}")
        };
        let column = ColumnPath::by_name(table.fields(), &[&column.value])?;
        let field =
            spec.fields.iter().find(|field| (field.source_id, field.transform) == (column.id, Transform::Identity));
        let Some(field) = field else { bail!(Invalid, "{column} is not a partition column of table {}", table.name()) };
        let Some(value) = value else { continue };
        let typed = converted(&constant::value(&scope.state, value)?, &primitive_to_arrow(&column.kind, &zone), &zone);
        let typed =
            typed.map_err(|_| error!(Invalid, "{value} is no value for {column}, which is of type {}", column.kind))?;
        values.push((field.clone(), Value::from_array(&typed.to_array()?, 0)?));
        constants.push((column.to_string(), value.clone()));
    }

    let exact = |name: &str| ast::ObjectName::from(vec![Ident::with_quote('"', name)]);
    let Some(source) = insert.source.as_mut().filter(|_| !constants.is_empty()) else { return Ok(values) };
    if insert.columns.is_empty() {
        let given = table.fields().iter().filter(|field| constants.iter().all(|constant| constant.0 != field.name));
        insert.columns.extend(given.map(|field| exact(&field.name)));
    }
    // Plain VALUES stay plain, so that they take the columns' types and defaults.
    if let SetExpr::Values(given) = &mut *source.body {
        if let Some(row) = given.rows.iter().find(|row| row.len() != insert.columns.len()) {
            let (given, wanted) = (row.len(), insert.columns.len());
            bail!(Invalid, "a row has {given} values, and needs {wanted} beside those in PARTITION");
        }
        insert.columns.extend(constants.iter().map(|constant| exact(&constant.0)));
        given.rows.iter_mut().for_each(|row| row.extend(constants.iter().map(|constant| constant.1.clone())));
        return Ok(values);
    }
    let mut outer = template("SELECT * FROM (SELECT 1)")?;
    if let SetExpr::Select(select) = &mut *outer.body
        && let Some(TableFactor::Derived { subquery, .. }) = select.from.first_mut().map(|from| &mut from.relation)
    {
        std::mem::swap(subquery, source);
        for (place, (column, expr)) in constants.into_iter().enumerate() {
            insert.columns.push(exact(&column));
            select
                .projection
                .push(SelectItem::ExprWithAlias { expr, alias: Ident::new(format!("__partition_{place}")) });
        }
        *source = outer;
        return Ok(values);
    }
    bail!(Internal, "a query was not parsed as expected")
}

/// DataFusion holds any VALUES of an INSERT to the table's columns, even in a subquery. Such a query is planned by
/// itself and replaced by a function, which is added to `state`.
pub(super) async fn plan_inner_values_apart(
    scope: &Scope<'_>,
    state: &mut SessionState,
    insert: &mut Insert,
) -> Result<()> {
    let has_inner_values = |source: &&mut Box<ast::Query>| {
        !matches!(*source.body, SetExpr::Values(_)) && source.visit(&mut FindValues).is_break()
    };
    let Some(source) = insert.source.as_mut().filter(has_inner_values) else { return Ok(()) };
    let own = std::mem::replace(source, template("SELECT * FROM inserted_rows()")?);
    let rows = state.statement_to_plan(Statement::Statement(ast::Statement::Query(own).into())).await?;
    let rows = icefold_expr::finish(&scope.state, scope.dialect(), rows)?;
    state.register_udtf("inserted_rows", Arc::new(Planned(Arc::new(ViewTable::new(rows, None)))));
    Ok(())
}

struct FindValues;

impl Visitor for FindValues {
    type Break = ();

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        if matches!(*query.body, SetExpr::Values(_)) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

#[derive(Debug)]
struct Planned(Arc<dyn TableProvider>);

impl TableFunctionImpl for Planned {
    fn call_with_args(&self, _arguments: TableFunctionArgs) -> datafusion::error::Result<Arc<dyn TableProvider>> {
        Ok(self.0.clone())
    }
}
