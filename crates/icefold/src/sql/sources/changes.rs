//! `table_changes('t', from [, to])`.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use icefold_base::bail;
use icefold_data::changelog::{self, Changed};
use icefold_data::read::Reader;
use icefold_table::schema::{Form, Strings};

use crate::expressions::arguments::Arguments;
use crate::session::error::{Failure, Result};
use crate::session::{Extension, resources};
use crate::tables::catalog::Resolver;

pub(super) async fn open(state: &SessionState, arguments: &Arguments<'_>) -> Result<Arc<dyn TableProvider>> {
    let name = arguments.required("table", |arguments, name| arguments.sql(name, icefold_sql::parse_name))?;
    let (from, to) = (arguments.number("from_snapshot_id")?, arguments.number("to_snapshot_id")?);
    let table = Resolver::new(state).iceberg_table(&name).await?;
    icefold_data::changelog::snapshots_between(&table, from, to)?;
    let (form, resources) = (
        Form { strings: Strings::Views, zone: Extension::in_config(state.config()).zone() },
        resources(&state.task_ctx()),
    );
    let added =
        [Field::new("_change_type", DataType::Utf8, false), Field::new("_commit_snapshot_id", DataType::Int64, false)];
    if let Some(taken) = table.fields().iter().find(|field| added.iter().any(|own| *own.name() == field.name)) {
        bail!(Unsupported, "table {name} has a column {}, a name that its changes need; rename it", taken.name);
    }
    let own = form.schema(table.fields())?;
    let schema = Arc::new(Schema::new(Vec::from_iter(own.fields().iter().cloned().chain(added.map(Arc::new)))));

    let typed = schema.clone();
    let rows = move || {
        let (table, form, resources, schema) = (table.clone(), form.clone(), resources.clone(), typed.clone());
        // A view may be read long after it was made.
        let changes = async move {
            let latest = table.refresh().await?;
            let reader = Reader::new(&latest, table.fields().to_vec(), form)?;
            Ok::<_, icefold_base::Error>(changelog::changes(
                &latest,
                changelog::snapshots_between(&latest, from, to)?,
                reader,
                resources,
            ))
        };
        let label = move |changed: icefold_base::Result<Changed>| {
            let Changed { snapshot_id, is_delete, rows } = changed?;
            let kind = std::iter::repeat_n(if is_delete { "DELETE" } else { "INSERT" }, rows.num_rows());
            let added: [ArrayRef; 2] = [
                Arc::new(StringArray::from_iter_values(kind)),
                Arc::new(Int64Array::from_value(snapshot_id, rows.num_rows())),
            ];
            Ok::<_, Failure>(RecordBatch::try_new(schema.clone(), [rows.columns(), &added].concat())?)
        };
        stream::once(changes).try_flatten().map(label).boxed()
    };
    // Changes have no column to sort by. With fewer partitions than threads, a plan would deal them out and mix them.
    let part = |rows: MakeRows| Arc::new(Part { schema: schema.clone(), rows }) as Arc<dyn PartitionStream>;
    let mut parts = vec![part(Box::new(rows))];
    parts.resize(state.config().target_partitions().max(1), part(Box::new(|| stream::empty().boxed())));
    Ok(Arc::new(StreamingTable::try_new(schema, parts)?))
}

type MakeRows = Box<dyn Fn() -> BoxStream<'static, Result<RecordBatch>> + Send + Sync>;

struct Part {
    schema: SchemaRef,
    rows: MakeRows,
}

impl PartitionStream for Part {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), (self.rows)().err_into()))
    }
}

impl fmt::Debug for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Changes")
    }
}
