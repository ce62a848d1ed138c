//! The one pruner: conditions on columns, keyed by field id, tested against what a manifest, partition, file, row
//! group or page may hold.

mod claims;
mod project;

use std::collections::BTreeSet;

pub use claims::Claims;
use iceberg::spec::PrimitiveType;

use crate::{Value, uuid_order};

/// A condition that every wanted row meets. It has no NOT, so leaving a part out only ever keeps more.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Predicate {
    /// Holds if all of these do, and so always if there are none.
    All(Vec<Predicate>),
    /// Holds if any of these does, and so never if there are none.
    Any(Vec<Predicate>),
    /// A test of the field with this id.
    Test(i32, Test),
}

/// A test of one value. Only [`Self::IsNull`] holds for a null. NaN is above every number.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
#[allow(missing_docs, reason = "the names are SQL's")]
pub enum Test {
    IsNull,
    NotNull,
    Lt(Value),
    LtEq(Value),
    Gt(Value),
    GtEq(Value),
    /// The values are in order.
    In(Vec<Value>),
    NotIn(Vec<Value>),
    NotStartsWith(Box<[u8]>),
}

/// What some rows may hold in one column.
#[derive(Debug, Clone, PartialEq)]
pub struct Summary {
    /// No value is below this.
    pub lower: Option<Value>,
    /// No value but NaN is above this.
    pub upper: Option<Value>,
    /// Whether there may be nulls.
    pub nulls: bool,
    /// Whether there may be NaNs.
    pub nans: bool,
    /// Whether there may be anything else.
    pub values: bool,
}

impl Predicate {
    /// Holds for every row.
    pub const ALWAYS: Self = Self::All(Vec::new());
    /// Holds for none.
    pub const NEVER: Self = Self::Any(Vec::new());

    /// Holds where the field has one of `values`.
    pub fn is_in(id: i32, values: impl IntoIterator<Item = Value>) -> Self {
        Self::Test(id, Test::In(BTreeSet::from_iter(values).into_iter().collect()))
    }

    /// Whether any row may match, given whether each test may pass.
    pub fn may_match(&self, may_pass: &mut impl FnMut(i32, &Test) -> bool) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.may_match(may_pass)),
            Self::Any(parts) => parts.iter().any(|part| part.may_match(may_pass)),
            Self::Test(id, test) => may_pass(*id, test),
        }
    }

    /// A predicate that holds wherever this does, and has only the ends of each long list.
    pub fn shortened(&self) -> Self {
        const LONG: usize = 1000;
        match self {
            Self::All(parts) => Self::All(parts.iter().map(Self::shortened).collect()),
            Self::Any(parts) => Self::Any(parts.iter().map(Self::shortened).collect()),
            Self::Test(id, Test::In(values)) if values.len() > LONG => {
                let ends = [Test::GtEq(values[0].clone()), Test::LtEq(values[values.len() - 1].clone())];
                Self::All(ends.map(|test| Self::Test(*id, test)).into())
            }
            other => other.clone(),
        }
    }

    /// Every test, with its field's id.
    pub fn tests(&self) -> Vec<(i32, &Test)> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::tests).collect(),
            Self::Test(id, test) => vec![(*id, test)],
        }
    }
}

impl Summary {
    /// Anything of this type.
    pub fn unknown(kind: &PrimitiveType) -> Self {
        Self::between(kind, None, None)
    }

    /// Values within these bounds, nulls, and NaNs if the type has them.
    pub fn between(kind: &PrimitiveType, lower: Option<Value>, upper: Option<Value>) -> Self {
        let (lower, upper) = match (kind, lower, upper) {
            (PrimitiveType::Uuid, Some(Value::Bytes(lower)), Some(Value::Bytes(upper))) => {
                let bounds = uuid_order::from_either_order(&lower, &upper);
                bounds.map(|bounds| bounds.map(|bound| Value::Bytes(bound.into())).into()).unzip()
            }
            (PrimitiveType::Uuid, ..) => (None, None),
            (_, lower, upper) => (lower, upper),
        };
        // Old writers let NaN into bounds. Such bounds say nothing.
        let is_sound = match (&lower, &upper) {
            (Some(lower), Some(upper)) => !lower.is_nan() && !upper.is_nan() && loosely(lower, upper).is_le(),
            (bound, None) | (None, bound) => !bound.as_ref().is_some_and(Value::is_nan),
        };
        let (lower, upper) = if is_sound { (lower, upper) } else { (None, None) };
        let nans = matches!(kind, PrimitiveType::Float | PrimitiveType::Double);
        Self { lower, upper, nulls: true, nans, values: true }
    }

    /// Exactly this value, or null.
    pub fn of(value: Option<&Value>) -> Self {
        let nans = value.is_some_and(Value::is_nan);
        let bound = value.filter(|_| !nans).cloned();
        Self { values: bound.is_some(), lower: bound.clone(), upper: bound, nulls: value.is_none(), nans }
    }

    /// Whether any of the rows may pass `test`.
    pub fn may_pass(&self, test: &Test) -> bool {
        let (lower, upper) = (self.lower.as_ref(), self.upper.as_ref());
        // Engines differ on whether -0.0 equals 0.0, so a strict test must allow for either.
        let below =
            |a: &Value, b: &Value| loosely(a, b).is_lt() || (a.as_float() == Some(0.0) && loosely(a, b).is_eq());
        match test {
            Test::IsNull => self.nulls,
            Test::NotNull => self.values || self.nans,
            Test::Lt(value) => self.values && lower.is_none_or(|lower| below(lower, value)),
            Test::LtEq(value) => {
                (self.nans && value.is_nan()) || (self.values && lower.is_none_or(|l| loosely(l, value).is_le()))
            }
            Test::Gt(value) => {
                !value.is_nan() && (self.nans || (self.values && upper.is_none_or(|upper| below(value, upper))))
            }
            Test::GtEq(value) => self.nans || (self.values && upper.is_none_or(|upper| loosely(value, upper).is_le())),
            Test::In(values) => {
                let first = lower.map_or(0, |lower| values.partition_point(|value| loosely(value, lower).is_lt()));
                let within = |value: &Value| !value.is_nan() && upper.is_none_or(|upper| loosely(value, upper).is_le());
                (self.nans && values.last().is_some_and(Value::is_nan))
                    || (self.values && values.get(first).is_some_and(within))
            }
            Test::NotIn(values) => {
                let only = lower.filter(|&lower| Some(lower) == upper && lower.as_float() != Some(0.0));
                (self.nans && !values.iter().any(Value::is_nan))
                    || (self.values && only.is_none_or(|only| !values.contains(only)))
            }
            Test::NotStartsWith(prefix) => {
                let starts =
                    |bound: Option<&Value>| bound.and_then(Value::as_bytes).is_some_and(|b| b.starts_with(prefix));
                self.values && !(starts(lower) && starts(upper))
            }
        }
    }

    /// Whether a row here may hold the same as a row there, counting null as equal to null.
    pub fn may_share_a_value_with(&self, other: &Self) -> bool {
        let reaches = |a: &Self, b: &Self| a.upper.as_ref().is_none_or(|upper| b.may_pass(&Test::LtEq(upper.clone())));
        (self.nulls && other.nulls)
            || (self.nans && other.nans)
            || (self.values && other.values && reaches(self, other) && reaches(other, self))
    }
}

/// Compares with -0.0 equal to 0.0.
fn loosely(a: &Value, b: &Value) -> std::cmp::Ordering {
    if a.as_float() == Some(0.0) && b.as_float() == Some(0.0) { std::cmp::Ordering::Equal } else { a.cmp(b) }
}
