//! A table's metadata as rows, with the names and columns of Spark's metadata tables.

mod arrays;
mod files;
mod history;
mod manifests;
mod partitions;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use foldhash::HashSet;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use iceberg::spec::SnapshotRef;
use icefold_base::Result;
use icefold_base::resources::run_all;

use crate::TableVersion;
use crate::manifest::{Entry, ManifestFile, Stats, Status};
use crate::scan::MANIFESTS_AT_ONCE;

/// Which metadata table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Kind {
    rows: Rows,
    /// Whether it covers every snapshot, rather than one.
    is_of_all: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Rows {
    /// Delete files with `true`, data files with `false`, or both.
    Files(Option<bool>),
    Entries,
    Manifests,
    Partitions,
    Snapshots,
    History,
    Refs,
    MetadataLog,
}

impl Kind {
    /// Every name, separated by spaces.
    pub const NAMES: &str = "files data_files delete_files entries manifests partitions snapshots history refs \
        metadata_log_entries all_files all_data_files all_delete_files all_entries all_manifests";

    /// The one of this name, whatever its case.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let (rest, is_of_all) = name.strip_prefix("all_").map_or((name.as_str(), false), |rest| (rest, true));
        let rows = match (rest, is_of_all) {
            ("files", _) => Rows::Files(None),
            ("data_files", _) => Rows::Files(Some(false)),
            ("delete_files", _) => Rows::Files(Some(true)),
            ("entries", _) => Rows::Entries,
            ("manifests", _) => Rows::Manifests,
            ("partitions", false) => Rows::Partitions,
            ("snapshots", false) => Rows::Snapshots,
            ("history", false) => Rows::History,
            ("refs", false) => Rows::Refs,
            ("metadata_log_entries", false) => Rows::MetadataLog,
            _ => return None,
        };
        Some(Self { rows, is_of_all })
    }

    /// Whether it describes one snapshot, so that time travel means something for it.
    pub fn is_of_a_snapshot(self) -> bool {
        !self.is_of_all && matches!(self.rows, Rows::Files(_) | Rows::Entries | Rows::Manifests | Rows::Partitions)
    }
}

/// One metadata table of one table.
#[derive(Debug, Clone)]
pub struct MetadataTable {
    kind: Kind,
    shape: Arc<arrays::Shape>,
}

impl MetadataTable {
    /// Its columns follow from `table` as it is now. Instants are shown in `zone`.
    pub fn new(table: &TableVersion, kind: Kind, zone: &Arc<str>) -> Self {
        Self { kind, shape: Arc::new(arrays::Shape::new(table, zone)) }
    }

    /// Its columns.
    pub fn schema(&self, table: &TableVersion) -> Result<SchemaRef> {
        Ok(self.in_one_batch(table, &[])?.schema())
    }

    /// The rows that need no more than `table` and `manifests`.
    fn in_one_batch(&self, table: &TableVersion, manifests: &[(i64, ManifestFile)]) -> Result<RecordBatch> {
        let shape = &self.shape;
        arrays::batch(match self.kind.rows {
            Rows::Files(_) => files::files(shape, table, &[])?,
            Rows::Entries => files::entries(shape, table, &[])?,
            Rows::Manifests => manifests::columns(table, manifests, self.kind.is_of_all)?,
            Rows::Partitions => partitions::Totals::default().columns(shape)?,
            Rows::Snapshots => history::snapshots(shape, table)?,
            Rows::History => history::history(shape, table),
            Rows::Refs => history::refs(table),
            Rows::MetadataLog => history::metadata_log(shape, table),
        })
    }

    /// Its rows, of `snapshot` if it describes one. Without `metrics`, the columns of files' metrics are left null.
    pub async fn read(
        self,
        table: TableVersion,
        snapshot: Option<SnapshotRef>,
        metrics: bool,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let Kind { rows, is_of_all } = self.kind;
        let snapshots = match is_of_all {
            true => history::oldest_first(&table).into_iter().cloned().collect(),
            false => Vec::from_iter(snapshot.filter(|_| self.kind.is_of_a_snapshot())),
        };
        let (mut manifests, mut seen) = (Vec::new(), HashSet::default());
        for some in snapshots.chunks(MANIFESTS_AT_ONCE) {
            let read = |snapshot: &SnapshotRef| {
                let (table, snapshot) = (table.clone(), snapshot.clone());
                async move { Ok((snapshot.snapshot_id(), table.manifests(&snapshot).await?)) }
            };
            let reads: Vec<_> = some.iter().map(read).collect();
            for (id, mut list) in run_all(reads, MANIFESTS_AT_ONCE).await? {
                list.retain(|manifest| match rows {
                    Rows::Manifests => true,
                    Rows::Files(Some(of_deletes)) if of_deletes != manifest.holds_deletes => false,
                    _ => seen.insert(manifest.path.clone()),
                });
                manifests.extend(list.into_iter().map(|manifest| (id, manifest)));
            }
        }
        if !matches!(rows, Rows::Files(_) | Rows::Entries | Rows::Partitions) {
            return Ok(stream::iter([self.in_one_batch(&table, &manifests)]).boxed());
        }
        let manifests = manifests.into_iter().map(|(_, manifest)| manifest).collect();
        let mut lists = table.entries_in_order(manifests, if metrics { Stats::All } else { Stats::none() });
        if rows == Rows::Partitions {
            let mut totals = partitions::Totals::default();
            while let Some(entries) = lists.try_next().await? {
                entries
                    .iter()
                    .filter(|entry| entry.status != Status::Deleted)
                    .for_each(|e| totals.add(&self.shape, &table, e));
            }
            return Ok(stream::iter([totals.columns(&self.shape).and_then(arrays::batch)]).boxed());
        }
        let describe = move |entries: Result<Vec<Entry>>| {
            let mut entries = entries?;
            entries.retain(|entry| rows == Rows::Entries || entry.status != Status::Deleted);
            let columns = if rows == Rows::Entries { files::entries } else { files::files };
            arrays::batch(columns(&self.shape, &table, &entries)?)
        };
        Ok(lists.map(describe).boxed())
    }
}
