//! Runs statements, and stops them on a signal.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use icefold::{IcefoldContext, hosting};
use icefold_sql::Statement;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use crate::console::Console;
use crate::failure::Failure;
use crate::flags::Flags;
use crate::output::{Format, Printer};
use crate::stderr::say;

pub struct Runner {
    pub ctx: SessionContext,
    pub format: Format,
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
            format: flags.format,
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
        let (ctx, sql, format, console) = (self.ctx.clone(), sql.to_owned(), self.format, self.console.clone());
        let work = async move {
            let is_rewrite = || {
                matches!(
                    icefold_sql::parse(&sql, hosting::dialect(&ctx).dialect()),
                    Ok(Statement::Optimize(_) | Statement::Call(_))
                )
            };
            let mut batches = ctx.icefold_sql(&sql).await?.execute_stream().await?;
            let (mut printer, mut failed_files) = (Printer::new(format, batches.schema()), 0);
            while let Some(batch) = batches.try_next().await? {
                let failed = batch.column_by_name("failed_data_files_count").filter(|_| is_rewrite());
                let failed =
                    failed.and_then(|counts| arrow::compute::cast(counts, &arrow::datatypes::DataType::Int64).ok());
                failed_files += failed.map_or(0, |counts| counts.as_primitive::<Int64Type>().value(0));
                console.clear_bar();
                printer.push(batch)?;
            }
            printer.finish()?;
            Ok((printer.rows, failed_files))
        };
        let (rows, failed_files) = self.apart(work).await?;
        if self.shows_timing {
            say!("{rows} row{} in {:.3} s", if rows == 1 { "" } else { "s" }, started.elapsed().as_secs_f64());
        }
        if failed_files > 0 {
            Err(Failure::new(format!("{failed_files} files were not rewritten; the note says why")))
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
