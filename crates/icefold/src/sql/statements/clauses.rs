//! Plans the clauses of a `DELETE`, `UPDATE` or `MERGE`.
//!
//! Their expressions are planned as the select list of a query on just the tables that they may see. So names,
//! subqueries and the dialect work as in any query.

use std::any::Any;

use arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit};
use datafusion::sql::parser::Statement as Parsed;
use icefold_base::{bail, error, names};
use icefold_sql::ast::Name;
use icefold_table::properties::Verb;
use icefold_table::schema::variant::is_variant;
use sqlparser::ast::{
    self, Ident, JoinConstraint, JoinOperator, SelectItem, SetExpr, TableFactor, TableWithJoins, With,
};

use super::template::template;
use super::{Scope, planning};
use crate::operations::rows::statement::{Action, Assignment, Clause, Source, Statement, Target};
use crate::session::error::Result;
use crate::sql::sources;
use crate::tables::catalog::IcebergProvider;

/// A statement as it is written. A DELETE or an UPDATE has one clause, and no source.
pub(super) struct Written {
    pub(super) verb: Verb,
    pub(super) sql: String,
    pub(super) with: Option<With>,
    pub(super) target: TableFactor,
    /// With the `ON`.
    pub(super) source: Option<(TableFactor, ast::Expr)>,
    pub(super) matched: Vec<WrittenClause>,
    pub(super) unmatched_by_target: Vec<WrittenClause>,
    pub(super) unmatched_by_source: Vec<WrittenClause>,
}

pub(super) struct WrittenClause {
    pub(super) condition: Option<ast::Expr>,
    pub(super) action: Action,
    pub(super) values: Values,
}

pub(super) enum Values {
    Named(Vec<(Name, ast::Expr)>),
    /// One for each column.
    InOrder(Vec<ast::Expr>),
    /// `*`: for each column, the source's of the same name.
    OfSource,
}

impl Written {
    /// As yet without clauses.
    pub(super) fn new(verb: Verb, target: &TableFactor, with: Option<With>, sql: String) -> Self {
        let (source, matched, unmatched_by_target, unmatched_by_source) = Default::default();
        Self { verb, sql, with, target: target.clone(), source, matched, unmatched_by_target, unmatched_by_source }
    }
}

impl Values {
    fn written(&self) -> Vec<&ast::Expr> {
        match self {
            Self::Named(pairs) => pairs.iter().map(|pair| &pair.1).collect(),
            Self::InOrder(values) => values.iter().collect(),
            Self::OfSource => Vec::new(),
        }
    }
}

fn is_default(value: &ast::Expr) -> bool {
    matches!(value, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

/// The expressions of some clauses in the order written, and the rows that they are on.
struct Selected {
    exprs: std::vec::IntoIter<Expr>,
    rows: LogicalPlan,
}

struct Planner<'a> {
    scope: &'a Scope<'a>,
    written: &'a Written,
}

pub(super) async fn plan(scope: &Scope<'_>, written: &Written) -> Result<Statement> {
    let (planner, alone) = (Planner { scope, written }, |relation: &TableFactor| TableWithJoins {
        relation: relation.clone(),
        joins: Vec::new(),
    });
    let clauses = &written.unmatched_by_source;
    // Only in a WHERE does DataFusion take every kind of subquery.
    let filter = clauses.first().and_then(|only| only.condition.clone()).filter(|_| written.source.is_none());
    let mut selected = planner.select(alone(&written.target), filter.clone(), clauses).await?;
    let mut condition = None;
    if let (LogicalPlan::Filter(own), Some(_)) = (&selected.rows, filter) {
        condition = Some(own.predicate.clone());
        selected.rows = (*own.input).clone();
    }
    let target = target_of(&selected.rows, written.verb)?;
    let mut unmatched = planner.clauses(&target, clauses, selected, &DFSchema::empty())?;
    if let (None, Some(only)) = (&written.source, unmatched.first_mut()) {
        only.condition = condition;
    }

    let mut source = None;
    if let Some((factor, on)) = &written.source {
        let join_operator = JoinOperator::Inner(JoinConstraint::On(on.clone()));
        let joins = vec![ast::Join { relation: written.target.clone(), global: false, join_operator }];
        let pairs = planner.select(TableWithJoins { joins, ..alone(factor) }, None, &written.matched).await?;
        let LogicalPlan::Join(join) = &pairs.rows else { bail!(Internal, "a MERGE was not planned as a join") };
        let (rows, on) = ((*join.left).clone(), boolean(join.filter.clone().unwrap_or(lit(true)), &join.schema)?);
        let matched = planner.clauses(&target, &written.matched, pairs, rows.schema())?;
        let inserts = &written.unmatched_by_target;
        let selected = match inserts.iter().all(|own| own.condition.is_none() && own.values.written().is_empty()) {
            true => Selected { exprs: Vec::new().into_iter(), rows: rows.clone() },
            false => planner.select(alone(factor), None, inserts).await?,
        };
        let unmatched = planner.clauses(&target, inserts, selected, rows.schema())?;
        source = Some(Source { rows, on, matched, unmatched });
    }
    let (state, destination) = (scope.adapted(), target.provider.destination(&scope.state)?);
    Ok(Statement { verb: written.verb, state, target, destination, source, unmatched })
}

fn target_of(rows: &LogicalPlan, verb: Verb) -> Result<Target> {
    let (alias, rows) = match rows {
        LogicalPlan::SubqueryAlias(aliased) => (Some(aliased.alias.clone()), &*aliased.input),
        other => (None, other),
    };
    if let LogicalPlan::TableScan(scan) = rows
        && let Some(provider) =
            (source_as_provider(&scan.source)?.as_ref() as &dyn Any).downcast_ref::<IcebergProvider>()
    {
        return Ok(Target { provider: provider.clone(), qualifier: alias.unwrap_or_else(|| scan.table_name.clone()) });
    }
    bail!(Invalid, "{} can change only a table or one of its branches", verb.name())
}

fn boolean(condition: Expr, schema: &DFSchema) -> Result<Expr> {
    match condition.get_type(schema)? {
        DataType::Boolean => Ok(condition),
        DataType::Null => Ok(lit(ScalarValue::Boolean(None))),
        other => bail!(Invalid, "a condition must be true or false, and this is of type {other}"),
    }
}

impl Planner<'_> {
    async fn select(
        &self,
        from: TableWithJoins,
        filter: Option<ast::Expr>,
        clauses: &[WrittenClause],
    ) -> Result<Selected> {
        let (verb, mut query) = (self.written.verb.name(), template("SELECT 1")?);
        let mut items = Vec::new();
        for clause in clauses {
            items.extend(clause.condition.iter().filter(|_| filter.is_none()));
            items.extend(clause.values.written().into_iter().filter(|value| !is_default(value)));
        }
        let item = |(place, expr): (usize, &ast::Expr)| SelectItem::ExprWithAlias {
            expr: expr.clone(),
            alias: Ident::new(format!("__value_{place}")),
        };
        if let SetExpr::Select(select) = &mut *query.body {
            select.projection.splice(..0, items.into_iter().enumerate().map(item));
            (select.from, select.selection) = (vec![from], filter.clone());
        }
        query.with = self.written.with.clone();
        let state =
            sources::open_beside(&self.scope.state, &mut query, &self.written.target, self.scope.may_read_files)
                .await?;
        let with_sources = state.map(|state| Scope { state, ..*self.scope });
        let scope = with_sources.as_ref().unwrap_or(self.scope);
        let planned = planning::plan(scope, Parsed::Statement(ast::Statement::Query(query).into())).await?;
        let planned = planned.with_text(&self.written.sql);
        planned.check_unambiguous(self.scope, verb)?;
        let is_of_tables = |rows: &LogicalPlan| {
            use LogicalPlan::{Filter, Join, SubqueryAlias, TableScan};
            matches!(rows, Filter(_) | Join(_) | SubqueryAlias(_) | TableScan(_))
        };
        match planned.plan {
            LogicalPlan::Projection(own) if is_of_tables(&own.input) => {
                let exprs = Vec::from_iter(own.expr.into_iter().map(Expr::unalias)).into_iter();
                Ok(Selected { exprs, rows: (*own.input).clone() })
            }
            _ => bail!(Invalid, "{verb} takes no aggregate, window function or explode outside a subquery"),
        }
    }

    fn clauses(
        &self,
        target: &Target,
        written: &[WrittenClause],
        mut selected: Selected,
        source: &DFSchema,
    ) -> Result<Vec<Clause>> {
        let (schema, mut clauses) = (target.provider.schema(), Vec::new());
        let mut next = || selected.exprs.next().ok_or_else(|| error!(Internal, "an expression was not planned"));
        for WrittenClause { condition, action, values } in written {
            let has_condition = condition.is_some() && self.written.source.is_some();
            let condition = has_condition.then(|| boolean(next()?, selected.rows.schema())).transpose()?;
            let mut value_of = |own: &ast::Expr| (!is_default(own)).then(&mut next).transpose();
            // `None` stands for the default.
            let mut given: Vec<(Vec<usize>, Option<Expr>)> = Vec::new();
            match values {
                Values::Named(pairs) => {
                    for (name, value) in pairs {
                        let path = path_of(name, target, schema.fields())?;
                        if given.iter().any(|(other, _)| other.starts_with(&path) || path.starts_with(other)) {
                            bail!(Invalid, "column {name} is set twice, as a whole or in part");
                        } else if *action == Action::Insert && path.len() > 1 {
                            bail!(Unsupported, "INSERT takes whole columns, and {name} is a field; use named_struct");
                        }
                        given.push((path, value_of(value)?));
                    }
                }
                Values::InOrder(values) if values.len() != schema.fields().len() => {
                    bail!(
                        Invalid,
                        "the table has {} columns, and INSERT has {} values",
                        schema.fields().len(),
                        values.len()
                    )
                }
                Values::InOrder(values) => {
                    for (place, value) in values.iter().enumerate() {
                        given.push((vec![place], value_of(value)?));
                    }
                }
                Values::OfSource => {
                    for (place, field) in schema.fields().iter().enumerate() {
                        given.push((vec![place], Some(column_called(field.name(), source)?)));
                    }
                }
            }
            for place in (0..schema.fields().len()).filter(|_| *action == Action::Insert) {
                if given.iter().all(|own| own.0 != [place]) {
                    given.push((vec![place], None));
                }
            }
            let assignment = |(path, value): (Vec<usize>, Option<Expr>)| {
                let field = field_at(schema.fields(), &path)?;
                let value = match (value, target.provider.get_column_default(field.name()).filter(|_| path.len() == 1))
                {
                    (Some(value), _) => icefold_expr::assigned_value(
                        &self.scope.state,
                        self.scope.dialect(),
                        value,
                        &selected.rows,
                        field,
                    )?,
                    (None, Some(default)) => default.clone(),
                    (None, None) => lit(ScalarValue::try_new_null(field.data_type())?),
                };
                Ok(Assignment { path, value })
            };
            clauses.push(Clause {
                condition,
                action: *action,
                assignments: given.into_iter().map(assignment).collect::<Result<_>>()?,
            });
        }
        Ok(clauses)
    }
}

fn column_called(name: &str, source: &DFSchema) -> Result<Expr> {
    let found = names::find(name, source.columns(), |column: &Column| &column.name)?;
    let missing = || error!(NotFound, "the source has no column {name}, which * needs; name the columns to set");
    Ok(Expr::Column(found.ok_or_else(missing)?))
}

fn field_at<'a>(fields: &'a Fields, path: &[usize]) -> Result<&'a FieldRef> {
    match (path, fields[path[0]].data_type()) {
        ([place], _) => Ok(&fields[*place]),
        ([_, rest @ ..], DataType::Struct(inner)) => field_at(inner, rest),
        _ => bail!(Internal, "a path leads into what is no struct"),
    }
}

/// The way to the column or field that `name` means. It may begin with the table's name, which goes first.
fn path_of(name: &Name, target: &Target, fields: &Fields) -> Result<Vec<usize>> {
    let table = target.qualifier.to_vec();
    let is_qualified_by = |length: &usize| {
        let (written, own) = (name.0.iter().take(*length), &table[table.len() - length..]);
        *length < name.0.len() && written.zip(own).all(|(a, b)| a.to_lowercase() == b.to_lowercase())
    };
    for length in (0..=table.len()).rev().filter(is_qualified_by) {
        let (mut siblings, mut path) = (fields.clone(), Vec::new());
        for part in &name.0[length..] {
            let Some((place, field)) = names::find(part, siblings.iter().enumerate(), |own| own.1.name())? else {
                break;
            };
            path.push(place);
            siblings = match field.data_type() {
                DataType::Struct(inner) if !is_variant(field.data_type()) => inner.clone(),
                _ => Fields::empty(),
            };
        }
        if path.len() == name.0.len() - length {
            return Ok(path);
        }
    }
    let hint = names::suggestion(&name.0[name.0.len() - 1], fields.iter().map(|field| field.name()));
    bail!(NotFound, "there is no column {name} in table {}{hint}", target.provider.table().name())
}
