//! Learns the keys' distributions from a sample, and from them the buckets that rows are first divided into.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use futures::TryStreamExt;
use icefold_curve::{Curve, Cut, Cutter, Points, RangeIds, Sizing, Ties};
use parking_lot::Mutex;

use crate::deletes::DeletedRows;
use crate::layout::Layout;
use crate::read::Reader;
use crate::resources::{Resources, run_all};
use crate::scan::{ScanTask, Split};
use crate::schema::{Form, Strings, flatten};
use crate::{Result, Table};

/// A bucket holds at least this many files, so that rounding to whole files costs it little.
const MIN_BUCKET_FILES: f64 = 8.0;
/// More buckets than this would leave too few rows of a batch in each.
const MAX_BUCKETS: f64 = 128.0;
const MAX_SAMPLE_BYTES: usize = 12 << 20;

/// The keys of some rows, as far as a sample tells. It depends on the data alone, not on threads or memory.
#[derive(Debug)]
pub struct KeyModel {
    /// For each key of the curve, or for the one sort key.
    pub ranges: Arc<[RangeIds]>,
    /// `None` for a sort.
    pub curve: Option<Curve>,
    pub(super) buckets: Tree,
}

/// Nested cuts, with numbered leaves.
#[derive(Debug)]
pub(super) enum Tree {
    Leaf(usize),
    Node(Cut, Vec<Tree>),
}

impl Tree {
    /// Grows a tree by asking `choose` for the cut of each cell, given the cell's share of `points`.
    fn grow(points: &Points, share: f64, leaves: &mut usize, choose: &impl Fn(&Points, f64) -> Option<Cut>) -> Self {
        let Some(cut) = choose(points, share) else {
            *leaves += 1;
            return Self::Leaf(*leaves - 1);
        };
        let slabs = points.split(&cut);
        let slab = |slab: &Points| Self::grow(slab, share * slab.len() as f64 / points.len() as f64, leaves, choose);
        Self::Node(cut, slabs.iter().map(slab).collect())
    }

    /// Shares `rows` out among the leaves that get any. A row's tiebreak is its number plus `first_row`.
    pub(super) fn route(
        &self,
        ids: &[impl AsRef<[u32]>],
        first_row: usize,
        rows: Vec<u32>,
        out: &mut Vec<(usize, Vec<u32>)>,
    ) {
        match self {
            _ if rows.is_empty() => {}
            Self::Leaf(leaf) => out.push((*leaf, rows)),
            Self::Node(cut, children) => {
                let slabs = split(cut, ids[cut.key].as_ref(), first_row, &rows);
                children.iter().zip(slabs).for_each(|(child, rows)| child.route(ids, first_row, rows, out));
            }
        }
    }

    pub(super) fn leaves(&self) -> Vec<usize> {
        match self {
            Self::Leaf(leaf) => vec![*leaf],
            Self::Node(_, children) => children.iter().flat_map(Self::leaves).collect(),
        }
    }
}

/// The rows of each slab of `cut`, in their order.
pub(super) fn split(cut: &Cut, ids: &[u32], first_row: usize, rows: &[u32]) -> Vec<Vec<u32>> {
    let mut slabs: Vec<Vec<u32>> =
        (0..cut.slabs()).map(|_| Vec::with_capacity(rows.len() / cut.slabs() * 9 / 8)).collect();
    rows.iter().for_each(|&row| slabs[cut.slab_of(ids[row as usize], row.wrapping_add(first_row as u32))].push(row));
    slabs
}

impl KeyModel {
    /// The number of buckets.
    pub fn buckets(&self) -> usize {
        self.buckets.leaves().len()
    }

    pub(super) fn new(sample: &[ArrayRef], curve: Option<Curve>, files: f64, is_bucketed: bool) -> Result<Self> {
        // A sort may not part rows that share an id unless they are equal, so its ids must be finer.
        let boundaries = (64.0 * files).clamp(4096.0, 65_536.0) as usize * if curve.is_some() { 1 } else { 4 };
        let ranges =
            sample.iter().map(|key| RangeIds::from_sample(key, boundaries)).collect::<Result<Arc<[_]>, _>>()?;
        let min_files = MIN_BUCKET_FILES.max(files / MAX_BUCKETS);
        let mut buckets = Tree::Leaf(0);
        if is_bucketed && files >= 2.0 * min_files {
            let ids = ranges.iter().zip(sample).map(|(ranges, key)| ranges.ids(key)).collect::<Result<Vec<_>, _>>()?;
            let points = Points { tiebreaks: vec![0; ids.first().map_or(0, Vec::len)], ids };
            let cutter = Cutter { keys: Some(&ranges), sizing: Sizing::default(), ties: Ties::Keep };
            buckets = Tree::grow(&points, 1.0, &mut 0, &|points, share| {
                (share * files >= 2.0 * min_files)
                    .then(|| cutter.coarse_cut(points, share * files, min_files))
                    .flatten()
            });
        }
        Ok(Self { ranges, curve, buckets })
    }
}

/// A uniform sample of bounded size.
///
/// Each row draws a lot from its place, and those below a threshold are kept. The threshold halves whenever the
/// sample is too large, so the outcome does not depend on the order in which rows are seen.
pub(super) struct Sample {
    threshold: u32,
    parts: Vec<(Vec<u32>, Vec<ArrayRef>)>,
    bytes: usize,
}

impl Sample {
    pub(super) fn new(rows: u64, files: f64) -> Self {
        let share = (256.0 * files).clamp(65_536.0, 500_000.0) / rows.max(1) as f64;
        Self { threshold: (share * f64::from(u32::MAX)) as u32, parts: Vec::new(), bytes: 0 }
    }

    /// The lots and the rows to keep, of `count` rows whose first has the place `first`.
    pub(super) fn draw(threshold: u32, first: u64, count: usize) -> (Vec<u32>, UInt32Array) {
        let lots = (0..count as u32).map(|row| (lot(first.wrapping_add(row.into())), row));
        let (lots, rows): (Vec<u32>, Vec<u32>) = lots.filter(|(lot, _)| *lot <= threshold).unzip();
        (lots, rows.into())
    }

    pub(super) fn threshold(&self) -> u32 {
        self.threshold
    }

    pub(super) fn add(&mut self, lots: Vec<u32>, keys: Vec<ArrayRef>) -> Result<()> {
        let mut waiting = vec![(lots, keys)];
        while let Some((lots, keys)) = waiting.pop() {
            let kept = UInt32Array::from_iter_values(
                (0..lots.len() as u32).filter(|&row| lots[row as usize] <= self.threshold),
            );
            let keys = take(&keys, &kept)?;
            self.bytes += keys.iter().map(|key| key.to_data().get_slice_memory_size().unwrap_or(0)).sum::<usize>();
            self.parts.push((kept.values().iter().map(|&row| lots[row as usize]).collect(), keys));
            if self.bytes > MAX_SAMPLE_BYTES && self.threshold > 0 {
                (self.threshold, self.bytes) = (self.threshold / 2, 0);
                waiting.append(&mut self.parts);
            }
        }
        Ok(())
    }

    /// One array for each key, or none at all if no batch was seen.
    pub(super) fn finish(self) -> Result<Vec<ArrayRef>> {
        let keys = self.parts.first().map_or(0, |part| part.1.len());
        let joined =
            |key: usize| arrow::compute::concat(&Vec::from_iter(self.parts.iter().map(|part| part.1[key].as_ref())));
        Ok((0..keys).map(joined).collect::<Result<_, _>>()?)
    }
}

pub(super) fn take(columns: &[ArrayRef], rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| flatten(&arrow::compute::take(column, rows, None)?)).collect()
}

/// A well-mixed number that is always the same for the same place.
pub(super) fn lot(place: u64) -> u32 {
    let mixed = place.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((mixed ^ (mixed >> 29)).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 32) as u32
}

/// Reads the key columns of `tasks`, which will make about `files` files, and learns from a sample of the live rows.
/// Rows that go to several partitions get no buckets beyond those. `None` if there are no live rows.
pub async fn sample_keys(
    table: &Table,
    tasks: &[Arc<ScanTask>],
    deleted: &DeletedRows,
    layout: &Layout,
    (files, is_one_partition): (f64, bool),
    resources: &Resources,
) -> Result<Option<KeyModel>> {
    let rows = tasks.iter().map(|task| deleted.live_rows(task)).sum();
    let fields = layout.columns().into_iter().map(|column| column.alone()).collect();
    let reader = Arc::new(Reader::new(table, fields, Form::new(Strings::Coded))?.with_batch_size(65_536, 2 << 20));
    let (sample, layout) = (Arc::new(Mutex::new(Sample::new(rows, files))), Arc::new(layout.clone()));

    let read = |(number, split): (u64, Split)| {
        let (sample, layout) = (sample.clone(), layout.clone());
        let mut batches = reader.read(split.clone(), deleted.of(&split.entry.file.path));
        async move {
            let mut place = number << 32;
            while let Some(batch) = batches.try_next().await? {
                let threshold = sample.lock().threshold();
                let (lots, rows) = Sample::draw(threshold, place, batch.num_rows());
                place += batch.num_rows() as u64;
                let columns = layout.columns().into_iter().zip(take(batch.columns(), &rows)?);
                let values = columns.map(|(path, column)| path.values_alone(&column)).collect::<Result<Vec<_>>>()?;
                let keys = layout.keys(&values)?;
                sample.lock().add(lots, keys)?;
            }
            Ok(())
        }
    };
    let splits = tasks.iter().flat_map(|task| task.splits(64 << 20));
    run_all((0..).zip(splits).map(read).collect(), table.reads_at_once(resources.threads)).await?;
    let sample = std::mem::replace(&mut *sample.lock(), Sample::new(0, 0.0)).finish()?;
    (!sample.is_empty()).then(|| KeyModel::new(&sample, layout.curve(), files, is_one_partition)).transpose()
}
