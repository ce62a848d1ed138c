//! Between decimals, text and floats, with one rounding at most.

use arrow::datatypes::i256;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};

/// No decimal or double has a digit further from the point.
const MAX_EXPONENT: i64 = 400;

/// Digits with perhaps a sign, a point and an exponent.
pub(crate) fn parse(text: &str) -> Option<BigDecimal> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    // The parser of floats knows where each of those may stand.
    let number: BigDecimal = text.parse().ok().filter(|_| is_plain && text.parse::<f64>().is_ok())?;
    (number.fractional_digit_count().abs() <= MAX_EXPONENT).then_some(number)
}

/// The digits of `number` at this precision and scale, with halves rounded away from zero. `None` if it is too large.
pub(crate) fn fit(number: &BigDecimal, precision: u8, scale: i8) -> Option<i128> {
    let digits = number.with_scale_round(scale.into(), RoundingMode::HalfUp).into_bigint_and_exponent().0.to_i128()?;
    has_room(digits, precision).then_some(digits)
}

pub(crate) fn has_room(digits: i128, precision: u8) -> bool {
    10u128.checked_pow(precision.into()).is_none_or(|limit| digits.unsigned_abs() < limit)
}

/// The nearest double.
pub(crate) fn to_double(digits: i128, scale: i8) -> f64 {
    // Both are then exact, and so their quotient is rounded once.
    if digits.unsigned_abs() < 1 << 53 && (0..=18).contains(&scale) {
        return digits as i64 as f64 / 10i64.pow(scale as u32) as f64;
    }
    format!("{digits}e{}", -i32::from(scale)).parse().unwrap_or(f64::NAN)
}

pub(crate) fn to_float(digits: i128, scale: i8) -> f32 {
    format!("{digits}e{}", -i32::from(scale)).parse().unwrap_or(f32::NAN)
}

pub(crate) fn power_of_ten(exponent: i32) -> Option<i256> {
    i256::from(10).checked_pow(exponent.try_into().ok()?)
}

/// The quotient, with a half rounded away from zero.
pub(crate) fn divide_rounding(dividend: i256, divisor: i256) -> Option<i256> {
    let (quotient, rest) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?.wrapping_abs());
    let away = if dividend.is_negative() == divisor.is_negative() { i256::ONE } else { i256::MINUS_ONE };
    if rest >= divisor.wrapping_abs() - rest { quotient.checked_add(away) } else { Some(quotient) }
}
