//! What the operators of a rewrite have in common, as DataFusion sees them.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, displayable};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use icefold_base::error;
use icefold_data::metrics::StageMetrics;

use crate::session::error::Result;
use crate::tables::exec::properties;

pub(super) type Plan = Arc<dyn ExecutionPlan>;
pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// One execution of one partition of an operator.
pub(super) struct Call {
    input: Option<Plan>,
    pub(super) partition: usize,
    pub(super) context: Arc<TaskContext>,
}

impl Call {
    pub(super) fn input(&self) -> Result<&Plan> {
        Ok(self.input.as_ref().ok_or_else(|| error!(Internal, "an operator of OPTIMIZE has no input"))?)
    }

    /// Executes one partition of the input, for the same group.
    pub(super) fn read(&self, partition: usize) -> Result<SendableRecordBatchStream> {
        Ok(self.input()?.execute(partition, self.context.clone())?)
    }
}

/// What is particular to one operator. It keeps its metrics over all groups, so that their number costs no memory.
pub(super) trait Operator: fmt::Debug + Send + Sync + 'static {
    fn name(&self) -> &'static str;
    fn execute(&self, call: Call) -> Result<Batches>;
    fn metrics(&self) -> MetricsSet;
}

/// The rows, time and spill of a stage, under DataFusion's names where it has them.
pub(super) fn figures(stage: &StageMetrics) -> [(&'static str, u64); 4] {
    [
        ("output_rows", stage.rows.get()),
        ("elapsed_compute", stage.time.get()),
        ("bytes_spilled", stage.bytes_spilled.get()),
        ("spill_time", stage.spill_time.get()),
    ]
}

#[derive(Debug, Clone)]
pub(super) struct OperatorExec {
    operator: Arc<dyn Operator>,
    /// What EXPLAIN says after its name.
    details: String,
    input: Option<Plan>,
    properties: Arc<PlanProperties>,
}

impl OperatorExec {
    /// One that takes in all of `input` before it emits anything.
    pub(super) fn above(input: Plan, operator: impl Operator, details: String, schema: &SchemaRef) -> Plan {
        let properties = properties(schema.clone(), 1, EmissionType::Final);
        Arc::new(Self { operator: Arc::new(operator), details, input: Some(input), properties })
    }

    pub(super) fn in_place_of(node: &Plan, operator: impl Operator) -> Plan {
        let line = displayable(node.as_ref()).one_line().to_string();
        let details = line.split_once(": ").map_or("", |parts| parts.1).trim_end().into();
        let (input, properties) = (node.children().pop().cloned(), node.properties().clone());
        Arc::new(Self { operator: Arc::new(operator), details, input, properties })
    }
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.details)
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &str {
        self.operator.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.input.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> datafusion::error::Result<Plan> {
        Ok(Arc::new(Self { input: children.pop(), ..(*self).clone() }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> datafusion::error::Result<SendableRecordBatchStream> {
        let batches = self.operator.execute(Call { input: self.input.clone(), partition, context })?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.err_into())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.operator.metrics())
    }
}
