//! A session's memory pool, temporary folder and threads, as the crates below DataFusion take them.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{self, MemoryConsumer, MemoryLimit, MemoryReservation};
use icefold_base::resources::{MemoryPool, Reservation, Resources};

/// The session's memory pool, temporary folder and parallelism.
pub(crate) fn resources(context: &TaskContext) -> Resources {
    let disk = &context.runtime_env().disk_manager;
    let temp_dir = disk.tmp_files_enabled().then(|| disk.temp_dir_paths().pop().unwrap_or_else(std::env::temp_dir));
    Resources {
        memory: Arc::new(Pool(context.memory_pool().clone())),
        temp_dir,
        threads: context.session_config().target_partitions(),
    }
}

#[derive(Debug)]
struct Pool(Arc<dyn memory_pool::MemoryPool>);

#[derive(Debug)]
struct Reserved(MemoryReservation);

impl MemoryPool for Pool {
    fn limit(&self) -> Option<usize> {
        if let MemoryLimit::Finite(bytes) = self.0.memory_limit() { Some(bytes) } else { None }
    }

    fn reserve(&self, name: &str) -> Box<dyn Reservation> {
        Box::new(Reserved(MemoryConsumer::new(name).register(&self.0)))
    }
}

impl Reservation for Reserved {
    fn try_resize(&self, bytes: usize) -> bool {
        self.0.try_resize(bytes).is_ok()
    }
}
