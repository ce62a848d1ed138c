//! The arguments of DataFusion's functions.

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::ScalarFunction;

use super::types::has_written_decimal;
use crate::kernels::floats::has_floats;
use crate::lower::{choose, comparison, null_of, unified_exprs};
use crate::scope::{Purpose, Scope, Typed, WALL_CLOCK, cast};

/// These take a decimal as it is. To the others, a number written with a point is a double.
const EXACT: &str = "abs ceil floor round struct named_struct map concat concat_ws arrow_cast arrow_try_cast \
    arrow_typeof sum min max count first_value last_value nth_value lag lead";

pub(super) fn scalar(scope: Scope, ScalarFunction { func, mut args }: ScalarFunction) -> Result<Expr> {
    let args = match (func.name(), args.len()) {
        ("now", 0) => return Ok(cast(func.call(args), &scope.instant())),
        ("coalesce" | "nvl" | "greatest" | "least" | "make_array", _) => unified_exprs(scope, args, Purpose::Choice)?,
        ("nvl2", 3) => {
            let results = unified_exprs(scope, args.split_off(1), Purpose::Choice)?;
            [args, results].concat()
        }
        ("nullif", 2) if !args[0].is_volatile() && args[0].as_literal().is_none_or(|value| !value.is_null()) => {
            let kinds = scope.all_typed(args.clone())?;
            if kinds.iter().any(|own| own.kind.is_floating() || own.kind.is_decimal() || own.kind.is_temporal()) {
                let is_equal =
                    comparison(scope, args[0].clone(), datafusion::logical_expr::Operator::Eq, args.remove(1))?;
                return Ok(choose(is_equal, null_of(&kinds[0].kind)?, args.remove(0)));
            }
            args
        }
        ("date_trunc", 2) => {
            let time = scope.typed(args.remove(1))?;
            let is_other = time.kind == DataType::Date32 || time.kind.is_string();
            args.push(if is_other { cast(time.expr, &WALL_CLOCK) } else { time.expr });
            args
        }
        (name, _) => numbers(scope, name, args)?,
    };
    Ok(Expr::ScalarFunction(ScalarFunction::new_udf(func, args)))
}

/// Makes doubles of the decimals that `function` would otherwise round other arguments to, or not take.
pub(super) fn numbers(scope: Scope, function: &str, arguments: Vec<Expr>) -> Result<Vec<Expr>> {
    // Not every argument has a type: `count(*)`, for one.
    let Ok(typed) = scope.all_typed(arguments.clone()) else { return Ok(arguments) };
    let is_for_arrays = function.starts_with("array_");
    let is_exact = is_for_arrays || EXACT.split_whitespace().any(|own| own == function);
    let meets_floats = is_for_arrays && typed.iter().any(|own| has_floats(&own.kind));
    let fit = |own: Typed| match &own.kind {
        DataType::List(item) if meets_floats && item.data_type().is_decimal() => {
            scope.coerce(own, &DataType::new_list(DataType::Float64, true))
        }
        kind if (meets_floats && kind.is_decimal()) || (!is_exact && has_written_decimal(&own)) => {
            scope.coerce(own, &DataType::Float64)
        }
        _ => Ok(own.expr),
    };
    typed.into_iter().map(fit).collect()
}
