//! Statistics are a writer's claims. Those that contradict the schema, the row count or each other say nothing.

use iceberg::spec::PrimitiveType;

use super::{Summary, loosely};
use crate::Value;

/// What a manifest, a row group or a page index claims of one column that is not inside a list or map.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs, reason = "the fields are those of a manifest's metrics")]
pub struct Claims {
    pub rows: u64,
    /// Whether the schema forbids a null here, and in every struct above.
    pub is_required: bool,
    /// Nulls and NaNs included, and so one for each row.
    pub values: Option<i64>,
    pub nulls: Option<i64>,
    pub nans: Option<i64>,
    pub lower: Option<Value>,
    pub upper: Option<Value>,
}

impl Claims {
    /// Whether some rows could make all of them true.
    pub fn are_possible(&self) -> bool {
        let (Ok(rows), nulls, nans) = (i64::try_from(self.rows), self.nulls.unwrap_or(0), self.nans.unwrap_or(0))
        else {
            return false;
        };
        // Old writers let NaN into bounds. That spoils the bounds, and not the counts.
        let [lower, upper] = [&self.lower, &self.upper].map(|bound| bound.as_ref().filter(|bound| !bound.is_nan()));
        let others = rows.saturating_sub(nulls).saturating_sub(nans);
        self.values.is_none_or(|values| values == rows)
            && nulls.min(nans).min(others) >= 0
            && (nulls == 0 || !self.is_required)
            && (others > 0 || lower.or(upper).is_none())
            && lower.zip(upper).is_none_or(|(lower, upper)| loosely(lower, upper).is_le())
    }

    /// What the rows may hold, or `None` if the claims cannot all be true.
    pub fn summary(self, kind: &PrimitiveType) -> Option<Summary> {
        if !self.are_possible() || self.rows == 0 {
            return None;
        }
        // One count alone is not enough to rule out every value.
        let count = self.values.unwrap_or(-1);
        let mut summary = Summary::between(kind, self.lower, self.upper);
        summary.nulls = self.nulls != Some(0);
        summary.nans &= self.nans != Some(0) && self.nulls != Some(count);
        summary.values = self.nulls.unwrap_or(0) + self.nans.unwrap_or(0) != count;
        Some(summary)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::predicate::Test;

    fn true_claims() -> Claims {
        let (lower, upper) = (Some(Value::Int(1)), Some(Value::Int(5)));
        Claims { rows: 10, values: Some(10), nulls: Some(0), lower, upper, ..Claims::default() }
    }

    #[test]
    fn possible_claims_rule_out_rows() {
        let summary = true_claims().summary(&PrimitiveType::Int).unwrap();
        assert!(!summary.may_pass(&Test::IsNull) && !summary.may_pass(&Test::Gt(Value::Int(5))));
        let all_null = Claims { nulls: Some(10), lower: None, upper: None, ..true_claims() };
        assert!(!all_null.summary(&PrimitiveType::Int).unwrap().may_pass(&Test::NotNull));
    }

    #[test]
    fn impossible_claims_say_nothing() {
        let impossible = [
            Claims { values: Some(7), ..true_claims() },
            Claims { rows: 0, values: Some(0), lower: None, upper: None, ..true_claims() },
            Claims { nulls: Some(-1), ..true_claims() },
            Claims { nulls: Some(11), ..true_claims() },
            Claims { nulls: Some(6), nans: Some(6), ..true_claims() },
            Claims { nulls: Some(10), ..true_claims() },
            Claims { nulls: Some(10), is_required: true, lower: None, upper: None, ..true_claims() },
            Claims { lower: Some(Value::Int(6)), ..true_claims() },
        ];
        for claims in impossible {
            assert_eq!(claims.clone().summary(&PrimitiveType::Int), None, "{claims:?}");
        }
    }
}
