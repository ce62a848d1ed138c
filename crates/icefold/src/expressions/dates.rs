//! The date functions that Spark users put in a WHERE, and that DataFusion lacks.

use std::sync::Arc;

use arrow::array::{AsArray, Date32Array};
use arrow::compute::{DatePart, date_part, try_binary};
use arrow::datatypes::{DataType, Date32Type, Int32Type, TimeUnit};
use arrow::error::ArrowError;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

pub(crate) fn all() -> impl Iterator<Item = ScalarUDF> {
    let names = ["year", "month", "day", "hour", "date_add", "date_sub"];
    names
        .into_iter()
        .map(|name| DateFunction { name, signature: Signature::user_defined(Volatility::Immutable) }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DateFunction {
    name: &'static str,
    signature: Signature,
}

impl DateFunction {
    /// `None` for the functions that add or subtract days.
    fn part(&self) -> Option<DatePart> {
        let parts =
            [("year", DatePart::Year), ("month", DatePart::Month), ("day", DatePart::Day), ("hour", DatePart::Hour)];
        parts.into_iter().find(|part| part.0 == self.name).map(|part| part.1)
    }
}

impl ScalarUDFImpl for DateFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let is_time = |time: &DataType| matches!(time, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..));
        match (self.part(), arguments) {
            (Some(_), [time]) if is_time(time) => Ok(vec![time.clone()]),
            (Some(_), [text]) if text.is_string() || text.is_null() => {
                Ok(vec![DataType::Timestamp(TimeUnit::Microsecond, None)])
            }
            (None, [date, days]) if (is_time(date) || date.is_string()) && days.is_integer() => {
                Ok(vec![DataType::Date32, DataType::Int32])
            }
            (Some(_), _) => plan_err!("{} takes one date or timestamp", self.name),
            (None, _) => plan_err!("{} takes a date and a number of days", self.name),
        }
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(if self.part().is_some() { DataType::Int32 } else { DataType::Date32 })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arguments = ColumnarValue::values_to_arrays(&call.args)?;
        if let Some(part) = self.part() {
            return Ok(ColumnarValue::Array(date_part(&arguments[0], part)?));
        }
        let shift = if self.name == "date_add" { i32::checked_add } else { i32::checked_sub };
        let shifted: Date32Array = try_binary(
            arguments[0].as_primitive::<Date32Type>(),
            arguments[1].as_primitive::<Int32Type>(),
            |date, days| shift(date, days).ok_or_else(|| ArrowError::ArithmeticOverflow(self.name.into())),
        )?;
        Ok(ColumnarValue::Array(Arc::new(shifted)))
    }
}
