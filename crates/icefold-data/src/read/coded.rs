//! Reads a flat column as a dictionary array, keeping the file's own codes.
//!
//! The parquet crate keeps codes only for strings. Doing so for every type means that a rewrite moves small
//! integers about, and hashes a value once for each dictionary it is in rather than once for each row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DictionaryArray, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;
use bytes::{Buf, Bytes};
use icefold_base::{Result, bail, error};
use icefold_storage::Ranges;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};
use parquet::encodings::rle::RleDecoder;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::conform::convert;
use super::plain::{PlainValues, short_page};

pub(super) struct CodedColumn {
    pages: SerializedPageReader<Ranges>,
    is_optional: bool,
    stored: DataType,
    wanted: DataType,
    dictionary: Option<ArrayRef>,
    plain: PlainValues,
    page: Option<OpenPage>,
}

struct OpenPage {
    rows_left: usize,
    levels: Option<RleDecoder>,
    codes: Option<RleDecoder>,
    /// The values, if there are no codes.
    values: Bytes,
}

impl CodedColumn {
    /// `None` if the chunk has a type or an encoding that is left to the parquet crate.
    pub(super) fn open(
        data: &Ranges,
        chunk: &ColumnChunkMetaData,
        rows: usize,
        stored: &DataType,
        wanted: &DataType,
    ) -> Result<Option<Self>> {
        #[expect(deprecated, reason = "Java lists BIT_PACKED for levels that a flat column does not have")]
        let known = [
            Encoding::PLAIN,
            Encoding::PLAIN_DICTIONARY,
            Encoding::RLE_DICTIONARY,
            Encoding::RLE,
            Encoding::BIT_PACKED,
        ];
        let is_optional = chunk.column_descr().max_def_level() > 0;
        let has_rle_levels = !is_optional || chunk.encodings_mask().is_set(Encoding::RLE);
        let is_known = has_rle_levels && chunk.encodings().all(|encoding| known.contains(&encoding));
        let Some(plain) = PlainValues::new(chunk.column_descr(), stored).filter(|_| is_known) else { return Ok(None) };
        let pages = SerializedPageReader::new(Arc::new(data.clone()), chunk, rows, None)?;
        Ok(Some(Self {
            pages,
            is_optional,
            stored: stored.clone(),
            wanted: wanted.clone(),
            dictionary: None,
            plain,
            page: None,
        }))
    }

    /// The next `rows` rows.
    pub(super) fn read(&mut self, rows: usize) -> Result<ArrayRef> {
        let mut codes = vec![0u32; rows];
        let mut is_present = vec![1u8; rows];
        // A chunk turns to plain values when its dictionary is full, so one batch may have both.
        let (mut plain_stretches, mut uses_dictionary) = (Vec::new(), false);
        let (mut done, mut present) = (0, 0);
        while done < rows {
            let mut page = match self.page.take() {
                Some(page) if page.rows_left > 0 => page,
                _ => self.next_page()?,
            };
            let levels = &mut is_present[done..rows.min(done + page.rows_left)];
            let mut count = levels.len();
            if let Some(decoder) = &mut page.levels {
                (decoder.get_batch(levels)? == count).then_some(()).ok_or_else(short_page)?;
                count = levels
                    .chunks(1 << 16)
                    .map(|some| some.iter().map(|&l| u32::from(l & 1)).sum::<u32>() as usize)
                    .sum();
            }
            let stretch = &mut codes[present..present + count];
            match &mut page.codes {
                _ if count == 0 => {}
                Some(decoder) => {
                    (decoder.get_batch(stretch)? == count).then_some(()).ok_or_else(short_page)?;
                    uses_dictionary = true;
                }
                None => {
                    plain_stretches.push(present..present + count);
                    self.plain.read(&mut page.values, count)?;
                }
            }
            page.rows_left -= levels.len();
            (done, present) = (done + levels.len(), present + count);
            self.page = Some(page);
        }

        let mut values = Vec::new();
        if uses_dictionary {
            values
                .push(self.dictionary.clone().ok_or_else(|| error!(Corrupt, "a column has codes but no dictionary"))?);
        }
        if self.plain.len() > 0 {
            let mut next = values.first().map_or(0, |dictionary| dictionary.len() as u32);
            if uses_dictionary && codes.iter().any(|&code| code >= next) {
                bail!(Corrupt, "a code lies outside its dictionary");
            }
            for stretch in plain_stretches {
                codes[stretch.clone()].iter_mut().zip(next..).for_each(|(code, number)| *code = number);
                next += stretch.len() as u32;
            }
            values.push(convert(&self.plain.take(&self.stored)?, &self.wanted)?);
        }
        let values = match &values[..] {
            [] => new_null_array(&self.wanted, 1),
            [only] => only.clone(),
            both => arrow::compute::concat(&both.iter().map(Arc::as_ref).collect::<Vec<_>>())?,
        };
        let nulls = (present < rows).then(|| spread(&mut codes, &is_present, present));
        Ok(Arc::new(DictionaryArray::try_new(UInt32Array::new(codes.into(), nulls), values)?))
    }

    fn next_page(&mut self) -> Result<OpenPage> {
        let (mut values, rows, encoding, level_bytes) = loop {
            match self
                .pages
                .get_next_page()?
                .ok_or_else(|| error!(Corrupt, "a column has fewer rows than the footer says"))?
            {
                Page::DictionaryPage { mut buf, num_values, .. }
                    if self.dictionary.is_none() && self.plain.len() == 0 =>
                {
                    self.plain.read(&mut buf, num_values as usize)?;
                    self.dictionary = Some(convert(&self.plain.take(&self.stored)?, &self.wanted)?);
                }
                Page::DataPage { buf, num_values, encoding, .. } if !self.is_optional => {
                    break (buf, num_values, encoding, 0);
                }
                Page::DataPage { mut buf, num_values, encoding, def_level_encoding: Encoding::RLE, .. } => {
                    let level_bytes = buf.try_get_u32_le().map_err(|_| short_page())?;
                    break (buf, num_values, encoding, level_bytes);
                }
                Page::DataPageV2 {
                    mut buf, num_values, encoding, def_levels_byte_len, rep_levels_byte_len, ..
                } => {
                    buf.advance(buf.len().min(rep_levels_byte_len as usize));
                    break (buf, num_values, encoding, def_levels_byte_len);
                }
                _ => bail!(Corrupt, "a column's pages do not match its footer"),
            }
        };
        if level_bytes as usize > values.len() {
            return Err(short_page());
        }
        let decoder = |width: u8, bytes: Bytes| {
            let mut decoder = RleDecoder::new(width);
            decoder.set_data(bytes).map(|()| decoder)
        };
        let levels = values.split_to(level_bytes as usize);
        let levels = self.is_optional.then(|| decoder(1, levels)).transpose()?;
        let codes = match encoding {
            Encoding::PLAIN => None,
            // A page of nothing but nulls may stop before its bit width.
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => match values.try_get_u8().unwrap_or(0) {
                width @ ..=32 => Some(decoder(width, std::mem::take(&mut values))?),
                width => bail!(Corrupt, "a page has codes of {width} bits"),
            },
            other => bail!(Corrupt, "a page has the encoding {other}, which its footer does not list"),
        };
        Ok(OpenPage { rows_left: rows as usize, levels, codes, values })
    }
}

/// Moves the first `present` codes out to the rows that are not null, and returns which those are.
fn spread(codes: &mut [u32], is_present: &[u8], mut present: usize) -> NullBuffer {
    for (row, &level) in is_present.iter().enumerate().rev() {
        present -= usize::from(level & 1);
        codes[row] = codes[present] * u32::from(level & 1);
    }
    BooleanBuffer::collect_bool(is_present.len(), |row| is_present[row] & 1 == 1).into()
}
