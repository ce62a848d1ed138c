//! The counts and bounds of a column, as a footer or an encoder gives them.

use icefold_table::Value;

/// What is known of some values of one column.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "the fields are those of a manifest's metrics")]
pub struct Measured {
    pub size: i64,
    pub values: i64,
    pub nulls: Option<i64>,
    pub nans: Option<i64>,
    /// Of the values that are neither null nor NaN.
    pub bounds: Bounds,
}

/// The least and the greatest of some values.
#[derive(Debug, Clone, PartialEq)]
pub enum Bounds {
    /// There are no such values.
    Empty,
    /// The lower and the upper bound.
    Between(Value, Value),
    /// There are values, and no bounds can be given for them.
    Unknown,
}
