//! Merge-on-read: records the positions of the deleted rows, and leaves the data files as they are.

use std::sync::Arc;

use iceberg::spec::FormatVersion;
use icefold_base::resources::Resources;
use icefold_commit::{ReadSet, Rewrite, RowChange};
use icefold_data::deletes;
use icefold_data::write::DeleteWriter;
use icefold_storage::NewFiles;
use icefold_table::Table;
use icefold_table::manifest::{Content, Entry};
use icefold_table::predicate::Predicate;
use icefold_table::scan::ScanTask;

use crate::rewrite::Found;
use crate::session::error::Result;

/// Writes the delete files. The result's `read_set` has the data files that they refer to.
pub(crate) async fn write(
    table: &Table,
    read_set: ReadSet,
    found: &Found,
    writer: &DeleteWriter,
    files: &NewFiles,
    resources: &Resources,
) -> Result<RowChange> {
    let before = deletes::find(table, &found.tasks, &Predicate::ALWAYS, resources).await?;
    let is_emptied =
        |task: &Arc<ScanTask>| found.rows.get(&task.file().path).map(|rows| rows.len()) == Some(before.live_rows(task));
    let (inputs, targets): (Vec<_>, Vec<_>) = found.tasks.iter().cloned().partition(is_emptied);
    drop(before);
    // Keys that are deleted meanwhile matter only to rows that are written again.
    let keeps_sequence_number = !read_set.copies_rows;
    let start = read_set.start.clone().filter(|_| !inputs.is_empty());
    let rewrites = Vec::from_iter(start.map(|start| Rewrite {
        start,
        inputs,
        outputs: Vec::new(),
        keeps_sequence_number,
        moves: None,
    }));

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
        deletes::find(table, &Vec::from_iter(targets.iter().map(narrowed)), &Predicate::ALWAYS, resources).await?;
    found.rows.iter().for_each(|(path, rows)| deleted.add(path, rows));
    let rows =
        Vec::from_iter(targets.iter().filter_map(|task| Some((task.entry.clone(), deleted.of(&task.file().path)?))));
    let added = writer.write(rows, files).await?;
    let superseded = targets.iter().flat_map(|task| &task.deletes).filter(is_own).map(|old| old.file.id()).collect();
    files.sync().await?;
    Ok(RowChange { read_set: ReadSet { targets, ..read_set }, added, superseded, rewrites })
}
