//! A metadata file's snapshots, kept as the text that was read.
//!
//! They are most of a file with a long history, and never change. So a commit only copies them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use iceberg::spec::TableMetadata;
use serde::de::IgnoredAny;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value as Json;
use serde_json::value::RawValue;

const KEY: &str = "snapshots";

/// `None` if the file has no list of them.
#[derive(Debug, Clone)]
pub(super) struct Snapshots(Option<Vec<(Heading, Arc<RawValue>)>>);

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Heading {
    snapshot_id: Option<i64>,
    sequence_number: Option<i64>,
    timestamp_ms: Option<i64>,
    summary: Option<Summary>,
}

#[derive(Debug, Clone, Deserialize)]
struct Summary {
    operation: Option<IgnoredAny>,
}

/// A file's other fields, with its snapshots.
pub(super) struct Whole<'a>(pub(super) &'a Json, pub(super) &'a Snapshots);

impl Serialize for Whole<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut file = serializer.serialize_map(None)?;
        for (key, value) in
            self.0.as_object().into_iter().flatten().filter(|field| field.0 != KEY || self.1.0.is_none())
        {
            file.serialize_entry(key, value)?;
        }
        if let Some(snapshots) = &self.1.0 {
            file.serialize_entry(KEY, &Vec::from_iter(snapshots.iter().map(|own| &*own.1)))?;
        }
        file.end()
    }
}

impl Snapshots {
    /// The other fields of a file, and its snapshots.
    pub(super) fn split(text: &[u8]) -> serde_json::Result<(Json, Self)> {
        let (others, list) = fields(text)?;
        let with_heading =
            |text: &RawValue| (serde_json::from_str(text.get()).unwrap_or_default(), text.to_owned().into());
        Ok((others, Self(list.map(|list| list.into_iter().map(with_heading).collect()))))
    }

    /// The fields of a model other than its snapshots.
    pub(super) fn others(model: &TableMetadata) -> serde_json::Result<Json> {
        Ok(fields(&serde_json::to_vec(model)?)?.0)
    }

    /// The same, and its snapshots: those that are among these as and where they are here, and then the rest.
    pub(super) fn updated_to(&self, model: &TableMetadata) -> serde_json::Result<(Json, Self)> {
        let (others, new) = Self::split(&serde_json::to_vec(model)?)?;
        let ids = |all: &Self| HashSet::<_>::from_iter(all.0.iter().flatten().map(|own| own.0.snapshot_id));
        let (known, mut wanted) = (ids(self), ids(&new));
        let mut added = Vec::from_iter(new.0.iter().flatten().filter(|own| !known.contains(&own.0.snapshot_id)));
        added.sort_by_key(|(heading, _)| (heading.sequence_number, heading.timestamp_ms));
        let kept = self.0.iter().flatten().filter(|own| wanted.remove(&own.0.snapshot_id));
        let all = Vec::from_iter(kept.chain(added).cloned());
        Ok((others, Self((self.0.is_some() || new.0.is_some()).then_some(all))))
    }

    /// Whether each has what the model needs, in a file of this format version.
    pub(super) fn are_complete(&self, version: u64) -> bool {
        let is_complete = |Heading { sequence_number, summary, .. }: &Heading| {
            (version == 1 || sequence_number.is_some()) && summary.as_ref().is_some_and(|own| own.operation.is_some())
        };
        self.0.iter().flatten().all(|own| is_complete(&own.0))
    }
}

fn fields(text: &[u8]) -> serde_json::Result<(Json, Option<Vec<&RawValue>>)> {
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(text)?;
    let list = fields.get(KEY).and_then(|list| serde_json::from_str::<Vec<&RawValue>>(list.get()).ok());
    list.as_ref().and_then(|_| fields.remove(KEY));
    let others = fields.into_iter().map(|(key, value)| Ok((key, serde_json::from_str(value.get())?)));
    Ok((Json::Object(others.collect::<serde_json::Result<_>>()?), list))
}
