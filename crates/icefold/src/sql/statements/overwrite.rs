//! An `INSERT OVERWRITE` that reads its own table starts again if another writer gets in its way, as `DELETE` does.

use std::any::Any;
use std::sync::Arc;

use arrow::compute::concat_batches;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{DmlStatement, LogicalPlan, TableSource, WriteOp};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use icefold_base::ErrorKind;
use icefold_commit::MAX_REPLANS;

use super::{Handled, Scope, planning};
use crate::session::beside;
use crate::session::error::Failure;
use crate::tables::catalog::IcebergProvider;
use crate::tables::exec::deferred;

fn iceberg_table(source: &Arc<dyn TableSource>) -> Option<IcebergProvider> {
    (source_as_provider(source).ok()?.as_ref() as &dyn Any).downcast_ref().cloned()
}

/// Runs `plan`, which is that of `statement`. `None` for any other kind, and if parameters are yet to be given.
pub(super) fn with_restarts(scope: &Scope<'_>, statement: Statement, plan: &LogicalPlan) -> Handled {
    let LogicalPlan::Dml(DmlStatement { op: WriteOp::Insert(InsertOp::Overwrite), target, input, .. }) = plan else {
        return Ok(None);
    };
    let Some(target) = iceberg_table(target) else { return Ok(None) };
    let search = input.apply_with_subqueries(|node| {
        let read = if let LogicalPlan::TableScan(scan) = node { iceberg_table(&scan.source) } else { None };
        let is_own = read.is_some_and(|read| target.is_same_table(read.table()));
        Ok(if is_own { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    if search != TreeNodeRecursion::Stop || !plan.get_parameter_names()?.is_empty() {
        return Ok(None);
    }
    let (label, schema) = (format!("INSERT OVERWRITE {}", target.table().name()), plan.schema().inner().clone());
    let (state, may_read_files, choice) = (scope.ctx.state(), scope.may_read_files, scope.choice);
    let (ctx, first) = (SessionContext::new_with_state(state.clone()), plan.clone());
    let run = move || {
        let (ctx, statement, mut plan) = (ctx.clone(), statement.clone(), first.clone());
        async move {
            let mut restarts = 0;
            loop {
                let scope = Scope { ctx: &ctx, state: beside::state(&ctx), may_read_files, choice };
                match DataFrame::new(scope.adapted(), plan.clone()).collect().await.map_err(Failure::from) {
                    Err(failure) if failure.kind() == Some(ErrorKind::Conflict) && restarts < MAX_REPLANS => {
                        restarts += 1
                    }
                    outcome => return Ok(concat_batches(plan.schema().inner(), &outcome?)?),
                }
                // The columns may have changed too.
                plan = planning::plan(&scope, statement.clone()).await?.plan;
            }
        }
    };
    deferred(&state, &label, schema, run).map(Some)
}
