//! A table's snapshots and refs: finding one, and the update that moves a ref to it.

use iceberg::TableUpdate;
use iceberg::spec::{SnapshotRef, SnapshotReference, SnapshotRetention};
use icefold_base::{Result, bail, error, names};

use crate::TableVersion;

/// An instant in milliseconds, as messages show it.
pub fn format_time(millis: i64) -> String {
    let time = chrono::DateTime::from_timestamp_millis(millis);
    time.map_or_else(|| millis.to_string(), |time| time.format("%Y-%m-%d %H:%M:%S%.3f UTC").to_string())
}

impl TableVersion {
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

    /// What makes `branch` point to a snapshot, keeping its retention.
    pub fn pointing(&self, branch: &str, snapshot_id: i64) -> Vec<TableUpdate> {
        let retention = match self.refs().get(branch) {
            Some(current) if current.snapshot_id == snapshot_id => return Vec::new(),
            Some(current) => current.retention.clone(),
            None => SnapshotRetention::branch(None, None, None),
        };
        let reference = SnapshotReference::new(snapshot_id, retention);
        vec![TableUpdate::SetSnapshotRef { ref_name: branch.into(), reference }]
    }
}
