//! Keeps a bound near its query's own time as an age, so that "the last seven days" moves on.

use iceberg::spec::PrimitiveType;
use icefold_table::value::MICROS_PER_DAY;
use icefold_table::workload::{Constant, End, Filter, Term, age_to_value};
use icefold_table::{TableVersion, Value};

const DAY: i64 = MICROS_PER_DAY as i64;
/// The ages that are near. A range that has one may reach back further, as a year to date does.
const NEAR: std::ops::RangeInclusive<i64> = -7 * DAY..=100 * DAY;
const FURTHER: std::ops::RangeInclusive<i64> = -400 * DAY..=400 * DAY;

/// How many microseconds `value` lies before `now`, if it is a date or a timestamp.
pub(crate) fn age_of(value: &Value, now: i64, kind: &PrimitiveType) -> Option<i64> {
    let units = age_to_value(0, now, kind)?.as_int()?.checked_sub(value.as_int()?)?;
    let micros = match kind {
        PrimitiveType::Date => units.checked_mul(MICROS_PER_DAY)?,
        PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => units / 1000,
        _ => units,
    };
    micros.try_into().ok()
}

/// `filter` as it would be asked again later, by a query that ran at `time_ms` if that is known.
pub fn with_ages(filter: Filter, time_ms: Option<i64>, table: &TableVersion) -> Filter {
    filter.map(|id, terms| {
        let Some(kind) = table.kind_of(id).filter(|kind| age_to_value(0, 0, kind).is_some()) else { return terms };
        let age = |constant: &Constant, within: &std::ops::RangeInclusive<i64>| match constant {
            Constant::Value(value) => age_of(value, time_ms? * 1000, kind).filter(|age| within.contains(age)),
            Constant::Age(age) => Some(*age),
            Constant::Drawn => None,
        };
        let aged = |term: Term| match term {
            Term::Equal(only) if *kind == PrimitiveType::Date => {
                Term::Equal(age(&only, &NEAR).map_or(only, Constant::Age))
            }
            Term::Equal(Constant::Age(_)) => Term::DRAWN,
            Term::Range(low, high) => {
                let is_near = [&low, &high].into_iter().flatten().any(|end| age(&end.at, &NEAR).is_some());
                let of = |end: &Option<End>| age(&end.as_ref()?.at, &FURTHER).filter(|_| is_near);
                let (oldest, newest) = match (of(&low), of(&high)) {
                    (Some(oldest), Some(newest)) => {
                        let length = rounded(oldest.saturating_sub(newest));
                        (Some(rounded(oldest)), Some(rounded(oldest).saturating_sub(length)))
                    }
                    (oldest, newest) => (oldest.map(rounded), newest.map(rounded)),
                };
                let moved = |end: Option<End>, age: Option<i64>| {
                    end.map(|end| End { at: age.map_or(end.at, Constant::Age), ..end })
                };
                Term::Range(moved(low, oldest), moved(high, newest))
            }
            other => other,
        };
        terms.into_iter().map(aged).collect()
    })
}

/// To days, hours or minutes, so that one query at several times of day is one filter.
fn rounded(age: i64) -> i64 {
    let unit = [DAY, DAY / 24].into_iter().find(|unit| age.unsigned_abs() >= 2 * *unit as u64).unwrap_or(60_000_000);
    ((age as f64 / unit as f64).round() as i64).saturating_mul(unit)
}
