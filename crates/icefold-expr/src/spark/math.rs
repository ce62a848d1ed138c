//! Spark's functions of numbers. `libm`'s powers round as Java's strict ones do.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType::*;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, plan_err};
use datafusion::functions::math;
use datafusion::logical_expr::{Expr, Operator, lit};
use datafusion_spark::function::bitwise;

use super::arithmetic::{self, Operation};
use super::function::Takes::{self, Any, Double, Int, Long, Number};
use super::function::{Function, custom, exprs, kernel, simple};
use super::{logarithms, operators};
use crate::kernel::{Call, Kernel};
use crate::kernels::decimals;
use crate::lower::exactly;
use crate::scope::{Scope, Typed, cast, digits};

pub(super) const FUNCTIONS: &[Function] = &[
    custom("abs", &[Number], |_, given| Ok(math::abs().call(exprs(given)))),
    custom("positive", &[Number], |_, mut given| Ok(given.remove(0).expr)),
    custom("negative", &[Any], |scope, mut given| {
        let operand = given.remove(0);
        let is_interval = matches!(operand.kind, Interval(_) | Duration(_));
        match if is_interval { operand } else { Number.fit(scope, "-", operand)? } {
            // DataFusion negates no duration.
            Typed { expr, kind: Duration(_) } => Ok(lit(ScalarValue::DurationMicrosecond(Some(0))) - expr),
            other => Ok(-other.expr),
        }
    }),
    custom("~", &[Any], |scope, mut given| {
        operators::bitwise(scope, given.remove(0), Operator::BitwiseXor, ScalarValue::from(-1i8).into())
    }),
    custom("shiftleft", &[Any, Int], |scope, given| shift(scope, given, SHIFT_LEFT)),
    custom("shiftright", &[Any, Int], |scope, given| shift(scope, given, SHIFT_RIGHT)),
    custom("mod", &[Any, Any], |scope, given| operate(scope, given, Operation::Remainder, false)),
    custom("pmod", &[Any, Any], |scope, given| operate(scope, given, Operation::PositiveRemainder, false)),
    custom("try_add", &[Any, Any], |scope, given| operate(scope, given, Operation::Add, true)),
    custom("try_subtract", &[Any, Any], |scope, given| operate(scope, given, Operation::Subtract, true)),
    custom("try_multiply", &[Any, Any], |scope, given| operate(scope, given, Operation::Multiply, true)),
    custom("try_divide", &[Any, Any], |scope, given| operate(scope, given, Operation::Divide, true)),
    custom("round", &[Number, Any], |_, given| rounded(given, ROUND)).optional(1),
    custom("bround", &[Number, Any], |_, given| rounded(given, ROUND_TO_EVEN)).optional(1),
    custom("ceil ceiling", &[Number], |_, given| whole(given, CEIL)),
    custom("floor", &[Number], |_, given| whole(given, FLOOR)),
    custom("isnan", &[Double], |_, given| Ok(math::isnan().call(exprs(given)).is_true())),
    custom("pi", &[], |_, _| Ok(lit(std::f64::consts::PI))),
    custom("rand random", &[], |_, _| Ok(math::random().call(Vec::new()))),
    simple("sign signum", &[Double], Double, |call| {
        call.map(|row| if row.real(0) == 0.0 { row.real(0) } else { row.real(0).signum() })
    }),
    simple("sqrt", &[Double], Double, |call| call.map(|row| row.real(0).sqrt())),
    simple("exp", &[Double], Double, |call| call.map(|row| libm::exp(row.real(0)))),
    simple("power pow", &[Double, Double], Double, |call| {
        call.map(|row| match (row.real(0), row.real(1)) {
            (base, exponent) if base.abs() == 1.0 && !exponent.is_finite() => f64::NAN,
            (base, exponent) => libm::pow(base, exponent),
        })
    }),
    simple("ln", &[Double], Double, |call| call.try_map(|row| Ok(logarithm(row.real(0))))),
    simple("log2", &[Double], Double, |call| {
        call.try_map(|row| Ok(logarithm(row.real(0)).map(|own| own / logarithms::ln(2.0))))
    }),
    simple("log10", &[Double], Double, |call| {
        call.try_map(|row| Ok(logarithm(row.real(0)).map(|_| logarithms::log10(row.real(0)))))
    }),
    simple("log", &[Double, Double], Double, |call| {
        let has_base = call.arguments.len() == 2;
        call.try_map(|row| {
            Ok(logarithm(row.real(0))
                .and_then(|first| if has_base { Some(logarithm(row.real(1))? / first) } else { Some(first) }))
        })
    })
    .optional(1),
];

const SHIFT_LEFT: Kernel = kernel("shiftleft", |call| call.through(&bitwise::shiftleft()));
const SHIFT_RIGHT: Kernel = kernel("shiftright", |call| call.through(&bitwise::shiftright()));
const ROUND: Kernel = kernel("round", |call| round(call, RoundingMode::HalfUp));
const ROUND_TO_EVEN: Kernel = kernel("bround", |call| round(call, RoundingMode::HalfEven));
const CEIL: Kernel = kernel("ceil", |call| to_whole(call, RoundingMode::Ceiling));
const FLOOR: Kernel = kernel("floor", |call| to_whole(call, RoundingMode::Floor));
pub(super) const KERNELS: &[Kernel] = &[SHIFT_LEFT, SHIFT_RIGHT, ROUND, ROUND_TO_EVEN, CEIL, FLOOR];

fn logarithm(value: f64) -> Option<f64> {
    if value <= 0.0 { None } else { Some(logarithms::ln(value)) }
}

fn operate(scope: Scope, given: Vec<Typed>, operation: Operation, is_try: bool) -> Result<Expr> {
    let [left, right] = exactly(given)?;
    arithmetic::lower(scope, left, operation, right, is_try)
}

fn shift(scope: Scope, given: Vec<Typed>, kernel: Kernel) -> Result<Expr> {
    let [value, places] = exactly(given)?;
    let takes: Takes = if value.kind == Int64 { Long } else { Int };
    let value = takes.fit(scope, kernel.name, value)?;
    kernel.call(vec![value.expr, places.expr], &value.kind)
}

fn rounded(mut given: Vec<Typed>, kernel: Kernel) -> Result<Expr> {
    let Some(places) =
        given.get(1).map_or(Some(0), Typed::integer).filter(|own| own.abs() <= 300).map(|own| own as i32)
    else {
        return plan_err!("the places of {} must be written out as an integer", kernel.name);
    };
    let value = given.remove(0);
    let kind = match (&value.kind, digits(&value.kind)) {
        (Decimal128(..), Some((whole, _))) if places < 0 => Decimal128((whole + 1).max(1 - places).min(38) as u8, 0),
        (Decimal128(..), Some((whole, scale))) => {
            Decimal128((whole + 1 + scale.min(places)).min(38) as u8, scale.min(places) as i8)
        }
        (other, _) => other.clone(),
    };
    kernel.call(vec![value.expr, lit(places)], &kind)
}

fn whole(mut given: Vec<Typed>, kernel: Kernel) -> Result<Expr> {
    let Typed { expr, kind } = given.remove(0);
    match kind {
        Decimal128(_, 0) => Ok(expr),
        Decimal128(precision, scale) => kernel.call(vec![expr], &Decimal128((precision - scale as u8 + 1).min(38), 0)),
        Float32 | Float64 => kernel.call(vec![expr], &Int64),
        _ => Ok(cast(expr, &Int64)),
    }
}

fn to_whole(call: &Call, mode: RoundingMode) -> Result<ArrayRef> {
    let is_up = mode == RoundingMode::Ceiling;
    match digits(call.kind(0)).map(|own| 10i128.saturating_pow(own.1 as u32)) {
        Some(one) => {
            call.map(|row| if is_up { -(-row.decimal(0)).div_euclid(one) } else { row.decimal(0).div_euclid(one) })
        }
        None => call.map(|row| if is_up { row.real(0).ceil() } else { row.real(0).floor() } as i64),
    }
}

fn round(call: &Call, mode: RoundingMode) -> Result<ArrayRef> {
    let overflow = || exec_datafusion_err!("overflow: a rounded number does not fit in {}", call.returns);
    let scale = |kind| digits(kind).map_or(0, |own| i64::from(own.1));
    let exact = |row: crate::kernel::Row| {
        let number = BigDecimal::new(row.decimal(0).into(), scale(call.kind(0))).with_scale_round(row.whole(1), mode);
        number.with_scale(scale(call.returns)).into_bigint_and_exponent().0
    };
    match call.returns {
        Float32 | Float64 => call.map(|row| round_double(row.real(0), row.whole(1), mode)),
        Decimal128(..) => call.try_map(|row| exact(row).to_i128().ok_or_else(overflow).map(Some)),
        _ => call.try_map(|row| exact(row).to_i64().ok_or_else(overflow).map(Some)),
    }
}

/// A double is rounded as the shortest decimal that stands for it.
fn round_double(value: f64, places: i64, mode: RoundingMode) -> f64 {
    if (0..=15).contains(&places) {
        let one = 10i64.pow(places as u32) as f64;
        let scaled = value * one;
        // Far from a half, the error of the product cannot matter.
        if scaled.abs() < 1e12 && (scaled.abs().fract() - 0.5).abs() > 1e-3 {
            return scaled.round() / one + 0.0;
        }
    }
    let rounded = decimals::parse(&format!("{value:e}")).map(|own| own.with_scale_round(places, mode));
    rounded.and_then(|own| own.to_scientific_notation().parse().ok()).unwrap_or(value)
}
