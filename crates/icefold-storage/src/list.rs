//! Lists the files under a folder.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures::TryStreamExt;
use icefold_base::{Result, error};

use crate::{Storage, failed};

/// A file in a listing.
pub struct Listed {
    /// Where it is.
    pub location: Arc<str>,
    /// In bytes.
    pub size: u64,
    /// When it was last written.
    pub modified_ms: i64,
    /// Set for a symbolic link, which is never followed into a folder.
    pub link_target: Option<String>,
}

impl Listed {
    /// A file in a listing that someone else made.
    pub fn given(location: &str, modified: &DateTime<Utc>) -> Self {
        Self { location: location.into(), size: 0, modified_ms: modified.timestamp_millis(), link_target: None }
    }
}

impl Storage {
    /// Gives `visit` every file under `folder`, whose location begins as that is spelled.
    pub async fn list(&self, folder: &str, visit: &mut (dyn FnMut(Listed) + Send)) -> Result<()> {
        let object = self.resolve(folder).await?;
        if let Some(root) = object.local {
            let mut waiting = vec![(root, folder.to_owned())];
            while let Some((path, location)) = waiting.pop() {
                let (files, folders) = tokio::task::spawn_blocking(move || list_local(&path, &location)).await??;
                files.into_iter().for_each(&mut *visit);
                waiting.extend(folders);
            }
            return Ok(());
        }
        let mut files = object.store.list(Some(&object.path));
        while let Some(file) = files.try_next().await.map_err(|cause| failed("list", folder, &cause))? {
            let Some(rest) = file.location.as_ref().strip_prefix(object.path.as_ref()) else { continue };
            // Some tools mark a folder with an empty object of its name.
            if file.size == 0 && file.location.extension().is_none() {
                continue;
            }
            let location = format!("{folder}/{}", rest.trim_start_matches('/'));
            visit(Listed { size: file.size, ..Listed::given(&location, &file.last_modified) });
        }
        Ok(())
    }

    /// Whether `folder` holds anything beside the two folders of an Iceberg table, and what is hidden.
    pub async fn has_more_than_a_table(&self, folder: &str) -> Result<bool> {
        let object = self.resolve(folder).await?;
        let entries: Vec<String> = if let Some(path) = object.local {
            let (files, folders) =
                tokio::task::spawn_blocking(move || list_local(&path, "")).await?.unwrap_or_default();
            files.iter().map(|file| file.location.to_string()).chain(folders.into_iter().map(|own| own.1)).collect()
        } else {
            // Credentials that cannot list cannot find orphans either.
            let Ok(found) = object.store.list_with_delimiter(Some(&object.path)).await else { return Ok(false) };
            let files = found.objects.into_iter().filter(|file| file.size > 0).map(|file| file.location);
            files.chain(found.common_prefixes).map(|path| path.to_string()).collect()
        };
        let mut names = entries.iter().filter_map(|entry| entry.rsplit('/').next());
        Ok(names.any(|name| !["data", "metadata"].contains(&name) && !name.starts_with(['.', '_'])))
    }
}

type Folders = Vec<(PathBuf, String)>;

/// object_store's own listing follows links, and so could lead anywhere.
fn list_local(path: &std::path::Path, location: &str) -> Result<(Vec<Listed>, Folders)> {
    let (mut files, mut folders) = (Vec::new(), Vec::new());
    let mut list = || {
        for entry in std::fs::read_dir(path)? {
            let entry = entry?;
            let about = match entry.metadata() {
                Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
                about => about?,
            };
            // No location can spell such a name.
            let Ok(name) = entry.file_name().into_string() else { continue };
            let location = format!("{location}/{name}");
            if about.is_dir() {
                folders.push((entry.path(), location));
            } else if about.is_file() || about.is_symlink() {
                let target = || entry.path().canonicalize().unwrap_or_default().to_string_lossy().into_owned();
                let listed = Listed::given(&location, &about.modified()?.into());
                files.push(Listed { size: about.len(), link_target: about.is_symlink().then(target), ..listed });
            }
        }
        Ok::<_, std::io::Error>(())
    };
    match list() {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(error!(Storage, "cannot list {location}: {cause}")),
        _ => Ok((files, folders)),
    }
}
