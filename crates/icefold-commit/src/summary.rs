//! A snapshot's summary.

use std::collections::HashMap;

use iceberg::spec::Snapshot;
use icefold_table::manifest::{Content, DataFile};
use icefold_table::partition::Partition;

/// The counts of what a snapshot adds and removes, and the totals that follow from its parent's.
pub(super) fn summarize<'a>(
    parent: Option<&Snapshot>,
    added: impl Iterator<Item = &'a DataFile>,
    removed: impl Iterator<Item = &'a DataFile>,
) -> HashMap<String, String> {
    let mut partitions = foldhash::HashSet::<&Partition>::default();
    let mut changes: HashMap<&str, [i64; 2]> = HashMap::new();
    for (side, file) in added.map(|file| (0, file)).chain(removed.map(|file| (1, file))) {
        partitions.insert(&file.partition);
        let mut count = |name, amount: i64| changes.entry(name).or_default()[side] += amount;
        let (files, rows) = match file.content {
            Content::Data => ("data-files", "records"),
            Content::PositionDeletes if file.is_deletion_vector() => ("dvs", "position-deletes"),
            Content::PositionDeletes => ("position-delete-files", "position-deletes"),
            Content::EqualityDeletes => ("equality-delete-files", "equality-deletes"),
        };
        count(files, 1);
        count(rows, file.record_count as i64);
        count("delete-files", (file.content != Content::Data).into());
        count("files-size", file.content_size.filter(|_| file.is_deletion_vector()).unwrap_or(file.size as i64));
    }

    let mut summary = HashMap::from([("changed-partition-count".into(), partitions.len().to_string())]);
    for (name, amounts) in &changes {
        let removed = if ["data-files", "records"].contains(name) { "deleted" } else { "removed" };
        let sides = ["added", removed].into_iter().zip(amounts).filter(|side| *side.1 > 0);
        summary.extend(sides.map(|(verb, amount)| (format!("{verb}-{name}"), amount.to_string())));
    }
    for name in ["records", "files-size", "data-files", "delete-files", "position-deletes", "equality-deletes"] {
        let (key, [added, removed]) = (format!("total-{name}"), changes.get(name).copied().unwrap_or_default());
        let before =
            parent.map_or(Some(0), |parent| parent.summary().additional_properties.get(&key)?.parse::<i64>().ok());
        let total = before.and_then(|before| before.checked_add(added - removed)).filter(|total| *total >= 0);
        summary.extend(total.map(|total| (key, total.to_string())));
    }
    summary.insert("engine-name".into(), "icefold".into());
    summary.insert("engine-version".into(), env!("CARGO_PKG_VERSION").into());
    summary
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{file, table, with_snapshot};

    #[test]
    fn totals_follow_from_the_parents_or_are_left_out() {
        let table = with_snapshot(&table(&[]), 1, &[("total-records", "50"), ("total-data-files", "0")]);
        let (added, removed) = ([file("new")], [file("a"), file("b")]);
        let summary = summarize(Some(table.snapshot(1).unwrap()), added.iter(), removed.iter());
        assert_eq!(
            [&summary["added-records"], &summary["deleted-records"], &summary["total-records"]],
            ["10", "20", "40"]
        );
        assert_eq!((summary.get("total-data-files"), summary.get("total-files-size")), (None, None));
    }
}
