//! Puts kernels where DataFusion's own operators would give a wrong value. Every type and name stays as it is.

mod aggregates;
mod expressions;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use expressions::Rewriter;

use crate::kernels::floats::comparable;
use crate::relations::with_columns;

/// It runs after DataFusion has made the types of all operands agree.
#[derive(Debug)]
pub(crate) struct Exactness {
    pub(crate) zone: Arc<str>,
    pub(crate) started: DateTime<Utc>,
    pub(crate) batch_limit: usize,
}

/// Changes each expression of `node`, or each key of a grouping set, and keeps its name.
pub(crate) fn map_named(
    node: LogicalPlan,
    mut change: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&node);
    let mut named = |expr: Expr| {
        let name = names.save(&expr);
        Ok(change(expr)?.update_data(|expr| name.restore(expr)))
    };
    node.map_expressions(
        |expr| if matches!(expr, Expr::GroupingSet(_)) { expr.map_children(&mut named) } else { named(expr) },
    )
}

/// What the expressions of `node` can refer to.
pub(crate) fn visible_columns(node: &LogicalPlan) -> Result<Arc<DFSchema>> {
    Ok(Arc::new(match node {
        LogicalPlan::TableScan(scan) => {
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?
        }
        _ => merge_schema(&node.inputs()),
    }))
}

fn make_comparable(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let kind = expr.get_type(schema)?;
    *expr = comparable(std::mem::take(expr), &kind)?;
    Ok(())
}

impl Exactness {
    pub(crate) fn expression(&self, expr: Expr, schema: &Arc<DFSchema>, options: &Arc<ConfigOptions>) -> Result<Expr> {
        Rewriter::new(&self.zone, self.started, self.batch_limit, schema, options).rewrite(expr)
    }

    fn node(&self, node: LogicalPlan, options: &Arc<ConfigOptions>) -> Result<LogicalPlan> {
        let schema = visible_columns(&node)?;
        let rewriter = Rewriter::new(&self.zone, self.started, self.batch_limit, &schema, options);
        let is_grouping = matches!(node, LogicalPlan::Aggregate(_));
        let node = map_named(node, |expr| {
            let mut expr = rewriter.rewrite(expr)?;
            if is_grouping && !matches!(expr, Expr::AggregateFunction(_)) {
                make_comparable(&mut expr, &schema)?;
            }
            Ok(Transformed::yes(expr))
        });
        match node?.data.recompute_schema()? {
            LogicalPlan::Sort(mut sort) => {
                sort.expr.iter_mut().try_for_each(|key| make_comparable(&mut key.expr, &schema))?;
                Ok(LogicalPlan::Sort(sort))
            }
            LogicalPlan::Join(mut join) => {
                for (left, right) in &mut join.on {
                    make_comparable(left, join.left.schema())?;
                    make_comparable(right, join.right.schema())?;
                }
                Ok(LogicalPlan::Join(join))
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let input = with_columns(Arc::unwrap_or_clone(input), |_, own, _| comparable(own.expr, &own.kind))?;
                Ok(LogicalPlan::Distinct(Distinct::All(input.into())))
            }
            node @ (LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) => aggregates::exact(node, &schema),
            other => Ok(other),
        }
    }
}

impl AnalyzerRule for Exactness {
    fn name(&self) -> &str {
        "icefold_exactness"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let options = Arc::new(options.clone());
        Ok(plan.transform_up_with_subqueries(|node| self.node(node, &options).map(Transformed::yes))?.data)
    }
}
