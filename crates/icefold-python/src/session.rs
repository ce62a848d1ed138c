//! A connection's session.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use icefold::{IcefoldContext, hosting};
use icefold_base::error;
use icefold_sql::{Dialect, script};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::errors::{exception, in_statement, of_datafusion};
use crate::inputs;
use crate::results::{Rows, Start};
use crate::waiting::{Engine, Heard};

/// A statement's line and column in its script, whether it is in Spark's dialect, and its text.
/// Every second part of that is a parameter.
type Template = (u64, u64, bool, Vec<String>);

#[pyclass(frozen, module = "icefold._native")]
pub(crate) struct Session {
    engine: Arc<Engine>,
    /// Where each input is, by the name that it was given.
    inputs: Mutex<HashMap<String, TableReference>>,
}

#[pymethods]
impl Session {
    /// `flags` are the command's. `catalog`, a name and properties, takes the place of those that are configured.
    #[new]
    fn new(
        py: Python<'_>,
        flags: Vec<String>,
        catalog: Option<(String, HashMap<String, String>)>,
        watcher: Py<PyAny>,
    ) -> PyResult<Self> {
        icefold_catalog::use_hosts_sqlite(crate::sqlite::run);
        let heard = Arc::new(Heard::default());
        let opened = py.detach(|| icefold_cli::embedded::open(&flags, catalog, heard.clone()));
        let (runtime, ctx) = opened.map_err(exception)?;
        Ok(Self { engine: Arc::new(Engine::new(runtime, ctx, heard, watcher)), inputs: Mutex::default() })
    }

    /// The statements of a script.
    fn split(&self, sql: &str) -> Vec<Template> {
        let template = |piece: script::Piece| {
            let (mut parts, mut from) = (Vec::new(), 0);
            // The statement's own check reports text that cannot be read.
            for place in icefold_sql::places::parameters(piece.text, piece.dialect).unwrap_or_default() {
                parts.extend([&piece.text[from..place.start], &piece.text[place.clone()]].map(String::from));
                from = place.end;
            }
            parts.push(piece.text[from..].into());
            (piece.line, piece.column, piece.dialect == Dialect::Spark, parts)
        };
        script::split(sql, hosting::dialect(&self.engine.ctx)).into_iter().map(template).collect()
    }

    /// The place and the exception of the first of `statements` whose syntax or procedure is wrong.
    fn check(&self, py: Python<'_>, statements: Vec<String>) -> PyResult<Option<(usize, PyErr)>> {
        let ctx = self.engine.ctx.clone();
        let check = async move {
            let mut choice = hosting::dialect(&ctx);
            statements.into_iter().enumerate().find_map(|(place, sql)| {
                let dialect = choice.dialect();
                hosting::check(&ctx, &sql, &mut choice).err().map(|error| (place, error, sql, dialect))
            })
        };
        let wrong = self.engine.wait(py, check)?;
        Ok(wrong.map(|(place, error, sql, dialect)| (place, in_statement(&error, &sql, dialect))))
    }

    /// Runs a statement. Gives its rows so far, if it has got as far as having columns, and its exception if it failed.
    fn run(&self, py: Python<'_>, sql: String) -> PyResult<(Option<Rows>, Option<PyErr>)> {
        let (ctx, text, dialect) = (self.engine.ctx.clone(), sql.clone(), hosting::dialect(&self.engine.ctx).dialect());
        let work = async move {
            let started = async { ctx.icefold_sql(&text).await?.execute_stream().await };
            let outcome = match started.await {
                Ok(batches) => Ok(Start::read(batches).await),
                Err(error) => Err(error),
            };
            ctx.icefold_idle().await;
            outcome
        };
        let (start, failure) = match self.engine.wait(py, work)? {
            Ok((start, failure)) => (Some(start), failure),
            Err(failure) => (None, Some(failure)),
        };
        let rows = start.map(|start| Rows::new(self.engine.clone(), start));
        Ok((rows, failure.map(|failure| in_statement(&failure, &sql, dialect))))
    }

    /// Gives `data` a name in the current namespace. If `is_kept`, its rows are taken now, and can be read many times.
    fn register(&self, py: Python<'_>, name: &str, data: &Bound<'_, PyAny>, is_kept: bool) -> PyResult<()> {
        let zone = self.engine.ctx.copied_config().options().execution.time_zone.clone();
        let table: Arc<dyn TableProvider> = inputs::table(name, data, is_kept, zone.as_deref().unwrap_or("+00:00"))?;
        self.unregister(name)?;
        let (ctx, current) = (self.engine.ctx.clone(), self.engine.ctx.copied_config().options().catalog.clone());
        let (wanted, place) =
            (name.to_owned(), TableReference::full(current.default_catalog, current.default_schema, name));
        let own = place.clone();
        let register = async move {
            // It would hide the table, and a statement that was meant for one would get the other.
            if hosting::table(&ctx, &icefold_sql::ast::Name(vec![wanted.clone()])).await.is_ok() {
                return Err(error!(AlreadyExists, "there is a table {wanted} already; give the input another name"));
            }
            ctx.register_table(own, table).map_err(|failure| hosting::for_users(&failure).0)
        };
        self.engine.wait(py, register)?.map_err(exception)?;
        self.inputs.lock().insert(name.into(), place);
        Ok(())
    }

    /// Whether there was an input of this name.
    fn unregister(&self, name: &str) -> PyResult<bool> {
        let Some(place) = self.inputs.lock().remove(name) else { return Ok(false) };
        self.engine.ctx.deregister_table(place).map(|_| true).map_err(of_datafusion)
    }
}
