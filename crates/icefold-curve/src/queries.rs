//! A workload in the space of range ids, and the chance that its queries read a box.

use serde::{Deserialize, Serialize};

use crate::{Points, RangeIds};

/// The share of a query's weight that goes to the same query with other constants.
const OTHER_CONSTANTS: f64 = 0.25;
/// The share that goes to lookups on each of its keys, which decide where no query gains from any cut.
const LOOKUPS: f64 = 0.01;

/// A filter, and how often it is used.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Query {
    /// Its share of the workload.
    pub weight: f64,
    /// A row matches if it passes every clause of one of these.
    pub any_of: Vec<Vec<Clause>>,
}

/// The values of one key that a filter wants.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Clause {
    /// The key's number.
    pub key: usize,
    /// Whether it wants nulls.
    pub nulls: bool,
    /// The first and last range id of each stretch that it wants.
    pub ranges: Vec<(u32, u32)>,
    /// What else it wants.
    pub drawn: Vec<Drawn>,
}

/// Values whose constant is unknown, and is taken to be drawn from the rows.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Drawn {
    /// Those from the constant on, for this share of the rows. Zero is the constant alone.
    Stretch(f32),
    /// Those up to it.
    Below,
    /// Those from it on.
    Above,
}

/// The bounds of some rows on one key.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Side {
    /// Above `high` if there is nothing but nulls.
    low: u32,
    high: u32,
    has_nulls: bool,
    /// The shares of all values that lie below `low`, and up to `high`.
    start: f32,
    end: f32,
}

impl Side {
    /// That of no rows.
    pub const EMPTY: Self = Self { low: u32::MAX, high: 0, has_nulls: false, start: 1.0, end: 0.0 };

    /// That of rows with these lowest and highest ids, nulls apart.
    pub fn new(ranges: &RangeIds, values: Option<(u32, u32)>, has_nulls: bool) -> Self {
        let Some((low, high)) = values else { return Self { has_nulls, ..Self::EMPTY } };
        let nulls = ranges.null_share();
        let of_values = |share: f64| ((share - nulls) / (1.0 - nulls)).clamp(0.0, 1.0) as f32;
        Self { low, high, has_nulls, start: of_values(ranges.span(low).start), end: of_values(ranges.span(high).end) }
    }

    /// That of rows with these ids.
    pub(crate) fn of(ranges: &RangeIds, ids: impl Iterator<Item = u32>) -> Self {
        // Null has the lowest id, and so wraps round to the highest.
        let first = ranges.null_id() + 1;
        let (least, above_null, high) = ids.fold((u32::MAX, u32::MAX, 0), |(least, above_null, high), id| {
            (least.min(id), above_null.min(id.wrapping_sub(first)), high.max(id))
        });
        Self::new(ranges, (high >= first).then(|| (above_null + first, high)), least < first)
    }

    /// That of these rows and those.
    pub fn including(self, other: Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
            has_nulls: self.has_nulls || other.has_nulls,
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }

    /// Whether all its rows have the same id.
    pub(crate) fn is_constant(&self) -> bool {
        self.low > self.high || (self.low == self.high && !self.has_nulls)
    }
}

impl Points {
    /// Their bounds on each key.
    pub fn sides(&self, keys: &[RangeIds]) -> Vec<Side> {
        keys.iter().zip(&self.ids).map(|(ranges, ids)| Side::of(ranges, ids.iter().copied())).collect()
    }
}

impl Clause {
    fn chance(&self, side: &Side) -> f32 {
        if self.nulls && side.has_nulls {
            return 1.0;
        } else if side.low > side.high {
            return 0.0;
        } else if self.ranges.iter().any(|&(low, high)| low <= side.high && side.low <= high) {
            return 1.0;
        }
        let misses = self.drawn.iter().map(|drawn| match *drawn {
            Drawn::Below => side.start,
            Drawn::Above => 1.0 - side.end,
            Drawn::Stretch(width) => {
                let width = width.min(0.99);
                1.0 - (side.end.min(1.0 - width) - (side.start - width).max(0.0)).max(0.0) / (1.0 - width)
            }
        });
        1.0 - misses.product::<f32>()
    }

    /// The same, with each stretch that has two ends moved anywhere.
    fn with_other_constants(&self, ranges: &RangeIds) -> Self {
        let (open, closed): (Vec<_>, Vec<_>) = self.ranges.iter().partition(|own| own.0 == 0 || own.1 == u32::MAX);
        let stretch = |(low, high): (u32, u32)| {
            // Rounded, so that the variants of like queries are one.
            let width = (ranges.span(high).start - ranges.span(low).start).max(0.0) as f32;
            Drawn::Stretch(if width < 1e-3 { 0.0 } else { width.log2().round().exp2() })
        };
        let drawn = closed.into_iter().map(stretch).chain(self.drawn.iter().copied()).collect();
        Self { ranges: open, drawn, ..*self }
    }
}

impl Query {
    /// The chance that it reads a box with these sides.
    pub(crate) fn chance(&self, sides: &[Side]) -> f64 {
        let mut misses = 1.0;
        for clauses in &self.any_of {
            let mut chance = 1.0;
            for clause in clauses {
                chance *= clause.chance(&sides[clause.key]);
                if chance == 0.0 {
                    break;
                }
            }
            misses *= 1.0 - f64::from(chance);
        }
        1.0 - misses
    }
}

/// The share of `queries` that read a box with these sides.
pub fn share_reading(queries: &[Query], sides: &[Side]) -> f64 {
    queries.iter().map(|query| query.weight * query.chance(sides)).sum()
}

/// The queries to cut for: the `known` ones, and those that are likely to come with them.
pub fn expected_queries(known: &[Query], keys: &[RangeIds]) -> Vec<Query> {
    let mut all: Vec<Query> = Vec::new();
    let mut add = |weight: f64, any_of: Vec<Vec<Clause>>| match all.iter_mut().find(|own| own.any_of == any_of) {
        Some(same) => same.weight += weight,
        None => all.push(Query { weight, any_of }),
    };
    for Query { weight, any_of } in known.iter().filter(|query| query.any_of.iter().all(|own| !own.is_empty())) {
        let varied =
            |clauses: &Vec<Clause>| clauses.iter().map(|own| own.with_other_constants(&keys[own.key])).collect();
        add(weight * (1.0 - OTHER_CONSTANTS), any_of.clone());
        add(weight * OTHER_CONSTANTS, any_of.iter().map(varied).collect());
        let clauses = Vec::from_iter(any_of.iter().flatten());
        for clause in &clauses {
            let lookup = Clause { key: clause.key, drawn: vec![Drawn::Stretch(0.0)], ..Clause::default() };
            add(weight * LOOKUPS / clauses.len() as f64, vec![vec![lookup]]);
        }
    }
    all
}
