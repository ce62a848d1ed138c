//! In SQL, -0.0 equals 0.0, and every NaN is the same and above all numbers. Arrow goes by their bits.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, make_array, make_comparator};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use crate::kernel::{Call, Kernel};

pub(crate) const CANONICAL: Kernel = Kernel::new("canonical", |call| canonical(&call.array(0)?)).strict();

/// An integer that sorts as the float does, for `min` and `max`, which are erratic with NaN.
pub(crate) const TO_RANK: Kernel = Kernel::new("float_to_rank", |call| {
    let rank = |x: f64| flipped(if x.is_nan() { f64::NAN } else { x }.to_bits() as i64);
    Ok(Arc::new(cast(&call.array(0)?, &DataType::Float64)?.as_primitive::<Float64Type>().unary::<_, Int64Type>(rank)))
})
.strict();
pub(crate) const FROM_RANK: Kernel =
    Kernel::new("float_from_rank", |call| call.map(|row| f64::from_bits(flipped(row.whole(0)) as u64))).strict();

/// Of equal values these give the first, with its own sign.
pub(crate) const GREATEST: Kernel = Kernel::new("greatest_float", |call| extreme(call, Ordering::Greater));
pub(crate) const LEAST: Kernel = Kernel::new("least_float", |call| extreme(call, Ordering::Less));

fn extreme(call: &Call, wanted: Ordering) -> Result<ArrayRef> {
    (1..call.arguments.len()).try_fold(call.array(0)?, |best, place| {
        let other = call.array(place)?;
        let compare = make_comparator(&canonical(&other)?, &canonical(&best)?, SortOptions::default())?;
        let wins = |row| other.is_valid(row) && (best.is_null(row) || compare(row, row) == wanted);
        Ok(zip(&BooleanArray::from_iter((0..call.rows).map(wins)), &other, &best)?)
    })
}

fn flipped(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

pub(crate) fn has_floats(kind: &DataType) -> bool {
    match kind {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            has_floats(item.data_type())
        }
        DataType::Struct(fields) => fields.iter().any(|field| has_floats(field.data_type())),
        _ => matches!(kind, DataType::Float32 | DataType::Float64),
    }
}

/// The same values, with one zero and one NaN.
pub(crate) fn canonical(values: &ArrayRef) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        DataType::Float32 => Arc::new(
            values
                .as_primitive::<Float32Type>()
                .unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }),
        ),
        DataType::Float64 => Arc::new(
            values
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }),
        ),
        kind if has_floats(kind) => {
            let data = values.to_data();
            let children = data.child_data().iter().map(|child| Ok(canonical(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => values.clone(),
    })
}

/// `expr`, ready to be compared, grouped or sorted.
pub(crate) fn comparable(expr: Expr, kind: &DataType) -> Result<Expr> {
    if !has_floats(kind) || without_canonical(&expr).is_some() { Ok(expr) } else { CANONICAL.call(vec![expr], kind) }
}

/// The operand, if `expr` is one whose -0.0 is compared as 0.0.
pub fn without_canonical(expr: &Expr) -> Option<&Expr> {
    CANONICAL.arguments(expr)?.first()
}
