//! Whether a rewrite or a delete still holds at the branch's head.

use std::collections::HashSet;
use std::sync::Arc;

use iceberg::spec::{FormatVersion, Operation, SnapshotRef};

use super::live_files::{Cache, LiveFiles};
use super::{Change, Premise, Rewrite};
use crate::cleanup::location::Keys;
use crate::manifest::{Content, DataFile, Entry, Stats, Status};
use crate::scan::{Pruner, is_global};
use crate::{Result, Table, bail};

/// Fails if the branch no longer descends from where the rewrite started. Nobody who rolls a table back wants it
/// rewritten behind their back, so this is final.
pub(super) fn check_history(table: &Table, head: Option<&SnapshotRef>, start: &SnapshotRef) -> Result<()> {
    let (mut ancestors, start) = (table.ancestors(head), start.snapshot_id());
    // A v1 table has no deletes to miss, so it is enough that the inputs are there.
    if table.version() > FormatVersion::V1
        && !ancestors.any(|s| s.snapshot_id() == start || s.parent_snapshot_id() == Some(start))
    {
        bail!(
            Conflict,
            "table {} was rolled back, or its history expired, since snapshot {start}; nothing was committed, and running again is safe",
            table.name()
        );
    }
    Ok(())
}

/// Fails if the change would undo another writer's change of a property.
pub(super) fn check_properties(table: &Table, change: &Change) -> Result<()> {
    change.bookmark.iter().try_for_each(|bookmark| bookmark.check(table))?;
    if let Some((key, _)) = change.properties.iter().find(|(key, own)| table.properties().get(key) != own.0.as_deref())
    {
        bail!(Conflict, "another writer changed the property {key}; nothing was committed, and running again is safe");
    }
    Ok(())
}

/// Fails if the table has any of `files`, or has their rows in other files since a rewrite.
pub(super) async fn check_not_imported(
    table: &Table,
    head: Option<&SnapshotRef>,
    live: &LiveFiles,
    files: &[DataFile],
) -> Result<()> {
    let rewritten = rewritten_files(table, head).await?;
    let mut keys = Keys::default();
    let mut key = |path: &str| {
        let bucket = path.split_once("://").and_then(|(_, rest)| rest.split('/').next());
        (bucket.unwrap_or("").to_owned(), keys.of(path))
    };
    let known = HashSet::<_>::from_iter(live.data.keys().chain(&rewritten).map(|path| key(path)));
    let duplicates = Vec::from_iter(files.iter().filter(|file| known.contains(&key(&file.path))));
    if let Some(first) = duplicates.first() {
        let (name, count, first) = (table.name(), duplicates.len(), &first.path);
        let since = if live.data.contains_key(first) || rewritten.is_empty() { "" } else { ", or their rows" };
        bail!(
            AlreadyExists,
            "table {name} already has {count} of these files{since}, such as {first}; adding them again would repeat their rows"
        );
    }
    Ok(())
}

/// The data files that `head` and its ancestors replaced with others, since the table was last empty.
async fn rewritten_files(table: &Table, head: Option<&SnapshotRef>) -> Result<Vec<Arc<str>>> {
    let says_zero = |snapshot: &SnapshotRef, key: &str| {
        snapshot.summary().additional_properties.get(key).is_some_and(|count| count == "0")
    };
    let since_empty = table.ancestors(head).take_while(|snapshot| !says_zero(snapshot, "total-data-files"));
    let replaces_files =
        |snapshot: &&SnapshotRef| matches!(snapshot.summary().operation, Operation::Replace | Operation::Overwrite);
    let mut paths = Vec::new();
    for snapshot in Vec::from_iter(since_empty.filter(replaces_files)) {
        for manifest in table.manifests(snapshot).await? {
            let removes_none = manifest.counts.is_some_and(|counts| counts.deleted_files() == 0);
            if manifest.holds_deletes || manifest.added_snapshot_id != snapshot.snapshot_id() || removes_none {
                continue;
            }
            let entries = table.entries(&manifest, &Stats::none()).await?.into_iter();
            paths.extend(entries.filter(|entry| entry.status == Status::Deleted).map(|entry| entry.file.path));
        }
    }
    Ok(paths)
}

/// Why committing `rewrite` now would change the table's rows, if it would.
pub(super) async fn find_conflict(
    table: &Table,
    live: &LiveFiles,
    cache: &mut Cache,
    rewrite: &Rewrite,
) -> Result<Option<String>> {
    let start = rewrite.start.sequence_number();
    for input in &rewrite.inputs {
        let path = &input.file().path;
        let Some(current) = live.data.get(path).filter(|entry| entry.sequence_number == input.entry.sequence_number)
        else {
            return Ok(Some(format!("another writer removed {path}")));
        };
        // The first commit of format version 3 numbers every row, and the outputs were written without those ids.
        if current.file.first_row_id != input.file().first_row_id && !rewrite.outputs.is_empty() {
            return Ok(Some(format!("another writer gave ids to the rows of {path}")));
        }
        if input
            .deletes
            .iter()
            .any(|delete| delete.file.is_deletion_vector() && !live.deletes.contains_key(&delete.file.id()))
        {
            return Ok(Some(format!("another writer replaced the deletion vector of {path}")));
        }
        for delete in live.index.of(current).into_iter().filter(|delete| delete.sequence_number > start) {
            let is_missed = match delete.file.content {
                Content::EqualityDeletes => {
                    let moves = || rewrite.outputs.iter().any(|output| output.partition != current.file.partition);
                    !rewrite.keeps_sequence_number || (!is_global(table, &delete.file) && moves())
                }
                _ => cache.targets(table, &delete).await?.contains(path),
            };
            if is_missed {
                return Ok(Some(format!("another writer deleted rows of {path}")));
            }
        }
    }
    // Rows that move to another partition must not come under deletes that did not reach them before.
    let is_new_home =
        |output: &&DataFile| rewrite.inputs.iter().any(|input| input.file().partition != output.partition);
    for output in
        rewrite.outputs.iter().filter(|_| rewrite.keeps_sequence_number && !live.deletes.is_empty()).filter(is_new_home)
    {
        let deletes = live.index.of(&rewrite.entry_of(output, start));
        if deletes
            .iter()
            .any(|delete| delete.file.content == Content::EqualityDeletes && !is_global(table, &delete.file))
        {
            return Ok(Some("another writer deleted keys in a partition that rows were moved to".into()));
        }
    }
    Ok(None)
}

/// Fails if another writer has changed what a delete was worked out from.
pub(super) async fn check_premise(
    table: &Table,
    head: Option<&SnapshotRef>,
    live: &LiveFiles,
    premise: &Premise,
) -> Result<()> {
    let conflict =
        |what: String| bail!(Conflict, "another writer {what}; nothing was committed, and running again is safe");
    check_history(table, head, &premise.start)?;
    if table.version() != premise.version {
        return conflict("changed the format version".into());
    }
    for target in &premise.targets {
        let path = &target.file().path;
        let Some(current) = live.data.get(path) else { return conflict(format!("removed {path}")) };
        // A deletion vector stands for all earlier position deletes, so it must have been made from all of them.
        let is_unseen = |delete: &Entry| {
            delete.file.content == Content::PositionDeletes
                && !target.deletes.iter().any(|seen| seen.file.id() == delete.file.id())
        };
        if premise.version >= FormatVersion::V3 && live.index.of(current).iter().any(|delete| is_unseen(delete)) {
            return conflict(format!("deleted rows of {path}"));
        }
    }
    let Some(predicate) = &premise.no_new_rows else { return Ok(()) };
    let (pruner, stats) = (Pruner::new(table, predicate), Stats::only(predicate.tests().iter().map(|test| test.0)));
    let since = table.ancestors(head).take_while(|snapshot| snapshot.snapshot_id() != premise.start.snapshot_id());
    let adds_rows =
        |snapshot: &&SnapshotRef| matches!(snapshot.summary().operation, Operation::Append | Operation::Overwrite);
    for snapshot in Vec::from_iter(since.filter(adds_rows)) {
        let id = snapshot.snapshot_id();
        for manifest in table.manifests(snapshot).await? {
            if manifest.holds_deletes || manifest.added_snapshot_id != id {
                continue;
            }
            let is_new = |entry: &Entry| entry.status == Status::Added && entry.snapshot_id == id;
            if table.entries(&manifest, &stats).await?.iter().any(|e| is_new(e) && pruner.keeps_file(&e.file)) {
                return conflict(
                    "added rows that may match, which write.delete.isolation-level 'snapshot' would allow".into(),
                );
            }
        }
    }
    Ok(())
}

impl Rewrite {
    /// How `output` will stand in a snapshot with the sequence number `committed_at`.
    pub(super) fn entry_of(&self, output: &DataFile, committed_at: i64) -> Entry {
        Entry {
            status: Status::Added,
            snapshot_id: self.start.snapshot_id(),
            sequence_number: if self.keeps_sequence_number { self.start.sequence_number() } else { committed_at },
            file_sequence_number: Some(committed_at),
            file: output.clone(),
        }
    }
}
