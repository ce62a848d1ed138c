//! Keeps other threads from taking the GIL back while Python exits. Python would end them in a way that aborts Rust.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// How long cancelled statements get to remove their uncommitted files.
const GRACE: Duration = Duration::from_secs(5);

/// The thread that exits, once it has begun to.
static EXITING: OnceLock<ThreadId> = OnceLock::new();
static WAITERS: AtomicUsize = AtomicUsize::new(0);

/// A thread that waits for a statement.
pub(crate) struct Waiter(());

impl Waiter {
    pub(crate) fn new() -> Self {
        WAITERS.fetch_add(1, Ordering::SeqCst);
        Self(())
    }

    /// Call it without the GIL. If Python is exiting on another thread, it runs `clean_up` and never returns.
    pub(crate) fn stop_if_exiting(&self, clean_up: impl FnOnce()) {
        if EXITING.get().is_some_and(|exiting| *exiting != thread::current().id()) {
            clean_up();
            WAITERS.fetch_sub(1, Ordering::SeqCst);
            loop {
                thread::park();
            }
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        WAITERS.fetch_sub(1, Ordering::SeqCst);
    }
}

/// For `atexit`.
#[pyfunction]
pub(crate) fn before_exit(py: Python<'_>) {
    EXITING.get_or_init(|| thread::current().id());
    let started = Instant::now();
    while WAITERS.load(Ordering::SeqCst) > 0 && started.elapsed() < GRACE {
        py.detach(|| thread::sleep(Duration::from_millis(10)));
    }
}
