//! Deletes files that a table no longer needs.
//!
//! Each clean-up first collects candidates, and then strikes out whatever any table is seen to reach. All reading is
//! done before the first deletion, so an error leaves every file in place.

mod candidates;
mod expire;
mod field_ids;
mod neighbours;
mod orphans;
mod reach;
mod retention;
mod unreadable;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use expire::{ExpireResult, expire_snapshots, snapshots_past_retention};
use icefold_base::plural::agreeing;
use icefold_base::settings::Work;
use icefold_base::{Result, bail};
use icefold_table::{Table, TableName};
pub use orphans::{OrphanOptions, PrefixMismatch, remove_orphan_files};
pub use retention::ExpireOptions;
pub(crate) use retention::min_snapshots_to_keep;

use self::candidates::Candidates;
use self::reach::Walk;

const DELETES_IMPORTED: &str = "icefold.delete-imported-files";
const CATALOG_FORBIDS: &str = "the catalog or table sets s3.delete-enabled to false";
const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;

/// Refuses a table whose files may belong to others.
fn check_gc_enabled(table: &Table) -> Result<()> {
    if !table.properties().flag("gc.enabled", true)? {
        bail!(
            Invalid,
            "table {} has gc.enabled set to false, so its files may belong to others, and none is deleted",
            table.name()
        );
    }
    Ok(())
}

/// Refuses properties that would stop every clean-up.
pub fn check_retention(table: &Table) -> Result<()> {
    table.properties().flag("gc.enabled", true)?;
    table.properties().flag(DELETES_IMPORTED, false)?;
    retention::decide(table, &ExpireOptions::default(), 0).map(drop)
}

/// The live files, manifests and manifest lists of all snapshots, and the statistics and metadata files.
pub async fn reachable_files(table: &Table) -> Result<BTreeSet<Arc<str>>> {
    let mut files = BTreeSet::new();
    Walk::default().everything(table, |location| files.extend([location.into()])).await?;
    Ok(files)
}

/// Whether the catalog lets its clients delete the table's files. It is an error if it asks for that to be done
/// in a way that is not supported.
pub fn may_delete_files(table: &Table) -> Result<bool> {
    table.storage().check(table.metadata().location(), Work::Delete)?;
    let allows = table.properties().flag("s3.delete-enabled", true)?;
    table.folders().iter().try_fold(allows, |so_far, folder| Ok(so_far && table.storage().may_delete(folder)?))
}

/// How a note on spared files begins.
fn files_stay(count: usize) -> String {
    format!("{count} {}", agreeing(count, "file stays", "files stay"))
}

/// The note on the files that were spared for another table, if there are any.
fn spared_for(other: &TableName, count: usize) -> Option<String> {
    (count > 0).then(|| format!("{}, since table {other} has {}", files_stay(count), agreeing(count, "it", "them")))
}

/// Takes out of `files` those that are not this table's to delete, and returns notes that say so.
pub(super) async fn spare_files_of_others<T: Send>(table: &Table, files: &mut Candidates<T>) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let deletes_imported = table.properties().flag(DELETES_IMPORTED, false)?;
    if !deletes_imported {
        let outside = files.spare_outside(&table.folders());
        notes.extend(outside.iter().min().map(|first| {
            format!(
                "{}, {} {first}, since a file outside the table's folders may be another's; \
                 with the table property {DELETES_IMPORTED} such files would be deleted",
                files_stay(outside.len()),
                agreeing(outside.len(), "namely", "such as")
            )
        }));
    }
    if files.files.is_empty() {
        return Ok(notes);
    }
    // Any table may have written a file that this one has imported. Otherwise only those can have its files that have
    // imported some, those that can read them as they are, and this one under another name, as registering makes.
    let (has_imported, uuid) = (deletes_imported || neighbours::borrows(table), table.metadata().uuid());
    let own = table.clone();
    let may_share = move |other: &Table| {
        has_imported
            || other.metadata().uuid() == uuid
            || neighbours::borrows(other)
            || field_ids::agree(own.metadata(), other.metadata())
    };
    let (sharers, unreadable) = neighbours::in_catalog(table, may_share).await?;
    for other in unreadable {
        let before = files.files.len();
        notes.extend(other.files(table, &table.folders(), |location| files.spare(location)).await?);
        let spared = before - files.files.len();
        notes.extend(spared_for(&other.name, spared));
    }
    for other in sharers {
        if files.files.is_empty() {
            break;
        }
        let (before, spare) = (files.files.len(), |location: &str| files.spare(location));
        let doubt = |cause| unreadable::doubt(&format!("table {}", other.name()), cause);
        if other.metadata().uuid() == uuid {
            Walk::default().everything(&other, spare).await.map_err(doubt)?;
        } else if neighbours::borrows(&other) {
            Walk::of_neighbour(&other, spare).await.map_err(doubt)?;
        } else if let Err(cause) = Walk::of_neighbour(&other, spare).await {
            notes.push(unreadable::stop_unless_ignored(table, other.name(), cause)?);
        }
        let spared = before - files.files.len();
        notes.extend(spared_for(other.name(), spared));
    }
    Ok(notes)
}

/// Drops the table, and deletes the files that are its alone. Returns notes on those that stay.
pub async fn purge(table: &Table) -> Result<Vec<String>> {
    check_gc_enabled(table)?;
    let (mut files, may_delete) = (Candidates::default(), may_delete_files(table)?);
    Walk::default().everything(table, |location| files.insert(location.into(), ())).await?;
    let notes = spare_files_of_others(table, &mut files).await?;
    if !may_delete {
        let refusal = format!("table {} was not dropped, since {CATALOG_FORBIDS}", table.name());
        if let Some(note) = notes.first() {
            bail!(Denied, "{refusal}, and its own purge would not know that {note}; drop it without PURGE");
        }
        table.catalog().purge_table(table.name()).await.map_err(|cause| cause.context(refusal))?;
        return Ok(vec![format!("the catalog was asked to delete the files, since {CATALOG_FORBIDS}")]);
    }
    // The files go only once no catalog entry leads to them.
    if table.catalog().drop_table(table.name()).await? {
        let deleted = table.storage().delete_with_checksums(files.locations(), None).await;
        deleted.map_err(|cause| cause.context("the table was dropped, but some of its files remain"))?;
    }
    Ok(notes)
}
