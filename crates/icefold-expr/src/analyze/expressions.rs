//! The kernels that stand in for DataFusion's casts, operators and functions.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::TimeUnit;
use chrono::{DateTime, Utc};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{BinaryExpr, Case, Cast, Expr, ExprSchemable, Operator, TryCast, binary_expr, lit};

use crate::kernel::Kernel;
use crate::kernels::bounded::{self, WITHIN_LIMITS};
use crate::kernels::convert::{self, CONVERT, TRY_CONVERT};
use crate::kernels::floats::{GREATEST, LEAST, comparable, has_floats};
use crate::kernels::{arithmetic, evaluation, sliding, time};
use crate::lower::{choose, is_comparison};
use crate::scope::Typed;
use crate::zone::has_changing_offset;

/// What these would be simplified to has other nulls or overflows than they have, or is no faster.
const KEPT_AS_WRITTEN: [&str; 7] = ["power", "log", "array_has", "regexp_like", "starts_with", "concat", "concat_ws"];
/// A condition of more parts than this is not repeated to guard another.
const MAX_GUARD_PARTS: usize = 50;

fn has_case(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::Case(_)))).unwrap_or(true)
}

pub(super) struct Rewriter<'a> {
    zone: &'a str,
    batch_limit: usize,
    schema: &'a DFSchema,
    context: SimplifyContext,
}

impl<'a> Rewriter<'a> {
    pub(super) fn new(
        zone: &'a str,
        started: DateTime<Utc>,
        batch_limit: usize,
        schema: &'a Arc<DFSchema>,
        options: &Arc<ConfigOptions>,
    ) -> Self {
        let context = SimplifyContext::builder().with_schema(schema.clone()).with_config_options(options.clone());
        Self { zone, batch_limit, schema, context: context.with_query_execution_start_time(Some(started)).build() }
    }

    pub(super) fn rewrite(&self, expr: Expr) -> Result<Expr> {
        let spelled_out = expr.transform_up(|part| self.spelled_out(part).map(Transformed::yes))?.data;
        Ok(spelled_out.transform_up(|part| self.exact(part).map(Transformed::yes))?.data)
    }

    fn kind(&self, expr: &Expr) -> Result<DataType> {
        expr.get_type(self.schema)
    }

    fn compared(&self, expr: &mut Expr) -> Result<()> {
        let kind = self.kind(expr)?;
        *expr = comparable(std::mem::take(expr), &kind)?;
        Ok(())
    }

    /// Some functions, such as `now` and `coalesce`, cannot run until they are turned into something else.
    fn spelled_out(&self, expr: Expr) -> Result<Expr> {
        Ok(match expr {
            Expr::Alias(alias) if alias.metadata.is_none() => *alias.expr,
            // The type of `round` depends on whether its digits are a literal, and must not change as constants are folded.
            Expr::Cast(Cast { expr, field })
                if let (Some(ScalarValue::Int64(Some(whole))), Int32) = (expr.as_literal(), field.data_type())
                    && let Ok(narrow) = i32::try_from(*whole) =>
            {
                lit(narrow)
            }
            Expr::ScalarFunction(ScalarFunction { func, args })
                if ["coalesce", "nvl"].contains(&func.name()) && args.iter().rev().skip(1).any(Expr::is_volatile) =>
            {
                let kind = self.kind(&args[0])?;
                evaluation::COALESCE.call(args, &kind)?
            }
            Expr::ScalarFunction(ScalarFunction { func, args }) if !KEPT_AS_WRITTEN.contains(&func.name()) => {
                match func.simplify(args, &self.context)? {
                    ExprSimplifyResult::Original(args) => Expr::ScalarFunction(ScalarFunction { func, args }),
                    ExprSimplifyResult::Simplified(other) => other,
                }
            }
            Expr::AggregateFunction(call) if let Some(simplify) = call.func.simplify() => {
                simplify(call, &self.context)?
            }
            Expr::WindowFunction(call) if let Some(simplify) = call.simplify() => simplify(*call, &self.context)?,
            other => other,
        })
    }

    fn exact(&self, mut expr: Expr) -> Result<Expr> {
        match &mut expr {
            Expr::Cast(Cast { expr: operand, field }) | Expr::TryCast(TryCast { expr: operand, field }) => {
                let (from, to) = (self.kind(operand)?, field.data_type().clone());
                if convert::is_needed(&from, &to) && has_same_order(&from, &to) {
                    let arguments = vec![std::mem::take(&mut **operand), lit(self.zone)];
                    return if matches!(expr, Expr::Cast(_)) { CONVERT } else { TRY_CONVERT }.call(arguments, &to);
                }
            }
            Expr::Negative(operand)
                if !self.kind(operand)?.is_null() && !matches!(self.kind(operand)?, Timestamp(..)) =>
            {
                let kind = self.kind(operand)?;
                return arithmetic::NEGATE.call(vec![std::mem::take(operand)], &kind);
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => {
                [left, right].into_iter().try_for_each(|operand| self.compared(operand))?
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                return self.binary(std::mem::take(left), *op, std::mem::take(right));
            }
            Expr::Between(own) => {
                let mut operands = [&mut *own.expr, &mut own.low, &mut own.high];
                operands.iter_mut().try_for_each(|operand| self.compared(operand))?;
                if operands[0].is_volatile() {
                    let test = evaluation::BETWEEN.call(operands.map(std::mem::take).into(), &Boolean)?;
                    return Ok(if own.negated { !test } else { test });
                }
            }
            Expr::InList(own) => {
                own.list.iter_mut().chain([&mut *own.expr]).try_for_each(|item| self.compared(item))?;
                for item in own.list.iter_mut().filter(|item| has_case(item)) {
                    let kind = self.kind(item)?;
                    *item = evaluation::VARYING.call(vec![std::mem::take(item)], &kind)?;
                }
            }
            Expr::Case(Case { expr: Some(operand), when_then_expr, .. }) => when_then_expr
                .iter_mut()
                .map(|branch| &mut branch.0)
                .chain([operand])
                .try_for_each(|own| self.compared(own))?,
            Expr::AggregateFunction(own) => {
                let params = &mut own.params;
                let distinct = params.args.iter_mut().filter(|_| params.distinct);
                distinct
                    .chain(params.order_by.iter_mut().map(|key| &mut key.expr))
                    .try_for_each(|key| self.compared(key))?
            }
            Expr::WindowFunction(own) => {
                if let ([value], false) = (&own.params.args[..], own.params.distinct)
                    && !own.params.window_frame.start_bound.is_unbounded()
                    && let (Some(stand_in), Float64) = (sliding::stand_in(own.fun.name()), self.kind(value)?)
                {
                    own.fun = stand_in.into();
                }
                let params = &mut own.params;
                let keys = params.partition_by.iter_mut().chain(params.order_by.iter_mut().map(|key| &mut key.expr));
                keys.into_iter().try_for_each(|key| self.compared(key))?
            }
            Expr::ScalarFunction(_) => return self.function(expr),
            _ => {}
        }
        Ok(expr)
    }

    fn binary(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        use Operator::*;
        let checked = match op {
            And | Or => {
                let right = guarded(&left, op, right)?;
                return Ok(binary_expr(left, op, right));
            }
            Plus => arithmetic::ADD,
            Minus => arithmetic::SUBTRACT,
            Multiply => arithmetic::MULTIPLY,
            StringConcat => return self.within_limits(binary_expr(left, op, right)),
            _ => return Ok(binary_expr(left, op, right)),
        };
        let typed = |expr: Expr| Result::<Typed>::Ok(Typed { kind: self.kind(&expr)?, expr });
        let (mut left, mut right) = (typed(left)?, typed(right)?);
        if op == Plus && (matches!(left.kind, Interval(_)) || left.integer().is_some()) {
            std::mem::swap(&mut left, &mut right);
        }
        let (kernel, kind) = match (&left.kind, &right.kind) {
            (Date32 | Timestamp(..), Interval(_)) if op == Plus => (time::ADD_INTERVAL, left.kind.clone()),
            (Date32 | Timestamp(..), Interval(_)) if op == Minus => (time::SUBTRACT_INTERVAL, left.kind.clone()),
            (kind, _) if kind.is_integer() && self.can_overflow(&left, op, &right)? => (checked, kind.clone()),
            (Decimal128(..), Decimal128(..)) => {
                let coercer = datafusion::logical_expr::binary::BinaryTypeCoercer::new(&left.kind, &op, &right.kind);
                match coercer.get_result_type()? {
                    kind @ Decimal128(38, _) => (checked, kind),
                    _ => return Ok(binary_expr(left.expr, op, right.expr)),
                }
            }
            _ => return Ok(binary_expr(left.expr, op, right.expr)),
        };
        kernel.call(vec![left.expr, right.expr], &kind)
    }

    /// Most sums are of small constants and of integers that were just widened.
    fn can_overflow(&self, left: &Typed, op: Operator, right: &Typed) -> Result<bool> {
        let width = |kind: &DataType| 8 * kind.primitive_width().filter(|_| kind.is_integer()).unwrap_or(8) as u32;
        let bits = |own: &Typed| -> Result<u32> {
            Ok(match (own.integer(), &own.expr) {
                (Some(value), _) => 128 - value.unsigned_abs().leading_zeros(),
                (_, Expr::Cast(cast)) => width(&self.kind(&cast.expr)?),
                _ => 64,
            })
        };
        let (a, b) = (bits(left)?, bits(right)?);
        Ok(left.kind.is_unsigned_integer()
            || if op == Operator::Multiply { a + b } else { a.max(b) + 1 } >= width(&left.kind))
    }

    fn within_limits(&self, expr: Expr) -> Result<Expr> {
        let kind = self.kind(&expr)?;
        WITHIN_LIMITS.call_within(self.batch_limit, vec![expr], &kind)
    }

    fn function(&self, mut expr: Expr) -> Result<Expr> {
        if let Some((kernel, arguments)) = Kernel::of(&expr) {
            return match kernel.can_grow() {
                true => kernel.call_within(self.batch_limit, arguments.to_vec(), &self.kind(&expr)?),
                false => Ok(expr),
            };
        }
        let kind = self.kind(&expr)?;
        let Expr::ScalarFunction(ScalarFunction { func, args }) = &mut expr else { return Ok(expr) };
        if !crate::builtins::is_datafusions(func) && !["year", "month", "day", "hour"].contains(&func.name()) {
            return Ok(expr);
        }
        let first = args.first().and_then(|own| own.as_literal()?.try_as_str()?).unwrap_or_default().to_lowercase();
        match (func.name(), &mut args[..]) {
            (name, _) if let Some(kernel) = bounded::FUNCTIONS.iter().find(|own| own.name == name) => {
                return kernel.call_within(self.batch_limit, std::mem::take(args), &kind);
            }
            ("concat" | "concat_ws" | "array_concat" | "array_to_string", _) => return self.within_limits(expr),
            ("date_trunc", [_, time]) if matches!(kind, Timestamp(..)) && time::UNITS.contains(&&*first) => {
                return time::TRUNCATE.call(vec![std::mem::take(time), lit(first)], &kind);
            }
            // Arrow knows no summer time after 2099.
            ("date_part", [_, time]) | ("year" | "month" | "day" | "hour", [time]) if !first.contains("epoch") => {
                if let Timestamp(TimeUnit::Microsecond, Some(zone)) = self.kind(time)?
                    && has_changing_offset(&zone)
                {
                    *time = CONVERT.call(vec![std::mem::take(time), lit(&*zone)], &crate::scope::WALL_CLOCK)?;
                }
            }
            // It takes a constant beside a column for a column of one row.
            ("map", both) if both.iter().any(|own| own.any_column_refs() || own.is_volatile()) => {
                for own in both {
                    let kind = self.kind(own)?;
                    *own = evaluation::AS_COLUMN.call(vec![std::mem::take(own)], &kind)?;
                }
            }
            ("greatest", _) if has_floats(&kind) => return GREATEST.call(std::mem::take(args), &kind),
            ("least", _) if has_floats(&kind) => return LEAST.call(std::mem::take(args), &kind),
            ("array_has" | "array_has_any" | "array_has_all" | "array_position", _)
            | ("array_distinct" | "array_sort" | "array_min" | "array_max", _) => {
                args.iter_mut().try_for_each(|argument| self.compared(argument))?
            }
            _ => {}
        }
        Ok(expr)
    }
}

/// Whether the fields of structs stay in their places. DataFusion's cast goes by their names.
fn has_same_order(from: &DataType, to: &DataType) -> bool {
    let is_moved = match (from, to) {
        (Struct(from), Struct(to)) => {
            from.iter().zip(to).any(|(own, other)| own.name() != other.name() && to.find(own.name()).is_some())
        }
        _ => false,
    };
    !is_moved && convert::inner_types(from, to).unwrap_or_default().iter().all(|pair| has_same_order(pair.0, pair.1))
}

/// In `n <> 0 AND 10 / n > 1`, the right side must not fail on rows that the left has decided.
fn guarded(left: &Expr, op: Operator, right: Expr) -> Result<Expr> {
    let can_fail = |part: &Expr| {
        let divisor = match (part, Kernel::of(part)) {
            (Expr::BinaryExpr(BinaryExpr { op: Operator::Divide | Operator::Modulo, right, .. }), _) => Some(&**right),
            (_, Some((kernel, [_, operand]))) if crate::spark::can_be_guarded(kernel) => Some(operand),
            (_, Some((kernel, [operand]))) if crate::spark::can_be_guarded(kernel) => Some(operand),
            _ => None,
        };
        Ok(divisor.is_some_and(|own| !own.column_refs().is_disjoint(&left.column_refs())))
    };
    let mut parts = 0;
    let is_unfit = |part: &Expr| {
        parts += 1;
        let has_subquery =
            matches!(part, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) | Expr::SetComparison(_));
        Ok(parts > MAX_GUARD_PARTS
            || has_subquery
            || part.is_volatile_node()
            || matches!(part, Expr::OuterReferenceColumn(..)))
    };
    // An equality of columns may be a join's key, which must stay in sight.
    let is_key = |own: &&Expr| matches!(own, Expr::BinaryExpr(test) if test.op == Operator::Eq && test.left.any_column_refs() && test.right.any_column_refs());
    let has_key = datafusion::logical_expr::utils::split_conjunction(&right).iter().any(is_key);
    if left.exists(is_unfit)? || has_key || right.contains_outer() || !right.exists(can_fail)? {
        return Ok(right);
    }
    let is_decided = if op == Operator::And { left.clone().is_false() } else { left.clone().is_true() };
    Ok(choose(is_decided, lit(op == Operator::Or), right))
}
