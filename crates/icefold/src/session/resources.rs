//! A session's memory pool, temporary folder and threads, as the crates below DataFusion take them.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::{DEFAULT_MAX_TEMP_DIRECTORY_SIZE, DiskManager};
use datafusion::execution::memory_pool::{self, MemoryConsumer, MemoryLimit, MemoryReservation};
use icefold_base::resources::{MemoryPool, Reservation, Resources, affordable_threads};
use icefold_base::temp_space::TempSpace;
use parking_lot::Mutex;

/// As an extension of a session's configuration, says that its pool's limit is a default and nobody's choice.
#[derive(Debug)]
pub struct DefaultMemoryLimit;

/// The session's memory pool, temporary folder and parallelism.
pub(crate) fn resources(context: &TaskContext) -> Resources {
    let (config, memory) = (context.session_config(), Pool(context.memory_pool().clone()));
    Resources {
        is_limit_chosen: memory.limit().is_some() && config.get_extension::<DefaultMemoryLimit>().is_none(),
        threads: affordable_threads(config.target_partitions(), memory.limit().unwrap_or(usize::MAX)),
        memory: Arc::new(memory),
        temp: temp_space(&context.runtime_env().disk_manager),
    }
}

fn temp_space(disk: &Arc<DiskManager>) -> TempSpace {
    /// DataFusion counts only files that have names, so ours are counted here, for all sessions of one disk manager.
    static USED: Mutex<Vec<(Weak<DiskManager>, Arc<AtomicU64>)>> = Mutex::new(Vec::new());
    if !disk.tmp_files_enabled() {
        return TempSpace::default();
    }
    let (mut all, own) = (USED.lock(), Arc::downgrade(disk));
    all.retain(|entry| entry.0.strong_count() > 0);
    let used = all.iter().find(|entry| entry.0.ptr_eq(&own)).map(|entry| entry.1.clone()).unwrap_or_else(|| {
        let used = Arc::<AtomicU64>::default();
        all.push((own, used.clone()));
        used
    });
    let limit = Some(disk.max_temp_directory_size()).filter(|&limit| limit != DEFAULT_MAX_TEMP_DIRECTORY_SIZE);
    TempSpace::new(disk.temp_dir_paths().pop().unwrap_or_else(std::env::temp_dir), limit, used)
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
