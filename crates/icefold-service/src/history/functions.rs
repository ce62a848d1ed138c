//! The history in SQL: `icefold_runs()`, `icefold_queries()` and `suggest_cluster_keys('t')`.

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{MemTable, Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::plan_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use icefold_sql::ast::Name;
use serde_json::json;

use super::{History, KEPT, Query, Record, Run, Suggestion, suggest, to_batch};
use crate::log::sql_name;

/// Adds the table functions that read the history in `file`, which is not touched until one is called.
pub fn register_history_functions(ctx: &SessionContext, file: &Path) {
    let history = Arc::new(History::new(file));
    for kind in [Kind::Runs, Kind::Queries, Kind::Keys] {
        ctx.register_udtf(kind.name(), Arc::new(Function { kind, history: history.clone() }));
    }
}

#[derive(Debug, Clone, Copy)]
enum Kind {
    Runs,
    Queries,
    Keys,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Runs => "icefold_runs",
            Self::Queries => "icefold_queries",
            Self::Keys => "suggest_cluster_keys",
        }
    }
}

#[derive(Debug, Clone)]
struct Function {
    kind: Kind,
    history: Arc<History>,
}

#[derive(Debug)]
struct Call {
    function: Function,
    table: Option<Name>,
    schema: SchemaRef,
}

fn external(cause: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(cause))
}

impl TableFunctionImpl for Function {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let texts: Option<Vec<&str>> =
            arguments.exprs().iter().map(|given| given.as_literal()?.try_as_str()?).collect();
        let (columns, table) = match (self.kind, texts.as_deref()) {
            (Kind::Runs, Some([])) => (Run::columns(), None),
            (Kind::Queries, Some([])) => (Query::columns(), None),
            (Kind::Keys, Some([table])) => {
                (Suggestion::columns(), Some(icefold_sql::parse_name(table).map_err(external)?))
            }
            (Kind::Keys, _) => return plan_err!("write suggest_cluster_keys('db.t'), with single quotes"),
            (kind, _) => return plan_err!("{}() takes no arguments", kind.name()),
        };
        let schema = to_batch(columns, &[(); 0]).map_err(external)?.schema();
        Ok(Arc::new(Call { function: self.clone(), table, schema }))
    }
}

impl Call {
    async fn rows(&self, session: &dyn Session, limit: usize) -> Result<icefold_base::Result<RecordBatch>> {
        let history = &self.function.history;
        Ok(match (self.function.kind, &self.table, session.as_any().downcast_ref::<SessionState>()) {
            (Kind::Runs, ..) => history.runs(None, limit).await.and_then(|runs| to_batch(Run::columns(), &runs)),
            (Kind::Queries, ..) => history.queries(limit).await.and_then(|all| to_batch(Query::columns(), &all)),
            (Kind::Keys, Some(name), Some(state)) => {
                let ctx = SessionContext::new_with_state(state.clone());
                let ((catalog, table), resources) =
                    (icefold::hosting::table(&ctx, name).await?, icefold::hosting::resources(&ctx));
                let row = |suggestion: Suggestion| {
                    let mut row = json!(suggestion);
                    row["keys"] = suggestion.keys.join(", ").into();
                    row
                };
                let found = suggest(history, &table, &sql_name(&catalog, table.name()), &resources).await;
                found.and_then(|found| to_batch(Suggestion::columns(), &Vec::from_iter(found.map(row))))
            }
            _ => return plan_err!("the session is not DataFusion's"),
        })
    }
}

#[async_trait]
impl TableProvider for Call {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let rows = self.rows(session, limit.unwrap_or(usize::MAX).min(KEPT as usize)).await?.map_err(external)?;
        MemTable::try_new(self.schema(), vec![vec![rows]])?.scan(session, projection, &[], limit).await
    }
}
