//! The filter of an Iceberg scan report, whose constants are masked.

use chrono::DateTime;
use icefold_table::workload::Filter;
use serde_json::Value;

use super::compare::{Comparison, Operand, Part};
use super::condition::joined;
use super::literal::{Literal, Period};
use super::target::Target;

/// A filter that holds for every row for which `expr` is `truth`.
pub(super) fn filter(expr: &Value, truth: bool, target: &Target, now: i64) -> Filter {
    let kind = expr["type"].as_str().unwrap_or_default();
    match kind {
        "and" | "or" => {
            return joined(
                ["left", "right"].map(|side| filter(&expr[side], truth, target, now)),
                (kind == "and") == truth,
            );
        }
        "not" => return filter(&expr["child"], !truth, target, now),
        _ => {}
    }
    // Of a transform only the column tells anything, since its constant is masked.
    let Some(column) = expr["term"].as_str().or(expr["term"]["term"].as_str()).and_then(|name| target.column(name))
    else {
        return Filter::always();
    };
    let operand = Operand { column, part: Part::Whole, now };
    let constant = |value: &Value| Some(value).filter(|_| expr["term"].is_string()).and_then(|own| literal(own, now));
    let compared = |how: Comparison, value: &Value| {
        operand.compared(how.when(truth), &constant(value).unwrap_or(Literal::Unknown))
    };
    let how = match kind {
        "is-null" | "not-null" => return operand.is_null((kind == "is-null") == truth),
        "in" if truth => {
            return joined(
                expr["values"].as_array().into_iter().flatten().map(|own| compared(Comparison::Equal, own)),
                false,
            );
        }
        "eq" | "starts-with" => Comparison::Equal,
        "not-eq" => Comparison::NotEqual,
        "lt" => Comparison::Below,
        "lt-eq" => Comparison::AtMost,
        "gt" => Comparison::Above,
        "gt-eq" => Comparison::AtLeast,
        _ => return Filter::always(),
    };
    compared(how, &expr["value"])
}

/// Of a mask, only that of a recent time says anything, as `(date-10-days-ago)` does.
fn literal(value: &Value, now: i64) -> Option<Literal> {
    let text = match value {
        Value::Bool(truth) => return Some(Literal::Boolean(*truth)),
        Value::Number(number) => return Literal::number(&number.to_string()),
        other => other.as_str()?,
    };
    let Some(mask) = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) else {
        return Some(Literal::Text(text.into()));
    };
    let now = DateTime::from_timestamp_micros(now)?;
    let (start, rest) = match mask.split_once('-')? {
        ("date", rest) => (Period::Day.start(now)?, rest),
        ("timestamp", rest) => (now, rest),
        _ => return None,
    };
    let at = match Vec::from_iter(rest.splitn(3, '-'))[..] {
        ["today"] | ["about", "now"] => start,
        [count, period, "ago"] => Period::named(period)?.after(-i64::from(count.parse::<u32>().ok()?), start)?,
        [count, period, "from-now"] => Period::named(period)?.after(count.parse().ok()?, start)?,
        _ => return None,
    };
    Some(Literal::Time { at, is_relative: true })
}
