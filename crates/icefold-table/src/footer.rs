//! Opens a Parquet file, and mends the slips of other writers that readers are known to put up with.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use icefold_base::{ErrorKind, Result, bail};
use icefold_storage::{Source, Storage};
use parquet::DecodeResult;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataOptions,
    ParquetMetaDataPushDecoder, ParquetStatisticsPolicy, RowGroupMetaData,
};
use parquet::file::page_index::offset_index::PageLocation;

use crate::footer_checksum;
use crate::manifest::DataFile;

/// Most footers fit in this, so one read gets both the footer's length and the footer.
const TAIL_BYTES: u64 = 32 << 10;
/// No page begins before the end of the file's magic number.
const FIRST_PAGE: i64 = 4;

/// A file whose footer has been read and agrees with itself.
pub struct OpenFile {
    /// Its bytes.
    pub source: Source,
    /// Its footer.
    pub metadata: Arc<ParquetMetaData>,
    has_asked_for_page_index: bool,
}

impl OpenFile {
    /// Opens the file that a manifest describes.
    pub async fn open(storage: &Storage, file: &DataFile) -> Result<Self> {
        Self::at(storage, &file.path, file.size).await
    }

    /// Keeps the counts of pages by encoding, which a reader needs only a summary of.
    pub async fn open_to_copy(storage: &Storage, file: &DataFile) -> Result<Self> {
        let options = ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false);
        Self::open_with(storage, &file.path, file.size, options).await
    }

    /// Opens a file that is said to have `size` bytes.
    pub async fn at(storage: &Storage, location: &Arc<str>, size: u64) -> Result<Self> {
        Self::open_with(storage, location, size, ParquetMetaDataOptions::new()).await
    }

    async fn open_with(
        storage: &Storage,
        location: &Arc<str>,
        size: u64,
        options: ParquetMetaDataOptions,
    ) -> Result<Self> {
        let mut source = Source::open(storage, location, size).await?;
        let mut tail = source.read_first(|size| size.saturating_sub(TAIL_BYTES)..size).await?;
        if tail.ends_with(b"PARE") {
            bail!(Unsupported, "it is encrypted, which is not supported");
        }
        if !tail.ends_with(b"PAR1") {
            match source.size() {
                real if real < size => bail!(Corrupt, "it is cut short: it has {real} bytes and should have {size}"),
                _ => bail!(Corrupt, "it is no Parquet file, or is cut short"),
            }
        }
        if let Some(length) =
            footer_checksum::length(&tail).filter(|own| (tail.len() + 1..=source.size() as usize).contains(own))
        {
            tail = source.read(source.size() - length as u64..source.size()).await?;
        }
        let metadata = match decode_footer(&source, &tail, options.clone()).await {
            // The parquet crate refuses a whole footer for one negative count or short bound.
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                let without_statistics = options.with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
                decode_footer(&source, &tail, without_statistics).await?
            }
            decoded => decoded?,
        };
        if footer_checksum::is_in(metadata.file_metadata()) && !footer_checksum::matches(&tail) {
            bail!(Corrupt, "its footer is damaged: the checksum does not match");
        }
        Ok(Self { source, metadata: Arc::new(mended(metadata)?), has_asked_for_page_index: false })
    }

    /// How many rows the file itself says that it has.
    pub fn rows(&self) -> u64 {
        self.metadata.file_metadata().num_rows() as u64
    }

    /// Fails unless the file has the rows that `listed` says.
    pub fn check_rows(&self, listed: &DataFile) -> Result<()> {
        check_row_count(self.rows(), listed)
    }

    /// An index only saves work, so one that is damaged or does not fit its chunks is done without.
    pub async fn load_page_index(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_asked_for_page_index, true) {
            return Ok(());
        }
        let decoder = ParquetMetaDataPushDecoder::try_new_with_metadata(self.source.size(), (*self.metadata).clone())?;
        match decode(&self.source, decoder.with_page_index_policy(PageIndexPolicy::Optional)).await {
            Ok(indexed) if locates_all_pages(&indexed) => self.metadata = Arc::new(indexed),
            Err(error) if error.kind() != ErrorKind::Corrupt => return Err(error),
            _ => {}
        }
        Ok(())
    }

    /// Where a column chunk lies in its file.
    pub fn bytes_of(chunk: &ColumnChunkMetaData) -> Range<u64> {
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) as u64;
        start..start.saturating_add(chunk.compressed_size() as u64)
    }
}

/// Fails unless the `rows` that a file has are those that `listed` says.
pub fn check_row_count(rows: u64, listed: &DataFile) -> Result<()> {
    if rows != listed.record_count {
        bail!(
            Corrupt,
            "it has {rows} rows, and its manifest says {}; if its rows are the right ones, \
             INSERT OVERWRITE the table with a SELECT of itself",
            listed.record_count
        );
    }
    Ok(())
}

async fn decode_footer(source: &Source, tail: &Bytes, options: ParquetMetaDataOptions) -> Result<ParquetMetaData> {
    let mut decoder = ParquetMetaDataPushDecoder::try_new(source.size().max(8))?
        .with_page_index_policy(PageIndexPolicy::Skip)
        .with_metadata_options(Some(Arc::new(options)));
    decoder.push_range(source.size() - tail.len() as u64..source.size(), tail.clone())?;
    decode(source, decoder).await
}

async fn decode(source: &Source, mut decoder: ParquetMetaDataPushDecoder) -> Result<ParquetMetaData> {
    loop {
        match decoder.try_decode()? {
            DecodeResult::Data(metadata) => return Ok(metadata),
            DecodeResult::NeedsData(ranges) => {
                for range in ranges {
                    decoder.push_range(range.clone(), source.read(range).await?)?;
                }
            }
            DecodeResult::Finished => bail!(Corrupt, "it has no footer"),
        }
    }
}

/// The footer with its row groups' count of rows, and without offsets that stand for "no dictionary".
fn mended(metadata: ParquetMetaData) -> Result<ParquetMetaData> {
    let file = metadata.file_metadata().clone();
    let (mut groups, mut rows) = (metadata.into_builder().take_row_groups(), 0u32);
    for group in &mut groups {
        let own = group.num_rows();
        let Some(sum) = u32::try_from(own).ok().and_then(|own| rows.checked_add(own)) else {
            bail!(Unsupported, "a row group has {own} rows, and a file may have 0 to {} in all", u32::MAX);
        };
        rows = sum;
        for chunk in group.columns_mut() {
            check_chunk(chunk, own)?;
            let data = chunk.data_page_offset();
            if chunk.dictionary_page_offset().is_some_and(|at| at < FIRST_PAGE || (FIRST_PAGE..=at).contains(&data)) {
                *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
            }
        }
    }
    let file = FileMetaData::new(
        file.version(),
        rows.into(),
        file.created_by().map(String::from),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, groups))
}

fn check_chunk(chunk: &ColumnChunkMetaData, rows: i64) -> Result<()> {
    let (column, values) = (chunk.column_path(), chunk.num_values());
    if chunk.crypto_metadata().is_some() {
        bail!(Unsupported, "its column {column} is encrypted, which is not supported");
    }
    if chunk.file_path().is_some_and(|path| !path.is_empty()) {
        bail!(Unsupported, "its column {column} lies in another file, which is not supported");
    }
    if chunk.data_page_offset().min(chunk.compressed_size()) < 0 {
        bail!(Corrupt, "its footer gives column {column} a negative place or size");
    }
    if values < rows || (values > rows && chunk.column_descr().max_rep_level() == 0) {
        bail!(Corrupt, "its footer gives a row group {rows} rows, and its column {column} {values} values");
    }
    Ok(())
}

/// Whether each chunk's pages follow each other to its end, with rows that rise from its first.
fn locates_all_pages(metadata: &ParquetMetaData) -> bool {
    let fits = |group: &RowGroupMetaData, chunk: &ColumnChunkMetaData, pages: &[PageLocation]| {
        let (Some(first), Some(last), bytes) = (pages.first(), pages.last(), OpenFile::bytes_of(chunk)) else {
            return group.num_rows() == 0;
        };
        let end = |page: &PageLocation| page.offset.saturating_add(page.compressed_page_size.into());
        (first.first_row_index, end(last)) == (0, bytes.end as i64)
            && first.offset >= bytes.start as i64
            && last.first_row_index < group.num_rows()
            && pages.is_sorted_by(|a, b| end(a) == b.offset && a.first_row_index < b.first_row_index)
    };
    metadata.offset_index().is_some_and(|groups| {
        metadata.row_groups().iter().zip(groups).all(|(group, indexes)| {
            indexes.len() == group.num_columns()
                && group.columns().iter().zip(indexes).all(|(chunk, index)| fits(group, chunk, index.page_locations()))
        })
    })
}
