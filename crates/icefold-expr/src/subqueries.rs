//! Subqueries within expressions: their types, and SQL's logic of nulls for `IN`.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, LogicalPlanBuilder, Subquery, lit, when};

use crate::kernels::floats::comparable;
use crate::lower::{exactly, unified};
use crate::relations::{settled, typed_columns, with_columns};
use crate::scope::{Purpose, Scope};

/// Settles the subquery of `expr`, and gives it the type of what it is compared with.
pub(crate) fn lowered(scope: Scope, mut expr: Expr) -> Result<Expr> {
    let (operand, subquery) = match &mut expr {
        Expr::ScalarSubquery(subquery) => (None, subquery),
        Expr::Exists(own) => (None, &mut own.subquery),
        Expr::InSubquery(own) => (Some(&mut own.expr), &mut own.subquery),
        Expr::SetComparison(own) => (Some(&mut own.expr), &mut own.subquery),
        _ => return Ok(expr),
    };
    let mut rows = settled(scope, Arc::unwrap_or_clone(subquery.subquery.clone()))?;
    if let (Some(operand), [column]) = (operand, &typed_columns(&rows)[..]) {
        let both = vec![scope.typed(std::mem::take(operand))?, column.clone()];
        let [left, right] = exactly(unified(scope, both, Purpose::Comparison)?)?;
        **operand = comparable(left.expr, &left.kind)?;
        rows = with_columns(rows, |_, _, _| comparable(right.expr.clone(), &right.kind))?;
    }
    subquery.subquery = rows.into();
    Ok(expr)
}

/// Refuses the correlated subqueries of `node` that DataFusion would turn into a join of another meaning.
///
/// It pulls the correlated condition up to the top, past whatever should have seen only the rows that meet it.
pub(crate) fn check_correlated(node: &LogicalPlan) -> Result<()> {
    if let LogicalPlan::Join(join) = node {
        let mut side = &*join.right;
        while let LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_) = side
            && let Some(input) = side.inputs().pop()
        {
            side = input;
        }
        if let LogicalPlan::Subquery(lateral) = side {
            check_above_condition(&lateral.subquery, Use::Value)?;
        }
    }
    node.apply_expressions(|expr| {
        expr.apply(|part| {
            match part {
                Expr::ScalarSubquery(own) => check_above_condition(&own.subquery, Use::Value)?,
                Expr::Exists(own) => check_above_condition(&own.subquery.subquery, Use::Existence)?,
                Expr::InSubquery(own) => check_above_condition(&own.subquery.subquery, Use::List)?,
                Expr::SetComparison(own) => check_above_condition(&own.subquery.subquery, Use::List)?,
                _ => false,
            };
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(())
}

/// Refuses `IN` and `EXISTS` where they are to give a value. DataFusion can only choose rows by them.
pub(crate) fn check_placed(node: &LogicalPlan) -> Result<()> {
    let LogicalPlan::Projection(projection) = node else { return Ok(()) };
    let is_test = |part: &Expr| Ok(matches!(part, Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_)));
    for expr in &projection.expr {
        if expr.exists(is_test)? {
            return plan_err!(
                "IN, ANY, ALL and EXISTS take a subquery only in WHERE, HAVING or ON; elsewhere write a join, or \
                 (SELECT count(*) FROM ... WHERE ...) > 0"
            );
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Value,
    List,
    Existence,
}

/// Returns whether `plan` is correlated.
fn check_above_condition(plan: &LogicalPlan, how: Use) -> Result<bool> {
    // A limit changes nothing only where all that follows is to ask for any row.
    let is_passed_on =
        matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Subquery(_));
    let below = if how == Use::Existence && !is_passed_on { Use::List } else { how };
    let inputs =
        plan.inputs().into_iter().map(|input| check_above_condition(input, below)).collect::<Result<Vec<_>>>()?;
    let is_above = inputs.contains(&true);
    let what = match plan {
        _ if !is_above => return Ok(plan.contains_outer_reference()),
        LogicalPlan::Window(_) | LogicalPlan::Distinct(Distinct::On(_)) => "a window function",
        LogicalPlan::Limit(own) if how != Use::Existence || own.skip.is_some() => "LIMIT or OFFSET",
        LogicalPlan::Aggregate(own) if own.group_expr.is_empty() && how != Use::Value => {
            "an aggregate without GROUP BY, under IN or EXISTS"
        }
        LogicalPlan::Aggregate(own) if matches!(own.group_expr[..], [Expr::GroupingSet(_)]) => "grouping sets",
        _ => return Ok(true),
    };
    plan_err!(
        "a correlated subquery with {what} is not supported; write a join, or compare with the subquery's one value"
    )
}

/// DataFusion takes `IN` with a subquery to be false where it should be null. That is harmless until it is negated.
pub(crate) fn with_exact_nulls(condition: Expr) -> Result<Expr> {
    match condition {
        Expr::BinaryExpr(ref binary) if binary.op.is_logic_operator() => {
            Ok(condition.map_children(|term| with_exact_nulls(term).map(Transformed::yes))?.data)
        }
        Expr::InSubquery(InSubquery { negated: false, .. }) => Ok(condition),
        other => {
            let exact = other.transform_up(|expr| match expr {
                Expr::InSubquery(test) => three_valued(test).map(Transformed::yes),
                other => Ok(Transformed::no(other)),
            });
            Ok(exact?.data)
        }
    }
}

fn three_valued(InSubquery { expr, subquery, negated }: InSubquery) -> Result<Expr> {
    let exists = |rows: LogicalPlanBuilder| {
        // Without a key to join on, every row meets every other, and one is enough.
        let rows = if subquery.outer_ref_columns.is_empty() { rows.limit(0, Some(1))? } else { rows };
        Result::<Expr>::Ok(Expr::Exists(Exists::new(
            Subquery { subquery: Arc::new(rows.build()?), ..subquery.clone() },
            false,
        )))
    };
    let rows = LogicalPlanBuilder::new_from_arc(subquery.subquery.clone());
    let Some(column) = rows.schema().columns().into_iter().next() else { return Ok(lit(negated)) };
    let has_null = exists(rows.clone().filter(Expr::Column(column).is_null())?)?;
    let is_unknown = has_null.or((*expr).clone().is_null().and(exists(rows)?));
    when(Expr::InSubquery(InSubquery::new(expr, subquery, false)), lit(!negated))
        .when(is_unknown, lit(ScalarValue::Boolean(None)))
        .otherwise(lit(negated))
}
