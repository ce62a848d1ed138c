//! Makes operators that can compute for long give way, so that a statement can be stopped and others get their turn.
//!
//! DataFusion gives way only after 128 batches of input, and a join can work for hours on one.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, Statistics, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, stream};

type Plan = Arc<dyn ExecutionPlan>;

/// How long work goes on before it gives way.
const TURN: Duration = Duration::from_millis(10);
const FIRST_SLICE_ROWS: usize = 8;
/// These can emit many batches without reading one.
const PROLIFIC: [&str; 11] = [
    "CrossJoinExec",
    "DataSourceExec",
    "HashJoinExec",
    "LazyMemoryExec",
    "NestedLoopJoinExec",
    "PiecewiseMergeJoinExec",
    "RecursiveQueryExec",
    "SortExec",
    "SortMergeJoinExec",
    "UnnestExec",
    "WorkTableExec",
];

/// The same batches, from a stream that gives way now and then.
pub fn paced(input: SendableRecordBatchStream) -> SendableRecordBatchStream {
    Pacer::stream(input, None)
}

struct Pacer {
    input: SendableRecordBatchStream,
    turn_began: Instant,
    /// Set if batches are handed on in slices, each of about one turn's work for their reader.
    slice_rows: Option<usize>,
    rest: Option<RecordBatch>,
    handed_on: Instant,
}

impl Pacer {
    fn stream(input: SendableRecordBatchStream, slice_rows: Option<usize>) -> SendableRecordBatchStream {
        let (schema, now) = (input.schema(), Instant::now());
        let pacer = Self { input, turn_began: now, slice_rows, rest: None, handed_on: now };
        let next = |mut pacer: Self| async move { Ok(pacer.next().await?.map(|batch| (batch, pacer))) };
        Box::pin(RecordBatchStreamAdapter::new(schema, futures::StreamExt::fuse(stream::try_unfold(pacer, next))))
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let last_slice_took = self.handed_on.elapsed();
        if self.turn_began.elapsed() > TURN {
            tokio::task::yield_now().await;
            self.turn_began = Instant::now();
        }
        let batch = match self.rest.take() {
            Some(rest) => Some(rest),
            None => self.input.try_next().await?,
        };
        let (Some(batch), Some(rows)) = (&batch, &mut self.slice_rows) else { return Ok(batch) };
        if last_slice_took > 10 * TURN {
            *rows = rows.div_ceil(2);
        } else if last_slice_took < 2 * TURN && *rows < batch.num_rows() {
            *rows *= 2;
        }
        let taken = batch.num_rows().min(*rows);
        self.rest = (taken < batch.num_rows()).then(|| batch.slice(taken, batch.num_rows() - taken));
        self.handed_on = Instant::now();
        Ok(Some(batch.slice(0, taken)))
    }
}

#[derive(Debug)]
pub(crate) struct Pacing;

impl PhysicalOptimizerRule for Pacing {
    fn optimize(&self, plan: Plan, _config: &ConfigOptions) -> Result<Plan> {
        let paced = plan.transform_up(|mut node| {
            // These can work for long on one batch and emit nothing, so they get it in slices.
            let tests_pairs = node.downcast_ref::<HashJoinExec>().is_some_and(|join| join.filter().is_some());
            if tests_pairs || node.is::<NestedLoopJoinExec>() || node.name() == "BoundedWindowAggExec" {
                let mut inputs = Vec::from_iter(node.children().into_iter().cloned());
                let probed = inputs.pop().map(|input| Arc::new(PacedExec { input, slices: true }) as Plan);
                node = node.with_new_children(inputs.into_iter().chain(probed).collect())?;
            }
            let is_prolific = PROLIFIC.contains(&node.name());
            Ok(Transformed::yes(if is_prolific { Arc::new(PacedExec { input: node, slices: false }) } else { node }))
        });
        Ok(paced?.data)
    }

    fn name(&self) -> &str {
        "icefold_pacing"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
struct PacedExec {
    input: Plan,
    slices: bool,
}

impl DisplayAs for PacedExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (format, self.slices) {
            (DisplayFormatType::TreeRender, _) => Ok(()),
            (_, true) => f.write_str("PacedExec: in slices"),
            (_, false) => f.write_str("PacedExec"),
        }
    }
}

impl ExecutionPlan for PacedExec {
    fn name(&self) -> &str {
        "PacedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let input = children.pop().ok_or_else(|| internal_datafusion_err!("PacedExec has one input"))?;
        Ok(Arc::new(Self { input, slices: self.slices }))
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        self.input.partition_statistics(partition)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(Pacer::stream(self.input.execute(partition, context)?, self.slices.then_some(FIRST_SLICE_ROWS)))
    }
}
