//! Turns delete files of every kind into the positions of the deleted rows.
//!
//! The reader then needs to know only positions, and the number of live rows is known before any is rewritten.

mod equality;
pub mod positions;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use icefold_base::Result;
use icefold_base::resources::{Resources, run_all};
use icefold_table::TableVersion;
use icefold_table::manifest::{Content, Entry, FileId};
use icefold_table::predicate::Predicate;
use icefold_table::scan::ScanTask;
use roaring::RoaringBitmap;

use crate::read::DeletedRows;

type ByFile = HashMap<Arc<str>, RoaringBitmap>;

/// Reads the delete files of `tasks`. Rows that cannot match `predicate` may be left out.
pub async fn find(
    table: &TableVersion,
    tasks: &[Arc<ScanTask>],
    predicate: &Predicate,
    resources: &Resources,
) -> Result<DeletedRows> {
    let mut targets: HashMap<FileId, (Arc<Entry>, HashSet<Arc<str>>)> = HashMap::default();
    for task in tasks {
        for delete in &task.deletes {
            let (_, paths) = targets.entry(delete.file.id()).or_insert_with(|| (delete.clone(), HashSet::default()));
            if delete.file.content == Content::PositionDeletes {
                paths.insert(task.file().path.clone());
            }
        }
    }
    let (by_position, by_key): (Vec<_>, Vec<_>) =
        targets.into_values().partition(|(delete, _)| delete.file.content == Content::PositionDeletes);

    let mut deleted = ByFile::default();
    let mut waiting = by_position.into_iter().peekable();
    while waiting.peek().is_some() {
        let read = |(delete, paths): (Arc<Entry>, HashSet<Arc<str>>)| {
            let table = table.clone();
            async move { positions::read(&table, &delete, |path| paths.contains(path)).await }
        };
        let some =
            run_all(waiting.by_ref().take(256).map(read).collect(), table.reads_at_once(resources.threads)).await?;
        some.into_iter().flatten().for_each(|(path, rows)| *deleted.entry(path).or_default() |= rows);
    }
    let by_key = by_key.into_iter().map(|(delete, _)| delete).collect();
    equality::mark(table, by_key, tasks, predicate, resources, &mut deleted).await?;

    DeletedRows::new(deleted, resources)
}
