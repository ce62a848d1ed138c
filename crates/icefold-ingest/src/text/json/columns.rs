//! Makes Arrow columns of JSON values.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Fields};
use iceberg::spec::{NestedField, NestedFieldRef, Type};
use icefold_base::names;
use icefold_table::Value;
use icefold_table::schema::shape::same_name;
use serde_json::value::RawValue;

use super::lines::{Object, parse};
use super::scalar::{self, Encoding};
use crate::text::shown;

/// The row that is wrong, and why.
pub(crate) type Wrong = (usize, String);

/// How a value and its parts are encoded, as far as is known.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Hint {
    pub(crate) encoding: Option<Encoding>,
    /// A struct's fields, or else `element`, or `key` and `value`.
    pub(crate) parts: Vec<(String, Hint)>,
}

impl Hint {
    pub(crate) fn of(&self, name: &str) -> &Self {
        static NONE: Hint = Hint { encoding: None, parts: Vec::new() };
        self.parts.iter().find(|part| same_name(&part.0, name)).map_or(&NONE, |part| &part.1)
    }
}

/// The fields of a row or of a struct.
pub(crate) struct Columns<'a> {
    pub(crate) fields: &'a [NestedFieldRef],
    pub(crate) types: &'a Fields,
    /// Whether a key that is no field may be passed over.
    pub(crate) ignores: fn(&str) -> bool,
}

/// The outer `None` is for a value whose struct is null, and that need not be there even if it is required.
type Cell<'a> = Option<Option<&'a RawValue>>;

impl Columns<'_> {
    pub(crate) fn build(&self, rows: &[Option<Object<'_>>], hint: &Hint) -> Result<Vec<ArrayRef>, Wrong> {
        let empty = Vec::from_iter(rows.iter().map(|row| row.as_ref().map(|_| None)));
        let mut cells: Vec<Vec<Cell>> = vec![empty; self.fields.len()];
        // Nearly always a key is where it was in the row before.
        let mut known: Vec<(&str, Option<usize>)> = Vec::new();
        for (row, object) in rows.iter().enumerate() {
            for (at, (key, value)) in object.iter().flat_map(|object| &object.0).enumerate() {
                if known.get(at).is_none_or(|known| known.0 != key) {
                    known.truncate(at);
                    known.push((key, self.place_of(key).map_err(|cause| (row, cause))?));
                }
                if let Some(place) = known[at].1
                    && cells[place][row].replace(Some(*value)).flatten().is_some()
                {
                    return Err((row, format!("it has {} twice", shown(key))));
                }
            }
        }
        let each = self.fields.iter().zip(self.types).zip(cells);
        each.map(|((field, arrow), cells)| column(field, arrow.data_type(), cells, hint.of(&field.name))).collect()
    }

    fn place_of(&self, key: &str) -> Result<Option<usize>, String> {
        let exact = self.fields.iter().position(|field| field.name == key);
        match exact.or_else(|| self.fields.iter().position(|field| same_name(&field.name, key))) {
            None if !(self.ignores)(key) => {
                let hint = names::suggestion(key, self.fields.iter().map(|field| &field.name));
                Err(format!("there is no column for {}, whose values would be lost; add one{hint}", shown(key)))
            }
            place => Ok(place),
        }
    }
}

fn column(field: &NestedField, data_type: &DataType, cells: Vec<Cell<'_>>, hint: &Hint) -> Result<ArrayRef, Wrong> {
    let name = &field.name;
    let values = Vec::from_iter(cells.iter().map(|cell| cell.flatten().filter(|value| value.get() != "null")));
    if let Some(row) = (0..cells.len()).find(|&row| field.required && cells[row].is_some() && values[row].is_none()) {
        return Err((row, format!("{name} is null or missing, and must have a value")));
    }
    let wrong = |row: usize, cause: &str| {
        (
            row,
            format!(
                "{} in column {name} {cause}",
                shown(values[row].map_or("", |value| value.get().trim_matches('"')))
            ),
        )
    };
    let nulls = || Some(NullBuffer::from_iter(values.iter().map(Option::is_some)));
    let internal = |cause: &dyn std::fmt::Display| (0, format!("column {name} cannot be made: {cause}"));
    let inner = |field: &NestedField, data_type: &DataType, items: Vec<Cell<'_>>, offsets: &OffsetBuffer<i32>| {
        let row_of = |item: usize| offsets.partition_point(|&start| start as usize <= item).saturating_sub(1);
        column(field, data_type, items, hint.of(&field.name))
            .map_err(|(item, cause)| (row_of(item), format!("in {name}: {cause}")))
    };
    let array: Result<ArrayRef, _> = match (&*field.field_type, data_type) {
        (Type::Primitive(kind), _) => {
            let zone = if let DataType::Timestamp(_, zone) = data_type { zone.as_deref() } else { None };
            let decode = |(row, value): (usize, &Option<&RawValue>)| {
                value
                    .map(|value| scalar::decode(value.get(), kind, hint.encoding, zone))
                    .transpose()
                    .map_err(|cause| wrong(row, &cause))
            };
            let decoded = values.iter().enumerate().map(decode).collect::<Result<Vec<_>, _>>()?;
            return Value::to_array(&decoded, data_type).map_err(|cause| internal(&cause));
        }
        (Type::Struct(own), DataType::Struct(types)) => {
            let objects = parse_each::<Object>(&values).map_err(|row| wrong(row, "is no object"))?;
            let columns = Columns { fields: own.fields(), types, ignores: |_| false }.build(&objects, hint)?;
            StructArray::try_new(types.clone(), columns, nulls()).map(|array| Arc::new(array) as _)
        }
        (Type::List(list), DataType::List(element)) => {
            let lists = parse_each::<Vec<&RawValue>>(&values).map_err(|row| wrong(row, "is no array"))?;
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
            let items = lists.into_iter().flatten().flatten().map(|item| Some(Some(item))).collect();
            let items = inner(&list.element_field, element.data_type(), items, &offsets)?;
            ListArray::try_new(element.clone(), offsets, items, nulls()).map(|array| Arc::new(array) as _)
        }
        (Type::Map(map), DataType::Map(entry, _)) => {
            let DataType::Struct(types) = entry.data_type() else { return Err(internal(&"a map has no entries")) };
            let entries = |(row, value): (usize, &Option<_>)| {
                value.map_or(Some(Vec::new()), entries_of).ok_or_else(|| wrong(row, "is no map"))
            };
            let maps = values.iter().enumerate().map(entries).collect::<Result<Vec<_>, _>>()?;
            let (offsets, all) = (OffsetBuffer::from_lengths(maps.iter().map(Vec::len)), maps.iter().flatten());
            let keys = inner(
                &map.key_field,
                types[0].data_type(),
                all.clone().map(|own| Some(Some(&*own.0))).collect(),
                &offsets,
            )?;
            let items =
                inner(&map.value_field, types[1].data_type(), all.map(|own| Some(Some(own.1))).collect(), &offsets)?;
            StructArray::try_new(types.clone(), vec![keys, items], None)
                .and_then(|entries| MapArray::try_new(entry.clone(), offsets, entries, nulls(), false))
                .map(|array| Arc::new(array) as _)
        }
        (other, _) => return Err(internal(&format!("it is a {other}"))),
    };
    array.map_err(|cause| internal(&cause))
}

/// The error is the first row that is no `T`.
fn parse_each<'a, T: serde::Deserialize<'a>>(values: &[Option<&'a RawValue>]) -> Result<Vec<Option<T>>, usize> {
    let each = |(row, value): (usize, &Option<&'a RawValue>)| {
        value.map(|value| parse(value.get())).transpose().map_err(|_| row)
    };
    values.iter().enumerate().map(each).collect()
}

/// From an object, or from an array of pairs, which is how Kafka Connect writes keys that are no strings.
fn entries_of(map: &RawValue) -> Option<Vec<(Cow<'_, RawValue>, &RawValue)>> {
    if let Ok(pairs) = parse::<Vec<(&RawValue, &RawValue)>>(map.get()) {
        return Some(pairs.into_iter().map(|(key, value)| (Cow::Borrowed(key), value)).collect());
    }
    let entries = parse::<Object>(map.get()).ok()?.0.into_iter();
    entries.map(|(key, value)| Some((Cow::Owned(serde_json::value::to_raw_value(&key).ok()?), value))).collect()
}
