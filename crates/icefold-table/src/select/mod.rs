//! Chooses which files to rewrite, and in which groups. Everything here is a pure function of metadata.

mod by_overlap;
mod by_size;
mod clustering;
mod distribution;
mod outlook;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use by_size::clustered_together;
pub use clustering::{Clustering, KeyClustering};
use icefold_base::file_name::FileName;
use icefold_curve::Sizing;
pub use outlook::Outlook;

use crate::layout::{Layout, PACKED};
use crate::manifest::{Content, Entry};
use crate::partition::{Partition, Spec};
use crate::scan::ScanTask;

/// Which files are worth rewriting. The defaults and names are those of Spark's `rewrite_data_files`.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs, reason = "each is the option of the same name")]
pub struct Rules {
    pub target_file_size: u64,
    pub min_file_size: u64,
    pub max_file_size: u64,
    pub min_input_files: usize,
    pub rewrite_all: bool,
    pub delete_file_threshold: usize,
    pub delete_ratio_threshold: f64,
    pub max_group_size: u64,
    pub max_group_files: usize,
    pub max_files_to_rewrite: Option<usize>,
    pub max_bytes_to_rewrite: Option<u64>,
    pub job_order: JobOrder,
    /// Whether files are left alone if packing them would not make fewer. Spark rewrites them.
    pub needs_gain: bool,
    /// Whether files that were clustered together are left alone, or else rewritten each by itself.
    pub keeps_clustered: bool,
    /// Whether the chosen files of a partition are one group, whatever the caps.
    pub keeps_partitions_whole: bool,
    /// The partitions where files that were cut for an earlier workload are cut again.
    pub recut: Arc<BTreeSet<Partition>>,
}

/// The order in which groups are rewritten.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "these are the option's values")]
pub enum JobOrder {
    None,
    BytesAscending,
    BytesDescending,
    FilesAscending,
    FilesDescending,
}

/// Files that are rewritten together.
#[derive(Debug, Clone)]
pub struct Group {
    /// The partition that all their rows stay in, or `None` if they are of older specs and must be shared out.
    pub partition: Option<Partition>,
    /// The files.
    pub tasks: Vec<Arc<ScanTask>>,
}

impl Rules {
    /// Spark's defaults for this target.
    pub fn for_target(target: u64) -> Self {
        Self {
            target_file_size: target,
            min_file_size: (target as f64 * 0.75) as u64,
            max_file_size: ((target as f64 * 1.8) as u64).max(target.saturating_add(1)),
            min_input_files: 5,
            rewrite_all: false,
            delete_file_threshold: i32::MAX as usize,
            delete_ratio_threshold: 0.3,
            max_group_size: 100 << 30,
            max_group_files: usize::MAX,
            max_files_to_rewrite: None,
            max_bytes_to_rewrite: None,
            job_order: JobOrder::None,
            needs_gain: true,
            keeps_clustered: false,
            keeps_partitions_whole: false,
            recut: Arc::default(),
        }
    }

    /// The sizes that outputs may have.
    pub fn sizing(&self) -> Sizing {
        let target = self.target_file_size as f64;
        Sizing { min: self.min_file_size as f64 / target, max: self.max_file_size as f64 / target }
    }

    /// How many files `bytes` make.
    pub fn files_for(&self, bytes: u64) -> usize {
        self.sizing().files_for(bytes as f64 / self.target_file_size as f64)
    }

    /// Whether the run may leave work undone that a later one should take up.
    pub fn has_budget(&self) -> bool {
        self.max_bytes_to_rewrite.is_some() || self.max_files_to_rewrite.is_some()
    }

    /// Packs `tasks` in their order, one group at a time, up to the caps.
    pub fn pack(&self, tasks: Vec<Arc<ScanTask>>) -> Vec<Vec<Arc<ScanTask>>> {
        let (mut groups, mut bytes): (Vec<Vec<_>>, u64) = (Vec::new(), 0);
        for task in tasks {
            bytes = bytes.saturating_add(task.file().size);
            match groups.last_mut() {
                Some(group) if group.len() < self.max_group_files && bytes <= self.max_group_size => group.push(task),
                _ => {
                    bytes = task.file().size;
                    groups.push(vec![task]);
                }
            }
        }
        groups
    }
}

impl Group {
    /// The size of the files.
    pub fn bytes(&self) -> u64 {
        bytes_of(&self.tasks)
    }
}

fn bytes_of(tasks: &[Arc<ScanTask>]) -> u64 {
    tasks.iter().map(|task| task.file().size).sum()
}

fn rows_of(tasks: &[Arc<ScanTask>]) -> u64 {
    tasks.iter().map(|task| task.file().record_count).sum()
}

/// The delete files that may really remove rows from a file.
///
/// A position delete file can only name files that were committed before it. Our outputs take an earlier sequence
/// number, so without this they would seem to have the very deletes that were applied to make them.
pub fn deletes_to_apply(task: &ScanTask) -> impl Iterator<Item = &Arc<Entry>> {
    let is_ours = move || FileName::of(&task.file().path).is_some();
    let came_later = move |delete: &Entry| {
        let numbers = delete.file_sequence_number.zip(task.entry.file_sequence_number);
        delete.file.content == Content::PositionDeletes
            && numbers.is_some_and(|(delete, data)| delete < data)
            && is_ours()
    };
    task.deletes.iter().filter(move |delete| !came_later(delete))
}

fn pending_deletes(task: &ScanTask) -> usize {
    deletes_to_apply(task).count()
}

/// The groups to rewrite into `output`, in the order to rewrite them. With `clustered_on`, files are chosen by how
/// they overlap on its keys, and otherwise by size and deletes alone.
pub fn choose(tasks: &[Arc<ScanTask>], clustered_on: Option<&Layout>, output: &Spec, rules: &Rules) -> Vec<Group> {
    let only_partition = || Partition { spec_id: output.id, values: output.fields.iter().map(|_| None).collect() };
    let mut partitions: BTreeMap<Option<Partition>, Vec<Arc<ScanTask>>> = BTreeMap::new();
    for task in tasks {
        let stays = (task.file().partition.spec_id == output.id).then(|| task.file().partition.clone());
        partitions
            .entry(stays.or_else(|| output.is_unpartitioned().then(only_partition)))
            .or_default()
            .push(task.clone());
    }

    let mut groups = Vec::new();
    for (partition, tasks) in partitions {
        let mut chosen = match clustered_on {
            None if rules.rewrite_all && rules.keeps_clustered => {
                let stays_clustered = |task: &Arc<ScanTask>| {
                    partition.as_ref() == Some(&task.file().partition)
                        && FileName::of(&task.file().path).is_some_and(|name| name.layout != PACKED)
                };
                let (alone, others): (Vec<_>, _) = tasks.into_iter().partition(stays_clustered);
                alone.into_iter().map(|task| vec![task]).chain(rules.pack(others)).collect()
            }
            _ if rules.rewrite_all => rules.pack(tasks),
            Some(layout) => rules.pack(by_overlap::choose(tasks, layout, rules)),
            None => by_size::choose(tasks, partition.is_some(), rules),
        };
        if rules.keeps_partitions_whole && partition.is_some() && chosen.len() > 1 {
            chosen = vec![chosen.concat()];
        }
        groups.extend(chosen.into_iter().map(|tasks| Group { partition: partition.clone(), tasks }));
    }
    if let Some(budget) = rules.max_bytes_to_rewrite {
        groups = by_overlap::within_budget(groups, clustered_on, rules, budget);
    }
    let mut files_left = rules.max_files_to_rewrite.unwrap_or(usize::MAX);
    groups.retain_mut(|group| {
        group.tasks.truncate(files_left);
        files_left -= group.tasks.len();
        !group.tasks.is_empty()
    });
    groups.sort_by_key(|group| match rules.job_order {
        JobOrder::None => 0,
        JobOrder::BytesAscending => i128::from(group.bytes()),
        JobOrder::BytesDescending => -i128::from(group.bytes()),
        JobOrder::FilesAscending => group.tasks.len() as i128,
        JobOrder::FilesDescending => -(group.tasks.len() as i128),
    });
    groups
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::{DataFile, Status};

    fn entry(file: DataFile) -> Arc<Entry> {
        Arc::new(Entry { status: Status::Added, snapshot_id: 1, sequence_number: 1, file_sequence_number: None, file })
    }

    fn file(size: u64) -> DataFile {
        DataFile { record_count: 100, size, ..DataFile::new("f".into(), Partition { spec_id: 0, values: [].into() }) }
    }

    /// The sizes in each group, for a target of 100, if each file has `deleted` of its 100 rows deleted.
    fn groups(sizes: &[u64], deleted: u64, change: impl FnOnce(&mut Rules)) -> Vec<Vec<u64>> {
        let referenced_data_file = Some("f".into());
        let delete =
            DataFile { content: Content::PositionDeletes, record_count: deleted, referenced_data_file, ..file(1) };
        let deletes = Vec::from_iter((deleted > 0).then(|| entry(delete)));
        let task = |&size: &u64| {
            Arc::new(ScanTask { entry: entry(file(size)), deletes: deletes.clone(), manifest: "".into() })
        };
        let mut rules = Rules::for_target(100);
        change(&mut rules);
        let groups = choose(&Vec::from_iter(sizes.iter().map(task)), None, &Spec { id: 0, fields: [].into() }, &rules);
        groups.iter().map(|group| group.tasks.iter().map(|task| task.file().size).collect()).collect()
    }

    #[test]
    fn small_files_are_packed_once_there_are_enough() {
        assert!(groups(&[10, 10, 10, 10, 100], 0, |_| {}).is_empty());
        assert_eq!(groups(&[10, 10, 100, 10, 10, 10], 0, |_| {}), [[10; 5]]);
        assert_eq!(groups(&[60, 60], 0, |_| {}), [[60, 60]]);
    }

    #[test]
    fn one_file_is_rewritten_if_it_is_too_large_or_much_deleted() {
        assert!(groups(&[180], 29, |_| {}).is_empty());
        assert_eq!(groups(&[181], 0, |_| {}), [[181]]);
        assert_eq!(groups(&[100], 30, |_| {}), [[100]]);
    }

    #[test]
    fn files_that_were_clustered_together_are_packed_only_on_request() {
        let task = |(layout, run): (&str, u64)| {
            let name = FileName { layout: layout.into(), target: 10, run, is_settled: true, writer: 1 };
            let file = DataFile { path: name.numbered(run).into(), ..file(10 + run) };
            Arc::new(ScanTask { entry: entry(file), deletes: Vec::new(), manifest: "".into() })
        };
        let tasks = [("z1", 1), ("z1", 1), ("z1", 2), ("p", 3), ("p", 3)].map(task);
        let packed = |keeps_clustered| {
            let rules = Rules { keeps_clustered, min_input_files: 2, ..Rules::for_target(100) };
            let groups = choose(&tasks, None, &Spec { id: 0, fields: [].into() }, &rules);
            Vec::from_iter(groups.iter().flat_map(|group| &group.tasks).map(|task| task.file().size))
        };
        assert_eq!((packed(true), packed(false)), (vec![12, 13, 13], vec![11, 11, 12, 13, 13]));
    }

    #[test]
    fn groups_keep_to_their_caps_and_their_order() {
        let sizes = [10, 20, 30, 40, 50];
        let capped = |rules: &mut Rules| (rules.rewrite_all, rules.max_group_size) = (true, 60);
        assert_eq!(groups(&sizes, 0, capped), [vec![10, 20, 30], vec![40], vec![50]]);
        let ordered = |rules: &mut Rules| {
            capped(rules);
            (rules.job_order, rules.max_files_to_rewrite) = (JobOrder::FilesAscending, Some(4));
        };
        assert_eq!(groups(&sizes, 0, ordered), [vec![40], vec![10, 20, 30]]);
    }
}
