//! Finds the files that still hold a column which was dropped.

use icefold_base::Result;
use icefold_table::footer::OpenFile;
use icefold_table::manifest::DataFile;
use icefold_table::schema::{LAST_UPDATED_SEQUENCE_NUMBER, ROW_ID};
use icefold_table::{TableVersion, name_mapping};

use super::file_schema::{fields, of_arrow};
use super::{guarded, other_formats};

/// Whether a file has values of a column that the table does not have, or no longer has.
pub async fn has_dropped_columns(table: &TableVersion, file: &DataFile) -> Result<bool> {
    let (storage, mapping) = (table.storage(), name_mapping::of(table)?);
    let stored = match file.is_parquet() {
        true => fields(OpenFile::open(storage, file).await?.metadata.file_metadata().schema_descr(), mapping.as_ref())?,
        false => of_arrow(guarded(other_formats::open(storage, file)).await?.fields(), mapping.as_ref(), false)?,
    };
    let is_variant = |id| table.schema().field_by_id(id).is_some_and(|field| field.field_type.is_variant());
    let is_known =
        |id| table.schema().field_by_id(id).is_some() || [ROW_ID, LAST_UPDATED_SEQUENCE_NUMBER].contains(&id);
    let mut waiting = Vec::from_iter(&stored);
    while let Some(field) = waiting.pop() {
        if field.children.is_empty() && !field.id.is_some_and(is_known) {
            return Ok(true);
        }
        waiting.extend(field.children.iter().filter(|_| !field.id.is_some_and(is_variant)));
    }
    Ok(false)
}
