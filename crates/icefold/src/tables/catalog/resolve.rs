//! Finds what a name as typed refers to.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use icefold_base::{bail, names};
use icefold_sql::ast::Name;
use icefold_table::metadata_tables::Kind;
use icefold_table::{Table, TableName};

use super::{AttachedCatalog, DEFAULT_NAMESPACE, Part};
use crate::session::Extension;
use crate::session::error::Result;

pub(crate) enum Resolved {
    Iceberg(AttachedCatalog, Table),
    /// A table or view of the session's own, with its exact name if DataFusion would not find it as typed.
    Other(Option<TableReference>),
    /// Where an Iceberg table of this name would be.
    Missing(AttachedCatalog, TableName),
}

pub(crate) struct Resolver<'a> {
    state: &'a SessionState,
    extension: Arc<Extension>,
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(state: &'a SessionState) -> Self {
        Self { state, extension: Extension::in_config(state.config()) }
    }

    /// The attached catalog of this name, whatever its case.
    pub(crate) fn catalog(&self, name: &str) -> Option<AttachedCatalog> {
        let catalogs = self.state.catalog_list();
        let provider = catalogs.catalog(&names::find(name, catalogs.catalog_names(), String::as_str).ok()??)?;
        (provider.as_ref() as &dyn Any).downcast_ref().cloned()
    }

    /// The session's current catalog, if it is one of ours.
    pub(crate) fn current_catalog(&self) -> Option<AttachedCatalog> {
        self.catalog(&self.state.config().options().catalog.default_catalog)
    }

    /// Where the namespace with these parts would be, or the current one if there are none.
    pub(crate) fn namespace(&self, parts: &[String], may_name_catalog: bool) -> Option<(AttachedCatalog, String)> {
        if let [catalog, namespace @ ..] = parts
            && !namespace.is_empty()
            && may_name_catalog
            && let Some(known) =
                names::find(catalog, self.state.catalog_list().catalog_names(), String::as_str).ok().flatten()
        {
            return Some((self.catalog(&known)?, namespace.join(".")));
        }
        let (catalog, current) = match self.current_catalog() {
            Some(catalog) => (catalog, self.state.config().options().catalog.default_schema.as_str()),
            None => (self.catalog(self.extension.default_catalog.lock().as_ref()?)?, DEFAULT_NAMESPACE),
        };
        Some((catalog, if parts.is_empty() { current.into() } else { parts.join(".") }))
    }

    /// Whether the host's own current catalog has the namespace with these parts.
    pub(crate) fn is_hosts_namespace(&self, parts: &[String]) -> bool {
        self.hosts_schema(parts).is_some()
    }

    fn hosts_schema(&self, parts: &[String]) -> Option<Arc<dyn datafusion::catalog::SchemaProvider>> {
        let options = &self.state.config().options().catalog;
        let catalog =
            self.state.catalog_list().catalog(&options.default_catalog).filter(|_| self.current_catalog().is_none())?;
        match parts {
            [] => catalog.schema(&options.default_schema),
            [schema] => catalog.schema(schema).or_else(|| catalog.schema(&schema.to_lowercase())),
            _ => None,
        }
    }

    pub(crate) async fn table(&self, name: &Name) -> Result<Resolved> {
        let Some((last, namespace)) = name.0.split_last() else { return Ok(Resolved::Other(None)) };
        let has_it = |schema: Arc<dyn datafusion::catalog::SchemaProvider>| {
            schema.table_exist(last) || schema.table_exist(&last.to_lowercase())
        };
        let is_information = namespace.last().is_some_and(|part| part.eq_ignore_ascii_case("information_schema"));
        let place = self
            .namespace(namespace, true)
            .filter(|_| !is_information && !self.hosts_schema(namespace).is_some_and(has_it));
        let Some((catalog, own_namespace)) = place else { return Ok(Resolved::Other(None)) };

        if let Some(local) = names::find(last, catalog.local_tables(&own_namespace), |table| &table.name)? {
            return Ok(Resolved::Other(Some(TableReference::full(catalog.name, local.namespace, local.name))));
        }
        let wanted = TableName::new(own_namespace, last);
        if let Some(table) = catalog.find_table(&wanted).await? {
            return Ok(Resolved::Iceberg(catalog, table));
        }
        let (home_catalog, home_schema) = self.extension.home.clone();
        let at_home = match self.catalog(&home_catalog) {
            Some(home) => home.local_tables(&home_schema).into_iter().map(|table| table.name).collect(),
            None => self
                .state
                .catalog_list()
                .catalog(&home_catalog)
                .and_then(|c| c.schema(&home_schema))
                .map_or(Vec::new(), |s| s.table_names()),
        };
        Ok(match names::find(last, at_home, String::as_str)?.filter(|_| namespace.is_empty()) {
            Some(table) => Resolved::Other(Some(TableReference::full(home_catalog, home_schema, table))),
            None => Resolved::Missing(catalog, wanted),
        })
    }

    /// The Iceberg table of this name, or the part of one, as in `db.t.files` or `db."t$files"`.
    pub(crate) async fn part(&self, name: &Name) -> Result<Option<(AttachedCatalog, Table, Part)>> {
        let (catalog, wanted) = match self.table(name).await? {
            Resolved::Iceberg(catalog, table) => return Ok(Some((catalog, table, Part::default()))),
            Resolved::Other(_) => return Ok(None),
            Resolved::Missing(catalog, wanted) => (catalog, wanted),
        };
        if wanted.name.contains('$') {
            return Ok(catalog.find_part(&wanted).await?.map(|(table, part)| (catalog, table, part)));
        }
        Ok(match self.table(&Name(name.0[..name.0.len() - 1].to_vec())).await? {
            Resolved::Iceberg(catalog, table) => Part::parse(&table, &wanted.name)?.map(|part| (catalog, table, part)),
            _ => None,
        })
    }

    /// The Iceberg table of this name, or an error that says why there is none.
    pub(crate) async fn iceberg_table(&self, name: &Name) -> Result<Table> {
        Ok(self.iceberg_table_and_catalog(name).await?.1)
    }

    pub(crate) async fn iceberg_table_and_catalog(&self, name: &Name) -> Result<(AttachedCatalog, Table)> {
        match self.table(name).await? {
            Resolved::Iceberg(catalog, table) => Ok((catalog, table)),
            Resolved::Other(_) => bail!(Invalid, "{name} is not a table of an attached Iceberg catalog"),
            Resolved::Missing(..) if self.part(name).await?.is_some() => {
                bail!(Invalid, "{name} is a part of a table; name the table itself, and give any branch as an option")
            }
            Resolved::Missing(catalog, wanted) => Err(self.missing(name, &catalog, &wanted).await?.into()),
        }
    }

    /// The error for a name that is neither a table nor a part of one.
    pub(crate) async fn missing(
        &self,
        name: &Name,
        catalog: &AttachedCatalog,
        wanted: &TableName,
    ) -> Result<icefold_base::Error> {
        let Resolved::Iceberg(_, table) = self.table(&Name(name.0[..name.0.len() - 1].to_vec())).await? else {
            return catalog.missing(wanted).await;
        };
        let refs =
            table.refs().iter().map(|(name, own)| format!("{}_{name}", if own.is_branch() { "branch" } else { "tag" }));
        let hint = names::suggestion(&wanted.name, Kind::NAMES.split(' ').map(String::from).chain(refs));
        Ok(icefold_base::error!(NotFound, "table {} has no metadata table {}{hint}", table.name(), wanted.name))
    }
}

impl AttachedCatalog {
    /// The error for a table that does not exist, with the nearest name that does.
    pub(crate) async fn missing(&self, wanted: &TableName) -> Result<icefold_base::Error> {
        let hint = match self.find_namespace(&wanted.namespace).await? {
            Some(namespace) => names::suggestion(&wanted.name, self.tables(&namespace).await?),
            None => names::suggestion(&wanted.namespace, super::listed(self.catalog.namespaces().await)?)
                .replace("mean", "mean the namespace"),
        };
        Ok(icefold_base::error!(NotFound, "table {wanted} does not exist{hint}"))
    }
}
