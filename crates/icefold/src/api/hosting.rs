//! What a server needs to give each of its users a session.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use datafusion::catalog::{CatalogProviderList, MemoryCatalogProviderList};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;
use icefold_base::resources::Resources;
use icefold_sql::DialectChoice;
use icefold_sql::ast::Name;
use icefold_storage::{Fence, Storage};
use icefold_table::catalog::Catalog;
use icefold_table::predicate::Predicate;
use icefold_table::{Table, TableName};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

pub use super::messages::{for_users, place_of_name};
use super::setup;
pub use crate::expressions::types::{column_sql, transform_sql, type_sql};
pub use crate::operations::health;
pub use crate::session::DefaultMemoryLimit;
use crate::session::Extension;
use crate::session::beside::{self, Beside};
use crate::session::listener::Report;
use crate::tables::catalog::Resolver;

/// An attached catalog.
#[derive(Debug, Clone)]
pub struct Attached {
    /// Its name in the session.
    pub name: String,
    /// The catalog.
    pub catalog: Arc<dyn Catalog>,
    /// Where its tables' files are.
    pub storage: Storage,
}

/// The session's Iceberg catalogs, by name.
pub fn catalogs(ctx: &SessionContext) -> Vec<Attached> {
    let (state, mut names) = (beside::state(ctx), ctx.catalog_names());
    names.sort();
    let attached = names.iter().filter_map(|name| Resolver::new(&state).catalog(name));
    attached.map(|own| Attached { name: own.name, catalog: own.catalog, storage: own.storage }).collect()
}

/// The table of this name, as SQL would find it, with its catalog's name.
pub async fn table(ctx: &SessionContext, name: &Name) -> Result<(String, Table)> {
    let (catalog, table) = Resolver::new(&beside::state(ctx)).iceberg_table_and_catalog(name).await?;
    Ok((catalog.name, table))
}

/// The views and other tables that the session itself has in a namespace of an attached catalog.
pub fn local_tables(ctx: &SessionContext, catalog: &str, namespace: &str) -> Vec<TableName> {
    Resolver::new(&beside::state(ctx)).catalog(catalog).map_or(Vec::new(), |own| own.local_tables(namespace))
}

/// The table that a query has scanned and what it wanted of it, if that is what `report` is of.
pub fn scanned(report: &Report) -> Option<(&Table, &Predicate)> {
    report.wanted.as_ref().map(|(table, predicate)| (table, predicate))
}

/// The session's memory, temporary folder and threads.
pub fn resources(ctx: &SessionContext) -> Resources {
    crate::session::resources(&ctx.task_ctx())
}

/// What `SET key = value` does for a setting of Spark's.
pub async fn set_spark(ctx: &SessionContext, key: &str, value: &str) -> Result<()> {
    setup::extension(ctx);
    Ok(crate::sql::statements::set_spark(ctx, key, value).await?)
}

/// How the session has come by its dialect.
pub fn dialect(ctx: &SessionContext) -> DialectChoice {
    *setup::extension(ctx).dialect.lock()
}

/// Gives the session a dialect, or leaves that open. An embedding program's has stated DataFusion's.
pub fn choose_dialect(ctx: &SessionContext, choice: DialectChoice) {
    *setup::extension(ctx).dialect.lock() = choice;
}

/// Checks the syntax of a statement, and the names of any procedure and its arguments, without running it.
///
/// `choice` is the dialect that it would be read in, and becomes that of the statement after it.
pub fn check(ctx: &SessionContext, sql: &str, choice: &mut DialectChoice) -> Result<()> {
    setup::extension(ctx);
    Ok(crate::sql::statements::check(ctx, sql, choice)?)
}

/// Each procedure's name, with those of its arguments.
pub fn procedures() -> Vec<(&'static str, Vec<&'static str>)> {
    crate::sql::procedures::signatures()
}

/// The functions that may stand in `FROM`, beside those that are registered in the session.
pub fn file_functions() -> impl Iterator<Item = &'static str> {
    crate::sql::sources::functions()
}

/// The names that may follow a table's, as in `db.t.files`.
pub fn metadata_tables() -> impl Iterator<Item = &'static str> {
    icefold_table::metadata_tables::Kind::NAMES.split(' ')
}

/// Does `work` on a thread of its own, since planning and printing hold a thread for as long as they take.
///
/// Gives `None` soon after `cancel`, even if the work has not noticed by then.
pub async fn until_cancelled<T: Send + 'static>(
    cancel: &CancellationToken,
    work: impl Future<Output = T> + Send + 'static,
) -> Option<T> {
    const GRACE: Duration = Duration::from_millis(500);
    let (own, runtime) = (cancel.child_token(), tokio::runtime::Handle::current());
    let _cancel_on_drop = own.clone().drop_guard();
    let gives_up = async {
        cancel.cancelled().await;
        // The runtime's own timers may be held up too.
        spawn_blocking(|| std::thread::sleep(GRACE)).await.ok();
    };
    tokio::select! {
        done = spawn_blocking(move || runtime.block_on(own.run_until_cancelled(work))) => match done {
            Err(failure) if failure.is_panic() => std::panic::resume_unwind(failure.into_panic()),
            other => other.ok().flatten(),
        },
        () = gives_up => None,
    }
}

/// A session with the catalogs, cache and cluster of `base`, that reaches no file outside `fence`.
///
/// It begins with the same settings, and has its own views, listener and background tasks.
pub fn fenced_session(base: &SessionContext, fence: &Fence, pool: Arc<dyn MemoryPool>) -> Result<SessionContext> {
    let (shared, mut state) = (setup::extension(base), beside::state(base));
    let extension = Arc::new(Extension {
        default_catalog: shared.default_catalog.lock().clone().into(),
        cluster: shared.cluster().into(),
        home: shared.home.clone(),
        cache: shared.cache.clone(),
        overwrites_dynamically: shared.overwrites_dynamically.load(Ordering::Relaxed).into(),
        audit: shared.audit().into(),
        dialect: (*shared.dialect.lock()).into(),
        is_fenced: true,
        ..Extension::default()
    });
    extension.tasks.close();
    let catalogs = MemoryCatalogProviderList::new();
    for attached in base.catalog_names().iter().filter_map(|name| Resolver::new(&state).catalog(name)) {
        catalogs.register_catalog(attached.name.clone(), Arc::new(attached.for_session(&extension, fence)));
    }
    state.config_mut().set_extension(extension);
    // Those of `base` are not fenced in.
    state.config_mut().set_extension(Arc::new(Beside::default()));
    let runtime = RuntimeEnvBuilder::from_runtime_env(&base.runtime_env()).with_memory_pool(pool).build_arc()?;
    let state = SessionStateBuilder::new_from_existing(state).with_catalog_list(Arc::new(catalogs));
    Ok(SessionContext::new_with_state(state.with_runtime_env(runtime).build()))
}
