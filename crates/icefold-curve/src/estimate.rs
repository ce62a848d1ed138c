//! Predicts how well a box of rows will skip once it is divided into files.

/// A box's extent along one key.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Extent {
    /// The chance that a value drawn from the table's rows lies within the box's bounds.
    pub width: f64,
    /// The number of distinct values within them.
    pub values: f64,
}

/// For each key, the share of the box's rows that a point filter reads if the box is cut into `files` boxes as
/// well as can be, taking the keys to be independent inside it.
pub fn best_share(extents: &[Extent], files: f64) -> Vec<f64> {
    // A key cut between all its values is better off than one cut through them, so try that with the keys of
    // fewest values first.
    let mut by_values: Vec<usize> = (0..extents.len()).collect();
    by_values.sort_by(|&a, &b| extents[a].values.total_cmp(&extents[b].values));
    let mut best: Option<Vec<f64>> = None;
    let mut files_left = files;
    for separated in 0..=extents.len() {
        let mut shares: Vec<f64> = extents.iter().map(|extent| extent.width / extent.values.max(1.0)).collect();
        let open = &by_values[separated..];
        let reducible: Vec<f64> = open.iter().map(|&key| extents[key].width - shares[key]).collect();
        for (&key, rest) in open.iter().zip(level(&reducible, files_left)) {
            shares[key] += rest;
        }
        if best.as_ref().is_none_or(|best| shares.iter().sum::<f64>() < best.iter().sum()) {
            best = Some(shares);
        }
        match open.first() {
            Some(&key) if is_whole_files(files_left / extents[key].values.max(1.0)) => {
                files_left /= extents[key].values.max(1.0)
            }
            _ => break,
        }
    }
    best.unwrap_or_default()
}

/// Whether this much for each value of a key makes files of about the right size.
fn is_whole_files(files: f64) -> bool {
    (files / files.round().max(1.0) - 1.0).abs() <= crate::sizing::TOLERANCE
}

/// Divides the widest of `widths` down to a common level, by factors whose product is `files`.
fn level(widths: &[f64], files: f64) -> Vec<f64> {
    let mut descending: Vec<f64> = widths.iter().copied().filter(|&width| width > 0.0).collect();
    descending.sort_by(|a, b| b.total_cmp(a));
    let (mut log_volume, mut level) = (-files.max(1.0).ln(), f64::INFINITY);
    for (count, width) in (1..).zip(descending) {
        if count > 1 && width <= level {
            break;
        }
        log_volume += width.ln();
        level = (log_volume / f64::from(count)).exp();
    }
    widths.iter().map(|width| width.min(level)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(values: &[f64], files: f64) -> Vec<f64> {
        let extents: Vec<_> = values.iter().map(|&values| Extent { width: 1.0, values }).collect();
        best_share(&extents, files).iter().map(|share| (share * 1000.0).round() / 1000.0).collect()
    }

    #[test]
    fn many_valued_keys_share_the_files_equally() {
        assert_eq!(shares(&[1e9, 1e9, 1e9], 1000.0), [0.1, 0.1, 0.1]);
        assert_eq!(shares(&[1e9, 1e9], 1.0), [1.0, 1.0]);
    }

    #[test]
    fn a_key_of_few_values_leaves_the_rest_to_the_others() {
        assert_eq!(shares(&[2.0, 1e9], 100.0), [0.5, 0.02]);
        assert_eq!(shares(&[1.0, 1e9], 10.0), [1.0, 0.1]);
    }
}
