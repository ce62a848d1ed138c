//! Where in a row group its bytes lie, so that a stretch of huge rows is read in smaller batches than the rest.

use std::ops::Range;

/// For each column, the rows and the bytes up to the start of each page, and to the end of the last.
#[derive(Default)]
pub(super) struct PageSizes(Vec<Vec<(f64, f64)>>);

impl PageSizes {
    /// Adds a column of a row group of `rows` rows, given the values and bytes of each page.
    pub(super) fn add(&mut self, pages: &[(usize, usize)], rows: usize) {
        // Pages of a list count its elements, which are taken to be spread evenly.
        let rows_per_value = rows as f64 / pages.iter().map(|page| page.0).sum::<usize>().max(1) as f64;
        let mut edges = vec![(0.0, 0.0)];
        for &(values, bytes) in pages.iter().filter(|page| page.0 > 0) {
            let last = edges[edges.len() - 1];
            edges.push((last.0 + values as f64 * rows_per_value, last.1 + bytes as f64));
        }
        self.0.push(edges);
    }

    fn bytes_before(&self, row: f64) -> f64 {
        let of_column = |edges: &Vec<(f64, f64)>| {
            let page = edges.partition_point(|edge| edge.0 <= row).max(1) - 1;
            let (start, end) = (edges[page], edges.get(page + 1));
            start.1 + end.map_or(0.0, |end| (end.1 - start.1) * (row - start.0) / (end.0 - start.0))
        };
        self.0.iter().map(of_column).sum()
    }

    /// How many of the first of `rows` take at most `bytes`, and at least one.
    pub(super) fn fitting(&self, rows: Range<usize>, bytes: usize) -> usize {
        let (before, mut count) = (self.bytes_before(rows.start as f64), rows.len());
        while count > 1 && self.bytes_before((rows.start + count) as f64) - before > bytes as f64 {
            count = count.div_ceil(2);
        }
        count
    }

    /// A size of at most `most` rows at which every batch of so many `rows` fits.
    pub(super) fn always_fitting(&self, rows: usize, mut most: usize, bytes: usize) -> usize {
        let mut start = 0;
        while start < rows && most > 1 {
            most = self.fitting(start..start + most, bytes);
            start += most;
        }
        most
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_stretch_of_huge_rows_is_read_in_small_batches() {
        let mut sizes = PageSizes::default();
        sizes.add(&[(1000, 1000), (1, 5000), (1, 5000), (998, 1000)], 2000);
        let fitting = |start: usize| sizes.fitting(start..start + 800, 6000);
        assert_eq!([fitting(0), fitting(800), fitting(1000), fitting(1001)], [800, 200, 1, 800]);
        assert_eq!(sizes.always_fitting(2000, 800, 6000), 1);
        assert_eq!(sizes.always_fitting(2000, 800, 12_000), 800);
    }
}
