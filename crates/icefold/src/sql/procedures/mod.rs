//! `CALL`, `VACUUM`, `REORG` and `ANALYZE`, with the arguments and result columns of Spark's procedures.
//!
//! Arguments are checked when the statement is planned, and the work is done when it is executed.

mod all_tables;
mod cleanup;
mod history;
mod ingest;
mod rewrites;
mod statistics;
mod workload;

use std::sync::Arc;

pub(crate) use all_tables::{optimize_all, vacuum_all};
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
pub(crate) use cleanup::vacuum;
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
use futures::future::BoxFuture;
use icefold_base::{bail, error, names};
use icefold_sql::ast::{Call, Name};
pub(crate) use rewrites::reorg;
pub(crate) use statistics::analyze;

use crate::expressions::arguments::Arguments;
use crate::session::error::Result;
use crate::tables::catalog::{DEFAULT_NAMESPACE, Resolver};
use crate::tables::exec::deferred;

/// What a call does with its session and table, giving the columns of its result.
type Work = Box<dyn Fn(SessionState, Name) -> BoxFuture<'static, Result<Vec<ArrayRef>>> + Send + Sync>;

struct Procedure {
    name: &'static str,
    /// In order, separated by commas.
    parameters: &'static str,
    columns: &'static [(&'static str, DataType)],
    bind: fn(&Arguments) -> Result<Work>,
}

fn all() -> impl Iterator<Item = &'static Procedure> + Clone {
    rewrites::PROCEDURES
        .iter()
        .chain(cleanup::PROCEDURES)
        .chain(history::PROCEDURES)
        .chain(ingest::PROCEDURES)
        .chain(statistics::PROCEDURES)
        .chain(workload::PROCEDURES)
}

/// Spark's other procedures, each with what to do instead.
const MISSING: [(&str, &str); 3] = [
    ("create_changelog_view", "query table_changes('db.t')"),
    ("rewrite_table_path", "copy the table with CREATE TABLE ... AS SELECT"),
    ("ancestors_of", "query db.t.history"),
];

/// Each procedure's name, with those of its arguments.
pub(crate) fn signatures() -> Vec<(&'static str, Vec<&'static str>)> {
    all().map(|procedure| (procedure.name, procedure.parameters.split(", ").collect())).collect()
}

/// The procedure of this name, and the catalog that the name puts it in.
fn find(full: &Name) -> Result<(Option<&str>, &'static Procedure)> {
    let (catalog, name) = match &full.0[..] {
        [system, name] if system.eq_ignore_ascii_case("system") => (None, name),
        [catalog, system, name] if system.eq_ignore_ascii_case("system") => (Some(catalog.as_str()), name),
        parts => bail!(NotFound, "there is no procedure {full}; write system.{}", parts[parts.len() - 1]),
    };
    if let Some(procedure) = all().find(|procedure| procedure.name.eq_ignore_ascii_case(name)) {
        return Ok((catalog, procedure));
    } else if let Some((_, instead)) = MISSING.iter().find(|missing| missing.0.eq_ignore_ascii_case(name)) {
        bail!(NotFound, "there is no procedure {name}; Spark has it, and here you can {instead}");
    }
    // Many share a word and do quite different things, so only a slip of the fingers is corrected.
    let known = all().map(|procedure| procedure.name);
    let hint = Some(names::near_miss(name, known.clone())).filter(|hint| !hint.is_empty());
    bail!(
        NotFound,
        "there is no procedure {name}{}",
        hint.unwrap_or(format!("; there are {}", Vec::from_iter(known).join(", ")))
    )
}

fn arguments<'a>(state: &'a SessionState, procedure: &'static Procedure, call: &Call) -> Result<Arguments<'a>> {
    let parameters = ingest::in_sparks_order(procedure, &call.arguments).unwrap_or(procedure.parameters);
    Arguments::new(state, procedure.name, parameters, call.arguments.clone())
}

/// Checks the names of the procedure and its arguments. Their values may depend on earlier statements.
pub(crate) fn check(state: &SessionState, call: &Call) -> Result<()> {
    arguments(state, find(&call.name)?.1, call).map(drop)
}

pub(crate) fn call(state: &SessionState, call: Call) -> Result<DataFrame> {
    let (catalog, procedure) = find(&call.name)?;
    let arguments = arguments(state, procedure, &call)?;
    let mut table = arguments.required("table", |arguments, name| arguments.sql(name, icefold_sql::parse_name))?;
    if let Some(catalog) = catalog {
        table = within(state, catalog, table)?;
    }
    frame(state, procedure.name, table, procedure.columns, (procedure.bind)(&arguments)?)
}

/// The full name of a table that a procedure of `catalog` is given.
fn within(state: &SessionState, catalog: &str, Name(mut parts): Name) -> Result<Name> {
    let resolver = Resolver::new(state);
    let hint = || names::suggestion(catalog, state.catalog_list().catalog_names());
    let own = resolver
        .catalog(catalog)
        .ok_or_else(|| error!(NotFound, "there is no Iceberg catalog {catalog}{}", hint()))?
        .name;
    match resolver.catalog(&parts[0]).filter(|_| parts.len() > 2) {
        Some(named) if named.name == own => return Ok(Name(parts)),
        Some(named) => bail!(Invalid, "a procedure of catalog {own} cannot work on a table of catalog {}", named.name),
        None => {}
    }
    if parts.len() == 1 {
        let current = resolver.namespace(&[], false).filter(|(current, _)| current.name == own);
        parts.insert(0, current.map_or(DEFAULT_NAMESPACE.into(), |(_, namespace)| namespace));
    }
    parts.insert(0, own);
    Ok(Name(parts))
}

fn frame(
    state: &SessionState,
    label: &str,
    table: Name,
    columns: &[(&str, DataType)],
    work: Work,
) -> Result<DataFrame> {
    let schema =
        Arc::new(Schema::new(Vec::from_iter(columns.iter().map(|(name, kind)| Field::new(*name, kind.clone(), true)))));
    let (session, typed) = (state.clone(), schema.clone());
    deferred(state, label, schema, move || {
        let (columns, schema) = (work(session.clone(), table.clone()), typed.clone());
        async move {
            let columns = columns.await?;
            let cast = columns
                .iter()
                .zip(schema.fields())
                .map(|(array, field)| arrow::compute::cast(array, field.data_type()));
            Ok(RecordBatch::try_new(schema.clone(), cast.collect::<Result<_, _>>()?)?)
        }
    })
}

/// [`Work`] that gives `run` its own copy of `with` each time.
fn work<T, F>(with: T, run: impl Fn(SessionState, Name, T) -> F + Send + Sync + 'static) -> Result<Work>
where
    T: Clone + Send + Sync + 'static,
    F: Future<Output = Result<Vec<ArrayRef>>> + Send + 'static,
{
    Ok(Box::new(move |state, table| Box::pin(run(state, table, with.clone()))))
}

/// A result of one row.
fn row(values: impl IntoIterator<Item = impl Into<ScalarValue>>) -> Result<Vec<ArrayRef>> {
    Ok(values.into_iter().map(|value| value.into().to_array()).collect::<Result<_, _>>()?)
}
