//! Logs in JSON: Spark's and Trino's events, scan reports and exports, as lines, as a list or one after another.

use std::collections::HashSet;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, Cursor, Read};

use icefold_base::{Error, Result, error};
use icefold_ingest::text::{MAX_LINE_BYTES, Text, read_line, unreadable};
use icefold_storage::Input;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Deserializer, Map, Value, json};

use super::record::{Content, Emit, Place, Record, Role, role_of};
use crate::outcome::Reason;

/// The fields that hold a list of records, which is read without holding it.
const LISTS: [&str; 8] = ["queryexecutions", "queries", "events", "records", "data", "rows", "results", "items"];
/// Large or deep, and of no use.
const UNUSED: [&str; 5] = ["sparkPlanInfo", "details", "statistics", "metrics", "queryStats"];
const SPARK_EVENT: &[u8] = b"{\"Event\":\"";
const SPARK_QUERY: &str = "org.apache.spark.sql.execution.ui.SparkListenerSQLExecutionStart";

/// The ids of the latest queries. Trino reports each when it is created, and again when it is complete.
#[derive(Default)]
pub(crate) struct SeenIds {
    hasher: RandomState,
    generations: [HashSet<u64>; 2],
}

impl SeenIds {
    fn is_new(&mut self, id: &str) -> bool {
        const GENERATION: usize = 200_000;
        let (hash, [newer, older]) = (self.hasher.hash_one(id), &mut self.generations);
        if newer.len() >= GENERATION {
            *older = std::mem::take(newer);
        }
        !older.contains(&hash) && newer.insert(hash)
    }
}

struct Records<'a> {
    seen: &'a mut SeenIds,
    emit: Emit<'a>,
    /// In a file of lines, the current one.
    line: Option<u64>,
    count: u64,
    /// What `emit` failed with, which serde cannot carry.
    failure: Option<Error>,
}

pub(super) fn read(mut text: Text, input: &Input, seen: &mut SeenIds, emit: Emit<'_>) -> Result<()> {
    let mut first = Vec::new();
    (&mut text).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut first).map_err(|cause| unreadable(input, &cause))?;
    let has_lines = first.trim_ascii_start().starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(&first).is_ok();
    let mut text: Text = Box::new(Cursor::new(first).chain(text));
    let mut records = Records { seen, emit, line: None, count: 0, failure: None };
    if !has_lines {
        let mut json = Deserializer::from_reader(text);
        while json.end().is_err() {
            if let Err(cause) = records.deserialize(&mut json) {
                return Err(records.failure.unwrap_or_else(|| {
                    if cause.is_io() { unreadable(input, &cause.into()) } else { broken_at(input, cause.line()) }
                }));
            }
        }
        return Ok(());
    }
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        if read_line(&mut text, input, number, &mut line)? == 0 {
            break;
        }
        let is_other_event =
            line.strip_prefix(SPARK_EVENT).is_some_and(|rest| !rest.starts_with(SPARK_QUERY.as_bytes()));
        if is_other_event || line.trim_ascii().is_empty() {
            continue;
        }
        records.line = Some(number);
        // A log that is still being written may end in half a line.
        if records.deserialize(&mut Deserializer::from_slice(&line)).is_err() {
            records.failure.take().map_or(Ok(()), Err)?;
            (records.emit)(Record::new(Place::Line(number), Content::Skipped(Reason::BadJson)))?;
        }
    }
    Ok(())
}

/// The parser's own message could quote a query.
fn broken_at(input: &Input, line: usize) -> Error {
    error!(Invalid, "{}, line {line}: it is not JSON, or is cut short", input.location)
}

impl Records<'_> {
    fn take<E: de::Error>(&mut self, fields: Value) -> Result<(), E> {
        self.count += 1;
        let place = self.line.map_or(Place::Record(self.count), Place::Line);
        let Some(record) = record_of(&fields, place, self.seen) else { return Ok(()) };
        (self.emit)(record).map_err(|failure| E::custom(self.failure.insert(failure)))
    }
}

fn record_of(fields: &Value, place: Place, seen: &mut SeenIds) -> Option<Record> {
    if let Some(event) = fields["Event"].as_str() {
        let plan = fields["physicalPlanDescription"].as_str().filter(|_| event == SPARK_QUERY)?;
        return Some(Record {
            time_ms: fields["time"].as_i64(),
            ..Record::new(place, Content::SparkPlan(plan.into()))
        });
    }
    if fields["table-name"].is_string() {
        let report =
            json!({"table": fields["table-name"], "filter": fields.get("filter")?, "snapshot": fields["snapshot-id"]});
        return Some(Record::new(place, Content::ScanReport(report.to_string())));
    }
    if fields["metadata"]["queryId"].as_str().is_some_and(|id| !seen.is_new(id)) {
        return None;
    }
    // Athena's and Trino's have some of their fields one level down.
    let own = fields.as_object().into_iter().flatten();
    let all = own.clone().chain(own.filter_map(|field| field.1.as_object()).flatten());
    let plain = all.filter(|field| field.1.is_string() || field.1.is_number());
    let known = Vec::from_iter(plain.filter_map(|(name, value)| Some((role_of(name)?, value))));
    let cell = |role: Role| {
        // Of EXECUTE, the statement that it ran.
        let prepared = fields["metadata"].get("preparedQuery").filter(|own| role == Role::Text && own.is_string());
        let value =
            prepared.or_else(|| Some(known.iter().filter(|own| own.0.0 == role).min_by_key(|own| own.0.1)?.1))?;
        Some(value.as_str().map_or_else(|| value.to_string(), String::from))
    };
    let inputs = fields["ioMetadata"]["inputs"].as_array().into_iter().flatten();
    let inputs = inputs.filter_map(|input| Some(format!("{}.{}", input["schema"].as_str()?, input["table"].as_str()?)));
    Some(Record { inputs: inputs.collect(), ..Record::of_export(place, cell) })
}

impl<'de> DeserializeSeed<'de> for &mut Records<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Records<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a record, or a list of them")
    }

    fn visit_str<E: de::Error>(self, query: &str) -> Result<(), E> {
        self.take(json!({"query": query}))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let (mut fields, mut has_list) = (Map::new(), false);
        while let Some(name) = object.next_key::<String>()? {
            if LISTS.iter().any(|own| own.eq_ignore_ascii_case(&name)) {
                has_list |= object.next_value_seed(List(&mut *self))?;
            } else if UNUSED.contains(&&*name) {
                object.next_value::<IgnoredAny>()?;
            } else {
                fields.insert(name, object.next_value()?);
            }
        }
        if has_list { Ok(()) } else { self.take(fields.into()) }
    }
}

/// Reads a field that may be a list of records, and says whether it was. `rows` may as well be a count.
struct List<'a, 'b>(&'a mut Records<'b>);

impl<'de> DeserializeSeed<'de> for List<'_, '_> {
    type Value = bool;

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<bool, D::Error> {
        json.deserialize_any(self)
    }
}

macro_rules! no_list {
    ($($method:ident($kind:ty))*) => {
        $(fn $method<E>(self, _: $kind) -> Result<bool, E> {
            Ok(false)
        })*
    };
}

impl<'de> Visitor<'de> for List<'_, '_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<bool, A::Error> {
        self.0.visit_seq(list).map(|()| true)
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<bool, A::Error> {
        IgnoredAny.visit_map(object).map(|_| false)
    }

    fn visit_unit<E>(self) -> Result<bool, E> {
        Ok(false)
    }

    no_list! { visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str) }
}
