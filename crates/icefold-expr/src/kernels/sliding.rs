//! Sums, means and variances of floats over a sliding frame.
//!
//! DataFusion subtracts a row as it leaves the frame, so that one large value or NaN spoils all later results. Here
//! nothing is subtracted: the frame is a queue of two stacks, each with running totals.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Figure {
    Sum,
    Mean,
    /// Of a sample, or of all.
    Variance(bool),
    Deviation(bool),
}

/// What stands in for DataFusion's aggregate of this name.
pub(crate) fn stand_in(function: &str) -> Option<Arc<AggregateUDF>> {
    let figure = match function {
        "sum" => Figure::Sum,
        "avg" => Figure::Mean,
        "var" | "var_pop" => Figure::Variance(function == "var"),
        "stddev" | "stddev_pop" => Figure::Deviation(function == "stddev"),
        _ => return None,
    };
    Some(Arc::new(
        Sliding { figure, signature: Signature::exact(vec![DataType::Float64], Volatility::Immutable) }.into(),
    ))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Sliding {
    figure: Figure,
    signature: Signature,
}

impl AggregateUDFImpl for Sliding {
    fn name(&self) -> &str {
        "sliding"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn accumulator(&self, _arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Frame { figure: self.figure, older: Vec::new(), newer: Vec::new(), of_newer: Totals::default() }))
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Totals {
    count: f64,
    sum: f64,
    /// Of the distances from the mean.
    squares: f64,
}

impl Totals {
    fn of(value: f64) -> Self {
        Self { count: 1.0, sum: value, squares: if value.is_finite() { 0.0 } else { f64::NAN } }
    }

    fn and(self, other: Self) -> Self {
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
        }
        let (count, apart) = (self.count + other.count, self.sum / self.count - other.sum / other.count);
        Self {
            count,
            sum: self.sum + other.sum,
            squares: self.squares + other.squares + apart * apart * self.count * other.count / count,
        }
    }
}

#[derive(Debug)]
struct Frame {
    figure: Figure,
    /// The oldest row is last. Each has the totals of itself and of those before it here.
    older: Vec<Totals>,
    newer: Vec<f64>,
    of_newer: Totals,
}

fn known(arguments: &[ArrayRef]) -> impl Iterator<Item = f64> {
    arguments.iter().flat_map(|values| values.as_primitive::<Float64Type>()).flatten()
}

impl Accumulator for Frame {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for value in known(arguments) {
            self.newer.push(value);
            self.of_newer = self.of_newer.and(Totals::of(value));
        }
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for _ in known(arguments) {
            if self.older.is_empty() {
                for value in self.newer.drain(..).rev() {
                    self.older.push(Totals::of(value).and(self.older.last().copied().unwrap_or_default()));
                }
                self.of_newer = Totals::default();
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let all = self.older.last().copied().unwrap_or_default().and(self.of_newer);
        let variance = |is_sample: bool| {
            Some(all.count - f64::from(is_sample)).filter(|own| *own > 0.0).map(|own| all.squares / own)
        };
        let figure = match self.figure {
            Figure::Sum => Some(all.sum),
            Figure::Mean => Some(all.sum / all.count),
            Figure::Variance(is_sample) => variance(is_sample),
            Figure::Deviation(is_sample) => variance(is_sample).map(f64::sqrt),
        };
        Ok(ScalarValue::Float64(figure.filter(|_| all.count > 0.0)))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + size_of::<Totals>() * self.older.capacity() + size_of::<f64>() * self.newer.capacity()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame is never split")
    }

    fn merge_batch(&mut self, _states: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame is never split")
    }
}
