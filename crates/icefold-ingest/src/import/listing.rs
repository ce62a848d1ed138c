//! Which files an import takes, and the partition of each.

use std::collections::HashSet;
use std::sync::Arc;

use icefold_base::resources::run_all;
use icefold_base::{ErrorKind, Result, bail, names};
use icefold_storage::{Input, Storage};
use icefold_table::hive_table::{HiveFolder, HiveTable};
use icefold_table::schema::shape::same_name;

use super::paths::{self, NULL_PARTITION};

const FOLDERS_AT_ONCE: usize = 16;

/// Some files, of which none has been opened.
pub struct Listing {
    pub(super) path: String,
    /// The partition values that chose the files.
    pub(super) filter: Vec<(String, String)>,
    /// The partition columns.
    pub(super) keys: Vec<String>,
    /// The other columns in their order, if a Metastore gives them.
    pub(super) columns: Vec<String>,
    /// With their partition values.
    pub(super) files: Vec<(Input, Vec<Option<String>>)>,
}

impl Listing {
    /// The files at `path` whose partition values are those of `filter`.
    pub async fn of_folder(storage: &Storage, path: &str, filter: &[(String, String)]) -> Result<Self> {
        let (mut keys, mut files) = (None::<(Vec<String>, Arc<str>)>, Vec::new());
        for input in storage.inputs(path).await? {
            let (own, values): (Vec<String>, Vec<_>) = paths::partition_of(&input.name)?.into_iter().unzip();
            let (known, first) = keys.get_or_insert_with(|| (own.clone(), input.location.clone()));
            if known.len() != own.len() || !known.iter().zip(&own).all(|(a, b)| same_name(a, b)) {
                let (other, known, own) = (&input.location, known.join(", "), own.join(", "));
                bail!(Invalid, "{first} is partitioned by ({known}), and {other} by ({own}); name one table's folder");
            }
            files.extend(is_chosen(path, known, &values, filter)?.then_some((input, values)));
        }
        if files.is_empty() {
            bail!(NotFound, "{path} has no files{}", if filter.is_empty() { "" } else { " in that partition" });
        }
        let keys = keys.map(|keys| keys.0).unwrap_or_default();
        Ok(Self { path: path.into(), filter: filter.to_vec(), keys, columns: Vec::new(), files })
    }

    /// The same for the folders that a Metastore lists for a table, wherever they are.
    pub async fn of_table(storage: &Storage, table: &HiveTable, filter: &[(String, String)]) -> Result<Self> {
        let (path, keys) = (&table.location, Vec::from_iter(table.keys.iter().map(|key| key.name.clone())));
        let mut listings = Vec::new();
        for folder in &table.folders {
            let values =
                Vec::from_iter(folder.values.iter().map(|own| Some(own.clone()).filter(|own| own != NULL_PARTITION)));
            if values.len() != keys.len() {
                bail!(Catalog, "the partition at {} lacks some of its values", folder.location);
            }
            if is_chosen(path, &keys, &values, filter)? {
                listings.push(files_of(storage.clone(), folder.clone(), values));
            }
        }
        if listings.is_empty() && !filter.is_empty() {
            bail!(NotFound, "the table at {path} has no such partition");
        }
        let (files, mut seen) = (run_all(listings, FOLDERS_AT_ONCE).await?.concat(), HashSet::new());
        if let Some((twice, _)) = files.iter().find(|file| !seen.insert(&file.0.location)) {
            bail!(
                Unsupported,
                "{} is in two partitions, and an Iceberg table can have a file only once",
                twice.location
            );
        }
        let columns = table.columns.iter().map(|column| column.name.clone()).collect();
        Ok(Self { path: path.clone(), filter: filter.to_vec(), keys, columns, files })
    }

    /// What tells whether a later listing has the same files.
    pub fn identity(&self) -> Vec<(Arc<str>, u64, i64)> {
        self.files.iter().map(|(file, _)| (file.location.clone(), file.size, file.modified_ms)).collect()
    }
}

fn is_chosen(path: &str, keys: &[String], values: &[Option<String>], filter: &[(String, String)]) -> Result<bool> {
    let mut is_chosen = true;
    for (key, wanted) in filter {
        let Some(place) = keys.iter().position(|known| same_name(known, key)) else {
            bail!(Invalid, "{path} is not partitioned by {key}{}", names::suggestion(key, keys));
        };
        is_chosen &= values[place].as_deref().unwrap_or(NULL_PARTITION) == wanted;
    }
    Ok(is_chosen)
}

async fn files_of(
    storage: Storage,
    folder: HiveFolder,
    values: Vec<Option<String>>,
) -> Result<Vec<(Input, Vec<Option<String>>)>> {
    let HiveFolder { location, input_format, .. } = folder;
    if !["OrcInputFormat", "MapredParquetInputFormat"]
        .iter()
        .any(|known| input_format.rsplit('.').next() == Some(known))
    {
        bail!(Unsupported, "{location} is read with {input_format}, and only Parquet and ORC can be imported in place");
    }
    let inputs = match storage.inputs(&location).await {
        // To Hive, a partition whose folder is gone is empty.
        Err(cause) if cause.kind() == ErrorKind::NotFound => Vec::new(),
        inputs => inputs?,
    };
    let is_below = |input: &&Input| input.name.contains('/') && !input.name.starts_with("HIVE_UNION_SUBDIR_");
    if let Some(below) = inputs.iter().find(is_below) {
        bail!(
            Unsupported,
            "{} is in a folder below {location}, which some engines read and others do not",
            below.location
        );
    }
    Ok(inputs.into_iter().map(|input| (input, values.clone())).collect())
}
