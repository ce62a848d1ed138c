//! Partition and sort transforms, on single values.
//!
//! One function serves rows and predicates alike, so the two cannot disagree.

use iceberg::spec::{PrimitiveType, Transform};
use icefold_base::{Result, bail};

use crate::value::{MICROS_PER_DAY, Value};

/// The type of what `transform` gives for a `source`.
pub fn result_type(transform: Transform, source: &PrimitiveType) -> PrimitiveType {
    match transform {
        Transform::Identity | Transform::Truncate(_) | Transform::Void | Transform::Unknown => source.clone(),
        Transform::Day => PrimitiveType::Date,
        Transform::Bucket(_) | Transform::Year | Transform::Month | Transform::Hour => PrimitiveType::Int,
    }
}

/// Applies `transform` to a value of type `source`.
pub fn apply(transform: Transform, source: &PrimitiveType, value: &Value) -> Result<Option<Value>> {
    let per_day = match source {
        PrimitiveType::Date => 1,
        PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => MICROS_PER_DAY * 1000,
        _ => MICROS_PER_DAY,
    };
    Ok(Some(match (transform, value) {
        (Transform::Void, _) => return Ok(None),
        (Transform::Identity, _) => value.clone(),
        (Transform::Bucket(count @ 1..), _) => Value::Int(((hash(source, value) & i32::MAX as u32) % count).into()),
        (Transform::Truncate(width @ 1..), Value::Int(number)) => {
            let floor = number - number.rem_euclid(width.into());
            // Java's arithmetic wraps below the type's minimum, and the partitions it wrote must be found.
            Value::Int(match source {
                PrimitiveType::Int => (floor as i32).into(),
                PrimitiveType::Long => (floor as i64).into(),
                _ => floor,
            })
        }
        (Transform::Truncate(width @ 1..), Value::Bytes(bytes)) => {
            Value::Bytes(prefix(bytes, width as usize, source).into())
        }
        (Transform::Year, Value::Int(time)) => Value::Int(civil(time.div_euclid(per_day)).0 - 1970),
        (Transform::Month, Value::Int(time)) => {
            let (year, month, _) = civil(time.div_euclid(per_day));
            Value::Int((year - 1970) * 12 + month - 1)
        }
        (Transform::Day, Value::Int(time)) => Value::Int(time.div_euclid(per_day)),
        (Transform::Hour, Value::Int(time)) if per_day > 1 => Value::Int(time.div_euclid(per_day / 24)),
        _ => bail!(Unsupported, "the transform {transform} cannot be applied to a {source}"),
    }))
}

/// The first `length` code points of a string, or bytes of anything else.
pub fn prefix<'a>(bytes: &'a [u8], length: usize, kind: &PrimitiveType) -> &'a [u8] {
    let end = match kind {
        PrimitiveType::String => (0..bytes.len()).filter(|&at| bytes[at] & 0xC0 != 0x80).nth(length),
        _ => Some(length),
    };
    end.and_then(|end| bytes.get(..end)).unwrap_or(bytes)
}

fn hash(source: &PrimitiveType, value: &Value) -> u32 {
    let bytes = match (source, value) {
        (PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs, Value::Int(nanos)) => {
            Value::Int(nanos.div_euclid(1000)).to_bytes(&PrimitiveType::Long)
        }
        (PrimitiveType::Decimal { .. }, _) => value.to_bytes(source),
        _ => value.to_bytes(&PrimitiveType::Long),
    };
    // Reading from memory cannot fail.
    murmur3::murmur3_32(&mut &bytes[..], 0).unwrap_or_default()
}

/// Year, month and day of a count of days since 1970, for any count: calendar crates stop short of Iceberg's range.
pub(crate) fn civil(days: i128) -> (i128, i128, i128) {
    // Counted in 400-year cycles from 1 March 0000, so that leap days come last.
    let (cycle, day) = ((days + 719_468).div_euclid(146_097), (days + 719_468).rem_euclid(146_097));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    (cycle * 400 + year + i128::from(month >= 10), (month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

#[cfg(test)]
mod tests {
    use iceberg::spec::{Datum, PrimitiveLiteral};
    use iceberg::transform::create_transform_function;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn agrees_with_iceberg_rust() {
        let mut rng = StdRng::seed_from_u64(5);
        for _ in 0..300 {
            let (days, micros) = (rng.random_range(-99_999..99_999), rng.random_range(-(1i64 << 53)..1 << 53));
            let text: String = (0..rng.random_range(0..6)).map(|_| rng.random::<char>()).collect();
            let times = [Transform::Bucket(7), Transform::Year, Transform::Month, Transform::Day];
            let cuts = [Transform::Bucket(16), Transform::Truncate(3)];
            let decimal = Datum::decimal_from_str(format!("{days}.25")).unwrap();
            let cases = [
                (Datum::date(days), &times[..]),
                (Datum::timestamp_micros(micros), &times),
                (Datum::timestamptz_micros(micros), &[Transform::Hour]),
                (Datum::int(days), &cuts),
                (Datum::long(micros), &cuts),
                (Datum::string(text), &cuts),
                (decimal, &cuts),
                (Datum::uuid(uuid::Uuid::from_u128(rng.random())), &cuts[..1]),
            ];
            for (datum, transforms) in cases {
                let value_of = |literal: &PrimitiveLiteral| Value::from_literal(literal).unwrap();
                for &transform in transforms {
                    let theirs = create_transform_function(&transform).unwrap().transform_literal(&datum).unwrap();
                    let ours = apply(transform, datum.data_type(), &value_of(datum.literal())).unwrap();
                    assert_eq!(ours, theirs.map(|datum| value_of(datum.literal())), "{transform} of {datum}");
                }
            }
        }
    }
}
