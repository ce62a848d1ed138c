//! A query's scan, a partition to a task.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use iceberg::spec::{NameMapping, NestedFieldRef};
use icefold_base::bail;
use icefold_data::deletes;
use icefold_data::read::Reader;
use icefold_storage::{NewFiles, Storage};
use icefold_table::portable::{FileList, PortableTable, pack};
use icefold_table::predicate::Predicate;
use icefold_table::schema::Form;
use serde::{Deserialize, Serialize};

use super::exec::ScanExec;
use crate::session::cluster::{SPEC, Source, Task, files_payload};
use crate::session::counters::Counters;
use crate::session::error::Result;
use crate::session::resources;

#[derive(Serialize, Deserialize)]
struct ScanSpec {
    table: PortableTable,
    fields: Vec<NestedFieldRef>,
    form: Form,
    /// Set for files of no table.
    by_name: Option<NameMapping>,
    predicate: Predicate,
    limit: Option<usize>,
}

/// Whether `plan` is the scan of an Iceberg table.
pub fn is_scan(plan: &dyn ExecutionPlan) -> bool {
    plan.is::<ScanExec>()
}

/// The work of a scan, for as many tasks of `Step::Scan` as it has partitions. They count into its metrics.
pub fn scan_source(plan: &dyn ExecutionPlan) -> icefold_base::Result<Source> {
    let Some(scan) = plan.downcast_ref::<ScanExec>() else { bail!(Internal, "{} is no scan", plan.name()) };
    let ((tasks, predicate), storage) = (scan.chosen(), scan.table.storage());
    let (fields, form) = (scan.reader.fields().to_vec(), scan.reader.form().clone());
    let spec = ScanSpec {
        table: PortableTable::new(&scan.table),
        fields,
        form,
        by_name: scan.reader.names().cloned(),
        predicate,
        limit: scan.limit,
    };
    let mut payloads = vec![(SPEC.into(), pack(&spec)?)];
    for (partition, list) in FileList::of_splits(&tasks, &scan.partitions)?.iter().enumerate() {
        payloads.push((files_payload(partition), pack(list)?));
    }
    let counters = Counters { read: scan.read.clone(), ..Counters::default() };
    Ok(Source { payloads, storage: storage.clone(), counters, files: NewFiles::new(storage) })
}

pub(crate) async fn run(task: Task, storage: Storage) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let ScanSpec { table, fields, form, by_name, predicate, limit } = task.read(SPEC).await?;
    let (table, (files, splits)) =
        (table.open(&storage)?, task.read::<FileList>(&files_payload(task.partition)).await?.open());
    let deleted = deletes::find(&table, &files, &predicate, &resources(&task.context)).await?;
    let reader = by_name
        .into_iter()
        .fold(Reader::new(&table, fields, form)?, Reader::by_name)
        .with_batch_size(task.context.session_config().batch_size(), 8 << 20)
        .with_predicate(predicate)
        .with_metrics(task.counters.read.clone());
    let mut left = limit.unwrap_or(usize::MAX);
    let within_limit = move |batch: RecordBatch| {
        let rows = batch.num_rows().min(left);
        left -= rows;
        batch.slice(0, rows)
    };
    let batches = Arc::new(reader).read_all(splits, Arc::new(deleted)).map_ok(within_limit);
    Ok(batches.try_take_while(|batch| future::ok(batch.num_rows() > 0)).err_into().boxed())
}
