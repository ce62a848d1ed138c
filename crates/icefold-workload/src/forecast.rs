//! What a workload reads of a table's files now, and what it would read of them in another layout.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::{cast, concat};
use icefold_base::Result;
use icefold_base::resources::{Resources, run_all};
use icefold_curve::queries::{Side, share_reading};
use icefold_curve::{Curve, Cuts, Points};
use icefold_data::read::Reader;
use icefold_data::write::FileFormat;
use icefold_table::layout::Layout;
use icefold_table::partition::Partition;
use icefold_table::predicate::Summary;
use icefold_table::scan::ScanTask;
use icefold_table::schema::{ColumnPath, Form, Strings, UTC, primitive_to_arrow};
use icefold_table::workload::{Keyed, Workload, range_ids};
use icefold_table::{TableVersion, Value};

use crate::sample::sample;

/// How many partitions are sampled. They stand for the others.
const MAX_PARTITIONS: usize = 8;
const SAMPLE_ROWS: usize = 1 << 17;
const MAX_ROWS_READ: usize = 32_000_000;
/// Of a clustered table, each part that is read is a lump, and a box must hold several to tell anything.
const POINTS_PER_PART: usize = 50;
const MAX_FOOTERS: usize = 64;

/// A workload, and a sample of the columns that it and some keys have.
pub struct Forecast {
    table: TableVersion,
    columns: Vec<ColumnPath>,
    keyed: Keyed,
    /// Each with the share of the workload that reaches its partition.
    samples: BTreeMap<Partition, (Points, f64)>,
    /// By the layout's fingerprint, the partition if it was sampled, and the number of boxes.
    savings: HashMap<(String, Option<Partition>, u64), f64>,
}

pub(crate) fn by_partition(tasks: &[Arc<ScanTask>]) -> BTreeMap<&Partition, Vec<Arc<ScanTask>>> {
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    tasks.iter().for_each(|task| partitions.entry(&task.file().partition).or_default().push(task.clone()));
    partitions
}

pub(crate) fn rows_of(tasks: &[Arc<ScanTask>]) -> f64 {
    tasks.iter().map(|task| task.file().record_count as f64).sum()
}

/// At most `count` of `all`, evenly spaced and with the last among them.
fn spread<T>(all: &[T], count: usize) -> impl Iterator<Item = &T> {
    let count = count.min(all.len());
    (1..=count).map(move |at| &all[at * all.len() / count - 1])
}

impl Forecast {
    /// The columns that the files must have been planned with.
    pub fn columns(table: &TableVersion, workload: &Workload, layout: &Layout) -> Vec<ColumnPath> {
        let mut columns = workload.columns(table);
        let more = Vec::from_iter(layout.columns().into_iter().filter(|key| !columns.contains(key)).cloned());
        columns.extend(more);
        columns
    }

    /// Samples `columns` in `tasks`. `None` if there are no columns, or no live row.
    pub async fn new(
        table: &TableVersion,
        workload: &Workload,
        columns: Vec<ColumnPath>,
        tasks: &[Arc<ScanTask>],
        resources: &Resources,
    ) -> Result<Option<Self>> {
        let all = Vec::from_iter(by_partition(tasks).into_iter().filter(|_| !columns.is_empty()));
        let (count, mut sampled) = (all.len().clamp(1, MAX_PARTITIONS), Vec::new());
        for (partition, tasks) in spread(&all, count) {
            let own = sample(table, &columns, tasks, SAMPLE_ROWS / count, MAX_ROWS_READ / count, resources).await?;
            sampled
                .extend(own.columns.first().is_some_and(|first| !first.is_empty()).then_some((*partition, own, tasks)));
        }
        if sampled.is_empty() {
            return Ok(None);
        }
        let spec = table.metadata().default_partition_spec();
        let mut values = Vec::new();
        for (key, column) in columns.iter().enumerate() {
            let own = concat(&Vec::from_iter(sampled.iter().map(|own| own.1.columns[key].as_ref())))?;
            // The sample has seen only some partitions' values, and the bounds know all.
            let is_partitioned = all.len() > count
                && spec.fields().iter().any(|field| field.source_id == column.id && field.transform.preserves_order());
            values.push(is_partitioned.then(|| bounds_of(tasks, column, &own)).flatten().unwrap_or(own));
        }
        let mut keyed = Keyed::new(workload, &columns, &values, 16_384)?;
        // Cuts are still spent on a column whose bounds the table withholds, and gain nothing.
        let format = FileFormat::new(table, table.fields(), spec.spec_id(), &Layout::Curve(Curve::Z, columns.clone()))?;
        for (key, column) in columns.iter().enumerate() {
            if format.bound_length(column.id).map_or(Ok(false), |length| begin_alike(&values[key], length))? {
                let alternatives = keyed.known.iter_mut().flat_map(|query| &mut query.any_of);
                alternatives.for_each(|clauses| clauses.retain(|clause| clause.key != key));
            }
        }
        let mut forecast =
            Self { table: table.clone(), columns, keyed, samples: BTreeMap::new(), savings: HashMap::new() };
        for (partition, own, tasks) in sampled {
            let ids = forecast.keyed.ranges.iter().zip(&own.columns).map(|(ranges, column)| ranges.ids(column));
            let points =
                Points { ids: ids.collect::<Result<_, _>>()?, tiebreaks: (0..own.columns[0].len() as u32).collect() };
            let points = points.thinned(own.parts.map_or(usize::MAX, |parts| parts.max(64) * POINTS_PER_PART));
            forecast.samples.insert(partition.clone(), (points, forecast.share_reaching(tasks)?));
        }
        Ok(Some(forecast))
    }

    /// The sides of each of some boxes, from what `summary` says of its number and a column's.
    fn sides(&self, boxes: usize, summary: impl Fn(usize, usize) -> Option<Summary>) -> Result<Vec<Vec<Side>>> {
        let mut sides = vec![Vec::with_capacity(self.columns.len()); boxes];
        for (key, (column, ranges)) in self.columns.iter().zip(&self.keyed.ranges).enumerate() {
            let all =
                Vec::from_iter((0..boxes).map(|at| summary(at, key).unwrap_or_else(|| Summary::unknown(&column.kind))));
            let bounds = all.iter().flat_map(|own| [own.lower.clone(), own.upper.clone()]).flatten();
            let mut ids = range_ids(ranges, &column.kind, bounds)?.into_iter();
            for (own, sides) in all.iter().zip(&mut sides) {
                let low = own.lower.as_ref().and_then(|_| ids.next()).unwrap_or(ranges.null_id() + 1);
                let high = own.upper.as_ref().and_then(|_| ids.next()).filter(|_| !own.nans).unwrap_or(u32::MAX);
                sides.push(Side::new(ranges, (own.values || own.nans).then_some((low, high)), own.nulls));
            }
        }
        Ok(sides)
    }

    /// Gives `visit` the rows and sides of each file.
    fn each_file(&self, tasks: &[Arc<ScanTask>], mut visit: impl FnMut(f64, &[Side])) -> Result<()> {
        for some in tasks.chunks(4096) {
            let sides = self.sides(some.len(), |at, key| self.table.summary(some[at].file(), self.columns[key].id))?;
            some.iter().zip(sides).for_each(|(task, sides)| visit(task.file().record_count as f64, &sides));
        }
        Ok(())
    }

    /// The share of the workload that would read `tasks` if they were one file.
    fn share_reaching(&self, tasks: &[Arc<ScanTask>]) -> Result<f64> {
        let mut outline = vec![Side::EMPTY; self.columns.len()];
        self.each_file(tasks, |_, sides| {
            outline.iter_mut().zip(sides).for_each(|(own, more)| *own = own.including(*more))
        })?;
        Ok(share_reading(&self.keyed.known, &outline))
    }

    /// The rows of `tasks` that a query reads by the files' bounds, as a mean over the workload.
    pub fn rows_read(&self, tasks: &[Arc<ScanTask>]) -> Result<f64> {
        let mut read = 0.0;
        self.each_file(tasks, |rows, sides| read += rows * share_reading(&self.keyed.known, sides))?;
        Ok(read)
    }

    /// What share of [`Self::rows_read`] is left by the bounds of row groups, going by some of the footers.
    pub async fn share_left_by_row_groups(&self, tasks: &[Arc<ScanTask>]) -> Result<f64> {
        let some = Vec::from_iter(spread(tasks, MAX_FOOTERS).filter(|task| task.check_readable().is_ok()).cloned());
        let fields = self.columns.iter().map(ColumnPath::alone).collect();
        let reader = Arc::new(Reader::new(&self.table, fields, Form::new(Strings::Offsets))?);
        let open = |task: &Arc<ScanTask>| {
            let (reader, entry, ids) =
                (reader.clone(), task.entry.clone(), Vec::from_iter(self.columns.iter().map(|own| own.id)));
            async move { reader.row_groups(&entry, &ids).await }
        };
        let groups = run_all(some.iter().map(open).collect(), 8).await?.concat();
        let sides = self.sides(groups.len(), |at, key| groups[at].1[key].clone())?;
        let read = groups.iter().zip(sides).map(|(own, sides)| own.0 as f64 * share_reading(&self.keyed.known, &sides));
        Ok((read.sum::<f64>() / self.rows_read(&some)?).min(1.0))
    }

    /// The same as [`Self::rows_read`], if `tasks` of one partition were cut into so many `boxes` by `layout`.
    pub fn rows_read_after(&mut self, tasks: &[Arc<ScanTask>], layout: &Layout, boxes: f64) -> Result<f64> {
        let reaching = rows_of(tasks) * self.share_reaching(tasks)?;
        let own = tasks.first().map(|task| task.file().partition.clone()).filter(|own| self.samples.contains_key(own));
        // Partitions of about one size share a prediction.
        let boxes = if own.is_some() { boxes } else { ((2.0 * boxes.max(1.0).log2()).round() / 2.0).exp2() };
        let key = (layout.fingerprint(), own, boxes.to_bits());
        if reaching > 0.0 && !self.savings.contains_key(&key) {
            self.savings.insert(key.clone(), self.saving(layout, key.1.as_ref(), boxes));
        }
        Ok(reaching * (1.0 - self.savings.get(&key).unwrap_or(&0.0)))
    }

    /// The share of their rows that the queries which reach a partition would skip. Without one, any of the sampled.
    fn saving(&self, layout: &Layout, partition: Option<&Partition>, boxes: f64) -> f64 {
        let Keyed { ranges, known, expected } = &self.keyed;
        let mut keys = Vec::from_iter(
            layout.columns().into_iter().filter_map(|key| self.columns.iter().position(|own| own == key)),
        );
        let cuts = match layout {
            Layout::Packed => return 0.0,
            Layout::Auto(..) if keys.len() > 1 => Cuts::ForQueries(expected),
            Layout::Curve(..) => Cuts::OnKeys(&keys),
            // A sort spends every cut on its first key.
            _ => {
                keys.truncate(1);
                Cuts::OnKeys(&keys)
            }
        };
        // A query for rows too rare to be sampled is taken to gain nothing.
        let (mut reaching, mut saved) = (0.0, 0.0);
        for (_, (points, reach)) in self.samples.iter().filter(|own| partition.is_none_or(|wanted| wanted == own.0)) {
            reaching += reach;
            saved += share_reading(known, &points.sides(ranges)) - cuts.share_read(ranges, known, points, boxes);
        }
        if reaching > 0.0 { (saved / reaching).clamp(0.0, 1.0) } else { 0.0 }
    }
}

/// Whether bounds of this `length` would tell few of the `values` apart.
fn begin_alike(values: &ArrayRef, length: usize) -> Result<bool> {
    let mut some = Vec::new();
    for row in (0..values.len()).step_by(values.len().div_ceil(1024).max(1)) {
        some.extend(Value::from_array(values, row)?);
    }
    let whole = HashSet::<&[u8]>::from_iter(some.iter().filter_map(Value::as_bytes));
    let cut = HashSet::<&[u8]>::from_iter(whole.iter().map(|bytes| &bytes[..length.min(bytes.len())]));
    Ok(length == 0 || 4 * cut.len() < whole.len())
}

/// The bounds that some of the files have on `column`, with the type of `like`.
fn bounds_of(tasks: &[Arc<ScanTask>], column: &ColumnPath, like: &ArrayRef) -> Option<ArrayRef> {
    let summaries = spread(tasks, 16_384).map(|task| task.file().summary(column.id, &column.kind));
    let bounds = Vec::from_iter(summaries.flat_map(|own| [own.lower, own.upper]));
    let array = Value::to_array(&bounds, &primitive_to_arrow(&column.kind, UTC)).ok()?;
    cast(&array, like.data_type()).ok().filter(|array| array.null_count() < array.len())
}
