//! The keys that rows come with.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use icefold_base::Result;
use icefold_table::layout::Layout;
use icefold_table::partition::RowsByPartition;

use super::{Pass, Writer};
use crate::columnar::{Chunk, Physical};

/// What follows the table's columns in the batches that a [`Clusterer`](super::Clusterer) is given.
#[derive(Debug, Clone)]
pub enum Keying {
    /// Each key's range id by the model of this pass, and then the position on the curve or the sort key.
    Located(Arc<Pass>),
    /// The keys of this layout's curve, or one sort key. They are sampled once all rows have been seen.
    Raw(Layout),
}

impl Keying {
    /// How the table's columns and then the keys are held.
    pub(super) fn physical(&self, writer: &Writer) -> Vec<Option<Physical>> {
        let keys = match self {
            Self::Located(pass) => {
                let position = pass.model.curve.map(|_| Physical::Int64);
                [vec![Some(Physical::Int32); pass.model.ranges.len()], vec![position]].concat()
            }
            Self::Raw(layout) => vec![None; layout.curve().map_or(1, |_| layout.columns().len())],
        };
        [writer.physical(), keys].concat()
    }
}

/// A batch and its keys as a chunk, and its rows by partition.
pub(super) fn take_in(
    writer: &Writer,
    physical: &[Option<Physical>],
    columns: &[ArrayRef],
) -> Result<(Chunk, RowsByPartition)> {
    let (own, keys) = columns.split_at(writer.format.columns.len().min(columns.len()));
    // A view would keep its whole batch alive.
    let keys = keys.iter().map(|key| match key.data_type() {
        DataType::Utf8View | DataType::BinaryView => arrow::compute::cast(key, &DataType::Binary),
        _ => Ok(key.clone()),
    });
    writer.take_in(&[own, &keys.collect::<Result<Vec<_>, _>>()?].concat(), physical)
}
