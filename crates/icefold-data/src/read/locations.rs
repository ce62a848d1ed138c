//! Says of each row where it is.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::datatypes::SchemaRef;
use foldhash::HashMap;
use icefold_base::Result;
use parking_lot::Mutex;

/// Gives each file that is read a number, which is lighter for its rows to carry than its path.
#[derive(Debug, Default)]
pub struct FileNumbers(Mutex<HashMap<Arc<str>, u32>>);

impl FileNumbers {
    pub(super) fn of(&self, path: &Arc<str>) -> u32 {
        let mut numbers = self.0.lock();
        let next = numbers.len() as u32;
        *numbers.entry(path.clone()).or_insert(next)
    }

    /// The files so far, with their numbers.
    pub fn all(&self) -> Vec<(Arc<str>, u32)> {
        self.0.lock().iter().map(|(path, number)| (path.clone(), *number)).collect()
    }
}

pub(super) fn added_to(
    batch: &RecordBatch,
    file: u32,
    positions: &[Range<u32>],
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let positions = UInt32Array::from_iter_values(positions.iter().cloned().flatten());
    let added: [ArrayRef; 2] = [Arc::new(UInt32Array::from_value(file, positions.len())), Arc::new(positions)];
    Ok(RecordBatch::try_new(schema.clone(), [batch.columns(), &added].concat())?)
}
