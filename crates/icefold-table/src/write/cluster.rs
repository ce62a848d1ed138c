//! Divides rows into buckets, and has each bucket cut into files.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, UInt32Type};
use icefold_curve::{Curve, Cutter, Ties};
use tokio::sync::Mutex;

use super::Writer;
use super::keys::{Buckets, KeyModel, Tree};
use super::sample::{Sample, take};
use crate::columnar::{Chunk, Column, Dictionaries, SharedDictionary, Spool, Spools};
use crate::manifest::DataFile;
use crate::partition::Partition;
use crate::resources::run_all;
use crate::{Result, bail};

/// Buckets that turn out to hold fewer files than this are joined again, or their files would be off size.
const MIN_MEASURED_FILES: f64 = 3.0;
/// Enough rows to judge that by.
const PROBE_ROWS: usize = 50_000;

/// What follows the table's columns in the batches that a [`Clusterer`] is given.
#[derive(Debug, Clone)]
pub enum Keying {
    /// Each key's range id by this model, and then the position on the curve or the sort key.
    Located(Arc<KeyModel>),
    /// The keys of this curve, or one sort key. They are sampled once all rows have been seen.
    Raw(Option<Curve>),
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

/// What it takes to write any rows of one partition.
pub(super) struct Cells {
    pub(super) writer: Arc<Writer>,
    pub(super) partition: Partition,
    pub(super) model: Arc<KeyModel>,
    is_located: bool,
    pub(super) shared: Dictionaries,
    /// The latest measurement.
    pub(super) bytes_per_row: parking_lot::Mutex<f64>,
}

impl Clusterer {
    /// Makes one.
    pub fn new(writer: Arc<Writer>, keying: Keying) -> Self {
        let shared = writer.format.columns.iter().map(|_| Arc::new(SharedDictionary::new(&writer.budget))).collect();
        Self { spools: Mutex::new(writer.spools().sharing(&shared)), writer, keying, shared }
    }

    /// Takes a batch's columns. Several tasks may do so at once.
    pub async fn push(&self, columns: &[ArrayRef]) -> Result<()> {
        self.hold(self.divide(columns)?).await
    }

    pub(super) fn divide(&self, columns: &[ArrayRef]) -> Result<Pieces> {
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
        Ok(pieces)
    }

    pub(super) async fn hold(&self, pieces: Pieces) -> Result<()> {
        let mut spools = self.spools.lock().await;
        pieces.into_iter().for_each(|(key, piece)| spools.push(key, piece));
        spools.make_room().await
    }

    /// Writes the files.
    pub async fn finish(&self) -> Result<Vec<DataFile>> {
        let spools = std::mem::replace(&mut *self.spools.lock().await, self.writer.spools());
        let (spools, on_disk) = spools.finish().await?;
        let mut partitions: BTreeMap<Partition, BTreeMap<usize, Spool>> = BTreeMap::new();
        for ((partition, bucket), spool) in spools.into_iter().filter(|(_, spool)| spool.rows() > 0) {
            partitions.entry(partition).or_default().insert(bucket, spool);
        }
        // Rows that never left memory have room for all their work at once.
        let at_once = if on_disk { 1 } else { self.writer.resources.threads };
        let write = |(partition, buckets)| {
            write_partition(self.writer.clone(), self.keying.clone(), self.shared.clone(), partition, buckets)
        };
        Ok(run_all(partitions.into_iter().map(write).collect(), at_once).await?.concat())
    }
}

async fn write_partition(
    writer: Arc<Writer>,
    keying: Keying,
    shared: Dictionaries,
    partition: Partition,
    mut buckets: BTreeMap<usize, Spool>,
) -> Result<Vec<DataFile>> {
    let Some(largest) = buckets.values().max_by_key(|spool| spool.rows()) else { return Ok(Vec::new()) };
    let guess = writer.bytes_per_row.unwrap_or(largest.bytes() as f64 / largest.rows() as f64 / 3.0);
    let model = match &keying {
        Keying::Located(model) => model.clone(),
        Keying::Raw(curve) => {
            let files = largest.rows() as f64 * guess / writer.capacity();
            let mut sample = Sample::new(largest.rows() as u64, files);
            let keys = writer.format.columns.len()..largest.width();
            largest
                .visit(keys, |first_row, chunk| {
                    let (lots, rows) = Sample::draw(sample.threshold(), first_row as u64, chunk.rows);
                    sample.add(lots, take(&arrays(&chunk.columns)?, &rows)?)
                })
                .await?;
            Arc::new(KeyModel::new(&sample.finish()?, *curve, files, Buckets::One)?)
        }
    };
    let is_located = matches!(keying, Keying::Located(_));
    let cells = Arc::new(Cells { writer, partition, model, is_located, shared, bytes_per_row: guess.into() });

    let mut bytes_per_row = guess;
    if buckets.len() > 1 {
        // The buckets were chosen by the size of the input, which may have been far less well compressed.
        bytes_per_row = cells.probe(largest, &cells.sample(largest, 1 << 14).await?, PROBE_ROWS).await?;
        if !(0.6..1.6).contains(&(bytes_per_row / guess)) {
            *cells.bytes_per_row.lock() = bytes_per_row;
        }
    }
    let min_rows = MIN_MEASURED_FILES * cells.writer.capacity() / bytes_per_row;
    let (mut joined, mut files) = (Vec::new(), Vec::new());
    join_small(&cells.model.buckets, &mut buckets, min_rows as usize, &mut joined);
    for spool in joined {
        files.extend(cells.write(spool, 0).await?);
    }
    Ok(files)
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

fn arrays(keys: &[Column]) -> Result<Vec<ArrayRef>> {
    let array = |key: &Column| match key {
        Column::Arrow(array) => Ok(array.clone()),
        Column::Flat(_) => bail!(Internal, "a key is held as a column of the table"),
    };
    keys.iter().map(array).collect()
}

fn located_ids(keys: &[ArrayRef], model: &KeyModel) -> Result<Vec<ScalarBuffer<u32>>> {
    let ids = keys.iter().map_while(|key| Some(key.as_primitive_opt::<UInt32Type>()?.values().clone()));
    match ids.collect::<Vec<_>>() {
        ids if ids.len() == model.ranges.len() && keys.len() == ids.len() + 1 => Ok(ids),
        _ => bail!(Internal, "the rows do not come with their range ids"),
    }
}

impl Cells {
    /// The range ids of some rows, from the columns that follow the table's.
    pub(super) fn ids(&self, keys: &[Column]) -> Result<Vec<ScalarBuffer<u32>>> {
        let keys = arrays(keys)?;
        if self.is_located {
            return located_ids(&keys, &self.model);
        }
        Ok(self
            .model
            .ranges
            .iter()
            .zip(&keys)
            .map(|(ranges, key)| ranges.ids(key).map(Into::into))
            .collect::<Result<_, _>>()?)
    }

    /// Their positions on the curve, or else their sort keys.
    pub(super) fn order(&self, keys: &[Column], ids: &[ScalarBuffer<u32>]) -> Result<ArrayRef> {
        match (self.model.curve, arrays(keys)?.pop()) {
            (Some(curve), _) if !self.is_located => {
                Ok(Arc::new(UInt64Array::from(curve.positions(&Vec::from_iter(ids.iter().map(AsRef::as_ref))))))
            }
            (_, Some(last)) => Ok(last),
            (_, None) => bail!(Internal, "the rows come without keys"),
        }
    }

    /// Cuts by the model's range ids.
    pub(super) fn cutter(&self) -> Cutter<'_> {
        let ties = if self.model.curve.is_some() { Ties::Split } else { Ties::SplitEqualValues };
        Cutter { keys: Some(&self.model.ranges), sizing: self.writer.sizing, ties }
    }
}
