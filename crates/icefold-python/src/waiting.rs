//! Waits for a session's work without the GIL, and meanwhile obeys Ctrl-C and passes on what the work reports.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use datafusion::prelude::SessionContext;
use icefold::{IcefoldContext, Listener, Progress, Report, hosting};
use icefold_base::error;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::runtime::{Handle, Runtime};
use tokio_util::sync::CancellationToken;

use crate::errors::exception;
use crate::exiting::Waiter;

/// How soon Ctrl-C is noticed.
const PATIENCE: Duration = Duration::from_millis(50);

/// What the work has reported since Python was last told. Its tasks must never wait for the GIL.
#[derive(Default)]
pub(crate) struct Heard {
    progress: Mutex<Option<Progress>>,
    notices: Mutex<Vec<String>>,
    committed: Mutex<Option<i64>>,
}

impl Listener for Heard {
    fn progress(&self, progress: &Progress) {
        *self.progress.lock() = Some(progress.clone());
    }

    fn notice(&self, message: &str) {
        self.notices.lock().push(message.into());
    }

    fn report(&self, report: &Report) {
        report.committed_snapshot_id().inspect(|id| *self.committed.lock() = Some(*id));
    }
}

/// A session, with all that its results need after it has been closed.
pub(crate) struct Engine {
    pub(crate) ctx: SessionContext,
    handle: Handle,
    runtime: Option<Runtime>,
    heard: Arc<Heard>,
    /// Has the methods `progress` and `notice`.
    watcher: Py<PyAny>,
    process: u32,
}

impl Engine {
    pub(crate) fn new(runtime: Runtime, ctx: SessionContext, heard: Arc<Heard>, watcher: Py<PyAny>) -> Self {
        Self {
            ctx,
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
            heard,
            watcher,
            process: std::process::id(),
        }
    }

    fn tell(&self, py: Python<'_>) -> PyResult<()> {
        let (notices, progress) = (std::mem::take(&mut *self.heard.notices.lock()), self.heard.progress.lock().take());
        for notice in notices {
            self.watcher.call_method1(py, "notice", (notice,))?;
        }
        if let Some(Progress { table, rows, rows_read, rows_written, .. }) = progress {
            self.watcher.call_method1(py, "progress", (table, rows, rows_read, rows_written))?;
        }
        Ok(())
    }

    /// Gives the outcome of `work`. An exception meanwhile, such as `KeyboardInterrupt`, cancels it, and is raised
    /// once it has removed its uncommitted files.
    pub(crate) fn wait<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl Future<Output = T> + Send + 'static,
    ) -> PyResult<T> {
        // The child of a fork has none of the runtime's threads, and would wait for ever.
        if self.process != std::process::id() {
            return Err(exception(error!(
                Invalid,
                "a connection cannot be used after a fork; connect in the new process"
            )));
        }
        let (cancel, (sender, mut receiver)) = (CancellationToken::new(), channel());
        let (ctx, token) = (self.ctx.clone(), cancel.clone());
        self.heard.committed.lock().take();
        self.handle.spawn(async move {
            let outcome = hosting::until_cancelled(&token, work).await;
            if outcome.is_none() {
                ctx.icefold_idle().await;
            }
            sender.send(outcome).ok();
        });
        let (mut raised, waiter) = (None, Waiter::new());
        loop {
            let (own, waiter, cancel): (&mut Receiver<_>, _, _) = (&mut receiver, &waiter, &cancel);
            let answer = py.detach(move || {
                let answer = own.recv_timeout(PATIENCE);
                waiter.stop_if_exiting(|| {
                    cancel.cancel();
                    own.recv().ok();
                });
                answer
            });
            if raised.is_none() {
                raised = py.check_signals().and_then(|()| self.tell(py)).err().inspect(|_| cancel.cancel());
            }
            match (answer, raised.take()) {
                (Err(RecvTimeoutError::Timeout), still) => raised = still,
                (_, Some(raised)) => {
                    let committed = self.heard.committed.lock().take();
                    committed
                        .inspect(|id| self.heard.notice(&format!("cancelled, after snapshot {id} had been committed")));
                    self.heard.progress.lock().take();
                    self.tell(py).ok();
                    return Err(raised);
                }
                (answer, None) => {
                    return answer.ok().flatten().ok_or_else(|| exception(error!(Internal, "internal error")));
                }
            }
        }
    }
}

impl Drop for Engine {
    /// The GIL may be held here, and a task that reads an input may be waiting for it.
    fn drop(&mut self) {
        match self.runtime.take() {
            Some(runtime) if self.process == std::process::id() => runtime.shutdown_background(),
            inherited => std::mem::forget(inherited),
        }
    }
}
