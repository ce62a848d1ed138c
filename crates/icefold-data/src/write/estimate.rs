//! How much smaller or larger some files would become, from encoding a few of their rows and writing nothing.

use std::sync::Arc;

use arrow::compute::concat_batches;
use futures::TryStreamExt;
use icefold_base::Result;
use icefold_curve::{RangeIds, sort_by_key};
use icefold_table::TableVersion;
use icefold_table::layout::Layout;
use icefold_table::scan::{ScanTask, Split};
use icefold_table::schema::{Form, Strings};

use super::FileFormat;
use super::row_group::encode;
use crate::columnar::Column;
use crate::read::Reader;

const MAX_FILES: usize = 16;
const MAX_ROWS: usize = 1 << 18;
const MAX_DECODED_BYTES: usize = 16 << 20;

/// The size of the rows of `tasks`, arranged by `layout` in files of `target` bytes, over their size now.
pub async fn size_ratio(
    table: &TableVersion,
    format: &Arc<FileFormat>,
    layout: &Layout,
    tasks: &[&Arc<ScanTask>],
    target: u64,
) -> Result<f64> {
    let (bytes, rows) =
        tasks.iter().fold((0, 0), |(bytes, rows), t| (bytes + t.file().size, rows + t.file().record_count));
    let bytes_per_row = bytes as f64 / rows.max(1) as f64;
    let some = Vec::from_iter(tasks.iter().step_by(tasks.len().div_ceil(MAX_FILES).max(1)));
    let each = ((target as f64 / bytes_per_row) as usize).min(MAX_ROWS).div_ceil(some.len().max(1));
    let fields = format.columns.iter().map(|column| column.field.clone()).collect();
    let reader = Reader::new(table, fields, Form::new(Strings::Offsets))?;
    let reader = Arc::new(reader.with_batch_size(each, MAX_DECODED_BYTES / some.len().max(1)));
    let mut batches = Vec::new();
    for task in some {
        batches.extend(reader.read(Split::whole(&task.entry), None).try_next().await?);
    }
    let sample = concat_batches(reader.schema(), &batches)?;
    if sample.num_rows() == 0 {
        return Ok(1.0);
    }

    let mut order = Vec::from_iter((0..sample.num_rows() as u32).map(|row| (0, row)));
    if *layout != Layout::Packed {
        let values = layout.columns().into_iter().map(|column| column.values(sample.columns()));
        let keys = layout.keys(&values.collect::<Result<Vec<_>>>()?)?;
        let ids =
            keys.iter().map(|key| RangeIds::from_sample(key, MAX_ROWS)?.ids(key)).collect::<Result<Vec<_>, _>>()?;
        let positions = match layout.curve() {
            Some(curve) => curve.positions(&Vec::from_iter(ids.iter().take(layout.curve_keys()).map(Vec::as_slice))),
            None => ids.concat().into_iter().map(u64::from).collect(),
        };
        order = positions.into_iter().zip(0..).collect();
        sort_by_key(&mut order);
    }
    let unified = |(own, array): (&super::format::ColumnFormat, _)| {
        Column::unify(
            vec![Column::new(array, own.physical)?],
            format.dictionary_limits(&format.leaves[own.leaves.start]),
        )
    };
    let columns = format.columns.iter().zip(sample.columns()).map(unified).collect::<Result<Vec<_>>>()?;
    let encoded = encode(format.clone(), &columns, order.iter().map(|pair| pair.1).collect()).await?;
    Ok(encoded.bytes_per_row() * (1.0 + format.overhead as f64 / target as f64) / bytes_per_row)
}
