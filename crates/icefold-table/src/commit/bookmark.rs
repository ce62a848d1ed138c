//! How far some source has been applied to a table, committed together with the rows.
//!
//! It is kept twice. Each snapshot's summary has it, so that it goes back with a rollback. A table property has the
//! latest, after the commit's sequence number, so that it outlasts expiry.

use std::collections::BTreeSet;

use iceberg::TableUpdate;
use iceberg::spec::MAIN_BRANCH;

use crate::{Result, Table, bail, error};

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

    pub(super) fn check(&self, table: &Table) -> Result<()> {
        if table.bookmark(&self.key)? != self.before.as_deref() {
            bail!(
                Conflict,
                "another run applied these changes first, or the table was rolled back; running again is safe"
            );
        }
        Ok(())
    }

    pub(super) fn property(&self, sequence_number: i64) -> (String, String) {
        (self.key.clone(), format!("{sequence_number} {}", self.after))
    }
}

impl Table {
    /// `updates`, and if they move main or expire snapshots, those that bring each bookmark's property in line with main.
    ///
    /// Once its snapshots have expired, nothing else tells that the property's position was rolled back.
    pub fn with_bookmarks(&self, mut updates: Vec<TableUpdate>) -> Result<Vec<TableUpdate>> {
        let moves = |update: &&TableUpdate| matches!(update, TableUpdate::SetSnapshotRef { ref_name, .. } if ref_name == MAIN_BRANCH);
        let expires = |update: &TableUpdate| matches!(update, TableUpdate::RemoveSnapshots { .. });
        let moves = Vec::from_iter(updates.iter().filter(moves).cloned());
        if moves.is_empty() && !updates.iter().any(expires) {
            return Ok(updates);
        }
        let in_summaries = self.metadata().snapshots().flat_map(|own| own.summary().additional_properties.keys());
        let keys =
            self.metadata().properties().keys().chain(in_summaries).filter(|key| key.starts_with(Bookmark::PREFIX));
        let keys = BTreeSet::from_iter(keys);
        let moved = if moves.is_empty() || keys.is_empty() { self.clone() } else { self.preview(&moves)? };
        for key in keys {
            let stored = self.properties().get(key);
            let in_history = moved.ancestors(moved.head(MAIN_BRANCH)?).find_map(|own| {
                Some(format!("{} {}", own.sequence_number(), own.summary().additional_properties.get(key)?))
            });
            let wanted = in_history.or_else(|| match moved.bookmark(key) {
                Ok(position) => position.and(stored).map(String::from),
                // Later than any snapshot, so that it stays an error.
                Err(_) => Some(format!("{} unknown", i64::MAX)),
            });
            match wanted {
                wanted if wanted.as_deref() == stored => {}
                Some(value) => updates.push(TableUpdate::SetProperties { updates: [(key.clone(), value)].into() }),
                None => updates.push(TableUpdate::RemoveProperties { removals: vec![key.clone()] }),
            }
        }
        Ok(updates)
    }

    /// The position that main has reached in the source called `key`.
    pub fn bookmark(&self, key: &str) -> Result<Option<&str>> {
        let mut oldest = None;
        for snapshot in self.ancestors(self.head(MAIN_BRANCH)?) {
            if let Some(position) = snapshot.summary().additional_properties.get(key) {
                return Ok(Some(position));
            }
            oldest = Some(snapshot);
        }
        let (Some(oldest), Some(latest)) =
            (oldest.filter(|own| own.parent_snapshot_id().is_some()), self.properties().get(key))
        else {
            return Ok(None);
        };
        let start_over = format!("to apply its source from the start, UNSET TBLPROPERTIES ('{key}')");
        let parsed =
            latest.split_once(' ').and_then(|(number, position)| Some((number.parse::<i64>().ok()?, position)));
        let (sequence_number, position) =
            parsed.ok_or_else(|| error!(Invalid, "the property {key} is damaged; {start_over}"))?;
        if sequence_number >= oldest.sequence_number() {
            let name = self.name();
            bail!(Invalid, "table {name} was rolled back to a position in its changes that has expired; {start_over}");
        }
        Ok(Some(position))
    }
}
