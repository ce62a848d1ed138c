//! Values in Parquet's physical types.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::buffer::{OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Decimal128Type};
use iceberg::spec::PrimitiveType;
use icefold_base::{Error, Result, bail, error};
use icefold_table::Value;
use icefold_table::value::{decimal_bytes, signed_big_endian};

/// How values are stored and ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Physical {
    Int32,
    Int64,
    Float,
    Double,
    Bytes,
    /// Bytes that all have one length, which is therefore not written.
    Fixed,
    /// A signed big-endian number of this many bytes.
    Decimal(usize),
}

impl Physical {
    /// `None` for booleans, which Parquet packs as bits.
    pub(crate) fn of(kind: &PrimitiveType) -> Result<Option<Self>> {
        use PrimitiveType::*;
        Ok(Some(match kind {
            Boolean => return Ok(None),
            Int | Date | Decimal { precision: ..=9, .. } => Self::Int32,
            Long | Time | Timestamp | Timestamptz | TimestampNs | TimestamptzNs | Decimal { precision: ..=18, .. } => {
                Self::Int64
            }
            Decimal { precision, .. } => Self::Decimal(decimal_bytes(*precision)?),
            Float => Self::Float,
            Double => Self::Double,
            String | Binary => Self::Bytes,
            Uuid | Fixed(_) => Self::Fixed,
        }))
    }

    /// A number whose order is that of the value with these bits. Every NaN comes after every other float.
    #[inline]
    pub(crate) fn rank(self, bits: u64) -> u64 {
        let float = |bits: u64, sign: u64, lowest: u64| {
            let all = sign | (sign - 1);
            // Turning the order round by the negative NaNs puts them after the positive ones.
            (if bits & sign == 0 { bits | sign } else { !bits & all }).wrapping_sub(!lowest & all) & all
        };
        match self {
            Self::Int32 => bits ^ (1 << 31),
            Self::Float => float(bits, 1 << 31, f32::NEG_INFINITY.to_bits().into()),
            Self::Double => float(bits, 1 << 63, f64::NEG_INFINITY.to_bits()),
            _ => bits ^ (1 << 63),
        }
    }

    #[inline]
    pub(crate) fn compare(self, a: &[u8], b: &[u8]) -> std::cmp::Ordering {
        match self {
            Self::Decimal(_) => signed_big_endian(a).cmp(&signed_big_endian(b)),
            _ => a.cmp(b),
        }
    }
}

/// Values without nulls. Numbers are kept as their bits.
#[derive(Debug, Clone)]
pub(crate) enum Values {
    Narrow(ScalarBuffer<u32>),
    Wide(ScalarBuffer<u64>),
    Bytes(BinaryArray),
}

impl Values {
    /// The values of `array`, with anything in its null slots.
    pub(crate) fn new(array: &ArrayRef, physical: Physical) -> Result<Self> {
        let rows = 0..array.len();
        let valid = |row| array.is_valid(row);
        Ok(match (array.data_type(), physical) {
            (DataType::Decimal128(precision, _), _) => {
                let decimals = array.as_primitive::<Decimal128Type>();
                decimals.validate_decimal_precision(*precision).map_err(|cause| error!(Invalid, "{cause}"))?;
                let numbers = decimals.values().iter();
                match physical {
                    Physical::Int32 => Self::Narrow(numbers.map(|&number| number as u32).collect()),
                    Physical::Decimal(width) => {
                        let bytes: Vec<u8> =
                            numbers.flat_map(|number| number.to_be_bytes().into_iter().skip(16 - width)).collect();
                        Self::from_slices(bytes.chunks(width))?
                    }
                    _ => Self::Wide(numbers.map(|&number| number as u64).collect()),
                }
            }
            (DataType::Utf8, Physical::Bytes) => {
                let text = array.as_string::<i32>();
                Self::Bytes(BinaryArray::try_new(text.offsets().clone(), text.values().clone(), None)?)
            }
            (DataType::Binary, Physical::Bytes) => {
                let bytes = array.as_binary::<i32>();
                Self::Bytes(BinaryArray::try_new(bytes.offsets().clone(), bytes.values().clone(), None)?)
            }
            (DataType::Utf8View, Physical::Bytes) => Self::from_slices(
                rows.map(|row| if valid(row) { array.as_string_view().value(row).as_bytes() } else { &[] }),
            )?,
            (DataType::BinaryView, Physical::Bytes) => {
                Self::from_slices(rows.map(|row| if valid(row) { array.as_binary_view().value(row) } else { &[] }))?
            }
            (DataType::FixedSizeBinary(_), Physical::Fixed) => {
                Self::from_slices(rows.map(|row| array.as_fixed_size_binary().value(row)))?
            }
            (data_type, Physical::Int32 | Physical::Float) if data_type.primitive_width() == Some(4) => {
                let data = array.to_data();
                Self::Narrow(ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()))
            }
            (data_type, Physical::Int64 | Physical::Double) if data_type.primitive_width() == Some(8) => {
                let data = array.to_data();
                Self::Wide(ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len()))
            }
            (data_type, _) => bail!(Internal, "a column of {data_type} cannot be stored as {physical:?}"),
        })
    }

    pub(crate) fn from_slices<'a>(slices: impl Iterator<Item = &'a [u8]> + Clone) -> Result<Self> {
        let mut ends = Vec::with_capacity(slices.size_hint().0 + 1);
        let mut total = 0;
        ends.push(0);
        ends.extend(slices.clone().map(|slice| {
            total += slice.len();
            total as i32
        }));
        i32::try_from(total).map_err(|_| too_long())?;
        let mut data = Vec::with_capacity(total);
        slices.for_each(|slice| data.extend_from_slice(slice));
        Ok(Self::Bytes(BinaryArray::try_new(OffsetBuffer::new(ends.into()), data.into(), None)?))
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Narrow(values) => values.len(),
            Self::Wide(values) => values.len(),
            Self::Bytes(values) => values.len(),
        }
    }

    /// The size in memory, which is also that of their PLAIN encoding unless they have a fixed length.
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Narrow(values) => 4 * values.len(),
            Self::Wide(values) => 8 * values.len(),
            Self::Bytes(values) => {
                4 * values.len() + (values.value_offsets()[values.len()] - values.value_offsets()[0]) as usize
            }
        }
    }

    /// What [`Self::gather`] would take.
    pub(crate) fn bytes_of(&self, indexes: impl ExactSizeIterator<Item = usize>) -> usize {
        match self {
            Self::Narrow(_) => 4 * indexes.len(),
            Self::Wide(_) => 8 * indexes.len(),
            Self::Bytes(values) => indexes.map(|index| 4 + values.value_length(index) as usize).sum(),
        }
    }

    pub(crate) fn gather(&self, indexes: impl Iterator<Item = usize> + Clone) -> Result<Self> {
        Ok(match self {
            Self::Narrow(values) => Self::Narrow(pick(values, indexes).into()),
            Self::Wide(values) => Self::Wide(pick(values, indexes).into()),
            Self::Bytes(values) => {
                let (ends, data) = (values.value_offsets(), values.value_data());
                Self::from_slices(indexes.map(|index| &data[ends[index] as usize..ends[index + 1] as usize]))?
            }
        })
    }

    pub(crate) fn slice(&self, start: usize, length: usize) -> Self {
        match self {
            Self::Narrow(values) => Self::Narrow(values.slice(start, length)),
            Self::Wide(values) => Self::Wide(values.slice(start, length)),
            Self::Bytes(values) => Self::Bytes(values.slice(start, length)),
        }
    }

    pub(crate) fn concat(pieces: &[&Self]) -> Result<Self> {
        let (mut narrow, mut wide, mut bytes) = (Vec::new(), Vec::new(), Vec::<&dyn Array>::new());
        pieces.iter().for_each(|piece| match piece {
            Self::Narrow(values) => narrow.push(&values[..]),
            Self::Wide(values) => wide.push(&values[..]),
            Self::Bytes(values) => bytes.push(values),
        });
        Ok(match pieces {
            [only] => (*only).clone(),
            _ if narrow.len() == pieces.len() => Self::Narrow(narrow.concat().into()),
            _ if wide.len() == pieces.len() => Self::Wide(wide.concat().into()),
            _ if bytes.len() < pieces.len() => bail!(Internal, "the pieces of a column are not of one type"),
            _ if pieces.iter().map(|piece| piece.bytes()).sum::<usize>() > i32::MAX as usize => return Err(too_long()),
            _ => Self::Bytes(arrow::compute::concat(&bytes)?.as_binary().clone()),
        })
    }

    /// Whether both are the very same memory.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Narrow(a), Self::Narrow(b)) => a.ptr_eq(b),
            (Self::Wide(a), Self::Wide(b)) => a.ptr_eq(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.offsets().ptr_eq(b.offsets()) && a.values().ptr_eq(b.values()),
            _ => false,
        }
    }

    pub(crate) fn value(&self, index: usize, physical: Physical) -> Value {
        match (self, physical) {
            (Self::Narrow(values), Physical::Float) => Value::Float(f32::from_bits(values[index]).into()),
            (Self::Narrow(values), _) => Value::Int((values[index] as i32).into()),
            (Self::Wide(values), Physical::Double) => Value::Float(f64::from_bits(values[index])),
            (Self::Wide(values), _) => Value::Int((values[index] as i64).into()),
            (Self::Bytes(values), Physical::Decimal(_)) => {
                Value::Int(signed_big_endian(values.value(index)).unwrap_or(0))
            }
            (Self::Bytes(values), _) => Value::Bytes(values.value(index).into()),
        }
    }

    /// The least and greatest value that is not NaN, and the number of NaNs.
    pub(crate) fn bounds(&self, physical: Physical) -> (Option<(Value, Value)>, usize) {
        fn ints<T: Ord + Copy + Into<i128>>(values: impl Iterator<Item = T>) -> (Option<(Value, Value)>, usize) {
            let bounds = values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
            (bounds.map(|(low, high)| (Value::Int(low.into()), Value::Int(high.into()))), 0)
        }
        fn floats(values: impl Iterator<Item = f64> + Clone) -> (Option<(Value, Value)>, usize) {
            let order = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
            let ranks = values.clone().filter(|value| !value.is_nan()).map(|value| order(value.to_bits() as i64));
            let bounds = ranks.map(|rank| (rank, rank)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
            let value = |rank| Value::Float(f64::from_bits(order(rank) as u64));
            (bounds.map(|(low, high)| (value(low), value(high))), values.filter(|value| value.is_nan()).count())
        }
        match (self, physical) {
            (Self::Narrow(values), Physical::Float) => floats(values.iter().map(|&bits| f32::from_bits(bits).into())),
            (Self::Narrow(values), _) => ints(values.iter().map(|&bits| bits as i32)),
            (Self::Wide(values), Physical::Double) => floats(values.iter().map(|&bits| f64::from_bits(bits))),
            (Self::Wide(values), _) => ints(values.iter().map(|&bits| bits as i64)),
            (Self::Bytes(values), Physical::Decimal(_)) => ints(values.iter().flatten().filter_map(signed_big_endian)),
            (Self::Bytes(values), _) => {
                let bounds =
                    values.iter().flatten().map(|value| (value, value)).reduce(|(low, high), (value, _)| {
                        if value < low { (value, high) } else { (low, high.max(value)) }
                    });
                (bounds.map(|(low, high)| (Value::Bytes(low.into()), Value::Bytes(high.into()))), 0)
            }
        }
    }
}

#[inline]
pub(super) fn pick<T: Copy>(values: &[T], indexes: impl Iterator<Item = usize>) -> Vec<T> {
    indexes.map(|index| values[index]).collect()
}

fn too_long() -> Error {
    error!(Unsupported, "the values of one column of a batch exceed 2 GB")
}
