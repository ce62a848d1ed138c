//! A table that is known only by where its metadata is.

use std::sync::Arc;

use async_trait::async_trait;
use icefold_base::{Result, bail, error};
use icefold_storage::{Storage, absolute_location};

use crate::catalog::{Catalog, Commit, CommitOutcome, version_of};
use crate::metadata_file::MetadataFile;
use crate::{Table, TableName};

/// Stands in for the catalog, and never gives another version.
#[derive(Debug)]
struct OneFile(String);

#[async_trait]
impl Catalog for OneFile {
    async fn metadata_location(&self, _table: &TableName) -> Result<Option<String>> {
        Ok(Some(self.0.clone()))
    }

    async fn commit(&self, _commit: &Commit) -> Result<CommitOutcome> {
        Ok(CommitOutcome::Rejected(error!(Invalid, "a table that is read by its path cannot be changed")))
    }
}

fn is_metadata(name: &str) -> bool {
    name.ends_with(".metadata.json") || name.ends_with(".metadata.json.gz")
}

impl Table {
    /// The table with this metadata file, or else the newest in this folder or its `metadata`. It can only be read.
    pub async fn by_path(storage: &Storage, path: &str) -> Result<Self> {
        let mut location = absolute_location(path)?;
        if !is_metadata(&location) && !location.ends_with(".json") {
            location = newest(storage, &location).await?;
        }
        let catalog: Arc<dyn Catalog> = Arc::new(OneFile(location.clone()));
        let read = Self::from_file(&catalog, storage, &TableName::new("iceberg", path), &location).await;
        read.map_err(|cause| cause.context(format_args!("cannot load the table at {path}")))
    }
}

async fn newest(storage: &Storage, folder: &str) -> Result<String> {
    let mut found = Vec::new();
    for folder in [format!("{folder}/metadata"), folder.into()] {
        let mut visit = |file: icefold_storage::Listed| {
            let name = &file.location[folder.len() + 1..];
            let version = version_of(name).filter(|_| is_metadata(name) && !name.contains('/'));
            found.extend(version.map(|version| (version, file.modified_ms, file.location.to_string())));
        };
        storage.list(&folder, &mut visit).await?;
        if !found.is_empty() {
            break;
        }
    }
    found.sort();
    let Some((newest, older)) = found.split_last() else { bail!(NotFound, "there is no Iceberg table at {folder}") };
    // Only a catalog knows which of two commits won, or which of two tables is the one that was not dropped.
    let doubt = |other: &str, why: &str| {
        error!(Invalid, "{} and {other} {why}, and only a catalog knows which counts; name the metadata file", newest.2)
    };
    if let Some(twin) = older.last().filter(|own| own.0 == newest.0) {
        return Err(doubt(&twin.2, "have the same version"));
    }
    let uuid = async |file: &str| {
        let read = storage.read(file).await.and_then(|bytes| MetadataFile::decode::<Identity>(&bytes));
        read.ok().and_then(|own| own.table_uuid)
    };
    let own = uuid(&newest.2).await;
    for other in older.iter().take(2).chain(older.iter().max_by_key(|own| own.1)) {
        if uuid(&other.2).await.zip(own.as_ref()).is_some_and(|(other, own)| other != *own) {
            return Err(doubt(&other.2, "are of two tables"));
        }
    }
    Ok(newest.2.clone())
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Identity {
    table_uuid: Option<String>,
}
