//! Reads a JSON value as a value of a column's type, exactly or not at all. It knows Debezium's encodings.

use std::borrow::Cow;

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD as BASE64, URL_SAFE};
use chrono::NaiveDate;
use iceberg::spec::PrimitiveType;
use icefold_table::Value;
use icefold_table::schema::UTC;
use icefold_table::value::signed_big_endian;

use super::lines::{Borrowed, Object, parse};
use crate::text::{exact_decimal, rescale};

const NANOS_PER_DAY: i128 = 86_400_000_000_000;
/// PostgreSQL's two infinities, as Debezium counts them in microseconds, milliseconds and overflowed nanoseconds.
const INFINITIES: [(i128, [i64; 2]); 3] = [
    (1000, [9_223_372_036_825_200_000, -9_223_372_036_832_400_000]),
    (1_000_000, [9_223_372_036_825_200, -9_223_372_036_832_400]),
    (1, [-29_575_808_000, 22_375_808_000]),
];
/// PostgreSQL's first day. Its infinite dates arrive as days before it.
const FIRST_DAY: i64 = -2_440_588;

/// What a number or string stands for, where its column's type alone does not say.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Encoding {
    /// A count of so many nanoseconds each, since midnight or since 1970.
    Count(i128),
    /// Bytes, or a decimal's digits with this scale or else the column's, as Base64.
    Base64(Option<i64>),
    /// Bytes as Base64, where the schema says that they are no decimal.
    Bytes,
    /// Bytes as Base64 in the alphabet for URLs.
    Base64Url,
    /// Bytes as hexadecimal digits.
    Hex,
    /// Text that means what it says.
    Text,
    /// A number that the schema calls no date or time, such as a year or a duration.
    Number,
    /// Any that Debezium has for the type, since neither a schema nor the user says which.
    Undeclared,
}

impl Encoding {
    /// The names that a user can give.
    pub const NAMES: &str = "days, seconds, millis, micros, nanos, base64, base64:SCALE, base64url, hex or text";

    /// One of [`Self::NAMES`].
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "days" => Self::Count(NANOS_PER_DAY),
            "seconds" => Self::Count(1_000_000_000),
            "millis" => Self::Count(1_000_000),
            "micros" => Self::Count(1000),
            "nanos" => Self::Count(1),
            "base64" => Self::Base64(None),
            "base64url" => Self::Base64Url,
            "hex" => Self::Hex,
            "text" => Self::Text,
            other => Self::Base64(Some(other.strip_prefix("base64:")?.parse::<i16>().ok()?.into())),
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
    let is_encoded = matches!(encoding, Some(Encoding::Base64(Some(_))));
    let value = match kind {
        // Its digits mean nothing without the type that they were written for.
        String | Binary if is_encoded || matches!(encoding, Some(Encoding::Count(_))) => None,
        String if encoding == Some(Encoding::Bytes) => {
            return Err("is bytes in Base64; to store that text, say encodings => map('column', 'text')".into());
        }
        String => Some(Value::text(&text)),
        _ if encoding == Some(Encoding::Bytes) && !matches!(kind, Binary | Fixed(_)) => None,
        Boolean => ["false", "true", "0", "1"]
            .iter()
            .position(|own| own.eq_ignore_ascii_case(&text))
            .map(|at| Value::Int(at as i128 % 2)),
        Int | Long => {
            let whole = if is_encoded {
                decimal(json, &text, encoding, 38, 0)?
            } else {
                text.parse().ok().or_else(|| exact_decimal(&text, 38, 0))
            };
            let fits =
                |whole: &i128| if *kind == Int { i32::try_from(*whole).is_ok() } else { i64::try_from(*whole).is_ok() };
            whole.filter(fits).map(Value::Int)
        }
        Float | Double if is_encoded => return Err(format!("is a decimal, which a {kind} cannot hold exactly")),
        Float | Double => {
            let read = if *kind == Float { text.parse::<f32>().ok().map(f64::from) } else { text.parse().ok() };
            if matches!(encoding, Some(Encoding::Number | Encoding::Undeclared))
                && read.is_some_and(|read| is_rounded(&text, read, kind))
            {
                return Err(format!("has more digits than a {kind} can hold"));
            }
            read.filter(|own| is_string || own.is_finite()).map(Value::Float)
        }
        Decimal { precision, scale } => {
            let digits = decimal(json, &text, encoding, *precision, *scale)?;
            Some(Value::Int(digits.ok_or_else(|| format!("is no {kind}, or has too many digits for one"))?))
        }
        Uuid => uuid::Uuid::parse_str(&text).ok().map(|own| Value::Bytes(own.into_bytes().into())),
        // A query cannot tell these from a uuid, and prints them as one.
        Fixed(16) if let (32, Ok(own)) = (text.len(), uuid::Uuid::parse_str(&text)) => {
            Some(Value::Bytes(own.into_bytes().into()))
        }
        Binary | Fixed(_) => match bytes(&text, encoding)?.filter(|_| is_string) {
            Some(bytes) if !matches!(kind, Fixed(length) if *length != bytes.len() as u64) => {
                Some(Value::Bytes(bytes.into()))
            }
            _ if encoding == Some(Encoding::Hex) => return Err(format!("is no {kind} in hexadecimal digits")),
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

/// Whether `text` is a double that a float would round, or a whole number that either would.
fn is_rounded(text: &str, read: f64, kind: &PrimitiveType) -> bool {
    if let Ok(whole) = text.parse::<i64>() {
        return read as i128 != i128::from(whole);
    }
    let digits = text.split(['e', 'E']).next().unwrap_or(text).replace(['-', '.'], "");
    // A float's own text is that float, to as many digits as the text has.
    let shown = format!("{read:.*e}", digits.trim_matches('0').len().saturating_sub(1));
    *kind == PrimitiveType::Float && shown.parse::<f64>() != text.parse()
}

fn bytes(text: &str, encoding: Option<Encoding>) -> Result<Option<Vec<u8>>, String> {
    let hex = || crate::text::from_hex(text);
    Ok(match encoding {
        Some(Encoding::Hex) => hex(),
        Some(Encoding::Base64Url) => URL_SAFE.decode(text).ok(),
        // Debezium's hex is in lower case, and its schema calls that a string, as it does Base64.
        Some(Encoding::Text | Encoding::Undeclared)
            if !text.is_empty() && !text.contains(char::is_uppercase) && hex().is_some() =>
        {
            return Err("may be hex or Base64; say encodings => map('column', 'hex'), or 'base64'".into());
        }
        _ => BASE64.decode(text).ok(),
    })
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
    precision: u32,
    scale: u32,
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
        (Some(Encoding::Base64(own)), true) => Ok(encoded(own).filter(|_| text != "Infinity")),
        // Nothing shows that the source's column has the scale of ours.
        (Some(Encoding::Undeclared), true) if digits(text).is_some() => Err(match spelled() {
            Some(_) => in_doubt("digits or Base64", "text"),
            None => in_doubt("Base64 at any scale", &format!("base64:{scale}")),
        }),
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
        (Some(Encoding::Number), ..) => {
            return Err(
                "is no date or time in its schema; if it is a count, say encodings => map('column', 'micros')".into()
            );
        }
        // As days, these are beyond the year 9999.
        (Some(Encoding::Undeclared), PrimitiveType::Date, 3_000_000..100_000_000) if count > 0 => {
            return Err(in_doubt("days or milliseconds", "millis"));
        }
        (_, PrimitiveType::Date, ..100_000_000) | (_, _, 0) => NANOS_PER_DAY,
        (_, PrimitiveType::Time, 86_400_000..86_400_000_000) => 1000,
        // MySQL's times, which are in microseconds, go beyond a day.
        (Some(Encoding::Undeclared), PrimitiveType::Time, 86_400_000_000..) => {
            return Err(in_doubt("nanoseconds, or more than a day", "nanos"));
        }
        (_, PrimitiveType::Time, 86_400_000_000..) => 1,
        (_, PrimitiveType::Time, _) => return Err(in_doubt("milliseconds or microseconds", "micros")),
        // In any other unit, each of these is beyond the year 9999, or within three months of 1970.
        (_, _, 260_000_000_000_000..7_300_000_000_000_000) => 1000,
        (_, _, 260_000_000_000_000_000..) => 1,
        // Any count of milliseconds is also one of microseconds in early 1970, and Debezium sends both by default.
        (Some(Encoding::Undeclared), ..) => return Err(in_doubt("milliseconds or microseconds", "millis")),
        // Or, as seconds, beyond the year 2286.
        (_, _, 10_000_000_000..7_300_000_000_000) => 1_000_000,
        _ => return Err(in_doubt("in more than one unit", "micros")),
    };
    // Without a schema, microseconds of this size would be taken for nanoseconds.
    let is_infinite = |&(own, counts): &(i128, [i64; 2])| counts.contains(&count) && (own == unit || own == 1000);
    if encoding.is_some() && (INFINITIES.iter().any(is_infinite) || (unit == NANOS_PER_DAY && count < FIRST_DAY)) {
        return Err("stands for PostgreSQL's infinity, which Iceberg does not have".into());
    }
    Ok(Some(i128::from(count) * unit))
}
