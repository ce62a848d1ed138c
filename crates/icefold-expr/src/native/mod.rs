//! DataFusion's dialect: its own rules, but for where they would change a value.

mod calls;
mod types;

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err};
use datafusion::logical_expr::{Cast, Expr, Operator, TryCast, lit};
pub(crate) use types::Native;
use types::has_written_decimal;

use crate::kernels::convert::has_offset;
use crate::lower::{self, exactly, has_nanoseconds, unified};
use crate::scope::{Purpose, Scope, Typed, WALL_CLOCK, cast, is_datetime};

/// One with an exponent is a double. Any other is exact, if a decimal can hold it.
pub(crate) fn number(text: &str) -> Result<Expr> {
    let double = || text.parse::<f64>().ok().filter(|value| value.is_finite()).map(ScalarValue::from);
    let value = types::exact_number(text).or_else(double);
    Ok(lit(value.ok_or_else(|| plan_datafusion_err!("the number {text} is out of range"))?))
}

/// The operands of an arithmetic operator, ready for DataFusion's.
pub(crate) fn operands(scope: Scope, left: Expr, op: Operator, right: Expr) -> Result<[Expr; 2]> {
    let both = scope.all_typed([left, right])?;
    let any = |test: &dyn Fn(&Typed) -> bool| both.iter().any(test);
    let has_hours = |own: &Typed| match own.expr.as_literal() {
        Some(ScalarValue::IntervalMonthDayNano(Some(span))) => span.nanoseconds != 0,
        _ => matches!(own.kind, DataType::Duration(_) | DataType::Interval(IntervalUnit::DayTime)),
    };
    // A quotient of decimals keeps only four more places, which would make 0.3333 of `1.0 / 3`.
    let is_approximate = any(&|own| own.kind.is_floating()) || (op == Operator::Divide && any(&has_written_decimal));
    let (wanted, which): (DataType, fn(&DataType) -> bool) = if is_approximate && any(&|own| own.kind.is_decimal()) {
        (DataType::Float64, DataType::is_numeric)
    } else if any(&has_hours) {
        (WALL_CLOCK, |kind| *kind == DataType::Date32)
    } else if both.iter().all(|own| is_datetime(&own.kind)) {
        return exactly(unified(scope, both, Purpose::Choice)?.into_iter().map(|own| own.expr).collect());
    } else {
        (DataType::Null, |_| false)
    };
    let fit = |own: Typed| if which(&own.kind) { scope.coerce(own, &wanted) } else { Ok(own.expr) };
    exactly(both.into_iter().map(fit).collect::<Result<_>>()?)
}

/// An expression that DataFusion has planned, whose operands have been lowered.
pub(crate) fn node(scope: Scope, expr: Expr) -> Result<Expr> {
    match expr {
        Expr::Alias(mut alias) => {
            *alias.expr = node(scope, std::mem::take(&mut alias.expr))?;
            Ok(Expr::Alias(alias))
        }
        Expr::Cast(Cast { expr, field }) if is_time(field.data_type()) => {
            let (operand, to) = time_cast(scope, *expr, field.data_type())?;
            Ok(cast(operand, &to))
        }
        Expr::TryCast(TryCast { expr, field }) if is_time(field.data_type()) => {
            let (operand, to) = time_cast(scope, *expr, field.data_type())?;
            Ok(Expr::TryCast(TryCast::new(operand.into(), to)))
        }
        Expr::ScalarFunction(call) => calls::scalar(scope, call),
        Expr::AggregateFunction(mut call) => {
            call.params.args = calls::numbers(scope, call.func.name(), call.params.args)?;
            Ok(Expr::AggregateFunction(call))
        }
        Expr::WindowFunction(mut call) => {
            call.params.args = calls::numbers(scope, call.fun.name(), call.params.args)?;
            Ok(Expr::WindowFunction(call))
        }
        other => lower::node(scope, other),
    }
}

fn is_time(kind: &DataType) -> bool {
    matches!(kind, DataType::Timestamp(..) | DataType::Time64(_))
}

/// Times count microseconds, which reach from the year 1 to 9999, unless that would cut a value short.
fn time_cast(scope: Scope, operand: Expr, to: &DataType) -> Result<(Expr, DataType)> {
    use DataType::{Time64, Timestamp};
    use TimeUnit::{Microsecond, Nanosecond, Second};
    let operand = scope.typed(operand)?;
    let is_fine = matches!(operand.kind, Timestamp(Nanosecond, _) | Time64(Nanosecond))
        || operand.text().is_some_and(has_nanoseconds);
    let unit = if is_fine { Nanosecond } else { Microsecond };
    Ok(match to {
        Timestamp(Microsecond, zone) if operand.kind.is_integer() => {
            (cast(operand.expr, &Timestamp(Second, zone.clone())), to.clone())
        }
        Timestamp(Microsecond, None) if operand.text().is_some_and(has_offset) => {
            (operand.expr, Timestamp(unit, Some(scope.zone.clone())))
        }
        // `AT TIME ZONE` asks for nanoseconds.
        Timestamp(Microsecond, zone) | Timestamp(Nanosecond, zone @ Some(_)) => {
            (operand.expr, Timestamp(unit, zone.clone()))
        }
        Time64(_) => (operand.expr, Time64(unit)),
        _ => (operand.expr, to.clone()),
    })
}
