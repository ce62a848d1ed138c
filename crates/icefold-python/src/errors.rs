//! Icefold's errors as the exceptions of `icefold.errors`.

use datafusion::error::DataFusionError;
use icefold::{Error, hosting};
use icefold_sql::Dialect;
use pyo3::prelude::*;

fn placed(error: &Error, place: Option<(u64, u64)>) -> PyErr {
    Python::attach(|py| {
        let arguments = (format!("{:?}", error.kind()), error.to_string(), place);
        let made = py.import("icefold.errors").and_then(|errors| errors.call_method1("_of_kind", arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

pub(crate) fn exception(error: Error) -> PyErr {
    placed(&error, None)
}

/// With its line and column in `sql`, where those are known.
pub(crate) fn in_statement(failure: &DataFusionError, sql: &str, dialect: Dialect) -> PyErr {
    let (error, place) = hosting::for_users(failure);
    placed(&error, place.or_else(|| hosting::place_of_name(&error.to_string(), sql, dialect)))
}

pub(crate) fn of_datafusion(failure: impl Into<DataFusionError>) -> PyErr {
    exception(hosting::for_users(&failure.into()).0)
}
