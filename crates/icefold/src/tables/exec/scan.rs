//! The one scan, for queries and rewrites alike.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::limit::LimitStream;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, stream};
use icefold_base::resources::in_order;
use icefold_base::size::format_size;
use icefold_data::deletes;
use icefold_data::metrics::ReadMetrics;
use icefold_data::read::{DeletedRows, Reader};
use icefold_storage::local_path;
use icefold_table::TableVersion;
use icefold_table::predicate::Predicate;
use icefold_table::scan::{ScanPlan, ScanTask, Split};
use tokio::sync::OnceCell;

use super::{metrics_set, properties};
use crate::session::error::external;
use crate::session::resources;

#[derive(Clone)]
pub(crate) struct ScanExec {
    pub(crate) table: TableVersion,
    plan: Arc<ScanPlan>,
    pub(crate) reader: Arc<Reader>,
    predicate: Arc<Predicate>,
    pub(crate) partitions: Arc<[Vec<Split>]>,
    /// How many splits a partition decodes at once, while keeping their order.
    ahead: usize,
    deleted: Arc<OnceCell<Arc<DeletedRows>>>,
    pub(crate) limit: Option<usize>,
    /// Set if it reads whatever is the head of this branch.
    pub(crate) branch: Option<String>,
    statistics: Arc<Statistics>,
    properties: Arc<PlanProperties>,
    pub(crate) read: Arc<ReadMetrics>,
    baseline: ExecutionPlanMetricsSet,
}

impl ScanExec {
    pub(crate) fn for_query(
        table: &TableVersion,
        plan: ScanPlan,
        reader: Reader,
        predicate: Predicate,
        threads: usize,
    ) -> Self {
        Self::new(table, plan, reader, predicate, threads, Arc::default())
    }

    /// Reads whole files, and counts into `read`.
    pub(crate) fn for_rewrite(
        table: &TableVersion,
        plan: ScanPlan,
        reader: Reader,
        threads: usize,
        read: Arc<ReadMetrics>,
    ) -> Self {
        Self::new(table, plan, reader, Predicate::ALWAYS, threads, read)
    }

    /// Gives it the deleted rows, if they have been found already.
    pub(crate) fn with_deleted(self, deleted: Option<Arc<DeletedRows>>) -> Self {
        Self { deleted: Arc::new(OnceCell::new_with(deleted)), ..self }
    }

    pub(crate) fn reading_ahead(self, splits: usize) -> Self {
        Self { ahead: splits, ..self }
    }

    fn new(
        table: &TableVersion,
        plan: ScanPlan,
        reader: Reader,
        predicate: Predicate,
        threads: usize,
        read: Arc<ReadMetrics>,
    ) -> Self {
        // Opening a file costs about as much as reading this many bytes of it.
        const OPEN_COST: u64 = 64 << 10;
        let bytes: u64 = plan.tasks.iter().map(|task| task.file().size).sum();
        let splits: Vec<Split> =
            plan.tasks.iter().flat_map(|task| task.splits(bytes / (8 * threads.max(1) as u64))).collect();
        let mut partitions = vec![Vec::new(); threads.min(splits.len()).max(1)];
        let mut loads = vec![0; partitions.len()];
        for split in splits {
            let lightest = (0..loads.len()).min_by_key(|&partition| loads[partition]).unwrap_or(0);
            loads[lightest] += split.size() + OPEN_COST;
            partitions[lightest].push(split);
        }
        Self {
            table: table.clone(),
            plan: Arc::new(plan),
            statistics: Arc::new(Statistics::new_unknown(reader.schema())),
            properties: properties(reader.schema().clone(), partitions.len(), EmissionType::Incremental),
            reader: Arc::new(reader.with_predicate(predicate.clone()).with_metrics(read.clone())),
            predicate: Arc::new(predicate),
            partitions: partitions.into(),
            ahead: 1,
            deleted: Arc::default(),
            limit: None,
            branch: None,
            read,
            baseline: ExecutionPlanMetricsSet::new(),
        }
    }

    /// The files that it reads, and the predicate that chose them.
    pub(crate) fn chosen(&self) -> (Vec<Arc<ScanTask>>, Predicate) {
        (self.plan.tasks.clone(), Predicate::clone(&self.predicate))
    }

    pub(crate) fn with_statistics(self, statistics: Statistics) -> Self {
        Self { statistics: Arc::new(statistics), ..self }
    }

    pub(crate) fn with_limit(self, limit: Option<usize>) -> Self {
        Self { limit, ..self }
    }
}

impl fmt::Debug for ScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (table, files, all) = (self.table.name(), self.plan.tasks.len(), self.plan.counts.data_files);
        let size = format_size(self.plan.tasks.iter().map(|task| task.file().size).sum());
        if format == DisplayFormatType::TreeRender {
            return write!(f, "table={table}\nfiles={files} of {all}\nsize={size}");
        }
        write!(
            f,
            "IcebergScanExec: table={table}, files={files} of {all}, size={size}, partitions={}",
            self.partitions.len()
        )
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "IcebergScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        Ok(match partition {
            Some(_) if self.partitions.len() > 1 => Arc::new(Statistics::new_unknown(&self.schema())),
            _ => self.statistics.clone(),
        })
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let this = self.clone();
        let open = async move {
            let find = || async {
                deletes::find(&this.table, &this.plan.tasks, &this.predicate, &resources(&context)).await.map(Arc::new)
            };
            let (deleted, reader) = (this.deleted.get_or_try_init(find).await?.clone(), this.reader.clone());
            let splits = this.partitions.get(partition).cloned().unwrap_or_default();
            if this.ahead == 1 {
                return Ok::<_, icefold_base::Error>(reader.read_all(splits, deleted));
            }
            let read = move |split: Split| reader.read(split.clone(), deleted.of(&split.entry.file.path));
            Ok(in_order(splits.into_iter().map(read), this.ahead))
        };
        let batches =
            Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(open).try_flatten().map_err(external)));
        let batches = icefold_expr::paced(batches);
        Ok(Box::pin(LimitStream::new(batches, 0, self.limit, BaselineMetrics::new(&self.baseline, partition))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let (counts, tasks, read) = (&self.plan.counts, &self.plan.tasks, &self.read);
        let manifests_read = counts.data_manifests_read + counts.delete_manifests_read;
        let rows: u64 = tasks.iter().map(|task| task.file().record_count).sum();
        let mut set = metrics_set(&[
            ("planning_time", counts.planning_time.as_nanos() as u64),
            ("manifests_read", manifests_read),
            ("manifests_skipped", counts.data_manifests + counts.delete_manifests - manifests_read),
            ("files_read", tasks.len() as u64),
            ("files_skipped", counts.data_files.saturating_sub(tasks.len() as u64)),
            ("row_groups_read", read.row_groups_read.get()),
            ("row_groups_skipped_by_bounds", read.row_groups_skipped_by_bounds.get()),
            ("row_groups_skipped_by_bloom_filter", read.row_groups_skipped_by_bloom_filter.get()),
            ("row_groups_skipped_by_dictionary", read.row_groups_skipped_by_dictionary.get()),
            ("rows_decoded", read.rows_decoded.get()),
            ("rows_skipped", counts.rows.saturating_sub(rows) + read.rows_skipped.get()),
            ("rows_skipped_by_page_index", read.rows_skipped_by_page_index.get()),
            ("rows_deleted", read.rows_deleted.get()),
            ("bytes_read", read.bytes_read.get()),
            ("bytes_skipped", read.bytes_skipped.get()),
            ("file_bytes_chosen", tasks.iter().map(|task| task.file().size).sum()),
        ]);
        if local_path(self.table.metadata().location()).is_none() {
            let traffic = self.table.storage().traffic();
            let figures = metrics_set(&[
                ("cache_hits", traffic.cache_hits.get()),
                ("cache_misses", traffic.cache_misses.get()),
                ("bytes_from_cache", traffic.bytes_from_cache.get()),
                ("bytes_fetched", traffic.bytes_fetched.get()),
            ]);
            figures.iter().for_each(|metric| set.push(metric.clone()));
        }
        self.baseline.clone_inner().iter().for_each(|metric| set.push(metric.clone()));
        Some(set)
    }
}
