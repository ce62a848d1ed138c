//! `migrate` and `add_files`. The files are never written to, and never deleted if this fails.

use std::collections::BTreeSet;

use datafusion::execution::SessionState;
use iceberg::spec::{MAIN_BRANCH, NestedFieldRef, Operation, SortOrder};
use icefold_sql::ast::{Name, Options};
use icefold_table::commit::{Change, Outcome};
use icefold_table::import::{Folder, Import, Readers};
use icefold_table::storage::{absolute_location, local_path};
use icefold_table::{Table, bail};

use crate::catalog::{Resolved, Resolver};
use crate::error::Result;
use crate::session::{Extension, resources};
use crate::statements::check_writable;

fn footers_at_once(state: &SessionState, path: &str, asked: Option<usize>) -> usize {
    let threads = resources(&state.task_ctx()).threads;
    asked.unwrap_or(0).min(256).max(if local_path(path).is_some() { 4 * threads } else { 32 })
}

/// Creates a table of the files at `location`, in one commit. Returns how many they are.
pub(crate) async fn migrate(
    state: &SessionState,
    name: &Name,
    (location, parallelism): (&str, Option<usize>),
    partition_types: &[NestedFieldRef],
    properties: Options,
) -> Result<u64> {
    let Resolved::Missing(catalog, mut wanted) = Resolver::new(state).table(name).await? else {
        bail!(AlreadyExists, "table {name} already exists; to add files to it, use add_files");
    };
    wanted.namespace = catalog.namespace_for_new_table(&wanted.namespace).await?;
    let folder = Folder::survey(&catalog.storage, location, &[], footers_at_once(state, location, parallelism)).await?;
    let (schema, spec) = folder.shape(partition_types, Readers::Any)?;
    let mut properties = catalog.properties_of_new_table(properties).await?;
    let in_nanos = schema.field_id_to_fields().values().find(|field| field.field_type.to_string().ends_with("_ns"));
    if let Some(field) = in_nanos.filter(|_| properties.get("format-version").is_none_or(|version| version != "3")) {
        let name = &field.name;
        bail!(Unsupported, "column {name} is in nanoseconds, which needs properties => map('format-version', '3')");
    }
    properties.insert("migrated".into(), "true".into());
    let (shape, (storage, home)) = ((schema, spec, SortOrder::unsorted_order()), catalog.home_of(&wanted).await?);
    let table = Table::stage(&catalog.catalog, &storage, &wanted, shape, home, properties)?;
    let table = table.staged_by_catalog().await?;
    check_writable(&table)?;
    table.check_not_local_by_accident(location)?;
    let (source, home) = (absolute_location(location)?, absolute_location(table.metadata().location())?);
    if format!("{source}/").starts_with(&format!("{home}/")) {
        bail!(
            Invalid,
            "{location} lies where the catalog puts table {name}, whose clean-up would delete what is there; migrate it under another name"
        );
    }
    Ok(commit(state, table.clone(), folder.import_into(&table, Readers::Any)?, false).await?.0)
}

/// Appends the files at `path`. Returns how many they are, and in how many partitions.
pub(crate) async fn add_files(
    state: &SessionState,
    name: &Name,
    (path, parallelism): (&str, Option<usize>),
    partition_filter: &Options,
    refuses_duplicates: bool,
) -> Result<(u64, u64)> {
    let (catalog, table) = Resolver::new(state).iceberg_table_and_catalog(name).await?;
    table.check_committable()?;
    table.check_not_local_by_accident(path)?;
    let folder = Folder::survey(&catalog.storage, path, partition_filter, footers_at_once(state, path, parallelism));
    let import = folder.await?.import_into(&table, Readers::Any)?;
    commit(state, table, import, refuses_duplicates).await
}

async fn commit(
    state: &SessionState,
    mut table: Table,
    import: Import,
    refuses_duplicates: bool,
) -> Result<(u64, u64)> {
    let Import { files: added, mut properties } = import;
    let counts = (added.len() as u64, BTreeSet::from_iter(added.iter().map(|file| &file.partition)).len() as u64);
    if table.is_staged() {
        table = table.preview(&[iceberg::TableUpdate::SetProperties { updates: std::mem::take(&mut properties) }])?;
    }
    let with_earlier =
        |(key, value): (String, String)| (key.clone(), (table.properties().get(&key).map(String::from), value));
    let properties = properties.into_iter().map(with_earlier).collect();
    let change = Change { added, properties, refuses_duplicates, ..Change::new(Operation::Append, MAIN_BRANCH) };
    let extension = Extension::in_config(state.config());
    let work = |cancel| {
        let extension = extension.clone();
        async move {
            match table.commit(&change, &cancel).await? {
                Outcome::Committed(committed) => extension.committed(&table, &committed),
                _ if table.is_staged() => table.update(|_| Ok(Vec::new())).await?,
                _ => {}
            }
            Ok(counts)
        }
    };
    extension.run_to_the_end(work).await
}
