//! Merge-on-read: records the positions of the deleted rows, and leaves the data files as they are.

use std::sync::Arc;

use iceberg::spec::{FormatVersion, SnapshotRef};
use icefold_table::Table;
use icefold_table::commit::{Change, Rewrite};
use icefold_table::deletes::DeletedRows;
use icefold_table::manifest::{Content, Entry};
use icefold_table::predicate::Predicate;
use icefold_table::resources::Resources;
use icefold_table::scan::ScanTask;
use icefold_table::storage::NewFiles;
use icefold_table::write::DeleteWriter;

use super::Found;
use crate::error::Result;

/// Writes the delete files and enters them in `change`. Returns the data files that they refer to.
pub(super) async fn write(
    table: &Table,
    start: &SnapshotRef,
    found: &Found,
    (writer, files): (&DeleteWriter, &NewFiles),
    resources: &Resources,
    change: &mut Change,
) -> Result<Vec<Arc<ScanTask>>> {
    let before = DeletedRows::find(table, &found.tasks, &Predicate::ALWAYS, resources).await?;
    let is_emptied =
        |task: &Arc<ScanTask>| found.rows.get(&task.file().path).map(|rows| rows.len()) == Some(before.live_rows(task));
    let (inputs, targets): (Vec<_>, Vec<_>) = found.tasks.iter().cloned().partition(is_emptied);
    drop(before);
    if !inputs.is_empty() {
        change.rewrites.push(Rewrite {
            start: start.clone(),
            inputs,
            outputs: Vec::new(),
            keeps_sequence_number: true,
        });
    }

    // A file's own earlier deletes are folded into its new ones, so that they do not pile up.
    let is_own = |delete: &&Arc<Entry>| delete.file.only_target().is_some();
    let is_folded = |delete: &&Arc<Entry>| {
        is_own(delete) || (table.version() >= FormatVersion::V3 && delete.file.content == Content::PositionDeletes)
    };
    let narrowed = |task: &Arc<ScanTask>| {
        Arc::new(ScanTask {
            deletes: task.deletes.iter().filter(is_folded).cloned().collect(),
            ..ScanTask::clone(task)
        })
    };
    let mut deleted =
        DeletedRows::find(table, &Vec::from_iter(targets.iter().map(narrowed)), &Predicate::ALWAYS, resources).await?;
    found.rows.iter().for_each(|(path, rows)| deleted.add(path, rows));
    let rows =
        Vec::from_iter(targets.iter().filter_map(|task| Some((task.entry.clone(), deleted.of(&task.file().path)?))));
    change.added = writer.write(rows, files).await?;
    change.removed = targets.iter().flat_map(|task| &task.deletes).filter(is_own).map(|old| old.file.id()).collect();
    files.sync().await?;
    Ok(targets)
}
