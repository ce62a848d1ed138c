//! Keeps a session's reads, writes and deletions within some folders.

use std::sync::Arc;

use icefold_base::{Result, bail};

use crate::canonical::folder_key;
use crate::{Storage, absolute_location, local_path};

/// Files within those folders that are no table's: the embedded catalog and the history, with SQLite's own beside them.
const PRIVATE_NAMES: [&str; 2] = ["catalog.db", "icefold-history.db"];

/// A store, and a path in it with links followed. Every spelling of a place has the same one.
fn key_of(location: &str) -> Result<(String, String)> {
    let location = absolute_location(location)?;
    let store = location.split_once("://").filter(|_| local_path(&location).is_none()).map(|(scheme, rest)| {
        let scheme = scheme.to_lowercase();
        let scheme = if scheme == "s3a" || scheme == "s3n" { "s3" } else { &scheme };
        format!("{scheme}://{}", rest.split('/').next().unwrap_or(rest))
    });
    Ok((store.unwrap_or_default(), folder_key(&location)))
}

/// The folders that may be touched.
#[derive(Debug, Clone, Default)]
pub struct Fence {
    roots: Vec<(String, String)>,
    /// The paths of local files that stay out of reach, with those that SQLite keeps beside them.
    hidden: Vec<String>,
}

impl Fence {
    /// Around these folders.
    pub fn around(folders: &[String]) -> Result<Self> {
        Ok(Self { roots: folders.iter().map(|folder| key_of(folder)).collect::<Result<_>>()?, hidden: Vec::new() })
    }

    /// The same, without this SQLite file.
    pub fn hiding(mut self, file: &std::path::Path) -> Result<Self> {
        self.hidden.push(key_of(&file.to_string_lossy())?.1.trim_end_matches('/').into());
        Ok(self)
    }

    fn check(&self, location: &str) -> Result<()> {
        let (store, path) = key_of(location)?;
        // A `..` is still there only if it follows a folder that does not exist, or is in a URL.
        let is_within =
            !path.contains("/../") && self.roots.iter().any(|root| root.0 == store && path.starts_with(&root.1));
        let is_hidden =
            |file: &String| ["/", "-wal/", "-shm/"].iter().any(|end| path.starts_with(&format!("{file}{end}")));
        let has_private_name = path.split('/').any(|name| PRIVATE_NAMES.iter().any(|own| name.starts_with(own)));
        let is_private = store.is_empty() && (has_private_name || self.hidden.iter().any(is_hidden));
        if !is_within || is_private {
            bail!(
                Denied,
                "{location} is outside the warehouses that this server may use; its operator can add --allow-location"
            );
        }
        Ok(())
    }
}

impl Storage {
    /// The same, refusing every location outside `fence`.
    pub fn within(self, fence: Fence) -> Self {
        Self { fence: Some(Arc::new(fence)), ..self }
    }

    /// The same, also allowing a folder that a catalog has chosen itself.
    pub fn trusting(&self, folder: &str) -> Self {
        let Some((fence, root)) = self.fence.as_deref().zip(key_of(folder).ok()) else { return self.clone() };
        let mut wider = fence.clone();
        wider.roots.extend((!fence.roots.contains(&root)).then_some(root));
        self.clone().within(wider)
    }

    /// Fails if `location` is outside the fence.
    pub fn check_allowed(&self, location: &str) -> Result<()> {
        self.fence.as_ref().map_or(Ok(()), |fence| fence.check(location))
    }
}
