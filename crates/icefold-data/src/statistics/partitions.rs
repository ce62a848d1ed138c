//! Adds up a snapshot's manifests by partition.
//!
//! See <https://iceberg.apache.org/spec/#partition-statistics>.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use iceberg::spec::PrimitiveType::{self, Int, Long};
use iceberg::spec::{FormatVersion, NestedField, PartitionStatisticsFile, Snapshot, StructType};
use icefold_base::{Result, bail};
use icefold_storage::NewFiles;
use icefold_table::manifest::{Content, Entry, Stats, Status};
use icefold_table::partition::SpecField;
use icefold_table::schema::{Form, Strings, parquet_types};
use icefold_table::{TableVersion, Value, footer_checksum};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::SchemaDescriptor;

/// One partition of one spec. Engines that update the file go by both.
#[derive(Default)]
struct Total {
    spec_id: i64,
    /// By [`Content`]. Deletion vectors count as rows, and not as files.
    rows: [i64; 3],
    files: [i64; 3],
    vectors: i64,
    data_bytes: i64,
    /// The time and id of the latest snapshot that changed it and has not expired.
    updated: Option<(i64, i64)>,
}

/// The columns after `partition`, whose ids count up from 2. Each has the first format version that requires it.
type Column = (&'static str, PrimitiveType, u8, fn(&Total) -> Option<i64>);
const NEVER: u8 = u8::MAX;
const COLUMNS: [Column; 12] = [
    ("spec_id", Int, 1, |total| Some(total.spec_id)),
    ("data_record_count", Long, 1, |total| Some(total.rows[0])),
    ("data_file_count", Int, 1, |total| Some(total.files[0])),
    ("total_data_file_size_in_bytes", Long, 1, |total| Some(total.data_bytes)),
    ("position_delete_record_count", Long, 3, |total| Some(total.rows[1])),
    ("position_delete_file_count", Int, 3, |total| Some(total.files[1])),
    ("equality_delete_record_count", Long, 3, |total| Some(total.rows[2])),
    ("equality_delete_file_count", Int, 3, |total| Some(total.files[2])),
    // Java would keep a number here as it is when it updates the others.
    ("total_record_count", Long, NEVER, |_| None),
    ("last_updated_at", Long, NEVER, |total| Some(total.updated?.0)),
    ("last_updated_snapshot_id", Long, NEVER, |total| Some(total.updated?.1)),
    ("dv_count", Int, 3, |total| Some(total.vectors)),
];

impl Total {
    fn add(&mut self, table: &TableVersion, Entry { file, snapshot_id, status, .. }: &Entry) {
        let changed = table.metadata().snapshot_by_id(*snapshot_id).map(|own| (own.timestamp_ms(), *snapshot_id));
        (self.spec_id, self.updated) = (file.partition.spec_id.into(), self.updated.max(changed));
        if *status != Status::Deleted {
            self.rows[file.content as usize] += file.record_count as i64;
            *(if file.is_deletion_vector() { &mut self.vectors } else { &mut self.files[file.content as usize] }) += 1;
            self.data_bytes += if file.content == Content::Data { file.size as i64 } else { 0 };
        }
    }
}

/// Stores the totals of each partition that `snapshot` has files in. `None` if there is none.
pub async fn write_partition_statistics(
    table: &TableVersion,
    snapshot: &Snapshot,
    files: &NewFiles,
) -> Result<Option<PartitionStatisticsFile>> {
    let unified = table.unified_partition_fields();
    if unified.is_empty() {
        bail!(Invalid, "table {} is not partitioned, and so has no partition statistics", table.name());
    }
    table.specs().try_for_each(|spec| spec.check_known())?;
    let mut totals = BTreeMap::<_, Total>::new();
    let mut lists = table.entries_in_order(table.manifests(snapshot).await?, Stats::none());
    while let Some(entries) = lists.try_next().await? {
        for entry in &entries {
            let partition = &entry.file.partition;
            let key = (table.unified_partition(&unified, partition), partition.spec_id);
            totals.entry(key).or_default().add(table, entry);
        }
    }
    totals.retain(|_, total| total.vectors + total.files.iter().sum::<i64>() > 0);
    if totals.is_empty() {
        return Ok(None);
    }
    let (partitions, totals): (Vec<_>, Vec<_>) = totals.into_iter().map(|((values, _), total)| (values, total)).unzip();
    let (bytes, snapshot_id) = (encode(table.version(), &unified, &partitions, &totals)?, snapshot.snapshot_id());
    let statistics_path =
        table.metadata_path(&format!("partition-stats-{snapshot_id}-{}.parquet", uuid::Uuid::new_v4()));
    let file_size_in_bytes = bytes.len() as i64;
    files.put(&statistics_path, bytes.into()).await?;
    Ok(Some(PartitionStatisticsFile { snapshot_id, statistics_path, file_size_in_bytes }))
}

fn encode(
    version: FormatVersion,
    unified: &[SpecField],
    partitions: &[Vec<Option<Value>>],
    totals: &[Total],
) -> Result<Vec<u8>> {
    let columns = &COLUMNS[..COLUMNS.len() - usize::from(version < FormatVersion::V3)];
    let parts =
        unified.iter().map(|field| Arc::new(NestedField::optional(field.id, &field.name, field.kind.clone().into())));
    let mut fields = vec![Arc::new(NestedField::required(1, "partition", StructType::new(parts.collect()).into()))];
    for ((name, kind, required_from, _), id) in columns.iter().zip(2..) {
        fields.push(Arc::new(NestedField::new(id, name, kind.clone().into(), version as u8 >= *required_from)));
    }
    let schema = Form::new(Strings::Offsets).schema(&fields)?;
    let DataType::Struct(parts) = schema.field(0).data_type() else { bail!(Internal, "a partition is no struct") };
    let values = parts.iter().enumerate().map(|(place, part)| {
        Value::to_array(&Vec::from_iter(partitions.iter().map(|own| own[place].clone())), part.data_type())
    });
    let mut arrays =
        vec![Arc::new(StructArray::try_new(parts.clone(), values.collect::<Result<_>>()?, None)?) as ArrayRef];
    for ((.., of), field) in columns.iter().zip(&schema.fields()[1..]) {
        let numbers = Vec::from_iter(totals.iter().map(|total| of(total).map(|number| Value::Int(number.into()))));
        arrays.push(Value::to_array(&numbers, field.data_type())?);
    }
    let properties = WriterProperties::builder()
        .set_created_by(footer_checksum::writer_name())
        .set_compression(Compression::GZIP(Default::default()));
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true)
        .with_parquet_schema(SchemaDescriptor::new(parquet_types::message(&fields)?));
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?;
    writer.write(&RecordBatch::try_new(schema, arrays)?)?;
    Ok(writer.into_inner()?)
}
