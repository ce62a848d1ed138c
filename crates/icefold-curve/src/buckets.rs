//! Learns the keys' distributions from a sample, and from them the buckets that rows are first divided into.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use crate::queries::Query;
use crate::{Curve, Cut, Cutter, Points, RangeIds, Sizing, Ties};

/// A bucket holds at least this many files, so that rounding to whole files costs it little.
const MIN_BUCKET_FILES: f64 = 8.0;
/// More buckets than this would leave too few rows of a batch in each.
const MAX_BUCKETS: f64 = 128.0;
/// On a cluster, smaller buckets are worth their rounding until there are this many.
const BUCKETS_TO_SPREAD: usize = 8;

/// What rows are first divided into.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Buckets {
    /// Nothing, as for rows that go to several partitions.
    One,
    /// Buckets of many files.
    Large,
    /// Enough buckets to keep a cluster's executors busy, as far as each has two files or more.
    Many,
}

/// The keys of some rows, as far as a sample tells. It depends on the data alone, not on threads or memory.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeyModel {
    /// For each key of the curve, or for the one sort key.
    pub ranges: Arc<[RangeIds]>,
    /// `None` for a sort.
    pub curve: Option<Curve>,
    /// The queries to cut for, if any.
    pub queries: Option<Vec<Query>>,
    /// The cuts that divide rows into buckets.
    pub buckets: Tree,
}

/// Nested cuts, with numbered leaves.
#[derive(Debug, Serialize, Deserialize)]
pub enum Tree {
    /// A cell that is not cut, with its number.
    Leaf(usize),
    /// A cut, and the tree within each of its slabs.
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
    pub fn route(&self, ids: &[impl AsRef<[u32]>], first_row: usize, rows: Vec<u32>, out: &mut Vec<(usize, Vec<u32>)>) {
        match self {
            _ if rows.is_empty() => {}
            Self::Leaf(leaf) => out.push((*leaf, rows)),
            Self::Node(cut, children) => {
                let slabs = split(cut, ids[cut.key].as_ref(), first_row, &rows);
                children.iter().zip(slabs).for_each(|(child, rows)| child.route(ids, first_row, rows, out));
            }
        }
    }

    /// The leaves' numbers, in order.
    pub fn leaves(&self) -> Vec<usize> {
        match self {
            Self::Leaf(leaf) => vec![*leaf],
            Self::Node(_, children) => children.iter().flat_map(Self::leaves).collect(),
        }
    }
}

/// The rows of each slab of `cut`, in their order.
pub fn split(cut: &Cut, ids: &[u32], first_row: usize, rows: &[u32]) -> Vec<Vec<u32>> {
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

    /// Learns from a `sample` of each key, for rows that make about `files` files.
    pub fn new(sample: &[ArrayRef], curve: Option<Curve>, files: f64, wanted: Buckets) -> Result<Self, ArrowError> {
        // A sort may not part rows that share an id unless they are equal, so its ids must be finer.
        let boundaries = (64.0 * files).clamp(4096.0, 65_536.0) as usize * if curve.is_some() { 1 } else { 4 };
        let ranges = sample.iter().map(|key| RangeIds::from_sample(key, boundaries)).collect::<Result<_, _>>()?;
        Self { ranges, curve, queries: None, buckets: Tree::Leaf(0) }.with_buckets(sample, files, wanted)
    }

    /// The same for `queries`, which are on the ids of `ranges`.
    pub fn for_queries(
        sample: &[ArrayRef],
        ranges: Arc<[RangeIds]>,
        queries: Vec<Query>,
        files: f64,
        wanted: Buckets,
    ) -> Result<Self, ArrowError> {
        let (curve, queries) = (Some(Curve::Z), Some(queries));
        Self { ranges, curve, queries, buckets: Tree::Leaf(0) }.with_buckets(sample, files, wanted)
    }

    fn with_buckets(self, sample: &[ArrayRef], files: f64, wanted: Buckets) -> Result<Self, ArrowError> {
        let (ranges, queries) = (&self.ranges, self.queries.as_deref());
        let sizes: &[f64] = match wanted {
            Buckets::One => &[],
            // Cuts for queries are in two, and would go on to more and smaller buckets, which take longer to fill.
            Buckets::Large if queries.is_some() => &[2.0 * MIN_BUCKET_FILES],
            Buckets::Large => &[MIN_BUCKET_FILES],
            Buckets::Many => &[MIN_BUCKET_FILES, 4.0, 2.0],
        };
        let mut buckets = Tree::Leaf(0);
        for min_files in sizes.iter().map(|size| size.max(files / MAX_BUCKETS)).filter(|size| files >= 2.0 * size) {
            let ids = ranges.iter().zip(sample).map(|(ranges, key)| ranges.ids(key)).collect::<Result<Vec<_>, _>>()?;
            let points = Points { tiebreaks: vec![0; ids.first().map_or(0, Vec::len)], ids };
            let cutter = Cutter { keys: Some(ranges), queries, sizing: Sizing::default(), ties: Ties::Keep };
            buckets = Tree::grow(&points, 1.0, &mut 0, &|points, share| {
                (share * files >= 2.0 * min_files)
                    .then(|| cutter.coarse_cut(points, share * files, min_files))
                    .flatten()
            });
            if buckets.leaves().len() >= BUCKETS_TO_SPREAD {
                break;
            }
        }
        Ok(Self { buckets, ..self })
    }
}
