//! Asks files how many rows they have, where the manifest's word is not enough.

use std::sync::Arc;

use icefold_base::Result;
use icefold_base::resources::run_all;

use super::ScanTask;
use crate::TableVersion;
use crate::footer::OpenFile;
use crate::manifest::{DataFile, Entry};

const FOOTERS_AT_ONCE: usize = 16;

/// Puts each file's own row count and size in place of a count that is in doubt.
///
/// A file that cannot be opened stays in doubt, and is for whoever reads it to report.
pub(super) async fn settle_doubtful_counts(table: &TableVersion, tasks: &mut [Arc<ScanTask>]) -> Result<()> {
    let doubtful = Vec::from_iter(tasks.iter_mut().filter(|task| task.file().is_count_in_doubt));
    let measure = |task: &&mut Arc<ScanTask>| {
        let (storage, entry) = (table.storage().clone(), task.entry.clone());
        async move { Ok(OpenFile::open(&storage, &entry.file).await.ok().map(|own| (own.rows(), own.source.size()))) }
    };
    let measured = run_all(doubtful.iter().map(measure).collect(), FOOTERS_AT_ONCE).await?;
    for (task, measured) in doubtful.into_iter().zip(measured) {
        let Some((record_count, size)) = measured else { continue };
        let file = DataFile { record_count, size, is_count_in_doubt: false, ..task.file().clone() };
        Arc::make_mut(task).entry = Arc::new(Entry { file, ..Entry::clone(&task.entry) });
    }
    Ok(())
}
