//! How a snapshot enters the table: at a branch's head, held back for an audit, or with a new definition.

use std::collections::HashSet;
use std::sync::Arc;

use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, Operation, Snapshot, SnapshotLog, SnapshotRef};
use icefold_base::{Result, bail};
use icefold_table::{Table, TableVersion};

/// The entry of a staged snapshot's summary that names its audit.
pub(crate) const WAP_ID: &str = "wap.id";
const PUBLISHED_WAP_ID: &str = "published-wap-id";
const SOURCE_SNAPSHOT_ID: &str = "source-snapshot-id";

/// How a snapshot enters the table.
#[derive(Debug, Clone)]
pub enum Landing {
    /// As the head of its branch.
    Head,
    /// The same, but a branch that does not exist starts from main.
    AuditBranch,
    /// On no branch, under this id, until it is published.
    Staged(String),
    /// As the head of its branch, with the changes of this snapshot, which must not be there already.
    Picked(SnapshotRef),
    /// As the first of a new line of snapshots on main.
    Replacement(Arc<Replacement>),
}

/// A table's new definition.
#[derive(Debug)]
pub struct Replacement {
    /// The version that it was worked out from.
    pub base: Table,
    /// What makes it.
    pub updates: Vec<TableUpdate>,
    /// Whether the new rows were made from the old ones, which must then not have changed.
    pub reads_itself: bool,
}

fn says<'a>(snapshot: &'a Snapshot, key: &str) -> Option<&'a String> {
    snapshot.summary().additional_properties.get(key)
}

impl Landing {
    /// The branch whose rows a change to `branch` starts from.
    pub fn base_branch<'a>(&self, table: &TableVersion, branch: &'a str) -> &'a str {
        if matches!(self, Self::AuditBranch) && !table.refs().contains_key(branch) { MAIN_BRANCH } else { branch }
    }

    /// The snapshot that a change to `branch` builds on.
    pub(crate) fn parent<'a>(&self, table: &'a TableVersion, branch: &str) -> Result<Option<&'a SnapshotRef>> {
        if matches!(self, Self::Replacement(_)) { Ok(None) } else { table.head(self.base_branch(table, branch)) }
    }

    pub(crate) fn check(&self, table: &TableVersion) -> Result<()> {
        match self {
            Self::Picked(source) => check_unpublished(table, source),
            Self::Replacement(own) => own.check(table),
            _ => Ok(()),
        }
    }

    /// What the snapshot's summary says of it.
    pub(crate) fn summary(&self) -> Vec<(String, String)> {
        match self {
            Self::Staged(id) => vec![(WAP_ID.into(), id.clone())],
            Self::Picked(source) => {
                let published = says(source, WAP_ID).map(|id| (PUBLISHED_WAP_ID.into(), id.clone()));
                published.into_iter().chain([(SOURCE_SNAPSHOT_ID.into(), source.snapshot_id().to_string())]).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// Fails if main has the changes of `source`, or others of the same audit, or has lost the history that would tell.
pub(crate) fn check_unpublished(table: &TableVersion, source: &Snapshot) -> Result<()> {
    let (id, name) = (source.snapshot_id(), table.name());
    let (mut oldest, mut line) = (None, HashSet::new());
    for ancestor in table.ancestors(table.head(MAIN_BRANCH)?) {
        oldest = Some(ancestor);
        let own = ancestor.snapshot_id();
        line.insert(own);
        if let Some(audit) = says(source, WAP_ID)
            && [WAP_ID, PUBLISHED_WAP_ID].iter().any(|key| says(ancestor, key) == Some(audit))
        {
            bail!(AlreadyExists, "table {name} already has the changes of the audit '{audit}', from snapshot {own}");
        }
        if own == id || says(ancestor, SOURCE_SNAPSHOT_ID) == Some(&id.to_string()) {
            bail!(AlreadyExists, "table {name} already has the changes of snapshot {id}");
        }
    }
    // A replace starts without a parent too, so there only the log tells whether main had another line meanwhile.
    let is_of_other_line =
        |entry: &SnapshotLog| entry.timestamp_ms >= source.timestamp_ms() && !line.contains(&entry.snapshot_id);
    let had_other_line =
        source.parent_snapshot_id().is_none() && table.metadata().history().iter().any(is_of_other_line);
    if let Some(oldest) = oldest
        && (oldest.sequence_number(), oldest.timestamp_ms()) > (source.sequence_number(), source.timestamp_ms())
        && (had_other_line || oldest.parent_snapshot_id() != source.parent_snapshot_id())
    {
        bail!(
            Invalid,
            "table {name} was replaced, or its history expired, since snapshot {id} was made, so it may have those \
             changes already; write again"
        );
    }
    Ok(())
}

impl Replacement {
    /// Fails if the updates no longer fit `table`, or the rows that were read have changed.
    pub fn check(&self, table: &TableVersion) -> Result<()> {
        let definition = |of: &TableVersion| {
            let own = of.metadata();
            (of.version(), own.current_schema_id(), own.last_column_id(), own.last_partition_id(), of.specs().count())
        };
        let start = self.base.head(MAIN_BRANCH)?.map(|start| start.snapshot_id());
        let mut line = table.ancestors(table.head(MAIN_BRANCH)?);
        let last_change =
            line.find(|own| Some(own.snapshot_id()) == start || own.summary().operation != Operation::Replace);
        let what = match self.reads_itself && last_change.map(|own| own.snapshot_id()) != start {
            _ if definition(table) != definition(&self.base) => "the table's definition",
            true => "rows that the query had read",
            false => return Ok(()),
        };
        bail!(Conflict, "another writer changed {what}; nothing was committed, and running again is safe")
    }
}
