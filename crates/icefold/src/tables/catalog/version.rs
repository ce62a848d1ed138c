//! A branch, tag or snapshot of a table.

use iceberg::spec::{MAIN_BRANCH, SnapshotRef};
use icefold_table::Table;

use crate::session::error::Result;

/// Which state of a table is meant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Version {
    /// None is named. That is main, unless the session audits a branch.
    Unnamed,
    /// Its head, whenever it is read.
    Branch(String),
    Snapshot(i64),
}

impl Version {
    /// What a branch or tag means.
    pub(crate) fn of_ref(table: &Table, name: &str) -> Result<Self> {
        if name == MAIN_BRANCH {
            return Ok(Self::Branch(name.into()));
        }
        let reference = table.reference(name)?;
        Ok(if reference.is_branch() { Self::Branch(name.into()) } else { Self::Snapshot(reference.snapshot_id) })
    }

    pub(crate) fn snapshot<'a>(&self, table: &'a Table) -> Result<Option<&'a SnapshotRef>> {
        Ok(match self {
            Self::Unnamed => table.head(MAIN_BRANCH)?,
            Self::Branch(name) => table.head(name)?,
            Self::Snapshot(id) => Some(table.snapshot(*id)?),
        })
    }

    pub(super) fn parse(table: &Table, text: &str) -> Result<Option<Self>> {
        let number = |prefix: &str| text.strip_prefix(prefix)?.parse::<i64>().ok();
        Ok(match (text.strip_prefix("branch_").or(text.strip_prefix("tag_")), number("at_timestamp_")) {
            (Some(name), _) => Some(Self::of_ref(table, name)?),
            (_, Some(millis)) => Some(Self::Snapshot(table.snapshot_at(millis)?.snapshot_id())),
            _ => number("snapshot_id_").map(Self::Snapshot),
        })
    }
}
