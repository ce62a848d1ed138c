//! Debezium's JSON: an event with its schema, the event alone, or the row alone as `ExtractNewRecordState` leaves it.

use std::borrow::Cow;

use arrow::array::RecordBatch;
use iceberg::spec::NestedFieldRef;
use icefold_base::Result;
use icefold_table::schema::shape::same_name;
use icefold_table::schema::{Form, Strings};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::schema::Described;
use super::suspects::{Reason, Suspect};
use super::{Decoded, Doubt, Events, Marker, Target, stand_ins};
use crate::text::json::columns::Columns;
use crate::text::json::lines::{Lines, Object, parse};
use crate::text::{at_line, shown};

enum Message<'a> {
    Change(Event<'a>),
    /// It follows a delete, so that Kafka can forget the key. A flattened stream has nothing else in its place.
    Tombstone,
    /// It changes no row.
    Other,
}

struct Event<'a> {
    line: u64,
    schema: Option<&'a str>,
    origin: Origin<'a>,
    is_flattened: bool,
    is_update: bool,
    /// The row that it removes, if it says.
    before: Option<Object<'a>>,
    /// The row that it leaves.
    after: Option<Object<'a>>,
}

/// Where an event comes from, as far as it says.
#[derive(Default, Clone, PartialEq, Deserialize)]
struct Origin<'a> {
    #[serde(borrow)]
    connector: Option<Name<'a>>,
    db: Option<Name<'a>>,
    schema: Option<Name<'a>>,
    table: Option<Name<'a>>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Origin<'a> {
    /// From the fields that `add.fields` puts in a flattened row.
    fn in_row(row: &Object<'a>) -> Self {
        let get = |names: [&str; 2]| parse(names.iter().find_map(|name| row.get(name))?.get()).ok();
        Self {
            connector: get(["__connector", "__source_connector"]),
            db: get(["__db", "__source_db"]),
            schema: get(["__schema", "__source_schema"]),
            table: get(["__table", "__source_table"]),
        }
    }

    fn is(&self, connector: &str) -> bool {
        self.connector.as_ref().is_some_and(|own| own.0 == connector)
    }

    fn table_name(&self) -> Option<String> {
        let parts = [&self.db, &self.schema, &self.table].into_iter().flatten().map(|part| &*part.0);
        self.table.is_some().then(|| Vec::from_iter(parts).join("."))
    }
}

/// Whether a line is a tombstone, by its looks alone.
pub(super) fn is_tombstone(line: &[u8]) -> bool {
    let dense = Vec::from_iter(line.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).take(64));
    [&b"null"[..], br#"{"schema":null,"payload":null}"#].contains(&&dense[..])
}

fn message<'a>(line: u64, text: &'a str, target: &Target) -> Result<Message<'a>, String> {
    if text == "null" {
        return Ok(Message::Tombstone);
    }
    let (mut object, mut schema) = (Object::of_line(text)?, None);
    let is_column = |name: &str| target.fields.iter().any(|field| same_name(&field.name, name));
    let is_wrapper = object.0.iter().all(|entry| entry.0 == "schema" || entry.0 == "payload");
    if object.has("payload") && is_wrapper && (object.has("schema") || !is_column("payload")) {
        let Some(payload) = object.get("payload") else { return Ok(Message::Tombstone) };
        (schema, object) = (object.get("schema").map(RawValue::get), parse(payload.get())?);
    }
    let op = |key: &str| object.get(key).map(|op| op.get().trim_matches('"'));
    let has_rows = ["before", "after"].into_iter().any(|name| object.has(name) && !is_column(name));
    if !has_rows && (!object.has("op") || is_column("op")) {
        let is_delete = op("__deleted") == Some("true") || op("__op") == Some("d");
        let (origin, is_update) = (Origin::in_row(&object), op("__op") == Some("u"));
        let (before, after) = if is_delete { (Some(object), None) } else { (None, Some(object)) };
        return Ok(Message::Change(Event { line, schema, origin, is_flattened: true, is_update, before, after }));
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
        Some("m") => return Ok(Message::Other),
        Some("t") => {
            return Err("it truncates the table, which is not supported; cut the source before this line and apply \
                        that, run DELETE FROM, and then put back what follows the line"
                .into());
        }
        Some(other) => return Err(format!("its op is {}, and must be c, r, u or d", shown(other))),
        None => return Err("it has no op".into()),
    };
    let origin = object.get("source").and_then(|source| parse(source.get()).ok()).unwrap_or_default();
    let is_update = op("op") == Some("u");
    Ok(Message::Change(Event { line, schema, origin, is_flattened: false, is_update, before, after }))
}

pub(super) fn decode(lines: &Lines, target: &Target) -> Result<Decoded> {
    let (mut events, mut markers) = (Vec::<Event>::new(), Vec::new());
    for (line, text) in lines.iter()? {
        match message(line, text, target).map_err(|cause| at_line(&lines.input, line, cause))? {
            Message::Change(event) => {
                if events.last().is_none_or(|last| last.origin != event.origin) {
                    markers.extend(event.origin.table_name().map(|name| (line, Marker::Table(name))));
                }
                markers.extend(event.after.is_none().then_some((line, Marker::Delete)));
                events.push(event);
            }
            Message::Tombstone => markers.push((line, Marker::Tombstone)),
            Message::Other => {}
        }
    }
    let hides_deletes =
        |event: &Event| event.is_flattened && event.after.as_ref().is_some_and(|row| !row.has("__deleted"));
    let may_lack_deletes = events.iter().any(hides_deletes);
    let alike = events.chunk_by_mut(|a, b| (a.schema, a.is_flattened) == (b.schema, b.is_flattened));
    let events = alike.map(|alike| build(alike, lines, target)).collect::<Result<_>>()?;
    Ok(Decoded { events, markers, may_lack_deletes })
}

fn key_of<'a>(row: &Object<'a>, key: &[NestedFieldRef]) -> Object<'a> {
    Object(row.0.iter().filter(|entry| key.iter().any(|field| same_name(&field.name, &entry.0))).cloned().collect())
}

/// `None` if the row lacks the column, or it is null there.
fn value_of<'a>(row: &Object<'a>, column: &str) -> Option<&'a str> {
    row.0.iter().find(|entry| same_name(column, &entry.0)).map(|entry| entry.1.get()).filter(|json| *json != "null")
}

impl<'a> Event<'a> {
    /// The key whose row it removes, and the key of the row that it leaves.
    fn keys(&self, target: &Target) -> Result<[Option<Object<'a>>; 2], String> {
        let [old, new] = [&self.before, &self.after].map(|row| row.as_ref().map(|row| key_of(row, &target.key)));
        let is_missing = |key: &Object, field: &NestedFieldRef| !key.0.iter().any(|own| same_name(&field.name, &own.0));
        if let Some(key) = new.as_ref().or(old.as_ref())
            && let Some(missing) = target.key.iter().find(|field| is_missing(key, field))
        {
            return Err(format!("it lacks the key column {}", missing.name));
        }
        let null_in = |key: &Object| target.key.iter().find(|field| value_of(key, &field.name).is_none());
        let Some(new) = new else {
            // MySQL sends whole rows, and so a null that is meant.
            return match old.as_ref().and_then(null_in).filter(|_| !self.origin.is("mysql")) {
                Some(field) => Err(format!("it deletes, and lacks the key column {}; {}", field.name, Reason::ADVICE)),
                None => Ok([old, None]),
            };
        };
        // An update that changes the key removes the old one. Its before may also lack the key, and then says nothing.
        let is_told = |old: &Object| old.0.len() == target.key.len() && old.0.iter().any(|own| own.1.get() != "null");
        let is_same = |old: &Object| old.0.iter().map(|own| own.1.get()).eq(new.0.iter().map(|own| own.1.get()));
        Ok([old.filter(|old| is_told(old) && !is_same(old)), Some(new)])
    }

    /// Why the change of `key` cannot be judged without the row that it finds.
    fn reasons_to_look(&self, key: &Object, is_new: bool, row: &Described, target: &Target) -> Vec<Reason> {
        let mut reasons = Vec::new();
        let checks_keys = !target.accepted.has(Doubt::UnmatchedKeys);
        // A replica identity has a column, so the only one with a value is it.
        let values = self.before.iter().flat_map(|row| &row.0).filter(|own| own.1.get() != "null");
        let is_identity = key.0.len() == 1 && values.map(|own| &own.0).eq(key.0.iter().map(|own| &own.0));
        if !is_new && checks_keys && !is_identity && !self.origin.is("mysql") {
            let is_stand_in =
                |name: &str, json: &str| json == "null" || stand_ins::is_blank(json) || row.is_default(name, json);
            let blank = key.0.iter().find(|(name, value)| is_stand_in(name, value.get()));
            reasons.extend(blank.map(|(name, _)| Reason::BlankKey(name.to_string())));
        }
        // Under PostgreSQL's default replica identity, an update does not say what the row was.
        let is_blind = is_new && self.is_update && self.before.is_none() && self.origin.is("postgresql");
        if let Some(after) = self.after.as_ref().filter(|_| is_blind) {
            reasons.extend(target.moving_key.clone().filter(|_| checks_keys).map(Reason::MovedKey));
            let fields = target.fields.iter().enumerate().filter(|_| !target.accepted.has(Doubt::Nulls));
            let nulls = fields.filter(|(_, field)| stand_ins::arrives_as_null(field, row) && after.has(&field.name));
            reasons.extend(nulls.filter(|own| value_of(after, &own.1.name).is_none()).map(|own| Reason::Null(own.0)));
        }
        reasons
    }
}

fn build(events: &mut [Event<'_>], lines: &Lines, target: &Target) -> Result<Events> {
    let (first_line, is_flattened, count) = (events[0].line, events[0].is_flattened, events.len() as u64);
    let described = events[0].schema.map(Described::row_of).transpose();
    let described = described.map_err(|cause| at_line(&lines.input, first_line, cause))?.unwrap_or_default();

    let (mut rows, mut keys) = ((Vec::new(), Vec::new()), (Vec::new(), Vec::new()));
    let (mut has_row, mut suspects) = (Vec::new(), Vec::new());
    for event in events {
        let (line, wrong) = (event.line, |cause: String| at_line(&lines.input, event.line, cause));
        let values = || event.after.iter().flat_map(|row| &row.0);
        if let Some((name, _)) = values().find(|(_, value)| target.placeholders.has(value.get())) {
            let advice = "set REPLICA IDENTITY FULL on the source table";
            return Err(wrong(format!("its {} is a placeholder and not the value; {advice}", shown(name))));
        }
        let [old, new] = event.keys(target).map_err(wrong)?;
        for (key, is_new) in [(old, false), (new, true)].into_iter().filter_map(|(key, is_new)| Some((key?, is_new))) {
            let reasons = event.reasons_to_look(&key, is_new, &described, target);
            suspects.extend(reasons.into_iter().map(|reason| Suspect { key: has_row.len(), line, reason }));
            keys.0.push(Some(key));
            keys.1.push(line);
            has_row.push(is_new);
        }
        if let Some(row) = event.after.take() {
            rows.0.push(Some(row));
            rows.1.push(line);
        }
    }
    let hints = described.hints(target);
    // Debezium adds fields of its own to a flattened row.
    let ignores: fn(&str) -> bool = if is_flattened { |key| key.starts_with("__") } else { |_| false };
    let batch =
        |fields: &[NestedFieldRef], (objects, numbers): (Vec<Option<Object>>, Vec<u64>)| -> Result<RecordBatch> {
            let schema = Form::new(Strings::Offsets).schema(fields)?;
            let columns = Columns { fields, types: schema.fields(), ignores }.build(&objects, &hints);
            let wrong = |(row, cause): (usize, String)| {
                at_line(&lines.input, numbers.get(row).copied().unwrap_or(first_line), cause)
            };
            Ok(RecordBatch::try_new(schema, columns.map_err(wrong)?)?)
        };
    let (rows, keys) = (batch(&target.fields, rows)?, batch(&target.key, keys)?);
    Ok(Events { input: lines.input.clone(), rows, keys, has_row, suspects, count })
}
