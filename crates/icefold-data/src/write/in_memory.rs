//! Cuts rows that are in memory into files.
//!
//! How many bytes a row takes is only known once rows that lie close together have been encoded. So cutting goes
//! depth first, each file's first row group is measured, and cuts that the measurement proves wrong are undone.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use arrow::array::{Array, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::UInt64Type;
use icefold_base::resources::run_all;
use icefold_base::{Result, bail};
use icefold_curve::buckets::split;
use icefold_curve::{Cutter, Points, Sizing, Ties, rank_bytes, sort_by_key};
use icefold_table::manifest::DataFile;

use super::file::OutputFile;
use super::partition_writer::PartitionWriter;
use super::row_group::RowGroup;
use super::sample::lot;
use crate::columnar::{Column, Spool, Weights};

pub(super) struct RowsInMemory {
    pub(super) owner: Arc<PartitionWriter>,
    pub(super) columns: Vec<Column>,
    ids: Vec<ScalarBuffer<u32>>,
    /// On the curve. For a sort there are none, and the ids are exact ranks.
    pub(super) positions: Option<ScalarBuffer<u64>>,
    rows: usize,
    /// With their mean, if the rows are uneven. Bytes for each row are then those of a row of mean weight.
    uneven: Option<(Weights, f64)>,
}

/// The slabs of one cut that are still to be written. Together they are a box.
struct Slabs {
    rows: VecDeque<Vec<u32>>,
    /// What the cut went by.
    bytes_per_row: f64,
    /// Whether no file has been written from the cut yet.
    is_whole: bool,
}

impl RowsInMemory {
    pub(super) async fn new(owner: &Arc<PartitionWriter>, spool: Spool) -> Result<Arc<Self>> {
        let (started, width) = (Instant::now(), owner.writer.format.columns.len());
        let mut chunk = spool.load_shared(width).await?;
        let keys = chunk.columns.split_off(width);
        let ids = if owner.model.curve.is_some() { owner.ids(&keys)? } else { Vec::new() };
        let order = owner.order(&keys, &ids)?;
        let (ids, positions) = match (order.as_primitive_opt::<UInt64Type>(), order.as_binary_opt::<i32>()) {
            (Some(positions), _) => (ids, Some(positions.values().clone())),
            (_, Some(keys)) => (vec![rank_bytes(keys.len(), |row| keys.value(row as usize)).into()], None),
            _ => bail!(Internal, "rows cannot be ordered by a {}", order.data_type()),
        };
        let weights = Weights::new(&chunk.columns, chunk.rows);
        let uneven = weights.spread(chunk.rows).mean_if_uneven().map(|mean| (weights, mean));
        owner.writer.metrics.load_time.add_time_since(started);
        owner.writer.metrics.sort.time.add_time_since(started);
        Ok(Arc::new(Self { owner: owner.clone(), columns: chunk.columns, ids, positions, rows: chunk.rows, uneven }))
    }

    /// Writes all rows, to as many files as they need.
    pub(super) async fn write_files(self: Arc<Self>) -> Result<Vec<DataFile>> {
        self.owner.writer.metrics.sort.rows.add(self.rows as u64);
        let mut bytes_per_row = *self.owner.bytes_per_row.lock();
        let mut stack = vec![Slabs { rows: [(0..self.rows as u32).collect()].into(), bytes_per_row, is_whole: false }];
        let mut files = Vec::from_iter(self.write_next(&mut stack, &mut bytes_per_row).await?);

        // With one file measured, the rest can go side by side.
        let threads = self.owner.writer.resources.threads;
        let mut jobs = Vec::new();
        for mut slabs in stack.into_iter().rev() {
            let each = slabs.rows.len().div_ceil(2 * threads).max(1);
            let each = if self.size(slabs.rows.front().map_or(0.0, |rows| self.count(rows)), bytes_per_row) < 3.0 {
                each.max(3)
            } else {
                1
            };
            while !slabs.rows.is_empty() {
                let rows = slabs.rows.drain(..each.min(slabs.rows.len())).collect();
                let (this, mut stack) = (self.clone(), vec![Slabs { rows, ..slabs }]);
                jobs.push(async move {
                    let (mut files, mut bytes_per_row) = (Vec::new(), bytes_per_row);
                    while let Some(file) = this.write_next(&mut stack, &mut bytes_per_row).await? {
                        files.push(file);
                    }
                    Ok(files)
                });
            }
        }
        files.extend(run_all(jobs, threads).await?.concat());
        let (bytes, rows) =
            files.iter().fold((0, 0), |(bytes, rows), file| (bytes + file.size, rows + file.record_count));
        let pages = bytes as f64 - (files.len() * self.owner.writer.format.overhead) as f64;
        *self.owner.bytes_per_row.lock() = if pages > bytes as f64 / 2.0 { pages / rows as f64 } else { bytes_per_row };
        self.owner.is_measured.store(true, Ordering::Relaxed);
        Ok(files)
    }

    /// Encodes all rows, as a part of one file.
    pub(super) async fn encode_all(&self) -> Result<Vec<RowGroup>> {
        self.owner.writer.metrics.sort.rows.add(self.rows as u64);
        let (mut bytes_per_row, mut encoded) = (*self.owner.bytes_per_row.lock(), Vec::new());
        let mut row_groups = self.row_groups(&Vec::from_iter(0..self.rows as u32), bytes_per_row).await?;
        let writer = &self.owner.writer;
        while let Some(rows) = row_groups.front().cloned()
            && let Some(row_group) = self.encode_next(&mut row_groups, &mut bytes_per_row).await?
        {
            // Rows far larger than the ones measured would make a file too large by themselves.
            let files = row_group.bytes() / writer.capacity();
            if files <= writer.sizing.max.max(1.3) || row_group.rows == 1 {
                encoded.push(row_group);
                continue;
            }
            writer.metrics.rows_measured.add(row_group.rows as u64);
            let each = row_group.rows.div_ceil(files.ceil() as usize);
            for start in (0..row_group.rows).step_by(each).rev() {
                row_groups.push_front(rows.slice(start, each.min(row_group.rows - start)));
            }
        }
        Ok(encoded)
    }

    /// Encodes all rows as one row group, to learn their size.
    pub(super) async fn measure(&self) -> Result<f64> {
        self.owner.writer.metrics.rows_measured.add(self.rows as u64);
        Ok(self
            .owner
            .writer
            .encode(&self.columns, self.in_order(&Vec::from_iter(0..self.rows as u32)))
            .await?
            .bytes_per_row())
    }

    /// Counts `work` as the sort's.
    fn sorting<T>(&self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let done = work();
        self.owner.writer.metrics.sort.time.add_time_since(started);
        done
    }

    /// How many rows of mean weight some rows amount to.
    fn count(&self, rows: &[u32]) -> f64 {
        self.uneven.as_ref().map_or(rows.len() as f64, |(weights, mean)| weights.of(rows) as f64 / mean)
    }

    fn size(&self, count: f64, bytes_per_row: f64) -> f64 {
        count * bytes_per_row / self.owner.writer.capacity()
    }

    async fn write_next(&self, stack: &mut Vec<Slabs>, bytes_per_row: &mut f64) -> Result<Option<DataFile>> {
        let writer = &self.owner.writer;
        let mut retries = 0;
        while let Some(slabs) = stack.last_mut() {
            let planned = slabs.bytes_per_row;
            let Some(rows) = slabs.rows.pop_front() else {
                stack.pop();
                continue;
            };
            let count = self.count(&rows);
            if let Some(rows) = self.cut(&rows, self.size(count, *bytes_per_row), writer.sizing) {
                stack.push(Slabs { rows: rows.into(), bytes_per_row: *bytes_per_row, is_whole: true });
                continue;
            }
            let mut row_groups = self.row_groups(&rows, *bytes_per_row).await?;
            let Some(first) = self.encode_next(&mut row_groups, bytes_per_row).await? else { continue };
            let (size, drift) = (self.size(count, *bytes_per_row), (*bytes_per_row / planned - 1.0).abs());

            let undone = stack.iter().rposition(|slabs| !slabs.is_whole).unwrap_or(0);
            let neighbours =
                stack[undone..].iter().flat_map(|slabs| &slabs.rows).map(|own| self.count(own)).sum::<f64>();
            let files = |bytes_per_row| writer.sizing.files_for(self.size(count + neighbours, bytes_per_row));
            // A few files could be of a fair size, and still one too many.
            let is_miscounted = !(0.9..=1.1).contains(&size) && files(*bytes_per_row) != files(planned);
            let is_off = (neighbours > 0.0 && drift > 0.05 && (is_miscounted || !(0.8..=1.2).contains(&size)))
                || (writer.sizing.files_for(size) > 1 && rows.len() > 1);
            if is_off && retries < 3 {
                retries += 1;
                writer.metrics.rows_measured.add(first.rows as u64);
                let neighbours = stack.drain(undone..).flat_map(|slabs| slabs.rows);
                let rejoined = rejoin(neighbours.chain([rows]));
                stack.push(Slabs { rows: [rejoined].into(), bytes_per_row: *bytes_per_row, is_whole: false });
                continue;
            }

            stack.iter_mut().for_each(|slabs| slabs.is_whole = false);
            if let Some(slabs) = stack.last_mut().filter(|slabs| drift > 0.08 && slabs.rows.len() > 1) {
                (slabs.rows, slabs.bytes_per_row) = ([rejoin(slabs.rows.drain(..))].into(), *bytes_per_row);
            }
            let mut file = OutputFile::create(writer, &self.owner.partition)?;
            file.append(first).await?;
            while let Some(row_group) = self.encode_next(&mut row_groups, bytes_per_row).await? {
                file.append(row_group).await?;
            }
            return file.finish().await.map(Some);
        }
        Ok(None)
    }

    /// The slabs of `rows`, which are `size` files or row groups, unless that makes one.
    pub(super) fn cut(&self, rows: &[u32], size: f64, sizing: Sizing) -> Option<Vec<Vec<u32>>> {
        let cutter = match self.positions {
            Some(_) => Cutter { sizing, ..self.owner.cutter() },
            None => Cutter { keys: None, queries: None, sizing, ties: Ties::Split },
        };
        if sizing.files_for(size) < 2 {
            return None;
        }
        self.sorting(|| {
            let tiebreaks = self.draw(rows, cutter.sample_rows(size));
            let ids = self.ids.iter().map(|ids| tiebreaks.iter().map(|&row| ids[row as usize]).collect()).collect();
            let cut = cutter.cut(&Points { ids, tiebreaks }, size)?;
            let mut slabs = split(&cut, &self.ids[cut.key], 0, rows);
            // One huge row may have been all that was drawn for several slabs.
            slabs.retain(|slab| !slab.is_empty());
            (slabs.len() > 1).then_some(slabs)
        })
    }

    /// About `wanted` of the rows, each by its weight if those are uneven.
    fn draw(&self, rows: &[u32], wanted: usize) -> Vec<u32> {
        let Some((weights, _)) = &self.uneven else {
            // One row at random from each stretch, since a fixed stride could fall in step with the data.
            let stretches = rows.chunks(rows.len().div_ceil(wanted));
            return stretches.map(|some| some[lot(some[0].into()) as usize % some.len()]).collect();
        };
        let chance = wanted as f64 / weights.of(rows) as f64;
        let times = |row: u32| chance * weights.of_row(row) as f64 + f64::from(lot(row.into())) / f64::from(u32::MAX);
        rows.iter().flat_map(|&row| std::iter::repeat_n(row, times(row) as usize)).collect()
    }

    pub(super) fn in_order(&self, rows: &[u32]) -> ScalarBuffer<u32> {
        let mut pairs: Vec<(u64, u32)> = match &self.positions {
            Some(positions) => rows.iter().map(|&row| (positions[row as usize], row)).collect(),
            None => rows.iter().map(|&row| (self.ids[0][row as usize].into(), row)).collect(),
        };
        self.sorting(|| sort_by_key(&mut pairs));
        pairs.iter().map(|pair| pair.1).collect()
    }

    /// Encodes the first of `row_groups`, or as much of it as fits in one, and learns from it.
    async fn encode_next(
        &self,
        row_groups: &mut VecDeque<ScalarBuffer<u32>>,
        bytes_per_row: &mut f64,
    ) -> Result<Option<RowGroup>> {
        let (writer, Some(rows)) = (&self.owner.writer, row_groups.pop_front()) else { return Ok(None) };
        let mut own_bytes_per_row = *bytes_per_row * self.count(&rows) / rows.len() as f64;
        loop {
            let count = rows.len().div_ceil(rows.len().div_ceil(writer.row_group_rows(own_bytes_per_row)));
            let row_group = writer.encode(&self.columns, rows.slice(0, count)).await?;
            *bytes_per_row = row_group.bytes() / self.count(&rows[..count]);
            // A limit below what headers and dictionaries take cannot be met by any number of rows.
            let limit = (writer.format.row_group_bytes as f64).max(2.0 * writer.format.overhead as f64);
            if count == 1 || row_group.bytes() <= 1.2 * limit {
                if count < rows.len() {
                    row_groups.push_front(rows.slice(count, rows.len() - count));
                }
                return Ok(Some(row_group));
            }
            own_bytes_per_row = row_group.bytes_per_row();
            writer.metrics.rows_measured.add(count as u64);
        }
    }
}

/// Rows with equal keys keep the order they came in, so lists of rows stay ascending.
fn rejoin(parts: impl Iterator<Item = Vec<u32>>) -> Vec<u32> {
    let mut rows = Vec::from_iter(parts).concat();
    // The stable sort merges stretches that are in order already.
    rows.sort();
    rows
}
