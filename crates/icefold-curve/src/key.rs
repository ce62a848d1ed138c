//! Brings every primitive type to one of two forms whose natural order is the order of its values.

use arrow::array::{Array, ArrowPrimitiveType, AsArray};
use arrow::datatypes::*;
use arrow::error::ArrowError;

/// A column's values. Null slots hold anything.
pub(crate) enum Keys<'a> {
    Numbers(Vec<u64>),
    Bytes(Vec<&'a [u8]>),
    Decimals(Vec<[u8; 16]>),
}

const SIGN: u64 = 1 << 63;

impl<'a> Keys<'a> {
    pub(crate) fn of(array: &'a dyn Array) -> Result<Self, ArrowError> {
        Ok(match array.data_type() {
            DataType::Null => Self::Numbers(vec![0; array.len()]),
            DataType::Boolean => Self::Numbers(array.as_boolean().values().iter().map(u64::from).collect()),
            DataType::Int8 => signed::<Int8Type>(array),
            DataType::Int16 => signed::<Int16Type>(array),
            DataType::Int32 => signed::<Int32Type>(array),
            DataType::Int64 => signed::<Int64Type>(array),
            DataType::UInt8 => signed::<UInt8Type>(array),
            DataType::UInt16 => signed::<UInt16Type>(array),
            DataType::UInt32 => signed::<UInt32Type>(array),
            DataType::UInt64 => Self::Numbers(array.as_primitive::<UInt64Type>().values().to_vec()),
            DataType::Date32 => signed::<Date32Type>(array),
            DataType::Date64 => signed::<Date64Type>(array),
            DataType::Time64(TimeUnit::Microsecond) => signed::<Time64MicrosecondType>(array),
            DataType::Time64(TimeUnit::Nanosecond) => signed::<Time64NanosecondType>(array),
            DataType::Timestamp(TimeUnit::Second, _) => signed::<TimestampSecondType>(array),
            DataType::Timestamp(TimeUnit::Millisecond, _) => signed::<TimestampMillisecondType>(array),
            DataType::Timestamp(TimeUnit::Microsecond, _) => signed::<TimestampMicrosecondType>(array),
            DataType::Timestamp(TimeUnit::Nanosecond, _) => signed::<TimestampNanosecondType>(array),
            DataType::Float32 => float::<Float32Type>(array),
            DataType::Float64 => float::<Float64Type>(array),
            // Numbers are compared far faster than bytes that all begin alike.
            DataType::Decimal128(..=18, _) => {
                let values = array.as_primitive::<Decimal128Type>().values().iter();
                Self::Numbers(values.map(|&own| own.clamp(i64::MIN.into(), i64::MAX.into()) as u64 ^ SIGN).collect())
            }
            DataType::Decimal128(..) => {
                let values = array.as_primitive::<Decimal128Type>().values();
                Self::Decimals(values.iter().map(|value| (value ^ i128::MIN).to_be_bytes()).collect())
            }
            DataType::Utf8 => Self::Bytes(present(array.as_string::<i32>())),
            DataType::LargeUtf8 => Self::Bytes(present(array.as_string::<i64>())),
            DataType::Utf8View => Self::Bytes(array.as_string_view().bytes_iter().collect()),
            DataType::Binary => Self::Bytes(present(array.as_binary::<i32>())),
            DataType::LargeBinary => Self::Bytes(present(array.as_binary::<i64>())),
            DataType::BinaryView => Self::Bytes(array.as_binary_view().bytes_iter().collect()),
            DataType::FixedSizeBinary(_) => Self::Bytes(present(array.as_fixed_size_binary())),
            other => return Err(ArrowError::InvalidArgumentError(format!("a key cannot have the type {other}"))),
        })
    }
}

fn present<'a, T: AsRef<[u8]> + ?Sized + 'a>(values: impl IntoIterator<Item = Option<&'a T>>) -> Vec<&'a [u8]> {
    values.into_iter().map(|value| value.map(T::as_ref).unwrap_or_default()).collect()
}

fn signed<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array) -> Keys<'static> {
    Keys::Numbers(array.as_primitive::<T>().values().iter().map(|&value| value.into() as u64 ^ SIGN).collect())
}

fn float<T: ArrowPrimitiveType<Native: Into<f64>>>(array: &dyn Array) -> Keys<'static> {
    let ordered = |value: f64| match value.to_bits() {
        _ if value.is_nan() => u64::MAX,
        bits if bits & SIGN == 0 => bits | SIGN,
        bits => !bits,
    };
    Keys::Numbers(array.as_primitive::<T>().values().iter().map(|&value| ordered(value.into())).collect())
}

/// The first eight bytes as a number: where two of these differ, so do the values, in the same direction.
pub(crate) fn prefix(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(first) => u64::from_be_bytes(*first),
        None => bytes.iter().zip((0..8).rev()).map(|(&byte, place)| u64::from(byte) << (8 * place)).sum(),
    }
}
