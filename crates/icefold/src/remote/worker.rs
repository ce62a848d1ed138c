//! Runs tasks on an executor.

use std::sync::Arc;

use arrow::array::{LargeBinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use icefold_table::portable::unpack;
use icefold_table::storage::{Announce, HandedOn, Storage};
use serde::de::DeserializeOwned;

use super::{ACCESS, Counters, Step, scan};
use crate::error::Result;
use crate::optimize;

/// The way from a task to its client.
#[async_trait]
pub trait Board: Announce {
    /// One of the papers of the task's source.
    async fn paper(&self, name: &str) -> icefold_table::Result<Bytes>;
}

/// One attempt at one partition of a step.
pub struct Task {
    /// What it does.
    pub step: Step,
    /// Which of the step's tasks it is.
    pub partition: usize,
    /// Where its papers are.
    pub board: Arc<dyn Board>,
    /// Its memory pool and temporary folder.
    pub context: Arc<TaskContext>,
    /// What it has done so far.
    pub counters: Counters,
}

impl Task {
    pub(crate) async fn read<T: DeserializeOwned>(&self, paper: &str) -> Result<T> {
        Ok(unpack(&self.board.paper(paper).await?)?)
    }
}

/// What the tasks of one executor share.
#[derive(Debug, Default)]
pub struct Worker {
    stores: HandedOn,
}

impl Worker {
    /// The task's output. [`Step::Write`] takes `shuffled` rows, of [`shuffle_schema`].
    ///
    /// A task that fails, or is dropped before it has answered, removes its files.
    pub fn run(
        self: Arc<Self>,
        task: Task,
        shuffled: Option<SendableRecordBatchStream>,
    ) -> BoxStream<'static, datafusion::error::Result<RecordBatch>> {
        let start = async move {
            let board = task.board.clone();
            let renew = move || {
                let board = board.clone();
                async move { unpack(&board.paper(ACCESS).await?) }.boxed()
            };
            let access = task.read(ACCESS).await?;
            let storage = Storage::local().with_stores(self.stores.stores(access, renew));
            match task.step {
                Step::Scan => scan::run(task, storage).await,
                _ => optimize::run_task(task, storage, shuffled).await,
            }
        };
        stream::once(start).try_flatten().err_into().boxed()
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
