//! Keeps SQL's logic of nulls where DataFusion's optimizer would lose it, and so delete or insert the wrong rows.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, LogicalPlanBuilder, Operator, Subquery, Volatility, create_udf, lit, when,
};

/// The function that gives its argument back, and that the optimizer cannot see through.
pub(crate) const AS_WRITTEN: &str = "as_written";

/// A WHERE that stays exact. DataFusion takes an `IN` to be false where it should be null, when it has a subquery or
/// is merged with another list. That is harmless until it is negated.
pub(crate) fn with_exact_nulls(condition: Expr) -> Result<Expr> {
    if let Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) = condition {
        return Ok(condition.map_children(|term| with_exact_nulls(term).map(Transformed::yes))?.data);
    }
    let (mut lists, mut negates) = (0, false);
    condition.apply(|expr| {
        lists += usize::from(is_list(expr));
        negates |= match expr {
            Expr::InList(list) => list.negated,
            Expr::BinaryExpr(binary) => {
                !binary.op.is_logic_operator() && is_logic(&binary.left) | is_logic(&binary.right)
            }
            Expr::Not(_) | Expr::IsFalse(_) | Expr::IsNotFalse(_) | Expr::IsUnknown(_) | Expr::IsNotUnknown(_) => true,
            Expr::IsNull(inner) | Expr::IsNotNull(inner) => is_logic(inner),
            _ => false,
        };
        Ok(TreeNodeRecursion::Continue)
    })?;
    with_exact_subqueries(if negates && lists > 1 { with_lists_kept_apart(condition)? } else { condition })
}

fn is_logic(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryExpr(binary) if binary.op.is_logic_operator())
}

/// A comparison with a constant counts, since several of them are made into a list.
fn is_list(expr: &Expr) -> bool {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            !expr.contains_outer() && left.any_column_refs() != right.any_column_refs()
        }
        other => matches!(other, Expr::InList(_)),
    }
}

fn with_exact_subqueries(condition: Expr) -> Result<Expr> {
    match condition {
        _ if is_logic(&condition) => {
            Ok(condition.map_children(|term| with_exact_subqueries(term).map(Transformed::yes))?.data)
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

/// Merged, they would make `a NOT IN (1) OR a NOT IN (2)` true for a null.
fn with_lists_kept_apart(condition: Expr) -> Result<Expr> {
    let same = |arguments: &[ColumnarValue]| Ok(arguments[0].clone());
    let as_written =
        create_udf(AS_WRITTEN, vec![DataType::Boolean], DataType::Boolean, Volatility::Immutable, Arc::new(same));
    let apart = condition.transform_up(|expr| {
        Ok(if is_list(&expr) { Transformed::yes(as_written.call(vec![expr])) } else { Transformed::no(expr) })
    });
    Ok(apart?.data)
}
