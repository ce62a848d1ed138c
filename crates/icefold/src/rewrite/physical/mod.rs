//! The physical plan of an OPTIMIZE: an operator for each step of the logical one.

mod commit;
mod operator;
mod project;
mod repartition;
mod scan;
mod sort;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};

use self::operator::{OperatorExec, Plan};
use super::logical::{Node, Step};
use super::recipe::Recipe;
use crate::session::Extension;
use crate::tables::exec::ScanExec;

#[derive(Debug)]
pub(super) struct Planner;

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, state: &SessionState) -> Result<Plan> {
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Self)]).create_physical_plan(plan, state).await
    }
}

#[async_trait]
impl ExtensionPlanner for Planner {
    async fn plan_extension(
        &self,
        _planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _logical_inputs: &[&LogicalPlan],
        inputs: &[Plan],
        state: &SessionState,
    ) -> Result<Option<Plan>> {
        let (Some(own), [input]) = (node.as_any().downcast_ref::<Node>(), inputs) else { return Ok(None) };
        let (input, schema, metrics) =
            (by_group(input.clone(), &own.recipe)?, node.schema().inner(), own.recipe.metrics.clone());
        let mut details = own.details();
        Ok(Some(match &own.step {
            Step::Commit(job) => OperatorExec::above(input, commit::Commit(job.clone()), details, schema),
            Step::WriteFiles => {
                if let Some(cluster) = Extension::in_config(state.config()).cluster() {
                    details += &format!(", scheduler={}", cluster.scheduler());
                }
                OperatorExec::above(input, write::WriteFiles(metrics), details, schema)
            }
            Step::BucketSort(_) => OperatorExec::above(input, sort::BucketSort(metrics), details, schema),
            Step::Repartition(_) => OperatorExec::above(input, repartition::RangeRepartition(metrics), details, schema),
        }))
    }
}

/// Has the scan and the projections that DataFusion planned take their files and samples from each group.
fn by_group(plan: Plan, recipe: &Recipe) -> Result<Plan> {
    let (counters, mut stages) = (&recipe.metrics.tasks, recipe.metrics.tasks.projections.iter());
    let replaced = plan.transform_up(|node| {
        Ok(if let Some(own) = node.downcast_ref::<ScanExec>() {
            let operator = scan::Scan { all_groups: own.clone(), metrics: counters.scan.clone() };
            Transformed::yes(OperatorExec::in_place_of(&node, operator))
        } else if let Some(own) = node.downcast_ref::<ProjectionExec>() {
            let operator = project::Project::new(own, stages.next().cloned().unwrap_or_default());
            Transformed::yes(OperatorExec::in_place_of(&node, operator))
        } else {
            Transformed::no(node)
        })
    });
    Ok(replaced?.data)
}

/// The part of `plan` that gives rows with their keys, which is what an executor runs before a shuffle.
pub(super) fn below_repartition(mut plan: &Plan) -> Option<&Plan> {
    while plan.name() != repartition::NAME {
        plan = plan.children().pop()?;
    }
    plan.children().pop()
}
