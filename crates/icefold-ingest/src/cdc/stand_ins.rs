//! The values that Debezium's PostgreSQL connector sends in place of ones that it does not have.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD as BASE64, URL_SAFE};
use iceberg::spec::{NestedField, PrimitiveType, Type};
use icefold_base::{Result, bail};
use icefold_table::Value;
use md5::{Digest, Md5};
use serde_json::{Value as Json, json};

use super::schema::Described;
use crate::text::json::scalar::{self, Encoding};

/// The forms of `unavailable.value.placeholder`, which stands for a large value that an update left as it was.
#[derive(Debug, Clone)]
pub struct Placeholders {
    /// As JSON, without white space.
    forms: Vec<String>,
    shortest: usize,
}

impl Placeholders {
    /// The connector's own.
    pub const DEFAULT: &str = "__debezium_unavailable_value";

    /// Given the connector's setting, which is text, or `hex:` and bytes.
    pub fn new(setting: &str) -> Result<Self> {
        let in_hex =
            |digits| scalar::decode(&json!(digits).to_string(), &PrimitiveType::Binary, Some(Encoding::Hex), None);
        let bytes: Box<[u8]> = match setting.strip_prefix("hex:").map(in_hex) {
            None => setting.as_bytes().into(),
            Some(Ok(Value::Bytes(bytes))) => bytes[..].into(),
            Some(_) => [].into(),
        };
        if bytes.is_empty() {
            bail!(Invalid, "unavailable_value must be the connector's text, or hex: and its bytes");
        }
        let (text, hex) =
            (String::from_utf8_lossy(&bytes), String::from_iter(bytes.iter().map(|b| format!("{b:02x}"))));
        let scalars = [json!(text), json!(BASE64.encode(&bytes)), json!(URL_SAFE.encode(&bytes)), json!(hex)];
        let (uuid, hstore) =
            (uuid::Builder::from_md5_bytes(Md5::digest(&bytes).into()).into_uuid(), json!({&*text: text}));
        let numbers = Json::from_iter(bytes.iter().map(|&byte| byte as i8));
        let others = [numbers, json!([uuid.to_string()]), json!(hstore.to_string()), hstore];
        let all = scalars.iter().map(|one| json!([one])).chain(scalars.clone()).chain(others);
        let forms = Vec::from_iter(all.map(|form| form.to_string().replace(char::is_whitespace, "")));
        Ok(Self { shortest: forms.iter().map(String::len).min().unwrap_or(0), forms })
    }

    /// Whether a column's whole value, as JSON, is one.
    pub(super) fn has(&self, json: &str) -> bool {
        let dense = || json.bytes().filter(|byte| !byte.is_ascii_whitespace());
        json.len() >= self.shortest && self.forms.iter().any(|form| dense().eq(form.bytes()))
    }
}

/// Whether the placeholder fits no value of this type, so that the connector sends a null instead.
pub(super) fn arrives_as_null(field: &NestedField, row: &Described) -> bool {
    use PrimitiveType::*;
    match &*field.field_type {
        Type::List(_) if row.has_enums(&field.name) => true,
        Type::Primitive(Binary) => row.is_text(&field.name),
        Type::List(list) => {
            !matches!(*list.element_field.field_type, Type::Primitive(String | Long | Uuid | Date | Binary))
        }
        // Geometries and sparse vectors.
        Type::Struct(_) => true,
        _ => false,
    }
}

/// Whether this is what a delete has for a `NOT NULL` column that is no part of the replica identity.
pub(super) fn is_blank(json: &str) -> bool {
    let text = json.trim_matches('"');
    let is_epoch = text.starts_with("1970-01-01") || text.starts_with("00:00:00");
    ["", "false", "AA=="].contains(&text)
        || text.parse() == Ok(0.0)
        || (is_epoch && !text.trim_start_matches("1970-01-01").contains(|c: char| ('1'..='9').contains(&c)))
        || (json.starts_with('{') && json.contains("\"AA==\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_placeholder_is_known_in_every_type() {
        let placeholders = Placeholders::new(Placeholders::DEFAULT).unwrap();
        let forms = [
            r#""__debezium_unavailable_value""#,
            r#"[ "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==" ]"#,
            r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#,
            r#""{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}""#,
            &format!("{:?}", Placeholders::DEFAULT.as_bytes()),
        ];
        assert!(forms.iter().all(|form| placeholders.has(form)));
        assert!(
            !placeholders.has(r#""__debezium_unavailable_value is what it said""#) && !placeholders.has("[95, 95]")
        );
        assert!(Placeholders::new("hex:4142").unwrap().has("[65,66]") && Placeholders::new("hex:4").is_err());
    }
}
