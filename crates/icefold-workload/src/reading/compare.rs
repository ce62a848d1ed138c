//! The filter that a comparison of a column with a constant makes.

use arrow::compute::kernels::cast_utils::string_to_time_nanoseconds;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use chrono::{DateTime, NaiveDate, TimeDelta, Utc};
use iceberg::spec::PrimitiveType;
use icefold_table::Value;
use icefold_table::schema::ColumnPath;
use icefold_table::value::{MICROS_PER_DAY, string_after};
use icefold_table::workload::{Constant, Filter, Term, age_to_value};

use super::literal::{Literal, Period};
use crate::ages::age_of;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Below,
    AtMost,
    Above,
    AtLeast,
}

impl Comparison {
    /// This one if it is wanted to be `truth`, and otherwise its opposite.
    pub(super) fn when(self, truth: bool) -> Self {
        match self {
            _ if truth => self,
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Below => Self::AtLeast,
            Self::AtMost => Self::Above,
            Self::Above => Self::AtMost,
            Self::AtLeast => Self::Below,
        }
    }

    /// With its sides exchanged.
    pub(super) fn mirrored(self) -> Self {
        match self {
            Self::Below => Self::Above,
            Self::AtMost => Self::AtLeast,
            Self::Above => Self::Below,
            Self::AtLeast => Self::AtMost,
            same => same,
        }
    }
}

/// What is taken of a column before it is compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Whole,
    StartOf(Period),
    Year,
}

/// A column as one side of a comparison, in a query that ran at `now`.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub(super) column: &'a ColumnPath,
    pub(super) part: Part,
    pub(super) now: i64,
}

impl Operand<'_> {
    fn on(&self, term: Term) -> Filter {
        Filter::on(self.column.id, [term])
    }

    pub(super) fn is_null(&self, truth: bool) -> Filter {
        self.on(if truth { Term::Null } else { Term::NOT_NULL })
    }

    pub(super) fn compared(&self, how: Comparison, literal: &Literal) -> Filter {
        match (how, literal) {
            (_, Literal::Null) => return Filter::NEVER,
            (Comparison::NotEqual, Literal::Boolean(truth)) => {
                return self.compared(Comparison::Equal, &Literal::Boolean(!truth));
            }
            _ => {}
        }
        let Some((first, last)) = self.equal_to(literal) else { return Filter::always() };
        match how {
            Comparison::Equal if first == last => self.on(Term::Equal(first)),
            Comparison::Equal => self.on(Term::above(first, false)).and(self.on(Term::below(last, false))),
            Comparison::NotEqual => Filter::always(),
            Comparison::Below => self.on(Term::below(first, true)),
            Comparison::AtMost => self.on(Term::below(last, false)),
            Comparison::Above => self.on(Term::above(last, true)),
            Comparison::AtLeast => self.on(Term::above(first, false)),
        }
    }

    pub(super) fn is_like(&self, pattern: &Literal) -> Filter {
        let Literal::Text(pattern) = pattern else { return Filter::always() };
        let prefix = pattern.split(['%', '_', '\\']).next().unwrap_or_default();
        let text = |text: &str| Literal::Text(text.into());
        match string_after(prefix) {
            _ if prefix == pattern => self.compared(Comparison::Equal, &text(prefix)),
            Some(end) if self.column.kind == PrimitiveType::String => {
                self.compared(Comparison::AtLeast, &text(prefix)).and(self.compared(Comparison::Below, &text(&end)))
            }
            _ => Filter::always(),
        }
    }

    /// The first and the last value of the column that equal `literal`. If none does, the first is the later.
    fn equal_to(&self, literal: &Literal) -> Option<(Constant, Constant)> {
        use PrimitiveType as Kind;
        let kind = &self.column.kind;
        let is_time = age_to_value(0, 0, kind).is_some();
        let number = || match literal {
            Literal::Text(text) => Literal::number(text),
            other => Some(other.clone()),
        };
        let number = || if let Literal::Number(number) = number()? { Some(number) } else { None };
        let scaled = |scale: u32| {
            let exact = number()? * BigDecimal::new(1.into(), -i64::from(scale));
            let whole = |mode| Some(Constant::Value(Value::Int(exact.with_scale_round(0, mode).to_i128()?)));
            whole(RoundingMode::Ceiling).zip(whole(RoundingMode::Floor))
        };
        let only = match (kind, literal) {
            _ if self.part != Part::Whole && !is_time => return None,
            // A year is no lookup.
            (_, Literal::Unknown) if self.part == Part::Year => return None,
            (_, Literal::Unknown) => return Some((Constant::Drawn, Constant::Drawn)),
            // A plan has a time as it is stored.
            (_, Literal::Number(_)) if is_time && self.part == Part::Whole => return scaled(0),
            _ if is_time => return self.times_equal_to(literal),
            (Kind::Time, Literal::Text(text)) => Value::Int((string_to_time_nanoseconds(text).ok()? / 1000).into()),
            (Kind::Int | Kind::Long | Kind::Time, _) => return scaled(0),
            (Kind::Decimal { scale, .. }, _) => return scaled(*scale),
            (Kind::Float, _) => Value::Float(number()?.to_f32()?.into()),
            (Kind::Double, _) => Value::Float(number()?.to_f64()?),
            (Kind::Boolean, Literal::Boolean(truth)) => Value::Int((*truth).into()),
            (Kind::String, Literal::Text(text)) => Value::text(text),
            (Kind::Uuid, Literal::Text(text)) => Value::Bytes(hex::decode(text.replace('-', "")).ok()?.into()),
            (Kind::Uuid | Kind::Binary | Kind::Fixed(_), Literal::Bytes(bytes)) => Value::Bytes(bytes[..].into()),
            _ => return None,
        };
        Some((Constant::Value(only.clone()), Constant::Value(only)))
    }

    fn times_equal_to(&self, literal: &Literal) -> Option<(Constant, Constant)> {
        let (kind, tick) = (&self.column.kind, TimeDelta::microseconds(1));
        let (period, (at, is_relative)) = match (self.part, literal) {
            (Part::Year, Literal::Number(year)) => {
                let first_day = NaiveDate::from_ymd_opt(year.to_i32()?, 1, 1)?;
                (Some(Period::Year), (first_day.and_hms_opt(0, 0, 0)?.and_utc(), false))
            }
            (Part::Year, _) => return None,
            (Part::StartOf(period), _) => (Some(period), literal.time()?),
            (Part::Whole, _) => (None, literal.time()?),
        };
        let (first, last): (DateTime<Utc>, _) = match period {
            Some(period) => {
                let next = period.after(1, period.start(at)?)?;
                (if period.start(at)? == at { at } else { next }, next.checked_sub_signed(tick)?)
            }
            None => (at, at),
        };
        let constant = |micros: i64| {
            let value = age_to_value(0, micros, kind)?;
            Some(if is_relative { Constant::Age(age_of(&value, self.now, kind)?) } else { Constant::Value(value) })
        };
        // A date is its day's first instant.
        let round_up = if *kind == PrimitiveType::Date { MICROS_PER_DAY as i64 - 1 } else { 0 };
        constant(first.timestamp_micros().saturating_add(round_up)).zip(constant(last.timestamp_micros()))
    }
}
