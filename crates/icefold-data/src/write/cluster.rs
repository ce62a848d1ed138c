//! Takes rows in, and keeps them packed by partition and cell until all have come.
//!
//! A cell is a part of a bucket, smaller than what is later loaded at once. So any box of rows can be had from the few
//! cells that it overlaps, and no row needs to be spilled again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use arrow::array::ArrayRef;
use icefold_base::Result;
use icefold_base::resources::in_parallel;
use icefold_curve::buckets::{Cells, Tree};
use icefold_table::manifest::DataFile;
use icefold_table::partition::{Partition, RowsByPartition};
use parking_lot::Mutex;

use super::Writer;
use super::bucketed::Bucketed;
use super::keying::{Keying, take_in};
use super::partition_writer::PIECE_BYTES;
use super::run::{Parts, Run, joined};
use crate::columnar::{COLUMN_OVERHEAD, Chunk, MAX_LOADED_BYTES, Physical, Spool, Store};

/// Rows are packed in runs of at least this size, which keeps a column in the cache.
const MIN_RUN_BYTES: usize = 32 << 20;
/// Smaller blocks than this would cost more in overhead than in rows: in all, and for each column.
const MIN_BLOCK_BYTES: (usize, usize) = (64 << 10, 2 << 10);
/// A run is made this many times larger, as far as there is memory.
const GOOD_BLOCK: usize = 8;
/// How many cells make a piece.
const CELLS_PER_PIECE: usize = 3;

#[derive(Default)]
struct Packed {
    /// Chosen by the size of the first run's rows.
    cells: Option<Arc<Cells>>,
    spools: BTreeMap<(Partition, usize), Spool>,
}

/// Writes rows to files that are boxes in the space of some keys.
pub struct Clusterer {
    pub(super) writer: Arc<Writer>,
    keying: Keying,
    pub(super) physical: Vec<Option<Physical>>,
    store: Arc<Store>,
    run: Mutex<Run>,
    run_bytes: AtomicUsize,
    /// Locked while a run is packed. The next one fills meanwhile.
    packed: tokio::sync::Mutex<Packed>,
}

impl Clusterer {
    /// Makes one.
    pub fn new(writer: Arc<Writer>, keying: Keying) -> Self {
        let (physical, pass) =
            (keying.physical(&writer), if let Keying::Located(pass) = &keying { Some(pass) } else { None });
        let (rows, memory) = (pass.map_or(0, |pass| pass.rows), (&writer.budget, &writer.resources));
        let store =
            Store::new(physical.clone(), writer.format.columns.len(), rows, memory, &writer.metrics.repartition);
        let (store, (run, packed)) = (Arc::new(store), Default::default());
        pass.inspect(|pass| pass.keeps_rows_in(&store));
        // Rows that can be loaded at once are never packed.
        Self { writer, keying, physical, store, run, run_bytes: PIECE_BYTES.into(), packed }
    }

    /// Takes a batch's columns. Several tasks may do so at once.
    pub async fn push(&self, columns: &[ArrayRef]) -> Result<()> {
        let started = Instant::now();
        let (mut chunk, mut parts) = take_in(&self.writer, &self.physical, columns)?;
        if let Keying::Located(pass) = &self.keying
            && let Some(kept) = pass.kept_rows(&chunk.columns[self.writer.format.columns.len()..], chunk.rows)?
        {
            let mut places = vec![None; chunk.rows];
            kept.iter().zip(0..).for_each(|(&row, place)| places[row as usize] = Some(place));
            parts
                .iter_mut()
                .for_each(|(_, rows)| *rows = rows.iter().filter_map(|&row| places[row as usize]).collect());
            chunk = chunk.select(&kept)?;
        }
        self.writer.metrics.repartition.rows.add(chunk.rows as u64);
        self.writer.metrics.repartition.time.add_time_since(started);
        self.hold(chunk, parts).await
    }

    /// One run fills while another is packed, which takes it twice.
    fn is_full(&self, run: &Run) -> bool {
        let needed = 3 * (run.bytes + run.copied_bytes);
        (run.bytes >= self.run_bytes.load(Ordering::Relaxed) && !self.had_best_stay_loose(run))
            || needed >= self.store.working_room(needed + 8)
    }

    /// Packing makes texts no smaller, and copies them several times. So if all rows may stay, the first run takes all.
    fn had_best_stay_loose(&self, run: &Run) -> bool {
        let Keying::Located(pass) = &self.keying else { return false };
        let all_bytes = run.bytes as f64 * (pass.rows as f64 / run.rows as f64).max(1.0);
        self.store.bytes_per_row().is_none()
            && 3 * run.copied_bytes > 2 * run.bytes
            && all_bytes <= self.store.keeps().min(MAX_LOADED_BYTES) as f64
            && self.store.working_room(6 * all_bytes as usize + 8) >= 6 * all_bytes as usize
    }

    pub(super) async fn hold(&self, chunk: Chunk, parts: RowsByPartition) -> Result<()> {
        if chunk.rows > 0 {
            self.run.lock().push(chunk, parts);
        }
        if !self.is_full(&self.run.lock()) {
            return Ok(());
        }
        let mut packed = self.packed.lock().await;
        // Another task may have taken it meanwhile.
        let run = Some(self.run.lock()).filter(|run| self.is_full(run)).map(|mut run| std::mem::take(&mut *run));
        self.pack(run.unwrap_or_default(), &mut packed).await
    }

    fn min_block_bytes(&self) -> usize {
        MIN_BLOCK_BYTES.0.max(MIN_BLOCK_BYTES.1 * self.physical.len())
    }

    /// As many as make a few for each piece, if a run can give each a block.
    fn cells(&self, first: &Run) -> Cells {
        let Keying::Located(pass) = &self.keying else { return Cells { tree: Tree::Leaf(0), buckets: vec![0] } };
        let bytes = pass.rows as f64 * first.bytes as f64 / first.rows as f64;
        let piece_bytes = PIECE_BYTES.min(self.store.working_room(2 * PIECE_BYTES) / 2);
        let wanted = (bytes / piece_bytes as f64) as usize * CELLS_PER_PIECE;
        let partitions = first.chunks.iter().map(|own| own.1.len()).max().unwrap_or(1);
        let each = 3 * self.min_block_bytes() * partitions;
        pass.cells(wanted.min(self.store.working_room(wanted.saturating_mul(each)).min(3 * MAX_LOADED_BYTES) / each))
    }

    async fn pack(&self, run: Run, packed: &mut Packed) -> Result<()> {
        if run.chunks.is_empty() {
            return Ok(());
        }
        let started = Instant::now();
        let tree = Arc::new(packed.cells.get_or_insert_with(|| Arc::new(self.cells(&run))).tree.clone());
        let (chunks, parts) = run.divide(tree, self.writer.format.columns.len()).await?;
        let good_run = (parts.len() * GOOD_BLOCK * self.min_block_bytes()).clamp(MIN_RUN_BYTES, MAX_LOADED_BYTES);
        self.run_bytes.store(good_run, Ordering::Relaxed);
        self.store_all(chunks, parts, packed).await?;
        self.writer.metrics.repartition.time.add_time_since(started);
        Ok(())
    }

    async fn store_all(&self, chunks: Vec<Chunk>, parts: Parts, packed: &mut Packed) -> Result<()> {
        let blocks = self.store.pack(chunks, parts).await;
        if let Keying::Located(pass) = &self.keying {
            pass.check_room(&self.store, &self.writer.resources.temp)?;
        }
        blocks?.into_iter().for_each(|(key, block)| packed.spools.entry(key).or_default().push_block(block));
        Ok(())
    }

    /// Divides the only run among the buckets, and packs it only if that would leave it in slivers.
    async fn keep_loose(&self, run: Run, packed: &mut Packed) -> Result<()> {
        let tree = if let Keying::Located(pass) = &self.keying { pass.model.buckets.clone() } else { Tree::Leaf(0) };
        let (bytes, routed) = (run.bytes, run.route(Arc::new(tree), self.writer.format.columns.len()).await?);
        let slivers = routed.iter().map(|own| own.1.len().saturating_sub(1)).sum::<usize>();
        if slivers * self.physical.len() * COLUMN_OVERHEAD > (bytes / 8).max(1 << 20) {
            let (chunks, parts) = joined(routed);
            return self.store_all(chunks, parts, packed).await;
        }
        let select = |(chunk, parts): (Chunk, Parts)| {
            parts.into_iter().map(|(key, rows)| Ok((key, chunk.select(&rows)?))).collect::<Result<Vec<_>>>()
        };
        for (key, chunk) in in_parallel(routed, slivers * 1024, select).await?.into_iter().flatten() {
            packed.spools.entry(key).or_default().push(chunk);
        }
        Ok(())
    }

    /// Ends the taking of rows.
    pub async fn seal(&self) -> Result<Bucketed> {
        let mut packed = std::mem::take(&mut *self.packed.lock().await);
        let run = std::mem::take(&mut *self.run.lock());
        if packed.cells.is_some() {
            self.pack(run, &mut packed).await
        } else {
            self.keep_loose(run, &mut packed).await
        }?;
        let mut partitions: BTreeMap<Partition, BTreeMap<usize, Spool>> = BTreeMap::new();
        for ((partition, cell), spool) in packed.spools {
            let bucket = packed.cells.as_ref().map_or(cell, |cells| cells.buckets[cell]);
            partitions.entry(partition).or_default().entry(bucket).or_default().append(spool);
        }
        Ok(Bucketed { writer: self.writer.clone(), keying: self.keying.clone(), store: self.store.clone(), partitions })
    }

    /// Sorts the rows, and writes the files.
    pub async fn finish(&self) -> Result<Vec<DataFile>> {
        self.seal().await?.sort().await?.write().await
    }
}
