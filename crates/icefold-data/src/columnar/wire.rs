//! Columns as bytes, for a spill file or a shuffle. Both ends run the same program, so this is no stored format.

use arrow::array::{BinaryArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, Buffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::ArrowNativeType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use icefold_base::{Error, Result, error};

use super::flat::Codes;
use super::{Column, Flat, Physical, SharedDictionary, Values};

/// In place of a width, the tag of values that are in the column's shared dictionary.
const SHARED: u8 = 1;

/// A section is a tag, a length, and that many bytes.
pub(crate) fn put(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    out.push(tag);
    out.extend_from_slice(&(bytes.len() as u64).to_le_bytes());
    out.extend_from_slice(bytes);
}

pub(crate) fn get<'a>(rest: &mut &'a [u8]) -> Result<(u8, &'a [u8])> {
    let mut section = || {
        let tag = *rest.split_off_first()?;
        let length = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
        Some((tag, rest.split_off(..length as usize)?))
    };
    section().ok_or_else(damaged)
}

pub(super) fn damaged() -> Error {
    error!(Resources, "rows were damaged in a temporary file; check the disk")
}

impl Column {
    pub(crate) fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Flat(flat) => write_flat(flat, out),
            Self::Arrow(array) => {
                let batch = RecordBatch::try_from_iter_with_nullable([("column", array.clone(), true)])?;
                let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
                writer.write(&batch)?;
                put(out, 0, &writer.into_inner()?);
            }
        }
        Ok(())
    }

    /// Takes a column off the front of `rest`. It is flat if it has a `physical` type.
    pub(crate) fn read(
        rest: &mut &[u8],
        physical: Option<Physical>,
        shared: Option<&SharedDictionary>,
    ) -> Result<Self> {
        Ok(match physical {
            Some(physical) => Self::Flat(read_flat(rest, physical, shared)?),
            None => {
                let mut batches = StreamReader::try_new(get(rest)?.1, None)?;
                Self::Arrow(batches.next().ok_or_else(damaged)??.column(0).clone())
            }
        })
    }
}

/// The tag of values and of codes is their width.
fn write_flat(flat: &Flat, out: &mut Vec<u8>) {
    match &flat.values {
        _ if flat.is_shared => put(out, SHARED, &[]),
        Values::Narrow(values) => put(out, 4, values.inner()),
        Values::Wide(values) => put(out, 8, values.inner()),
        Values::Bytes(values) => {
            let ends = values.value_offsets();
            put(out, 0, &values.value_data()[ends[0] as usize..ends[ends.len() - 1] as usize]);
            // Lengths compress far better than offsets.
            put(out, 0, &Buffer::from_iter(ends.windows(2).map(|pair| pair[1] - pair[0])));
        }
    }
    match &flat.codes {
        None => put(out, 0, &[]),
        Some(Codes::U8(codes)) => put(out, 1, codes.inner()),
        Some(Codes::U16(codes)) => put(out, 2, codes.inner()),
        Some(Codes::U32(codes)) => put(out, 4, codes.inner()),
    }
    put(out, flat.is_ordered.into(), &flat.nulls.as_ref().map(|nulls| nulls.inner().sliced()).unwrap_or_default());
}

fn read_flat(rest: &mut &[u8], physical: Physical, shared: Option<&SharedDictionary>) -> Result<Flat> {
    fn aligned<T: ArrowNativeType>(bytes: &[u8]) -> ScalarBuffer<T> {
        Buffer::from_slice_ref(bytes).into()
    }
    let (values, places) = match get(rest)? {
        (SHARED, _) => {
            let ordered = shared.ok_or_else(damaged)?.ordered(physical)?;
            (ordered.values, Some(ordered.places))
        }
        (4, bytes) => (Values::Narrow(aligned(bytes)), None),
        (8, bytes) => (Values::Wide(aligned(bytes)), None),
        (_, data) => {
            let lengths = get(rest)?.1.as_chunks().0.iter().map(|length| u32::from_ne_bytes(*length) as usize);
            (Values::Bytes(BinaryArray::try_new(OffsetBuffer::from_lengths(lengths), data.into(), None)?), None)
        }
    };
    let codes = match get(rest)? {
        (1, bytes) => Some(Codes::U8(aligned(bytes))),
        (2, bytes) => Some(Codes::U16(aligned(bytes))),
        (4, bytes) => Some(Codes::U32(aligned(bytes))),
        _ => None,
    };
    let (is_ordered, valid) = get(rest)?;
    let mut flat =
        Flat { physical, values, codes, nulls: None, is_ordered: is_ordered == 1, is_shared: places.is_some() };
    flat.nulls = (!valid.is_empty()).then(|| BooleanBuffer::new(valid.into(), 0, flat.len()).into());
    Ok(match places {
        Some(places) if !flat.is_ordered => flat.put_in_order(&places),
        _ => flat,
    })
}
