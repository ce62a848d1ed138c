//! Hands a commit to the catalog, and finds out whether it landed.

use std::sync::Arc;

use iceberg::TableRequirement;
use icefold_base::{Error, ErrorKind, Result, bail, error};
use icefold_table::Table;
use icefold_table::catalog::{Commit, CommitOutcome};

use crate::retry::Backoff;

/// That this is still the same table, or still none.
pub(crate) fn identity(table: &Table) -> Vec<TableRequirement> {
    vec![if table.is_staged() {
        TableRequirement::NotExist
    } else {
        TableRequirement::UuidMatch { uuid: table.metadata().uuid() }
    }]
}

/// Gives `commit` to the catalog. `None` if it landed, or the table's newer version if it lost a race.
pub(crate) async fn send(table: &Table, commit: &Commit, has_landed: impl Fn(&Table) -> bool) -> Result<Option<Table>> {
    let answer = table.catalog().commit(commit).await;
    let (rejection, is_certain) = match answer {
        Ok(CommitOutcome::Committed) => {
            delete_evicted_metadata(table, commit).await;
            return Ok(None);
        }
        Ok(CommitOutcome::LostRace) => (None, true),
        Ok(CommitOutcome::Rejected(error)) => (Some(error), true),
        Ok(_) => (None, false),
        Err(error) => (Some(error), false),
    };
    // A client that resends a request is refused the second time, so even a refusal is checked.
    let mut checks = Backoff::for_status_check(table).unwrap_or_else(|_| Backoff::once());
    let latest = loop {
        match Table::load(table.catalog(), table.storage(), table.name()).await {
            Ok(Some(latest)) if has_landed(&latest) => return Ok(None),
            Ok(latest) if is_certain => break latest,
            _ if checks.pause().await => {}
            checked => return Err(unknown(table, rejection.or(checked.err()))),
        }
    };
    commit.files.discard().await;
    match (rejection, latest) {
        (Some(error), _) if error.kind() == ErrorKind::CommitUnknown => {
            Err(Error::new(ErrorKind::Catalog, error.to_string()))
        }
        (Some(error), _) => Err(error.context(format_args!("cannot commit to table {}", table.name()))),
        (None, Some(_)) if table.is_staged() => bail!(AlreadyExists, "table {} already exists", table.name()),
        (None, Some(latest)) if latest.metadata().uuid() == table.metadata().uuid() => Ok(Some(latest)),
        (None, None) if table.is_staged() => Ok(Some(table.clone())),
        (None, _) => bail!(NotFound, "table {} was dropped", table.name()),
    }
}

fn unknown(table: &Table, cause: Option<Error>) -> Error {
    let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
    error!(
        CommitUnknown,
        "it is unknown whether the commit to table {} landed{cause}; no file was deleted, so look at its snapshots before running again",
        table.name()
    )
}

/// The commit has landed, so a failure here only leaves orphans.
async fn delete_evicted_metadata(table: &Table, commit: &Commit) {
    let evicted = Vec::from_iter(commit.evicted.lock().drain(..).map(Arc::from));
    if !evicted.is_empty() {
        table.storage().delete_with_checksums(evicted, None).await.ok();
    }
}
