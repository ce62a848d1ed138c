//! Decodes values in Parquet's PLAIN encoding, which dictionary pages use too.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, Decimal128Array, make_array};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::DataType;
use bytes::{Buf, Bytes};
use icefold_base::{Error, Result, error};
use icefold_storage::Ranges;
use icefold_table::value::signed_big_endian;
use parquet::basic::Type as Physical;
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescriptor;

/// Collects the values of one column.
pub(super) struct PlainValues {
    physical: Physical,
    /// `None` for values of any length.
    width: Option<usize>,
    data: MutableBuffer,
    ends: Vec<i32>,
    count: usize,
}

impl PlainValues {
    /// `None` if values that the parquet crate reads as `stored` are not simply their bytes, or a decimal.
    pub(super) fn new(column: &ColumnDescriptor, stored: &DataType) -> Option<Self> {
        use DataType::*;
        let width = match (column.physical_type(), stored) {
            (Physical::INT32, Int32 | Date32 | Time32(_) | Decimal128(..)) | (Physical::FLOAT, Float32) => Some(4),
            (Physical::INT64, Int64 | Time64(_) | Timestamp(..) | Decimal128(..)) | (Physical::DOUBLE, Float64) => {
                Some(8)
            }
            (Physical::FIXED_LEN_BYTE_ARRAY, FixedSizeBinary(_) | Decimal128(..)) if column.type_length() > 0 => {
                Some(column.type_length() as usize)
            }
            (Physical::BYTE_ARRAY, Utf8 | Binary) => None,
            _ => return None,
        };
        let empty =
            Self { physical: column.physical_type(), width, data: MutableBuffer::new(0), ends: vec![0], count: 0 };
        cfg!(target_endian = "little").then_some(empty)
    }

    pub(super) fn len(&self) -> usize {
        self.count
    }

    /// Takes `count` values from the front of `page`.
    pub(super) fn read(&mut self, page: &mut Bytes, count: usize) -> Result<()> {
        let mut rest = &page[..];
        match self.width {
            Some(width) => self.data.extend_from_slice(rest.split_off(..count * width).ok_or_else(short_page)?),
            None => {
                self.ends.reserve(count.min(rest.len()));
                // A buffer that grows is held twice, which matters for huge values.
                self.data.reserve(if rest.len() > 256 * count || rest.len() > 4 << 20 {
                    bytes_of(rest, count)
                } else {
                    rest.len().min(64 * count)
                });
                for _ in 0..count {
                    let (length, after) = rest.split_first_chunk().ok_or_else(short_page)?;
                    rest = after;
                    self.data.extend_from_slice(
                        rest.split_off(..u32::from_le_bytes(*length) as usize).ok_or_else(short_page)?,
                    );
                    self.ends.push(self.data.len() as i32);
                }
            }
        }
        self.count += count;
        page.advance(page.len() - rest.len());
        i32::try_from(self.data.len()).map(drop).map_err(|_| error!(Unsupported, "one batch of a column exceeds 2 GB"))
    }

    /// The values read since the last call.
    pub(super) fn take(&mut self, stored: &DataType) -> Result<ArrayRef> {
        let mut data = std::mem::take(&mut self.data);
        data.shrink_to_fit();
        let (data, count) = (Buffer::from(data), std::mem::take(&mut self.count));
        if let (DataType::Decimal128(..), Some(width)) = (stored, self.width) {
            let numbers: Option<Vec<i128>> = match self.physical {
                Physical::INT32 => Some(data.typed_data::<i32>().iter().map(|&number| number.into()).collect()),
                Physical::INT64 => Some(data.typed_data::<i64>().iter().map(|&number| number.into()).collect()),
                _ => data.chunks(width).map(signed_big_endian).collect(),
            };
            let numbers = numbers.ok_or_else(|| error!(Unsupported, "a decimal takes more than 16 bytes"))?;
            return Ok(Arc::new(Decimal128Array::from(numbers).with_data_type(stored.clone())));
        }
        let ends = self.width.is_none().then(|| Buffer::from_vec(std::mem::replace(&mut self.ends, vec![0])));
        let buffers = ends.into_iter().chain([data]).collect::<Vec<_>>();
        Ok(make_array(ArrayData::builder(stored.clone()).len(count).buffers(buffers).build()?))
    }
}

/// The bytes of the first `count` values of any length, as far as `page` has them.
fn bytes_of(page: &[u8], count: usize) -> usize {
    let next = |&at: &usize| Some(at + 4 + u32::from_le_bytes(*page.get(at..)?.first_chunk()?) as usize);
    std::iter::successors(Some(0), next).take(count + 1).last().unwrap_or(0).min(page.len())
}

pub(super) fn short_page() -> Error {
    error!(Corrupt, "a page has fewer values than its header says")
}

/// The content of a chunk's dictionary page and the number of entries, if it has one.
pub(super) fn dictionary_page(
    data: &Ranges,
    chunk: &ColumnChunkMetaData,
    rows: usize,
) -> Result<Option<(Bytes, usize)>> {
    let mut pages = SerializedPageReader::new(Arc::new(data.clone()), chunk, rows, None)?;
    if !pages.peek_next_page()?.is_some_and(|page| page.is_dict) {
        return Ok(None);
    }
    Ok(match pages.get_next_page()? {
        Some(Page::DictionaryPage { buf, num_values, .. }) => Some((buf, num_values as usize)),
        _ => None,
    })
}
