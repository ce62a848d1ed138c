//! Makes metadata that Java and PyIceberg load fit iceberg-rust's stricter model, and says why the rest does not.

use iceberg::spec::{PartitionSpec, Schema, SortOrder, Transform};
use icefold_base::{Error, error};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

/// The fields that a metadata file must have, each with the format version from which it must.
const REQUIRED: [(&str, u64); 13] = [
    ("location", 1),
    ("last-updated-ms", 1),
    ("last-column-id", 1),
    ("table-uuid", 2),
    ("last-sequence-number", 2),
    ("schemas", 2),
    ("current-schema-id", 2),
    ("partition-specs", 2),
    ("default-spec-id", 2),
    ("last-partition-id", 2),
    ("sort-orders", 2),
    ("default-sort-order-id", 2),
    ("next-row-id", 3),
];

/// Whether [`readable`] leaves out initial defaults. PyIceberg writes them before version 3, where the model has none.
pub(super) fn hides_defaults(json: &Json) -> bool {
    json["format-version"].as_u64() < Some(3)
}

/// A copy that iceberg-rust accepts. Transforms it would reject are marked unknown, as readers are meant to treat them.
pub(super) fn readable(json: &Json) -> Json {
    let mut json = json.clone();
    if let Some(fields) = json.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    if hides_defaults(&json) {
        ["schemas", "schema"].iter().for_each(|key| json.get_mut(key).into_iter().for_each(remove_initial_defaults));
    }
    // Snapshots from before an upgrade from v1 may lack these. Java takes an unnamed operation for an overwrite too.
    let snapshots = json.get_mut("snapshots").and_then(Json::as_array_mut).into_iter().flatten();
    for snapshot in snapshots.filter_map(Json::as_object_mut) {
        snapshot.entry("sequence-number").or_insert(0.into());
        let summary = snapshot.entry("summary").or_insert(Json::Null);
        if summary["operation"].is_null() && (summary.is_null() || summary.is_object()) {
            summary["operation"] = "overwrite".into();
        }
    }
    for key in ["partition-specs", "sort-orders"] {
        let lists = json.get_mut(key).and_then(Json::as_array_mut).into_iter().flatten();
        for field in lists.filter_map(|list| list.get_mut("fields")?.as_array_mut()).flatten().filter(|f| f.is_object())
        {
            let is_known = field["transform"].as_str().is_some_and(|name| name.parse::<Transform>().is_ok());
            if field.get("source-id").is_none() {
                field["source-id"] = field["source-ids"][0].clone();
            }
            if !is_known || field["source-ids"].as_array().is_some_and(|sources| sources.len() > 1) {
                field["transform"] = "unknown".into();
            }
        }
    }
    json
}

fn remove_initial_defaults(json: &mut Json) {
    match json {
        Json::Array(items) => items.iter_mut().for_each(remove_initial_defaults),
        Json::Object(fields) => {
            fields.remove("initial-default");
            fields.values_mut().for_each(remove_initial_defaults);
        }
        _ => {}
    }
}

/// Why `json` cannot be loaded. The model's own `cause` mostly says only that it matches no version.
pub(super) fn diagnose(json: &Json, cause: &serde_json::Error) -> Error {
    if let Some((name, kind)) = unknown_type(&json["schemas"]) {
        return error!(Unsupported, "column {name} has the type {kind}, which is not supported");
    }
    let version = json["format-version"].as_u64().unwrap_or(1);
    let missing = REQUIRED.iter().find(|(key, since)| version >= *since && json[key].is_null());
    let found = missing
        .map(|(key, _)| format!("it lacks {key}, which format version {version} requires"))
        .or_else(|| fault_of_a_snapshot(json))
        .or_else(|| fault_among::<Schema>(json, "schemas"))
        .or_else(|| fault_among::<PartitionSpec>(json, "partition-specs"))
        .or_else(|| fault_among::<SortOrder>(json, "sort-orders"))
        .or_else(|| {
            let (key, _) = json["properties"].as_object()?.iter().find(|(_, value)| !value.is_string())?;
            Some(format!("the value of its property {key} is not text"))
        });
    error!(Corrupt, "it is not valid table metadata: {}", found.unwrap_or_else(|| cause.to_string()))
}

fn fault_of_a_snapshot(json: &Json) -> Option<String> {
    let snapshots = || json["snapshots"].as_array().into_iter().flatten();
    let mut ids = snapshots().flat_map(|snapshot| [&snapshot["snapshot-id"], &snapshot["parent-snapshot-id"]]);
    let is_too_wide = |id: &&Json| !id.is_null() && !id.is_i64();
    if let Some(id) = ids.find(is_too_wide).or(Some(&json["current-snapshot-id"]).filter(is_too_wide)) {
        return Some(format!("the snapshot id {id} is not a signed 64-bit number"));
    }
    snapshots().find_map(|snapshot| {
        let (id, operation) = (&snapshot["snapshot-id"], &snapshot["summary"]["operation"]);
        match ["snapshot-id", "timestamp-ms", "manifest-list"].iter().find(|key| snapshot[key].is_null()) {
            Some(key) => Some(format!("snapshot {id} lacks {key}")),
            None => (!["append", "replace", "overwrite", "delete"].iter().any(|known| operation == known))
                .then(|| format!("snapshot {id} has the unknown operation {operation}")),
        }
    })
}

fn fault_among<T: DeserializeOwned>(json: &Json, key: &str) -> Option<String> {
    let cause = json[key].as_array()?.iter().find_map(|element| T::deserialize(element).err())?;
    Some(format!("one of its {key} cannot be read: {cause}"))
}

/// The first field in `json` whose type iceberg-rust does not know.
fn unknown_type(json: &Json) -> Option<(String, String)> {
    match json {
        Json::Array(items) => items.iter().find_map(unknown_type),
        Json::Object(fields) => {
            let name = json["name"].as_str().unwrap_or("element");
            let is_unknown = |kind: &&str| {
                !["struct", "list", "map"].contains(kind)
                    && iceberg::spec::Type::deserialize(Json::from(*kind)).is_err()
            };
            let own = ["type", "element", "key", "value"].iter().filter_map(|key| json[key].as_str()).find(is_unknown);
            own.map(|kind| (name.into(), kind.into())).or_else(|| fields.values().find_map(unknown_type))
        }
        _ => None,
    }
}
