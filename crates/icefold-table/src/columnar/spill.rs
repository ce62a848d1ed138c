//! Columns in a temporary file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use arrow::array::{BinaryArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, Buffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::ArrowNativeType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;

use super::flat::Codes;
use super::{Column, Flat, Physical, Values};
use crate::{Error, Result, error};

/// A file without a name, which the system removes when it is closed, however the process ends.
#[derive(Debug)]
pub(super) struct SpillFile {
    file: Mutex<File>,
    folder: PathBuf,
}

/// Where the pieces of one column are, and the parts of them that are not worth writing.
#[derive(Debug, Clone)]
pub(super) struct SpilledColumn {
    pub(super) bytes: Range<u64>,
    physical: Option<Physical>,
}

impl SpillFile {
    pub(super) fn create(folder: Option<&Path>) -> Result<Self> {
        let folder =
            folder.ok_or_else(|| error!(Resources, "the rows do not fit in memory, and spilling is switched off"))?;
        let file = tempfile::tempfile_in(folder).map_err(|cause| failed(folder, &cause))?;
        Ok(Self { file: Mutex::new(file), folder: folder.into() })
    }

    pub(super) fn write(&self, pieces: &[Column]) -> Result<SpilledColumn> {
        let mut out = Vec::with_capacity(pieces.iter().map(Column::bytes).sum());
        let mut physical = None;
        for piece in pieces {
            match piece {
                Column::Flat(flat) => {
                    physical = Some(flat.physical);
                    write_flat(flat, &mut out);
                }
                Column::Arrow(array) => {
                    let batch = RecordBatch::try_from_iter_with_nullable([("column", array.clone(), true)])?;
                    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
                    writer.write(&batch)?;
                    put(&mut out, 0, &writer.into_inner()?);
                }
            }
        }
        let compressed = lz4_flex::compress_prepend_size(&out);
        let mut file = self.file.lock();
        let written = file.seek(SeekFrom::End(0)).and_then(|start| file.write_all(&compressed).map(|()| start));
        let start = written.map_err(|cause| failed(&self.folder, &cause))?;
        Ok(SpilledColumn { bytes: start..start + compressed.len() as u64, physical })
    }

    pub(super) fn read(&self, column: &SpilledColumn) -> Result<Vec<Column>> {
        let length = column.bytes.end - column.bytes.start;
        let mut compressed = Vec::with_capacity(length as usize);
        let mut file = self.file.lock();
        let read = file
            .seek(SeekFrom::Start(column.bytes.start))
            .and_then(|_| Read::take(&mut *file, length).read_to_end(&mut compressed));
        drop(file);
        read.map_err(|cause| failed(&self.folder, &cause))?;
        let damaged = || failed(&self.folder, &"the spilled rows were damaged");
        let bytes = lz4_flex::decompress_size_prepended(&compressed).map_err(|_| damaged())?;

        let (mut rest, mut pieces) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            pieces.push(match column.physical {
                Some(physical) => Column::Flat(read_flat(&mut rest, physical).ok_or_else(damaged)?),
                None => {
                    let mut batches = StreamReader::try_new(get(&mut rest).ok_or_else(damaged)?.1, None)?;
                    Column::Arrow(batches.next().ok_or_else(damaged)??.column(0).clone())
                }
            });
        }
        Ok(pieces)
    }
}

fn failed(folder: &Path, cause: &dyn std::fmt::Display) -> Error {
    error!(Resources, "cannot spill to {}: {cause}; use a temporary folder with room, or more memory", folder.display())
}

/// A section is a tag, a length, and that many bytes.
fn put(out: &mut Vec<u8>, tag: u8, bytes: &[u8]) {
    out.push(tag);
    out.extend_from_slice(&bytes.len().to_ne_bytes());
    out.extend_from_slice(bytes);
}

fn get<'a>(rest: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let tag = *rest.split_off_first()?;
    let length = usize::from_ne_bytes(rest.split_off(..size_of::<usize>())?.try_into().ok()?);
    Some((tag, rest.split_off(..length)?))
}

/// The tag of values and of codes is their width.
fn write_flat(flat: &Flat, out: &mut Vec<u8>) {
    match &flat.values {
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

fn read_flat(rest: &mut &[u8], physical: Physical) -> Option<Flat> {
    fn aligned<T: ArrowNativeType>(bytes: &[u8]) -> ScalarBuffer<T> {
        Buffer::from_slice_ref(bytes).into()
    }
    let values = match get(rest)? {
        (4, bytes) => Values::Narrow(aligned(bytes)),
        (8, bytes) => Values::Wide(aligned(bytes)),
        (_, data) => {
            let lengths = get(rest)?.1.as_chunks().0.iter().map(|length| u32::from_ne_bytes(*length) as usize);
            Values::Bytes(BinaryArray::try_new(OffsetBuffer::from_lengths(lengths), data.into(), None).ok()?)
        }
    };
    let codes = match get(rest)? {
        (1, bytes) => Some(Codes::U8(aligned(bytes))),
        (2, bytes) => Some(Codes::U16(aligned(bytes))),
        (4, bytes) => Some(Codes::U32(aligned(bytes))),
        _ => None,
    };
    let (is_ordered, valid) = get(rest)?;
    let mut flat = Flat { physical, values, codes, nulls: None, is_ordered: is_ordered == 1 };
    flat.nulls = (!valid.is_empty()).then(|| BooleanBuffer::new(valid.into(), 0, flat.len()).into());
    Some(flat)
}
