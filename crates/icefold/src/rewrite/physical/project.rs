//! Adds the keys to each row, with the range ids of its group's own sample.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::StreamExt;
use icefold_base::error;
use icefold_data::metrics::StageMetrics;

use super::operator::{Batches, Call, Operator, figures};
use crate::expressions::curve::RangeId;
use crate::rewrite::work::Work;
use crate::session::error::Result;
use crate::tables::exec::metrics_set;

#[derive(Debug)]
pub(super) struct Project {
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    schema: SchemaRef,
    metrics: Arc<StageMetrics>,
}

impl Project {
    pub(super) fn new(planned: &ProjectionExec, metrics: Arc<StageMetrics>) -> Self {
        Self { exprs: planned.expr().iter().map(|own| own.expr.clone()).collect(), schema: planned.schema(), metrics }
    }

    /// The expressions, where the calls of `range_id` have the ranges of the first key, the second, and so on.
    fn bound(&self, call: &Call) -> Result<Vec<Arc<dyn PhysicalExpr>>> {
        let pass = Work::of(&call.context)?.pass.clone().ok_or_else(|| error!(Internal, "a group has no sample"))?;
        let (mut exprs, input, options) =
            (self.exprs.clone(), call.input()?.schema(), call.context.session_config().options());
        let is_range_id = |expr: &&mut Arc<dyn PhysicalExpr>| {
            ScalarFunctionExpr::try_downcast_func::<RangeId>(expr.as_ref()).is_some()
        };
        for (key, expr) in exprs.iter_mut().filter(is_range_id).enumerate() {
            let (function, arguments) = (RangeId::bound(&pass.model.ranges, key), expr.children().into_iter().cloned());
            *expr = Arc::new(ScalarFunctionExpr::try_new(
                Arc::new(function.into()),
                arguments.collect(),
                &input,
                options.clone(),
            )?);
        }
        Ok(exprs)
    }
}

impl Operator for Project {
    fn name(&self) -> &'static str {
        "ProjectionExec"
    }

    fn execute(&self, call: Call) -> Result<Batches> {
        let (exprs, schema, metrics) = (self.bound(&call)?, self.schema.clone(), self.metrics.clone());
        let project = move |batch: datafusion::error::Result<RecordBatch>| {
            let (batch, started) = (batch?, Instant::now());
            let columns = exprs.iter().map(|expr| expr.evaluate(&batch)?.into_array(batch.num_rows()));
            let projected = RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?;
            metrics.rows.add(batch.num_rows() as u64);
            metrics.time.add_time_since(started);
            Ok(projected)
        };
        Ok(call.read(call.partition)?.map(project).boxed())
    }

    fn metrics(&self) -> MetricsSet {
        metrics_set(&figures(&self.metrics)[..2])
    }
}
