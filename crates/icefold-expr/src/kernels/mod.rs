//! The kernels of both dialects.

pub(crate) mod arithmetic;
pub(crate) mod bounded;
pub(crate) mod convert;
pub(crate) mod decimals;
pub(crate) mod evaluation;
pub(crate) mod floats;
pub(crate) mod sliding;
pub(crate) mod time;
pub(crate) mod wide_sum;

use crate::kernel::Kernel;

pub(crate) fn all() -> impl Iterator<Item = Kernel> {
    let own = [
        arithmetic::ADD,
        arithmetic::SUBTRACT,
        arithmetic::MULTIPLY,
        arithmetic::NEGATE,
        arithmetic::WIDEN,
        arithmetic::NARROW,
        bounded::WITHIN_LIMITS,
        convert::CONVERT,
        convert::TRY_CONVERT,
        convert::SATURATE,
        evaluation::AS_COLUMN,
        evaluation::BETWEEN,
        evaluation::COALESCE,
        evaluation::VARYING,
        floats::CANONICAL,
        floats::GREATEST,
        floats::LEAST,
        floats::TO_RANK,
        floats::FROM_RANK,
        time::ADD_INTERVAL,
        time::SUBTRACT_INTERVAL,
        time::TRUNCATE,
    ];
    own.into_iter().chain(bounded::FUNCTIONS)
}
