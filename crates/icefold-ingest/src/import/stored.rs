//! The Iceberg types of a file's columns.

use arrow::datatypes::{DataType, TimeUnit};
use iceberg::spec::{NameMapping, PrimitiveType};
use icefold_base::{Result, bail};
use icefold_data::read::file_schema::{self, FileField};
use icefold_table::schema::shape::{Shape, same_name};
use parquet::basic::{LogicalType, Type as Physical};
use parquet::schema::types::SchemaDescriptor;

use super::Readers;

pub(super) fn shape(schema: &SchemaDescriptor, readers: Readers) -> Result<Shape> {
    of_struct(&file_schema::by_name(schema, &NameMapping::new(Vec::new()))?, schema, readers)
}

fn of_struct(fields: &[FileField], schema: &SchemaDescriptor, readers: Readers) -> Result<Shape> {
    let mut shapes: Vec<(String, Shape)> = Vec::new();
    for field in fields {
        let name = field.arrow.name();
        if shapes.iter().any(|other| same_name(&other.0, name)) {
            bail!(Invalid, "it has two columns called {name}");
        }
        shapes.push((name.clone(), of_field(field, schema, readers)?));
    }
    Ok(Shape::Struct(shapes))
}

fn of_field(field: &FileField, schema: &SchemaDescriptor, readers: Readers) -> Result<Shape> {
    let inner = |field| of_field(field, schema, readers);
    Ok(match (field.arrow.data_type(), &field.children[..]) {
        (DataType::Struct(_), children) => of_struct(children, schema, readers)?,
        (DataType::List(_), [element]) => Shape::List(inner(element)?.into()),
        (DataType::Map(..), [key, value]) => Shape::Map([inner(key)?, inner(value)?].into()),
        _ => primitive(field, schema, readers)?.map_or(Shape::Unknown, Shape::Primitive),
    })
}

/// `None` for a column of nothing but nulls, which has no type.
pub(super) fn primitive(
    field: &FileField,
    schema: &SchemaDescriptor,
    readers: Readers,
) -> Result<Option<PrimitiveType>> {
    use DataType::*;
    let (column, converts) = (schema.column(field.leaves.start), readers == Readers::Icefold);
    Ok(Some(match field.arrow.data_type() {
        // Hive and Spark write instants so.
        _ if column.physical_type() == Physical::INT96 => PrimitiveType::Timestamptz,
        _ if column.logical_type_ref() == Some(&LogicalType::Uuid) => PrimitiveType::Uuid,
        Null if converts => return Ok(None),
        Boolean => PrimitiveType::Boolean,
        Int8 | Int16 | Int32 => PrimitiveType::Int,
        UInt8 | UInt16 if converts => PrimitiveType::Int,
        Int64 => PrimitiveType::Long,
        UInt32 if converts => PrimitiveType::Long,
        UInt64 if converts => PrimitiveType::Decimal { precision: 20, scale: 0 },
        Float16 if converts => PrimitiveType::Float,
        Float32 => PrimitiveType::Float,
        Float64 => PrimitiveType::Double,
        Decimal128(precision, scale @ 0..) | Decimal256(precision @ ..=38, scale @ 0..) => {
            PrimitiveType::Decimal { precision: (*precision).into(), scale: *scale as u32 }
        }
        Date32 => PrimitiveType::Date,
        Time64(TimeUnit::Microsecond) => PrimitiveType::Time,
        Time32(_) | Time64(_) if converts => PrimitiveType::Time,
        Timestamp(TimeUnit::Nanosecond, None) => PrimitiveType::TimestampNs,
        Timestamp(TimeUnit::Nanosecond, Some(_)) => PrimitiveType::TimestamptzNs,
        // Spark would take milliseconds for microseconds, without a word.
        Timestamp(unit, zone) if converts || *unit == TimeUnit::Microsecond => {
            if zone.is_some() {
                PrimitiveType::Timestamptz
            } else {
                PrimitiveType::Timestamp
            }
        }
        Utf8 => PrimitiveType::String,
        Binary => PrimitiveType::Binary,
        FixedSizeBinary(length) => PrimitiveType::Fixed(*length as u64),
        other => {
            let (name, fix) = (column.path().string(), if converts { "" } else { "; copy its rows with read_parquet" });
            bail!(Unsupported, "it stores column {name} as {other}, which Iceberg's readers cannot read in place{fix}")
        }
    }))
}

/// As Iceberg lets a column be widened.
pub(super) fn widen(narrow: &PrimitiveType, wide: &PrimitiveType) -> Option<PrimitiveType> {
    use PrimitiveType::*;
    let holds = match (narrow, wide) {
        (Int, Long) | (Float, Double) => true,
        (Decimal { precision, scale }, Decimal { precision: more, scale: same }) => precision <= more && scale == same,
        _ => narrow == wide,
    };
    holds.then(|| wide.clone())
}
