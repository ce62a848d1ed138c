//! Learns the keys' distributions from a sample, and from them the buckets that rows are first divided into.

use std::ops::Range;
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
/// The range ids that a model keeps of its sample, over all keys.
const KEPT_IDS: usize = 200_000;
/// A cut within a bucket need not be exact, and so goes by this many sampled rows at most. It needs this many.
const POINTS_PER_CUT: (usize, usize) = (16, 8192);

/// What rows are first divided into.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Buckets {
    /// Nothing, as for rows that go to several partitions.
    One,
    /// Buckets of many files.
    Large,
    /// This many, to keep a cluster's executors busy, as far as each has two files or more.
    AtLeast(usize),
}

/// The keys of some rows, as far as a sample tells. It depends on the data alone, not on threads or memory.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeyModel {
    /// For each key of the curve, or for the one sort key.
    pub ranges: Arc<[RangeIds]>,
    /// `None` for a sort.
    pub curve: Option<Curve>,
    /// The queries to cut for, if any.
    pub queries: Option<Vec<Query>>,
    /// The cuts that divide rows into buckets.
    pub buckets: Tree,
    /// Some of the sample, to cut the buckets further.
    points: Points,
    /// About how many files all rows make.
    files: f64,
}

/// Buckets, cut further.
#[derive(Debug)]
pub struct Cells {
    /// All cuts.
    pub tree: Tree,
    /// The bucket of each leaf.
    pub buckets: Vec<usize>,
}

/// Nested cuts, with numbered leaves.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Tree {
    /// A cell that is not cut, with its number.
    Leaf(usize),
    /// A cut, and the tree within each of its slabs.
    Node(Cut, Vec<Tree>),
}

impl Tree {
    /// Grows a tree by asking `choose` for the cut of each cell, given the sampled rows in it.
    fn grow(points: &Points, leaves: &mut usize, choose: &dyn Fn(&Points) -> Option<Cut>) -> Self {
        let slabs = choose(points).map(|cut| (points.split(&cut), cut));
        match slabs.filter(|(slabs, _)| slabs.iter().all(|slab| slab.len() < points.len())) {
            Some((slabs, cut)) => Self::Node(cut, slabs.iter().map(|slab| Self::grow(slab, leaves, choose)).collect()),
            None => {
                *leaves += 1;
                Self::Leaf(*leaves - 1)
            }
        }
    }

    /// This tree with each leaf replaced, in order, by what `visit` makes of its number and its `points`.
    fn replace_leaves(&self, points: &Points, visit: &mut dyn FnMut(usize, &Points) -> Self) -> Self {
        match self {
            Self::Leaf(leaf) => visit(*leaf, points),
            Self::Node(cut, children) => {
                let slabs = children.iter().zip(points.split(cut));
                Self::Node(cut.clone(), slabs.map(|(child, slab)| child.replace_leaves(&slab, visit)).collect())
            }
        }
    }

    /// Shares `rows` out among the leaves that get any. A row's tiebreak is its number plus `first_row`.
    pub fn route(&self, ids: &[impl AsRef<[u32]>], first_row: usize, rows: Vec<u32>, out: &mut Vec<(usize, Vec<u32>)>) {
        // Rows that lie close together pass most cuts as one.
        let bounds = |ids: &[u32]| ids.iter().fold((u32::MAX, 0), |(low, high), &id| (low.min(id), high.max(id)));
        let is_whole = ids.first().is_some_and(|own| own.as_ref().len() == rows.len());
        let (mut tree, mut known) = (self, vec![None; ids.len()]);
        while let (Self::Node(cut, children), true) = (tree, is_whole)
            && let Some(slab) = cut.only_slab(*known[cut.key].get_or_insert_with(|| bounds(ids[cut.key].as_ref())))
        {
            tree = &children[slab];
        }
        tree.descend(ids, first_row, rows, out);
    }

    fn descend(&self, ids: &[impl AsRef<[u32]>], first_row: usize, rows: Vec<u32>, out: &mut Vec<(usize, Vec<u32>)>) {
        match self {
            _ if rows.is_empty() => {}
            Self::Leaf(leaf) => out.push((*leaf, rows)),
            Self::Node(cut, children) => {
                let slabs = split(cut, ids[cut.key].as_ref(), first_row, &rows);
                children.iter().zip(slabs).for_each(|(child, rows)| child.descend(ids, first_row, rows, out));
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
    let slab_of = |&row: &u32| cut.slab_of(ids[row as usize], row.wrapping_add(first_row as u32));
    let mut slabs: Vec<Vec<u32>> =
        (0..cut.slabs()).map(|_| Vec::with_capacity(rows.len() / cut.slabs() * 9 / 8)).collect();
    rows.iter().for_each(|row| slabs[slab_of(row)].push(*row));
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
        Self { ranges, curve, queries: None, buckets: Tree::Leaf(0), points: Points::default(), files }
            .within(sample, files, wanted)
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
        Self { ranges, curve, queries, buckets: Tree::Leaf(0), points: Points::default(), files }
            .within(sample, files, wanted)
    }

    /// The model for some of the rows, of which this is a `sample`. It keeps the ranges of all, so that its cuts go
    /// by what a filter reads of all.
    pub fn within(&self, sample: &[ArrayRef], files: f64, wanted: Buckets) -> Result<Self, ArrowError> {
        let sizes: &[f64] = match wanted {
            Buckets::One => &[],
            // Cuts for queries are in two, and would go on to more and smaller buckets, which take longer to fill.
            Buckets::Large if self.queries.is_some() => &[2.0 * MIN_BUCKET_FILES],
            Buckets::Large => &[MIN_BUCKET_FILES],
            Buckets::AtLeast(_) if self.queries.is_some() => &[2.0 * MIN_BUCKET_FILES, MIN_BUCKET_FILES, 4.0, 2.0],
            Buckets::AtLeast(_) => &[MIN_BUCKET_FILES, 4.0, 2.0],
        };
        let ids = self.ranges.iter().zip(sample).map(|(ranges, key)| ranges.ids(key)).collect::<Result<Vec<_>, _>>()?;
        let (all, mut buckets) = (Points { tiebreaks: vec![0; ids.first().map_or(0, Vec::len)], ids }, Tree::Leaf(0));
        for min_files in sizes.iter().map(|size| size.max(files / MAX_BUCKETS)).filter(|size| files >= 2.0 * size) {
            buckets = Tree::grow(&all, &mut 0, &|points| {
                let size = files * points.len() as f64 / all.len() as f64;
                (size >= 2.0 * min_files).then(|| self.cutter().coarse_cut(points, size, min_files)).flatten()
            });
            if !matches!(wanted, Buckets::AtLeast(count) if buckets.leaves().len() < count) {
                break;
            }
        }
        let (ranges, queries, points) =
            (self.ranges.clone(), self.queries.clone(), all.thinned(KEPT_IDS / sample.len().max(1)));
        Ok(Self { ranges, curve: self.curve, queries, buckets, points, files })
    }

    /// Rows come in any order, so these cuts cannot part equal ones.
    fn cutter(&self) -> Cutter<'_> {
        let (keys, queries) = (Some(&self.ranges[..]), self.queries.as_deref());
        Cutter { keys, queries, sizing: Sizing::default(), ties: Ties::Keep }
    }

    fn share_of(&self, points: &Points) -> f64 {
        points.len() as f64 / self.points.len().max(1) as f64
    }

    /// Each bucket's share of the rows.
    pub fn shares(&self) -> Vec<f64> {
        let mut shares = Vec::new();
        self.buckets.replace_leaves(&self.points, &mut |bucket, points| {
            shares.push(self.share_of(points));
            Tree::Leaf(bucket)
        });
        shares
    }

    /// Cuts the `chosen` buckets further, by asking `choose` for the cut of each cell with its share of the rows.
    fn divide(&self, chosen: Range<usize>, choose: impl Fn(&Points, f64) -> Option<Cut>) -> Cells {
        let (mut leaves, mut buckets) = (0, Vec::new());
        let tree = self.buckets.replace_leaves(&self.points, &mut |bucket, points| {
            let own = Tree::grow(points, &mut leaves, &|points| {
                let may_cut = chosen.contains(&bucket) && points.len() >= POINTS_PER_CUT.0;
                may_cut.then(|| choose(&points.thinned(POINTS_PER_CUT.1), self.share_of(points))).flatten()
            });
            buckets.resize(leaves, bucket);
            own
        });
        Cells { tree, buckets }
    }

    /// The `chosen` buckets in cells that each have about this `share` of all rows, as far as their keys differ.
    pub fn cells(&self, chosen: Range<usize>, share: f64) -> Cells {
        self.divide(chosen, |points, own| self.cutter().cut(points, own / share))
    }

    /// The same model, in which the buckets from `first` on have at most `max_share` of the rows each, as far as
    /// their keys differ. Those before it keep their numbers.
    pub fn with_smaller_buckets(&self, first: usize, max_share: f64) -> Self {
        let choose = |points: &Points, share: f64| {
            let (cutter, size) = (self.cutter(), share * self.files);
            // As it would be cut into files anyway, if it is several.
            let coarse = || cutter.coarse_cut(points, size, (max_share * self.files / 2.0).max(1.0));
            let in_file = || cutter.cut(points, (share / max_share).ceil().max(2.0));
            (share > max_share).then(|| coarse().or_else(|| cutter.cut(points, size)).or_else(in_file)).flatten()
        };
        Self { buckets: self.divide(first..usize::MAX, choose).tree, ..self.clone() }
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use rand::prelude::*;

    use super::*;

    fn model(values: i64, files: f64) -> KeyModel {
        let mut rng = StdRng::seed_from_u64(2);
        let mut key = || Arc::new(Int64Array::from_iter_values((0..20_000).map(|_| rng.random_range(0..values)))) as _;
        KeyModel::new(&[key(), key()], Some(Curve::Z), files, Buckets::Large).unwrap()
    }

    #[test]
    fn later_buckets_are_made_smaller_and_earlier_ones_keep_their_numbers() {
        for files in [0.3, 5.0, 100.0] {
            let before = model(1 << 20, files);
            let first = before.buckets() / 2;
            let shares = before.with_smaller_buckets(first, 0.03).shares();
            assert_eq!(shares[..first], before.shares()[..first]);
            assert!(shares[first..].iter().all(|&share| share <= 0.03), "{files} files: {shares:?}");
            assert!((shares.iter().sum::<f64>() - 1.0).abs() < 1e-9);
        }
        assert_eq!(model(2, 5.0).with_smaller_buckets(0, 0.03).buckets(), 4);
    }

    #[test]
    fn cells_lie_within_the_chosen_buckets() {
        let model = model(1 << 20, 100.0);
        let cells = model.cells(1..2, model.shares()[1] / 6.0);
        let expected = (0..model.buckets()).flat_map(|bucket| vec![bucket; if bucket == 1 { 6 } else { 1 }]);
        assert_eq!(cells.buckets, Vec::from_iter(expected));
        assert_eq!(cells.tree.leaves(), Vec::from_iter(0..cells.buckets.len()));
    }
}
