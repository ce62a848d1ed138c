//! Sorts more numbers than fit in memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use icefold_base::Result;
use icefold_base::temp_space::{TempFile, TempSpace};

const WIDTH: usize = size_of::<u128>();
/// How many numbers are written at once, and read of a run at the least.
const PAGE: usize = 256;

/// Holds up to `capacity` numbers, and spills them as a sorted run whenever there are more.
pub(super) struct Sorter {
    held: Vec<u128>,
    capacity: usize,
    temp: TempSpace,
    file: Option<TempFile>,
    /// The bytes of each in the file.
    runs: Vec<Range<u64>>,
}

/// The numbers, lowest first.
pub(super) struct Sorted {
    file: Option<TempFile>,
    /// What has been read of each run, and the bytes that are left of it.
    runs: Vec<(std::vec::IntoIter<u128>, Range<u64>)>,
    /// The lowest number of each run, with the run's place.
    heads: BinaryHeap<Reverse<(u128, usize)>>,
    read_bytes: u64,
}

impl Sorter {
    pub(super) fn new(capacity: usize, temp: &TempSpace) -> Self {
        Self { held: Vec::with_capacity(capacity), capacity, temp: temp.clone(), file: None, runs: Vec::new() }
    }

    pub(super) fn push(&mut self, number: u128) -> Result<()> {
        if self.held.len() >= self.capacity {
            self.spill()?;
        }
        self.held.push(number);
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        self.held.sort_unstable();
        let file = self.file.take().map_or_else(|| self.temp.create(), Ok)?;
        let bytes = (self.held.len() * WIDTH) as u64;
        let mut end = file.extend(bytes).ok_or_else(|| self.temp.too_small())?;
        self.runs.push(end..end + bytes);
        for numbers in self.held.chunks(16 * PAGE) {
            let page = Vec::from_iter(numbers.iter().flat_map(|number| number.to_ne_bytes()));
            file.write(end, &page)?;
            end += page.len() as u64;
        }
        self.held.clear();
        self.file = Some(file);
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<Sorted> {
        let runs = if self.runs.is_empty() {
            self.held.sort_unstable();
            vec![(self.held.into_iter(), 0..0)]
        } else {
            self.spill()?;
            self.held = Vec::new();
            Vec::from_iter(self.runs.into_iter().map(|bytes| (Default::default(), bytes)))
        };
        let read_bytes = ((self.capacity / runs.len()).clamp(PAGE, 64 * PAGE) * WIDTH) as u64;
        let mut sorted = Sorted { file: self.file, runs, heads: BinaryHeap::new(), read_bytes };
        (0..sorted.runs.len()).try_for_each(|run| sorted.advance(run))?;
        Ok(sorted)
    }
}

impl Sorted {
    fn advance(&mut self, run: usize) -> Result<()> {
        let (numbers, left) = &mut self.runs[run];
        if let Some(file) = self.file.as_ref().filter(|_| numbers.len() == 0 && !left.is_empty()) {
            let mut bytes = vec![0; self.read_bytes.min(left.end - left.start) as usize];
            file.read(left.start, &mut bytes)?;
            left.start += bytes.len() as u64;
            *numbers = Vec::from_iter(bytes.as_chunks().0.iter().map(|own| u128::from_ne_bytes(*own))).into_iter();
        }
        self.heads.extend(numbers.next().map(|number| Reverse((number, run))));
        Ok(())
    }

    pub(super) fn next(&mut self) -> Result<Option<u128>> {
        let Some(Reverse((number, run))) = self.heads.pop() else { return Ok(None) };
        self.advance(run)?;
        Ok(Some(number))
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn any_capacity_gives_the_same_order() {
        let (mut rng, temp) =
            (StdRng::seed_from_u64(1), TempSpace::new(std::env::temp_dir(), None, Default::default()));
        for (count, capacity) in [(0, 5), (5, 5), (6, 5), (3000, 7), (20_000, 6000)] {
            let mut numbers = Vec::from_iter((0..count).map(|_| rng.random_range(0..500u128) << 100));
            let mut sorter = Sorter::new(capacity, &temp);
            numbers.iter().for_each(|&number| sorter.push(number).unwrap());
            let mut sorted = sorter.finish().unwrap();
            numbers.sort();
            assert_eq!(Vec::from_iter(std::iter::from_fn(|| sorted.next().unwrap())), numbers);
        }
    }
}
