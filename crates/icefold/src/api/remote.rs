//! What a cluster needs of Icefold, and Icefold of a cluster.
//!
//! The client describes some work as a [`Source`]. A [`Cluster`] gets its payloads to the executors, and has a
//! [`Worker`] there run each [`Task`].

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::prelude::SessionContext;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use icefold_storage::{HandedOn, Storage};
use icefold_table::portable::unpack;
use tokio_util::task::TaskTracker;

use super::setup;
use crate::rewrite;
pub use crate::session::cluster::{
    ACCESS, ClientLink, Cluster, Shape, Source, Step, Task, answer_schema, shuffle_schema,
};
pub use crate::session::counters::Counters;
use crate::tables::remote_scan as scan;
pub use crate::tables::remote_scan::{is_scan, scan_source};

/// From now on the session's OPTIMIZE and SELECT run on `cluster`.
pub fn use_cluster(ctx: &SessionContext, cluster: Arc<dyn Cluster>) {
    *setup::extension(ctx).cluster.lock() = Some(cluster);
}

/// The tasks that [`crate::IcefoldContext::icefold_idle`] waits for.
pub fn background_tasks(ctx: &SessionContext) -> TaskTracker {
    setup::extension(ctx).tasks.clone()
}

/// Adds all the functions that a client's plans may call.
pub fn register_functions(state: &mut SessionState) {
    setup::register_functions(state);
    icefold_expr::register_kernels(state);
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
            let client = task.client.clone();
            let renew = move || {
                let client = client.clone();
                async move { unpack(&client.payload(ACCESS).await?) }.boxed()
            };
            let access = task.read(ACCESS).await?;
            let storage = Storage::local().with_stores(self.stores.stores(access, renew));
            match task.step {
                Step::Scan => scan::run(task, storage).await,
                _ => rewrite::run_task(task, storage, shuffled).await,
            }
        };
        stream::once(start).try_flatten().err_into().boxed()
    }
}
