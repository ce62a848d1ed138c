//! The SQL catalog, in the layout that PyIceberg's `SqlCatalog` and Java's `JdbcCatalog` share.

mod database;
pub(crate) mod hosts_sqlite;
mod postgres_options;

use std::collections::HashMap;
use std::path::Path;

use async_trait::async_trait;
use icefold_base::config::Config;
use icefold_base::{Result, bail};
use icefold_storage::{absolute, absolute_location};
use icefold_table::TableName;
use icefold_table::catalog::{Catalog, Commit, CommitOutcome};

use self::database::{Database, Failed};
use crate::defaults::{folder_name, table_folder};

/// A catalog in SQLite or PostgreSQL.
#[derive(Debug)]
pub struct SqlCatalog {
    name: String,
    database: Database,
    warehouse: Option<String>,
    config: Config,
}

impl SqlCatalog {
    /// The catalog `name` in a SQLite file, which is made at the first write. New tables go under `warehouse`.
    pub fn sqlite(name: &str, file: &Path, warehouse: Option<&str>) -> Result<Self> {
        let config = Config(warehouse.map(|folder| ("warehouse".into(), folder.into())).into_iter().collect());
        Self::sqlite_with(name, file, &config)
    }

    pub(super) fn sqlite_with(name: &str, file: &Path, config: &Config) -> Result<Self> {
        Self::new(name, Database::sqlite_at(absolute(file)?, config)?, config)
    }

    pub(super) fn postgres(name: &str, uri: &str, config: &Config) -> Result<Self> {
        Self::new(name, Database::postgres(uri, config)?, config)
    }

    fn new(name: &str, database: Database, config: &Config) -> Result<Self> {
        let warehouse = config.get(&["warehouse"]).map(absolute_location).transpose()?;
        Ok(Self { name: name.into(), database, warehouse, config: config.clone() })
    }

    /// The first parameter of this and of [`Self::change`] is the catalog's name.
    async fn select(&self, sql: &'static str, values: &[&str], column: &str) -> Result<Vec<String>> {
        self.database.select(sql, &[&[self.name.as_str()], values].concat(), column).await
    }

    async fn change(&self, sql: &'static str, values: &[&str]) -> Result<bool, Failed> {
        self.database.change(sql, &[&[self.name.as_str()], values].concat()).await
    }

    async fn insertion(&self) -> Result<&'static str> {
        Ok(if self.database.has_type_column().await? {
            "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location, iceberg_type)
             VALUES ($1, $2, $3, $4, 'TABLE') ON CONFLICT DO NOTHING"
        } else {
            "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location)
             VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING"
        })
    }

    async fn prepare(&self, commit: &Commit) -> Result<(&'static str, String)> {
        let sql = match commit.base_location() {
            Some(_) => {
                "UPDATE iceberg_tables SET metadata_location = $4, previous_metadata_location = $5
                 WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 AND metadata_location = $5"
            }
            None => self.insertion().await?,
        };
        Ok((sql, commit.write_metadata().await?))
    }
}

#[async_trait]
impl Catalog for SqlCatalog {
    async fn metadata_location(&self, table: &TableName) -> Result<Option<String>> {
        let sql = "SELECT * FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3";
        Ok(self.select(sql, &[&table.namespace, &table.name], "metadata_location").await?.pop())
    }

    async fn commit(&self, commit: &Commit) -> Result<CommitOutcome> {
        let (sql, location) = match self.prepare(commit).await {
            Ok(prepared) => prepared,
            Err(error) => return Ok(CommitOutcome::Rejected(error)),
        };
        let mut values = vec![commit.table().namespace.as_str(), &commit.table().name, &location];
        values.extend(commit.base_location());
        match self.change(sql, &values).await {
            Ok(true) => Ok(CommitOutcome::Committed),
            Ok(false) | Err(Failed::Busy(_)) => Ok(CommitOutcome::LostRace),
            Err(Failed::Refused(error)) => Ok(CommitOutcome::Rejected(error)),
            Err(Failed::Unknown(error)) => Err(error),
        }
    }

    async fn namespaces(&self) -> Result<Vec<String>> {
        let sql = "SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = $1
                   UNION SELECT table_namespace FROM iceberg_tables WHERE catalog_name = $1 ORDER BY 1";
        self.select(sql, &[], "namespace").await
    }

    async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        let sql = "SELECT * FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2 ORDER BY table_name";
        self.select(sql, &[namespace], "table_name").await
    }

    async fn create_namespace(&self, namespace: &str) -> Result<bool> {
        let sql = "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)
                   VALUES ($1, $2, 'exists', 'true') ON CONFLICT DO NOTHING";
        Ok(!self.namespaces().await?.iter().any(|known| known == namespace) && self.change(sql, &[namespace]).await?)
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<()> {
        let sql = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2";
        Ok(self.change(sql, &[namespace]).await.map(drop)?)
    }

    async fn new_table_location(&self, table: &TableName) -> Result<String> {
        let sql = "SELECT property_value FROM iceberg_namespace_properties
                   WHERE catalog_name = $1 AND namespace = $2 AND property_key = 'location'";
        let folder = match (self.select(sql, &[&table.namespace], "property_value").await?.pop(), &self.warehouse) {
            (Some(own), _) => own.trim_end_matches('/').into(),
            (None, Some(warehouse)) => format!("{warehouse}/{}", folder_name(&table.namespace)),
            (None, None) => {
                bail!(Invalid, "catalog {} has no warehouse; set one, or give the table a LOCATION", self.name)
            }
        };
        table_folder(&self.config, &folder, &table.name)
    }

    async fn properties_of_new_table(&self, given: HashMap<String, String>) -> Result<HashMap<String, String>> {
        Ok(crate::defaults::between_defaults_and_overrides(&self.config, given))
    }

    async fn register_table(&self, table: &TableName, metadata_location: &str) -> Result<bool> {
        Ok(self.change(self.insertion().await?, &[&table.namespace, &table.name, metadata_location]).await?)
    }

    async fn rename_table(&self, table: &TableName, to: &TableName) -> Result<bool> {
        let sql = "UPDATE iceberg_tables SET table_namespace = $4, table_name = $5
                   WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 AND NOT EXISTS
                   (SELECT 1 FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $4 AND table_name = $5)";
        let is_renamed = self.change(sql, &[&table.namespace, &table.name, &to.namespace, &to.name]).await?;
        if !is_renamed && self.metadata_location(table).await?.is_none() {
            bail!(NotFound, "table {table} was dropped");
        }
        Ok(is_renamed)
    }

    async fn drop_table(&self, table: &TableName) -> Result<bool> {
        let sql = "DELETE FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3";
        Ok(self.metadata_location(table).await?.is_some() && self.change(sql, &[&table.namespace, &table.name]).await?)
    }
}
