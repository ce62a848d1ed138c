//! A table in its catalog.

use std::ops::Deref;
use std::sync::Arc;

use icefold_base::{Result, bail, error};
use icefold_storage::Storage;

use crate::catalog::{Catalog, Described};
use crate::metadata_file::MetadataFile;
use crate::{Definition, TableName, TableVersion};

/// A [`TableVersion`] with the catalog that keeps it, through which it can be loaded again and changed.
#[derive(Debug, Clone)]
pub struct Table {
    version: TableVersion,
    catalog: Arc<dyn Catalog>,
}

impl Deref for Table {
    type Target = TableVersion;

    fn deref(&self) -> &TableVersion {
        &self.version
    }
}

impl Table {
    /// The table's current version, or `None` if the catalog has no such table.
    pub async fn load(catalog: &Arc<dyn Catalog>, storage: &Storage, name: &TableName) -> Result<Option<Self>> {
        Self::load_unless_current(catalog, storage, name, None).await
    }

    /// As [`Self::load`], but gives back `known` if that is still the current version.
    pub async fn load_unless_current(
        catalog: &Arc<dyn Catalog>,
        storage: &Storage,
        name: &TableName,
        known: Option<&Self>,
    ) -> Result<Option<Self>> {
        let name = &catalog.stored_name(name);
        let mut next = catalog.describe(name).await?;
        while let Some(described) = next {
            let location = described.location.clone();
            if let Some(known) =
                known.filter(|known| !location.is_empty() && known.metadata_location() == Some(&location))
            {
                return Ok(Some(known.clone()));
            }
            let error = match Self::described(catalog, storage, name, described, false).await {
                Ok(table) => return Ok(Some(table)),
                Err(error) => error.context(format_args!("cannot load table {name}")),
            };
            // A writer may have replaced the file, and deleted it, in the meantime.
            next = catalog.describe(name).await?;
            if next.as_ref().is_some_and(|next| next.location == location) {
                return Err(error);
            }
        }
        Ok(None)
    }

    async fn described(
        catalog: &Arc<dyn Catalog>,
        storage: &Storage,
        name: &TableName,
        Described { location, metadata, stores }: Described,
        is_staged: bool,
    ) -> Result<Self> {
        let storage = stores.into_iter().fold(storage.clone(), Storage::with_stores);
        let Some(json) = metadata else { return Self::from_file(catalog, &storage, name, &location).await };
        let file = MetadataFile::from_json(json)?;
        let version = TableVersion::new(
            &storage.trusting(file.metadata.location()),
            name,
            (!is_staged).then_some(location),
            file,
        );
        Ok(Self { version, catalog: catalog.clone() })
    }

    /// This staged table as its catalog wants it, with the location and credentials to write its first rows.
    pub async fn staged_by_catalog(&self) -> Result<Self> {
        match self.catalog.stage(self).await? {
            Some(described) => Self::described(self.catalog(), self.storage(), self.name(), described, true).await,
            None => Ok(self.clone()),
        }
    }

    /// The version that a metadata file holds, whatever the catalog says.
    pub async fn from_file(
        catalog: &Arc<dyn Catalog>,
        storage: &Storage,
        name: &TableName,
        file: &str,
    ) -> Result<Self> {
        Ok(Self { version: TableVersion::from_file(storage, name, file).await?, catalog: catalog.clone() })
    }

    /// Enters the table that a metadata file describes in a catalog.
    pub async fn register(catalog: &Arc<dyn Catalog>, storage: &Storage, name: &TableName, file: &str) -> Result<Self> {
        storage.check_allowed(file)?;
        // A catalog that stores only a pointer would take one to anything. Others read the file themselves.
        let name = &catalog.stored_name(name);
        let is_entered = if catalog.reads_metadata() {
            catalog.register_table(name, file).await?
        } else {
            let read = TableVersion::from_file(storage, name, file).await;
            catalog
                .register_version(&read.map_err(|cause| cause.context(format_args!("cannot register table {name}")))?)
                .await?
        };
        if !is_entered {
            bail!(AlreadyExists, "table {name} already exists");
        }
        Self::load(catalog, storage, name).await?.ok_or_else(|| error!(NotFound, "table {name} was dropped"))
    }

    /// The table's version now. It is an error if the table has been dropped, or dropped and made anew.
    pub async fn refresh(&self) -> Result<Self> {
        if self.is_staged() {
            return Ok(self.clone());
        }
        match Self::load_unless_current(self.catalog(), self.storage(), self.name(), Some(self)).await? {
            Some(table) if table.metadata().uuid() == self.metadata().uuid() => Ok(table),
            Some(_) => bail!(NotFound, "table {} was dropped, and another now has its name", self.name()),
            None => bail!(NotFound, "table {} was dropped", self.name()),
        }
    }

    /// A table that does not exist yet, and that its first commit creates.
    pub fn stage(
        catalog: &Arc<dyn Catalog>,
        storage: &Storage,
        name: &TableName,
        definition: Definition,
    ) -> Result<Self> {
        Ok(Self {
            version: TableVersion::define(storage, &catalog.stored_name(name), definition)?,
            catalog: catalog.clone(),
        })
    }

    /// As [`TableVersion::with_storage`].
    pub fn with_storage(&self, change: impl FnOnce(Storage) -> Storage) -> Self {
        Self { version: self.version.with_storage(change), catalog: self.catalog.clone() }
    }

    /// As [`TableVersion::preview`].
    pub fn preview(&self, updates: &[iceberg::TableUpdate]) -> Result<Self> {
        Ok(Self { version: self.version.preview(updates)?, catalog: self.catalog.clone() })
    }

    /// The table's catalog.
    pub fn catalog(&self) -> &Arc<dyn Catalog> {
        &self.catalog
    }
}
