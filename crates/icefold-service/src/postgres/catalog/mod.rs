//! `pg_catalog`, for the tools that ask it what tables and columns there are.
//!
//! Their queries are full of correlated subqueries and loose types, which DataFusion does not plan and SQLite takes as
//! they come. So each is translated, and run on a database in memory that holds what it asks about.

mod contents;
mod schema;
mod translate;

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::{Query, Statement};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use futures::TryStreamExt;
use icefold_base::{Error, bail, error};
use icefold_sql::Dialect;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Executor, Row, SqlSafeStr, SqliteConnection, Statement as _, TypeInfo,
};

use self::translate::Translated;
use crate::failure::Result;

/// For the query itself, once the tables have been listed and loaded.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const MAX_RESULT_BYTES: usize = 256 << 20;

/// Every query of the catalog has one of these, and most other statements need not be parsed twice.
const MARKS: [&str; 9] =
    ["pg_", "current_", "version", "user", "reg", "_privilege", "_description", "format_type", "quote_ident"];

/// A query of `pg_catalog`.
pub(super) struct CatalogQuery(Box<Query>);

/// The rows, and what was left out of them.
pub(super) type Answer = (RecordBatch, Vec<String>);

impl CatalogQuery {
    /// `None` unless `sql` reads a table of the catalog, or reads no table and asks about the server.
    pub(super) fn of(sql: &str) -> Option<Self> {
        let lower = sql.to_lowercase();
        // Icefold's own parser holds a statement to the limits of nesting, and knows its own statements.
        let may_be = MARKS.iter().any(|word| lower.contains(word))
            && icefold_sql::parse(sql, Dialect::DataFusion) == Ok(icefold_sql::Statement::Other);
        match may_be.then(|| Parser::parse_sql(&PostgreSqlDialect {}, sql).ok())??.pop()? {
            Statement::Query(query) if translate::is_about_the_catalog(&query) => Some(Self(query)),
            _ => None,
        }
    }

    /// `database` is the name that the client connected with.
    pub(super) async fn run(self, ctx: SessionContext, database: String) -> Result<Answer> {
        let translated = translate::translate(&self.0)?;
        let options = SqliteConnectOptions::new().in_memory(true).with_regexp();
        let mut connection = options.disable_statement_logging().connect().await.map_err(failed)?;
        sqlx::raw_sql(AssertSqlSafe(schema::script())).execute(&mut connection).await.map_err(failed)?;
        let notices = contents::fill(&mut connection, &ctx, &database, &translated.needs).await?;
        Ok((rows(&mut connection, translated).await?, notices))
    }
}

fn failed(cause: sqlx::Error) -> Error {
    let message = cause.as_database_error().map_or_else(|| cause.to_string(), |own| own.message().into());
    match translate::refusal_in(&message) {
        Some(what) => error!(Unsupported, "{what} is not supported in a query of pg_catalog"),
        None if message == "interrupted" => error!(Resources, "a query of pg_catalog may take 30 s at most"),
        None => error!(Invalid, "the query of pg_catalog failed: {message}"),
    }
}

async fn rows(connection: &mut SqliteConnection, translated: Translated) -> Result<RecordBatch> {
    let started = Instant::now();
    connection
        .lock_handle()
        .await
        .map_err(failed)?
        .set_progress_handler(10_000, move || started.elapsed() < TIME_LIMIT);
    let statement = connection.prepare(AssertSqlSafe(translated.sql.clone()).into_sql_str()).await.map_err(failed)?;
    // A driver keeps a statement's types, so they never depend on the values.
    let fields = statement.columns().iter().map(|column| {
        let declared = match column.type_info().name() {
            "INTEGER" => DataType::Int64,
            "BOOLEAN" => DataType::Boolean,
            "REAL" => DataType::Float64,
            _ => DataType::Utf8,
        };
        Field::new(column.name(), translated.type_of(column.ordinal(), column.name()).unwrap_or(declared), true)
    });
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    let (mut columns, mut bytes) = (vec![Vec::new(); schema.fields().len()], 0);
    let mut rows = statement.query().fetch(connection);
    while let Some(row) = rows.try_next().await.map_err(failed)? {
        for (at, column) in columns.iter_mut().enumerate() {
            let text: Option<String> = row.try_get_unchecked(at).map_err(failed)?;
            bytes += size_of::<String>() + text.as_ref().map_or(0, String::len);
            column.push(text);
        }
        if bytes > MAX_RESULT_BYTES {
            bail!(Resources, "the result of a query of pg_catalog may have 256 MB at most");
        }
    }
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let typed = columns
        .into_iter()
        .zip(schema.fields())
        .map(|(texts, field)| cast_with_options(&StringArray::from(texts), field.data_type(), &strictly));
    Ok(RecordBatch::try_new(schema.clone(), typed.collect::<Result<Vec<ArrayRef>, _>>()?)?)
}
