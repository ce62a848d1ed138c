//! Single values of any primitive type: bounds, partition values and literals.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::*;
use iceberg::spec::{PrimitiveLiteral, PrimitiveType, Type};
use icefold_base::{Result, bail, error};

/// A value that is not null. A type and the types it may be widened to share one form.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub enum Value {
    /// A boolean, integer, date, time, timestamp, or a decimal without its point.
    Int(i128),
    /// A float or double. NaN is above all else, and -0.0 below 0.0.
    Float(#[serde(with = "float_bits")] f64),
    /// A string, binary, fixed or UUID.
    Bytes(Box<[u8]>),
}

/// The length of a day in UTC.
pub const MICROS_PER_DAY: i128 = 86_400_000_000;

impl Value {
    /// Reads Iceberg's binary form, which may date from before the column was widened to `kind`.
    pub fn from_bytes(bytes: &[u8], kind: &PrimitiveType) -> Option<Self> {
        use PrimitiveType::*;
        let narrow = || bytes.try_into().ok().map(|bytes| i128::from(i32::from_le_bytes(bytes)));
        let wide = || bytes.try_into().ok().map(|bytes| i128::from(i64::from_le_bytes(bytes)));
        Some(match kind {
            Boolean => Self::Int((*bytes.first()? != 0).into()),
            Int | Long | Date | Time => Self::Int(narrow().or_else(wide)?),
            Timestamp | Timestamptz => Self::Int(wide().or_else(|| Some(narrow()? * MICROS_PER_DAY))?),
            TimestampNs | TimestamptzNs => Self::Int(wide().or_else(|| Some(narrow()? * MICROS_PER_DAY * 1000))?),
            Float | Double => Self::Float(match bytes.try_into() {
                Ok(narrow) => f32::from_le_bytes(narrow).into(),
                Err(_) => f64::from_le_bytes(bytes.try_into().ok()?),
            }),
            Decimal { .. } => Self::Int(signed_big_endian(bytes)?),
            String | Uuid | Fixed(_) | Binary => Self::Bytes(bytes.into()),
        })
    }

    /// Writes Iceberg's binary form.
    pub fn to_bytes(&self, kind: &PrimitiveType) -> Vec<u8> {
        match (self, kind) {
            (Self::Int(value), PrimitiveType::Boolean) => vec![*value as u8],
            (Self::Int(value), PrimitiveType::Int | PrimitiveType::Date) => (*value as i32).to_le_bytes().to_vec(),
            (Self::Int(value), PrimitiveType::Decimal { .. }) => {
                let sign_bits = if *value < 0 { value.leading_ones() } else { value.leading_zeros() };
                value.to_be_bytes()[((sign_bits - 1) / 8) as usize..].to_vec()
            }
            (Self::Int(value), _) => (*value as i64).to_le_bytes().to_vec(),
            (Self::Float(value), PrimitiveType::Float) => (*value as f32).to_le_bytes().to_vec(),
            (Self::Float(value), _) => value.to_le_bytes().to_vec(),
            (Self::Bytes(bytes), _) => bytes.to_vec(),
        }
    }

    /// The value in `row`, or `None` for a null.
    pub fn from_array(array: &dyn Array, row: usize) -> Result<Option<Self>> {
        fn int<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &dyn Array, row: usize) -> Value {
            Value::Int(array.as_primitive::<T>().value(row).into())
        }
        if array.is_null(row) {
            return Ok(None);
        }
        Ok(Some(match array.data_type() {
            DataType::Boolean => Self::Int(array.as_boolean().value(row).into()),
            DataType::Int32 => int::<Int32Type>(array, row),
            DataType::Int64 => int::<Int64Type>(array, row),
            DataType::Date32 => int::<Date32Type>(array, row),
            DataType::Time64(TimeUnit::Microsecond) => int::<Time64MicrosecondType>(array, row),
            DataType::Timestamp(TimeUnit::Microsecond, _) => int::<TimestampMicrosecondType>(array, row),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => int::<TimestampNanosecondType>(array, row),
            DataType::Decimal128(..) => int::<Decimal128Type>(array, row),
            DataType::Float32 => Self::Float(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Utf8 => Self::text(array.as_string::<i32>().value(row)),
            DataType::Utf8View => Self::text(array.as_string_view().value(row)),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row).into()),
            DataType::BinaryView => Self::Bytes(array.as_binary_view().value(row).into()),
            DataType::FixedSizeBinary(_) => Self::Bytes(array.as_fixed_size_binary().value(row).into()),
            other => bail!(Internal, "{other} is not the form of a primitive Iceberg type"),
        }))
    }

    /// An array of `values`, with the type `data_type`.
    pub fn to_array(values: &[Option<Self>], data_type: &DataType) -> Result<ArrayRef> {
        let ints = values.iter().map(|value| value.as_ref().and_then(Self::as_int));
        let floats = values.iter().map(|value| value.as_ref().and_then(Self::as_float));
        let bytes = values.iter().map(|value| value.as_ref().and_then(Self::as_bytes));
        let array: ArrayRef = match data_type {
            DataType::Boolean => Arc::new(BooleanArray::from_iter(ints.map(|v| v.map(|v| v != 0)))),
            DataType::Int32 | DataType::Date32 => Arc::new(Int32Array::from_iter(ints.map(|v| v.map(|v| v as i32)))),
            DataType::Decimal128(..) => Arc::new(Decimal128Array::from_iter(ints)),
            DataType::Float32 => Arc::new(Float32Array::from_iter(floats.map(|v| v.map(|v| v as f32)))),
            DataType::Float64 => Arc::new(Float64Array::from_iter(floats)),
            DataType::FixedSizeBinary(size) => {
                Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(bytes, *size)?)
            }
            DataType::Utf8 | DataType::Binary => Arc::new(BinaryArray::from_iter(bytes)),
            DataType::Utf8View | DataType::BinaryView => Arc::new(BinaryViewArray::from_iter(bytes)),
            _ => Arc::new(Int64Array::from_iter(ints.map(|v| v.map(|v| v as i64)))),
        };
        relabel(&array, data_type)
    }

    /// The value of a default.
    pub fn from_literal(literal: &PrimitiveLiteral) -> Result<Self> {
        Ok(match literal {
            PrimitiveLiteral::Boolean(value) => Self::Int((*value).into()),
            PrimitiveLiteral::Int(value) => Self::Int((*value).into()),
            PrimitiveLiteral::Long(value) => Self::Int((*value).into()),
            PrimitiveLiteral::Int128(value) => Self::Int(*value),
            PrimitiveLiteral::Float(value) => Self::Float(value.0.into()),
            PrimitiveLiteral::Double(value) => Self::Float(value.0),
            PrimitiveLiteral::String(value) => Self::text(value),
            PrimitiveLiteral::Binary(value) => Self::Bytes(value[..].into()),
            PrimitiveLiteral::UInt128(value) => Self::Bytes(value.to_be_bytes().into()),
            PrimitiveLiteral::AboveMax | PrimitiveLiteral::BelowMin => bail!(Corrupt, "a default is out of range"),
        })
    }

    /// A string value.
    pub fn text(text: &str) -> Self {
        Self::Bytes(text.as_bytes().into())
    }

    /// The number in an [`Self::Int`].
    pub fn as_int(&self) -> Option<i128> {
        if let Self::Int(value) = self { Some(*value) } else { None }
    }

    /// The number in a [`Self::Float`].
    pub fn as_float(&self) -> Option<f64> {
        if let Self::Float(value) = self { Some(*value) } else { None }
    }

    /// The bytes in a [`Self::Bytes`].
    pub fn as_bytes(&self) -> Option<&[u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    /// Whether this is NaN.
    pub fn is_nan(&self) -> bool {
        self.as_float().is_some_and(f64::is_nan)
    }
}

/// The same buffers under another type of the same layout, with no change of value.
pub fn relabel(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if array.data_type() == data_type {
        return Ok(array.clone());
    }
    Ok(make_array(array.to_data().into_builder().data_type(data_type.clone()).build()?))
}

/// The two's complement number in up to 16 bytes, as a decimal is stored.
pub fn signed_big_endian(bytes: &[u8]) -> Option<i128> {
    let mut wide = [if *bytes.first()? >= 0x80 { 0xFF } else { 0 }; 16];
    wide[16usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i128::from_be_bytes(wide))
}

/// The bytes that a decimal of this precision takes as a fixed-length value.
pub fn decimal_bytes(precision: u32) -> Result<usize> {
    let bytes = Type::decimal_required_bytes(precision).ok().filter(|&bytes| bytes <= 16);
    bytes.map(|bytes| bytes as usize).ok_or_else(|| error!(Unsupported, "a decimal cannot have {precision} digits"))
}

/// The least string that is above every string starting with `prefix`, if there is one.
pub fn string_after(prefix: &str) -> Option<String> {
    prefix.char_indices().rev().find_map(|(at, last)| {
        let next = (last..=char::MAX).nth(1)?;
        Some(format!("{}{next}", &prefix[..at]))
    })
}

/// JSON has no NaN or infinity.
mod float_bits {
    pub(super) fn serialize<S: serde::Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(value.to_bits())
    }

    pub(super) fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        serde::Deserialize::deserialize(deserializer).map(f64::from_bits)
    }
}

fn canonical(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

impl Ord for Value {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => canonical(*a).total_cmp(&canonical(*b)),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            (Self::Int(_), _) | (_, Self::Bytes(_)) => Ordering::Less,
            _ => Ordering::Greater,
        }
    }
}

impl PartialOrd for Value {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Int(value) => value.hash(state),
            Self::Float(value) => canonical(*value).to_bits().hash(state),
            Self::Bytes(bytes) => bytes.hash(state),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_take_the_fewest_bytes() {
        let kind = PrimitiveType::Decimal { precision: 38, scale: 0 };
        let cases: [(i128, &[u8]); 6] =
            [(0, &[0]), (-1, &[0xFF]), (127, &[0x7F]), (128, &[0, 0x80]), (-128, &[0x80]), (-129, &[0xFF, 0x7F])];
        for (number, bytes) in cases {
            assert_eq!(Value::Int(number).to_bytes(&kind), bytes);
            assert_eq!(Value::from_bytes(bytes, &kind), Some(Value::Int(number)));
        }
    }

    #[test]
    fn bounds_from_before_a_widening_are_read() {
        assert_eq!(Value::from_bytes(&(-5i32).to_le_bytes(), &PrimitiveType::Long), Some(Value::Int(-5)));
        assert_eq!(Value::from_bytes(&0.1f32.to_le_bytes(), &PrimitiveType::Double), Some(Value::Float(0.1f32.into())));
        assert_eq!(Value::from_bytes(&[1, 0, 0, 0], &PrimitiveType::Timestamp), Some(Value::Int(MICROS_PER_DAY)));
    }

    #[test]
    fn the_string_after_skips_surrogates_and_carries() {
        assert_eq!(string_after("ab").as_deref(), Some("ac"));
        assert_eq!(string_after("a\u{D7FF}").as_deref(), Some("a\u{E000}"));
        assert_eq!(string_after("a\u{10FFFF}").as_deref(), Some("b"));
        assert_eq!(string_after("\u{10FFFF}"), None);
    }
}
