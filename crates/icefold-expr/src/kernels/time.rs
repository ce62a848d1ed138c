//! Shifts and truncates dates and timestamps, in any year and on the days when clocks change.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use chrono::{Datelike, Days, Months, NaiveDate};
use datafusion::common::{Result, exec_err};

use crate::kernel::{Call, Kernel};
use crate::zone::{Clock, DAY_SECONDS, date_of, days_of, out_of_range};

pub(crate) const ADD_INTERVAL: Kernel = Kernel::new("add_interval", |call| shift(call, 1)).strict().keeping_order();
pub(crate) const SUBTRACT_INTERVAL: Kernel =
    Kernel::new("subtract_interval", |call| shift(call, -1)).strict().keeping_order();

/// Takes a timestamp and the name of a unit.
pub(crate) const TRUNCATE: Kernel = Kernel::new("truncate_time", |call| {
    let (clock, unit) = (Clock::of(call.kind(0))?, call.constant_text(1).unwrap_or_default());
    let (second, day) = (clock.per_second, clock.per_day());
    let steps = [
        ("microsecond", second / 1_000_000),
        ("millisecond", second / 1000),
        ("second", second),
        ("minute", 60 * second),
        ("hour", 3600 * second),
        ("day", day),
    ];
    let step = steps.into_iter().find(|step| step.0 == unit).map(|step| step.1.max(1));
    call.try_map(|row| {
        let wall = clock.wall(row.whole(0))?;
        let (start, offset) = match step {
            Some(step) => (wall.checked_sub(wall.rem_euclid(step)), Some(clock.offset(row.whole(0)))),
            None => (days_of(first_day(date_of(wall.div_euclid(day))?, unit)?).checked_mul(day), None),
        };
        clock.instant(start.ok_or_else(out_of_range)?, offset).map(Some)
    })
})
.strict()
.keeping_order();

pub(crate) const UNITS: [&str; 10] =
    ["microsecond", "millisecond", "second", "minute", "hour", "day", "week", "month", "quarter", "year"];

/// Of the week, month, quarter or year that `date` is in.
pub(crate) fn first_day(date: NaiveDate, unit: &str) -> Result<NaiveDate> {
    let first = match unit {
        "week" => date.checked_sub_days(Days::new(date.weekday().num_days_from_monday().into())),
        "month" => date.with_day(1),
        "quarter" => NaiveDate::from_ymd_opt(date.year(), date.month0() / 3 * 3 + 1, 1),
        "year" => date.with_ordinal(1),
        _ => return exec_err!("a date cannot be truncated to '{unit}'"),
    };
    first.ok_or_else(out_of_range)
}

/// A day that the month lacks becomes its last.
pub(crate) fn add_months(days: i64, months: i64) -> Result<i64> {
    let (date, count) = (date_of(days)?, Months::new(months.unsigned_abs().try_into().map_err(|_| out_of_range())?));
    let shifted = if months < 0 { date.checked_sub_months(count) } else { date.checked_add_months(count) };
    Ok(days_of(shifted.ok_or_else(out_of_range)?))
}

/// Months and days go by the calendar, and the rest by the time that passes.
fn shift(call: &Call, sign: i64) -> Result<ArrayRef> {
    let (clock, kind) = (Clock::of(call.kind(0))?, call.kind(1));
    let day_nanos = i128::from(DAY_SECONDS) * 1_000_000_000;
    call.try_map(|row| {
        let (mut time, (months, mut days, mut nanos)) = (row.whole(0), row.span(1, kind));
        // For Spark, whose intervals these are, 24 hours are a day.
        if matches!(kind, DataType::Duration(_)) {
            (days, nanos) = ((nanos / day_nanos) as i64, nanos % day_nanos);
        }
        let later = |day: i64| Result::<i64>::Ok(add_months(day, sign * months)? + sign * days);
        if *call.kind(0) == DataType::Date32 {
            if nanos % day_nanos != 0 {
                return exec_err!("a date cannot take a part of a day; cast it to TIMESTAMP first");
            }
            return Ok(Some(days_of(date_of(later(time)? + sign * (nanos / day_nanos) as i64)?)));
        }
        if (months, days) != (0, 0) {
            let (wall, day) = (clock.wall(time)?, clock.per_day());
            let shifted = later(wall.div_euclid(day))?.checked_mul(day);
            let shifted = shifted.and_then(|start| start.checked_add(wall.rem_euclid(day)));
            time = clock.instant(shifted.ok_or_else(out_of_range)?, Some(clock.offset(time)))?;
        }
        let rest = i128::from(sign) * nanos * i128::from(clock.per_second) / 1_000_000_000;
        (i128::from(time) + rest).try_into().map(Some).map_err(|_| out_of_range())
    })
}
