//! Reads the files that are not Parquet. Their columns are decoded whole, and no row is skipped.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use futures::stream::{self, StreamExt, TryStreamExt};
use icefold_base::{Result, bail};
use icefold_storage::Storage;
use icefold_table::footer::check_row_count;
use icefold_table::manifest::{DataFile, Entry};
use icefold_table::scan::Split;

use super::avro::AvroFile;
use super::conform::Part;
use super::file_plan::{assemble, plan_columns};
use super::file_schema::{self, FileField};
use super::row_file::RowFile;
use super::{Batches, Positions, Reader, guarded};

/// The first batch is small, since it shows how large the rows are.
const FIRST_BATCH_ROWS: usize = 64;

pub(super) async fn open(storage: &Storage, file: &DataFile) -> Result<Box<dyn RowFile>> {
    match &*file.format {
        "AVRO" => Ok(Box::new(AvroFile::open(storage, &file.path, file.size).await?)),
        #[cfg(feature = "orc")]
        "ORC" => Ok(Box::new(super::orc::OrcFile::open(storage, &file.path, file.size).await?)),
        #[cfg(not(feature = "orc"))]
        "ORC" => Err(icefold_base::Error::left_out("reading ORC", "orc")),
        other => bail!(Unsupported, "it is in the {other} format, which is not supported"),
    }
}

/// The rows of each stripe. An Avro file is one, and is read to count them.
pub(super) async fn stripes(storage: &Storage, file: &DataFile) -> Result<Vec<u64>> {
    let (mut opened, mut rows) = (open(storage, file).await?, 0);
    if let Some(stripes) = opened.stripes() {
        return Ok(stripes);
    }
    while let Some((_, positions)) = opened.next(1 << 16).await? {
        rows = positions.end;
    }
    Ok(vec![rows])
}

struct Cursor {
    reader: Arc<Reader>,
    entry: Arc<Entry>,
    file: Box<dyn RowFile>,
    stored: Vec<FileField>,
    columns: Vec<Part>,
    /// Set for each leaf that is decoded.
    decoded: Vec<Option<DataType>>,
    batch_rows: usize,
    /// So far, if the file's rows can be counted only by reading them.
    rows: Option<u64>,
}

pub(super) fn batches(reader: Arc<Reader>, split: Split) -> Batches {
    let opened = stream::once(guarded(Cursor::open(reader, split)));
    opened.map_ok(|cursor| stream::try_unfold(cursor, |cursor| guarded(cursor.next()))).try_flatten().boxed()
}

impl Cursor {
    async fn open(reader: Arc<Reader>, Split { entry, bytes }: Split) -> Result<Self> {
        let mut file = open(reader.table.storage(), &entry.file).await?;
        if let Some(stripes) = file.stripes().filter(|_| reader.checks_row_counts) {
            check_row_count(stripes.iter().sum(), &entry.file)?;
        }
        let stored = file_schema::of_arrow(file.fields(), reader.name_mapping.as_ref(), reader.is_by_name)?;
        let leaves = stored.last().map_or(0, |last| last.leaves.end);
        let (columns, mut decoded) = plan_columns(&reader, &entry, &stored, &vec![None; leaves])?;
        if &*entry.file.format == "ORC" {
            stored.iter().try_for_each(|field| check_no_instants_made_up(field, &decoded))?;
        }
        let mut places = Vec::new();
        for (place, field) in stored.iter().enumerate() {
            if decoded[field.leaves.clone()].iter().any(Option::is_some) {
                decoded[field.leaves.clone()].fill(Some(DataType::Null));
                places.push(place);
            }
        }
        file.select(places, &bytes);
        let rows = (file.stripes().is_none() && bytes.start == 0).then_some(0);
        let batch_rows = FIRST_BATCH_ROWS.min(reader.batch_rows);
        Ok(Self { reader, entry, file, stored, columns, decoded, batch_rows, rows })
    }

    async fn next(mut self) -> Result<Option<((RecordBatch, Positions), Self)>> {
        tokio::task::coop::consume_budget().await;
        let (started, listed) = (Instant::now(), &self.entry.file);
        let Some((read, positions)) = self.file.next(self.batch_rows).await? else {
            // A file that was cut short between two blocks looks whole.
            let must_agree = self.reader.checks_row_counts || self.rows < Some(listed.record_count);
            return self
                .rows
                .filter(|_| must_agree)
                .map_or(Ok(()), |rows| check_row_count(rows, listed))
                .map(|()| None);
        };
        let (Ok(start), Ok(end)) = (u32::try_from(positions.start), u32::try_from(positions.end)) else {
            bail!(Unsupported, "it has more than {} rows, which is not supported", u32::MAX);
        };
        let (rows, positions) = ((end - start) as usize, Vec::from_iter(std::iter::once(start..end)));
        self.rows = self.rows.map(|_| end.into());
        let bytes = read.iter().map(|own| own.to_data().get_slice_memory_size().unwrap_or(0)).sum::<usize>();
        let fitting = self.reader.batch_bytes as f64 / bytes.max(1) as f64 * rows as f64;
        self.batch_rows = (fitting as usize).clamp(1, self.reader.batch_rows.min(16 * self.batch_rows));
        let make = |place: usize| self.columns[place].make(&self.stored, &read, &self.decoded, rows);
        let batch = assemble(&self.reader, &self.entry, &self.columns, &positions, make)?;
        self.reader.metrics.rows_decoded.add(rows as u64);
        self.reader.metrics.decode_time.add_time_since(started);
        Ok(Some(((batch, positions), self)))
    }
}

/// ORC's `timestamp` is what a clock showed, and no instant. Java refuses to read it as one too.
fn check_no_instants_made_up(field: &FileField, wanted: &[Option<DataType>]) -> Result<()> {
    if let DataType::Timestamp(_, None) = field.arrow.data_type()
        && let Some(DataType::Timestamp(_, Some(_))) = wanted[field.leaves.start]
    {
        bail!(Unsupported, "it stores column {} without a time zone, and the table has a timestamptz", field.name);
    }
    field.children.iter().try_for_each(|child| check_no_instants_made_up(child, wanted))
}
