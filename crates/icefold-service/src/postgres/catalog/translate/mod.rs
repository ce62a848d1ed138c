//! From a query in PostgreSQL's dialect to the same in SQLite's.
//!
//! The text is written anew from the syntax tree, so nothing reaches SQLite that is not understood here. Tools' queries
//! have many branches for what Iceberg lacks, such as arrays of index columns. So an expression that cannot be
//! translated is null where an operand is, and an error only if it is really reached.

mod expressions;
mod functions;
mod needs;
mod queries;

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{Expr, Ident, ObjectName, Query, visit_expressions, visit_relations};
use icefold_base::Result;
pub(super) use needs::Needs;

use super::schema;

const REFUSED: &str = "refused: ";

pub(super) struct Translated {
    pub(super) sql: String,
    pub(super) needs: Needs,
    by_place: Vec<Option<DataType>>,
    by_name: HashMap<String, DataType>,
}

impl Translated {
    /// The type of a column that is an expression. SQLite knows only those of tables' columns.
    pub(super) fn type_of(&self, place: usize, name: &str) -> Option<DataType> {
        self.by_place.get(place).cloned().unwrap_or_else(|| self.by_name.get(name).cloned())
    }
}

#[derive(Default)]
struct Translator {
    needs: Needs,
    common_tables: HashSet<String>,
    /// The aliases and columns of functions in FROM, none of which ever has a row.
    without_rows: HashSet<String>,
    /// Of the select lists so far.
    types: HashMap<String, DataType>,
    /// Of the first select list of the outermost query, unless it has a `*`.
    outermost: Option<Vec<Option<DataType>>>,
    /// Of the first item of the latest select list.
    first_type: Option<DataType>,
    depth: usize,
    /// Whether the current SELECT reads columns or comments.
    reads_details: bool,
    /// Whether columns are written without their tables.
    is_unqualified: bool,
}

/// An expression in SQLite's dialect, with its type if that is no text and is plain from its form.
struct Sql(String, Option<DataType>);

pub(super) fn translate(query: &Query) -> Result<Translated> {
    let mut translator = Translator::default();
    let sql = translator.query(query)?;
    let Translator { needs, types, outermost, .. } = translator;
    Ok(Translated { sql, needs, by_place: outermost.unwrap_or_default(), by_name: types })
}

pub(super) fn is_about_the_catalog(query: &Query) -> bool {
    let (mut has_tables, mut is_about) = (false, false);
    let _ = visit_relations(query, |name| {
        has_tables = true;
        is_about |= in_catalog(name).is_some_and(|own| name.0.len() > 1 || schema::has(&own));
        ControlFlow::<()>::Continue(())
    });
    let asks_about_the_server = |expr: &Expr| match expr {
        Expr::Function(call)
            if in_catalog(&call.name).is_some_and(|own| call.name.0.len() > 1 || functions::is_of_the_server(&own)) =>
        {
            ControlFlow::Break(())
        }
        Expr::Cast { data_type, .. } if data_type.to_string().to_lowercase().contains("reg") => ControlFlow::Break(()),
        Expr::Identifier(word) if functions::is_bare(word) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    is_about || (!has_tables && visit_expressions(query, asks_about_the_server).is_break())
}

/// As PostgreSQL reads it.
fn folded(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_lowercase() }
}

/// The last part of a name that has no schema, or the schema `pg_catalog`.
fn in_catalog(name: &ObjectName) -> Option<String> {
    match &Vec::from_iter(name.0.iter().filter_map(|part| part.as_ident()).map(folded))[..] {
        [only] => Some(only.clone()),
        [schema, own] if schema == "pg_catalog" => Some(own.clone()),
        _ => None,
    }
}

/// In double quotes, SQLite would take an unknown name for a string.
fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``").replace('\0', " "))
}

fn text(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''").replace('\0', " "))
}

/// An expression that fails when it is evaluated. Without the random part, SQLite might evaluate it up front.
fn refusal(what: &str) -> String {
    format!("json_extract('0', {} || substr(random(), 1, 0))", text(&format!("{REFUSED}{what}")))
}

/// Null if any of `operands` is, and otherwise a [`refusal`].
fn null_or_refusal(what: &str, operands: &[String]) -> String {
    let conditions = Vec::from_iter(operands.iter().map(|operand| format!("{operand} IS NULL")).chain(["0".into()]));
    format!("(CASE WHEN {} THEN NULL ELSE {} END)", conditions.join(" OR "), refusal(what))
}

/// What was refused, if SQLite's error comes from a [`refusal`].
pub(super) fn refusal_in(message: &str) -> Option<&str> {
    Some(message.split_once(REFUSED)?.1.trim_end_matches('\''))
}
