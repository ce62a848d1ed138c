//! An Iceberg catalog, as DataFusion sees it. Nothing is loaded until it is named.

mod part;
mod provider;
mod resolve;
mod version;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::execution::runtime_env::RuntimeEnv;
use icefold_base::{ErrorKind, bail, names, settings};
use icefold_sql::ast::Options;
use icefold_storage::{Fence, Storage, Stores, absolute_location, local_path};
use icefold_table::catalog::Catalog;
use icefold_table::hive_table::HiveTable;
use icefold_table::{Table, TableName};
use parking_lot::Mutex;
pub(crate) use part::Part;
pub(crate) use provider::{IcebergProvider, Narrowing};
pub(crate) use resolve::{Resolved, Resolver};
pub(crate) use version::Version;

use crate::session::Extension;
use crate::session::error::Result;

/// The namespace that a session begins in, and that is created on demand.
pub(crate) const DEFAULT_NAMESPACE: &str = "default";

#[derive(Debug, Clone)]
pub(crate) struct AttachedCatalog {
    pub(crate) name: String,
    pub(crate) catalog: Arc<dyn Catalog>,
    pub(crate) storage: Storage,
    extension: Arc<Extension>,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    /// Views and external tables, which last as long as the session.
    local: BTreeMap<TableName, Arc<dyn TableProvider>>,
    /// So that a table that has not changed costs one catalog call.
    loaded: HashMap<TableName, Table>,
    /// For DataFusion's methods that cannot wait for a catalog.
    listed: BTreeMap<String, Vec<String>>,
}

/// A catalog that cannot list has nothing to add to a search.
fn listed<T: Default>(names: icefold_base::Result<T>) -> Result<T> {
    match names {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(T::default()),
        names => Ok(names?),
    }
}

impl AttachedCatalog {
    pub(crate) fn new(
        name: &str,
        catalog: Arc<dyn Catalog>,
        properties: &HashMap<String, String>,
        runtime: Arc<RuntimeEnv>,
        extension: Arc<Extension>,
    ) -> Self {
        let storage = Storage::new(move |url| runtime.object_store_registry.get_store(url).ok())
            .with_stores(Arc::new(Stores::new(properties)))
            .with_cache(extension.cache.clone());
        Self { name: name.into(), catalog, storage, extension, state: Arc::default() }
    }

    /// The namespace's own spelling, if it exists.
    pub(crate) async fn find_namespace(&self, namespace: &str) -> Result<Option<String>> {
        listed(self.catalog.find_namespace(namespace).await)
    }

    /// The Iceberg tables of a namespace, which is spelled exactly.
    pub(crate) async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        listed(self.catalog.tables(namespace).await)
    }

    /// The table of this name, whatever its case.
    pub(crate) async fn find_table(&self, name: &TableName) -> Result<Option<Table>> {
        if let Some(exact) = self.load(name).await? {
            return Ok(Some(exact));
        }
        let Some(namespace) = self.find_namespace(&name.namespace).await? else { return Ok(None) };
        match names::find(&name.name, self.tables(&namespace).await?, String::as_str)? {
            Some(table) => self.load(&TableName::new(namespace, table)).await,
            None => Ok(None),
        }
    }

    /// The table of this name, or else the part of one that it names after a `$`.
    pub(crate) async fn find_part(&self, name: &TableName) -> Result<Option<(Table, Part)>> {
        if let Some(table) = self.find_table(name).await? {
            return Ok(Some((table, Part::default())));
        }
        for (at, _) in name.name.match_indices('$') {
            if let Some(table) = self.find_table(&TableName::new(&name.namespace, &name.name[..at])).await?
                && let Some(part) = Part::parse(&table, &name.name[at + 1..])?
            {
                return Ok(Some((table, part)));
            }
        }
        Ok(None)
    }

    /// The own spelling of a namespace that a table can be made in.
    pub(crate) async fn namespace_for_new_table(&self, namespace: &str) -> Result<String> {
        match self.find_namespace(namespace).await? {
            Some(exact) => Ok(exact),
            None if namespace.eq_ignore_ascii_case(DEFAULT_NAMESPACE) => Ok(DEFAULT_NAMESPACE.into()),
            None => bail!(NotFound, "namespace {namespace} does not exist; make it with CREATE NAMESPACE"),
        }
    }

    /// Where the catalog would put a new table, and storage that reaches it.
    pub(crate) async fn home_of(&self, name: &TableName) -> Result<(Storage, String)> {
        let location = self.catalog.new_table_location(name).await?;
        // A server decides where its tables go. The SQL catalog only joins names to a folder, and they are the user's.
        if self.catalog.reads_metadata() {
            return Ok((self.storage.trusting(&location), location));
        }
        // A Hive table of the same name lies just there, and clean-up would take its files for the new table's orphans.
        let is_taken =
            self.storage.check_allowed(&location).is_ok() && self.storage.has_more_than_a_table(&location).await?;
        Ok((
            self.storage.clone(),
            if is_taken { format!("{location}-{:08x}", rand::random::<u32>()) } else { location },
        ))
    }

    /// The same for a table of the files of `source`, whose folders stay Hive's even while they are empty.
    pub(crate) async fn home_beside(&self, name: &TableName, source: &HiveTable) -> Result<(Storage, String)> {
        let (storage, mut location) = self.home_of(name).await?;
        if !location.is_empty() && source.folder_overlapping(&location).is_some() {
            location = format!("{location}-{:08x}", rand::random::<u32>());
        }
        match source.folder_overlapping(&location).filter(|_| !location.is_empty()) {
            Some(taken) => bail!(Invalid, "the catalog puts table {name} at {location}, within Hive's folder {taken}"),
            None => Ok((storage, location)),
        }
    }

    /// The properties of a new table, for which the user has `given` some.
    pub(crate) async fn properties_of_new_table(&self, given: Options) -> Result<HashMap<String, String>> {
        let all = self.catalog.properties_of_new_table(given.into_iter().collect()).await?;
        all.keys().try_for_each(|key| settings::check_table_spelling(key))?;
        Ok(all)
    }

    /// A location that the user gave for a new table, in the form that is stored.
    pub(crate) async fn chosen_location(&self, name: &TableName, location: &str) -> Result<String> {
        self.storage.check_allowed(location)?;
        // A server's own choice is not known beforehand, and is seldom on this machine.
        let is_remote = |usual: String| usual.is_empty() || local_path(&usual).is_none();
        if local_path(location) == Some(location) && self.catalog.new_table_location(name).await.is_ok_and(is_remote) {
            bail!(Invalid, "the location {location} is on this machine; give a URL, which may begin with file://");
        }
        Ok(absolute_location(location)?)
    }

    /// The same catalog and connections, for another session.
    pub(crate) fn for_session(&self, extension: &Arc<Extension>, fence: &Fence) -> Self {
        let storage = self.storage.clone().within(fence.clone());
        Self { storage, extension: extension.clone(), state: Arc::default(), ..self.clone() }
    }

    async fn load(&self, name: &TableName) -> Result<Option<Table>> {
        const REMEMBERED_TABLES: usize = 32;
        let known = self.state.lock().loaded.get(name).cloned();
        let table = Table::load_unless_current(&self.catalog, &self.storage, name, known.as_ref()).await?;
        let loaded = &mut self.state.lock().loaded;
        if loaded.len() >= REMEMBERED_TABLES {
            loaded.clear();
        }
        loaded.extend(table.clone().map(|table| (name.clone(), table)));
        Ok(table)
    }

    /// The session's own views and tables in a namespace.
    pub(crate) fn local_tables(&self, namespace: &str) -> Vec<TableName> {
        self.state.lock().local.keys().filter(|name| name.namespace.eq_ignore_ascii_case(namespace)).cloned().collect()
    }

    /// Lists every table, for `information_schema`.
    pub(crate) async fn list_all(&self) -> Result<()> {
        let mut all = BTreeMap::new();
        for namespace in listed(self.catalog.namespaces().await)? {
            all.insert(namespace.clone(), self.tables(&namespace).await?);
        }
        self.state.lock().listed = all;
        Ok(())
    }
}

impl CatalogProvider for AttachedCatalog {
    fn schema_names(&self) -> Vec<String> {
        let state = self.state.lock();
        let names = state.listed.keys().chain(state.local.keys().map(|name| &name.namespace)).cloned();
        std::collections::BTreeSet::from_iter(names).into_iter().collect()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(Namespace { catalog: self.clone(), name: name.into() }))
    }
}

#[derive(Debug)]
struct Namespace {
    catalog: AttachedCatalog,
    name: String,
}

#[async_trait]
impl SchemaProvider for Namespace {
    fn table_names(&self) -> Vec<String> {
        let local = self.catalog.local_tables(&self.name).into_iter().map(|table| table.name);
        local.chain(self.catalog.state.lock().listed.get(&self.name).cloned().unwrap_or_default()).collect()
    }

    async fn table(&self, name: &str) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        let name = TableName::new(&self.name, name);
        if let Some(local) = self.catalog.state.lock().local.get(&name) {
            return Ok(Some(local.clone()));
        }
        let found = match self.catalog.find_part(&name).await {
            // DataFusion asks for functions such as `range` here too, and they must work while a catalog is down.
            Err(_) if self.catalog.extension.table_functions.lock().contains(&name.name) => None,
            found => found?,
        };
        Ok(found.map(|(table, part)| part.provider(table, self.catalog.extension.zone())).transpose()?)
    }

    /// Only `information_schema.tables` asks, and one table that cannot be loaded must not hide the others.
    async fn table_type(&self, name: &str) -> datafusion::error::Result<Option<datafusion::logical_expr::TableType>> {
        let state = self.catalog.state.lock();
        let is_listed = state.listed.get(&self.name).is_some_and(|names| names.iter().any(|own| own == name));
        let local = state.local.get(&TableName::new(&self.name, name)).map(|local| local.table_type());
        Ok(local.or(is_listed.then_some(datafusion::logical_expr::TableType::Base)))
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        Ok(self.catalog.state.lock().local.insert(TableName::new(&self.name, name), table))
    }

    fn deregister_table(&self, name: &str) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        Ok(self.catalog.state.lock().local.remove(&TableName::new(&self.name, name)))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.table_names().iter().any(|known| known == name)
    }
}
