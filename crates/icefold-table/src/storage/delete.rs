//! Deletes files, many in a request where the store can.

use std::sync::Arc;

use futures::{StreamExt, stream};
use object_store::ObjectStore;
use object_store::path::Path;

use super::{Storage, local_path};
use crate::resources::run_all;
use crate::{Result, error};

/// The most that S3 takes in one request.
const BATCH: usize = 1000;

/// Paths in one store, with the location of the first.
type Batch = (Arc<dyn ObjectStore>, Arc<str>, Vec<Path>);

impl Storage {
    /// Deletes files, trying all of them, and reports the first failure. A file that is already gone is none.
    pub async fn delete(&self, locations: Vec<Arc<str>>) -> Result<()> {
        self.delete_in_batches(locations, None).await
    }

    /// As [`Self::delete`], along with the hidden checksum file that Hadoop keeps beside a local one.
    pub(crate) async fn delete_with_checksums(&self, locations: Vec<Arc<str>>, at_once: Option<usize>) -> Result<()> {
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

    async fn delete_in_batches(&self, locations: Vec<Arc<str>>, at_once: Option<usize>) -> Result<()> {
        let mut batches: Vec<Batch> = Vec::new();
        let mut failures = Vec::new();
        for location in locations {
            match (self.resolve(&location).await, batches.last_mut()) {
                (Err(failure), _) => failures.push(failure),
                (Ok(object), Some((store, _, paths))) if Arc::ptr_eq(store, &object.store) && paths.len() < BATCH => {
                    paths.push(object.path)
                }
                (Ok(object), _) => batches.push((object.store, location, vec![object.path])),
            }
        }
        let delete = |(store, first, paths): Batch| async move {
            let results: Vec<_> = store.delete_stream(stream::iter(paths.into_iter().map(Ok)).boxed()).collect().await;
            let mut causes = results.into_iter().filter_map(Result::err);
            let cause = causes.find(|cause| !matches!(cause, object_store::Error::NotFound { .. }));
            let folder = first.rsplit_once('/').map_or(&*first, |parts| parts.0);
            Ok(cause.map(|cause| error!(Storage, "cannot delete a file in {folder}: {}", super::explain(&cause))))
        };
        let results = run_all(batches.into_iter().map(delete).collect(), at_once.unwrap_or(8)).await?;
        failures.into_iter().chain(results.into_iter().flatten()).next().map_or(Ok(()), Err)
    }
}
