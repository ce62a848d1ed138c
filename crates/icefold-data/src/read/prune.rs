//! Skips the row groups and pages of an open file that cannot match, by bounds, bloom filters and dictionaries.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::datatypes::{DataType, TimeUnit};
use icefold_base::Result;
use icefold_table::Value;
use icefold_table::footer::OpenFile;
use icefold_table::predicate::{Predicate, Summary, Test};
use icefold_table::schema::{UTC, primitive_to_arrow};
use parquet::arrow::arrow_reader::RowSelection;
use parquet::basic::{Encoding, Type as Physical};
use parquet::bloom_filter::Sbbf;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use super::conform::convert;
use super::file_plan::FilePlan;
use super::file_schema;
use super::plain::{PlainValues, dictionary_page};
use super::statistics::Bounded;

/// A larger dictionary costs more to search than it is likely to save.
const MAX_DICTIONARY_BYTES: i64 = 1 << 20;

/// What to read of one row group.
pub(super) struct Selected {
    pub(super) row_group: usize,
    pub(super) first_row: u32,
    /// Counted from the row group's first row. `None` for all.
    pub(super) rows: Option<Vec<Range<usize>>>,
}

/// The parts worth reading of the row groups that begin within `bytes`.
pub(super) async fn select(plan: &mut FilePlan, bytes: &Range<u64>) -> Result<VecDeque<Selected>> {
    let (reader, metadata) = (plan.reader.clone(), plan.file.metadata.clone());
    let (predicate, metrics) = (&reader.predicate, &reader.metrics);
    let columns = Columns(predicate.tests().into_iter().filter_map(|(id, _)| Column::find(plan, id)).collect());
    let (mut selected, mut next_row) = (VecDeque::new(), 0);
    for (row_group, group) in metadata.row_groups().iter().enumerate() {
        let (first_row, count) = (next_row, group.num_rows() as u64);
        next_row += count as u32;
        if count == 0 || !bytes.contains(&group.columns().first().map_or(0, |chunk| OpenFile::bytes_of(chunk).start)) {
            continue;
        }
        let wanted = group.columns().iter().zip(&plan.wanted).filter(|pair| pair.1.is_some());
        let size: u64 = wanted.map(|(chunk, _)| chunk.compressed_size() as u64).sum();

        let mut ruled_out: Vec<&Test> = Vec::new();
        let may_match = |ruled_out: &[&Test]| {
            predicate.may_match(&mut |id, test| {
                !ruled_out.iter().any(|&other| std::ptr::eq(other, test))
                    && columns.get(id).is_none_or(|column| column.bounded.summary(group).may_pass(test))
            })
        };
        let mut skipped = (!may_match(&[])).then_some(&metrics.row_groups_skipped_by_bounds);
        for (id, test) in predicate.tests() {
            let (Test::In(values), Some(column), None) = (test, columns.get(id), skipped) else { continue };
            let counter = if !column.bloom_filter_has_any(&plan.file, group, values).await? {
                &metrics.row_groups_skipped_by_bloom_filter
            } else if !column.dictionary_has_any(&plan.file, group, test).await? {
                &metrics.row_groups_skipped_by_dictionary
            } else {
                continue;
            };
            ruled_out.push(test);
            skipped = (!may_match(&ruled_out)).then_some(counter);
        }
        if let Some(counter) = skipped {
            counter.add(1);
            metrics.rows_skipped.add(count);
            metrics.bytes_skipped.add(size);
            continue;
        }

        let is_indexed =
            columns.0.iter().any(|column| group.column(column.bounded.leaf).column_index_offset().is_some());
        if is_indexed {
            plan.file.load_page_index().await?;
        }
        let rows = columns.pages(predicate, &plan.file, row_group).map(ranges_of);
        let kept = rows.as_ref().map_or(count, |ranges| ranges.iter().map(|range| range.len() as u64).sum());
        let read_size = (size as f64 * kept as f64 / count as f64) as u64;
        metrics.rows_decoded.add(kept);
        metrics.rows_skipped.add(count - kept);
        metrics.rows_skipped_by_page_index.add(count - kept);
        metrics.bytes_read.add(read_size);
        metrics.bytes_skipped.add(size - read_size);
        if kept == 0 {
            metrics.row_groups_skipped_by_bounds.add(1);
        } else {
            metrics.row_groups_read.add(1);
            selected.push_back(Selected { row_group, first_row, rows: rows.filter(|_| kept < count) });
        }
    }
    Ok(selected)
}

/// The rows of each row group, and what it may hold in each of the fields with these `ids`, if the file says.
pub(super) fn summaries(plan: &FilePlan, ids: &[i32]) -> Vec<(u64, Vec<Option<Summary>>)> {
    let columns = Vec::from_iter(ids.iter().map(|&id| Column::find(plan, id)));
    let summarize = |group: &RowGroupMetaData| {
        (group.num_rows() as u64, columns.iter().map(|own| Some(own.as_ref()?.bounded.summary(group))).collect())
    };
    plan.file.metadata.row_groups().iter().map(summarize).collect()
}

fn ranges_of(selection: RowSelection) -> Vec<Range<usize>> {
    let mut end = 0;
    let stretches = selection.iter().map(|selector| {
        end += selector.row_count;
        (!selector.skip).then_some(end - selector.row_count..end)
    });
    stretches.flatten().collect()
}

struct Columns(Vec<Column>);

impl Columns {
    fn get(&self, id: i32) -> Option<&Column> {
        self.0.iter().find(|column| column.id == id)
    }

    /// The rows of the pages that may match, or `None` if the page index rules out nothing.
    fn pages(&self, predicate: &Predicate, file: &OpenFile, row_group: usize) -> Option<RowSelection> {
        let each = |part| self.pages(part, file, row_group);
        match predicate {
            Predicate::All(parts) => parts.iter().filter_map(each).reduce(|a, b| a.intersection(&b)),
            Predicate::Any(parts) => parts.iter().map(each).reduce(|a, b| Some(a?.union(&b?)))?,
            Predicate::Test(id, test) => {
                let pages = self.get(*id)?.bounded.pages(file, row_group)?;
                let kept = pages.into_iter().filter(|(_, summary)| summary.may_pass(test)).map(|(rows, _)| rows);
                Some(RowSelection::from_consecutive_ranges(
                    kept,
                    file.metadata.row_group(row_group).num_rows() as usize,
                ))
            }
        }
    }
}

/// A tested column of this file.
struct Column {
    id: i32,
    stored: DataType,
    bounded: Bounded,
}

impl Column {
    /// `None` if the file lacks the column, or stores it so that its bounds say nothing about the table's values.
    fn find(plan: &FilePlan, id: i32) -> Option<Self> {
        use DataType::*;
        let (field, kind) = (file_schema::primitive(&plan.stored, id)?, plan.reader.table.kind_of(id)?);
        let (leaf, stored) = (field.leaves.start, field.arrow.data_type());
        let physical = plan.file.metadata.file_metadata().schema_descr().column(leaf).physical_type();
        let scale = match (stored, &primitive_to_arrow(kind, UTC)) {
            _ if physical == Physical::INT96 || plan.rebases[leaf].is_some() => return None,
            (Timestamp(TimeUnit::Millisecond, _), Timestamp(TimeUnit::Microsecond, _)) => 1000,
            (Timestamp(from, _), Timestamp(to, _)) if from == to => 1,
            (Decimal128(_, from), Decimal128(_, to)) if from == to => 1,
            (Int8 | Int16 | Int32 | Int64, Int32 | Int64) | (Float32, Float64) | (Binary, Utf8) => 1,
            (from, to) if from == to => 1,
            _ => return None,
        };
        Some(Self { id, stored: stored.clone(), bounded: Bounded { leaf, kind: kind.clone(), physical, scale } })
    }

    /// The bytes that a bloom filter hashes for `value`, or `None` if there may be several such.
    fn plain_bytes(&self, chunk: &ColumnChunkMetaData, value: &Value) -> Option<Vec<u8>> {
        Some(match (self.bounded.physical, value) {
            (Physical::INT32, Value::Int(number)) => ((number / self.bounded.scale) as i32).to_le_bytes().to_vec(),
            (Physical::INT64, Value::Int(number)) => ((number / self.bounded.scale) as i64).to_le_bytes().to_vec(),
            (Physical::FIXED_LEN_BYTE_ARRAY, Value::Int(number)) => {
                number.to_be_bytes()[16usize.checked_sub(chunk.column_descr().type_length() as usize)?..].to_vec()
            }
            (_, Value::Float(number)) if *number == 0.0 || number.is_nan() => return None,
            (Physical::FLOAT, Value::Float(number)) => (*number as f32).to_le_bytes().to_vec(),
            (Physical::DOUBLE, Value::Float(number)) => number.to_le_bytes().to_vec(),
            (_, Value::Bytes(bytes)) => bytes.to_vec(),
            _ => return None,
        })
    }

    async fn bloom_filter_has_any(&self, file: &OpenFile, group: &RowGroupMetaData, values: &[Value]) -> Result<bool> {
        let chunk = group.column(self.bounded.leaf);
        let Some(filter) = bloom_filter(file, chunk).await? else { return Ok(true) };
        Ok(values.iter().any(|value| self.plain_bytes(chunk, value).is_none_or(|bytes| filter.check(&bytes[..]))))
    }

    async fn dictionary_has_any(&self, file: &OpenFile, group: &RowGroupMetaData, test: &Test) -> Result<bool> {
        let chunk = group.column(self.bounded.leaf);
        let is_all_coded = chunk.page_encoding_stats_mask().is_some_and(|encodings| {
            encodings.is_only(Encoding::RLE_DICTIONARY) || encodings.is_only(Encoding::PLAIN_DICTIONARY)
        });
        let start = chunk.dictionary_page_offset().filter(|start| {
            is_all_coded && (1..=MAX_DICTIONARY_BYTES).contains(&chunk.data_page_offset().saturating_sub(*start))
        });
        let (Some(start), Some(mut values)) = (start, PlainValues::new(chunk.column_descr(), &self.stored)) else {
            return Ok(true);
        };
        let data = file.source.fetch(std::slice::from_ref(&(start as u64..chunk.data_page_offset() as u64))).await?;
        let Some((mut page, entries)) = dictionary_page(&data, chunk, group.num_rows() as usize)? else {
            return Ok(true);
        };
        values.read(&mut page, entries)?;
        // The count of entries is in the page's header, which no checksum covers.
        if !page.is_empty() {
            return Ok(true);
        }
        let values = convert(&values.take(&self.stored)?, &primitive_to_arrow(&self.bounded.kind, UTC))?;
        for entry in 0..entries {
            if Summary::of(Value::from_array(&values, entry)?.as_ref()).may_pass(test) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// A chunk's bloom filter, if it has one whose length the footer gives.
pub(crate) async fn bloom_filter(file: &OpenFile, chunk: &ColumnChunkMetaData) -> Result<Option<Sbbf>> {
    let (Some(start @ 0..), Some(length @ 1..)) = (chunk.bloom_filter_offset(), chunk.bloom_filter_length()) else {
        return Ok(None);
    };
    let data = file.source.fetch(std::slice::from_ref(&(start as u64..start as u64 + length as u64))).await?;
    Ok(Sbbf::read_from_column_chunk(chunk, &data)?)
}
