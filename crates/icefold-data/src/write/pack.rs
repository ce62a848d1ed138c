//! Fills files with rows in the order they come.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::ArrayRef;
use icefold_base::Result;
use icefold_base::resources::run_all;
use icefold_table::manifest::DataFile;
use icefold_table::partition::Partition;

use super::file::OutputFile;
use super::row_group::RowGroup;
use super::{Copyable, Placement, Writer};
use crate::columnar::{Chunk, Spool, Spools, Store};

/// Writes rows to files of even size, without reordering them.
pub struct Packer {
    writer: Arc<Writer>,
    waiting: Spools<Partition>,
    outputs: BTreeMap<Partition, Output>,
    rows_to_come: Option<u64>,
}

/// The files of one partition.
struct Output {
    writer: Arc<Writer>,
    partition: Partition,
    open: Option<OutputFile>,
    finished: Vec<DataFile>,
    /// From the last row group large enough to go by, and its rows.
    measured: Option<(f64, usize)>,
    /// The rows of the next row groups, if those are given.
    given: VecDeque<usize>,
}

impl Packer {
    /// If the rows are all in one partition and their number is known, they are written without ever being spilled.
    pub fn new(writer: Arc<Writer>, rows: Option<u64>) -> Self {
        let rows_to_come = rows.filter(|_| matches!(writer.placement, Placement::Fixed(_)));
        let store = Store::on_disk(writer.physical(), (&writer.budget, &writer.resources), &writer.metrics.encode);
        Self { waiting: Spools::new(&writer.budget, store), writer, outputs: BTreeMap::new(), rows_to_come }
    }

    fn output(&mut self, partition: &Partition) -> &mut Output {
        self.outputs.entry(partition.clone()).or_insert_with(|| Output::new(&self.writer, partition))
    }

    /// Writes the first rows to one file, in row groups of these sizes, so that those keep the bounds that they had.
    pub fn with_row_groups(mut self, rows: &[u64]) -> Self {
        if let (Placement::Fixed(partition), [_, ..]) = (&self.writer.clone().placement, rows) {
            self.output(partition).given = rows.iter().filter(|&&rows| rows > 0).map(|&rows| rows as usize).collect();
        }
        self
    }

    /// Takes the row groups of `files` as they are. This comes before any rows, which do not count these.
    pub async fn copy(&mut self, files: &[Copyable]) -> Result<()> {
        let writer = self.writer.clone();
        let rows_bytes = self.rows_to_come.unwrap_or(0) as f64 * writer.bytes_per_row.unwrap_or(0.0);
        let mut to_come = rows_bytes + files.iter().map(|file| file.entry.file.size as f64).sum::<f64>();
        for source in files {
            let failed =
                |error: icefold_base::Error| error.context(format_args!("cannot read {}", source.entry.file.path));
            let file = source.open().await.map_err(failed)?;
            let output = self.output(&source.entry.file.partition);
            let after_file = to_come - source.entry.file.size as f64;
            for index in 0..file.metadata.num_row_groups() {
                let row_group = source.row_group(&writer.format, &file, index).await.map_err(failed)?;
                let (bytes, (count, goal)) = (row_group.bytes(), output.plan(to_come));
                if count > 1 && output.used() + bytes / 2.0 > goal {
                    output.close().await?;
                }
                output.append(row_group).await?;
                writer.metrics.row_groups_copied.add(1);
                to_come -= bytes;
            }
            to_come = after_file;
        }
        Ok(())
    }

    /// Takes a batch's columns.
    pub async fn push(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let (chunk, parts) = self.writer.take_in(columns, &self.writer.physical())?;
        self.rows_to_come = self.rows_to_come.map(|rows| rows.saturating_sub(chunk.rows as u64));
        for (partition, rows) in parts {
            self.waiting.push(partition.clone(), chunk.select(&rows)?);
            let (mut spool, to_come) = (self.waiting.remove(&partition), self.rows_to_come);
            self.output(&partition).drain(&mut spool, to_come).await?;
            self.waiting.put_back(partition, spool);
        }
        self.waiting.make_room().await
    }

    /// Writes the rest.
    pub async fn finish(mut self) -> Result<Vec<DataFile>> {
        let (mut spools, on_disk) = self.waiting.finish().await?;
        let finish = |(partition, mut output): (Partition, Output)| {
            let mut spool = spools.remove(&partition).unwrap_or_default();
            async move {
                output.drain(&mut spool, Some(0)).await?;
                output.close().await?;
                Ok(output.finished)
            }
        };
        let jobs = std::mem::take(&mut self.outputs).into_iter().map(finish).collect();
        Ok(run_all(jobs, if on_disk { 1 } else { self.writer.resources.threads }).await?.concat())
    }
}

impl Output {
    fn new(writer: &Arc<Writer>, partition: &Partition) -> Self {
        let (open, finished, measured, given) = Default::default();
        Self { writer: writer.clone(), partition: partition.clone(), open, finished, measured, given }
    }

    fn used(&self) -> f64 {
        self.open.as_ref().map_or(0.0, |file| file.bytes)
    }

    /// How many files the open one and `more` bytes make, and the size of each.
    fn plan(&self, more: f64) -> (usize, f64) {
        let total = self.used() + more;
        let count = self.writer.sizing.files_for(total / self.writer.capacity());
        (count, total / count as f64)
    }

    async fn append(&mut self, row_group: RowGroup) -> Result<()> {
        let file = match self.open.take() {
            Some(file) => file,
            None => OutputFile::create(&self.writer, &self.partition)?,
        };
        self.open.insert(file).append(row_group).await
    }

    async fn close(&mut self) -> Result<()> {
        if let Some(file) = self.open.take() {
            self.finished.push(file.finish().await?);
        }
        Ok(())
    }

    /// Up to so many `rows` of `spool`, as far as they fit in memory.
    async fn take(&self, spool: &mut Spool, rows: usize) -> Result<Chunk> {
        let (started, format) = (Instant::now(), self.writer.format.clone());
        let limits =
            move |column: usize, _: &_| format.dictionary_limits(&format.leaves[format.columns[column].leaves.start]);
        let chunk = spool.take(rows, &self.writer.budget).await?.load(limits).await?;
        self.writer.metrics.load_time.add_time_since(started);
        Ok(chunk)
    }

    /// Writes those of the given row groups that `spool` has all rows of.
    async fn drain_given(&mut self, spool: &mut Spool) -> Result<()> {
        while let Some(wanted) = self.given.pop_front_if(|wanted| *wanted <= spool.rows()) {
            let chunk = self.take(spool, wanted.min(self.writer.format.row_group_rows)).await?;
            if chunk.rows < wanted {
                self.given.push_front(wanted - chunk.rows);
            }
            self.append(self.writer.encode(&chunk.columns, (0..chunk.rows as u32).collect()).await?).await?;
        }
        Ok(())
    }

    /// Writes what can be written well of `spool`. While it is unknown how many rows are `to_come`, a file's worth
    /// is kept back, so that the last file is no sliver.
    async fn drain(&mut self, spool: &mut Spool, to_come: Option<u64>) -> Result<()> {
        self.drain_given(spool).await?;
        if !self.given.is_empty() && to_come != Some(0) {
            return Ok(());
        }
        let writer = self.writer.clone();
        let mut retries = 0;
        while spool.rows() > 0 {
            let guess = || writer.bytes_per_row.unwrap_or(spool.bytes() as f64 / spool.rows() as f64 / 3.0);
            let bytes_per_row = self.measured.map_or_else(guess, |measured| measured.0);
            let rows_left = spool.rows() + to_come.unwrap_or(0) as usize;
            let plan =
                |output: &Self, bytes_per_row: f64| match (output.plan(rows_left as f64 * bytes_per_row), to_come) {
                    (known, Some(_)) => known,
                    (_, None) => (usize::MAX, writer.capacity()),
                };
            let (count, goal) = plan(self, bytes_per_row);
            if count > 1 && self.used() >= 0.88 * goal {
                self.close().await?;
                continue;
            }
            let file_rows = if count == 1 { rows_left } else { ((goal - self.used()) / bytes_per_row).ceil() as usize };
            let wanted = file_rows.div_ceil(file_rows.div_ceil(writer.row_group_rows(bytes_per_row)));
            let should_wait = match to_come {
                None => self.used() + rows_left as f64 * bytes_per_row < 2.0 * goal,
                Some(rows) => rows > 0 && spool.rows() < wanted && spool.excess(&writer.budget) < 0.9,
            };
            if should_wait {
                return Ok(());
            }

            let (format, chunk) = (&writer.format, self.take(spool, wanted).await?);
            let row_group = writer.encode(&chunk.columns, (0..chunk.rows as u32).collect()).await?;
            let actual = row_group.bytes_per_row();
            // The last rows of a file are few, and dictionaries make them look larger than they are.
            if self.used() == 0.0 || self.measured.is_none_or(|measured| 2 * chunk.rows >= measured.1) {
                self.measured = Some((actual, chunk.rows));
            }

            let (count, goal) = plan(self, self.measured.map_or(actual, |measured| measured.0));
            let overfills = count > 1 && self.used() + row_group.bytes() > 1.12 * goal;
            let is_too_large = chunk.rows > 1 && (overfills || row_group.bytes() > 1.2 * format.row_group_bytes as f64);
            let could_be_larger = chunk.rows == wanted && wanted < rows_left.min(format.row_group_rows);
            if retries < 3 && (is_too_large || (could_be_larger && actual < 0.85 * bytes_per_row)) {
                retries += 1;
                self.measured = Some((actual, chunk.rows));
                writer.metrics.rows_measured.add(chunk.rows as u64);
                spool.push_front(chunk);
                continue;
            }
            retries = 0;
            self.append(row_group).await?;
        }
        Ok(())
    }
}
