//! Encodes a row group, each column as a task of its own.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Schema};
use bytes::Bytes;
use iceberg::spec::PrimitiveType;
use icefold_base::Result;
use icefold_base::resources::in_parallel;
use icefold_table::predicate::Claims;
use icefold_table::schema::{ColumnPath, parquet_types};
use icefold_table::{Value, uuid_order};
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{LogicalType, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::file::writer::SerializedFileWriter;

use super::bounds::{Bounds, Measured, lower_bound, telling_length, upper_bound};
use super::encoded_chunk::EncodedChunk;
use super::format::{ColumnFormat, FileFormat};
use super::{Writer, checksums, flat_chunk};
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
    let mut encoded = in_parallel(work, count * width, move |(place, column)| {
        let own = &format.columns[place];
        let chunks = match column {
            Column::Flat(flat) => {
                vec![flat_chunk::encode(&format, &format.leaves[own.leaves.start], &flat, &rows)?]
            }
            Column::Arrow(array) => encode_arrow(&format, own, &array, &rows)?,
        };
        Ok((place, chunks))
    })
    .await?;
    encoded.sort_by_key(|column| column.0);
    Ok(RowGroup { chunks: encoded.into_iter().flat_map(|column| column.1).collect(), rows: count })
}

/// Encodes a column with the parquet crate's own writers.
fn encode_arrow(
    format: &FileFormat,
    column: &ColumnFormat,
    array: &ArrayRef,
    rows: &ScalarBuffer<u32>,
) -> Result<Vec<EncodedChunk>> {
    let fields = std::slice::from_ref(&column.field);
    let file = SerializedFileWriter::new(Vec::new(), parquet_types::message(fields)?, format.properties.clone())?;
    // The array's own type may differ from the table's in the zone that instants are shown in.
    let field = (*column.arrow).clone().with_data_type(array.data_type().clone());
    let mut writers =
        ArrowRowGroupWriterFactory::new(&file, Arc::new(Schema::new(vec![field.clone()]))).create_column_writers(0)?;
    let mut floats: Vec<(ColumnPath, i64)> = ColumnPath::all(fields).into_iter().map(|path| (path, 0)).collect();
    floats.retain(|(path, _)| matches!(path.kind, PrimitiveType::Float | PrimitiveType::Double));

    for start in (0..rows.len()).step_by(8192) {
        let indexes = UInt32Array::new(rows.slice(start, (rows.len() - start).min(8192)), None);
        let values = arrow::compute::take(array, &indexes, None)?;
        writers.iter_mut().zip(compute_leaves(&field, &values)?).try_for_each(|(writer, leaf)| writer.write(&leaf))?;
        for (path, nans) in &mut floats {
            *nans += count_nans(&path.values(std::slice::from_ref(&values))?) as i64;
        }
    }
    let chunks = checksums::add_to_arrow_chunks(file, writers)?;
    let finish = |((pages, mut close), leaf): ((Bytes, ColumnCloseResult), &super::format::Leaf)| {
        let nans = floats.iter().find(|(path, _)| path.id == leaf.id).map_or(0, |found| found.1);
        let measured = measure(&close.metadata, leaf.kind.as_ref(), Some(nans));
        if let Some(statistics) =
            close.metadata.statistics().and_then(|exact| stored_statistics(exact, &close.metadata, nans))
        {
            close.metadata = close.metadata.clone().into_builder().set_statistics(statistics).build()?;
        }
        // In a list, the parquet crate calls a page all null if it has as many nulls as rows. No engine skips by these.
        close.column_index = close.column_index.take().filter(|_| nans == 0 && leaf.kind.is_some());
        Ok(EncodedChunk { pages, close, measured })
    };
    chunks.into_iter().zip(&format.leaves[column.leaves.clone()]).map(finish).collect()
}

fn count_nans(values: &ArrayRef) -> usize {
    match values.data_type() {
        DataType::Float32 => {
            values.as_primitive::<Float32Type>().iter().flatten().filter(|value| value.is_nan()).count()
        }
        _ => values.as_primitive::<Float64Type>().iter().flatten().filter(|value| value.is_nan()).count(),
    }
}

/// What the footer gets in place of `exact`, if that differs: long bounds shortened, none beside a NaN, and
/// those of UUIDs true in both their orders.
pub(super) fn stored_statistics(exact: &Statistics, chunk: &ColumnChunkMetaData, nans: i64) -> Option<Statistics> {
    let nulls = exact.null_count_opt();
    match exact {
        Statistics::Float(_) if nans > 0 => Some(Statistics::float(None, None, None, nulls, false)),
        Statistics::Double(_) if nans > 0 => Some(Statistics::double(None, None, None, nulls, false)),
        Statistics::FixedLenByteArray(_) if chunk.column_descr().logical_type_ref() == Some(&LogicalType::Uuid) => {
            let safe = uuid_order::in_both_orders(exact.min_bytes_opt()?, exact.max_bytes_opt()?);
            let (lower, upper) = safe.map(|[lower, upper]| (lower.into(), upper.into())).unzip();
            let statistics = ValueStatistics::new(lower, upper, None, nulls, false);
            Some(Statistics::FixedLenByteArray(statistics.with_min_is_exact(false).with_max_is_exact(false)))
        }
        Statistics::ByteArray(_) => {
            let (lower, upper) = (exact.min_bytes_opt()?, exact.max_bytes_opt()?);
            let is_text = chunk.column_descr().logical_type_ref().is_some();
            let (kind, length) =
                (if is_text { PrimitiveType::String } else { PrimitiveType::Binary }, telling_length(lower, upper));
            let shortened = (lower_bound(lower, &kind, length).to_vec(), upper_bound(upper, &kind, length)?);
            let statistics =
                ValueStatistics::new(Some(shortened.0.into()), Some(shortened.1.into()), None, nulls, false);
            (lower.len().max(upper.len()) > length)
                .then(|| Statistics::ByteArray(statistics.with_min_is_exact(false).with_max_is_exact(false)))
        }
        _ => None,
    }
}

/// What a chunk's own statistics say about it, given that it is stored as we would store `kind`.
pub(super) fn measure(chunk: &ColumnChunkMetaData, kind: Option<&PrimitiveType>, nans: Option<i64>) -> Measured {
    let (statistics, values) = (chunk.statistics(), chunk.num_values());
    let nulls = statistics.and_then(Statistics::null_count_opt).map(|nulls| nulls as i64);
    let bound = |bytes: Option<&[u8]>| {
        let is_number = matches!(chunk.column_type(), Physical::INT32 | Physical::INT64);
        Value::from_bytes(bytes?, if is_number { &PrimitiveType::Long } else { kind? }).filter(|value| !value.is_nan())
    };
    // The old fields compared bytes as signed.
    let is_bytes = matches!(chunk.column_type(), Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY);
    let statistics = statistics.filter(|statistics| !(is_bytes && statistics.is_min_max_deprecated()));
    let (lower, upper) = statistics.and_then(|s| bound(s.min_bytes_opt()).zip(bound(s.max_bytes_opt()))).unzip();
    let is_required = chunk.column_descr().max_def_level() == 0;
    let claims = Claims { rows: values as u64, is_required, values: None, nulls, nans, lower, upper };
    if !claims.are_possible() {
        return Measured { size: chunk.compressed_size(), values, nulls: None, nans, bounds: Bounds::Unknown };
    }
    let bounds = match claims.lower.zip(claims.upper) {
        Some((lower, upper)) => Bounds::Between(lower, upper),
        None if nulls.map(|nulls| nulls + nans.unwrap_or(0)) == Some(values) => Bounds::Empty,
        None => Bounds::Unknown,
    };
    Measured { size: chunk.compressed_size(), values, nulls, nans, bounds }
}
