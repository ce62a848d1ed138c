//! DataFusion's functions that can make a huge value of a small one, each with an estimate of its result.

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::functions::{regex, string, unicode};
use datafusion::functions_nested::{range, repeat, resize};
use datafusion::logical_expr::ColumnarValue;

use crate::kernel::{Call, Estimate, Kernel, Row, Run, check_size};
use crate::zone::{DAY_SECONDS, per_second};

const fn bounded(name: &'static str, run: Run, estimate: Estimate) -> Kernel {
    Kernel::new(name, run).in_family("bounded_").growing(estimate)
}

pub(crate) const FUNCTIONS: [Kernel; 9] = [
    bounded("repeat", |call| call.through(&string::repeat()), repeated),
    bounded("lpad", |call| call.through(&unicode::lpad()), padded),
    bounded("rpad", |call| call.through(&unicode::rpad()), padded),
    bounded("replace", |call| call.through(&string::replace()), replaced),
    bounded(
        "regexp_replace",
        |call| call.through(&regex::regexp_replace()),
        |call, row| {
            let is_global = row.text(3).contains('g');
            if is_global { replaced_by_pattern(call, row) } else { (row.text(0).len() + row.text(2).len()) as f64 }
        },
    ),
    bounded("range", |call| call.through(&range::range_udf()), series),
    bounded("generate_series", |call| call.through(&range::gen_series_udf()), series),
    bounded("array_repeat", |call| call.through(&repeat::array_repeat_udf()), |_, row| copies(row, 0)),
    bounded("array_resize", |call| call.through(&resize::array_resize_udf()), |_, row| copies(row, 2)),
];

/// Gives its argument back, unless a batch of it is too large. A constant counts once for every row.
pub(crate) const WITHIN_LIMITS: Kernel = Kernel::new("within_limits", |call| {
    let values = call.array(0)?;
    let bytes = size_of_values(&values)? as f64;
    let is_constant = matches!(call.arguments, [ColumnarValue::Scalar(_)]);
    let total = if is_constant { bytes * call.batch_rows() as f64 } else { bytes };
    check_size("an expression", bytes / call.rows.max(1) as f64, total, call.batch_limit)?;
    Ok(values)
})
.strict();

fn size_of_values(values: &dyn Array) -> Result<usize> {
    Ok(match values.data_type() {
        DataType::Utf8View => values.as_string_view().total_buffer_bytes_used(),
        _ => values.to_data().get_slice_memory_size()?,
    })
}

pub(crate) fn repeated(_: &Call, row: Row) -> f64 {
    row.text(0).len() as f64 * row.whole(1) as f64
}

pub(crate) fn padded(_: &Call, row: Row) -> f64 {
    row.whole(1) as f64 * if row.text(2).is_ascii() { 1.0 } else { 4.0 }
}

pub(crate) fn replaced(_: &Call, row: Row) -> f64 {
    let (text, old, new) = (row.text(0), row.text(1), row.text(2));
    let added = if new.len() > old.len() { text.matches(old).count() as f64 * new.len() as f64 } else { 0.0 };
    text.len() as f64 + added
}

/// Counting the matches would double the work. So the worst is assumed only where that is a thousand times the text.
pub(crate) fn replaced_by_pattern(_: &Call, row: Row) -> f64 {
    let (text, new) = (row.text(0).len() as f64, row.text(2).len() as f64);
    if new > 1000.0 { text * new } else { text + new }
}

fn series(call: &Call, row: Row) -> f64 {
    let (first, last) = if call.arguments.len() == 1 { (0, row.whole(0)) } else { (row.whole(0), row.whole(1)) };
    let (months, days, nanos) = row.span(2, call.kind(2));
    // A month forward and some days back may go round in circles.
    if months.signum() * (days + nanos.signum() as i64).signum() < 0 {
        return f64::INFINITY;
    }
    let step_days = months as f64 * 28.0 + days as f64 + nanos as f64 / 1e9 / DAY_SECONDS as f64;
    let step = match call.kind(0) {
        DataType::Date32 => step_days,
        DataType::Timestamp(unit, _) => step_days * (per_second(*unit) * DAY_SECONDS) as f64,
        _ => row.whole_or(2, 1) as f64,
    };
    if step == 0.0 { 0.0 } else { 8.0 * (last as f64 - first as f64) / step }
}

/// Of as many as the second argument says.
fn copies(row: Row, element: usize) -> f64 {
    let nested = row.other(element).and_then(|(values, _)| Some(size_of_values(values).ok()? / values.len().max(1)));
    row.whole(1) as f64 * (16 + row.text(element).len() + nested.unwrap_or(0)) as f64
}
