//! Marks the relations of a query: those whose types are to be settled, and joins with `USING`.

use std::ops::ControlFlow;

use datafusion::common::{Result, plan_err};
use icefold_sql::Dialect;
use sqlparser::ast::*;

use super::spark::name_of;
use crate::marks::{QUERY_WITH_USING, USING, USING_UNDER_STAR};

fn stand_in() -> TableFactor {
    TableFactor::TableFunction { expr: Expr::value(Value::Null), alias: None }
}

/// A join of one relation, which no parser makes.
fn mark(factor: &mut TableFactor, label: Option<&str>) {
    let only = TableWithJoins { relation: std::mem::replace(factor, stand_in()), joins: Vec::new() };
    let alias = label.map(|name| TableAlias { explicit: true, name: Ident::new(name), columns: Vec::new(), at: None });
    *factor = TableFactor::NestedJoin { table_with_joins: only.into(), alias };
}

fn merges_keys(join: &Join) -> bool {
    use JoinOperator::*;
    let (Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on)) =
        &join.join_operator
    else {
        return false;
    };
    matches!(on, JoinConstraint::Using(_) | JoinConstraint::Natural)
}

/// Whether a join of `from` has `USING` or `NATURAL`, or was marked for it.
pub(super) fn has_using(from: &TableWithJoins) -> bool {
    let is_within = |factor: &TableFactor| match factor {
        TableFactor::NestedJoin { table_with_joins, .. } => has_using(table_with_joins),
        _ => false,
    };
    is_within(&from.relation) || from.joins.iter().any(|join| merges_keys(join) || is_within(&join.relation))
}

pub(super) fn mark_all(from: &mut TableWithJoins, is_under_star: bool) {
    for factor in from.joins.iter_mut().map(|join| &mut join.relation).chain([&mut from.relation]) {
        match factor {
            TableFactor::Table { args: None, .. } | TableFactor::Derived { lateral: false, .. } => mark(factor, None),
            TableFactor::NestedJoin { table_with_joins, .. } => mark_all(table_with_joins, is_under_star),
            _ => {}
        }
    }
    // Each join's keys are merged before the next is planned.
    for join in std::mem::take(&mut from.joins) {
        let is_marked = merges_keys(&join);
        from.joins.push(join);
        if is_marked {
            let so_far = std::mem::replace(from, TableWithJoins { relation: stand_in(), joins: Vec::new() });
            from.relation = TableFactor::NestedJoin { table_with_joins: so_far.into(), alias: None };
            mark(&mut from.relation, Some(if is_under_star { USING_UNDER_STAR } else { USING }));
        }
    }
}

/// `SELECT * FROM (inner)`, where `fill` makes the inner query.
fn select_from(label: Option<&str>, fill: impl FnOnce(&mut Query)) -> Result<Box<Query>> {
    let parser = sqlparser::parser::Parser::new(Dialect::DataFusion.grammar());
    let mut outer = parser.try_with_sql("SELECT * FROM (SELECT 1)")?.parse_query()?;
    if let SetExpr::Select(select) = &mut *outer.body
        && let Some(TableWithJoins { relation, .. }) = select.from.first_mut()
    {
        if let TableFactor::Derived { subquery, .. } = relation {
            fill(subquery);
        }
        mark(relation, label);
    }
    Ok(outer)
}

/// Puts the body of `query` in a subquery, whose types are settled before its ORDER BY is planned.
pub(super) fn settle_body(query: &mut Query) -> Result<()> {
    query.body = select_from(None, |inner| std::mem::swap(&mut inner.body, &mut query.body))?.body;
    Ok(())
}

/// Marks each SELECT of `query` that has `USING`, so that nothing else sees its hidden columns.
pub(super) fn close_using(query: &mut Query) -> Result<()> {
    if matches!(&*query.body, SetExpr::Select(select) if select.from.iter().any(has_using) && select.into.is_none()) {
        *query = *select_from(Some(QUERY_WITH_USING), |inner| std::mem::swap(inner, query))?;
        return Ok(());
    }
    let mut sides = vec![&mut *query.body];
    while let Some(side) = sides.pop() {
        match side {
            SetExpr::SetOperation { left, right, .. } => sides.extend([&mut **left, right]),
            SetExpr::Select(select) if select.from.iter().any(has_using) && select.into.is_none() => {
                *side = *select_from(Some(QUERY_WITH_USING), |inner| std::mem::swap(&mut *inner.body, side))?.body;
            }
            _ => {}
        }
    }
    Ok(())
}

/// DataFusion runs a query of the WITH clause again wherever it is used, which shows if it draws random values.
pub(super) fn check_random_queries(query: &Query) -> Result<()> {
    for table in query.with.iter().filter(|with| !with.recursive).flat_map(|with| &with.cte_tables) {
        let is_random = visit_expressions(&table.query, |part| match part {
            Expr::Function(call) if ["rand", "random", "uuid"].contains(&&*name_of(call)) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
        let name = &table.alias.name.value;
        if is_random.is_break() && mentions(query, name) > 1 + mentions(&table.query, name) {
            return plan_err!(
                "{name} has random values and is used twice, which would draw them twice; put it in a table first"
            );
        }
    }
    Ok(())
}

fn mentions(query: &Query, name: &str) -> usize {
    let mut count = 0;
    let _ = visit_relations(query, |relation| {
        count += usize::from(
            matches!(&relation.0[..], [only] if only.as_ident().is_some_and(|own| own.value.eq_ignore_ascii_case(name))),
        );
        ControlFlow::<()>::Continue(())
    });
    count
}
