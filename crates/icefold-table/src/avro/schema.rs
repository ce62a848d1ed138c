//! A writer's schema, reduced to what decoding needs.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use icefold_base::{Result, error};
use serde_json::Value as Json;

#[derive(Debug, Clone)]
pub enum Schema {
    Null,
    Boolean,
    /// Also int and enum, which are written alike.
    Long,
    Float,
    Double,
    /// Also string.
    Bytes,
    Fixed(usize),
    Union(Arc<[Schema]>),
    Array(Arc<Schema>),
    Map(Arc<Schema>),
    Record(Arc<[Field]>),
}

#[derive(Debug, Clone)]
pub struct Field {
    /// The Iceberg field id, or -1.
    pub(crate) id: i32,
    pub schema: Schema,
}

impl Schema {
    pub(crate) fn parse(text: &[u8]) -> Result<Self> {
        thread_local! {
            /// A table's manifests share a schema, whose text may well be longer than their entries.
            static LAST: RefCell<Option<(Vec<u8>, Schema)>> = const { RefCell::new(None) };
        }
        LAST.with_borrow_mut(|last| {
            if let Some((_, schema)) = last.as_ref().filter(|last| last.0 == text) {
                return Ok(schema.clone());
            }
            let json = serde_json::from_slice(text).ok();
            let schema = json.and_then(|json| Self::from_json(&json, &mut HashMap::new()));
            let schema = schema.ok_or_else(|| error!(Corrupt, "its Avro schema cannot be read"))?;
            Ok(last.insert((text.into(), schema)).1.clone())
        })
    }

    fn from_json(json: &Json, named: &mut HashMap<String, Schema>) -> Option<Self> {
        let short = |name: &str| name.rsplit('.').next().map(str::to_owned);
        let schema = match json {
            Json::String(name) => match name.as_str() {
                "null" => Self::Null,
                "boolean" => Self::Boolean,
                "int" | "long" => Self::Long,
                "float" => Self::Float,
                "double" => Self::Double,
                "bytes" | "string" => Self::Bytes,
                name => named.get(&short(name)?)?.clone(),
            },
            Json::Array(branches) => {
                Self::Union(branches.iter().map(|branch| Self::from_json(branch, named)).collect::<Option<_>>()?)
            }
            _ => match json.get("type")?.as_str() {
                Some("enum") => Self::Long,
                Some("fixed") => Self::Fixed(json["size"].as_u64()?.try_into().ok()?),
                Some("array") => Self::Array(Self::from_json(&json["items"], named)?.into()),
                Some("map") => Self::Map(Self::from_json(&json["values"], named)?.into()),
                Some("record") => {
                    let field = |field: &Json| {
                        let id = field["field-id"].as_i64().map_or(-1, |id| id as i32);
                        Some(Field { id, schema: Self::from_json(&field["type"], named)? })
                    };
                    Self::Record(json["fields"].as_array()?.iter().map(field).collect::<Option<_>>()?)
                }
                _ => Self::from_json(&json["type"], named)?,
            },
        };
        if let Some(name) = json["name"].as_str() {
            named.insert(short(name)?, schema.clone());
        }
        Some(schema)
    }
}
