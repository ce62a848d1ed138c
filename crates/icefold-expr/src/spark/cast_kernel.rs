//! The casts in which Spark has its own way: to and from text, and between numbers and timestamps.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::DataType::*;
use arrow::datatypes::*;
use datafusion::common::{Result, exec_err};

use super::spelled;
use crate::kernel::{Kernel, narrowed, wholes};
use crate::kernels::convert::{all_or_error, convert, inner_types, nested};
use crate::kernels::decimals;
use crate::zone::{Clock, DAY_MICROS, MICROS, date_of};

/// Spark's three kinds of interval.
pub(super) const MONTHS: DataType = Interval(IntervalUnit::YearMonth);
pub(super) const DAYS: DataType = Interval(IntervalUnit::MonthDayNano);
pub(super) const SPAN: DataType = Duration(TimeUnit::Microsecond);

pub(super) const CAST: Kernel =
    Kernel::new("cast", |call| run(&call.array(0)?, call.returns, false)).in_family("spark_");
pub(super) const TRY_CAST: Kernel =
    Kernel::new("try_cast", |call| run(&call.array(0)?, call.returns, true)).in_family("spark_");
pub(super) const KERNELS: &[Kernel] = &[CAST, TRY_CAST];

/// Whether the cast that both dialects share would give another value.
pub(super) fn is_sparks_own(from: &DataType, to: &DataType) -> bool {
    let is_time = |kind: &DataType| matches!(kind, Timestamp(..));
    match (from, to) {
        (Null, _) => false,
        _ if inner_types(from, to).is_some() => true,
        _ if from.is_string() => to.is_numeric() || matches!(to, Boolean | Date32 | Timestamp(..)),
        _ if to.is_string() => from.is_floating() || from.is_nested() || matches!(from, Date32 | Timestamp(..)),
        (Float64, Float32) | (Float32 | Float64, Int64 | Decimal128(..)) => true,
        (Boolean, Decimal128(..)) | (Decimal128(..), Boolean) => true,
        _ => *from == DAYS || (from.is_numeric() && is_time(to)) || (is_time(from) && to.is_numeric()),
    }
}

fn run(values: &ArrayRef, to: &DataType, is_try: bool) -> Result<ArrayRef> {
    let from = values.data_type();
    if from == to || !is_sparks_own(from, to) {
        let zone = if let Timestamp(_, Some(zone)) = from { zone } else { "+00:00" };
        return convert(values, to, zone, is_try);
    }
    if let Some(result) = nested(values, to, &|inner, to| run(inner, to, is_try))? {
        return Ok(result);
    }
    let doubles = || Result::<Float64Array>::Ok(convert(values, &Float64, "", false)?.as_primitive().clone());
    let result: ArrayRef = match (from, to) {
        _ if from.is_string() => from_text(cast(values, &Utf8View)?.as_string_view(), to)?,
        _ if to.is_string() => cast(&StringViewArray::from_iter(texts(values)?), to)?,
        (Float64, Float32) => cast(values, to)?,
        // Two to the 63rd is the nearest double to the largest BIGINT, and is taken for it.
        (Float32 | Float64, Int64) => {
            Arc::new(doubles()?.unary_opt::<_, Int64Type>(|own| (own.abs() <= i64::MAX as f64).then_some(own as i64)))
        }
        (Float32 | Float64, _) if to.is_decimal() => {
            let finite = doubles()?.unary_opt::<_, Float64Type>(|own| own.is_finite().then_some(own));
            return convert(&(Arc::new(finite) as ArrayRef), to, "", is_try);
        }
        (Boolean, _) => cast(&cast(values, &Int32)?, to)?,
        (_, Boolean) => Arc::new(BooleanArray::from_unary(values.as_primitive::<Decimal128Type>(), |own| own != 0)),
        (Interval(_), _) => {
            let per_day = if *to == SPAN { DAY_MICROS } else { 1 };
            let days = |span: IntervalMonthDayNano| {
                i64::from(span.days).checked_mul(per_day).filter(|_| span.months == 0 && span.nanoseconds == 0)
            };
            cast(&values.as_primitive::<IntervalMonthDayNanoType>().unary_opt::<_, Int64Type>(days), to)?
        }
        (Timestamp(..), _) => {
            let (ticks, second) = (wholes(values)?, Clock::of(from)?.per_second);
            let seconds: ArrayRef = match to.is_integer() {
                true => Arc::new(ticks.unary::<_, Int64Type>(|own| own.div_euclid(second))),
                false if to.is_decimal() => Arc::new(
                    ticks.unary::<_, Decimal128Type>(i128::from).with_data_type(Decimal128(19, second.ilog10() as i8)),
                ),
                false => Arc::new(ticks.unary::<_, Float64Type>(|own| own as f64 / second as f64)),
            };
            return run(&seconds, to, is_try);
        }
        (Float32 | Float64, _) => {
            let micros = |own: f64| {
                Some(own * MICROS as f64).filter(|micros| micros.abs() < i64::MAX as f64).map(|micros| micros as i64)
            };
            cast(&doubles()?.unary_opt::<_, Int64Type>(micros), to)?
        }
        (Decimal128(_, scale), _) => {
            let micros = |own: i128| {
                (own.checked_mul(MICROS.into())? / 10i128.checked_pow((*scale).try_into().ok()?)?).try_into().ok()
            };
            cast(&values.as_primitive::<Decimal128Type>().unary_opt::<_, Int64Type>(micros), to)?
        }
        _ => cast(&wholes(values)?.unary_opt::<_, Int64Type>(|own| own.checked_mul(MICROS)), to)?,
    };
    all_or_error(values, result, is_try)
}

/// With null for each text that is no such value.
fn from_text(texts: &StringViewArray, to: &DataType) -> Result<ArrayRef> {
    let trimmed = || texts.iter().map(|text| Some(text?.trim_matches(|c: char| c <= ' ' || c == '\u{7F}')));
    Ok(match to {
        Boolean => Arc::new(BooleanArray::from_iter(trimmed().map(|text| match &*text?.to_ascii_lowercase() {
            "t" | "true" | "y" | "yes" | "1" => Some(true),
            "f" | "false" | "n" | "no" | "0" => Some(false),
            _ => None,
        }))),
        Float32 => {
            Arc::new(Float32Array::from_iter(trimmed().map(|text| spelled::without_suffix(text?).parse::<f32>().ok())))
        }
        Float64 => {
            Arc::new(Float64Array::from_iter(trimmed().map(|text| spelled::without_suffix(text?).parse::<f64>().ok())))
        }
        Decimal128(precision, scale) => {
            let digits = |text: &str| decimals::fit(&decimals::parse(text)?, *precision, *scale);
            Arc::new(Decimal128Array::from_iter(trimmed().map(|text| digits(text?))).with_data_type(to.clone()))
        }
        Date32 => Arc::new(Date32Array::from_iter(trimmed().map(|text| Some(spelled::date(text?)?.0.to_epoch_days())))),
        Timestamp(_, zone) => {
            let clock = Clock::of(to)?;
            let read =
                |text: Option<&str>| text.map_or(Ok(None), |text| spelled::timestamp(text, clock, zone.is_some()));
            cast(&trimmed().map(read).collect::<Result<Int64Array>>()?, to)?
        }
        _ => cast(&Int64Array::from_iter(trimmed().map(|text| text?.parse::<i64>().ok())), to)?,
    })
}

/// Each value as Spark prints it.
fn texts(values: &ArrayRef) -> Result<Vec<Option<String>>> {
    let within = |inner: &ArrayRef| -> Result<Vec<String>> {
        Ok(texts(inner)?.into_iter().map(|text| text.unwrap_or_else(|| "null".into())).collect())
    };
    let each_row = |text: &dyn Fn(usize) -> String| {
        Vec::from_iter((0..values.len()).map(|row| values.is_valid(row).then(|| text(row))))
    };
    let range = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    Ok(match values.data_type() {
        Float32 => values.as_primitive::<Float32Type>().iter().map(|own| own.map(spelled::float)).collect(),
        Float64 => values.as_primitive::<Float64Type>().iter().map(|own| own.map(spelled::float)).collect(),
        Date32 => wholes(values)?
            .iter()
            .map(|own| own.map(|days| Ok(date_of(days)?.to_string())).transpose())
            .collect::<Result<_>>()?,
        kind @ Timestamp(..) => {
            let clock = Clock::of(kind)?;
            let text = |instant| {
                Ok(clock
                    .show(instant)?
                    .format("%Y-%m-%d %H:%M:%S%.9f")
                    .to_string()
                    .trim_end_matches('0')
                    .trim_end_matches('.')
                    .to_owned())
            };
            wholes(values)?.iter().map(|own| own.map(text).transpose()).collect::<Result<_>>()?
        }
        List(_) => {
            let (list, items) = (values.as_list::<i32>(), within(values.as_list::<i32>().values())?);
            each_row(&|row| format!("[{}]", items[range(list.offsets(), row)].join(", ")))
        }
        Map(..) => {
            let map = values.as_map();
            let pairs = within(map.keys())?.into_iter().zip(within(map.values())?);
            let pairs = Vec::from_iter(pairs.map(|(key, value)| format!("{key} -> {value}")));
            each_row(&|row| format!("{{{}}}", pairs[range(map.offsets(), row)].join(", ")))
        }
        Struct(_) => {
            let fields = values.as_struct().columns().iter().map(within).collect::<Result<Vec<_>>>()?;
            each_row(&|row| format!("{{{}}}", Vec::from_iter(fields.iter().map(|own| &*own[row])).join(", ")))
        }
        kind if kind.is_nested() => return exec_err!("{kind} cannot be cast to a string in Spark's dialect"),
        _ => narrowed(values, &Utf8View)?.as_string_view().iter().map(|text| text.map(String::from)).collect(),
    })
}
