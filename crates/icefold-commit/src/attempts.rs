//! Commits a change: builds its snapshot on the branch's head, and again whenever another writer is faster.

use std::time::Instant;

use iceberg::spec::SnapshotRef;
use icefold_base::{ErrorKind, Result, bail, error};
use icefold_table::Table;
use icefold_table::folders::is_relative;
use tokio_util::sync::CancellationToken;

use crate::retry::Backoff;
use crate::send::send;
use crate::snapshot::{Attempt, Built, SnapshotBuilder};
use crate::{Change, Committed, Landing, Outcome, statistics};

/// How often work that another writer has outdated is done again, before it is given up.
pub const MAX_REPLANS: usize = 3;

/// Refuses a table that no commit could be made to, so that no work is wasted on it.
pub fn check_committable(table: &Table) -> Result<()> {
    table.catalog().check_takes_commits()?;
    table.check_not_encrypted()?;
    Backoff::for_commit(table)?;
    Backoff::for_status_check(table)?;
    let properties = table.properties();
    properties.manifest_codec()?;
    properties.metadata_is_zipped()?;
    properties.manifest_size()?;
    properties.manifests_to_merge()?;
    properties.flag("write.metadata.delete-after-commit.enabled", false)?;
    table.check_folder("write.metadata.path")?;
    if properties.get("write.metadata.path").is_some_and(is_relative) && table.catalog().reads_metadata() {
        bail!(Invalid, "the table property write.metadata.path is relative, and the catalog's server needs a URL");
    }
    table.storage().check_reachable(&table.metadata_path("x"))?;
    let rebuilt = table.metadata_file().check_updatable(table.metadata_location());
    rebuilt.map_err(|cause| error!(Unsupported, "the metadata of table {} cannot be updated: {cause}", table.name()))
}

/// Commits `change`, whose files must have been synced.
///
/// After an error of any kind but [`ErrorKind::CommitUnknown`], the change certainly did not land and its files
/// may be deleted. Cancelling takes effect between attempts.
pub async fn commit(table: &Table, change: &Change, cancel: &CancellationToken) -> Result<Outcome> {
    let mut builder = SnapshotBuilder::new(table, change);
    let base = if let Landing::Replacement(own) = &change.landing { &own.base } else { table };
    let outcome = try_until_settled(base, change, &mut builder, cancel).await;
    match &outcome {
        Ok(Outcome::Committed(_)) => builder.discard_unused().await,
        Err(error) if error.kind() == ErrorKind::CommitUnknown => {}
        _ => builder.discard_all().await,
    }
    outcome
}

async fn try_until_settled(
    table: &Table,
    change: &Change,
    builder: &mut SnapshotBuilder<'_>,
    cancel: &CancellationToken,
) -> Result<Outcome> {
    let (started, mut backoff) = (Instant::now(), Backoff::for_commit(table)?);
    let mut table = table.refresh().await?;
    loop {
        let Attempt { snapshot, commit, dead_deletes, deletes_carried } = match builder.build(&table, cancel).await? {
            Built::Attempt(attempt) => *attempt,
            Built::Settled(outcome) => return Ok(outcome),
            Built::Stale => {
                table = table.refresh().await?;
                continue;
            }
        };
        let has_landed = |table: &Table| table.metadata().snapshot_by_id(snapshot.snapshot_id()).is_some();
        if cancel.is_cancelled() {
            commit.files.discard().await;
            bail!(Cancelled, "the statement was cancelled");
        }
        let Some(newer) = send(&table, &commit, has_landed).await? else {
            let (attempts, duration) = (backoff.attempts(), started.elapsed());
            let note = renew_partition_statistics(&table, change, &snapshot, cancel).await.err();
            let note = note.map(|cause| format!("the commit landed, and has no partition statistics: {cause}"));
            return Ok(Outcome::Committed(Committed {
                snapshot,
                dead_deletes,
                deletes_carried,
                note,
                attempts,
                duration,
            }));
        };
        backoff.wait(&newer, cancel).await?;
        table = newer.refresh().await?;
    }
}

/// It takes reading every manifest, and so comes after the commit, where no other writer can make it start again.
async fn renew_partition_statistics(
    before: &Table,
    change: &Change,
    snapshot: &SnapshotRef,
    cancel: &CancellationToken,
) -> Result<()> {
    let earlier = snapshot.parent_snapshot_id().and_then(|id| before.metadata().partition_statistics_for_snapshot(id));
    if earlier.is_some() && change.keeps_rows() {
        statistics::compute_for_partitions(&before.refresh().await?, snapshot, cancel).await?;
    }
    Ok(())
}
