//! Finds the files of a snapshot that may hold matching rows, and the deletes that apply to each.

mod delete_index;
mod row_counts;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use delete_index::{DeleteIndex, is_global, may_delete_from};
use iceberg::spec::{Snapshot, Transform};
use icefold_base::resources::run_all;
use icefold_base::{Result, bail};
use icefold_storage::Storage;

use crate::TableVersion;
use crate::manifest::{DataFile, Entry, ManifestFile, Stats};
use crate::predicate::{Predicate, Summary, Test};

/// How many manifests are fetched and decoded at once.
pub const MANIFESTS_AT_ONCE: usize = 16;

/// A data file to read.
#[derive(Debug, Clone, PartialEq)]
pub struct ScanTask {
    /// The file.
    pub entry: Arc<Entry>,
    /// The delete files that may remove rows from it.
    pub deletes: Vec<Arc<Entry>>,
    /// The manifest that lists it.
    pub manifest: Arc<str>,
}

/// The row groups of a file that begin within a range of its bytes.
#[derive(Debug, Clone)]
pub struct Split {
    /// The file.
    pub entry: Arc<Entry>,
    /// The range.
    pub bytes: Range<u64>,
}

/// What planning a scan found and skipped.
#[derive(Debug, Clone, Default, PartialEq)]
#[allow(missing_docs, reason = "each name says what it counts")]
pub struct ScanCounts {
    pub data_manifests: u64,
    pub data_manifests_read: u64,
    pub delete_manifests: u64,
    pub delete_manifests_read: u64,
    /// In the whole snapshot, as are the next two.
    pub data_files: u64,
    pub rows: u64,
    pub delete_files: u64,
    pub planning_time: Duration,
}

/// The files to read.
#[derive(Debug, Clone, Default)]
pub struct ScanPlan {
    /// Oldest first.
    pub tasks: Vec<Arc<ScanTask>>,
    /// What planning found and skipped.
    pub counts: ScanCounts,
}

impl ScanTask {
    /// The file.
    pub fn file(&self) -> &DataFile {
        &self.entry.file
    }

    /// Refuses a file, or one of its delete files, that cannot be read.
    pub fn check_readable(&self) -> Result<()> {
        for Entry { file, .. } in self.deletes.iter().chain([&self.entry]).map(Arc::as_ref) {
            if file.key_metadata.is_some() {
                bail!(Unsupported, "{} is encrypted, which is not supported", file.path);
            }
            if !["PARQUET", "ORC", "AVRO"].contains(&&*file.format) && !file.is_deletion_vector() {
                bail!(Unsupported, "{} is in the {} format, which is not supported", file.path, file.format);
            }
        }
        if u32::try_from(self.file().record_count).is_err() {
            bail!(Unsupported, "{} has more than {} rows, which is not supported", self.file().path, u32::MAX);
        }
        Ok(())
    }

    /// Refuses a file, or one of its delete files, that `storage` may not touch. An executor would read it regardless.
    pub fn check_allowed(&self, storage: &Storage) -> Result<()> {
        self.deletes.iter().chain([&self.entry]).try_for_each(|entry| storage.check_allowed(&entry.file.path))
    }

    /// The file in parts of about `bytes` each, as far as its row groups allow.
    pub fn splits(&self, bytes: u64) -> Vec<Split> {
        let mut starts = vec![0];
        for offset in self.file().split_offsets.iter().filter_map(|&offset| u64::try_from(offset).ok()) {
            if offset >= starts[starts.len() - 1] + bytes.max(8) && offset < self.file().size {
                starts.push(offset);
            }
        }
        starts.push(u64::MAX);
        starts.windows(2).map(|edge| Split { entry: self.entry.clone(), bytes: edge[0]..edge[1] }).collect()
    }
}

impl Split {
    /// All of a file.
    pub fn whole(entry: &Arc<Entry>) -> Self {
        Self { entry: entry.clone(), bytes: 0..u64::MAX }
    }

    /// The bytes that it covers.
    pub fn size(&self) -> u64 {
        self.bytes.end.min(self.entry.file.size).saturating_sub(self.bytes.start)
    }
}

impl TableVersion {
    /// What a primitive field may hold in `file`, going by those of its statistics that can be true.
    pub fn summary(&self, file: &DataFile, id: i32) -> Option<Summary> {
        Some(file.checked_summary(id, self.kind_of(id)?, self.is_never_null(id)))
    }

    /// The data files of `snapshot` that may hold rows matching `predicate`, with statistics for `columns`.
    ///
    /// The predicate chooses whole files, and never leaves out a delete file that applies to a chosen one.
    pub async fn plan_scan(
        &self,
        snapshot: Option<&Snapshot>,
        predicate: &Predicate,
        columns: &[i32],
    ) -> Result<ScanPlan> {
        let started = Instant::now();
        let Some(snapshot) = snapshot else { return Ok(ScanPlan::default()) };
        let pruner = Arc::new(Pruner::new(self, predicate));
        let mut counts = ScanCounts::default();
        let (mut data_manifests, mut delete_manifests) = (Vec::new(), Vec::new());
        for manifest in self.manifests(snapshot).await?.into_iter().rev() {
            let live = manifest.counts.unwrap_or_default();
            let (total, files, kept) = if manifest.holds_deletes {
                (&mut counts.delete_manifests, &mut counts.delete_files, &mut delete_manifests)
            } else {
                counts.rows = counts.rows.saturating_add(live.live_rows() as u64);
                (&mut counts.data_manifests, &mut counts.data_files, &mut data_manifests)
            };
            *total += 1;
            *files = files.saturating_add(live.live_files() as u64);
            if manifest.may_have_live_files() && pruner.keeps_manifest(&manifest) {
                kept.push(manifest);
            }
        }
        counts.data_manifests_read = data_manifests.len() as u64;
        counts.delete_manifests_read = delete_manifests.len() as u64;

        let read_deletes = |manifest: ManifestFile| {
            let table = self.clone();
            async move { table.live_entries(&manifest, &Stats::All).await }
        };
        let deletes = run_all(delete_manifests.into_iter().map(read_deletes).collect(), MANIFESTS_AT_ONCE).await?;
        let deletes = Arc::new(DeleteIndex::new(self, deletes.into_iter().flatten())?);

        let tested = predicate.tests().into_iter().map(|test| test.0);
        let stats = Stats::only(tested.chain(columns.iter().copied()).chain(deletes.equality_ids()));
        let read_data = |manifest: ManifestFile| {
            let (table, pruner, deletes, stats) = (self.clone(), pruner.clone(), deletes.clone(), stats.clone());
            async move {
                let mut entries = table.live_entries(&manifest, &stats).await?;
                entries.retain(|entry| pruner.keeps_file(&entry.file));
                let task = |entry: Arc<Entry>| ScanTask {
                    deletes: deletes.of(&entry),
                    entry,
                    manifest: manifest.path.clone(),
                };
                Ok(entries.into_iter().map(task).map(Arc::new).collect::<Vec<_>>())
            }
        };
        let mut tasks = run_all(data_manifests.into_iter().map(read_data).collect(), MANIFESTS_AT_ONCE).await?.concat();
        tasks.sort_by_key(|task| task.entry.sequence_number);
        row_counts::settle_doubtful_counts(self, &mut tasks).await?;
        counts.planning_time = started.elapsed();
        Ok(ScanPlan { tasks, counts })
    }
}

/// A predicate, with its projection onto each partition spec.
pub struct Pruner {
    table: TableVersion,
    on_rows: Predicate,
    on_partitions: HashMap<i32, Predicate>,
}

impl Pruner {
    /// Prepares `predicate` for the files of `table`.
    pub fn new(table: &TableVersion, predicate: &Predicate) -> Self {
        let on_partitions = table.specs().map(|spec| (spec.id, predicate.project(spec))).collect();
        Self { table: table.clone(), on_rows: predicate.clone(), on_partitions }
    }

    fn keeps_partitions(
        &self,
        spec_id: i32,
        summary_of: impl Fn(usize, &crate::partition::SpecField) -> Option<Summary>,
    ) -> bool {
        let (Ok(spec), Some(predicate)) = (self.table.spec(spec_id), self.on_partitions.get(&spec_id)) else {
            return true;
        };
        predicate.may_match(&mut |id, test| {
            let field = spec.fields.iter().enumerate().find(|(_, field)| field.id == id);
            field.and_then(|(place, field)| summary_of(place, field)).is_none_or(|summary| summary.may_pass(test))
        })
    }

    fn keeps_manifest(&self, manifest: &ManifestFile) -> bool {
        self.keeps_partitions(manifest.spec_id, |place, field| {
            Some(manifest.partitions.get(place)?.summary(&field.kind))
        })
    }

    /// Whether the file may hold a matching row, going by its partition and its columns' statistics.
    pub fn keeps_file(&self, file: &DataFile) -> bool {
        let by_statistics =
            &mut |id, test: &Test| self.table.summary(file, id).is_none_or(|summary| summary.may_pass(test));
        self.keeps_partition(file) && self.on_rows.may_match(by_statistics) || self.contradicts_its_partition(file)
    }

    /// Whether the file may hold a matching row, going by its partition alone.
    pub fn keeps_partition(&self, file: &DataFile) -> bool {
        self.keeps_partitions(file.partition.spec_id, |place, _| {
            Some(Summary::of(file.partition.values.get(place)?.as_ref()))
        })
    }

    /// Whether a column's statistics leave out the one value that an identity partition gives it.
    fn contradicts_its_partition(&self, file: &DataFile) -> bool {
        let fields = self.table.spec(file.partition.spec_id).into_iter().flat_map(|spec| &spec.fields);
        let identities =
            fields.zip(file.partition.values.iter()).filter(|pair| pair.0.transform == Transform::Identity);
        identities.filter(|(field, _)| file.column(field.source_id).is_some()).any(|(field, value)| {
            let summary = self.table.summary(file, field.source_id);
            summary.is_some_and(|summary| !summary.may_share_a_value_with(&Summary::of(value.as_ref())))
        })
    }
}
