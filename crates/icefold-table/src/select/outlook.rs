//! What clustering some groups of files would save a filter on one value of a key, judged from bounds alone.

use std::sync::Arc;

use icefold_curve::{Extent, best_share};

use super::clustering::Space;
use super::{Group, Rules, rows_of};
use crate::scan::ScanTask;
use crate::schema::ColumnPath;

/// The shares of all rows that such filters read, by key. It is costly to make, and cheap to ask about many file sizes.
#[derive(Default)]
pub struct Outlook {
    now: Vec<f64>,
    groups: Vec<GroupOutlook>,
}

struct GroupOutlook {
    bytes: u64,
    /// Of all rows.
    share: f64,
    /// The group's part of what is read now.
    read: Vec<f64>,
    extents: Vec<Extent>,
}

impl Outlook {
    /// For clustering `groups`, which are among `tasks`, on `keys`.
    pub fn new(tasks: &[Arc<ScanTask>], keys: &[&ColumnPath], groups: &[Group]) -> Self {
        if keys.is_empty() {
            return Self::default();
        }
        let (space, total) = (Space::new(tasks.iter().map(|task| task.file()), keys), rows_of(tasks).max(1) as f64);
        let read = |tasks: &[Arc<ScanTask>]| Vec::from_iter(space.rows_read(tasks).iter().map(|rows| rows / total));
        let of_group = |group: &Group| {
            let (share, extents) = (rows_of(&group.tasks) as f64 / total, space.extents(&group.tasks)?);
            Some(GroupOutlook { bytes: group.bytes(), share, read: read(&group.tasks), extents })
        };
        Self { now: read(tasks), groups: groups.iter().filter_map(of_group).collect() }
    }

    /// As the files are.
    pub fn now(&self) -> &[f64] {
        &self.now
    }

    /// Once the groups are rewritten under `rules`.
    pub fn after(&self, rules: &Rules) -> Vec<f64> {
        let mut saved = vec![0.0; self.now.len()];
        for group in &self.groups {
            let after = best_share(&group.extents, rules.files_for(group.bytes) as f64);
            for ((saved, read), after) in saved.iter_mut().zip(&group.read).zip(after) {
                *saved += read - after * group.share;
            }
        }
        self.now.iter().zip(saved).map(|(now, saved)| now - saved).collect()
    }
}
