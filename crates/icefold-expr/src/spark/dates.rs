//! Spark's functions of dates and timestamps.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{IntervalMonthDayNano, IntervalMonthDayNanoType};
use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err, plan_datafusion_err, plan_err};
use datafusion::functions::datetime;
use datafusion::logical_expr::{Expr, lit};

use super::cast_kernel::{MONTHS, SPAN};
use super::function::Takes::{self, Any, AnyTime, Date, Double, Int, Long, Text, Time};
use super::function::{Function, custom, kernel, simple, written_text};
use super::patterns::Pattern;
use super::{cast, literals, spelled};
use crate::kernel::{Call, Kernel, Row};
use crate::kernels::time::{ADD_INTERVAL, TRUNCATE, UNITS, add_months, first_day};
use crate::lower::exactly;
use crate::scope::{Scope, Typed, WALL_CLOCK, is_datetime};
use crate::zone::{Clock, DAY_MICROS, MICROS, date_of, days_of, out_of_range};

const USUAL_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub(super) const FUNCTIONS: &[Function] = &[
    custom("current_timestamp now", &[], |scope, _| Ok(now(scope))),
    custom("current_date curdate", &[], |scope, _| Ok(crate::scope::cast(now(scope), &Date32))),
    custom("localtimestamp", &[], |scope, _| Ok(crate::scope::cast(now(scope), &WALL_CLOCK))),
    custom("year", &[Any], |scope, given| part(scope, "year", given)),
    custom("quarter", &[Any], |scope, given| part(scope, "quarter", given)),
    custom("month", &[Any], |scope, given| part(scope, "month", given)),
    custom("weekofyear", &[Any], |scope, given| part(scope, "week", given)),
    custom("day dayofmonth", &[Any], |scope, given| part(scope, "day", given)),
    custom("dayofweek", &[Any], |scope, given| part(scope, "dow", given)),
    custom("weekday", &[Any], |scope, given| Ok(part(scope, "dow_iso", given)? - lit(1))),
    custom("dayofyear", &[Any], |scope, given| part(scope, "doy", given)),
    custom("hour", &[Any], |scope, given| part(scope, "hour", given)),
    custom("minute", &[Any], |scope, given| part(scope, "minute", given)),
    simple("second", &[AnyTime], Int, |call| of_time(call, |time| time.second().into())),
    custom("date_part datepart", &[Text, Any], |scope, mut given| {
        part(scope, &written_text(&given.remove(0), "the part of a date")?.to_lowercase(), given)
    }),
    custom("date_add dateadd", &[Any, Any, Any], |scope, given| match given.len() {
        2 => shifted(scope, given, ADD_DAYS),
        _ => timestamp_add(scope, given),
    })
    .optional(1),
    custom("date_sub", &[Any, Any], |scope, given| shifted(scope, given, SUBTRACT_DAYS)),
    custom("timestampadd", &[Any, Any, Any], timestamp_add),
    custom("datediff date_diff", &[Any, Any, Any], |scope, given| match given.len() {
        2 => DAYS_BETWEEN.call(
            given.into_iter().map(|own| Ok(Date.fit(scope, "datediff", own)?.expr)).collect::<Result<_>>()?,
            &Int32,
        ),
        _ => timestamp_diff(scope, given),
    })
    .optional(1),
    custom("timestampdiff", &[Any, Any, Any], timestamp_diff),
    simple("add_months", &[Date, Int], Date, |call| {
        call.try_map(|row| add_months(row.whole(0), row.whole(1)).map(Some))
    })
    .keeping_order(),
    simple("months_between", &[Time, Time, Takes::Boolean], Double, months_between).optional(1),
    simple("last_day", &[Date], Date, |call| {
        call.try_map(|row| Ok(Some(add_months(days_of(first_day(date_of(row.whole(0))?, "month")?), 1)? - 1)))
    })
    .keeping_order(),
    simple("next_day", &[Date, Text], Date, |call| {
        call.try_map(|row| {
            let days = ["THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY"];
            let name = row.text(1).to_uppercase();
            let wanted = days.iter().position(|day| [&day[..2], &day[..3], day].contains(&&*name));
            let wanted = wanted.ok_or_else(|| exec_datafusion_err!("'{name}' is not a day of the week"))? as i64;
            Ok(Some(row.whole(0) + 1 + (wanted - 1 - row.whole(0)).rem_euclid(7)))
        })
    }),
    simple("make_date", &[Int, Int, Int], Date, |call| {
        call.try_map(|row| {
            match NaiveDate::from_ymd_opt(row.whole(0) as i32, row.whole(1) as u32, row.whole(2) as u32) {
                Some(date) => Ok(Some(days_of(date))),
                None => exec_err!("there is no date {}-{}-{}", row.whole(0), row.whole(1), row.whole(2)),
            }
        })
    }),
    custom("trunc", &[Date, Text], |_, mut given| {
        TRUNCATE_DATE.call(vec![given.remove(0).expr, lit(unit(&given[0], &UNITS[6..])?)], &Date32)
    }),
    custom("date_trunc", &[Text, Time], |scope, mut given| {
        TRUNCATE.call(vec![given.remove(1).expr, lit(unit(&given[0], &UNITS)?)], &scope.instant())
    }),
    custom("date_format", &[AnyTime, Text], |scope, mut given| format(scope, given.remove(0), given.pop())),
    custom("from_unixtime", &[Long, Text], |scope, mut given| format(scope, given.remove(0), given.pop())).optional(1),
    custom("to_date", &[Any, Text], |scope, given| match given.len() {
        1 => parse(scope, given, &Date32, false),
        _ => Ok(crate::scope::cast(parse(scope, given, &scope.instant(), false)?, &Date32)),
    })
    .optional(1),
    custom("to_timestamp", &[Any, Text], |scope, given| parse(scope, given, &scope.instant(), false)).optional(1),
    custom("try_to_timestamp", &[Any, Text], |scope, given| parse(scope, given, &scope.instant(), true)).optional(1),
    custom("unix_timestamp", &[Any, Text], unix_timestamp).optional(2),
    custom("to_unix_timestamp", &[Any, Text], unix_timestamp).optional(1),
    simple("unix_date", &[Date], Int, |call| call.map(|row| row.whole(0))).keeping_order(),
    simple("unix_seconds", &[Time], Long, |call| call.map(|row| row.whole(0).div_euclid(MICROS))).keeping_order(),
    simple("unix_millis", &[Time], Long, |call| call.map(|row| row.whole(0).div_euclid(1000))).keeping_order(),
    simple("unix_micros", &[Time], Long, |call| call.map(|row| row.whole(0))).keeping_order(),
    simple("date_from_unix_date", &[Int], Date, |call| call.map(|row| row.whole(0))).keeping_order(),
    custom("timestamp_seconds", &[Takes::Number], |scope, mut given| match given.remove(0) {
        own if own.kind.is_integer() => scope.coerce(own, &scope.instant()),
        _ => plan_err!("timestamp_seconds of a fraction is refused in Spark's dialect; cast it to TIMESTAMP"),
    }),
    simple("timestamp_millis", &[Long], Time, |call| {
        call.try_map(|row| row.whole(0).checked_mul(1000).ok_or_else(out_of_range).map(Some))
    }),
    simple("timestamp_micros", &[Long], Time, |call| call.map(|row| row.whole(0))),
    simple("from_utc_timestamp", &[Time, Text], Time, |call| {
        call.try_map(|row| zone(row)?.wall(row.whole(0)).map(Some))
    }),
    simple("to_utc_timestamp", &[Time, Text], Time, |call| {
        call.try_map(|row| zone(row)?.instant(row.whole(0), None).map(Some))
    }),
];

pub(super) const ADD_DAYS: Kernel =
    kernel("date_add", |call| call.map(|row| row.whole(0) + row.whole(1))).keeping_order();
pub(super) const SUBTRACT_DAYS: Kernel =
    kernel("date_sub", |call| call.map(|row| row.whole(0) - row.whole(1))).keeping_order();
/// As a number or as an interval.
pub(super) const DAYS_BETWEEN: Kernel = kernel("datediff", |call| match call.returns {
    Int32 => call.map(|row| row.whole(0) - row.whole(1)),
    _ => call.try_map(|row| interval_of_days(row.whole(0) - row.whole(1))),
})
.keeping_order();
/// Gives an interval of days back, unless Spark could not hold it.
pub(super) const CHECK_DAYS: Kernel = kernel("check_days", |call| {
    let given = call.arguments[0].to_array(call.rows)?;
    let mut intervals = given.as_primitive::<IntervalMonthDayNanoType>().iter().flatten();
    intervals.try_for_each(|interval| interval_of_days(interval.days.into()).map(drop))?;
    Ok(given)
});
pub(super) const SCALE_INTERVAL: Kernel = kernel("scale_interval", |call| {
    call.try_map(|row| row.whole(0).checked_mul(row.whole(1)).ok_or_else(out_of_range).map(Some))
});
const YEAR: Kernel = kernel("year", |call| of_date(call, |date| date.year().into())).keeping_order();
const TRUNCATE_DATE: Kernel =
    kernel("trunc", |call| call.try_map(|row| Ok(Some(days_of(first_day(date_of(row.whole(0))?, row.text(1))?)))))
        .keeping_order();
const FORMAT: Kernel = kernel("date_format", |call| {
    let (clock, mut last) = (Clock::of(call.kind(0))?, None);
    call.try_map(|row| Pattern::cached(&mut last, row.text(1), false)?.format(clock, row.whole(0)).map(Some))
});
const PARSE: Kernel = kernel("to_timestamp", |call| read(call, false));
const TRY_PARSE: Kernel = kernel("try_to_timestamp", |call| read(call, true));
/// Takes two timestamps, and the months and microseconds of a unit.
const UNITS_BETWEEN: Kernel = kernel("timestampdiff", |call| {
    let clock = Clock::of(call.kind(0))?;
    call.try_map(|row| {
        if row.whole(2) == 0 {
            return Ok(Some(
                ((i128::from(clock.wall(row.whole(1))?) - i128::from(clock.wall(row.whole(0))?))
                    / i128::from(row.whole(3))) as i64,
            ));
        }
        // The last day counts only if its time has come round, and the last month only if its day has.
        let (from, to) = (clock.show(row.whole(0))?, clock.show(row.whole(1))?);
        let last = match (to.date().cmp(&from.date()), to.time().cmp(&from.time())) {
            (Ordering::Greater, Ordering::Less) => to.date().pred_opt(),
            (Ordering::Less, Ordering::Greater) => to.date().succ_opt(),
            _ => None,
        };
        let place = |date: NaiveDate| 32 * month_number(date) + i64::from(date.day());
        let months = (place(last.unwrap_or(to.date())) - place(from.date())) / 32;
        Ok(Some(months / row.whole(2)))
    })
});

/// With the names that each goes by, and what it takes.
const PARTS: [(&str, Takes, Kernel); 11] = [
    ("year y years yr yrs", Date, YEAR),
    ("yearofweek", Date, kernel("yearofweek", |call| of_date(call, |date| date.iso_week().year().into()))),
    ("quarter qtr", Date, kernel("quarter", |call| of_date(call, |date| (date.month0() / 3 + 1).into()))),
    ("month mon mons months", Date, kernel("month", |call| of_date(call, |date| date.month().into()))),
    ("week w weeks", Date, kernel("week", |call| of_date(call, |date| date.iso_week().week().into()))),
    ("day d days", Date, kernel("day", |call| of_date(call, |date| date.day().into()))),
    (
        "dow dayofweek",
        Date,
        kernel("dayofweek", |call| of_date(call, |date| date.weekday().number_from_sunday().into())),
    ),
    (
        "dow_iso dayofweek_iso",
        Date,
        kernel("dow_iso", |call| of_date(call, |date| date.weekday().number_from_monday().into())),
    ),
    ("doy", Date, kernel("dayofyear", |call| of_date(call, |date| date.ordinal().into()))),
    ("hour h hours hr hrs", AnyTime, kernel("hour", |call| of_time(call, |time| time.hour().into()))),
    ("minute m min mins minutes", AnyTime, kernel("minute", |call| of_time(call, |time| time.minute().into()))),
];
const SECONDS: Kernel = kernel("seconds", |call| {
    let clock = Clock::of(call.kind(0))?;
    call.try_map(|row| Ok(Some(i128::from(clock.wall(row.whole(0))?.rem_euclid(60 * MICROS)))))
});

pub(super) fn kernels() -> impl Iterator<Item = Kernel> {
    let others = [
        ADD_DAYS,
        SUBTRACT_DAYS,
        DAYS_BETWEEN,
        CHECK_DAYS,
        SCALE_INTERVAL,
        TRUNCATE_DATE,
        FORMAT,
        PARSE,
        TRY_PARSE,
        UNITS_BETWEEN,
        SECONDS,
    ];
    PARTS.into_iter().map(|part| part.2).chain(others)
}

/// Spark holds an interval of days as microseconds, in 64 bits.
fn interval_of_days(days: i64) -> Result<Option<IntervalMonthDayNano>> {
    days.checked_mul(DAY_MICROS).ok_or_else(out_of_range)?;
    Ok(Some(IntervalMonthDayNano::new(0, days as i32, 0)))
}

fn now(scope: Scope) -> Expr {
    let config = datafusion::common::config::ConfigOptions::default();
    let in_utc = DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, Some("+00:00".into()));
    crate::scope::cast(crate::scope::cast(datetime::now(&config).call(Vec::new()), &in_utc), &scope.instant())
}

fn of_date(call: &Call, part: fn(NaiveDate) -> i64) -> Result<ArrayRef> {
    call.try_map(|row| Ok(Some(part(date_of(row.whole(0))?))))
}

fn of_time(call: &Call, part: fn(NaiveDateTime) -> i64) -> Result<ArrayRef> {
    let clock = Clock::of(call.kind(0))?;
    call.try_map(|row| Ok(Some(part(clock.show(row.whole(0))?))))
}

fn zone(row: Row) -> Result<Clock> {
    spelled::zone(row.text(1))?.ok_or_else(|| exec_datafusion_err!("'{}' is not a time zone", row.text(1)))
}

fn part(scope: Scope, name: &str, mut given: Vec<Typed>) -> Result<Expr> {
    let (takes, kernel, kind) = match PARTS.iter().find(|part| part.0.split(' ').any(|own| own == name)) {
        Some((_, takes, kernel)) => (*takes, *kernel, Int32),
        None if ["second", "s", "sec", "seconds", "secs"].contains(&name) => (AnyTime, SECONDS, Decimal128(8, 6)),
        None => return plan_err!("Spark's dates have no part '{name}'"),
    };
    kernel.call(vec![takes.fit(scope, name, given.remove(0))?.expr], &kind)
}

fn unit(given: &Typed, known: &[&'static str]) -> Result<&'static str> {
    let written = written_text(given, "the unit")?.to_lowercase();
    let name = match &*written {
        "yyyy" | "yy" => "year",
        "mm" | "mon" => "month",
        "dd" => "day",
        other => other,
    };
    let found = known.iter().find(|own| **own == name).copied();
    found.ok_or_else(|| plan_datafusion_err!("'{written}' is none of the units {}", known.join(", ")))
}

fn shifted(scope: Scope, given: Vec<Typed>, kernel: Kernel) -> Result<Expr> {
    let [date, days] = exactly(given)?;
    kernel.call(vec![Date.fit(scope, kernel.name, date)?.expr, Int.fit(scope, kernel.name, days)?.expr], &Date32)
}

fn span_of(unit: &Typed) -> Result<(i64, i64)> {
    let name = written_text(unit, "the unit")?;
    literals::unit(name).ok_or_else(|| plan_datafusion_err!("{name} is not a unit of time"))
}

fn timestamp_add(scope: Scope, given: Vec<Typed>) -> Result<Expr> {
    let [unit, count, time] = exactly(given)?;
    let (one, kind) = match span_of(&unit)? {
        (0, micros) => (ScalarValue::DurationMicrosecond(Some(micros)), SPAN),
        (months, _) => (ScalarValue::IntervalYearMonth(Some(months as i32)), MONTHS),
    };
    let span = SCALE_INTERVAL.call(vec![lit(one), Long.fit(scope, "timestampadd", count)?.expr], &kind)?;
    let time = AnyTime.fit(scope, "timestampadd", time)?;
    // Units shorter than a day count the time that passes, however many days they come to.
    if let ((0, ..DAY_MICROS), Timestamp(ticks, Some(_))) = (span_of(&unit)?, &time.kind) {
        let in_utc = Timestamp(*ticks, Some("+00:00".into()));
        let sum = ADD_INTERVAL.call(vec![crate::scope::cast(time.expr, &in_utc), span], &in_utc)?;
        return Ok(crate::scope::cast(sum, &time.kind));
    }
    ADD_INTERVAL.call(vec![time.expr, span], &time.kind)
}

fn timestamp_diff(scope: Scope, given: Vec<Typed>) -> Result<Expr> {
    let [unit, from, to] = exactly(given)?;
    let ((months, micros), time) = (span_of(&unit)?, |own| Time.fit(scope, "timestampdiff", own));
    UNITS_BETWEEN.call(vec![time(from)?.expr, time(to)?.expr, lit(months), lit(micros)], &Int64)
}

fn month_number(date: NaiveDate) -> i64 {
    12 * i64::from(date.year()) + i64::from(date.month0())
}

/// Whole months if both are the same day of their months, or both the last. Otherwise a month has 31 days.
fn months_between(call: &Call) -> Result<ArrayRef> {
    let clock = Clock::of(call.kind(0))?;
    call.try_map(|row| {
        let (to, from) = (clock.show(row.whole(0))?.date(), clock.show(row.whole(1))?.date());
        let (months, is_last) = ((month_number(to) - month_number(from)) as f64, |date: NaiveDate| {
            date.day() == u32::from(date.num_days_in_month())
        });
        if to.day() == from.day() || (is_last(to) && is_last(from)) {
            return Ok(Some(months));
        }
        let seconds = |date: NaiveDate, instant: i64| -> Result<i64> {
            Ok((i64::from(date.day()) * DAY_MICROS) / MICROS + (instant - clock.read(date.into(), None)?) / MICROS)
        };
        let exact = months
            + (seconds(to, row.whole(0))? - seconds(from, row.whole(1))?) as f64 / (31 * DAY_MICROS / MICROS) as f64;
        Ok(Some(if row.whole_or(2, 1) == 1 { (exact * 1e8 + 0.5).floor() / 1e8 } else { exact }))
    })
}

fn checked_pattern(pattern: Option<Typed>, is_for_parsing: bool) -> Result<Expr> {
    pattern.as_ref().and_then(Typed::text).map(|own| Pattern::new(own, is_for_parsing)).transpose()?;
    Ok(pattern.map_or(lit(USUAL_PATTERN), |own| own.expr))
}

fn format(scope: Scope, time: Typed, pattern: Option<Typed>) -> Result<Expr> {
    FORMAT.call(vec![scope.coerce(time, &scope.instant())?, checked_pattern(pattern, false)?], &Utf8View)
}

fn parse(scope: Scope, mut given: Vec<Typed>, to: &DataType, is_try: bool) -> Result<Expr> {
    let value = given.remove(0);
    let Some(pattern) = given.pop() else {
        let value = if *to == Date32 && !is_datetime(&value.kind) { Text.fit(scope, "to_date", value)? } else { value };
        return cast::written(scope, value, to, is_try);
    };
    if is_datetime(&value.kind) {
        return scope.coerce(value, to);
    }
    let arguments = vec![Text.fit(scope, "to_timestamp", value)?.expr, checked_pattern(Some(pattern), true)?];
    if is_try { TRY_PARSE } else { PARSE }.call(arguments, to)
}

fn read(call: &Call, is_try: bool) -> Result<ArrayRef> {
    let (clock, mut last) = (Clock::of(call.returns)?, None);
    call.try_map(|row| match Pattern::cached(&mut last, row.text(1), true)?.parse(row.text(0)) {
        Some((time, zone)) => zone.unwrap_or(clock).read(time, None).map(Some),
        None if is_try => Ok(None),
        None => exec_err!(
            "'{}' does not fit the pattern '{}'; try_to_timestamp gives null for it",
            row.text(0),
            row.text(1)
        ),
    })
}

fn unix_timestamp(scope: Scope, mut given: Vec<Typed>) -> Result<Expr> {
    given.extend((given.len() == 1).then(|| ScalarValue::from(USUAL_PATTERN).into()));
    let is_wall = given.first().is_some_and(|own| own.kind == WALL_CLOCK);
    let time = match given.is_empty() {
        true => now(scope),
        false => parse(scope, given, &if is_wall { WALL_CLOCK } else { scope.instant() }, false)?,
    };
    // Unlike a cast, it rounds towards zero.
    Ok(crate::scope::cast(time, &Int64) / lit(MICROS))
}
