//! A Metastore's entry for an Iceberg table, as Java writes it.

use icefold_table::TableVersion;
use serde_json::json;

use super::thrift::Struct;
use crate::hive_entry::{EXTERNAL_TABLE, MAX_VALUE_BYTES, Parameters, bring_in_step, hive_type};

/// The fields of a `Table`.
pub(super) const NAME: i16 = 1;
pub(super) const DATABASE: i16 = 2;
const OWNER: i16 = 3;
const CREATE_TIME: i16 = 4;
const LAST_ACCESS_TIME: i16 = 5;
const RETENTION: i16 = 6;
pub(super) const STORAGE: i16 = 7;
pub(super) const PARTITION_KEYS: i16 = 8;
pub(super) const PARAMETERS: i16 = 9;
pub(super) const KIND: i16 = 12;

/// The fields of a `StorageDescriptor`.
pub(super) const COLUMNS: i16 = 1;
pub(super) const LOCATION: i16 = 2;
pub(super) const INPUT_FORMAT: i16 = 3;
const OUTPUT_FORMAT: i16 = 4;
const SERDE: i16 = 7;

/// With this parameter, Hive deletes an external table's files when it is dropped.
pub(super) const PURGES: &str = "external.table.purge";

/// Tells the server not to count the files under a table's folder, which are not the table's data files. It takes the
/// word out of a new table's parameters.
pub(super) fn keeping_statistics() -> Parameters {
    Parameters::from([("DO_NOT_UPDATE_STATS".into(), "true".into())])
}

/// The entry of a table that has none yet, before [`in_step`].
pub(super) fn new(table: &TableVersion, user: &str) -> Struct {
    let now = std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs() as i32);
    let owner = table.properties().get("hive.metastore.table.owner").unwrap_or(user);
    let named =
        Struct::default().with(NAME, table.name().name.as_str()).with(DATABASE, table.name().namespace.as_str());
    let dated = named.with(CREATE_TIME, now).with(LAST_ACCESS_TIME, now).with(RETENTION, i32::MAX);
    let entry = dated.with(OWNER, owner).with(PARTITION_KEYS, Vec::<Struct>::new()).with(KIND, EXTERNAL_TABLE);
    entry.with(PARAMETERS, keeping_statistics())
}

/// `entry`, which is that of `base` if there is one, for the version `next` at `location`.
pub(super) fn in_step(entry: Struct, base: Option<&TableVersion>, next: &TableVersion, location: &str) -> Struct {
    const HANDLER: &str = "storage_handler";
    let mut parameters = entry.map(PARAMETERS);
    if base.is_some_and(|base| base.properties().get("gc.enabled").is_some()) {
        parameters.remove(PURGES);
    }
    bring_in_step(&mut parameters, base, next, location);
    if let Some(collects_garbage) = parameters.remove("gc.enabled") {
        parameters.insert(PURGES.into(), collects_garbage);
    }
    describe(&mut parameters, next);
    // A table that Hive made stays one that Hive can read.
    let is_for_hive = next.properties().flag("engine.hive.enabled", parameters.contains_key(HANDLER)).unwrap_or(false);
    let classes = if is_for_hive {
        parameters.entry(HANDLER.into()).or_insert("org.apache.iceberg.mr.hive.HiveIcebergStorageHandler".into());
        ["InputFormat", "OutputFormat", "SerDe"].map(|end| format!("org.apache.iceberg.mr.hive.HiveIceberg{end}"))
    } else {
        parameters.remove(HANDLER);
        ["mapred.FileInputFormat", "mapred.FileOutputFormat", "hive.serde2.lazy.LazySimpleSerDe"]
            .map(|end| format!("org.apache.hadoop.{end}"))
    };
    let columns = next.fields().iter().map(|field| {
        let column = Struct::default().with(1, field.name.as_str()).with(2, hive_type(&field.field_type).as_str());
        // The Metastore's own column for a comment is no longer.
        let comment = field.doc.iter().map(|doc| String::from_iter(doc.chars().take(255)));
        comment.fold(column, |column, comment| column.with(3, comment.as_str()))
    });
    let storage = Struct::default().with(COLUMNS, Vec::from_iter(columns)).with(LOCATION, next.metadata().location());
    let storage = storage.with(INPUT_FORMAT, classes[0].as_str()).with(OUTPUT_FORMAT, classes[1].as_str());
    let serde = Struct::default().with(2, classes[2].as_str()).with(3, Parameters::new());
    entry.with(STORAGE, storage.with(SERDE, serde)).with(PARAMETERS, parameters)
}

/// Sets what tools show of a table without reading its metadata.
fn describe(parameters: &mut Parameters, table: &TableVersion) {
    let metadata = table.metadata();
    let (snapshot, spec, order) =
        (metadata.current_snapshot(), metadata.default_partition_spec(), metadata.default_sort_order());
    let total = |key| snapshot?.summary().additional_properties.get(key).cloned();
    let facts = [
        // Or the Metastore would move and delete the folder as its own.
        ("EXTERNAL", Some("TRUE".into())),
        ("uuid", Some(metadata.uuid().to_string())),
        ("numFiles", total("total-data-files")),
        ("numRows", total("total-records")),
        ("totalSize", total("total-files-size")),
        ("snapshot-count", Some(metadata.snapshots().len().to_string())),
        ("current-snapshot-id", snapshot.map(|own| own.snapshot_id().to_string())),
        ("current-snapshot-timestamp-ms", snapshot.map(|own| own.timestamp_ms().to_string())),
        ("current-snapshot-summary", snapshot.map(|own| json!(own.summary().additional_properties).to_string())),
        ("current-schema", Some(json!(metadata.current_schema()).to_string())),
        ("default-partition-spec", (!spec.is_unpartitioned()).then(|| json!(spec).to_string())),
        ("default-sort-order", (!order.is_unsorted()).then(|| json!(order).to_string())),
    ];
    for (key, value) in facts {
        match value.filter(|value| value.len() <= MAX_VALUE_BYTES) {
            Some(value) => parameters.insert(key.into(), value),
            None => parameters.remove(key),
        };
    }
}
