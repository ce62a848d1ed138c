//! Turns conditions on columns into conditions on the partition values made from them.

use iceberg::spec::{PrimitiveType, Transform};

use super::{Predicate, Test};
use crate::partition::{Spec, SpecField};
use crate::{Value, transform};

impl Predicate {
    /// A predicate on `spec`'s field ids that holds for the partition of every row for which this one does.
    pub fn project(&self, spec: &Spec) -> Self {
        match self {
            Self::All(parts) => Self::All(parts.iter().map(|part| part.project(spec)).collect()),
            Self::Any(parts) => Self::Any(parts.iter().map(|part| part.project(spec)).collect()),
            Self::Test(id, test) => {
                let fields = spec.fields.iter().filter(|field| field.source_id == *id);
                Self::All(fields.filter_map(|field| project(field, test)).collect())
            }
        }
    }
}

fn project(field: &SpecField, test: &Test) -> Option<Predicate> {
    let on_field = |test| Some(Predicate::Test(field.id, test));
    let apply = |value: &Value| transform::apply(field.transform, &field.source_kind, value).ok().flatten();
    let is_time = matches!(field.transform, Transform::Year | Transform::Month | Transform::Day | Transform::Hour);
    // Java before 0.11 put times before 1970 one partition too high.
    let or_next = |value: Value| match value {
        Value::Int(number) if is_time && number < 0 => Value::Int(number + 1),
        other => other,
    };
    match (field.transform, test) {
        (Transform::Void | Transform::Unknown, _) => None,
        (Transform::Identity, _) | (_, Test::IsNull | Test::NotNull) => on_field(test.clone()),
        (_, Test::In(values)) => {
            let partitions = values.iter().map(apply).collect::<Option<Vec<_>>>()?;
            Some(Predicate::is_in(field.id, partitions.into_iter().flat_map(|value| [value.clone(), or_next(value)])))
        }
        (Transform::Bucket(_), _) | (_, Test::NotIn(_) | Test::NotStartsWith(_)) => None,
        (_, Test::Lt(Value::Int(number))) => project(field, &Test::LtEq(Value::Int(number.checked_sub(1)?))),
        (_, Test::Gt(Value::Int(number))) => project(field, &Test::GtEq(Value::Int(number.checked_add(1)?))),
        (_, Test::Gt(value) | Test::GtEq(value)) => on_field(Test::GtEq(unwrapped(value, apply(value)?, field)?)),
        (_, Test::Lt(value) | Test::LtEq(value)) => {
            let at_most = on_field(Test::LtEq(or_next(unwrapped(value, apply(value)?, field)?)))?;
            let minimum = match field.source_kind {
                PrimitiveType::Int => Value::Int(i32::MIN.into()),
                PrimitiveType::Long => Value::Int(i64::MIN.into()),
                _ => return Some(at_most),
            };
            // The partition of the lowest values may have wrapped round to the top.
            Some(Predicate::Any(vec![at_most, Predicate::is_in(field.id, apply(&minimum))]))
        }
    }
}

/// `result`, unless truncating `value` wrapped round and so lost its order.
fn unwrapped(value: &Value, result: Value, field: &SpecField) -> Option<Value> {
    match (field.transform, value, &result) {
        (Transform::Truncate(width), Value::Int(value), Value::Int(floor)) => {
            (0..i128::from(width)).contains(&value.checked_sub(*floor)?).then_some(result)
        }
        _ => Some(result),
    }
}
