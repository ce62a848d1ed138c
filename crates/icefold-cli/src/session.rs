//! Sets up the DataFusion session that the command runs in.

use std::path::Path;
use std::sync::Arc;

use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use icefold::IcefoldContext;
use icefold_sql::DialectChoice;
use sysinfo::System;

use crate::catalogs::Catalogs;
use crate::console::Console;
use crate::failure::Failure;
use crate::flags::Flags;

pub async fn create(flags: &Flags, warehouse: Option<&Path>, console: Arc<Console>) -> Result<SessionContext, Failure> {
    with_catalogs(flags, Catalogs::find(flags, warehouse, console.as_ref())?, console).await
}

pub async fn with_catalogs(
    flags: &Flags,
    catalogs: Catalogs,
    console: Arc<Console>,
) -> Result<SessionContext, Failure> {
    let config = SessionConfig::new()
        .with_target_partitions(flags.threads())
        .with_default_catalog_and_schema(&catalogs.default, "default")
        .with_create_default_catalog_and_schema(false)
        .with_information_schema(true);
    let mut runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(GreedyMemoryPool::new(memory_limit(flags))));
    if let Some(folder) = &flags.temp_dir {
        std::fs::create_dir_all(folder)
            .map_err(|cause| Failure::new(format!("cannot use --temp-dir {}: {cause}", folder.display())))?;
        runtime = runtime.with_temp_file_path(folder);
    }
    let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc()?);
    ctx.set_icefold_listener(console);
    icefold_service::register_history_functions(&ctx, &catalogs.history(flags));
    catalogs.attach(&ctx)?;
    if flags.cache_dir.is_some() || flags.cache_size.is_some() {
        let usual =
            std::env::var_os("XDG_CACHE_HOME").map(Into::into).or(std::env::home_dir().map(|home| home.join(".cache")));
        let folder = flags.cache_dir.clone().or(usual).ok_or_else(|| Failure::new("--cache-size needs --cache-dir"))?;
        ctx.set_icefold_cache(&folder, flags.cache_size.unwrap_or(10 << 30))?;
    }
    crate::demo::register_generators(&ctx);
    if let Some(scheduler) = &flags.scheduler {
        icefold_cluster::connect_with(&ctx, scheduler, &flags.security()).await?;
    }
    icefold::hosting::choose_dialect(&ctx, flags.dialect.map_or(DialectChoice::Open, DialectChoice::Stated));
    for (key, value) in flags.conf(true) {
        icefold::hosting::set_spark(&ctx, key, value).await?;
    }
    Ok(ctx)
}

pub fn memory_limit(flags: &Flags) -> usize {
    flags.memory_limit.unwrap_or_else(|| usable_memory() / 2) as usize
}

/// The machine's memory, or the control group's if that is less.
fn usable_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    let own_group = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let folders =
        own_group.lines().filter_map(|line| line.strip_prefix("0::/")).flat_map(|path| Path::new(path).ancestors());
    let limit_of = |folder: &Path| {
        std::fs::read_to_string(Path::new("/sys/fs/cgroup").join(folder).join("memory.max")).ok()?.trim().parse().ok()
    };
    let limits = folders.filter_map(limit_of).chain(system.cgroup_limits().map(|limits| limits.total_memory));
    limits.chain([system.total_memory()]).filter(|&bytes| bytes > 0).min().unwrap_or(4 << 30)
}
