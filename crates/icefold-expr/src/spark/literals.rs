//! Spark's numbers and intervals, as they are written.

use arrow::datatypes::IntervalMonthDayNano;
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{Expr, lit};

use crate::kernels::decimals;
use crate::zone::{DAY_MICROS, MICROS};

pub(crate) fn number(text: &str) -> Result<Expr> {
    let digits = text.trim_end_matches(['L', 'S', 'Y', 'D', 'F', 'B']);
    let decimal = || {
        let number = decimals::parse(digits)?;
        let scale = i8::try_from(number.fractional_digit_count().max(0)).ok().filter(|scale| *scale <= 38)?;
        let value = decimals::fit(&number, 38, scale)?;
        let precision = (value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1).max(scale as u8);
        Some(ScalarValue::Decimal128(Some(value), precision, scale))
    };
    let double = || digits.parse::<f64>().ok().filter(|value| value.is_finite()).map(ScalarValue::from);
    let long = || digits.parse::<i64>().ok().map(ScalarValue::from);
    let value = match &text[digits.len()..] {
        "Y" => digits.parse::<i8>().ok().map(Into::into),
        "S" => digits.parse::<i16>().ok().map(Into::into),
        "L" => long(),
        "F" => digits.parse::<f32>().ok().filter(|value| value.is_finite()).map(Into::into),
        "BD" => decimal(),
        suffix if suffix == "D" || digits.contains(['e', 'E']) => double(),
        _ => digits.parse::<i32>().ok().map(Into::into).or_else(long).or_else(decimal),
    };
    Ok(lit(value.ok_or_else(|| plan_datafusion_err!("the number {text} is out of range for its type"))?))
}

/// The months and microseconds of one of this unit.
pub(super) fn unit(name: &str) -> Option<(i64, i64)> {
    let name = name.to_lowercase();
    Some(match name.strip_suffix('s').unwrap_or(&name) {
        "year" => (12, 0),
        "quarter" => (3, 0),
        "month" => (1, 0),
        "week" => (0, 7 * DAY_MICROS),
        "day" => (0, DAY_MICROS),
        "hour" => (0, 3600 * MICROS),
        "minute" => (0, 60 * MICROS),
        "second" => (0, MICROS),
        "millisecond" => (0, 1000),
        "microsecond" => (0, 1),
        _ => return None,
    })
}

/// Spark has intervals of months, of whole days, and of time. Added to a date, only the last makes a timestamp.
pub(crate) fn interval(text: &str) -> Result<Expr> {
    let words = Vec::from_iter(text.split_whitespace().skip_while(|word| word.eq_ignore_ascii_case("interval")));
    let wrong = || plan_datafusion_err!("'{text}' is not an interval; write one like INTERVAL 90 DAYS");
    let (mut months, mut micros) = (None, None);
    let mut is_whole_days = true;
    for part in words.chunks(2) {
        let [count, name] = part else { return Err(wrong()) };
        let (per_month, per_micro) = unit(name).ok_or_else(wrong)?;
        let count =
            decimals::parse(count).filter(|count| count.is_integer() || per_micro == MICROS).ok_or_else(wrong)?;
        let amount = decimals::fit(&(count * (per_month + per_micro)), 19, 0).ok_or_else(wrong)?;
        *(if per_month > 0 { &mut months } else { &mut micros }).get_or_insert(0) += amount;
        is_whole_days &= per_micro % DAY_MICROS == 0;
    }
    let value = match (months, micros.map(i64::try_from)) {
        (Some(_), Some(_)) => {
            return plan_err!("an interval has either months or days, and '{text}' has both; add two");
        }
        (Some(months), _) => ScalarValue::IntervalYearMonth(Some(months.try_into().map_err(|_| wrong())?)),
        (_, Some(Ok(micros))) if is_whole_days => {
            ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano::new(0, (micros / DAY_MICROS) as i32, 0)))
        }
        (_, Some(Ok(micros))) => ScalarValue::DurationMicrosecond(Some(micros)),
        _ => return Err(wrong()),
    };
    Ok(lit(value))
}
