//! Store assignment: which values a column takes without a CAST.
//!
//! As in the SQL standard, numbers go with numbers and times with times, and whatever does not fit is an error. Any
//! simple value may be stored as a string. Text that is written in the statement is read as the column's type.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Cast, Distinct, Expr, LogicalPlan, Projection};

use crate::kernels::convert::inner_types;
use crate::relations::{settled, with_cells, with_columns};
use crate::scope::{Scope, Typed, is_binary, is_datetime, is_instant};

/// `rows`, with the types of the `columns` that they are for.
pub(crate) fn assigned(scope: Scope, rows: LogicalPlan, columns: &[FieldRef]) -> Result<LogicalPlan> {
    let rows = match rows {
        LogicalPlan::Values(values) => {
            let own = values.schema.clone();
            return with_cells(scope, values, &|cells, planned| {
                let column = &columns[own.index_of_column_by_name(None, planned.name()).unwrap_or(0)];
                let store = |cell: Typed| {
                    Ok(Typed { expr: stored(scope, cell, true, column)?, kind: column.data_type().clone() })
                };
                Ok((column.data_type().clone(), cells.into_iter().map(store).collect::<Result<_>>()?))
            });
        }
        LogicalPlan::Projection(Projection { expr, input, schema, .. }) => {
            let within = Scope { schema: input.schema(), ..scope };
            let keep = |((expr, column), (relation, field)): ((Expr, &FieldRef), (Option<&_>, &FieldRef))| {
                let instant = instant_within(within, &expr, column);
                instant.map_or(expr, |instant| instant.alias_qualified(relation.cloned(), field.name()))
            };
            let exprs = expr.into_iter().zip(columns).zip(schema.iter()).map(keep).collect();
            LogicalPlan::Projection(Projection::try_new(exprs, input.clone())?)
        }
        other => settled(scope, other)?,
    };
    let is_written = Vec::from_iter((0..columns.len()).map(|place| is_written_column(&rows, place)));
    with_columns(rows, |place, own, schema| stored(Scope { schema, ..scope }, own, is_written[place], &columns[place]))
}

/// `value`, an expression on the rows of `input`, with the type of the `column` that it is for.
pub(crate) fn assigned_value(scope: Scope, value: Expr, input: &LogicalPlan, column: &Field) -> Result<Expr> {
    let is_written = is_written(&value, input);
    stored(scope, scope.typed(value)?, is_written, column)
}

/// If `expr` is what the clocks show at an instant, and `column` holds instants: that instant. An hour that comes twice
/// could not be told apart afterwards.
fn instant_within(scope: Scope, expr: &Expr, column: &Field) -> Option<Expr> {
    match expr {
        Expr::Alias(alias) => instant_within(scope, &alias.expr, column),
        Expr::Cast(Cast { expr, field }) if is_instant(column.data_type()) => {
            let own = scope.typed((**expr).clone()).ok()?;
            let is_wall = matches!((&own.kind, field.data_type()), (DataType::Timestamp(a, Some(_)), DataType::Timestamp(b, None)) if a == b);
            is_wall.then_some(own.expr)
        }
        _ => None,
    }
}

fn stored(scope: Scope, value: Typed, is_written: bool, column: &Field) -> Result<Expr> {
    let to = column.data_type();
    let value = match instant_within(scope, &value.expr, column) {
        Some(instant) => scope.typed(instant)?,
        None => value,
    };
    if let Some((from, to)) = misfit(&value.kind, to, is_written) {
        let name = column.name();
        return plan_err!("column {name} takes {to}, and is given {from}; write a CAST to say how that is to be read");
    }
    let ordered = in_order_of(&value.kind, to);
    // Spark's cast pairs fields by place. DataFusion's would fill one whose name differs with nulls.
    let scope =
        if renames_fields(&value.kind, &ordered) { Scope { rules: &crate::spark::Spark, ..scope } } else { scope };
    let expr = scope.coerce(value, &ordered)?;
    Ok(if ordered == *to { expr } else { crate::scope::cast(expr, to) })
}

/// Whether a field of some struct within `from` has another name than the one at its place in `to`.
fn renames_fields(from: &DataType, to: &DataType) -> bool {
    let own = matches!((from, to), (DataType::Struct(a), DataType::Struct(b)) if a.iter().zip(b).any(|(a, b)| a.name() != b.name()));
    own || inner_types(from, to).is_some_and(|pairs| pairs.into_iter().any(|(from, to)| renames_fields(from, to)))
}

/// The field of `fields` that has `name`, as it is spelled or else in another case.
fn field_called<'a>(fields: &'a Fields, name: &str) -> Option<&'a FieldRef> {
    let exact = fields.find(name).map(|found| found.1);
    exact.or_else(|| fields.iter().find(|own| own.name().to_lowercase() == name.to_lowercase()))
}

/// `to`, with the fields of its structs in the order that `from` has them in, if their names are the same.
fn in_order_of(from: &DataType, to: &DataType) -> DataType {
    let inner = |from: &FieldRef, to: &FieldRef| {
        Arc::new(Field::clone(to).with_data_type(in_order_of(from.data_type(), to.data_type())))
    };
    match (from, to) {
        (DataType::List(from), DataType::List(to)) => DataType::List(inner(from, to)),
        (DataType::Map(from, _), DataType::Map(to, is_sorted)) => DataType::Map(inner(from, to), *is_sorted),
        (DataType::Struct(from), DataType::Struct(wanted)) if from.len() == wanted.len() => {
            let by_name: Option<Fields> =
                from.iter().map(|own| Some(inner(own, field_called(wanted, own.name())?))).collect();
            let by_name = by_name.filter(|found| wanted.iter().all(|own| found.find(own.name()).is_some()));
            DataType::Struct(by_name.unwrap_or_else(|| from.iter().zip(wanted).map(|(a, b)| inner(a, b)).collect()))
        }
        _ => to.clone(),
    }
}

/// The first pair of types, within these, that do not go together.
fn misfit(from: &DataType, to: &DataType, is_written: bool) -> Option<(DataType, DataType)> {
    use DataType::*;
    if let Dictionary(_, values) = from {
        return misfit(values, to, is_written);
    }
    // A variant is a struct of marked bytes, which nothing else must be taken for.
    if matches!(to, Struct(parts) if parts.iter().any(|part| part.metadata().contains_key("variant"))) {
        return (from != to && !from.is_null()).then(|| (from.clone(), to.clone()));
    }
    if let Some(pairs) = inner_types(from, &in_order_of(from, to)) {
        return pairs.into_iter().find_map(|(from, to)| misfit(from, to, is_written));
    }
    let kinds: [fn(&DataType) -> bool; 5] =
        [DataType::is_numeric, DataType::is_nested, is_datetime, is_binary, |own| matches!(own, Time32(_) | Time64(_))];
    let fits = from == to
        || from.is_null()
        || kinds.iter().any(|is| is(from) && is(to))
        || (to.is_string() && !from.is_nested())
        || (from.is_string() && is_written && !to.is_nested())
        || matches!(to, Dictionary(..) | Interval(_) | Duration(_));
    (!fits).then(|| (from.clone(), to.clone()))
}

/// Whether the values of a column are written in the statement.
fn is_written_column(plan: &LogicalPlan, place: usize) -> bool {
    match plan {
        LogicalPlan::Values(_) => true,
        LogicalPlan::Projection(own) => own.expr.get(place).is_some_and(|expr| is_written(expr, &own.input)),
        LogicalPlan::Union(own) => own.inputs.iter().all(|input| is_written_column(input, place)),
        LogicalPlan::Join(own) => match place.checked_sub(own.left.schema().fields().len()) {
            Some(place) => is_written_column(&own.right, place),
            None => is_written_column(&own.left, place),
        },
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Repartition(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => plan.inputs().iter().all(|input| is_written_column(input, place)),
        _ => false,
    }
}

fn is_written(expr: &Expr, input: &LogicalPlan) -> bool {
    match expr {
        Expr::Alias(alias) => is_written(&alias.expr, input),
        Expr::Case(case) => {
            case.when_then_expr.iter().map(|branch| &branch.1).chain(&case.else_expr).all(|own| is_written(own, input))
        }
        _ => expr.column_refs().into_iter().all(|column| {
            input.schema().maybe_index_of_column(column).is_some_and(|place| is_written_column(input, place))
        }),
    }
}
