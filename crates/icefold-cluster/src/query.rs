//! Sends to the cluster those parts of a query that are known to mean the same there. The rest runs in the client.

use std::fmt;
use std::sync::Arc;

use ballista_core::serde::protobuf::PartitionLocation;
use datafusion::common::Statistics;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, displayable,
};
use datafusion::prelude::SessionConfig;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use futures::{StreamExt, TryStreamExt, stream};
use icefold::remote::{Step, is_scan, scan_source};
use icefold_base::error;
use tokio::sync::OnceCell;

use crate::client::Client;
use crate::external;
use crate::job::{Job, MAX_RUNS, fetch};
use crate::task::{TaskExec, Ticket};

type Plan = Arc<dyn ExecutionPlan>;

/// Operators whose partitions share no state, and that are serialised whole.
const PORTABLE: [&str; 11] = [
    "AggregateExec",
    "CoalescePartitionsExec",
    "CooperativeExec",
    "FilterExec",
    "GlobalLimitExec",
    "LocalLimitExec",
    "ProjectionExec",
    "SortExec",
    "SortExec(TopK)",
    "SortPreservingMergeExec",
    "UnionExec",
];

pub(crate) fn on_cluster(client: &Client, mut state: SessionState, slots: usize) -> SessionState {
    let options = state.config_mut().options_mut();
    options.execution.target_partitions = slots.max(2);
    // Each of these needs operators in one process.
    let optimizer = &mut options.optimizer;
    optimizer.enable_round_robin_repartition = false;
    optimizer.enable_dynamic_filter_pushdown = false;
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    optimizer.hash_join_single_partition_threshold = 0;
    optimizer.hash_join_single_partition_threshold_rows = 0;
    SessionStateBuilder::new_from_existing(state)
        .with_physical_optimizer_rule(Arc::new(Placement(client.clone())))
        .build()
}

#[derive(Debug)]
struct Placement(Client);

fn is_portable(node: &Plan) -> bool {
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        return *join.partition_mode() == PartitionMode::Partitioned && !join.null_aware;
    }
    if let Some(shuffle) = node.downcast_ref::<RepartitionExec>() {
        return matches!(shuffle.partitioning(), Partitioning::Hash(..)) && !shuffle.preserve_order();
    }
    is_scan(node.as_ref()) || PORTABLE.contains(&node.name())
}

/// `plan` with tasks in place of its scans, and those scans.
fn with_tasks(plan: &Plan, key: &str) -> Result<(Plan, Vec<Plan>)> {
    let mut scans = Vec::new();
    let replaced = plan.clone().transform_up(|node| {
        if !is_scan(node.as_ref()) {
            return Ok(Transformed::no(node));
        }
        let (source, tasks) = (scans.len(), node.properties().partitioning.partition_count());
        let ticket = Ticket { key: key.into(), source, step: Step::Scan, tasks, tokens: Vec::new() };
        scans.push(node.clone());
        Ok(Transformed::yes(Arc::new(TaskExec::new(ticket, node.schema(), None)) as Plan))
    })?;
    Ok((replaced.data, scans))
}

impl Placement {
    fn arrives_unchanged(&self, plan: &Plan) -> Result<bool> {
        let (codec, sent) = (self.0.codec.as_ref(), with_tasks(plan, "")?.0);
        let bytes = physical_plan_to_bytes_with_extension_codec(sent.clone(), codec)?;
        let arrived = physical_plan_from_bytes_with_extension_codec(&bytes, &codec.standard.task_ctx(), codec)?;
        let shown = |plan: &Plan| displayable(plan.as_ref()).indent(true).to_string();
        Ok(arrived.schema() == plan.schema() && shown(&arrived) == shown(&sent))
    }
}

impl PhysicalOptimizerRule for Placement {
    fn optimize(&self, plan: Plan, _config: &ConfigOptions) -> Result<Plan> {
        let placed = plan.transform_down(|node| {
            // Shuffling rows only to fetch them would gain nothing.
            let is_whole = !node.is::<RepartitionExec>() && !node.exists(|below| Ok(!is_portable(below)))?;
            if !is_whole || !self.arrives_unchanged(&node).unwrap_or(false) {
                return Ok(Transformed::no(node));
            }
            let remote = ClusterExec { client: self.0.clone(), plan: node, results: Arc::default() };
            Ok(Transformed::new(Arc::new(remote) as Plan, true, TreeNodeRecursion::Jump))
        })?;
        if placed.data.exists(|node| Ok(is_scan(node.as_ref())))? {
            return Err(external(error!(Unsupported, "a column of this query cannot be sent to the cluster")));
        }
        Ok(placed.data)
    }

    fn name(&self) -> &str {
        "icefold_cluster"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// A job's results, which stay on the executors until this is dropped.
struct Results {
    job: Option<Job>,
    locations: Vec<PartitionLocation>,
}

impl Drop for Results {
    fn drop(&mut self) {
        if let (Some(job), Ok(runtime)) = (self.job.take(), tokio::runtime::Handle::try_current()) {
            job.release_in_background(&runtime);
        }
    }
}

/// Runs a plan as one job, and has the same partitions.
#[derive(Clone)]
struct ClusterExec {
    client: Client,
    plan: Plan,
    results: Arc<OnceCell<icefold_base::Result<Results>>>,
}

impl ClusterExec {
    async fn run(&self, config: &SessionConfig) -> icefold_base::Result<Results> {
        let internal = |cause| error!(Internal, "{cause}");
        let scans = with_tasks(&self.plan, "").map_err(internal)?.1;
        let sources = scans.iter().map(|scan| scan_source(scan.as_ref())).collect::<Result<_, _>>()?;
        let mut results = Results { job: None, locations: Vec::new() };
        let job = results.job.insert(Job::new(&self.client, sources));
        let plan = with_tasks(&self.plan, job.key()).map_err(internal)?.0;
        job.open().await?;
        let mut runs = 0;
        loop {
            runs += 1;
            match job.run(&plan, config).await? {
                Ok(locations) => {
                    job.remove_state().await;
                    results.locations = locations;
                    return Ok(results);
                }
                Err(failure) if runs == MAX_RUNS => return Err(failure),
                Err(_) => {}
            }
        }
    }
}

impl ExecutionPlan for ClusterExec {
    fn name(&self) -> &str {
        "ClusterExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.plan.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _children: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        self.plan.partition_statistics(partition)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let this = self.clone();
        let open = async move {
            let results = this.results.get_or_init(|| this.run(context.session_config())).await;
            let location = results.as_ref().map_err(Clone::clone)?.locations[partition].clone();
            // The results must outlast the stream, which may outlast the plan.
            Ok(fetch(this.client.link.clone(), location).await?.map(move |batch| (batch, &this).0))
        };
        let batches = stream::once(open).map_err(external).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    /// Those of the scans, which their tasks report.
    fn metrics(&self) -> Option<MetricsSet> {
        let mut all = MetricsSet::new();
        for own in with_tasks(&self.plan, "").ok()?.1.iter().filter_map(|scan| scan.metrics()) {
            own.iter().for_each(|metric| all.push(metric.clone()));
        }
        Some(all)
    }
}

impl DisplayAs for ClusterExec {
    fn fmt_as(&self, _format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ClusterExec: scheduler={}", self.client.link.address)?;
        displayable(self.plan.as_ref()).indent(false).to_string().lines().try_for_each(|line| write!(f, "\n  | {line}"))
    }
}

impl fmt::Debug for ClusterExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
