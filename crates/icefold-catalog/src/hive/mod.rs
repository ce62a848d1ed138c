//! The Hive Metastore, by the protocol of Java's `HiveCatalog`. The numbers are those of `hive_metastore.thrift`.

mod client;
mod entry;
mod lock;
mod plain_tables;
mod thrift;

use std::collections::HashMap;

use async_trait::async_trait;
use icefold_base::config::Config;
use icefold_base::{Result, bail, error};
use icefold_storage::absolute_location;
use icefold_table::catalog::{Catalog, Commit, CommitOutcome};
use icefold_table::hive_table::Metastore;
use icefold_table::{TableName, TableVersion};

use self::client::{Client, Reply};
use self::entry::{DATABASE, NAME, PARAMETERS};
use self::lock::Lock;
use self::thrift::Struct;
use crate::defaults::{between_defaults_and_overrides, folder_name, table_folder};
use crate::exchange::Lost;
use crate::hive_entry::{METADATA_LOCATION, Parameters, is_iceberg, metadata_location};

/// How many tables or partitions are fetched in one call.
const NAMES_AT_ONCE: usize = 200;

#[derive(Debug)]
pub(crate) struct HiveCatalog {
    client: Client,
    config: Config,
}

/// The first two arguments of most calls.
fn named(table: &TableName) -> Struct {
    Struct::default().with(1, table.namespace.as_str()).with(2, table.name.as_str())
}

/// Without this, a server refuses even to list a database that has an insert-only transactional table.
fn capabilities() -> Struct {
    const INSERT_ONLY_TABLES: i32 = 2;
    Struct::default().with(1, vec![INSERT_ONLY_TABLES])
}

impl HiveCatalog {
    pub(crate) fn new(name: &str, config: Config) -> Result<Self> {
        Ok(Self { client: Client::new(name, &config)?, config })
    }

    async fn entry(&self, table: &TableName) -> Result<Option<Struct>> {
        const NO_SUCH_OBJECT: i16 = 2;
        // A server reads a name that begins so as that of a catalog.
        if table.namespace.starts_with('@') {
            return Ok(None);
        }
        let request = Struct::default().with(1, named(table).with(3, capabilities()));
        let reply = self.client.ask("get_table_req", request).await?;
        if reply.threw(NO_SUCH_OBJECT) { Ok(None) } else { Ok(Some(reply.returned()?.part(0).part(1))) }
    }

    /// Servers from 4.0 on check the `expected` metadata file themselves, which fails on some of their databases. Older
    /// ones pass over it. So it is only for where there is no lock.
    async fn alter(&self, table: &TableName, entry: Struct, expected: Option<&str>) -> Result<Reply, Lost> {
        let mut context = entry::keeping_statistics();
        if let Some(expected) = expected {
            context.insert("expected_parameter_key".into(), METADATA_LOCATION.into());
            context.insert("expected_parameter_value".into(), expected.into());
        }
        let arguments = named(table).with(3, entry).with(4, Struct::default().with(1, context));
        self.client.send("alter_table_with_environment_context", &arguments).await
    }

    /// False if the name is taken.
    async fn create(&self, table: &TableVersion, location: &str) -> Result<bool, Lost> {
        const ALREADY_EXISTS: i16 = 1;
        const META: i16 = 3;
        let entry = entry::in_step(entry::new(table, &self.client.user), None, table, location);
        let reply = self.client.send("create_table", &Struct::default().with(1, entry)).await?;
        let (is_taken, may_have_arrived) = (reply.threw(ALREADY_EXISTS), reply.threw(META));
        if is_taken {
            Ok(false)
        } else {
            reply.returned().map(|_| true).map_err(|error| Lost { error, may_have_arrived })
        }
    }

    /// Drops an entry and leaves its files. False if there is none.
    async fn remove(&self, table: &TableName) -> Result<bool> {
        const NO_SUCH_OBJECT: i16 = 1;
        let reply = self.client.send("drop_table", &named(table).with(3, false)).await?;
        if reply.threw(NO_SUCH_OBJECT) { Ok(false) } else { reply.returned().map(|_| true) }
    }

    /// False if it lost a race, or its lock.
    async fn land(&self, commit: &Commit) -> Result<bool, Lost> {
        let (location, next) = (commit.write_metadata().await?, commit.base().preview(commit.updates())?);
        if commit.base_location().is_none() {
            return self.create(&next, &location).await;
        }
        // The table's other writers then take no lock, and rely on the server's own check.
        let by_default =
            self.config.flag(&["iceberg.engine.hive.lock-enabled", "hadoop.iceberg.engine.hive.lock-enabled"])?;
        if !commit.base().properties().flag("engine.hive.lock-enabled", by_default.unwrap_or(true))? {
            return self.swap(commit, &next, &location, None).await;
        }
        let mut lock = Lock::request(&self.client, commit.table()).await?;
        let landed = match lock.acquire().await {
            Ok(true) => self.swap(commit, &next, &location, Some(&lock)).await,
            other => other.map_err(Lost::from),
        };
        lock.release().await;
        landed
    }

    async fn swap(
        &self,
        commit: &Commit,
        next: &TableVersion,
        location: &str,
        lock: Option<&Lock<'_>>,
    ) -> Result<bool, Lost> {
        const INVALID_OPERATION: i16 = 1;
        let (table, expected) = (commit.table(), commit.base_location());
        let is_base = |entry: &Struct| entry.map(PARAMETERS).get(METADATA_LOCATION).map(String::as_str) == expected;
        let Some(entry) = self.entry(table).await?.filter(is_base) else { return Ok(false) };
        let alter = self.alter(
            table,
            entry::in_step(entry, Some(commit.base()), next, location),
            expected.filter(|_| lock.is_none()),
        );
        let (reply, was_kept) = match lock {
            Some(lock) if !lock.heartbeat().await? => return Ok(false),
            Some(lock) => lock.kept_during(alter).await,
            None => (alter.await, true),
        };
        let reply = reply?;
        let may_have_arrived = !reply.threw(INVALID_OPERATION);
        match reply.returned() {
            // Another writer may have replaced it unseen, which only a look at the table can tell.
            Ok(_) if !was_kept => Err(Lost { error: error!(Catalog, "the table's lock was lost"), may_have_arrived }),
            Ok(_) => Ok(true),
            Err(error) if error.to_string().contains("The table has been modified") => Ok(false),
            Err(error) => Err(Lost { error, may_have_arrived }),
        }
    }

    async fn rename_unlocked(&self, table: &TableName, to: &TableName) -> Result<bool> {
        let Some(entry) = self.entry(table).await? else { bail!(NotFound, "table {table} was dropped") };
        let mut parameters = entry.map(PARAMETERS);
        metadata_location(table, &parameters)?;
        if self.entry(to).await?.is_some() {
            return Ok(false);
        }
        let is_managed = parameters.get("EXTERNAL").is_none_or(|own| !own.eq_ignore_ascii_case("true"));
        if is_managed || parameters.remove("TRANSLATED_TO_EXTERNAL").is_some() {
            bail!(Unsupported, "the Metastore manages table {table}, and would move its files along with its name");
        }
        let renamed = entry.with(DATABASE, to.namespace.as_str()).with(NAME, to.name.as_str());
        self.alter(table, renamed, None).await?.returned().map(|_| true)
    }
}

#[async_trait]
impl Catalog for HiveCatalog {
    async fn metadata_location(&self, table: &TableName) -> Result<Option<String>> {
        self.entry(table).await?.map(|entry| metadata_location(table, &entry.map(PARAMETERS))).transpose()
    }

    async fn commit(&self, commit: &Commit) -> Result<CommitOutcome> {
        Lost::outcome(self.land(commit).await)
    }

    async fn namespaces(&self) -> Result<Vec<String>> {
        let mut names = self.client.ask("get_all_databases", Struct::default()).await?.returned()?.texts(0);
        names.sort();
        Ok(names)
    }

    async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        let (database, mut tables) = (Struct::default().with(1, namespace), Vec::new());
        for some in
            self.client.ask("get_all_tables", database.clone()).await?.returned()?.texts(0).chunks(NAMES_AT_ONCE)
        {
            let request = Struct::default().with(1, database.clone().with(2, some).with(3, capabilities()));
            let entries = self.client.ask("get_table_objects_by_name_req", request).await?.returned()?.part(0).parts(1);
            tables.extend(entries.iter().filter(|own| is_iceberg(&own.map(PARAMETERS))).map(|own| own.text(NAME)));
        }
        tables.sort();
        Ok(tables)
    }

    async fn create_namespace(&self, namespace: &str) -> Result<bool> {
        const ALREADY_EXISTS: i16 = 1;
        let namespace = namespace.to_lowercase();
        let mut database = Struct::default().with(1, namespace.as_str()).with(4, Parameters::new());
        if let Some(warehouse) = self.config.get(&["warehouse"]) {
            let folder = format!("{}/{}.db", absolute_location(warehouse)?, folder_name(&namespace));
            database = database.with(3, folder.as_str());
        }
        let reply = self.client.send("create_database", &Struct::default().with(1, database)).await?;
        if reply.threw(ALREADY_EXISTS) { Ok(false) } else { reply.returned().map(|_| true) }
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<()> {
        // Neither its files nor its other tables go with it.
        let arguments = Struct::default().with(1, namespace).with(2, false).with(3, false);
        self.client.send("drop_database", &arguments).await?.returned().map(drop)
    }

    async fn new_table_location(&self, table: &TableName) -> Result<String> {
        let database = self.client.ask("get_database", Struct::default().with(1, table.namespace.as_str())).await?;
        let folder = absolute_location(&database.returned()?.part(0).text(3))?;
        table_folder(&self.config, &folder, &table.name.to_lowercase())
    }

    async fn properties_of_new_table(&self, given: HashMap<String, String>) -> Result<HashMap<String, String>> {
        Ok(between_defaults_and_overrides(&self.config, given))
    }

    async fn register_version(&self, table: &TableVersion) -> Result<bool> {
        Ok(self.create(table, table.metadata_location().unwrap_or_default()).await?)
    }

    async fn drop_table(&self, table: &TableName) -> Result<bool> {
        Ok(self.metadata_location(table).await?.is_some() && self.remove(table).await?)
    }

    /// The whole entry is sent back, and so a commit in between would be undone but for the lock.
    async fn rename_table(&self, table: &TableName, to: &TableName) -> Result<bool> {
        let mut lock = Lock::request(&self.client, table).await?;
        let renamed = match lock.acquire().await {
            Ok(true) => self.rename_unlocked(table, &self.stored_name(to)).await,
            other => other.and(Err(error!(Conflict, "the lock on table {table} was lost; try again"))),
        };
        lock.release().await;
        renamed
    }

    fn stored_name(&self, table: &TableName) -> TableName {
        TableName::new(table.namespace.to_lowercase(), table.name.to_lowercase())
    }

    fn metastore(&self) -> Option<&dyn Metastore> {
        Some(self)
    }
}
