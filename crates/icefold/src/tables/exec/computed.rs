//! A table whose rows are worked out from the session each time it is scanned.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::internal_err;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;

use crate::session::error::Result;

struct Computed {
    schema: SchemaRef,
    rows: Box<dyn Fn(SessionState) -> BoxFuture<'static, Result<RecordBatch>> + Send + Sync>,
}

/// The table of a function that gives these `rows`.
pub(crate) fn computed_table<F: Future<Output = Result<RecordBatch>> + Send + 'static>(
    schema: SchemaRef,
    rows: impl Fn(SessionState) -> F + Send + Sync + 'static,
) -> Arc<dyn TableProvider> {
    Arc::new(Computed { schema, rows: Box::new(move |state| Box::pin(rows(state))) })
}

#[async_trait]
impl TableProvider for Computed {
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
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let Some(state) = session.as_any().downcast_ref::<SessionState>() else {
            return internal_err!("the session is not DataFusion's");
        };
        let rows = (self.rows)(state.clone()).await?;
        MemTable::try_new(self.schema(), vec![vec![rows]])?.scan(session, projection, &[], limit).await
    }
}

impl fmt::Debug for Computed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Computed")
    }
}
