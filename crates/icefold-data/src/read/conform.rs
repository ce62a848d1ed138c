//! Makes a column as a file has it into the column as the table has it now.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use iceberg::spec::{Literal, NestedField, NestedFieldRef, Transform, Type};
use icefold_base::{Result, bail, error};
use icefold_table::Value;
use icefold_table::partition::{Partition, Spec};
use icefold_table::schema::{variant, with_nulls_of};
use icefold_table::value::relabel;

use super::calendar::Rebase;
use super::file_schema::FileField;

/// How to make one field's values.
#[derive(Debug)]
pub(super) enum Recipe {
    /// The file lacks the field. Holds one row.
    Constant(ArrayRef),
    /// From a Parquet column.
    Leaf(usize, DataType),
    /// From a Parquet column of dates or times in the old calendar.
    Rebased(usize, DataType, Rebase),
    /// From all that a variant is stored in.
    Variant,
    /// From a struct, list or map, part by part.
    Nested(DataType, Vec<Part>),
}

/// A recipe, with the place of its source among the source's siblings.
#[derive(Debug)]
pub(super) struct Part {
    pub(super) source: Option<usize>,
    pub(super) recipe: Recipe,
}

/// Works out the recipes for one file.
pub(super) struct Planner<'a> {
    pub(super) spec: &'a Spec,
    pub(super) partition: &'a Partition,
    pub(super) fills_in: bool,
    /// By Parquet column.
    pub(super) rebases: &'a [Option<Rebase>],
}

impl Planner<'_> {
    pub(super) fn part(&self, field: &NestedField, data_type: &DataType, siblings: &[FileField]) -> Result<Part> {
        match siblings.iter().position(|sibling| sibling.id == Some(field.id)) {
            Some(source) => {
                Ok(Part { source: Some(source), recipe: self.recipe(field, data_type, &siblings[source])? })
            }
            None => Ok(Part { source: None, recipe: Recipe::Constant(self.constant(field, data_type)?) }),
        }
    }

    fn recipe(&self, field: &NestedField, data_type: &DataType, source: &FileField) -> Result<Recipe> {
        let by_place = |fields: &[&NestedFieldRef], types: &[&DataType]| {
            let parts = fields.iter().zip(types).zip(&source.children).enumerate();
            let part = |(place, ((field, data_type), child)): (usize, ((&&NestedFieldRef, &&DataType), &FileField))| {
                Ok(Part { source: Some(place), recipe: self.recipe(field, data_type, child)? })
            };
            parts.map(part).collect::<Result<Vec<_>>>()
        };
        let parts = match (&*field.field_type, data_type, source.arrow.data_type()) {
            (_, _, DataType::Null) => return Ok(Recipe::Leaf(source.leaves.start, data_type.clone())),
            (Type::Primitive(_), _, stored) if is_readable_as(stored, data_type) => {
                let (leaf, data_type) = (source.leaves.start, data_type.clone());
                return Ok(match self.rebases[leaf] {
                    Some(rebase) => Recipe::Rebased(leaf, data_type, rebase),
                    None => Recipe::Leaf(leaf, data_type),
                });
            }
            (Type::Variant(_), _, DataType::Struct(_)) => return Ok(Recipe::Variant),
            (Type::Struct(inner), DataType::Struct(types), DataType::Struct(_)) => {
                let children = inner.fields().iter().zip(types);
                children
                    .map(|(child, arrow)| self.part(child, arrow.data_type(), &source.children))
                    .collect::<Result<_>>()?
            }
            (Type::List(list), DataType::List(element), DataType::List(_)) => {
                by_place(&[&list.element_field], &[element.data_type()])?
            }
            (Type::Map(map), DataType::Map(entry, _), DataType::Map(..)) => {
                let DataType::Struct(entry) = entry.data_type() else { bail!(Internal, "a map has no entries") };
                by_place(&[&map.key_field, &map.value_field], &[entry[0].data_type(), entry[1].data_type()])?
            }
            (kind, _, stored) => {
                bail!(Unsupported, "it stores column {} as {stored}, which cannot be read as {kind}", field.name)
            }
        };
        Ok(Recipe::Nested(data_type.clone(), parts))
    }

    /// An identity partition's value, else the initial default, else null.
    fn constant(&self, field: &NestedField, data_type: &DataType) -> Result<ArrayRef> {
        if !self.fills_in {
            bail!(Corrupt, "it lacks the column {}", field.name);
        }
        let mut partition = self.spec.fields.iter().zip(self.partition.values.iter());
        match partition.find(|(source, _)| source.source_id == field.id && source.transform == Transform::Identity) {
            Some((_, value)) => Value::to_array(std::slice::from_ref(value), data_type),
            None if field.required && field.initial_default.is_none() => {
                bail!(Corrupt, "it lacks the column {}, which is required and has no default", field.name)
            }
            None => default_values(field, data_type, |field| &field.initial_default),
        }
    }
}

/// One row that holds the default of `field` that `which` picks, or null if it has none.
pub fn default_values(
    field: &NestedField,
    data_type: &DataType,
    which: fn(&NestedField) -> &Option<Literal>,
) -> Result<ArrayRef> {
    match (which(field), &*field.field_type, data_type) {
        (None, ..) => Ok(new_null_array(data_type, 1)),
        (Some(Literal::Primitive(literal)), ..) => Value::to_array(&[Some(Value::from_literal(literal)?)], data_type),
        // A struct's default is the defaults of its fields.
        (Some(Literal::Struct(own)), Type::Struct(inner), DataType::Struct(types))
            if own.iter().all(|v| v.is_none()) =>
        {
            let children =
                inner.fields().iter().zip(types).map(|(child, arrow)| default_values(child, arrow.data_type(), which));
            Ok(Arc::new(StructArray::try_new(types.clone(), children.collect::<Result<_>>()?, None)?))
        }
        _ => bail!(Unsupported, "column {} has a nested default value, which is not supported", field.name),
    }
}

impl Recipe {
    /// Marks the leaves of `source` that must be read. A struct needs at least one, to know where it is null.
    pub(super) fn mark_leaves(&self, source: &FileField, wanted: &mut [Option<DataType>]) {
        match self {
            Self::Constant(_) => {}
            Self::Variant => mark_all(source, wanted),
            Self::Leaf(leaf, data_type) | Self::Rebased(leaf, data_type, _) => wanted[*leaf] = Some(data_type.clone()),
            Self::Nested(_, parts) if parts.iter().all(|part| part.source.is_none()) => mark_cheapest(source, wanted),
            Self::Nested(_, parts) => {
                for part in parts {
                    part.source.inspect(|&place| part.recipe.mark_leaves(&source.children[place], wanted));
                }
            }
        }
    }
}

fn mark_all(source: &FileField, wanted: &mut [Option<DataType>]) {
    if source.children.is_empty() {
        wanted[source.leaves.start] = Some(source.arrow.data_type().clone());
    }
    source.children.iter().for_each(|child| mark_all(child, wanted));
}

fn mark_cheapest(source: &FileField, wanted: &mut [Option<DataType>]) {
    match source.arrow.data_type() {
        _ if source.children.is_empty() => drop(wanted[source.leaves.start].get_or_insert(DataType::Null)),
        DataType::Struct(_) => mark_cheapest(&source.children[0], wanted),
        _ => source.children.iter().for_each(|child| mark_cheapest(child, wanted)),
    }
}

impl Part {
    /// Makes `rows` values. `read` has an array for each of `siblings` that has a `wanted` leaf.
    pub(super) fn make(
        &self,
        siblings: &[FileField],
        read: &[ArrayRef],
        wanted: &[Option<DataType>],
        rows: usize,
    ) -> Result<ArrayRef> {
        let (place, recipe) = match (self.source, &self.recipe) {
            (_, Recipe::Constant(value)) => return repeat(value, rows),
            (Some(place), recipe) => (place, recipe),
            (None, _) => bail!(Internal, "a column has no source"),
        };
        let is_read = |field: &&FileField| wanted[field.leaves.clone()].iter().any(Option::is_some);
        let array = &read[siblings[..place].iter().filter(is_read).count()];
        let children = &siblings[place].children;
        let make_all = |parts: &[Part], read: &[ArrayRef], rows| {
            parts.iter().map(|part| part.make(children, read, wanted, rows)).collect::<Result<Vec<_>>>()
        };
        Ok(match recipe {
            Recipe::Leaf(_, data_type) => convert(array, data_type)?,
            Recipe::Rebased(_, data_type, rebase) => rebase.apply(&convert(array, data_type)?)?,
            Recipe::Variant => variant::from_stored(array)?,
            Recipe::Nested(DataType::Struct(fields), parts) => {
                let columns = make_all(parts, array.as_struct().columns(), rows)?;
                // DataFusion reads a field without looking at its struct's nulls.
                let columns =
                    columns.iter().map(|column| with_nulls_of(column, array.nulls())).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new(fields.clone(), columns, array.nulls().cloned())?)
            }
            Recipe::Nested(DataType::List(element), parts) => {
                let list = array.as_list::<i32>();
                let values = make_all(parts, std::slice::from_ref(list.values()), list.values().len())?.swap_remove(0);
                Arc::new(ListArray::try_new(element.clone(), list.offsets().clone(), values, list.nulls().cloned())?)
            }
            Recipe::Nested(DataType::Map(entry, _), parts) => {
                let (map, DataType::Struct(fields)) = (array.as_map(), entry.data_type()) else {
                    bail!(Internal, "a map has no entries")
                };
                let entries = StructArray::try_new(
                    fields.clone(),
                    make_all(parts, map.entries().columns(), map.entries().len())?,
                    None,
                )?;
                Arc::new(MapArray::try_new(entry.clone(), map.offsets().clone(), entries, map.nulls().cloned(), false)?)
            }
            other => bail!(Internal, "cannot follow the recipe {other:?}"),
        })
    }
}

fn repeat(value: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    if value.is_null(0) {
        return Ok(new_null_array(value.data_type(), rows));
    }
    Ok(take(value, &UInt32Array::from(vec![0; rows]), None)?)
}

fn is_readable_as(stored: &DataType, wanted: &DataType) -> bool {
    use DataType::*;
    match (stored, wanted) {
        (Null, _) | (Float16 | Float32, Float32 | Float64) | (Date32 | Timestamp(..), Timestamp(..)) => true,
        (Time32(_) | Time64(_), Time64(_)) | (Utf8 | Binary, Utf8 | Utf8View) => true,
        (Utf8 | Binary | FixedSizeBinary(_), Binary | BinaryView) | (Binary, FixedSizeBinary(_)) => true,
        (UInt64, Decimal128(20.., 0)) | (Int32, Date32) | (Int64, Time64(_) | Timestamp(..)) => true,
        (Decimal128(_, stored) | Decimal256(_, stored), Decimal128(_, wanted)) => stored == wanted,
        (_, Int32 | Int64) => stored.is_integer(),
        _ => stored == wanted,
    }
}

/// The same values in a type that [`is_readable_as`] allows. One that does not fit is an error, never a null.
pub(super) fn convert(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let per_day = |data_type: &DataType| match data_type {
        DataType::Date32 => Some(1),
        DataType::Time32(unit) | DataType::Time64(unit) | DataType::Timestamp(unit, _) => Some(match unit {
            TimeUnit::Second => 86_400,
            TimeUnit::Millisecond => 86_400_000,
            TimeUnit::Microsecond => 86_400_000_000,
            TimeUnit::Nanosecond => 86_400_000_000_000i64,
        }),
        _ => None,
    };
    // Times are rescaled by hand, since a cast would move them between zones and overflow silently.
    match (per_day(array.data_type()), per_day(wanted)) {
        _ if array.data_type() == wanted => Ok(array.clone()),
        (Some(from), Some(to)) if from != to => {
            let narrow = array.data_type().primitive_width() == Some(4);
            let numbers = relabel(array, if narrow { &DataType::Int32 } else { &DataType::Int64 })?;
            let numbers = cast_with_options(&numbers, &DataType::Int64, &strict)?;
            let rescale = |time: i64| match to / from {
                0 => (time % (from / to) == 0).then(|| time / (from / to)),
                factor => time.checked_mul(factor),
            };
            let rescaled = numbers.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(|time| {
                rescale(time)
                    .ok_or_else(|| error!(Unsupported, "the {} {time} would change as a {wanted}", array.data_type()))
            })?;
            relabel(&(Arc::new(rescaled) as ArrayRef), wanted)
        }
        (_, Some(_)) if *array.data_type() != DataType::Null => relabel(array, wanted),
        _ => Ok(cast_with_options(array, wanted, &strict)?),
    }
}
