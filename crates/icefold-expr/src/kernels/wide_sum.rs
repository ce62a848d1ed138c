//! The sum of 64-bit integers, in 128 bits, where it cannot wrap round.
//!
//! DataFusion's sum of decimals gives the same, but widening each batch for it makes a query a fifth slower.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
};
use datafusion::physical_expr::NullState;

const DIGITS: u8 = 38;
/// Of the result, and of the partial sums.
const WIDE: DataType = DataType::Decimal128(DIGITS, 0);

pub(crate) fn udaf() -> Arc<AggregateUDF> {
    Arc::new(WideSum(Signature::exact(vec![DataType::Int64], Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct WideSum(Signature);

impl AggregateUDFImpl for WideSum {
    fn name(&self) -> &str {
        "wide_sum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(WIDE)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn accumulator(&self, _arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Total(None)))
    }

    fn groups_accumulator_supported(&self, _arguments: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(GroupTotals { sums: Vec::new(), seen: NullState::new() }))
    }
}

#[derive(Debug)]
struct Total(Option<i128>);

impl Total {
    fn add<T: ArrowPrimitiveType<Native: Into<i128>>>(&mut self, values: &ArrayRef) -> Result<()> {
        let values = values.as_primitive::<T>();
        if values.null_count() < values.len() {
            *self.0.get_or_insert(0) += match values.null_count() {
                0 => values.values().iter().map(|own| (*own).into()).sum::<i128>(),
                _ => values.iter().flatten().map(Into::into).sum(),
            };
        }
        Ok(())
    }
}

impl Accumulator for Total {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.add::<Int64Type>(&arguments[0])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.add::<Decimal128Type>(&states[0])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Decimal128(self.0, DIGITS, 0))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

struct GroupTotals {
    sums: Vec<i128>,
    seen: NullState,
}

impl GroupTotals {
    fn add<T: ArrowPrimitiveType<Native: Into<i128>> + Send>(
        &mut self,
        values: &ArrayRef,
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.sums.resize(group_count, 0);
        let sums = &mut self.sums[..];
        self.seen.accumulate(groups, values.as_primitive::<T>(), filter, group_count, |group, value| {
            sums[group] += value.into();
        });
        Ok(())
    }
}

impl GroupsAccumulator for GroupTotals {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.add::<Int64Type>(&arguments[0], groups, filter, group_count)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.add::<Decimal128Type>(&states[0], groups, filter, group_count)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let sums = Decimal128Array::try_new(emit_to.take_needed(&mut self.sums).into(), self.seen.build(emit_to))?;
        Ok(Arc::new(sums.with_data_type(WIDE)))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit_to)?])
    }

    fn supports_convert_to_state(&self) -> bool {
        true
    }

    /// Each row is a sum of its own, where groups are too many for partial sums to pay.
    fn convert_to_state(&self, arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let values = arguments[0].as_primitive::<Int64Type>();
        let passed = filter.and_then(|own| NullBuffer::union(Some(&own.values().clone().into()), own.nulls()));
        let sums = values.values().iter().map(|own| i128::from(*own)).collect();
        let sums = Decimal128Array::try_new(sums, NullBuffer::union(values.nulls(), passed.as_ref()))?;
        Ok(vec![Arc::new(sums.with_data_type(WIDE))])
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<i128>() + self.seen.size()
    }
}
