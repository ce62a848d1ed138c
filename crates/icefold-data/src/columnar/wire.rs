//! Columns as bytes, for a block or a shuffle. Both ends run the same program, so this is no stored format.

use std::borrow::Cow;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use icefold_base::{Error, Result, error};

use super::flat::{Codes, keep_used};
use super::values::pick;
use super::{COLUMN_OVERHEAD, Column, Flat, Physical, SharedDictionary, Values, bits};

/// How a flat column's values are given.
const PLAIN: u8 = 0;
const OWN_CODES: u8 = 1;
const OWN_ORDERED_CODES: u8 = 2;
const SHARED_BY_ARRIVAL: u8 = 3;
const SHARED_ORDERED: u8 = 4;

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

/// What some written rows take.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Written {
    /// Once they are read again.
    pub(crate) unpacked: usize,
    /// Of the written bytes, those that are not packed as bits, and so may be worth compressing.
    pub(crate) unpacked_on_wire: usize,
}

impl Column {
    /// Appends the given rows.
    pub(crate) fn write(&self, rows: &[u32], out: &mut Vec<u8>) -> Result<Written> {
        if let Self::Flat(flat) = self {
            return write_flat(flat, rows, out);
        }
        let (own, start) = (self.gather(rows)?, out.len());
        if let Self::Arrow(array) = &own {
            let batch = RecordBatch::try_from_iter_with_nullable([("column", array.clone(), true)])?;
            let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
            writer.write(&batch)?;
            put(out, 0, &writer.into_inner()?);
        }
        Ok(Written { unpacked: own.bytes(), unpacked_on_wire: out.len() - start })
    }

    /// Takes a column off the front of `rest`: all of its rows, or the `chosen` ones. It is flat if it has a
    /// `physical` type.
    pub(crate) fn read(
        rest: &mut &[u8],
        physical: Option<Physical>,
        shared: Option<&SharedDictionary>,
        chosen: Option<&[u32]>,
    ) -> Result<Self> {
        let Some(physical) = physical else {
            let mut batches = StreamReader::try_new(get(rest)?.1, None)?;
            let whole = Self::Arrow(batches.next().ok_or_else(damaged)??.column(0).clone());
            return chosen.map_or(Ok(whole.clone()), |rows| whole.gather(rows));
        };
        read_flat(rest, physical, shared, chosen).map(Self::Flat)
    }
}

fn write_flat(flat: &Flat, rows: &[u32], out: &mut Vec<u8>) -> Result<Written> {
    let mut written = Written { unpacked: COLUMN_OVERHEAD, unpacked_on_wire: 0 };
    let (form, values, codes) = match flat.codes_of(rows) {
        Some(codes) if flat.is_shared => {
            (if flat.is_ordered { SHARED_ORDERED } else { SHARED_BY_ARRIVAL }, None, Some(codes))
        }
        Some(mut codes) => match keep_used(&flat.values, &mut codes)? {
            used if used.bytes() + 2 * rows.len() < used.bytes_of(codes.iter().map(|&code| code as usize)) => {
                let all = Cow::from_iter(0..used.len() as u32);
                (if flat.is_ordered { OWN_ORDERED_CODES } else { OWN_CODES }, Some((used, all)), Some(codes))
            }
            used => (PLAIN, Some((used, codes.into())), None),
        },
        None => (PLAIN, Some((flat.values.clone(), rows.into())), None),
    };
    out.push(form);
    if let Some((values, places)) = &values {
        written.unpacked += values.bytes_of(places.iter().map(|&place| place as usize));
        written.unpacked_on_wire = write_values(values, places, out);
    }
    if let Some(codes) = codes {
        let packed_bytes = usize::from(bits::pack(codes, out)).div_ceil(8).next_power_of_two();
        let shared_bytes = flat.codes.as_ref().filter(|_| flat.is_shared).map(Codes::width);
        written.unpacked += rows.len() * shared_bytes.unwrap_or(packed_bytes);
    }
    match flat.nulls_of(rows) {
        Some(nulls) => {
            written.unpacked += rows.len() / 8;
            put(out, 1, &nulls.inner().sliced());
        }
        None => out.push(0),
    }
    Ok(written)
}

/// Appends the values at `places`, numbers as their distance from the least. Returns the bytes that went as they are.
fn write_values(values: &Values, places: &[u32], out: &mut Vec<u8>) -> usize {
    let places = places.iter().map(|&place| place as usize);
    match values {
        Values::Narrow(values) => {
            let mut values = pick(values, places);
            let least = values.iter().map(|&bits| bits as i32).min().unwrap_or(0) as u32;
            out.extend_from_slice(&least.to_le_bytes());
            values.iter_mut().for_each(|bits| *bits = bits.wrapping_sub(least));
            bits::pack(values, out);
            0
        }
        Values::Wide(values) => {
            let values = pick(values, places);
            let least = values.iter().map(|&bits| bits as i64).min().unwrap_or(0) as u64;
            out.extend_from_slice(&least.to_le_bytes());
            let distances = || values.iter().map(|bits| bits.wrapping_sub(least));
            bits::pack(distances().map(|distance| distance as u32).collect(), out);
            let is_far = distances().fold(0, |all, distance| all | distance) >> 32 > 0;
            bits::pack(if is_far { distances().map(|far| (far >> 32) as u32).collect() } else { Vec::new() }, out);
            0
        }
        Values::Bytes(values) => {
            bits::pack(places.clone().map(|place| values.value_length(place) as u32).collect(), out);
            let start = out.len();
            places.for_each(|place| out.extend_from_slice(values.value(place)));
            out.len() - start
        }
    }
}

fn numbers(rest: &mut &[u8], chosen: Option<&[u32]>) -> Result<Vec<u32>> {
    let all = bits::unpack(rest).ok_or_else(damaged)?;
    Ok(match chosen {
        Some(rows) if !all.is_empty() => pick(&all, rows.iter().map(|&row| row as usize)),
        _ => all,
    })
}

fn read_values(rest: &mut &[u8], physical: Physical, chosen: Option<&[u32]>) -> Result<Values> {
    fn bytes<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N]> {
        rest.split_off(..N).and_then(|some| some.try_into().ok()).ok_or_else(damaged)
    }
    Ok(match physical {
        Physical::Int32 | Physical::Float => {
            let least = u32::from_le_bytes(bytes(rest)?);
            Values::Narrow(Vec::from_iter(numbers(rest, chosen)?.into_iter().map(|far| far.wrapping_add(least))).into())
        }
        Physical::Int64 | Physical::Double => {
            let least = u64::from_le_bytes(bytes(rest)?);
            let mut values = Vec::from_iter(numbers(rest, chosen)?.iter().map(|&low| least.wrapping_add(low.into())));
            for (value, high) in values.iter_mut().zip(numbers(rest, chosen)?) {
                *value = value.wrapping_add(u64::from(high) << 32);
            }
            Values::Wide(values.into())
        }
        Physical::Bytes | Physical::Fixed | Physical::Decimal(_) => {
            let ends = OffsetBuffer::<i32>::from_lengths(numbers(rest, None)?.into_iter().map(|own| own as usize));
            let data = rest.split_off(..ends[ends.len() - 1] as usize).ok_or_else(damaged)?;
            let value = |&row: &u32| &data[ends[row as usize] as usize..ends[row as usize + 1] as usize];
            match chosen {
                Some(rows) => Values::from_slices(rows.iter().map(value))?,
                None => Values::Bytes(BinaryArray::try_new(ends, data.into(), None)?),
            }
        }
    })
}

fn read_flat(
    rest: &mut &[u8],
    physical: Physical,
    shared: Option<&SharedDictionary>,
    chosen: Option<&[u32]>,
) -> Result<Flat> {
    let form = *rest.split_off_first().ok_or_else(damaged)?;
    let (values, codes) = match form {
        PLAIN => (read_values(rest, physical, chosen)?, None),
        OWN_CODES | OWN_ORDERED_CODES => {
            let (mut values, mut codes) = (read_values(rest, physical, None)?, numbers(rest, chosen)?);
            if chosen.is_some() {
                values = keep_used(&values, &mut codes)?;
            }
            let codes = Codes::new(codes.into_iter(), values.len());
            (values, Some(codes))
        }
        _ => {
            let (ordered, codes) = (shared.ok_or_else(damaged)?.ordered(physical)?, numbers(rest, chosen)?);
            let places = &ordered.places[..];
            let codes = match form {
                SHARED_ORDERED => Codes::new(codes.into_iter(), places.len()),
                _ => Codes::new(codes.iter().map(|&code| places[code as usize]), places.len()),
            };
            (ordered.values, Some(codes))
        }
    };
    let (is_ordered, is_shared) = (form >= OWN_ORDERED_CODES, form >= SHARED_BY_ARRIVAL);
    let mut flat = Flat { physical, values, codes, nulls: None, is_ordered, is_shared };
    if rest.first() == Some(&0) {
        rest.split_off_first();
        return Ok(flat);
    }
    let valid = get(rest)?.1;
    let all = BooleanBuffer::new(valid.into(), 0, 8 * valid.len());
    let valid = match chosen {
        Some(rows) => BooleanBuffer::collect_bool(rows.len(), |at| all.value(rows[at] as usize)),
        None => all.slice(0, flat.len()),
    };
    flat.nulls = Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0);
    Ok(flat)
}
