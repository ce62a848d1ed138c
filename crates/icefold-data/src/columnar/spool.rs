//! A queue of rows, loose or packed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use icefold_base::resources::{Budget, spawn};
use icefold_base::{Result, bail};

use super::block::Fetched;
use super::values::pick;
use super::{Block, Chunk, Column, Flat, Limits, Store, Values, Weights};

/// What ordering takes for each row: its number, twice, and its position on the curve, twice.
const WORKING_BYTES_PER_ROW: usize = 16;
/// A loaded column has 32-bit offsets, and may grow a little as it is loaded.
pub(crate) const MAX_LOADED_BYTES: usize = 1 << 30;
/// What a dictionary that serves many row groups may take.
const SHARED_DICTIONARY: Limits = Limits { bytes: 16 << 20 };
/// One of numbers serves less, since those hash fast. Larger ones are tried for each row group.
const SHARED_NUMBERS: Limits = Limits { bytes: 512 << 10 };
/// Blocks are read in tasks of about this many bytes, and this many tasks at once.
const BYTES_PER_TASK: usize = 1 << 20;
const TASKS_AT_ONCE: usize = 8;
/// Loose rows are copied to their parts, if that gives each so many bytes.
const MIN_COPIED_BYTES: usize = 128 << 10;

/// Shares rows out among numbered parts by their keys, given the number of the first in its spool.
pub(crate) type Router = Arc<dyn Fn(usize, &Chunk) -> Result<Vec<(usize, Vec<u32>)>> + Send + Sync>;
/// Picks some rows of a block by their keys. Working them out again takes less than keeping their numbers would.
type Selection = Arc<dyn Fn(&Chunk) -> Result<Vec<u32>> + Send + Sync>;

/// Rows in the order they came.
#[derive(Clone, Default)]
pub(crate) struct Spool {
    pieces: VecDeque<Piece>,
    rows: usize,
    /// Once unpacked.
    bytes: usize,
    loose_bytes: usize,
}

#[derive(Clone)]
struct Piece {
    rows: usize,
    bytes: usize,
    held: Held,
}

#[derive(Clone)]
enum Held {
    Loose(Chunk),
    Packed(Arc<Block>, Option<Selection>),
}

/// A piece whose bytes are at hand.
struct Opened {
    piece: Piece,
    fetched: Fetched,
    /// The number of its first row in the spool.
    first_row: usize,
}

impl Piece {
    fn loose(chunk: Chunk) -> Self {
        Self { rows: chunk.rows, bytes: chunk.bytes(), held: Held::Loose(chunk) }
    }

    fn loose_bytes(&self) -> usize {
        if matches!(self.held, Held::Loose(_)) { self.bytes } else { 0 }
    }

    /// Made here, since each thread that waits for the disk would keep memory of its own.
    fn buffers(&self, with_data: bool) -> Fetched {
        match &self.held {
            Held::Loose(_) => Fetched::default(),
            Held::Packed(block, _) => block.buffers(with_data),
        }
    }
}

impl Opened {
    fn fetch(&mut self) -> Result<()> {
        if let Held::Packed(block, _) = &self.piece.held { block.fetch(&mut self.fetched) } else { Ok(()) }
    }

    /// The keys and weights of its rows, and which rows of the block those are, unless they are all.
    fn keys(&self, data_columns: usize) -> Result<(Chunk, Weights, Option<Vec<u32>>)> {
        let (block, selection) = match &self.piece.held {
            Held::Packed(block, selection) => (block, selection),
            Held::Loose(Chunk { columns, rows }) => {
                return Ok((
                    Chunk { columns: columns[data_columns..].to_vec(), rows: *rows },
                    Weights::new(columns, *rows),
                    None,
                ));
            }
        };
        let (keys, mut weights) = block.keys(&self.fetched)?;
        let Some(chosen) = selection.as_ref().map(|select| select(&keys)).transpose()? else {
            return Ok((keys, weights, None));
        };
        weights.varying = pick(&weights.varying, chosen.iter().map(|&row| row as usize).take(weights.varying.len()));
        Ok((keys.select(&chosen)?, weights, Some(chosen)))
    }

    fn into_chunk(self) -> Result<Chunk> {
        match &self.piece.held {
            Held::Loose(chunk) => Ok(chunk.clone()),
            Held::Packed(block, _) => {
                let (keys, _, chosen) = self.keys(0)?;
                let mut columns = block.data(&self.fetched, chosen.as_deref())?;
                columns.extend(keys.columns);
                Ok(Chunk { columns, rows: keys.rows })
            }
        }
    }

    /// A piece for each of `parts`. They share the block.
    fn divide(&self, parts: Vec<(usize, Vec<u32>)>, weights: &Weights, route: &Router) -> Result<Vec<(usize, Piece)>> {
        let Piece { rows: all_rows, bytes, held } = &self.piece;
        let all_weight = weights.of(&Vec::from_iter(0..*all_rows as u32)).max(1);
        let piece = |(part, rows): (usize, Vec<u32>)| match held {
            _ if rows.len() == *all_rows => Ok((part, self.piece.clone())),
            Held::Loose(chunk) => Ok((part, Piece::loose(chunk.select(&rows)?))),
            Held::Packed(block, earlier) => {
                let selection = selection(earlier.clone(), route.clone(), self.first_row, part);
                let bytes = (*bytes as f64 * weights.of(&rows) as f64 / all_weight as f64) as usize;
                Ok((part, Piece { rows: rows.len(), bytes, held: Held::Packed(block.clone(), Some(selection)) }))
            }
        };
        parts.into_iter().map(piece).collect()
    }
}

/// Of the rows that were selected `earlier`, those that go to `part`.
fn selection(earlier: Option<Selection>, route: Router, first_row: usize, part: usize) -> Selection {
    let own = move |keys: &Chunk| -> Result<Vec<u32>> {
        Ok(route(first_row, keys)?.into_iter().find(|own| own.0 == part).unwrap_or_default().1)
    };
    match earlier {
        None => Arc::new(own),
        Some(earlier) => Arc::new(move |keys| {
            let rows = earlier(keys)?;
            Ok(pick(&rows, own(&keys.select(&rows)?)?.into_iter().map(|row| row as usize)))
        }),
    }
}

impl Spool {
    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    /// The size of the rows, once unpacked.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// That of the rows that are not packed.
    pub(crate) fn loose_bytes(&self) -> usize {
        self.loose_bytes
    }

    /// What it takes to load and order the rows.
    pub(crate) fn working_bytes(&self) -> usize {
        self.bytes + self.rows * WORKING_BYTES_PER_ROW
    }

    /// How many times too large the rows are to be loaded together. They fit if this is at most 1.
    pub(crate) fn excess(&self, budget: &Budget) -> f64 {
        self.working_bytes() as f64 / budget.room_for(self.working_bytes()).min(MAX_LOADED_BYTES) as f64
    }

    fn count_in(&mut self, piece: &Piece) {
        self.rows += piece.rows;
        self.bytes += piece.bytes;
        self.loose_bytes += piece.loose_bytes();
    }

    fn push_piece(&mut self, piece: Piece) {
        self.count_in(&piece);
        self.pieces.push_back(piece);
    }

    fn pop_piece(&mut self) -> Option<Piece> {
        let piece = self.pieces.pop_front()?;
        self.rows -= piece.rows;
        self.bytes -= piece.bytes;
        self.loose_bytes -= piece.loose_bytes();
        Some(piece)
    }

    pub(crate) fn push(&mut self, chunk: Chunk) {
        if chunk.rows > 0 {
            self.push_piece(Piece::loose(chunk));
        }
    }

    pub(crate) fn push_block(&mut self, block: Block) {
        self.push_piece(Piece { rows: block.rows, bytes: block.bytes, held: Held::Packed(Arc::new(block), None) });
    }

    pub(crate) fn push_front(&mut self, chunk: Chunk) {
        let piece = Piece::loose(chunk);
        self.count_in(&piece);
        self.pieces.push_front(piece);
    }

    pub(crate) fn append(&mut self, other: Self) {
        other.pieces.into_iter().for_each(|piece| self.push_piece(piece));
    }

    /// Removes the first rows, up to about so many working `bytes`.
    pub(crate) fn take_bytes(&mut self, bytes: usize) -> Self {
        let mut taken = Self::default();
        while taken.working_bytes() < bytes.max(1)
            && let Some(piece) = self.pop_piece()
        {
            taken.push_piece(piece);
        }
        taken
    }

    /// Removes the first `rows` rows, or as many as can be loaded together.
    pub(crate) async fn take(&mut self, rows: usize, budget: &Budget) -> Result<Self> {
        let mut taken = Self::default();
        while taken.rows < rows
            && taken.excess(budget) < 0.9
            && let Some(piece) = self.pop_piece()
        {
            if taken.rows + piece.rows <= rows {
                taken.push_piece(piece);
                continue;
            }
            for chunk in run(vec![(0, piece)], true, Arc::new(Opened::into_chunk)).await? {
                let (first, rest) = chunk.split_at(rows - taken.rows)?;
                self.push_front(rest);
                taken.push(first);
            }
        }
        Ok(taken)
    }

    /// What `work` makes of each piece, in order. Some are read ahead.
    fn each<R: Send + 'static>(
        self,
        with_data: bool,
        work: impl Fn(Opened) -> Result<R> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<R>> {
        let (mut pieces, mut first_row, work) = (self.pieces, 0, Arc::new(work));
        let next_task = move || {
            let (mut own, mut bytes) = (Vec::new(), 0);
            while bytes < if with_data { BYTES_PER_TASK } else { 8 * BYTES_PER_TASK }
                && let Some(piece) = pieces.pop_front()
            {
                bytes += if let Held::Packed(block, _) = &piece.held { block.bytes } else { piece.bytes };
                first_row += piece.rows;
                own.push((first_row - piece.rows, piece));
            }
            let is_light =
                (with_data || bytes < BYTES_PER_TASK) && own.iter().all(|own| matches!(own.1.held, Held::Loose(_)));
            let task = (!own.is_empty()).then(|| run(own, with_data, work.clone()))?;
            Some(if is_light { task.boxed() } else { spawn(task).boxed() })
        };
        let done = stream::iter(std::iter::from_fn(next_task)).buffered(TASKS_AT_ONCE);
        done.map_ok(|results| stream::iter(results).map(Ok)).try_flatten().boxed()
    }

    /// What `work` makes of the keys of each piece, which follow the first `data_columns` columns. It is also given
    /// the number of the piece's first row, and the rows' weights.
    pub(crate) fn map_keys<R: Send + 'static>(
        &self,
        data_columns: usize,
        work: impl Fn(usize, Chunk, Weights) -> Result<R> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<R>> {
        self.clone().each(false, move |opened| {
            let (keys, weights, _) = opened.keys(data_columns)?;
            work(opened.first_row, keys, weights)
        })
    }

    /// Shares the rows out by `route`, and leaves out those that it gives no part.
    ///
    /// A block stays where it is, and each part that has rows in it reads it. One that more than `max_reads` parts
    /// would read is packed anew into `store`, about `run_bytes` at a time.
    pub(crate) async fn share_out(
        self,
        data_columns: usize,
        route: Router,
        max_reads: usize,
        (store, run_bytes): (Arc<Store>, usize),
    ) -> Result<BTreeMap<usize, Self>> {
        let own_route = route.clone();
        let mut divided = self.each(false, move |opened| {
            let (keys, weights, _) = opened.keys(data_columns)?;
            let parts = own_route(opened.first_row, &keys)?;
            let is_copied_well = opened.piece.loose_bytes() >= parts.len() * MIN_COPIED_BYTES;
            if parts.len() > max_reads && !is_copied_well {
                return Ok(Err((opened.first_row, opened.piece)));
            }
            opened.divide(parts, &weights, &own_route).map(Ok)
        });
        let (mut parts, mut scattered, mut first_rows) = (BTreeMap::<usize, Self>::new(), Self::default(), Vec::new());
        while let Some(pieces) = divided.try_next().await? {
            match pieces {
                Ok(pieces) => pieces.into_iter().for_each(|(part, own)| parts.entry(part).or_default().push_piece(own)),
                Err((first_row, piece)) => {
                    first_rows.push(first_row);
                    scattered.push_piece(piece);
                }
            }
        }

        let mut first_rows = first_rows.into_iter();
        while scattered.rows > 0 {
            let chunks: Vec<Chunk> = scattered.take_bytes(run_bytes).into_chunks().try_collect().await?;
            let (mut rows_by_part, mut before) = (BTreeMap::<usize, Vec<u32>>::new(), 0);
            for (chunk, first_row) in chunks.iter().zip(&mut first_rows) {
                let keys = Chunk { columns: chunk.columns[data_columns..].to_vec(), rows: chunk.rows };
                for (part, rows) in route(first_row, &keys)? {
                    rows_by_part.entry(part).or_default().extend(rows.iter().map(|row| before + row));
                }
                before += chunk.rows as u32;
            }
            for (part, block) in store.pack(chunks, rows_by_part.into_iter().collect()).await? {
                parts.entry(part).or_default().push_block(block);
            }
        }
        Ok(parts)
    }

    fn into_chunks(self) -> BoxStream<'static, Result<Chunk>> {
        self.each(true, Opened::into_chunk)
    }

    /// All rows as one chunk. The columns that have `limits` get a dictionary if one fits them.
    pub(crate) async fn load(
        self,
        limits: impl Fn(usize, &Column) -> Option<Limits> + Send + Sync + 'static,
    ) -> Result<Chunk> {
        let (rows, chunks): (_, Vec<Chunk>) = (self.rows, self.into_chunks().try_collect().await?);
        if rows == 0 || chunks.iter().map(|chunk| chunk.rows).sum::<usize>() != rows {
            bail!(Internal, "{rows} rows were to be loaded, and another number was");
        }
        let columns = Chunk::join(chunks, move |place, pieces| {
            let limits = pieces.first().and_then(|first| limits(place, first));
            Column::unify(pieces, limits)
        })
        .await?;
        Ok(Chunk { columns, rows })
    }

    /// Loads rows that will be cut into many row groups. Only the first `data_columns` get dictionaries.
    pub(crate) async fn load_shared(self, data_columns: usize) -> Result<Chunk> {
        let limits = move |place: usize, column: &Column| match column {
            _ if place >= data_columns => None,
            Column::Flat(Flat { values: Values::Narrow(_) | Values::Wide(_), .. }) => Some(SHARED_NUMBERS),
            _ => Some(SHARED_DICTIONARY),
        };
        self.load(limits).await
    }

    /// Packs the loose rows into `store`, in runs of about `run_bytes`.
    pub(super) async fn spill(&mut self, store: &Arc<Store>, run_bytes: usize) -> Result<()> {
        let mut rest = std::mem::take(self);
        while rest.rows > 0 {
            let (mut run, mut bytes) = (Vec::new(), 0);
            while bytes < run_bytes.max(1)
                && let Some(Piece { held: Held::Loose(_), .. }) = rest.pieces.front()
                && let Some(Piece { held: Held::Loose(chunk), bytes: own, .. }) = rest.pop_piece()
            {
                run.push(chunk);
                bytes += own;
            }
            if run.is_empty() {
                rest.pop_piece().into_iter().for_each(|packed| self.push_piece(packed));
                continue;
            }
            let rows = (0..run.iter().map(|chunk| chunk.rows as u32).sum()).collect();
            store.pack(run, vec![((), rows)]).await?.into_iter().for_each(|((), block)| self.push_block(block));
        }
        Ok(())
    }
}

/// What `work` makes of some pieces, each with the number of its first row. No core waits for the disk.
async fn run<R>(
    pieces: Vec<(usize, Piece)>,
    with_data: bool,
    work: Arc<impl Fn(Opened) -> Result<R>>,
) -> Result<Vec<R>> {
    let is_on_disk = pieces.iter().any(|own| matches!(&own.1.held, Held::Packed(block, _) if block.is_on_disk()));
    let open = |(first_row, piece): (usize, Piece)| Opened { fetched: piece.buffers(with_data), piece, first_row };
    let mut opened = Vec::from_iter(pieces.into_iter().map(open));
    if is_on_disk {
        let fetch = move || opened.iter_mut().try_for_each(Opened::fetch).map(|()| opened);
        opened = tokio::task::spawn_blocking(fetch).await??;
    }
    opened.into_iter().map(&*work).collect()
}
