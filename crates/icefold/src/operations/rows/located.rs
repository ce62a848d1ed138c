//! One version of the target, with columns that say where each row is.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Column, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use iceberg::spec::{NestedField, PrimitiveType};
use icefold_base::bail;
use icefold_data::deletes;
use icefold_data::read::FileNumbers;
use icefold_table::Table;
use icefold_table::predicate::Predicate;
use icefold_table::scan::ScanTask;
use icefold_table::schema::ROW_ID;
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use super::statement::Target;
use crate::rewrite::Found;
use crate::session::error::Result;
use crate::session::resources;
use crate::tables::catalog::{IcebergProvider, Narrowing};
use crate::tables::exec::ScanExec;

/// Positions, by the number of their file.
pub(super) type Positions = HashMap<u32, RoaringBitmap>;

/// Clones share the record of what has been scanned.
#[derive(Debug, Clone)]
pub(super) struct Located {
    pub(super) provider: IcebergProvider,
    pub(super) table: Table,
    pub(super) branch: String,
    pub(super) qualifier: TableReference,
    /// Those of a row's file and position, which no column of the table has.
    names: [String; 2],
    /// That of its `_row_id`, if that is read.
    row_id: Option<String>,
    schema: SchemaRef,
    narrowing: Narrowing,
    /// Rows that are left out, as deleted ones are.
    hidden: Arc<Positions>,
    numbers: Arc<FileNumbers>,
    scanned: Arc<Mutex<Scanned>>,
}

#[derive(Debug, Default)]
struct Scanned {
    tasks: HashMap<Arc<str>, Arc<ScanTask>>,
    /// What each scan chose its files by.
    predicates: Vec<Predicate>,
}

impl Located {
    /// `branch` of this version of the table, and no later one.
    pub(super) fn new(target: &Target, table: &Table, branch: &str, has_row_ids: bool) -> Result<Self> {
        let (mut provider, mut prefix) = (target.provider.on_branch(branch), "$".to_owned());
        while provider.fields().iter().any(|field| field.name.starts_with(&prefix)) {
            prefix.push('$');
        }
        let (names, row_id) =
            (["file", "pos"].map(|name| format!("{prefix}{name}")), has_row_ids.then(|| format!("{prefix}id")));
        if let Some(name) = &row_id {
            provider = provider.with_field(NestedField::optional(ROW_ID, name, PrimitiveType::Long.into()).into())?;
        }
        let (narrowing, hidden, numbers, scanned) = Default::default();
        let schema = provider.reader(table, None)?.with_locations(&names, &numbers).schema().clone();
        let (table, branch, qualifier) = (table.clone(), branch.into(), target.qualifier.clone());
        Ok(Self { provider, table, branch, qualifier, names, row_id, schema, narrowing, hidden, numbers, scanned })
    }

    pub(super) fn column(&self, name: &str) -> Expr {
        Expr::Column(Column::new(Some(self.qualifier.clone()), name))
    }

    /// The number of a row's file, and its position.
    pub(super) fn location(&self) -> [Expr; 2] {
        self.names.each_ref().map(|name| self.column(name))
    }

    pub(super) fn row_id(&self) -> Option<Expr> {
        self.row_id.as_ref().map(|name| self.column(name))
    }

    /// The rows that may be wanted by `narrowing`, and are not `hidden`.
    pub(super) fn rows(&self, narrowing: &Narrowing, hidden: Positions) -> Result<LogicalPlanBuilder> {
        let own = Self { narrowing: narrowing.clone(), hidden: Arc::new(hidden), ..self.clone() };
        Ok(LogicalPlanBuilder::scan(self.qualifier.clone(), provider_as_source(Arc::new(own)), None)?)
    }

    /// Holds for every row that any scan so far was to find. One that can find none is optimised away.
    pub(super) fn sought(&self) -> Predicate {
        Predicate::Any(self.scanned.lock().predicates.clone())
    }

    /// The files of `positions`.
    pub(super) fn found(&self, mut positions: Positions) -> Found {
        let by_path =
            self.numbers.all().into_iter().filter_map(|(path, number)| Some((path, positions.remove(&number)?)));
        let (rows, predicate) = (HashMap::from_iter(by_path), self.sought().shortened());
        let scanned = self.scanned.lock();
        let tasks = rows.keys().filter_map(|path| scanned.tasks.get(path).cloned()).collect();
        Found { rows, tasks, predicate }
    }

    async fn plan_scan(&self, state: &dyn Session, projection: &[usize], filters: &[Expr]) -> Result<ScanExec> {
        let own = self.provider.fields().len();
        let Some(places) = projection.strip_suffix(&[own, own + 1]) else {
            bail!(Internal, "a change of rows must read where they are")
        };
        let reader = self.provider.reader(&self.table, Some(places))?.with_locations(&self.names, &self.numbers);
        let scan = self.provider.plan_scan(state, &self.table, reader, filters, &[], &self.narrowing).await?;
        let (tasks, predicate) = scan.chosen();
        if HashSet::<_>::from_iter(tasks.iter().map(|task| &task.file().path)).len() < tasks.len() {
            bail!(Unsupported, "table {} lists a data file twice; remove the duplicate entry first", self.table.name());
        }
        let mut deleted = None;
        if !self.hidden.is_empty() {
            let mut rows = deletes::find(&self.table, &tasks, &predicate, &resources(&state.task_ctx())).await?;
            for (path, number) in self.numbers.all() {
                self.hidden.get(&number).inspect(|hidden| rows.add(&path, hidden));
            }
            deleted = Some(Arc::new(rows));
        }
        let mut scanned = self.scanned.lock();
        scanned.tasks.extend(tasks.into_iter().map(|task| (task.file().path.clone(), task)));
        if !scanned.predicates.contains(&predicate) {
            scanned.predicates.push(predicate);
        }
        Ok(scan.with_deleted(deleted))
    }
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
        let all = Vec::from_iter(0..self.schema.fields().len());
        Ok(Arc::new(self.plan_scan(state, projection.unwrap_or(&all), filters).await?))
    }
}
