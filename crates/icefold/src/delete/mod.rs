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
pub(crate) use find::{Found, Query};
use iceberg::spec::{FormatVersion, Operation};
use icefold_table::commit::{Change, Outcome, Overwrite, Premise};
use icefold_table::deletes::DeletedRows;
use icefold_table::predicate::Predicate;
use icefold_table::storage::NewFiles;
use icefold_table::write::DeleteWriter;
use icefold_table::{ErrorKind, Table, bail};
use tokio_util::sync::CancellationToken;

use crate::error::Result;
use crate::exec::deferred;
use crate::optimize::{MAX_REPLANS, rewrite_without};
use crate::session::{Extension, resources, unless_cancelled};

struct Delete {
    state: SessionState,
    query: Query,
}

/// The statement as a frame, which deletes when it is executed.
pub(crate) fn plan(state: &SessionState, query: Query) -> Result<DataFrame> {
    query.table.check_committable()?;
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
        let (mut change, resources) = (Change::new(Operation::Delete, branch), resources(&self.state.task_ctx()));
        let count = if self.query.takes_every_row() {
            change.overwrites = Some(Overwrite::Rows(Vec::new()));
            let tasks = table.plan_scan(Some(&start), &Predicate::ALWAYS, &[]).await?.tasks;
            let deleted =
                unless_cancelled(cancel, DeletedRows::find(&table, &tasks, &Predicate::ALWAYS, &resources)).await?;
            tasks.iter().map(|task| deleted.live_rows(task)).sum()
        } else {
            let is_serializable = table.properties().deletes_serializably()?;
            let found = unless_cancelled(cancel, self.query.run(&self.state, &table)).await?;
            if found.rows.is_empty() {
                return Ok(0);
            }
            let mut targets = Vec::new();
            if let Some(writer) = delete_writer(&table)? {
                let own = NewFiles::new(table.storage());
                files.push(own.clone());
                let write = by_position::write(&table, &start, &found, (&writer, &own), &resources, &mut change);
                targets = unless_cancelled(cancel, write).await?;
            } else {
                change.rewrites = rewrite_without(&self.state, &table, branch, &found, files, cancel).await?;
                if change.rewrites.iter().any(|rewrite| !rewrite.outputs.is_empty()) {
                    change.operation = Operation::Overwrite;
                }
            }
            let no_new_rows = is_serializable.then(|| found.predicate.clone());
            change.premise = Some(Premise { start, version: table.version(), targets, no_new_rows });
            found.rows.values().map(|rows| rows.len()).sum()
        };
        match table.commit(&change, cancel).await? {
            Outcome::Committed(committed) => Extension::in_config(self.state.config()).committed(&table, &committed),
            Outcome::Unchanged => {}
            Outcome::Outdated(mut reasons) => {
                let reason = reasons.pop().unwrap_or_default().1;
                bail!(Conflict, "{reason}; nothing was committed, and running again is safe")
            }
        }
        Ok(count)
    }
}
