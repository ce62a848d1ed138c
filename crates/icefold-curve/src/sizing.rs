//! How many files some bytes should make.

/// The acceptable sizes of a file, as multiples of the target size.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sizing {
    /// Below this a file counts as small.
    pub min: f64,
    /// Above this a file counts as large.
    pub max: f64,
}

impl Default for Sizing {
    fn default() -> Self {
        Self { min: 0.75, max: 1.8 }
    }
}

/// How far from the target a cut between values may take files. Any slab of three files or more is within it.
pub(crate) const TOLERANCE: f64 = 0.17;
/// Sizes are estimates, so plans keep this far inside the limits.
const MARGIN: f64 = 0.03;

impl Sizing {
    /// The number of equal files for `size` targets' worth of data: the nearest, unless that makes them small or large.
    pub fn files_for(self, size: f64) -> usize {
        let nearest = size.round().max(1.0);
        let max = (self.max - MARGIN).max(1.0);
        if size / nearest > max {
            (size / max).ceil() as usize
        } else if nearest > 1.0 && size / nearest < self.min + MARGIN && size / (nearest - 1.0) <= max {
            nearest as usize - 1
        } else {
            nearest as usize
        }
    }

    /// How far those files are from the target, as a share of it.
    pub fn deviation(self, size: f64) -> f64 {
        (size / self.files_for(size) as f64 - 1.0).abs()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_neither_small_nor_large_once_there_is_enough_for_one() {
        let sizing = Sizing::default();
        for size in (75..2000).map(|hundredths| f64::from(hundredths) / 100.0) {
            let each = size / sizing.files_for(size) as f64;
            assert!((sizing.min..=sizing.max).contains(&each), "{size} gives files of {each}");
        }
        assert_eq!(sizing.files_for(0.0), 1);
        assert_eq!(Sizing { min: 0.0, max: 1.1 }.files_for(1.4), 2);
    }
}
