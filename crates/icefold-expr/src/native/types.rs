//! The common types of DataFusion's dialect, where DataFusion's own choice would round a value or shift a time.

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::TimeUnit;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, ExprSchemable, lit};

use crate::kernels::convert::{converted, has_offset};
use crate::lower::has_nanoseconds;
use crate::scope::{Purpose, Rules, Scope, Typed, cast, digits_of, is_datetime, is_instant};

/// A double holds every number of this many digits.
const DOUBLE_DIGITS: i32 = 15;

#[derive(Debug)]
pub(crate) struct Native;

/// Digits with perhaps a sign and a point, as an integer or a decimal.
pub(crate) fn exact_number(text: &str) -> Option<ScalarValue> {
    if let Ok(integer) = text.parse::<i64>() {
        return Some(integer.into());
    }
    let (whole, part) = text.split_once('.').unwrap_or((text, ""));
    let digits: i128 = [whole, part].concat().parse().ok().filter(|_| !part.starts_with(['+', '-']))?;
    let precision = (digits.unsigned_abs().checked_ilog10().unwrap_or(0) as usize + 1).max(part.len());
    (precision <= 38).then_some(ScalarValue::Decimal128(Some(digits), precision as u8, part.len() as i8))
}

/// Whether a number written with a point has made `operand` a decimal.
pub(super) fn has_written_decimal(operand: &Typed) -> bool {
    let search = |part: &Expr| {
        Ok(match part {
            Expr::Literal(ScalarValue::Decimal128(_, _, 1..), _) => TreeNodeRecursion::Stop,
            Expr::Cast(cast) if cast.expr.as_literal().is_some() => TreeNodeRecursion::Jump,
            _ => TreeNodeRecursion::Continue,
        })
    };
    operand.kind.is_decimal() && matches!(operand.expr.apply(search), Ok(TreeNodeRecursion::Stop))
}

impl Rules for Native {
    fn common_type(&self, scope: Scope, operands: &mut [Typed], purpose: Purpose) -> Result<Option<DataType>> {
        let is_exact = |own: &Typed| own.kind.is_integer() || own.kind.is_decimal();
        if purpose == Purpose::Comparison
            && operands.iter().any(is_exact)
            && !operands.iter().any(|own| own.kind.is_floating())
        {
            // Cast to the other side's type, '4.075' would equal 4.08.
            for operand in operands.iter_mut() {
                let number = |text: &str| exact_number(text).or_else(|| text.parse::<f64>().ok().map(Into::into));
                if let Some(number) = operand.text().and_then(|text| number(text.trim())) {
                    *operand = number.into();
                }
            }
        }
        let known = Vec::from_iter(operands.iter().filter(|own| !own.kind.is_null()));
        let any = |test: fn(&DataType) -> bool| known.iter().any(|own| test(&own.kind));
        let all_or_text = |test: fn(&DataType) -> bool| known.iter().all(|own| test(&own.kind) || own.kind.is_string());
        let any_text = |test: fn(&str) -> bool| known.iter().any(|own| own.text().is_some_and(test));
        let is_fine = any(|kind| matches!(kind, Timestamp(TimeUnit::Nanosecond, _) | Time64(TimeUnit::Nanosecond)));
        let unit = || if is_fine || any_text(has_nanoseconds) { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };

        Ok(if any(is_datetime) && any(DataType::is_numeric) {
            return plan_err!(
                "a date or timestamp and a number have no common type; write a date as DATE '2026-01-26'"
            );
        } else if any(|kind| matches!(kind, Timestamp(..))) && all_or_text(is_datetime) {
            // A result keeps a zone that its operands agree on, as after AT TIME ZONE.
            let zone_of = |own: &&Typed| if let Timestamp(_, zone) = &own.kind { zone.clone() } else { None };
            let is_all_instants = known.iter().all(|own| is_instant(&own.kind));
            let zone = known.iter().find_map(zone_of).filter(|_| is_all_instants).unwrap_or_else(|| scope.zone.clone());
            Some(Timestamp(unit(), (any(is_instant) || any_text(has_offset)).then_some(zone)))
        } else if any(|kind| matches!(kind, Time64(_))) && all_or_text(|kind| matches!(kind, Time32(_) | Time64(_))) {
            Some(Time64(unit()))
        } else if any(DataType::is_decimal) && all_or_text(DataType::is_numeric) {
            let exact = || known.iter().filter_map(|own| digits_of(own));
            let (whole, scale) = exact().fold((0, 0), |most, own| (most.0.max(own.0), most.1.max(own.1)));
            match (any(DataType::is_floating), any(DataType::is_string), purpose) {
                (true, ..) => Some(Float64),
                (_, true, Purpose::Comparison) if whole + scale <= DOUBLE_DIGITS => Some(Float64),
                (_, true, Purpose::Comparison) => Some(Decimal256(76, 38)),
                (_, true, Purpose::Choice) => None,
                _ if whole + scale > 38
                    && (purpose == Purpose::Comparison || any(|kind| matches!(kind, Decimal256(..)))) =>
                {
                    Some(Decimal256((whole + scale).min(76) as u8, scale as i8))
                }
                _ => Some(Decimal128((whole + scale).clamp(1, 38) as u8, scale as i8)),
            }
        } else if !known.is_empty() && known.iter().all(|own| matches!(own.kind, List(_))) {
            let item = |own: &&Typed| match &own.kind {
                List(item) => Some(Typed { expr: Expr::default(), kind: item.data_type().clone() }),
                _ => None,
            };
            let common = self.common_type(scope, &mut Vec::from_iter(known.iter().filter_map(item)), purpose)?;
            common.map(|item| DataType::new_list(item, true))
        } else {
            None
        })
    }

    fn coerce(&self, scope: Scope, operand: Typed, to: &DataType) -> Result<Expr> {
        match operand.expr {
            Expr::Literal(value, _) if !to.is_nested() => Ok(lit(converted(&value, to, scope.zone)?)),
            other if to.is_nested() => other.cast_to(to, scope.schema),
            other => Ok(cast(other, to)),
        }
    }
}
