//! Runs the statements that come over either port, within the limits, and records them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::context::SQLOptions;
use datafusion::physical_plan::EmptyRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{DataFrame, SessionContext};
use futures::TryStreamExt;
use icefold::{IcefoldContext, Listener, Report, hosting};
use icefold_base::error;
use icefold_sql::script::Piece;
use icefold_sql::{Dialect, DialectChoice, Statement};
use icefold_table::{Table, workload};
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Kind, Result};
use crate::first_words::{is_query, only_explains};
use crate::history::{Filter, Preamble, Query, State};
use crate::service::Service;

/// The most that a request's body, or a query of the PostgreSQL port, may hold.
pub(crate) const MAX_REQUEST_BYTES: usize = 1 << 20;

pub(crate) struct Session {
    service: Arc<Service>,
    ctx: SessionContext,
    source: &'static str,
    preamble: Mutex<Preamble>,
}

/// What a statement has said about itself so far.
#[derive(Default)]
struct Heard(Mutex<Said>);

#[derive(Default)]
struct Said {
    notices: Vec<String>,
    files_read: u64,
    files_skipped: u64,
    filters: Vec<Filter>,
    scans: Vec<(Table, workload::Filter)>,
    committed: Option<i64>,
}

impl Listener for Heard {
    fn notice(&self, message: &str) {
        self.0.lock().notices.push(message.into());
    }

    fn report(&self, report: &Report) {
        let mut said = self.0.lock();
        said.committed = report.committed_snapshot_id().or(said.committed);
        said.scans.extend(hosting::scanned(report).map(|(table, predicate)| (table.clone(), predicate.into())));
        let report = report.as_json();
        if report["report-type"] == "scan-report" {
            said.files_read += report["metrics"]["result-data-files"]["value"].as_u64().unwrap_or(0);
            said.files_skipped += report["metrics"]["skipped-data-files"]["value"].as_u64().unwrap_or(0);
            said.filters.extend(Filter::of_scan(report));
        }
    }
}

/// A statement whose rows are being read. Dropping it early cancels it.
pub(crate) struct Running {
    batches: SendableRecordBatchStream,
    /// How much longer a query may work. Time spent waiting for its client does not count.
    time_left: Duration,
    record: Record,
}

/// Holds a statement's place, and enters it in the history however it ends.
struct Record {
    ctx: SessionContext,
    service: Arc<Service>,
    heard: Arc<Heard>,
    started: Instant,
    query: Query,
    /// A plain EXPLAIN plans scans and runs none.
    scans_rows: bool,
    place: Option<OwnedSemaphorePermit>,
}

impl Session {
    pub(crate) fn new(service: &Arc<Service>, source: &'static str) -> Result<Self> {
        Ok(Self {
            service: service.clone(),
            ctx: service.context(service.query_pool.clone())?,
            source,
            preamble: Mutex::default(),
        })
    }

    pub(crate) fn dialect(&self) -> DialectChoice {
        hosting::dialect(&self.ctx)
    }

    /// For a port whose clients cannot be taken for Spark's. The dialect of `--dialect` stays.
    pub(crate) fn state_dialect(self) -> Self {
        if !matches!(self.dialect(), DialectChoice::Stated(_)) {
            hosting::choose_dialect(&self.ctx, DialectChoice::Stated(Dialect::DataFusion));
        }
        self
    }

    /// Plans a statement to learn its columns. One that would take effect at once is refused.
    pub(crate) async fn plan(&self, sql: &str, cancel: &CancellationToken) -> Result<DataFrame> {
        let _place = self.service.query_place()?;
        self.ctx.set_icefold_listener(Arc::new(Heard::default()));
        let options = SQLOptions::new().with_allow_ddl(false).with_allow_statements(false);
        hosting::until_cancelled(cancel, self.frame(sql, options, false))
            .await
            .unwrap_or_else(|| Err(Failure::cancelled()))
    }

    /// Runs a statement that only sets the session up, and that the client did not send as one.
    pub(crate) async fn set_up(&self, sql: &str) -> Result<()> {
        self.ctx.icefold_sql(sql).await?;
        self.preamble.lock().note(sql);
        Ok(())
    }

    /// Checks a script's syntax and procedure names, so that a slip does not leave it half done.
    pub(crate) fn check<'a>(&self, pieces: impl IntoIterator<Item = &'a Piece<'a>>) -> Result<()> {
        let mut choice = self.dialect();
        let check = |piece: &Piece| {
            let checked = hosting::check(&self.ctx, piece.text, &mut choice);
            checked.map_err(|error| Failure::from(error).placed(piece.text, piece.dialect).in_script(piece))
        };
        pieces.into_iter().try_for_each(check)
    }

    /// Starts a statement. CREATE, ALTER and DROP are done when this returns, and the rest when their rows are read.
    pub(crate) async fn start(&self, sql: &str, is_read_only: bool, cancel: &CancellationToken) -> Result<Running> {
        let frame = self.frame(sql, SQLOptions::new(), is_read_only);
        let running = self.start_with(sql, cancel, async { Ok(frame.await?.execute_stream().await?) }).await?;
        if let Ok(Statement::DropTable { name, .. } | Statement::RenameTable { name, .. }) =
            icefold_sql::parse(sql, self.dialect().dialect())
        {
            // The console must not go on showing it until the next round.
            for table in self.service.registry.called(&name) {
                table.check(&self.service.shared(), false).await;
            }
        }
        Ok(running)
    }

    /// Starts a query whose rows, and any notices, are worked out from the session by `answer`.
    pub(crate) async fn answer<F>(
        &self,
        sql: &str,
        cancel: &CancellationToken,
        answer: impl FnOnce(SessionContext) -> F,
    ) -> Result<Running>
    where
        F: Future<Output = Result<(RecordBatch, Vec<String>)>> + Send + 'static,
    {
        let (answer, (sender, notices)) = (answer(self.ctx.clone()), tokio::sync::oneshot::channel());
        let rows = async move {
            let (batch, notices) = answer.await?;
            sender.send(notices).ok();
            Ok(Box::pin(RecordBatchStreamAdapter::new(batch.schema(), futures::stream::iter([Ok(batch)]))) as _)
        };
        let running = self.start_with(sql, cancel, rows).await?;
        let notices = notices.await.unwrap_or_default();
        running.record.heard.0.lock().notices.extend(notices);
        Ok(running)
    }

    async fn start_with(
        &self,
        sql: &str,
        cancel: &CancellationToken,
        rows: impl Future<Output = Result<SendableRecordBatchStream>> + Send + 'static,
    ) -> Result<Running> {
        let (service, place) = (self.service.clone(), Some(self.service.query_place()?));
        let query = Query { recall: self.preamble.lock().script_for(sql), ..Query::new(self.source, sql) };
        let (ctx, started, scans_rows) = (self.ctx.clone(), Instant::now(), !only_explains(sql));
        let mut record = Record { ctx, service, heard: Arc::default(), started, query, scans_rows, place };
        self.ctx.set_icefold_listener(record.heard.clone());
        let limit = if is_query(sql) { self.service.options.query_timeout } else { Duration::MAX };
        let start = tokio::time::timeout(limit, hosting::until_cancelled(cancel, rows));
        match start.await.unwrap_or_else(|_| Some(Err(too_slow(limit)))).unwrap_or_else(|| Err(Failure::cancelled())) {
            Ok(batches) => {
                self.preamble.lock().note(sql);
                Ok(Running { batches, time_left: limit.saturating_sub(record.started.elapsed()), record })
            }
            Err(failure) => Err(record.fail(failure).await),
        }
    }

    fn frame(
        &self,
        sql: &str,
        options: SQLOptions,
        is_read_only: bool,
    ) -> impl Future<Output = Result<DataFrame>> + use<> {
        let (ctx, sql, may_write) =
            (self.ctx.clone(), sql.to_owned(), !is_read_only && !self.service.options.is_read_only);
        async move {
            if may_write {
                return Ok(ctx.icefold_sql_with_options(&sql, options).await?);
            }
            let planned = ctx.icefold_sql_with_options(&sql, options.with_allow_ddl(false).with_allow_dml(false)).await;
            // DataFusion has no error of its own kind for a plan that its options forbid.
            planned.map_err(Failure::from).map_err(|failure| match failure.message.split_once(" not supported") {
                Some(("DDL" | "DML", _)) if is_read_only => {
                    Failure::new(Kind::ReadOnly, "this transaction is read-only")
                }
                Some(("DDL" | "DML", _)) => Failure::read_only(),
                _ => failure,
            })
        }
    }
}

fn too_slow(limit: Duration) -> Failure {
    let seconds = limit.as_secs_f64();
    Failure::new(
        Kind::TooSlow,
        format!("the query was stopped after {seconds} s; the server's operator can raise --query-timeout"),
    )
}

pub(crate) fn too_large() -> Failure {
    Failure::new(Kind::TooLarge, "a request may hold 1 MiB at most; load more from a file, with read_csv or the like")
}

impl Running {
    pub(crate) fn schema(&self) -> SchemaRef {
        self.batches.schema()
    }

    /// The next rows. After the last, or a failure, the statement is in the history.
    pub(crate) async fn next(&mut self, cancel: &CancellationToken) -> Result<Option<RecordBatch>> {
        // A stream need not allow being read past its end.
        if self.record.place.is_none() {
            return Ok(None);
        }
        let (began, next) = (Instant::now(), cancel.run_until_cancelled(self.batches.try_next()));
        let next = match tokio::time::timeout(self.time_left, next).await {
            Ok(None) => Err(Failure::cancelled()),
            Ok(Some(next)) if began.elapsed() <= self.time_left => next.map_err(Failure::from),
            _ => Err(too_slow(self.record.service.options.query_timeout)),
        };
        self.time_left = self.time_left.saturating_sub(began.elapsed());
        match &next {
            Ok(Some(batch)) => self.record.query.rows += batch.num_rows() as u64,
            Ok(None) => self.record.end(None).await,
            Err(failure) => {
                // It is dropping the stream that tells a writer to stop.
                self.batches = Box::pin(EmptyRecordBatchStream::new(self.schema()));
                return Err(self.record.fail(failure.clone()).await);
            }
        }
        next
    }

    /// Ends a statement of which the client has had all the rows that it wants.
    /// `cut_at` is how many those were, if there may be more.
    pub(crate) async fn finish(mut self, cut_at: Option<usize>) -> Query {
        if let Some(rows) = cut_at {
            (self.record.query.rows, self.record.query.truncated) = (rows as u64, true);
        }
        self.record.end(None).await;
        self.record.query.clone()
    }

    /// Whether it has committed a snapshot.
    pub(crate) fn has_committed(&self) -> bool {
        self.record.heard.0.lock().committed.is_some()
    }

    pub(crate) fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.record.heard.0.lock().notices)
    }
}

impl Record {
    /// Only the first call counts. The row is written even if nobody waits for it.
    fn close(&mut self, failure: Option<&Failure>) -> Option<tokio::task::JoinHandle<()>> {
        drop(self.place.take()?);
        let (query, mut said) = (&mut self.query, self.heard.0.lock());
        (query.files_read, query.files_skipped) = (said.files_read, said.files_skipped);
        query.elapsed_ms = self.started.elapsed().as_millis() as u64;
        query.state = State::after(failure);
        query.error = failure.filter(|failure| !failure.is_cancelled()).map(|failure| failure.message.clone());
        self.service.counters.count_query(query);
        if failure.is_none() && self.scans_rows && !self.service.options.is_read_only {
            said.scans.drain(..).for_each(|(table, filter)| self.service.learning.add(table, filter));
        }
        let (history, query, filters) =
            (self.service.history.clone(), query.clone(), std::mem::take(&mut said.filters));
        Some(self.service.tasks.spawn(async move { history.add_query(query, filters).await }))
    }

    /// A writer that is told to stop finishes a commit that is under way. Its client must not think that it may retry.
    async fn fail(&mut self, mut failure: Failure) -> Failure {
        if failure.is_cancelled() {
            self.ctx.icefold_idle().await;
            if let Some(id) = self.heard.0.lock().committed {
                failure = error!(CommitUnknown, "cancelled, after snapshot {id} had been committed").into();
            }
        }
        self.end(Some(&failure)).await;
        failure.placed(&self.query.sql, hosting::dialect(&self.ctx).dialect())
    }

    async fn end(&mut self, failure: Option<&Failure>) {
        if let Some(written) = self.close(failure) {
            written.await.ok();
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.close(Some(&Failure::cancelled()));
    }
}

impl Drop for Session {
    /// A cancelled statement removes its files in the background, and the server must not stop before that.
    fn drop(&mut self) {
        let ctx = self.ctx.clone();
        self.service.tasks.spawn(async move { ctx.icefold_idle().await });
    }
}
