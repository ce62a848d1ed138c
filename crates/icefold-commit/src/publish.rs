//! Brings the changes of a snapshot that is not on main to main.

use iceberg::spec::{MAIN_BRANCH, Operation, SnapshotRef};
use icefold_base::{ErrorKind, Result, bail, error};
use icefold_table::manifest::{Content, DataFile, Stats, Status};
use icefold_table::predicate::Predicate;
use icefold_table::{Table, TableVersion};
use tokio_util::sync::CancellationToken;

use crate::attempts::{check_committable, commit};
use crate::landing::{WAP_ID, check_unpublished};
use crate::update::update_with;
use crate::{Change, Kind, Landing, Outcome, Overwrite, OwnScan};

/// A snapshot whose changes main now has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// The one that had them.
    pub source_snapshot_id: i64,
    /// Main's head afterwards. It is the same if main had not moved.
    pub current_snapshot_id: Option<i64>,
}

/// The one snapshot that was staged under `wap_id`.
pub fn staged_as(table: &TableVersion, wap_id: &str) -> Result<i64> {
    let is_of_audit =
        |own: &&SnapshotRef| own.summary().additional_properties.get(WAP_ID).is_some_and(|id| id == wap_id);
    let mut staged = Vec::from_iter(table.metadata().snapshots().filter(is_of_audit));
    staged.sort_by_key(|own| own.timestamp_ms());
    match &staged[..] {
        [only] => Ok(only.snapshot_id()),
        [] => bail!(NotFound, "table {} has no snapshot that was staged as '{wap_id}'", table.name()),
        many => {
            let ids = Vec::from_iter(many.iter().map(|own| own.snapshot_id().to_string())).join(", ");
            bail!(
                Invalid,
                "the snapshots {ids} were all staged as '{wap_id}', and none has the others' changes; publish one with \
                 cherrypick_snapshot, or use spark.wap.branch for an audit of several writes"
            )
        }
    }
}

/// Moves main to the snapshot if that follows its head, and else makes the same changes there again.
pub async fn cherry_pick(table: &Table, snapshot_id: i64, cancel: &CancellationToken) -> Result<Published> {
    check_committable(table)?;
    let left_behind = update_with(table, |table| {
        let source = table.snapshot(snapshot_id)?;
        check_unpublished(table, source)?;
        let head = table.head(MAIN_BRANCH)?.map(|head| head.snapshot_id());
        Ok(match source.parent_snapshot_id() == head {
            true => (table.pointing(MAIN_BRANCH, snapshot_id), None),
            false => (Vec::new(), Some((table.clone(), source.clone()))),
        })
    });
    let published = |current_snapshot_id| Ok(Published { source_snapshot_id: snapshot_id, current_snapshot_id });
    let Some((table, source)) = left_behind.await? else { return published(Some(snapshot_id)) };
    let has_changed = |why: &str| {
        error!(Invalid, "table {} has changed since snapshot {snapshot_id} was made, {why}; write again", table.name())
    };
    let replaces_partitions =
        source.summary().additional_properties.get("replace-partitions").is_some_and(|own| own == "true");
    let kind = match source.summary().operation {
        Operation::Append => Kind::Append(added_files(&table, &source).await?),
        Operation::Overwrite if replaces_partitions => {
            let parent = source.parent_snapshot_id().map(|id| table.snapshot(id).cloned()).transpose()?;
            // Whatever has happened to its partitions since would be undone.
            let (schema_id, predicate) = (table.schema().schema_id(), Predicate::NEVER);
            let own_scans = vec![OwnScan { head: parent, schema_id, predicate, tasks: Vec::new() }];
            Kind::Overwrite { files: added_files(&table, &source).await?, replaced: Overwrite::Partitions, own_scans }
        }
        _ => return Err(has_changed("and only an append or a dynamic overwrite can be made again")),
    };
    let change = Change { landing: Landing::Picked(source), ..Change::new(MAIN_BRANCH, kind) };
    match commit(&table, &change, cancel).await {
        Ok(Outcome::Committed(committed)) => published(Some(committed.snapshot.snapshot_id())),
        Ok(_) => published(table.metadata().current_snapshot_id()),
        Err(cause) if cause.kind() == ErrorKind::Conflict && replaces_partitions => {
            Err(has_changed("in the partitions that it overwrites"))
        }
        Err(cause) => Err(cause),
    }
}

async fn added_files(table: &TableVersion, snapshot: &SnapshotRef) -> Result<Vec<DataFile>> {
    let (id, mut files) = (snapshot.snapshot_id(), Vec::new());
    for manifest in table.manifests(snapshot).await?.iter().filter(|own| own.added_snapshot_id == id) {
        let entries = table.entries(manifest, &Stats::All).await?.into_iter();
        let added = entries.filter(|entry| entry.status == Status::Added && entry.snapshot_id == id);
        files.extend(added.map(|entry| DataFile { first_row_id: None, ..entry.file }));
    }
    if files.iter().any(|file| file.content != Content::Data) {
        bail!(Unsupported, "snapshot {id} adds delete files, and so cannot be made again on another snapshot");
    }
    Ok(files)
}
