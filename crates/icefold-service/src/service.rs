//! What the ports and the auto-optimizer share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::prelude::SessionContext;
use futures::FutureExt;
use icefold::{IcefoldContext, hosting};
use icefold_base::resources::Resources;
use icefold_storage::Fence;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Options;
use crate::failure::{Failure, Kind, Result};
use crate::history::History;
use crate::learning::Learning;
use crate::metrics::Counters;
use crate::seen_ids::SeenIds;
use crate::tables::registry::Registry;
use crate::tables::watched::Shared;

pub(crate) struct Service {
    pub(crate) options: Options,
    base: SessionContext,
    fence: Fence,
    pub(crate) query_pool: Arc<dyn MemoryPool>,
    /// Each automatic run has its own memory, so that neither it nor a query can make the other fail.
    pub(crate) run_memory: usize,
    pub(crate) has_ports: bool,
    pub(crate) history: Arc<History>,
    pub(crate) registry: Registry,
    pub(crate) learning: Learning,
    /// For what the server works out by itself.
    pub(crate) resources: Resources,
    pub(crate) counters: Counters,
    pub(crate) query_places: Arc<Semaphore>,
    cancellable: Mutex<HashMap<String, CancellationToken>>,
    pub(crate) seen_ids: SeenIds,
    pub(crate) stopping: CancellationToken,
    pub(crate) tasks: TaskTracker,
}

/// Work that [`Service::cancel`] finds by its id until this is dropped.
pub(crate) struct Cancellable {
    service: Arc<Service>,
    id: String,
    pub(crate) token: CancellationToken,
}

impl Service {
    pub(crate) fn new(base: SessionContext, options: Options, has_ports: bool) -> icefold_base::Result<Arc<Self>> {
        let for_runs = match (has_ports, options.is_read_only) {
            (false, _) => options.memory_limit,
            (true, true) => 0,
            (true, false) => options.memory_limit / 2,
        };
        let around = Fence::around(&options.locations)?.hiding(&options.history)?;
        let fence = options.private_files.iter().try_fold(around, |fence, file| fence.hiding(file))?;
        Ok(Arc::new(Self {
            resources: hosting::resources(&base),
            base,
            learning: Learning::default(),
            fence,
            query_pool: Arc::new(GreedyMemoryPool::new(options.memory_limit - for_runs)),
            run_memory: for_runs / options.max_runs.max(1),
            has_ports,
            history: Arc::new(History::new(&options.history)),
            registry: Registry::default(),
            counters: Counters::new().map_err(|cause| icefold_base::error!(Internal, "{cause}"))?,
            query_places: Arc::new(Semaphore::new(options.max_queries)),
            cancellable: Mutex::default(),
            seen_ids: SeenIds::default(),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
            options,
        }))
    }

    /// A new session. The auto-optimizer's are fenced in too, since a table's properties can name any path.
    pub(crate) fn context(&self, pool: Arc<dyn MemoryPool>) -> Result<SessionContext> {
        Ok(hosting::fenced_session(&self.base, &self.fence, pool)?)
    }

    /// What a look at a table needs.
    pub(crate) fn shared(&self) -> Shared<'_> {
        Shared {
            history: &self.history,
            resources: &self.resources,
            interval: self.options.interval,
            has_ports: self.has_ports,
        }
    }

    /// Stores what queries have shown, once in each interval, until the service stops.
    pub(crate) fn keep_learning(self: &Arc<Self>) {
        /// How long stopping waits for the last of it.
        const GRACE: Duration = Duration::from_secs(5);
        let own = self.clone();
        let learn = async move {
            while !own.stopping.is_cancelled() {
                own.stopping.run_until_cancelled(tokio::time::sleep(own.options.interval)).await;
                let is_last = own.stopping.is_cancelled();
                tokio::select! {
                    () = own.learning.store(is_last, &own.resources) => {}
                    () = own.stopping.cancelled().then(|()| tokio::time::sleep(GRACE)) => {}
                }
            }
        };
        if !self.options.is_read_only {
            self.tasks.spawn(learn);
        }
    }

    pub(crate) fn query_place(&self) -> Result<OwnedSemaphorePermit> {
        self.query_places.clone().try_acquire_owned().map_err(|_| {
            let limit = self.options.max_queries;
            Failure::new(
                Kind::Busy,
                format!("too many statements at once; try again, or raise --max-queries ({limit})"),
            )
        })
    }

    pub(crate) fn cancellable(self: &Arc<Self>, id: &str) -> Result<Cancellable> {
        let (token, mut all) = (self.stopping.child_token(), self.cancellable.lock());
        if all.contains_key(id) {
            icefold_base::bail!(Conflict, "a request with this id is still running; give each its own");
        }
        all.insert(id.into(), token.clone());
        Ok(Cancellable { service: self.clone(), id: id.into(), token })
    }

    /// Whether anything of this id was running.
    pub(crate) fn cancel(&self, id: &str) -> bool {
        self.cancellable.lock().get(id).inspect(|token| token.cancel()).is_some()
    }

    pub(crate) async fn shut_down(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.base.icefold_idle().await;
        self.history.close().await;
    }
}

impl Drop for Cancellable {
    fn drop(&mut self) {
        self.service.cancellable.lock().remove(&self.id);
    }
}
