//! Keeps a session's reads, writes and deletions within some folders.

use std::sync::Arc;

use super::{Storage, absolute_location, local_path};
use crate::cleanup::location::folder_key;
use crate::{Result, bail};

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
pub struct Fence(Vec<(String, String)>);

impl Fence {
    /// Around these folders.
    pub fn around(folders: &[String]) -> Result<Self> {
        folders.iter().map(|folder| key_of(folder)).collect::<Result<_>>().map(Self)
    }

    fn check(&self, location: &str) -> Result<()> {
        let (store, path) = key_of(location)?;
        let is_within = self.0.iter().any(|root| root.0 == store && path.starts_with(&root.1));
        let is_private =
            store.is_empty() && path.split('/').any(|name| PRIVATE_NAMES.iter().any(|own| name.starts_with(own)));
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
        let is_known = fence.0.contains(&root);
        self.clone().within(Fence(fence.0.iter().cloned().chain((!is_known).then_some(root)).collect()))
    }

    /// Fails if `location` is outside the fence.
    pub fn check_allowed(&self, location: &str) -> Result<()> {
        self.fence.as_ref().map_or(Ok(()), |fence| fence.check(location))
    }
}
