//! How many bytes each row takes, so that a few huge rows are not taken for average ones.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;

use super::{Column, Values};

/// What a column is taken to add to each row's weight, whatever its value.
const BYTES_PER_VALUE: usize = 2;

/// For each row, the bytes of its texts, lists and maps. Empty if the columns have none.
#[derive(Debug, Default)]
pub(crate) struct Weights {
    pub(super) varying: Vec<u32>,
    pub(super) columns: usize,
}

/// The sums that tell whether some rows weigh about the same.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Spread {
    rows: f64,
    sum: f64,
    squares: f64,
}

impl Spread {
    pub(crate) fn add(&mut self, other: Self) {
        *self = Self { rows: self.rows + other.rows, sum: self.sum + other.sum, squares: self.squares + other.squares };
    }

    /// The mean weight, if the standard deviation is greater. Such rows must be divided by weight and not by number.
    pub(crate) fn mean_if_uneven(self) -> Option<f64> {
        (self.squares * self.rows > 2.0 * self.sum * self.sum).then(|| self.sum / self.rows)
    }
}

impl Weights {
    pub(crate) fn new(columns: &[Column], rows: usize) -> Self {
        let varies = |column: &&Column| match column {
            Column::Flat(flat) => matches!(flat.values, Values::Bytes(_)) && !flat.is_shared,
            Column::Arrow(array) => *array.data_type() != DataType::Boolean && !array.data_type().is_primitive(),
        };
        let mut varying = Vec::new();
        for column in columns.iter().filter(varies) {
            varying.resize(rows, 0);
            match column {
                Column::Flat(flat) => flat.weigh(&mut varying),
                Column::Arrow(array) => {
                    let ends = bytes_before(array, Vec::from_iter(0..=rows));
                    for (weight, pair) in varying.iter_mut().zip(ends.windows(2)) {
                        *weight = weight.saturating_add(u32::try_from(pair[1] - pair[0]).unwrap_or(u32::MAX));
                    }
                }
            }
        }
        Self { varying, columns: columns.len() }
    }

    /// The weight of one row.
    pub(crate) fn of_row(&self, row: u32) -> usize {
        self.varying.get(row as usize).map_or(0, |&weight| weight as usize) + self.columns * BYTES_PER_VALUE
    }

    /// How those of the first so many `rows` are spread.
    pub(crate) fn spread(&self, rows: usize) -> Spread {
        let (all, rows) = ((0..rows as u32).map(|row| self.of_row(row) as f64), rows as f64);
        if self.varying.is_empty() {
            let each = self.of_row(0) as f64;
            return Spread { rows, sum: rows * each, squares: rows * each * each };
        }
        all.fold(Spread { rows, ..Spread::default() }, |own, weight| Spread {
            sum: own.sum + weight,
            squares: own.squares + weight * weight,
            ..own
        })
    }

    pub(crate) fn of(&self, rows: &[u32]) -> usize {
        let varying = rows.iter().map_while(|&row| self.varying.get(row as usize));
        varying.map(|&weight| weight as usize).sum::<usize>() + rows.len() * self.columns * BYTES_PER_VALUE
    }

    /// Divides `rows` into stretches of equal weight, which is at most about `bytes`.
    pub(crate) fn stretches(&self, rows: &[u32], bytes: usize) -> Vec<Range<usize>> {
        let all = self.of(rows);
        let count = all.div_ceil(bytes.max(1));
        let (mut stretches, mut start, mut weight) = (Vec::new(), 0, 0);
        for (at, row) in rows.iter().enumerate().take_while(|_| count > 1) {
            weight += self.of_row(*row);
            if weight * count >= all {
                stretches.push(start..at + 1);
                (start, weight) = (at + 1, 0);
            }
        }
        stretches.extend((start < rows.len()).then_some(start..rows.len()));
        stretches
    }
}

/// For each of some ascending `rows`, the bytes of all rows before it, from any start.
fn bytes_before(array: &dyn Array, rows: Vec<usize>) -> Vec<usize> {
    let at = |offsets: &[i32]| Vec::from_iter(rows.iter().map(|&row| offsets[row] as usize));
    let parts = match array.data_type() {
        DataType::Utf8 => vec![at(array.as_string::<i32>().value_offsets())],
        DataType::Binary => vec![at(array.as_binary::<i32>().value_offsets())],
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            vec![bytes_before(list.values(), at(list.value_offsets()))]
        }
        DataType::Map(..) => vec![bytes_before(array.as_map().entries(), at(array.as_map().value_offsets()))],
        DataType::Struct(_) => array.as_struct().columns().iter().map(|own| bytes_before(own, rows.clone())).collect(),
        _ => Vec::new(),
    };
    let width = match array.data_type() {
        DataType::FixedSizeBinary(width) => *width as usize,
        other => other.primitive_width().unwrap_or(4),
    };
    let mut sums = rows;
    sums.iter_mut().for_each(|row| *row *= width);
    parts.iter().for_each(|part| sums.iter_mut().zip(part).for_each(|(sum, more)| *sum += more));
    sums
}
