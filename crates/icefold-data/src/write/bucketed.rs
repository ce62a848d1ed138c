//! Rows that have all come: settles their buckets, and has each written, several pieces at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use icefold_base::resources::{run_all, spawn};
use icefold_base::{Result, error};
use icefold_curve::buckets::{Buckets, Tree};
use icefold_table::manifest::DataFile;
use icefold_table::partition::Partition;

use super::file::OutputFile;
use super::in_memory::RowsInMemory;
use super::partition_writer::{PartitionWriter, Workspace, arrays};
use super::pieces::Piece;
use super::row_group::RowGroup;
use super::sample::{Sample, take};
use super::{Keying, Pass, Writer};
use crate::columnar::{Spool, Store};

/// Buckets that turn out to hold fewer files than this are joined again, or their files would be off size.
const MIN_MEASURED_FILES: f64 = 3.0;
/// Enough rows to judge that by.
const PROBE_ROWS: usize = 50_000;

/// All rows, in memory or on disk, by partition and bucket.
pub struct Bucketed {
    pub(super) writer: Arc<Writer>,
    pub(super) keying: Keying,
    pub(super) store: Arc<Store>,
    pub(super) partitions: BTreeMap<Partition, BTreeMap<usize, Spool>>,
}

/// Buckets that give their rows in order, a file at a time.
///
/// How many rows fill a file is known only from encoding some, so each is cut and ordered as the writer asks for it.
pub struct Sorted {
    writer: Arc<Writer>,
    pass: Option<Arc<Pass>>,
    buckets: Vec<Bucket>,
}

struct Bucket {
    owner: Arc<PartitionWriter>,
    number: usize,
    spool: Spool,
}

/// What has become of a [`Piece`].
enum Written {
    Files(Vec<DataFile>),
    RowGroups(Vec<RowGroup>),
    EndOfFile { min_bytes: f64 },
}

impl Bucketed {
    /// The rows of each bucket.
    pub fn rows(&self) -> Vec<u64> {
        self.partitions.values().flat_map(BTreeMap::values).map(|spool| spool.rows() as u64).collect()
    }

    /// Settles the keys' ranges and the buckets of each partition.
    pub async fn sort(self) -> Result<Sorted> {
        let Self { writer, keying, store, partitions } = self;
        let workspace = Arc::new(Workspace::new(&writer, store, partitions.values().flat_map(BTreeMap::values)));
        let settle =
            |(partition, buckets)| settle(writer.clone(), keying.clone(), workspace.clone(), partition, buckets);
        let buckets = run_all(partitions.into_iter().map(settle).collect(), writer.resources.threads).await?;
        let pass = if let Keying::Located(pass) = keying { Some(pass) } else { None };
        Ok(Sorted { writer, pass, buckets: buckets.into_iter().flatten().collect() })
    }
}

impl Sorted {
    /// The rows of each bucket.
    pub fn rows(&self) -> Vec<u64> {
        self.buckets.iter().map(|bucket| bucket.spool.rows() as u64).collect()
    }

    /// Writes the files.
    pub async fn write(self) -> Result<Vec<DataFile>> {
        let Self { writer, pass, buckets } = self;
        let joins = pass.as_ref().map_or((false, false), |pass| pass.joins);
        let pieces = stream::iter(buckets).flat_map(move |Bucket { owner, number, spool }| {
            let is_sliver = joins != (false, false) && owner.files(&spool) < owner.writer.sizing.min;
            let pieces = if is_sliver { owner.clone().pieces_of_a_sliver(spool) } else { owner.clone().pieces(spool) };
            pieces.map_ok(move |piece| (owner.clone(), number, piece))
        });
        let start = |(owner, bucket, piece): (Arc<PartitionWriter>, usize, Piece)| async move {
            let room = owner.workspace.room_for(piece.working_bytes()).await?;
            Ok(spawn(async move { Ok((write(&owner, piece).await?, owner, bucket, room)) }))
        };
        // The end of a file takes a place in the queue too.
        let mut written = pieces.and_then(start).try_buffered(2 * writer.resources.threads).boxed();

        let mut open = pass.as_ref().and_then(|pass| pass.files.lock().unfinished.take());
        let mut files = Vec::from_iter(finish(open.take_if(|_| !joins.0)).await?);
        while let Some((done, owner, bucket, _room)) = written.try_next().await? {
            let before = files.len();
            match done {
                Written::Files(own) => files.extend(finish(open.take()).await?.into_iter().chain(own)),
                Written::EndOfFile { min_bytes } => {
                    files.extend(finish(open.take_if(|file| file.bytes >= min_bytes)).await?)
                }
                Written::RowGroups(row_groups) => {
                    for row_group in row_groups {
                        // Rows far larger than the ones measured must not make a file of any size.
                        let room = writer.sizing.max.max(1.3) * writer.capacity() - row_group.bytes();
                        files.extend(finish(open.take_if(|file| file.bytes > room)).await?);
                        let file = open.take().map_or_else(|| OutputFile::create(&writer, &owner.partition), Ok)?;
                        open.insert(file).append(row_group).await?;
                    }
                }
            }
            if let Some(pass) = pass.as_ref().filter(|pass| pass.keeps_apart) {
                pass.files.lock().buckets.extend(files[before..].iter().map(|file| (file.path.clone(), bucket)));
            }
        }
        match pass.filter(|_| joins.1) {
            Some(pass) => pass.files.lock().unfinished = open,
            None => files.extend(finish(open).await?),
        }
        Ok(files)
    }
}

async fn finish(file: Option<OutputFile>) -> Result<Option<DataFile>> {
    let Some(file) = file else { return Ok(None) };
    file.finish().await.map(Some)
}

async fn write(owner: &Arc<PartitionWriter>, piece: Piece) -> Result<Written> {
    Ok(match piece {
        Piece::Files(spool) => Written::Files(RowsInMemory::new(owner, spool).await?.write_files().await?),
        Piece::RowGroups(spool) => Written::RowGroups(RowsInMemory::new(owner, spool).await?.encode_all().await?),
        Piece::EndOfFile { min_bytes } => Written::EndOfFile { min_bytes },
    })
}

async fn settle(
    writer: Arc<Writer>,
    keying: Keying,
    workspace: Arc<Workspace>,
    partition: Partition,
    mut buckets: BTreeMap<usize, Spool>,
) -> Result<Vec<Bucket>> {
    let Some(largest) = buckets.values().max_by_key(|spool| spool.rows()) else { return Ok(Vec::new()) };
    let guess = writer.bytes_per_row.unwrap_or(largest.bytes() as f64 / largest.rows() as f64 / 3.0);
    let (model, pass) = match keying {
        Keying::Located(pass) => (pass.model.clone(), Some(pass)),
        Keying::Raw(layout) => {
            let files = largest.rows() as f64 * guess / writer.capacity();
            let mut sample = Sample::new(largest.rows() as u64, files);
            let threshold = sample.threshold();
            let mut drawn = largest.map_keys(writer.format.columns.len(), move |first_row, keys, _| {
                let (lots, rows) = Sample::draw(threshold, first_row as u64, keys.rows);
                Ok((lots, take(&arrays(&keys.columns)?, &rows)?))
            });
            while let Some((lots, keys)) = drawn.try_next().await? {
                sample.add(lots, keys)?;
            }
            let model = sample.model(&layout, None, files, Buckets::One)?;
            (Arc::new(model.ok_or_else(|| error!(Internal, "rows were held, and none was sampled"))?), None)
        }
    };
    let owner = Arc::new(PartitionWriter::new(writer, workspace, partition, model, pass.is_some(), guess));
    let mut joined = Vec::new();
    match pass.filter(|pass| !pass.keeps_apart && (buckets.len() > 1 || pass.joins != (false, false))) {
        None => joined.extend(buckets),
        Some(pass) => {
            // The buckets were chosen by the size of the input, which may have been far less well compressed.
            let bytes_per_row = owner.probe(largest, &owner.sample(largest, 1 << 14).await?, PROBE_ROWS).await?;
            if !(0.6..1.6).contains(&(bytes_per_row / guess)) {
                *owner.bytes_per_row.lock() = bytes_per_row;
            }
            let min_rows = (MIN_MEASURED_FILES * owner.writer.capacity() / bytes_per_row) as usize;
            join_small(std::slice::from_ref(&pass.model.buckets), &pass.buckets, min_rows, &mut buckets, &mut joined);
        }
    }
    Ok(joined.into_iter().map(|(number, spool)| Bucket { owner: owner.clone(), number, spool }).collect())
}

/// Moves the buckets of some neighbouring `slabs` to `out`, and joins the slabs if one has fewer than `min_rows`. Those
/// that are only partly among the `kept` buckets are joined with none, since that would be no box.
fn join_small(
    slabs: &[Tree],
    kept: &Range<usize>,
    min_rows: usize,
    buckets: &mut BTreeMap<usize, Spool>,
    out: &mut Vec<(usize, Spool)>,
) {
    let is_whole = |slab: &Tree| slab.leaves().iter().all(|leaf| kept.contains(leaf));
    for some in slabs.chunk_by(|a, b| is_whole(a) && is_whole(b)) {
        let rows =
            |slab: &Tree| slab.leaves().iter().filter_map(|leaf| buckets.get(leaf)).map(Spool::rows).sum::<usize>();
        if some.len() > 1 && some.iter().any(|slab| rows(slab) < min_rows) {
            let own = some.iter().flat_map(Tree::leaves).filter_map(|leaf| buckets.remove_entry(&leaf));
            out.extend(own.reduce(|(first, mut joined), (_, spool)| {
                joined.append(spool);
                (first, joined)
            }));
            continue;
        }
        for slab in some {
            match slab {
                Tree::Leaf(leaf) => out.extend(buckets.remove_entry(leaf)),
                Tree::Node(_, inner) => join_small(inner, kept, min_rows, buckets, out),
            }
        }
    }
}
