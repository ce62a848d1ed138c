//! Spark's arithmetic on numbers: the type of each result, and its rounding.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::i256;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::{Expr, Operator, binary_expr};

use super::cast::name_of;
use super::function::kernel;
use super::types::{usual, wider};
use crate::kernel::{Call, Kernel, Row};
use crate::kernels::decimals::{divide_rounding, has_room, power_of_ten};
use crate::scope::{Scope, Typed, cast, digits, digits_of};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    IntegerDivide,
    Remainder,
    PositiveRemainder,
}

use Operation::*;

/// In the order of the operations, and then again with null in place of an error.
pub(super) const KERNELS: &[Kernel] = &[
    kernel("add", |call| run(call, Add, false)).keeping_order(),
    kernel("subtract", |call| run(call, Subtract, false)).keeping_order(),
    kernel("multiply", |call| run(call, Multiply, false)),
    kernel("divide", |call| run(call, Divide, false)),
    kernel("integer_divide", |call| run(call, IntegerDivide, false)),
    kernel("remainder", |call| run(call, Remainder, false)),
    kernel("pmod", |call| run(call, PositiveRemainder, false)),
    kernel("try_add", |call| run(call, Add, true)),
    kernel("try_subtract", |call| run(call, Subtract, true)),
    kernel("try_multiply", |call| run(call, Multiply, true)),
    kernel("try_divide", |call| run(call, Divide, true)),
];

pub(super) fn lower(scope: Scope, left: Typed, operation: Operation, right: Typed, is_try: bool) -> Result<Expr> {
    let (a, b) = (usual(scope, &left.kind), usual(scope, &right.kind));
    let unknown = if operation == IntegerDivide { Int64 } else { Float64 };
    let common = wider(scope, &a, &b).map(|kind| if kind.is_null() { unknown } else { kind });
    let Some(common) = common.filter(|kind| kind.is_numeric() && !(operation == IntegerDivide && kind.is_floating()))
    else {
        return plan_err!("this arithmetic takes no {} and {}; cast one of them", name_of(&a), name_of(&b));
    };
    let own_digits = |own: &Typed| if own.kind == Int8 { digits(&Int8) } else { digits_of(own) }.or(digits(&common));
    let (kinds, gives, is_exact) = match (own_digits(&left).zip(own_digits(&right)), operation) {
        (Some((a, b)), _) if common.is_decimal() => {
            let (whole, scale) = match operation {
                Add | Subtract => (a.0.max(b.0) + 1, a.1.max(b.1)),
                Multiply => (a.0 + b.0 + 1, a.1 + b.1),
                Divide | IntegerDivide => (a.0 + b.1, (a.1 + b.0 + b.1 + 1).max(6)),
                Remainder | PositiveRemainder => (a.0.min(b.0), a.1.max(b.1)),
            };
            // Past 38 digits, those after the point go first, but for six.
            let kept = if whole + scale > 38 { (38 - whole).max(scale.min(6)) } else { scale };
            let decimal = |(whole, scale): (i32, i32)| Decimal128((whole + scale).clamp(1, 38) as u8, scale as i8);
            (
                [decimal(a), decimal(b)],
                if operation == IntegerDivide { Int64 } else { decimal((whole, kept)) },
                whole + scale <= 38,
            )
        }
        (_, Divide) => ([Float64, Float64], Float64, true),
        (_, IntegerDivide) => ([Int64, Int64], Int64, true),
        _ => ([common.clone(), common.clone()], common, true),
    };
    let (left, right) = (scope.coerce(left, &kinds[0])?, scope.coerce(right, &kinds[1])?);
    let plain =
        [Operator::Plus, Operator::Minus, Operator::Multiply].get(operation as usize).filter(|_| is_exact && !is_try);
    match plain {
        Some(op) if gives.is_decimal() => Ok(cast(binary_expr(left, *op, right), &gives)),
        Some(op) => Ok(binary_expr(left, *op, right)),
        None => KERNELS[operation as usize + if is_try { 7 } else { 0 }].call(vec![left, right], &gives),
    }
}

fn run(call: &Call, operation: Operation, is_try: bool) -> Result<ArrayRef> {
    let divides = !matches!(operation, Add | Subtract | Multiply);
    // A result that is missing has overflowed, unless its divisor is zero.
    fn checked<T>(result: Option<T>, is_by_zero: bool, is_try: bool, kind: &DataType) -> Result<Option<T>> {
        match (result, is_by_zero) {
            (Some(result), false) => Ok(Some(result)),
            _ if is_try => Ok(None),
            (_, true) => exec_err!("division by zero; try_divide gives null for it"),
            _ => exec_err!("overflow: a result does not fit in {}; cast an operand to a wider type", name_of(kind)),
        }
    }
    let (gives, exact) = (call.returns, |row: Row| exact(call, row, operation));
    match gives {
        Float32 | Float64 => call.try_map(|row| {
            let (a, b) = (row.real(0), row.real(1));
            let rounded = |wide: f64| if *gives == Float32 { (wide as f32).into() } else { wide };
            let result = match operation {
                Add => a + b,
                Subtract => a - b,
                Multiply => a * b,
                Divide | IntegerDivide => a / b,
                PositiveRemainder if a % b < 0.0 => rounded(a % b + b) % b,
                Remainder | PositiveRemainder => a % b,
            };
            checked(Some(result), divides && b == 0.0, is_try, gives)
        }),
        Decimal128(precision, _) => call.try_map(|row| {
            let result = exact(row).filter(|own| has_room(*own, *precision));
            checked(result, divides && row.decimal(1) == 0, is_try, gives)
        }),
        _ => call.try_map(|row| {
            let limit = 1i128 << (8 * gives.primitive_width().unwrap_or(8) - 1);
            let result = exact(row).filter(|own| (-limit..limit).contains(own)).map(|own| own as i64);
            checked(result, divides && row.decimal(1) == 0, is_try, gives)
        }),
    }
}

/// The digits of the result at its own scale.
fn exact(call: &Call, row: Row, operation: Operation) -> Option<i128> {
    let scale = |kind: &DataType| digits(kind).map_or(0, |own| own.1);
    let (first, second, wanted) = (scale(call.kind(0)), scale(call.kind(1)), scale(call.returns));
    let shifted = |value: i256, places: i32| match places {
        0 => Some(value),
        1.. => value.checked_mul(power_of_ten(places)?),
        _ => divide_rounding(value, power_of_ten(-places)?),
    };
    let (a, b, common) = (i256::from_i128(row.decimal(0)), i256::from_i128(row.decimal(1)), first.max(second));
    let aligned = || shifted(a, common - first).zip(shifted(b, common - second));
    let result = match operation {
        Multiply => shifted(a.checked_mul(b)?, wanted - first - second),
        Divide => {
            let places = wanted + second - first;
            divide_rounding(shifted(a, places.max(0))?, shifted(b, (-places).max(0))?)
        }
        IntegerDivide => aligned().and_then(|(a, b)| a.checked_div(b)),
        _ => {
            let (a, b) = aligned()?;
            let result = match operation {
                Add => a.checked_add(b),
                Subtract => a.checked_sub(b),
                PositiveRemainder if a.checked_rem(b)?.is_negative() => {
                    a.checked_rem(b)?.checked_add(b)?.checked_rem(b)
                }
                _ => a.checked_rem(b),
            };
            shifted(result?, wanted - common)
        }
    };
    result?.to_i128()
}
