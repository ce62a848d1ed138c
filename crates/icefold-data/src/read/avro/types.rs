//! The Arrow types of an Avro schema, with Iceberg's field ids.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use icefold_base::{Result, bail, error};
use icefold_table::schema::UTC;
use serde_json::Value as Json;

use crate::read::file_schema::with_id;

/// The columns of a file that has this schema.
pub(super) fn fields(schema: &[u8]) -> Result<Fields> {
    let json = serde_json::from_slice(schema).map_err(|_| error!(Corrupt, "its Avro schema cannot be read"))?;
    match data_type(&json, &mut HashMap::new())? {
        DataType::Struct(fields) => Ok(fields),
        _ => bail!(Corrupt, "its rows are no records"),
    }
}

fn field(name: &str, kind: &Json, id: &Json, named: &mut HashMap<String, DataType>) -> Result<Field> {
    let own = data_type(kind, named).map_err(|cause| cause.context(format_args!("column {name}")))?;
    Ok(with_id(Field::new(name, own, true), id.as_i64()))
}

fn map_of(key: Field, value: Field) -> DataType {
    DataType::Map(Arc::new(Field::new_struct("entries", vec![key.with_nullable(false), value], false)), false)
}

fn data_type(json: &Json, named: &mut HashMap<String, DataType>) -> Result<DataType> {
    use DataType::*;
    let short = |name: &str| name.rsplit('.').next().unwrap_or(name).to_owned();
    if let Json::Array(branches) = json {
        return match Vec::from_iter(branches.iter().filter(|own| *own != "null"))[..] {
            [] => Ok(Null),
            [only] => data_type(only, named),
            _ => bail!(Unsupported, "it is a union, which is not supported"),
        };
    }
    let Some(kind) = json.as_str().or(json["type"].as_str()) else {
        return if json["type"].is_null() {
            Err(error!(Corrupt, "it has no type"))
        } else {
            data_type(&json["type"], named)
        };
    };
    let logical = json["logicalType"].as_str().unwrap_or_default();
    let own = match (kind, logical) {
        ("null", _) => Null,
        ("boolean", _) => Boolean,
        ("int", "date") => Date32,
        ("int", "time-millis") => Time32(TimeUnit::Millisecond),
        ("int", _) => Int32,
        ("long", "time-micros") => Time64(TimeUnit::Microsecond),
        ("long", _) if let Some((start, unit)) = logical.split_once("timestamp-") => {
            let unit = match unit {
                "millis" => TimeUnit::Millisecond,
                "micros" => TimeUnit::Microsecond,
                "nanos" => TimeUnit::Nanosecond,
                _ => bail!(Unsupported, "it has the type {logical}, which is not supported"),
            };
            Timestamp(unit, (start.is_empty() && json["adjust-to-utc"] != false).then(|| UTC.into()))
        }
        ("long", _) => Int64,
        ("float", _) => Float32,
        ("double", _) => Float64,
        ("bytes" | "fixed", "decimal") => match (json["precision"].as_u64(), json["scale"].as_u64().unwrap_or(0)) {
            (Some(precision @ 1..=38), scale) if scale <= precision => Decimal128(precision as u8, scale as i8),
            _ => bail!(Unsupported, "it is a decimal that Iceberg has no type for"),
        },
        ("bytes" | "fixed", _) => Binary,
        ("string", _) => Utf8,
        ("array", _) => {
            let item = field("element", &json["items"], &json["element-id"], named)?;
            // So Iceberg writes a map whose keys are no strings.
            match item.data_type() {
                Struct(pair) if logical == "map" && pair.len() == 2 => map_of((*pair[0]).clone(), (*pair[1]).clone()),
                _ => List(item.into()),
            }
        }
        ("map", _) => map_of(
            field("key", &"string".into(), &json["key-id"], named)?,
            field("value", &json["values"], &json["value-id"], named)?,
        ),
        ("record", _) => {
            let one = |own: &Json| {
                let name = own["iceberg-field-name"].as_str().or(own["name"].as_str()).unwrap_or_default();
                field(name, &own["type"], &own["field-id"], named)
            };
            Struct(json["fields"].as_array().into_iter().flatten().map(one).collect::<Result<_>>()?)
        }
        (other, _) => match named.get(&short(other)) {
            Some(known) => known.clone(),
            None => bail!(Unsupported, "it has the type {other}, which is not supported"),
        },
    };
    named.extend(json["name"].as_str().map(|name| (short(name), own.clone())));
    Ok(own)
}
