//! The way from a row to one primitive value in it.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::buffer::NullBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::row::{RowConverter, Rows, SortField};
use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, StructType, Type};
use icefold_base::{Result, bail, error, names};

/// A primitive column, or a primitive field reached through structs alone.
#[derive(Debug, Clone, PartialEq)]
pub struct ColumnPath {
    /// Each field on the way, with its place among its siblings. The last is the primitive.
    steps: Vec<(usize, NestedFieldRef)>,
    /// The primitive's field id.
    pub id: i32,
    /// The primitive's type.
    pub kind: PrimitiveType,
}

impl ColumnPath {
    /// Every such path among `fields`, in schema order.
    pub fn all(fields: &[NestedFieldRef]) -> Vec<Self> {
        let mut paths = Vec::new();
        for (place, field) in fields.iter().enumerate() {
            let mut below = match &*field.field_type {
                Type::Primitive(kind) => vec![Self { steps: Vec::new(), id: field.id, kind: kind.clone() }],
                Type::Struct(inner) => Self::all(inner.fields()),
                _ => Vec::new(),
            };
            below.iter_mut().for_each(|path| path.steps.insert(0, (place, field.clone())));
            paths.append(&mut below);
        }
        paths
    }

    /// The path to the field with this id.
    pub fn by_id(fields: &[NestedFieldRef], id: i32) -> Option<Self> {
        fields.iter().enumerate().find_map(|(place, field)| {
            let mut path = match &*field.field_type {
                Type::Primitive(kind) if field.id == id => Self { steps: Vec::new(), id, kind: kind.clone() },
                Type::Struct(inner) => Self::by_id(inner.fields(), id)?,
                _ => return None,
            };
            path.steps.insert(0, (place, field.clone()));
            Some(path)
        })
    }

    /// The path with these names, whatever their case.
    pub fn by_name(fields: &[NestedFieldRef], parts: &[impl AsRef<str>]) -> Result<Self> {
        let written = || parts.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(".");
        let missing = || {
            let known = Self::all(fields).into_iter().map(|path| path.to_string());
            error!(NotFound, "there is no column {}{}", written(), names::suggestion(&written(), known))
        };
        let (mut siblings, mut found) = (fields, None);
        for part in parts {
            let field = names::find(part.as_ref(), siblings, |field| &field.name)?.ok_or_else(missing)?;
            siblings = if let Type::Struct(inner) = &*field.field_type { inner.fields() } else { &[] };
            found = Some(field);
        }
        let field = found.ok_or_else(missing)?;
        Self::by_id(fields, field.id).ok_or_else(|| {
            let kind = match &*field.field_type {
                Type::Struct(_) => "struct",
                Type::List(_) => "list",
                Type::Map(_) => "map",
                _ => "variant",
            };
            error!(Invalid, "column {} is a {kind}; name a column or struct field of a primitive type", written())
        })
    }

    /// The names on the way, outermost first.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().map(|step| step.1.name.as_str())
    }

    /// The place of the outermost field among the columns.
    pub fn column(&self) -> usize {
        self.steps[0].0
    }

    /// The values, from the columns of a batch. They are null wherever an enclosing struct is.
    pub fn values(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        descend(&columns[self.column()], self.steps[1..].iter().map(|step| step.0))
    }

    /// Whether no row can be null here.
    pub fn is_required(&self) -> bool {
        self.steps.iter().all(|(_, field)| field.required)
    }

    /// A column that holds nothing but this field, and from which [`Self::values_alone`] takes it.
    pub fn alone(&self) -> NestedFieldRef {
        let leaf = self.steps[self.steps.len() - 1].1.clone();
        self.steps.iter().rev().skip(1).fold(leaf, |child, (_, parent)| {
            // An enclosing struct's default has the layout of the whole struct, so it must not come along.
            let kind = StructType::new(vec![child]).into();
            Arc::new(NestedField::new(parent.id, &parent.name, kind, parent.required))
        })
    }

    /// The values of a column read as [`Self::alone`].
    pub fn values_alone(&self, column: &ArrayRef) -> Result<ArrayRef> {
        descend(column, self.steps[1..].iter().map(|_| 0))
    }
}

impl fmt::Display for ColumnPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names().collect::<Vec<_>>().join("."))
    }
}

fn descend(column: &ArrayRef, places: impl Iterator<Item = usize>) -> Result<ArrayRef> {
    let mut array = column.clone();
    for place in places {
        let Some(parent) = array.as_struct_opt() else { bail!(Internal, "{} is no struct", array.data_type()) };
        array = with_nulls_of(parent.column(place), parent.nulls())?;
    }
    Ok(array)
}

/// `array`, null also wherever `nulls` says so.
pub fn with_nulls_of(array: &ArrayRef, nulls: Option<&NullBuffer>) -> Result<ArrayRef> {
    let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) else { return Ok(array.clone()) };
    if array.nulls().is_some_and(|own| own.contains(nulls)) {
        return Ok(array.clone());
    }
    let nulls = NullBuffer::union(array.nulls(), Some(nulls));
    Ok(make_array(array.to_data().into_builder().nulls(nulls).build()?))
}

/// The plain values of a dictionary, or else the array itself.
pub fn flatten(array: &ArrayRef) -> Result<ArrayRef> {
    match array.as_any_dictionary_opt() {
        Some(dictionary) => Ok(arrow::compute::take(dictionary.values(), dictionary.keys(), None)?),
        None => Ok(array.clone()),
    }
}

/// `array` with the sign of every NaN cleared. Arrow orders a negative NaN first, where Iceberg has only one, last.
pub fn with_one_nan(array: ArrayRef) -> ArrayRef {
    macro_rules! canonical {
        ($type:ty, $nan:expr) => {{
            let floats = array.as_primitive::<$type>();
            if !floats.values().iter().fold(false, |found, value| found | value.is_nan()) {
                return array;
            }
            Arc::new(floats.unary::<_, $type>(|value| if value.is_nan() { $nan } else { value }))
        }};
    }
    match array.data_type() {
        DataType::Float32 => canonical!(Float32Type, f32::NAN),
        DataType::Float64 => canonical!(Float64Type, f64::NAN),
        _ => array,
    }
}

/// Each row of `keys` as bytes that compare as the keys do.
pub fn comparable_rows(keys: &[ArrayRef], options: impl Fn(usize) -> SortOptions) -> Result<Rows> {
    let keys = keys.iter().map(|key| Ok(with_one_nan(flatten(key)?))).collect::<Result<Vec<_>>>()?;
    let fields =
        keys.iter().enumerate().map(|(at, key)| SortField::new_with_options(key.data_type().clone(), options(at)));
    Ok(RowConverter::new(fields.collect())?.convert_columns(&keys)?)
}
