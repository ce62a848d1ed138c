//! The casts in which Arrow's would overflow unseen, round twice, or lose the session's zone.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::DataType::*;
use arrow::datatypes::*;
use arrow::util::display::array_value_to_string;
use chrono::Utc;
use datafusion::common::{Result, ScalarValue, exec_err};

use super::decimals;
use crate::kernel::{Call, Kernel, wholes};
use crate::zone::{Clock, DAY_SECONDS, per_second};

/// Takes a value and the session's zone.
pub(crate) const CONVERT: Kernel = Kernel::new("convert", |call| run(call, false)).strict().keeping_order();
pub(crate) const TRY_CONVERT: Kernel = Kernel::new("try_convert", |call| run(call, true)).keeping_order();

/// Microseconds as nanoseconds, for comparison: a time that those cannot count is beyond all that they can.
pub(crate) const SATURATE: Kernel =
    Kernel::new("saturate", |call| call.map(|row| row.whole(0).saturating_mul(1000))).strict().keeping_order();

fn run(call: &Call, is_try: bool) -> Result<ArrayRef> {
    convert(&call.array(0)?, call.returns, call.constant_text(1).unwrap_or_default(), is_try)
}

/// What `CAST` makes of `value` in a session whose zone is `zone`.
pub fn converted(value: &ScalarValue, to: &DataType, zone: &str) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&convert(&value.to_array()?, to, zone, false)?, 0)
}

/// The types within two nested types of the same shape, paired by place.
pub(crate) fn inner_types<'a>(from: &'a DataType, to: &'a DataType) -> Option<Vec<(&'a DataType, &'a DataType)>> {
    match (from, to) {
        (List(from), List(to)) | (Map(from, _), Map(to, _)) => Some(vec![(from.data_type(), to.data_type())]),
        (Struct(from), Struct(to)) if from.len() == to.len() => {
            Some(from.iter().zip(to).map(|(from, to)| (from.data_type(), to.data_type())).collect())
        }
        _ => None,
    }
}

/// Whether Arrow's own cast will not do.
pub(crate) fn is_needed(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (Timestamp(unit, zone), Timestamp(other, wanted)) => unit != other || zone.is_some() != wanted.is_some(),
        (Date32, Timestamp(..)) | (Timestamp(_, Some(_)), Date32 | Time64(_)) | (Float64, Float32) => true,
        (Decimal128(..), Float32 | Float64) | (Float32 | Float64, Decimal128(..)) => true,
        (_, Timestamp(..) | Decimal128(..) | FixedSizeBinary(16)) => from.is_string(),
        _ => inner_types(from, to).is_some_and(|pairs| pairs.iter().any(|pair| is_needed(pair.0, pair.1))),
    }
}

/// Casts what is within a nested value with `each`, by place. `None` unless `to` has the same shape.
pub(crate) fn nested(
    values: &ArrayRef,
    to: &DataType,
    each: &dyn Fn(&ArrayRef, &DataType) -> Result<ArrayRef>,
) -> Result<Option<ArrayRef>> {
    let Some(pairs) = inner_types(values.data_type(), to) else { return Ok(None) };
    // Values that no row has any more must not make it fail.
    let rows = UInt32Array::from_iter((0..values.len()).map(|row| values.is_valid(row).then_some(row as u32)));
    let data = arrow::compute::take(values, &rows, None)?.to_data();
    let children = data.child_data().iter().zip(pairs);
    let children = children.map(|(child, pair)| Ok(each(&make_array(child.clone()), pair.1)?.to_data()));
    let children = children.collect::<Result<_>>()?;
    Ok(Some(make_array(data.into_builder().data_type(to.clone()).child_data(children).build()?)))
}

/// Whether the text of a timestamp names its own offset or zone.
pub(crate) fn has_offset(text: &str) -> bool {
    text.trim().get(11..).is_some_and(|time| time.contains(|c: char| c == '+' || c == '-' || c.is_alphabetic()))
}

/// `result` has a null for each of `values` that could not be cast, which unless `is_try` is an error.
pub(crate) fn all_or_error(values: &ArrayRef, result: ArrayRef, is_try: bool) -> Result<ArrayRef> {
    if is_try || result.null_count() == values.logical_null_count() {
        return Ok(result);
    }
    let row = (0..values.len()).find(|&row| result.is_null(row) && values.is_valid(row)).unwrap_or(0);
    let value = String::from_iter(array_value_to_string(values, row)?.chars().take(100));
    exec_err!("'{value}' cannot be cast to {}; TRY_CAST gives null for such a value", result.data_type())
}

pub(crate) fn convert(values: &ArrayRef, to: &DataType, zone: &str, is_try: bool) -> Result<ArrayRef> {
    let from = values.data_type();
    if !is_needed(from, to) {
        return Ok(cast_with_options(values, to, &CastOptions { safe: is_try, ..CastOptions::default() })?);
    }
    if let Some(result) = nested(values, to, &|inner, to| convert(inner, to, zone, is_try))? {
        return Ok(result);
    }
    let texts = || cast(values, &Utf8View).map(|texts| texts.as_string_view().clone());
    let result: ArrayRef = match (from, to) {
        (Float64, Float32) => Arc::new(values.as_primitive::<Float64Type>().unary_opt::<_, Float32Type>(|wide| {
            Some(wide as f32).filter(|narrow| narrow.is_finite() || !wide.is_finite())
        })),
        (Decimal128(_, scale), Float64) => Arc::new(
            values.as_primitive::<Decimal128Type>().unary::<_, Float64Type>(|own| decimals::to_double(own, *scale)),
        ),
        (Decimal128(_, scale), Float32) => Arc::new(
            values.as_primitive::<Decimal128Type>().unary::<_, Float32Type>(|own| decimals::to_float(own, *scale)),
        ),
        // A float stands for the shortest number that rounds to it.
        (_, Decimal128(precision, scale)) => {
            let digits = |text: &str| decimals::fit(&decimals::parse(text.trim())?, *precision, *scale);
            Arc::new(Decimal128Array::from_iter(texts()?.iter().map(|text| digits(text?))).with_data_type(to.clone()))
        }
        (_, Timestamp(unit, wanted)) if from.is_string() => {
            let (utc, local) = (Clock::new(None, *unit)?, Clock::new(Some(wanted.as_deref().unwrap_or(zone)), *unit)?);
            let read = |text: &str| {
                let time = utc.read(string_to_datetime(&Utc, text.trim()).ok()?.naive_utc(), None).ok()?;
                match (has_offset(text), wanted) {
                    (true, None) => local.wall(time).ok(),
                    (false, Some(_)) => local.instant(time, None).ok(),
                    _ => Some(time),
                }
            };
            cast(&Int64Array::from_iter(texts()?.iter().map(|text| read(text?))), to)?
        }
        (_, FixedSizeBinary(16)) => {
            let read = |text: Option<&str>| uuid::Uuid::parse_str(text?.trim()).ok().map(uuid::Uuid::into_bytes);
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(texts()?.iter().map(read), 16)?)
        }
        _ => times(values, to, zone)?,
    };
    all_or_error(values, result, is_try)
}

/// Between dates, times and timestamps, with null for what is out of range.
fn times(values: &ArrayRef, to: &DataType, zone: &str) -> Result<ArrayRef> {
    let ticks_per_day = |kind: &DataType| match kind {
        Timestamp(unit, _) | Time64(unit) => per_second(*unit) * DAY_SECONDS,
        _ => 1,
    };
    let from = values.data_type();
    let (before, after) = (ticks_per_day(from), ticks_per_day(to));
    let source = match (from, to) {
        (Timestamp(_, Some(_)), Timestamp(_, Some(_))) => Clock::of(&Null)?,
        (Timestamp(unit, Some(_)), Timestamp(_, None)) => Clock::new(Some(zone), *unit)?,
        _ => Clock::of(from)?,
    };
    let target = Clock::of(if matches!(from, Timestamp(_, Some(_))) { &Null } else { to })?;
    let is_time_of_day = matches!(to, Time64(_));
    let result = wholes(values)?.unary_opt::<_, Int64Type>(|value| {
        let wall = source.wall(value).ok()?;
        let wall = if is_time_of_day { wall.rem_euclid(before) } else { wall };
        let wall = if after >= before { wall.checked_mul(after / before)? } else { wall.div_euclid(before / after) };
        target.instant(wall, None).ok()
    });
    Ok(if *to == Date32 { cast(&cast(&result, &Int32)?, to)? } else { cast(&result, to)? })
}
