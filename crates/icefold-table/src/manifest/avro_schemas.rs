//! The Avro schemas of manifests and manifest lists, for each format version.

use iceberg::spec::{FormatVersion, PrimitiveType};
use icefold_base::Result;
use serde_json::{Value as Json, json};

use crate::partition::{Spec, SpecField};
use crate::value::decimal_bytes;

fn required(id: i32, name: &str, kind: impl Into<Json>) -> Json {
    json!({"name": name, "type": kind.into(), "field-id": id})
}

fn optional(id: i32, name: &str, kind: impl Into<Json>) -> Json {
    json!({"name": name, "type": ["null", kind.into()], "default": null, "field-id": id})
}

fn record(name: &str, fields: Vec<Json>) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

fn list(element_id: i32, items: impl Into<Json>) -> Json {
    json!({"type": "array", "items": items.into(), "element-id": element_id})
}

fn by_column(id: i32, name: &str, key_id: i32, values: &str) -> Json {
    let entry = vec![required(key_id, "key", "int"), required(key_id + 1, "value", values)];
    let items = record(&format!("k{key_id}_v{}", key_id + 1), entry);
    optional(id, name, json!({"type": "array", "logicalType": "map", "items": items}))
}

pub(super) fn manifest_entry(version: FormatVersion, spec: &Spec) -> Result<Json> {
    let (v1, v3) = (version == FormatVersion::V1, version == FormatVersion::V3);
    let partition = spec.fields.iter().map(partition_field).collect::<Result<_>>()?;
    let file = [
        (!v1).then(|| required(134, "content", "int")),
        Some(required(100, "file_path", "string")),
        Some(required(101, "file_format", "string")),
        Some(required(102, "partition", record("r102", partition))),
        Some(required(103, "record_count", "long")),
        Some(required(104, "file_size_in_bytes", "long")),
        v1.then(|| required(105, "block_size_in_bytes", "long")),
        Some(by_column(108, "column_sizes", 117, "long")),
        Some(by_column(109, "value_counts", 119, "long")),
        Some(by_column(110, "null_value_counts", 121, "long")),
        Some(by_column(137, "nan_value_counts", 138, "long")),
        Some(by_column(125, "lower_bounds", 126, "bytes")),
        Some(by_column(128, "upper_bounds", 129, "bytes")),
        Some(optional(131, "key_metadata", "bytes")),
        Some(optional(132, "split_offsets", list(133, "long"))),
        (!v1).then(|| optional(135, "equality_ids", list(136, "int"))),
        Some(optional(140, "sort_order_id", "int")),
        v3.then(|| optional(142, "first_row_id", "long")),
        (!v1).then(|| optional(143, "referenced_data_file", "string")),
        v3.then(|| optional(144, "content_offset", "long")),
        v3.then(|| optional(145, "content_size_in_bytes", "long")),
    ];
    let entry = [
        Some(required(0, "status", "int")),
        Some(optional(1, "snapshot_id", "long")),
        (!v1).then(|| optional(3, "sequence_number", "long")),
        (!v1).then(|| optional(4, "file_sequence_number", "long")),
        Some(required(2, "data_file", record("r2", file.into_iter().flatten().collect()))),
    ];
    Ok(record("manifest_entry", entry.into_iter().flatten().collect()))
}

fn partition_field(field: &SpecField) -> Result<Json> {
    let time = |logical: &str, utc: bool| json!({"type": "long", "logicalType": logical, "adjust-to-utc": utc});
    let fixed = |size: usize| json!({"type": "fixed", "name": format!("fixed_{}", field.id), "size": size});
    let with = |mut base: Json, properties: &[(&str, Json)]| {
        properties.iter().for_each(|(key, value)| base[key] = value.clone());
        base
    };
    let kind = match field.kind {
        PrimitiveType::Boolean => "boolean".into(),
        PrimitiveType::Int => "int".into(),
        PrimitiveType::Long => "long".into(),
        PrimitiveType::Float => "float".into(),
        PrimitiveType::Double => "double".into(),
        PrimitiveType::Date => json!({"type": "int", "logicalType": "date"}),
        PrimitiveType::Time => json!({"type": "long", "logicalType": "time-micros"}),
        PrimitiveType::Timestamp => time("timestamp-micros", false),
        PrimitiveType::Timestamptz => time("timestamp-micros", true),
        PrimitiveType::TimestampNs => time("timestamp-nanos", false),
        PrimitiveType::TimestamptzNs => time("timestamp-nanos", true),
        PrimitiveType::String => "string".into(),
        PrimitiveType::Binary => "bytes".into(),
        PrimitiveType::Fixed(size) => fixed(size as usize),
        PrimitiveType::Uuid => with(fixed(16), &[("logicalType", "uuid".into())]),
        PrimitiveType::Decimal { precision, scale } => with(
            fixed(decimal_bytes(precision)?),
            &[("logicalType", "decimal".into()), ("precision", precision.into()), ("scale", scale.into())],
        ),
    };
    let name = avro_name(&field.name);
    let original = (name != field.name).then(|| ("iceberg-field-name", field.name.as_str().into()));
    Ok(with(optional(field.id, &name, kind), original.as_slice()))
}

/// Spells a name as an Avro identifier, the way Java does.
fn avro_name(name: &str) -> String {
    let spell = |(at, c): (usize, char)| match c {
        '0'..='9' if at == 0 => format!("_{c}"),
        'a'..='z' | 'A'..='Z' | '0'..='9' | '_' => c.into(),
        _ => format!("_x{:X}", u32::from(c)),
    };
    name.char_indices().map(spell).collect()
}

pub(super) fn manifest_file(version: FormatVersion) -> Json {
    let v1 = version == FormatVersion::V1;
    let count = |id, name, kind: &str| Some(if v1 { optional(id, name, kind) } else { required(id, name, kind) });
    let summary = vec![
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let fields = [
        Some(required(500, "manifest_path", "string")),
        Some(required(501, "manifest_length", "long")),
        Some(required(502, "partition_spec_id", "int")),
        (!v1).then(|| required(517, "content", "int")),
        (!v1).then(|| required(515, "sequence_number", "long")),
        (!v1).then(|| required(516, "min_sequence_number", "long")),
        Some(required(503, "added_snapshot_id", "long")),
        count(504, "added_files_count", "int"),
        count(505, "existing_files_count", "int"),
        count(506, "deleted_files_count", "int"),
        count(512, "added_rows_count", "long"),
        count(513, "existing_rows_count", "long"),
        count(514, "deleted_rows_count", "long"),
        Some(optional(507, "partitions", list(508, record("r508", summary)))),
        Some(optional(519, "key_metadata", "bytes")),
        (version == FormatVersion::V3).then(|| optional(520, "first_row_id", "long")),
    ];
    record("manifest_file", fields.into_iter().flatten().collect())
}
