//! How far some source has been applied to a table, committed together with the rows.
//!
//! It is kept twice. Each snapshot's summary has it, so that it goes back with a rollback. A table property has the
//! latest, after the commit's sequence number, so that it outlasts expiry. A second property, the witness, names a
//! snapshot at which the first was known to hold, since another engine may roll back and then expire the evidence.

use std::collections::{BTreeSet, HashMap};

use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, SnapshotRef};
use icefold_base::{Result, bail, error};
use icefold_table::manifest::Stats;
use icefold_table::{Table, TableVersion};

const WITNESS_PREFIX: &str = "icefold.changes-witness.";

/// Whether main still has the commit that a bookmark came with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Proof {
    /// It does, or there is no bookmark.
    Holds,
    /// It was rolled back.
    Undone,
    /// Nothing is left that shows it.
    Lost,
}

/// A position on main.
struct Found<'a> {
    /// Of the commit that reached it.
    sequence_number: i64,
    position: &'a str,
    /// Whether the metadata file by itself shows that the commit is still in main's past.
    is_proven: bool,
}

fn witness_key(key: &str) -> String {
    key.replacen(Bookmark::PREFIX, WITNESS_PREFIX, 1)
}

/// The step from one position in a source to the next.
#[derive(Debug, Clone)]
pub struct Bookmark {
    /// The name of the summary's entry and of the property.
    pub key: String,
    /// What the table must still say.
    pub before: Option<String>,
    /// What it says afterwards.
    pub after: String,
}

impl Bookmark {
    /// What every key begins with.
    pub const PREFIX: &str = "icefold.changes.";

    /// Fails with a conflict unless `table` still says what it said before.
    pub fn check(&self, table: &TableVersion) -> Result<()> {
        if position(table, &self.key)? != self.before.as_deref() {
            bail!(
                Conflict,
                "another run applied these changes first, or the table was rolled back; running again is safe"
            );
        }
        Ok(())
    }

    pub(super) fn properties(&self, sequence_number: i64, snapshot_id: i64) -> [(String, String); 2] {
        let witness = (witness_key(&self.key), format!("{sequence_number} {snapshot_id}"));
        [(self.key.clone(), format!("{sequence_number} {}", self.after)), witness]
    }
}

/// `updates`, and if they move main or expire snapshots, those that bring each bookmark's property in line with main.
///
/// Once its snapshots have expired, nothing else tells that the property's position was rolled back.
pub(crate) fn with_bookmarks(table: &Table, mut updates: Vec<TableUpdate>) -> Result<Vec<TableUpdate>> {
    let moves = |update: &&TableUpdate| matches!(update, TableUpdate::SetSnapshotRef { ref_name, .. } if ref_name == MAIN_BRANCH);
    let expires = |update: &TableUpdate| matches!(update, TableUpdate::RemoveSnapshots { .. });
    let moves = Vec::from_iter(updates.iter().filter(moves).cloned());
    if moves.is_empty() && !updates.iter().any(expires) {
        return Ok(updates);
    }
    let keys = keys(table);
    let moved = if moves.is_empty() || keys.is_empty() { table.clone() } else { table.preview(&moves)? };
    let oldest = |table: &Table| Ok::<_, icefold_base::Error>(oldest_on_main(table)?.map(|own| own.snapshot_id()));
    let has_same_past = oldest(table)? == oldest(&moved)?;
    for key in keys {
        let was_proven = has_same_past && find_bookmark(table, key).ok().flatten().is_some_and(|own| own.is_proven);
        let (position, witness) = match (find_bookmark(&moved, key), moved.head(MAIN_BRANCH)?) {
            (Ok(Some(Found { sequence_number, position, is_proven })), Some(head)) => (
                Some(format!("{sequence_number} {position}")),
                (is_proven || was_proven).then(|| format!("{sequence_number} {}", head.snapshot_id())),
            ),
            (Ok(_), _) => (None, None),
            // Later than any snapshot, so that it stays an error.
            (Err(_), _) => (Some(format!("{} unknown", i64::MAX)), None),
        };
        for (key, wanted) in [(key.clone(), position), (witness_key(key), witness)] {
            match wanted {
                wanted if wanted.as_deref() == table.properties().get(&key) => {}
                Some(value) => updates.push(TableUpdate::SetProperties { updates: [(key, value)].into() }),
                None => updates.push(TableUpdate::RemoveProperties { removals: vec![key] }),
            }
        }
    }
    Ok(updates)
}

/// The names of all sources that the table has, or has had, a position in.
pub fn keys(table: &TableVersion) -> BTreeSet<&String> {
    let in_summaries = table.metadata().snapshots().flat_map(|own| own.summary().additional_properties.keys());
    table.metadata().properties().keys().chain(in_summaries).filter(|key| key.starts_with(Bookmark::PREFIX)).collect()
}

/// The position that main has reached in the source called `key`, unless [`prove`] says otherwise.
pub fn position<'a>(table: &'a TableVersion, key: &str) -> Result<Option<&'a str>> {
    Ok(find_bookmark(table, key)?.map(|found| found.position))
}

fn oldest_on_main(table: &TableVersion) -> Result<Option<&SnapshotRef>> {
    Ok(table.ancestors(table.head(MAIN_BRANCH)?).last())
}

fn find_bookmark<'a>(table: &'a TableVersion, key: &str) -> Result<Option<Found<'a>>> {
    let line = Vec::from_iter(table.ancestors(table.head(MAIN_BRANCH)?));
    for snapshot in &line {
        if let Some(position) = snapshot.summary().additional_properties.get(key) {
            return Ok(Some(Found { sequence_number: snapshot.sequence_number(), position, is_proven: true }));
        }
    }
    // PyIceberg's expiry leaves the oldest snapshot without a parent, so that alone does not make it the first.
    let has_a_past = |oldest: &&&SnapshotRef| oldest.parent_snapshot_id().is_some() || oldest.sequence_number() > 1;
    let (Some(oldest), Some(latest)) = (line.last().filter(has_a_past), table.properties().get(key)) else {
        return Ok(None);
    };
    let start_over = format!("to apply its source from the start, UNSET TBLPROPERTIES ('{key}')");
    let parsed = latest.split_once(' ').and_then(|(number, position)| Some((number.parse::<i64>().ok()?, position)));
    let (sequence_number, position) =
        parsed.ok_or_else(|| error!(Invalid, "the property {key} is damaged; {start_over}"))?;
    if sequence_number >= oldest.sequence_number() {
        let name = table.name();
        bail!(Invalid, "table {name} was rolled back to a position in its changes that has expired; {start_over}");
    }
    let witness = table.properties().get(&witness_key(key));
    let mut past = line.iter().map(|own| own.snapshot_id()).chain(oldest.parent_snapshot_id());
    let is_proven = past.any(|id| witness == Some(&format!("{sequence_number} {id}")));
    Ok(Some(Found { sequence_number, position, is_proven }))
}

/// Finds out whether main still has the commit of the bookmark `key`, from earlier metadata and the manifests.
pub async fn prove(table: &Table, key: &str) -> Result<Proof> {
    let (Some(Found { sequence_number, is_proven: false, .. }), Some(oldest)) =
        (find_bookmark(table, key)?, oldest_on_main(table)?)
    else {
        return Ok(Proof::Holds);
    };
    // Sequence numbers are the table's, so a number on main is from that very commit, or a rewrite just after it.
    for manifest in table.manifests(oldest).await?.iter().filter(|own| own.min_sequence_number <= sequence_number) {
        let numbers = table.entries(manifest, &Stats::none()).await?.into_iter().map(|entry| entry.sequence_number);
        if numbers.chain([manifest.sequence_number]).any(|number| number == sequence_number) {
            return Ok(Proof::Holds);
        }
    }
    let (mut snapshots, mut reached) = (HashMap::<i64, SnapshotRef>::new(), oldest.snapshot_id());
    for logged in table.metadata().metadata_log().iter().rev() {
        let earlier = Table::from_file(table.catalog(), table.storage(), table.name(), &logged.metadata_file).await;
        let Ok(earlier) = earlier else { continue };
        // The older file goes first, since it may still have a parent that an expiry took away.
        snapshots.extend(earlier.metadata().snapshots().map(|own| (own.snapshot_id(), own.clone())));
        while let Some(parent_id) = snapshots.get(&reached).and_then(|own| own.parent_snapshot_id()) {
            if table.properties().get(&witness_key(key)) == Some(&format!("{sequence_number} {parent_id}")) {
                return Ok(Proof::Holds);
            }
            let Some(parent) = snapshots.get(&parent_id) else { break };
            match parent.sequence_number() {
                number if number == sequence_number => return Ok(Proof::Holds),
                number if number < sequence_number => return Ok(Proof::Undone),
                number if number >= snapshots[&reached].sequence_number() => return Ok(Proof::Lost),
                _ => reached = parent.snapshot_id(),
            }
        }
    }
    Ok(Proof::Lost)
}
