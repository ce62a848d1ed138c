//! Predicts what a workload would read of some rows once they are cut, by cutting a sample of them.

use crate::queries::{Query, Side, share_reading};
use crate::{Cut, Cutter, Points, RangeIds, Sizing, Ties};

/// The bounds of a box with fewer sampled rows are narrower than the real ones would be.
const MIN_POINTS: usize = 200;

/// How rows would be cut.
#[derive(Debug, Clone, Copy)]
pub enum Cuts<'a> {
    /// Evenly, on the keys with these numbers.
    OnKeys(&'a [usize]),
    /// For these queries.
    ForQueries(&'a [Query]),
}

impl Cuts<'_> {
    /// The share of the rows that `queries` would read, if the rows that `points` were drawn from made `boxes` boxes.
    pub fn share_read(self, keys: &[RangeIds], queries: &[Query], points: &Points, boxes: f64) -> f64 {
        let most = (points.len() / MIN_POINTS).max(4) as f64;
        let finest = self.read_of_sample(keys, queries, points, boxes.min(most));
        if boxes <= most || finest <= 0.0 {
            return finest;
        }
        // Beyond what the sample can show, each further cut is taken to gain what the last ones did.
        let coarser = self.read_of_sample(keys, queries, points, most / 4.0);
        let floor = share_matching(keys, queries, points).min(finest);
        let kept = (finest - floor) / (coarser.max(finest) - floor).max(f64::MIN_POSITIVE);
        floor + (finest - floor) * kept.powf((boxes / most).log(4.0))
    }

    fn read_of_sample(self, keys: &[RangeIds], queries: &[Query], points: &Points, boxes: f64) -> f64 {
        let own_keys = match self {
            Self::OnKeys(chosen) => chosen.iter().map(|&key| keys[key].clone()).collect(),
            Self::ForQueries(_) => Vec::new(),
        };
        let even = Cutter { keys: Some(&own_keys), queries: None, sizing: Sizing::default(), ties: Ties::Split };
        let cut = |cell: &Points, size: f64| -> Option<Cut> {
            match self {
                Self::ForQueries(queries) => {
                    Cutter { keys: Some(keys), queries: Some(queries), ..even }.cut(cell, size)
                }
                Self::OnKeys(chosen) => {
                    let ids = chosen.iter().map(|&key| cell.ids[key].clone()).collect();
                    let own = Points { ids, tiebreaks: cell.tiebreaks.clone() }.thinned(even.sample_rows(size));
                    let mut cut = even.cut(&own, size)?;
                    cut.key = chosen[cut.key];
                    Some(cut)
                }
            }
        };
        let (mut cells, mut read) = (vec![points.clone()], 0.0);
        while let Some(cell) = cells.pop() {
            let share = cell.len() as f64 / points.len().max(1) as f64;
            let reading = share_reading(queries, &cell.sides(keys));
            match (reading > 0.0).then(|| cut(&cell, share * boxes)).flatten() {
                Some(cut) => cells.extend(cell.split(&cut)),
                None => read += share * reading,
            }
        }
        read
    }
}

/// The share of the rows that `queries` want, which they must read however those are cut.
fn share_matching(keys: &[RangeIds], queries: &[Query], points: &Points) -> f64 {
    let some = points.thinned(4096);
    let matching = |row: usize| {
        let sides = keys.iter().zip(&some.ids).map(|(ranges, ids)| Side::of(ranges, [ids[row]].into_iter()));
        share_reading(queries, &Vec::from_iter(sides))
    };
    (0..some.len()).map(matching).sum::<f64>() / some.len().max(1) as f64
}
