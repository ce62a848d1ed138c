//! Rows that are made only when a plan is executed.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::DataFrame;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use crate::session::error::Result;

type Batches = BoxStream<'static, Result<RecordBatch>>;

struct Lazy {
    schema: SchemaRef,
    make: Box<dyn Fn() -> Batches + Send + Sync>,
}

/// A table whose every scan calls `make`.
pub(crate) fn lazy_table(
    schema: SchemaRef,
    make: impl Fn() -> Batches + Send + Sync + 'static,
) -> Result<StreamingTable> {
    Ok(StreamingTable::try_new(schema.clone(), vec![Arc::new(Lazy { schema, make: Box::new(make) })])?)
}

/// The result of a statement that does its `work` when the frame is executed.
pub(crate) fn deferred<F: Future<Output = Result<RecordBatch>> + Send + 'static>(
    state: &SessionState,
    label: &str,
    schema: SchemaRef,
    work: impl Fn() -> F + Send + Sync + 'static,
) -> Result<DataFrame> {
    streamed(state, label, schema, move || stream::once(work()).boxed())
}

/// The same, for work that gives its rows as it goes.
pub(crate) fn streamed(
    state: &SessionState,
    label: &str,
    schema: SchemaRef,
    work: impl Fn() -> Batches + Send + Sync + 'static,
) -> Result<DataFrame> {
    let source = provider_as_source(Arc::new(lazy_table(schema, work)?));
    Ok(DataFrame::new(state.clone(), LogicalPlanBuilder::scan(TableReference::bare(label), source, None)?.build()?))
}

impl PartitionStream for Lazy {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), (self.make)().err_into()))
    }
}

impl fmt::Debug for Lazy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Lazy")
    }
}
