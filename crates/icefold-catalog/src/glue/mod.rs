//! AWS Glue's Data Catalog, by its own API. A commit names the version of the entry that it replaces.

mod client;
mod entry;

use std::collections::HashMap;

use async_trait::async_trait;
use icefold_base::config::Config;
use icefold_base::{Result, bail};
use icefold_storage::absolute_location;
use icefold_table::catalog::{Catalog, Commit, CommitOutcome};
use icefold_table::{TableName, TableVersion};
use serde_json::{Value as Json, json};

use self::client::Client;
use crate::defaults::{between_defaults_and_overrides, folder_name, table_folder};
use crate::exchange::Lost;
use crate::hive_entry::{METADATA_LOCATION, TABLE_TYPE, is_iceberg, metadata_location};

const NOT_FOUND: &str = "EntityNotFoundException";
const EXISTS: &str = "AlreadyExistsException";

#[derive(Debug)]
pub(crate) struct GlueCatalog {
    client: Client,
}

fn named(table: &TableName) -> Json {
    json!({"DatabaseName": table.namespace, "Name": table.name})
}

fn names<'a>(entries: impl Iterator<Item = &'a Json>) -> Vec<String> {
    let mut names = Vec::from_iter(entries.filter_map(|own| own["Name"].as_str()).map(String::from));
    names.sort();
    names
}

impl GlueCatalog {
    pub(crate) fn new(config: Config) -> Result<Self> {
        if config.get(&["lock-impl"]).is_some() {
            bail!(
                Unsupported,
                "the catalog property lock-impl is not supported; writers that have it check no version, and could \
                 undo a commit of ours, so remove it from all of them"
            );
        }
        Ok(Self { client: Client::new(config)? })
    }

    async fn entry(&self, table: &TableName) -> Result<Option<Json>> {
        let reply = self.client.call("GetTable", named(table)).await?;
        if reply.threw(NOT_FOUND) { Ok(None) } else { Ok(Some(reply.returned()?["Table"].clone())) }
    }

    /// False if the name is taken.
    async fn create(&self, namespace: &str, input: Json) -> Result<bool, Lost> {
        if namespace == "default" && !self.namespaces().await?.iter().any(|own| own == namespace) {
            self.create_namespace(namespace).await?;
        }
        self.client
            .call("CreateTable", json!({"DatabaseName": namespace, "TableInput": input}))
            .await?
            .unless(&[EXISTS])
    }

    /// False if `entry` is no longer the table's.
    async fn update(&self, table: &TableName, entry: &Json, input: Json) -> Result<bool, Lost> {
        let Some(version) = entry["VersionId"].as_str() else {
            bail!(Unsupported, "Glue gives table {table} no version, so a commit could undo another's")
        };
        let skips_archive = self.client.config.flag(&["glue.skip-archive"])?.unwrap_or(true);
        let body = json!({"DatabaseName": table.namespace, "TableInput": input, "VersionId": version, "SkipArchive": skips_archive});
        self.client.call("UpdateTable", body).await?.unless(&["ConcurrentModificationException", NOT_FOUND])
    }

    async fn remove(&self, table: &TableName) -> Result<bool> {
        Ok(self.client.call("DeleteTable", named(table)).await?.unless(&[NOT_FOUND])?)
    }

    /// False if it lost a race.
    async fn land(&self, commit: &Commit) -> Result<bool, Lost> {
        let (location, next) = (commit.write_metadata().await?, commit.base().preview(commit.updates())?);
        let (table, Some(expected)) = (commit.table(), commit.base_location()) else {
            return self.create(&next.name().namespace, entry::in_step(&Json::Null, None, &next, &location)).await;
        };
        let is_base = |entry: &Json| entry["Parameters"][METADATA_LOCATION] == expected;
        let Some(entry) = self.entry(table).await?.filter(is_base) else { return Ok(false) };
        self.update(table, &entry, entry::in_step(&entry, Some(commit.base()), &next, &location)).await
    }
}

#[async_trait]
impl Catalog for GlueCatalog {
    async fn metadata_location(&self, table: &TableName) -> Result<Option<String>> {
        self.entry(table).await?.map(|entry| metadata_location(table, &entry::parameters(&entry))).transpose()
    }

    async fn commit(&self, commit: &Commit) -> Result<CommitOutcome> {
        Lost::outcome(self.land(commit).await)
    }

    async fn namespaces(&self) -> Result<Vec<String>> {
        Ok(names(self.client.list("GetDatabases", json!({}), "DatabaseList").await?.iter()))
    }

    async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        let all = self.client.list("GetTables", json!({"DatabaseName": namespace}), "TableList").await?;
        Ok(names(all.iter().filter(|own| is_iceberg(&entry::parameters(own)))))
    }

    async fn create_namespace(&self, namespace: &str) -> Result<bool> {
        let body = json!({"DatabaseInput": {"Name": namespace.to_lowercase()}});
        Ok(self.client.call("CreateDatabase", body).await?.unless(&[EXISTS])?)
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<()> {
        // Glue drops a database's tables with it, those of other kinds too.
        let all = self.client.list("GetTables", json!({"DatabaseName": namespace}), "TableList").await?;
        if let Some(table) = names(all.iter()).first() {
            bail!(Invalid, "namespace {namespace} still has the table {table}");
        }
        Ok(self.client.call("DeleteDatabase", json!({"Name": namespace})).await?.unless(&[NOT_FOUND]).map(drop)?)
    }

    async fn new_table_location(&self, table: &TableName) -> Result<String> {
        let (config, table) = (&self.client.config, self.stored_name(table));
        let reply = self.client.call("GetDatabase", json!({"Name": table.namespace})).await?;
        let database = if reply.threw(NOT_FOUND) { Json::Null } else { reply.returned()? };
        let own = database["Database"]["LocationUri"].as_str().filter(|own| !own.is_empty());
        let folder = match (own, config.get(&["warehouse"])) {
            (Some(own), _) => absolute_location(own)?,
            (_, Some(warehouse)) => format!("{}/{}.db", absolute_location(warehouse)?, folder_name(&table.namespace)),
            _ => bail!(Invalid, "the catalog has no warehouse; set one, or give the table a LOCATION"),
        };
        table_folder(config, &folder, &table.name)
    }

    async fn properties_of_new_table(&self, given: HashMap<String, String>) -> Result<HashMap<String, String>> {
        Ok(between_defaults_and_overrides(&self.client.config, given))
    }

    async fn register_version(&self, table: &TableVersion) -> Result<bool> {
        let input = entry::in_step(&Json::Null, None, table, table.metadata_location().unwrap_or_default());
        Ok(self.create(&table.name().namespace, input).await?)
    }

    async fn drop_table(&self, table: &TableName) -> Result<bool> {
        Ok(self.metadata_location(table).await?.is_some() && self.remove(table).await?)
    }

    /// Glue cannot rename. The entry is copied, and the old one closed to writers before it is dropped.
    async fn rename_table(&self, table: &TableName, to: &TableName) -> Result<bool> {
        let Some(entry) = self.entry(table).await? else { bail!(NotFound, "table {table} was dropped") };
        let (mut parameters, to) = (entry::parameters(&entry), self.stored_name(to));
        metadata_location(table, &parameters)?;
        let (mut copy, mut closed) = (entry::input(&entry), entry::input(&entry));
        copy["Name"] = json!(to.name);
        if !self.create(&to.namespace, copy).await? {
            return Ok(false);
        }
        parameters.retain(|key, _| ![TABLE_TYPE, METADATA_LOCATION].contains(&key.as_str()));
        closed["Parameters"] = json!(parameters);
        let both = format!("table {to} was made, and {table} may still be there");
        match self.update(table, &entry, closed).await {
            Ok(true) => self.remove(table).await.map(|_| true).map_err(|cause| cause.context(both)),
            Err(lost) if lost.may_have_arrived => Err(lost.error.context(both)),
            refused => {
                self.remove(&to).await.map_err(|cause| cause.context(both))?;
                refused?;
                bail!(Conflict, "another writer changed table {table}; nothing was renamed, and running again is safe")
            }
        }
    }

    fn stored_name(&self, table: &TableName) -> TableName {
        TableName::new(table.namespace.to_lowercase(), table.name.to_lowercase())
    }
}
