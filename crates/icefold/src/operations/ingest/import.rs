//! `migrate` and `add_files`. The files are never written to, and never deleted if this fails.

use std::collections::BTreeSet;

use datafusion::execution::SessionState;
use iceberg::spec::{MAIN_BRANCH, NestedFieldRef};
use icefold_base::bail;
use icefold_commit::{Change, Kind, Outcome, PropertyChange, check_committable};
use icefold_ingest::import::{Folder, Import, Listing, Readers, padding};
use icefold_sql::ast::{Name, Options};
use icefold_storage::{Storage, absolute_location, local_path};
use icefold_table::hive_table::HiveTable;
use icefold_table::{Definition, Table, TableName, name_mapping};
use tokio_util::sync::CancellationToken;

use super::hive_source::Source;
use crate::session::error::Result;
use crate::session::{Extension, resources};
use crate::tables::catalog::{AttachedCatalog, Resolved, Resolver};
use crate::tables::exec::check_writable;

pub(super) fn footers_at_once(state: &SessionState, path: &str, asked: Option<usize>) -> usize {
    let threads = resources(&state.task_ctx()).threads;
    asked.unwrap_or(0).min(256).max(if local_path(path).is_some() { 4 * threads } else { 32 })
}

/// Creates a table of the files at `location`, in one commit. Returns how many they are.
pub(crate) async fn migrate(
    state: &SessionState,
    name: &Name,
    location: &str,
    parallelism: Option<usize>,
    partition_types: &[NestedFieldRef],
    mut properties: Options,
) -> Result<u64> {
    let (catalog, wanted) = missing_table(state, name).await?;
    let folder = Folder::survey(&catalog.storage, location, &[], footers_at_once(state, location, parallelism)).await?;
    let (schema, spec) = folder.shape(partition_types, Readers::Any)?;
    properties.push(("migrated".into(), "true".into()));
    let (storage, home) = catalog.home_of(&wanted).await?;
    let table =
        stage(&catalog, &storage, &wanted, Definition { spec, ..Definition::new(schema, home) }, properties).await?;
    table.check_not_local_by_accident(location)?;
    let (source, home) = (absolute_location(location)?, absolute_location(table.metadata().location())?);
    if format!("{source}/").starts_with(&format!("{home}/")) {
        bail!(
            Invalid,
            "{location} lies where the catalog puts table {name}, whose clean-up would delete what is there; migrate it under another name"
        );
    }
    Ok(Prepared::new(table, folder, false)?.run(state).await?.0)
}

/// Where a new table of this name would be.
pub(super) async fn missing_table(state: &SessionState, name: &Name) -> Result<(AttachedCatalog, TableName)> {
    let Resolved::Missing(catalog, mut wanted) = Resolver::new(state).table(name).await? else {
        bail!(AlreadyExists, "table {name} already exists; to add files to it, use add_files");
    };
    wanted.namespace = catalog.namespace_for_new_table(&wanted.namespace).await?;
    Ok((catalog, wanted))
}

/// A table that its first commit creates.
pub(super) async fn stage(
    catalog: &AttachedCatalog,
    storage: &Storage,
    name: &TableName,
    definition: Definition,
    properties: Options,
) -> Result<Table> {
    let properties = catalog.properties_of_new_table(properties).await?;
    let in_nanos =
        definition.schema.field_id_to_fields().values().find(|field| field.field_type.to_string().ends_with("_ns"));
    if let Some(field) = in_nanos.filter(|_| properties.get("format-version").is_none_or(|version| version != "3")) {
        let name = &field.name;
        bail!(Unsupported, "column {name} is in nanoseconds, which needs properties => map('format-version', '3')");
    }
    let table = Table::stage(&catalog.catalog, storage, name, Definition { properties, ..definition })?;
    let table = table.staged_by_catalog().await?;
    check_writable(&table)?;
    Ok(table)
}

/// Where files are added from.
#[derive(Debug, Clone)]
pub(crate) enum FilesOf {
    Folder(String),
    HiveTable(Name),
}

/// Appends the files of `source`. Returns how many they are, and in how many partitions.
pub(crate) async fn add_files(
    state: &SessionState,
    name: &Name,
    source: &FilesOf,
    parallelism: Option<usize>,
    partition_filter: &Options,
    refuses_duplicates: bool,
) -> Result<(u64, u64)> {
    let (catalog, table) = Resolver::new(state).iceberg_table_and_catalog(name).await?;
    Extension::in_config(state.config()).audit().check_may_publish(&table, "add_files")?;
    check_committable(&table)?;
    let read = |listing, path: &str| Folder::read(&catalog.storage, listing, footers_at_once(state, path, parallelism));
    let prepared = match source {
        FilesOf::Folder(path) => {
            table.check_not_local_by_accident(path)?;
            let folder = read(Listing::of_folder(&catalog.storage, path, partition_filter).await?, path).await?;
            Prepared::new(table, folder, refuses_duplicates)?
        }
        FilesOf::HiveTable(name) => {
            let source = Source::find(state, name, "name its folder, as '`parquet`.`/path`'").await?.table;
            let listing = Listing::of_table(&catalog.storage, &source, partition_filter).await?;
            let folder = read(listing, &source.location).await?;
            Prepared::of_hive(table, folder, &source, refuses_duplicates).await?
        }
    };
    prepared.run(state).await
}

/// An import that has passed every check.
pub(super) struct Prepared {
    table: Table,
    change: Change,
    /// Of files and of partitions.
    counts: (u64, u64),
}

impl Prepared {
    pub(super) fn new(mut table: Table, folder: Folder, refuses_duplicates: bool) -> Result<Self> {
        let receipt = folder.receipt()?;
        let Import { files, mapping } = folder.import_into(&table, Readers::Any)?;
        receipt.iter().filter(|_| refuses_duplicates).try_for_each(|receipt| receipt.check(&table))?;
        let counts = (files.len() as u64, BTreeSet::from_iter(files.iter().map(|file| &file.partition)).len() as u64);
        let (key, after) = (name_mapping::PROPERTY.to_owned(), name_mapping::to_json(&mapping)?);
        let mut properties =
            vec![PropertyChange { before: table.properties().get(&key).map(String::from), key, after }];
        properties.extend(receipt.map(|receipt| receipt.record(&table)));
        if table.is_staged() {
            let updates = properties.drain(..).map(|own| (own.key, own.after)).collect();
            table = table.preview(&[iceberg::TableUpdate::SetProperties { updates }])?;
        }
        let change = Change::new(MAIN_BRANCH, Kind::Import { files, properties, refuses_duplicates });
        Ok(Self { table, change, counts })
    }

    /// The same for the files of a Hive table.
    pub(super) async fn of_hive(
        table: Table,
        folder: Folder,
        source: &HiveTable,
        refuses_duplicates: bool,
    ) -> Result<Self> {
        let own = Self::new(table, folder, refuses_duplicates)?;
        if let Kind::Import { files, properties, .. } = &own.change.kind {
            let updates = properties.iter().map(|own| (own.key.clone(), own.after.clone())).collect();
            let mapped = own.table.preview(&[iceberg::TableUpdate::SetProperties { updates }])?;
            padding::check(&mapped, source, files).await?;
        }
        Ok(own)
    }

    pub(super) async fn commit(self, extension: &Extension, cancel: &CancellationToken) -> Result<(u64, u64)> {
        match icefold_commit::commit(&self.table, &self.change, cancel).await? {
            Outcome::Committed(committed) => extension.committed(&self.table, &committed),
            _ if self.table.is_staged() => icefold_commit::update(&self.table, |_| Ok(Vec::new())).await?,
            _ => {}
        }
        Ok(self.counts)
    }

    pub(super) async fn run(self, state: &SessionState) -> Result<(u64, u64)> {
        let extension = Extension::in_config(state.config());
        let own = extension.clone();
        extension.run_to_the_end(|cancel| async move { self.commit(&own, &cancel).await }).await
    }
}
