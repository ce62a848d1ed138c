//! Divides rows into buckets, and has each bucket cut into files.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use icefold_base::resources::run_all;
use icefold_base::{Result, error};
use icefold_curve::buckets::{Buckets, KeyModel, Tree};
use icefold_table::layout::Layout;
use icefold_table::manifest::DataFile;
use icefold_table::partition::Partition;
use tokio::sync::Mutex;

use super::Writer;
use super::partition_writer::{PartitionWriter, arrays, located_ids};
use super::sample::{Sample, take};
use crate::columnar::{Chunk, Dictionaries, SharedDictionary, Spool, Spools};

/// Buckets that turn out to hold fewer files than this are joined again, or their files would be off size.
const MIN_MEASURED_FILES: f64 = 3.0;
/// Enough rows to judge that by.
const PROBE_ROWS: usize = 50_000;

/// What follows the table's columns in the batches that a [`Clusterer`] is given.
#[derive(Debug, Clone)]
pub enum Keying {
    /// Each key's range id by this model, and then the position on the curve or the sort key.
    Located(Arc<KeyModel>),
    /// The keys of this layout's curve, or one sort key. They are sampled once all rows have been seen.
    Raw(Layout),
}

/// Rows by partition and bucket.
type Pieces = Vec<((Partition, usize), Chunk)>;

/// Writes rows to files that are boxes in the space of some keys.
pub struct Clusterer {
    pub(super) writer: Arc<Writer>,
    keying: Keying,
    shared: Dictionaries,
    spools: Mutex<Spools<(Partition, usize)>>,
}

impl Clusterer {
    /// Makes one.
    pub fn new(writer: Arc<Writer>, keying: Keying) -> Self {
        let shared = writer.format.columns.iter().map(|_| Arc::new(SharedDictionary::new(&writer.budget))).collect();
        Self { spools: Mutex::new(writer.spools(&writer.metrics.repartition).sharing(&shared)), writer, keying, shared }
    }

    /// Takes a batch's columns. Several tasks may do so at once.
    pub async fn push(&self, columns: &[ArrayRef]) -> Result<()> {
        self.hold(self.divide(columns)?).await
    }

    pub(super) fn divide(&self, columns: &[ArrayRef]) -> Result<Pieces> {
        let started = Instant::now();
        let (own, keys) = columns.split_at(self.writer.format.columns.len().min(columns.len()));
        // A view would keep its whole batch alive.
        let keys = keys.iter().map(|key| match key.data_type() {
            DataType::Utf8View | DataType::BinaryView => arrow::compute::cast(key, &DataType::Binary),
            _ => Ok(key.clone()),
        });
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let (chunk, parts) = self.writer.take_in(&[own, &keys].concat())?;
        let mut pieces = Vec::new();
        for (partition, rows) in parts {
            let mut buckets = Vec::new();
            match &self.keying {
                Keying::Located(model) => model.buckets.route(&located_ids(&keys, model)?, 0, rows, &mut buckets),
                Keying::Raw(_) => buckets.push((0, rows)),
            }
            for (bucket, rows) in buckets {
                pieces.push(((partition.clone(), bucket), chunk.select(&rows)?));
            }
        }
        self.writer.metrics.repartition.rows.add(chunk.rows as u64);
        self.writer.metrics.repartition.time.add_time_since(started);
        Ok(pieces)
    }

    pub(super) async fn hold(&self, pieces: Pieces) -> Result<()> {
        let mut spools = self.spools.lock().await;
        pieces.into_iter().for_each(|(key, piece)| spools.push(key, piece));
        spools.make_room().await
    }

    /// Ends the taking of rows.
    pub async fn seal(&self) -> Result<Bucketed> {
        let none = self.writer.spools(&self.writer.metrics.repartition);
        let (spools, on_disk) = std::mem::replace(&mut *self.spools.lock().await, none).finish().await?;
        let mut partitions: BTreeMap<Partition, BTreeMap<usize, Spool>> = BTreeMap::new();
        for ((partition, bucket), spool) in spools.into_iter().filter(|(_, spool)| spool.rows() > 0) {
            partitions.entry(partition).or_default().insert(bucket, spool);
        }
        // Rows that never left memory have room for all their work at once.
        let at_once = if on_disk { 1 } else { self.writer.resources.threads };
        let (writer, keying, shared) = (self.writer.clone(), self.keying.clone(), self.shared.clone());
        Ok(Bucketed { writer, keying, shared, partitions, at_once })
    }

    /// Sorts the rows, and writes the files.
    pub async fn finish(&self) -> Result<Vec<DataFile>> {
        self.seal().await?.sort().await?.write().await
    }
}

/// All rows, in memory or on disk, by partition and bucket.
pub struct Bucketed {
    writer: Arc<Writer>,
    keying: Keying,
    shared: Dictionaries,
    partitions: BTreeMap<Partition, BTreeMap<usize, Spool>>,
    at_once: usize,
}

impl Bucketed {
    /// The rows of each bucket.
    pub fn rows(&self) -> Vec<u64> {
        self.partitions.values().flat_map(BTreeMap::values).map(|spool| spool.rows() as u64).collect()
    }

    /// Settles the keys' ranges and the buckets of each partition.
    pub async fn sort(self) -> Result<Sorted> {
        let Self { writer, keying, shared, partitions, at_once } = self;
        let settle = |(partition, buckets)| settle(writer.clone(), keying.clone(), shared.clone(), partition, buckets);
        let buckets = run_all(partitions.into_iter().map(settle).collect(), at_once).await?;
        Ok(Sorted { partitions: buckets.into_iter().flatten().collect(), at_once })
    }
}

/// Buckets that give their rows in order, a file at a time.
///
/// How many rows fill a file is known only from encoding some, so each is cut and ordered as the writer asks for it.
pub struct Sorted {
    partitions: Vec<(Arc<PartitionWriter>, Vec<Spool>)>,
    at_once: usize,
}

impl Sorted {
    /// The rows of each bucket.
    pub fn rows(&self) -> Vec<u64> {
        self.partitions.iter().flat_map(|partition| &partition.1).map(|spool| spool.rows() as u64).collect()
    }

    /// Writes the files.
    pub async fn write(self) -> Result<Vec<DataFile>> {
        let write = |(own, buckets): (Arc<PartitionWriter>, Vec<Spool>)| async move {
            let mut files = Vec::new();
            for spool in buckets {
                files.extend(own.write(spool, 0).await?);
            }
            Ok(files)
        };
        Ok(run_all(self.partitions.into_iter().map(write).collect(), self.at_once).await?.concat())
    }
}

async fn settle(
    writer: Arc<Writer>,
    keying: Keying,
    shared: Dictionaries,
    partition: Partition,
    mut buckets: BTreeMap<usize, Spool>,
) -> Result<Option<(Arc<PartitionWriter>, Vec<Spool>)>> {
    let Some(largest) = buckets.values().max_by_key(|spool| spool.rows()) else { return Ok(None) };
    let guess = writer.bytes_per_row.unwrap_or(largest.bytes() as f64 / largest.rows() as f64 / 3.0);
    let model = match &keying {
        Keying::Located(model) => model.clone(),
        Keying::Raw(layout) => {
            let files = largest.rows() as f64 * guess / writer.capacity();
            let mut sample = Sample::new(largest.rows() as u64, files);
            let keys = writer.format.columns.len()..largest.width();
            largest
                .visit(keys, |first_row, chunk| {
                    let (lots, rows) = Sample::draw(sample.threshold(), first_row as u64, chunk.rows);
                    sample.add(lots, take(&arrays(&chunk.columns)?, &rows)?)
                })
                .await?;
            let model = sample.model(layout, files, Buckets::One)?;
            Arc::new(model.ok_or_else(|| error!(Internal, "rows were held, and none was sampled"))?)
        }
    };
    let is_located = matches!(keying, Keying::Located(_));
    let (bytes_per_row, row_group_rows) = (guess.into(), OnceLock::new());
    let own = Arc::new(PartitionWriter { writer, partition, model, is_located, shared, bytes_per_row, row_group_rows });

    let mut bytes_per_row = guess;
    if buckets.len() > 1 {
        // The buckets were chosen by the size of the input, which may have been far less well compressed.
        bytes_per_row = own.probe(largest, &own.sample(largest, 1 << 14).await?, PROBE_ROWS).await?;
        if !(0.6..1.6).contains(&(bytes_per_row / guess)) {
            *own.bytes_per_row.lock() = bytes_per_row;
        }
    }
    let min_rows = MIN_MEASURED_FILES * own.writer.capacity() / bytes_per_row;
    let mut joined = Vec::new();
    join_small(&own.model.buckets, &mut buckets, min_rows as usize, &mut joined);
    Ok(Some((own, joined)))
}

/// Moves the buckets to `out`, undoing each cut that has a slab of fewer than `min_rows`.
fn join_small(tree: &Tree, buckets: &mut BTreeMap<usize, Spool>, min_rows: usize, out: &mut Vec<Spool>) {
    let rows = |tree: &Tree| tree.leaves().iter().filter_map(|leaf| buckets.get(leaf)).map(Spool::rows).sum::<usize>();
    match tree {
        Tree::Node(_, slabs) if slabs.iter().all(|slab| rows(slab) >= min_rows) => {
            slabs.iter().for_each(|slab| join_small(slab, buckets, min_rows, out));
        }
        _ => {
            let mut joined = Spool::default();
            tree.leaves().iter().filter_map(|leaf| buckets.remove(leaf)).for_each(|spool| joined.append(spool));
            out.extend((joined.rows() > 0).then_some(joined));
        }
    }
}
