//! What a cluster needs of Icefold, and Icefold of a cluster. It serves `icefold-cluster`, and is no stable API.
//!
//! The client describes some work as a [`Source`]. A cluster gets its papers to the executors, and has a [`Worker`]
//! there run each [`Task`].

mod scan;
mod worker;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use icefold_table::Result;
use icefold_table::storage::{NewFiles, Storage};
pub use scan::{is_scan, scan_source};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
pub(crate) use worker::answer;
pub use worker::{Board, Task, Worker, answer_schema, shuffle_schema};

use crate::optimize::JobMetrics;
use crate::session::Extension;

/// The paper that holds a source's [`Storage::access`]. The cluster keeps it up to date.
pub const ACCESS: &str = "access";
/// The paper that all tasks of a source read.
pub(crate) const ORDER: &str = "order";

/// The paper that lists one task's files.
pub(crate) fn files_paper(partition: usize) -> String {
    format!("files-{partition}")
}

/// Runs tasks in other processes.
#[async_trait]
pub trait Cluster: fmt::Debug + Send + Sync {
    /// `HOST:PORT`.
    fn scheduler(&self) -> &str;

    /// How many tasks it runs at once. It is an error if that is none.
    async fn slots(&self) -> Result<usize>;

    /// Runs the tasks of `source`, and returns one answer for each task of the last step.
    ///
    /// When it returns, [`Source::files`] has every file that any attempt has begun.
    async fn run(&self, source: Source, shape: Shape, cancel: &CancellationToken) -> Result<Vec<Bytes>>;

    /// `state`, changed so that its queries run on the cluster.
    async fn for_queries(&self, state: SessionState) -> Result<SessionState>;
}

/// From now on the session's OPTIMIZE and SELECT run on `cluster`.
pub fn use_cluster(ctx: &SessionContext, cluster: Arc<dyn Cluster>) {
    *Extension::of(ctx).cluster.lock() = Some(cluster);
}

/// The tasks that [`crate::IcefoldContext::icefold_idle`] waits for.
pub fn background_tasks(ctx: &SessionContext) -> TaskTracker {
    Extension::of(ctx).tasks.clone()
}

/// Adds all the functions that a client's plans may call.
pub fn register_functions(state: &mut SessionState) {
    crate::functions::register(state);
    icefold_expr::register_kernels(state);
}

/// What a task does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Step {
    /// Emits the rows of some files.
    Scan,
    /// Counts the live rows of some files, and samples their keys.
    Survey,
    /// Rewrites some files by itself.
    Rewrite,
    /// Emits the rows of some files, by bucket.
    Scatter,
    /// Writes the buckets that it is given.
    Write,
}

/// The tasks of a job.
#[derive(Debug, Clone, Copy)]
pub enum Shape {
    /// This many, which do not depend on each other.
    Each(Step, usize),
    /// [`Step::Scatter`], a shuffle, and [`Step::Write`].
    Shuffle {
        /// The tasks before the shuffle.
        readers: usize,
        /// The tasks after it.
        writers: usize,
    },
}

/// Some work on one table.
#[derive(Debug, Clone)]
pub struct Source {
    /// What its tasks fetch, by name.
    pub papers: Vec<(String, Bytes)>,
    /// The table's.
    pub storage: Storage,
    /// Where the tasks' figures are added up.
    pub counters: Counters,
    /// Where the files that tasks announce are recorded.
    pub files: NewFiles,
}

/// What has been read and written.
#[derive(Debug, Clone, Default)]
pub struct Counters(pub(crate) Arc<JobMetrics>);

impl Counters {
    /// The figures so far, always in the same order.
    pub fn values(&self) -> Vec<u64> {
        self.0.of_tasks().map(|counter| counter.get()).collect()
    }

    /// The files and the rows written.
    pub fn written(&self) -> (u64, u64) {
        (self.0.write.files_written.get(), self.0.write.rows_written.get())
    }

    /// Adds to each figure, in that order.
    pub fn add(&self, amounts: impl IntoIterator<Item = u64>) {
        self.0.of_tasks().zip(amounts).for_each(|(counter, amount)| counter.add(amount));
    }
}
