//! Finds the other tables that may have files among this one's.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use icefold_base::resources::run_all;
use icefold_base::{Error, ErrorKind, Result};
use icefold_storage::canonical::{Keys, folder_key, prefix_of, split};
use icefold_table::folders::FOLDER_PROPERTIES;
use icefold_table::metadata_file::MetadataFile;
use icefold_table::{Table, TableName};
use serde::Deserialize;

use crate::cleanup::check_gc_enabled;

const REQUESTS_AT_ONCE: usize = 16;

pub(super) fn doubt(other: &str, cause: Error) -> Error {
    cause.context(format_args!("no file was deleted, since it cannot be told which are those of {other}"))
}

/// Whether one of two folders may lie within the other. Schemes have other spellings, and so are not compared.
fn overlap(a: &str, b: &str) -> bool {
    let (a_key, b_key) = (folder_key(a), folder_key(b));
    prefix_of(a).1 == prefix_of(b).1 && (a_key.starts_with(&b_key) || b_key.starts_with(&a_key))
}

/// The catalog's other tables, each with its metadata file. What the catalog does not let us see is left out.
async fn others(table: &Table, passes_over_failures: bool) -> Result<Vec<(TableName, String)>> {
    let listed = |names: Result<Vec<String>>| match names {
        Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Denied) => Ok(Vec::new()),
        names => names.map_err(|cause| doubt("the catalog's other tables", cause)),
    };
    let mut lookups = Vec::new();
    for namespace in listed(table.catalog().namespaces().await)? {
        for name in listed(table.catalog().tables(&namespace).await)? {
            let (catalog, name) = (table.catalog().clone(), TableName::new(&namespace, name));
            if name != *table.name() {
                lookups.push(async move {
                    match catalog.metadata_location(&name).await {
                        Ok(location) => Ok(location.map(|location| (name, location))),
                        // A catalog that fails now may answer later, with a table that needs these files.
                        Err(error) if passes_over_failures && error.kind() != ErrorKind::Catalog => Ok(None),
                        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => Ok(None),
                        Err(error) => Err(doubt(&format!("table {name}"), error)),
                    }
                });
            }
        }
    }
    Ok(run_all(lookups, REQUESTS_AT_ONCE).await?.into_iter().flatten().collect())
}

/// Whether a table says that it holds files which it did not write. Importing leaves a name mapping in every engine.
pub(super) fn borrows(table: &Table) -> bool {
    table.properties().get("schema.name-mapping.default").is_some() || check_gc_enabled(table).is_err()
}

/// Whether a table that cannot be loaded for this `cause` may have imported files, going by its metadata `file`.
async fn may_borrow(table: &Table, file: &str, cause: &Error) -> bool {
    let Ok(bytes) = table.storage().read(file).await else {
        // Another bucket may be closed to us for good, and a missing file will not come back.
        let is_beside = prefix_of(file) == prefix_of(table.metadata().location());
        return cause.kind() != ErrorKind::Denied && is_beside && table.storage().exists(file).await.unwrap_or(true);
    };
    let text = MetadataFile::decode::<serde_json::Value>(&bytes).map(|json| json["properties"].to_string());
    let text = text.unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
    text.contains("schema.name-mapping.default") || text.contains("gc.enabled")
}

/// The tables of the catalog that may hold this one's files: those that have imported any, and this one under
/// another name, as registering a metadata file again makes. Any table may have written a file that this one
/// `has_imported`.
pub(super) async fn sharers(table: &Table, has_imported: bool) -> Result<Vec<Table>> {
    let look = |(name, file): (TableName, String)| {
        let table = table.clone();
        async move {
            let is_near = table.folders().iter().any(|folder| overlap(folder, split(&file).0));
            match Table::load(table.catalog(), table.storage(), &name).await {
                Ok(other) => Ok(other.filter(|other| {
                    has_imported || other.metadata().uuid() == table.metadata().uuid() || borrows(other)
                })),
                Err(cause) if is_near || may_borrow(&table, &file, &cause).await => {
                    Err(doubt(&format!("table {name}"), cause))
                }
                Err(_) => Ok(None),
            }
        }
    };
    let looks = others(table, true).await?.into_iter().map(look).collect();
    Ok(run_all(looks, REQUESTS_AT_ONCE).await?.into_iter().flatten().collect())
}

/// How another table of the catalog may have come to hold files under a folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Relation {
    WritesThere,
    Borrows,
    /// Nothing says so, but its `write.data.path` may once have been there.
    Unknown,
}

/// Whether a table that cannot be loaded may have files under `root`, going by what can be made of its metadata `file`.
async fn may_write_under(table: &Table, file: &str, root: &str) -> bool {
    if overlap(root, split(split(file).0).0) {
        return true;
    }
    let Ok(bytes) = table.storage().read(file).await else {
        // Another bucket may be closed to us for good, and a missing file will not come back.
        return prefix_of(file).1 == prefix_of(root).1 && table.storage().exists(file).await.unwrap_or(true);
    };
    let json: serde_json::Value = MetadataFile::decode(&bytes).unwrap_or_default();
    let chosen = FOLDER_PROPERTIES.iter().map(|key| &json["properties"][key]);
    chosen.chain([&json["location"]]).filter_map(|folder| folder.as_str()).any(|folder| overlap(folder, root))
}

/// The other tables of the catalog, each with how it may have files under `root`.
pub(super) async fn in_catalog(table: &Table, root: &str) -> Result<Vec<(Table, Relation)>> {
    let look = |(name, file): (TableName, String)| {
        let (table, root) = (table.clone(), root.to_owned());
        async move {
            let other = match Table::load(table.catalog(), table.storage(), &name).await {
                Ok(other) => other,
                Err(cause)
                    if may_write_under(&table, &file, &root).await || may_borrow(&table, &file, &cause).await =>
                {
                    return Err(doubt(&format!("table {name}"), cause));
                }
                Err(_) => None,
            };
            let relation = |other: &Table| match other.folders().iter().any(|folder| overlap(folder, &root)) {
                true => Relation::WritesThere,
                false if borrows(other) => Relation::Borrows,
                false => Relation::Unknown,
            };
            Ok(other.map(|other| (other.clone(), relation(&other))))
        }
    };
    let looks = others(table, false).await?.into_iter().map(look).collect();
    Ok(run_all(looks, REQUESTS_AT_ONCE).await?.into_iter().flatten().collect())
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
