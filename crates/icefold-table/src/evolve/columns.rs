//! Adds, drops, renames, widens and moves columns, at any depth.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use iceberg::TableUpdate;
use iceberg::spec::{ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type};
use icefold_base::{Result, bail, error, names};

use crate::layout::Layout;
use crate::schema::{ColumnPath, children};
use crate::{TableVersion, name_mapping};

/// What is done to the column at some path.
#[derive(Debug, Clone)]
pub enum ColumnChange {
    /// It is added as this field, whose ids are new.
    Add(NestedFieldRef, Option<Position>),
    /// It is dropped. With `true`, it need not exist.
    Drop(bool),
    /// It gets this name.
    Rename(String),
    /// It gets this type, which must hold every value of the old one.
    Widen(Type),
    /// It gets this comment.
    Comment(String),
    /// It moves among its siblings.
    Move(Position),
    /// It becomes required or optional.
    Require(bool),
    /// It becomes one of the identifier fields, or ceases to be.
    Identify(bool),
}

/// A place among siblings.
#[derive(Debug, Clone)]
pub enum Position {
    /// Before all.
    First,
    /// After the one with this name.
    After(String),
}

/// The updates that make `changes`, in order, along with the properties that name the columns.
pub fn change_columns(table: &TableVersion, changes: &[(Vec<String>, ColumnChange)]) -> Result<Vec<TableUpdate>> {
    let current = table.schema();
    let (mut fields, mut identifiers) = (table.fields().to_vec(), BTreeSet::from_iter(current.identifier_field_ids()));
    // Setting the identifier fields replaces them.
    if changes.iter().any(|change| matches!(change.1, ColumnChange::Identify(true))) {
        identifiers.clear();
    }
    for (path, change) in changes {
        let edited = match change {
            ColumnChange::Identify(true) => ColumnPath::by_name(&fields, path).map(|c| identifiers.extend([c.id])),
            ColumnChange::Identify(false) => {
                ColumnPath::by_name(&fields, path).map(|c| identifiers.retain(|id| *id != c.id))
            }
            _ => edit(&mut fields, true, path, change),
        };
        edited.map_err(|cause| cause.context(format_args!("column {}", path.join("."))))?;
    }
    let schema = Schema::builder().with_fields(fields.clone()).build()?;
    check_still_there(table, &schema, &identifiers)?;
    // Java checks every spec, the old ones too, whenever it loads a table.
    for field in table.specs().flat_map(|spec| &spec.fields) {
        let id = schema.field_id_by_name(&field.name);
        if id.is_some_and(|id| id != field.source_id) && id != current.field_id_by_name(&field.name) {
            bail!(
                Invalid,
                "a column cannot be called {}, as a partition field of table {} is or was",
                field.name,
                table.name()
            );
        }
    }
    let schema = schema.into_builder().with_identifier_field_ids(identifiers.iter().copied()).build()?;
    if schema.as_struct() == current.as_struct() && identifiers == current.identifier_field_ids().collect() {
        return Ok(Vec::new());
    }

    let (mut removals, mut updates) = (Vec::new(), HashMap::new());
    for (key, value) in table.metadata().properties().iter().filter(|pair| pair.0.starts_with("write.")) {
        let Some((setting, column)) = key.split_once(".column.") else { continue };
        let Some(name) = current.field_id_by_name(column).map(|id| schema.name_by_field_id(id)) else { continue };
        if name != Some(column) {
            removals.push(key.clone());
            updates.extend(name.map(|name| (format!("{setting}.column.{name}"), value.clone())));
        }
    }
    updates.extend(name_mapping::extended(table, &fields)?);
    Ok(vec![
        TableUpdate::AddSchema { schema },
        TableUpdate::SetCurrentSchema { schema_id: -1 },
        TableUpdate::RemoveProperties { removals },
        TableUpdate::SetProperties { updates },
    ])
}

/// Refuses to drop a column that the table is organised by.
fn check_still_there(table: &TableVersion, schema: &Schema, identifiers: &BTreeSet<i32>) -> Result<()> {
    let metadata = table.metadata();
    let keys = match Layout::of_table(table) {
        Ok(Layout::Curve(_, keys)) => keys.iter().map(|key| key.id).collect(),
        _ => Vec::new(),
    };
    let uses: [(Vec<i32>, &str); 4] = [
        (metadata.default_partition_spec().fields().iter().map(|f| f.source_id).collect(), "the partitioning"),
        (metadata.default_sort_order().fields.iter().map(|f| f.source_id).collect(), "the write order"),
        (keys, "the CLUSTER BY keys"),
        (identifiers.iter().copied().collect(), "the identifier fields"),
    ];
    for (ids, place) in uses {
        let dropped = ids.into_iter().filter(|&id| schema.field_by_id(id).is_none());
        if let Some(name) = dropped.filter_map(|id| metadata.current_schema().name_by_field_id(id)).next() {
            bail!(Invalid, "column {name} cannot be dropped while it is part of {place} of table {}", table.name());
        }
    }
    Ok(())
}

fn place_of(name: &str, siblings: &[NestedFieldRef]) -> Result<Option<usize>> {
    Ok(names::find(name, siblings.iter().enumerate(), |field| &field.1.name)?.map(|field| field.0))
}

fn existing(name: &str, siblings: &[NestedFieldRef]) -> Result<usize> {
    let hint = || names::suggestion(name, siblings.iter().map(|field| &field.name));
    place_of(name, siblings)?.ok_or_else(|| error!(NotFound, "there is no {name}{}", hint()))
}

/// Makes `change` at `path` below `siblings`, which are the fields of a struct or else of a list or map.
fn edit(siblings: &mut Vec<NestedFieldRef>, is_struct: bool, path: &[String], change: &ColumnChange) -> Result<()> {
    let (place, rest) = match path {
        // The word `element` or `value` may be left out.
        [name, ..] if !is_struct && place_of(name, siblings)?.is_none() => (siblings.len() - 1, path),
        [name, rest @ ..] if !rest.is_empty() => (existing(name, siblings)?, rest),
        [name, ..] if is_struct || siblings.len() == 1 || place_of(name, siblings)? == Some(1) => {
            return edit_here(siblings, is_struct, name, change);
        }
        _ => bail!(Invalid, "the keys of a map cannot change"),
    };
    if !is_struct && place + 1 < siblings.len() {
        bail!(Invalid, "the keys of a map cannot change");
    }
    let field = Arc::make_mut(&mut siblings[place]);
    let mut inner = children(&field.field_type);
    if inner.is_empty() {
        bail!(Invalid, "{} is no struct, and so has no fields", field.name);
    }
    edit(&mut inner, field.field_type.is_struct(), rest, change)?;
    *field.field_type = match (&*field.field_type, &inner[..]) {
        (Type::List(_), [element]) => ListType::new(element.clone()).into(),
        (Type::Map(_), [key, value]) => MapType::new(key.clone(), value.clone()).into(),
        _ => StructType::new(inner).into(),
    };
    Ok(())
}

fn edit_here(siblings: &mut Vec<NestedFieldRef>, is_struct: bool, name: &str, change: &ColumnChange) -> Result<()> {
    use ColumnChange::*;
    if !is_struct && matches!(change, Add(..) | Drop(_) | Rename(_) | Move(_)) {
        bail!(Invalid, "only a field of a struct can be added, dropped, renamed or moved");
    }
    let check_free = |name: &str, own: Option<usize>| {
        let mut others = siblings.iter().enumerate().filter(|field| Some(field.0) != own);
        match others.find(|field| field.1.name.to_lowercase() == name.to_lowercase()) {
            Some((_, taken)) => bail!(AlreadyExists, "there is a column {} already", taken.name),
            None => Ok::<_, icefold_base::Error>(()),
        }
    };
    let (field, position) = match change {
        Add(field, _) if field.required => {
            bail!(Invalid, "a new column cannot be NOT NULL, since old rows have no value for it")
        }
        Add(field, position) => {
            check_free(name, None)?;
            (field.clone(), position.as_ref())
        }
        Drop(true) if place_of(name, siblings)?.is_none() => return Ok(()),
        Drop(_) => {
            siblings.remove(existing(name, siblings)?);
            return if siblings.is_empty() {
                bail!(Invalid, "the last column or field cannot be dropped")
            } else {
                Ok(())
            };
        }
        Move(position) => (siblings.remove(existing(name, siblings)?), Some(position)),
        _ => {
            let place = existing(name, siblings)?;
            if let Rename(new) = change {
                check_free(new, Some(place))?;
            }
            return alter(Arc::make_mut(&mut siblings[place]), change);
        }
    };
    let place = match position {
        None => siblings.len(),
        Some(Position::First) => 0,
        Some(Position::After(other)) => existing(other, siblings)? + 1,
    };
    siblings.insert(place, field);
    Ok(())
}

fn alter(field: &mut NestedField, change: &ColumnChange) -> Result<()> {
    match change {
        ColumnChange::Rename(name) => field.name = name.clone(),
        ColumnChange::Comment(text) => field.doc = Some(text.clone()),
        ColumnChange::Require(true) if !field.required => {
            bail!(Invalid, "a column that may hold nulls cannot become NOT NULL")
        }
        ColumnChange::Require(required) => field.required = *required,
        ColumnChange::Widen(new) => {
            if !can_widen(&field.field_type, new) {
                bail!(
                    Invalid,
                    "{} cannot become {new}; int widens to bigint, float to double, and a decimal to more digits",
                    field.field_type
                );
            }
            for default in [&mut field.initial_default, &mut field.write_default].into_iter().flatten() {
                let json = default.clone().try_into_json(&field.field_type)?;
                *default = iceberg::spec::Literal::try_from_json(json, new)?.unwrap_or_else(|| default.clone());
            }
            *field.field_type = new.clone();
        }
        _ => {}
    }
    Ok(())
}

/// Whether files with values of the primitive type `old` can be read as `new`.
pub(super) fn can_widen(old: &Type, new: &Type) -> bool {
    use PrimitiveType::{Decimal, Double, Float, Int, Long};
    match (old.as_primitive_type(), new.as_primitive_type()) {
        (Some(Int), Some(Long)) | (Some(Float), Some(Double)) => true,
        (Some(Decimal { precision, scale }), Some(Decimal { precision: more, scale: same })) => {
            precision <= more && scale == same
        }
        (old, new) => old.is_some() && old == new,
    }
}
