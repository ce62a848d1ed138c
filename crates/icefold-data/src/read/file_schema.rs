//! The columns that a file has, with their field ids.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use iceberg::spec::{MappedField, NameMapping};
use icefold_base::{Result, bail};
use icefold_table::TableVersion;
use parquet::arrow::{PARQUET_FIELD_ID_META_KEY, parquet_to_arrow_schema};
use parquet::schema::types::SchemaDescriptor;

/// A field of a file.
#[derive(Debug)]
pub struct FileField {
    /// Its field id, from the file or from the name mapping.
    pub id: Option<i32>,
    /// As a name mapping has it.
    pub name: String,
    /// As the parquet crate would read it.
    pub arrow: FieldRef,
    /// Its Parquet columns.
    pub leaves: Range<usize>,
    /// A struct's fields, a list's element, or a map's key and value.
    pub children: Vec<FileField>,
}

/// The top-level fields. A file without field ids gets them from `mapping`.
pub fn fields(schema: &SchemaDescriptor, mapping: Option<&NameMapping>) -> Result<Vec<FileField>> {
    of_parquet(schema, mapping, false)
}

/// The top-level fields, with ids from `mapping` even if the file has its own.
pub fn by_name(schema: &SchemaDescriptor, mapping: &NameMapping) -> Result<Vec<FileField>> {
    of_parquet(schema, Some(mapping), true)
}

fn of_parquet(schema: &SchemaDescriptor, mapping: Option<&NameMapping>, is_by_name: bool) -> Result<Vec<FileField>> {
    let fields = of_arrow(parquet_to_arrow_schema(schema, None)?.fields(), mapping, is_by_name)?;
    if fields.last().map_or(0, |last| last.leaves.end) != schema.num_columns() {
        bail!(Unsupported, "its schema has a shape that is not supported");
    }
    Ok(fields)
}

pub(super) fn of_arrow(fields: &Fields, mapping: Option<&NameMapping>, is_by_name: bool) -> Result<Vec<FileField>> {
    let mapped = match mapping {
        _ if has_ids(fields) && !is_by_name => None,
        Some(mapping) => Some(Vec::from_iter(mapping.fields())),
        None => bail!(
            Unsupported,
            "it has no field ids and the table has no schema.name-mapping.default, so its columns cannot be told apart"
        ),
    };
    let mut next_leaf = 0;
    Ok(fields.iter().map(|field| describe(field, field.name(), mapped.as_deref(), &mut next_leaf)).collect())
}

pub(super) fn has_ids(fields: &Fields) -> bool {
    fields.iter().any(|field| field.metadata().contains_key(PARQUET_FIELD_ID_META_KEY))
}

/// `field` with its id where the parquet crate puts it.
pub(super) fn with_id(field: Field, id: Option<i64>) -> Field {
    field.with_metadata(id.map(|id| (PARQUET_FIELD_ID_META_KEY.into(), id.to_string())).into_iter().collect())
}

fn describe(arrow: &FieldRef, name: &str, siblings: Option<&[&MappedField]>, next_leaf: &mut usize) -> FileField {
    let mapped =
        siblings.and_then(|siblings| siblings.iter().find(|field| field.names().iter().any(|known| known == name)));
    let id = match siblings {
        Some(_) => mapped.and_then(|field| field.field_id()),
        None => arrow.metadata().get(PARQUET_FIELD_ID_META_KEY).and_then(|id| id.parse().ok()),
    };
    let below: Vec<&MappedField> = mapped.iter().flat_map(|field| field.fields()).map(Arc::as_ref).collect();
    // A mapping has these names for the parts of lists and maps, whatever the file calls them.
    let named: Vec<(&FieldRef, &str)> = match arrow.data_type() {
        DataType::Struct(children) => children.iter().map(|child| (child, child.name().as_str())).collect(),
        DataType::List(element) => vec![(element, "element")],
        DataType::Map(entry, _) => match entry.data_type() {
            DataType::Struct(entry) => entry.iter().zip(["key", "value"]).collect(),
            _ => Vec::new(),
        },
        _ => Vec::new(),
    };
    let first_leaf = *next_leaf;
    *next_leaf += usize::from(named.is_empty());
    let children =
        named.into_iter().map(|(child, name)| describe(child, name, siblings.map(|_| &below[..]), next_leaf));
    FileField {
        children: children.collect(),
        id,
        name: name.into(),
        arrow: arrow.clone(),
        leaves: first_leaf..*next_leaf,
    }
}

/// Refuses field ids that can only be damaged, since their column would be read as nulls or as another.
pub(super) fn check_ids(stored: &[FileField], table: &TableVersion) -> Result<()> {
    let mut ids = HashSet::new();
    let mut waiting = Vec::from_iter(stored);
    while let Some(field) = waiting.pop() {
        if let Some(id) = field.id.filter(|id| *id > 0 && !ids.insert(*id)) {
            bail!(Corrupt, "two of its columns have the field id {id}");
        }
        waiting.extend(&field.children);
    }
    // A column that the table had under this name, and dropped, has an id that the table once gave out.
    let given_out = 1..=table.metadata().last_column_id();
    for field in stored.iter().filter(|own| own.id.is_some_and(|id| !given_out.contains(&id))) {
        if let Some(meant) = table.fields().iter().find(|own| own.name == field.name && !ids.contains(&own.id)) {
            bail!(
                Corrupt,
                "its column {} has a field id that the table never had, where {} is expected",
                field.name,
                meant.id
            );
        }
    }
    Ok(())
}

/// The primitive with this id that is reached through structs alone.
pub(super) fn primitive(fields: &[FileField], id: i32) -> Option<&FileField> {
    fields.iter().find_map(|field| match field.arrow.data_type() {
        DataType::Struct(_) => primitive(&field.children, id),
        _ => (field.children.is_empty() && field.id == Some(id)).then_some(field),
    })
}

/// The file's Arrow schema, with the type of each leaf replaced where `types` has one.
pub(super) fn with_leaf_types(fields: &[FileField], types: &[Option<DataType>]) -> Schema {
    Schema::new(retyped_all(fields, types))
}

fn retyped_all(fields: &[FileField], types: &[Option<DataType>]) -> Fields {
    let retyped = |field: &FileField| {
        let children = retyped_all(&field.children, types);
        let data_type = match field.arrow.data_type() {
            DataType::Struct(_) => DataType::Struct(children),
            DataType::List(_) => DataType::List(children[0].clone()),
            DataType::Map(entry, sorted) => {
                DataType::Map(Arc::new((**entry).clone().with_data_type(DataType::Struct(children))), *sorted)
            }
            own => types[field.leaves.start].clone().unwrap_or_else(|| own.clone()),
        };
        (*field.arrow).clone().with_data_type(data_type)
    };
    fields.iter().map(retyped).collect()
}
