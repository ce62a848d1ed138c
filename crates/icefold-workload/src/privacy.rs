//! Takes out of filters the constants that could point at someone, and that would hardly come again.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::Array;
use iceberg::spec::MAIN_BRANCH;
use icefold_base::Result;
use icefold_base::resources::Resources;
use icefold_table::predicate::Predicate;
use icefold_table::schema::ColumnPath;
use icefold_table::workload::{Constant, End, Tally, Term, age_to_value};
use icefold_table::{TableVersion, Value};

use crate::sample::sample;

/// A value is common if it is in this share of the sampled rows, and in this many of them.
const COMMON_SHARE: f64 = 1.0 / 2000.0;
const COMMON_ROWS: usize = 20;
const MAX_VALUE_BYTES: usize = 128;
/// The thousandths of the rows that a range is taken to hold when neither end is known.
const UNKNOWN_STRETCH: u16 = 50;
/// With fewer nulls than this, `IS NOT NULL` skips nothing. Spark adds it to every filter and join.
const FEW_NULLS: f64 = 0.01;

/// A sample of one column.
struct Column {
    /// In order, and without nulls.
    values: Vec<Value>,
    rows: usize,
    is_time: bool,
}

/// `filters` with no constant but the bounds of ranges on numbers and times, and values that are common in `table`.
pub(crate) async fn without_rare_constants(
    filters: Tally,
    table: &TableVersion,
    resources: &Resources,
) -> Result<Tally> {
    let mut ids = Vec::from_iter(filters.iter().flat_map(|own| own.0.clauses()).map(|clause| clause.0));
    ids.sort_unstable();
    ids.dedup();
    let paths = Vec::from_iter(ids.iter().filter_map(|&id| ColumnPath::by_id(table.fields(), id)));
    let tasks = table.plan_scan(table.head(MAIN_BRANCH)?.map(Arc::as_ref), &Predicate::ALWAYS, &[]).await?.tasks;
    let mut columns = BTreeMap::new();
    // A few at a time, or wide rows would leave too few in the sample.
    for paths in paths.chunks(8) {
        let arrays = sample(table, paths, &tasks, 1 << 16, 8_000_000, resources).await?.columns;
        for (place, path) in paths.iter().enumerate() {
            let (mut values, rows) = (Vec::new(), arrays.get(place).map_or(0, |array| array.len()));
            for row in 0..rows {
                values.extend(Value::from_array(&arrays[place], row)?);
            }
            values.sort_unstable();
            columns.insert(path.id, Column { values, rows, is_time: age_to_value(0, 0, &path.kind).is_some() });
        }
    }
    let general = |id: i32, terms: Vec<Term>| columns.get(&id).map_or(Vec::new(), |column| column.general(terms));
    Ok(filters.into_iter().map(|(filter, weight)| (filter.map(general), weight)).collect())
}

impl Column {
    fn general(&self, mut terms: Vec<Term>) -> Vec<Term> {
        if terms.contains(&Term::NOT_NULL) && self.values.len() as f64 >= (1.0 - FEW_NULLS) * self.rows as f64 {
            return Vec::new();
        }
        // A scan allows for values beyond all that make sense, such as dates after the year 9999.
        let is_beyond = |term: &Term| match term {
            Term::Range(low, high) => low.is_some() != high.is_some() && self.within(low, high).is_empty(),
            _ => false,
        };
        if !terms.iter().all(is_beyond) {
            terms.retain(|term| !is_beyond(term));
        }
        // All but a few values say no more than which those are.
        let rows = |term: &Term| if let Term::Range(low, high) = term { self.within(low, high).len() } else { 0 };
        if terms.len() > 1
            && terms.iter().map(rows).sum::<usize>() as f64 >= (1.0 - COMMON_SHARE) * self.values.len().max(1) as f64
        {
            return Vec::new();
        }
        let general = |term: Term| match term {
            Term::Equal(Constant::Value(value)) if !self.is_common(&value) => Term::DRAWN,
            Term::Range(low, high) => self.range(low, high),
            other => other,
        };
        terms.into_iter().map(general).collect()
    }

    fn range(&self, low: Option<End>, high: Option<End>) -> Term {
        let within = self.within(&low, &high);
        let share = within.len() as f64 / self.values.len().max(1) as f64;
        let stretch = match (1e3 * share).round() as u16 {
            0 => Term::DRAWN,
            thousandths => Term::Stretch(thousandths),
        };
        // Text is never kept for being a bound, but the nearest value in the range does as well if that is common.
        let common = |value: Option<&Value>| match value.filter(|value| self.is_common(value)) {
            Some(value) => Constant::Value(value.clone()),
            None => Constant::Drawn,
        };
        let is_text = |end: &End| matches!(end.at, Constant::Value(Value::Bytes(_)));
        let was_text = low.iter().chain(&high).any(is_text);
        let kept = |end: End, nearest| if is_text(&end) { End { at: common(nearest), open: false } } else { end };
        match (low.map(|end| kept(end, within.first())), high.map(|end| kept(end, within.last()))) {
            (Some(low), Some(high)) => match (&low.at, &high.at) {
                (Constant::Drawn, _) | (_, Constant::Drawn) if was_text => stretch,
                (Constant::Drawn, Constant::Drawn) => Term::Stretch(UNKNOWN_STRETCH),
                (Constant::Drawn, _) => Term::Range(None, Some(high)),
                (_, Constant::Drawn) => Term::Range(Some(low), None),
                // So narrow a range is a lookup in all but name.
                (Constant::Value(Value::Int(low)), Constant::Value(Value::Int(high)))
                    if self.rows == 0 && !self.is_time && high.abs_diff(*low) < low.unsigned_abs() / 2000 =>
                {
                    stretch
                }
                _ if share < COMMON_SHARE && !self.is_time && self.rows > 0 => stretch,
                _ => Term::Range(Some(low), Some(high)),
            },
            (low, high) => Term::Range(low, high),
        }
    }

    /// The sampled values between two ends. One that is not a value is taken to be open-ended.
    fn within(&self, low: &Option<End>, high: &Option<End>) -> &[Value] {
        let place = |end: &Option<End>, counts_equals: fn(&End) -> bool| match end {
            Some(end @ End { at: Constant::Value(at), .. }) => {
                Some(self.values.partition_point(|value| value < at || (value == at && counts_equals(end))))
            }
            _ => None,
        };
        let (start, end) = (place(low, |end| end.open), place(high, |end| !end.open));
        self.values.get(start.unwrap_or(0)..end.unwrap_or(self.values.len())).unwrap_or_default()
    }

    fn is_common(&self, value: &Value) -> bool {
        let count = self.values.partition_point(|own| own <= value) - self.values.partition_point(|own| own < value);
        count >= COMMON_ROWS
            && count as f64 >= COMMON_SHARE * self.rows as f64
            && value.as_bytes().is_none_or(|bytes| bytes.len() <= MAX_VALUE_BYTES)
    }
}
