//! What clean-up does about another table of the catalog that it cannot read.
//!
//! Such a table may have imported the files that are about to go, and may be readable tomorrow or with other
//! credentials. So clean-up goes on only if the table's manifests show that it has not, or the user vouches for it.

use foldhash::HashMap;
use icefold_base::{Error, Result, bail};
use icefold_storage::canonical::{overlap, split};
use icefold_storage::{Listed, Storage};
use icefold_table::folders::FOLDER_PROPERTIES;
use icefold_table::manifest::{Named, names_in};
use icefold_table::metadata_file::MetadataFile;
use icefold_table::{Table, TableName};

/// A catalog property: names of tables, `namespace.*` or `*`, separated by commas.
const IGNORED: &str = "cleanup.ignore-unreadable-tables";

pub(super) fn doubt(other: &str, cause: Error) -> Error {
    cause.context(format_args!("no file was deleted, since it is not known which files {other} uses"))
}

/// Stops the clean-up of `table` for a `cause` met in reading `other`, unless the user has said that it need not.
/// Then it returns a note for the user.
pub(super) fn stop_unless_ignored(table: &Table, other: &TableName, cause: Error) -> Result<String> {
    let properties = table.storage().properties_at(table.metadata().location());
    let (name, namespace) = (format!("{}.{}", other.namespace, other.name), format!("{}.*", other.namespace));
    let covers = |entry: &str| [&name, &namespace, "*"].contains(&entry.trim());
    if properties.get(IGNORED).is_some_and(|ignored| ignored.split(',').any(covers)) {
        return Ok(format!("table {other} cannot be read, and was passed over, as {IGNORED} says"));
    }
    let cure = format!("restore or drop it, or if it uses no files of others, add {name} to the catalog's {IGNORED}");
    Err(doubt(&format!("table {other}"), Error::new(cause.kind(), format!("{cause}; {cure}"))))
}

/// A table that the catalog lists, and that cannot be loaded.
pub(super) struct Unreadable {
    pub(super) name: TableName,
    /// Unless the catalog would not say.
    pub(super) metadata_file: Option<String>,
    pub(super) cause: Error,
}

impl Unreadable {
    /// Gives `visit` every file that this table may need once it is restored. It is an error if there is a sign that it
    /// has files in the `folders` of `table`, and otherwise as [`stop_unless_ignored`] says if they cannot be told.
    pub(super) async fn files(
        &self,
        table: &Table,
        folders: &[String],
        visit: impl FnMut(&str) + Send,
    ) -> Result<Option<String>> {
        let Self { name, metadata_file, cause } = self;
        if let Some(file) = metadata_file {
            if shows_a_tie(file, &table.storage().read(file).await.unwrap_or_default(), folders) {
                let why = format!("{cause}; {file} shows that it may have files here, so restore or drop it");
                return Err(doubt(&format!("table {name}"), Error::new(cause.kind(), why)));
            }
            if files_of_manifests(table.storage(), split(file).0, visit).await.is_ok() {
                return Ok(None);
            }
        }
        stop_unless_ignored(table, name, cause.clone()).map(Some)
    }
}

/// Whether the place of a metadata `file`, or what can be made of its `bytes`, shows an import or one of `folders`.
fn shows_a_tie(file: &str, bytes: &[u8], folders: &[String]) -> bool {
    let json: Option<serde_json::Value> = MetadataFile::decode(bytes).ok();
    let text =
        json.as_ref().map_or_else(|| String::from_utf8_lossy(bytes).into(), |json| json["properties"].to_string());
    let json = json.unwrap_or_default();
    let chosen = FOLDER_PROPERTIES.iter().map(|key| &json["properties"][key]).chain([&json["location"]]);
    let mut own = chosen.filter_map(|folder| folder.as_str()).chain([split(split(file).0).0]);
    text.contains("schema.name-mapping.default")
        || text.contains("gc.enabled")
        || own.any(|own| folders.iter().any(|folder| overlap(own, folder)))
}

/// Gives `visit` what the manifest lists and manifests in a metadata `folder` lead to, whatever their snapshot.
/// It is an error unless there is a list, and every manifest that one names is whole.
async fn files_of_manifests(storage: &Storage, folder: &str, mut visit: impl FnMut(&str) + Send) -> Result<()> {
    let (mut found, mut lengths) = (Vec::new(), HashMap::<String, i64>::default());
    let mut keep = |file: Listed| found.extend(file.location.ends_with(".avro").then_some(file.location));
    storage.list(folder, &mut keep).await?;
    for file in found {
        visit(&file);
        names_in(&storage.read(&file).await?, |named| match named {
            Named::File(path) => visit(path),
            Named::Manifest(path, length) => lengths.extend([(path.to_owned(), length)]),
        })?;
    }
    if lengths.is_empty() {
        bail!(Corrupt, "{folder} has no manifest list");
    }
    // They need not be in the same folder.
    for (manifest, length) in lengths {
        let bytes = storage.read(&manifest).await?;
        if (bytes.len() as i64) < length {
            bail!(Corrupt, "{manifest} is cut short");
        }
        visit(&manifest);
        names_in(&bytes, |(Named::File(path) | Named::Manifest(path, _))| visit(path))?;
    }
    Ok(())
}
