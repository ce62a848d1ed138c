//! Finds the delete files that reach no data once a change is made.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use icefold_base::Result;
use icefold_table::TableVersion;
use icefold_table::manifest::{Content, Entry, FileId};
use icefold_table::partition::Partition;
use icefold_table::scan::{is_global, may_delete_from};

use crate::live_files::{Cache, LiveFiles};
use crate::{Change, Kind};

/// The dead delete files that lie beside the files that `change` removes, or all of them if it asks for that.
pub(super) async fn find(
    table: &TableVersion,
    live: &LiveFiles,
    cache: &mut Cache,
    change: &Change,
    removed: &HashSet<FileId>,
) -> Result<Vec<Arc<Entry>>> {
    if live.deletes.is_empty() {
        return Ok(Vec::new());
    }
    // The outputs count: an equality delete that landed during the rewrite may reach nothing else.
    let committed_at = table.metadata().next_sequence_number();
    let outputs = change
        .rewrites()
        .iter()
        .flat_map(|rewrite| rewrite.outputs.iter().map(|file| rewrite.entry_of(file, committed_at)));
    let outputs: Vec<Entry> = outputs.collect();
    let (gone, kept): (Vec<&Entry>, Vec<&Entry>) =
        live.data.values().map(Arc::as_ref).partition(|e| removed.contains(&e.file.id()));
    let mut by_partition: HashMap<&Partition, Vec<&Entry>> = HashMap::default();
    for entry in kept.iter().copied().chain(&outputs) {
        by_partition.entry(&entry.file.partition).or_default().push(entry);
    }
    let oldest = by_partition.values().flatten().map(|entry| entry.sequence_number).min().unwrap_or(i64::MAX);
    let touched: HashSet<&Partition> = gone.iter().map(|entry| &entry.file.partition).collect();
    let survivor = |path: &str| live.data.get(path).filter(|entry| !removed.contains(&entry.file.id()));

    let (mut dead, drops_all) = (Vec::new(), matches!(change.kind, Kind::DropDeadDeletes));
    for delete in live.deletes.values().filter(|delete| !removed.contains(&delete.file.id())) {
        let (file, reaches) = (&delete.file, |data: &&Entry| may_delete_from(table, delete, data));
        let is_beside = is_global(table, file) || touched.contains(&file.partition);
        let is_dead = match file.only_target() {
            _ if delete.sequence_number < oldest => true,
            Some(target) => survivor(target).is_none() && (is_beside || drops_all || live.data.contains_key(target)),
            None if !is_beside && !drops_all => false,
            None if is_global(table, file) => !by_partition.values().flatten().any(reaches),
            None if !by_partition.get(&file.partition).into_iter().flatten().any(reaches) => true,
            None if file.content == Content::EqualityDeletes => false,
            None => !cache.targets(table, delete).await?.iter().any(|target| survivor(target).is_some()),
        };
        dead.extend(is_dead.then(|| delete.clone()));
    }
    Ok(dead)
}
