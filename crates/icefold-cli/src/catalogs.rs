//! Decides which catalogs a session has, and which is its default.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::prelude::SessionContext;
use icefold::{Catalog, Commit, CommitOutcome, Error, ErrorKind, IcefoldContext, Listener, TableName, find_error};
use icefold_base::{names, settings};
use icefold_catalog::pyiceberg::{Configuration, Properties};

use crate::failure::Failure;
use crate::flags::{Command, Flags};

const EMBEDDED: &str = "default";

pub struct Catalogs {
    pub default: String,
    configured: Properties,
    embedded: Option<PathBuf>,
}

impl Catalogs {
    /// `--warehouse` goes before a configured catalog of the same name, and is the default unless `--catalog` is given.
    pub fn find(flags: &Flags, warehouse: Option<&Path>, console: &dyn Listener) -> Result<Self, Failure> {
        let mut found = Configuration::default();
        let asked = flags.catalog.clone().filter(|_| !matches!(flags.command, Some(Command::Demo { .. })));
        match found.read_file() {
            Err(cause) if warehouse.is_some() && asked.is_none() => console.notice(&cause.to_string()),
            read => read?,
        }
        found.read_environment();
        let named = asked.or(found.default_catalog.filter(|_| warehouse.is_none())).unwrap_or(EMBEDDED.into());
        let own_name = |catalogs: &Properties, name: &str| {
            catalogs.keys().find(|known| known.eq_ignore_ascii_case(name)).map_or(name.into(), String::clone)
        };
        // A SQL catalog's rows carry its name as it was asked for, though configuration is kept in lower case.
        let (default, mut configured) =
            (if named.eq_ignore_ascii_case(EMBEDDED) { EMBEDDED.into() } else { named }, found.catalogs);
        if let Some(own) = configured.remove(&default.to_lowercase()) {
            configured.insert(default.clone(), own);
        }
        if warehouse.is_some() {
            configured.remove(EMBEDDED);
        }
        for (key, value) in flags.conf(false) {
            let (name, key) =
                key.strip_prefix("catalog.").and_then(|rest| rest.split_once('.')).unwrap_or((&default, key));
            if !settings::is_of_catalogs(key) {
                console.notice(&format!("--conf {key} is no property of a catalog or store, and is ignored"));
            }
            configured.entry(own_name(&configured, name)).or_default().insert(key.into(), value.into());
        }
        let is_embedded =
            default == EMBEDDED && !configured.values().any(|own| own.contains_key("uri") || own.contains_key("type"));
        let embedded = warehouse.or(is_embedded.then_some(Path::new("warehouse"))).map(PathBuf::from);
        if default != EMBEDDED && !configured.contains_key(&default) {
            let hint = names::suggestion(&default, configured.keys());
            return Err(Failure::new(format!(
                "there is no catalog {default} in .pyiceberg.yaml, the PYICEBERG_* variables or --conf{hint}"
            )));
        }
        Ok(Self { default, configured, embedded })
    }

    /// One catalog, whatever is configured.
    pub fn only(name: String, properties: HashMap<String, String>) -> Self {
        Self { default: name.clone(), configured: [(name, properties)].into(), embedded: None }
    }

    pub fn names(&self) -> Vec<String> {
        self.configured.keys().cloned().chain(self.embedded.as_ref().map(|_| EMBEDDED.into())).collect()
    }

    /// The folders that tables are meant to be in. A REST catalog's `warehouse` may be only a name.
    pub fn warehouses(&self) -> Vec<String> {
        let configured = self.configured.values().filter_map(|own| {
            let is_rest = own.get("uri").is_some_and(|uri| uri.starts_with("http"));
            own.get("warehouse")
                .filter(|folder| !folder.is_empty() && (!is_rest || folder.contains(":/") || folder.starts_with('/')))
        });
        configured.cloned().chain(self.embedded.iter().map(|folder| folder.display().to_string())).collect()
    }

    pub fn sqlite_files(&self) -> Vec<PathBuf> {
        let uris = self.configured.values().filter_map(|own| own.get("uri"));
        uris.filter_map(|uri| icefold_catalog::sqlite_file(uri)).map(PathBuf::from).collect()
    }

    /// Fails if the embedded warehouse is not there, for work that would otherwise find nothing to do.
    pub fn check_warehouse_exists(&self) -> Result<(), Failure> {
        match self.embedded.as_ref().filter(|folder| !folder.is_dir()) {
            Some(folder) => Err(Failure::new(format!("there is no warehouse {}; check --warehouse", folder.display()))),
            None => Ok(()),
        }
    }

    pub fn history(&self, flags: &Flags) -> PathBuf {
        flags.history.clone().unwrap_or_else(|| self.embedded.clone().unwrap_or_default().join("icefold-history.db"))
    }

    /// A catalog that cannot be used says so only when a statement names it.
    pub fn attach(mut self, ctx: &SessionContext) -> Result<(), Failure> {
        if let Some(folder) = &self.embedded {
            match self.configured.get_mut(EMBEDDED) {
                Some(own) => {
                    own.entry("uri".into())
                        .or_insert_with(|| format!("jdbc:sqlite:{}", folder.join("catalog.db").display()));
                    own.entry("warehouse".into()).or_insert_with(|| folder.display().to_string());
                }
                None => ctx.attach_warehouse(folder)?,
            }
        } else if !self.configured.contains_key(&self.default) {
            let known = Vec::from_iter(self.configured.keys().map(String::as_str)).join(", ");
            let message =
                format!("there is no default catalog; choose among {known} with --catalog or USE, or give --warehouse");
            ctx.attach_custom_catalog(&self.default, Arc::new(Unusable(message)));
        }
        for (name, properties) in &self.configured {
            if let Err(cause) = ctx.attach_catalog(name, properties) {
                ctx.attach_custom_catalog(
                    name,
                    Arc::new(Unusable(find_error(&cause).map_or(cause.to_string(), Error::to_string))),
                );
            }
        }
        Ok(())
    }
}

/// Answers everything with why it cannot.
#[derive(Debug)]
struct Unusable(String);

impl Unusable {
    fn fail<T>(&self) -> Result<T, Error> {
        Err(Error::new(ErrorKind::Catalog, &self.0))
    }
}

#[async_trait]
impl Catalog for Unusable {
    async fn metadata_location(&self, _table: &TableName) -> Result<Option<String>, Error> {
        self.fail()
    }

    async fn commit(&self, _commit: &Commit) -> Result<CommitOutcome, Error> {
        self.fail()
    }

    async fn namespaces(&self) -> Result<Vec<String>, Error> {
        self.fail()
    }
}
