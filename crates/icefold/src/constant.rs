//! Works out an expression that has no columns, such as a procedure's argument.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, Utc};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use icefold_table::{bail, error};
use sqlparser::ast::{self, Ident};

use crate::error::Result;
use crate::session::Extension;

/// `expr` with its types made to agree and its constant parts worked out.
pub(crate) fn simplify(state: &SessionState, expr: Expr, schema: &Arc<DFSchema>) -> Result<Expr> {
    let context =
        SimplifyContext::builder().with_schema(schema.clone()).with_config_options(state.config_options().clone());
    let simplifier = ExprSimplifier::new(context.with_current_time().build());
    Ok(simplifier.simplify(simplifier.coerce(expr, schema)?)?)
}

/// The value of `expr`. With no columns about, text in double quotes is a string, as in Spark.
pub(crate) fn value(state: &SessionState, expr: &ast::Expr) -> Result<ScalarValue> {
    match expr {
        ast::Expr::Identifier(Ident { value, quote_style: Some('"'), .. }) => return Ok(value.as_str().into()),
        ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_) => {
            bail!(Invalid, "{expr} is not a constant; write text in single quotes, as in '{expr}'")
        }
        ast::Expr::Subquery(_) => {
            bail!(Invalid, "{expr} is not a constant; run the query first, and write its result here")
        }
        _ => {}
    }
    let schema = Arc::new(DFSchema::empty());
    let planned =
        state.create_logical_expr_from_sql_expr(ast::ExprWithAlias { expr: expr.clone(), alias: None }, &schema)?;
    match simplify(state, planned, &schema)? {
        Expr::Literal(value, _) => Ok(value),
        // The simplifier passes over an error, and leaves the expression as it is.
        left => {
            let no_columns = RecordBatch::new_empty(schema.inner().clone());
            state.create_physical_expr(left, &schema)?.evaluate(&no_columns)?;
            bail!(Invalid, "{expr} is not a constant")
        }
    }
}

/// The instant that `expr` is, unless it is null. One without a zone is in the session's, and a number is seconds.
pub(crate) fn instant(state: &SessionState, expr: &ast::Expr) -> Result<Option<DateTime<Utc>>> {
    // DataFusion's own literals are in nanoseconds, and end in the year 2262.
    let value = match expr {
        ast::Expr::TypedString(typed) => ScalarValue::Utf8(typed.value.value.clone().into_string()),
        _ => value(state, expr)?,
    };
    let micros = |zone| DataType::Timestamp(TimeUnit::Microsecond, zone);
    let zoned = micros(Some(Extension::in_config(state.config()).zone()));
    let instant = match &value {
        _ if value.is_null() => return Ok(None),
        // Larger numbers are surely milliseconds, and would silently mean a time far in the future.
        ScalarValue::Int64(Some(seconds @ ..100_000_000_000)) => return Ok(DateTime::from_timestamp(*seconds, 0)),
        ScalarValue::Date32(_) => value.cast_to(&micros(None)).and_then(|time| time.cast_to(&zoned)).ok(),
        _ => value.cast_to(&zoned).ok().filter(|_| !value.data_type().is_numeric()),
    };
    let time = match instant {
        Some(ScalarValue::TimestampMicrosecond(Some(micros), _)) => DateTime::from_timestamp_micros(micros),
        _ => None,
    };
    Ok(Some(
        time.ok_or_else(|| error!(Invalid, "{expr} is not a time; write one like TIMESTAMP '2026-01-26 10:00:00'"))?,
    ))
}
