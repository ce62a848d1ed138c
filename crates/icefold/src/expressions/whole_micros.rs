//! Refuses times that a column of microseconds would cut, where nobody chose that column's type.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, AsArray, make_array};
use arrow::datatypes::{DataType, Field, Int64Type, TimeUnit};
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, Volatility, create_udf};
use icefold_base::error;

use crate::session::error::{Result, external};

fn is_in_nanos(kind: &DataType) -> bool {
    matches!(kind, DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Time64(TimeUnit::Nanosecond))
}

fn has_nanos(data: &ArrayData) -> bool {
    is_in_nanos(data.data_type()) || data.child_data().iter().any(has_nanos)
}

fn would_be_cut(values: &ArrayRef) -> datafusion::error::Result<bool> {
    if is_in_nanos(values.data_type()) {
        let nanos = arrow::compute::cast(values, &DataType::Int64)?;
        return Ok(nanos.as_primitive::<Int64Type>().iter().flatten().any(|nanos| nanos % 1000 != 0));
    }
    let mut children = values.to_data().child_data().to_vec().into_iter().filter(has_nanos);
    children.try_fold(false, |found, child| Ok(found || would_be_cut(&make_array(child))?))
}

fn checked(column: Expr, field: &Field) -> Expr {
    let (name, kind) = (field.name().clone(), field.data_type());
    let check = move |arguments: &[ColumnarValue]| match would_be_cut(&arguments[0].to_array(1)?)? {
        false => Ok(arguments[0].clone()),
        true => Err(external(error!(
            Invalid,
            "column {name} has nanoseconds, which would be cut; use date_trunc('microsecond', ...) to say so, or declare it TIMESTAMP_NS in format version 3"
        ))),
    };
    let function = create_udf("whole_micros", vec![kind.clone()], kind.clone(), Volatility::Immutable, Arc::new(check));
    function.call(vec![column]).alias(field.name())
}

/// The same `rows`, or an error when one is met that has a time finer than a microsecond.
pub(crate) fn with_whole_micros(rows: LogicalPlan) -> Result<LogicalPlan> {
    let (schema, is_fine) =
        (rows.schema().clone(), |field: &Field| has_nanos(&ArrayData::new_empty(field.data_type())));
    if !schema.fields().iter().any(|field| is_fine(field)) {
        return Ok(rows);
    }
    let columns = schema.columns().into_iter().map(Expr::Column).zip(schema.fields());
    let columns = columns.map(|(column, field)| if is_fine(field) { checked(column, field) } else { column });
    Ok(LogicalPlanBuilder::new(rows).project(Vec::from_iter(columns))?.build()?)
}
