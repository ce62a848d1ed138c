//! The folders that a table's properties send its files to.

use icefold_base::{Result, bail};
use icefold_storage::local_path;

use crate::TableVersion;

/// The properties that name a folder.
pub const FOLDER_PROPERTIES: [&str; 4] =
    ["write.data.path", "write.metadata.path", "write.object-storage.path", "write.folder-storage.path"];

/// Whether a folder is named from the table's own location.
pub fn is_relative(folder: &str) -> bool {
    !folder.starts_with("file:") && local_path(folder).is_some_and(|path| std::path::Path::new(path).is_relative())
}

impl TableVersion {
    /// The folder that a property names. One that is relative lies within the table's location.
    pub fn folder(&self, property: &str) -> Option<String> {
        let folder = self.properties().get(property)?.trim_end_matches('/');
        if !is_relative(folder) {
            return Some(folder.into());
        }
        // An object store knows nothing of `.` and `..`.
        let mut parts = Vec::from_iter(self.metadata().location().split('/'));
        for part in folder.split('/').filter(|part| !["", "."].contains(part)) {
            if part == ".." && parts.len() > 3 { parts.truncate(parts.len() - 1) } else { parts.push(part) }
        }
        Some(parts.join("/"))
    }

    /// Every folder that the table writes to.
    pub fn folders(&self) -> Vec<String> {
        let location = self.metadata().location();
        // Either of the usual two may be a link to somewhere else.
        let usual = [location.into(), format!("{location}/data"), format!("{location}/metadata")];
        let of_metadata = self.metadata_location().and_then(|file| Some(file.rsplit_once('/')?.0.into()));
        FOLDER_PROPERTIES.iter().filter_map(|key| self.folder(key)).chain(usual).chain(of_metadata).collect()
    }

    /// Where a new metadata file of this name goes.
    pub fn metadata_path(&self, file_name: &str) -> String {
        match self.folder("write.metadata.path") {
            Some(folder) => format!("{folder}/{file_name}"),
            None => format!("{}/metadata/{file_name}", self.metadata().location()),
        }
    }

    /// Refuses a folder's property that most likely means another place than it says.
    pub fn check_folder(&self, property: &str) -> Result<()> {
        let Some(folder) = self.properties().get(property) else { return Ok(()) };
        let checked = match folder.split('/').next() {
            Some(first) if is_relative(folder) && first.ends_with(':') => bail!(
                Invalid,
                "the table property {property} is '{folder}', which is no URL; write two slashes after {first}"
            ),
            _ if is_relative(folder) => Ok(()),
            _ => self.check_not_local_by_accident(folder),
        };
        checked.map_err(|cause| cause.context(format_args!("the table property {property}")))
    }

    /// Refuses a bare path for a table on an object store. Readers elsewhere could not reach files there.
    pub fn check_not_local_by_accident(&self, path: &str) -> Result<()> {
        let location = self.metadata().location();
        if local_path(location).is_none() && local_path(path).is_some() && !path.starts_with("file:") {
            bail!(
                Invalid,
                "{path} is on this machine, and the table is at {location}; give a URL, which may begin with file://"
            );
        }
        Ok(())
    }
}
