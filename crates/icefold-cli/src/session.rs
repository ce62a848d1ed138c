//! Sets up the DataFusion session that the command runs in.

use std::path::Path;
use std::sync::Arc;

use datafusion::execution::disk_manager::DEFAULT_MAX_TEMP_DIRECTORY_SIZE;
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use icefold::{IcefoldContext, Listener};
use icefold_sql::DialectChoice;

use crate::catalogs::Catalogs;
use crate::failure::Failure;
use crate::flags::Flags;
use crate::progress::Console;

pub async fn create(flags: &Flags, warehouse: Option<&Path>, console: Arc<Console>) -> Result<SessionContext, Failure> {
    with_catalogs(flags, Catalogs::find(flags, warehouse, console.as_ref())?, console).await
}

pub async fn with_catalogs(
    flags: &Flags,
    catalogs: Catalogs,
    listener: Arc<dyn Listener>,
) -> Result<SessionContext, Failure> {
    let mut config = SessionConfig::new()
        .with_target_partitions(flags.threads())
        .with_default_catalog_and_schema(&catalogs.default, "default")
        .with_create_default_catalog_and_schema(false)
        .with_information_schema(true);
    if flags.memory_limit.is_none() {
        config.set_extension(Arc::new(icefold::hosting::DefaultMemoryLimit));
    }
    let mut runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(GreedyMemoryPool::new(flags.memory_limit())));
    if let Some(folder) = &flags.temp_dir {
        std::fs::create_dir_all(folder)
            .and_then(|()| tempfile::tempfile_in(folder))
            .map_err(|cause| Failure::new(format!("cannot use --temp-dir {}: {cause}", folder.display())))?;
        runtime = runtime.with_temp_file_path(folder);
    }
    if let Some(limit) = flags.temp_limit {
        // DataFusion's own default would be taken for no limit.
        runtime = runtime.with_max_temp_directory_size(limit - u64::from(limit == DEFAULT_MAX_TEMP_DIRECTORY_SIZE));
    }
    let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc()?);
    ctx.set_icefold_listener(listener);
    #[cfg(feature = "server")]
    icefold_service::register_history_functions(&ctx, &catalogs.history(flags));
    #[cfg(not(feature = "server"))]
    for name in ["icefold_runs", "icefold_queries", "suggest_cluster_keys"] {
        ctx.register_udtf(name, Arc::new(ServersFunction(name)));
    }
    catalogs.attach(&ctx)?;
    if flags.cache_dir.is_some() || flags.cache_size.is_some() {
        let usual =
            std::env::var_os("XDG_CACHE_HOME").map(Into::into).or(std::env::home_dir().map(|home| home.join(".cache")));
        let folder = flags.cache_dir.clone().or(usual).ok_or_else(|| Failure::new("--cache-size needs --cache-dir"))?;
        ctx.set_icefold_cache(&folder, flags.cache_size.unwrap_or(10 << 30))?;
    }
    crate::ssb::register_generators(&ctx);
    if let Some(scheduler) = &flags.scheduler {
        #[cfg(feature = "cluster")]
        crate::cluster::connect(&ctx, flags, scheduler).await?;
        #[cfg(not(feature = "cluster"))]
        return Err(icefold::Error::left_out(&format!("--scheduler {scheduler}"), "cluster").into());
    }
    icefold::hosting::choose_dialect(&ctx, flags.dialect.map_or(DialectChoice::Open, DialectChoice::Stated));
    for (key, value) in flags.conf(true) {
        icefold::hosting::set_spark(&ctx, key, value).await?;
    }
    Ok(ctx)
}

/// Stands in for a function that reads the server's history.
#[cfg(not(feature = "server"))]
#[derive(Debug)]
struct ServersFunction(&'static str);

#[cfg(not(feature = "server"))]
impl datafusion::catalog::TableFunctionImpl for ServersFunction {
    fn call_with_args(
        &self,
        _arguments: datafusion::catalog::TableFunctionArgs,
    ) -> datafusion::error::Result<Arc<dyn datafusion::catalog::TableProvider>> {
        Err(datafusion::error::DataFusionError::External(icefold::Error::left_out(self.0, "server").into()))
    }
}
