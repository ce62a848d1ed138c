//! Settles the types of VALUES and of set operations, before anything is planned on top of them.
//!
//! DataFusion gives a UNION the types of its first query until much later, and has its own idea of a common type.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, NullEquality, Result, plan_datafusion_err};
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::binary::type_union_coercion;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, Projection, Union, Values,
};

use crate::lower::{exactly, unified};
use crate::marks::CELL;
use crate::scope::{Purpose, Scope, Typed};

/// The column that tells equal rows apart in `INTERSECT ALL` and `EXCEPT ALL`.
const COPY: &str = "__copy";

pub(crate) fn settled(scope: Scope, plan: LogicalPlan) -> Result<LogicalPlan> {
    let settle = |input: Arc<LogicalPlan>| settled(scope, Arc::unwrap_or_clone(input));
    match plan {
        LogicalPlan::Values(values) => with_cells(scope, values, &|cells, planned| {
            let cells = unified(scope, cells, Purpose::Choice)?;
            let mut kinds = cells.iter().map(|cell| &cell.kind);
            let first = kinds.next().filter(|first| kinds.all(|other| other == *first));
            Ok((first.unwrap_or(planned.data_type()).clone(), cells))
        }),
        LogicalPlan::Union(Union { inputs, schema }) => {
            let inputs = with_common_types(scope, inputs.into_iter().map(settle).collect::<Result<_>>()?)?;
            let own = inputs.first().map(|first| first.schema().fields().clone()).unwrap_or_default();
            let retyped = |((relation, field), own): ((Option<&_>, &Arc<Field>), &Arc<Field>)| {
                (relation.cloned(), Arc::new(Field::clone(field).with_data_type(own.data_type().clone())))
            };
            let schema =
                DFSchema::new_with_metadata(schema.iter().zip(&own).map(retyped).collect(), schema.metadata().clone())?;
            Ok(LogicalPlan::Union(Union { inputs: inputs.into_iter().map(Arc::new).collect(), schema: schema.into() }))
        }
        LogicalPlan::Join(join) if is_set_operation(&join) => {
            let [left, right] = exactly(with_common_types(scope, vec![settle(join.left)?, settle(join.right)?])?)?;
            let columns = Vec::from_iter(left.schema().columns().into_iter().map(Expr::Column));
            // DataFusion's ALL forms only ask whether the other side has a row, and not how often.
            let is_all = !is_distinct(&left);
            let [left, right] =
                if is_all { [numbered(left, "left")?, numbered(right, "right")?] } else { [left, right] };
            let keys = (left.schema().columns(), right.schema().columns());
            let joined =
                LogicalPlanBuilder::new(left).join_detailed(right, join.join_type, keys, None, join.null_equality)?;
            joined.project(columns)?.build()
        }
        LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => {
            plan.map_children(|input| settled(scope, input).map(Transformed::yes))?.data.recompute_schema()
        }
        LogicalPlan::Projection(Projection { expr, input, .. }) if expr.iter().all(is_renaming) => {
            Ok(LogicalPlan::Projection(Projection::try_new(expr, settle(input)?.into())?))
        }
        other => Ok(other),
    }
}

/// As a list of names after an alias makes it.
fn is_renaming(expr: &Expr) -> bool {
    matches!(expr, Expr::Alias(alias) if alias.expr.try_as_col().is_some())
}

/// No join that users write takes nulls to be equal in its keys.
fn is_set_operation(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
}

fn is_distinct(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(own) => {
            own.expr.iter().all(|expr| matches!(expr, Expr::Alias(_))) && is_distinct(&own.input)
        }
        _ => matches!(plan, LogicalPlan::Distinct(Distinct::All(_))),
    }
}

fn numbered(plan: LogicalPlan, side: &str) -> Result<LogicalPlan> {
    let copy = row_number().partition_by(plan.schema().columns().into_iter().map(Expr::Column).collect()).build()?;
    LogicalPlanBuilder::new(plan).window([copy.alias(format!("{COPY}_{side}"))])?.build()
}

pub(crate) fn typed_columns(plan: &LogicalPlan) -> Vec<Typed> {
    let typed = |(relation, field): (Option<&_>, &Arc<Field>)| Typed {
        expr: Expr::Column(Column::new(relation.cloned(), field.name())),
        kind: field.data_type().clone(),
    };
    plan.schema().iter().map(typed).collect()
}

/// `plan` with each column as `change` makes it, under the same name.
pub(crate) fn with_columns(
    plan: LogicalPlan,
    mut change: impl FnMut(usize, Typed, &DFSchema) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let (mut exprs, mut is_changed) = (Vec::new(), false);
    for (place, (column, (relation, field))) in typed_columns(&plan).into_iter().zip(plan.schema().iter()).enumerate() {
        let expr = change(place, column, plan.schema())?;
        is_changed |= !matches!(expr, Expr::Column(_));
        exprs.push(expr.alias_qualified(relation.cloned(), field.name()));
    }
    Ok(if is_changed { LogicalPlan::Projection(Projection::try_new(exprs, plan.into())?) } else { plan })
}

fn with_common_types(scope: Scope, inputs: Vec<LogicalPlan>) -> Result<Vec<LogicalPlan>> {
    let (columns, mut kinds) = (Vec::from_iter(inputs.iter().map(typed_columns)), Vec::new());
    for place in 0..columns.first().map_or(0, Vec::len) {
        let mut column = Vec::from_iter(columns.iter().filter_map(|own| own.get(place).cloned()));
        let usual = column.iter().try_fold(DataType::Null, |common, own| type_union_coercion(&common, &own.kind));
        let wrong = || plan_datafusion_err!("the queries have no common type for column {}; cast it", place + 1);
        kinds.push(match column.iter().all(|own| own.kind == column[0].kind) {
            true => column[0].kind.clone(),
            false => scope.rules.common_type(scope, &mut column, Purpose::Choice)?.or(usual).ok_or_else(wrong)?,
        });
    }
    let fit =
        |input| with_columns(input, |place, column, schema| Scope { schema, ..scope }.coerce(column, &kinds[place]));
    inputs.into_iter().map(fit).collect()
}

/// Makes a column's type and cells of the cells as they were written, and of the field that DataFusion planned.
pub(crate) type Settle<'a> = &'a dyn Fn(Vec<Typed>, &Field) -> Result<(DataType, Vec<Typed>)>;

pub(crate) fn with_cells(scope: Scope, Values { schema, values }: Values, settle: Settle) -> Result<LogicalPlan> {
    let (mut rows, mut fields) = (vec![Vec::new(); values.len()], Vec::new());
    let mut cells = Vec::from_iter(values.into_iter().map(Vec::into_iter));
    for field in schema.fields() {
        let written = scope.all_typed(cells.iter_mut().filter_map(Iterator::next).map(as_written))?;
        let (kind, column) = settle(written, field)?;
        for (row, cell) in rows.iter_mut().zip(column) {
            // Marked again, since a view's VALUES are settled whenever it is used.
            row.push(match scope.coerce(cell, &kind)? {
                expr if matches!(expr, Expr::Cast(_)) || expr.as_literal().is_some_and(|own| own.is_null()) => {
                    expr.alias(CELL)
                }
                other => other,
            });
        }
        // In an INSERT the field is the table's. The writer refuses a null there, and knows the column's name.
        let may_be_null = |row: &Vec<Expr>| row.last().and_then(Expr::as_literal).is_none_or(|own| own.is_null());
        let is_nullable = field.is_nullable() || rows.iter().any(may_be_null);
        fields.push(Field::clone(field).with_data_type(kind).with_nullable(is_nullable));
    }
    let schema = DFSchema::from_unqualified_fields(fields.into(), Default::default())?.into();
    Ok(LogicalPlan::Values(Values { schema, values: rows }))
}

/// A cell without the cast that DataFusion has put around it.
fn as_written(cell: Expr) -> Expr {
    match cell {
        Expr::Cast(cast) => cast.expr.unalias(),
        Expr::Literal(value, _) if value.is_null() => Expr::default(),
        other => other.unalias(),
    }
}
