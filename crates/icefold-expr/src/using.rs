//! Joins with `USING` or `NATURAL`. Each key is one column, which comes first and has the value of either side.
//!
//! DataFusion keeps both sides' keys, and picks one by its table's name even where that one is null. Here the two stay
//! under hidden names, for `t.key` and `t.*`, beside the merged one.

use datafusion::common::{Column, JoinConstraint, JoinType, Result, TableReference};
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection};
use icefold_sql::Dialect;

use crate::lower::unified_exprs;
use crate::scope::{Purpose, Scope};

/// What the merged keys are qualified by.
const MERGED: &str = "$using";
/// The ends of hidden names: of those that `*` has to leave out, and of the others.
const DROPPED: &str = "$dropped";
const KEPT: &str = "$kept";

/// `plan` with merged keys, if it is such a join. `is_under_star` if its query selects `*`.
pub(crate) fn with_merged_keys(
    scope: Scope,
    dialect: Dialect,
    plan: LogicalPlan,
    is_under_star: bool,
) -> Result<LogicalPlan> {
    use JoinType::{Full, Inner, Left, Right};
    let LogicalPlan::Join(
        join @ Join {
            join_constraint: JoinConstraint::Using, join_type: Inner | Left | Right | Full, filter: None, ..
        },
    ) = plan
    else {
        return Ok(plan);
    };
    let (scope, mut exprs) = (Scope { schema: &join.schema, ..scope }, Vec::new());
    for (left, right) in join.on.iter().cloned() {
        let name = left.qualified_name().1;
        let merged = match join.join_type {
            Right => right,
            Full => coalesce().call(unified_exprs(scope, vec![left, right], Purpose::Choice)?),
            _ => left,
        };
        exprs.push(merged.alias_qualified(Some(TableReference::bare(MERGED)), name));
    }
    let key_place = |column: &Column| {
        join.on.iter().position(|(left, right)| [left, right].iter().any(|own| own.try_as_col() == Some(column)))
    };
    let mut columns = join.schema.columns();
    // Spark has the keys first in `t.*` too.
    if dialect == Dialect::Spark {
        columns.sort_by_key(|column| key_place(column).unwrap_or(usize::MAX));
    }
    for column in columns {
        let is_key = key_place(&column).is_some();
        let (relation, hidden) =
            (column.relation.clone(), column.name.clone() + if is_under_star { DROPPED } else { KEPT });
        match (is_key, &relation) {
            (false, _) => exprs.push(Expr::Column(column)),
            (true, Some(own)) if own.table() != MERGED => {
                exprs.push(Expr::Column(column).alias_qualified(relation, hidden))
            }
            (true, _) => {}
        }
    }
    let join = LogicalPlan::Join(Join { join_constraint: JoinConstraint::On, ..join });
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, join.into())?))
}

/// The hidden column that `expr` means, if it is one side's key.
pub(crate) fn hidden_key(scope: Scope, expr: &Expr) -> Option<Expr> {
    let column = expr.try_as_col().filter(|own| own.relation.is_some() && !scope.schema.has_column(own))?;
    let find =
        |end: &str| scope.schema.qualified_field_with_name(column.relation.as_ref(), &(column.name.clone() + end)).ok();
    Some(Expr::Column(Column::from(find(DROPPED).or_else(|| find(KEPT))?)))
}

/// The result of a query, without hidden names.
pub(crate) fn without_hidden_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    let columns = plan.schema().columns();
    if !columns.iter().any(|own| own.name.ends_with(DROPPED) || own.name.ends_with(KEPT)) {
        return Ok(plan);
    }
    let shown = |own: Column| match own.name.strip_suffix(KEPT) {
        Some(name) => Expr::Column(own.clone()).alias_qualified(own.relation.clone(), name),
        None => Expr::Column(own),
    };
    let exprs = columns.into_iter().filter(|own| !own.name.ends_with(DROPPED)).map(shown).collect();
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, plan.into())?))
}
