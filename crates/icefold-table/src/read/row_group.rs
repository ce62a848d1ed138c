//! Reads one row group, batch by batch.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Int64Type, TimeUnit, UInt32Type};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::basic::Type as Physical;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;

use super::calendar::{self, Rebase};
use super::coded::CodedColumn;
use super::conform::{Part, Planner, Recipe};
use super::file_schema::{self, FileField};
use super::prune::Selected;
use super::{OpenFile, Positions, Reader, plain, sieve};
use crate::manifest::Entry;
use crate::page_header::check_headers;
use crate::schema::{LAST_UPDATED_SEQUENCE_NUMBER, ROW_ID, Strings, flatten, with_one_nan};
use crate::storage::Ranges;
use crate::{Result, bail, error};

/// How the wanted columns are made from one file.
pub(super) struct FilePlan {
    pub(super) reader: Arc<Reader>,
    pub(super) file: OpenFile,
    pub(super) stored: Vec<FileField>,
    entry: Arc<Entry>,
    pub(super) columns: Vec<Part>,
    /// For each Parquet column that is read, the type it is wanted in.
    pub(super) wanted: Vec<Option<DataType>>,
    /// For each Parquet column, how its dates are brought into our calendar, if they need to be.
    pub(super) rebases: Vec<Option<Rebase>>,
}

impl FilePlan {
    pub(super) fn new(reader: Arc<Reader>, entry: Arc<Entry>, file: OpenFile) -> Result<Self> {
        let descriptor = file.metadata.file_metadata().schema_descr();
        let stored = match &reader.name_mapping {
            Some(mapping) if reader.is_by_name => file_schema::by_name(descriptor, mapping)?,
            mapping => file_schema::fields(descriptor, mapping.as_ref())?,
        };
        if !reader.is_by_name {
            file_schema::check_ids(&stored, &reader.table)?;
        }
        let partition = &entry.file.partition;
        // Within a table no engine heeds the marks of the old calendar, and a rewrite must keep what they all read.
        let rebases =
            if reader.is_by_name { calendar::rebases(&file.metadata) } else { vec![None; descriptor.num_columns()] };
        let spec = reader.table.spec(partition.spec_id)?;
        let planner = Planner { spec, partition, fills_in: reader.fills_in, rebases: &rebases };
        let (mut columns, mut wanted) = (Vec::new(), vec![None; descriptor.num_columns()]);
        for (field, arrow) in reader.fields.iter().zip(reader.schema.fields()) {
            let data_type = match arrow.data_type() {
                DataType::Dictionary(_, values) => values,
                other => other,
            };
            let part = planner.part(field, data_type, &stored)?;
            part.source.inspect(|&place| part.recipe.mark_leaves(&stored[place], &mut wanted));
            columns.push(part);
        }
        Ok(Self { reader, file, stored, entry, columns, wanted, rebases })
    }

    pub(super) fn arrow_reader(
        &self,
        data: Ranges,
        wanted: &[Option<DataType>],
    ) -> Result<ParquetRecordBatchReaderBuilder<Ranges>> {
        let descriptor = self.file.metadata.file_metadata().schema_descr();
        let mut hints = vec![None; wanted.len()];
        for (leaf, data_type) in wanted.iter().enumerate() {
            // Nanoseconds, the default for INT96, overflow outside the years 1677 to 2262.
            if let (Physical::INT96, Some(DataType::Timestamp(TimeUnit::Microsecond, _))) =
                (descriptor.column(leaf).physical_type(), data_type)
            {
                hints[leaf] = Some(DataType::Timestamp(TimeUnit::Microsecond, None));
            }
        }
        for field in &self.stored {
            let leaf = field.leaves.start;
            match (field.arrow.data_type(), &wanted[leaf]) {
                (DataType::Utf8, Some(DataType::Utf8View)) => hints[leaf] = Some(DataType::Utf8View),
                (DataType::Binary, Some(DataType::Utf8View | DataType::BinaryView)) => {
                    hints[leaf] = Some(DataType::BinaryView)
                }
                _ => {}
            }
        }
        let schema = Arc::new(file_schema::with_leaf_types(&self.stored, &hints));
        let metadata =
            ArrowReaderMetadata::try_new(self.file.metadata.clone(), ArrowReaderOptions::new().with_schema(schema))?;
        let mask = ProjectionMask::leaves(descriptor, (0..wanted.len()).filter(|&leaf| wanted[leaf].is_some()));
        Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(data, metadata).with_projection(mask))
    }

    /// Fills in the lineage that a row inherits where it stores none.
    fn with_lineage(&self, id: i32, stored: ArrayRef, positions: &Positions) -> Result<ArrayRef> {
        let Some(first_row_id) =
            self.entry.file.first_row_id.filter(|_| [ROW_ID, LAST_UPDATED_SEQUENCE_NUMBER].contains(&id))
        else {
            return Ok(stored);
        };
        let inherited =
            |position: u32| if id == ROW_ID { first_row_id + i64::from(position) } else { self.entry.sequence_number };
        let stored = flatten(&stored)?;
        let rows = stored.as_primitive::<Int64Type>().iter().zip(positions.iter().cloned().flatten());
        Ok(Arc::new(Int64Array::from_iter_values(
            rows.map(|(own, position)| own.unwrap_or_else(|| inherited(position))),
        )))
    }
}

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
    batch_rows: usize,
    remaining: VecDeque<Range<u32>>,
}

impl RowGroupReader {
    pub(super) async fn open(plan: &FilePlan, mut selected: Selected) -> Result<Self> {
        let (reader, group) = (&plan.reader, plan.file.metadata.row_group(selected.row_group));
        let rows = group.num_rows() as usize;
        let chunks = || group.columns().iter().zip(&plan.wanted).filter(|pair| pair.1.is_some()).map(|pair| pair.0);
        let data = plan.file.source.fetch(&chunks().map(OpenFile::bytes_of).collect::<Vec<_>>()).await?;
        for chunk in chunks() {
            check_headers(chunk, |start| Ok(data.get_read(OpenFile::bytes_of(chunk).start + start)?))?;
        }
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

        let mut bytes = 4 * rows * plan.columns.len();
        for (leaf, chunk) in group.columns().iter().enumerate().filter(|(leaf, _)| plan.wanted[*leaf].is_some()) {
            bytes = bytes.saturating_add(match &arrow_leaves[leaf] {
                Some(DataType::Utf8 | DataType::Binary) => expanded_bytes(&data, chunk, rows)?,
                Some(_) => (chunk.uncompressed_size() as usize).max(8 * chunk.num_values() as usize),
                None => chunk.uncompressed_size() as usize,
            });
        }
        let fitting = (reader.batch_bytes as f64 / bytes.max(1) as f64 * rows as f64) as usize;
        let batch_rows = rows.div_ceil(rows.div_ceil(fitting.clamp(1, reader.batch_rows)).max(1));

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
        Ok(Self { coded, arrow, arrow_leaves, batch_rows, remaining: in_group.into_iter().map(in_file).collect() })
    }

    pub(super) fn next(&mut self, plan: &FilePlan) -> Result<Option<(RecordBatch, Positions)>> {
        if self.remaining.is_empty() {
            return Ok(None);
        }
        let ended = || error!(Corrupt, "a row group has fewer rows than the footer says");
        let read = self.arrow.as_mut().map(|arrow| arrow.next().ok_or_else(ended)).transpose()?.transpose()?;
        let positions = self.take_positions(read.as_ref().map_or(self.batch_rows, RecordBatch::num_rows));
        let rows = positions.iter().map(|range| range.len()).sum();
        let read = match &read {
            Some(batch) if batch.num_rows() != rows => bail!(Corrupt, "a row group has more rows than the footer says"),
            Some(batch) => batch.columns(),
            None => &[],
        };

        let mut columns = Vec::new();
        for ((part, coded), (field, arrow)) in
            plan.columns.iter().zip(&mut self.coded).zip(plan.reader.fields.iter().zip(plan.reader.schema.fields()))
        {
            let is_dictionary = matches!(arrow.data_type(), DataType::Dictionary(..));
            let column = match (coded, &part.recipe) {
                (Some(coded), _) => coded.read(rows)?,
                (_, Recipe::Constant(value)) if is_dictionary => dictionary(vec![0; rows], value.clone())?,
                _ => part.make(&plan.stored, read, &self.arrow_leaves, rows)?,
            };
            let column = plan.with_lineage(field.id, column, &positions)?;
            columns.push(match plan.reader.form.strings {
                _ if is_dictionary && column.as_any_dictionary_opt().is_none() => {
                    dictionary((0..rows as u32).collect(), column)?
                }
                Strings::Views => with_one_nan(column),
                _ => column,
            });
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(Some((RecordBatch::try_new_with_options(plan.reader.schema.clone(), columns, &options)?, positions)))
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

fn dictionary(codes: Vec<u32>, values: ArrayRef) -> Result<ArrayRef> {
    Ok(Arc::new(DictionaryArray::<UInt32Type>::try_new(codes.into(), values)?))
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
