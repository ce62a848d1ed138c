//! `OPTIMIZE ALL TABLES` and `VACUUM ALL TABLES`: a row as each table is done, and then an error if any failed.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType::{self, Int64, Utf8};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use icefold_base::plural::counted;
use icefold_base::{Error, ErrorKind};
use icefold_sql::ast::AllTables;

use super::cleanup::{vacuum_columns, vacuum_counts};
use crate::operations::health::{Listed, Mending, Work, all_tables, assess};
use crate::operations::maintenance::Maintenance;
use crate::session::error::{Failure, Result};
use crate::session::resources;
use crate::tables::exec::streamed;

/// How many failed tables the error names. Every one has its row.
const FAILURES_NAMED: usize = 5;

/// What was done to one table.
struct Outcome {
    /// Or why it failed.
    status: Result<&'static str>,
    /// The statement's own columns. Those that are left out are null.
    values: Vec<ScalarValue>,
    notes: Vec<String>,
}

impl Outcome {
    fn new(status: &'static str, values: impl IntoIterator<Item = ScalarValue>, notes: Vec<String>) -> Self {
        Self { status: Ok(status), values: values.into_iter().collect(), notes }
    }
}

/// `None` if the table has been dropped since it was listed.
type Care = Arc<dyn Fn(SessionState, Listed) -> BoxFuture<'static, Result<Option<Outcome>>> + Send + Sync>;

pub(crate) fn optimize_all(state: &SessionState, tables: AllTables, dry_run: bool) -> Result<DataFrame> {
    let columns = vec![
        ("work", Utf8),
        ("health_before", Int64),
        ("health_after", Int64),
        ("removed_files_count", Int64),
        ("added_files_count", Int64),
        ("rewritten_bytes_count", Int64),
    ];
    let care: Care = Arc::new(move |state, listed| optimize(state, listed, dry_run).boxed());
    frame(state, "optimize_all_tables", tables, columns, care)
}

async fn optimize(state: SessionState, listed: Listed, dry_run: bool) -> Result<Option<Outcome>> {
    let Some(table) = listed.load().await? else { return Ok(None) };
    let names = |work: &[Work]| {
        ScalarValue::Utf8((!work.is_empty()).then(|| Vec::from_iter(work.iter().map(|own| own.name())).join(", ")))
    };
    if dry_run {
        let found = assess(&table, None, &resources(&state.task_ctx())).await?;
        let work = Vec::from_iter(found.due.iter().map(|due| due.work));
        // Rules may choose the same files, which are then rewritten once.
        let bytes = found.due.iter().filter(|due| !due.partitions.is_empty()).map(|due| due.bytes).sum::<u64>();
        let counts = [Some(found.health.into()), None, None, None, Some(bytes.min(found.figures.bytes))];
        let values = [names(&work)].into_iter().chain(counts.map(ScalarValue::UInt64));
        let reasons = found.due.into_iter().map(|due| due.reason).collect();
        return Ok(Some(Outcome::new(if work.is_empty() { "healthy" } else { "due" }, values, reasons)));
    }
    let mut mending = Mending::in_state(state, listed.name());
    let (health, done) = (mending.all_that_is_due().await, mending.done);
    let (before, after) = health.as_ref().ok().map(|&(before, after)| (u64::from(before), u64::from(after))).unzip();
    let counts = [before, after, Some(done.files_removed), Some(done.files_added), Some(done.bytes_rewritten)];
    Ok(Some(Outcome {
        status: health.map(|_| if done.work.is_empty() { "healthy" } else { "optimized" }).map_err(Failure),
        values: [names(&done.work)].into_iter().chain(counts.map(ScalarValue::UInt64)).collect(),
        notes: done.notes,
    }))
}

pub(crate) fn vacuum_all(
    state: &SessionState,
    tables: AllTables,
    retain_ms: Option<i64>,
    dry_run: bool,
) -> Result<DataFrame> {
    let retain = retain_ms.map(|millis| Duration::from_millis(millis as u64));
    let care: Care = Arc::new(move |state, listed| vacuum(state, listed, retain, dry_run).boxed());
    frame(state, "vacuum_all_tables", tables, vacuum_columns(), care)
}

async fn vacuum(
    state: SessionState,
    listed: Listed,
    retain: Option<Duration>,
    dry_run: bool,
) -> Result<Option<Outcome>> {
    let Some(table) = listed.load().await? else { return Ok(None) };
    // The table has opted out, which must not fail every night's run.
    if !table.properties().flag("gc.enabled", true)? {
        return Ok(Some(Outcome::new("skipped", [], vec!["gc.enabled is false".into()])));
    }
    let result = Maintenance::of(state, &listed.name()).await?.vacuum(retain, dry_run).await?;
    let counts = vacuum_counts(&result);
    let status = match (counts.iter().any(|&count| count > 0), dry_run) {
        (false, _) => "clean",
        (true, true) => "due",
        (true, false) => "vacuumed",
    };
    Ok(Some(Outcome::new(status, counts.into_iter().map(Into::into), result.expired.notes)))
}

fn frame(
    state: &SessionState,
    label: &str,
    tables: AllTables,
    columns: Vec<(&str, DataType)>,
    care: Care,
) -> Result<DataFrame> {
    let columns = [vec![("table_name", Utf8), ("status", Utf8)], columns, vec![("note", Utf8)]].concat();
    let schema = Arc::new(Schema::new(Vec::from_iter(columns.into_iter().map(|own| Field::new(own.0, own.1, true)))));
    let round = Round { state: state.clone(), schema: schema.clone(), care, tables: 0, failures: Vec::new() };
    streamed(state, label, schema, move || {
        let (round, tables) = (round.clone(), tables.clone());
        let start = async move {
            let listed = all_tables(&round.state, &tables).await?;
            Ok::<_, Failure>(stream::try_unfold((round, listed.into_iter()), |(mut round, mut left)| async move {
                Ok(round.next(&mut left).await?.map(|row| (row, (round, left))))
            }))
        };
        stream::once(start).try_flatten().boxed()
    })
}

/// One statement's way through its tables, one at a time, so that each has all of the memory.
#[derive(Clone)]
struct Round {
    state: SessionState,
    schema: SchemaRef,
    care: Care,
    tables: usize,
    failures: Vec<Error>,
}

impl Round {
    async fn next(&mut self, left: &mut std::vec::IntoIter<Listed>) -> Result<Option<RecordBatch>> {
        for listed in left {
            let name = listed.name().to_string();
            let outcome = match (self.care)(self.state.clone(), listed).await {
                Ok(None) => continue,
                Ok(Some(outcome)) => outcome,
                Err(failure) => Outcome { status: Err(failure), values: Vec::new(), notes: Vec::new() },
            };
            self.tables += 1;
            return self.row(name, outcome).map(Some);
        }
        self.error().map_or(Ok(None), |error| Err(error.into()))
    }

    fn row(&mut self, name: String, Outcome { status, mut values, mut notes }: Outcome) -> Result<RecordBatch> {
        let status = status.unwrap_or_else(|failure| {
            self.failures
                .push(Error::new(failure.kind().unwrap_or(ErrorKind::Invalid), failure.message()).context(&name));
            notes.insert(0, failure.message());
            "failed"
        });
        values.resize(self.schema.fields().len() - 3, ScalarValue::Null);
        let note = ScalarValue::Utf8((!notes.is_empty()).then(|| notes.join("; ")));
        let values = [name.into(), status.into()].into_iter().chain(values).chain([note]);
        let columns =
            values.zip(self.schema.fields()).map(|(value, field)| value.cast_to(field.data_type())?.to_array());
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?)
    }

    /// Of the kind that asks most of the caller: an unknown outcome before all, and a conflict only if all are that.
    fn error(&self) -> Option<Error> {
        let kind = self.failures.iter().map(Error::kind).min_by_key(|kind| match kind {
            ErrorKind::CommitUnknown => 0,
            ErrorKind::Conflict => 2,
            _ => 1,
        })?;
        let (count, named) = (self.failures.len(), self.failures.iter().take(FAILURES_NAMED).map(Error::to_string));
        let more = count.checked_sub(FAILURES_NAMED).filter(|&more| more > 0).map(|more| format!("and {more} more"));
        let list = Vec::from_iter(named.chain(more)).join("; ");
        Some(Error::new(kind, format!("{count} of {} failed: {list}", counted(self.tables, "table"))))
    }
}
