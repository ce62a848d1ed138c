//! What a table is due for, and why. Everything here is a pure function of metadata.
//!
//! The rules judge only the files that OPTIMIZE would choose, so nothing stays due once it has been done.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use icefold_base::Result;
use icefold_base::file_name::FileName;
use icefold_base::plural::counted;
use icefold_base::size::format_size;
use icefold_table::Table;
use icefold_table::layout::Layout;
use icefold_table::manifest::{Content, DataFile, ManifestFile};
use icefold_table::partition::Partition;
use icefold_table::scan::{ScanPlan, ScanTask};
use icefold_table::select::{self, Group, Outlook, Rules};
use icefold_workload::Recut;
use serde::Serialize;

use super::policy::Policy;
use crate::rewrite::options;

/// What it costs a query to open a file, in bytes that it could have read instead: Iceberg's own figure.
const OPEN_COST: f64 = (4 << 20) as f64;

/// A kind of problem, and of the work that mends it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
#[allow(missing_docs, reason = "each is the rule of the same name")]
pub enum Work {
    Deletes,
    EqualityDeletes,
    SmallFiles,
    Clustering,
    Manifests,
    Expire,
    Orphans,
}

impl Work {
    /// As users see it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Deletes => "deletes",
            Self::EqualityDeletes => "equality-deletes",
            Self::SmallFiles => "small-files",
            Self::Clustering => "clustering",
            Self::Manifests => "manifests",
            Self::Expire => "expire",
            Self::Orphans => "orphans",
        }
    }
}

impl From<Work> for &'static str {
    fn from(work: Work) -> Self {
        work.name()
    }
}

/// Work that a table needs.
#[derive(Debug, Clone, Serialize)]
pub struct Due {
    /// Its kind.
    pub work: Work,
    /// What is wrong, with figures.
    pub reason: String,
    /// What would be rewritten.
    pub bytes: u64,
    /// The bytes that a query would no longer read.
    pub wasted_bytes: u64,
    /// The same, for each byte that is rewritten. Work is ranked by this.
    pub gain_per_byte: f64,
    /// Where it is due, if it is an OPTIMIZE.
    #[serde(skip)]
    pub(crate) partitions: Arc<BTreeSet<Partition>>,
    /// Of the OPTIMIZE that does it.
    #[serde(skip)]
    pub(super) options: Vec<(&'static str, u64)>,
}

/// What the main branch of a table holds.
#[derive(Debug, Clone, Serialize)]
#[allow(missing_docs, reason = "each is a count of what it names")]
pub struct Figures {
    pub data_files: u64,
    small_files: usize,
    pub delete_files: u64,
    manifests: usize,
    snapshots: usize,
    /// Without those that position deletes and deletion vectors remove.
    rows: u64,
    /// Whether deletes remain whose rows only a scan could count, so that `rows` may be too many.
    rows_at_most: bool,
    pub bytes: u64,
    target_file_size: u64,
    layout: String,
}

/// What the rules say of one version of a table.
#[derive(Debug, Clone)]
pub struct Assessment {
    /// Its size.
    pub figures: Figures,
    /// From 0 to 100. Any one rule at its threshold makes it 50.
    pub health: u8,
    /// Best first.
    pub due: Vec<Due>,
    /// To give to the next assessment.
    pub outdated: Arc<Outdated>,
}

/// The files that `CLUSTER BY AUTO` would gain by cutting, as of when its workload was first seen.
#[derive(Debug, Default)]
pub struct Outdated {
    pub(crate) recut: Recut,
    /// That of the layout for this workload.
    pub(crate) fingerprint: String,
    /// The logarithm of its number of queries.
    pub(crate) doublings: i32,
    /// Files that came later were not judged.
    pub(crate) sequence_number: i64,
}

impl Outdated {
    fn has(&self, task: &ScanTask) -> bool {
        self.recut.partitions.contains(&task.file().partition)
            && task.entry.sequence_number <= self.sequence_number
            && FileName::of(&task.file().path).is_none_or(|name| name.layout != self.fingerprint)
    }
}

/// What one rule makes of one group of files.
struct Finding {
    /// The rule's figure over its threshold.
    pressure: f64,
    reason: String,
    gain: f64,
}

impl Due {
    /// `gain` is the bytes that a query would no longer read.
    pub fn new(work: Work, reason: String, bytes: u64, gain: f64) -> Self {
        let gain_per_byte = (gain / (bytes as f64 + OPEN_COST) * 1e3).round() / 1e3;
        let (partitions, options) = Default::default();
        Self { work, reason, bytes, wasted_bytes: gain as u64, gain_per_byte, partitions, options }
    }
}

/// `scan` is the whole of main, with the bounds of `layout`'s keys.
pub(super) fn assess(
    table: &Table,
    policy: &Policy,
    layout: &Layout,
    scan: &ScanPlan,
    manifests: &[ManifestFile],
    outdated: Arc<Outdated>,
) -> Result<Assessment> {
    let spec = table.spec(table.metadata().default_partition_spec_id())?;
    let mut files = Files { policy, layout, outdated: &outdated, by_partition: BTreeMap::new() };
    scan.tasks.iter().for_each(|task| files.by_partition.entry(&task.file().partition).or_default().push(task.clone()));

    let (mut pressure, mut due) = (0.0, Vec::new());
    for work in [Work::Deletes, Work::SmallFiles, Work::Clustering] {
        let (rules, options) = files.rules(work);
        let groups = select::choose(&scan.tasks, (*layout != Layout::Packed).then_some(layout), spec, &rules);
        let mut found = Vec::from_iter(groups.iter().map(|group| (files.judge(work, group, &rules), group)));
        found.sort_by(|a, b| b.0.pressure.total_cmp(&a.0.pressure));
        pressure += found.first().map_or(0.0, |worst| worst.0.pressure);
        found.retain(|(finding, _)| finding.pressure >= 1.0);
        if work == Work::Deletes {
            let converted = Vec::from_iter(found.extract_if(.., |found| files.is_cheaper_to_convert(found.1)));
            let (bytes, gain) =
                (converted.iter().map(|own| key_bytes(own.1)).sum(), converted.iter().map(|own| own.0.gain).sum());
            due.extend(
                converted.first().map(|(worst, _)| Due::new(Work::EqualityDeletes, worst.reason.clone(), bytes, gain)),
            );
        }
        let Some((worst, _)) = found.first() else { continue };
        let partitions = BTreeSet::from_iter(found.iter().flat_map(|found| partitions_of(found.1)).cloned());
        let reason = match partitions.len() {
            1 => worst.reason.clone(),
            count => format!("{}, in the worst of {count} partitions", worst.reason),
        };
        let bytes: u64 = found.iter().map(|found| found.1.bytes()).sum();
        let gain = found.iter().map(|found| found.0.gain).sum();
        due.push(Due { partitions: Arc::new(partitions), options, ..Due::new(work, reason, bytes, gain) });
    }

    let own = || manifests.iter().filter(|manifest| manifest.spec_id == spec.id);
    let (count, bytes) = (own().count(), own().map(|manifest| manifest.length as u64).sum::<u64>());
    let needed =
        bytes.div_ceil(table.properties().manifest_size()?) as usize + usize::from(own().any(|m| m.holds_deletes));
    if count >= 2 * needed.max(1) {
        pressure += count as f64 / (policy.max_manifests as f64 + 1.0);
        let reason = format!("{count} manifests, where {needed} would do");
        let gain = (count - needed) as f64 * OPEN_COST;
        // A rewrite of data files may leave too few for this to matter, so it goes by a fraction of its gain.
        let found = Due { wasted_bytes: gain as u64, ..Due::new(Work::Manifests, reason, bytes, gain / 16.0) };
        due.extend((count > policy.max_manifests).then_some(found));
    }
    due.sort_by(|a, b| b.gain_per_byte.total_cmp(&a.gain_per_byte));

    let sizes = || scan.tasks.iter().map(|task| task.file().size);
    let (rows, rows_at_most) = live_rows(scan);
    let figures = Figures {
        data_files: scan.tasks.len() as u64,
        small_files: sizes().filter(|&size| size < policy.small_file_size).count(),
        delete_files: scan.counts.delete_files,
        manifests: manifests.len(),
        snapshots: table.metadata().snapshots().len(),
        rows,
        rows_at_most,
        bytes: sizes().sum(),
        target_file_size: policy.target_file_size,
        layout: layout.to_string(),
    };
    Ok(Assessment { figures, health: (100.0 / (1.0 + pressure)).round() as u8, due, outdated })
}

/// The rows that no delete is known to remove, and whether there may be fewer.
///
/// Only a delete file that names its one data file can be counted. Two of those may hold the same rows.
fn live_rows(scan: &ScanPlan) -> (u64, bool) {
    scan.tasks.iter().fold((0, false), |(rows, is_bound), task| {
        let deletes = Vec::from_iter(select::deletes_to_apply(task).map(|entry| &entry.file));
        let known = deletes.iter().filter(|file| file.only_target().is_some()).map(|file| file.record_count).max();
        let live = task.file().record_count.saturating_sub(known.unwrap_or(0));
        (rows + live, is_bound || deletes.len() > usize::from(known.is_some()))
    })
}

fn partitions_of(group: &Group) -> BTreeSet<&Partition> {
    group.tasks.iter().map(|task| &task.file().partition).collect()
}

/// What finding the rows of the group's equality deletes reads: the key columns, where the manifests have their size.
fn key_bytes(group: &Group) -> u64 {
    let of_file = |task: &Arc<ScanTask>| {
        let ids = BTreeSet::from_iter(task.deletes.iter().flat_map(|delete| &delete.file.equality_ids));
        let sizes = ids.into_iter().map(|&id| u64::try_from(task.file().column(id)?.size?).ok());
        sizes.sum::<Option<u64>>().unwrap_or(task.file().size)
    };
    group.tasks.iter().map(of_file).sum()
}

/// The rows that the group's delete files name, and how many of those files are more than the one that any data
/// file with deleted rows needs.
fn delete_load(group: &Group, is_counted: impl Fn(&DataFile) -> bool) -> (u64, usize) {
    let (mut rows, mut extra) = (HashMap::new(), HashSet::new());
    for task in &group.tasks {
        let deletes = Vec::from_iter(select::deletes_to_apply(task).map(|entry| &entry.file));
        rows.extend(deletes.iter().map(|file| (file.id(), file.record_count)));
        let own = deletes.iter().position(|file| file.only_target().is_some());
        let others = deletes.iter().enumerate().filter(|(place, file)| Some(*place) != own && is_counted(file));
        extra.extend(others.map(|(_, file)| file.id()));
    }
    (rows.values().sum(), extra.len())
}

struct Files<'a> {
    policy: &'a Policy,
    layout: &'a Layout,
    outdated: &'a Outdated,
    by_partition: BTreeMap<&'a Partition, Vec<Arc<ScanTask>>>,
}

impl Files<'_> {
    /// How files are chosen for this work, and the options that make OPTIMIZE choose the same.
    fn rules(&self, work: Work) -> (Rules, Vec<(&'static str, u64)>) {
        let mut rules = Rules {
            min_input_files: 2,
            keeps_clustered: true,
            recut: self.outdated.recut.partitions.clone().into(),
            ..Rules::for_target(self.policy.target_file_size)
        };
        // Otherwise a nearly full file would be written again for every dozen tiny ones.
        if *self.layout == Layout::Packed {
            rules.min_file_size = self.policy.small_file_size;
        }
        if work == Work::Deletes {
            rules.delete_file_threshold = 1;
        }
        let options = vec![
            (options::MIN_INPUT_FILES, rules.min_input_files as u64),
            (options::MIN_FILE_SIZE_BYTES, rules.min_file_size),
            (options::DELETE_FILE_THRESHOLD, rules.delete_file_threshold as u64),
        ];
        (rules, options)
    }

    fn judge(&self, work: Work, group: &Group, rules: &Rules) -> Finding {
        let partition =
            Vec::from_iter(partitions_of(group).into_iter().flat_map(|own| &self.by_partition[own]).cloned());
        let bytes = partition.iter().map(|task| task.file().size).sum::<u64>() as f64;
        let fewer_files = group.tasks.len().saturating_sub(rules.files_for(group.bytes())) as f64 * OPEN_COST;
        let finding = match work {
            Work::Deletes => self.deletes(group, &partition, bytes),
            Work::SmallFiles => self.small_files(group),
            _ => self.clustering(group, &partition, bytes, rules),
        };
        Finding { gain: finding.gain + fewer_files, ..finding }
    }

    fn small_files(&self, group: &Group) -> Finding {
        let limit = self.policy.small_file_size;
        let count = group.tasks.iter().filter(|task| task.file().size < limit).count();
        let pressure = if count < 2 { 0.0 } else { count as f64 / self.policy.min_small_files as f64 };
        Finding { pressure, reason: format!("{count} files under {}", format_size(limit)), gain: 0.0 }
    }

    fn deletes(&self, group: &Group, partition: &[Arc<ScanTask>], bytes: f64) -> Finding {
        let (deleted, count) = delete_load(group, |_| true);
        let rows: u64 = partition.iter().map(|task| task.file().record_count).sum();
        let share = (deleted as f64 / rows.max(1) as f64).min(1.0);
        let files = HashSet::<_>::from_iter(
            group.tasks.iter().flat_map(|task| select::deletes_to_apply(task)).map(|own| own.file.id()),
        );
        Finding {
            pressure: (share / self.policy.delete_ratio).max(count as f64 / self.policy.max_delete_files as f64),
            reason: format!("{}, for up to {:.1}% of the rows", counted(files.len(), "delete file"), 100.0 * share),
            gain: share * bytes + count as f64 * OPEN_COST,
        }
    }

    /// Whether turning the group's equality deletes into positions would settle it, and cost less than a rewrite.
    ///
    /// A rewrite reads and writes every byte. Files that are small are worth it anyway.
    fn is_cheaper_to_convert(&self, group: &Group) -> bool {
        let (deleted, others) = delete_load(group, |file| file.content != Content::EqualityDeletes);
        let partitions = partitions_of(group).into_iter().flat_map(|own| &self.by_partition[own]);
        let rows: u64 = partitions.map(|task| task.file().record_count).sum();
        let sizes = group.tasks.iter().map(|task| task.file().size);
        let saved: u64 = sizes.filter(|&size| size >= self.policy.small_file_size).map(|size| 2 * size).sum();
        (deleted as f64) < self.policy.delete_ratio * rows as f64
            && others < self.policy.max_delete_files
            && key_bytes(group) < saved
    }

    fn clustering(&self, group: &Group, partition: &[Arc<ScanTask>], bytes: f64, rules: &Rules) -> Finding {
        let finding = |who: &str, now: f64, then: f64| Finding {
            pressure: if now > 0.0 { (now - then).max(0.0) / now / self.policy.min_clustering_gain } else { 0.0 },
            reason: format!("{who} reads {:.1}% of the rows, and could read {:.1}%", 100.0 * now, 100.0 * then),
            gain: (now - then).max(0.0) * bytes,
        };
        if group.tasks.iter().any(|task| self.outdated.has(task)) {
            return finding("the workload", self.outdated.recut.share_now, self.outdated.recut.share_after);
        }
        let mut keys = self.layout.columns();
        // A sort spends every cut on its first key, and a workload's most used columns stand for it.
        keys.truncate(if matches!(self.layout, Layout::Sorted(_)) { 1 } else { self.layout.curve_keys() });
        if keys.is_empty() {
            return Finding { pressure: 0.0, reason: String::new(), gain: 0.0 };
        }
        let outlook = Outlook::new(partition, &keys, std::slice::from_ref(group));
        let now = outlook.now().iter().sum::<f64>() / keys.len() as f64;
        let then = outlook.after(rules).iter().sum::<f64>() / keys.len() as f64;
        finding("a filter on one key", now, then)
    }
}
