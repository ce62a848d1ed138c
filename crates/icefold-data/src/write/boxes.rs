//! Carries the cuts on inside a file, so that its row groups are boxes too.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::buffer::ScalarBuffer;
use icefold_base::Result;
use icefold_curve::Sizing;

use super::in_memory::RowsInMemory;
use super::row_group::encode_columns;
use crate::columnar::Column;

/// How much larger small row groups may make a file. Each has its own dictionaries, and its own part of the footer.
const MAX_GROWTH: f64 = 0.04;
/// Cuts are made on a sample, so they aim this far below a size that must not be passed.
const BELOW_LIMIT: f64 = 0.9;
/// A dictionary of less than this share of a row group costs little, however often it is repeated.
const SMALL_DICTIONARY: f64 = 0.001;
/// Nested columns are slow to encode. So many rows tell whether their dictionaries matter.
const FEW_ROWS: usize = 16_384;

impl RowsInMemory {
    /// The rows of one file, by row group and in order.
    pub(super) async fn row_groups(&self, rows: &[u32], bytes_per_row: f64) -> Result<VecDeque<ScalarBuffer<u32>>> {
        let limit = self.owner.writer.row_group_rows(bytes_per_row);
        let wanted = self.best_size(rows, bytes_per_row, limit).await?.min(limit);
        if self.positions.is_none() {
            // Any stretch of a sort is a box.
            let (ordered, count) = (self.in_order(rows), rows.len().div_ceil(wanted));
            let edge = |group: usize| rows.len() * group / count;
            return Ok((0..count).map(|group| ordered.slice(edge(group), edge(group + 1) - edge(group))).collect());
        }
        let each = (wanted as f64).min(BELOW_LIMIT * limit as f64);
        let sizing = Sizing { min: 0.0, max: (limit as f64 / each).min(1.5) };
        let (mut cells, mut groups) = (vec![rows.to_vec()], VecDeque::new());
        while let Some(cell) = cells.pop() {
            match (cell.len() > wanted).then(|| self.cut(&cell, cell.len() as f64 / each, sizing)).flatten() {
                Some(slabs) => cells.extend(slabs.into_iter().rev()),
                None => groups.push_back(self.in_order(&cell)),
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(groups)
    }

    /// The fewest rows for a row group that take hardly more bytes each than `limit` rows do.
    async fn best_size(&self, rows: &[u32], bytes_per_row: f64, limit: usize) -> Result<usize> {
        let (format, most) = (&self.owner.writer.format, rows.len().min(limit));
        let Some(size) = format.small_row_group(bytes_per_row).filter(|size| 3 * size <= 2 * most) else {
            return Ok(limit);
        };
        let measure = || self.measure_sizes(rows, bytes_per_row, size..most);
        Ok(self.owner.row_group_rows.get_or_try_init(measure).await?.to_owned().min(limit))
    }

    /// The first of `sizes` that is good enough, if one is well below their end.
    async fn measure_sizes(&self, rows: &[u32], bytes_per_row: f64, sizes: Range<usize>) -> Result<usize> {
        let (format, Range { start: mut size, end: most }) = (&self.owner.writer.format, sizes);
        let (is_nested, few) = (
            |own: &(usize, Column)| matches!(&own.1, Column::Arrow(array) if array.data_type().is_nested()),
            &rows[..rows.len().min(FEW_ROWS)],
        );
        let nested = Vec::from_iter(self.columns.iter().cloned().enumerate().filter(is_nested));
        let nested = encode_columns(format.clone(), nested, few.iter().copied().collect()).await?;
        let may_grow = |column: &Column| match column {
            Column::Flat(flat) => {
                flat.codes.is_some() && flat.values.bytes() as f64 > SMALL_DICTIONARY * size as f64 * bytes_per_row
            }
            Column::Arrow(array) => {
                array.data_type().is_nested()
                    && nested.dictionary_bytes() > MAX_GROWTH / 2.0 * few.len() as f64 * bytes_per_row
            }
        };
        let columns = Vec::from_iter(self.columns.iter().cloned().enumerate().filter(|own| may_grow(&own.1)));
        let bytes_each = async |rows: &[u32]| -> Result<f64> {
            let encoded = encode_columns(format.clone(), columns.clone(), self.in_order(rows)).await?;
            Ok((encoded.bytes() + format.overhead as f64) / rows.len() as f64)
        };
        let large = self.middle_box(rows, most);
        let allowed = bytes_each(&large).await? + MAX_GROWTH * bytes_per_row;
        while 3 * size <= 2 * most && bytes_each(&self.middle_box(&large, size)).await? > allowed {
            size += size.div_ceil(2);
        }
        Ok(if 3 * size <= 2 * most { size } else { usize::MAX })
    }

    /// A box of about `wanted` of the rows.
    fn middle_box(&self, rows: &[u32], wanted: usize) -> Vec<u32> {
        let mut rows = rows.to_vec();
        while let Some(mut slabs) = self.cut(&rows, rows.len() as f64 / wanted as f64, Sizing::default()) {
            rows = slabs.swap_remove(slabs.len() / 2);
        }
        rows
    }
}
