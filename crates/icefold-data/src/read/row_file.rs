//! What the readers of ORC and Avro have in common.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::Fields;
use async_trait::async_trait;
use icefold_base::Result;

/// An open file.
#[async_trait]
pub(super) trait RowFile: Send {
    /// Its columns, with any field ids as the parquet crate gives them.
    fn fields(&self) -> &Fields;

    /// The rows of each of its stripes, if it says so without being read.
    fn stripes(&self) -> Option<Vec<u64>>;

    /// Has it read the `columns` at these ascending places, in the stripes that begin within `bytes`.
    fn select(&mut self, columns: Vec<usize>, bytes: &Range<u64>);

    /// Up to so many `rows` of those columns, and their positions.
    async fn next(&mut self, rows: usize) -> Result<Option<(Vec<ArrayRef>, Range<u64>)>>;
}
