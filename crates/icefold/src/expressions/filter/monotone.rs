//! Comparisons such as `year(ts) = 2024` or `CAST(n AS DOUBLE) > 1.5`, whose operand never falls as one column rises.
//!
//! The column's range is found by search, evaluating the operand with DataFusion itself. So rounding and time zones
//! are exactly those of the query.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::kernels::cmp;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast, ident};
use icefold_expr::{has_changing_offset, order_keeping_operand};
use icefold_table::Value;
use icefold_table::predicate::{Predicate, Test};
use icefold_table::schema::ColumnPath;

use super::{Translator, column_names};

const STEPS: i128 = 256;

impl Translator<'_> {
    pub(super) fn compare_monotone(&self, operand: &Expr, op: Operator, literal: &ScalarValue) -> Option<Predicate> {
        let operand = &operand.clone().transform(|e| Ok(Transformed::yes(unqualified(e)))).ok()?.data;
        let source = self.source(operand)?;
        let (id, own) =
            (ColumnPath::by_name(self.fields, &column_names(source)?).ok()?.id, source.get_type(&self.schema).ok()?);
        let on_x = operand
            .clone()
            .transform_down(|e| Ok(if e == *source { Transformed::complete(ident("x")) } else { Transformed::no(e) }));
        let schema = Arc::new(Schema::new(vec![Field::new("x", own.clone(), true)]));
        let function =
            self.session.create_physical_expr(on_x.ok()?.data, &DFSchema::try_from(schema.clone()).ok()?).ok()?;

        // Evenly spaced points of a range, with their results. A result that is null or out of order means overflow.
        let evaluate = |range: &RangeInclusive<i128>| -> Option<(Vec<i128>, ArrayRef)> {
            let stride = ((range.end() - range.start()) / STEPS).max(1);
            let points: Vec<i128> = (0..STEPS)
                .map(|step| (range.start() + step * stride).min(*range.end()))
                .chain([*range.end()])
                .collect();
            let values =
                Value::to_array(&Vec::from_iter(points.iter().map(|&point| Some(Value::Int(point)))), &own).ok()?;
            let results = function
                .evaluate(&RecordBatch::try_new(schema.clone(), vec![values]).ok()?)
                .ok()?
                .into_array(points.len())
                .ok()?;
            let rises = cmp::lt_eq(&results.slice(0, points.len() - 1), &results.slice(1, points.len() - 1)).ok()?;
            (rises.true_count() == rises.len()).then_some((points, results))
        };
        let is_nanos =
            |e: &Expr| Ok(matches!(e.get_type(&self.schema), Ok(DataType::Timestamp(TimeUnit::Nanosecond, _))));
        let domain =
            domains(&own, operand.exists(is_nanos).ok()?)?.into_iter().find(|domain| evaluate(domain).is_some())?;
        // The first value whose result reaches the literal, or passes it.
        let first = |passes: bool| {
            let (mut range, scalar) = (domain.clone(), literal.to_scalar().ok()?);
            loop {
                let (points, results) = evaluate(&range)?;
                let before =
                    if passes { cmp::lt_eq(&results, &scalar) } else { cmp::lt(&results, &scalar) }.ok()?.true_count();
                let Some(&reached) = points.get(before) else { return Some(range.end() + 1) };
                if before == 0 || reached == points[before - 1] + 1 {
                    return Some(reached);
                }
                range = points[before - 1] + 1..=reached;
            }
        };
        let (equal_from, above_from) = (first(false)?, first(true)?);

        // Where clocks change, order is kept only between times that are further apart than the change. That is an
        // hour or so, which can make a date come twice, but a few zones have skipped a whole day.
        let changes = |part: &Expr| {
            let zone = if let Ok(DataType::Timestamp(_, zone)) = part.get_type(&self.schema) { zone } else { None };
            Ok(zone.is_some_and(|zone| has_changing_offset(&zone)))
        };
        let hours = if matches!(literal.data_type(), DataType::Timestamp(..)) { 26 } else { 2 };
        let slack = match &own {
            DataType::Timestamp(..) if !self.is_for_rewrite && operand.exists(changes).ok()? => {
                per_day(&own)? / 24 * hours
            }
            _ => 0,
        };
        let below = |end: i128| Predicate::Test(id, Test::Lt(Value::Int(end + slack)));
        let from = |start: i128| Predicate::Test(id, Test::GtEq(Value::Int(start - slack)));
        let within = match op {
            Operator::Lt => below(equal_from),
            Operator::LtEq => below(above_from),
            Operator::Gt => from(above_from),
            Operator::GtEq => from(equal_from),
            Operator::Eq if slack == 0 && equal_from == above_from => Predicate::NEVER,
            Operator::Eq if slack == 0 && equal_from + 1 == above_from => {
                Predicate::is_in(id, [Value::Int(equal_from)])
            }
            Operator::Eq => Predicate::All(vec![from(equal_from), below(above_from)]),
            _ => Predicate::Any(vec![below(equal_from), from(above_from)]),
        };
        // Nothing is known of values outside the range that was searched.
        Some(Predicate::Any(vec![within, below(*domain.start()), from(domain.end() + 1)]))
    }

    /// The column under `expr`, if everything on the way down keeps order.
    fn source<'e>(&self, expr: &'e Expr) -> Option<&'e Expr> {
        use DataType::*;
        let is_ordered = |e: &Expr| {
            e.get_type(&self.schema).is_ok_and(|t| t.is_numeric() || matches!(t, Date32 | Date64 | Timestamp(..)))
        };
        let is_year = |part: &Expr| {
            part.as_literal().and_then(|part| part.try_as_str()?).is_some_and(|part| part.eq_ignore_ascii_case("year"))
        };
        let inner = match expr {
            _ if !is_ordered(expr) => return None,
            _ if column_names(expr).is_some() => return Some(expr),
            Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) => expr,
            _ if let Some((inner, constants)) = order_keeping_operand(expr) => {
                constants.iter().all(|shift| self.keeps_order(inner, shift)).then_some(inner)?
            }
            Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
                ("year" | "to_date", [inner]) | ("date_add" | "date_sub", [inner, Expr::Literal(..)]) => inner,
                ("date_part", [part, inner]) if is_year(part) => inner,
                ("date_trunc", [Expr::Literal(..), inner]) => inner,
                _ => return None,
            },
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                let (inner, shift) = match (op, left.as_literal(), right.as_literal()) {
                    (Operator::Plus | Operator::Minus, _, Some(shift)) => (left, shift),
                    (Operator::Plus, Some(shift), _) => (right, shift),
                    _ => return None,
                };
                self.keeps_order(inner, shift).then_some(inner)?
            }
            _ => return None,
        };
        self.source(inner)
    }

    /// A month after 30 January at 23:00 is later than a month after 31 January at 01:00.
    fn keeps_order(&self, shifted: &Expr, shift: &ScalarValue) -> bool {
        let has_months = matches!(shift, ScalarValue::IntervalYearMonth(_))
            || matches!(shift, ScalarValue::IntervalMonthDayNano(Some(interval)) if interval.months != 0);
        !has_months || shifted.get_type(&self.schema).is_ok_and(|kind| kind == DataType::Date32)
    }
}

fn unqualified(expr: Expr) -> Expr {
    if let Expr::Column(column) = expr { ident(column.name) } else { expr }
}

fn per_day(data_type: &DataType) -> Option<i128> {
    match data_type {
        DataType::Date32 => Some(1),
        DataType::Timestamp(TimeUnit::Microsecond, _) => Some(86_400_000_000),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => Some(86_400_000_000_000),
        _ => None,
    }
}

/// Ranges of a column's values to search in, widest first.
fn domains(data_type: &DataType, passes_through_nanoseconds: bool) -> Option<Vec<RangeInclusive<i128>>> {
    let around_zero = |limits: &[i128]| limits.iter().map(|&limit| -limit..=limit - 1).collect();
    Some(match data_type {
        DataType::Int32 => around_zero(&[1 << 31, 1 << 30, 1 << 15]),
        DataType::Int64 => around_zero(&[1 << 63, 1 << 62, 1 << 31]),
        DataType::Decimal128(precision, _) => {
            around_zero(&[10i128.pow(u32::from(*precision).min(37)) - 1, 10i128.pow(u32::from(*precision / 2))])
        }
        _ => {
            // In days: the years 1 to 9999, and the part of them that nanoseconds can count.
            let (per_day, days) = (per_day(data_type)?, [(-719_162, 2_932_896), (-100_000, 100_000)]);
            days[usize::from(passes_through_nanoseconds)..]
                .iter()
                .map(|(first, last)| first * per_day..=(last + 1) * per_day - 1)
                .collect()
        }
    })
}
