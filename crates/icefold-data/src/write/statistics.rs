//! What a column chunk's statistics say, and what the footer gets of them.

use iceberg::spec::PrimitiveType;
use icefold_table::predicate::Claims;
use icefold_table::{Value, uuid_order};
use parquet::basic::{LogicalType, Type as Physical};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::bounds::{Bounds, Measured, lower_bound, telling_length, upper_bound};

/// What the footer gets in place of `exact`, if that differs: long bounds shortened, none beside a NaN, and
/// those of UUIDs true in both their orders.
pub(super) fn stored_statistics(exact: &Statistics, chunk: &ColumnChunkMetaData, nans: i64) -> Option<Statistics> {
    let nulls = exact.null_count_opt();
    match exact {
        Statistics::Float(_) if nans > 0 => Some(Statistics::float(None, None, None, nulls, false)),
        Statistics::Double(_) if nans > 0 => Some(Statistics::double(None, None, None, nulls, false)),
        Statistics::FixedLenByteArray(_) if chunk.column_descr().logical_type_ref() == Some(&LogicalType::Uuid) => {
            let safe = uuid_order::in_both_orders(exact.min_bytes_opt()?, exact.max_bytes_opt()?);
            let (lower, upper) = safe.map(|[lower, upper]| (lower.into(), upper.into())).unzip();
            let statistics = ValueStatistics::new(lower, upper, None, nulls, false);
            Some(Statistics::FixedLenByteArray(statistics.with_min_is_exact(false).with_max_is_exact(false)))
        }
        Statistics::ByteArray(_) => {
            let (lower, upper) = (exact.min_bytes_opt()?, exact.max_bytes_opt()?);
            let is_text = chunk.column_descr().logical_type_ref().is_some();
            let (kind, length) =
                (if is_text { PrimitiveType::String } else { PrimitiveType::Binary }, telling_length(lower, upper));
            let shortened = (lower_bound(lower, &kind, length).to_vec(), upper_bound(upper, &kind, length)?);
            let statistics =
                ValueStatistics::new(Some(shortened.0.into()), Some(shortened.1.into()), None, nulls, false);
            (lower.len().max(upper.len()) > length)
                .then(|| Statistics::ByteArray(statistics.with_min_is_exact(false).with_max_is_exact(false)))
        }
        _ => None,
    }
}

/// What a chunk's own statistics say about it, given that it is stored as we would store `kind`.
pub(super) fn measure(chunk: &ColumnChunkMetaData, kind: Option<&PrimitiveType>, nans: Option<i64>) -> Measured {
    let (statistics, values) = (chunk.statistics(), chunk.num_values());
    let nulls = statistics.and_then(Statistics::null_count_opt).map(|nulls| nulls as i64);
    let bound = |bytes: Option<&[u8]>| {
        let is_number = matches!(chunk.column_type(), Physical::INT32 | Physical::INT64);
        Value::from_bytes(bytes?, if is_number { &PrimitiveType::Long } else { kind? }).filter(|value| !value.is_nan())
    };
    // The old fields compared bytes as signed.
    let is_bytes = matches!(chunk.column_type(), Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY);
    let statistics = statistics.filter(|statistics| !(is_bytes && statistics.is_min_max_deprecated()));
    let (lower, upper) = statistics.and_then(|s| bound(s.min_bytes_opt()).zip(bound(s.max_bytes_opt()))).unzip();
    let is_required = chunk.column_descr().max_def_level() == 0;
    let claims = Claims { rows: values as u64, is_required, values: None, nulls, nans, lower, upper };
    if !claims.are_possible() {
        return Measured { size: chunk.compressed_size(), values, nulls: None, nans, bounds: Bounds::Unknown };
    }
    let bounds = match claims.lower.zip(claims.upper) {
        Some((lower, upper)) => Bounds::Between(lower, upper),
        None if nulls.map(|nulls| nulls + nans.unwrap_or(0)) == Some(values) => Bounds::Empty,
        None => Bounds::Unknown,
    };
    Measured { size: chunk.compressed_size(), values, nulls, nans, bounds }
}
