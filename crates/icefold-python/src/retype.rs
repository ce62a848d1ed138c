//! Changes the types within a schema, and casts batches to match.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::error::ArrowError;

type Change<'a> = &'a dyn Fn(&DataType) -> Option<DataType>;

fn field(own: &FieldRef, change: Change) -> FieldRef {
    let kind = match own.data_type() {
        DataType::List(item) => DataType::List(field(item, change)),
        DataType::LargeList(item) => DataType::LargeList(field(item, change)),
        DataType::Map(entry, is_sorted) => DataType::Map(field(entry, change), *is_sorted),
        DataType::Struct(parts) => DataType::Struct(parts.iter().map(|part| field(part, change)).collect()),
        other => change(other).unwrap_or_else(|| other.clone()),
    };
    Arc::new(Field::clone(own).with_data_type(kind))
}

/// `own`, with each type for which `change` has another, however deeply it is nested.
pub(crate) fn schema(own: &Schema, change: Change) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(own.fields().iter().map(|each| field(each, change)))))
}

pub(crate) fn batch(rows: &RecordBatch, to: &SchemaRef) -> Result<RecordBatch, ArrowError> {
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let columns = rows.columns().iter().zip(to.fields());
    let columns = columns.map(|(values, field)| cast_with_options(values, field.data_type(), &strictly));
    let count = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(to.clone(), columns.collect::<Result<_, _>>()?, &count)
}
