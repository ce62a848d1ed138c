//! Turns delete files of every kind into the positions of the deleted rows.
//!
//! The reader then needs to know only positions, and the number of live rows is known before any is rewritten.

mod compact;
mod equality;
pub(crate) mod positions;

use std::sync::Arc;

pub use compact::DeleteCompaction;
use foldhash::{HashMap, HashSet};
use roaring::RoaringBitmap;

use crate::manifest::{Content, DataFile, Entry, FileId};
use crate::predicate::Predicate;
use crate::resources::{Reservation, Resources, run_all};
use crate::scan::ScanTask;
use crate::{Result, Table, bail};

type ByFile = HashMap<Arc<str>, RoaringBitmap>;

/// The deleted rows of some data files.
#[derive(Debug)]
pub struct DeletedRows {
    by_file: HashMap<Arc<str>, Arc<RoaringBitmap>>,
    _memory: Box<dyn Reservation>,
}

impl DeletedRows {
    /// Reads the delete files of `tasks`. Rows that cannot match `predicate` may be left out.
    pub async fn find(
        table: &Table,
        tasks: &[Arc<ScanTask>],
        predicate: &Predicate,
        resources: &Resources,
    ) -> Result<Self> {
        let mut targets: HashMap<FileId, (Arc<Entry>, HashSet<Arc<str>>)> = HashMap::default();
        for task in tasks {
            for delete in &task.deletes {
                let (_, paths) =
                    targets.entry(delete.file.id()).or_insert_with(|| (delete.clone(), HashSet::default()));
                if delete.file.content == Content::PositionDeletes {
                    paths.insert(task.file().path.clone());
                }
            }
        }
        let (by_position, by_key): (Vec<_>, Vec<_>) =
            targets.into_values().partition(|(delete, _)| delete.file.content == Content::PositionDeletes);

        let mut deleted = ByFile::default();
        let mut waiting = by_position.into_iter().peekable();
        while waiting.peek().is_some() {
            let read = |(delete, paths): (Arc<Entry>, HashSet<Arc<str>>)| {
                let table = table.clone();
                async move { positions::read(&table, &delete, |path| paths.contains(path)).await }
            };
            let some =
                run_all(waiting.by_ref().take(256).map(read).collect(), table.reads_at_once(resources.threads)).await?;
            some.into_iter().flatten().for_each(|(path, rows)| *deleted.entry(path).or_default() |= rows);
        }
        let by_key = by_key.into_iter().map(|(delete, _)| delete).collect();
        equality::mark(table, by_key, tasks, predicate, resources, &mut deleted).await?;

        deleted.retain(|_, rows| !rows.is_empty());
        let memory = resources.memory.reserve("icefold deleted rows");
        if !memory.try_resize(deleted.values().map(RoaringBitmap::serialized_size).sum()) {
            bail!(
                Resources,
                "the positions of the deleted rows do not fit the memory limit; raise it, or narrow the WHERE"
            );
        }
        Ok(Self { by_file: deleted.into_iter().map(|(path, rows)| (path, Arc::new(rows))).collect(), _memory: memory })
    }

    /// Counts these rows of a file as deleted too.
    pub fn add(&mut self, path: &Arc<str>, rows: &RoaringBitmap) {
        *Arc::make_mut(self.by_file.entry(path.clone()).or_default()) |= rows;
    }

    /// The deleted rows of a file, if it has any.
    pub fn of(&self, path: &str) -> Option<Arc<RoaringBitmap>> {
        self.by_file.get(path).cloned()
    }

    /// How many rows of a file are not deleted.
    pub fn live_rows(&self, task: &ScanTask) -> u64 {
        let DataFile { path, record_count, .. } = task.file();
        // Positions past the file's end delete nothing.
        record_count - self.by_file.get(path).map_or(0, |rows| rows.range_cardinality(..*record_count as u32))
    }
}
