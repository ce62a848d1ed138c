//! Python's `sqlite3`, for catalogs that PyIceberg may be writing to in this same process.

use icefold_catalog::{SqliteAnswer, SqliteFailure, SqliteStatement};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

const BUSY_SECONDS: u32 = 30;
const SQLITE_BUSY: i32 = 5;

pub(crate) fn run(statement: &SqliteStatement) -> Result<SqliteAnswer, SqliteFailure> {
    Python::attach(|py| {
        answer(py, statement).map_err(|raised| {
            let message = raised.value(py).to_string();
            // Python 3.10 gives no code.
            let code = raised.value(py).getattr("sqlite_errorcode").and_then(|code| code.extract()).ok();
            (code.or((message == "database is locked").then_some(SQLITE_BUSY)), message)
        })
    })
}

fn answer(py: Python<'_>, SqliteStatement { file, mode, sql, values }: &SqliteStatement) -> PyResult<SqliteAnswer> {
    let (options, uri) = (PyDict::new(py), file.into_pyobject(py)?.call_method0("as_uri")?);
    options.set_item("uri", true)?;
    options.set_item("timeout", BUSY_SECONDS)?;
    options.set_item("isolation_level", py.None())?;
    let connection = py.import("sqlite3")?.call_method("connect", (format!("{uri}?mode={mode}"),), Some(&options))?;
    let execute = || {
        let values = (1..).map(|number: u32| number.to_string()).zip(values).into_py_dict(py)?;
        let cursor = connection.call_method1("execute", (sql, values))?;
        let described: Option<Vec<Bound<'_, PyAny>>> = cursor.getattr("description")?.extract()?;
        Ok(SqliteAnswer {
            columns: described.iter().flatten().map(|column| column.get_item(0)?.extract()).collect::<PyResult<_>>()?,
            rows: cursor.call_method0("fetchall")?.extract()?,
            changed: cursor.getattr("rowcount")?.extract::<i64>()?.max(0) as u64,
        })
    };
    let answer = execute();
    connection.call_method0("close")?;
    answer
}
