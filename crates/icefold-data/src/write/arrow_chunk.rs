//! Encodes one row group of a boolean or nested column, with the parquet crate's own writers.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Schema};
use bytes::Bytes;
use iceberg::spec::PrimitiveType;
use icefold_base::Result;
use icefold_table::schema::{ColumnPath, parquet_types};
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, compute_leaves};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::SerializedFileWriter;

use super::checksums;
use super::encoded_chunk::EncodedChunk;
use super::format::{ColumnFormat, FileFormat, Leaf};
use super::statistics::{measure, stored_statistics};
use crate::columnar::hardly_repeat;

/// The rows that are gathered at once.
const STEP: usize = 8192;

/// Encodes `rows` of `array`, in that order.
pub(super) fn encode(
    format: &FileFormat,
    column: &ColumnFormat,
    array: &ArrayRef,
    rows: &ScalarBuffer<u32>,
) -> Result<Vec<EncodedChunk>> {
    let fields = std::slice::from_ref(&column.field);
    let file = SerializedFileWriter::new(
        Vec::new(),
        parquet_types::message(fields)?,
        properties(format, column, array, rows)?,
    )?;
    // The array's own type may differ from the table's in the zone that instants are shown in.
    let field = (*column.arrow).clone().with_data_type(array.data_type().clone());
    let mut writers =
        ArrowRowGroupWriterFactory::new(&file, Arc::new(Schema::new(vec![field.clone()]))).create_column_writers(0)?;
    let mut floats: Vec<(ColumnPath, i64)> = ColumnPath::all(fields).into_iter().map(|path| (path, 0)).collect();
    floats.retain(|(path, _)| matches!(path.kind, PrimitiveType::Float | PrimitiveType::Double));

    for start in (0..rows.len()).step_by(STEP) {
        let indexes = UInt32Array::new(rows.slice(start, (rows.len() - start).min(STEP)), None);
        let values = arrow::compute::take(array, &indexes, None)?;
        writers.iter_mut().zip(compute_leaves(&field, &values)?).try_for_each(|(writer, leaf)| writer.write(&leaf))?;
        for (path, nans) in &mut floats {
            *nans += count_nans(&path.values(std::slice::from_ref(&values))?) as i64;
        }
    }
    let chunks = checksums::add_to_arrow_chunks(file, writers)?;
    let finish = |((pages, mut close), leaf): ((Bytes, ColumnCloseResult), &Leaf)| {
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

/// The table's, without a dictionary for leaves whose values hardly repeat. The parquet crate would fill one anyway.
fn properties(
    format: &FileFormat,
    column: &ColumnFormat,
    array: &ArrayRef,
    rows: &ScalarBuffer<u32>,
) -> Result<WriterPropertiesPtr> {
    const SAMPLE: usize = 2048;
    if rows.len() < STEP || !array.data_type().is_nested() {
        return Ok(format.properties.clone());
    }
    let (mut are_unique, mut properties) = (Vec::new(), (*format.properties).clone().into_builder());
    judge_leaves(&arrow::compute::take(array, &UInt32Array::new(rows.slice(0, SAMPLE), None), None)?, &mut are_unique);
    for (leaf, _) in format.leaves[column.leaves.clone()].iter().zip(are_unique).filter(|pair| pair.1) {
        properties = properties.set_column_dictionary_enabled(leaf.descriptor.path().clone(), false);
    }
    Ok(Arc::new(properties.build()))
}

/// Adds for each leaf of `array`, in Parquet's order, whether its values hardly repeat.
fn judge_leaves(array: &dyn Array, are_unique: &mut Vec<bool>) {
    let valid = || (0..array.len()).filter(|&row| array.is_valid(row)).take(2 * STEP);
    match array.data_type() {
        DataType::Struct(_) => array.as_struct().columns().iter().for_each(|own| judge_leaves(own, are_unique)),
        DataType::List(_) => judge_leaves(array.as_list::<i32>().values(), are_unique),
        DataType::Map(..) => judge_leaves(array.as_map().entries(), are_unique),
        DataType::Utf8 => are_unique.push(hardly_repeat(valid().map(|row| array.as_string::<i32>().value(row)))),
        other => are_unique.push(other.primitive_width().is_some_and(|width| {
            let data = array.to_data();
            hardly_repeat(valid().map(|row| &data.buffers()[0][(data.offset() + row) * width..][..width]))
        })),
    }
}
