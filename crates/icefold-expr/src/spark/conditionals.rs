//! Functions that choose among values, or cast one.

use arrow::datatypes::DataType::{self, *};
use datafusion::common::{Result, plan_err};
use datafusion::functions::core;
use datafusion::logical_expr::{Expr, Operator, ScalarUDF, lit};

use super::cast::{self, name_of};
use super::function::Takes::{self, Any};
use super::function::{Function, custom, exprs};
use super::types::usual;
use crate::lower::{case, choose, comparison, exactly, null_of, unified};
use crate::scope::{Purpose, Scope, Typed};

pub(super) const FUNCTIONS: &[Function] = &[
    custom("not", &[Takes::Boolean], |_, mut given| Ok(!given.remove(0).expr)),
    custom("isnull", &[Any], |_, mut given| Ok(given.remove(0).expr.is_null())),
    custom("isnotnull", &[Any], |_, mut given| Ok(given.remove(0).expr.is_not_null())),
    custom("if", &[Takes::Boolean, Any, Any], |scope, mut given| {
        case(scope, None, vec![given.remove(0).expr], exprs(given))
    }),
    custom("nvl2", &[Any, Any, Any], |scope, mut given| {
        case(scope, None, vec![given.remove(0).expr.is_not_null()], exprs(given))
    }),
    custom("coalesce", &[Any], |scope, given| among(scope, given, &core::coalesce())).repeating(),
    custom("nvl ifnull", &[Any, Any], |scope, given| among(scope, given, &core::coalesce())),
    custom("greatest", &[Any, Any], |scope, given| extreme(scope, given, &core::greatest())).repeating(),
    custom("least", &[Any, Any], |scope, given| extreme(scope, given, &core::least())).repeating(),
    custom("nullif", &[Any, Any], |scope, given| {
        let [value, other] = exactly(given)?;
        if value.expr.is_volatile() {
            // CASE would draw the value twice.
            let (kind, both) = (value.kind.clone(), unified(scope, vec![value, other], Purpose::Comparison)?);
            return to(scope, vec![scope.typed(core::nullif().call(exprs(both)))?], kind);
        }
        let is_equal = comparison(scope, value.expr.clone(), Operator::Eq, other.expr)?;
        Ok(choose(is_equal, null_of(&value.kind)?, value.expr))
    }),
    custom("typeof", &[Any], |scope, given| Ok(lit(name_of(&usual(scope, &given[0].kind))))),
    custom("boolean", &[Any], |scope, given| to(scope, given, Boolean)),
    custom("tinyint", &[Any], |scope, given| to(scope, given, Int8)),
    custom("smallint", &[Any], |scope, given| to(scope, given, Int16)),
    custom("int", &[Any], |scope, given| to(scope, given, Int32)),
    custom("bigint", &[Any], |scope, given| to(scope, given, Int64)),
    custom("float", &[Any], |scope, given| to(scope, given, Float32)),
    custom("double", &[Any], |scope, given| to(scope, given, Float64)),
    custom("string", &[Any], |scope, given| to(scope, given, Utf8View)),
    custom("binary", &[Any], |scope, given| to(scope, given, Binary)),
    custom("date", &[Any], |scope, given| to(scope, given, Date32)),
    custom("timestamp", &[Any], |scope, given| to(scope, given, scope.instant())),
];

fn to(scope: Scope, mut given: Vec<Typed>, kind: DataType) -> Result<Expr> {
    cast::written(scope, given.remove(0), &kind, false)
}

fn among(scope: Scope, given: Vec<Typed>, function: &ScalarUDF) -> Result<Expr> {
    let mut given = unified(scope, given, Purpose::Choice)?;
    Ok(if given.len() == 1 || given[0].kind.is_null() { given.remove(0).expr } else { function.call(exprs(given)) })
}

fn extreme(scope: Scope, given: Vec<Typed>, function: &ScalarUDF) -> Result<Expr> {
    let known = || given.iter().filter(|own| !own.kind.is_null());
    if known().any(|own| own.kind.is_string()) && !known().all(|own| own.kind.is_string()) {
        return plan_err!("{} takes no text beside other types; cast it", function.name());
    }
    among(scope, given, function)
}
