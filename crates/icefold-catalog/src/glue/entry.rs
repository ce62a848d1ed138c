//! Glue's entry for an Iceberg table, as PyIceberg and Java write it.

use std::collections::HashSet;

use icefold_table::TableVersion;
use serde_json::{Value as Json, json};

use crate::hive_entry::{EXTERNAL_TABLE, Parameters, bring_in_step, hive_type};

/// What of an entry can be sent back. Glue refuses the fields that it sets itself.
const WRITABLE: [&str; 7] =
    ["Name", "Description", "Owner", "Retention", "StorageDescriptor", "TableType", "Parameters"];

pub(super) fn parameters(entry: &Json) -> Parameters {
    serde_json::from_value(entry["Parameters"].clone()).unwrap_or_default()
}

/// `entry` as a `TableInput`.
pub(super) fn input(entry: &Json) -> Json {
    Json::Object(
        WRITABLE.iter().filter(|key| !entry[key].is_null()).map(|&key| (key.into(), entry[key].clone())).collect(),
    )
}

/// The `TableInput` that makes `entry`, which is that of `base` if there is one, the version `next` at `location`.
pub(super) fn in_step(entry: &Json, base: Option<&TableVersion>, next: &TableVersion, location: &str) -> Json {
    let (mut input, mut parameters) = (input(entry), parameters(entry));
    bring_in_step(&mut parameters, base, next, location);
    (input["Name"], input["TableType"]) = (json!(next.name().name), json!(EXTERNAL_TABLE));
    input["Parameters"] = json!(parameters);
    if let Some(comment) = next.properties().get("comment") {
        input["Description"] = json!(String::from_iter(comment.chars().take(2048)));
    }
    let earlier = entry["StorageDescriptor"]["Columns"].as_array().map_or(&[][..], Vec::as_slice);
    let (mut names, mut columns) = (HashSet::new(), Vec::new());
    // Those of older schemas stay, since Lake Formation's permissions are by column, and time travel reads them.
    for (place, schema) in next.schemas_newest_first().enumerate() {
        for field in schema.as_struct().fields().iter().filter(|field| names.insert(field.name.clone())) {
            let about = json!({
                "iceberg.field.id": field.id.to_string(),
                "iceberg.field.optional": (!field.required).to_string(),
                "iceberg.field.current": (place == 0).to_string(),
            });
            let mut column = json!({"Name": field.name, "Type": hive_type(&field.field_type), "Parameters": about});
            let in_glue = || earlier.iter().find(|own| own["Name"] == field.name)?["Comment"].as_str();
            if let Some(comment) = field.doc.as_deref().or_else(in_glue) {
                let on_one_line = comment.chars().map(|own| if own.is_control() { ' ' } else { own });
                column["Comment"] = json!(String::from_iter(on_one_line.take(255)));
            }
            columns.push(column);
        }
    }
    if !input["StorageDescriptor"].is_object() {
        input["StorageDescriptor"] = json!({});
    }
    input["StorageDescriptor"]["Location"] = json!(next.metadata().location());
    input["StorageDescriptor"]["Columns"] = json!(columns);
    input
}
