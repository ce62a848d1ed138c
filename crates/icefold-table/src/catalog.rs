//! Catalogs: where a table's current metadata file is recorded, and swapped atomically.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use iceberg::{TableRequirement, TableUpdate};
use icefold_base::{Error, Result, error, names};
use icefold_storage::{NewFiles, Stores};
use parking_lot::Mutex;

use crate::hive_table::Metastore;
use crate::properties::Properties;
use crate::{TableName, TableVersion};

/// A catalog of Iceberg tables.
///
/// Two methods are enough to query, insert into and optimize its tables. The rest serve SHOW, CREATE, RENAME and DROP,
/// and let names match whatever their case.
#[async_trait]
pub trait Catalog: Debug + Send + Sync {
    /// Where the table's current metadata file is, or `None` if there is no such table.
    async fn metadata_location(&self, table: &TableName) -> Result<Option<String>>;

    /// Makes `commit` current, atomically, unless the table has changed since [`Commit::base_location`].
    ///
    /// Icefold deletes the commit's files only after an answer that rules out its having landed, so give
    /// [`CommitOutcome::Rejected`] only when that is certain. An `Err` counts as not knowing.
    async fn commit(&self, commit: &Commit) -> Result<CommitOutcome>;

    /// Every namespace.
    async fn namespaces(&self) -> Result<Vec<String>> {
        Err(unsupported("list namespaces"))
    }

    /// The names of the tables in a namespace.
    async fn tables(&self, _namespace: &str) -> Result<Vec<String>> {
        Err(unsupported("list tables"))
    }

    /// Creates a namespace, or returns false if it exists.
    async fn create_namespace(&self, _namespace: &str) -> Result<bool> {
        Err(unsupported("create namespaces"))
    }

    /// Removes an empty namespace.
    async fn drop_namespace(&self, _namespace: &str) -> Result<()> {
        Err(unsupported("drop namespaces"))
    }

    /// Where a new table's files go, unless the statement says.
    async fn new_table_location(&self, _table: &TableName) -> Result<String> {
        Err(unsupported("choose a new table's location"))
    }

    /// Enters a table whose metadata file exists, or returns false if the name is taken.
    async fn register_table(&self, _table: &TableName, _metadata_location: &str) -> Result<bool> {
        Err(unsupported("register tables"))
    }

    /// Forgets a table, without touching its files, or returns false if there is none.
    async fn drop_table(&self, _table: &TableName) -> Result<bool> {
        Err(unsupported("drop tables"))
    }

    /// Gives a table another name, atomically, or returns false if that name is taken. Its files stay where they are.
    async fn rename_table(&self, _table: &TableName, _to: &TableName) -> Result<bool> {
        Err(unsupported("rename tables"))
    }

    /// Drops a table and has the catalog itself delete its files.
    #[doc(hidden)]
    async fn purge_table(&self, _table: &TableName) -> Result<()> {
        Err(unsupported("delete files itself; drop the table without PURGE"))
    }

    /// A new table's properties: those `given`, between the catalog's defaults and its overrides.
    #[doc(hidden)]
    async fn properties_of_new_table(&self, given: HashMap<String, String>) -> Result<HashMap<String, String>> {
        Ok(given)
    }

    /// The namespace's own spelling, if there is one that differs at most in case.
    #[doc(hidden)]
    async fn find_namespace(&self, namespace: &str) -> Result<Option<String>> {
        names::find(namespace, self.namespaces().await?, String::as_str)
    }

    /// All that the catalog says of a table in one answer.
    #[doc(hidden)]
    async fn describe(&self, table: &TableName) -> Result<Option<Described>> {
        Ok(self.metadata_location(table).await?.map(|location| Described { location, metadata: None, stores: None }))
    }

    /// The table as the catalog would create it, if the catalog has a say, so that rows can be written first.
    #[doc(hidden)]
    async fn stage(&self, _draft: &TableVersion) -> Result<Option<Described>> {
        Ok(None)
    }

    /// As [`Self::register_table`], for a catalog that keeps more of a table than where its metadata is.
    #[doc(hidden)]
    async fn register_version(&self, table: &TableVersion) -> Result<bool> {
        self.register_table(table.name(), table.metadata_location().unwrap_or_default()).await
    }

    /// The name as the catalog keeps it, which may be in another case.
    #[doc(hidden)]
    fn stored_name(&self, table: &TableName) -> TableName {
        table.clone()
    }

    /// The catalog as one of Hive's own tables, if it has any.
    #[doc(hidden)]
    fn metastore(&self) -> Option<&dyn Metastore> {
        None
    }

    /// Fails if the catalog has said that it takes no commits.
    #[doc(hidden)]
    fn check_takes_commits(&self) -> Result<()> {
        Ok(())
    }

    /// Whether the catalog reads metadata files itself.
    #[doc(hidden)]
    fn reads_metadata(&self) -> bool {
        false
    }

    /// Whether [`Self::report`] does anything.
    #[doc(hidden)]
    fn takes_reports(&self) -> bool {
        false
    }

    /// Passes on a scan or commit report, if it can.
    #[doc(hidden)]
    async fn report(&self, _table: &TableName, _report: &serde_json::Value) {}
}

/// A table as its catalog gives it.
#[derive(Debug)]
pub struct Described {
    /// Its metadata file.
    pub location: String,
    /// What that file holds, if the catalog sends it along.
    pub metadata: Option<serde_json::Value>,
    /// Set if the catalog knows better how to reach the table's files.
    pub stores: Option<Arc<Stores>>,
}

fn unsupported(action: &str) -> Error {
    error!(Unsupported, "this catalog cannot {action}")
}

/// What a catalog did with a commit.
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub enum CommitOutcome {
    /// It landed.
    Committed,
    /// It did not land, because another commit came first. Icefold builds it again on the new version.
    LostRace,
    /// It certainly did not land, and trying again would not help.
    Rejected(Error),
}

/// One atomic change to a table.
///
/// A catalog that stores a pointer calls [`Self::write_metadata`] and swaps the pointer. One that applies changes
/// itself, as a REST catalog does, sends [`Self::requirements`] and [`Self::updates`].
#[derive(Debug)]
pub struct Commit {
    base: TableVersion,
    /// The version whose properties say where and how the metadata file is written.
    writer: TableVersion,
    requirements: Vec<TableRequirement>,
    updates: Vec<TableUpdate>,
    #[doc(hidden)]
    pub files: NewFiles,
    /// Metadata files that the new one's log no longer names, if its properties ask for them to be deleted.
    #[doc(hidden)]
    pub evicted: Mutex<Vec<String>>,
    has_written_metadata: AtomicBool,
}

impl Commit {
    #[doc(hidden)]
    pub fn new(base: &TableVersion, requirements: Vec<TableRequirement>, updates: Vec<TableUpdate>) -> Self {
        Self {
            base: base.clone(),
            writer: base.clone(),
            requirements,
            updates,
            files: NewFiles::new(base.storage()),
            evicted: Mutex::default(),
            has_written_metadata: false.into(),
        }
    }

    /// Writes by the properties that the change leaves, so that it can take back one that is wrong.
    #[doc(hidden)]
    pub fn written_as(self, next: &TableVersion) -> Self {
        Self { files: NewFiles::new(next.storage()), writer: next.clone(), ..self }
    }

    #[doc(hidden)]
    pub fn has_written_metadata(&self) -> bool {
        self.has_written_metadata.load(Ordering::Relaxed)
    }

    #[doc(hidden)]
    pub fn base(&self) -> &TableVersion {
        &self.base
    }

    /// The table.
    pub fn table(&self) -> &TableName {
        self.base.name()
    }

    /// The metadata file that the change was built on, or `None` if it creates the table.
    pub fn base_location(&self) -> Option<&str> {
        self.base.metadata_location()
    }

    /// What must still hold.
    pub fn requirements(&self) -> &[TableRequirement] {
        &self.requirements
    }

    /// The change.
    pub fn updates(&self) -> &[TableUpdate] {
        &self.updates
    }

    /// Writes and syncs the table's next metadata file, and returns its location.
    pub async fn write_metadata(&self) -> Result<String> {
        self.has_written_metadata.store(true, Ordering::Relaxed);
        let (next, evicted) = self.base.metadata_file().updated(self.base_location(), &self.updates)?;
        let gzip = self.writer.properties().metadata_is_zipped()?;
        let version = self.base_location().map_or(0, |location| version_of(location).map_or(0, |version| version + 1));
        let name = format!("{version:05}-{}{}.metadata.json", uuid::Uuid::new_v4(), if gzip { ".gz" } else { "" });
        let location = self.writer.metadata_path(&name);
        self.files.put(&location, next.to_bytes(gzip)?.into()).await?;
        self.files.sync().await?;
        let is_on = |key, default| Properties(next.metadata.properties()).flag(key, default).unwrap_or(false);
        if is_on("write.metadata.delete-after-commit.enabled", false) && is_on("gc.enabled", true) {
            // Athena's spelling may ask for more of them than the log holds.
            let kept = Properties(next.metadata.properties()).number("vacuum_max_metadata_files_to_keep");
            if kept.is_ok_and(|kept| kept <= Some(next.metadata.metadata_log().len())) {
                *self.evicted.lock() = evicted;
            }
        }
        Ok(location)
    }
}

/// The number in `00003-<uuid>.metadata.json` or `v3.metadata.json`.
pub(crate) fn version_of(location: &str) -> Option<u64> {
    let name = location.rsplit('/').next()?;
    name.trim_start_matches('v').split(['-', '.']).next()?.parse::<u32>().ok().map(u64::from)
}
