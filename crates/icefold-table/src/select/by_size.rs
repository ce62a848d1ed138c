//! Chooses files by their size and deletes, as Spark does, and leaves out the groups that would gain nothing.

use std::collections::HashMap;
use std::sync::Arc;

use icefold_base::file_name::FileName;

use super::{Rules, bytes_of, pending_deletes};
use crate::layout::PACKED;
use crate::scan::ScanTask;

/// The groups to make of one partition's files. Files that change spec gain by that, whatever their number.
pub(super) fn choose(mut tasks: Vec<Arc<ScanTask>>, stay_in_partition: bool, rules: &Rules) -> Vec<Vec<Arc<ScanTask>>> {
    let mut alone = Vec::new();
    if rules.keeps_clustered {
        let mut is_clustered = clustered_together(&tasks).into_iter();
        (alone, tasks) = tasks.into_iter().partition(|_| is_clustered.next() == Some(true));
        // By itself, a file keeps its bounds.
        alone.retain(|task| is_due_by_itself(task, rules));
    }
    tasks.retain(|task| task.file().size < rules.min_file_size || is_due_by_itself(task, rules));
    let mut groups = rules.pack(tasks);
    groups.retain(|group| {
        let (count, bytes) = (group.len(), bytes_of(group));
        let is_enough = count > 1 && (count >= rules.min_input_files || bytes > rules.target_file_size);
        let gains = !rules.needs_gain
            || !stay_in_partition
            || (rules.files_for(bytes) < count && !were_sized_together(group, rules));
        (is_enough && gains) || group.iter().any(|task| is_due_by_itself(task, rules))
    });
    groups.extend(alone.into_iter().map(|task| vec![task]));
    groups
}

/// For each of `tasks`, whether it was cut into row groups, or apart from another of its partition. Packing would undo that.
pub fn clustered_together(tasks: &[Arc<ScanTask>]) -> Vec<bool> {
    let runs = Vec::from_iter(tasks.iter().map(|task| {
        let name = FileName::of(&task.file().path).filter(|name| name.layout != PACKED)?;
        Some((name.run, &task.file().partition))
    }));
    let mut counts = HashMap::<_, usize>::new();
    runs.iter().flatten().for_each(|run| *counts.entry(run).or_default() += 1);
    let has_row_groups = tasks.iter().map(|task| task.file().split_offsets.len() > 1);
    runs.iter()
        .zip(has_row_groups)
        .map(|(run, is_cut)| run.as_ref().is_some_and(|run| is_cut || counts[run] > 1))
        .collect()
}

fn is_due_by_itself(task: &ScanTask, rules: &Rules) -> bool {
    !task.file().is_parquet() || is_too_large(task, rules) || has_too_many_deletes(task, rules)
}

/// A file that we made for this very target is as small as it gets: one huge row, say, or a target below a footer's size.
fn is_too_large(task: &ScanTask, rules: &Rules) -> bool {
    let file = task.file();
    let is_our_best = || {
        rules.max_file_size >= Rules::for_target(rules.target_file_size).max_file_size
            && FileName::of(&file.path).is_some_and(|name| name.target == rules.target_file_size)
    };
    file.size > rules.max_file_size && file.record_count > 1 && !is_our_best()
}

/// Packing the same rows for the same target again would give the same files.
fn were_sized_together(group: &[Arc<ScanTask>], rules: &Rules) -> bool {
    let first = FileName::of(&group[0].file().path).filter(|name| name.target == rules.target_file_size);
    first.is_some() && group.iter().all(|task| FileName::of(&task.file().path) == first)
}

fn has_too_many_deletes(task: &ScanTask, rules: &Rules) -> bool {
    let own = task.deletes.iter().filter(|delete| delete.file.only_target().is_some());
    let deleted: u64 = own.map(|delete| delete.file.record_count).sum();
    pending_deletes(task) >= rules.delete_file_threshold
        || (deleted > 0 && deleted as f64 / task.file().record_count as f64 >= rules.delete_ratio_threshold)
}
