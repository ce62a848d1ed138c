//! Opens a Parquet file.

use std::ops::Range;
use std::sync::Arc;

use parquet::DecodeResult;
use parquet::file::metadata::{
    ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataPushDecoder,
};

use crate::manifest::DataFile;
use crate::storage::{Source, Storage};
use crate::{Result, bail};

/// Most footers fit in this, so one read gets both the footer's length and the footer.
const TAIL_BYTES: u64 = 32 << 10;

/// A file whose footer has been read and agrees with its manifest.
pub(crate) struct OpenFile {
    pub(crate) source: Source,
    pub(crate) metadata: Arc<ParquetMetaData>,
}

impl OpenFile {
    pub(crate) async fn open(storage: &Storage, file: &DataFile) -> Result<Self> {
        Self::open_with(storage, file, None).await
    }

    /// Keeps the counts of pages by encoding, which a reader needs only a summary of.
    pub(crate) async fn open_to_copy(storage: &Storage, file: &DataFile) -> Result<Self> {
        Self::open_with(storage, file, Some(ParquetMetaDataOptions::new().with_encoding_stats_as_mask(false))).await
    }

    async fn open_with(storage: &Storage, file: &DataFile, options: Option<ParquetMetaDataOptions>) -> Result<Self> {
        let (source, metadata) = Self::footer(storage, &file.path, file.size, options).await?;
        let rows = metadata
            .row_groups()
            .iter()
            .try_fold(0u64, |sum, group| sum.checked_add(group.num_rows().try_into().ok()?));
        if rows != Some(file.record_count) {
            bail!(Corrupt, "it has {} rows, and its manifest says {}", rows.unwrap_or_default(), file.record_count);
        }
        Ok(Self { source, metadata })
    }

    pub(crate) async fn footer(
        storage: &Storage,
        location: &Arc<str>,
        size: u64,
        options: Option<ParquetMetaDataOptions>,
    ) -> Result<(Source, Arc<ParquetMetaData>)> {
        let source = Source::open(storage, location, size).await?;
        let mut decoder = ParquetMetaDataPushDecoder::try_new(source.size().max(8))?
            .with_page_index_policy(PageIndexPolicy::Skip)
            .with_metadata_options(options.map(Arc::new));
        let tail = source.size().saturating_sub(TAIL_BYTES)..source.size();
        let bytes = source.read(tail.clone()).await?;
        if bytes.ends_with(b"PARE") {
            bail!(Unsupported, "it is encrypted, which is not supported");
        }
        if !bytes.ends_with(b"PAR1") {
            bail!(Corrupt, "it is no Parquet file, or is cut short");
        }
        decoder.push_range(tail, bytes)?;
        let metadata = decode(&source, decoder).await?;
        Ok((source, metadata))
    }

    pub(crate) async fn load_page_index(&mut self) -> Result<()> {
        let decoder = ParquetMetaDataPushDecoder::try_new_with_metadata(self.source.size(), (*self.metadata).clone())?;
        self.metadata = decode(&self.source, decoder.with_page_index_policy(PageIndexPolicy::Optional)).await?;
        Ok(())
    }

    /// Where a column chunk lies in its file.
    pub(crate) fn bytes_of(chunk: &ColumnChunkMetaData) -> Range<u64> {
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) as u64;
        start..start.saturating_add(chunk.compressed_size() as u64)
    }
}

async fn decode(source: &Source, mut decoder: ParquetMetaDataPushDecoder) -> Result<Arc<ParquetMetaData>> {
    loop {
        match decoder.try_decode()? {
            DecodeResult::Data(metadata) => return Ok(Arc::new(metadata)),
            DecodeResult::NeedsData(ranges) => {
                for range in ranges {
                    decoder.push_range(range.clone(), source.read(range).await?)?;
                }
            }
            DecodeResult::Finished => bail!(Corrupt, "it has no footer"),
        }
    }
}
