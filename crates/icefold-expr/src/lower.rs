//! Gives the operands of comparisons, lists and CASE one type, by the rules of the dialect.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue, internal_datafusion_err, plan_datafusion_err};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::type_coercion::other::get_coerce_type_for_case_expression;
use datafusion::logical_expr::{Between, BinaryExpr, Case, Expr, Operator, binary_expr, lit};

use crate::kernels::convert::{SATURATE, converted};
use crate::scope::{Purpose, Scope, Typed, cast};

pub(crate) fn is_comparison(op: Operator) -> bool {
    use Operator::*;
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// `operands`, all of one type unless that is left to DataFusion.
pub(crate) fn unified(scope: Scope, mut operands: Vec<Typed>, purpose: Purpose) -> Result<Vec<Typed>> {
    if operands.iter().any(Typed::is_parameter) {
        return Ok(operands);
    }
    if purpose == Purpose::Comparison {
        fit_constants(scope, &mut operands)?;
    }
    let Some(kind) = scope.rules.common_type(scope, &mut operands, purpose)? else { return Ok(operands) };
    let fit = |operand: Typed| {
        let expr = match (&kind, &operand.kind, purpose) {
            (DataType::Timestamp(TimeUnit::Nanosecond, zone), own, Purpose::Comparison)
                if !matches!(own, DataType::Timestamp(TimeUnit::Nanosecond, _)) && !is_finer_text(&operand) =>
            {
                let micros = scope.coerce(operand, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?;
                SATURATE.call(vec![micros], &kind)?
            }
            _ => scope.coerce(operand, &kind)?,
        };
        Ok(Typed { expr, kind: kind.clone() })
    };
    operands.into_iter().map(fit).collect()
}

/// Whether the text of a time has nanoseconds.
pub(crate) fn has_nanoseconds(text: &str) -> bool {
    let fraction = text.split_once('.').map_or("", |parts| parts.1);
    fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0')
}

fn is_finer_text(operand: &Typed) -> bool {
    operand.kind.is_string() && operand.text().is_none_or(has_nanoseconds)
}

/// Reads text beside a uuid as one. Where files are picked, every constant takes the type of its column.
fn fit_constants(scope: Scope, operands: &mut [Typed]) -> Result<()> {
    let Some(Typed { expr: column, kind }) = operands.iter().find(|own| own.expr.any_column_refs()).cloned() else {
        return Ok(());
    };
    for operand in operands {
        let Some(value) = operand.expr.as_literal().filter(|value| !value.is_null()) else { continue };
        let uuid = operand.text().filter(|text| text.len() > 16).and_then(|text| uuid::Uuid::parse_str(text).ok());
        if let (Some(uuid), DataType::FixedSizeBinary(16)) = (uuid, &kind) {
            *operand = ScalarValue::FixedSizeBinary(16, Some(uuid.into_bytes().into())).into();
        } else if scope.picks_files && (operand.kind.is_string() || kind.is_string() || kind == DataType::Float32) {
            let wrong = |_| {
                plan_datafusion_err!(
                    "'{value}' cannot be compared with {}, which is of type {kind}",
                    column.human_display()
                )
            };
            *operand = converted(value, &kind, scope.zone).map_err(wrong)?.into();
        }
    }
    Ok(())
}

pub(crate) fn unified_exprs(scope: Scope, exprs: Vec<Expr>, purpose: Purpose) -> Result<Vec<Expr>> {
    Ok(unified(scope, scope.all_typed(exprs)?, purpose)?.into_iter().map(|operand| operand.expr).collect())
}

pub(crate) fn exactly<const N: usize, T>(operands: Vec<T>) -> Result<[T; N]> {
    operands.try_into().map_err(|_| internal_datafusion_err!("an operand was lost"))
}

fn compared(scope: Scope, left: Expr, right: Expr) -> Result<[Expr; 2]> {
    exactly(unified_exprs(scope, vec![left, right], Purpose::Comparison)?)
}

pub(crate) fn comparison(scope: Scope, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    compared(scope, left, right).map(|[left, right]| binary_expr(left, op, right))
}

/// Any other kind of expression stays as it is.
pub(crate) fn node(scope: Scope, expr: Expr) -> Result<Expr> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(op) => comparison(scope, *left, op, *right),
        // A random operand must stay one, so both bounds take its type.
        Expr::Between(Between { expr, negated, low, high }) if expr.is_volatile() => {
            let [expr, low, high] = exactly(unified_exprs(scope, vec![*expr, *low, *high], Purpose::Comparison)?)?;
            Ok(Expr::Between(Between::new(expr.into(), negated, low.into(), high.into())))
        }
        Expr::Between(Between { expr, negated, low, high }) => {
            let ([first, low], [second, high]) =
                (compared(scope, (*expr).clone(), *low)?, compared(scope, *expr, *high)?);
            Ok(match (first == second, negated) {
                (true, _) => Expr::Between(Between::new(first.into(), negated, low.into(), high.into())),
                (false, true) => !first.gt_eq(low).and(second.lt_eq(high)),
                (false, false) => first.gt_eq(low).and(second.lt_eq(high)),
            })
        }
        Expr::InList(InList { expr, mut list, negated }) => {
            list.push(*expr);
            let mut list = unified_exprs(scope, list, Purpose::Comparison)?;
            Ok(list.pop().unwrap_or_default().in_list(list, negated))
        }
        Expr::Case(Case { expr, when_then_expr, else_expr }) => {
            let (tests, results): (Vec<_>, Vec<_>) =
                when_then_expr.into_iter().map(|(when, then)| (*when, *then)).unzip();
            let results = results.into_iter().chain(else_expr.map(|own| *own)).collect();
            let Some(operand) = expr else { return case(scope, None, tests, results) };
            let pairs = tests
                .into_iter()
                .map(|value| compared(scope, (*operand).clone(), value))
                .collect::<Result<Vec<_>>>()?;
            match pairs.first().map(|pair| pair[0].clone()).filter(|first| pairs.iter().all(|pair| pair[0] == *first)) {
                Some(operand) => {
                    case(scope, Some(operand.into()), pairs.into_iter().map(|[_, value]| value).collect(), results)
                }
                None => {
                    case(scope, None, pairs.into_iter().map(|[operand, value]| operand.eq(value)).collect(), results)
                }
            }
        }
        other => Ok(other),
    }
}

/// A result beyond the last test is that of ELSE.
pub(crate) fn case(scope: Scope, operand: Option<Box<Expr>>, tests: Vec<Expr>, results: Vec<Expr>) -> Result<Expr> {
    let results = unified(scope, scope.all_typed(results)?, Purpose::Choice)?;
    // Until it casts them, DataFusion takes the first result's type for that of all, and what is around would round to it.
    let kinds = Vec::from_iter(results.iter().map(|own| own.kind.clone()).filter(|kind| !kind.is_null()));
    let common = (!kinds.is_empty()).then(|| get_coerce_type_for_case_expression(&kinds, None)).flatten();
    let are_numbers = kinds.iter().all(DataType::is_numeric);
    let mut results = results.into_iter().map(|own| match &common {
        Some(kind) if are_numbers && own.kind != *kind && !own.is_parameter() => Box::new(cast(own.expr, kind)),
        _ => Box::new(own.expr),
    });
    let branches = tests.into_iter().map(Box::new).zip(results.by_ref()).collect();
    let case = Expr::Case(Case::new(operand, branches, results.next()));
    // Text beside another type stays uncast within, which is how `ambiguity` knows the form.
    Ok(match common.filter(|kind| kinds.iter().any(DataType::is_string) && kind.is_string() != kinds[0].is_string()) {
        Some(kind) => cast(case, &kind),
        None => case,
    })
}

/// `then` where `test` is true, and else `otherwise`. Both have the same type already.
pub(crate) fn choose(test: Expr, then: Expr, otherwise: Expr) -> Expr {
    Expr::Case(Case::new(None, vec![(test.into(), then.into())], Some(otherwise.into())))
}

pub(crate) fn null_of(kind: &DataType) -> Result<Expr> {
    Ok(lit(ScalarValue::try_new_null(kind)?))
}

/// `terms` joined as a tree of the least depth. Each step of planning costs more the deeper it is.
pub(crate) fn balanced<T>(mut terms: Vec<T>, join: &dyn Fn(T, T) -> T) -> Option<T> {
    if terms.len() <= 1 {
        return terms.pop();
    }
    let right = terms.split_off(terms.len().div_ceil(2));
    Some(join(balanced(terms, join)?, balanced(right, join)?))
}
