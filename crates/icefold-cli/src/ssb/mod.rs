//! The `ssb_*` table functions.

mod rows;

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{MemTable, Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::SessionContext;

use self::rows::Kind;

pub const SCALES: RangeInclusive<f64> = 0.001..=1000.0;

/// In units: orders for lineorder, and rows for the others.
const BATCH: u64 = 2048;

pub fn register_generators(ctx: &SessionContext) {
    let kinds = [
        ("lineorder", Kind::LineOrder),
        ("dates", Kind::Dates),
        ("customer", Kind::Customer),
        ("supplier", Kind::Supplier),
        ("part", Kind::Part),
    ];
    kinds.into_iter().for_each(|(name, kind)| ctx.register_udtf(&format!("ssb_{name}"), Arc::new(kind)));
}

impl TableFunctionImpl for Kind {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let scale = match arguments.exprs() {
            [] if *self == Kind::Dates => Some(1.0),
            [Expr::Literal(scale, _)] => {
                scale.cast_to(&arrow::datatypes::DataType::Float64).ok().and_then(|s: ScalarValue| s.try_into().ok())
            }
            _ => None,
        };
        let Some(scale) = scale.filter(|scale| SCALES.contains(scale)) else {
            return plan_err!("give a scale from 0.001 to 1000, as in ssb_lineorder(0.1)");
        };
        Ok(Arc::new(Generator { kind: *self, scale, schema: self.rows(scale, 0..0)?.schema(), part: 0, parts: 1 }))
    }
}

/// Every `parts`-th batch of a table. A row depends only on its number, so the rows are the same however they are shared out.
#[derive(Debug, Clone)]
struct Generator {
    kind: Kind,
    scale: f64,
    schema: SchemaRef,
    part: usize,
    parts: usize,
}

impl Generator {
    fn batches(self) -> impl Iterator<Item = Result<arrow::array::RecordBatch>> {
        let units = self.kind.units(self.scale);
        let starts = (0..units).step_by(BATCH as usize).skip(self.part).step_by(self.parts);
        starts.map(move |start| Ok(self.kind.rows(self.scale, start..units.min(start + BATCH))?))
    }
}

impl PartitionStream for Generator {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(self.clone().batches())))
    }
}

#[async_trait]
impl TableProvider for Generator {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if self.kind != Kind::LineOrder {
            return MemTable::try_new(self.schema.clone(), vec![self.clone().batches().collect::<Result<_>>()?])?
                .scan(state, projection, &[], limit)
                .await;
        }
        let parts = state.config().target_partitions();
        let streams = (0..parts).map(|part| Arc::new(Self { part, parts, ..self.clone() }) as _).collect();
        let plan = StreamingTableExec::try_new(self.schema.clone(), streams, projection, [], false, limit)?;
        Ok(Arc::new(Counted { plan: Arc::new(plan), scale: self.scale }))
    }
}

/// Tells the optimizer how large lineorder and its joins are. Otherwise it would hold them in memory, and not the small side.
#[derive(Debug)]
struct Counted {
    plan: Arc<dyn ExecutionPlan>,
    scale: f64,
}

impl Counted {
    fn rows(&self) -> usize {
        4 * Kind::LineOrder.units(self.scale) as usize
    }
}

impl datafusion::physical_plan::DisplayAs for Counted {
    fn fmt_as(
        &self,
        _format: datafusion::physical_plan::DisplayFormatType,
        f: &mut std::fmt::Formatter,
    ) -> std::fmt::Result {
        write!(f, "SsbLineOrderExec: about {} rows", self.rows())
    }
}

impl ExecutionPlan for Counted {
    fn name(&self) -> &str {
        "SsbLineOrderExec"
    }

    fn properties(&self) -> &Arc<datafusion::physical_plan::PlanProperties> {
        self.plan.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.plan.execute(partition, context)
    }

    fn partition_statistics(&self, _partition: Option<usize>) -> Result<Arc<datafusion::common::Statistics>> {
        let mut statistics = datafusion::common::Statistics::new_unknown(&self.schema());
        for (field, column) in self.schema().fields().iter().zip(&mut statistics.column_statistics) {
            let dimension = match field.name().as_str() {
                "lo_custkey" => Kind::Customer,
                "lo_partkey" => Kind::Part,
                "lo_suppkey" => Kind::Supplier,
                "lo_orderdate" | "lo_commitdate" => Kind::Dates,
                _ => continue,
            };
            column.distinct_count = Precision::Inexact(dimension.units(self.scale) as usize);
        }
        Ok(Arc::new(statistics.with_num_rows(Precision::Inexact(self.rows()))))
    }
}
