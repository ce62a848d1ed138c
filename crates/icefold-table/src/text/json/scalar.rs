//! Reads a JSON value as a value of a column's type, exactly or not at all. It knows Debezium's encodings.

use std::borrow::Cow;

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chrono::NaiveDate;
use iceberg::spec::PrimitiveType;

use super::lines::{Borrowed, Object, parse};
use crate::Value;
use crate::schema::UTC;
use crate::text::{exact_decimal, rescale};
use crate::value::signed_big_endian;

const NANOS_PER_DAY: i128 = 86_400_000_000_000;
/// What Debezium sends for a large PostgreSQL value that an update left as it was.
const UNAVAILABLE: &str = "__debezium_unavailable_value";

/// What a number or string stands for, where its column's type alone does not say.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Encoding {
    /// A count of so many nanoseconds each, since midnight or since 1970.
    Count(i128),
    /// A decimal's digits as Base64, with this scale or else the column's.
    Base64(Option<i64>),
    /// Text that means what it says.
    Text,
}

impl Encoding {
    /// The names that a user can give.
    pub const NAMES: &str = "days, seconds, millis, micros, nanos, base64 or text";

    /// One of [`Self::NAMES`].
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "days" => Self::Count(NANOS_PER_DAY),
            "seconds" => Self::Count(1_000_000_000),
            "millis" => Self::Count(1_000_000),
            "micros" => Self::Count(1000),
            "nanos" => Self::Count(1),
            "base64" => Self::Base64(None),
            "text" => Self::Text,
            _ => return None,
        })
    }
}

/// The error completes a sentence about the value. A timestamp without a zone is read in `zone`.
pub(crate) fn decode(
    json: &str,
    kind: &PrimitiveType,
    encoding: Option<Encoding>,
    zone: Option<&str>,
) -> Result<Value, String> {
    use PrimitiveType::*;
    let (is_string, wrong) = (json.starts_with('"'), || format!("is no {kind}"));
    let text: Cow<str> = match json.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')) {
        Some(inner) if !inner.contains('\\') => inner.into(),
        Some(_) => parse::<Borrowed>(json).map_err(|_| "is not valid Unicode")?.0,
        None => json.into(),
    };
    let unavailable = || "is a placeholder and not the value; set REPLICA IDENTITY FULL on the source table".into();
    if text == UNAVAILABLE {
        return Err(unavailable());
    }
    let is_encoded = matches!(encoding, Some(Encoding::Base64(Some(_))));
    let value = match kind {
        // Its digits mean nothing without the type that they were written for.
        String | Binary if is_encoded || matches!(encoding, Some(Encoding::Count(_))) => None,
        String => Some(Value::text(&text)),
        Boolean => ["false", "true", "0", "1"]
            .iter()
            .position(|own| own.eq_ignore_ascii_case(&text))
            .map(|at| Value::Int(at as i128 % 2)),
        Int | Long => {
            let whole = if is_encoded {
                decimal(json, &text, encoding, (38, 0))?
            } else {
                text.parse().ok().or_else(|| exact_decimal(&text, 38, 0))
            };
            let fits =
                |whole: &i128| if *kind == Int { i32::try_from(*whole).is_ok() } else { i64::try_from(*whole).is_ok() };
            whole.filter(fits).map(Value::Int)
        }
        Float | Double if is_encoded => return Err(format!("is a decimal, which a {kind} cannot hold exactly")),
        Float => {
            text.parse::<f32>().ok().filter(|own| is_string || own.is_finite()).map(|own| Value::Float(own.into()))
        }
        Double => text.parse::<f64>().ok().filter(|own| is_string || own.is_finite()).map(Value::Float),
        Decimal { precision, scale } => {
            let digits = decimal(json, &text, encoding, (*precision, *scale))?;
            Some(Value::Int(digits.ok_or_else(|| format!("is no {kind}, or has too many digits for one"))?))
        }
        Uuid => uuid::Uuid::parse_str(&text).ok().map(|own| Value::Bytes(own.into_bytes().into())),
        Binary | Fixed(_) => match BASE64.decode(&*text).ok().filter(|_| is_string) {
            Some(bytes) if bytes == UNAVAILABLE.as_bytes() => return Err(unavailable()),
            Some(bytes) if !matches!(kind, Fixed(length) if *length != bytes.len() as u64) => {
                Some(Value::Bytes(bytes.into()))
            }
            _ => return Err(format!("is no {kind} in Base64")),
        },
        Date | Time | Timestamp | Timestamptz | TimestampNs | TimestamptzNs => {
            let nanos = if is_string { spelled_time(&text, kind, zone) } else { counted_time(&text, kind, encoding)? };
            let (nanos, unit) = (nanos.ok_or_else(wrong)?, unit_of(kind));
            if nanos % unit != 0 {
                return Err(format!("is finer than a {kind} can hold"));
            }
            let fits = |count: &i128| match kind {
                Date => i32::try_from(*count).is_ok(),
                Time => (0..NANOS_PER_DAY).contains(&nanos),
                _ => i64::try_from(*count).is_ok(),
            };
            Some(nanos / unit).filter(fits).map(Value::Int)
        }
    };
    value.ok_or_else(wrong)
}

fn unit_of(kind: &PrimitiveType) -> i128 {
    match kind {
        PrimitiveType::Date => NANOS_PER_DAY,
        PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => 1,
        _ => 1000,
    }
}

fn decimal(
    json: &str,
    text: &str,
    encoding: Option<Encoding>,
    (precision, scale): (u32, u32),
) -> Result<Option<i128>, String> {
    let digits = |text: &str| signed_big_endian(&BASE64.decode(text).ok()?);
    if json.starts_with('{') {
        // A column without a fixed scale sends one with each value.
        let variable = || {
            let own: Object = parse(json).ok()?;
            let value = digits(&parse::<Borrowed>(own.get("value")?.get()).ok()?.0)?;
            rescale(value, own.get("scale")?.get().parse::<i32>().ok()?.into(), precision, scale)
        };
        return Ok(variable());
    }
    let spelled = || exact_decimal(text, precision, scale);
    let encoded = |own: Option<i64>| rescale(digits(text)?, own.unwrap_or(scale.into()), precision, scale);
    match (encoding, json.starts_with('"')) {
        (Some(Encoding::Base64(own)), true) => Ok(encoded(own)),
        (None, true) => match (spelled(), encoded(None)) {
            (Some(_), Some(_)) => Err(in_doubt("digits or Base64", "text")),
            (spelled, encoded) => Ok(spelled.or(encoded)),
        },
        _ => Ok(spelled()),
    }
}

fn in_doubt(choices: &str, example: &str) -> String {
    format!("may be {choices}; send the schema with each change, or say encodings => map('column', '{example}')")
}

fn spelled_time(text: &str, kind: &PrimitiveType, zone: Option<&str>) -> Option<i128> {
    if *kind == PrimitiveType::Time {
        return string_to_time_nanoseconds(text.trim_end_matches('Z')).ok().map(Into::into);
    }
    let instant = match text.trim_end_matches('Z').parse::<NaiveDate>() {
        Ok(date) if *kind == PrimitiveType::Date => date.and_hms_opt(0, 0, 0)?.and_utc(),
        _ => string_to_datetime(&zone.unwrap_or(UTC).parse::<Tz>().ok()?, text).ok()?.to_utc(),
    };
    Some(i128::from(instant.timestamp()) * 1_000_000_000 + i128::from(instant.timestamp_subsec_nanos()))
}

/// Debezium counts in the unit of the source's column. Without a schema, only some magnitudes tell which that is.
fn counted_time(text: &str, kind: &PrimitiveType, encoding: Option<Encoding>) -> Result<Option<i128>, String> {
    let Ok(count) = text.parse::<i64>() else { return Ok(None) };
    let unit = match (encoding, kind, count.unsigned_abs()) {
        (Some(Encoding::Count(unit)), ..) => unit,
        (_, PrimitiveType::Date, ..100_000_000) | (_, _, 0) => NANOS_PER_DAY,
        (_, PrimitiveType::Time, 86_400_000..86_400_000_000) => 1000,
        (_, PrimitiveType::Time, 86_400_000_000..) => 1,
        (_, PrimitiveType::Time, _) => return Err(in_doubt("milliseconds or microseconds", "micros")),
        // In any other unit, each of these is beyond the year 9999, or within three months of 1970.
        (_, _, 260_000_000_000_000..7_300_000_000_000_000) => 1000,
        (_, _, 260_000_000_000_000_000..) => 1,
        // Or, as seconds, beyond the year 2286.
        (_, _, 10_000_000_000..7_300_000_000_000) => 1_000_000,
        _ => return Err(in_doubt("in more than one unit", "micros")),
    };
    Ok(Some(i128::from(count) * unit))
}
