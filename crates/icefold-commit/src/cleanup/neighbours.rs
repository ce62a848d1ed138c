//! Finds the other tables that may have files among this one's.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use icefold_base::resources::run_all;
use icefold_base::{ErrorKind, Result};
use icefold_storage::canonical::Keys;
use icefold_table::metadata_file::MetadataFile;
use icefold_table::{Table, TableName};
use serde::Deserialize;

use super::unreadable::{Unreadable, doubt};
use crate::cleanup::check_gc_enabled;

const REQUESTS_AT_ONCE: usize = 16;

/// The catalog's other tables that are `wanted`, and all that cannot be loaded. What it does not list is left out.
pub(super) async fn in_catalog(
    table: &Table,
    wanted: impl Fn(&Table) -> bool + Clone + Send + 'static,
) -> Result<(Vec<Table>, Vec<Unreadable>)> {
    let listed = |names: Result<Vec<String>>| match names {
        Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Denied) => Ok(Vec::new()),
        names => names.map_err(|cause| doubt("the catalog's other tables", cause)),
    };
    let mut loads = Vec::new();
    for namespace in listed(table.catalog().namespaces().await)? {
        for name in listed(table.catalog().tables(&namespace).await)? {
            let (table, name, wanted) = (table.clone(), TableName::new(&namespace, name), wanted.clone());
            if name != *table.name() {
                loads.push(async move { Ok(load(&table, name).await.map(|other| other.filter(wanted))) });
            }
        }
    }
    let (mut tables, mut unreadable) = (Vec::new(), Vec::new());
    for loaded in run_all(loads, REQUESTS_AT_ONCE).await? {
        match loaded {
            Ok(other) => tables.extend(other),
            Err(other) => unreadable.push(other),
        }
    }
    Ok((tables, unreadable))
}

/// Another table of the catalog of `table`, or `None` if it has been dropped since it was listed.
async fn load(table: &Table, name: TableName) -> Result<Option<Table>, Unreadable> {
    let cause = match Table::load(table.catalog(), table.storage(), &name).await {
        Ok(other) => return Ok(other),
        Err(cause) => cause,
    };
    let metadata_file = match table.catalog().metadata_location(&name).await {
        Ok(None) => return Ok(None),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        found => found.ok().flatten().filter(|file| !file.is_empty()),
    };
    Err(Unreadable { name, metadata_file, cause })
}

/// Whether a table says that it holds files which it did not write. Every engine's import leaves a name mapping.
pub(super) fn borrows(table: &Table) -> bool {
    table.properties().get("schema.name-mapping.default").is_some() || check_gc_enabled(table).is_err()
}

/// As much of a metadata file as tells whose it is.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Heading {
    table_uuid: Option<uuid::Uuid>,
    last_updated_ms: i64,
    metadata_log: Option<Vec<Logged>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Logged {
    metadata_file: String,
    timestamp_ms: i64,
}

/// The newest version of each table that the metadata `files` show and that is none of `known`, with all its `files`.
///
/// Such a table is in another catalog, or was dropped and can still be registered. It may also be a known table that
/// went on from here in another catalog.
pub(super) async fn in_files(known: &[Table], files: Vec<Arc<str>>) -> Result<Vec<(Table, Vec<Arc<str>>)>> {
    let Some(own) = known.first() else { return Ok(Vec::new()) };
    let (mut keys, mut logged) = (Keys::default(), HashSet::default());
    for table in known {
        let log = table.metadata().metadata_log().iter().map(|entry| entry.metadata_file.as_str());
        logged.extend(log.chain(table.metadata_location()).map(|file| keys.of(file)));
    }
    let mut reads = Vec::new();
    for file in files.into_iter().filter(|file| !logged.contains(&keys.of(file))) {
        let storage = own.storage().clone();
        reads.push(async move {
            let bytes = match storage.read(&file).await {
                Err(_) if !storage.exists(&file).await? => return Ok(None),
                read => read.map_err(|cause| doubt(&file, cause))?,
            };
            // What is no table's metadata leads to no file.
            let Ok(mut heading) = MetadataFile::decode::<Heading>(&bytes) else { return Ok(None) };
            let parent = heading.metadata_log.take().and_then(|mut log| log.pop());
            Ok(Some((file, heading, parent)))
        });
    }
    let mut strangers: BTreeMap<_, Vec<(i64, Arc<str>)>> = BTreeMap::new();
    for (file, heading, parent) in run_all(reads, REQUESTS_AT_ONCE).await?.into_iter().flatten() {
        let parent = parent.map(|parent| (logged.contains(&keys.of(&parent.metadata_file)), parent.timestamp_ms));
        let is_past_of = |table: &Table| {
            let metadata = table.metadata();
            let log_begins = metadata.metadata_log().first().map_or(metadata.last_updated_ms(), |e| e.timestamp_ms);
            // A commit that lost its race follows a logged file, and nothing follows it.
            heading.table_uuid.unwrap_or_default() == metadata.uuid()
                && heading.last_updated_ms <= metadata.last_updated_ms()
                && parent.is_none_or(|(is_logged, time)| is_logged || time <= log_begins)
        };
        if !known.iter().any(is_past_of) {
            strangers.entry(heading.table_uuid).or_default().push((heading.last_updated_ms, file));
        }
    }
    let mut tables = Vec::new();
    for mut versions in strangers.into_values() {
        versions.sort();
        let Some((_, newest)) = versions.last() else { continue };
        let table = Table::from_file(own.catalog(), own.storage(), own.name(), newest).await;
        tables.push((table.map_err(|cause| doubt(newest, cause))?, versions.into_iter().map(|v| v.1).collect()));
    }
    Ok(tables)
}
