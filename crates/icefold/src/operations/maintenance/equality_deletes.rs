//! `convert_equality_deletes`: finds the rows that equality deletes remove, and deletes those by position instead.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use icefold_base::resources::{Resources, unless_cancelled};
use icefold_base::{ErrorKind, bail};
use icefold_commit::{Change, Kind, MAX_REPLANS, Outcome, ReadSet, check_committable};
use icefold_data::deletes;
use icefold_data::write::DeleteWriter;
use icefold_storage::NewFiles;
use icefold_table::Table;
use icefold_table::manifest::{Content, Entry, FileId, Stats};
use icefold_table::predicate::Predicate;
use icefold_table::scan::{Pruner, ScanTask};
use tokio_util::sync::CancellationToken;

use crate::operations::rows::by_position;
use crate::rewrite::Found;
use crate::session::Extension;
use crate::session::error::Result;

/// What `convert_equality_deletes` did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConvertDeletesResult {
    /// The equality delete files that were replaced.
    pub removed_equality_delete_files_count: u64,
    /// The position delete files or deletion vectors that were written.
    pub added_delete_files_count: u64,
    /// The rows that only the equality deletes had removed.
    pub deleted_rows_count: u64,
    /// The snapshot, if there was anything to convert.
    pub snapshot_id: Option<i64>,
}

/// Converts the equality deletes of the files that may match `predicate`, wherever else they reach.
pub(super) async fn convert(
    table: &Table,
    branch: &str,
    predicate: &Predicate,
    (extension, resources): (&Extension, &Resources),
    cancel: &CancellationToken,
) -> Result<ConvertDeletesResult> {
    let mut replans = 0;
    loop {
        let (table, files) = (table.refresh().await?, NewFiles::new(table.storage()));
        let work = async {
            let written = unless_cancelled(cancel, write(&table, branch, predicate, resources, &files)).await?;
            let Some((kind, result)) = written else { return Ok(ConvertDeletesResult::default()) };
            let Outcome::Committed(committed) =
                icefold_commit::commit(&table, &Change::new(branch, kind), cancel).await?
            else {
                bail!(
                    Conflict,
                    "another writer changed the same files; nothing was committed, and running again is safe"
                )
            };
            extension.committed(&table, &committed);
            Ok(ConvertDeletesResult { snapshot_id: Some(committed.snapshot.snapshot_id()), ..result })
        };
        let outcome: Result<_> = work.await;
        let Err(failure) = outcome else { return outcome };
        if failure.kind() != Some(ErrorKind::CommitUnknown) {
            files.discard().await;
        }
        if failure.kind() != Some(ErrorKind::Conflict) || replans == MAX_REPLANS {
            return Err(failure);
        }
        replans += 1;
    }
}

/// The delete files at the head of `branch` that are wanted.
pub(super) async fn live_deletes(
    table: &Table,
    branch: &str,
    is_wanted: fn(&Entry) -> bool,
) -> Result<HashSet<FileId>> {
    let (Some(head), mut ids) = (table.head(branch)?, HashSet::new()) else { return Ok(HashSet::new()) };
    for manifest in table.manifests(head).await?.iter().filter(|manifest| manifest.holds_deletes) {
        let entries = table.live_entries(manifest, &Stats::none()).await?;
        ids.extend(entries.iter().filter(|entry| is_wanted(entry)).map(|entry| entry.file.id()));
    }
    Ok(ids)
}

fn is_by_key(delete: &Entry) -> bool {
    delete.file.content == Content::EqualityDeletes
}

fn with_deletes(task: &ScanTask, is_kept: impl Fn(&Entry) -> bool) -> Arc<ScanTask> {
    Arc::new(ScanTask { deletes: task.deletes.iter().filter(|own| is_kept(own)).cloned().collect(), ..task.clone() })
}

async fn write(
    table: &Table,
    branch: &str,
    predicate: &Predicate,
    resources: &Resources,
    files: &NewFiles,
) -> Result<Option<(Kind, ConvertDeletesResult)>> {
    check_committable(table)?;
    let Some(start) = table.head(branch)? else { return Ok(None) };
    let mut chosen = live_deletes(table, branch, is_by_key).await?;
    if chosen.is_empty() {
        return Ok(None);
    }
    let (pruner, tested) = (Pruner::new(table, predicate), Vec::from_iter(predicate.tests().iter().map(|test| test.0)));
    let all = table.plan_scan(Some(start), &Predicate::ALWAYS, &tested).await?.tasks;
    let deletes_of = |matches: bool| {
        let tasks = all.iter().filter(|task| pruner.keeps_file(task.file()) == matches);
        HashSet::<_>::from_iter(tasks.flat_map(|task| &task.deletes).map(|delete| delete.file.id()))
    };
    // Those that reach no file at all go too.
    let (wanted, elsewhere) = (deletes_of(true), deletes_of(false));
    chosen.retain(|id| wanted.contains(id) || !elsewhere.contains(id));
    if chosen.is_empty() {
        return Ok(None);
    }

    let is_chosen = |delete: &Entry| chosen.contains(&delete.file.id());
    let reached = Vec::from_iter(all.iter().filter(|task| task.deletes.iter().any(|own| is_chosen(own))));
    reached.iter().try_for_each(|task| task.check_readable())?;
    let writer = DeleteWriter::new(table, None)?;
    let by_key = Vec::from_iter(reached.iter().map(|task| with_deletes(task, is_chosen)));
    let by_key = deletes::find(table, &by_key, &Predicate::ALWAYS, resources).await?;
    let hit = reached.iter().filter(|task| by_key.of(&task.file().path).is_some());
    let mut tasks = Vec::from_iter(hit.map(|task| with_deletes(task, |delete| !is_by_key(delete))));
    let already = deletes::find(table, &tasks, &Predicate::ALWAYS, resources).await?;
    let newly = |task: &Arc<ScanTask>| {
        let path = &task.file().path;
        let rows = &*by_key.of(path)? - &*already.of(path).unwrap_or_default();
        (!rows.is_empty()).then(|| (path.clone(), rows))
    };
    let rows = HashMap::from_iter(tasks.iter().filter_map(newly));
    drop((by_key, already));
    tasks.retain(|task| rows.contains_key(&task.file().path));

    let (found, read_set) =
        (Found { rows, tasks, predicate: Predicate::ALWAYS }, ReadSet::new(Some(start), table.version()));
    let mut change = by_position::write(table, read_set, &found, &writer, files, resources).await?;
    let result = ConvertDeletesResult {
        removed_equality_delete_files_count: chosen.len() as u64,
        added_delete_files_count: change.added.len() as u64,
        deleted_rows_count: found.rows.values().map(|rows| rows.len()).sum(),
        snapshot_id: None,
    };
    let searched = reached.iter().map(|task| task.file().path.clone()).collect();
    change.superseded.extend(chosen);
    Ok(Some((Kind::ConvertDeletes { change, searched }, result)))
}
