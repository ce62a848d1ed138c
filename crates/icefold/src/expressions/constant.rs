//! Works out an expression that has no columns, such as a procedure's argument.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, Utc};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use icefold_base::{bail, error};
use icefold_expr::{constant_folded, converted, plan_constant};
use sqlparser::ast::{self, Ident, Value, ValueWithSpan};

use crate::session::Extension;
use crate::session::error::Result;

/// The value of `expr`. With no columns about, text in double quotes is a string, as in Spark.
pub(crate) fn value(state: &SessionState, expr: &ast::Expr) -> Result<ScalarValue> {
    match expr {
        ast::Expr::Identifier(Ident { value, quote_style: Some('"'), .. })
        | ast::Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(value), .. }) => {
            return Ok(value.as_str().into());
        }
        ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_) => {
            bail!(Invalid, "{expr} is not a constant; write text in single quotes, as in '{expr}'")
        }
        ast::Expr::Subquery(_) => {
            bail!(Invalid, "{expr} is not a constant; run the query first, and write its result here")
        }
        _ => {}
    }
    let planned = plan_constant(state, Extension::in_config(state.config()).dialect(), expr.clone())?;
    match constant_folded(state, planned, &Arc::new(DFSchema::empty()))? {
        Expr::Literal(value, _) => Ok(value),
        _ => bail!(Invalid, "{expr} is not a constant"),
    }
}

/// The instant that `expr` is, unless it is null. One without a zone is in the session's, and a number is seconds.
pub(crate) fn instant(state: &SessionState, expr: &ast::Expr) -> Result<Option<DateTime<Utc>>> {
    let wrong = || error!(Invalid, "{expr} is not a time; write one like TIMESTAMP '2026-01-26 10:00:00'");
    let value = match expr {
        ast::Expr::TypedString(_) => value(state, expr).map_err(|_| wrong())?,
        _ => value(state, expr)?,
    };
    let zone = Extension::in_config(state.config()).zone();
    let instant = match &value {
        _ if value.is_null() => return Ok(None),
        ScalarValue::Int32(Some(seconds)) => return Ok(DateTime::from_timestamp((*seconds).into(), 0)),
        // Larger numbers are surely milliseconds, and would silently mean a time far in the future.
        ScalarValue::Int64(Some(seconds @ ..100_000_000_000)) => return Ok(DateTime::from_timestamp(*seconds, 0)),
        _ if value.data_type().is_numeric() => None,
        _ => converted(&value, &DataType::Timestamp(TimeUnit::Microsecond, Some(zone.clone())), &zone).ok(),
    };
    let time = match instant {
        Some(ScalarValue::TimestampMicrosecond(Some(micros), _)) => DateTime::from_timestamp_micros(micros),
        _ => None,
    };
    Ok(Some(time.ok_or_else(wrong)?))
}
