//! Gives every page a CRC-32, as Java does. The parquet crate verifies them, and writes none.

use std::collections::HashMap;

use bytes::Bytes;
use icefold_base::{Result, bail, error};
use icefold_table::footer::OpenFile;
use parquet::arrow::arrow_writer::ArrowColumnWriter;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::writer::SerializedFileWriter;

use crate::page_header::PageHeader;

/// A field's byte, and the longest 32-bit integer.
const CHECKSUM_BYTES: usize = 6;

/// The pages of a column chunk, each with a checksum. Those that have one already are verified.
///
/// `close` describes `pages` as they lie in any file, and is changed to describe the result, from its start.
pub(super) fn add(pages: &[u8], close: &mut ColumnCloseResult) -> Result<Bytes> {
    let (chunk, first) = (&close.metadata, OpenFile::bytes_of(&close.metadata).start as i64);
    let expected = close.offset_index.as_ref().map_or(0, |index| index.page_locations().len()) + 1;
    let mut out = Vec::with_capacity(pages.len() + CHECKSUM_BYTES * expected);
    let (mut rest, mut first_data_page, mut moved) = (pages, None, HashMap::new());
    while !rest.is_empty() {
        let (header, was_at, start) = (PageHeader::read(rest)?, first + (pages.len() - rest.len()) as i64, out.len());
        let page = rest.split_off(..header.bytes + header.body_bytes);
        let (head, body) = page.ok_or_else(|| error!(Corrupt, "a page ends past its column"))?.split_at(header.bytes);
        let checksum = crc32fast::hash(body);
        match header.checksum {
            None => PageHeader::write_with_checksum(head, checksum, &mut out)?,
            Some(stored) if stored == checksum => out.extend_from_slice(head),
            Some(_) => bail!(Corrupt, "a page of column {} fails its checksum, and so is damaged", chunk.column_path()),
        }
        out.extend_from_slice(body);
        if header.data.is_some() {
            first_data_page.get_or_insert(start as i64);
            moved.insert(was_at, (start as i64, (out.len() - start) as i32));
        }
    }

    let (data_start, growth) = (first_data_page.unwrap_or(0), (out.len() - pages.len()) as i64);
    let described = chunk.clone().into_builder();
    close.metadata = described
        .set_dictionary_page_offset((data_start > 0).then_some(0))
        .set_data_page_offset(data_start)
        .set_total_compressed_size(out.len() as i64)
        .set_total_uncompressed_size(chunk.uncompressed_size() + growth)
        .build()?;
    close.bytes_written = out.len() as u64;
    close.offset_index = close.offset_index.take().and_then(|mut index| {
        for page in &mut index.page_locations {
            (page.offset, page.compressed_page_size) = moved.remove(&page.offset)?;
        }
        moved.is_empty().then_some(index)
    });
    close.column_index = close.column_index.take().filter(|_| close.offset_index.is_some());
    Ok(out.into())
}

/// Closes the parquet crate's writers, and gives their chunks as [`add`] does.
///
/// That crate hands a chunk's bytes only to a file, so they pass through `scratch`, which has the writers' columns.
pub(super) fn add_to_arrow_chunks(
    mut scratch: SerializedFileWriter<Vec<u8>>,
    writers: Vec<ArrowColumnWriter>,
) -> Result<Vec<(Bytes, ColumnCloseResult)>> {
    let (mut start, mut closes) = (scratch.bytes_written(), Vec::new());
    let mut group = scratch.next_row_group()?;
    for writer in writers {
        let mut chunk = writer.close()?;
        let bloom_filter = chunk.close_mut().bloom_filter.take();
        closes.push(ColumnCloseResult { bloom_filter, ..chunk.close().clone() });
        chunk.append_to_row_group(&mut group)?;
    }
    group.close()?;
    let bytes = scratch.into_inner()?;
    let next = |mut close: ColumnCloseResult| {
        let pages = &bytes[start..][..close.metadata.compressed_size() as usize];
        start += pages.len();
        Ok((add(pages, &mut close)?, close))
    };
    closes.into_iter().map(next).collect()
}
