//! Packs rows into blocks, and puts those in memory or on disk.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use icefold_base::Result;
use icefold_base::resources::{Budget, Resources, in_parallel};
use icefold_base::temp_space::{TempFile, TempSpace};
use parking_lot::Mutex;

use super::block::{Part, Shape};
use super::values::pick;
use super::wire::Written;
use super::{Block, Chunk, Column, Physical, SharedDictionary, Weights, bits};
use crate::metrics::StageMetrics;

/// Larger blocks save nothing more, and several are on their way at once.
const MAX_BLOCK_BYTES: usize = 2 << 20;
/// Packed rows come from the page cache about as fast as from our own memory. So unless someone chose the limit,
/// no more of them stay in memory than this for each thread.
const KEPT_BYTES_PER_THREAD: usize = 384 << 20;

/// Where the blocks of one stage go.
#[derive(Debug)]
pub(crate) struct Store {
    shape: Arc<Shape>,
    budget: Arc<Budget>,
    temp: TempSpace,
    /// How much had best stay in memory. `None` if nothing may, even when the disk has no room.
    keeps: Option<usize>,
    expected_rows: u64,
    file: Mutex<Option<Arc<TempFile>>>,
    metrics: Arc<StageMetrics>,
    rows: AtomicU64,
    stored_bytes: AtomicU64,
    /// What they take once unpacked, and the part of that in texts and nested columns.
    unpacked_bytes: [AtomicU64; 2],
    is_full: AtomicBool,
}

/// Bytes for the file, each with its place there.
type Writes = Vec<(u64, Vec<u8>)>;

/// One column of several blocks.
struct Sections {
    bytes: Vec<u8>,
    by_block: Vec<(Range<usize>, Written)>,
}

impl Store {
    /// For rows that are all packed before any is read back. Their keys follow the first `data_columns` columns.
    pub(crate) fn new(
        physical: Vec<Option<Physical>>,
        data_columns: usize,
        expected_rows: u64,
        (budget, resources): (&Arc<Budget>, &Resources),
        metrics: &Arc<StageMetrics>,
    ) -> Self {
        let dictionaries = physical.iter().map(|_| SharedDictionary::new(budget)).collect();
        let shape = Shape { physical, dictionaries, data_columns, resident: 0.into(), has_spilled: false.into() };
        let keeps =
            if resources.is_limit_chosen { usize::MAX } else { KEPT_BYTES_PER_THREAD * resources.threads.max(2) };
        Self { keeps: Some(keeps), expected_rows, ..Self::of_shape(Arc::new(shape), budget, &resources.temp, metrics) }
    }

    /// For rows that wait on disk, and are read back while others still arrive.
    pub(crate) fn on_disk(
        physical: Vec<Option<Physical>>,
        (budget, resources): (&Arc<Budget>, &Resources),
        metrics: &Arc<StageMetrics>,
    ) -> Self {
        let (data_columns, dictionaries) = (physical.len(), Vec::new());
        let shape = Shape { physical, dictionaries, data_columns, resident: 0.into(), has_spilled: false.into() };
        Self::of_shape(Arc::new(shape), budget, &resources.temp, metrics)
    }

    /// For some of this one's rows, packed anew. It has a file of its own, which goes when they do.
    pub(crate) fn again(&self, metrics: &Arc<StageMetrics>) -> Self {
        Self { keeps: self.keeps, ..Self::of_shape(self.shape.clone(), &self.budget, &self.temp, metrics) }
    }

    fn of_shape(shape: Arc<Shape>, budget: &Arc<Budget>, temp: &TempSpace, metrics: &Arc<StageMetrics>) -> Self {
        let (file, rows, stored_bytes, unpacked_bytes, is_full) = Default::default();
        let (budget, temp, metrics) = (budget.clone(), temp.clone(), metrics.clone());
        Self {
            shape,
            budget,
            temp,
            keeps: None,
            expected_rows: 0,
            file,
            metrics,
            rows,
            stored_bytes,
            unpacked_bytes,
            is_full,
        }
    }

    /// What a packed row has taken on average.
    pub(crate) fn bytes_per_row(&self) -> Option<f64> {
        let rows = self.rows.load(Ordering::Relaxed);
        (rows > 0).then(|| self.stored_bytes.load(Ordering::Relaxed) as f64 / rows as f64)
    }

    /// The share of the rows' bytes that [`Chunk::copied_bytes`] would count.
    pub(crate) fn copied_share(&self) -> f64 {
        let [all, copied] = self.unpacked_bytes.each_ref().map(|bytes| bytes.load(Ordering::Relaxed));
        (copied as f64 / all.max(1) as f64).min(1.0)
    }

    /// The most bytes of rows that had best stay in memory.
    pub(crate) fn keeps(&self) -> usize {
        self.keeps.unwrap_or(0)
    }

    /// Whether a block found no room.
    pub(crate) fn is_full(&self) -> bool {
        self.is_full.load(Ordering::Relaxed)
    }

    /// The memory beside the blocks that is free for work, after trying to make it `wanted`.
    pub(crate) fn working_room(&self, wanted: usize) -> usize {
        let resident = self.shape.resident.load(Ordering::Relaxed);
        let room = self.budget.room_for(resident.saturating_add(wanted) / 2 + 1);
        (2 * room).saturating_sub(resident).max(room / 2)
    }

    /// Whether `bytes` more, packed, would find room.
    pub(crate) fn has_room_for(&self, bytes: usize) -> bool {
        self.fits_in_memory(bytes) || bytes as u64 <= self.temp.room()
    }

    fn fits_in_memory(&self, bytes: usize) -> bool {
        let all = self.shape.resident.load(Ordering::Relaxed).saturating_add(bytes);
        self.keeps.is_some() && all <= self.budget.room_for(all)
    }

    /// Packs each of `parts`, which count their rows through all of `chunks`, into blocks of its own.
    pub(crate) async fn pack<K: Clone>(
        self: &Arc<Self>,
        chunks: Vec<Chunk>,
        parts: Vec<(K, Vec<u32>)>,
    ) -> Result<Vec<(K, Block)>> {
        let (started, rows) = (Instant::now(), chunks.iter().map(|chunk| chunk.rows).sum::<usize>());
        let (values, shape) = (rows * self.shape.physical.len(), self.shape.clone());
        let columns = Chunk::join(chunks, move |place, pieces| match shape.dictionaries.get(place) {
            Some(dictionary) => dictionary.join(pieces),
            None => Column::unify(pieces, None),
        })
        .await?;
        let (weights, block_bytes) = (Weights::new(&columns, rows), MAX_BLOCK_BYTES.min(self.budget.room_for(0) / 32));
        let (mut keys, mut blocks) = (Vec::new(), Vec::new());
        for (key, rows) in parts {
            for stretch in weights.stretches(&rows, block_bytes) {
                keys.push(key.clone());
                blocks.push(rows[stretch].to_vec());
            }
        }

        // Column by column, each stays in the cache while its rows are gathered.
        let blocks: Arc<[Vec<u32>]> = blocks.into();
        let own = blocks.clone();
        let sections = in_parallel(columns, values, move |column| Sections::new(&column, &own)).await?;
        let stays = self.had_best_stay(sections.iter().map(|column| column.bytes.len()).sum(), rows);
        let (this, count) = (self.clone(), blocks.len());
        let assemble = move |some: Range<usize>| {
            let mut writes = Vec::new();
            let own =
                some.map(|at| this.assemble(&sections, &weights, at, &blocks[at], (!stays).then_some(&mut writes)));
            Ok((own.collect::<Result<Vec<_>>>()?, writes))
        };
        let each = count.div_ceil(16).max(1);
        let groups = (0..count).step_by(each).map(|first| first..count.min(first + each));
        let (packed, writes): (Vec<_>, Vec<_>) = in_parallel(groups, values, assemble).await?.into_iter().unzip();
        let file = self.file.lock().clone();
        if let Some(file) = file.filter(|_| !stays) {
            // A disk that falls behind must not hold up a core.
            let write = move || writes.into_iter().flatten().try_for_each(|(start, bytes)| file.write(start, &bytes));
            tokio::task::spawn_blocking(write).await??;
            self.metrics.spill_time.add_time_since(started);
        }
        Ok(keys.into_iter().zip(packed.into_iter().flatten()).collect())
    }

    /// Rows that will not all stay go to disk from the start, which leaves their memory to the work.
    fn had_best_stay(&self, bytes: usize, rows: usize) -> bool {
        let to_come = self.expected_rows.saturating_sub(self.rows.load(Ordering::Relaxed)).max(rows as u64);
        let more = (bytes as f64 / rows.max(1) as f64 * to_come as f64) as usize;
        !self.shape.has_spilled.load(Ordering::Relaxed)
            && self.keeps >= Some(self.shape.resident.load(Ordering::Relaxed).saturating_add(more))
            && self.fits_in_memory(more)
    }

    /// The block stays in memory, unless it is given `writes` to add to.
    fn assemble(
        &self,
        columns: &[Sections],
        weights: &Weights,
        at: usize,
        rows: &[u32],
        writes: Option<&mut Writes>,
    ) -> Result<Block> {
        let (data, keys) = columns.split_at(self.shape.data_columns);
        let (data, mut keys) = (Sections::of_block(data, at), Sections::of_block(keys, at));
        let own = rows.iter().map(|&row| row as usize).take(weights.varying.len());
        bits::pack(pick(&weights.varying, own), &mut keys.0);
        let (unpacked, packed) = (data.1.unpacked + keys.1.unpacked, data.0.len() + keys.0.len());
        self.unpacked_bytes[0].fetch_add(unpacked as u64, Ordering::Relaxed);
        self.unpacked_bytes[1].fetch_add(data.1.unpacked_on_wire as u64, Ordering::Relaxed);

        let (stays, mut both) = (writes.is_none(), [data, keys]);
        let parts = match writes.map(|writes| self.spill(&mut both, writes)).transpose()?.flatten() {
            Some(parts) => parts,
            None if stays || self.fits_in_memory(packed) => {
                self.stored_bytes.fetch_add(packed as u64, Ordering::Relaxed);
                both.map(|part| Part::Memory(part.0.into()))
            }
            None => {
                self.is_full.store(true, Ordering::Relaxed);
                return Err(self.temp.too_small());
            }
        };
        self.rows.fetch_add(rows.len() as u64, Ordering::Relaxed);
        Ok(Block::new(&self.shape, rows.len(), unpacked, parts))
    }

    /// Takes the bytes of `parts`, unless the disk has no room.
    fn spill(&self, parts: &mut [(Vec<u8>, Written); 2], writes: &mut Writes) -> Result<Option<[Part; 2]>> {
        // Packed bits shrink no further, and take LZ4 the longest.
        let mut compressed = parts.each_ref().map(|(bytes, written)| {
            (written.unpacked_on_wire > bytes.len() / 4).then(|| lz4_flex::compress_prepend_size(bytes))
        });
        let lengths = [0, 1].map(|part| compressed[part].as_ref().unwrap_or(&parts[part].0).len());
        let length = (lengths[0] + lengths[1]) as u64;
        let file = match &mut *self.file.lock() {
            Some(file) => file.clone(),
            None if self.temp.room() < length => return Ok(None),
            none => none.insert(Arc::new(self.temp.create()?)).clone(),
        };
        let Some(first) = file.extend(length) else { return Ok(None) };
        self.shape.has_spilled.store(true, Ordering::Relaxed);
        self.stored_bytes.fetch_add(length, Ordering::Relaxed);
        self.metrics.bytes_spilled.add(length);
        Ok(Some([(0, first), (1, first + lengths[0] as u64)].map(|(part, start)| {
            let is_compressed = compressed[part].is_some();
            let mut bytes = compressed[part].take().unwrap_or_else(|| std::mem::take(&mut parts[part].0));
            bytes.shrink_to_fit();
            let checksum = crc32fast::hash(&bytes);
            writes.push((start, bytes));
            Part::Disk { file: file.clone(), start, length: lengths[part], checksum, is_compressed }
        })))
    }
}

impl Sections {
    fn new(column: &Column, blocks: &[Vec<u32>]) -> Result<Self> {
        let mut bytes = Vec::with_capacity(column.bytes() + 64 * blocks.len());
        let write = |rows: &Vec<u32>| {
            let start = bytes.len();
            let written = column.write(rows, &mut bytes)?;
            Ok((start..bytes.len(), written))
        };
        let by_block = blocks.iter().map(write).collect::<Result<_>>()?;
        Ok(Self { bytes, by_block })
    }

    /// One block's sections of `columns`, one after another.
    fn of_block(columns: &[Self], block: usize) -> (Vec<u8>, Written) {
        let sections = Vec::from_iter(columns.iter().map(|own| &own.bytes[own.by_block[block].0.clone()]));
        let sum = |of: fn(&Written) -> usize| columns.iter().map(|own| of(&own.by_block[block].1)).sum();
        (
            sections.concat(),
            Written { unpacked: sum(|own| own.unpacked), unpacked_on_wire: sum(|own| own.unpacked_on_wire) },
        )
    }
}
