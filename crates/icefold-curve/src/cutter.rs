//! Chooses where to cut rows into files.
//!
//! Cutting the curve into equal stretches gives files that straddle its jumps, with huge bounding boxes. So a
//! cell is instead cut into slabs along one key, at that cell's own quantiles, and each slab in turn likewise.
//! Every file is then a box, and no two overlap.

use crate::cut::{Cut, Points, Ties, coordinate};
use crate::estimate::{Extent, best_share};
use crate::queries::Query;
use crate::query_cuts::{self, Cell, Scored};
use crate::range_ids::RangeIds;
use crate::sizing::{Sizing, TOLERANCE};

/// Chooses cuts.
#[derive(Debug, Clone, Copy)]
pub struct Cutter<'a> {
    /// The distribution of each key. Without it, ids are taken to be ranks of distinct values.
    pub keys: Option<&'a [RangeIds]>,
    /// The workload to cut for, which needs `keys`. Without one, lookups on every key count alike.
    pub queries: Option<&'a [Query]>,
    /// The acceptable file sizes.
    pub sizing: Sizing,
    /// Which ties may be parted.
    pub ties: Ties,
}

/// The most slabs of one cut.
const MAX_SLABS: usize = 64;
/// How far, in files, a cut moves to fall between values without further thought.
const SHORT_MOVE: f64 = 0.04;
/// A slab of less than this many files is a sliver.
const SLIVER: f64 = 0.25;
/// How many times its least size a cell may be, and stay whole because no coarse cut serves the workload well.
const MAX_UNCUT: f64 = 5.0;

impl Cutter<'_> {
    /// How many rows to sample from a cell of `size` files.
    pub fn sample_rows(&self, size: f64) -> usize {
        match self.queries {
            Some(_) => query_cuts::sample_rows(size),
            None => ((1024.0 * size) as usize).clamp(4096, 65_536),
        }
    }

    /// The candidates for the workload, best last, if there is one.
    fn for_queries(&self, points: &Points, size: f64) -> Option<Vec<Scored>> {
        let mut all = Cell::new(self.keys?, self.queries?, points, size, self.sizing, self.ties).candidates();
        all.sort_by(|a, b| a.gain.total_cmp(&b.gain).then(b.cut.key.cmp(&a.cut.key)));
        Some(all)
    }

    /// The best first cut of a cell that holds `size` files' worth, or `None` if it is one file or cannot be cut.
    pub fn cut(&self, points: &Points, size: f64) -> Option<Cut> {
        if let Some(mut all) = self.for_queries(points, size) {
            return all.pop().map(|best| best.cut);
        }
        best(self.candidates(points, size, 0.0).into_iter()).map(|best| best.cut)
    }

    /// The best cut into slabs of at least `min_size` files each, unless that costs skipping.
    pub fn coarse_cut(&self, points: &Points, size: f64, min_size: f64) -> Option<Cut> {
        if let Some(all) = self.for_queries(points, size) {
            let least = 0.95 * all.last()?.gain;
            let as_good = all.into_iter().rfind(|own| own.smallest >= min_size && own.gain >= least);
            // A large cell is cut all the same, as if for larger files, or it would be one writer's work.
            let anyway = || (size >= MAX_UNCUT * min_size).then(|| self.for_queries(points, size / min_size)?.pop())?;
            return as_good.or_else(anyway).map(|best| best.cut);
        }
        let candidates = self.candidates(points, size, min_size);
        let lowest = candidates.iter().map(|candidate| candidate.cost).fold(f64::INFINITY, f64::min);
        let coarse = |candidate: &Candidate| candidate.smallest >= min_size && candidate.cost <= 1.01 * lowest;
        best(candidates.into_iter().filter(coarse)).map(|best| best.cut)
    }

    fn candidates(&self, points: &Points, size: f64, min_size: f64) -> Vec<Candidate> {
        let files = self.sizing.files_for(size).min(points.len());
        if files < 2 {
            return Vec::new();
        }
        let axes: Vec<Axis> = points.ids.iter().map(|ids| Axis::new(ids, &points.tiebreaks)).collect();
        let whole: Vec<Extent> =
            (0..axes.len()).map(|key| self.extent(&axes, key, (0, u32::MAX), points.len())).collect();
        let ideal = best_share(&whole, files as f64);
        let tolerance = TOLERANCE.max(self.sizing.deviation(size) + 0.02);

        let mut candidates = Vec::new();
        for (key, axis) in axes.iter().enumerate() {
            let ideal_slabs = (whole[key].width / ideal[key]) as usize;
            let coarsest = if min_size > 0.0 { (size / min_size) as usize } else { 2 };
            let mut counts = vec![2, 3, 4, 5, ideal_slabs, ideal_slabs.saturating_add(1), coarsest, axis.values.len()];
            counts.iter_mut().for_each(|count| *count = (*count).clamp(2, files.min(MAX_SLABS)));

            let mut layouts = Vec::new();
            for slabs in counts {
                layouts.push((self.positions(key, axis, files, slabs, SHORT_MOVE), self.ties == Ties::Split));
                layouts.push((self.positions(key, axis, files, slabs, f64::INFINITY), false));
            }
            // Slivers cost nothing by their share, but each would be a file.
            let is_sliver = |rows: usize| size * (rows as f64) < SLIVER * points.len() as f64;
            let ends = axis.value_starts[1..].iter().copied().chain([points.len()]);
            let slivers = ends.zip(&axis.value_starts).filter(|(end, start)| is_sliver(end - *start)).count();
            if axis.values.len() <= MAX_SLABS && slivers <= 1 {
                layouts.push((axis.value_starts[1..].to_vec(), false));
            }
            layouts.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
            layouts.dedup_by(|a, b| a.0 == b.0);
            for (positions, is_even) in layouts.into_iter().filter(|layout| !layout.0.is_empty()) {
                let mut candidate = self.score(points, &axes, key, &positions, size);
                // A file with one value of a key is also skipped by every column that depends on it, as cities do on regions.
                let is_by_value = positions == axis.value_starts[1..];
                if is_by_value {
                    candidate.cost *= 0.9;
                }
                // Slabs of two files or more are at most a quarter too large, and such a cut is worth that.
                let is_worth_it = is_by_value && candidate.smallest >= 2.0;
                // Any other cut that spoils sizes is the last resort.
                if !is_even && !is_worth_it && candidate.deviation > tolerance {
                    candidate.cost *= 2.0 + candidate.deviation;
                }
                candidates.push(candidate);
            }
        }
        candidates
    }

    /// Where along `axis` to begin `slabs` slabs of whole files, moving up to `reach` files to fall between values.
    fn positions(&self, key: usize, axis: &Axis, files: usize, slabs: usize, reach: f64) -> Vec<usize> {
        let rows = axis.sorted.len();
        let mut positions: Vec<usize> = (1..slabs)
            .map(|slab| {
                let even = rows * (files * slab / slabs) / files;
                let value = axis.value_starts.partition_point(|&start| start <= even) - 1;
                let (start, end) = (axis.value_starts[value], axis.value_starts.get(value + 1).map_or(rows, |&e| e));
                let nearest = if even - start <= end - even { start } else { end };
                let may_split = match self.ties {
                    Ties::Split => true,
                    Ties::SplitEqualValues => self.keys.is_none_or(|k| k[key].span(axis.values[value]).is_one_value),
                    Ties::Keep => false,
                };
                let distance = nearest.abs_diff(even) as f64 * files as f64 / rows as f64;
                if may_split && distance > reach { even } else { nearest }
            })
            .filter(|&position| 0 < position && position < rows)
            .collect();
        positions.dedup();
        positions
    }

    fn score(&self, points: &Points, axes: &[Axis], key: usize, positions: &[usize], size: f64) -> Candidate {
        let axis = &axes[key];
        let start_of = |&position: &usize| {
            let (before, first) = (axis.sorted[position - 1].0, axis.sorted[position].0);
            if before >> 32 == first >> 32 { first } else { first >> 32 << 32 }
        };
        let cut = Cut::new(key, positions.iter().map(start_of).collect());
        let mut candidate = Candidate { cut, cost: 0.0, smallest: size, deviation: 0.0 };
        let edges = [&[0], positions, &[points.len()]].concat();
        for edge in edges.windows(2) {
            let rows = &axis.sorted[edge[0]..edge[1]];
            let share = rows.len() as f64 / points.len() as f64;
            let extent_on = |(other, ids): (usize, &Vec<u32>)| {
                let ids = rows.iter().map(|&(_, row)| ids[row as usize]);
                let bounds = ids.fold((u32::MAX, 0), |(low, high), id| (low.min(id), high.max(id)));
                self.extent(axes, other, bounds, rows.len())
            };
            let extents: Vec<Extent> = points.ids.iter().enumerate().map(extent_on).collect();
            // Rounding to whole files must not look like a gain, or files would drift to the smallest size allowed.
            let files = self.sizing.files_for(size * share) as f64;
            let rounding = (files / (size * share)).powf(1.0 / axes.len() as f64).max(1.0).sqrt();
            candidate.cost += share * rounding * best_share(&extents, files).iter().sum::<f64>();
            candidate.smallest = candidate.smallest.min(size * share);
            candidate.deviation = candidate.deviation.max(self.sizing.deviation(size * share));
        }
        candidate
    }

    fn extent(&self, axes: &[Axis], key: usize, (low, high): (u32, u32), rows: usize) -> Extent {
        let axis = &axes[key];
        let first = axis.values.partition_point(|&id| id < low);
        let last = axis.values.partition_point(|&id| id <= high) - 1;
        let count = (last - first + 1) as f64;
        let width = match self.keys {
            Some(keys) => keys[key].span(axis.values[last]).end - keys[key].span(axis.values[first]).start,
            None => {
                let end = axis.value_starts.get(last + 1).map_or(axis.sorted.len(), |&end| end);
                (end - axis.value_starts[first]) as f64 / axis.sorted.len() as f64
            }
        };
        // A sample in which values hardly repeat has not seen them all.
        Extent { width, values: if count * 2.0 > rows as f64 { 1e9 } else { count } }
    }
}

/// The sampled rows in the order of one key.
struct Axis {
    /// Coordinate and row.
    sorted: Vec<(u64, u32)>,
    /// The distinct ids, and where in `sorted` each begins.
    values: Vec<u32>,
    value_starts: Vec<usize>,
}

impl Axis {
    fn new(ids: &[u32], tiebreaks: &[u32]) -> Self {
        let mut sorted: Vec<(u64, u32)> = ids.iter().zip(tiebreaks).map(|(&i, &t)| coordinate(i, t)).zip(0..).collect();
        sorted.sort_unstable_by_key(|entry| entry.0);
        let id_at = |position: usize| (sorted[position].0 >> 32) as u32;
        let value_starts: Vec<usize> = (0..sorted.len()).filter(|&at| at == 0 || id_at(at) != id_at(at - 1)).collect();
        let values = value_starts.iter().map(|&at| id_at(at)).collect();
        Self { sorted, values, value_starts }
    }
}

struct Candidate {
    cut: Cut,
    /// The predicted shares of rows read by a point filter, summed over the keys.
    cost: f64,
    /// The size of the smallest slab, in files.
    smallest: f64,
    deviation: f64,
}

/// The estimate assumes fractional cuts, which flatters a cut that leaves more to do. So of near equals the one
/// with most slabs wins, and then the earlier key.
fn best(candidates: impl Iterator<Item = Candidate>) -> Option<Candidate> {
    let rank = |c: &Candidate| c.cost * (1.0 + 0.03 / c.cut.slabs() as f64) * (1.0 + 0.001 * c.cut.key as f64);
    candidates.min_by(|a, b| rank(a).total_cmp(&rank(b)))
}

#[cfg(test)]
mod tests {
    use arrow::array::Float64Array;
    use rand::prelude::*;

    use super::*;

    struct Outcome {
        /// By key, the share of rows that a point filter reads.
        shares: Vec<f64>,
        /// In targets.
        sizes: Vec<f64>,
    }

    fn cut_all(files: f64, keys: usize, mut draw: impl FnMut(&mut StdRng) -> Vec<f64>) -> Outcome {
        let rows = (200.0 * files) as usize;
        let mut rng = StdRng::seed_from_u64(3);
        let table: Vec<_> = (0..rows).map(|_| draw(&mut rng)).collect();
        let columns: Vec<_> = (0..keys).map(|k| Float64Array::from_iter_values(table.iter().map(|r| r[k]))).collect();
        let maps: Vec<_> = columns.iter().map(|column| RangeIds::from_sample(column, 8192).unwrap()).collect();
        let ids = maps.iter().zip(&columns).map(|(map, column)| map.ids(column).unwrap()).collect();
        let cutter = Cutter { keys: Some(&maps), queries: None, sizing: Sizing::default(), ties: Ties::Split };

        let mut outcome = Outcome { shares: vec![0.0; keys], sizes: Vec::new() };
        let mut cells = vec![Points { ids, tiebreaks: (0..rows as u32).collect() }];
        while let Some(cell) = cells.pop() {
            let share = cell.len() as f64 / rows as f64;
            if let Some(cut) = cutter.cut(&cell, share * files) {
                cells.extend(cell.split(&cut));
                continue;
            }
            outcome.sizes.push(share * files);
            for (key, ids) in cell.ids.iter().enumerate() {
                let (low, high) = (*ids.iter().min().unwrap(), *ids.iter().max().unwrap());
                outcome.shares[key] += share * (maps[key].span(high).end - maps[key].span(low).start);
            }
        }
        outcome
    }

    fn cut_to_size(files: f64, keys: usize, draw: impl FnMut(&mut StdRng) -> Vec<f64>) -> Outcome {
        let outcome = cut_all(files, keys, draw);
        assert!(outcome.sizes.iter().all(|size| (0.78..1.22).contains(size)), "{:?}", outcome.sizes);
        outcome
    }

    #[test]
    fn independent_keys_come_near_the_limit_at_any_file_count() {
        for keys in [2, 3] {
            for files in [13.0, 45.0, 90.0, 122.0] {
                let outcome =
                    cut_to_size(files, keys, |rng| (0..keys).map(|_| (9.0 * rng.random::<f64>()).exp()).collect());
                let limit = (outcome.sizes.len() as f64).powf(-1.0 / keys as f64);
                let mean = outcome.shares.iter().sum::<f64>() / keys as f64;
                assert!(mean < 1.06 * limit, "{keys} keys, {files} files: {mean} against {limit}");
            }
        }
    }

    #[test]
    fn values_that_weigh_next_to_nothing_get_no_files_of_their_own() {
        // The rows are spread evenly, and were drawn by weight, nearly all of which one value has.
        let even = |values: u32| Float64Array::from_iter_values((0..6000).map(|row| f64::from(row % values)));
        let keys = [100, 1000].map(|values| RangeIds::from_sample(&even(values), 8192).unwrap());
        let first = Float64Array::from_iter_values((0..6000).map(|row| f64::from(if row < 30 { row } else { 0 })));
        let ids = vec![keys[0].ids(&first).unwrap(), keys[1].ids(&even(1000)).unwrap()];
        let cutter = Cutter { keys: Some(&keys), queries: None, sizing: Sizing::default(), ties: Ties::Split };
        let cut = cutter.cut(&Points { ids, tiebreaks: (0..6000).collect() }, 6.0).unwrap();
        assert!(cut.slabs() <= 6, "{}", cut.slabs());
    }

    #[test]
    fn keys_of_few_values_are_cut_between_them() {
        for files in [80.0, 90.0, 100.0, 112.0, 125.0] {
            let draw = |rng: &mut StdRng| [5.0, 5.0, 6.6].map(|count| (count * rng.random::<f64>()).floor()).to_vec();
            let shares = cut_to_size(files, 3, draw).shares;
            assert!(shares[0] < 0.21 && shares[1] < 0.21, "{files} files: {shares:?}");
        }
    }

    #[test]
    fn values_of_two_and_a_half_files_each_are_still_kept_apart() {
        for files in [11.8, 12.0, 12.2, 12.4, 12.6, 12.8] {
            let draw = |rng: &mut StdRng| [5.0, 6.6].map(|count| (count * rng.random::<f64>()).floor()).to_vec();
            let Outcome { shares, sizes } = cut_all(files, 2, draw);
            assert!(shares.iter().any(|&share| share < 0.21), "{files} files: {shares:?}");
            assert!(shares.iter().sum::<f64>() < 0.76, "{files} files: {shares:?}");
            assert!(sizes.iter().all(|size| (0.75..1.4).contains(size)), "{sizes:?}");
        }
    }

    #[test]
    fn correlated_keys_both_gain_from_every_cut() {
        let shares = cut_to_size(50.0, 2, |rng| vec![rng.random(); 2]).shares;
        assert!(shares.iter().all(|&share| share < 0.023), "{shares:?}");
    }

    #[test]
    fn one_value_is_still_cut_to_size() {
        assert_eq!(cut_to_size(7.0, 2, |_| vec![1.0, 2.0]).sizes.len(), 7);
    }
}
