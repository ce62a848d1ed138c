//! Spark's binary operators, on numbers, dates and intervals.

use arrow::datatypes::DataType::{self, *};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use sqlparser::ast::BinaryOperator;

use super::arithmetic::{self, Operation};
use super::cast::name_of;
use super::cast_kernel::{DAYS, MONTHS, SPAN};
use super::dates::{ADD_DAYS, CHECK_DAYS, DAYS_BETWEEN, SCALE_INTERVAL, SUBTRACT_DAYS};
use super::types::{in_usual_type, wider};
use crate::kernels::time::{ADD_INTERVAL, SUBTRACT_INTERVAL};
use crate::scope::{Scope, Typed, WALL_CLOCK, is_datetime};

fn is_interval(kind: &DataType) -> bool {
    [MONTHS, DAYS, SPAN].contains(kind)
}

pub(super) fn binary(scope: Scope, left: Typed, op: &BinaryOperator, right: Typed) -> Result<Expr> {
    let operation = match op {
        BinaryOperator::Plus => Operation::Add,
        BinaryOperator::Minus => Operation::Subtract,
        BinaryOperator::Multiply => Operation::Multiply,
        BinaryOperator::Divide => Operation::Divide,
        BinaryOperator::MyIntegerDivide => Operation::IntegerDivide,
        BinaryOperator::Modulo => Operation::Remainder,
        BinaryOperator::BitwiseAnd => return bitwise(scope, left, Operator::BitwiseAnd, right),
        BinaryOperator::BitwiseOr => return bitwise(scope, left, Operator::BitwiseOr, right),
        BinaryOperator::BitwiseXor => return bitwise(scope, left, Operator::BitwiseXor, right),
        other => return plan_err!("Spark's dialect has no operator {other}"),
    };
    if left.kind.is_temporal() || right.kind.is_temporal() {
        return temporal(scope, in_usual_type(scope, left)?, operation, in_usual_type(scope, right)?);
    }
    arithmetic::lower(scope, left, operation, right, false)
}

pub(super) fn bitwise(scope: Scope, left: Typed, op: Operator, right: Typed) -> Result<Expr> {
    match wider(scope, &left.kind, &right.kind).filter(DataType::is_signed_integer) {
        Some(kind) => Ok(binary_expr(scope.coerce(left, &kind)?, op, scope.coerce(right, &kind)?)),
        None => plan_err!("{op} takes integers, and is given {} and {}", name_of(&left.kind), name_of(&right.kind)),
    }
}

fn temporal(scope: Scope, mut left: Typed, operation: Operation, mut right: Typed) -> Result<Expr> {
    use Operation::{Add, Multiply, Subtract};
    if (operation == Add && is_datetime(&right.kind)) || (operation == Multiply && is_interval(&right.kind)) {
        std::mem::swap(&mut left, &mut right);
    }
    let (a, b, is_sum) = (left.kind.clone(), right.kind.clone(), operation == Add);
    match (&a, operation, &b) {
        (Date32, Add | Subtract, Int8 | Int16 | Int32) => {
            if is_sum { ADD_DAYS } else { SUBTRACT_DAYS }.call(vec![left.expr, right.expr], &Date32)
        }
        (_, Add | Subtract, _) if is_datetime(&a) && is_interval(&b) => {
            let kind = if a == Date32 && b == SPAN { scope.instant() } else { a };
            if is_sum { ADD_INTERVAL } else { SUBTRACT_INTERVAL }
                .call(vec![scope.coerce(left, &kind)?, right.expr], &kind)
        }
        (Date32, Subtract, Date32) => DAYS_BETWEEN.call(vec![left.expr, right.expr], &DAYS),
        // This is the difference of what the clocks show.
        (_, Subtract, _) if let (true, Some(kind)) = (is_datetime(&a) && is_datetime(&b), wider(scope, &a, &b)) => {
            let wall =
                |own: Typed| scope.coerce(Typed { expr: scope.coerce(own, &kind)?, kind: kind.clone() }, &WALL_CLOCK);
            Ok(wall(left)? - wall(right)?)
        }
        (_, Add | Subtract, _)
            if let (true, Some(kind)) = (is_interval(&a) && is_interval(&b), wider(scope, &a, &b)) =>
        {
            let op = if is_sum { Operator::Plus } else { Operator::Minus };
            let result = binary_expr(scope.coerce(left, &kind)?, op, scope.coerce(right, &kind)?);
            if kind == DAYS { CHECK_DAYS.call(vec![result], &DAYS) } else { Ok(result) }
        }
        (_, Multiply, _) if is_interval(&a) && b.is_integer() => {
            let kind = if a == MONTHS { MONTHS } else { SPAN };
            SCALE_INTERVAL.call(vec![scope.coerce(left, &kind)?, right.expr], &kind)
        }
        _ => plan_err!("this arithmetic on {} and {} is refused in Spark's dialect", name_of(&a), name_of(&b)),
    }
}
