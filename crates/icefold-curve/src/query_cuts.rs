//! Chooses a cut by what it saves a workload's queries, after Qd-tree (arXiv 2004.10898).
//!
//! A cut is a range of one key, so it shows in ordinary bounds. It is judged by the real bounds of both halves on
//! all keys, which is how correlated columns come to help each other.

use std::collections::BTreeMap;

use crate::cut::{Cut, Points, Ties, coordinate};
use crate::queries::{Query, Side};
use crate::{RangeIds, Sizing};

/// How many of the queries' own bounds are tried on each key.
const MAX_BOUNDS: usize = 16;
/// How many places are tried that merely leave whole files on both sides.
const EVEN_PLACES: usize = 8;
/// The bounds and the size of a half with fewer sampled rows are too much a matter of chance.
const MIN_POINTS: usize = 256;
/// The sizes of files, in targets, that a cut at a query's bound may lead to.
const SIZES: (f64, f64) = (0.82, 1.22);

/// How many rows to sample from a cell of `size` files.
pub(crate) fn sample_rows(size: f64) -> usize {
    ((512.0 * size) as usize).clamp(2048, 16_384)
}

/// A cell to cut in two.
pub(crate) struct Cell<'a> {
    keys: &'a [RangeIds],
    points: Points,
    sides: Vec<Side>,
    /// Those that may read it.
    queries: Vec<&'a Query>,
    /// In files.
    size: f64,
    sizing: Sizing,
    ties: Ties,
}

/// A cut, and what is known of it.
pub(crate) struct Scored {
    pub(crate) cut: Cut,
    /// The share of rows saved, for each halving that the cut uses up.
    pub(crate) gain: f64,
    /// The size of the smaller half, in files.
    pub(crate) smallest: f64,
}

impl<'a> Cell<'a> {
    pub(crate) fn new(
        keys: &'a [RangeIds],
        queries: &'a [Query],
        points: &Points,
        size: f64,
        sizing: Sizing,
        ties: Ties,
    ) -> Self {
        let points = points.thinned(sample_rows(size));
        let sides = points.sides(keys);
        let queries = queries.iter().filter(|query| query.chance(&sides) > 0.0).collect();
        Self { keys, points, sides, queries, size, sizing, ties }
    }

    fn files(&self) -> usize {
        self.sizing.files_for(self.size).min(self.points.len())
    }

    /// Every cut worth a thought. There are none if the cell is one file.
    pub(crate) fn candidates(&self) -> Vec<Scored> {
        if self.files() < 2 {
            return Vec::new();
        }
        let varying = Vec::from_iter((0..self.keys.len()).filter(|&key| !self.sides[key].is_constant()));
        // Rows that are all alike must still be cut to size.
        let keys = if varying.is_empty() { &[0][..] } else { &varying };
        keys.iter().flat_map(|&key| self.along(key)).collect()
    }

    fn along(&self, key: usize) -> Vec<Scored> {
        let places = self.points.ids[key].iter().zip(&self.points.tiebreaks).map(|(&id, &tie)| coordinate(id, tie));
        let mut sorted: Vec<(u64, u32)> = places.zip(0..).collect();
        sorted.sort_unstable_by_key(|entry| entry.0);
        let mut starts = self.even_starts(&sorted);
        starts.extend(self.query_starts(key, &sorted));

        let edges = Vec::from_iter([0].into_iter().chain(starts.keys().copied()).chain([sorted.len()]));
        let slices = Vec::from_iter(edges.windows(2).map(|edge| self.sides_of(&sorted[edge[0]..edge[1]])));
        let joined = |sum: &mut Vec<Side>, slice: &Vec<Side>| {
            sum.iter_mut().zip(slice).for_each(|(side, more)| *side = side.including(*more));
            Some(self.weight_reading(sum))
        };
        let nothing = || vec![Side::EMPTY; self.keys.len()];
        let below = Vec::from_iter(slices.iter().scan(nothing(), joined));
        let above = Vec::from_iter(slices.iter().rev().scan(nothing(), joined));
        let (whole, count) = (below[starts.len()], starts.len());

        let score = |(at, (position, start)): (usize, (usize, u64))| {
            let share = position as f64 / sorted.len() as f64;
            let saved = whole - share * below[at] - (1.0 - share) * above[count - 1 - at];
            // Where nothing is saved, the most even cut is best.
            let gain = saved.max(0.0) / entropy(share) + 1e-12 * entropy(share);
            Scored { cut: Cut::new(key, vec![start]), gain, smallest: self.size * share.min(1.0 - share) }
        };
        starts.into_iter().enumerate().map(score).collect()
    }

    fn sides_of(&self, rows: &[(u64, u32)]) -> Vec<Side> {
        let side = |key: usize| match self.sides[key] {
            own if own.is_constant() => own,
            _ => Side::of(&self.keys[key], rows.iter().map(|&(_, row)| self.points.ids[key][row as usize])),
        };
        (0..self.keys.len()).map(side).collect()
    }

    fn weight_reading(&self, sides: &[Side]) -> f64 {
        self.queries.iter().map(|query| query.weight * query.chance(sides)).sum()
    }

    /// Whether both halves make files of about the right size, if this many of the points are in the first.
    fn fits(&self, position: usize) -> bool {
        let all = self.points.len();
        let makes_files = |points: usize| {
            let size = self.size * points as f64 / all as f64;
            let each = size / self.sizing.files_for(size) as f64;
            points >= MIN_POINTS.min(all / 8).max(1) && each >= SIZES.0.max(self.sizing.min) && each <= SIZES.1
        };
        makes_files(position) && makes_files(all - position)
    }

    /// Where the second half could begin to leave whole files on both sides, by the number of points before it.
    fn even_starts(&self, sorted: &[(u64, u32)]) -> BTreeMap<usize, u64> {
        let (files, mut starts) = (self.files(), BTreeMap::new());
        let counts = (1..EVEN_PLACES).map(|place| files * place / EVEN_PLACES).chain([1, files - 1]);
        for count in counts.filter(|&count| count > 0) {
            let even = sorted.len() * count / files;
            let id = sorted[even].0 >> 32;
            let of_value = |id: u64| (sorted.partition_point(|entry| entry.0 >> 32 < id), id << 32);
            let between_values = [id, (id + 1).min(u32::MAX.into())].map(of_value);
            starts.extend(
                between_values
                    .into_iter()
                    .filter(|own| own.0 == even || self.fits(own.0))
                    .min_by_key(|own| own.0.abs_diff(even))
                    .or_else(|| {
                        let is_wanted = count == files / 2 || self.fits(even);
                        (is_wanted && self.ties != Ties::Keep).then_some((even, sorted[even].0))
                    }),
            );
        }
        starts
    }

    /// The same at the bounds that weigh most among the queries. Those are exact, where the sample has gaps.
    fn query_starts(&self, key: usize, sorted: &[(u64, u32)]) -> Vec<(usize, u64)> {
        let mut bounds = BTreeMap::<u32, f64>::new();
        for query in &self.queries {
            for clause in query.any_of.iter().flatten().filter(|clause| clause.key == key) {
                let ends = clause.ranges.iter().flat_map(|&(low, high)| [low, high.saturating_add(1)]);
                for id in ends.chain(clause.nulls.then_some(0)) {
                    *bounds.entry(id.max(self.keys[key].null_id() + 1)).or_default() += query.weight;
                }
            }
        }
        let placed = bounds.into_iter().map(|(id, weight)| {
            let position = sorted.partition_point(|entry| entry.0 < coordinate(id, 0));
            (position, coordinate(id, 0), weight)
        });
        let mut placed = Vec::from_iter(placed.filter(|own| self.fits(own.0)));
        let promise = |own: &(usize, u64, f64)| own.2 * entropy(own.0 as f64 / sorted.len() as f64);
        placed.sort_by(|a, b| promise(b).total_cmp(&promise(a)));
        // Of two at one place, the later counts.
        placed.into_iter().take(MAX_BOUNDS).rev().map(|(position, start, _)| (position, start)).collect()
    }
}

/// How many halvings a cut at this share uses up. A lopsided one leaves more to do below it.
fn entropy(share: f64) -> f64 {
    -share * share.log2() - (1.0 - share) * (1.0 - share).log2()
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use rand::prelude::*;

    use super::*;
    use crate::Cutter;
    use crate::queries::{Clause, Drawn, expected_queries, share_reading};

    const ROWS: usize = 30_000;

    struct Rows {
        keys: Vec<RangeIds>,
        points: Points,
    }

    impl Rows {
        fn new<const N: usize>(mut draw: impl FnMut(&mut StdRng) -> [Option<i64>; N]) -> Self {
            let mut rng = StdRng::seed_from_u64(5);
            let rows = Vec::from_iter((0..ROWS).map(|_| draw(&mut rng)));
            let columns = Vec::from_iter((0..N).map(|key| Int64Array::from_iter(rows.iter().map(|row| row[key]))));
            let keys = Vec::from_iter(columns.iter().map(|column| RangeIds::from_sample(column, 4096).unwrap()));
            let ids = keys.iter().zip(&columns).map(|(ranges, column)| ranges.ids(column).unwrap()).collect();
            Self { keys, points: Points { ids, tiebreaks: (0..ROWS as u32).collect() } }
        }

        fn between(&self, key: usize, low: i64, high: i64) -> Clause {
            let ids = self.keys[key].ids(&Int64Array::from(vec![low, high])).unwrap();
            Clause { key, ranges: vec![(ids[0], ids[1])], ..Clause::default() }
        }

        /// The share of the rows that `filters` read, once those are cut for them into `files` files.
        fn share_read(&self, filters: Vec<Vec<Clause>>, files: f64) -> f64 {
            let weight = 1.0 / filters.len() as f64;
            let known = Vec::from_iter(filters.into_iter().map(|own| Query { weight, any_of: vec![own] }));
            let queries = expected_queries(&known, &self.keys);
            let cutter = Cutter {
                keys: Some(&self.keys),
                queries: Some(&queries),
                sizing: Sizing::default(),
                ties: Ties::Split,
            };
            let (mut cells, mut read) = (vec![self.points.clone()], 0.0);
            while let Some(cell) = cells.pop() {
                let share = cell.len() as f64 / ROWS as f64;
                if let Some(cut) = cutter.cut(&cell, share * files) {
                    cells.extend(cell.split(&cut));
                } else {
                    assert!((0.72..1.6).contains(&(share * files)), "a file of {}", share * files);
                    read += share * share_reading(&known, &cell.sides(&self.keys));
                }
            }
            read
        }
    }

    fn below(rng: &mut StdRng, end: i64) -> Option<i64> {
        Some(rng.random_range(0..end))
    }

    fn lookup(key: usize) -> Vec<Clause> {
        vec![Clause { key, drawn: vec![Drawn::Stretch(0.0)], ..Clause::default() }]
    }

    #[test]
    fn a_query_that_recurs_reads_little_but_its_own_rows() {
        let rows = Rows::new(|rng| [below(rng, 100), below(rng, 100), below(rng, 100)]);
        let read = rows.share_read(vec![vec![rows.between(0, 20, 49), rows.between(2, 70, 89)]], 32.0);
        assert!((0.055..0.07).contains(&read), "{read}");
    }

    #[test]
    fn lookups_come_near_the_limit_of_a_curve() {
        let rows = Rows::new(|rng| [below(rng, 1 << 30), below(rng, 1 << 30), below(rng, 1 << 30)]);
        let (one, two) = (rows.share_read(vec![lookup(1)], 36.0), rows.share_read(vec![lookup(0), lookup(2)], 36.0));
        assert!(one < 1.1 / 36.0 && two < 1.1 / 6.0, "{one} and {two}");
    }

    #[test]
    fn nulls_are_set_apart_for_a_query_that_wants_them() {
        let rows = Rows::new(|rng| [below(rng, 1000), below(rng, 1000).filter(|value| value % 8 > 0)]);
        let read = rows.share_read(vec![vec![Clause { key: 1, nulls: true, ..Clause::default() }]], 16.0);
        assert!((0.11..0.14).contains(&read), "{read}");
    }

    #[test]
    fn rows_that_are_all_alike_are_still_cut_to_size() {
        for value in [Some(1), None] {
            let rows = Rows::new(|_| [value, value]);
            assert!((rows.share_read(vec![lookup(0), lookup(1)], 7.0) - f64::from(value.is_some())).abs() < 1e-3);
        }
    }
}
