//! What it takes to write any rows of one partition, and how their keys are read.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::UInt32Type;
use icefold_base::{Result, bail};
use icefold_curve::buckets::KeyModel;
use icefold_curve::{Cutter, Ties};
use icefold_table::partition::Partition;

use super::Writer;
use crate::columnar::{Column, Dictionaries};

pub(super) struct PartitionWriter {
    pub(super) writer: Arc<Writer>,
    pub(super) partition: Partition,
    pub(super) model: Arc<KeyModel>,
    pub(super) is_located: bool,
    pub(super) shared: Dictionaries,
    /// The latest measurement.
    pub(super) bytes_per_row: parking_lot::Mutex<f64>,
    /// As found on the first file that had room for several.
    pub(super) row_group_rows: OnceLock<usize>,
}

impl PartitionWriter {
    /// The range ids of some rows, from the columns that follow the table's.
    pub(super) fn ids(&self, keys: &[Column]) -> Result<Vec<ScalarBuffer<u32>>> {
        let keys = arrays(keys)?;
        if self.is_located {
            return located_ids(&keys, &self.model);
        }
        Ok(self
            .model
            .ranges
            .iter()
            .zip(&keys)
            .map(|(ranges, key)| ranges.ids(key).map(Into::into))
            .collect::<Result<_, _>>()?)
    }

    /// Their positions on the curve, or else their sort keys.
    pub(super) fn order(&self, keys: &[Column], ids: &[ScalarBuffer<u32>]) -> Result<ArrayRef> {
        match (self.model.curve, arrays(keys)?.pop()) {
            (Some(curve), _) if !self.is_located => {
                let ids = ids.iter().take(self.writer.format.curve_keys).map(AsRef::as_ref);
                Ok(Arc::new(UInt64Array::from(curve.positions(&Vec::from_iter(ids)))))
            }
            (_, Some(last)) => Ok(last),
            (_, None) => bail!(Internal, "the rows come without keys"),
        }
    }

    /// Cuts by the model's range ids.
    pub(super) fn cutter(&self) -> Cutter<'_> {
        let ties = if self.model.curve.is_some() { Ties::Split } else { Ties::SplitEqualValues };
        Cutter {
            keys: Some(&self.model.ranges),
            queries: self.model.queries.as_deref(),
            sizing: self.writer.sizing,
            ties,
        }
    }
}

pub(super) fn arrays(keys: &[Column]) -> Result<Vec<ArrayRef>> {
    let array = |key: &Column| match key {
        Column::Arrow(array) => Ok(array.clone()),
        Column::Flat(_) => bail!(Internal, "a key is held as a column of the table"),
    };
    keys.iter().map(array).collect()
}

pub(super) fn located_ids(keys: &[ArrayRef], model: &KeyModel) -> Result<Vec<ScalarBuffer<u32>>> {
    let ids = keys.iter().map_while(|key| Some(key.as_primitive_opt::<UInt32Type>()?.values().clone()));
    match ids.collect::<Vec<_>>() {
        ids if ids.len() == model.ranges.len() && keys.len() == ids.len() + 1 => Ok(ids),
        _ => bail!(Internal, "the rows do not come with their range ids"),
    }
}
