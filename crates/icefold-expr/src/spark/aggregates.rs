//! Spark's aggregate and window functions, as DataFusion's with Spark's types.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, *};
use datafusion::common::{Result, ScalarValue, internal_err, plan_err};
use datafusion::functions::core::coalesce;
use datafusion::functions_aggregate::{
    array_agg, average, bool_and_or, count, first_last, min_max, stddev, sum, variance,
};
use datafusion::logical_expr::expr::{NullTreatment, WindowFunctionDefinition};
use datafusion::logical_expr::{AggregateUDF, Expr, lit, when};

use super::function::Takes;
use super::types::in_usual_type;
use crate::scope::{Scope, Typed, cast};

const AGGREGATES: &str = "sum avg mean min max count_if bool_and every bool_or any some first first_value last \
    last_value any_value collect_list array_agg collect_set max_by min_by stddev stddev_samp stddev_pop variance \
    var_samp var_pop";
const WINDOW_FUNCTIONS: &str =
    "row_number rank dense_rank ntile percent_rank cume_dist lag lead first first_value last last_value nth_value";

pub(crate) fn is_aggregate(name: &str) -> bool {
    AGGREGATES.split(' ').any(|own| own == name)
}

pub(crate) fn is_window_function(name: &str) -> bool {
    WINDOW_FUNCTIONS.split(' ').any(|own| own == name)
}

/// The parts of a call that differ between Spark's function and DataFusion's.
struct Lowered {
    function: Option<Arc<AggregateUDF>>,
    arguments: Vec<Expr>,
    /// The type that the result is cast to.
    gives: Option<DataType>,
    ignores_nulls: bool,
}

/// `call` has the arguments and clauses of a call of `name`.
pub(crate) fn aggregate(scope: Scope, name: &str, mut call: Expr) -> Result<Expr> {
    let (arguments, nulls, distinct) = match &mut call {
        Expr::AggregateFunction(own) => {
            (&mut own.params.args, &mut own.params.null_treatment, &mut own.params.distinct)
        }
        Expr::WindowFunction(own) => (&mut own.params.args, &mut own.params.null_treatment, &mut own.params.distinct),
        _ => return internal_err!("{name} was not planned as an aggregate"),
    };
    let mut given = scope.all_typed(std::mem::take(arguments))?;
    let key = (name.ends_with("_by") && given.len() == 2).then(|| given.remove(1).expr);
    let Lowered { function, arguments: lowered, gives, ignores_nulls } = lower(scope, name, given)?;
    // To DataFusion a cast has its operand's name, and two aggregates cannot have the same.
    let named = |own: Expr| match &own {
        Expr::Cast(cast) if own.any_column_refs() => {
            let name = format!("CAST({} AS {})", own.schema_name(), cast.field.data_type());
            own.alias(name)
        }
        _ => own,
    };
    *arguments = lowered.into_iter().map(named).collect();
    *nulls = if ignores_nulls { Some(NullTreatment::IgnoreNulls) } else { *nulls };
    *distinct |= name == "collect_set";
    match (&mut call, function, key) {
        (Expr::AggregateFunction(own), Some(function), Some(key)) => {
            let is_known = key.clone().is_not_null();
            own.params.filter =
                Some(own.params.filter.take().map_or(is_known.clone(), |filter| filter.and(is_known)).into());
            (own.func, own.params.order_by) = (function, vec![key.sort(name == "min_by", false)]);
        }
        _ if name.ends_with("_by") => return plan_err!("{name} takes two arguments, and no OVER"),
        (Expr::AggregateFunction(own), Some(function), _) => own.func = function,
        (Expr::WindowFunction(own), Some(function), _) if !is_window_function(name) => {
            own.fun = WindowFunctionDefinition::AggregateUDF(function)
        }
        _ => {}
    }
    if let ("collect_list" | "array_agg" | "collect_set", List(item)) = (name, scope.typed(call.clone())?.kind) {
        return Ok(
            coalesce().call(vec![call, lit(ScalarValue::List(ScalarValue::new_list(&[], item.data_type(), true)))])
        );
    }
    Ok(match gives {
        Some(kind) => cast(call, &kind),
        None => call,
    })
}

fn lower(scope: Scope, name: &str, mut given: Vec<Typed>) -> Result<Lowered> {
    let plain = |function, arguments| Lowered { function, arguments, gives: None, ignores_nulls: false };
    let all = |given: Vec<Typed>| Vec::from_iter(given.into_iter().map(|own| own.expr));
    let picks = ["first", "first_value", "last", "last_value", "any_value"].contains(&name);
    let ignores_nulls = match &given[..] {
        [_, flag] if picks && let Some(ScalarValue::Boolean(Some(own))) = flag.expr.as_literal() => Some(*own),
        _ => None,
    };
    given.truncate(if ignores_nulls.is_some() { 1 } else { usize::MAX });
    match (name, given.len()) {
        ("row_number" | "rank" | "dense_rank" | "ntile", _) => {
            return Ok(Lowered { gives: Some(Int32), ..plain(None, all(given)) });
        }
        ("lag" | "lead", 3) => {
            let default = scope.coerce(given.remove(2), &given[0].kind)?;
            if default.any_column_refs() {
                return plan_err!("the default of {name} must be a constant");
            }
            return Ok(plain(None, [all(given), vec![default]].concat()));
        }
        ("lag" | "lead" | "percent_rank" | "cume_dist" | "nth_value", _) => return Ok(plain(None, all(given))),
        (_, 1) => {}
        _ => {
            return plan_err!(
                "{name} with {} arguments is not confirmed against Spark, and so is refused",
                given.len()
            );
        }
    }
    let value = in_usual_type(scope, given.remove(0))?;
    let of = |function, takes: Takes| Ok(plain(Some(function), vec![takes.fit(scope, name, value.clone())?.expr]));
    match (name, &value.kind) {
        // DataFusion cuts the mean of decimals short, so it is given more places than Spark rounds to.
        ("avg" | "mean", &Decimal128(precision, scale)) => {
            let wide = cast(value.expr, &Decimal256(precision + 10, scale + 10));
            let gives = Decimal128((precision + 4).min(38), (scale + 4).min(38));
            Ok(Lowered { gives: Some(gives), ..plain(Some(average::avg_udaf()), vec![wide]) })
        }
        ("avg" | "mean", _) => of(average::avg_udaf(), Takes::Double),
        ("sum", kind) if kind.is_integer() => of(sum::sum_udaf(), Takes::Long),
        ("sum", kind) => of(sum::sum_udaf(), if kind.is_decimal() { Takes::Number } else { Takes::Double }),
        ("min", _) => of(min_max::min_udaf(), Takes::Any),
        ("max", _) => of(min_max::max_udaf(), Takes::Any),
        ("bool_and" | "every", _) => of(bool_and_or::bool_and_udaf(), Takes::Boolean),
        ("bool_or" | "any" | "some", _) => of(bool_and_or::bool_or_udaf(), Takes::Boolean),
        ("count_if", _) => Ok(plain(
            Some(count::count_udaf()),
            vec![when(Takes::Boolean.fit(scope, name, value)?.expr, lit(1)).end()?],
        )),
        ("stddev" | "stddev_samp", _) => of(stddev::stddev_udaf(), Takes::Double),
        ("stddev_pop", _) => of(stddev::stddev_pop_udaf(), Takes::Double),
        ("variance" | "var_samp", _) => of(variance::var_samp_udaf(), Takes::Double),
        ("var_pop", _) => of(variance::var_pop_udaf(), Takes::Double),
        ("collect_list" | "array_agg" | "collect_set", _) => {
            Ok(Lowered { ignores_nulls: true, ..of(array_agg::array_agg_udaf(), Takes::Any)? })
        }
        _ => {
            let function =
                if name.starts_with("last") { first_last::last_value_udaf() } else { first_last::first_value_udaf() };
            Ok(Lowered { ignores_nulls: ignores_nulls == Some(true), ..of(function, Takes::Any)? })
        }
    }
}
