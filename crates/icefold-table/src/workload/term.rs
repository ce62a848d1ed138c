//! The values of one column that a filter wants.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::Value;

/// A constant of a filter.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Constant {
    /// This one.
    Value(Value),
    /// The date or time that lies this many microseconds before the query.
    Age(i64),
    /// One that is unknown or must not be kept, and is taken to be drawn from the rows.
    Drawn,
}

/// One end of a range.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct End {
    /// Where it is.
    pub at: Constant,
    /// Whether that is itself outside the range.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub open: bool,
}

/// Some values of a column.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Term {
    /// Null.
    Null,
    /// One value.
    Equal(Constant),
    /// Those between a lower end and an upper one. With neither, all but null.
    Range(Option<End>, Option<End>),
    /// A range that begins anywhere, and holds this many thousandths of the rows.
    Stretch(u16),
}

impl Constant {
    /// How it compares with `other`, if that is known.
    fn order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Value(own), Self::Value(other)) => Some(own.cmp(other)),
            (Self::Age(own), Self::Age(other)) => Some(other.cmp(own)),
            _ => None,
        }
    }
}

impl Term {
    /// Every value but null.
    pub const NOT_NULL: Self = Self::Range(None, None);
    /// One value that is drawn from the rows.
    pub const DRAWN: Self = Self::Equal(Constant::Drawn);

    /// The values above `at`, and unless the range is `open` that one.
    pub fn above(at: Constant, open: bool) -> Self {
        Self::Range(Some(End::inwards(at, open, 1)), None)
    }

    /// The values below `at`, and unless the range is `open` that one.
    pub fn below(at: Constant, open: bool) -> Self {
        Self::Range(None, Some(End::inwards(at, open, -1)))
    }

    /// The values that both want, or more where that is unknown. `None` if there are none.
    pub(super) fn and(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Null, Self::Null) => Some(Self::Null),
            (Self::Null, _) | (_, Self::Null) => None,
            (Self::Equal(own), Self::Equal(other)) => {
                own.order(other).is_none_or(Ordering::is_eq).then(|| Self::Equal(own.min(other).clone()))
            }
            (Self::Equal(only), Self::Range(low, high)) | (Self::Range(low, high), Self::Equal(only)) => {
                let at = Some(End { at: only.clone(), open: false });
                (!is_empty(low, &at) && !is_empty(&at, high)).then(|| Self::Equal(only.clone()))
            }
            (Self::Range(low, high), Self::Range(other_low, other_high)) => {
                match (tighter(low, other_low, Ordering::Greater), tighter(high, other_high, Ordering::Less)) {
                    (low, high) if is_empty(&low, &high) => None,
                    (Some(low), Some(high)) if low.at.order(&high.at) == Some(Ordering::Equal) => {
                        Some(Self::Equal(low.at))
                    }
                    (low, high) => Some(Self::Range(low, high)),
                }
            }
            (Self::Stretch(_), only @ Self::Equal(_)) => Some(only.clone()),
            (Self::Range(..), only @ Self::Stretch(_)) | (only, _) => Some(only.clone()),
        }
    }
}

impl End {
    /// A range of whole numbers is always closed, so that it has one spelling.
    fn inwards(at: Constant, open: bool, step: i128) -> Self {
        match at {
            Constant::Value(Value::Int(number)) if open => {
                Self { at: Constant::Value(Value::Int(number.saturating_add(step))), open: false }
            }
            at => Self { at, open },
        }
    }
}

fn tighter(own: &Option<End>, other: &Option<End>, inwards: Ordering) -> Option<End> {
    let (Some(own), Some(other)) = (own, other) else { return own.clone().or_else(|| other.clone()) };
    let is_other = match other.at.order(&own.at) {
        Some(Ordering::Equal) => other.open,
        Some(order) => order == inwards,
        None => own.at == Constant::Drawn,
    };
    Some(if is_other { other } else { own }.clone())
}

fn is_empty(low: &Option<End>, high: &Option<End>) -> bool {
    let (Some(low), Some(high)) = (low, high) else { return false };
    low.at.order(&high.at).is_some_and(|order| order.is_gt() || (order.is_eq() && (low.open || high.open)))
}

/// The stored form, which its first character tells apart.
impl From<Constant> for String {
    fn from(constant: Constant) -> Self {
        match constant {
            Constant::Drawn => "?".into(),
            Constant::Age(micros) => format!("@{micros}"),
            Constant::Value(Value::Int(number)) => format!("i{number}"),
            Constant::Value(Value::Float(number)) => format!("f{number:?}"),
            Constant::Value(Value::Bytes(bytes)) => match str::from_utf8(&bytes) {
                Ok(text) if !text.contains(char::is_control) => format!("s{text}"),
                _ => format!("x{}", hex::encode(bytes)),
            },
        }
    }
}

impl TryFrom<String> for Constant {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let constant = match text.split_at_checked(1) {
            Some(("?", "")) => Some(Self::Drawn),
            Some(("@", rest)) => rest.parse().ok().map(Self::Age),
            Some(("i", rest)) => rest.parse().ok().map(Value::Int).map(Self::Value),
            Some(("f", rest)) => rest.parse().ok().map(Value::Float).map(Self::Value),
            Some(("s", rest)) => Some(Self::Value(Value::text(rest))),
            Some(("x", rest)) => hex::decode(rest).ok().map(|bytes| Self::Value(Value::Bytes(bytes.into()))),
            _ => None,
        };
        constant.ok_or("a constant is of no known kind")
    }
}
