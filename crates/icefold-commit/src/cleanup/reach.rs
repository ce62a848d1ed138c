//! Follows metadata to the files that it leads to, reading nothing twice.

use std::sync::Arc;

use foldhash::HashSet;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use iceberg::spec::SnapshotRef;
use icefold_base::Result;
use icefold_base::resources::spawn;
use icefold_table::Table;
use icefold_table::manifest::{DataFile, ManifestFile, Stats, Status};
use icefold_table::scan::MANIFESTS_AT_ONCE;

#[derive(Default, Clone)]
pub(super) struct Walk {
    /// Manifest lists and manifests.
    seen: HashSet<Arc<str>>,
    /// For a table that may be dead. What a missing file led to, no reader can reach.
    allows_missing: bool,
}

impl Walk {
    pub(super) fn allowing_missing() -> Self {
        Self { allows_missing: true, ..Self::default() }
    }

    /// Gives `visit` every file that `table` reaches by a way that this walk has not gone.
    pub(super) async fn everything(&mut self, table: &Table, mut visit: impl FnMut(&str) + Send) -> Result<()> {
        let manifests = self.metadata(table, &mut visit).await?;
        self.files(table, manifests, |file| visit(&file.path)).await
    }

    /// As [`Self::everything`], for another table of the catalog. Its old snapshots may be expiring just now, but
    /// without the manifests of its current one, nothing tells which files it needs.
    pub(super) async fn of_neighbour(table: &Table, mut visit: impl FnMut(&str) + Send) -> Result<()> {
        let mut walk = Self::default();
        let current = walk.manifests(table, table.metadata().current_snapshot().cloned().into_iter().collect()).await?;
        current.iter().for_each(|manifest| visit(&manifest.path));
        walk.files(table, current, |file| visit(&file.path)).await?;
        Self { allows_missing: true, ..walk }.everything(table, visit).await
    }

    /// As [`Self::everything`], but stops at the manifests, and returns them.
    pub(super) async fn metadata(
        &mut self,
        table: &Table,
        mut visit: impl FnMut(&str) + Send,
    ) -> Result<Vec<ManifestFile>> {
        let metadata = table.metadata();
        table.metadata_location().into_iter().for_each(&mut visit);
        metadata.metadata_log().iter().for_each(|entry| visit(&entry.metadata_file));
        metadata.statistics_iter().for_each(|file| visit(&file.statistics_path));
        metadata.partition_statistics_iter().for_each(|file| visit(&file.statistics_path));
        metadata.snapshots().for_each(|snapshot| visit(snapshot.manifest_list()));
        let manifests = self.manifests(table, metadata.snapshots().cloned().collect()).await?;
        manifests.iter().for_each(|manifest| visit(&manifest.path));
        Ok(manifests)
    }

    /// The manifests of `snapshots` that this walk has not met.
    pub(super) async fn manifests(&mut self, table: &Table, snapshots: Vec<SnapshotRef>) -> Result<Vec<ManifestFile>> {
        let mut reads = Vec::new();
        for snapshot in snapshots {
            let (table, path) = (table.clone(), Arc::<str>::from(snapshot.manifest_list()));
            if self.seen.insert(path.clone()) {
                reads.push((path, async move { table.manifests(&snapshot).await }));
            }
        }
        let (mut lists, mut unseen) = (self.read_all(table, reads), Vec::new());
        while let Some(list) = lists.try_next().await? {
            unseen.extend(list.into_iter().filter(|manifest| self.seen.insert(manifest.path.clone())));
        }
        Ok(unseen)
    }

    /// Gives `visit` the live files of `manifests`.
    pub(super) async fn files(
        &self,
        table: &Table,
        manifests: Vec<ManifestFile>,
        mut visit: impl FnMut(&DataFile) + Send,
    ) -> Result<()> {
        let read = |manifest: ManifestFile| {
            let table = table.clone();
            (manifest.path.clone(), async move { table.entries(&manifest, &Stats::none()).await })
        };
        let mut lists = self.read_all(table, manifests.into_iter().map(read).collect());
        while let Some(entries) = lists.try_next().await? {
            entries.iter().filter(|entry| entry.status != Status::Deleted).for_each(|entry| visit(&entry.file));
        }
        Ok(())
    }

    fn read_all<T: Send + 'static>(
        &self,
        table: &Table,
        reads: Vec<(Arc<str>, impl Future<Output = Result<Vec<T>>> + Send + 'static)>,
    ) -> BoxStream<'static, Result<Vec<T>>> {
        let mut tasks = Vec::new();
        for (path, read) in reads {
            let (storage, allows_missing) = (table.storage().clone(), self.allows_missing);
            tasks.push(async move {
                match spawn(read).await {
                    Err(_) if allows_missing && !storage.exists(&path).await? => Ok(Vec::new()),
                    read => read,
                }
            });
        }
        stream::iter(tasks).buffer_unordered(MANIFESTS_AT_ONCE).boxed()
    }
}
