//! The positions of deleted rows, which is all that the reader knows of delete files.

use std::sync::Arc;

use foldhash::HashMap;
use icefold_base::resources::{Reservation, Resources};
use icefold_base::{Result, bail};
use icefold_table::manifest::DataFile;
use icefold_table::scan::ScanTask;
use roaring::RoaringBitmap;

/// The deleted rows of some data files.
#[derive(Debug)]
pub struct DeletedRows {
    by_file: HashMap<Arc<str>, Arc<RoaringBitmap>>,
    _memory: Box<dyn Reservation>,
}

impl DeletedRows {
    /// Takes the rows of each file, and counts them against the memory limit.
    pub(crate) fn new(mut deleted: HashMap<Arc<str>, RoaringBitmap>, resources: &Resources) -> Result<Self> {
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
