//! `range_id`, `z_value`, `hilbert_value`, and the key that a sort goes by.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, UInt32Type};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use icefold_curve::{Curve, MAX_KEYS, RangeIds};
use icefold_table::layout::Layout;

use crate::session::error::external;

const STRICT: CastOptions<'static> =
    CastOptions { safe: false, format_options: arrow::util::display::FormatOptions::new() };

/// `range_id(value, sample)` in SQL. In a rewrite's plan it takes the value alone, and carries what was sampled.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct RangeId {
    signature: Signature,
    /// The ranges of all keys, and which of them this is.
    sampled: Option<(Arc<[RangeIds]>, usize)>,
}

impl RangeId {
    pub(crate) fn from_list() -> Self {
        Self { signature: Signature::any(2, Volatility::Immutable), sampled: None }
    }

    /// As a rewrite's plan has it. Each group of files then gives it a sample of its own.
    pub(crate) fn unbound() -> Self {
        Self { signature: Signature::any(1, Volatility::Immutable), sampled: None }
    }

    pub(crate) fn bound(ranges: &Arc<[RangeIds]>, key: usize) -> Self {
        Self { sampled: Some((ranges.clone(), key)), ..Self::unbound() }
    }
}

impl ScalarUDFImpl for RangeId {
    fn name(&self) -> &str {
        "range_id"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt32)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = call.args[0].to_array(call.number_rows)?;
        let ids = match (&self.sampled, call.args.get(1)) {
            (Some((ranges, key)), _) => ranges[*key].ids(&values)?,
            (_, Some(sample)) => {
                let lists =
                    sample.to_array(if matches!(sample, ColumnarValue::Scalar(_)) { 1 } else { values.len() })?;
                let Some(lists) = lists.as_list_opt::<i32>() else {
                    return exec_err!("the second argument of range_id must be an array");
                };
                // A scalar subquery gives every row the same sample, which is worth learning from only once.
                let mut ids = Vec::new();
                while ids.len() < values.len() {
                    let sample = lists.value(ids.len());
                    let end =
                        (ids.len() + 1..lists.len()).find(|&row| *lists.value(row) != *sample).unwrap_or(values.len());
                    let ranges =
                        RangeIds::from_sample(&cast_with_options(&sample, values.data_type(), &STRICT)?, 1 << 16)?;
                    ids.extend(ranges.ids(&values.slice(ids.len(), end - ids.len()))?);
                }
                ids
            }
            _ => return exec_err!("range_id has no sample"),
        };
        Ok(ColumnarValue::Array(Arc::new(UInt32Array::from(ids))))
    }
}

/// `z_value(id, ...)` or `hilbert_value(id, ...)`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Position {
    signature: Signature,
    curve: Curve,
}

impl Position {
    pub(crate) fn new(curve: Curve) -> Self {
        Self { signature: Signature::variadic_any(Volatility::Immutable), curve }
    }

    /// A range id fills its 32 bits, and loses the lowest. Any other integer is taken as it is, and must fit.
    fn coordinates(&self, key: &ArrayRef, bits: u32) -> Result<UInt32Array> {
        if let Some(ids) = key.as_primitive_opt::<UInt32Type>() {
            return Ok(ids.clone());
        }
        let numbers = cast_with_options(key, &DataType::UInt32, &STRICT)
            .ok()
            .map(|numbers| numbers.as_primitive::<UInt32Type>().clone());
        match numbers.filter(|numbers| numbers.iter().flatten().all(|number| u64::from(number) >> bits == 0)) {
            Some(numbers) => Ok(numbers.unary(|number| number << (32 - bits))),
            None => exec_err!("{} takes range ids, or integers from 0 to {}", self.name(), (1u64 << bits) - 1),
        }
    }
}

impl ScalarUDFImpl for Position {
    fn name(&self) -> &str {
        if self.curve == Curve::Z { "z_value" } else { "hilbert_value" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        if arguments.len() > MAX_KEYS || !arguments.iter().all(|argument| argument.is_integer() || argument.is_null()) {
            return plan_err!("{} takes one to {MAX_KEYS} integers; range_id makes one of any value", self.name());
        }
        Ok(DataType::UInt64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let bits = Curve::bits_per_key(call.args.len());
        let keys = call
            .args
            .iter()
            .map(|key| self.coordinates(&key.to_array(call.number_rows)?, bits))
            .collect::<Result<Vec<_>>>()?;
        let nulls = keys.iter().fold(None, |nulls, key| NullBuffer::union(nulls.as_ref(), key.nulls()));
        let positions = self.curve.positions(&Vec::from_iter(keys.iter().map(|key| &key.values()[..])));
        Ok(ColumnarValue::Array(Arc::new(UInt64Array::new(positions.into(), nulls))))
    }
}

/// Bytes that compare as a sort's keys do. It appears only in plans.
#[derive(Debug)]
pub(crate) struct SortKey {
    signature: Signature,
    layout: Layout,
}

impl SortKey {
    pub(crate) fn new(layout: &Layout) -> Self {
        Self { signature: Signature::variadic_any(Volatility::Immutable), layout: layout.clone() }
    }
}

impl PartialEq for SortKey {
    fn eq(&self, other: &Self) -> bool {
        self.layout == other.layout
    }
}

impl Eq for SortKey {}

impl std::hash::Hash for SortKey {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.layout.fingerprint().hash(state);
    }
}

impl ScalarUDFImpl for SortKey {
    fn name(&self) -> &str {
        "sort_key"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(DataType::Binary)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Array(
            self.layout.keys(&ColumnarValue::values_to_arrays(&call.args)?).map_err(external)?.swap_remove(0),
        ))
    }
}
