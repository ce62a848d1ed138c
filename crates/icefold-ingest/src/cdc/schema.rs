//! How each column of an event is encoded, going by the user, and else by the event's schema.

use iceberg::spec::{NestedField, Type};
use icefold_table::schema::children;
use serde::Deserialize;
use serde_json::Value as Json;

use super::{Encoding, Target};
use crate::text::json::columns::Hint;
use crate::text::json::lines::parse;

/// Kafka Connect's description of a value.
#[derive(Default, Deserialize)]
pub(super) struct Described {
    field: Option<String>,
    name: Option<String>,
    parameters: Option<Json>,
    default: Option<Json>,
    fields: Option<Vec<Described>>,
    items: Option<Box<Described>>,
    keys: Option<Box<Described>>,
    values: Option<Box<Described>>,
    #[serde(rename = "type")]
    kind: Option<String>,
}

impl Described {
    /// The row within an event's schema.
    pub(super) fn row_of(schema: &str) -> Result<Self, String> {
        let mut whole = parse::<Self>(schema).map_err(|cause| format!("its schema cannot be read: {cause}"))?;
        let is_row = |own: &mut Self| matches!(own.field.as_deref(), Some("after" | "before")) && own.fields.is_some();
        let row = whole.fields.as_mut().and_then(|fields| fields.extract_if(.., is_row).next());
        Ok(row.unwrap_or(whole))
    }

    /// Whether `json` is the default of the source's column, which a delete has in place of its value.
    pub(super) fn is_default(&self, column: &str, json: &str) -> bool {
        let default = self.column(column).and_then(|own| own.default.as_ref());
        default.is_some_and(|default| parse::<Json>(json).is_ok_and(|own| own == *default))
    }

    pub(super) fn is_text(&self, column: &str) -> bool {
        self.column(column).is_some_and(|own| own.kind.as_deref() == Some("string"))
    }

    /// Whether the column is an array of an enum.
    pub(super) fn has_enums(&self, column: &str) -> bool {
        self.column(column).and_then(|own| own.items.as_ref()?.name.as_deref()) == Some("io.debezium.data.Enum")
    }

    fn column(&self, name: &str) -> Option<&Self> {
        self.fields.iter().flatten().find(|own| own.field.as_deref() == Some(name))
    }

    /// For the columns of `target`, as rows of this description have them.
    pub(super) fn hints(&self, target: &Target) -> Hint {
        let stated = self.hint();
        let column = |field: &NestedField| {
            let users = target.encodings.iter().find(|own| own.0 == field.name).map(|own| own.1);
            completed(field, stated.of(&field.name), users)
        };
        Hint { encoding: None, parts: target.fields.iter().map(|field| column(field)).collect() }
    }

    fn hint(&self) -> Hint {
        let scale = || {
            let scale = self.parameters.as_ref()?.get("scale")?;
            scale.as_i64().or_else(|| scale.as_str()?.parse().ok()).filter(|scale| i32::try_from(*scale).is_ok())
        };
        let name = self.name.as_deref().unwrap_or_default();
        let short = name.strip_prefix("io.debezium.time.").or(name.strip_prefix("org.apache.kafka.connect.data."));
        let encoding = match (short, self.kind.as_deref().unwrap_or_default()) {
            (Some("Date"), _) => Encoding::named("days"),
            (Some("Time" | "Timestamp"), _) => Encoding::named("millis"),
            (Some("MicroTime" | "MicroTimestamp"), _) => Encoding::named("micros"),
            (Some("NanoTime" | "NanoTimestamp"), _) => Encoding::named("nanos"),
            (Some("Decimal"), _) => Some(Encoding::Base64(scale())),
            (_, "string") => Some(Encoding::Text),
            (_, "bytes") => Some(Encoding::Bytes),
            (_, "int8" | "int16" | "int32" | "int64" | "double") => Some(Encoding::Number),
            _ => None,
        };
        let named = self.fields.iter().flatten().map(|own| (own.field.clone().unwrap_or_default(), own));
        let inner = [("element", &self.items), ("key", &self.keys), ("value", &self.values)];
        let inner = inner.into_iter().filter_map(|(name, own)| Some((name.to_owned(), own.as_deref()?)));
        Hint { encoding, parts: named.chain(inner).map(|(name, own)| (name, own.hint())).collect() }
    }
}

/// A hint with an encoding at every depth. What the user says of a list or map is said of its values.
fn completed(field: &NestedField, stated: &Hint, users: Option<Encoding>) -> (String, Hint) {
    let is_map = matches!(*field.field_type, Type::Map(_));
    let below = |child: &NestedField| {
        let is_value = !(field.field_type.is_struct() || (is_map && child.name == "key"));
        completed(child, stated.of(&child.name), users.filter(|_| is_value))
    };
    let parts = children(&field.field_type).iter().map(|child| below(child)).collect();
    (field.name.clone(), Hint { encoding: users.or(stated.encoding).or(Some(Encoding::Undeclared)), parts })
}
