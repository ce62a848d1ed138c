//! Moves a branch to another snapshot.

use iceberg::spec::{MAIN_BRANCH, Snapshot};
use icefold_base::{Result, bail, error};
use icefold_table::evolve::displaced_column;
use icefold_table::history::format_time;
use icefold_table::{Table, TableVersion};

use crate::update::update_with;

/// Where a branch was, and where it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moved {
    /// The snapshot that it pointed to, if any.
    pub previous_snapshot_id: Option<i64>,
    /// The snapshot that it points to.
    pub current_snapshot_id: i64,
}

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

/// Moves main, and nothing else.
pub async fn move_main(table: &Table, destination: &Destination) -> Result<Moved> {
    update_with(table, |table| {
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
                let missing = || error!(NotFound, "table {name} has no snapshot older than {}", format_time(millis));
                found.ok_or_else(missing)?.snapshot_id()
            }
        };
        check_columns_readable(table, table.snapshot(id)?)?;
        Ok((
            table.pointing(MAIN_BRANCH, id),
            Moved { previous_snapshot_id: head.map(|head| head.snapshot_id()), current_snapshot_id: id },
        ))
    })
    .await
}

/// Main is read with today's columns. Refuses a snapshot from before a replace gave one of them another type.
fn check_columns_readable(table: &TableVersion, snapshot: &Snapshot) -> Result<()> {
    let (id, name) = (snapshot.snapshot_id(), table.name());
    let order = |own: &Snapshot| (own.sequence_number(), own.timestamp_ms());
    let later = table.metadata().snapshots().filter(|own| order(own) > order(snapshot));
    let parents = Vec::from_iter(later.map(|own| own.parent_snapshot_id()));
    let Some(own) = snapshot.schema_id().and_then(|own| table.metadata().schema_by_id(own)) else { return Ok(()) };
    // A column that was dropped and added again was meant to be null. A replace begins a new line of snapshots; if the
    // first of them has expired, the other type still tells of it.
    let has_gap = parents.iter().flatten().any(|id| table.snapshot(*id).is_err());
    let was_replaced = |column: &&str| {
        let [before, now] = [own, table.schema()].map(|schema| schema.field_by_name(column).map(|own| &own.field_type));
        parents.contains(&None) || has_gap && before != now
    };
    match displaced_column(own, table.schema()).filter(was_replaced) {
        Some(column) => bail!(
            Invalid,
            "column {column} of table {name} was replaced since snapshot {id}, and would be null in every row; bring \
             the rows back with REPLACE TABLE {name} AS SELECT * FROM {name} VERSION AS OF {id}"
        ),
        None => Ok(()),
    }
}

/// Moves `branch` up to `to`, which must descend from it, or creates it there.
pub async fn fast_forward(table: &Table, branch: &str, to: &str) -> Result<Moved> {
    update_with(table, |table| {
        let target = table.snapshot(table.reference(to)?.snapshot_id)?;
        let head = if table.refs().contains_key(branch) { table.head(branch)? } else { None };
        let previous = head.map(|head| head.snapshot_id());
        if previous.is_some_and(|id| !table.ancestors(Some(target)).any(|ancestor| ancestor.snapshot_id() == id)) {
            bail!(Invalid, "cannot fast-forward {branch}, since it is not an ancestor of {to}");
        }
        Ok((
            table.pointing(branch, target.snapshot_id()),
            Moved { previous_snapshot_id: previous, current_snapshot_id: target.snapshot_id() },
        ))
    })
    .await
}
