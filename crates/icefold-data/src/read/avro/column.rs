//! Gathers the values of one Avro field, row by row, into an Arrow array.

use std::mem::take;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, FieldRef};
use icefold_base::Result;
use icefold_table::avro::{Decoder, Schema, damaged};
use icefold_table::value::{relabel, signed_big_endian};

pub(super) struct Column {
    kind: DataType,
    is_valid: Vec<bool>,
    /// For each row: a number's bits, or where its bytes or items end.
    numbers: Vec<i64>,
    bytes: Vec<u8>,
    /// A struct's fields, or else the items of a list or map.
    children: Vec<Column>,
}

impl Column {
    pub(super) fn new(field: &FieldRef) -> Self {
        let children = match field.data_type() {
            DataType::Struct(fields) => fields.iter().map(Self::new).collect(),
            DataType::List(item) | DataType::Map(item, _) => vec![Self::new(item)],
            _ => Vec::new(),
        };
        Self { kind: field.data_type().clone(), is_valid: Vec::new(), numbers: Vec::new(), bytes: Vec::new(), children }
    }

    /// Reads the value that comes next. `None` if the bytes do not fit the schema.
    pub(super) fn push(&mut self, decoder: &mut Decoder<'_>, schema: &Schema) -> Option<()> {
        let number = match decoder.branch(schema)? {
            Schema::Null => {
                self.push_null();
                return Some(());
            }
            Schema::Boolean => decoder.fixed(1)?[0].into(),
            Schema::Long => decoder.long()?,
            Schema::Float => i32::from_le_bytes(decoder.fixed(4)?.try_into().ok()?).into(),
            Schema::Double => i64::from_le_bytes(decoder.fixed(8)?.try_into().ok()?),
            Schema::Bytes => self.append(decoder.bytes()?),
            Schema::Fixed(length) => self.append(decoder.fixed(*length)?),
            Schema::Array(items) => self.push_items(decoder, |item, decoder| item.push(decoder, items))?,
            Schema::Map(values) => self.push_items(decoder, |entry, decoder| {
                entry.is_valid.push(true);
                let mut parts = entry.children.iter_mut().zip([&Schema::Bytes, values]);
                parts.try_for_each(|(part, schema)| part.push(decoder, schema))
            })?,
            Schema::Record(fields) => {
                self.children
                    .iter_mut()
                    .zip(fields.iter())
                    .try_for_each(|(own, field)| own.push(decoder, &field.schema))?;
                0
            }
            Schema::Union(_) => return None,
        };
        self.numbers.push(number);
        self.is_valid.push(true);
        Some(())
    }

    fn append(&mut self, bytes: &[u8]) -> i64 {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() as i64
    }

    fn push_items(
        &mut self,
        decoder: &mut Decoder<'_>,
        push: impl Fn(&mut Self, &mut Decoder<'_>) -> Option<()>,
    ) -> Option<i64> {
        let items = self.children.first_mut()?;
        decoder.blocks(|decoder| push(items, decoder))?;
        Some(items.is_valid.len() as i64)
    }

    fn push_null(&mut self) {
        self.numbers.push(self.numbers.last().copied().unwrap_or(0));
        self.is_valid.push(false);
        if matches!(self.kind, DataType::Struct(_)) {
            self.children.iter_mut().for_each(Self::push_null);
        }
    }

    /// Takes the values so far.
    pub(super) fn finish(&mut self) -> Result<ArrayRef> {
        let (numbers, bytes, is_valid) = (take(&mut self.numbers), take(&mut self.bytes), take(&mut self.is_valid));
        let (rows, nulls) = (is_valid.len(), Some(NullBuffer::from(is_valid)).filter(|own| own.null_count() > 0));
        let mut children = self.children.iter_mut().map(Self::finish).collect::<Result<Vec<_>>>()?;
        let offsets = || {
            let ends = [0].iter().chain(&numbers).map(|&end| i32::try_from(end).map_err(|_| damaged()));
            ends.collect::<Result<Vec<_>>>().map(|ends| OffsetBuffer::new(ends.into()))
        };
        Ok(match &self.kind {
            DataType::Null => new_null_array(&self.kind, rows),
            DataType::Boolean => Arc::new(BooleanArray::new(numbers.iter().map(|&own| own != 0).collect(), nulls)),
            DataType::Float32 => {
                Arc::new(Float32Array::new(numbers.iter().map(|&bits| f32::from_bits(bits as u32)).collect(), nulls))
            }
            DataType::Float64 => {
                Arc::new(Float64Array::new(numbers.iter().map(|&bits| f64::from_bits(bits as u64)).collect(), nulls))
            }
            DataType::Utf8 => Arc::new(StringArray::try_new(offsets()?, bytes.into(), nulls)?),
            DataType::Binary => Arc::new(BinaryArray::try_new(offsets()?, bytes.into(), nulls)?),
            DataType::Decimal128(..) => {
                let stored = BinaryArray::try_new(offsets()?, bytes.into(), nulls)?;
                let digits =
                    stored.iter().map(|own| own.map(|own| signed_big_endian(own).ok_or_else(damaged)).transpose());
                Arc::new(digits.collect::<Result<Decimal128Array>>()?.with_data_type(self.kind.clone()))
            }
            DataType::Struct(fields) => {
                Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, rows)?)
            }
            DataType::List(item) => Arc::new(ListArray::try_new(item.clone(), offsets()?, children.remove(0), nulls)?),
            DataType::Map(entry, _) => {
                Arc::new(MapArray::try_new(entry.clone(), offsets()?, children[0].as_struct().clone(), nulls, false)?)
            }
            whole => {
                let width = if whole.primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 };
                let strict = CastOptions { safe: false, ..CastOptions::default() };
                relabel(&cast_with_options(&Int64Array::new(numbers.into(), nulls), &width, &strict)?, whole)?
            }
        })
    }
}
