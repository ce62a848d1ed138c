//! How Spark's casts spell floats, dates and timestamps.

use std::fmt::LowerExp;

use arrow::datatypes::TimeUnit;
use chrono::{NaiveDate, NaiveTime};
use datafusion::common::{Result, exec_err};

use crate::zone::Clock;

/// As Java prints it: the fewest digits that read back the same, with an exponent below 0.001 and from ten million.
pub(super) fn float<T: LowerExp + std::fmt::Display>(value: T) -> String {
    let with_point = |digits: &str| if digits.contains('.') { digits.into() } else { format!("{digits}.0") };
    match format!("{value:e}").split_once('e') {
        Some((_, exponent)) if exponent.parse().is_ok_and(|own: i32| (-3..7).contains(&own)) => {
            with_point(&value.to_string())
        }
        Some((digits, exponent)) => format!("{}E{exponent}", with_point(digits)),
        None => value.to_string().replace("inf", "Infinity"),
    }
}

/// Java takes `1.5d` and `1.5f` for numbers.
pub(super) fn without_suffix(text: &str) -> &str {
    let is_number = |rest: &&str| rest.ends_with(|c: char| c.is_ascii_digit() || c == '.');
    text.strip_suffix(['d', 'D', 'f', 'F']).filter(is_number).unwrap_or(text)
}

/// A number of this many digits at the start of `text`, and the rest.
fn digits(text: &str, counts: std::ops::RangeInclusive<usize>) -> Option<(u32, &str)> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    Some((digits.parse().ok().filter(|_| counts.contains(&digits.len()))?, rest))
}

/// A year, perhaps a month, and perhaps a day. After a day may come a space or a `T` and more, which is returned.
pub(super) fn date(text: &str) -> Option<(NaiveDate, Option<&str>)> {
    let (year, mut rest) = digits(text.strip_prefix(['+', '-']).unwrap_or(text), 4..=7)?;
    let mut parts = [1, 1];
    for part in &mut parts {
        if !rest.is_empty() {
            (*part, rest) = digits(rest.strip_prefix('-')?, 1..=2)?;
        }
    }
    let year = if text.starts_with('-') { -(year as i32) } else { year as i32 };
    let time = if rest.is_empty() { None } else { Some(rest.strip_prefix([' ', 'T'])?) };
    Some((NaiveDate::from_ymd_opt(year, parts[0], parts[1])?, time))
}

/// An hour, and perhaps a minute and a second. After a second may come a fraction and a zone, which is returned.
fn time(text: &str) -> Option<(NaiveTime, &str)> {
    let (hour, mut rest) = digits(text, 1..=2)?;
    let mut parts = [0, 0];
    for part in &mut parts {
        if !rest.is_empty() {
            (*part, rest) = digits(rest.strip_prefix(':')?, 1..=2)?;
        }
    }
    let mut micros = 0;
    if let Some(after) = rest.strip_prefix('.') {
        let fraction;
        (fraction, rest) = after.split_at(after.bytes().take_while(u8::is_ascii_digit).count());
        micros = format!("{fraction:0<6.6}").parse().ok()?;
    }
    Some((NaiveTime::from_hms_micro_opt(hour, parts[0], parts[1], micros)?, rest.trim()))
}

/// The zone that Spark knows by this name or offset, for microseconds. `None` if it knows none.
pub(super) fn zone(name: &str) -> Result<Option<Clock>> {
    let named = |name: &str| Clock::new(Some(name), TimeUnit::Microsecond).ok();
    let offset = ["UTC", "GMT", "UT", "Z"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let Some(amount) = offset.strip_prefix(['+', '-']) else {
        if offset.is_empty() {
            return Ok(named("+00:00").filter(|_| !name.is_empty()));
        }
        if named(name).is_none() && name.len() == 3 && name.bytes().all(|letter| letter.is_ascii_uppercase()) {
            return exec_err!("'{name}' may stand for several zones; write a name such as 'Europe/Paris' or an offset");
        }
        return Ok(named(name));
    };
    let (hours, minutes) =
        amount.split_once(':').or(amount.split_at_checked(2).filter(|_| amount.len() == 4)).unwrap_or((amount, "0"));
    let number = |text| digits(text, 1..=2).filter(|found| found.1.is_empty()).map(|found| found.0);
    let fits = |&(hours, minutes): &(u32, u32)| minutes < 60 && hours * 60 + minutes <= 18 * 60;
    Ok(number(hours)
        .zip(number(minutes))
        .filter(fits)
        .and_then(|(hours, minutes)| named(&format!("{}{hours:02}:{minutes:02}", &offset[..1]))))
}

/// `None` if `text` is no timestamp. A zone in it counts only for an instant.
pub(super) fn timestamp(text: &str, clock: Clock, is_instant: bool) -> Result<Option<i64>> {
    if is_instant
        && (text.starts_with('T') || text.get(1..3).is_some_and(|own| own.contains(':')))
        && time(text.trim_start_matches('T')).is_some()
    {
        return exec_err!("'{text}' has no date, and Spark would take today's; write the date too");
    }
    let Some((day, rest)) = date(text) else { return Ok(None) };
    let Some((time, zone_name)) = rest.map_or(Some((NaiveTime::MIN, "")), time) else { return Ok(None) };
    let own = if zone_name.is_empty() { Some(clock) } else { zone(zone_name)? };
    let reader = own.map(|own| if is_instant { own.in_unit_of(clock) } else { clock });
    Ok(reader.and_then(|reader| reader.read(day.and_time(time), None).ok()))
}
