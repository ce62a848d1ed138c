//! One group of files on its way through the plan.
//!
//! The operators below `CommitExec` are the same for all groups. Each finds the group that it is executed for in its
//! task's context.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, LargeStringArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::TaskContext;
use icefold_base::error;
use icefold_data::read::{DeletedRows, Reader};
use icefold_data::write::{Bucketed, Copyable, Pass, Sorted, Writer};
use icefold_table::layout::Layout;
use icefold_table::manifest::DataFile;
use icefold_table::scan::{ScanPlan, ScanTask};
use icefold_table::schema::{Form, Strings};
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::recipe::Recipe;
use crate::session::error::Result;
use crate::tables::exec::ScanExec;

/// Large enough that an ordinary row group is one batch, and its dictionaries are met once.
const BATCH_ROWS: usize = 1 << 17;

/// What the plan runs with for one group.
pub(super) struct Work {
    pub(super) scan: ScanExec,
    /// The live rows of the scan's files.
    pub(super) rows: u64,
    pub(super) writer: Arc<Writer>,
    /// `None` for bin-packing.
    pub(super) pass: Option<Arc<Pass>>,
    /// The files that bypass the scan.
    pub(super) copies: Vec<Copyable>,
    /// The live rows of each row group, if the scan is of one file that keeps them apart.
    pub(super) row_groups: Vec<u64>,
    /// Rows stay in spools that all threads share, and only a list of their buckets crosses the plan's streams.
    pub(super) bucketed: Mutex<Option<Bucketed>>,
    pub(super) sorted: Mutex<Option<Sorted>>,
}

impl Work {
    /// The work of reading `tasks`, and copying nothing.
    pub(super) fn new(
        recipe: &Recipe,
        tasks: Vec<Arc<ScanTask>>,
        deleted: &Arc<DeletedRows>,
        writer: Arc<Writer>,
        pass: Option<Arc<Pass>>,
    ) -> Result<Self> {
        let rows = tasks.iter().map(|task| deleted.live_rows(task)).sum();
        let scan =
            scan(recipe, ScanPlan { tasks, ..ScanPlan::default() }, Some(&writer))?.with_deleted(Some(deleted.clone()));
        let (copies, row_groups, bucketed, sorted) = Default::default();
        Ok(Self { scan, rows, writer, pass, copies, row_groups, bucketed, sorted })
    }

    /// The context in which the plan does this work.
    pub(super) fn into_context(self, recipe: &Recipe) -> Arc<TaskContext> {
        let config = recipe.state.config().clone().with_extension(Arc::new(self));
        Arc::new(TaskContext::from(&*recipe.state).with_session_config(config))
    }

    pub(super) fn of(context: &TaskContext) -> Result<Arc<Self>> {
        let work = context.session_config().get_extension();
        Ok(work.ok_or_else(|| error!(Invalid, "the operators of an OPTIMIZE write files only for its CommitExec"))?)
    }
}

/// Reads `files` whole. Packing keeps their order, and so has one partition, which still keeps all threads busy.
///
/// It keeps to the memory of `writer`. A scan that is only shown has none.
pub(super) fn scan(recipe: &Recipe, files: ScanPlan, writer: Option<&Writer>) -> Result<ScanExec> {
    let mut readers = recipe.state.config().target_partitions();
    let mut reader = Reader::new(&recipe.table, recipe.fields.clone(), Form::new(Strings::Coded))?;
    if let Some(Writer { budget, resources, .. }) = writer {
        readers = budget.readers(resources.threads, recipe.fields.len());
        reader = reader.with_batch_size(BATCH_ROWS, budget.batch_bytes(readers));
        reader = reader.with_fetch_limit(budget.fetch_bytes(readers), &resources.temp);
        if recipe.layout != Layout::Packed {
            reader = reader.with_page_limit(budget.fetch_bytes(readers) / 2);
        }
    }
    let (partitions, ahead) = if recipe.layout == Layout::Packed { (1, readers + 1) } else { (readers, 1) };
    Ok(ScanExec::for_rewrite(&recipe.table, files, reader, partitions, recipe.metrics.tasks.read.clone())
        .reading_ahead(ahead))
}

/// How many rows each row group of a file has that are not `deleted`.
pub(super) async fn live_row_groups(recipe: &Recipe, task: &ScanTask, deleted: &RoaringBitmap) -> Result<Vec<u64>> {
    let reader = Arc::new(Reader::new(&recipe.table, Vec::new(), Form::new(Strings::Coded))?);
    let deleted_before = |row: u64| u32::try_from(row).map_or(deleted.len(), |row| deleted.range_cardinality(..row));
    let mut end = 0u64;
    let live = |(rows, _): (u64, _)| {
        let start = end;
        end = end.saturating_add(rows);
        rows - (deleted_before(end) - deleted_before(start))
    };
    Ok(reader.row_groups(&task.entry, &[]).await?.into_iter().map(live).collect())
}

/// A row for each bucket.
pub(super) fn buckets_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("bucket_rows", DataType::UInt64, false)]))
}

pub(super) fn describe_buckets(rows: Vec<u64>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(buckets_schema(), vec![Arc::new(UInt64Array::from(rows))])?)
}

/// A row for each file.
pub(super) fn files_schema() -> SchemaRef {
    let columns =
        [("file_path", DataType::LargeUtf8), ("record_count", DataType::Int64), ("data_file", DataType::LargeUtf8)];
    Arc::new(Schema::new(columns.map(|(name, data_type)| Field::new(name, data_type, false)).to_vec()))
}

pub(super) fn describe_files(files: &[DataFile]) -> Result<RecordBatch> {
    let described = files
        .iter()
        .map(serde_json::to_string)
        .collect::<Result<Vec<_>, _>>()
        .map_err(|cause| error!(Internal, "{cause}"))?;
    let paths = LargeStringArray::from_iter_values(files.iter().map(|file| &*file.path));
    let rows = Int64Array::from_iter_values(files.iter().map(|file| file.record_count as i64));
    Ok(RecordBatch::try_new(
        files_schema(),
        vec![Arc::new(paths), Arc::new(rows), Arc::new(LargeStringArray::from(described))],
    )?)
}

/// The files in the rows that WriteFiles emits.
pub(super) fn files_of(batches: &[RecordBatch]) -> Result<Vec<DataFile>> {
    let described = batches.iter().flat_map(|batch| batch.column(2).as_string::<i64>().iter().flatten());
    Ok(described.map(serde_json::from_str).collect::<Result<_, _>>().map_err(|cause| error!(Internal, "{cause}"))?)
}
