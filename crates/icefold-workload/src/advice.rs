//! What a workload makes worth doing: cutting files again, or clustering by other keys.

use std::collections::BTreeSet;
use std::sync::Arc;

use icefold_base::Result;
use icefold_base::file_name::FileName;
use icefold_base::resources::Resources;
use icefold_curve::Curve;
use icefold_data::write::FileFormat;
use icefold_table::TableVersion;
use icefold_table::layout::Layout;
use icefold_table::partition::Partition;
use icefold_table::scan::ScanTask;
use icefold_table::schema::ColumnPath;
use icefold_table::select::Rules;
use icefold_table::workload::Workload;

use crate::forecast::{Forecast, by_partition, rows_of};

/// Files are cut again only if the workload then reads at most this share of what it does. It is well beyond the
/// error of a prediction, so that a workload which merely drifts leaves them at rest.
const MAX_SHARE_LEFT: f64 = 0.7;
/// A rewrite reads and writes each byte.
const REWRITE_COST: f64 = 2.0;
/// A short list of queries is taken to stand for this many.
const MIN_QUERIES: f64 = 20.0;
/// With this many files in a partition it is they that skip, and with fewer their row groups.
const MANY_FILES: usize = 16;
/// How many of the most used columns are tried as keys, and how many of them together.
const CANDIDATES: usize = 8;
const MAX_KEYS: usize = 4;

/// Where files would gain enough by being cut for the current workload.
#[derive(Debug, Clone, Default)]
pub struct Recut {
    /// Their partitions.
    pub partitions: BTreeSet<Partition>,
    /// The share of those files' rows that the workload reads.
    pub share_now: f64,
    /// The share that it would read.
    pub share_after: f64,
}

/// Judges those of `tasks` that are `outdated`, by their names' fingerprints, against the table's `layout`.
pub async fn recut(
    table: &TableVersion,
    layout: &Layout,
    tasks: &[Arc<ScanTask>],
    is_outdated: impl Fn(&str) -> bool,
    resources: &Resources,
) -> Result<Recut> {
    let (Layout::Auto(workload, columns), current) = (layout, layout.fingerprint()) else {
        return Ok(Recut::default());
    };
    let outdated = Vec::from_iter(
        tasks
            .iter()
            .filter(|task| {
                let own = FileName::of(&task.file().path).map(|name| name.layout).unwrap_or_default();
                own != current && is_outdated(&own)
            })
            .cloned(),
    );
    if outdated.is_empty() {
        return Ok(Recut::default());
    }
    let Some(mut forecast) = Forecast::new(table, workload, columns.clone(), tasks, resources).await? else {
        return Ok(Recut::default());
    };
    let left_by_row_groups = forecast.share_left_by_row_groups(&outdated).await?;
    let (queries, target) = (workload.filters.total().max(MIN_QUERIES), table.properties().target_file_size()?);
    let layout = layout.clone();
    let judge = move || {
        let (mut recut, mut all_rows) = (Recut::default(), 0.0);
        for (partition, tasks) in by_partition(&outdated) {
            // The files' own target counts, since that of the table may not be the statement's.
            let target = FileName::of(&tasks[0].file().path)
                .filter(|name| layout.succeeds(&name.layout))
                .map_or(target, |name| name.target);
            let files =
                (tasks.iter().map(|task| task.file().size).sum::<u64>() as f64 / target as f64).round().max(1.0);
            let row_groups: usize = tasks.iter().map(|task| task.file().split_offsets.len().max(1)).sum();
            let (boxes, left) =
                if files >= MANY_FILES as f64 { (files, 1.0) } else { (row_groups as f64, left_by_row_groups) };
            let (rows, now) = (rows_of(&tasks), forecast.rows_read(&tasks)? * left);
            let after = forecast.rows_read_after(&tasks, &layout, boxes)?;
            if after <= MAX_SHARE_LEFT * now && queries * (now - after) >= REWRITE_COST * rows {
                recut.partitions.insert(partition.clone());
                (recut.share_now, recut.share_after, all_rows) =
                    (recut.share_now + now, recut.share_after + after, all_rows + rows);
            }
        }
        let share = |rows: f64| rows / f64::max(all_rows, 1.0);
        Ok(Recut { share_now: share(recut.share_now), share_after: share(recut.share_after), ..recut })
    };
    tokio::task::spawn_blocking(judge).await?
}

/// The keys of a z-order that serve a workload best.
#[derive(Debug, Clone)]
pub struct BestKeys {
    /// In the order of what they add.
    pub keys: Vec<ColumnPath>,
    /// The share of the table's rows that the workload reads.
    pub share_now: f64,
    /// The share that it would read.
    pub share_after: f64,
}

/// The best keys for `tasks`, going by the row groups that they would make at the table's own target.
pub async fn best_keys(
    table: &TableVersion,
    workload: &Workload,
    tasks: Vec<Arc<ScanTask>>,
    resources: &Resources,
) -> Result<Option<BestKeys>> {
    let mut columns = workload.columns(table);
    let Some(mut forecast) = Forecast::new(table, workload, columns.clone(), &tasks, resources).await? else {
        return Ok(None);
    };
    let spec = table.metadata().default_partition_spec();
    columns.retain(|own| !table.is_partitioned_by(own));
    columns.truncate(CANDIDATES);
    let share_now = forecast.rows_read(&tasks)? * forecast.share_left_by_row_groups(&tasks).await? / rows_of(&tasks);
    let format = FileFormat::new(table, table.fields(), spec.spec_id(), &Layout::Curve(Curve::Z, Vec::new()))?;
    let rules = Rules::for_target(table.properties().target_file_size()?);
    let boxes = move |tasks: &[Arc<ScanTask>]| {
        let bytes: u64 = tasks.iter().map(|task| task.file().size).sum();
        let files = rules.files_for(bytes) as f64;
        files * format.row_groups_in(rows_of(tasks) / files, bytes as f64 / files)
    };
    let search = move || {
        let (partitions, mut best) = (by_partition(&tasks), None::<BestKeys>);
        for _ in 0..MAX_KEYS {
            let chosen = best.as_ref().map_or(Vec::new(), |best| best.keys.clone());
            // A further key must earn its place.
            let mut to_beat = best.as_ref().map_or(f64::INFINITY, |best| 0.97 * best.share_after);
            for more in columns.iter().filter(|own| !chosen.contains(own)) {
                let keys = [&chosen[..], std::slice::from_ref(more)].concat();
                let layout = Layout::Curve(Curve::Z, keys.clone());
                let read = partitions.values().map(|own| forecast.rows_read_after(own, &layout, boxes(own)));
                let share_after = read.sum::<Result<f64>>()? / rows_of(&tasks);
                if share_after < to_beat {
                    (to_beat, best) = (share_after, Some(BestKeys { keys, share_now, share_after }));
                }
            }
            if best.as_ref().is_none_or(|best| best.keys == chosen) {
                break;
            }
        }
        Ok(best)
    };
    tokio::task::spawn_blocking(search).await?
}
