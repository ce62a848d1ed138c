//! Spark's types as Arrow's, and the type that several have in common.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, TimeUnit};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::logical_expr::Expr;

use super::cast::{self, name_of};
use super::cast_kernel::{DAYS, SPAN};
use crate::native::Native;
use crate::scope::{Purpose, Rules, Scope, Typed, digits, is_binary, is_datetime, is_instant};

#[derive(Debug)]
pub(crate) struct Spark;

impl Rules for Spark {
    fn common_type(&self, scope: Scope, operands: &mut [Typed], purpose: Purpose) -> Result<Option<DataType>> {
        // Spark has neither of these.
        if operands.iter().any(|own| matches!(own.kind, Time64(_) | Timestamp(TimeUnit::Nanosecond, _))) {
            return Native.common_type(scope, operands, purpose);
        }
        if operands.iter().all(|own| own.kind == operands[0].kind) {
            return Ok(operands.first().map(|first| first.kind.clone()));
        }
        // Beside a decimal, an integer that is written out has only its own digits.
        let is_short =
            purpose == Purpose::Comparison && operands.len() == 2 && operands.iter().any(|own| own.kind.is_decimal());
        let kinds =
            operands.iter().map(|own| match own.integer().filter(|_| is_short).and(crate::scope::digits_of(own)) {
                Some((whole, _)) => Decimal128(whole as u8, 0),
                None => usual(scope, &own.kind),
            });
        kinds
            .into_iter()
            .try_fold(Null, |common, own| {
                wider(scope, &common, &own).ok_or_else(|| {
                    plan_datafusion_err!(
                        "{} and {} have no common type; cast one of them",
                        name_of(&common),
                        name_of(&own)
                    )
                })
            })
            .map(Some)
    }

    fn coerce(&self, scope: Scope, operand: Typed, to: &DataType) -> Result<Expr> {
        cast::implied(scope, operand, to)
    }
}

/// The one Arrow type that stands for each of Spark's.
pub(super) fn usual(scope: Scope, kind: &DataType) -> DataType {
    match kind {
        Dictionary(_, values) => usual(scope, values),
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Float16 => Float32,
        Date64 => Date32,
        Timestamp(_, Some(_)) => scope.instant(),
        Timestamp(_, None) => crate::scope::WALL_CLOCK,
        LargeList(item) | FixedSizeList(item, _) => List(item.clone()),
        Duration(_) => SPAN,
        _ if kind.is_string() => Utf8View,
        _ if is_binary(kind) => Binary,
        _ => kind.clone(),
    }
}

/// `operand` in the type that stands for its own.
pub(super) fn in_usual_type(scope: Scope, operand: Typed) -> Result<Typed> {
    let kind = usual(scope, &operand.kind);
    Ok(Typed { expr: scope.coerce(operand, &kind)?, kind })
}

/// At most 38 digits, of which those after the point go first.
fn decimal(whole: i32, scale: i32) -> DataType {
    Decimal128((whole + scale).min(38) as u8, scale.min(38 - whole).max(0) as i8)
}

pub(super) fn wider(scope: Scope, a: &DataType, b: &DataType) -> Option<DataType> {
    let inner = |a: &Field, b: &Field| {
        let kind = wider(scope, &usual(scope, a.data_type()), &usual(scope, b.data_type()))?;
        Some(Arc::new(Field::new(a.name(), kind, a.is_nullable() || b.is_nullable())))
    };
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Utf8View, other) | (other, Utf8View) => match other {
            _ if other.is_integer() => Int64,
            _ if other.is_numeric() => Float64,
            Boolean | Binary | Date32 | Timestamp(..) => other.clone(),
            _ => return None,
        },
        _ if a.is_integer() && b.is_integer() => {
            (if a.primitive_width() > b.primitive_width() { a } else { b }).clone()
        }
        _ if let (Some(a), Some(b)) = (digits(a), digits(b)) => decimal(a.0.max(b.0), a.1.max(b.1)),
        _ if a.is_numeric() && b.is_numeric() => Float64,
        _ if is_datetime(a) && is_datetime(b) && (is_instant(a) || is_instant(b)) => scope.instant(),
        _ if is_datetime(a) && is_datetime(b) => crate::scope::WALL_CLOCK,
        _ if [a, b].iter().all(|own| **own == DAYS || **own == SPAN) => SPAN,
        (List(a), List(b)) => List(inner(a, b)?),
        (Map(a, _), Map(b, _)) => match (a.data_type(), b.data_type()) {
            (Struct(own), Struct(other)) => {
                let pair = own.iter().zip(other).map(|(a, b)| inner(a, b)).collect::<Option<Vec<_>>>()?;
                Map(Arc::new(Field::new_struct(a.name(), pair, false)), false)
            }
            _ => return None,
        },
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            Struct(a.iter().zip(b).map(|(a, b)| inner(a, b)).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}
