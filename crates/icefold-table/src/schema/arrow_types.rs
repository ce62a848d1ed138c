//! Iceberg types to Arrow types and back.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use iceberg::spec::{ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, StructType, Type, VariantType};
use icefold_base::{Result, bail};

use super::variant;

/// The zone of instants unless the session sets another.
pub const UTC: &str = "+00:00";

/// How top-level columns are held. Strings inside nested columns always have offsets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Strings {
    /// Strings and binaries are views, as DataFusion prefers.
    Views,
    /// Strings and binaries have offsets.
    Offsets,
    /// Every primitive but boolean is a dictionary, so that the files' own codes need not be undone.
    Coded,
}

/// Which of the Arrow forms of a table's rows is wanted.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Form {
    /// How top-level columns are held.
    pub strings: Strings,
    /// The zone in which instants are shown. It does not change their values.
    pub zone: Arc<str>,
}

impl Form {
    /// A form with instants in UTC.
    pub fn new(strings: Strings) -> Self {
        Self { strings, zone: UTC.into() }
    }

    /// The Arrow schema of these columns.
    pub fn schema(&self, fields: &[NestedFieldRef]) -> Result<SchemaRef> {
        let top_level = |field: &NestedFieldRef| {
            let plain = self.field(field)?;
            let data_type = match (self.strings, plain.data_type()) {
                (Strings::Views, DataType::Utf8) => DataType::Utf8View,
                (Strings::Views, DataType::Binary) => DataType::BinaryView,
                (Strings::Coded, other) if !other.is_nested() && *other != DataType::Boolean => {
                    DataType::Dictionary(Box::new(DataType::UInt32), Box::new(other.clone()))
                }
                (_, other) => other.clone(),
            };
            Ok(plain.with_data_type(data_type))
        };
        Ok(Arc::new(Schema::new(fields.iter().map(top_level).collect::<Result<Vec<_>>>()?)))
    }

    fn field(&self, field: &NestedField) -> Result<Field> {
        let data_type = match &*field.field_type {
            Type::Primitive(kind) => primitive_to_arrow(kind, &self.zone),
            Type::Struct(inner) if inner.fields().is_empty() => {
                bail!(Unsupported, "column {} is a struct without fields, which Parquet cannot hold", field.name)
            }
            Type::Struct(inner) => {
                DataType::Struct(inner.fields().iter().map(|child| self.field(child)).collect::<Result<_>>()?)
            }
            Type::List(list) => DataType::List(Arc::new(self.field(&list.element_field)?)),
            Type::Map(map) => {
                let entry = Fields::from(vec![self.field(&map.key_field)?, self.field(&map.value_field)?]);
                DataType::Map(Arc::new(Field::new_struct("key_value", entry, false)), false)
            }
            Type::Variant(_) => variant::data_type(),
        };
        Ok(Field::new(&field.name, data_type, !field.required))
    }
}

/// The Arrow type of a primitive, with instants shown in `zone`.
pub fn primitive_to_arrow(kind: &PrimitiveType, zone: &str) -> DataType {
    match kind {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int32,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Decimal { precision, scale } => DataType::Decimal128(*precision as u8, *scale as i8),
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Time => DataType::Time64(TimeUnit::Microsecond),
        PrimitiveType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        PrimitiveType::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into())),
        PrimitiveType::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        PrimitiveType::TimestamptzNs => DataType::Timestamp(TimeUnit::Nanosecond, Some(zone.into())),
        PrimitiveType::String => DataType::Utf8,
        PrimitiveType::Uuid => DataType::FixedSizeBinary(16),
        PrimitiveType::Fixed(length) => DataType::FixedSizeBinary(*length as i32),
        PrimitiveType::Binary => DataType::Binary,
    }
}

/// Optional Iceberg columns that can hold `fields`, with ids counted on from `last_id`. Times are in microseconds.
pub fn iceberg_fields(fields: &[FieldRef], last_id: &mut i32) -> Result<Vec<NestedFieldRef>> {
    fields.iter().map(|field| iceberg_field(field.name(), field.data_type(), false, last_id)).collect()
}

fn iceberg_field(name: &str, data_type: &DataType, required: bool, last_id: &mut i32) -> Result<NestedFieldRef> {
    use DataType::*;
    let kind: Type = match data_type {
        Dictionary(_, values) => return iceberg_field(name, values, required, last_id),
        Boolean => PrimitiveType::Boolean.into(),
        Int8 | Int16 | Int32 | UInt8 | UInt16 => PrimitiveType::Int.into(),
        Int64 | UInt32 => PrimitiveType::Long.into(),
        UInt64 => PrimitiveType::Decimal { precision: 20, scale: 0 }.into(),
        Float16 | Float32 => PrimitiveType::Float.into(),
        Float64 => PrimitiveType::Double.into(),
        Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale) if *scale >= 0 => {
            PrimitiveType::Decimal { precision: (*precision).into(), scale: *scale as u32 }.into()
        }
        Date32 | Date64 => PrimitiveType::Date.into(),
        Time32(_) | Time64(_) => PrimitiveType::Time.into(),
        Timestamp(_, None) => PrimitiveType::Timestamp.into(),
        Timestamp(_, Some(_)) => PrimitiveType::Timestamptz.into(),
        Utf8 | LargeUtf8 | Utf8View => PrimitiveType::String.into(),
        Binary | LargeBinary | BinaryView => PrimitiveType::Binary.into(),
        FixedSizeBinary(length) => PrimitiveType::Fixed(*length as u64).into(),
        _ if variant::is_variant(data_type) => Type::Variant(VariantType),
        Struct(children) => StructType::new(iceberg_fields(children, last_id)?).into(),
        List(element) | LargeList(element) | FixedSizeList(element, _) => {
            ListType::new(iceberg_field("element", element.data_type(), false, last_id)?).into()
        }
        Map(entry, _) => match entry.data_type() {
            Struct(entry) if entry.len() == 2 => {
                let key = iceberg_field("key", entry[0].data_type(), true, last_id)?;
                MapType::new(key, iceberg_field("value", entry[1].data_type(), false, last_id)?).into()
            }
            other => bail!(Internal, "column {name} is a map of {other}"),
        },
        other => bail!(Invalid, "column {name} has the type {other}, which Iceberg cannot store; cast it to another"),
    };
    *last_id += 1;
    Ok(Arc::new(NestedField::new(*last_id, name, kind, required)))
}
