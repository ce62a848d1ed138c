//! A Hive table that is to be imported, as a Metastore describes it.

use std::collections::BTreeMap;

use async_trait::async_trait;
use icefold_base::Result;
use icefold_storage::canonical::{folder_key, prefix_of};

use crate::TableName;

/// A catalog that has Hive's own tables too. No method touches a file.
#[async_trait]
pub trait Metastore: Send + Sync {
    /// The table, or an error if its rows are not just those of its files.
    async fn hive_table(&self, table: &TableName) -> Result<HiveTable>;

    /// Makes the table an external one, called `to` in its namespace.
    async fn set_aside(&self, table: &TableName, to: &str) -> Result<()>;

    /// Undoes as much of [`Self::set_aside`] as was done.
    async fn put_back(&self, aside: &str, table: &TableName, as_before: &HiveTable) -> Result<()>;

    /// Drops the table's entry.
    async fn forget(&self, table: &TableName) -> Result<()>;
}

/// A table of files in folders.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HiveTable {
    /// Those that the files have.
    pub columns: Vec<HiveColumn>,
    /// The partition columns.
    pub keys: Vec<HiveColumn>,
    /// One for each partition, or the table's own if it has no partition columns.
    pub folders: Vec<HiveFolder>,
    /// Its own folder, which its partitions need not be in.
    pub location: String,
    /// Its properties.
    pub parameters: BTreeMap<String, String>,
}

impl HiveTable {
    /// One of its folders that has `location` in it, or is in that.
    pub fn folder_overlapping(&self, location: &str) -> Option<&str> {
        let key = |location: &str| (prefix_of(location).1, folder_key(location));
        let (authority, other) = key(location);
        let overlaps = |own: &&str| {
            let (own_authority, own) = key(own);
            own_authority == authority && (own.starts_with(&other) || other.starts_with(&own))
        };
        self.folders.iter().map(|own| own.location.as_str()).chain([self.location.as_str()]).find(overlaps)
    }
}

/// A column.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HiveColumn {
    /// In lower case.
    pub name: String,
    /// Its type, as Hive spells it.
    pub kind: String,
    /// Empty if it has none.
    pub comment: String,
}

/// Where some rows are.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HiveFolder {
    /// Of the partition columns, as text.
    pub values: Vec<String>,
    /// The folder.
    pub location: String,
    /// The class that reads its files.
    pub input_format: String,
}
