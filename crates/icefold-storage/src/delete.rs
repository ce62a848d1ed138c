//! Deletes files, many in a request where the store can.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{StreamExt, stream};
use icefold_base::resources::run_all;
use icefold_base::{Result, error};
use object_store::path::Path;

use crate::{Object, Storage, local_path};

/// The most that S3 takes in one request.
const BATCH: usize = 1000;

/// The requests that a batch keeps going where each deletes one file.
const SINGLES_AT_ONCE: usize = 32;

/// Paths in one store, with the first as it is resolved and as it is written.
type Batch = (Object, Arc<str>, Vec<Path>);

impl Storage {
    /// Whether the catalog lets its clients delete files at `location`. One that deletes softly does not.
    pub fn may_delete(&self, location: &str) -> Result<bool> {
        Ok(self.stores.config_at(location).flag(&["s3.delete-enabled"])?.unwrap_or(true))
    }

    /// Deletes files, trying all of them, and reports the first failure. A file that is already gone is none.
    pub async fn delete(&self, locations: Vec<Arc<str>>) -> Result<()> {
        self.delete_in_batches(locations, None).await
    }

    /// As [`Self::delete`], along with the hidden checksum file that Hadoop keeps beside a local one.
    pub async fn delete_with_checksums(&self, locations: Vec<Arc<str>>, at_once: Option<usize>) -> Result<()> {
        let all = tokio::task::spawn_blocking(move || {
            let checksum = |location: &Arc<str>| {
                let (folder, name) = local_path(location)?.rsplit_once('/')?;
                Some(format!("{folder}/.{name}.crc")).filter(|path| std::path::Path::new(path).exists())
            };
            let checksums = Vec::from_iter(locations.iter().filter_map(checksum).map(Arc::from));
            [locations, checksums].concat()
        });
        self.delete_in_batches(all.await?, at_once).await
    }

    /// Removes the local folders of partitions that deleting `locations` has left empty. Their names hold values.
    pub async fn remove_empty_partitions(&self, locations: &[Arc<str>]) -> Result<()> {
        let parents = locations.iter().filter_map(|location| std::path::Path::new(local_path(location)?).parent());
        let folders = BTreeSet::from_iter(parents.map(std::path::Path::to_path_buf));
        let is_partition =
            |folder: &&std::path::Path| folder.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='));
        Ok(tokio::task::spawn_blocking(move || {
            for folder in folders {
                // The system refuses to remove one that has anything in it.
                folder.ancestors().take_while(is_partition).try_for_each(std::fs::remove_dir).ok();
            }
        })
        .await?)
    }

    async fn delete_in_batches(&self, locations: Vec<Arc<str>>, at_once: Option<usize>) -> Result<()> {
        let mut batches: Vec<Batch> = Vec::new();
        let mut failures = Vec::new();
        let mut allowed = None::<(Arc<str>, bool)>;
        for location in locations {
            // Properties differ by folder at the finest.
            let folder = location.rsplit_once('/').map_or("", |parts| parts.0);
            if allowed.as_ref().is_none_or(|known| &*known.0 != folder) {
                allowed = Some((folder.into(), self.may_delete(&location)?));
            }
            if allowed.as_ref().is_some_and(|known| !known.1) {
                continue;
            }
            match (self.resolve(&location).await, batches.last_mut()) {
                (Err(failure), _) => failures.push(failure),
                (Ok(object), Some((first, _, paths)))
                    if Arc::ptr_eq(&first.store, &object.store) && paths.len() < BATCH =>
                {
                    paths.push(object.path)
                }
                (Ok(object), _) => {
                    let paths = vec![object.path.clone()];
                    batches.push((object, location, paths))
                }
            }
        }
        let delete = |(object, first, paths): Batch| async move {
            let folder = first.rsplit_once('/').map_or(&*first, |parts| parts.0);
            Ok(delete_all(object, paths)
                .await
                .map(|cause| error!(Storage, "cannot delete a file in {folder}: {cause}")))
        };
        let results = run_all(batches.into_iter().map(delete).collect(), at_once.unwrap_or(8)).await?;
        failures.into_iter().chain(results.into_iter().flatten()).next().map_or(Ok(()), Err)
    }
}

/// Tries all of `paths`, and gives the first cause of a failure.
async fn delete_all(object: Object, paths: Vec<Path>) -> Option<String> {
    if let Some(deletes) = object.deletes {
        let one = |path: Path| {
            let deletes = deletes.clone();
            async move { deletes.delete(&path).await }
        };
        let results: Vec<_> = stream::iter(paths).map(one).buffered(SINGLES_AT_ONCE).collect().await;
        return results.into_iter().find_map(Result::err);
    }
    let results: Vec<_> = object.store.delete_stream(stream::iter(paths.into_iter().map(Ok)).boxed()).collect().await;
    let mut causes = results.into_iter().filter_map(Result::err);
    causes.find(|cause| !matches!(cause, object_store::Error::NotFound { .. })).map(|cause| crate::explain(&cause))
}
