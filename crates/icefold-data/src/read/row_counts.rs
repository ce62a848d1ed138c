//! Asks files how many rows they have.

use std::sync::Arc;

use icefold_base::Result;
use icefold_base::resources::run_all;
use icefold_table::TableVersion;
use icefold_table::footer::{OpenFile, check_row_count};
use icefold_table::scan::ScanTask;

use super::{guarded, other_formats};

const FILES_AT_ONCE: usize = 16;

/// Fails unless each file has the rows that its task says. It is for files that leave the table unread.
pub async fn check_row_counts(table: &TableVersion, tasks: &[Arc<ScanTask>]) -> Result<()> {
    let check = |task: &Arc<ScanTask>| {
        let (storage, entry) = (table.storage().clone(), task.entry.clone());
        async move {
            let count = async {
                match entry.file.is_parquet() {
                    true => Ok(OpenFile::open(&storage, &entry.file).await?.rows()),
                    false => Ok(other_formats::stripes(&storage, &entry.file).await?.iter().sum()),
                }
            };
            let checked = guarded(count).await.and_then(|rows| check_row_count(rows, &entry.file));
            checked.map_err(|cause| cause.context(format_args!("cannot read {}", entry.file.path)))
        }
    };
    run_all(tasks.iter().map(check).collect(), FILES_AT_ONCE).await.map(drop)
}
