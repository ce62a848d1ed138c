//! Catalogs that are attached under a name which the host has a provider for already.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::{CatalogProvider, CatalogProviderList};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;

/// Ours, by name. They refer to the session's `Extension`, so it cannot hold them.
#[derive(Default, Clone)]
pub(crate) struct Beside(BTreeMap<String, Arc<dyn CatalogProvider>>);

/// From now on `name` means `ours` to Icefold, and still the host's provider to DataFusion.
pub(crate) fn attach(ctx: &SessionContext, name: &str, ours: Arc<dyn CatalogProvider>) {
    let state = ctx.state_ref();
    let mut state = state.write();
    let mut beside = state.config().get_extension::<Beside>().unwrap_or_default();
    Arc::make_mut(&mut beside).0.insert(name.into(), ours);
    state.config_mut().set_extension(beside);
}

/// The session's state as Icefold's statements see it.
pub(crate) fn state(ctx: &SessionContext) -> SessionState {
    let state = ctx.state();
    let Some(beside) = state.config().get_extension::<Beside>().filter(|beside| !beside.0.is_empty()) else {
        return state;
    };
    let list = Overlay { ours: beside.0.clone(), hosts: state.catalog_list().clone() };
    SessionStateBuilder::new_from_existing(state).with_catalog_list(Arc::new(list)).build()
}

#[derive(Debug)]
struct Overlay {
    ours: BTreeMap<String, Arc<dyn CatalogProvider>>,
    hosts: Arc<dyn CatalogProviderList>,
}

impl CatalogProviderList for Overlay {
    fn register_catalog(&self, name: String, catalog: Arc<dyn CatalogProvider>) -> Option<Arc<dyn CatalogProvider>> {
        self.hosts.register_catalog(name, catalog)
    }

    fn catalog_names(&self) -> Vec<String> {
        self.hosts.catalog_names()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        self.ours.get(name).cloned().or_else(|| self.hosts.catalog(name))
    }
}
