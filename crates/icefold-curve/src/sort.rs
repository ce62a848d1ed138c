//! Orders rows by their keys.

use crate::key::prefix;

/// Sorts `(key, row)` pairs by key. Equal keys keep their order.
///
/// One pass distributes the pairs by the highest bits in which keys differ, which leaves pieces that are constant
/// or fit the cache.
pub fn sort_by_key(pairs: &mut Vec<(u64, u32)>) {
    const BITS: u32 = 11;
    if pairs.len() < 1 << BITS {
        pairs.sort_by_key(|pair| pair.0);
        return;
    }
    let (low, high) = pairs.iter().fold((u64::MAX, 0), |(low, high), pair| (low.min(pair.0), high.max(pair.0)));
    let shift = (64 - (high - low).leading_zeros()).saturating_sub(BITS);
    let digit = |key: u64| ((key - low) >> shift) as usize & ((1 << BITS) - 1);
    let mut ends = [0usize; 1 << BITS];
    pairs.iter().for_each(|pair| ends[digit(pair.0)] += 1);
    let mut total = 0;
    for end in &mut ends {
        total += std::mem::replace(end, total);
    }
    let mut sorted = vec![(0, 0); pairs.len()];
    for pair in pairs.iter() {
        let end = &mut ends[digit(pair.0)];
        sorted[*end] = *pair;
        *end += 1;
    }
    let mut start = 0;
    for end in ends {
        sorted[start..end].sort_by_key(|pair| pair.0);
        start = end;
    }
    *pairs = sorted;
}

/// For each of `rows` keys, how many distinct keys are below it.
pub fn rank_bytes<'a>(rows: usize, key: impl Fn(u32) -> &'a [u8]) -> Vec<u32> {
    let mut pairs: Vec<(u64, u32)> = (0..rows as u32).map(|row| (prefix(key(row)), row)).collect();
    sort_by_key(&mut pairs);
    let (mut ranks, mut rank) = (vec![0; rows], 0);
    for run in pairs.chunk_by_mut(|a, b| a.0 == b.0) {
        if run.len() > 1 {
            run.iter_mut().for_each(|pair| pair.0 = prefix(key(pair.1).get(8..).unwrap_or_default()));
            run.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| key(a.1).cmp(key(b.1))));
        }
        for equal in run.chunk_by(|a, b| a.0 == b.0 && key(a.1) == key(b.1)) {
            equal.iter().for_each(|pair| ranks[pair.1 as usize] = rank);
            rank += 1;
        }
    }
    ranks
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn ranks_equal_places_among_the_sorted_distinct_keys() {
        let mut rng = StdRng::seed_from_u64(6);
        let mut draw = || (0..rng.random_range(0..20)).map(|_| u8::from(rng.random_bool(0.1))).collect();
        let keys: Vec<Vec<u8>> = (0..5000).map(|_| draw()).collect();
        let distinct = Vec::from_iter(std::collections::BTreeSet::from_iter(&keys));
        let expected: Vec<u32> = keys.iter().map(|key| distinct.binary_search(&key).unwrap() as u32).collect();
        assert_eq!(rank_bytes(keys.len(), |row| &keys[row as usize]), expected);
    }

    #[test]
    fn equals_the_standard_stable_sort() {
        let mut rng = StdRng::seed_from_u64(4);
        for (rows, mask) in [(0, 0), (100, 7), (9000, 0), (9000, 0xF0F), (9000, u64::MAX), (9000, 1 << 63 | 1)] {
            let mut pairs: Vec<(u64, u32)> = (0..rows).map(|row| (rng.random::<u64>() & mask, row)).collect();
            let mut expected = pairs.clone();
            expected.sort_by_key(|pair| pair.0);
            sort_by_key(&mut pairs);
            assert_eq!(pairs, expected);
        }
    }
}
