//! Queues of rows that move to disk when memory is short.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use icefold_base::resources::{Budget, in_parallel, spawn};
use icefold_base::{Result, bail};

use super::spill::{SpillFile, SpilledColumn};
use super::{Chunk, Column, Limits, SharedDictionary};
use crate::metrics::StageMetrics;

/// What ordering takes for each row: its number, twice, and its position on the curve, twice.
const WORKING_BYTES_PER_ROW: usize = 16;
/// A loaded column has 32-bit offsets, and may grow a little as it is loaded.
const MAX_COLUMN_BYTES: usize = 1 << 30;
/// What a dictionary that serves many row groups may take.
const SHARED_DICTIONARY: Limits = Limits { bytes: 16 << 20 };

/// By column. There are none for rows that are read back while others still arrive.
pub(crate) type Dictionaries = Arc<[Arc<SharedDictionary>]>;

/// Rows in the order they came.
#[derive(Debug, Clone, Default)]
pub(crate) struct Spool {
    pieces: VecDeque<Piece>,
    rows: usize,
    /// By column, in memory or not.
    column_bytes: Vec<usize>,
    resident_bytes: usize,
}

#[derive(Debug, Clone)]
struct Piece {
    rows: usize,
    column_bytes: Vec<usize>,
    place: Place,
}

#[derive(Debug, Clone)]
enum Place {
    Memory(Chunk),
    /// Several chunks, column by column, so that one column can be read without the others.
    Disk {
        file: Arc<SpillFile>,
        columns: Vec<SpilledColumn>,
        chunk_rows: Vec<usize>,
    },
}

impl Piece {
    fn of(chunk: Chunk) -> Self {
        Self {
            rows: chunk.rows,
            column_bytes: chunk.columns.iter().map(Column::bytes).collect(),
            place: Place::Memory(chunk),
        }
    }

    fn resident_bytes(&self) -> usize {
        if matches!(self.place, Place::Memory(_)) { self.column_bytes.iter().sum() } else { 0 }
    }

    async fn chunks(&self, wanted: Range<usize>) -> Result<Vec<Chunk>> {
        match &self.place {
            Place::Memory(chunk) => Ok(vec![Chunk { columns: chunk.columns[wanted].to_vec(), rows: chunk.rows }]),
            Place::Disk { file, columns, chunk_rows } => {
                let (file, values) = (file.clone(), self.rows * wanted.len());
                let columns = in_parallel(columns[wanted].to_vec(), values, move |column| file.read(&column)).await?;
                let mut chunks: Vec<Chunk> =
                    chunk_rows.iter().map(|&rows| Chunk { columns: Vec::new(), rows }).collect();
                for pieces in columns {
                    chunks.iter_mut().zip(pieces).for_each(|(chunk, piece)| chunk.columns.push(piece));
                }
                Ok(chunks)
            }
        }
    }
}

impl Spool {
    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    /// The size of the rows, in memory or not.
    pub(crate) fn bytes(&self) -> usize {
        self.column_bytes.iter().sum()
    }

    /// The number of columns.
    pub(crate) fn width(&self) -> usize {
        self.column_bytes.len()
    }

    /// How many times too large the rows are to be loaded together. They fit if this is at most 1.
    pub(crate) fn excess(&self, budget: &Budget) -> f64 {
        let working = self.bytes() + self.rows * WORKING_BYTES_PER_ROW;
        let widest = self.column_bytes.iter().copied().max().unwrap_or(0).max(self.rows);
        (working as f64 / budget.room_for(working) as f64).max(widest as f64 / MAX_COLUMN_BYTES as f64)
    }

    fn count_in(&mut self, piece: &Piece) {
        self.rows += piece.rows;
        self.resident_bytes += piece.resident_bytes();
        self.column_bytes.resize(piece.column_bytes.len(), 0);
        self.column_bytes.iter_mut().zip(&piece.column_bytes).for_each(|(total, bytes)| *total += bytes);
    }

    fn push_piece(&mut self, piece: Piece) {
        self.count_in(&piece);
        self.pieces.push_back(piece);
    }

    fn pop_piece(&mut self) -> Option<Piece> {
        let piece = self.pieces.pop_front()?;
        self.rows -= piece.rows;
        self.resident_bytes -= piece.resident_bytes();
        self.column_bytes.iter_mut().zip(&piece.column_bytes).for_each(|(total, bytes)| *total -= bytes);
        Some(piece)
    }

    pub(crate) fn push(&mut self, chunk: Chunk) {
        if chunk.rows > 0 {
            self.push_piece(Piece::of(chunk));
        }
    }

    pub(crate) fn push_front(&mut self, chunk: Chunk) {
        let piece = Piece::of(chunk);
        self.count_in(&piece);
        self.pieces.push_front(piece);
    }

    pub(crate) fn append(&mut self, other: Self) {
        other.pieces.into_iter().for_each(|piece| self.push_piece(piece));
    }

    pub(crate) async fn pop(&mut self) -> Result<Option<Chunk>> {
        let Some(piece) = self.pop_piece() else { return Ok(None) };
        let mut chunks = piece.chunks(0..piece.column_bytes.len()).await?;
        chunks.drain(1..).rev().for_each(|chunk| self.push_front(chunk));
        Ok(chunks.pop())
    }

    /// Removes the first `rows` rows, or as many as can be loaded together.
    pub(crate) async fn take(&mut self, rows: usize, budget: &Budget) -> Result<Self> {
        let mut taken = Self::default();
        while taken.rows < rows
            && taken.excess(budget) < 0.9
            && let Some(mut chunk) = self.pop().await?
        {
            if taken.rows + chunk.rows > rows {
                let (first, rest) = chunk.split_at(rows - taken.rows)?;
                self.push_front(rest);
                chunk = first;
            }
            taken.push(chunk);
        }
        Ok(taken)
    }

    /// Shows `visit` some columns of every chunk, with the number of the chunk's first row.
    pub(crate) async fn visit(
        &self,
        columns: Range<usize>,
        mut visit: impl FnMut(usize, Chunk) -> Result<()> + Send,
    ) -> Result<()> {
        let (mut chunks, mut first_row) = (self.clone().into_chunks(columns), 0);
        while let Some(chunk) = chunks.try_next().await? {
            first_row += chunk.rows;
            visit(first_row - chunk.rows, chunk)?;
        }
        Ok(())
    }

    /// Some columns of every chunk. The next piece comes off the disk while the caller works on this one.
    pub(crate) fn into_chunks(self, columns: Range<usize>) -> BoxStream<'static, Result<Chunk>> {
        let reads = stream::iter(self.pieces).map(move |piece| {
            let (is_on_disk, columns) = (matches!(piece.place, Place::Disk { .. }), columns.clone());
            let read = async move { piece.chunks(columns).await };
            if is_on_disk { spawn(read).boxed() } else { read.boxed() }
        });
        reads.buffered(2).map_ok(|chunks| stream::iter(chunks).map(Ok)).try_flatten().boxed()
    }

    /// All rows as one chunk. The columns that have `limits` get a dictionary if one fits them.
    pub(crate) async fn load(self, limits: impl Fn(usize) -> Option<Limits>) -> Result<Chunk> {
        enum Source {
            Memory(Column),
            Disk(Arc<SpillFile>, SpilledColumn),
        }
        if self.rows == 0 {
            bail!(Internal, "there are no rows to load");
        }
        let mut sources: Vec<(usize, Option<Limits>, Vec<Source>)> =
            (0..self.column_bytes.len()).map(|column| (column, limits(column), Vec::new())).collect();
        for piece in self.pieces {
            let own: Vec<Source> = match piece.place {
                Place::Memory(chunk) => chunk.columns.into_iter().map(Source::Memory).collect(),
                Place::Disk { file, columns, .. } => {
                    columns.into_iter().map(|column| Source::Disk(file.clone(), column)).collect()
                }
            };
            sources.iter_mut().zip(own).for_each(|(all, own)| all.2.push(own));
        }
        // The widest first, so that the cores finish together.
        sources.sort_by_key(|source| std::cmp::Reverse(self.column_bytes[source.0]));
        let values = self.rows * sources.len();
        let mut columns = in_parallel(sources, values, |(column, limits, sources)| {
            let mut pieces = Vec::new();
            for source in sources {
                match source {
                    Source::Memory(piece) => pieces.push(piece),
                    Source::Disk(file, spilled) => pieces.extend(file.read(&spilled)?),
                }
            }
            Ok((column, Column::unify(pieces, limits)?))
        })
        .await?;
        columns.sort_by_key(|column| column.0);
        Ok(Chunk { columns: columns.into_iter().map(|column| column.1).collect(), rows: self.rows })
    }

    /// Loads rows that will be cut into many row groups. Only the first `data_columns` get dictionaries.
    pub(crate) async fn load_shared(self, data_columns: usize) -> Result<Chunk> {
        self.load(|column| (column < data_columns).then_some(SHARED_DICTIONARY)).await
    }

    /// Writes what is in memory to `file`, in runs of about `run_bytes`, and returns the bytes written.
    async fn spill(&mut self, file: &Arc<SpillFile>, run_bytes: usize, shared: &Dictionaries) -> Result<u64> {
        let (mut rest, mut written) = (std::mem::take(self), 0);
        while let Some(first) = rest.pop_piece() {
            let is_resident = |piece: &Piece| piece.resident_bytes() > 0;
            if !is_resident(&first) {
                self.push_piece(first);
                continue;
            }
            let mut run = Self::default();
            run.push_piece(first);
            while run.resident_bytes < run_bytes && rest.pieces.front().is_some_and(is_resident) {
                rest.pop_piece().into_iter().for_each(|piece| run.push_piece(piece));
            }
            // Slivers of batches cost more in overhead than in rows.
            let joins = !shared.is_empty() || run.rows / run.pieces.len() < 512;
            let mut columns = vec![Vec::new(); run.column_bytes.len()];
            let chunk_rows = if joins { vec![run.rows] } else { run.pieces.iter().map(|piece| piece.rows).collect() };
            for piece in run.pieces {
                if let Place::Memory(chunk) = piece.place {
                    columns.iter_mut().zip(chunk.columns).for_each(|(all, own)| all.push(own));
                }
            }
            let (target, shared, values) = (file.clone(), shared.clone(), run.rows * columns.len());
            let write = move |(place, pieces): (usize, Vec<Column>)| {
                let pieces = match shared.get(place) {
                    Some(dictionary) => vec![dictionary.join(pieces)?],
                    None if joins => vec![Column::unify(pieces, None)?],
                    None => pieces,
                };
                let bytes: usize = pieces.iter().map(Column::bytes).sum();
                Ok((target.write(&pieces, shared.get(place).cloned())?, bytes))
            };
            let (columns, column_bytes): (Vec<_>, Vec<_>) =
                in_parallel(columns.into_iter().enumerate(), values, write).await?.into_iter().unzip();
            written += columns.iter().map(|column| column.bytes.end - column.bytes.start).sum::<u64>();
            let place = Place::Disk { file: file.clone(), columns, chunk_rows };
            self.push_piece(Piece { rows: run.rows, column_bytes, place });
        }
        Ok(written)
    }
}

/// Spools that share one budget and one spill file.
#[derive(Debug)]
pub(crate) struct Spools<K> {
    spools: BTreeMap<K, Spool>,
    resident_bytes: usize,
    file: Option<Arc<SpillFile>>,
    budget: Arc<Budget>,
    shared: Dictionaries,
    temp_dir: Option<std::path::PathBuf>,
    metrics: Arc<StageMetrics>,
}

impl<K: Ord + Send> Spools<K> {
    pub(crate) fn new(budget: &Arc<Budget>, temp_dir: Option<std::path::PathBuf>, metrics: &Arc<StageMetrics>) -> Self {
        Self {
            spools: BTreeMap::new(),
            resident_bytes: 0,
            file: None,
            budget: budget.clone(),
            shared: Dictionaries::default(),
            temp_dir,
            metrics: metrics.clone(),
        }
    }

    pub(crate) fn sharing(self, shared: &Dictionaries) -> Self {
        Self { shared: shared.clone(), ..self }
    }

    pub(crate) fn push(&mut self, key: K, chunk: Chunk) {
        let spool = self.spools.entry(key).or_default();
        self.resident_bytes -= spool.resident_bytes;
        spool.push(chunk);
        self.resident_bytes += spool.resident_bytes;
    }

    pub(crate) fn remove(&mut self, key: &K) -> Spool {
        let spool = self.spools.remove(key).unwrap_or_default();
        self.resident_bytes -= spool.resident_bytes;
        spool
    }

    pub(crate) fn put_back(&mut self, key: K, spool: Spool) {
        self.resident_bytes += spool.resident_bytes;
        self.spools.insert(key, spool);
    }

    pub(crate) fn has_spilled(&self) -> bool {
        self.file.is_some()
    }

    /// Spills the largest spools if together they exceed the budget.
    pub(crate) async fn make_room(&mut self) -> Result<()> {
        let room = self.budget.room_for(self.resident_bytes);
        if self.resident_bytes > room { self.spill_down_to(room / 4).await } else { Ok(()) }
    }

    async fn spill_down_to(&mut self, goal: usize) -> Result<()> {
        let started = Instant::now();
        let file = match &self.file {
            Some(file) => file.clone(),
            None => self.file.insert(Arc::new(SpillFile::create(self.temp_dir.as_deref())?)).clone(),
        };
        let run_bytes = (self.budget.room_for(0) / 12).min(64 << 20);
        let mut largest_first: Vec<&mut Spool> = self.spools.values_mut().collect();
        largest_first.sort_by_key(|spool| std::cmp::Reverse(spool.resident_bytes));
        for spool in largest_first {
            if self.resident_bytes > goal {
                self.resident_bytes -= spool.resident_bytes;
                self.metrics.bytes_spilled.add(spool.spill(&file, run_bytes, &self.shared).await?);
            }
        }
        self.metrics.spill_time.add_time_since(started);
        Ok(())
    }

    /// The spools, and whether they are on disk. If one of them is to have the whole budget, all are.
    pub(crate) async fn finish(mut self) -> Result<(BTreeMap<K, Spool>, bool)> {
        if self.has_spilled() || self.spools.values().any(|spool| spool.excess(&self.budget) > 1.0) {
            self.spill_down_to(0).await?;
        }
        Ok((self.spools, self.file.is_some()))
    }
}
