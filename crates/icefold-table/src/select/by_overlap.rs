//! Chooses the files to cluster, so that staying clustered is cheap.
//!
//! The files of one run do not overlap, and form a level as in an LSM tree. New files are clustered among
//! themselves. They take in older runs, newest first, while those are not much larger and merging pays.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use icefold_base::file_name::FileName;

use super::clustering::Space;
use super::{Group, Rules, bytes_of, pending_deletes, rows_of};
use crate::layout::Layout;
use crate::scan::ScanTask;

/// The largest run of a merge may have this many times the rows of the others. A row is then rewritten a
/// logarithmic number of times.
const MAX_SIZE_RATIO: u64 = 2;
/// A merge must save this share of what a point filter reads of the merged files.
const MIN_GAIN: f64 = 0.1;
/// The same for a part of one, whose few files come less near to the estimate.
const MIN_PARTIAL_GAIN: f64 = 0.2;

#[derive(Default)]
struct Run {
    tasks: Vec<Arc<ScanTask>>,
    target: u64,
    is_settled: bool,
}

/// The files of one partition to cluster now.
pub(super) fn choose(tasks: Vec<Arc<ScanTask>>, layout: &Layout, rules: &Rules) -> Vec<Arc<ScanTask>> {
    let fingerprint = layout.fingerprint();
    let (mut loose, mut runs) = (Vec::new(), BTreeMap::<u64, Run>::new());
    for task in &tasks {
        match clustered_name(task, layout, &fingerprint, rules) {
            Some(name) => {
                let run = runs.entry(name.run).or_default();
                (run.target, run.is_settled) = (name.target, name.is_settled);
                run.tasks.push(task.clone());
            }
            None => loose.push(task.clone()),
        }
    }
    // Run ids rise with time.
    let (missized, runs): (Vec<Run>, Vec<Run>) = runs.into_values().rev().partition(|run| is_missized(run, rules));
    loose.extend(missized.into_iter().flat_map(|run| run.tasks));
    // The last OPTIMIZE weighed every merge, and nothing has come since. This is what brings the table to rest.
    if runs.is_empty() || (loose.is_empty() && runs[0].is_settled) {
        return loose;
    }

    let space = Space::new(tasks.iter().map(|task| task.file()), &layout.columns());
    let mut merges = (1..=runs.len()).rev().filter(|&count| count > 1 || !loose.is_empty());
    merges.find_map(|count| merge(&space, &loose, &runs[..count], layout, rules)).unwrap_or(loose)
}

/// The name of a file that is clustered by `layout`, which has this `fingerprint`, and has no deletes to apply.
fn clustered_name(task: &ScanTask, layout: &Layout, fingerprint: &str, rules: &Rules) -> Option<FileName> {
    let name = FileName::of(&task.file().path)?;
    let is_good_enough = layout.succeeds(&name.layout) && !rules.recut.contains(&task.file().partition);
    ((name.layout == fingerprint || is_good_enough) && pending_deletes(task) == 0).then_some(name)
}

/// Whether a run was written for a target so different that its files are of the wrong size now.
fn is_missized(run: &Run, rules: &Rules) -> bool {
    let is_off = |task: &&Arc<ScanTask>| !(rules.min_file_size..=rules.max_file_size).contains(&task.file().size);
    run.target != rules.target_file_size
        && 2 * run.tasks.iter().filter(is_off).count() >= run.tasks.len()
        && rules.files_for(bytes_of(&run.tasks)) != run.tasks.len()
}

/// The files to rewrite to merge `loose` and `runs`, if that is worth it.
fn merge(
    space: &Space,
    loose: &[Arc<ScanTask>],
    runs: &[Run],
    layout: &Layout,
    rules: &Rules,
) -> Option<Vec<Arc<ScanTask>>> {
    let levels: Vec<&[Arc<ScanTask>]> = [loose].into_iter().chain(runs.iter().map(|run| &run.tasks[..])).collect();
    // A well-sized file that overlaps no other level has nothing to gain, as with data that arrives in key order.
    let outlines: Vec<_> = levels.iter().map(|level| space.outlines(level)).collect();
    let overlaps = |task: &ScanTask, own: usize| {
        let own_box = space.box_of(task.file());
        outlines
            .iter()
            .enumerate()
            .any(|(level, boxes)| level != own && boxes.iter().any(|other| own_box.overlaps(other)))
    };
    let involved = |(own, run): (usize, &Run)| {
        Vec::from_iter(
            run.tasks.iter().filter(|task| task.file().size < rules.min_file_size || overlaps(task, own + 1)).cloned(),
        )
    };
    let parts: Vec<Vec<Arc<ScanTask>>> = runs.iter().enumerate().map(involved).collect();
    let largest = parts.iter().map(|part| rows_of(part)).max().filter(|&rows| rows > 0)?;
    let (old, new) = (parts.concat(), loose);
    let merged = [&old[..], new].concat();
    if largest > MAX_SIZE_RATIO * (rows_of(&merged) - largest) {
        return None;
    }
    // Bounds cannot tell what a workload would gain, but files that overlap on all its columns are read together.
    if matches!(layout, Layout::Auto(..)) {
        return Some(merged);
    }
    let (new_files, merged_files) =
        (if new.is_empty() { 0 } else { rules.files_for(bytes_of(new)) }, rules.files_for(bytes_of(&merged)));
    let apart = space.cost(&old) + space.cost_if_clustered(new, new_files);
    let skips_better = space.cost_if_clustered(&merged, merged_files) <= (1.0 - MIN_GAIN) * apart;
    (skips_better || 2 * merged_files <= old.len() + new_files).then_some(merged)
}

/// The parts of `groups` that gain most for each byte, and together stay within `budget`.
pub(super) fn within_budget(groups: Vec<Group>, layout: Option<&Layout>, rules: &Rules, mut budget: u64) -> Vec<Group> {
    let mut keys = layout.map(Layout::columns).unwrap_or_default();
    keys.truncate(layout.map_or(0, Layout::curve_keys));
    let mut waiting: Vec<(Space, Group)> = groups
        .into_iter()
        .map(|group| (Space::new(group.tasks.iter().map(|task| task.file()), &keys), group))
        .collect();
    // What a file gains: the rows that a point filter no longer reads, the files that go, and the deletes applied.
    let gain = |space: &Space, tasks: &[Arc<ScanTask>]| {
        let (files, rows) = (rules.files_for(bytes_of(tasks)), rows_of(tasks).max(1) as f64);
        let skipped = (space.cost(tasks) - space.cost_if_clustered(tasks, files)).max(0.0) / rows;
        let tidied = tasks.len().abs_diff(files) + tasks.iter().map(|task| pending_deletes(task)).sum::<usize>();
        skipped + 0.02 * tidied as f64 * rules.target_file_size as f64 / bytes_of(tasks).max(1) as f64
    };
    for (space, group) in &mut waiting {
        // The widest boxes first, and of equal ones the smallest files.
        group
            .tasks
            .sort_by_cached_key(|task| (-(space.box_of(task.file()).mean_width() * 20.0) as i64, task.file().size));
    }
    let fitting = |tasks: &[Arc<ScanTask>], mut room: u64| {
        let fits = |task: &&Arc<ScanTask>| room.checked_sub(task.file().size).map(|left| room = left).is_some();
        Vec::from_iter(tasks.iter().filter(fits).cloned())
    };
    let mut ranked: Vec<(f64, Space, Group)> = waiting
        .into_iter()
        .map(|(space, group)| (gain(&space, &fitting(&group.tasks, budget)), space, group))
        .collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));

    let (mut chosen, fingerprint) = (Vec::new(), layout.map(Layout::fingerprint).unwrap_or_default());
    for (_, space, group) in ranked {
        let mut tasks = fitting(&group.tasks, budget);
        // Clustered files must gain by the part of a merge that fits, or the next run would take them up again.
        let is_at_rest = |layout: &Layout| {
            let runs = tasks.iter().map(|task| Some(clustered_name(task, layout, &fingerprint, rules)?.run));
            let Some(runs) = runs.collect::<Option<HashSet<_>>>() else { return false };
            let files = rules.files_for(bytes_of(&tasks));
            let skips_better = !matches!(layout, Layout::Auto(..))
                && space.cost_if_clustered(&tasks, files) <= (1.0 - MIN_PARTIAL_GAIN) * space.cost(&tasks);
            runs.len() == 1 || !(skips_better || 2 * files <= tasks.len())
        };
        // A part must be worth rewriting by itself.
        let is_idle = tasks.len() < group.tasks.len()
            && tasks.iter().all(|task| task.deletes.is_empty() && task.file().size <= rules.max_file_size)
            && (tasks.len() < 2 || layout.is_some_and(is_at_rest));
        if !tasks.is_empty() && !is_idle {
            budget -= bytes_of(&tasks);
            tasks.sort_by_key(|task| task.entry.sequence_number);
            chosen.push(Group { tasks, ..group });
        }
    }
    chosen
}
