//! The files that a clean-up may delete, known by any spelling of their locations.

use std::sync::Arc;

use foldhash::HashMap;
use icefold_storage::canonical::{Keys, folder_key, prefix_of};
use icefold_storage::local_path;

/// Files that will be deleted unless something is found to reach them.
pub struct Candidates<T> {
    pub(super) keys: Keys,
    pub(super) files: HashMap<String, (Arc<str>, T)>,
}

impl<T> Default for Candidates<T> {
    fn default() -> Self {
        Self { keys: Keys::default(), files: HashMap::default() }
    }
}

impl<T> Candidates<T> {
    pub(super) fn insert(&mut self, location: Arc<str>, about: T) {
        self.files.insert(self.keys.of(&location), (location, about));
    }

    pub(super) fn spare(&mut self, location: &str) {
        self.files.remove(&self.keys.of(location));
    }

    /// Spares the files that lie in none of `folders`, and returns them.
    pub(super) fn spare_outside(&mut self, folders: &[String]) -> Vec<Arc<str>> {
        let store = |location: &str| (local_path(location).is_some(), prefix_of(location).1);
        let folders = Vec::from_iter(folders.iter().map(|folder| (store(folder), folder_key(folder))));
        let outside = self.files.extract_if(|key, (location, _)| {
            !folders.iter().any(|(own, folder)| key.starts_with(folder) && *own == store(location))
        });
        outside.map(|(_, (location, _))| location).collect()
    }

    /// In order.
    pub(super) fn locations(&self) -> Vec<Arc<str>> {
        let mut locations = Vec::from_iter(self.files.values().map(|file| file.0.clone()));
        locations.sort_unstable();
        locations
    }
}
