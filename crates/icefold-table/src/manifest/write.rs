//! Writes manifests.

use std::sync::Arc;

use iceberg::spec::{FormatVersion, PrimitiveType};
use icefold_base::{Result, bail, error};
use icefold_storage::NewFiles;

use super::{ColumnStats, Content, Counts, DataFile, Entry, FieldSummary, ManifestFile, Status, avro_schemas};
use crate::avro::{Codec, ContainerWriter, Encoder};
use crate::partition::Spec;
use crate::value::decimal_bytes;
use crate::{TableVersion, Value, uuid_order};

/// Writes entries of one spec and one kind of content, into as many manifests as their size needs.
///
/// Where a finished [`ManifestFile`] depends on the commit's sequence number, which changes with every attempt, it
/// holds `i64::MAX`.
pub struct ManifestWriter<'a> {
    table: &'a TableVersion,
    files: &'a NewFiles,
    spec: &'a Spec,
    holds_deletes: bool,
    snapshot_id: i64,
    target_bytes: usize,
    open: Option<OpenManifest>,
    finished: Vec<ManifestFile>,
}

struct OpenManifest {
    container: ContainerWriter,
    counts: Counts,
    min_sequence_number: i64,
    partitions: Vec<PartitionRange>,
}

#[derive(Clone, Default)]
struct PartitionRange {
    nulls: bool,
    nans: bool,
    bounds: Option<(Value, Value)>,
    /// The lowest and highest as Java orders them, if the values could be UUIDs.
    bounds_in_java: Option<(u128, u128)>,
}

impl<'a> ManifestWriter<'a> {
    /// A writer for the snapshot `snapshot_id`, which records its manifests in `files`.
    pub fn new(
        table: &'a TableVersion,
        files: &'a NewFiles,
        spec_id: i32,
        holds_deletes: bool,
        snapshot_id: i64,
    ) -> Result<Self> {
        let spec = table.spec(spec_id)?;
        spec.check_known()?;
        let target_bytes = table.properties().manifest_size()? as usize;
        Ok(Self { table, files, spec, holds_deletes, snapshot_id, target_bytes, open: None, finished: Vec::new() })
    }

    /// Makes one manifest, whatever its size.
    pub fn unsplit(self) -> Self {
        Self { target_bytes: usize::MAX, ..self }
    }

    /// Adds a new file. Without a sequence number it inherits the commit's.
    pub async fn add(&mut self, file: &DataFile, sequence_number: Option<i64>) -> Result<()> {
        self.append(Status::Added, self.snapshot_id, [sequence_number, None], file).await
    }

    /// Carries over a file of an earlier snapshot, as kept or as removed.
    pub async fn carry(&mut self, entry: &Entry, status: Status) -> Result<()> {
        let snapshot_id = if status == Status::Deleted { self.snapshot_id } else { entry.snapshot_id };
        self.append(status, snapshot_id, [Some(entry.sequence_number), entry.file_sequence_number], &entry.file).await
    }

    /// Stores the last manifest, and gives all of them.
    pub async fn finish(mut self) -> Result<Vec<ManifestFile>> {
        self.close().await?;
        Ok(self.finished)
    }

    async fn append(
        &mut self,
        status: Status,
        snapshot_id: i64,
        numbers: [Option<i64>; 2],
        file: &DataFile,
    ) -> Result<()> {
        let (version, spec) = (self.table.version(), self.spec);
        let partition = spec.fields.iter().zip(file.partition.values.iter());
        let partition = partition.map(|(field, value)| Ok((&field.kind, in_avro_form(value, &field.kind)?)));
        let partition = partition.collect::<Result<Vec<_>>>()?;
        let mut open = match self.open.take() {
            Some(open) => open,
            None => self.start()?,
        };
        open.container.append(|encoder| {
            encoder.long(status as i64);
            encoder.optional(Some(snapshot_id), Encoder::long);
            if version > FormatVersion::V1 {
                numbers.into_iter().for_each(|number| encoder.optional(number, Encoder::long));
            }
            encode_file(encoder, version, file, &partition);
        })?;
        open.counts.add(status, file.record_count);
        if let Some(number) = numbers[0].filter(|_| status != Status::Deleted) {
            open.min_sequence_number = open.min_sequence_number.min(number);
        }
        open.partitions.iter_mut().zip(file.partition.values.iter()).for_each(|(range, value)| range.include(value));
        let is_full = open.container.size() >= self.target_bytes;
        self.open = Some(open);
        if is_full { self.close().await } else { Ok(()) }
    }

    fn start(&self) -> Result<OpenManifest> {
        let (version, metadata) = (self.table.version(), self.table.metadata());
        // Readers bind the spec to this schema, so it must still have the spec's source columns.
        let has_sources = |schema: &&iceberg::spec::SchemaRef| {
            self.spec.fields.iter().all(|field| schema.field_by_id(field.source_id).is_some())
        };
        let schema = self.table.schemas_newest_first().find(has_sources).unwrap_or(metadata.current_schema());
        let spec_fields = metadata.partition_spec_by_id(self.spec.id).map(|spec| spec.fields());
        let unwritable = |cause| error!(Internal, "cannot write a manifest's header: {cause}");
        let header = [
            ("schema", serde_json::to_string(schema).map_err(unwritable)?),
            ("schema-id", schema.schema_id().to_string()),
            ("partition-spec", serde_json::to_string(spec_fields.unwrap_or_default()).map_err(unwritable)?),
            ("partition-spec-id", self.spec.id.to_string()),
            ("format-version", (version as u8).to_string()),
            ("content", if self.holds_deletes { "deletes" } else { "data" }.into()),
        ];
        let codec = self.table.properties().manifest_codec()?;
        Ok(OpenManifest {
            container: ContainerWriter::new(&avro_schemas::manifest_entry(version, self.spec)?, codec, &header),
            counts: Counts::default(),
            min_sequence_number: i64::MAX,
            partitions: vec![PartitionRange::default(); self.spec.fields.len()],
        })
    }

    async fn close(&mut self) -> Result<()> {
        let Some(open) = self.open.take() else { return Ok(()) };
        let path: Arc<str> = self.table.metadata_path(&format!("{}-m0.avro", uuid::Uuid::new_v4())).into();
        let bytes = open.container.finish()?;
        let ranges = open.partitions.iter().zip(&self.spec.fields);
        // Readers take one field's missing bounds to mean that it is all null, so all fields are summarised or none.
        let is_safe = ranges.clone().all(|(range, field)| field.kind != PrimitiveType::Uuid || range.holds_for_java());
        let partitions = ranges.filter(|_| is_safe).map(|(range, field)| FieldSummary {
            contains_null: range.nulls,
            contains_nan: Some(range.nans),
            lower: range.bounds.as_ref().map(|bounds| bounds.0.to_bytes(&field.kind).into()),
            upper: range.bounds.as_ref().map(|bounds| bounds.1.to_bytes(&field.kind).into()),
        });
        self.finished.push(ManifestFile {
            path: path.clone(),
            length: bytes.len() as i64,
            spec_id: self.spec.id,
            holds_deletes: self.holds_deletes,
            sequence_number: i64::MAX,
            min_sequence_number: open.min_sequence_number,
            added_snapshot_id: self.snapshot_id,
            counts: Some(open.counts),
            partitions: partitions.collect(),
            key_metadata: None,
            first_row_id: None,
        });
        self.files.put(&path, bytes).await
    }
}

impl crate::properties::Properties<'_> {
    /// How manifests are compressed.
    pub fn manifest_codec(&self) -> Result<Codec> {
        let codecs = [
            ("gzip", Codec::Deflate),
            ("zstd", Codec::Zstandard),
            ("snappy", Codec::Snappy),
            ("uncompressed", Codec::Null),
            ("none", Codec::Null),
        ];
        self.choice("write.manifest.compression-codec", &codecs)
    }
}

impl PartitionRange {
    fn holds_for_java(&self) -> bool {
        let in_java = |bound: &Value| uuid_order::as_in_java(bound.as_bytes()?);
        self.bounds.as_ref().and_then(|(lower, upper)| in_java(lower).zip(in_java(upper))) == self.bounds_in_java
    }

    fn include(&mut self, value: &Option<Value>) {
        if let Some(uuid) = value.as_ref().and_then(Value::as_bytes).and_then(uuid_order::as_in_java) {
            let (lower, upper) = self.bounds_in_java.unwrap_or((uuid, uuid));
            self.bounds_in_java = Some((lower.min(uuid), upper.max(uuid)));
        }
        match (value, &mut self.bounds) {
            (None, _) => self.nulls = true,
            (Some(value), _) if value.is_nan() => self.nans = true,
            (Some(value), None) => self.bounds = Some((value.clone(), value.clone())),
            (Some(value), Some((lower, _))) if value < lower => *lower = value.clone(),
            (Some(value), Some((_, upper))) if value > upper => *upper = value.clone(),
            _ => {}
        }
    }
}

/// Turns a decimal into its fixed bytes, and checks that any other value fits its type.
fn in_avro_form(value: &Option<Value>, kind: &PrimitiveType) -> Result<Option<Value>> {
    use PrimitiveType::*;
    let Some(value) = value else { return Ok(None) };
    let fits = match (value, kind) {
        (Value::Int(number), Decimal { precision, .. }) => {
            let size = decimal_bytes(*precision)?;
            if value.to_bytes(kind).len() <= size {
                return Ok(Some(Value::Bytes(number.to_be_bytes()[16 - size..].into())));
            }
            false
        }
        (Value::Int(number), Int | Date) => i32::try_from(*number).is_ok(),
        (Value::Int(_), Boolean | Long | Time | Timestamp | Timestamptz | TimestampNs | TimestamptzNs) => true,
        (Value::Float(_), Float | Double) | (Value::Bytes(_), String | Binary) => true,
        (Value::Bytes(bytes), Uuid) => bytes.len() == 16,
        (Value::Bytes(bytes), Fixed(size)) => bytes.len() as u64 == *size,
        _ => false,
    };
    if !fits {
        bail!(Invalid, "the partition value {value:?} does not fit its type {kind}");
    }
    Ok(Some(value.clone()))
}

fn encode_file(
    encoder: &mut Encoder,
    version: FormatVersion,
    file: &DataFile,
    partition: &[(&PrimitiveType, Option<Value>)],
) {
    let (v1, v3) = (version == FormatVersion::V1, version == FormatVersion::V3);
    if !v1 {
        encoder.long(file.content as i64);
    }
    encoder.bytes(&*file.path);
    encoder.bytes(&*file.format);
    for (kind, value) in partition {
        encoder.optional(value.as_ref(), |encoder, value| match (value, kind) {
            (Value::Bytes(bytes), PrimitiveType::String | PrimitiveType::Binary) => encoder.bytes(bytes),
            (Value::Int(number), _) if **kind != PrimitiveType::Boolean => encoder.long(*number as i64),
            _ => encoder.fixed(&value.to_bytes(kind)),
        });
    }
    encoder.long(file.record_count as i64);
    encoder.long(file.size as i64);
    if v1 {
        // A block size, which v1 requires and nothing reads.
        encoder.long(64 << 20);
    }
    let counts: [fn(&ColumnStats) -> Option<i64>; 4] = [|c| c.size, |c| c.values, |c| c.nulls, |c| c.nans];
    for count in counts {
        encoder.optional_array(file.columns.iter().filter_map(|c| Some((c.id, count(c)?))), |encoder, (id, count)| {
            encoder.long(id);
            encoder.long(count);
        });
    }
    type Bound = fn(&ColumnStats) -> Option<&[u8]>;
    let bounds: [Bound; 2] = [|c| c.lower.as_deref(), |c| c.upper.as_deref()];
    for bound in bounds {
        encoder.optional_array(file.columns.iter().filter_map(|c| Some((c.id, bound(c)?))), |encoder, (id, bound)| {
            encoder.long(id);
            encoder.bytes(bound);
        });
    }
    encoder.optional(file.key_metadata.as_ref(), Encoder::bytes);
    encoder.optional_array(file.split_offsets.iter().copied(), Encoder::long);
    if !v1 {
        encoder.optional_array(file.equality_ids.iter().copied(), Encoder::long);
    }
    encoder.optional(file.sort_order_id, Encoder::long);
    if v3 {
        encoder.optional(file.first_row_id.filter(|_| file.content == Content::Data), Encoder::long);
    }
    if !v1 {
        encoder.optional(file.referenced_data_file.as_deref(), Encoder::bytes);
    }
    if v3 {
        encoder.optional(file.content_offset, Encoder::long);
        encoder.optional(file.content_size, Encoder::long);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use iceberg::spec::{NestedField, PrimitiveType, Schema, Transform, UnboundPartitionSpec};
    use icefold_storage::Storage;

    use super::*;
    use crate::manifest::Stats;
    use crate::partition::Partition;
    use crate::{Definition, TableName};

    #[tokio::test]
    async fn entries_read_back_whole_and_only_new_ones_inherit() {
        let folder = tempfile::tempdir().unwrap();
        // This is no Avro name.
        let field = Arc::new(NestedField::optional(1, "1st day", PrimitiveType::Long.into()));
        let spec =
            UnboundPartitionSpec::builder().add_partition_field(1, "1st day", Transform::Identity).unwrap().build();
        let plain = Definition::new(
            Schema::builder().with_fields([field]).build().unwrap(),
            folder.path().display().to_string(),
        );
        let table =
            TableVersion::define(&Storage::local(), &TableName::new("db", "t"), Definition { spec, ..plain }).unwrap();
        let file = |name: &str, day: Option<i128>| {
            let columns = vec![ColumnStats { id: 1, values: Some(3), nulls: Some(0), ..ColumnStats::default() }];
            let partition = Partition { spec_id: 0, values: [day.map(Value::Int)].into() };
            DataFile { record_count: 3, size: 900, columns, ..DataFile::new(name.into(), partition) }
        };
        let old = Entry {
            status: Status::Existing,
            snapshot_id: 4,
            sequence_number: 2,
            file_sequence_number: Some(3),
            file: file("old", None),
        };

        let files = NewFiles::new(table.storage());
        let mut writer = ManifestWriter::new(&table, &files, 0, false, 77).unwrap();
        writer.add(&file("new", Some(5)), None).await.unwrap();
        writer.carry(&old, Status::Existing).await.unwrap();
        writer.carry(&old, Status::Deleted).await.unwrap();
        let manifest = ManifestFile { sequence_number: 9, ..writer.finish().await.unwrap().remove(0) };
        files.sync().await.unwrap();

        let new = Entry {
            status: Status::Added,
            snapshot_id: 77,
            sequence_number: 9,
            file_sequence_number: Some(9),
            file: file("new", Some(5)),
        };
        let removed = Entry { status: Status::Deleted, snapshot_id: 77, ..old.clone() };
        assert_eq!(table.entries(&manifest, &Stats::All).await.unwrap(), [new, old, removed]);
        let counts = manifest.counts.unwrap();
        assert_eq!((counts.live_files(), counts.live_rows(), counts.deleted_files()), (2, 6, 1));
    }
}
