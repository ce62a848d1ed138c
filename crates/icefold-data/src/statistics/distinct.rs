//! Counts the distinct values of columns, as Theta sketches in a Puffin file.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datasketches::hash::value::raw_bytes;
use datasketches::theta::{ThetaSketch, ThetaSketchBuilder, ThetaUnionBuilder};
use futures::TryStreamExt;
use iceberg::spec::{BlobMetadata, PrimitiveType, Snapshot, StatisticsFile};
use icefold_base::resources::{Resources, run_all};
use icefold_base::{Error, Result, bail, error};
use icefold_storage::NewFiles;
use icefold_table::predicate::Predicate;
use icefold_table::scan::Split;
use icefold_table::schema::{ColumnPath, Form, Strings};
use icefold_table::{TableVersion, Value};
use parking_lot::Mutex;

use crate::deletes;
use crate::puffin::Puffin;
use crate::read::{DeletedRows, Reader};

/// A sketch keeps 2^13 hashes, which gives a standard error of 1.1%.
const LOG_HASHES: u8 = 13;
/// What one takes in memory while it is filled.
const SKETCH_BYTES: usize = 16 << LOG_HASHES;

/// One column's values so far.
struct Distinct {
    sketch: ThetaSketch,
    /// Java's sketches pass over an empty value, so ours do too. It still counts.
    has_empty_value: bool,
}

fn internal(cause: impl std::fmt::Display) -> Error {
    error!(Internal, "{cause}")
}

impl Distinct {
    fn new() -> Result<Self> {
        let sketch = ThetaSketchBuilder::default().lg_k(LOG_HASHES).build().map_err(internal)?;
        Ok(Self { sketch, has_empty_value: false })
    }

    fn add(&mut self, bytes: &[u8]) {
        if bytes.is_empty() { self.has_empty_value = true } else { self.sketch.update(raw_bytes::from_slice(bytes)) }
    }

    /// Adds each value in Iceberg's binary form.
    fn add_all(&mut self, values: &ArrayRef, kind: &PrimitiveType) -> Result<()> {
        let valid = (0..values.len()).filter(|&row| values.is_valid(row));
        match (values.data_type(), values.data_type().primitive_width()) {
            (DataType::Utf8View, _) => valid.for_each(|row| self.add(values.as_string_view().value(row).as_bytes())),
            (_, Some(width @ (4 | 8))) if cfg!(target_endian = "little") => {
                let data = values.to_data();
                let bytes = &data.buffers()[0].as_slice()[data.offset() * width..];
                valid.for_each(|row| self.add(&bytes[row * width..][..width]));
            }
            _ => {
                for row in valid {
                    Value::from_array(values, row)?.inspect(|value| self.add(&value.to_bytes(kind)));
                }
            }
        }
        Ok(())
    }
}

/// Reads the live rows of `snapshot`, and stores a sketch for each of `columns`.
pub async fn write_distinct_counts(
    table: &TableVersion,
    snapshot: &Snapshot,
    columns: &[ColumnPath],
    resources: &Resources,
    files: &NewFiles,
) -> Result<StatisticsFile> {
    let memory = resources.memory.reserve("icefold distinct counts");
    if !memory.try_resize((resources.threads + 1) * columns.len() * SKETCH_BYTES) {
        bail!(
            Resources,
            "the sketches of {} columns do not fit the memory limit; raise it, or name fewer",
            columns.len()
        );
    }
    let tasks = table.plan_scan(Some(snapshot), &Predicate::ALWAYS, &[]).await?.tasks;
    tasks.iter().try_for_each(|task| task.check_readable())?;
    let deleted = Arc::new(deletes::find(table, &tasks, &Predicate::ALWAYS, resources).await?);
    let reader = Reader::new(table, columns.iter().map(ColumnPath::alone).collect(), Form::new(Strings::Views))?;
    let (reader, splits) = (Arc::new(reader.for_query()), tasks.iter().flat_map(|task| task.splits(8 << 20)));
    let waiting = Arc::new(Mutex::new(Vec::from_iter(splits)));
    let workers =
        (0..resources.threads).map(|_| count(reader.clone(), columns.to_vec(), waiting.clone(), deleted.clone()));
    let counted = run_all(workers.collect(), resources.threads).await?;

    let (mut puffin, mut blob_metadata, snapshot_id) = (Puffin::new(), Vec::new(), snapshot.snapshot_id());
    for (place, column) in columns.iter().enumerate() {
        let mut union = ThetaUnionBuilder::default().lg_k(LOG_HASHES).build().map_err(internal)?;
        counted.iter().try_for_each(|own| union.update(&own[place].sketch)).map_err(internal)?;
        let sketch = union.to_sketch(true);
        let count = sketch.estimate().round() as u64 + u64::from(counted.iter().any(|own| own[place].has_empty_value));
        let metadata = BlobMetadata {
            r#type: "apache-datasketches-theta-v1".into(),
            snapshot_id,
            sequence_number: snapshot.sequence_number(),
            fields: vec![column.id],
            properties: [("ndv".into(), count.to_string())].into(),
        };
        puffin.add(&sketch.serialize(), serde_json::to_value(&metadata).map_err(internal)?);
        blob_metadata.push(metadata);
    }
    let (footer_start, bytes) = (puffin.size(), puffin.finish());
    let (size, path) = (bytes.len(), table.metadata_path(&format!("{snapshot_id}-{}.stats", uuid::Uuid::new_v4())));
    files.put(&path, bytes.into()).await?;
    Ok(StatisticsFile {
        snapshot_id,
        statistics_path: path,
        file_size_in_bytes: size as i64,
        file_footer_size_in_bytes: (size - footer_start) as i64,
        key_metadata: None,
        blob_metadata,
    })
}

/// Takes splits for as long as any are `waiting`.
async fn count(
    reader: Arc<Reader>,
    columns: Vec<ColumnPath>,
    waiting: Arc<Mutex<Vec<Split>>>,
    deleted: Arc<DeletedRows>,
) -> Result<Vec<Distinct>> {
    let mut counted = columns.iter().map(|_| Distinct::new()).collect::<Result<Vec<_>>>()?;
    let next = || waiting.lock().pop();
    while let Some(split) = next() {
        let mut batches = reader.read_all(vec![split], deleted.clone());
        while let Some(batch) = batches.try_next().await? {
            for ((distinct, column), values) in counted.iter_mut().zip(&columns).zip(batch.columns()) {
                distinct.add_all(&column.values_alone(values)?, &column.kind)?;
            }
        }
    }
    Ok(counted)
}
