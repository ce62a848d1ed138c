//! `DELETE FROM`: finds the rows with an ordinary query, and then removes them as the table's properties say.
//!
//! DataFusion's own `delete_from` is given only those conditions that the optimizer leaves in a filter, and so would
//! delete too much for a subquery.

mod by_position;
mod find;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
pub(crate) use find::Query;
use iceberg::spec::FormatVersion;
use icefold_base::resources::unless_cancelled;
use icefold_base::{ErrorKind, bail};
use icefold_commit::{Change, Kind, MAX_REPLANS, Outcome, Overwrite, ReadSet, RowDelete, check_committable};
use icefold_data::deletes;
use icefold_data::write::DeleteWriter;
use icefold_storage::NewFiles;
use icefold_table::Table;
use icefold_table::predicate::Predicate;
use tokio_util::sync::CancellationToken;

use crate::rewrite::rewrite_without;
use crate::session::error::Result;
use crate::session::{Extension, resources};
use crate::tables::exec::deferred;

struct Delete {
    state: SessionState,
    query: Query,
}

/// The statement as a frame, which deletes when it is executed.
pub(crate) fn plan(state: &SessionState, query: Query) -> Result<DataFrame> {
    check_committable(&query.table)?;
    delete_writer(&query.table)?;
    let counted =
        |rows: u64| RecordBatch::try_from_iter([("count", Arc::new(UInt64Array::from(vec![rows])) as ArrayRef)]);
    let (label, delete) =
        (format!("DELETE FROM {}", query.table.name()), Arc::new(Delete { state: state.clone(), query }));
    deferred(state, &label, counted(0)?.schema(), move || {
        let delete = delete.clone();
        async move {
            let extension = Extension::in_config(delete.state.config());
            Ok(counted(extension.run_to_the_end(|cancel| async move { delete.run(&cancel).await }).await?)?)
        }
    })
}

/// Set if the table asks for merge-on-read.
fn delete_writer(table: &Table) -> Result<Option<DeleteWriter>> {
    let merges = table.properties().deletes_by_position()?;
    if merges && table.version() == FormatVersion::V1 {
        bail!(Invalid, "table {} asks for merge-on-read deletes, which need format-version 2 or 3", table.name());
    }
    Ok(merges.then(|| DeleteWriter::new(table, None)).transpose()?)
}

impl Delete {
    /// A delete that another writer gets in the way of is worked out again.
    async fn run(&self, cancel: &CancellationToken) -> Result<u64> {
        let mut replans = 0;
        loop {
            let mut files = Vec::new();
            let outcome = self.attempt(&mut files, cancel).await;
            let Err(failure) = outcome else { return outcome };
            for files in files.iter().filter(|_| failure.kind() != Some(ErrorKind::CommitUnknown)) {
                files.discard().await;
            }
            if failure.kind() != Some(ErrorKind::Conflict) || replans == MAX_REPLANS {
                return Err(failure);
            }
            replans += 1;
        }
    }

    async fn attempt(&self, files: &mut Vec<NewFiles>, cancel: &CancellationToken) -> Result<u64> {
        let (table, branch) = (self.query.table.refresh().await?, &self.query.branch);
        let Some(start) = table.head(branch)?.cloned() else { return Ok(0) };
        let resources = resources(&self.state.task_ctx());
        let (kind, count) = if self.query.takes_every_row() {
            let tasks = table.plan_scan(Some(&start), &Predicate::ALWAYS, &[]).await?.tasks;
            let deleted =
                unless_cancelled(cancel, deletes::find(&table, &tasks, &Predicate::ALWAYS, &resources)).await?;
            let kind =
                Kind::Overwrite { files: Vec::new(), replaced: Overwrite::Rows(Vec::new()), own_scans: Vec::new() };
            (kind, tasks.iter().map(|task| deleted.live_rows(task)).sum())
        } else {
            let is_serializable = table.properties().deletes_serializably()?;
            let found = unless_cancelled(cancel, self.query.run(&self.state, &table)).await?;
            if found.rows.is_empty() {
                return Ok(0);
            }
            let no_new_rows = is_serializable.then(|| found.predicate.clone());
            let read_set = ReadSet { start, version: table.version(), targets: Vec::new(), no_new_rows };
            let delete = if let Some(writer) = delete_writer(&table)? {
                let own = NewFiles::new(table.storage());
                files.push(own.clone());
                unless_cancelled(cancel, by_position::write(&table, read_set, &found, &writer, &own, &resources))
                    .await?
            } else {
                let rewrites = rewrite_without(&self.state, &table, branch, &found, files, cancel).await?;
                RowDelete { read_set, delete_files: Vec::new(), superseded: Vec::new(), rewrites }
            };
            (Kind::Delete(delete), found.rows.values().map(|rows| rows.len()).sum())
        };
        let change = Change::new(branch, kind);
        match icefold_commit::commit(&table, &change, cancel).await? {
            Outcome::Committed(committed) => Extension::in_config(self.state.config()).committed(&table, &committed),
            Outcome::Unchanged => {}
            Outcome::Outdated(mut outdated) => {
                let reason = outdated.pop().map(|own| own.reason).unwrap_or_default();
                bail!(Conflict, "{reason}; nothing was committed, and running again is safe")
            }
        }
        Ok(count)
    }
}
