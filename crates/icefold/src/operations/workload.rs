//! `learn_workload`, and `table_workload('t')`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::execution::SessionState;
use icefold_base::{bail, error};
use icefold_sql::ast::Name;
use icefold_table::TableVersion;
use icefold_table::workload::{Filter, Workload};
use icefold_workload::{Outcome, filter_text};

use crate::session::error::Result;
use crate::session::{Extension, resources};
use crate::tables::catalog::{Resolved, Resolver};
use crate::tables::exec::computed_table;

/// Adds the queries at `path` to the table's workload, or `replaces` that by them.
pub(crate) async fn learn(state: &SessionState, name: &Name, path: &str, replaces: bool) -> Result<Outcome> {
    let (catalog, table) = Resolver::new(state).iceberg_table_and_catalog(name).await?;
    let known = if replaces { None } else { Workload::of(&table)? };
    let (receipts, resources) = (known.unwrap_or_default().receipts, resources(&state.task_ctx()));
    let views = view_definitions(state).await?;
    let (more, outcome) =
        icefold_workload::learn(&table, &catalog.storage, path, receipts, views, resources.threads).await?;
    if outcome.learned > 0 {
        icefold_workload::store(&table, more, replaces, &resources).await?;
    }
    Ok(outcome)
}

/// The `CREATE VIEW` of each view that the session can name.
async fn view_definitions(state: &SessionState) -> Result<Vec<String>> {
    let names = Vec::from_iter(Extension::in_config(state.config()).views.lock().keys().cloned());
    let mut definitions = Vec::new();
    for name in names {
        let Resolved::Other(exact) = Resolver::new(state).table(&Name(vec![name.clone()])).await? else { continue };
        let reference = exact.unwrap_or_else(|| name.into());
        let view = state.schema_for_ref(reference.clone())?.table(reference.table()).await?;
        definitions.extend(view.and_then(|view| view.get_table_definition().map(String::from)));
    }
    Ok(definitions)
}

/// A row for each filter, the most used first.
#[derive(Debug)]
pub(crate) struct TableWorkload;

impl TableWorkload {
    pub(crate) const NAME: &str = "table_workload";

    fn bind(arguments: &TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let texts: Option<Vec<&str>> = arguments.exprs().iter().map(|own| own.as_literal()?.try_as_str()?).collect();
        let Some(&[name]) = texts.as_deref() else {
            bail!(Invalid, "write {}('db.t'), with single quotes", Self::NAME)
        };
        let name = icefold_sql::parse_name(name)
            .map_err(|cause| error!(Invalid, "the argument of {} is wrong: {}", Self::NAME, cause.message))?;
        let rows = move |state: SessionState| {
            let name = name.clone();
            async move {
                let table = Resolver::new(&state).iceberg_table(&name).await?;
                let workload = Workload::of(&table)?.unwrap_or_default();
                batch(workload.filters.iter().map(|(filter, weight)| describe(filter, weight, &table)).collect())
            }
        };
        Ok(computed_table(batch(Vec::new())?.schema(), rows))
    }
}

impl TableFunctionImpl for TableWorkload {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> datafusion::error::Result<Arc<dyn TableProvider>> {
        Ok(Self::bind(&arguments)?)
    }
}

struct Row {
    filter: String,
    columns: String,
    queries: f64,
}

fn describe(filter: &Filter, queries: f64, table: &TableVersion) -> Row {
    let ids = std::collections::BTreeSet::from_iter(filter.clauses().map(|clause| clause.0));
    let columns = Vec::from_iter(ids.into_iter().filter_map(|id| table.schema().name_by_field_id(id))).join(", ");
    Row { filter: filter_text(filter, table), columns, queries }
}

fn batch(mut rows: Vec<Row>) -> Result<RecordBatch> {
    rows.sort_by(|a, b| b.queries.total_cmp(&a.queries));
    let texts = |of: fn(&Row) -> &str| Arc::new(StringArray::from_iter_values(rows.iter().map(of))) as ArrayRef;
    let weights = |per: f64, unit: f64| {
        Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| (row.queries / per * unit).round() / unit)))
            as ArrayRef
    };
    Ok(RecordBatch::try_from_iter([
        ("filter", texts(|row| &row.filter)),
        ("columns", texts(|row| &row.columns)),
        ("queries", weights(1.0, 1e3)),
        ("share", weights(rows.iter().map(|row| row.queries).sum(), 1e6)),
    ])?)
}
