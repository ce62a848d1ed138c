//! Hive's `char`, whose padding counts for nothing there, and would be a part of the value in an Iceberg table.

use std::sync::Arc;

use arrow::array::AsArray;
use futures::TryStreamExt;
use icefold_base::resources::run_all;
use icefold_base::{Error, Result, error};
use icefold_data::read::Reader;
use icefold_table::TableVersion;
use icefold_table::hive_table::HiveTable;
use icefold_table::manifest::{DataFile, Entry, Status};
use icefold_table::scan::Split;
use icefold_table::schema::shape::same_name;
use icefold_table::schema::{Form, Strings};

const FILES_AT_ONCE: usize = 8;

pub(super) fn refusal(file: &str, column: &str) -> Error {
    error!(
        Unsupported,
        "{file}: column {column} is a char with values that are filled with spaces, so filters would miss rows; copy \
         the rows with rtrim, from read_orc or read_parquet"
    )
}

/// Reads the `char` columns of `source` in `files`, which `table` is to have, and fails if any value has padding.
pub async fn check(table: &TableVersion, source: &HiveTable, files: &[DataFile]) -> Result<()> {
    let chars = Vec::from_iter(source.columns.iter().chain(&source.keys).filter(|own| own.kind.starts_with("char(")));
    let fields = table.fields().iter().filter(|field| chars.iter().any(|own| same_name(&own.name, &field.name)));
    let reader = Arc::new(Reader::new(table, fields.cloned().collect(), Form::new(Strings::Offsets))?);
    let read = |file: &DataFile| {
        let file = file.clone();
        let entry =
            Entry { status: Status::Added, snapshot_id: 0, sequence_number: 0, file_sequence_number: None, file };
        let (path, mut batches) = (entry.file.path.clone(), reader.read(Split::whole(&Arc::new(entry)), None));
        async move {
            while let Some(batch) = batches.try_next().await? {
                for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                    if values.as_string_opt::<i32>().into_iter().flatten().flatten().any(|text| text.ends_with(' ')) {
                        return Err(refusal(&path, field.name()));
                    }
                }
            }
            Ok(())
        }
    };
    run_all(files.iter().filter(|_| !chars.is_empty()).map(read).collect(), FILES_AT_ONCE).await.map(drop)
}
