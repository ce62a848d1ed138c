//! Whether a change still holds at the branch's head.

use std::collections::HashSet;
use std::sync::Arc;

use iceberg::spec::{FormatVersion, NestedFieldRef, Operation, SnapshotRef};
use icefold_base::{Result, bail};
use icefold_storage::canonical::Keys;
use icefold_table::TableVersion;
use icefold_table::manifest::{Content, DataFile, Entry, FileId, Stats, Status};
use icefold_table::scan::{Pruner, is_global};

use crate::live_files::{Cache, LiveFiles};
use crate::{Change, Kind, Outdated, PropertyChange, ReadSet, Rewrite};

/// Fails if the branch no longer descends from where the rewrite started. Nobody who rolls a table back wants it
/// rewritten behind their back, so this is final.
fn check_history(table: &TableVersion, head: Option<&SnapshotRef>, start: &SnapshotRef) -> Result<()> {
    // A v1 table has no deletes to miss, so it is enough that the inputs are there.
    if table.version() == FormatVersion::V1 { Ok(()) } else { check_line(table, head, start) }
}

fn check_line(table: &TableVersion, head: Option<&SnapshotRef>, start: &SnapshotRef) -> Result<()> {
    let start = start.snapshot_id();
    if !table.ancestors(head).any(|s| s.snapshot_id() == start || s.parent_snapshot_id() == Some(start)) {
        bail!(
            Conflict,
            "table {} was rolled back, or its history expired, since snapshot {start}; nothing was committed, and running again is safe",
            table.name()
        );
    }
    Ok(())
}

/// Fails if `change` cannot be made on `head`. Gives those of its rewrites that no longer hold.
pub(super) async fn check(
    table: &TableVersion,
    head: Option<&SnapshotRef>,
    live: &LiveFiles,
    cache: &mut Cache,
    change: &Change,
) -> Result<Vec<Outdated>> {
    match &change.kind {
        Kind::Import { files, properties, refuses_duplicates } => {
            let is_changed = |own: &&PropertyChange| table.properties().get(&own.key) != own.before.as_deref();
            if let Some(PropertyChange { key, .. }) = properties.iter().find(is_changed) {
                bail!(
                    Conflict,
                    "another writer changed the property {key}; nothing was committed, and running again is safe"
                );
            }
            if *refuses_duplicates {
                check_not_imported(table, head, live, files).await?;
            }
        }
        Kind::Upsert { bookmark: Some(bookmark), .. } => bookmark.check(table)?,
        Kind::ConvertDeletes { change, searched } => check_conversion(live, &change.superseded, searched)?,
        _ => {}
    }
    if let Some(read_set) = change.read_set() {
        check_read_set(table, head, live, cache, read_set).await?;
    }
    let mut outdated = Vec::new();
    for (place, rewrite) in change.rewrites().iter().enumerate() {
        check_history(table, head, &rewrite.start)?;
        outdated.extend(find_conflict(table, live, cache, rewrite).await?.map(|reason| Outdated { place, reason }));
    }
    let is_gone = |id: &&FileId| !live.deletes.contains_key(id) && !live.data.contains_key(&id.0);
    if let Some((path, _)) = change.removed().iter().find(is_gone).filter(|_| outdated.is_empty()) {
        bail!(Conflict, "another writer removed {path}; nothing was committed, and running again is safe");
    }
    Ok(outdated)
}

/// Fails if an equality delete among `removed` reaches a file that was not `searched`, such as a rewrite's output.
fn check_conversion(live: &LiveFiles, removed: &[FileId], searched: &HashSet<Arc<str>>) -> Result<()> {
    let removed = HashSet::<_>::from_iter(removed);
    let is_converted =
        |delete: &Arc<Entry>| delete.file.content == Content::EqualityDeletes && removed.contains(&delete.file.id());
    let mut others = live.data.values().filter(|entry| !searched.contains(&entry.file.path));
    if others.any(|entry| live.index.of(entry).iter().any(is_converted)) {
        bail!(Conflict, "another writer rewrote files meanwhile; nothing was committed, and running again is safe");
    }
    Ok(())
}

/// Fails if the new rows of `change`, which were made for the columns of `planned`, do not belong in `table`.
pub(super) fn check_columns(planned: &TableVersion, table: &TableVersion, change: &Change) -> Result<()> {
    let branch = &change.branch;
    let is_new_line = |start: &SnapshotRef| check_line(table, table.head(branch).ok().flatten(), start).is_err();
    let is_lacking = |field: &NestedFieldRef| {
        field.required
            && field.initial_default.is_none()
            && planned.schema().field_by_id(field.id).is_none_or(|own| !own.required)
    };
    if planned.schema().schema_id() == table.schema().schema_id() || change.keeps_rows() {
        return Ok(());
    }
    let is_replaced =
        planned.head(branch).ok().flatten().is_some_and(is_new_line) || table.fields().iter().any(is_lacking);
    if is_replaced || change.read_set().is_some_and(|read_set| read_set.copies_rows) {
        bail!(Conflict, "another writer changed the columns; nothing was committed, and running again is safe");
    }
    Ok(())
}

/// Fails if the table has any of `files`, or has their rows in other files since a rewrite.
async fn check_not_imported(
    table: &TableVersion,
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
async fn rewritten_files(table: &TableVersion, head: Option<&SnapshotRef>) -> Result<Vec<Arc<str>>> {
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
async fn find_conflict(
    table: &TableVersion,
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
        // So were the updated rows of a file that has no others, and whose rewrite takes a new sequence number.
        let has_new_rows = !rewrite.outputs.is_empty() || !rewrite.keeps_sequence_number;
        if current.file.first_row_id != input.file().first_row_id && has_new_rows {
            return Ok(Some(format!("another writer gave ids to the rows of {path}")));
        }
        let (deletes, carries) = (live.index.of(current), rewrite.moves.is_some());
        let is_vector = |delete: &&Arc<Entry>| delete.file.is_deletion_vector();
        // A new vector has all positions of the one that it replaces.
        let is_followed = carries && deletes.iter().any(|delete| is_vector(&delete));
        if input.deletes.iter().filter(is_vector).any(|own| !live.deletes.contains_key(&own.file.id())) && !is_followed
        {
            return Ok(Some(format!("another writer replaced the deletion vector of {path}")));
        }
        for delete in deletes.into_iter().filter(|delete| delete.sequence_number > start) {
            let is_missed = match delete.file.content {
                Content::EqualityDeletes => {
                    let moves = || rewrite.outputs.iter().any(|output| output.partition != current.file.partition);
                    !rewrite.keeps_sequence_number || (!is_global(table, &delete.file) && moves())
                }
                _ => !carries && cache.targets(table, &delete).await?.contains(path),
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

/// Fails if another writer has changed what a change of rows was worked out from.
async fn check_read_set(
    table: &TableVersion,
    head: Option<&SnapshotRef>,
    live: &LiveFiles,
    cache: &mut Cache,
    read_set: &ReadSet,
) -> Result<()> {
    let conflict =
        |what: String| bail!(Conflict, "another writer {what}; nothing was committed, and running again is safe");
    read_set.start.iter().try_for_each(|start| check_history(table, head, start))?;
    if table.version() != read_set.version {
        return conflict("changed the format version".into());
    }
    for target in &read_set.targets {
        let path = &target.file().path;
        let Some(current) = live.data.get(path) else { return conflict(format!("removed {path}")) };
        // A deletion vector stands for all earlier position deletes, so it must have been made from all of them.
        let is_unseen = |delete: &Entry| {
            delete.file.content == Content::PositionDeletes
                && !target.deletes.iter().any(|seen| seen.file.id() == delete.file.id())
        };
        if read_set.version >= FormatVersion::V3 && live.index.of(current).iter().any(|delete| is_unseen(delete)) {
            return conflict(format!("deleted rows of {path}"));
        }
        if !read_set.copies_rows {
            continue;
        }
        if current.file.first_row_id != target.file().first_row_id {
            return conflict(format!("gave ids to the rows of {path}"));
        }
        let start = read_set.start.as_ref().map_or(0, |start| start.sequence_number());
        for delete in live.index.of(current).into_iter().filter(|delete| delete.sequence_number > start) {
            if delete.file.content == Content::EqualityDeletes || cache.targets(table, &delete).await?.contains(path) {
                return conflict(format!("deleted rows of {path}"));
            }
        }
    }
    let Some((predicate, verb)) = &read_set.no_new_rows else { return Ok(()) };
    let (pruner, stats) = (Pruner::new(table, predicate), Stats::only(predicate.tests().iter().map(|test| test.0)));
    let start = read_set.start.as_ref().map(|start| start.snapshot_id());
    let since = table.ancestors(head).take_while(|snapshot| Some(snapshot.snapshot_id()) != start);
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
                let property = verb.property("isolation-level");
                return conflict(format!("added rows that may match, which {property} 'snapshot' would allow"));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use icefold_table::scan::{DeleteIndex, ScanTask};

    use super::*;
    use crate::fixtures::{entry, file, table, with_snapshot};

    /// Why a rewrite of the file `a`, begun at snapshot 1, no longer holds once the head has `files`.
    fn conflict(files: &[Arc<Entry>], keeps_sequence_number: bool) -> Option<String> {
        let table = with_snapshot(&with_snapshot(&table(&[]), 1, &[]), 2, &[]);
        let (data, deletes): (Vec<_>, Vec<_>) =
            files.iter().cloned().partition(|own| own.file.content == Content::Data);
        let live = LiveFiles {
            by_manifest: Default::default(),
            data: data.into_iter().map(|own| (own.file.path.clone(), own)).collect(),
            deletes: deletes.iter().map(|own| (own.file.id(), own.clone())).collect(),
            index: DeleteIndex::new(&table, deletes).unwrap(),
        };
        let inputs = vec![Arc::new(ScanTask { entry: entry(file("a"), 1), deletes: Vec::new(), manifest: "".into() })];
        let start = table.snapshot(1).unwrap().clone();
        let rewrite = Rewrite { start, inputs, outputs: vec![file("new")], keeps_sequence_number, moves: None };
        futures::executor::block_on(find_conflict(&table, &live, &mut Cache::default(), &rewrite)).unwrap()
    }

    #[test]
    fn a_rewrite_needs_its_very_inputs() {
        assert_eq!(conflict(&[entry(file("a"), 1), entry(file("b"), 2)], true), None);
        assert_eq!(conflict(&[entry(file("b"), 2)], true).unwrap(), "another writer removed a");
        assert_eq!(conflict(&[entry(file("a"), 2)], true).unwrap(), "another writer removed a");
    }

    #[test]
    fn a_new_position_delete_outdates_only_the_rewrite_of_its_file() {
        let delete = |target: &str| {
            let referenced_data_file = Some(target.into());
            entry(DataFile { content: Content::PositionDeletes, referenced_data_file, ..file("d") }, 2)
        };
        assert_eq!(conflict(&[entry(file("a"), 1), delete("a")], true).unwrap(), "another writer deleted rows of a");
        assert_eq!(conflict(&[entry(file("a"), 1), delete("b")], true), None);
    }

    #[test]
    fn a_new_equality_delete_still_reaches_outputs_that_keep_their_sequence_number() {
        let delete = entry(DataFile { content: Content::EqualityDeletes, equality_ids: vec![1], ..file("d") }, 2);
        assert_eq!(conflict(&[entry(file("a"), 1), delete.clone()], true), None);
        assert!(conflict(&[entry(file("a"), 1), delete], false).is_some());
    }

    #[test]
    fn a_rollback_past_the_start_is_final() {
        let table = with_snapshot(&with_snapshot(&table(&[]), 1, &[]), 2, &[]);
        let [first, second] = [1, 2].map(|id| table.snapshot(id).unwrap());
        assert!(check_history(&table, Some(second), first).is_ok());
        assert!(check_history(&table, Some(first), second).unwrap_err().to_string().contains("rolled back"));
    }
}
