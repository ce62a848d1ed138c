//! A query's scan, a partition to a task.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use iceberg::spec::NestedFieldRef;
use icefold_table::bail;
use icefold_table::deletes::DeletedRows;
use icefold_table::portable::{FileList, PortableTable, pack};
use icefold_table::predicate::Predicate;
use icefold_table::read::Reader;
use icefold_table::schema::Form;
use icefold_table::storage::{NewFiles, Storage};
use serde::{Deserialize, Serialize};

use super::{Counters, ORDER, Source, Task, files_paper};
use crate::error::Result;
use crate::exec::ScanExec;
use crate::optimize::JobMetrics;
use crate::session::resources;

#[derive(Serialize, Deserialize)]
struct Order {
    table: PortableTable,
    fields: Vec<NestedFieldRef>,
    form: Form,
    predicate: Predicate,
    limit: Option<usize>,
}

/// Whether `plan` is the scan of an Iceberg table.
pub fn is_scan(plan: &dyn ExecutionPlan) -> bool {
    plan.is::<ScanExec>()
}

/// The work of a scan, for as many tasks of [`super::Step::Scan`] as it has partitions. They count into its metrics.
pub fn scan_source(plan: &dyn ExecutionPlan) -> icefold_table::Result<Source> {
    let Some(scan) = plan.downcast_ref::<ScanExec>() else { bail!(Internal, "{} is no scan", plan.name()) };
    let ((tasks, predicate), storage) = (scan.chosen(), scan.table.storage());
    let (fields, form) = (scan.reader.fields().to_vec(), scan.reader.form().clone());
    let order = Order { table: PortableTable::new(&scan.table), fields, form, predicate, limit: scan.limit };
    let mut papers = vec![(ORDER.into(), pack(&order)?)];
    for (partition, list) in FileList::of_splits(&tasks, &scan.partitions)?.iter().enumerate() {
        papers.push((files_paper(partition), pack(list)?));
    }
    let counters = Counters(Arc::new(JobMetrics { read: scan.read.clone(), ..JobMetrics::default() }));
    Ok(Source { papers, storage: storage.clone(), counters, files: NewFiles::new(storage) })
}

pub(super) async fn run(task: Task, storage: Storage) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let Order { table, fields, form, predicate, limit } = task.read(ORDER).await?;
    let (table, (files, splits)) =
        (table.open(&storage)?, task.read::<FileList>(&files_paper(task.partition)).await?.open());
    let deleted = DeletedRows::find(&table, &files, &predicate, &resources(&task.context)).await?;
    let reader = Reader::new(&table, fields, form)?
        .with_batch_size(task.context.session_config().batch_size(), 8 << 20)
        .with_predicate(predicate)
        .with_metrics(task.counters.0.read.clone());
    let mut left = limit.unwrap_or(usize::MAX);
    let within_limit = move |batch: RecordBatch| {
        let rows = batch.num_rows().min(left);
        left -= rows;
        batch.slice(0, rows)
    };
    let batches = Arc::new(reader).read_all(splits, Arc::new(deleted)).map_ok(within_limit);
    Ok(batches.try_take_while(|batch| future::ok(batch.num_rows() > 0)).err_into().boxed())
}
