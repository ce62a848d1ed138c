//! `PREPARE`, `EXECUTE` and `DEALLOCATE`. A statement is planned anew with its values in place, since DataFusion would
//! keep a plan that its own simplifier has had.

use std::ops::ControlFlow;

use datafusion::execution::context::SQLOptions;
use datafusion::sql::parser::Statement;
use icefold_base::{bail, error};
use sqlparser::ast::{self, CastKind, Expr, Value, ValueWithSpan, visit_expressions_mut};

use super::{Scope, planning, rows};
use crate::session::error::Result;
use crate::session::{Extension, Prepared};

fn key(name: &impl ToString) -> String {
    name.to_string().to_lowercase()
}

/// Whether `statement` is for this module, and not about one that the host has prepared.
pub(super) fn concerns(scope: &Scope<'_>, statement: &Statement) -> bool {
    let is_known = |name: String| Extension::in_config(scope.state.config()).prepared.lock().contains_key(&name);
    let Statement::Statement(statement) = statement else { return false };
    match &**statement {
        ast::Statement::Prepare { .. } => true,
        ast::Statement::Execute { name: Some(name), .. } => is_known(key(name)),
        ast::Statement::Deallocate { name, .. } => is_known(key(name)),
        _ => false,
    }
}

/// For EXECUTE, gives the statement to run.
pub(super) async fn run(scope: &Scope<'_>, whole: Statement, options: SQLOptions) -> Result<Option<Statement>> {
    let extension = Extension::in_config(scope.state.config());
    let Statement::Statement(own) = whole.clone() else { return Ok(None) };
    match *own {
        ast::Statement::Prepare { name, data_types, statement } => {
            // A change of rows is checked when it is executed, as DataFusion cannot plan it.
            if !rows::concerns(scope, &statement).await? {
                options.verify_plan(&planning::plan(scope, whole).await?.plan)?;
            }
            let mut all = extension.prepared.lock();
            if all.contains_key(&key(&name)) {
                bail!(AlreadyExists, "there is a prepared statement {name} already; DEALLOCATE it first");
            }
            all.insert(key(&name), Prepared { statement: *statement, types: data_types });
        }
        ast::Statement::Execute { name: Some(name), parameters, .. } => {
            let found = extension.prepared.lock().get(&key(&name)).cloned();
            return found.map(|prepared| filled_in(prepared, &parameters)).transpose();
        }
        ast::Statement::Deallocate { name, .. } => drop(extension.prepared.lock().remove(&key(&name))),
        _ => {}
    }
    Ok(None)
}

fn filled_in(Prepared { mut statement, types }: Prepared, values: &[Expr]) -> Result<Statement> {
    if !types.is_empty() && types.len() != values.len() {
        bail!(Invalid, "the statement takes {} values, and {} were given", types.len(), values.len());
    }
    let missing = visit_expressions_mut(&mut statement, |expr| {
        let Expr::Value(ValueWithSpan { value: Value::Placeholder(name), .. }) = expr else {
            return ControlFlow::Continue(());
        };
        let place = name.strip_prefix('$').and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
        let Some((place, value)) = place.and_then(|place| Some((place, Box::new(values.get(place)?.clone())))) else {
            return ControlFlow::Break(error!(Invalid, "there is no value for {name}"));
        };
        *expr = match types.get(place).cloned() {
            Some(data_type) => Expr::Cast { kind: CastKind::Cast, expr: value, data_type, array: false, format: None },
            None => Expr::Nested(value),
        };
        ControlFlow::Continue(())
    });
    missing.break_value().map_or(Ok(Statement::Statement(statement.into())), |failure| Err(failure.into()))
}
