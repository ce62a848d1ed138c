//! Cuts a bucket that is too large to load into pieces.
//!
//! A sample of its range ids and one encoded box decide the files' boxes, and within a box that is still too large,
//! pieces that fit. A piece takes its rows from the blocks that have any, which stay where they are.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use icefold_base::Result;
use icefold_curve::buckets::Tree;
use icefold_curve::{Cut, Cutter, Points, Sizing};

use super::in_memory::RowsInMemory;
use super::partition_writer::PartitionWriter;
use super::sample::lot;
use crate::columnar::{Chunk, Router, Spool, Spread};

/// Pieces are cut by a sample, and one that is a little too large is not cut again.
const LOADABLE_EXCESS: f64 = 1.25;
/// What they aim at.
const PIECE_EXCESS: f64 = 0.85;
/// The sample tells no more pieces apart than this, so the rest waits for another division.
const MAX_PIECES: usize = 192;
/// Rows that are still too large after this many divisions cannot be divided.
const MAX_DIVISIONS: usize = 6;
/// Rows that two divisions leave too large have a few huge ones among them. Cuts this much finer close in on those.
const FINER: f64 = 16.0;
/// A block that more pieces than this would read is packed anew, by piece, if there is room.
const MAX_READS: usize = 8;
/// Once files have been written, a bucket is measured only if that adds less than this share to its encoding.
const CHEAP_PROBE: f64 = 0.03;
/// The first time, it may encode this much in any case.
const PROBE_BYTES: f64 = (4 << 20) as f64;

/// Rows that can be loaded at once.
pub(super) enum Piece {
    /// To be cut into files by themselves.
    Files(Spool),
    /// To be added to the file that is open.
    RowGroups(Spool),
    /// Ends that file, if it has this size.
    EndOfFile { min_bytes: f64 },
}

impl Piece {
    pub(super) fn working_bytes(&self) -> usize {
        match self {
            Self::Files(spool) | Self::RowGroups(spool) => spool.working_bytes(),
            Self::EndOfFile { .. } => 0,
        }
    }
}

/// A sample of a spool.
pub(super) struct Drawn {
    points: Points,
    is_by_weight: bool,
}

/// The sampled rows in each slab of a cut, unless one slab has them all, as with one huge row that was drawn many times.
fn slabs(points: &Points, cut: Option<Cut>) -> Option<(Cut, Vec<Points>)> {
    let slabs = points.split(cut.as_ref()?);
    cut.zip(slabs.iter().all(|slab| slab.len() < points.len()).then_some(slabs))
}

type Pieces = BoxStream<'static, Result<Piece>>;

/// The pieces of one division. A piece belongs to a numbered file, or else is cut into files by itself.
struct Division<'a> {
    cutter: Cutter<'a>,
    /// For each sampled row.
    files_per_point: f64,
    excess_per_point: f64,
    pieces: Vec<Option<usize>>,
}

impl Division<'_> {
    fn divide(&mut self, points: &Points, file: Option<usize>) -> Tree {
        let excess = points.len() as f64 * self.excess_per_point;
        let cut = match file {
            _ if excess <= PIECE_EXCESS * 1.3 || self.pieces.len() >= MAX_PIECES => None,
            Some(_) => {
                Cutter { sizing: Sizing { min: 0.0, max: 1.3 }, ..self.cutter }.cut(points, excess / PIECE_EXCESS)
            }
            None => match self.cutter.cut(points, points.len() as f64 * self.files_per_point) {
                None => return self.divide(points, Some(self.pieces.len())),
                cut => cut,
            },
        };
        let Some((cut, slabs)) = slabs(points, cut) else {
            self.pieces.push(file);
            return Tree::Leaf(self.pieces.len() - 1);
        };
        let slabs = slabs.iter().map(|slab| self.divide(slab, file)).collect();
        Tree::Node(cut, slabs)
    }
}

fn end_of_file(min_bytes: f64) -> Pieces {
    stream::iter([Ok(Piece::EndOfFile { min_bytes })]).boxed()
}

impl PartitionWriter {
    /// The pieces of a box of rows, in order. They make as many files as they need.
    pub(super) fn pieces(self: Arc<Self>, spool: Spool) -> Pieces {
        end_of_file(0.0).chain(self.pieces_at(spool, false, 0)).boxed()
    }

    /// The same for rows that are too few for a file, and share one with their neighbours.
    pub(super) fn pieces_of_a_sliver(self: Arc<Self>, spool: Spool) -> Pieces {
        let end = end_of_file(self.writer.capacity() * (1.0 + self.writer.sizing.min.min(1.0)) / 2.0);
        self.pieces_at(spool, true, 0).chain(end).boxed()
    }

    fn pieces_at(self: Arc<Self>, spool: Spool, is_in_file: bool, depth: usize) -> Pieces {
        if depth >= MAX_DIVISIONS || spool.rows() == 1 || self.excess(&spool) <= LOADABLE_EXCESS {
            return stream::iter([Ok(if is_in_file { Piece::RowGroups(spool) } else { Piece::Files(spool) })]).boxed();
        }
        let divide = async move {
            let mut pieces = self.share_out(spool, is_in_file, depth).await?.into_iter().peekable();
            let next = move || {
                let (file, spool) = pieces.next()?;
                let is_last = !is_in_file && file.is_some() && pieces.peek().is_none_or(|next| next.0 != file);
                let own = self.clone().pieces_at(spool, file.is_some(), depth + 1);
                Some(if is_last { own.chain(end_of_file(0.0)).boxed() } else { own })
            };
            Ok::<_, icefold_base::Error>(stream::iter(std::iter::from_fn(next)).flatten())
        };
        stream::once(divide).try_flatten().boxed()
    }

    /// How many times too large some rows are to be loaded at once.
    fn excess(&self, spool: &Spool) -> f64 {
        spool.working_bytes() as f64 / self.workspace.piece_bytes as f64
    }

    /// Divides `spool` into pieces, in order, each with the file it belongs to.
    async fn share_out(
        self: &Arc<Self>,
        spool: Spool,
        is_in_file: bool,
        depth: usize,
    ) -> Result<Vec<(Option<usize>, Spool)>> {
        let (excess, rows, guess) = (self.excess(&spool), spool.rows() as f64, *self.bytes_per_row.lock());
        let mut files = rows * guess / self.writer.capacity();
        let drawn = self.sample(&spool, ((1024.0 * files.max(excess)) as usize).clamp(1 << 14, 1 << 17)).await?;
        let row_group = self.row_group_rows.get().copied().or(self.writer.format.small_row_group(guess));
        let row_group = row_group.unwrap_or(usize::MAX).min(self.writer.row_group_rows(guess));
        let enough = (CHEAP_PROBE * rows).max(PROBE_BYTES / guess);
        let probe_rows = (rows / files.max(excess)).min(row_group as f64).min(enough);
        let is_known = self.is_measured.load(Ordering::Relaxed) && !drawn.is_by_weight && depth == 0;
        if !is_in_file && (!is_known || probe_rows < CHEAP_PROBE * rows) {
            let measured = self.probe(&spool, &drawn, probe_rows as usize).await?;
            *self.bytes_per_row.lock() = measured;
            files *= measured / guess;
        }
        let (count, excess) = (drawn.points.len().max(1) as f64, if depth >= 2 { FINER * excess } else { excess });
        let (files_per_point, excess_per_point) = (files / count, excess / count);
        let mut division = Division { cutter: self.cutter(), files_per_point, excess_per_point, pieces: Vec::new() };
        let tree = division.divide(&drawn.points, is_in_file.then_some(0));

        let (workspace, data_columns) = (&self.workspace, self.writer.format.columns.len());
        let max_reads = if workspace.store.has_room_for(spool.bytes()) { MAX_READS } else { usize::MAX };
        let anew = (Arc::new(workspace.store.again(&self.writer.metrics.sort)), workspace.piece_bytes / 2);
        let _room = workspace.room_for(anew.1).await?;
        let mut pieces: Vec<(Option<usize>, Spool)> = Vec::new();
        for (piece, spool) in spool.share_out(data_columns, self.router(tree, |_| true), max_reads, anew).await? {
            let file = division.pieces[piece];
            match pieces.last_mut() {
                // The cuts went by the number of rows, and these have turned out to be small ones.
                Some(last) if file.is_some() && last.0 == file && self.excess(&last.1) + self.excess(&spool) < 0.6 => {
                    last.1.append(spool);
                }
                _ => pieces.push((file, spool)),
            }
        }
        Ok(pieces)
    }

    /// Gives the rows of each leaf of `tree` that `is_wanted`.
    fn router(self: &Arc<Self>, tree: Tree, is_wanted: fn(usize) -> bool) -> Router {
        let this = self.clone();
        Arc::new(move |first_row, keys: &Chunk| {
            let mut parts = Vec::new();
            tree.route(&this.ids(&keys.columns)?, first_row, (0..keys.rows as u32).collect(), &mut parts);
            parts.retain(|part| is_wanted(part.0));
            Ok(parts)
        })
    }

    /// About `wanted` of the rows. Where those are uneven, each is drawn by its weight.
    pub(super) async fn sample(self: &Arc<Self>, spool: &Spool, wanted: usize) -> Result<Drawn> {
        let chance = wanted as f64 / spool.rows() as f64;
        let (points, spread) = self.draw(spool, move |_| chance).await?;
        Ok(match spread.mean_if_uneven() {
            Some(mean) => {
                Drawn { points: self.draw(spool, move |weight| chance * weight / mean).await?.0, is_by_weight: true }
            }
            None => Drawn { points, is_by_weight: false },
        })
    }

    /// The rows that are drawn, each by the `chance` for its weight, with their numbers as tiebreaks. One whose chance is
    /// above one is drawn several times.
    async fn draw(
        self: &Arc<Self>,
        spool: &Spool,
        chance: impl Fn(f64) -> f64 + Send + Sync + 'static,
    ) -> Result<(Points, Spread)> {
        let this = self.clone();
        let mut drawn = spool.map_keys(self.writer.format.columns.len(), move |first_row, keys, weights| {
            let mut rows = Vec::new();
            for row in 0..keys.rows as u32 {
                let lot = f64::from(lot(first_row as u64 + u64::from(row))) / (f64::from(u32::MAX) + 1.0);
                rows.extend(std::iter::repeat_n(row, (chance(weights.of_row(row) as f64) + lot) as usize));
            }
            let own = keys.columns.iter().map(|key| key.gather(&rows)).collect::<Result<Vec<_>>>()?;
            Ok((first_row as u32, this.ids(&own)?, rows, weights.spread(keys.rows)))
        });
        let mut points = Points { ids: vec![Vec::new(); self.model.ranges.len()], tiebreaks: Vec::new() };
        let mut spread = Spread::default();
        while let Some((first_row, ids, rows, own)) = drawn.try_next().await? {
            points.ids.iter_mut().zip(ids).for_each(|(all, more)| all.extend_from_slice(&more));
            points.tiebreaks.extend(rows.iter().map(|row| row.wrapping_add(first_row)));
            spread.add(own);
        }
        Ok((points, spread))
    }

    /// The bytes that a row takes, from encoding one box of about `wanted` rows out of the middle of `spool`.
    pub(super) async fn probe(self: &Arc<Self>, spool: &Spool, drawn: &Drawn, wanted: usize) -> Result<f64> {
        const INSIDE: usize = 1;
        fn narrow_down(cutter: Cutter<'_>, points: &Points, boxes_per_point: f64) -> Tree {
            let Some((cut, own)) = slabs(points, cutter.cut(points, points.len() as f64 * boxes_per_point)) else {
                return Tree::Leaf(INSIDE);
            };
            let mut slabs: Vec<Tree> = (0..cut.slabs()).map(|_| Tree::Leaf(0)).collect();
            slabs[cut.slabs() / 2] = narrow_down(cutter, &own[cut.slabs() / 2], boxes_per_point);
            Tree::Node(cut, slabs)
        }
        let Drawn { points, is_by_weight } = drawn;
        let boxes = (spool.rows() as f64 / wanted.max(1) as f64).max(self.excess(spool));
        let cutter = Cutter { sizing: Sizing::default(), ..self.cutter() };
        let route = self.router(narrow_down(cutter, points, boxes / points.len().max(1) as f64), |leaf| leaf == INSIDE);
        let (workspace, data_columns) = (&self.workspace, self.writer.format.columns.len());
        let mut inside = spool.clone().share_out(data_columns, route, usize::MAX, (workspace.store.clone(), 0)).await?;
        let piece = inside.remove(&INSIDE).unwrap_or_else(|| spool.clone()).take_bytes(workspace.piece_bytes);
        let _room = workspace.room_for(piece.working_bytes()).await?;
        let each = |some: &Spool| some.bytes() as f64 / some.rows() as f64;
        let scale = if *is_by_weight { each(spool) / each(&piece) } else { 1.0 };
        Ok(scale * RowsInMemory::new(self, piece).await?.measure().await?)
    }
}
