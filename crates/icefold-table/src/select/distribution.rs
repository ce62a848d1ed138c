//! Estimates how a column's values are distributed, from nothing but each file's bounds and row count.

use crate::Value;

/// The values that are some file's bound divide the line into cells: each such value, and each gap between two.
pub(super) struct Distribution {
    /// The share of rows below each cell, and at the end 1.
    below: Vec<f64>,
    /// The number of distinct values below each cell, as far as can be told.
    values_below: Vec<f64>,
}

/// Stands for the number of values in a gap that may hold any number.
const MANY: f64 = 1e6;

impl Distribution {
    /// From each file's lower bound, upper bound and rows. Also gives each file's first and last cell.
    pub(super) fn new(files: Vec<(Value, Value, f64)>) -> (Self, Vec<(usize, usize)>) {
        let mut spans = Vec::from_iter(files.iter().map(|file| ((0, 0), file.2)));
        let mut ends: Vec<(Value, usize)> = files.into_iter().flat_map(|file| [file.0, file.1]).zip(0..).collect();
        ends.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut bounds = Vec::new();
        for run in ends.chunk_by(|a, b| a.0 == b.0) {
            for &(_, end) in run {
                let ((first, last), _) = &mut spans[end / 2];
                *(if end % 2 == 0 { first } else { last }) = 2 * bounds.len();
            }
            bounds.push(run[0].0.clone());
        }
        // Bounds that keep recurring mean a column of few values, of which they are most.
        let has_few_values = 2 * bounds.len() <= ends.len();
        let shared = match (bounds.first(), bounds.last()) {
            (Some(Value::Bytes(first)), Some(Value::Bytes(last))) => {
                first.iter().zip(last).take_while(|(a, b)| a == b).count()
            }
            _ => 0,
        };
        // For each cell, how much of the line it takes and how many values it holds.
        let mut cells: Vec<(f64, f64)> = Vec::new();
        for (at, bound) in bounds.iter().enumerate() {
            let is_counted = has_few_values || matches!(bound, Value::Int(_));
            cells.push((if is_counted { 1.0 } else { 1e-12 }, 1.0));
            cells.extend(bounds.get(at + 1).map(|next| match (bound, next) {
                (Value::Int(low), Value::Int(high)) => {
                    ((*high as f64 - *low as f64 - 1.0).max(0.0), high.abs_diff(*low) as f64 - 1.0)
                }
                _ if has_few_values => (if bounds.len() > 2 { 0.05 } else { 1.0 }, 0.05),
                _ => ((position(next, shared) - position(bound, shared)).clamp(1e-12, 1e300), MANY),
            }));
        }
        let values_below = running_sum(cells.iter().map(|cell| cell.1.min(MANY)));

        // Each file's rows are first spread evenly over its range, and then a few times as the whole is spread. That
        // draws rows out of a long tail. With few values it would draw them onto the bounds that files share.
        let mut weights: Vec<f64> = cells.iter().map(|cell| cell.0).collect();
        for _ in 0..if has_few_values { 1 } else { 24 } {
            let below = running_sum(weights.iter().copied());
            let mut steps = vec![0.0; weights.len() + 1];
            let mut own = vec![0.0; weights.len()];
            for ((first, last), rows) in &spans {
                let width = below[last + 1] - below[*first];
                // Beside a far outlier a narrow file's width is lost in rounding.
                if width > 1e-9 * below[weights.len()] {
                    steps[*first] += rows / width;
                    steps[last + 1] -= rows / width;
                } else {
                    own[(first + last) / 2] += rows;
                }
            }
            let density = running_sum(steps.into_iter());
            (0..weights.len()).for_each(|cell| weights[cell] = weights[cell] * density[cell + 1].max(0.0) + own[cell]);
        }
        let total = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let below = running_sum(weights.into_iter().map(|weight| weight / total));
        (Self { below, values_below }, spans.into_iter().map(|span| span.0).collect())
    }

    /// Where a range of cells begins and ends, as shares of the rows.
    pub(super) fn shares(&self, (first, last): (usize, usize)) -> (f64, f64) {
        (self.below[first], self.below[last + 1])
    }

    /// The distinct values in a range of cells.
    pub(super) fn values(&self, (first, last): (usize, usize)) -> f64 {
        self.values_below[last + 1] - self.values_below[first]
    }
}

fn running_sum(numbers: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut sum = 0.0;
    let sums = numbers.map(|number| {
        sum += number;
        sum
    });
    [0.0].into_iter().chain(sums).collect()
}

/// A value's place on the line. Text is read as a fraction, after the bytes that all values share.
fn position(value: &Value, shared: usize) -> f64 {
    match value {
        Value::Int(number) => *number as f64,
        Value::Float(number) => number.clamp(-1e150, 1e150),
        Value::Bytes(bytes) => {
            bytes.iter().skip(shared).take(6).rev().fold(0.0, |rest, &byte| (f64::from(byte) + rest) / 256.0)
        }
    }
}
