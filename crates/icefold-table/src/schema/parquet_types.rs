//! Iceberg types as Parquet stores them, following appendix A of the Iceberg specification.

use std::sync::Arc;

use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, Type};
use icefold_base::Result;
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::{Type as ParquetType, TypePtr};

use crate::value::decimal_bytes;

/// The schema of a file with these columns.
pub fn message(fields: &[NestedFieldRef]) -> Result<TypePtr> {
    Ok(Arc::new(ParquetType::group_type_builder("table").with_fields(columns(fields)?).build()?))
}

fn columns(fields: &[NestedFieldRef]) -> Result<Vec<TypePtr>> {
    fields.iter().map(|field| column(field)).collect()
}

fn column(field: &NestedField) -> Result<TypePtr> {
    let repetition = if field.required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
    let group = ParquetType::group_type_builder(&field.name).with_repetition(repetition).with_id(Some(field.id));
    let repeated = |name: &str, fields: &[NestedFieldRef]| -> Result<Vec<TypePtr>> {
        let group = ParquetType::group_type_builder(name).with_repetition(Repetition::REPEATED);
        Ok(vec![Arc::new(group.with_fields(columns(fields)?).build()?)])
    };
    Ok(Arc::new(match &*field.field_type {
        Type::Primitive(kind) => {
            let (physical, logical, length) = primitive(kind)?;
            let mut builder = ParquetType::primitive_type_builder(&field.name, physical).with_length(length);
            if let PrimitiveType::Decimal { precision, scale } = kind {
                builder = builder.with_precision(*precision as i32).with_scale(*scale as i32);
            }
            builder.with_logical_type(logical).with_repetition(repetition).with_id(Some(field.id)).build()?
        }
        Type::Struct(inner) => group.with_fields(columns(inner.fields())?).build()?,
        Type::List(list) => {
            let inner = repeated("list", std::slice::from_ref(&list.element_field))?;
            group.with_logical_type(Some(LogicalType::List)).with_fields(inner).build()?
        }
        Type::Map(map) => {
            let inner = repeated("key_value", &[map.key_field.clone(), map.value_field.clone()])?;
            group.with_logical_type(Some(LogicalType::Map)).with_fields(inner).build()?
        }
        Type::Variant(_) => {
            let part = |name| {
                let bytes = ParquetType::primitive_type_builder(name, Physical::BYTE_ARRAY);
                bytes.with_repetition(Repetition::REQUIRED).build().map(Arc::new)
            };
            let logical = LogicalType::Variant { specification_version: Some(1) };
            group.with_logical_type(Some(logical)).with_fields(vec![part("metadata")?, part("value")?]).build()?
        }
    }))
}

fn primitive(kind: &PrimitiveType) -> Result<(Physical, Option<LogicalType>, i32)> {
    let timestamp = |utc, unit| (Physical::INT64, Some(LogicalType::Timestamp { is_adjusted_to_u_t_c: utc, unit }), -1);
    Ok(match kind {
        PrimitiveType::Boolean => (Physical::BOOLEAN, None, -1),
        PrimitiveType::Int => (Physical::INT32, None, -1),
        PrimitiveType::Long => (Physical::INT64, None, -1),
        PrimitiveType::Float => (Physical::FLOAT, None, -1),
        PrimitiveType::Double => (Physical::DOUBLE, None, -1),
        PrimitiveType::Decimal { precision, scale } => {
            let logical = Some(LogicalType::Decimal { scale: *scale as i32, precision: *precision as i32 });
            match precision {
                ..=9 => (Physical::INT32, logical, -1),
                10..=18 => (Physical::INT64, logical, -1),
                _ => (Physical::FIXED_LEN_BYTE_ARRAY, logical, decimal_bytes(*precision)? as i32),
            }
        }
        PrimitiveType::Date => (Physical::INT32, Some(LogicalType::Date), -1),
        PrimitiveType::Time => {
            (Physical::INT64, Some(LogicalType::Time { is_adjusted_to_u_t_c: false, unit: TimeUnit::MICROS }), -1)
        }
        PrimitiveType::Timestamp => timestamp(false, TimeUnit::MICROS),
        PrimitiveType::Timestamptz => timestamp(true, TimeUnit::MICROS),
        PrimitiveType::TimestampNs => timestamp(false, TimeUnit::NANOS),
        PrimitiveType::TimestamptzNs => timestamp(true, TimeUnit::NANOS),
        PrimitiveType::String => (Physical::BYTE_ARRAY, Some(LogicalType::String), -1),
        PrimitiveType::Uuid => (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid), 16),
        PrimitiveType::Fixed(length) => (Physical::FIXED_LEN_BYTE_ARRAY, None, *length as i32),
        PrimitiveType::Binary => (Physical::BYTE_ARRAY, None, -1),
    })
}
