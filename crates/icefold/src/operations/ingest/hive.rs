//! `migrate` and `snapshot` of a Metastore's own table.

use datafusion::execution::SessionState;
use icefold_base::{ErrorKind, bail};
use icefold_ingest::import::{Folder, Listing};
use icefold_sql::ast::{Name, Options};
use icefold_table::TableName;

use super::hive_source::Source;
use super::import::{Prepared, footers_at_once, missing_table, stage};
use crate::session::Extension;
use crate::session::error::Result;

/// What becomes of a Hive table that is migrated.
#[derive(Debug, Clone)]
pub(crate) struct Backup {
    pub(crate) name: Option<String>,
    pub(crate) is_dropped: bool,
}

/// Puts an Iceberg table of the same files in the place of a Hive table. Returns how many they are.
pub(crate) async fn migrate(
    state: &SessionState,
    name: &Name,
    parallelism: Option<usize>,
    mut properties: Options,
    backup: Backup,
) -> Result<u64> {
    let source = Source::find(state, name, "give the files' folder as location").await?;
    let (catalog, listing) = (&source.catalog, source.listing().await?);
    let files = listing.identity();
    let folder =
        Folder::read(&catalog.storage, listing, footers_at_once(state, &source.table.location, parallelism)).await?;
    properties.push(("migrated".into(), "true".into()));
    let (storage, home) = catalog.home_beside(&source.name, &source.table).await?;
    let (definition, properties) = source.definition(home, properties)?;
    let table = stage(catalog, &storage, &source.name, definition, properties).await?;
    let prepared = Prepared::of_hive(table, folder, &source.table, false).await?;

    // All that can be refused has been. From here on, the Hive table is put back unless the new one may be there.
    let extension = Extension::in_config(state.config());
    let aside = backup.name.unwrap_or_else(|| format!("{}_backup_", source.name.name)).to_lowercase();
    let own = extension.clone();
    let work = |cancel| async move {
        let (metastore, moved) = (source.metastore()?, TableName::new(&source.name.namespace, &aside));
        let replace = async {
            metastore.set_aside(&source.name, &aside).await?;
            // No writer finds it now, so what is there stays.
            let now = metastore.hive_table(&moved).await?;
            let listed = Listing::of_table(&source.catalog.storage, &now, &[]).await?.identity();
            if (&now.columns, &now.folders, &listed) != (&source.table.columns, &source.table.folders, &files) {
                bail!(Conflict, "{} changed while it was migrated; stop its writers, and try again", source.name);
            }
            prepared.commit(&own, &cancel).await
        };
        match replace.await {
            Ok((count, _)) if backup.is_dropped => {
                let kept = format!("{} was migrated, and {moved} is still there", source.name);
                Ok(metastore.forget(&moved).await.map(|()| count).map_err(|cause| cause.context(kept))?)
            }
            Ok((count, _)) => Ok(count),
            Err(failure) if failure.kind() == Some(ErrorKind::CommitUnknown) => {
                bail!(CommitUnknown, "{}; the Hive table is now {moved}", failure.message())
            }
            Err(failure) => match metastore.put_back(&aside, &source.name, &source.table).await {
                Ok(()) => Err(failure),
                Err(cause) => bail!(Catalog, "{}; the Hive table may now be {moved}: {cause}", failure.message()),
            },
        }
    };
    extension.run_to_the_end(work).await
}

/// Creates a table that borrows the files of a Hive table, and so never deletes any. Returns how many they are.
pub(crate) async fn snapshot(
    state: &SessionState,
    (source, name): (&Name, &Name),
    location: Option<&str>,
    parallelism: Option<usize>,
    mut properties: Options,
) -> Result<u64> {
    let source = Source::find(state, source, "use migrate, which leaves a folder as it is").await?;
    let (catalog, wanted) = missing_table(state, name).await?;
    if properties.iter().any(|(key, _)| key == "gc.enabled") {
        bail!(Invalid, "a snapshot shares its source's files, so gc.enabled cannot be set");
    }
    properties.extend([("snapshot".into(), "true".into()), ("gc.enabled".into(), "false".into())]);
    let at_once = footers_at_once(state, &source.table.location, parallelism);
    let folder = Folder::read(&catalog.storage, source.listing().await?, at_once).await?;
    let (storage, home) = match location {
        Some(location) => (catalog.storage.clone(), catalog.chosen_location(&wanted, location).await?),
        None => catalog.home_beside(&wanted, &source.table).await?,
    };
    if let Some(taken) = source.table.folder_overlapping(&home) {
        bail!(Invalid, "{home} overlaps {taken}, where Hive would read the new table's files as its own");
    }
    let (definition, properties) = source.definition(home, properties)?;
    let table = stage(&catalog, &storage, &wanted, definition, properties).await?;
    Ok(Prepared::of_hive(table, folder, &source.table, false).await?.run(state).await?.0)
}
