//! Maps a key's values to their place in its distribution.

use arrow::array::{Array, AsArray};
use arrow::datatypes::UInt32Type;
use arrow::error::ArrowError;

use crate::key::{Keys, prefix};

/// An order-preserving map from a key's values to `u32`, learned from a sample.
///
/// The sample's quantiles divide the values into slots: null, then each boundary value alone and each gap
/// between two boundaries. A slot's id is the middle of its share of the sample, scaled to the whole `u32`
/// range, so a key with five values weighs as much as one with a million.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct RangeIds {
    /// The boundaries of a numeric key, or the first bytes of each of `texts`.
    numbers: Vec<u64>,
    texts: Vec<Box<[u8]>>,
    /// By slot: null, gap, boundary, gap, ... gap.
    ids: Vec<u32>,
    /// Where each slot starts, and where the last one ends, out of 2^32.
    edges: Vec<u64>,
}

/// The part of a key's distribution that one range id stands for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span {
    /// The share of rows with a lower id.
    pub start: f64,
    /// The share of rows with this id or a lower one.
    pub end: f64,
    /// Whether all rows with this id hold the same value.
    pub is_one_value: bool,
}

const FULL_WIDTH: u64 = 1 << 32;

impl RangeIds {
    /// Learns at most `max_boundaries` boundaries from `sample`, which may be in any order.
    pub fn from_sample(sample: &dyn Array, max_boundaries: usize) -> Result<Self, ArrowError> {
        Self::with_boundaries(sample, max_boundaries, &arrow::array::NullArray::new(0))
    }

    /// The same, where each of the `wanted` values is a boundary too, so that a cut can fall exactly beside it.
    pub fn with_boundaries(sample: &dyn Array, max_boundaries: usize, wanted: &dyn Array) -> Result<Self, ArrowError> {
        if let Some(dictionary) = sample.as_any_dictionary_opt() {
            let plain = arrow::compute::take(dictionary.values(), dictionary.keys(), None)?;
            return Self::with_boundaries(&plain, max_boundaries, wanted);
        }
        let nulls = sample.logical_nulls();
        let valid = (0..sample.len()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
        let wanted = Keys::of(wanted)?;
        let of_bytes = |values: Vec<&[u8]>| {
            let wanted = match &wanted {
                Keys::Bytes(wanted) => wanted.clone(),
                Keys::Decimals(wanted) => wanted.iter().map(|value| &value[..]).collect(),
                Keys::Numbers(_) => Vec::new(),
            };
            let (bounds, counts) = quantiles(values, max_boundaries, wanted);
            (bounds.iter().map(|b| prefix(b)).collect(), bounds.into_iter().map(Box::from).collect(), counts)
        };
        let (numbers, texts, mut counts): (Vec<u64>, Vec<Box<[u8]>>, Vec<u64>) = match Keys::of(sample)? {
            Keys::Numbers(values) => {
                let wanted = if let Keys::Numbers(wanted) = &wanted { wanted.clone() } else { Vec::new() };
                let (bounds, counts) = quantiles(valid.map(|row| values[row]).collect(), max_boundaries, wanted);
                (bounds, Vec::new(), counts)
            }
            Keys::Bytes(values) => of_bytes(valid.map(|row| values[row]).collect()),
            Keys::Decimals(values) => of_bytes(valid.map(|row| &values[row][..]).collect()),
        };
        counts.insert(0, sample.logical_null_count() as u64);

        // Every slot is at least two wide, so that no two share an id.
        let shared_width = u128::from(FULL_WIDTH.saturating_sub(2 * counts.len() as u64));
        let (mut seen, mut edges) = (0, vec![0]);
        for (slot, count) in (1..).zip(&counts) {
            seen += u128::from(*count);
            edges.push(2 * slot + (seen * shared_width / sample.len().max(1) as u128) as u64);
        }
        let ids = edges.windows(2).map(|edge| ((edge[0] + edge[1]) / 2) as u32).collect();
        Ok(Self { numbers, texts, ids, edges })
    }

    /// The id of each row of `values`, which must have the sample's type or be a dictionary of it.
    pub fn ids(&self, values: &dyn Array) -> Result<Vec<u32>, ArrowError> {
        let null_id = self.ids[0];
        let mut ids: Vec<u32> = match values.as_any_dictionary_opt() {
            Some(dictionary) if dictionary.values().is_empty() => vec![null_id; values.len()],
            Some(dictionary) if dictionary.values().len() > values.len() => {
                return self.ids(&arrow::compute::take(dictionary.values(), dictionary.keys(), None)?);
            }
            Some(dictionary) => {
                let by_code = self.ids(dictionary.values())?;
                // A null row may have any code.
                let id = |code: usize| by_code[code.min(by_code.len() - 1)];
                match dictionary.keys().as_primitive_opt::<UInt32Type>() {
                    Some(codes) => codes.values().iter().map(|&code| id(code as usize)).collect(),
                    None => dictionary.normalized_keys().into_iter().map(id).collect(),
                }
            }
            None => match Keys::of(values)? {
                Keys::Numbers(values) => self.ids_of_numbers(&values),
                Keys::Bytes(values) => values.iter().map(|value| self.id_of_bytes(value)).collect(),
                Keys::Decimals(values) => values.iter().map(|value| self.id_of_bytes(value)).collect(),
            },
        };
        if let Some(nulls) = values.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
            (!nulls.inner()).set_indices().for_each(|row| ids[row] = null_id);
        }
        Ok(ids)
    }

    /// The id of null, which is below every other.
    pub fn null_id(&self) -> u32 {
        self.ids[0]
    }

    /// The share of rows that are null.
    pub fn null_share(&self) -> f64 {
        self.edges[1] as f64 / FULL_WIDTH as f64
    }

    /// What `id`, a result of [`Self::ids`], stands for.
    pub fn span(&self, id: u32) -> Span {
        let slot = self.ids.partition_point(|&other| other < id).min(self.ids.len() - 1);
        let share = |edge: u64| edge as f64 / FULL_WIDTH as f64;
        Span { start: share(self.edges[slot]), end: share(self.edges[slot + 1]), is_one_value: slot % 2 == 0 }
    }

    /// Searches for several values in step, so that the processor waits for their comparisons all at once.
    fn ids_of_numbers(&self, values: &[u64]) -> Vec<u32> {
        const LANES: usize = 8;
        let (groups, rest) = if self.numbers.is_empty() { (&[][..], values) } else { values.as_chunks::<LANES>() };
        let mut ids = Vec::with_capacity(values.len());
        for group in groups {
            let (mut places, mut size) = ([0; LANES], self.numbers.len());
            while size > 1 {
                let half = size / 2;
                for (place, value) in places.iter_mut().zip(group) {
                    *place =
                        std::hint::select_unpredictable(self.numbers[*place + half] <= *value, *place + half, *place);
                }
                size -= half;
            }
            ids.extend(places.iter().zip(group).map(|(&place, &value)| {
                let bound = self.numbers[place];
                self.ids[1 + 2 * place + usize::from(bound <= value) + usize::from(bound < value)]
            }));
        }
        ids.extend(rest.iter().map(|&value| self.id_of_number(value)));
        ids
    }

    fn id_of_number(&self, value: u64) -> u32 {
        let below = self.numbers.partition_point(|&bound| bound < value);
        self.ids[1 + 2 * below + usize::from(self.numbers.get(below) == Some(&value))]
    }

    fn id_of_bytes(&self, value: &[u8]) -> u32 {
        let start = prefix(value);
        let first = self.numbers.partition_point(|&bound| bound < start);
        if self.numbers.get(first) != Some(&start) {
            return self.ids[1 + 2 * first];
        }
        let last = self.numbers.partition_point(|&bound| bound <= start);
        match self.texts.get(first..last).unwrap_or_default().binary_search_by(|bound| (**bound).cmp(value)) {
            Ok(at) => self.ids[2 + 2 * (first + at)],
            Err(at) => self.ids[1 + 2 * (first + at)],
        }
    }
}

/// The boundaries, and how many values fall in each gap and on each boundary.
fn quantiles<T: Ord + Copy>(mut values: Vec<T>, max_boundaries: usize, mut wanted: Vec<T>) -> (Vec<T>, Vec<u64>) {
    values.sort_unstable();
    wanted.sort_unstable();
    wanted.dedup();
    let mut wanted = wanted.into_iter().peekable();
    let keep_all = values.chunk_by(T::eq).count() <= max_boundaries;
    let step = if keep_all { 1 } else { values.len().div_ceil(max_boundaries.max(1)) as u64 };
    let (mut bounds, mut counts, mut gap) = (Vec::new(), Vec::new(), 0);
    for run in values.chunk_by(T::eq) {
        while let Some(unseen) = wanted.next_if(|value| *value < run[0]) {
            bounds.push(unseen);
            counts.extend([std::mem::take(&mut gap), 0]);
        }
        if wanted.next_if_eq(&run[0]).is_some() || gap + run.len() as u64 >= step {
            bounds.push(run[0]);
            counts.extend([std::mem::take(&mut gap), run.len() as u64]);
        } else {
            gap += run.len() as u64;
        }
    }
    for unseen in wanted {
        bounds.push(unseen);
        counts.extend([std::mem::take(&mut gap), 0]);
    }
    counts.push(gap);
    (bounds, counts)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::*;
    use rand::prelude::*;

    use super::*;

    fn assert_ascending(values: &dyn Array) {
        let ids = RangeIds::from_sample(values, 64).unwrap().ids(values).unwrap();
        assert!(ids.is_sorted_by(|a, b| a < b), "{values:?} gave {ids:?}");
    }

    #[test]
    fn ids_follow_the_order_of_values() {
        let next_to_one = f64::from_bits(1f64.to_bits() + 1);
        let doubles = [f64::NEG_INFINITY, -1.0, -0.0, 0.0, 1.0, next_to_one, f64::INFINITY, -f64::NAN];
        assert_ascending(&Float64Array::from_iter([None].into_iter().chain(doubles.map(Some))));
        let decimals = Decimal128Array::from(vec![None, Some(-350), Some(0), Some(25), Some(10i128.pow(18) - 1)]);
        assert_ascending(&decimals);
        assert_ascending(&decimals.with_precision_and_scale(18, 2).unwrap());
        assert_ascending(&BooleanArray::from(vec![None, Some(false), Some(true)]));
        assert_ascending(&TimestampMicrosecondArray::from(vec![i64::MIN, -1, 0, 1, i64::MAX]));
        let long = |end: &str| Some(format!("{}{end}", "x".repeat(500)));
        assert_ascending(&StringArray::from(vec![None, Some(String::new()), Some("\0".into()), long("a"), long("b")]));
    }

    #[test]
    fn searching_in_step_equals_searching_one_by_one() {
        let mut rng = StdRng::seed_from_u64(4);
        for size in (0..40).chain([1000]) {
            let sample = Int64Array::from_iter_values((0..size).map(|_| rng.random_range(-50..50)));
            let ranges = RangeIds::from_sample(&sample, rng.random_range(1..64)).unwrap();
            let values = Vec::from_iter((0..123).map(|_| (1 << 63) - 60 + rng.random_range(0..120u64)));
            assert_eq!(ranges.ids_of_numbers(&values), Vec::from_iter(values.iter().map(|&v| ranges.id_of_number(v))));
        }
    }

    #[test]
    fn unseen_values_keep_their_order() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut text = || format!("{}{}", "p".repeat(rng.random_range(0..12)), rng.random_range(0..3000));
        let map = RangeIds::from_sample(&StringArray::from_iter_values((0..2000).map(|_| text())), 100).unwrap();
        let mut values: Vec<_> = (0..5000).map(|_| text()).collect();
        values.sort();
        let ids = map.ids(&StringArray::from(values.clone())).unwrap();
        assert!(ids.is_sorted());
        for at in 1..ids.len() {
            if ids[at - 1] == ids[at] && map.span(ids[at]).is_one_value {
                assert_eq!(values[at - 1], values[at]);
            }
        }
    }

    #[test]
    fn a_wanted_boundary_has_an_id_of_its_own_whether_or_not_it_was_sampled() {
        let sample = Int64Array::from_iter_values((0..1000).map(|value| 10 * value));
        let map = RangeIds::with_boundaries(&sample, 4, &Int64Array::from(vec![20_000, 55, -7, 70, 55])).unwrap();
        let ids = map.ids(&Int64Array::from(vec![-8, -7, 54, 55, 56, 70, 71, 19_999, 20_000, 20_001])).unwrap();
        assert!(ids.is_sorted_by(|a, b| a < b), "{ids:?}");
    }

    #[test]
    fn a_value_sits_in_the_middle_of_its_share() {
        let sample = Int32Array::from([vec![1; 900], vec![2; 100]].concat());
        let map = RangeIds::from_sample(&sample, 16).unwrap();
        let ids = map.ids(&Int32Array::from(vec![1, 2])).unwrap();
        assert!((f64::from(ids[0]) / FULL_WIDTH as f64 - 0.45).abs() < 1e-6);
        assert!((map.span(ids[1]).start - 0.9).abs() < 1e-6);
    }

    #[test]
    fn a_dictionary_gives_the_ids_of_its_values() {
        let plain = StringArray::from(vec![Some("b"), None, Some("a"), Some("b")]);
        let keys = UInt32Array::from(vec![Some(0), None, Some(1), Some(0)]);
        let coded = DictionaryArray::new(keys, Arc::new(StringArray::from(vec!["b", "a"])));
        let map = RangeIds::from_sample(&plain, 16).unwrap();
        assert_eq!(map.ids(&coded).unwrap(), map.ids(&plain).unwrap());
    }
}
