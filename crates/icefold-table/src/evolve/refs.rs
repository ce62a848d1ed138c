//! Creates, replaces and drops branches and tags.

use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, SnapshotReference, SnapshotRetention};
use icefold_base::{Result, bail};

use crate::TableVersion;

/// A branch or tag to set. What is left out stays as the ref had it.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "the fields are those of the specification's refs")]
pub struct RefChange {
    pub name: String,
    pub is_branch: bool,
    /// By default the head of main.
    pub snapshot_id: Option<i64>,
    pub max_ref_age_ms: Option<i64>,
    pub min_snapshots_to_keep: Option<i32>,
    pub max_snapshot_age_ms: Option<i64>,
    pub may_create: bool,
    pub when_present: WhenPresent,
}

/// What to do if a ref of that name exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "each says what it does")]
pub enum WhenPresent {
    Fail,
    Keep,
    Replace,
}

fn kind(is_branch: bool) -> &'static str {
    if is_branch { "branch" } else { "tag" }
}

/// The updates that set a ref.
pub fn set_ref(table: &TableVersion, change: &RefChange) -> Result<Vec<TableUpdate>> {
    let name = &change.name;
    let present = if change.may_create { table.refs().get(name) } else { Some(table.reference(name)?) };
    match (present, change.when_present) {
        (Some(_), WhenPresent::Keep) => return Ok(Vec::new()),
        (Some(present), when) if when == WhenPresent::Fail || present.is_branch() != change.is_branch => {
            bail!(AlreadyExists, "table {} has a {} {name} already", table.name(), kind(present.is_branch()))
        }
        _ if name == MAIN_BRANCH && !change.is_branch => bail!(Invalid, "main is always a branch"),
        _ => {}
    }
    let Some(id) = change.snapshot_id.or(table.metadata().current_snapshot_id()) else {
        bail!(Invalid, "table {} has no snapshot for {name} to point to; write to it first", table.name())
    };
    let mut retention = match present {
        Some(present) => present.retention.clone(),
        None if change.is_branch => SnapshotRetention::branch(None, None, None),
        None => SnapshotRetention::Tag { max_ref_age_ms: None },
    };
    let (SnapshotRetention::Branch { max_ref_age_ms, .. } | SnapshotRetention::Tag { max_ref_age_ms }) = &mut retention;
    *max_ref_age_ms = change.max_ref_age_ms.or(*max_ref_age_ms);
    if let SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, .. } = &mut retention {
        *min_snapshots_to_keep = change.min_snapshots_to_keep.or(*min_snapshots_to_keep);
        *max_snapshot_age_ms = change.max_snapshot_age_ms.or(*max_snapshot_age_ms);
    }
    let reference = SnapshotReference::new(table.snapshot(id)?.snapshot_id(), retention);
    Ok(vec![TableUpdate::SetSnapshotRef { ref_name: name.clone(), reference }])
}

/// The updates that drop a ref. Its snapshots stay until they expire.
pub fn drop_ref(table: &TableVersion, name: &str, is_branch: bool, if_exists: bool) -> Result<Vec<TableUpdate>> {
    if name == MAIN_BRANCH {
        bail!(Invalid, "the main branch cannot be dropped");
    }
    if if_exists && !table.refs().contains_key(name) {
        return Ok(Vec::new());
    }
    if table.reference(name)?.is_branch() != is_branch {
        bail!(Invalid, "{name} is a {}, and not a {}", kind(!is_branch), kind(is_branch));
    }
    Ok(vec![TableUpdate::RemoveSnapshotRef { ref_name: name.into() }])
}
