//! What a `WHERE` or an `ON` says of one scan.

use std::ops::ControlFlow;

use chrono::DateTime;
use icefold_table::workload::Filter;
use sqlparser::ast::{self, BinaryOperator, Expr, UnaryOperator, visit_expressions};

use super::compare::{Comparison, Operand};
use super::literal::{Literal, call};
use super::scope::{Origin, Output, Scope, chain, column_name};
use super::target::Target;

pub(super) struct Condition<'a> {
    pub(super) target: &'a Target,
    pub(super) scope: &'a Scope,
    pub(super) scan: usize,
    /// Whether an outer join gives nulls that are not the scan's own.
    pub(super) is_padded: bool,
    pub(super) now: i64,
}

fn comparison(op: &BinaryOperator) -> Option<Comparison> {
    Some(match op {
        BinaryOperator::Eq => Comparison::Equal,
        BinaryOperator::NotEq => Comparison::NotEqual,
        BinaryOperator::Lt => Comparison::Below,
        BinaryOperator::LtEq => Comparison::AtMost,
        BinaryOperator::Gt => Comparison::Above,
        BinaryOperator::GtEq => Comparison::AtLeast,
        _ => return None,
    })
}

/// All of `parts`, or else any.
pub(super) fn joined(parts: impl IntoIterator<Item = Filter>, all: bool) -> Filter {
    if all {
        parts.into_iter().fold(Filter::always(), Filter::and)
    } else {
        parts.into_iter().fold(Filter::NEVER, Filter::or)
    }
}

impl Condition<'_> {
    /// A filter that holds for every row for which `expr` is `truth`.
    pub(super) fn when(&self, expr: &Expr, truth: bool) -> Filter {
        match expr {
            Expr::Nested(inner) => self.when(inner, truth),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => self.when(expr, !truth),
            Expr::IsTrue(inner) | Expr::IsFalse(inner) if truth => self.when(inner, matches!(expr, Expr::IsTrue(_))),
            Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => joined(
                chain(expr, op).into_iter().map(|part| self.when(part, truth)),
                (*op == BinaryOperator::And) == truth,
            ),
            Expr::BinaryOp { left, op: BinaryOperator::Spaceship, right } | Expr::IsNotDistinctFrom(left, right) => {
                match (self.constant(left), self.constant(right)) {
                    (_, Some(Literal::Null)) => self.is_null(left, truth),
                    (Some(Literal::Null), _) => self.is_null(right, truth),
                    _ if truth => self.either_way(left, Comparison::Equal, right),
                    _ => Filter::always(),
                }
            }
            Expr::BinaryOp { left, op, right } if let Some(how) = comparison(op) => {
                self.either_way(left, how.when(truth), right)
            }
            Expr::Between { expr, negated, low, high } => {
                let truth = truth != *negated;
                let ends = [(Comparison::AtLeast, low), (Comparison::AtMost, high)];
                joined(ends.map(|(how, end)| self.compared(expr, how.when(truth), end)), truth)
            }
            Expr::InList { expr, list, negated } if truth != *negated => {
                self.on(self.scope.origins(expr, self.target), |own| {
                    let each = |item| {
                        self.constant(item).map_or_else(Filter::always, |item| own.compared(Comparison::Equal, &item))
                    };
                    joined(list.iter().map(each), false)
                })
            }
            Expr::Like { expr, pattern, negated, any: false, .. } if truth != *negated => {
                self.with_constant(expr, pattern, |own, pattern| own.is_like(pattern))
            }
            Expr::IsNull(inner) => self.is_null(inner, truth),
            Expr::IsNotNull(inner) => self.is_null(inner, !truth),
            Expr::Function(function) if let Some((name, arguments)) = call(function) => {
                match (&*name, &arguments[..]) {
                    ("starts_with" | "startswith", [text, prefix]) if truth => {
                        self.with_constant(text, prefix, |own, prefix| match prefix {
                            Literal::Text(prefix) => own.is_like(&Literal::Text(format!("{prefix}%"))),
                            _ => Filter::always(),
                        })
                    }
                    _ => Filter::always(),
                }
            }
            Expr::Value(value) if value.value == ast::Value::Boolean(!truth) => Filter::NEVER,
            _ => self.on(self.scope.origins(expr, self.target), |own| {
                own.compared(Comparison::Equal, &Literal::Boolean(truth))
            }),
        }
    }

    fn is_null(&self, expr: &Expr, truth: bool) -> Filter {
        let Some(name) = column_name(expr).filter(|_| !(truth && self.is_padded)) else { return Filter::always() };
        let own = self.scope.named(&name, self.target).into_iter().filter(|origin| !origin.is_by_join);
        self.on(own.collect(), |own| own.is_null(truth))
    }

    fn either_way(&self, left: &Expr, how: Comparison, right: &Expr) -> Filter {
        self.compared(left, how, right).and(self.compared(right, how.mirrored(), left))
    }

    fn compared(&self, operand: &Expr, how: Comparison, constant: &Expr) -> Filter {
        self.with_constant(operand, constant, |own, literal| own.compared(how, literal))
    }

    fn with_constant(
        &self,
        operand: &Expr,
        constant: &Expr,
        test: impl Fn(&Operand<'_>, &Literal) -> Filter,
    ) -> Filter {
        self.on(self.scope.origins(operand, self.target), |own| {
            self.constant(constant).map_or_else(Filter::always, |literal| test(own, &literal))
        })
    }

    fn on(&self, origins: Vec<Origin>, test: impl Fn(&Operand<'_>) -> Filter) -> Filter {
        // A column is also equal to itself by a join, and a drawn value must not be drawn twice.
        let is_repeated =
            |origin: &Origin| origin.is_by_join && origins.contains(&Origin { is_by_join: false, ..origin.clone() });
        let operands =
            origins.iter().filter(|origin| origin.scan == self.scan && !is_repeated(origin)).filter_map(|origin| {
                Some(Operand { column: self.target.column(&origin.name)?, part: origin.part, now: self.now })
            });
        joined(operands.map(|own| test(&own)), true)
    }

    /// What `expr` is, if an engine knows that before it reads a row.
    fn constant(&self, expr: &Expr) -> Option<Literal> {
        if let Some(known) = Literal::of(expr, DateTime::from_timestamp_micros(self.now)?) {
            return Some(known);
        }
        let has_other_tables =
            || self.scope.relations.iter().flat_map(|own| &own.1).any(|own| !matches!(own, Output::Scan(_)));
        match expr {
            // Spark's string.
            Expr::Identifier(text) if text.quote_style == Some('"') && !has_other_tables() => {
                self.scope.origins(expr, self.target).is_empty().then(|| Literal::Text(text.value.clone()))
            }
            _ => {
                let varies = |part: &Expr| match part {
                    Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Subquery(_) => ControlFlow::Break(()),
                    _ => ControlFlow::Continue(()),
                };
                visit_expressions(expr, varies).is_continue().then_some(Literal::Unknown)
            }
        }
    }
}
