//! Reads one row group, batch by batch.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::*;
use arrow::datatypes::DataType;
use icefold_base::{Result, bail, error};
use icefold_storage::Ranges;
use icefold_table::footer::OpenFile;
use icefold_table::schema::Strings;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelection};
use parquet::basic::Type;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;

use super::coded::CodedColumn;
use super::conform::Recipe;
use super::file_plan::{FilePlan, assemble};
use super::page_sizes::PageSizes;
use super::prune::Selected;
use super::{Positions, plain, sieve};
use crate::page_header::check_headers;

/// Batches are sized for the average row, and made smaller where they would be this many times too large.
const UNEVEN: usize = 2;

impl FilePlan {
    /// What the wanted columns of a row group take in the file.
    pub(super) fn bytes_of(&self, row_group: usize) -> usize {
        let chunks = self.file.metadata.row_group(row_group).columns().iter().zip(&self.wanted);
        chunks
            .filter(|pair| pair.1.is_some())
            .map(|pair| pair.0.compressed_size() as usize)
            .fold(0, usize::saturating_add)
    }
}

pub(super) struct RowGroupReader {
    /// By wanted column, where the file's own codes can be kept.
    coded: Vec<Option<CodedColumn>>,
    /// For the other columns, with the leaves that it reads.
    arrow: Option<ParquetRecordBatchReader>,
    arrow_leaves: Vec<Option<DataType>>,
    /// What that has given, and no batch has taken yet.
    decoded: Option<RecordBatch>,
    batch_rows: usize,
    /// Of the coded columns.
    page_sizes: PageSizes,
    rows_read: usize,
    pub(super) has_huge_page: bool,
    remaining: VecDeque<Range<u32>>,
}

impl RowGroupReader {
    pub(super) async fn open(plan: &FilePlan, mut selected: Selected) -> Result<Self> {
        let (reader, group) = (&plan.reader, plan.file.metadata.row_group(selected.row_group));
        let rows = group.num_rows() as usize;
        let chunks = || group.columns().iter().zip(&plan.wanted).filter(|pair| pair.1.is_some()).map(|pair| pair.0);
        let ranges = Vec::from_iter(chunks().map(OpenFile::bytes_of));
        let data = match reader.large_fetches.as_ref().filter(|limit| plan.bytes_of(selected.row_group) > limit.0) {
            Some((_, temp)) => plan.file.source.fetch_to_disk(&ranges, temp).await?,
            None => plan.file.source.fetch(&ranges).await?,
        };
        let check = |chunk| check_headers(chunk, |start| Ok(data.get_read(OpenFile::bytes_of(chunk).start + start)?));
        let pages = chunks().map(check).collect::<Result<Vec<_>>>()?;
        let has_huge_page =
            pages.iter().flatten().any(|page| page.1 > reader.huge_pages.as_ref().map_or(usize::MAX, |huge| huge.0));
        selected.rows = sieve::rows(plan, &data, &selected)?.or(selected.rows);

        let keeps_codes = reader.form.strings == Strings::Coded && selected.rows.is_none();
        let (mut coded, mut arrow_leaves) = (Vec::new(), vec![None; plan.wanted.len()]);
        for part in &plan.columns {
            let source = part.source.map(|place| &plan.stored[place]);
            coded.push(match (&part.recipe, source) {
                (Recipe::Leaf(leaf, data_type), Some(source)) if keeps_codes && *data_type != DataType::Boolean => {
                    CodedColumn::open(&data, group.column(*leaf), rows, source.arrow.data_type(), data_type)?
                }
                _ => None,
            });
            if let (Some(source), Some(None)) = (source, coded.last()) {
                part.recipe.mark_leaves(source, &mut arrow_leaves);
            }
        }

        let (mut bytes, mut page_sizes, mut of_arrow) =
            (4 * rows * plan.columns.len(), PageSizes::default(), PageSizes::default());
        let wanted = group.columns().iter().enumerate().filter(|(leaf, _)| plan.wanted[*leaf].is_some());
        for ((leaf, chunk), pages) in wanted.zip(pages) {
            // A query's batches only point into the pages.
            if chunk.column_type() == Type::BYTE_ARRAY && reader.form.strings != Strings::Views {
                if arrow_leaves[leaf].is_some() { &mut of_arrow } else { &mut page_sizes }.add(&pages, rows);
            }
            bytes = bytes.saturating_add(match &arrow_leaves[leaf] {
                Some(DataType::Utf8 | DataType::Binary) => expanded_bytes(&data, chunk, rows)?,
                Some(_) => (chunk.uncompressed_size() as usize).max(8 * chunk.num_values() as usize),
                None => chunk.uncompressed_size() as usize,
            });
        }
        let fitting = (reader.batch_bytes as f64 / bytes.max(1) as f64 * rows as f64) as usize;
        let batch_rows = rows.div_ceil(rows.div_ceil(fitting.clamp(1, reader.batch_rows)).max(1));
        // The parquet crate's batches are all of one size.
        let batch_rows = of_arrow.always_fitting(rows, batch_rows, UNEVEN * reader.batch_bytes);

        let in_group = selected.rows.clone().unwrap_or_else(|| std::iter::once(0..rows).collect());
        let mut arrow = None;
        if arrow_leaves.iter().any(Option::is_some) {
            let mut builder = plan.arrow_reader(data, &arrow_leaves)?.with_row_groups(vec![selected.row_group]);
            if let Some(ranges) = selected.rows {
                builder = builder.with_row_selection(RowSelection::from_consecutive_ranges(ranges.into_iter(), rows));
            }
            arrow = Some(builder.with_batch_size(batch_rows).build()?);
        }
        let in_file =
            |range: Range<usize>| selected.first_row + range.start as u32..selected.first_row + range.end as u32;
        let remaining = in_group.into_iter().map(in_file).collect();
        Ok(Self {
            coded,
            arrow,
            arrow_leaves,
            decoded: None,
            batch_rows,
            page_sizes,
            rows_read: 0,
            remaining,
            has_huge_page,
        })
    }

    pub(super) fn next(&mut self, plan: &FilePlan) -> Result<Option<(RecordBatch, Positions)>> {
        if self.remaining.is_empty() {
            return Ok(None);
        }
        let ended = || error!(Corrupt, "a row group has fewer rows than the footer says");
        let decoded = match self.decoded.take().filter(|rest| rest.num_rows() > 0) {
            Some(rest) => Some(rest),
            None => self.arrow.as_mut().map(|arrow| arrow.next().ok_or_else(ended)).transpose()?.transpose()?,
        };
        let most = decoded.as_ref().map_or(self.batch_rows, RecordBatch::num_rows);
        let wanted = self.page_sizes.fitting(self.rows_read..self.rows_read + most, UNEVEN * plan.reader.batch_bytes);
        let read = decoded.as_ref().map(|batch| if wanted == most { batch.clone() } else { batch.slice(0, wanted) });
        self.decoded = decoded.filter(|_| wanted < most).map(|batch| batch.slice(wanted, most - wanted));
        let positions = self.take_positions(wanted);
        let rows: usize = positions.iter().map(|range| range.len()).sum();
        self.rows_read += rows;
        let read = match &read {
            Some(batch) if batch.num_rows() != rows => bail!(Corrupt, "a row group has more rows than the footer says"),
            Some(batch) => batch.columns(),
            None => &[],
        };

        let make = |place: usize| match &mut self.coded[place] {
            Some(coded) => coded.read(rows),
            None => plan.columns[place].make(&plan.stored, read, &self.arrow_leaves, rows),
        };
        Ok(Some((assemble(&plan.reader, &plan.entry, &plan.columns, &positions, make)?, positions)))
    }

    fn take_positions(&mut self, mut rows: usize) -> Positions {
        let mut taken = Vec::new();
        while rows > 0
            && let Some(range) = self.remaining.pop_front()
        {
            let end = range.start + rows.min(range.len()) as u32;
            taken.push(range.start..end);
            rows -= (end - range.start) as usize;
            if end < range.end {
                self.remaining.push_front(end..range.end);
            }
        }
        taken
    }
}

/// The size of a string column once every code is replaced by its value, which the chunk's own size says little about.
fn expanded_bytes(data: &Ranges, chunk: &ColumnChunkMetaData, rows: usize) -> Result<usize> {
    let (values, stored) = (chunk.num_values() as usize, chunk.uncompressed_size() as usize);
    let text = match chunk.unencoded_byte_array_data_bytes() {
        Some(bytes) => bytes as usize,
        None if stored.saturating_mul(values) < 1 << 20 => stored,
        None => {
            plain::dictionary_page(data, chunk, rows)?.map_or(0, |(page, entries)| page.len() / entries.max(1) * values)
        }
    };
    Ok(text.max(stored).saturating_add(4 * values))
}
