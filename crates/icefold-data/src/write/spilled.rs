//! Cuts rows that do not fit in memory into files.
//!
//! A sample of their range ids and one encoded piece decide the files' boxes, and within a box that is still too
//! large, pieces that fit. One pass shares the rows out among those, and each is then loaded and written in turn.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use icefold_base::Result;
use icefold_curve::buckets::Tree;
use icefold_curve::{Cutter, Points, Sizing};
use icefold_table::manifest::DataFile;

use super::file::OutputFile;
use super::in_memory::RowsInMemory;
use super::partition_writer::PartitionWriter;
use super::sample::Sample;
use crate::columnar::{Chunk, Spool};

/// Rows come off the disk a column at a time, and so are not held twice as rows that stayed in memory are.
const LOADABLE_EXCESS: f64 = 1.25;
/// What pieces aim at, since sharing rows out makes them share fewer dictionaries.
const PIECE_EXCESS: f64 = 0.8;
/// More pieces than this would leave too few rows of a chunk in each, so the rest waits for another pass.
const MAX_PIECES: usize = 192;
/// Rows that are still too large after this many passes cannot be divided.
const MAX_PASSES: usize = 4;

/// The pieces of one pass. A piece belongs to a numbered file, or else is cut into files by itself.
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
            _ if excess <= PIECE_EXCESS * 1.15 || self.pieces.len() >= MAX_PIECES => None,
            Some(_) => {
                Cutter { sizing: Sizing { min: 0.0, max: 1.15 }, ..self.cutter }.cut(points, excess / PIECE_EXCESS)
            }
            None => match self.cutter.cut(points, points.len() as f64 * self.files_per_point) {
                None => return self.divide(points, Some(self.pieces.len())),
                cut => cut,
            },
        };
        let Some(cut) = cut else {
            self.pieces.push(file);
            return Tree::Leaf(self.pieces.len() - 1);
        };
        let slabs = points.split(&cut).iter().map(|slab| self.divide(slab, file)).collect();
        Tree::Node(cut, slabs)
    }
}

impl PartitionWriter {
    /// Writes a box of rows to as many files as they need.
    pub(super) fn write(self: &Arc<Self>, spool: Spool, pass: usize) -> BoxFuture<'_, Result<Vec<DataFile>>> {
        let work = async move {
            if self.is_loadable(&spool, pass) {
                return RowsInMemory::new(self, spool).await?.write_files().await;
            }
            let pieces = self.share_out(spool, None).await?;
            let (mut files, mut open) = (Vec::new(), None);
            let mut pieces = pieces.into_iter().peekable();
            while let Some((file, piece)) = pieces.next() {
                if file.is_none() {
                    files.extend(self.write(piece, pass + 1).await?);
                    continue;
                }
                let mut output = open.take().map_or_else(|| OutputFile::create(&self.writer, &self.partition), Ok)?;
                self.append(piece, &mut output, pass + 1).await?;
                // Rows far larger than the ones measured must not make a file of any size.
                let is_full = output.bytes > 0.8 * self.writer.sizing.max.max(1.6) * self.writer.capacity();
                if is_full || pieces.peek().is_none_or(|next| next.0 != file) {
                    files.push(output.finish().await?);
                } else {
                    open = Some(output);
                }
            }
            Ok(files)
        };
        work.boxed()
    }

    fn append<'a>(
        self: &'a Arc<Self>,
        spool: Spool,
        file: &'a mut OutputFile,
        pass: usize,
    ) -> BoxFuture<'a, Result<()>> {
        let work = async move {
            if self.is_loadable(&spool, pass) {
                return RowsInMemory::new(self, spool).await?.append_to(file).await;
            }
            for (_, piece) in self.share_out(spool, Some(0)).await? {
                self.append(piece, file, pass + 1).await?;
            }
            Ok(())
        };
        work.boxed()
    }

    fn is_loadable(&self, spool: &Spool, pass: usize) -> bool {
        pass >= MAX_PASSES || spool.excess(&self.writer.budget) <= LOADABLE_EXCESS
    }

    /// Divides `spool` into pieces, in order, each with the file it belongs to.
    async fn share_out(self: &Arc<Self>, spool: Spool, file: Option<usize>) -> Result<Vec<(Option<usize>, Spool)>> {
        let (excess, rows) = (spool.excess(&self.writer.budget), spool.rows() as f64);
        let files = |bytes_per_row: f64| rows * bytes_per_row / self.writer.capacity();
        let guess = *self.bytes_per_row.lock();
        let points =
            self.sample(&spool, ((1024.0 * files(guess).max(excess)) as usize).clamp(1 << 14, 1 << 17)).await?;
        let mut bytes_per_row = guess;
        if file.is_none() {
            let fitting = (rows / excess * PIECE_EXCESS).min(rows / files(guess)) as usize;
            bytes_per_row = self.probe(&spool, &points, fitting.min(self.writer.row_group_rows(guess))).await?;
            *self.bytes_per_row.lock() = bytes_per_row;
        }
        let count = points.len().max(1) as f64;
        let (files_per_point, excess_per_point) = (files(bytes_per_row) / count, excess / count);
        let mut division = Division { cutter: self.cutter(), files_per_point, excess_per_point, pieces: Vec::new() };
        let tree = division.divide(&points, file);

        let (mut pieces, mut first_row) = (self.writer.spools(&self.writer.metrics.sort).sharing(&self.shared), 0);
        let columns = 0..spool.width();
        let mut chunks = spool.into_chunks(columns);
        while let Some(chunk) = chunks.try_next().await? {
            let parts = self.route(&tree, &chunk, first_row)?;
            first_row += chunk.rows;
            for (piece, part) in chunk.scatter(parts).await? {
                pieces.push(piece, part);
            }
            pieces.make_room().await?;
        }
        Ok(pieces.finish().await?.0.into_iter().map(|(piece, spool)| (division.pieces[piece], spool)).collect())
    }

    fn route(&self, tree: &Tree, chunk: &Chunk, first_row: usize) -> Result<Vec<(usize, Vec<u32>)>> {
        let (ids, mut parts) = (self.ids(&chunk.columns[self.writer.format.columns.len()..])?, Vec::new());
        tree.route(&ids, first_row, (0..chunk.rows as u32).collect(), &mut parts);
        Ok(parts)
    }

    /// About `wanted` of the rows, with their numbers as tiebreaks.
    pub(super) async fn sample(&self, spool: &Spool, wanted: usize) -> Result<Points> {
        let threshold = (wanted as f64 / spool.rows() as f64 * f64::from(u32::MAX)) as u32;
        let mut points = Points { ids: vec![Vec::new(); self.model.ranges.len()], tiebreaks: Vec::new() };
        let keys = self.writer.format.columns.len()..spool.width();
        let add = |first_row: usize, chunk: Chunk| {
            let rows = Sample::draw(threshold, first_row as u64, chunk.rows).1;
            let ids = self.ids(&chunk.select(rows.values())?.columns)?;
            points.ids.iter_mut().zip(ids).for_each(|(all, more)| all.extend_from_slice(&more));
            points.tiebreaks.extend(rows.values().iter().map(|row| row.wrapping_add(first_row as u32)));
            Ok(())
        };
        spool.visit(keys, add).await?;
        Ok(points)
    }

    /// The bytes that a row takes, from encoding one box of about `wanted` rows out of the middle of `spool`.
    pub(super) async fn probe(self: &Arc<Self>, spool: &Spool, points: &Points, wanted: usize) -> Result<f64> {
        const INSIDE: usize = 1;
        fn narrow_down(cutter: Cutter<'_>, points: &Points, boxes_per_point: f64) -> Tree {
            let Some(cut) = cutter.cut(points, points.len() as f64 * boxes_per_point) else {
                return Tree::Leaf(INSIDE);
            };
            let mut slabs: Vec<Tree> = (0..cut.slabs()).map(|_| Tree::Leaf(0)).collect();
            slabs[cut.slabs() / 2] = narrow_down(cutter, &points.split(&cut)[cut.slabs() / 2], boxes_per_point);
            Tree::Node(cut, slabs)
        }
        let boxes = spool.rows() as f64 / wanted.max(1) as f64;
        let tree = narrow_down(
            Cutter { sizing: Sizing::default(), ..self.cutter() },
            points,
            boxes / points.len().max(1) as f64,
        );
        let mut piece = Spool::default();
        let collect = |first_row: usize, chunk: Chunk| {
            for (_, rows) in self.route(&tree, &chunk, first_row)?.into_iter().filter(|part| part.0 == INSIDE) {
                if piece.rows() == 0 || piece.excess(&self.writer.budget) < 1.0 {
                    piece.push(chunk.select(&rows)?);
                }
            }
            Ok(())
        };
        spool.visit(0..spool.width(), collect).await?;
        RowsInMemory::new(self, piece).await?.measure().await
    }
}
