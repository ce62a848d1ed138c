//! The inner loops by themselves, for benchmarks. A column is of longs, or else of strings.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use iceberg::spec::{NestedField, PrimitiveType, Schema};
use icefold_base::{Result, bail};
use icefold_storage::Storage;
use icefold_table::layout::Layout;
use icefold_table::{Definition, TableName, TableVersion};

use super::{FileFormat, flat_chunk};
use crate::columnar::{Column, Physical};

fn kind_of(column: &ArrayRef) -> PrimitiveType {
    if *column.data_type() == DataType::Int64 { PrimitiveType::Long } else { PrimitiveType::String }
}

/// Shares a column out among buckets, and returns the bytes that they take.
pub fn scatter(column: &ArrayRef, buckets: &[Vec<u32>]) -> Result<usize> {
    let column = Column::new(column, Physical::of(&kind_of(column))?)?;
    buckets.iter().map(|rows| Ok(column.gather(rows)?.bytes())).sum()
}

/// Encodes `rows` of a column as one chunk with a new table's settings, and returns its size.
pub fn encode(column: &ArrayRef, rows: &[u32]) -> Result<i64> {
    let schema =
        Schema::builder().with_fields([Arc::new(NestedField::optional(1, "c", kind_of(column).into()))]).build()?;
    let table = TableVersion::define(&Storage::local(), &TableName::new("", ""), Definition::new(schema, "/".into()))?;
    let format = FileFormat::new(&table, table.fields(), 0, &Layout::Packed)?;
    let pieces = vec![Column::new(column, format.columns[0].physical)?];
    let Column::Flat(flat) = Column::unify(pieces, format.dictionary_limits(&format.leaves[0]))? else {
        bail!(Internal, "the column is not flat")
    };
    Ok(flat_chunk::encode(&format, &format.leaves[0], &flat, rows)?.finish()?.measured.size)
}
