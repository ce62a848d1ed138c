//! Puts a statement's values in as literals, so that they work in OPTIMIZE and CALL as they do in SELECT.
//!
//! Only whole `$n` tokens are replaced, and each value is parsed as its type or quoted, so it can never become SQL.

use std::ops::Range;

use arrow::datatypes::i256;
use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use icefold_base::{Error, bail, error};
use icefold_sql::{Dialect, quote_text};
use pgwire::api::Type;

use super::command::boolean;
use crate::failure::Result;
use crate::session::{MAX_REQUEST_BYTES, too_large};

/// PostgreSQL counts from the year 2000.
const EPOCH_SECONDS: i64 = 946_684_800;

#[derive(Debug, Clone)]
pub(super) struct Template {
    pub(super) sql: String,
    /// Where each `$n` is, and its place among the values.
    holes: Vec<(Range<usize>, usize)>,
}

impl Template {
    pub(super) fn new(sql: &str, dialect: Dialect) -> Result<Self> {
        let mut holes = Vec::new();
        for place in icefold_sql::places::parameters(sql, dialect)? {
            let text = &sql[place.clone()];
            match text.strip_prefix('$').and_then(|digits| digits.parse::<u16>().ok()) {
                Some(0) => bail!(Invalid, "there is no parameter {text}; they are numbered from $1"),
                Some(number) => holes.push((place, usize::from(number) - 1)),
                None => {}
            }
        }
        Ok(Self { sql: sql.into(), holes })
    }

    pub(super) fn parameters(&self) -> usize {
        self.holes.iter().map(|hole| hole.1 + 1).max().unwrap_or(0)
    }

    pub(super) fn fill(&self, literals: &[String]) -> Result<String> {
        let (mut sql, mut from) = (String::new(), 0);
        for (hole, at) in &self.holes {
            // The spaces keep a minus from making a comment, and a quote from joining what precedes it.
            sql.extend([&self.sql[from..hole.start], " ", literals.get(*at).map_or("NULL", String::as_str), " "]);
            from = hole.end;
            if sql.len() > MAX_REQUEST_BYTES {
                return Err(too_large());
            }
        }
        Ok(sql + &self.sql[from..])
    }
}

/// Some literal of this type.
pub(super) fn example(kind: Option<&Type>) -> String {
    let text = match kind.map(Type::name) {
        Some("bool") => "t",
        Some("date" | "timestamp" | "timestamptz") => "2000-01-01",
        Some("time") => "00:00:00",
        Some("bytea") => "\\x00",
        _ => "1",
    };
    literal(Some(text.as_bytes()), kind, false).unwrap_or_else(|_| "NULL".into())
}

pub(super) fn literal(value: Option<&[u8]>, kind: Option<&Type>, is_binary: bool) -> Result<String, Error> {
    let Some(value) = value else { return Ok("NULL".into()) };
    let name = kind.map_or("text", Type::name);
    let invalid = || error!(Invalid, "the value is no valid {name}");
    let text = match name {
        _ if name.starts_with('_') => bail!(Unsupported, "arrays are not taken as parameters; write IN ($1, $2)"),
        "interval" if is_binary => bail!(Unsupported, "an interval is not taken in binary; send it as text"),
        _ if is_binary => from_binary(value, name),
        _ => String::from_utf8(value.into()).ok(),
    };
    from_text(&text.ok_or_else(invalid)?, name).ok_or_else(invalid)
}

fn from_text(text: &str, kind: &str) -> Option<String> {
    let cast = |to: &str| format!("CAST({} AS {to})", quote_text(text));
    Some(match kind {
        "int2" | "int4" | "int8" => text.trim().parse::<i64>().ok()?.to_string(),
        "float4" => cast("REAL"),
        "float8" => cast("DOUBLE"),
        "numeric" => match without_exponent(text.trim()) {
            Some((digits, precision, scale)) => {
                format!("CAST({} AS DECIMAL({}, {scale}))", quote_text(&digits), precision.max(38))
            }
            // NaN and the infinities, which no decimal has.
            None if text.trim().parse::<f64>().is_ok() && !text.contains(|c: char| c.is_ascii_digit()) => {
                cast("DOUBLE")
            }
            None => return None,
        },
        "bool" => boolean(text)?.to_string().to_uppercase(),
        "bytea" => format!("X'{}'", text.strip_prefix("\\x").filter(|hex| hex.bytes().all(|c| c.is_ascii_hexdigit()))?),
        "date" => format!("DATE {}", quote_text(text.split(' ').next()?)),
        "time" => format!("CAST({} AS TIME)", quote_text(without_offset(text))),
        "timestamp" => format!("CAST({} AS TIMESTAMP_NTZ)", quote_text(without_offset(text))),
        "timestamptz" => cast("TIMESTAMP_LTZ"),
        "interval" => format!("INTERVAL {}", quote_text(text)),
        "uuid" => format!("X'{}'", uuid::Uuid::parse_str(text).ok()?.simple()),
        _ => quote_text(text),
    })
}

/// A decimal number in plain digits, with its precision and scale. `None` if it is none, or has more than 76 digits.
fn without_exponent(text: &str) -> Option<(String, usize, usize)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (sign, unsigned) =
        mantissa.strip_prefix('-').map_or(("", mantissa.trim_start_matches('+')), |rest| ("-", rest));
    let (whole, part) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (digits, scale) = (format!("{whole}{part}"), part.len() as i64 - i64::from(exponent.parse::<i8>().ok()?));
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let (zeros, scale) = ("0".repeat((-scale).max(0) as usize), scale.max(0) as usize);
    let padded = format!("{:0>width$}", digits + &zeros, width = scale + 1);
    let (whole, part) = padded.split_at(padded.len() - scale);
    (padded.len() <= 76)
        .then(|| (format!("{sign}{whole}{}{part}", if scale > 0 { "." } else { "" }), padded.len(), scale))
}

/// A date or time without the offset at its end, which PostgreSQL passes over for a type that has no zone.
fn without_offset(text: &str) -> &str {
    let Some(start) = text.find([':', ' ']) else { return text };
    text[start..].find(['+', '-', 'Z']).map_or(text, |offset| text[..start + offset].trim_end())
}

/// Whether a value looks like a date or time with an offset.
pub(super) fn has_offset(value: &[u8]) -> bool {
    let text = std::str::from_utf8(value).ok().filter(|text| text.starts_with(|c: char| c.is_ascii_digit()));
    text.is_some_and(|text| text.len() < 48 && without_offset(text) != text)
}

/// `sql` with `other` in place of its first word.
pub(super) fn with_first_word(sql: &str, other: &str) -> String {
    let tokens = Tokenizer::new(&Dialect::DataFusion, sql).with_unescape(false).tokenize().unwrap_or_default();
    let rest = tokens.iter().skip_while(|token| matches!(token, Token::Whitespace(_))).skip(1);
    rest.fold(other.into(), |text: String, token| text + &token.to_string())
}

/// The text form of a binary value.
fn from_binary(value: &[u8], kind: &str) -> Option<String> {
    let integer = || match value.len() {
        2 => Some(i16::from_be_bytes(value.try_into().ok()?).into()),
        4 => Some(i32::from_be_bytes(value.try_into().ok()?).into()),
        _ => Some(i64::from_be_bytes(value.try_into().ok()?)),
    };
    let epoch = DateTime::from_timestamp(EPOCH_SECONDS, 0)?.naive_utc();
    Some(match kind {
        "int2" | "int4" | "int8" => integer()?.to_string(),
        "float4" => f32::from_be_bytes(value.try_into().ok()?).to_string(),
        "float8" => f64::from_be_bytes(value.try_into().ok()?).to_string(),
        "numeric" => numeric(value)?,
        "bool" => (value != [0]).to_string(),
        "bytea" => value.iter().fold("\\x".into(), |hex: String, byte| hex + &format!("{byte:02x}")),
        "date" => NaiveDate::from(epoch).checked_add_signed(TimeDelta::try_days(integer()?)?)?.to_string(),
        "time" => (NaiveTime::MIN + TimeDelta::microseconds(integer()?)).to_string(),
        "timestamp" | "timestamptz" => format!("{}Z", epoch.checked_add_signed(TimeDelta::microseconds(integer()?))?),
        "uuid" => uuid::Uuid::from_slice(value).ok()?.to_string(),
        "text" | "varchar" | "bpchar" | "name" | "json" => String::from_utf8(value.into()).ok()?,
        _ => return None,
    })
}

/// A header of digit count, weight, sign and scale, and then digits in base 10,000.
fn numeric(value: &[u8]) -> Option<String> {
    let words = Vec::from_iter(value.as_chunks().0.iter().map(|&word| i16::from_be_bytes(word)));
    let [_, weight, sign @ (0 | 0x4000), scale @ 0..=76, ref digits @ ..] = words[..] else { return None };
    let add = |sum: i256, &digit: &i16| sum.checked_mul(i256::from(10_000))?.checked_add(digit.into());
    let all = digits.iter().try_fold(i256::ZERO, add)?;
    let shift = 4 * (i32::from(weight) + 1 - i32::try_from(digits.len()).ok()?) + i32::from(scale);
    let power = i256::from(10).checked_pow(shift.unsigned_abs())?;
    let unscaled = if shift < 0 { all.checked_div(power) } else { all.checked_mul(power) }?.to_string();
    let padded = format!("{unscaled:0>width$}", width = scale as usize + 1);
    let (whole, part) = padded.split_at(padded.len() - scale as usize);
    Some(format!("{}{whole}{}{part}", if sign == 0 { "" } else { "-" }, if part.is_empty() { "" } else { "." }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_values() {
        let template = Template::new("SELECT 'é$1', 1-$2 -- $3\n, $1", Dialect::DataFusion).unwrap();
        let text = literal(Some(b"'; DROP TABLE t --"), None, false).unwrap();
        let number = literal(Some(&(-5i16).to_be_bytes()), Some(&Type::INT2), true).unwrap();
        assert_eq!(template.parameters(), 2);
        assert_eq!(template.fill(&[text, number]).unwrap(), "SELECT 'é$1', 1- -5  -- $3\n,  '''; DROP TABLE t --' ");
        for kind in [Type::INT8, Type::BOOL, Type::BYTEA, Type::UUID] {
            assert!(literal(Some(b"1 OR true"), Some(&kind), false).is_err());
        }
    }

    #[test]
    fn exponents_and_offsets_are_read_as_postgresql_reads_them() {
        let plain = |text| without_exponent(text).map(|own| own.0);
        assert_eq!(plain("1.2345678901234567891E-7").unwrap(), "0.00000012345678901234567891");
        assert_eq!([plain("-1.5e+3"), plain("1e"), plain("1e99")], [Some("-1500".into()), None, None]);
        let bare = ["2024-01-01 10:00:00.5+01", "2024-01-01 -05", "10:00:00-05:30", "2024-01-01"].map(without_offset);
        assert_eq!(bare, ["2024-01-01 10:00:00.5", "2024-01-01", "10:00:00", "2024-01-01"]);
    }

    #[test]
    fn decimals_survive_the_binary_form() {
        for text in ["0", "0.00", "-0.00001", "10000", "12345.678", "-99999999999999999999999999999999999999"] {
            assert_eq!(numeric(&super::super::rows::numeric(text)).unwrap(), text);
        }
    }
}
