//! The extension trait.

use std::any::Any;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::MemoryCatalogProvider;
use datafusion::error::Result;
use datafusion::execution::context::SQLOptions;
use datafusion::prelude::{DataFrame, SessionContext};
use icefold_base::error;
use icefold_catalog::SqlCatalog;
use icefold_storage::Cache;
use icefold_table::catalog::Catalog;

use super::setup;
use crate::operations::maintenance::Maintenance;
use crate::rewrite::RewriteDataFiles;
use crate::session::error::{Failure, external};
use crate::session::listener::Listener;
use crate::session::{beside, resources};
use crate::sql::statements;
use crate::tables::catalog::AttachedCatalog;

mod sealed {
    pub trait Sealed {}
    impl Sealed for datafusion::prelude::SessionContext {}
}

/// Icefold's methods on a [`SessionContext`].
///
/// A name that the session has no table for is looked up in the first catalog attached. An object store that the
/// session has goes before a catalog's own. Rewrites draw on its memory pool and spill to its temporary folder.
#[async_trait]
pub trait IcefoldContext: sealed::Sealed {
    /// Attaches the embedded catalog in `folder`, under the name `default`. Nothing is made before the first write.
    fn attach_warehouse(&self, folder: &Path) -> Result<()>;

    /// Attaches a REST, SQL, Hive or Glue catalog, and its object stores, by the properties that PyIceberg takes. Nothing is
    /// contacted until a statement names it.
    ///
    /// A provider that the session has under this name, such as iceberg-datafusion's, stays, and serves its `sql`.
    fn attach_catalog(&self, name: &str, properties: &HashMap<String, String>) -> Result<()>;

    /// Attaches a catalog of your own.
    fn attach_custom_catalog(&self, name: &str, catalog: Arc<dyn Catalog>);

    /// Keeps up to `bytes` of what queries read from object stores in `folder`, and some of it in memory.
    fn set_icefold_cache(&self, folder: &Path, bytes: u64) -> Result<()>;

    /// Sends progress, notices, and scan and commit reports to `listener`.
    fn set_icefold_listener(&self, listener: Arc<dyn Listener>);

    /// The twin of [`SessionContext::sql`], which also takes Icefold's statements.
    ///
    /// As there, CREATE, ALTER and DROP take effect at once, while INSERT, DELETE, OPTIMIZE, CALL and VACUUM do
    /// nothing until the frame is executed. Dropping a running statement cancels it.
    async fn icefold_sql(&self, sql: &str) -> Result<DataFrame>;

    /// The twin of [`SessionContext::sql_with_options`]. OPTIMIZE, CALL and VACUUM count as DML.
    async fn icefold_sql_with_options(&self, sql: &str, options: SQLOptions) -> Result<DataFrame>;

    /// Starts to build an OPTIMIZE of `table`, which is named as in SQL.
    fn rewrite_data_files(&self, table: &str) -> RewriteDataFiles;

    /// The other procedures on `table`, which is named as in SQL.
    async fn maintain(&self, table: &str) -> Result<Maintenance>;

    /// Enters the table that `metadata_file` describes in its catalog, under the name `table`.
    async fn register_iceberg_table(&self, table: &str, metadata_file: &str) -> Result<()>;

    /// Waits until no statement is writing, and the cache and reports are stored. Call it before you exit, so that
    /// a cancelled statement can remove its files.
    async fn icefold_idle(&self);
}

#[async_trait]
impl IcefoldContext for SessionContext {
    fn attach_warehouse(&self, folder: &Path) -> Result<()> {
        let location =
            folder.to_str().ok_or_else(|| external(error!(Invalid, "the warehouse's path is not valid Unicode")))?;
        let catalog = SqlCatalog::sqlite("default", &folder.join("catalog.db"), Some(location)).map_err(external)?;
        self.attach_custom_catalog("default", Arc::new(catalog));
        Ok(())
    }

    fn attach_catalog(&self, name: &str, properties: &HashMap<String, String>) -> Result<()> {
        attach(self, name, icefold_catalog::open(name, properties).map_err(external)?, properties);
        Ok(())
    }

    fn attach_custom_catalog(&self, name: &str, catalog: Arc<dyn Catalog>) {
        attach(self, name, catalog, &HashMap::new());
    }

    fn set_icefold_cache(&self, folder: &Path, bytes: u64) -> Result<()> {
        let (extension, limit) = (setup::extension(self), resources(&self.task_ctx()).memory_limit());
        let cache = Cache::new(folder, bytes, (limit / 16).min(bytes as usize / 4)).map_err(external)?;
        if !cache.is_on_disk() {
            extension.notice(&format!(
                "another process is using the cache in {}, so this one caches in memory alone",
                folder.display()
            ));
        }
        extension.cache.set(cache).map_err(|_| external(error!(AlreadyExists, "this session has a cache already")))
    }

    fn set_icefold_listener(&self, listener: Arc<dyn Listener>) {
        *setup::extension(self).listener.lock() = Some(listener);
    }

    async fn icefold_sql(&self, sql: &str) -> Result<DataFrame> {
        self.icefold_sql_with_options(sql, SQLOptions::new()).await
    }

    async fn icefold_sql_with_options(&self, sql: &str, options: SQLOptions) -> Result<DataFrame> {
        setup::extension(self);
        Ok(statements::run(self, sql, options).await?)
    }

    fn rewrite_data_files(&self, table: &str) -> RewriteDataFiles {
        setup::extension(self);
        RewriteDataFiles::new(self, table)
    }

    async fn maintain(&self, table: &str) -> Result<Maintenance> {
        Ok(Maintenance::of(beside::state(self), &icefold_sql::parse_name(table).map_err(Failure::from)?).await?)
    }

    async fn register_iceberg_table(&self, table: &str, metadata_file: &str) -> Result<()> {
        let name = icefold_sql::parse_name(table).map_err(Failure::from)?;
        Ok(Maintenance::register(beside::state(self), &name, metadata_file).await.map(drop)?)
    }

    async fn icefold_idle(&self) {
        let extension = setup::extension(self);
        extension.tasks.wait().await;
        if let Some(cache) = extension.cache.get() {
            cache.flush().await;
        }
    }
}

fn attach(ctx: &SessionContext, name: &str, catalog: Arc<dyn Catalog>, properties: &HashMap<String, String>) {
    let extension = setup::extension(ctx);
    extension.default_catalog.lock().get_or_insert_with(|| name.into());
    let ours = Arc::new(AttachedCatalog::new(name, catalog, properties, ctx.runtime_env(), extension));
    // DataFusion's own catalog in memory is no provider that a host would miss.
    let is_hosts = |known: &dyn Any| !known.is::<AttachedCatalog>() && !known.is::<MemoryCatalogProvider>();
    if ctx.catalog(name).is_some_and(|known| is_hosts(known.as_ref())) {
        beside::attach(ctx, name, ours);
    } else {
        ctx.register_catalog(name, ours);
    }
}
