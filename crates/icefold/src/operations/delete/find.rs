//! Finds the files and positions of the rows that a DELETE's condition holds for.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{SchemaRef, UInt32Type};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{TableReference, internal_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableType, ident};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use icefold_base::bail;
use icefold_table::Table;
use icefold_table::predicate::Predicate;
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use crate::rewrite::Found;
use crate::session::error::Result;
use crate::tables::catalog::IcebergProvider;
use crate::tables::exec::ScanExec;

/// A DELETE's table and condition.
pub(crate) struct Query {
    pub(super) table: Table,
    pub(super) branch: String,
    provider: IcebergProvider,
    /// What the condition calls the table.
    qualifier: TableReference,
    condition: Option<Expr>,
}

impl Query {
    /// Takes apart the plan of `SELECT 1 FROM t WHERE ...`.
    pub(crate) fn of(mut plan: &LogicalPlan) -> Result<Self> {
        let (mut condition, mut alias) = (None, None);
        loop {
            plan = match plan {
                LogicalPlan::Projection(projection) if condition.is_none() && alias.is_none() => &projection.input,
                LogicalPlan::Filter(filter) if condition.is_none() && alias.is_none() => {
                    condition = Some(filter.predicate.clone());
                    &filter.input
                }
                LogicalPlan::SubqueryAlias(aliased) if alias.is_none() => {
                    alias = Some(aliased.alias.clone());
                    &aliased.input
                }
                LogicalPlan::TableScan(scan) => {
                    let source = source_as_provider(&scan.source)?;
                    let Some(provider) = (source.as_ref() as &dyn Any).downcast_ref::<IcebergProvider>() else { break };
                    return Ok(Self {
                        table: provider.table().clone(),
                        branch: provider.branch()?.into(),
                        provider: provider.clone(),
                        qualifier: alias.unwrap_or_else(|| scan.table_name.clone()),
                        condition,
                    });
                }
                _ => break,
            }
        }
        bail!(Invalid, "rows can be deleted only from a table or one of its branches")
    }

    pub(super) fn takes_every_row(&self) -> bool {
        self.condition.is_none()
    }

    /// Reads this version of the table, and no later one.
    pub(super) async fn run(&self, state: &SessionState, table: &Table) -> Result<Found> {
        let mut prefix = "_".to_owned();
        while self.provider.fields().iter().any(|field| field.name.starts_with(&prefix)) {
            prefix.push('_');
        }
        let names = ["file", "pos"].map(|name| format!("{prefix}{name}"));
        let schema = self.provider.reader(table, None)?.with_locations([&names[0], &names[1]]).schema().clone();
        let (provider, table) = (self.provider.clone(), table.clone());
        let located = Arc::new(Located { provider, table, names: names.clone(), schema, scan: Mutex::default() });
        let mut plan = LogicalPlanBuilder::scan(self.qualifier.clone(), provider_as_source(located.clone()), None)?;
        if let Some(condition) = &self.condition {
            plan = plan.filter(condition.clone())?;
        }
        let mut state = state.clone();
        state.mark_start_execution();
        let mut batches = DataFrame::new(state, plan.project(names.map(ident))?.build()?).execute_stream().await?;

        let mut rows: HashMap<Arc<str>, RoaringBitmap> = HashMap::new();
        while let Some(batch) = batches.try_next().await? {
            let (paths, positions) = (batch.column(0).as_string_view(), batch.column(1).as_primitive::<UInt32Type>());
            let mut start = 0;
            while start < batch.num_rows() {
                let path = paths.value(start);
                let end = (start..batch.num_rows()).find(|&row| paths.value(row) != path).unwrap_or(batch.num_rows());
                rows.entry(path.into()).or_default().extend(&positions.values()[start..end]);
                start = end;
            }
        }
        // A condition that never holds is optimised away, along with the scan.
        let (mut tasks, predicate) =
            located.scan.lock().take().map_or((Vec::new(), Predicate::NEVER), |scan| scan.chosen());
        tasks.retain(|task| rows.contains_key(&task.file().path));
        if tasks.len() != rows.len() {
            bail!(
                Unsupported,
                "table {} lists a data file twice; remove the duplicate entry first",
                located.table.name()
            );
        }
        Ok(Found { rows, tasks, predicate })
    }
}

/// One version of a table, with two more columns that say where each row is.
#[derive(Debug)]
struct Located {
    provider: IcebergProvider,
    table: Table,
    names: [String; 2],
    schema: SchemaRef,
    scan: Mutex<Option<ScanExec>>,
}

#[async_trait]
impl TableProvider for Located {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        self.provider.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let (own, all) = (self.provider.fields().len(), Vec::from_iter(0..self.schema.fields().len()));
        let Some(places) = projection.unwrap_or(&all).strip_suffix(&[own, own + 1]) else {
            return internal_err!("a delete must read where its rows are");
        };
        let reader = self.provider.reader(&self.table, Some(places))?.with_locations([&self.names[0], &self.names[1]]);
        let scan = self.provider.plan_scan(state, &self.table, reader, filters, &[]).await?;
        Ok(Arc::new(self.scan.lock().insert(scan).clone()))
    }
}
