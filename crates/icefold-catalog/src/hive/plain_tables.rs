//! Hive's own tables, as sources to import from.

use icefold_base::{Result, bail};
use icefold_table::TableName;
use icefold_table::hive_table::{HiveColumn, HiveFolder, HiveTable, Metastore};

use super::entry::{COLUMNS, INPUT_FORMAT, KIND, LOCATION, NAME, PARAMETERS, PARTITION_KEYS, PURGES, STORAGE};
use super::thrift::Struct;
use super::{HiveCatalog, NAMES_AT_ONCE, named};
use crate::hive_entry::{EXTERNAL_TABLE, Parameters, is_iceberg};

/// The fields of a `Partition`.
const VALUES: i16 = 1;
const STORAGE_OF_PARTITION: i16 = 6;

fn columns(listed: Vec<Struct>) -> Vec<HiveColumn> {
    let column = |own: Struct| HiveColumn { name: own.text(1), kind: own.text(2), comment: own.text(3) };
    listed.into_iter().map(column).collect()
}

fn folder(values: Vec<String>, storage: &Struct) -> HiveFolder {
    HiveFolder { values, location: storage.text(LOCATION), input_format: storage.text(INPUT_FORMAT) }
}

fn is_true(parameters: &Parameters, key: &str) -> bool {
    parameters.iter().any(|(own, value)| own.eq_ignore_ascii_case(key) && value.eq_ignore_ascii_case("true"))
}

/// Refuses an entry whose rows are not just those of the files in its folders.
fn check_plain(table: &TableName, entry: &Struct) -> Result<()> {
    let parameters = entry.map(PARAMETERS);
    let provider = parameters.get("spark.sql.sources.provider").map(|own| own.to_lowercase());
    let has_unlisted_partitions = provider.is_some()
        && parameters.contains_key("spark.sql.sources.schema.numPartCols")
        && parameters.get("spark.sql.partitionProvider").is_none_or(|own| own != "catalog");
    let what = match () {
        () if is_iceberg(&parameters) => "an Iceberg table already".into(),
        () if is_true(&parameters, "transactional") => {
            "a transactional Hive table, whose files may have rows that were deleted".into()
        }
        () if entry.text(KIND).contains("VIEW") => "a view".into(),
        () if let Some(other) = provider.filter(|own| !["parquet", "orc", "hive"].contains(&own.as_str())) => {
            format!("a {other} table")
        }
        () if has_unlisted_partitions => "a table whose partitions the Metastore does not list".into(),
        () if parameters.contains_key("storage_handler") => "a table with a storage handler".into(),
        () if ["orc.force.positional.evolution", "parquet.column.index.access"]
            .iter()
            .any(|key| is_true(&parameters, key)) =>
        {
            "a table that finds its columns by their place".to_owned()
        }
        () => return Ok(()),
    };
    bail!(Unsupported, "{table} is {what}, and cannot be imported in place")
}

impl HiveCatalog {
    async fn existing(&self, table: &TableName) -> Result<Struct> {
        let Some(entry) = self.entry(table).await? else { bail!(NotFound, "table {table} does not exist") };
        check_plain(table, &entry)?;
        Ok(entry)
    }
}

#[async_trait::async_trait]
impl Metastore for HiveCatalog {
    async fn hive_table(&self, table: &TableName) -> Result<HiveTable> {
        let entry = self.existing(table).await?;
        let (storage, keys) = (entry.part(STORAGE), columns(entry.parts(PARTITION_KEYS)));
        let mut folders = Vec::from_iter(keys.is_empty().then(|| folder(Vec::new(), &storage)));
        if !keys.is_empty() {
            let mut names =
                self.client.ask("get_partition_names", named(table).with(3, -1i16)).await?.returned()?.texts(0);
            names.sort();
            for some in names.chunks(NAMES_AT_ONCE) {
                let found = self.client.ask("get_partitions_by_names", named(table).with(3, some)).await?;
                let found = found.returned()?.parts(0);
                if found.len() != some.len() {
                    bail!(Conflict, "the partitions of {table} changed while they were listed; try again");
                }
                folders.extend(found.iter().map(|own| folder(own.texts(VALUES), &own.part(STORAGE_OF_PARTITION))));
            }
            folders.sort_by(|a, b| a.values.cmp(&b.values));
        }
        Ok(HiveTable {
            columns: columns(storage.parts(COLUMNS)),
            keys,
            folders,
            location: storage.text(LOCATION),
            parameters: entry.map(PARAMETERS),
        })
    }

    async fn set_aside(&self, table: &TableName, to: &str) -> Result<()> {
        let (entry, to) = (self.existing(table).await?, TableName::new(&table.namespace, to));
        if self.entry(&to).await?.is_some() {
            bail!(AlreadyExists, "table {to} already exists; give another backup_table_name");
        }
        // The Metastore moves a managed table's folder along with its name, and goes by what it was before the call.
        let mut parameters = entry.map(PARAMETERS);
        parameters.retain(|key, _| !["TRANSLATED_TO_EXTERNAL", PURGES].contains(&key.as_str()));
        parameters.insert("EXTERNAL".into(), "TRUE".into());
        let external = entry.with(PARAMETERS, parameters).with(KIND, EXTERNAL_TABLE);
        self.alter(table, external.clone(), None).await?.returned()?;
        self.alter(table, external.with(NAME, to.name.as_str()), None).await?.returned().map(drop)
    }

    async fn put_back(&self, aside: &str, table: &TableName, as_before: &HiveTable) -> Result<()> {
        let aside = TableName::new(&table.namespace, aside);
        let renamed = match self.entry(table).await? {
            Some(entry) if !is_iceberg(&entry.map(PARAMETERS)) => entry,
            _ => {
                let renamed = self.existing(&aside).await?.with(NAME, table.name.as_str());
                self.alter(&aside, renamed.clone(), None).await?.returned()?;
                renamed
            }
        };
        let kind = if is_true(&as_before.parameters, "EXTERNAL") { EXTERNAL_TABLE } else { "MANAGED_TABLE" };
        let entry = renamed.with(PARAMETERS, as_before.parameters.clone()).with(KIND, kind);
        self.alter(table, entry, None).await?.returned().map(drop)
    }

    async fn forget(&self, table: &TableName) -> Result<()> {
        self.existing(table).await?;
        self.remove(table).await.map(drop)
    }
}
