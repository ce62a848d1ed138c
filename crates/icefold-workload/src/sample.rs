//! Samples some columns of a table, reading a bounded part of it.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::ArrayRef;
use icefold_base::Result;
use icefold_base::resources::Resources;
use icefold_data::deletes;
use icefold_data::write::Sample;
use icefold_table::TableVersion;
use icefold_table::predicate::Predicate;
use icefold_table::scan::{ScanTask, Split};
use icefold_table::schema::ColumnPath;

/// The most parts of files that are opened.
const MAX_SPLITS: usize = 1024;

/// The values of some live rows.
pub(crate) struct Sampled {
    /// By column. There are none if no row is live.
    pub(crate) columns: Vec<ArrayRef>,
    /// How many parts of files they are from, unless that is all of them.
    pub(crate) parts: Option<usize>,
}

fn rows_in(split: &Split) -> f64 {
    split.entry.file.record_count as f64 * split.size() as f64 / split.entry.file.size.max(1) as f64
}

/// About `wanted` rows of `tasks`, from reading about `most` at most.
pub(crate) async fn sample(
    table: &TableVersion,
    columns: &[ColumnPath],
    tasks: &[Arc<ScanTask>],
    wanted: usize,
    most: usize,
    resources: &Resources,
) -> Result<Sampled> {
    let readable = || tasks.iter().filter(|task| task.check_readable().is_ok());
    let all = Vec::from_iter(readable().flat_map(|task| task.splits(4 << 20)));
    let share = most as f64 / all.iter().map(rows_in).sum::<f64>().max(1.0);
    let count = ((share * all.len() as f64).ceil() as usize).min(all.len()).min(MAX_SPLITS);
    let chosen = Vec::from_iter((0..count).map(|at| all[(2 * at + 1) * all.len() / (2 * count)].clone()));

    let paths = HashSet::<&str>::from_iter(chosen.iter().map(|split| &*split.entry.file.path));
    let opened = Vec::from_iter(readable().filter(|task| paths.contains(&*task.file().path)).cloned());
    let deleted = deletes::find(table, &opened, &Predicate::ALWAYS, resources).await?;
    let share = wanted as f64 / chosen.iter().map(rows_in).sum::<f64>().max(1.0);
    let columns = Sample::of_columns(table, columns, chosen, share, &deleted, resources).await?;
    Ok(Sampled { columns, parts: (count < all.len()).then_some(count) })
}
