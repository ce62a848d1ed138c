//! The native part of the Python package. `python/icefold` has the interface that users see.

mod errors;
mod exiting;
mod inputs;
mod results;
mod retype;
mod session;
mod sqlite;
mod waiting;

use std::ffi::OsString;

use pyo3::prelude::*;

/// As in the command. Python's own memory does not come from it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the command, and gives its exit code.
#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| icefold_cli::main(arguments))
}

/// A string literal that has the same value in both dialects.
#[pyfunction]
fn quote_text(text: &str) -> String {
    icefold_sql::quote_text(text)
}

/// A name that is written as in SQL, in a form that is safe within a statement. Any other text is one part of a name.
#[pyfunction]
fn quote_name(name: &str) -> String {
    icefold_sql::parse_name(name).map_or_else(|_| icefold_sql::quote_name(name), |name| name.to_string())
}

/// The same for a column of `SORT BY`, such as `a DESC`.
#[pyfunction]
fn quote_sort_column(column: &str) -> String {
    icefold_sql::parse_sort_column(column).map_or_else(|_| icefold_sql::quote_name(column), |own| own.to_string())
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.py().import("atexit")?.call_method1("register", (wrap_pyfunction!(exiting::before_exit, module)?,))?;
    module.add_class::<session::Session>()?;
    module.add_class::<results::Rows>()?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_function(wrap_pyfunction!(quote_text, module)?)?;
    module.add_function(wrap_pyfunction!(quote_name, module)?)?;
    module.add_function(wrap_pyfunction!(quote_sort_column, module)?)
}
