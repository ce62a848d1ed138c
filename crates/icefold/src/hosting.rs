//! What a server needs to give each of its users a session. It serves `icefold-service`, and is no stable API.

use std::sync::Arc;

use datafusion::catalog::{CatalogProviderList, MemoryCatalogProviderList};
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use icefold_sql::ast::Name;
use icefold_table::Table;
use icefold_table::catalog::Catalog;
use icefold_table::storage::{Fence, Storage};

use crate::catalog::Resolver;
use crate::session::Extension;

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
    let (state, mut names) = (ctx.state(), ctx.catalog_names());
    names.sort();
    let attached = names.iter().filter_map(|name| Resolver::new(&state).catalog(name));
    attached.map(|own| Attached { name: own.name, catalog: own.catalog, storage: own.storage }).collect()
}

/// The table of this name, as SQL would find it, with its catalog's name.
pub async fn table(ctx: &SessionContext, name: &Name) -> datafusion::error::Result<(String, Table)> {
    let (catalog, table) = Resolver::new(&ctx.state()).iceberg_table_and_catalog(name).await?;
    Ok((catalog.name, table))
}

/// A session with the catalogs, memory pool, cache and cluster of `base`, that reaches no file outside `fence`.
///
/// It has its own settings, views and listener. [`crate::IcefoldContext::icefold_idle`] waits for all such at once.
pub fn fenced_session(base: &SessionContext, fence: &Fence) -> SessionContext {
    let (shared, mut state) = (Extension::of(base), base.state());
    let extension = Arc::new(Extension {
        default_catalog: shared.default_catalog.lock().clone().into(),
        cluster: shared.cluster().into(),
        home: shared.home.clone(),
        tasks: shared.tasks.clone(),
        cache: shared.cache.clone(),
        is_fenced: true,
        ..Extension::default()
    });
    let catalogs = MemoryCatalogProviderList::new();
    for attached in base.catalog_names().iter().filter_map(|name| Resolver::new(&state).catalog(name)) {
        catalogs.register_catalog(attached.name.clone(), Arc::new(attached.for_session(&extension, fence)));
    }
    state.config_mut().set_extension(extension);
    let state = SessionStateBuilder::new_from_existing(state).with_catalog_list(Arc::new(catalogs)).build();
    SessionContext::new_with_state(state)
}
