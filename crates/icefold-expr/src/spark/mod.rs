//! Spark's dialect: the rules of Spark 4.1 in its ANSI mode. What is not known to give Spark's value is refused.

mod aggregates;
mod arithmetic;
mod arrays;
mod cast;
mod cast_kernel;
mod conditionals;
mod dates;
mod function;
mod java_regex;
mod literals;
mod logarithms;
mod math;
mod operators;
mod patterns;
mod spelled;
mod text;
mod types;

pub(crate) use aggregates::{aggregate, is_aggregate, is_window_function};
use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::planner::RawFieldAccessExpr;
use datafusion::logical_expr::{Cast, Expr, GetFieldAccess, Like, TryCast, lit};
use function::{Function, Lowering};
pub(crate) use literals::{interval, number};
use sqlparser::ast::BinaryOperator;
pub(crate) use types::Spark;

use crate::kernel::Kernel;
use crate::lower;
use crate::scope::{Scope, Typed};

fn functions() -> impl Iterator<Item = &'static Function> {
    [conditionals::FUNCTIONS, math::FUNCTIONS, text::FUNCTIONS, dates::FUNCTIONS, arrays::FUNCTIONS]
        .into_iter()
        .flatten()
}

fn find(name: &str) -> Option<&'static Function> {
    functions().find(|function| function.names.split(' ').any(|own| own == name))
}

pub(crate) fn is_function(name: &str) -> bool {
    find(name).is_some()
}

pub(crate) fn kernels() -> impl Iterator<Item = Kernel> {
    let simple = functions()
        .filter_map(|own| if let Lowering::Simple(_, _, kernel) = own.lowering { Some(kernel) } else { None });
    let others = [arithmetic::KERNELS, arrays::KERNELS, cast_kernel::KERNELS, math::KERNELS, text::KERNELS];
    simple.chain(dates::kernels()).chain(others.into_iter().flatten().copied())
}

/// Whether scripts keep this kernel from failing by a test that comes before it, on its last argument.
pub(crate) fn can_be_guarded(kernel: Kernel) -> bool {
    ["divide", "integer_divide", "remainder", "pmod", "cast"].contains(&kernel.name)
}

pub(crate) fn call(scope: Scope, name: &str, arguments: Vec<Typed>) -> Result<Expr> {
    find(name).ok_or_else(|| plan_datafusion_err!("there is no function {name}"))?.lower(scope, name, arguments)
}

pub(crate) fn binary(scope: Scope, left: Expr, op: &BinaryOperator, right: Expr) -> Result<Expr> {
    let function = match op {
        // Their types are checked later. Doing it here would take time by the square of a chain's length.
        BinaryOperator::And => return Ok(left.and(right)),
        BinaryOperator::Or => return Ok(left.or(right)),
        BinaryOperator::StringConcat => "concat",
        BinaryOperator::PGBitwiseShiftLeft => "shiftleft",
        BinaryOperator::PGBitwiseShiftRight => "shiftright",
        _ => return operators::binary(scope, scope.typed(left)?, op, scope.typed(right)?),
    };
    call(scope, function, scope.all_typed([left, right])?)
}

pub(crate) fn field_access(
    scope: Scope,
    RawFieldAccessExpr { expr, field_access }: RawFieldAccessExpr,
) -> Result<Expr> {
    let key = match field_access {
        GetFieldAccess::NamedStructField { name } => lit(name),
        GetFieldAccess::ListIndex { key } => *key,
        GetFieldAccess::ListRange { .. } => return plan_err!("Spark has no a[from:to]; use slice"),
    };
    arrays::subscript(scope, scope.typed(expr)?, scope.typed(key)?)
}

/// A field of a struct is called by its own name.
pub(crate) fn named_by_field(item: Expr) -> Expr {
    let Expr::ScalarFunction(call) = &item else { return item };
    match call.args.last().and_then(|last| last.as_literal()?.try_as_str()?).map(String::from) {
        Some(name) => item.alias(name),
        None => item,
    }
}

/// An expression that DataFusion has planned, whose operands have been lowered.
pub(crate) fn node(scope: Scope, expr: Expr) -> Result<Expr> {
    match expr {
        Expr::Cast(Cast { expr, field }) => cast::written(scope, scope.typed(*expr)?, field.data_type(), false),
        Expr::TryCast(TryCast { expr, field }) => cast::written(scope, scope.typed(*expr)?, field.data_type(), true),
        Expr::Like(Like { negated, expr, pattern, escape_char, case_insensitive }) => {
            let text = |operand: Box<Expr>| {
                let operand = function::Takes::Text.fit(scope, "LIKE", scope.typed(*operand)?)?;
                Result::<Box<Expr>>::Ok(
                    if case_insensitive { call(scope, "lower", vec![operand])? } else { operand.expr }.into(),
                )
            };
            Ok(Expr::Like(Like::new(negated, text(expr)?, text(pattern)?, escape_char, false)))
        }
        Expr::Case(ref case) if case.expr.is_none() => {
            for (test, _) in &case.when_then_expr {
                function::Takes::Boolean.fit(scope, "WHEN", scope.typed((**test).clone())?)?;
            }
            lower::node(scope, expr)
        }
        Expr::Unnest(ref own) if !matches!(scope.typed((*own.expr).clone())?.kind, DataType::List(_)) => {
            plan_err!("explode takes an array")
        }
        other => lower::node(scope, other),
    }
}
