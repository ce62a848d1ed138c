//! Which casts Spark has, and which of them need a kernel of its own.

use arrow::datatypes::DataType::{self, *};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, TryCast};

use super::cast_kernel::{CAST, DAYS, MONTHS, SPAN, TRY_CAST, is_sparks_own};
use crate::kernels::convert::inner_types;
use crate::scope::{Scope, Typed, cast, is_binary, is_datetime, is_instant};

/// As Spark's `typeof` spells it.
pub(super) fn name_of(kind: &DataType) -> String {
    let name = match kind {
        Null => "void",
        Int8 => "tinyint",
        Int16 => "smallint",
        Int32 => "int",
        Int64 => "bigint",
        Float32 => "float",
        Float64 => "double",
        Decimal128(precision, scale) => return format!("decimal({precision},{scale})"),
        Date32 => "date",
        Timestamp(_, Some(_)) => "timestamp",
        Timestamp(_, None) => "timestamp_ntz",
        List(item) => return format!("array<{}>", name_of(item.data_type())),
        Map(entry, _) if let Struct(pair) = entry.data_type() => {
            return format!("map<{}>", Vec::from_iter(pair.iter().map(|own| name_of(own.data_type()))).join(","));
        }
        Struct(fields) => {
            let fields = fields.iter().map(|own| format!("{}:{}", own.name(), name_of(own.data_type())));
            return format!("struct<{}>", Vec::from_iter(fields).join(","));
        }
        _ if *kind == DAYS => "interval day",
        _ if *kind == MONTHS => "interval year to month",
        _ if *kind == SPAN => "interval day to second",
        _ if kind.is_string() => "string",
        _ if is_binary(kind) => "binary",
        other => return other.to_string().to_lowercase(),
    };
    name.into()
}

fn is_interval(kind: &DataType) -> bool {
    matches!(kind, Interval(_) | Duration(_))
}

fn has_text(kind: &DataType) -> bool {
    !is_interval(kind) && inner_types(kind, kind).unwrap_or_default().iter().all(|pair| has_text(pair.0))
}

fn is_allowed(from: &DataType, to: &DataType) -> bool {
    let both = |is: fn(&DataType) -> bool| is(from) && is(to);
    match inner_types(from, to) {
        Some(pairs) => pairs.iter().all(|pair| is_allowed(pair.0, pair.1)),
        None if let Dictionary(_, values) = from => is_allowed(values, to),
        None if to.is_string() => has_text(from),
        None => {
            from == to
                || from.is_null()
                || (from.is_string() && !to.is_nested() && !is_interval(to))
                || both(|own| own.is_numeric() || *own == Boolean)
                || both(|own| own.is_numeric() || is_instant(own))
                || [is_datetime, is_binary, |own: &DataType| matches!(own, Duration(_))].into_iter().any(both)
                || both(|own| matches!(own, Time32(_) | Time64(_)))
                || both(|own| matches!(own, List(_) | LargeList(_) | FixedSizeList(..)))
                || (*from == DAYS && (to.is_integer() || *to == SPAN))
        }
    }
}

/// A cast that the statement has.
pub(super) fn written(scope: Scope, operand: Typed, to: &DataType, is_try: bool) -> Result<Expr> {
    let Typed { expr, kind: from } = operand;
    if !is_allowed(&from, to) {
        return plan_err!("{} cannot be cast to {} in Spark's dialect", name_of(&from), name_of(to));
    }
    // A file's timestamps come in its own zone.
    let (expr, from) = match from {
        Timestamp(unit, Some(zone)) if zone != *scope.zone => {
            let own = Timestamp(unit, Some(scope.zone.clone()));
            (cast(expr, &own), own)
        }
        Dictionary(_, values) => (cast(expr, &values), *values),
        other => (expr, other),
    };
    Ok(match (is_sparks_own(&from, to), is_try) {
        _ if from == *to => cast(expr, to),
        (true, false) => CAST.call(vec![expr], to)?,
        (true, true) => TRY_CAST.call(vec![expr], to)?,
        (false, false) => cast(expr, to),
        (false, true) => Expr::TryCast(TryCast::new(expr.into(), to.clone())),
    })
}

/// A cast that the rules imply.
pub(super) fn implied(scope: Scope, operand: Typed, to: &DataType) -> Result<Expr> {
    match operand.expr.as_literal() {
        Some(value) if value.is_null() || (operand.kind.is_string() && to.is_string()) => Ok(Expr::Literal(
            if value.is_null() { datafusion::common::ScalarValue::try_new_null(to)? } else { value.cast_to(to)? },
            None,
        )),
        _ => written(scope, operand, to, false),
    }
}
