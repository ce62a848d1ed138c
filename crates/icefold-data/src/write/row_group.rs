//! Encodes a row group, each column as a task of its own.

use std::sync::Arc;
use std::time::Instant;

use arrow::buffer::ScalarBuffer;
use futures::future::try_join_all;
use icefold_base::Result;
use icefold_base::resources::in_parallel;

use super::encoded_chunk::EncodedChunk;
use super::flat_chunk::Draft;
use super::format::FileFormat;
use super::pages::UnframedPage;
use super::{Writer, arrow_chunk, flat_chunk};
use crate::columnar::Column;

/// A row group that belongs to no file yet.
pub(super) struct RowGroup {
    pub(super) chunks: Vec<EncodedChunk>,
    pub(super) rows: usize,
}

impl RowGroup {
    /// Its pages, bloom filters and page indexes.
    pub(super) fn bytes(&self) -> f64 {
        const INDEX_BYTES_PER_PAGE: usize = 28;
        let bytes = |EncodedChunk { close, .. }: &EncodedChunk| {
            close.metadata.compressed_size() as usize
                + close.bloom_filter.as_ref().map_or(0, |filter| 32 * filter.num_blocks())
                + close.offset_index.as_ref().map_or(0, |index| INDEX_BYTES_PER_PAGE * index.page_locations().len())
        };
        self.chunks.iter().map(bytes).sum::<usize>() as f64
    }

    /// The part of that in dictionary pages.
    pub(super) fn dictionary_bytes(&self) -> f64 {
        self.chunks.iter().map(|chunk| chunk.close.metadata.data_page_offset()).sum::<i64>() as f64
    }

    pub(super) fn bytes_per_row(&self) -> f64 {
        self.bytes() / self.rows.max(1) as f64
    }
}

impl Writer {
    /// Encodes `rows` of `columns`, in that order.
    pub(super) async fn encode(&self, columns: &[Column], rows: ScalarBuffer<u32>) -> Result<RowGroup> {
        let started = Instant::now();
        let row_group = encode(self.format.clone(), columns, rows).await;
        self.metrics.encode.time.add_time_since(started);
        row_group
    }
}

pub(super) async fn encode(format: Arc<FileFormat>, columns: &[Column], rows: ScalarBuffer<u32>) -> Result<RowGroup> {
    let own = columns.iter().take(format.columns.len()).cloned().enumerate().collect();
    encode_columns(format, own, rows).await
}

/// The same for some of the columns, each with its place.
pub(super) async fn encode_columns(
    format: Arc<FileFormat>,
    mut work: Vec<(usize, Column)>,
    rows: ScalarBuffer<u32>,
) -> Result<RowGroup> {
    let (count, width) = (rows.len(), work.len());
    // The widest first, so that the cores finish together.
    work.sort_by_cached_key(|(_, column)| std::cmp::Reverse(column.bytes()));
    let encode = move |(place, column): (usize, Column)| {
        let own = &format.columns[place];
        Ok(match column {
            Column::Flat(flat) => match flat_chunk::encode(&format, &format.leaves[own.leaves.start], &flat, &rows)? {
                draft if draft.pages.pages.iter().all(UnframedPage::is_compressed) => {
                    (place, vec![draft.finish()?], None)
                }
                draft => (place, Vec::new(), Some(draft)),
            },
            Column::Arrow(array) => (place, arrow_chunk::encode(&format, own, &array, &rows)?, None),
        })
    };
    let mut encoded = in_parallel(work, count * width, encode).await?;
    encoded.sort_by_key(|column| column.0);
    // A column of long texts may be most of the work.
    let finish = |(_, chunks, draft): (usize, Vec<EncodedChunk>, Option<Draft>)| async move {
        let Some(mut draft) = draft else { return Ok(chunks) };
        let pages = std::mem::take(&mut draft.pages.pages);
        draft.pages.pages = in_parallel(pages, usize::MAX, UnframedPage::compressed).await?;
        draft.finish().map(|chunk| vec![chunk])
    };
    let chunks = try_join_all(Vec::from_iter(encoded.into_iter().map(finish))).await?;
    Ok(RowGroup { chunks: chunks.into_iter().flatten().collect(), rows: count })
}
