//! Builds one ordered dictionary for several lists of values.

use std::hash::Hash;

use arrow::array::Array;
use foldhash::{HashMap, HashSet};
use icefold_base::Result;
use rand::prelude::*;

use super::{Physical, Values};

/// How large a dictionary is worth building.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) bytes: usize,
}

/// The distinct values in ascending order, and for each source the code of each of its values.
type Interned = (Values, Vec<Vec<u32>>);

/// `None` if the dictionary would exceed `limits`, or save little on `rows` rows.
pub(crate) fn intern(sources: &[&Values], physical: Physical, rows: usize, limits: Limits) -> Result<Option<Interned>> {
    let (mut narrow, mut wide, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
    sources.iter().for_each(|source| match source {
        Values::Narrow(values) => narrow.push(&values[..]),
        Values::Wide(values) => wide.push(&values[..]),
        Values::Bytes(values) => bytes.push(values),
    });
    let (count, size) =
        sources.iter().fold((0, 0), |(count, size), source| (count + source.len(), size + source.bytes()));
    // The hash table of a larger one would leave the cache far behind.
    let max_entries = (limits.bytes / (size / count.max(1)).max(1)).min(rows / 5 * 3 + 2).clamp(1, 1 << 19);

    if !narrow.is_empty() {
        return Ok(
            numbers(&narrow, physical, max_entries).map(|(values, codes)| (Values::Narrow(values.into()), codes))
        );
    }
    if !wide.is_empty() {
        return Ok(numbers(&wide, physical, max_entries).map(|(values, codes)| (Values::Wide(values.into()), codes)));
    }
    let lengths: Vec<usize> = bytes.iter().map(|source| source.len()).collect();
    let value = |source: usize, index: usize| bytes[source].value(index);
    let Some((values, codes)) = by_hashing(&lengths, value, max_entries, |a, b| physical.compare(a, b)) else {
        return Ok(None);
    };
    Ok(Some((Values::from_slices(values.into_iter())?, codes)))
}

fn numbers<T>(sources: &[&[T]], physical: Physical, max_entries: usize) -> Option<(Vec<T>, Vec<Vec<u32>>)>
where
    T: Copy + Default + Hash + Eq + Into<u64>,
{
    let lengths: Vec<usize> = sources.iter().map(|source| source.len()).collect();
    if matches!(physical, Physical::Int32 | Physical::Int64) {
        let sign = physical.rank(0);
        let rank = |value: T| value.into() ^ sign;
        let all = || sources.iter().copied().flatten().copied();
        let (low, high) = all().map(rank).fold((u64::MAX, 0), |(low, high), rank| (low.min(rank), high.max(rank)));
        let range = high.saturating_sub(low);
        if range < (4 * lengths.iter().sum::<usize>() as u64 + 256).min(1 << 20) {
            // Integers this close together index a table directly, which also puts them in order.
            let mut codes = vec![0u32; range as usize + 1];
            all().for_each(|value| codes[(rank(value) - low) as usize] = 1);
            let mut entries = 0;
            codes.iter_mut().for_each(|code| entries += std::mem::replace(code, entries));
            if entries as usize > max_entries {
                return None;
            }
            let mut values = vec![T::default(); entries as usize];
            let mut code_of = |&value: &T| {
                let code = codes[(rank(value) - low) as usize];
                values[code as usize] = value;
                code
            };
            let recodings = sources.iter().map(|source| source.iter().map(&mut code_of).collect()).collect();
            return Some((values, recodings));
        }
    }
    let order = |a: &T, b: &T| physical.rank((*a).into()).cmp(&physical.rank((*b).into()));
    by_hashing(&lengths, |source, index| sources[source][index], max_entries, order)
}

fn by_hashing<T: Copy + Hash + Eq>(
    lengths: &[usize],
    value: impl Fn(usize, usize) -> T,
    max_entries: usize,
    order: impl Fn(&T, &T) -> std::cmp::Ordering,
) -> Option<(Vec<T>, Vec<Vec<u32>>)> {
    if has_too_few_repeats(lengths, &value, max_entries) {
        return None;
    }
    let longest = lengths.iter().copied().max().unwrap_or(0);
    let mut seen: HashMap<T, u32> =
        HashMap::with_capacity_and_hasher(longest.min(max_entries).min(4096), Default::default());
    let mut recodings = Vec::new();
    for (source, &length) in lengths.iter().enumerate() {
        let mut codes = Vec::with_capacity(length);
        for index in 0..length {
            let next = seen.len();
            if next > max_entries {
                return None;
            }
            codes.push(*seen.entry(value(source, index)).or_insert(next as u32));
        }
        recodings.push(codes);
    }
    let mut entries: Vec<(T, u32)> = seen.into_iter().collect();
    entries.sort_unstable_by(|a, b| order(&a.0, &b.0));
    let mut places = vec![0; entries.len()];
    entries.iter().zip(0..).for_each(|(entry, place)| places[entry.1 as usize] = place);
    recodings.iter_mut().flatten().for_each(|code| *code = places[*code as usize]);
    Some((entries.into_iter().map(|entry| entry.0).collect(), recodings))
}

/// Spots a column of mostly distinct values from a small sample, by the birthday paradox.
fn has_too_few_repeats<T: Hash + Eq>(lengths: &[usize], value: impl Fn(usize, usize) -> T, max_entries: usize) -> bool {
    let total: usize = lengths.iter().sum();
    if total < 4096 || total < max_entries / 2 * 3 {
        return false;
    }
    // Were there only `max_entries` values, a sample of this size would have 32 equal pairs or more.
    let size = 8.0 * (total as f64 / (total as f64 / max_entries as f64 - 1.0)).sqrt();
    if size < 256.0 {
        return false;
    }
    let mut places =
        rand::seq::index::sample(&mut SmallRng::seed_from_u64(0), total, (size as usize).min(total)).into_vec();
    places.sort_unstable();
    let (mut source, mut start) = (0, 0);
    let distinct: HashSet<T> = HashSet::from_iter(places.iter().map(|&place| {
        while place >= start + lengths[source] {
            (start, source) = (start + lengths[source], source + 1);
        }
        value(source, place - start)
    }));
    places.len() - distinct.len() < 18
}

/// Whether a sample of 2,000 values or more has so few repeats that it must come from too many for a dictionary.
pub(crate) fn hardly_repeat<T: Hash + Eq>(sample: impl Iterator<Item = T>) -> bool {
    const LEAST_VALUES: usize = 500_000;
    let mut count = 0;
    let distinct: HashSet<T> = sample.inspect(|_| count += 1).collect();
    count >= 2000 && count - distinct.len() < count * count / (2 * LEAST_VALUES)
}
