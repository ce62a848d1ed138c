//! Runs statements, and stops them on a signal.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::prelude::SessionContext;
use futures::StreamExt;
use icefold::{IcefoldContext, hosting};
use icefold_base::plural::{agreeing, counted};
use icefold_sql::Statement;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use crate::failure::Failure;
use crate::flags::Flags;
use crate::output::{Printer, Style};
use crate::progress::Console;
use crate::stderr::say;

pub struct Runner {
    pub ctx: SessionContext,
    pub style: Style,
    pub shows_timing: bool,
    /// How many `\i` deep the current script is.
    pub depth: usize,
    pub variables: HashMap<String, String>,
    console: Arc<Console>,
    /// A signal that comes between two statements of a script must stop the second.
    signals: Mutex<watch::Receiver<()>>,
}

impl Runner {
    pub async fn new(flags: &Flags, warehouse: Option<&Path>) -> Result<Self, Failure> {
        let console = Arc::new(Console::new(flags.quiet));
        let ctx = crate::session::create(flags, warehouse, console.clone()).await?;
        let (shows_timing, variables) =
            (!flags.quiet && std::io::stderr().is_terminal(), flags.variables.iter().cloned().collect());
        Ok(Self {
            ctx,
            style: flags.format.into(),
            shows_timing,
            depth: 0,
            variables,
            console,
            signals: Mutex::new(crate::signals::watch()?),
        })
    }

    /// Forgets any signal that came while nothing was running.
    pub fn forget_signals(&mut self) {
        self.signals.get_mut().mark_unchanged();
    }

    /// Runs a statement and prints its result.
    pub async fn statement(&self, sql: &str) -> Result<(), Failure> {
        let started = Instant::now();
        let (ctx, text, console) = (self.ctx.clone(), sql.to_owned(), self.console.clone());
        let (dialect, mut style) = (hosting::dialect(&ctx).dialect(), self.style);
        let work = async move {
            let statement = icefold_sql::parse(&text, dialect).unwrap_or(Statement::Other);
            let is_rewrite = matches!(statement, Statement::Optimize(_) | Statement::Call(_));
            // These work as they go, so they are read to the end, and their rows matter most when they fail.
            let is_of_all_tables = matches!(statement, Statement::OptimizeAll { .. } | Statement::VacuumAll { .. });
            style.max_rows.take_if(|_| is_of_all_tables);
            let mut batches = ctx.icefold_sql(&text).await?.execute_stream().await?;
            let (mut printer, mut failed_files, mut failure) = (Printer::new(style, batches.schema()), 0, None);
            while !printer.is_cut
                && let Some(batch) = batches.next().await
            {
                let batch = match batch {
                    Err(error) if is_of_all_tables && printer.rows > 0 => {
                        failure = Some(Failure::from(error));
                        break;
                    }
                    other => other?,
                };
                let failed = batch.column_by_name("failed_data_files_count").filter(|_| is_rewrite);
                let failed =
                    failed.and_then(|counts| arrow::compute::cast(counts, &arrow::datatypes::DataType::Int64).ok());
                failed_files += failed.map_or(0, |counts| counts.as_primitive::<Int64Type>().value(0));
                console.clear_bar();
                printer.push(batch)?;
            }
            Ok((printer.finish()?, printer, failed_files, failure))
        };
        let outcome = self.apart(work).await.map_err(|failure| failure.in_statement(sql, dialect));
        let ((unshown, Printer { rows, is_cut, .. }, failed_files, failure), elapsed) = (outcome?, started.elapsed());
        if !unshown.is_empty() {
            crate::pager::show(&unshown)?;
        }
        if is_cut {
            say!("Only the first {rows} rows are shown; \\rows N shows more, and \\rows all every one.");
        }
        if self.shows_timing {
            say!("{} in {:.3} s", counted(rows, "row"), elapsed.as_secs_f64());
        }
        failure.map_or(Ok(()), Err)?;
        if failed_files > 0 {
            Err(Failure::new(format!(
                "{failed_files} {} not rewritten; the note says why",
                agreeing(failed_files, "file was", "files were")
            )))
        } else {
            Ok(())
        }
    }

    /// Runs a statement for its rows.
    pub async fn query(&self, sql: &str) -> Result<Vec<RecordBatch>, Failure> {
        let (ctx, sql) = (self.ctx.clone(), sql.to_owned());
        self.apart(async move { Ok(ctx.icefold_sql(&sql).await?.collect().await?) }).await
    }

    /// As [`Self::until_signal`], for work that may hold its thread, as when nobody reads what it prints.
    async fn apart<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        let (cancel, mut signals) = (CancellationToken::new(), self.signals.lock().await);
        let mut work = std::pin::pin!(hosting::until_cancelled(&cancel, work));
        let finished = tokio::select! {
            biased;
            Ok(()) = signals.changed() => {
                cancel.cancel();
                work.await;
                None
            }
            outcome = &mut work => outcome,
        };
        self.end(finished).await
    }

    /// On Ctrl-C or SIGTERM, cancels `work` and waits for it to clean up.
    pub async fn until_signal<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let mut signals = self.signals.lock().await;
        let finished = tokio::select! {
            biased;
            Ok(()) = signals.changed() => None,
            outcome = work => Some(outcome),
        };
        self.end(finished).await
    }

    async fn end<T>(&self, finished: Option<Result<T, Failure>>) -> Result<T, Failure> {
        self.ctx.icefold_idle().await;
        let commits = self.console.end_statement();
        finished.unwrap_or_else(|| match commits.last() {
            Some(last) => Err(Failure::new(format!("cancelled, after snapshot {last} had been committed"))),
            None => Err(Failure::new("cancelled")),
        })
    }
}
