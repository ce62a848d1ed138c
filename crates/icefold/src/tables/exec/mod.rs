//! The physical operators that read and write tables.

mod computed;
mod insert;
mod lazy;
mod new_rows;
mod scan;
mod statistics;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
pub(crate) use computed::computed_table;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet};
use datafusion::physical_plan::{Partitioning, PlanProperties};
use icefold_data::metrics::WriteMetrics;
pub(crate) use insert::{InsertSink, Target, check_writable};
pub(crate) use lazy::{deferred, lazy_table, streamed};
pub(crate) use new_rows::{NewRows, RowFormat, new_run_id};
pub(crate) use scan::ScanExec;
pub(crate) use statistics::statistics;

pub(crate) fn properties(schema: SchemaRef, partitions: usize, emission: EmissionType) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    Arc::new(PlanProperties::new(EquivalenceProperties::new(schema), partitioning, emission, Boundedness::Bounded))
}

/// Figures for EXPLAIN ANALYZE. One whose name ends in `_time` is in nanoseconds.
pub(crate) fn metrics_set(figures: &[(&'static str, u64)]) -> MetricsSet {
    let set = ExecutionPlanMetricsSet::new();
    for &(name, value) in figures {
        let builder = MetricBuilder::new(&set).with_type(MetricType::Summary);
        match name {
            "output_rows" => builder.output_rows(0).add(value as usize),
            "elapsed_compute" => builder.elapsed_compute(0).add_duration(Duration::from_nanos(value)),
            _ if name.ends_with("_time") => builder.subset_time(name, 0).add_duration(Duration::from_nanos(value)),
            _ => builder.counter(name, 0).add(value as usize),
        }
    }
    set.clone_inner()
}

/// The figures of a writer whose stages are not shown apart.
fn write_metrics(metrics: &WriteMetrics) -> MetricsSet {
    let stages = metrics.stages();
    let mut figures = Vec::from(metrics.output().map(|(name, counter)| (name, counter.get())));
    figures.extend([
        ("bytes_spilled", stages.iter().map(|stage| stage.bytes_spilled.get()).sum()),
        ("spill_time", stages.iter().map(|stage| stage.spill_time.get()).sum()),
        ("load_time", metrics.load_time.get()),
        ("encode_time", metrics.encode.time.get()),
    ]);
    metrics_set(&figures)
}
