//! `DELETE`, `UPDATE` and `MERGE`. Ordinary queries find the rows that go and make those that come, one sink takes
//! both, and the table's properties say how the first are removed.
//!
//! DataFusion's own `delete_from` and `update` are given only those conditions that the optimizer leaves in a filter,
//! and so would change too much for a subquery.

pub(crate) mod by_position;
mod decisions;
mod join;
mod keys;
mod located;
mod sink;
mod spool;
pub(crate) mod statement;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::disjunction;
use datafusion::prelude::DataFrame;
use futures::future::BoxFuture;
use iceberg::spec::FormatVersion;
use icefold_base::resources::unless_cancelled;
use icefold_base::{ErrorKind, bail};
use icefold_commit::{Change, Kind, Landing, MAX_REPLANS, Outcome, Overwrite, ReadSet, RowChange, check_committable};
use icefold_data::deletes;
use icefold_data::write::DeleteWriter;
use icefold_storage::NewFiles;
use icefold_table::Table;
use icefold_table::predicate::Predicate;
use icefold_table::schema::with_lineage;
use tokio_util::sync::CancellationToken;

use self::decisions::Decisions;
use self::located::Located;
use self::sink::{Changes, Matches, Sink};
use self::statement::{Action, Statement};
use crate::rewrite::rewrite_without;
use crate::session::error::Result;
use crate::session::{Extension, resources};
use crate::tables::catalog::Narrowing;
use crate::tables::exec::{RowFormat, deferred};

/// Plans a statement again, for its tables as they are now.
pub(crate) type Replan = Arc<dyn Fn() -> BoxFuture<'static, Result<Statement>> + Send + Sync>;

/// The statement as a frame, which changes the table when it is executed.
pub(crate) fn plan(statement: Statement, replan: Replan) -> Result<DataFrame> {
    let (state, table) = (statement.state.clone(), statement.target.provider.table());
    check_committable(table)?;
    delete_writer(&statement, table)?;
    row_format(&statement, table)?;
    let counted =
        |rows: u64| RecordBatch::try_from_iter([("count", Arc::new(UInt64Array::from(vec![rows])) as ArrayRef)]);
    let words = match statement.verb.name() {
        "DELETE" => "DELETE FROM",
        "MERGE" => "MERGE INTO",
        other => other,
    };
    deferred(&state, &format!("{words} {}", table.name()), counted(0)?.schema(), move || {
        let (statement, replan) = (statement.clone(), replan.clone());
        async move {
            let extension = Extension::in_config(statement.state.config());
            Ok(counted(extension.run_to_the_end(|cancel| run(statement, replan, cancel)).await?)?)
        }
    })
}

/// Set if the table asks for merge-on-read.
fn delete_writer(statement: &Statement, table: &Table) -> Result<Option<DeleteWriter>> {
    let merges = table.properties().changes_by_position(statement.verb)?;
    if merges && table.version() == FormatVersion::V1 {
        let (name, changes) = (table.name(), statement.verb.name().to_lowercase());
        bail!(Invalid, "table {name} asks for merge-on-read {changes}s, which need format-version 2 or 3");
    }
    Ok(merges.then(|| DeleteWriter::new(table, None)).transpose()?)
}

/// Whether new rows may be old ones, which keep their ids.
fn keeps_lineage(statement: &Statement, table: &Table) -> bool {
    table.version() >= FormatVersion::V3 && statement.does(Action::Update)
}

/// Set unless the statement only deletes.
fn row_format(statement: &Statement, table: &Table) -> Result<Option<RowFormat>> {
    let fields = if keeps_lineage(statement, table) {
        with_lineage(table.fields(), table.name())?
    } else {
        table.fields().to_vec()
    };
    let writes = statement.does(Action::Update) || statement.does(Action::Insert);
    writes.then(|| RowFormat::new(table, fields, false)).transpose()
}

/// A statement that another writer gets in the way of is worked out again.
async fn run(mut statement: Statement, replan: Replan, cancel: CancellationToken) -> Result<u64> {
    let mut replans = 0;
    loop {
        let mut files = Vec::new();
        let outcome = attempt(&statement, &mut files, &cancel).await;
        let Err(failure) = outcome else { return outcome };
        for files in files.iter().filter(|_| failure.kind() != Some(ErrorKind::CommitUnknown)) {
            files.discard().await;
        }
        if failure.kind() != Some(ErrorKind::Conflict) || replans == MAX_REPLANS {
            return Err(failure);
        }
        // The session's audit may have ended by now.
        statement = Statement { destination: statement.destination, ..unless_cancelled(&cancel, replan()).await? };
        replans += 1;
    }
}

async fn attempt(statement: &Statement, files: &mut Vec<NewFiles>, cancel: &CancellationToken) -> Result<u64> {
    let (planned, destination) = (statement.target.provider.table(), statement.destination.clone());
    let table = planned.refresh().await?;
    // An update would lose the values of a column that it does not know.
    if table.schema().schema_id() != planned.schema().schema_id() {
        bail!(Conflict, "another writer changed the columns; nothing was committed, and running again is safe");
    }
    let branch = destination.landing.base_branch(&table, &destination.branch);
    let mut state = statement.state.clone();
    state.mark_start_execution();
    let (kind, count) = match statement.deletes_every_row() {
        true => unless_cancelled(cancel, truncation(&state, &table, branch)).await?,
        false => row_change(statement, &state, &table, branch, files, cancel).await?,
    };
    // An audit is published by its snapshot, so it needs one even if it is empty.
    if count == 0 && matches!((&kind, &destination.landing), (Kind::Rows(_), Landing::Head)) {
        return Ok(0);
    }
    let change = Change { branch: destination.branch, kind, landing: destination.landing };
    match icefold_commit::commit(&table, &change, cancel).await? {
        Outcome::Committed(committed) => Extension::in_config(state.config()).committed(&table, &committed),
        Outcome::Unchanged => {}
        Outcome::Outdated(mut outdated) => {
            let reason = outdated.pop().map(|own| own.reason).unwrap_or_default();
            bail!(Conflict, "{reason}; nothing was committed, and running again is safe")
        }
    }
    Ok(count)
}

async fn truncation(state: &SessionState, table: &Table, branch: &str) -> Result<(Kind, u64)> {
    let tasks = table.plan_scan(table.head(branch)?.map(Arc::as_ref), &Predicate::ALWAYS, &[]).await?.tasks;
    let deleted = deletes::find(table, &tasks, &Predicate::ALWAYS, &resources(&state.task_ctx())).await?;
    let kind = Kind::Overwrite { files: Vec::new(), replaced: Overwrite::Rows(Vec::new()), own_scans: Vec::new() };
    Ok((kind, tasks.iter().map(|task| deleted.live_rows(task)).sum()))
}

/// Writes all files of the change. They are in `files`, even after a failure.
async fn row_change(
    statement: &Statement,
    state: &SessionState,
    table: &Table,
    branch: &str,
    files: &mut Vec<NewFiles>,
    cancel: &CancellationToken,
) -> Result<(Kind, u64)> {
    let (resources, own, keeps_lineage) =
        (resources(&state.task_ctx()), NewFiles::new(table.storage()), keeps_lineage(statement, table));
    files.push(own.clone());
    let (writer, is_serializable) =
        (delete_writer(statement, table)?, table.properties().changes_serializably(statement.verb)?);
    let target = Located::new(&statement.target, table, branch, keeps_lineage)?;
    let sink = Sink::new(row_format(statement, table)?, keeps_lineage, resources.clone(), own.clone());
    let Changes { removed, mut added, count } = unless_cancelled(cancel, find(statement, state, &target, sink)).await?;

    let read_set = ReadSet {
        copies_rows: statement.source.is_some() || statement.does(Action::Update),
        no_new_rows: is_serializable.then(|| (target.sought(), statement.verb)),
        ..ReadSet::new(table.head(branch)?, table.version())
    };
    let found = target.found(removed);
    let mut change = RowChange { read_set, added: Vec::new(), superseded: Vec::new(), rewrites: Vec::new() };
    match writer {
        _ if found.rows.is_empty() => {}
        Some(writer) => {
            change =
                unless_cancelled(cancel, by_position::write(table, change.read_set, &found, &writer, &own, &resources))
                    .await?
        }
        None => {
            change.rewrites = rewrite_without(state, table, branch, &found, &mut added, files, cancel).await?;
            own.keep_only(&added.iter().map(|file| &*file.path).collect()).await;
        }
    }
    change.added.extend(added);
    Ok((Kind::Rows(change), count))
}

/// Runs the statement's queries.
async fn find(statement: &Statement, state: &SessionState, target: &Located, mut sink: Sink) -> Result<Changes> {
    let (fields, mut clauses) = (statement.target.provider.schema().fields().clone(), statement.unmatched.clone());
    if let Some(source) = &statement.source {
        let matches = match source.needs_single_matches() {
            true => Matches::Single,
            false if clauses.is_empty() => Matches::Ignored,
            false => Matches::Recorded,
        };
        join::run(state, source, target, &fields, matches, &mut sink).await?;
    }
    if !clauses.is_empty() {
        let mut rows = target.rows(&Narrowing::default(), std::mem::take(&mut sink.matched))?;
        let conditions = clauses.iter().map(|clause| clause.condition.clone()).collect::<Option<Vec<_>>>();
        if let Some(any) = conditions.and_then(disjunction) {
            rows = rows.filter(any)?;
            // The last clause takes whatever the filter has let through.
            clauses.last_mut().into_iter().for_each(|last| last.condition = None);
        }
        sink.take_all(state, rows, &Decisions::new(target, &fields, &clauses, &[]), Matches::Ignored).await?;
    }
    sink.finish().await
}
