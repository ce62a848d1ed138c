//! Arithmetic in which overflow is an error. DataFusion's wraps round, and lets a decimal outgrow its digits.

use arrow::array::{ArrayRef, AsArray, Datum};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type};
use arrow::error::ArrowError;
use datafusion::common::{Result, exec_datafusion_err};

use crate::kernel::{Call, Kernel, narrowed};

pub(crate) const ADD: Kernel = Kernel::new("checked_add", |call| checked(call, numeric::add)).strict().keeping_order();
pub(crate) const SUBTRACT: Kernel =
    Kernel::new("checked_subtract", |call| checked(call, numeric::sub)).strict().keeping_order();
pub(crate) const MULTIPLY: Kernel = Kernel::new("checked_multiply", |call| checked(call, numeric::mul)).strict();
pub(crate) const NEGATE: Kernel =
    Kernel::new("checked_negate", |call| explained(numeric::neg(&call.array(0)?), call.returns)).strict();

/// Makes decimals of integers, so that their sum cannot wrap round.
pub(crate) const WIDEN: Kernel = Kernel::new("widen", |call| narrowed(&call.array(0)?, call.returns)).strict();

/// Gives a widened sum its own type again.
pub(crate) const NARROW: Kernel = Kernel::new("narrow", |call| {
    narrowed(&call.array(0)?, call.returns).map_err(|_| {
        exec_datafusion_err!("overflow: a sum does not fit in {}; cast its argument to a wider type", call.returns)
    })
})
.strict();

fn checked(call: &Call, operation: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>) -> Result<ArrayRef> {
    let result = operation(&*call.datum(0)?, &*call.datum(1)?).and_then(|result| {
        if let DataType::Decimal128(precision, _) = result.data_type() {
            result.as_primitive::<Decimal128Type>().validate_decimal_precision(*precision)?;
        }
        Ok(result)
    });
    explained(result, call.returns)
}

fn explained(result: Result<ArrayRef, ArrowError>, kind: &DataType) -> Result<ArrayRef> {
    result.map_err(|cause| {
        let cause = cause.to_string();
        let sum = cause.split_once("happened on: ").map_or("a result", |parts| parts.1);
        exec_datafusion_err!("overflow: {sum} does not fit in {kind}; cast an operand to a wider type")
    })
}
