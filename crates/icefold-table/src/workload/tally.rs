//! Counts filters in bounded memory.

use std::collections::BTreeMap;
use std::mem::discriminant;

use super::{Filter, Term};

/// Beyond this many terms in all, like filters are joined.
const MAX_TERMS: usize = 200_000;

/// Filters, each with the number of queries that it stands for.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tally {
    weights: BTreeMap<Filter, f64>,
    terms: usize,
}

fn terms_in(filter: &Filter) -> usize {
    1 + filter.clauses().map(|clause| clause.1.len()).sum::<usize>()
}

/// What filters that differ only in their constants share.
fn shape(filter: &Filter) -> Vec<(i32, bool)> {
    let is_lookup = |terms: &[Term]| terms.iter().all(|term| discriminant(term) == discriminant(&Term::DRAWN));
    filter.clauses().map(|(id, terms)| (*id, is_lookup(terms))).collect()
}

impl Tally {
    /// Counts a filter.
    pub fn add(&mut self, filter: Filter, weight: f64) {
        let terms = terms_in(&filter);
        *self.weights.entry(filter).or_insert_with(|| {
            self.terms += terms;
            0.0
        }) += weight;
        if self.terms > MAX_TERMS {
            *self = std::mem::take(self).reduced_to(|count| count / 4);
        }
    }

    /// The filters, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Filter, f64)> {
        self.weights.iter().map(|(filter, weight)| (filter, *weight))
    }

    /// The sum of the weights.
    pub fn total(&self) -> f64 {
        self.weights.values().fold(0.0, |sum, weight| sum + weight)
    }

    /// About `wanted(count)` filters that stand for all `count`.
    ///
    /// Heavy ones stay as they are. Of each run of light ones that have one shape and near constants, one takes the
    /// weight of all.
    pub(super) fn reduced_to(self, wanted: impl Fn(usize) -> usize) -> Self {
        let wanted = wanted(self.weights.len()).max(1);
        if self.weights.len() <= wanted {
            return self;
        }
        let mut weights = Vec::from_iter(self.weights.values().copied());
        weights.sort_by(|a, b| b.total_cmp(a));
        let (mut light, mut step) = (self.total(), 0.0);
        for (heavy, weight) in weights.iter().enumerate().take(wanted) {
            step = light / (wanted - heavy) as f64;
            if *weight < step {
                break;
            }
            light -= weight;
        }

        let mut all = Vec::from_iter(self.weights.into_iter().map(|(filter, weight)| (shape(&filter), filter, weight)));
        all.sort_by(|a, b| a.0.cmp(&b.0));
        let (mut kept, mut run, mut sum) = (Vec::new(), Vec::new(), 0.0);
        let (mut all, mut last_of_shape) = (all.into_iter().peekable(), None);
        while let Some((shape, filter, weight)) = all.next() {
            if weight >= step {
                kept.push((filter, weight));
            } else {
                sum += weight;
                run.push(filter);
            }
            // A shape's last few go with its others, and one too light for a filter of its own with the next shape.
            let is_last = all.peek().is_none_or(|next| next.0 != shape);
            let is_enough = sum >= step || (is_last && sum >= step / 2.0);
            if !run.is_empty() && (is_enough || (last_of_shape.is_none() && all.peek().is_none())) {
                last_of_shape = Some(kept.len());
                kept.push((run.swap_remove(run.len() / 2), std::mem::take(&mut sum)));
                run.clear();
            }
            if let Some(place) = last_of_shape.take_if(|_| is_last) {
                kept[place].1 += std::mem::take(&mut sum);
                run.clear();
            }
        }
        Self { terms: kept.iter().map(|own| terms_in(&own.0)).sum(), weights: kept.into_iter().collect() }
    }
}

impl IntoIterator for Tally {
    type Item = (Filter, f64);
    type IntoIter = std::collections::btree_map::IntoIter<Filter, f64>;

    fn into_iter(self) -> Self::IntoIter {
        self.weights.into_iter()
    }
}

impl Extend<(Filter, f64)> for Tally {
    fn extend<T: IntoIterator<Item = (Filter, f64)>>(&mut self, filters: T) {
        filters.into_iter().for_each(|(filter, weight)| self.add(filter, weight));
    }
}

impl FromIterator<(Filter, f64)> for Tally {
    fn from_iter<T: IntoIterator<Item = (Filter, f64)>>(filters: T) -> Self {
        let mut tally = Self::default();
        tally.extend(filters);
        tally
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;
    use crate::workload::Constant;

    #[test]
    fn reducing_keeps_the_heavy_filters_and_each_columns_weight() {
        let lookup = |id: i32, value: i128| Filter::on(id, [Term::Equal(Constant::Value(Value::Int(value)))]);
        let mut tally = Tally::from_iter((0..150_000).map(|value| (lookup(1 + i32::from(value % 5 == 0), value), 1.0)));
        assert!(tally.terms <= MAX_TERMS);
        tally.add(lookup(1, -1), 50_000.0);
        let reduced = tally.reduced_to(|_| 40);
        let on =
            |id: i32| reduced.iter().filter(|own| own.0.clauses().all(|own| own.0 == id)).map(|own| own.1).sum::<f64>();
        assert!((30..=42).contains(&reduced.iter().len()));
        assert_eq!((reduced.total(), reduced.weights[&lookup(1, -1)]), (200_000.0, 50_000.0));
        assert_eq!(on(2), 30_000.0);
    }
}
