//! What the manifests tell DataFusion's optimizer.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use iceberg::spec::NestedFieldRef;
use icefold_table::Value;
use icefold_table::scan::ScanTask;

/// The row count is exact if the scan `reads_everything` and no row is deleted. Bounds never are, since they may
/// have been shortened.
pub(crate) fn statistics(
    tasks: &[Arc<ScanTask>],
    fields: &[NestedFieldRef],
    schema: &Schema,
    reads_everything: bool,
) -> Statistics {
    let rows = tasks.iter().map(|task| task.file().record_count as usize).fold(0, usize::saturating_add);
    let is_exact =
        reads_everything && tasks.iter().all(|task| task.deletes.is_empty() && !task.file().is_count_in_doubt);
    let columns: Vec<_> =
        fields.iter().zip(schema.fields()).map(|(field, arrow)| column(tasks, field, arrow)).collect();
    let row_bytes: usize = schema.fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(24)).sum();
    Statistics {
        num_rows: if is_exact { Precision::Exact(rows) } else { Precision::Inexact(rows) },
        total_byte_size: Precision::Inexact(rows.saturating_mul(row_bytes)),
        column_statistics: columns,
    }
}

fn column(tasks: &[Arc<ScanTask>], field: &NestedFieldRef, arrow: &FieldRef) -> ColumnStatistics {
    let mut statistics = ColumnStatistics::new_unknown();
    let nulls = tasks
        .iter()
        .try_fold(0usize, |sum, task| sum.checked_add(task.file().column(field.id)?.nulls?.try_into().ok()?));
    statistics.null_count = nulls.map_or(Precision::Absent, Precision::Inexact);
    let Some(kind) = field.field_type.as_primitive_type().filter(|_| arrow.data_type().is_primitive()) else {
        return statistics;
    };
    let summaries = tasks.iter().map(|task| task.file().summary(field.id, kind)).filter(|summary| summary.values);
    let bounds = summaries
        .map(|summary| summary.lower.zip(summary.upper))
        .reduce(|a, b| a.zip(b).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1))));
    // DataFusion counts the values of a range in a u64, and overflows on one that spans the whole type.
    let is_countable = |(lower, upper): &(Value, Value)| match (lower, upper) {
        (Value::Int(lower), Value::Int(upper)) => upper.abs_diff(*lower) < 1 << 63,
        _ => [lower, upper].iter().all(|bound| bound.as_float().is_some_and(f64::is_finite)),
    };
    if let Some((lower, upper)) = bounds.flatten().filter(is_countable) {
        let scalar =
            |value| ScalarValue::try_from_array(&Value::to_array(&[Some(value)], arrow.data_type()).ok()?, 0).ok();
        statistics.min_value = scalar(lower).map_or(Precision::Absent, Precision::Inexact);
        statistics.max_value = scalar(upper).map_or(Precision::Absent, Precision::Inexact);
    }
    statistics
}
