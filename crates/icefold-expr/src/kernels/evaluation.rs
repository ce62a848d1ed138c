//! Has an operand worked out once for each row. DataFusion would draw a random one twice, or take one for a constant.

use arrow::array::ArrayRef;
use arrow::compute::kernels::cmp::lt_eq;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{and_kleene, is_not_null};
use datafusion::common::Result;

use crate::kernel::{Call, Kernel};

/// For an item of an `IN` list, which DataFusion tries on no rows. A CASE then gives one value, and passes for a constant.
pub(crate) const VARYING: Kernel = Kernel::new("varying", |call| call.array(0)).strict().for_each_row();

/// A column even of a constant, which is therefore never folded.
pub(crate) const AS_COLUMN: Kernel = Kernel::new("as_column", |call| call.array(0)).strict().for_each_row();

pub(crate) const BETWEEN: Kernel = Kernel::new("between_once", |call| {
    let (operand, low, high) = (call.array(0)?, call.array(1)?, call.array(2)?);
    Ok(std::sync::Arc::new(and_kleene(&lt_eq(&low, &operand)?, &lt_eq(&operand, &high)?)?))
});

pub(crate) const COALESCE: Kernel = Kernel::new("coalesce_once", first_known);

fn first_known(call: &Call) -> Result<ArrayRef> {
    (1..call.arguments.len())
        .try_fold(call.array(0)?, |known, place| Ok(zip(&is_not_null(&known)?, &known, &call.array(place)?)?))
}
