//! An Iceberg schema in its Arrow and Parquet forms, and the way to a field inside structs.

mod arrow_types;
mod column_path;
pub(crate) mod parquet_types;
pub(crate) mod shape;

use std::sync::Arc;

pub use arrow_types::{Form, Strings, UTC, iceberg_fields, primitive_to_arrow};
pub use column_path::{ColumnPath, comparable_rows, flatten};
pub(crate) use column_path::{with_nulls_of, with_one_nan};
use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType};

pub(crate) const ROW_ID: i32 = 2_147_483_540;
pub(crate) const LAST_UPDATED_SEQUENCE_NUMBER: i32 = 2_147_483_539;
pub(crate) const DELETED_FILE_PATH: i32 = 2_147_483_546;
pub(crate) const DELETED_POSITION: i32 = 2_147_483_545;

/// The columns in which a rewritten v3 file keeps its rows' lineage.
pub fn lineage_fields() -> [NestedFieldRef; 2] {
    [(ROW_ID, "_row_id"), (LAST_UPDATED_SEQUENCE_NUMBER, "_last_updated_sequence_number")]
        .map(|(id, name)| Arc::new(NestedField::optional(id, name, PrimitiveType::Long.into())))
}

/// The columns of a position delete file.
pub fn position_delete_fields() -> [NestedFieldRef; 2] {
    [(DELETED_FILE_PATH, "file_path", PrimitiveType::String), (DELETED_POSITION, "pos", PrimitiveType::Long)]
        .map(|(id, name, kind)| Arc::new(NestedField::required(id, name, kind.into())))
}
