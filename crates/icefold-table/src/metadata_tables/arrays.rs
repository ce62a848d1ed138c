//! The kinds of column that the metadata tables share.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{Field, FieldRef};
use iceberg::spec::PrimitiveType;
use icefold_base::Result;

use crate::partition::{Partition, SpecField};
use crate::schema::primitive_to_arrow;
use crate::{TableVersion, Value};

pub(super) type Columns = Vec<(String, ArrayRef)>;

macro_rules! columns {
    ($($name:literal => $array:expr),* $(,)?) => {
        Vec::from([$((String::from($name), $array)),*])
    };
}
pub(super) use columns;

/// What the columns depend on, fixed when a statement is planned.
#[derive(Debug)]
pub(super) struct Shape {
    zone: Arc<str>,
    /// The fields of every spec, by id.
    pub(super) partition: Vec<SpecField>,
    /// Every primitive field, by its full name.
    pub(super) leaves: BTreeMap<String, (i32, PrimitiveType)>,
}

impl Shape {
    pub(super) fn new(table: &TableVersion, zone: &Arc<str>) -> Self {
        let schema = table.metadata().current_schema();
        let leaves = schema.field_id_to_fields().iter().filter_map(|(&id, field)| {
            Some((schema.name_by_field_id(id)?.into(), (id, field.field_type.as_primitive_type()?.clone())))
        });
        Self { zone: zone.clone(), partition: table.unified_partition_fields(), leaves: leaves.collect() }
    }

    pub(super) fn instants(&self, millis: impl Iterator<Item = Option<i64>>) -> ArrayRef {
        let micros = TimestampMicrosecondArray::from_iter(millis.map(|millis| millis?.checked_mul(1000)));
        Arc::new(micros.with_timezone(self.zone.clone()))
    }

    /// Values as people read them.
    pub(super) fn values(&self, values: Vec<Option<Value>>, kind: &PrimitiveType) -> Result<ArrayRef> {
        let uuid = |value: &Option<Value>| Some(uuid::Uuid::from_slice(value.as_ref()?.as_bytes()?).ok()?.to_string());
        match kind {
            PrimitiveType::Uuid => Ok(texts(values.iter().map(uuid))),
            // A bound may be cut short, even within a character.
            PrimitiveType::String => {
                Ok(texts(values.iter().map(|v| Some(String::from_utf8_lossy(v.as_ref()?.as_bytes()?)))))
            }
            PrimitiveType::Fixed(_) => {
                Value::to_array(&values, &primitive_to_arrow(&PrimitiveType::Binary, &self.zone))
            }
            _ => Value::to_array(&values, &primitive_to_arrow(kind, &self.zone)),
        }
    }

    /// A partition's value for each field of any spec.
    pub(super) fn widened(&self, table: &TableVersion, partition: &Partition) -> Vec<Option<Value>> {
        table.unified_partition(&self.partition, partition)
    }

    /// The column `partition`, unless the table never had partitions.
    pub(super) fn partitions(&self, widened: &[Vec<Option<Value>>]) -> Result<Option<(String, ArrayRef)>> {
        let field = |(place, field): (usize, &SpecField)| {
            Ok((field.name.clone(), self.values(widened.iter().map(|row| row[place].clone()).collect(), &field.kind)?))
        };
        let fields: Columns = self.partition.iter().enumerate().map(field).collect::<Result<_>>()?;
        Ok(if fields.is_empty() { None } else { Some(("partition".into(), record(fields)?)) })
    }
}

pub(super) fn batch(columns: Columns) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, array)| (name, array, true)))?)
}

pub(super) fn record(columns: Columns) -> Result<ArrayRef> {
    Ok(Arc::new(StructArray::from(batch(columns)?)))
}

pub(super) fn ints(values: impl Iterator<Item = impl Into<Option<i32>>>) -> ArrayRef {
    Arc::new(Int32Array::from_iter(values.map(Into::into)))
}

pub(super) fn longs(values: impl Iterator<Item = impl Into<Option<i64>>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values.map(Into::into)))
}

pub(super) fn flags(values: impl Iterator<Item = impl Into<Option<bool>>>) -> ArrayRef {
    Arc::new(BooleanArray::from_iter(values.map(Into::<Option<bool>>::into)))
}

pub(super) fn texts(values: impl Iterator<Item = Option<impl AsRef<str>>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values))
}

pub(super) fn binaries(values: impl Iterator<Item = Option<impl AsRef<[u8]>>>) -> ArrayRef {
    Arc::new(BinaryArray::from_iter(values))
}

/// Lists of these lengths, in which an empty one is null if `empty_is_null`.
pub(super) fn lists(lengths: Vec<usize>, items: ArrayRef, empty_is_null: bool) -> Result<ArrayRef> {
    let nulls = NullBuffer::from_iter(lengths.iter().map(|&length| length > 0 || !empty_is_null));
    let field = Arc::new(Field::new("element", items.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths(lengths), items, Some(nulls))?))
}

/// Maps of these sizes.
pub(super) fn maps(sizes: Vec<usize>, nulls: Option<NullBuffer>, keys: ArrayRef, values: ArrayRef) -> Result<ArrayRef> {
    let field = |name, array: &ArrayRef, nullable| FieldRef::new(Field::new(name, array.data_type().clone(), nullable));
    let entries = StructArray::from(vec![(field("key", &keys, false), keys), (field("value", &values, true), values)]);
    let entry = Arc::new(Field::new("key_value", entries.data_type().clone(), false));
    Ok(Arc::new(MapArray::try_new(entry, OffsetBuffer::from_lengths(sizes), entries, nulls, false)?))
}
