//! Compresses and frames the pages of one column chunk.

use std::cell::RefCell;

use bytes::Bytes;
use icefold_base::Result;
use parquet::basic::{Compression, Encoding, PageType};
use parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::compression::{Codec, CodecOptions, create_codec};
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder, PageEncodingStats};
use parquet::file::properties::WriterVersion;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};

use super::checksums;
use super::format::{FileFormat, Leaf};

thread_local! {
    /// A zstd context takes longer to set up than a small page takes to compress.
    static CODEC: RefCell<(Compression, Option<Box<dyn Codec>>)> = const { RefCell::new((Compression::UNCOMPRESSED, None)) };
}

pub(super) struct Pages<'a> {
    leaf: &'a Leaf,
    compression: Compression,
    is_v2: bool,
    sink: TrackedWrite<Vec<u8>>,
    offsets: OffsetIndexBuilder,
    /// Zero unless a dictionary page comes first.
    data_start: usize,
    data_pages: i32,
    uncompressed_bytes: usize,
}

impl<'a> Pages<'a> {
    pub(super) fn new(format: &FileFormat, leaf: &'a Leaf) -> Self {
        Self {
            leaf,
            compression: format.properties.compression(leaf.descriptor.path()),
            is_v2: format.properties.writer_version() == WriterVersion::PARQUET_2_0,
            sink: TrackedWrite::new(Vec::new()),
            offsets: OffsetIndexBuilder::new(),
            data_start: 0,
            data_pages: 0,
            uncompressed_bytes: 0,
        }
    }

    pub(super) fn write_dictionary(&mut self, body: &[u8], entries: usize) -> Result<()> {
        let buf = self.compress(&[], body)?;
        self.write(
            Page::DictionaryPage { buf, num_values: entries as u32, encoding: Encoding::PLAIN, is_sorted: false },
            body.len(),
        )?;
        self.data_start = self.sink.bytes_written();
        Ok(())
    }

    /// Empties `body` for the next page's values. A v1 page has its levels there too, where a v2 page keeps them apart.
    pub(super) fn begin_body(&self, levels: &[u8], body: &mut Vec<u8>) {
        body.clear();
        if !self.is_v2 && !levels.is_empty() {
            body.extend_from_slice(&(levels.len() as u32).to_le_bytes());
            body.extend_from_slice(levels);
        }
    }

    pub(super) fn write_data(&mut self, levels: &[u8], body: &[u8], rows: usize, nulls: usize) -> Result<()> {
        let apart = if self.is_v2 { levels } else { &[] };
        let (buf, num_values, encoding) = (self.compress(apart, body)?, rows as u32, self.encoding());
        let page = if self.is_v2 {
            Page::DataPageV2 {
                buf,
                num_values,
                encoding,
                num_nulls: nulls as u32,
                num_rows: num_values,
                def_levels_byte_len: levels.len() as u32,
                rep_levels_byte_len: 0,
                is_compressed: self.compression != Compression::UNCOMPRESSED,
                statistics: None,
            }
        } else {
            let (def_level_encoding, rep_level_encoding) = (Encoding::RLE, Encoding::RLE);
            Page::DataPage { buf, num_values, encoding, def_level_encoding, rep_level_encoding, statistics: None }
        };
        let written = self.write(page, apart.len() + body.len())?;
        self.offsets.append_row_count(rows as i64);
        self.offsets.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
        self.data_pages += 1;
        Ok(())
    }

    /// The chunk's bytes and its description, as yet without statistics.
    pub(super) fn finish(self, rows: usize) -> Result<(Bytes, ColumnCloseResult)> {
        let (has_dictionary, encoding) = (self.data_start > 0, self.encoding());
        let page_type = if self.is_v2 { PageType::DATA_PAGE_V2 } else { PageType::DATA_PAGE };
        let dictionary =
            PageEncodingStats { page_type: PageType::DICTIONARY_PAGE, encoding: Encoding::PLAIN, count: 1 };
        let data = PageEncodingStats { page_type, encoding, count: self.data_pages };
        let bytes = self.sink.into_inner()?;
        let metadata = ColumnChunkMetaData::builder(self.leaf.descriptor.clone())
            .set_compression(self.compression)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
            .set_page_encoding_stats(has_dictionary.then_some(dictionary).into_iter().chain([data]).collect())
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(self.uncompressed_bytes as i64)
            .set_num_values(rows as i64)
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(self.data_start as i64)
            .build()?;
        let (bytes_written, rows_written, offset_index) = (bytes.len() as u64, rows as u64, Some(self.offsets.build()));
        let (bloom_filter, column_index) = (None, None);
        let mut close =
            ColumnCloseResult { bytes_written, rows_written, metadata, bloom_filter, column_index, offset_index };
        Ok((checksums::add(&bytes, &mut close)?, close))
    }

    fn encoding(&self) -> Encoding {
        if self.data_start > 0 { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN }
    }

    fn compress(&self, uncompressed: &[u8], body: &[u8]) -> Result<Bytes> {
        CODEC.with_borrow_mut(|(compression, codec)| {
            if *compression != self.compression {
                *codec = create_codec(self.compression, &CodecOptions::default())?;
                *compression = self.compression;
            }
            let mut out = uncompressed.to_vec();
            match codec {
                Some(codec) => codec.compress(body, &mut out)?,
                None => out.extend_from_slice(body),
            }
            Ok(out.into())
        })
    }

    fn write(&mut self, page: Page, uncompressed_bytes: usize) -> Result<PageWriteSpec> {
        let written =
            SerializedPageWriter::new(&mut self.sink).write_page(CompressedPage::new(page, uncompressed_bytes))?;
        self.uncompressed_bytes += written.uncompressed_size;
        Ok(written)
    }
}
