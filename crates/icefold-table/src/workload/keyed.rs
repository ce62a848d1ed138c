//! Brings a workload's constants into the space of range ids, where cuts are chosen.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use iceberg::spec::PrimitiveType;
use icefold_base::Result;
use icefold_curve::RangeIds;
use icefold_curve::queries::{Clause, Drawn, Query, expected_queries};

use super::{Constant, End, Term, Workload};
use crate::Value;
use crate::schema::{ColumnPath, UTC, primitive_to_arrow};
use crate::value::MICROS_PER_DAY;

/// Files outlast the day, so they are cut for "the last seven days" as it will be on each of these days from now.
const DAYS_AHEAD: [i64; 4] = [0, 0, 1, 3];

/// A workload on some keys. What it wants of other columns is left out.
#[derive(Debug)]
pub struct Keyed {
    /// For each key. Every constant has an id of its own.
    pub ranges: Vec<RangeIds>,
    /// The filters as they are now, with weights that sum to 1, less what buckets skip.
    pub known: Vec<Query>,
    /// What to cut for.
    pub expected: Vec<Query>,
}

/// The value of a date or timestamp column that lies `age` microseconds before `now`.
pub fn age_to_value(age: i64, now: i64, kind: &PrimitiveType) -> Option<Value> {
    let micros = i128::from(now) - i128::from(age);
    Some(Value::Int(match kind {
        PrimitiveType::Date => micros.div_euclid(MICROS_PER_DAY),
        PrimitiveType::Timestamp | PrimitiveType::Timestamptz => micros,
        PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => micros * 1000,
        _ => return None,
    }))
}

/// The range id of each of `values`, which are of a column of this `kind`.
pub fn range_ids(ranges: &RangeIds, kind: &PrimitiveType, values: impl Iterator<Item = Value>) -> Result<Vec<u32>> {
    Ok(ranges.ids(&array_of(kind, values)?)?)
}

/// A constant may lie outside its column's type, and a bound may be cut short within a character.
fn array_of(kind: &PrimitiveType, values: impl Iterator<Item = Value>) -> Result<ArrayRef> {
    use PrimitiveType::*;
    let (data_type, most) = match kind {
        String | Uuid | Fixed(_) | Binary => (DataType::Binary, 0),
        Int | Date => (primitive_to_arrow(kind, UTC), i32::MAX.into()),
        Decimal { .. } => (primitive_to_arrow(kind, UTC), i128::MAX),
        _ => (primitive_to_arrow(kind, UTC), i64::MAX.into()),
    };
    let within = |value: Value| Some(value.as_int().map_or(value, |own| Value::Int(own.clamp(-most - 1, most))));
    Value::to_array(&Vec::from_iter(values.map(within)), &data_type)
}

impl Keyed {
    /// From a `sample` of each of the `columns`, with up to so many `boundaries` beside the constants.
    pub fn new(workload: &Workload, columns: &[ColumnPath], sample: &[ArrayRef], boundaries: usize) -> Result<Self> {
        let (filters, now) = (&workload.filters, chrono::Utc::now().timestamp_micros());
        let times = DAYS_AHEAD.map(|days| now + days * MICROS_PER_DAY as i64);
        let (mut ranges, mut keys) = (Vec::new(), BTreeMap::new());
        for (column, sample) in columns.iter().zip(sample) {
            let clauses = filters.iter().flat_map(|own| own.0.clauses()).filter(|clause| clause.0 == column.id);
            let constants = clauses.flat_map(|clause| &clause.1).flat_map(|term| match term {
                Term::Equal(only) => [Some(only), None],
                Term::Range(low, high) => [low, high].map(|end| Some(&end.as_ref()?.at)),
                Term::Null | Term::Stretch(_) => [None, None],
            });
            let values = constants.flatten().flat_map(|own| times.map(|now| value_of(own, now, &column.kind)));
            let values = BTreeSet::from_iter(values.flatten());
            let array = array_of(&column.kind, values.iter().cloned())?;
            let own = RangeIds::with_boundaries(sample, boundaries, &array)?;
            let ids = values.into_iter().zip(own.ids(&array)?).collect();
            keys.insert(column.id, Key { number: ranges.len(), kind: &column.kind, ids });
            ranges.push(own);
        }
        let at = |now: i64, total: f64| {
            let clause = |(id, terms): &(i32, Vec<Term>)| Some(keys.get(id)?.clause(terms, now));
            Vec::from_iter(workload.past_buckets().map(|(filter, weight)| Query {
                weight: weight / total,
                any_of: filter.alternatives().iter().map(|own| own.iter().filter_map(clause).collect()).collect(),
            }))
        };
        let coming = times.map(|now| at(now, filters.total() * times.len() as f64)).concat();
        Ok(Self { known: at(now, filters.total()), expected: expected_queries(&coming, &ranges), ranges })
    }
}

fn value_of(constant: &Constant, now: i64, kind: &PrimitiveType) -> Option<Value> {
    match constant {
        Constant::Value(value) => Some(value.clone()),
        Constant::Age(age) => age_to_value(*age, now, kind),
        Constant::Drawn => None,
    }
}

struct Key<'a> {
    number: usize,
    kind: &'a PrimitiveType,
    ids: BTreeMap<Value, u32>,
}

impl Key<'_> {
    fn clause(&self, terms: &[Term], now: i64) -> Clause {
        let mut clause = Clause { key: self.number, ..Clause::default() };
        let id = |constant: &Constant| self.ids.get(&value_of(constant, now, self.kind)?).copied();
        // Ids are at least two apart.
        let end = |end: &Option<End>, none: u32, inwards: i32| match end {
            Some(End { at, open }) => Some(id(at)?.saturating_add_signed(if *open { inwards } else { 0 })),
            None => Some(none),
        };
        for term in terms {
            match term {
                Term::Null => clause.nulls = true,
                Term::Stretch(thousandths) => clause.drawn.push(Drawn::Stretch(f32::from(*thousandths) / 1e3)),
                Term::Equal(only) => match id(only) {
                    Some(id) => clause.ranges.push((id, id)),
                    None => clause.drawn.push(Drawn::Stretch(0.0)),
                },
                Term::Range(low, high) => match (end(low, 0, 1), end(high, u32::MAX, -1)) {
                    (Some(low), Some(high)) => clause.ranges.push((low, high)),
                    (None, _) => clause.drawn.push(Drawn::Above),
                    (_, None) => clause.drawn.push(Drawn::Below),
                },
            }
        }
        clause
    }
}
