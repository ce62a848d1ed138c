//! Reads and writes a table's metadata file.
//!
//! iceberg-rust's model drops the refs of a v1 table, shuffles arrays and forgets fields that it does not know.
//! So the JSON as it was read is kept beside the model, and a new file is the old one with only the changes made.

mod lenient;
mod snapshots;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::sync::Arc;

use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, Schema, SchemaRef, SnapshotReference, SnapshotRetention, TableMetadata};
use icefold_base::{Error, Result, bail, error};
use serde::Deserialize;
use serde_json::Value as Json;

use self::lenient::{diagnose, hides_defaults, readable};
use self::snapshots::{Snapshots, Whole};

/// Other arrays than the snapshots whose elements never change once written, each with the field that identifies an element.
const IMMUTABLE_ELEMENTS: [(&str, &str); 3] =
    [("schemas", "schema-id"), ("partition-specs", "spec-id"), ("sort-orders", "order-id")];

/// A metadata file, both as iceberg-rust's model and as the JSON that was read.
#[derive(Debug)]
pub struct MetadataFile {
    pub(crate) metadata: TableMetadata,
    pub(crate) refs: BTreeMap<String, SnapshotReference>,
    /// All but the snapshots.
    json: Json,
    snapshots: Snapshots,
}

impl MetadataFile {
    pub(crate) fn new(metadata: TableMetadata) -> Result<Self> {
        Self::from_json(to_json(&metadata)?)
    }

    pub(crate) fn json(&self) -> &Json {
        &self.json
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        let text = unzipped(bytes)?;
        match Snapshots::split(&text) {
            Ok((json, snapshots)) => Self::from_parts(json, snapshots),
            Err(_) => Self::decode::<Json>(&text).and_then(|_| Err(no_version())),
        }
    }

    /// Any part of a metadata file, which may be zipped.
    pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T> {
        serde_json::from_slice(&unzipped(bytes)?).map_err(|cause| error!(Corrupt, "it is not valid JSON: {cause}"))
    }

    pub(crate) fn from_json(json: Json) -> Result<Self> {
        Self::parse(json.to_string().as_bytes())
    }

    fn from_parts(json: Json, snapshots: Snapshots) -> Result<Self> {
        let version = match json["format-version"].as_u64() {
            Some(version @ 1..=3) => version,
            Some(version) => bail!(Unsupported, "format version {version} is not supported, only 1 to 3"),
            None => return Err(no_version()),
        };
        let as_it_is = || serde_json::from_slice(&serde_json::to_vec(&Whole(&readable(&json), &snapshots)).ok()?).ok();
        let metadata: TableMetadata = match snapshots.are_complete(version).then(as_it_is).flatten() {
            Some(metadata) => metadata,
            None => {
                let readable = readable(&to_json(&Whole(&json, &snapshots))?);
                TableMetadata::deserialize(&readable).map_err(|cause| diagnose(&readable, &cause))?
            }
        };
        let refs = Option::<BTreeMap<String, SnapshotReference>>::deserialize(&json["refs"]);
        let mut refs = refs.map_err(|cause| error!(Corrupt, "its refs cannot be read: {cause}"))?.unwrap_or_default();
        if let Some(current) = metadata.current_snapshot_id() {
            let main = SnapshotReference::new(current, SnapshotRetention::branch(None, None, None));
            refs.entry(MAIN_BRANCH.into()).or_insert(main);
        }
        Ok(Self { metadata, refs, json, snapshots })
    }

    /// Every schema, with the default values that [`readable`] keeps from the model.
    pub(crate) fn schemas(&self) -> Vec<SchemaRef> {
        let whole = |schema: &SchemaRef| {
            let stored = self.json["schemas"].as_array().filter(|_| hides_defaults(&self.json))?;
            Schema::deserialize(stored.iter().find(|own| own["schema-id"] == schema.schema_id())?).ok().map(Arc::new)
        };
        self.metadata.schemas_iter().map(|schema| whole(schema).unwrap_or_else(|| schema.clone())).collect()
    }

    /// Refuses a file that no update could be made to.
    pub fn check_updatable(&self, location: Option<&str>) -> Result<()> {
        let model = self.without_unbindable_spec()?.unwrap_or_else(|| self.metadata.clone());
        Ok(model.into_builder(location.map(String::from)).build().map(drop)?)
    }

    /// The file after `updates`, and the earlier metadata files that its log no longer names.
    pub fn updated(&self, location: Option<&str>, updates: &[TableUpdate]) -> Result<(Self, Vec<String>)> {
        let changes_spec =
            |update: &&TableUpdate| matches!(update, TableUpdate::AddSpec { .. } | TableUpdate::SetDefaultSpec { .. });
        if updates.iter().any(|update| changes_spec(&update)) {
            let others = Vec::from_iter(updates.iter().filter(|update| !changes_spec(update)).cloned());
            if !others.iter().any(|update| matches!(update, TableUpdate::SetCurrentSchema { .. })) {
                return self.with_specs(updates)?.updated(location, &others);
            }
            // The old spec may not fit the new columns, nor the new one the old, so there is none in between.
            let (next, evicted) = self.without_spec()?.updated(location, &others)?;
            let mut json = next.json.clone();
            json["partition-specs"] = self.specs()?.into();
            return Ok((next.with_specs_in(json, updates)?, evicted));
        }
        let stand_in = self.without_unbindable_spec()?;
        let base = stand_in.as_ref().unwrap_or(&self.metadata);
        let mut builder = base.clone().into_builder(location.map(String::from));
        let mut refs = self.refs.clone();
        for update in updates {
            builder = update.clone().apply(builder)?;
            match update {
                TableUpdate::SetSnapshotRef { ref_name, reference } => {
                    refs.insert(ref_name.clone(), reference.clone());
                }
                TableUpdate::RemoveSnapshotRef { ref_name } => {
                    refs.remove(ref_name);
                }
                _ => {}
            }
        }
        let built = builder.build()?;
        refs.retain(|_, reference| built.metadata.snapshot_by_id(reference.snapshot_id).is_some());

        let before = Snapshots::others(base).map_err(unwritable)?;
        let (after, snapshots) = self.snapshots.updated_to(&built.metadata).map_err(unwritable)?;
        let mut json = self.json.clone();
        let (Some(fields), Some(before), Json::Object(after)) = (json.as_object_mut(), before.as_object(), after)
        else {
            bail!(Internal, "table metadata is not a JSON object");
        };
        fields.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
        for (key, value) in after {
            if let Some((_, id)) = IMMUTABLE_ELEMENTS.iter().find(|array| array.0 == key) {
                let elements = merged(&self.json[&key], &value, id);
                fields.insert(key, elements);
            } else if before.get(&key) != Some(&value) || !fields.contains_key(&key) {
                fields.insert(key, value);
            }
        }
        fields.insert("refs".into(), to_json(&refs)?);
        let evicted = built.expired_metadata_logs.into_iter().map(|entry| entry.metadata_file).collect();
        let is_model_partial = stand_in.is_some() || built.metadata.format_version() != base.format_version();
        let next = if is_model_partial {
            Self::from_parts(json, snapshots)?
        } else {
            Self { metadata: built.metadata, refs, json, snapshots }
        };
        Ok((next, evicted))
    }

    fn specs(&self) -> Result<Vec<Json>> {
        match self.json["partition-specs"].as_array() {
            Some(specs) => Ok(specs.clone()),
            None => Ok(vec![to_json(self.metadata.default_partition_spec())?]),
        }
    }

    /// The file after those of `updates` that change its specs. Their ids must all be given.
    fn with_specs(&self, updates: &[TableUpdate]) -> Result<Self> {
        let mut json = self.json.clone();
        json["partition-specs"] = self.specs()?.into();
        self.with_specs_in(json, updates)
    }

    fn with_specs_in(&self, mut json: Json, updates: &[TableUpdate]) -> Result<Self> {
        let mut last_field_id = self.metadata.last_partition_id();
        let mut specs = json["partition-specs"].as_array().cloned().unwrap_or_default();
        for update in updates {
            match update {
                TableUpdate::AddSpec { spec } => {
                    last_field_id =
                        spec.fields().iter().filter_map(|field| field.field_id).fold(last_field_id, i32::max);
                    specs.push(to_json(spec)?);
                }
                TableUpdate::SetDefaultSpec { spec_id } => {
                    let Some(spec) = specs.iter().rfind(|spec| *spec_id == -1 || spec["spec-id"] == *spec_id) else {
                        bail!(NotFound, "there is no partition spec {spec_id}")
                    };
                    json["default-spec-id"] = spec["spec-id"].clone();
                    if let Some(of_v1) = json.get_mut("partition-spec") {
                        *of_v1 = spec["fields"].clone();
                    }
                }
                _ => {}
            }
        }
        (json["partition-specs"], json["last-partition-id"]) = (specs.into(), last_field_id.into());
        Self::from_parts(json, self.snapshots.clone())
    }

    /// The builder checks the default spec by rules that real ones break, such as v1's several void fields of one
    /// column. For such a table it gets a copy in which that spec is empty. Only what it changes is taken from it.
    fn without_unbindable_spec(&self) -> Result<Option<TableMetadata>> {
        let spec = self.metadata.default_partition_spec();
        if (**spec).clone().into_unbound().bind(self.metadata.current_schema().clone()).is_ok() {
            return Ok(None);
        }
        Ok(Some(self.without_spec()?.metadata))
    }

    /// A copy whose default spec is empty.
    fn without_spec(&self) -> Result<Self> {
        let (mut json, mut specs) = (self.json.clone(), self.specs()?);
        let default = specs.iter_mut().filter(|own| own["spec-id"] == self.metadata.default_partition_spec_id());
        default.for_each(|own| own["fields"] = Json::Array(Vec::new()));
        json["partition-specs"] = specs.into();
        Self::from_parts(json, self.snapshots.clone())
    }

    /// Whether the two agree on everything that a change of metadata alone can change.
    pub fn says_the_same_as(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.metadata, &other.metadata);
        let snapshots = |of: &TableMetadata| BTreeSet::from_iter(of.snapshots().map(|snapshot| snapshot.snapshot_id()));
        let ids = |of: &TableMetadata| -> [BTreeSet<i32>; 3] {
            let (schemas, specs) =
                (of.schemas_iter().map(|s| s.schema_id()), of.partition_specs_iter().map(|s| s.spec_id()));
            [of.current_schema().identifier_field_ids().collect(), schemas.collect(), specs.collect()]
        };
        self.refs == other.refs
            && (own.uuid(), own.format_version()) == (theirs.uuid(), theirs.format_version())
            && own.current_schema().as_struct() == theirs.current_schema().as_struct()
            && ids(own) == ids(theirs)
            && own.default_partition_spec().fields() == theirs.default_partition_spec().fields()
            && own.default_sort_order().fields == theirs.default_sort_order().fields
            && own.properties() == theirs.properties()
            && snapshots(own) == snapshots(theirs)
    }

    pub(crate) fn to_bytes(&self, gzip: bool) -> Result<Vec<u8>> {
        let text = serde_json::to_vec(&Whole(&self.json, &self.snapshots)).map_err(unwritable)?;
        if !gzip {
            return Ok(text);
        }
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(&text).and_then(|()| encoder.finish()).map_err(|cause| error!(Internal, "{cause}"))
    }
}

fn unzipped(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    if !bytes.starts_with(&[0x1F, 0x8B]) {
        return Ok(bytes.into());
    }
    let mut text = Vec::new();
    flate2::bufread::GzDecoder::new(bytes).read_to_end(&mut text).map_err(|cause| error!(Corrupt, "{cause}"))?;
    Ok(text.into())
}

fn no_version() -> Error {
    error!(Corrupt, "it has no format-version")
}

fn unwritable(cause: serde_json::Error) -> Error {
    error!(Invalid, "cannot write table metadata: {cause}")
}

fn to_json(value: &impl serde::Serialize) -> Result<Json> {
    serde_json::to_value(value).map_err(unwritable)
}

/// The elements of `new`: those that `old` has, as and where it has them, and then the rest.
fn merged(old: &Json, new: &Json, id: &str) -> Json {
    let elements = |array: &'_ Json| array.as_array().cloned().unwrap_or_default();
    let mut added: BTreeMap<_, _> = elements(new).into_iter().map(|element| (element[id].as_i64(), element)).collect();
    let mut kept = elements(old);
    kept.retain(|element| added.remove(&element[id].as_i64()).is_some());
    kept.into_iter().chain(added.into_values()).collect()
}
