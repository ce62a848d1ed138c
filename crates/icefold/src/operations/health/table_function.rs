//! `table_health('db')`: a row for each problem of each table, and one for each table that has none.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::execution::SessionState;
use icefold_base::resources::{Resources, run_all};
use icefold_base::{ErrorKind, bail, error};
use icefold_sql::ast::{AllTables, Name};

use super::{Assessment, Due, Figures, Listed, all_tables, assess, past_retention};
use crate::session::error::Result;
use crate::session::resources;
use crate::tables::catalog::{Resolved, Resolver};
use crate::tables::exec::computed_table;

/// Enough to hide a remote catalog's delay. Each holds the list of one table's files in memory.
const TABLES_AT_ONCE: usize = 8;

#[derive(Debug)]
pub(crate) struct TableHealth;

/// A table's name, and what the rules say of it or why they cannot.
type Judged = (String, Result<Assessment, String>);

impl TableHealth {
    pub(crate) const NAME: &str = "table_health";

    fn bind(arguments: &TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let texts: Option<Vec<&str>> = arguments.exprs().iter().map(|own| own.as_literal()?.try_as_str()?).collect();
        let name = match texts.as_deref() {
            Some([]) => None,
            Some([name]) => Some(
                icefold_sql::parse_name(name)
                    .map_err(|cause| error!(Invalid, "the argument of {} is wrong: {}", Self::NAME, cause.message))?,
            ),
            _ => bail!(Invalid, "write {0}('db.t'), {0}('db') or {0}(), with single quotes", Self::NAME),
        };
        Ok(computed_table(batch(&[])?.schema(), move |state| rows(state, name.clone())))
    }
}

impl TableFunctionImpl for TableHealth {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> datafusion::error::Result<Arc<dyn TableProvider>> {
        Ok(Self::bind(&arguments)?)
    }
}

/// Without a name, those of the current catalog. A name of both a table and a namespace stands for both.
async fn tables(state: &SessionState, name: Option<Name>) -> Result<Vec<Listed>> {
    let resolver = Resolver::new(state);
    let Some(within) = name else {
        let Some((catalog, _)) = resolver.namespace(&[], false) else {
            bail!(NotFound, "no Iceberg catalog is attached")
        };
        return all_tables(state, &AllTables { within: Name(vec![catalog.name]), is_catalog: true, like: None }).await;
    };
    let table = resolver.table(&within).await;
    let mut listed =
        match (all_tables(state, &AllTables { within: within.clone(), is_catalog: false, like: None }).await, &table) {
            (Ok(listed), _) => listed,
            (Err(_), Ok(Resolved::Iceberg(..))) => Vec::new(),
            // What is wrong with the name as a table's says more.
            (Err(failure), Ok(Resolved::Missing(..)))
                if within.0.len() == 1 || failure.kind() != Some(ErrorKind::NotFound) =>
            {
                return Err(failure);
            }
            (Err(failure), _) => return Err(resolver.iceberg_table(&within).await.err().unwrap_or(failure)),
        };
    if let Ok(Resolved::Iceberg(catalog, table)) = table {
        let own = Listed { catalog, id: table.name().clone() };
        listed.retain(|other| other.name() != own.name());
        listed.push(own);
    }
    Ok(listed)
}

async fn judge(listed: &Listed, resources: &Resources) -> Result<Option<Assessment>> {
    let Some(table) = listed.load().await? else { return Ok(None) };
    let mut assessment = assess(&table, None, resources).await?;
    assessment.due.extend(past_retention(&table)?);
    // Kept for thousands of tables, these would add up.
    assessment.due.iter_mut().for_each(|due| due.partitions = Arc::default());
    Ok(Some(assessment))
}

async fn rows(state: SessionState, name: Option<Name>) -> Result<RecordBatch> {
    let resources = resources(&state.task_ctx());
    let each = tables(&state, name).await?.into_iter().map(|listed| {
        let resources = resources.clone();
        async move {
            let outcome = judge(&listed, &resources).await.map_err(|failure| failure.message());
            Ok(outcome.transpose().map(|outcome| (listed.name().to_string(), outcome)))
        }
    });
    let judged: Vec<Option<Judged>> = run_all(each.collect(), TABLES_AT_ONCE).await?;
    let mut judged = Vec::from_iter(judged.into_iter().flatten());
    // As the console lists them: failing tables first, and then by rising health.
    judged.sort_by_cached_key(|(name, outcome)| (outcome.as_ref().ok().map(|found| found.health), name.clone()));
    batch(&judged)
}

fn batch(judged: &[Judged]) -> Result<RecordBatch> {
    struct Row<'a> {
        table: &'a str,
        outcome: Result<&'a Assessment, &'a String>,
        due: Option<&'a Due>,
    }
    let mut rows = Vec::new();
    for (table, outcome) in judged {
        let (outcome, all) = (outcome.as_ref(), outcome.as_ref().map_or(&[][..], |found| &found.due));
        rows.extend(all.iter().map(Some).chain(all.is_empty().then_some(None)).map(|due| Row { table, outcome, due }));
    }
    let texts = |of: fn(&Row) -> Option<String>| Arc::new(StringArray::from_iter(rows.iter().map(of))) as ArrayRef;
    let counts = |of: &dyn Fn(&Row) -> Option<u64>| {
        Arc::new(Int64Array::from_iter(rows.iter().map(|row| of(row).map(|count| count as i64)))) as ArrayRef
    };
    let figure = |of: fn(&Figures) -> u64| counts(&|row| row.outcome.ok().map(|found| of(&found.figures)));
    let columns = [
        ("table_name", texts(|row| Some(row.table.into()))),
        ("health", counts(&|row| row.outcome.ok().map(|found| found.health.into()))),
        (
            "problem",
            texts(|row| row.due.map(|due| due.work.name()).or(row.outcome.err().map(|_| "error")).map(Into::into)),
        ),
        ("reason", texts(|row| row.due.map(|due| &due.reason).or(row.outcome.err()).cloned())),
        ("wasted_bytes_per_query", counts(&|row| row.due.map(|due| due.wasted_bytes))),
        ("bytes_to_rewrite", counts(&|row| row.due.map(|due| due.bytes))),
        ("statement", texts(|row| row.due.map(|due| due.statement(row.table)))),
        ("data_files", figure(|own| own.data_files)),
        ("delete_files", figure(|own| own.delete_files)),
        ("bytes", figure(|own| own.bytes)),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))?)
}
