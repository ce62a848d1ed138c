//! Compresses and frames the pages of one column chunk.

use std::cell::RefCell;

use bytes::Bytes;
use icefold_base::Result;
use parquet::basic::{Compression, Encoding, PageType};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::compression::{Codec, CodecOptions, create_codec};
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder, PageEncodingStats};
use parquet::file::properties::WriterVersion;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::checksums;
use super::format::{FileFormat, Leaf};

thread_local! {
    /// A zstd context takes longer to set up than a small page takes to compress.
    static CODEC: RefCell<(Compression, Option<Box<dyn Codec>>)> = const { RefCell::new((Compression::UNCOMPRESSED, None)) };
}

/// A chunk of more bytes than this leaves its pages to be compressed side by side.
const LARGE_CHUNK: usize = 4 << 20;

pub(super) struct Pages {
    descriptor: ColumnDescPtr,
    compression: Compression,
    is_v2: bool,
    is_large: bool,
    /// A dictionary page comes first, if there is one.
    pub(super) pages: Vec<UnframedPage>,
}

pub(super) struct UnframedPage {
    page: Page,
    /// Unless that has been done, how it is to be compressed after so many bytes of levels.
    pending: Option<(Compression, usize)>,
    uncompressed_bytes: usize,
}

impl UnframedPage {
    pub(super) fn is_compressed(&self) -> bool {
        self.pending.is_none()
    }

    pub(super) fn compressed(mut self) -> Result<Self> {
        let (Page::DataPage { buf, .. } | Page::DataPageV2 { buf, .. } | Page::DictionaryPage { buf, .. }) =
            &mut self.page;
        if let Some((compression, levels)) = self.pending.take() {
            *buf = compress(compression, &buf[..levels], &buf[levels..])?;
        }
        Ok(self)
    }
}

fn compress(wanted: Compression, uncompressed: &[u8], body: &[u8]) -> Result<Bytes> {
    CODEC.with_borrow_mut(|(compression, codec)| {
        if *compression != wanted {
            *codec = create_codec(wanted, &CodecOptions::default())?;
            *compression = wanted;
        }
        let mut out = uncompressed.to_vec();
        match codec {
            Some(codec) => codec.compress(body, &mut out)?,
            None => out.extend_from_slice(body),
        }
        Ok(out.into())
    })
}

impl Pages {
    /// For values that take about so many `bytes`.
    pub(super) fn new(format: &FileFormat, leaf: &Leaf, bytes: usize) -> Self {
        Self {
            descriptor: leaf.descriptor.clone(),
            compression: format.properties.compression(leaf.descriptor.path()),
            is_v2: format.properties.writer_version() == WriterVersion::PARQUET_2_0,
            is_large: bytes > LARGE_CHUNK,
            pages: Vec::new(),
        }
    }

    pub(super) fn write_dictionary(&mut self, body: &mut Vec<u8>, entries: usize) -> Result<()> {
        let (num_values, encoding) = (entries as u32, Encoding::PLAIN);
        self.add(&[], body, |buf| Page::DictionaryPage { buf, num_values, encoding, is_sorted: false })
    }

    fn add(&mut self, levels: &[u8], body: &mut Vec<u8>, page: impl FnOnce(Bytes) -> Page) -> Result<()> {
        let (uncompressed_bytes, pending) =
            (levels.len() + body.len(), self.is_large.then_some((self.compression, levels.len())));
        let buf = match pending {
            None => compress(self.compression, levels, body)?,
            Some(_) if levels.is_empty() => std::mem::take(body).into(),
            Some(_) => [levels, body].concat().into(),
        };
        self.pages.push(UnframedPage { page: page(buf), pending, uncompressed_bytes });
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

    pub(super) fn write_data(&mut self, levels: &[u8], body: &mut Vec<u8>, rows: usize, nulls: usize) -> Result<()> {
        let (num_values, encoding) = (rows as u32, self.encoding());
        if !self.is_v2 {
            let (def_level_encoding, rep_level_encoding) = (Encoding::RLE, Encoding::RLE);
            let page = |buf| Page::DataPage {
                buf,
                num_values,
                encoding,
                def_level_encoding,
                rep_level_encoding,
                statistics: None,
            };
            return self.add(&[], body, page);
        }
        let is_compressed = self.compression != Compression::UNCOMPRESSED;
        self.add(levels, body, |buf| Page::DataPageV2 {
            buf,
            num_values,
            encoding,
            num_nulls: nulls as u32,
            num_rows: num_values,
            def_levels_byte_len: levels.len() as u32,
            rep_levels_byte_len: 0,
            is_compressed,
            statistics: None,
        })
    }

    /// The chunk's bytes and its description, as yet without statistics.
    pub(super) fn finish(self, rows: usize) -> Result<(Bytes, ColumnCloseResult)> {
        let (encoding, (mut data_start, mut data_pages, mut uncompressed_bytes)) = (self.encoding(), (0, 0, 0));
        let room = self.pages.iter().map(|own| own.page.buffer().len() + 64).sum();
        let (mut sink, mut offsets) = (TrackedWrite::new(Vec::with_capacity(room)), OffsetIndexBuilder::new());
        for own in self.pages {
            let own = own.compressed()?;
            let (is_data, values) = (own.page.is_data_page(), own.page.num_values());
            let written = SerializedPageWriter::new(&mut sink)
                .write_page(CompressedPage::new(own.page, own.uncompressed_bytes))?;
            uncompressed_bytes += written.uncompressed_size;
            if is_data {
                offsets.append_row_count(values.into());
                offsets.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
                data_pages += 1;
            } else {
                data_start = sink.bytes_written();
            }
        }
        let has_dictionary = data_start > 0;
        let page_type = if self.is_v2 { PageType::DATA_PAGE_V2 } else { PageType::DATA_PAGE };
        let dictionary =
            PageEncodingStats { page_type: PageType::DICTIONARY_PAGE, encoding: Encoding::PLAIN, count: 1 };
        let data = PageEncodingStats { page_type, encoding, count: data_pages };
        let bytes = sink.into_inner()?;
        let metadata = ColumnChunkMetaData::builder(self.descriptor)
            .set_compression(self.compression)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
            .set_page_encoding_stats(has_dictionary.then_some(dictionary).into_iter().chain([data]).collect())
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed_bytes as i64)
            .set_num_values(rows as i64)
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(data_start as i64)
            .build()?;
        let (bytes_written, rows_written, offset_index) = (bytes.len() as u64, rows as u64, Some(offsets.build()));
        let (bloom_filter, column_index) = (None, None);
        let mut close =
            ColumnCloseResult { bytes_written, rows_written, metadata, bloom_filter, column_index, offset_index };
        Ok((checksums::add(&bytes, &mut close)?, close))
    }

    fn encoding(&self) -> Encoding {
        let has_dictionary = self.pages.first().is_some_and(|first| !first.page.is_data_page());
        if has_dictionary { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN }
    }
}
