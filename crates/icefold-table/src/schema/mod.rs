//! An Iceberg schema in its Arrow and Parquet forms, and the way to a field inside structs.

mod arrow_types;
mod column_path;
pub mod parquet_types;
pub mod shape;
pub mod variant;

use std::sync::Arc;

pub use arrow_types::{Form, Strings, UTC, iceberg_fields, primitive_to_arrow};
pub use column_path::{ColumnPath, comparable_rows, flatten};
pub use column_path::{with_nulls_of, with_one_nan};
use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, Type};
use icefold_base::{Result, bail};

/// The field id of `_row_id`.
pub const ROW_ID: i32 = 2_147_483_540;
/// The field id of `_last_updated_sequence_number`.
pub const LAST_UPDATED_SEQUENCE_NUMBER: i32 = 2_147_483_539;
/// The field id of `file_path` in a position delete file.
pub const DELETED_FILE_PATH: i32 = 2_147_483_546;
/// The field id of `pos` there.
pub const DELETED_POSITION: i32 = 2_147_483_545;

/// The columns in which a rewritten v3 file keeps its rows' lineage.
pub fn lineage_fields() -> [NestedFieldRef; 2] {
    [(ROW_ID, "_row_id"), (LAST_UPDATED_SEQUENCE_NUMBER, "_last_updated_sequence_number")]
        .map(|(id, name)| Arc::new(NestedField::optional(id, name, PrimitiveType::Long.into())))
}

/// The columns `fields` of the table `name`, and then [`lineage_fields`].
pub fn with_lineage(fields: &[NestedFieldRef], name: impl std::fmt::Display) -> Result<Vec<NestedFieldRef>> {
    if let Some(taken) = lineage_fields().iter().find(|lineage| fields.iter().any(|field| field.name == lineage.name)) {
        bail!(Unsupported, "table {name} has a column {}, a name that v3 keeps for row lineage; rename it", taken.name);
    }
    Ok([fields, &lineage_fields()].concat())
}

/// The columns of a position delete file.
pub fn position_delete_fields() -> [NestedFieldRef; 2] {
    [(DELETED_FILE_PATH, "file_path", PrimitiveType::String), (DELETED_POSITION, "pos", PrimitiveType::Long)]
        .map(|(id, name, kind)| Arc::new(NestedField::required(id, name, kind.into())))
}

/// The fields within a struct, list or map.
pub fn children(kind: &Type) -> Vec<NestedFieldRef> {
    match kind {
        Type::Struct(inner) => inner.fields().to_vec(),
        Type::List(list) => vec![list.element_field.clone()],
        Type::Map(map) => vec![map.key_field.clone(), map.value_field.clone()],
        _ => Vec::new(),
    }
}
