//! A table's snapshots and refs: finding one, and moving a ref to it.

use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, SnapshotRef, SnapshotReference, SnapshotRetention};

use crate::{Result, Table, bail, error, names};

/// Where main is to be moved to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Destination {
    /// One of its ancestors.
    Ancestor(i64),
    /// Its newest ancestor from before this time, in milliseconds.
    AncestorBefore(i64),
    /// Any snapshot.
    Snapshot(i64),
    /// What a branch or tag points to.
    Ref(String),
}

/// An instant in milliseconds, as messages show it.
pub fn format_time(millis: i64) -> String {
    let time = chrono::DateTime::from_timestamp_millis(millis);
    time.map_or_else(|| millis.to_string(), |time| time.format("%Y-%m-%d %H:%M:%S%.3f UTC").to_string())
}

impl Table {
    /// A snapshot, or an error that says it is not there.
    pub fn snapshot(&self, id: i64) -> Result<&SnapshotRef> {
        let name = self.name();
        let missing = || error!(NotFound, "table {name} has no snapshot {id}; {name}.snapshots lists those it has");
        self.metadata().snapshot_by_id(id).ok_or_else(missing)
    }

    /// A branch or tag, or an error with the nearest name.
    pub fn reference(&self, name: &str) -> Result<&SnapshotReference> {
        self.refs().get(name).ok_or_else(|| {
            let hint = names::suggestion(name, self.refs().keys());
            error!(NotFound, "table {} has no branch or tag {name}{hint}", self.name())
        })
    }

    /// `head`, its parent, and so on, as far as they have not expired.
    pub fn ancestors<'a>(&'a self, head: Option<&'a SnapshotRef>) -> impl Iterator<Item = &'a SnapshotRef> {
        let metadata = self.metadata();
        let parent = |snapshot: &&SnapshotRef| metadata.snapshot_by_id(snapshot.parent_snapshot_id()?);
        // Damaged metadata may lead round in a circle.
        std::iter::successors(head, parent).take(metadata.snapshots().len())
    }

    /// The snapshot that main pointed to at a time, in milliseconds.
    pub fn snapshot_at(&self, millis: i64) -> Result<&SnapshotRef> {
        let log = self.metadata().history();
        match log.iter().rfind(|entry| entry.timestamp_ms <= millis) {
            Some(entry) => self.snapshot(entry.snapshot_id),
            None => {
                let first =
                    log.first().map(|first| format!("; its history begins at {}", format_time(first.timestamp_ms)));
                let (name, time) = (self.name(), format_time(millis));
                bail!(NotFound, "table {name} has no snapshot as of {time}{}", first.unwrap_or_default())
            }
        }
    }

    /// Moves main, and nothing else. Returns where it was and where it is.
    pub async fn move_main(&self, destination: &Destination) -> Result<(Option<i64>, i64)> {
        self.update_with(|table| {
            let (head, name) = (table.head(MAIN_BRANCH)?, table.name());
            let id = match *destination {
                Destination::Snapshot(id) => table.snapshot(id)?.snapshot_id(),
                Destination::Ref(ref reference) => table.reference(reference)?.snapshot_id,
                Destination::Ancestor(id) if table.ancestors(head).any(|ancestor| ancestor.snapshot_id() == id) => id,
                Destination::Ancestor(id) => {
                    table.snapshot(id)?;
                    bail!(
                        Invalid,
                        "snapshot {id} is not an ancestor of table {name} as it is now; use set_current_snapshot"
                    )
                }
                Destination::AncestorBefore(millis) => {
                    let found = table.ancestors(head).find(|ancestor| ancestor.timestamp_ms() < millis);
                    let missing =
                        || error!(NotFound, "table {name} has no snapshot older than {}", format_time(millis));
                    found.ok_or_else(missing)?.snapshot_id()
                }
            };
            Ok((table.pointing(MAIN_BRANCH, id), (head.map(|head| head.snapshot_id()), id)))
        })
        .await
    }

    /// Moves `branch` up to `to`, which must descend from it, or creates it there. Returns where it was and is.
    pub async fn fast_forward(&self, branch: &str, to: &str) -> Result<(Option<i64>, i64)> {
        self.update_with(|table| {
            let target = table.snapshot(table.reference(to)?.snapshot_id)?;
            let head = if table.refs().contains_key(branch) { table.head(branch)? } else { None };
            let previous = head.map(|head| head.snapshot_id());
            if previous.is_some_and(|id| !table.ancestors(Some(target)).any(|ancestor| ancestor.snapshot_id() == id)) {
                bail!(Invalid, "cannot fast-forward {branch}, since it is not an ancestor of {to}");
            }
            Ok((table.pointing(branch, target.snapshot_id()), (previous, target.snapshot_id())))
        })
        .await
    }

    /// What makes `branch` point to a snapshot, keeping its retention.
    pub(crate) fn pointing(&self, branch: &str, snapshot_id: i64) -> Vec<TableUpdate> {
        let retention = match self.refs().get(branch) {
            Some(current) if current.snapshot_id == snapshot_id => return Vec::new(),
            Some(current) => current.retention.clone(),
            None => SnapshotRetention::branch(None, None, None),
        };
        let reference = SnapshotReference::new(snapshot_id, retention);
        vec![TableUpdate::SetSnapshotRef { ref_name: branch.into(), reference }]
    }
}
