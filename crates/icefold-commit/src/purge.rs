//! Finds what still keeps the files that a purge has replaced.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;
use iceberg::spec::{MAIN_BRANCH, SnapshotRetention};
use icefold_base::Result;
use icefold_base::resources::run_all;
use icefold_table::TableVersion;
use icefold_table::manifest::{ManifestFile, Stats, Status};
use icefold_table::scan::MANIFESTS_AT_ONCE;

use crate::cleanup::min_snapshots_to_keep;

/// What must expire before a table's folder holds only what main has now.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Keepers {
    /// The snapshots that list any other file, even as removed. The oldest is first.
    pub snapshots: Vec<i64>,
    /// The branches and tags that keep one of those from expiring.
    pub refs: Vec<String>,
}

/// Reads each manifest of the table once.
pub async fn keepers(table: &TableVersion) -> Result<Keepers> {
    let Some(head) = table.head(MAIN_BRANCH)? else { return Ok(Keepers::default()) };
    let mut live = HashSet::default();
    let mut lists = table.entries_in_order(table.manifests(head).await?, Stats::none());
    while let Some(entries) = lists.try_next().await? {
        live.extend(entries.into_iter().filter(|entry| entry.status != Status::Deleted).map(|entry| entry.file.path));
    }
    let mut snapshots = Vec::from_iter(table.metadata().snapshots());
    snapshots.sort_by_key(|own| (own.timestamp_ms(), own.sequence_number()));
    let (live, mut lists_others, mut found) = (Arc::new(live), HashMap::default(), Keepers::default());
    for snapshot in snapshots {
        let manifests = table.manifests(snapshot).await?;
        let keeps = |known: &HashMap<Arc<str>, bool>| manifests.iter().any(|own| known.get(&own.path) == Some(&true));
        if !keeps(&lists_others) {
            let read = |manifest: &ManifestFile| {
                let (table, manifest, live) = (table.clone(), manifest.clone(), live.clone());
                async move {
                    let entries = table.entries(&manifest, &Stats::none()).await?;
                    Ok((manifest.path, entries.iter().any(|entry| !live.contains(&entry.file.path))))
                }
            };
            let unread = manifests.iter().filter(|own| !lists_others.contains_key(&own.path)).map(read).collect();
            lists_others.extend(run_all(unread, MANIFESTS_AT_ONCE).await?);
        }
        found.snapshots.extend(keeps(&lists_others).then_some(snapshot.snapshot_id()));
    }
    let kept = HashSet::from_iter(&found.snapshots);
    for (name, reference) in table.refs() {
        let depth = match reference.retention {
            SnapshotRetention::Branch { max_snapshot_age_ms: Some(_), .. } => usize::MAX,
            SnapshotRetention::Branch { min_snapshots_to_keep: Some(count), .. } => count.max(1) as usize,
            SnapshotRetention::Branch { .. } => min_snapshots_to_keep(table)?,
            SnapshotRetention::Tag { .. } => 1,
        };
        let mut line = table.ancestors(table.metadata().snapshot_by_id(reference.snapshot_id)).take(depth);
        found.refs.extend(line.any(|own| kept.contains(&own.snapshot_id())).then(|| name.clone()));
    }
    Ok(found)
}
