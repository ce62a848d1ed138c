//! Tables and files for unit tests, which exist as metadata alone.

use std::sync::Arc;

use iceberg::TableUpdate;
use iceberg::spec::{NestedField, Operation, PrimitiveType, Schema, Snapshot, Summary};
use icefold_storage::Storage;
use icefold_table::manifest::{DataFile, Entry, Status};
use icefold_table::partition::Partition;
use icefold_table::{Definition, TableName, TableVersion};

/// An unpartitioned table of one column, with no snapshots.
pub(crate) fn table(properties: &[(&str, &str)]) -> TableVersion {
    let field = Arc::new(NestedField::optional(1, "id", PrimitiveType::Long.into()));
    let mut definition = Definition::new(Schema::builder().with_fields([field]).build().unwrap(), "/t".into());
    definition.properties.extend(properties.iter().map(|&(key, value)| (key.into(), value.into())));
    TableVersion::define(&Storage::local(), &TableName::new("db", "t"), definition).unwrap()
}

/// `table` with the snapshot `id` at the head of main, `id` seconds after the table was made.
pub(crate) fn with_snapshot(table: &TableVersion, id: i64, summary: &[(&str, &str)]) -> TableVersion {
    let parent = table.head("main").unwrap();
    let made = parent.map_or(table.metadata().last_updated_ms(), |own| own.timestamp_ms() - own.snapshot_id() * 1000);
    let additional_properties = summary.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let snapshot = Snapshot::builder()
        .with_snapshot_id(id)
        .with_parent_snapshot_id(parent.map(|parent| parent.snapshot_id()))
        .with_sequence_number(id)
        .with_timestamp_ms(made + id * 1000)
        .with_manifest_list(format!("/t/metadata/{id}.avro"))
        .with_summary(Summary { operation: Operation::Append, additional_properties })
        .build();
    table.preview(&[vec![TableUpdate::AddSnapshot { snapshot }], table.pointing("main", id)].concat()).unwrap()
}

/// A data file of ten rows.
pub(crate) fn file(path: &str) -> DataFile {
    DataFile { record_count: 10, size: 100, ..DataFile::new(path.into(), Partition { spec_id: 0, values: [].into() }) }
}

pub(crate) fn entry(file: DataFile, sequence_number: i64) -> Arc<Entry> {
    let file_sequence_number = Some(sequence_number);
    Arc::new(Entry { status: Status::Added, snapshot_id: sequence_number, sequence_number, file_sequence_number, file })
}
