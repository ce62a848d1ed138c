//! What is known of the queries that read a table: a weighted summary of their filters, kept as a property.
//!
//! A property outlasts every engine's clean-up. It holds field ids and some constants, and never a query's text.

mod filter;
mod keyed;
mod tally;
mod term;

use std::collections::BTreeMap;

pub use filter::{Conjunction, Filter};
use iceberg::spec::{PartitionField, Transform};
use icefold_base::{Result, bail, error};
pub use keyed::{Keyed, age_to_value, range_ids};
use serde::{Deserialize, Serialize};
pub use tally::Tally;
pub use term::{Constant, End, Term};

use crate::TableVersion;
use crate::schema::ColumnPath;

/// The table property that holds the workload.
pub const WORKLOAD: &str = "icefold.workload";

const VERSION: u64 = 1;
/// A query counts half as much as one that is this much later.
const HALF_LIFE_MS: f64 = 30.0 * 86_400_000.0;
/// A filter that has faded below this weight is forgotten.
const MIN_WEIGHT: f64 = 1e-3;
const MAX_FILTERS: usize = 256;
/// The property is repeated in every metadata file.
const MAX_FILTER_BYTES: usize = 32 << 10;
const MAX_RECEIPTS: usize = 256;
/// Each column that is cut by costs four bytes a row while the rows are sorted.
const MAX_COLUMNS: usize = 24;

/// A table's workload.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Workload {
    /// A weight is a number of queries, where those before `as_of_ms` have faded.
    pub filters: Tally,
    /// The time of the latest query.
    pub as_of_ms: i64,
    /// What tells the files that have been learned, oldest first.
    pub receipts: Vec<String>,
    /// The field ids that the table is bucketed by, each with its number of buckets. They are not stored.
    pub buckets: Vec<(i32, u32)>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    as_of_ms: i64,
    filters: Vec<(f64, Filter)>,
    receipts: Vec<String>,
}

/// What a query at `time_ms` weighs beside one at `as_of_ms`.
pub fn faded(time_ms: i64, as_of_ms: i64) -> f64 {
    ((time_ms as f64 - as_of_ms as f64) / HALF_LIFE_MS).clamp(-500.0, 500.0).exp2()
}

impl Workload {
    /// That of `table`, if it has learned any.
    pub fn of(table: &TableVersion) -> Result<Option<Self>> {
        let way_out = "CALL system.learn_workload with replace => true starts afresh";
        let Some(text) = table.properties().get(WORKLOAD) else { return Ok(None) };
        let damaged = || error!(Invalid, "the property {WORKLOAD} of table {} is damaged; {way_out}", table.name());
        let json: serde_json::Value = serde_json::from_str(text).map_err(|_| damaged())?;
        let version = json["version"].as_u64().ok_or_else(damaged)?;
        if version != VERSION {
            bail!(
                Unsupported,
                "the workload of table {} has version {version}, and this Icefold reads version {VERSION}; \
                 use a newer Icefold, or {way_out}",
                table.name()
            );
        }
        let Stored { as_of_ms, filters, receipts, .. } = serde_json::from_value(json).map_err(|_| damaged())?;
        if !filters.iter().all(|own| own.0 > 0.0 && own.0 < 1e18) {
            return Err(damaged());
        }
        let filters = Tally::from_iter(filters.into_iter().map(|(weight, filter)| (filter, weight)));
        let bucketed = |field: &PartitionField| match field.transform {
            Transform::Bucket(count @ 1..) => Some((field.source_id, count)),
            _ => None,
        };
        let buckets = table.metadata().default_partition_spec().fields().iter().filter_map(bucketed).collect();
        Ok(Some(Self { filters, as_of_ms, receipts, buckets }))
    }

    /// Each filter with the part of its weight that reaches one partition. A lookup reads only its own bucket, which no
    /// bounds show.
    pub fn past_buckets(&self) -> impl Iterator<Item = (&Filter, f64)> {
        let share = |clauses: &Conjunction| -> f64 {
            let of_field = |&(id, count): &(i32, u32)| match clauses.iter().find(|own| own.0 == id) {
                Some((_, terms)) if terms.iter().all(|term| matches!(term, Term::Equal(_) | Term::Null)) => {
                    1.0 - (1.0 - 1.0 / f64::from(count)).powi(terms.len() as i32)
                }
                _ => 1.0,
            };
            self.buckets.iter().map(of_field).product()
        };
        let reach = move |filter: &Filter| filter.alternatives().iter().map(share).sum::<f64>().min(1.0);
        self.filters.iter().map(move |(filter, weight)| (filter, weight * reach(filter)))
    }

    /// The value of the property.
    pub fn to_property(&self) -> Result<String> {
        let filters = self.filters.iter().map(|(filter, weight)| (rounded(weight), filter.clone())).collect();
        let stored = Stored { version: VERSION, as_of_ms: self.as_of_ms, filters, receipts: self.receipts.clone() };
        serde_json::to_string(&stored).map_err(|cause| error!(Internal, "{cause}"))
    }

    /// This and `more` together, small enough to be stored.
    pub fn including(self, more: Self) -> Self {
        let as_of_ms = self.as_of_ms.max(more.as_of_ms);
        let now = |own: Tally, time_ms: i64| {
            own.into_iter().map(move |(filter, weight)| (filter, weight * faded(time_ms, as_of_ms)))
        };
        let all = Tally::from_iter(now(self.filters, self.as_of_ms).chain(now(more.filters, more.as_of_ms)));
        let (mut filters, mut count) = (all.clone().reduced_to(|_| MAX_FILTERS), MAX_FILTERS);
        let bytes = |own: &Tally| serde_json::to_string(&Vec::from_iter(own.iter())).map_or(0, |text| text.len());
        while count > 1 && (filters.iter().len() > MAX_FILTERS || bytes(&filters) > MAX_FILTER_BYTES) {
            count = count * 7 / 8;
            filters = all.clone().reduced_to(|_| count);
        }
        let mut receipts = self.receipts;
        receipts.retain(|own| !more.receipts.contains(own));
        receipts.extend(more.receipts);
        receipts.drain(..receipts.len().saturating_sub(MAX_RECEIPTS));
        Self { filters: filters.into_iter().filter(|own| own.1 >= MIN_WEIGHT).collect(), as_of_ms, receipts, ..self }
    }

    /// A number that changes with the filters and their shares.
    pub fn checksum(&self) -> u32 {
        let total = self.filters.total();
        let shares = Vec::from_iter(self.filters.iter().map(|(own, weight)| (own, (1e3 * weight / total).round())));
        crc32fast::hash(&serde_json::to_vec(&shares).unwrap_or_default())
    }

    /// The columns that most is filtered by, in that order, but for partition columns, which come last.
    pub fn columns(&self, table: &TableVersion) -> Vec<ColumnPath> {
        let mut uses = BTreeMap::<i32, f64>::new();
        for (filter, weight) in self.past_buckets() {
            for (id, terms) in filter.clauses() {
                let worth = if terms[..] == [Term::NOT_NULL] { 0.1 } else { 1.0 };
                *uses.entry(*id).or_default() += worth * weight / filter.alternatives().len() as f64;
            }
        }
        // Another engine may have dropped a column, and the rest still serve.
        let mut columns = Vec::from_iter(uses.keys().filter_map(|&id| ColumnPath::by_id(table.fields(), id)));
        columns.sort_by(|a, b| uses[&b.id].total_cmp(&uses[&a.id]));
        columns.truncate(MAX_COLUMNS);
        columns.sort_by_key(|own| table.is_partitioned_by(own));
        columns
    }
}

/// To six digits.
fn rounded(weight: f64) -> f64 {
    format!("{weight:.5e}").parse().unwrap_or(weight)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    fn workload(day: i64, filters: impl IntoIterator<Item = (Filter, f64)>) -> Workload {
        Workload { filters: filters.into_iter().collect(), as_of_ms: day * 86_400_000, ..Workload::default() }
    }

    #[test]
    fn the_stored_format_is_stable() {
        let value = |value| Term::Equal(Constant::Value(value));
        let texts = [Term::Null, value(Value::text("a")), value(Value::Bytes([0xFF].into())), Term::Stretch(5)];
        let filter = Filter::on(1, [Term::above(Constant::Value(Value::Float(1.5)), true)])
            .and(Filter::on(2, [Term::below(Constant::Age(7), false)]))
            .and(Filter::on(3, texts))
            .or(Filter::on(4, [value(Value::Int(-3)), Term::DRAWN]));
        let own = Workload { receipts: vec!["2:0a1b2c3d".into()], ..workload(1, [(filter.clone(), 2.5)]) };
        let stored = r#"{"version":1,"as_of_ms":86400000,"filters":[[2.5,[[[1,[{"range":[{"at":"f1.5","open":true},null]}]],[2,[{"range":[null,{"at":"@7"}]}]],[3,["null",{"equal":"sa"},{"equal":"xff"},{"stretch":5}]]],[[4,[{"equal":"i-3"},{"equal":"?"}]]]]]],"receipts":["2:0a1b2c3d"]}"#;
        assert_eq!(own.to_property().unwrap(), stored);
        assert_eq!(serde_json::from_str::<Stored>(stored).unwrap().filters, [(2.5, filter)]);
    }

    #[test]
    fn old_queries_fade_whichever_are_learned_first() {
        let on = |id: i32| (Filter::on(id, [Term::DRAWN]), 8.0);
        let (old, new, ancient) = (workload(1000, [on(1)]), workload(1060, [on(2)]), workload(0, [on(3)]));
        let wanted = workload(1060, [(on(1).0, 2.0), on(2)]);
        assert_eq!(ancient.clone().including(old.clone()).including(new.clone()), wanted);
        assert_eq!(new.including(old).including(ancient), wanted);
    }

    #[test]
    fn any_number_of_filters_is_stored_in_little_room() {
        let list = |at: i128| Filter::on(1, (at..at + 30).map(|own| Term::Equal(Constant::Value(Value::Int(own)))));
        let all = Workload::default().including(workload(1, (0..2000).map(|at| (list(at), 1.0))));
        assert!(all.to_property().unwrap().len() < MAX_FILTER_BYTES + 100);
        assert!(all.filters.iter().len() > 30 && all.filters.total() == 2000.0);
    }
}
