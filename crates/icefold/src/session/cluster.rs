//! What a session needs of a cluster, and what its tasks are given there.

use std::fmt;
use std::sync::Arc;

use arrow::array::{LargeBinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::execution::{SessionState, TaskContext};
use icefold_base::Result;
use icefold_storage::{Announce, NewFiles, Storage};
use icefold_table::portable::unpack;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::counters::Counters;

/// The payload that holds a source's [`Storage::access`]. The cluster keeps it up to date.
pub const ACCESS: &str = "access";

/// The payload that all tasks of a source read.
pub(crate) const SPEC: &str = "spec";

/// The payload that lists one task's files.
pub(crate) fn files_payload(partition: usize) -> String {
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
    /// Gives the fingerprints of the rows of some row groups.
    Fingerprint,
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
    pub payloads: Vec<(String, Bytes)>,
    /// The table's.
    pub storage: Storage,
    /// Where the tasks' figures are added up.
    pub counters: Counters,
    /// Where the files that tasks announce are recorded.
    pub files: NewFiles,
}

/// The way from a task to its client.
#[async_trait]
pub trait ClientLink: Announce {
    /// One of the payloads of the task's source.
    async fn payload(&self, name: &str) -> Result<Bytes>;
}

/// One attempt at one partition of a step.
pub struct Task {
    /// What it does.
    pub step: Step,
    /// Which of the step's tasks it is.
    pub partition: usize,
    /// Where its payloads are.
    pub client: Arc<dyn ClientLink>,
    /// Its memory pool and temporary folder.
    pub context: Arc<TaskContext>,
    /// What it has done so far.
    pub counters: Counters,
}

impl Task {
    pub(crate) async fn read<T: DeserializeOwned>(&self, payload: &str) -> Result<T> {
        unpack(&self.client.payload(payload).await?)
    }
}

/// The rows of [`Step::Scatter`]: the writer that a message is for, and the message.
pub fn shuffle_schema() -> SchemaRef {
    let columns = [("writer", DataType::UInt32), ("rows", DataType::LargeBinary)];
    Arc::new(Schema::new(columns.map(|(name, data_type)| Field::new(name, data_type, false)).to_vec()))
}

/// The one row of a task that neither scans nor scatters.
pub fn answer_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("answer", DataType::LargeBinary, false)]))
}

pub(crate) fn answer(bytes: &[u8]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(answer_schema(), vec![Arc::new(LargeBinaryArray::from_vec(vec![bytes]))])?)
}
