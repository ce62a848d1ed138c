//! Manifest lists.

use std::sync::Arc;

use bytes::Bytes;
use iceberg::spec::{FormatVersion, PrimitiveType, Snapshot};
use icefold_base::{Result, bail};

use super::{Entry, Status, avro_schemas};
use crate::avro::{Codec, Container, ContainerWriter, Decoder, Encoder, Schema};
use crate::predicate::Summary;
use crate::{TableVersion, Value};

/// A manifest, as a manifest list describes it.
#[derive(Debug, Clone, Default, PartialEq)]
#[allow(missing_docs, reason = "the fields are those of the specification's manifest_file")]
pub struct ManifestFile {
    pub path: Arc<str>,
    pub length: i64,
    pub spec_id: i32,
    pub holds_deletes: bool,
    pub sequence_number: i64,
    pub min_sequence_number: i64,
    pub added_snapshot_id: i64,
    /// `None` if they are left out, as format v1 allows, or cannot be true.
    pub counts: Option<Counts>,
    pub partitions: Vec<FieldSummary>,
    pub key_metadata: Option<Box<[u8]>>,
    pub first_row_id: Option<i64>,
}

/// A manifest's files and rows, each as added, existing and deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Counts {
    pub(crate) files: [i64; 3],
    rows: [i64; 3],
}

/// The values of one partition field within a manifest.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FieldSummary {
    pub(crate) contains_null: bool,
    pub(crate) contains_nan: Option<bool>,
    pub(crate) lower: Option<Box<[u8]>>,
    pub(crate) upper: Option<Box<[u8]>>,
}

impl Counts {
    /// The files that are added or existing.
    pub fn live_files(&self) -> i64 {
        self.files[0].saturating_add(self.files[1])
    }

    /// Their rows.
    pub fn live_rows(&self) -> i64 {
        self.rows[0].saturating_add(self.rows[1])
    }

    /// The files that the manifest's snapshot removed.
    pub fn deleted_files(&self) -> i64 {
        self.files[2]
    }

    pub(super) fn add(&mut self, status: Status, rows: u64) {
        let place = match status {
            Status::Added => 0,
            Status::Existing => 1,
            Status::Deleted => 2,
        };
        self.files[place] += 1;
        self.rows[place] = self.rows[place].saturating_add(rows as i64);
    }

    /// Whether some manifest could have them.
    fn are_possible(&self) -> bool {
        self.files.into_iter().zip(self.rows).all(|(files, rows)| files.min(rows) >= 0 && (files > 0 || rows == 0))
            && self.files != [0; 3]
    }

    pub(super) fn of(entries: &[Entry]) -> Self {
        let mut counts = Self::default();
        entries.iter().for_each(|entry| counts.add(entry.status, entry.file.record_count));
        counts
    }
}

impl FieldSummary {
    pub(crate) fn summary(&self, kind: &PrimitiveType) -> Summary {
        let bound = |bytes: &Option<Box<[u8]>>| Value::from_bytes(bytes.as_deref()?, kind);
        let (lower, upper) = (bound(&self.lower), bound(&self.upper));
        if lower.as_ref().zip(upper.as_ref()).is_some_and(|(lower, upper)| lower > upper) {
            return Summary::unknown(kind);
        }
        let mut summary = Summary::between(kind, lower, upper);
        summary.nulls = self.contains_null;
        summary.nans &= self.contains_nan != Some(false);
        summary
    }
}

impl ManifestFile {
    /// Whether it was written for a snapshot that is still being built.
    pub fn is_uncommitted(&self) -> bool {
        self.sequence_number == i64::MAX
    }

    /// False if the manifest holds only removed files.
    pub fn may_have_live_files(&self) -> bool {
        self.counts.is_none_or(|counts| counts.live_files() > 0)
    }
}

impl TableVersion {
    /// The manifests of a snapshot.
    pub async fn manifests(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
        let path = snapshot.manifest_list();
        if snapshot.encryption_key_id().is_some() {
            bail!(Unsupported, "table {} is encrypted, which is not supported", self.name());
        }
        let bytes = self.storage().read(path).await?;
        let mut manifests = Vec::new();
        Container::open(&bytes)
            .and_then(|list| list.for_each(|decoder, schema| decode(decoder, schema).map(|m| manifests.push(m))))
            .map_err(|error| error.context(format_args!("cannot read the manifest list {path}")))?;

        // An Avro file that is cut between two blocks is well formed, and would silently lose files.
        let recorded = snapshot.summary().additional_properties.get("total-data-files");
        if manifests.is_empty() && recorded.is_some_and(|total| total != "0") {
            bail!(Corrupt, "the manifest list {path} is empty, though its snapshot has data files");
        }
        Ok(manifests)
    }
}

fn decode(decoder: &mut Decoder<'_>, schema: &Schema) -> Option<ManifestFile> {
    let mut manifest = ManifestFile::default();
    let (mut files, mut rows) = ([None; 3], [None; 3]);
    for field in decoder.fields(schema)? {
        let schema = &field.schema;
        match field.id {
            500 => manifest.path = decoder.text(schema)??.into(),
            501 => manifest.length = decoder.number(schema)??,
            502 => manifest.spec_id = decoder.number(schema)?? as i32,
            517 => manifest.holds_deletes = decoder.number(schema)? == Some(1),
            515 => manifest.sequence_number = decoder.number(schema)?.unwrap_or(0),
            516 => manifest.min_sequence_number = decoder.number(schema)?.unwrap_or(0),
            503 => manifest.added_snapshot_id = decoder.number(schema)?.unwrap_or(-1),
            504..=506 => files[field.id as usize - 504] = decoder.number(schema)?,
            512..=514 => rows[field.id as usize - 512] = decoder.number(schema)?,
            507 => decoder.items(schema, |d, item| decode_summary(d, item).map(|s| manifest.partitions.push(s)))?,
            519 => manifest.key_metadata = decoder.binary(schema)?.map(Box::from),
            520 => manifest.first_row_id = decoder.number(schema)?,
            _ => decoder.skip(schema)?,
        }
    }
    let all = |counts: [Option<i64>; 3]| Some([counts[0]?, counts[1]?, counts[2]?]);
    manifest.counts =
        all(files).zip(all(rows)).map(|(files, rows)| Counts { files, rows }).filter(Counts::are_possible);
    (!manifest.path.is_empty()).then_some(manifest)
}

fn decode_summary(decoder: &mut Decoder<'_>, schema: &Schema) -> Option<FieldSummary> {
    let mut summary = FieldSummary::default();
    for field in decoder.fields(schema)? {
        match field.id {
            509 => summary.contains_null = decoder.number(&field.schema)? != Some(0),
            518 => summary.contains_nan = decoder.number(&field.schema)?.map(|flag| flag != 0),
            510 => summary.lower = decoder.binary(&field.schema)?.map(Box::from),
            511 => summary.upper = decoder.binary(&field.schema)?.map(Box::from),
            _ => decoder.skip(&field.schema)?,
        }
    }
    Some(summary)
}

/// The manifest list of `snapshot`. Beyond v1, every manifest must have its counts.
pub fn encode_list(version: FormatVersion, snapshot: &Snapshot, manifests: &[ManifestFile]) -> Result<Bytes> {
    let mut metadata = vec![
        ("snapshot-id", snapshot.snapshot_id().to_string()),
        ("parent-snapshot-id", snapshot.parent_snapshot_id().map_or("null".into(), |id| id.to_string())),
        ("format-version", (version as u8).to_string()),
    ];
    metadata.extend((version > FormatVersion::V1).then(|| ("sequence-number", snapshot.sequence_number().to_string())));
    metadata.extend(snapshot.first_row_id().map(|id| ("first-row-id", id.to_string())));
    let mut writer = ContainerWriter::new(&avro_schemas::manifest_file(version), Codec::Deflate, &metadata);
    for manifest in manifests {
        let Some(counts) = manifest.counts else { bail!(Internal, "{} has no counts", manifest.path) };
        writer.append(|encoder| encode(encoder, version, manifest, counts))?;
    }
    writer.finish()
}

fn encode(encoder: &mut Encoder, version: FormatVersion, manifest: &ManifestFile, counts: Counts) {
    encoder.bytes(&*manifest.path);
    encoder.long(manifest.length);
    encoder.long(manifest.spec_id);
    if version > FormatVersion::V1 {
        encoder.long(manifest.holds_deletes);
        encoder.long(manifest.sequence_number);
        encoder.long(manifest.min_sequence_number);
    }
    encoder.long(manifest.added_snapshot_id);
    for count in counts.files.into_iter().chain(counts.rows) {
        if version == FormatVersion::V1 { encoder.optional(Some(count), Encoder::long) } else { encoder.long(count) }
    }
    encoder.optional_array(manifest.partitions.iter(), |encoder, summary| {
        encoder.boolean(summary.contains_null);
        encoder.optional(summary.contains_nan, Encoder::boolean);
        encoder.optional(summary.lower.as_ref(), Encoder::bytes);
        encoder.optional(summary.upper.as_ref(), Encoder::bytes);
    });
    encoder.optional(manifest.key_metadata.as_ref(), Encoder::bytes);
    if version == FormatVersion::V3 {
        encoder.optional(manifest.first_row_id, Encoder::long);
    }
}
