//! Which delete files apply to which data files.
//!
//! See <https://iceberg.apache.org/spec/#scan-planning>.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use icefold_base::{Result, bail};

use crate::TableVersion;
use crate::manifest::{Content, DataFile, Entry};
use crate::partition::Partition;
use crate::schema::DELETED_FILE_PATH;

/// Delete files, by the data files that they may reach.
pub struct DeleteIndex {
    table: TableVersion,
    by_target: HashMap<Arc<str>, Vec<Arc<Entry>>>,
    by_partition: HashMap<Partition, Vec<Arc<Entry>>>,
    global: Vec<Arc<Entry>>,
}

impl DeleteIndex {
    /// Refuses deletes that contradict the specification.
    pub fn new(table: &TableVersion, deletes: impl IntoIterator<Item = Arc<Entry>>) -> Result<Self> {
        let (by_target, by_partition) = Default::default();
        let mut index = Self { table: table.clone(), by_target, by_partition, global: Vec::new() };
        for delete in deletes {
            let file = &delete.file;
            let list = match file.only_target() {
                Some(target) => index.by_target.entry(target.into()).or_default(),
                None if file.is_deletion_vector() => {
                    bail!(Corrupt, "a deletion vector in {} names no data file", file.path)
                }
                None if file.content == Content::EqualityDeletes && file.equality_ids.is_empty() => {
                    bail!(Corrupt, "the equality delete file {} names no columns", file.path)
                }
                None if is_global(table, file) => &mut index.global,
                None => index.by_partition.entry(file.partition.clone()).or_default(),
            };
            if file.is_deletion_vector() && list.iter().any(|other| other.file.is_deletion_vector()) {
                bail!(
                    Corrupt,
                    "{} has two deletion vectors, and may have only one",
                    file.only_target().unwrap_or_default()
                );
            }
            list.push(delete);
        }
        Ok(index)
    }

    /// The columns that any equality delete compares.
    pub fn equality_ids(&self) -> BTreeSet<i32> {
        let deletes = self.by_partition.values().flatten().chain(&self.global);
        deletes.flat_map(|delete| delete.file.equality_ids.iter().copied()).collect()
    }

    /// The delete files that may remove rows from `data`.
    pub fn of(&self, data: &Entry) -> Vec<Arc<Entry>> {
        let scoped = [self.by_target.get(&data.file.path), self.by_partition.get(&data.file.partition)];
        let in_scope = scoped.into_iter().flatten().flatten().chain(&self.global);
        let mut deletes: Vec<_> =
            in_scope.filter(|delete| may_delete_from(&self.table, delete, data)).cloned().collect();
        if deletes.iter().any(|delete| delete.file.is_deletion_vector()) {
            deletes
                .retain(|delete| delete.file.is_deletion_vector() || delete.file.content == Content::EqualityDeletes);
        }
        deletes
    }
}

/// Whether a delete file applies to every partition of every spec.
pub fn is_global(table: &TableVersion, delete: &DataFile) -> bool {
    delete.content == Content::EqualityDeletes
        && table.spec(delete.partition.spec_id).is_ok_and(|s| s.is_unpartitioned())
}

/// Whether `delete` may remove rows from `data`, which is within its scope.
pub fn may_delete_from(table: &TableVersion, delete: &Entry, data: &Entry) -> bool {
    if delete.file.content == Content::EqualityDeletes {
        let may_match = |&id: &i32| {
            let summaries = table.summary(&delete.file, id).zip(table.summary(&data.file, id));
            summaries.is_none_or(|(keys, rows)| keys.may_share_a_value_with(&rows))
        };
        return data.sequence_number < delete.sequence_number && delete.file.equality_ids.iter().all(may_match);
    }
    let path = data.file.path.as_bytes();
    let is_outside_bounds = delete.file.column(DELETED_FILE_PATH).is_some_and(|paths| {
        let (lower, upper) = (paths.lower.as_deref(), paths.upper.as_deref());
        lower.zip(upper).is_none_or(|(lower, upper)| lower <= upper)
            && (lower.is_some_and(|lower| path < lower) || upper.is_some_and(|upper| path > upper))
    });
    data.sequence_number <= delete.sequence_number && !is_outside_bounds
}
