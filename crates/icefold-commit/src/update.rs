//! Commits that change metadata alone.

use iceberg::spec::MAIN_BRANCH;
use iceberg::{TableRequirement, TableUpdate};
use icefold_base::Result;
use icefold_table::Table;
use icefold_table::catalog::Commit;
use tokio_util::sync::CancellationToken;

use crate::bookmark::with_bookmarks;
use crate::retry::Backoff;
use crate::send::{identity, send};

/// Commits a change of metadata that `updates` works out from the table's latest version, creating a staged table.
pub async fn update(table: &Table, updates: impl Fn(&Table) -> Result<Vec<TableUpdate>>) -> Result<()> {
    update_with(table, |table| Ok((updates(table)?, ()))).await
}

/// As [`update()`], and returns what `plan` gave beside the updates that landed.
pub(crate) async fn update_with<T>(table: &Table, plan: impl Fn(&Table) -> Result<(Vec<TableUpdate>, T)>) -> Result<T> {
    // A mistyped retry setting must stay open to the change that mends it.
    let mut backoff = Backoff::for_commit(table).unwrap_or_else(|_| Backoff::once());
    loop {
        let table = table.refresh().await?;
        let (updates, answer) = plan(&table)?;
        match try_update(&table, with_bookmarks(&table, updates)?).await? {
            Some(newer) => backoff.wait(&newer, &CancellationToken::new()).await?,
            None => return Ok(answer),
        }
    }
}

/// One try at changing this very version. `None` if it landed, or the newer version if it lost a race.
async fn try_update(table: &Table, updates: Vec<TableUpdate>) -> Result<Option<Table>> {
    if updates.is_empty() && !table.is_staged() {
        return Ok(None);
    }
    let expected = table.preview(&updates)?;
    let commit = Commit::new(table, requirements_of(table, &updates), updates).written_as(&expected);
    let has_landed = |newer: &Table| {
        let log = newer.metadata().metadata_log().iter().map(|entry| entry.metadata_file.as_str());
        let mut files = log.chain(newer.metadata_location());
        // A catalog that writes the file itself leaves only the result to go by.
        files.any(|location| commit.files.contains(location))
            || (!commit.has_written_metadata()
                && newer.metadata_location() != table.metadata_location()
                && newer.metadata_file().says_the_same_as(expected.metadata_file()))
    };
    send(table, &commit, has_landed).await
}

/// What `updates` were worked out from, for a catalog that applies them to whatever version it has.
pub(crate) fn requirements_of(table: &Table, updates: &[TableUpdate]) -> Vec<TableRequirement> {
    use TableRequirement::*;
    let (metadata, mut requirements) = (table.metadata(), identity(table));
    if table.is_staged() {
        return requirements;
    }
    requirements.extend([
        CurrentSchemaIdMatch { current_schema_id: metadata.current_schema_id() },
        LastAssignedFieldIdMatch { last_assigned_field_id: metadata.last_column_id() },
        DefaultSpecIdMatch { default_spec_id: metadata.default_partition_spec_id() },
        DefaultSortOrderIdMatch { default_sort_order_id: metadata.default_sort_order_id() },
    ]);
    let mut refs = std::collections::BTreeSet::<&str>::new();
    for update in updates {
        match update {
            TableUpdate::AddSpec { .. } => {
                let last_assigned_partition_id = metadata.last_partition_id();
                requirements.push(LastAssignedPartitionIdMatch { last_assigned_partition_id });
            }
            TableUpdate::SetSnapshotRef { ref_name, .. } | TableUpdate::RemoveSnapshotRef { ref_name } => {
                refs.insert(ref_name);
            }
            TableUpdate::RemoveSnapshots { .. }
            | TableUpdate::RemovePartitionSpecs { .. }
            | TableUpdate::RemoveSchemas { .. } => {
                refs.extend(table.refs().keys().map(String::as_str).chain([MAIN_BRANCH]));
            }
            _ => {}
        }
    }
    requirements.extend(refs.into_iter().map(|name| RefSnapshotIdMatch {
        r#ref: name.into(),
        snapshot_id: table.refs().get(name).map(|reference| reference.snapshot_id),
    }));
    requirements
}
