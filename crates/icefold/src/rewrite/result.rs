//! The one row that an OPTIMIZE returns.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::error::ArrowError;

/// What a rewrite did, or for a dry run what it would do. The fields are the columns of `OPTIMIZE`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RewriteResult {
    /// The data files that were replaced.
    pub rewritten_data_files_count: u64,
    /// The data files that replaced them.
    pub added_data_files_count: u64,
    /// The size of the replaced files.
    pub rewritten_bytes_count: u64,
    /// With partial progress, the files of the groups that did not land.
    pub failed_data_files_count: u64,
    /// The delete files and deletion vectors that were dropped.
    pub removed_delete_files_count: u64,
    /// The size of the new files.
    pub added_bytes_count: u64,
    /// The snapshot before the first commit, which a rollback would return to.
    pub previous_snapshot_id: Option<i64>,
    /// The last snapshot committed, if any.
    pub snapshot_id: Option<i64>,
    /// How long it took.
    pub elapsed: Duration,
    /// Why nothing was done, what failed, or what will defeat skipping.
    pub note: Option<String>,
}

impl RewriteResult {
    pub(super) fn to_batch(&self) -> Result<RecordBatch, ArrowError> {
        let count = |name, value: u64| (name, Arc::new(Int64Array::from(vec![value as i64])) as ArrayRef, false);
        let id = |name, value: Option<i64>| (name, Arc::new(Int64Array::from(vec![value])) as ArrayRef, true);
        RecordBatch::try_from_iter_with_nullable([
            count("rewritten_data_files_count", self.rewritten_data_files_count),
            count("added_data_files_count", self.added_data_files_count),
            count("rewritten_bytes_count", self.rewritten_bytes_count),
            count("failed_data_files_count", self.failed_data_files_count),
            count("removed_delete_files_count", self.removed_delete_files_count),
            count("added_bytes_count", self.added_bytes_count),
            id("previous_snapshot_id", self.previous_snapshot_id),
            id("snapshot_id", self.snapshot_id),
            count("elapsed_ms", self.elapsed.as_millis() as u64),
            ("note", Arc::new(StringArray::from(vec![self.note.clone()])), true),
        ])
    }
}
