//! Debezium's JSON: an event with its schema, the event alone, or the row alone as `ExtractNewRecordState` leaves it.

use arrow::array::RecordBatch;
use iceberg::spec::NestedFieldRef;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Encoding, Events, Target};
use crate::Result;
use crate::schema::shape::same_name;
use crate::schema::{Form, Strings};
use crate::text::json::columns::{Columns, Hint};
use crate::text::json::lines::{Lines, Object, parse};
use crate::text::{at_line, shown};

struct Event<'a> {
    line: u64,
    schema: Option<&'a str>,
    /// The row that it removes, if it says.
    before: Option<Object<'a>>,
    /// The row that it leaves.
    after: Option<Object<'a>>,
}

/// `None` for a tombstone, and for a message that changes no row.
fn event<'a>(line: u64, text: &'a str, target: &Target) -> Result<Option<Event<'a>>, String> {
    let (mut object, mut schema) = (if text == "null" { return Ok(None) } else { Object::of_line(text)? }, None);
    let is_column = |name: &str| target.fields.iter().any(|field| same_name(&field.name, name));
    let is_wrapper = object.0.iter().all(|entry| entry.0 == "schema" || entry.0 == "payload");
    if object.has("payload") && is_wrapper && (object.has("schema") || !is_column("payload")) {
        let Some(payload) = object.get("payload") else { return Ok(None) };
        (schema, object) = (object.get("schema").map(RawValue::get), parse(payload.get())?);
    }
    let op = |key: &str| object.get(key).map(|op| op.get().trim_matches('"'));
    let has_rows = ["before", "after"].into_iter().any(|name| object.has(name) && !is_column(name));
    if !has_rows && (!object.has("op") || is_column("op")) {
        let is_delete = op("__deleted") == Some("true") || op("__op") == Some("d");
        let (before, after) = if is_delete { (Some(object), None) } else { (None, Some(object)) };
        return Ok(Some(Event { line, schema, before, after }));
    }
    let row = |name: &str| {
        object
            .get(name)
            .map(|row| parse::<Object>(row.get()).map_err(|_| format!("its {name} is no object")))
            .transpose()
    };
    let needed = |name: &str| row(name)?.ok_or_else(|| format!("its op needs a row in {name}"));
    let (before, after) = match op("op") {
        Some("c" | "r") => (None, Some(needed("after")?)),
        Some("u") => (row("before")?, Some(needed("after")?)),
        Some("d") => (Some(needed("before")?), None),
        Some("m") => return Ok(None),
        Some("t") => {
            return Err("it truncates the table, which is not supported; run DELETE FROM, and remove the line".into());
        }
        Some(other) => return Err(format!("its op is {}, and must be c, r, u or d", shown(other))),
        None => return Err("it has no op".into()),
    };
    Ok(Some(Event { line, schema, before, after }))
}

pub(super) fn decode(lines: &Lines, target: &Target) -> Result<Vec<Events>> {
    let mut events = Vec::new();
    for (line, text) in lines.iter()? {
        events.extend(event(line, text, target).map_err(|cause| at_line(&lines.input, line, cause))?);
    }
    events.chunk_by_mut(|a, b| a.schema == b.schema).map(|alike| build(alike, lines, target)).collect()
}

fn key_of<'a>(row: &Object<'a>, key: &[NestedFieldRef]) -> Object<'a> {
    Object(row.0.iter().filter(|entry| key.iter().any(|field| same_name(&field.name, &entry.0))).cloned().collect())
}

fn build(events: &mut [Event<'_>], lines: &Lines, target: &Target) -> Result<Events> {
    let (first_line, count) = (events[0].line, events.len() as u64);
    let hint = events[0].schema.map(hint_of).transpose().map_err(|cause| at_line(&lines.input, first_line, cause))?;
    let mut hint = hint.unwrap_or_default();
    let own =
        target.encodings.iter().map(|(name, own)| (name.clone(), Hint { encoding: Some(*own), parts: Vec::new() }));
    hint.parts.splice(0..0, own);

    let (mut rows, mut keys, mut has_row) = ((Vec::new(), Vec::new()), (Vec::new(), Vec::new()), Vec::new());
    for event in events {
        let (old, new) =
            [&event.before, &event.after].map(|row| row.as_ref().map(|row| key_of(row, &target.key))).into();
        // An update that changes the key removes the old one. Its before may also lack the key, and then says nothing.
        let is_same =
            |old: &Object, new: &Object| old.0.iter().map(|own| own.1.get()).eq(new.0.iter().map(|own| own.1.get()));
        let is_told = |old: &Object| old.0.len() == target.key.len() && old.0.iter().any(|own| own.1.get() != "null");
        let old = old.filter(|old| new.as_ref().is_none_or(|new| is_told(old) && !is_same(old, new)));
        for (key, is_new) in [(old, false), (new, true)].into_iter().filter_map(|(key, is_new)| Some((key?, is_new))) {
            if let Some(missing) =
                target.key.iter().find(|field| !key.0.iter().any(|own| same_name(&field.name, &own.0)))
            {
                return Err(at_line(
                    &lines.input,
                    event.line,
                    format_args!("it lacks the key column {}", missing.name),
                ));
            }
            keys.0.push(Some(key));
            keys.1.push(event.line);
            has_row.push(is_new);
        }
        if let Some(row) = event.after.take() {
            rows.0.push(Some(row));
            rows.1.push(event.line);
        }
    }
    let batch =
        |fields: &[NestedFieldRef], (objects, numbers): (Vec<Option<Object>>, Vec<u64>)| -> Result<RecordBatch> {
            let schema = Form::new(Strings::Offsets).schema(fields)?;
            // Debezium adds fields of its own to a flattened row.
            let columns =
                Columns { fields, types: schema.fields(), ignores: |key| key.starts_with("__") }.build(&objects, &hint);
            let wrong = |(row, cause): (usize, String)| {
                at_line(&lines.input, numbers.get(row).copied().unwrap_or(first_line), cause)
            };
            Ok(RecordBatch::try_new(schema, columns.map_err(wrong)?)?)
        };
    Ok(Events { rows: batch(&target.fields, rows)?, keys: batch(&target.key, keys)?, has_row, count })
}

/// Kafka Connect's description of a value.
#[derive(Deserialize)]
struct Described {
    field: Option<String>,
    name: Option<String>,
    parameters: Option<serde_json::Value>,
    fields: Option<Vec<Described>>,
    items: Option<Box<Described>>,
    keys: Option<Box<Described>>,
    values: Option<Box<Described>>,
    #[serde(rename = "type")]
    kind: Option<String>,
}

/// Of the rows of an event.
fn hint_of(schema: &str) -> Result<Hint, String> {
    let mut whole =
        parse::<Described>(schema).map_err(|cause| format!("its schema cannot be read: {cause}"))?.into_hint();
    let row = whole.parts.iter().position(|(name, row)| (name == "after" || name == "before") && !row.parts.is_empty());
    Ok(match row {
        Some(place) => whole.parts.swap_remove(place).1,
        None => whole,
    })
}

impl Described {
    fn into_hint(self) -> Hint {
        let scale = || {
            let scale = self.parameters.as_ref()?.get("scale")?;
            scale.as_i64().or_else(|| scale.as_str()?.parse().ok()).filter(|scale| i32::try_from(*scale).is_ok())
        };
        let name = self.name.as_deref().unwrap_or_default();
        let encoding =
            match name.strip_prefix("io.debezium.time.").or(name.strip_prefix("org.apache.kafka.connect.data.")) {
                Some("Date") => Encoding::named("days"),
                Some("Time" | "Timestamp") => Encoding::named("millis"),
                Some("MicroTime" | "MicroTimestamp") => Encoding::named("micros"),
                Some("NanoTime" | "NanoTimestamp") => Encoding::named("nanos"),
                Some("Decimal") => Some(Encoding::Base64(scale())),
                _ => (self.kind.as_deref() == Some("string")).then_some(Encoding::Text),
            };
        let named = self.fields.into_iter().flatten().map(|own| (own.field.clone().unwrap_or_default(), own));
        let inner = [("element", self.items), ("key", self.keys), ("value", self.values)];
        let inner = inner.into_iter().filter_map(|(name, own)| Some((name.to_owned(), *own?)));
        Hint { encoding, parts: named.chain(inner).map(|(name, own)| (name, own.into_hint())).collect() }
    }
}
