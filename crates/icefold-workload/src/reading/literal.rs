//! Works out the constants that queries compare columns with.

use arrow::compute::kernels::cast_utils::string_to_datetime;
use bigdecimal::{BigDecimal, ToPrimitive};
use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveTime, TimeDelta, Timelike, Utc};
use sqlparser::ast::{
    self, BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, UnaryOperator,
};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Literal {
    Number(BigDecimal),
    Text(String),
    Bytes(Vec<u8>),
    Boolean(bool),
    Null,
    /// One that is relative was worked out from the query's own time. Without a zone, a time is in UTC.
    Time {
        at: DateTime<Utc>,
        is_relative: bool,
    },
    Interval(i64, Period),
    /// A parameter, or a constant that is masked or beyond us.
    Unknown,
}

/// A unit of time, the shortest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Period {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl Period {
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name.trim().to_lowercase().trim_end_matches('s') {
            "second" => Self::Second,
            "minute" => Self::Minute,
            "hour" => Self::Hour,
            "day" | "dd" => Self::Day,
            "week" => Self::Week,
            "month" | "mm" => Self::Month,
            "quarter" => Self::Quarter,
            "year" | "yyyy" => Self::Year,
            _ => return None,
        })
    }

    /// As an argument has it, with quotes or without.
    pub(super) fn of(expr: &Expr) -> Option<Self> {
        match expr {
            Expr::Identifier(name) => Self::named(&name.value),
            Expr::Value(text) => Self::named(&text.value.clone().into_string()?),
            _ => None,
        }
    }

    /// The start of the one that `time` is in.
    pub(super) fn start(self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let (day, seconds) = (time.date_naive(), time.num_seconds_from_midnight());
        let (day, seconds) = match self {
            Self::Second => (day, seconds),
            Self::Minute => (day, seconds - seconds % 60),
            Self::Hour => (day, seconds - seconds % 3600),
            Self::Day => (day, 0),
            Self::Week => (day.week(chrono::Weekday::Mon).checked_first_day()?, 0),
            Self::Month => (day.with_day(1)?, 0),
            Self::Quarter => (NaiveDate::from_ymd_opt(day.year(), day.month0() / 3 * 3 + 1, 1)?, 0),
            Self::Year => (day.with_ordinal(1)?, 0),
        };
        Some(day.and_time(NaiveTime::from_num_seconds_from_midnight_opt(seconds, 0)?).and_utc())
    }

    /// The time that lies `count` of these after `time`.
    pub(super) fn after(self, count: i64, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let by_months = |each: i64| {
            let months = Months::new(count.checked_mul(each)?.unsigned_abs().try_into().ok()?);
            if count < 0 { time.checked_sub_months(months) } else { time.checked_add_months(months) }
        };
        let seconds = match self {
            Self::Second => 1,
            Self::Minute => 60,
            Self::Hour => 3600,
            Self::Day => 86_400,
            Self::Week => 7 * 86_400,
            Self::Month => return by_months(1),
            Self::Quarter => return by_months(3),
            Self::Year => return by_months(12),
        };
        time.checked_add_signed(TimeDelta::try_seconds(count.checked_mul(seconds)?)?)
    }
}

impl Literal {
    /// A number of a size that a column could hold. Any other would take long to scale.
    pub(super) fn number(text: &str) -> Option<Self> {
        let number: BigDecimal = Some(text.trim()).filter(|text| text.len() <= 80)?.parse().ok()?;
        (number.fractional_digit_count().abs() <= 400).then_some(Self::Number(number))
    }

    /// The time that this is or spells, and whether that is relative.
    pub(super) fn time(&self) -> Option<(DateTime<Utc>, bool)> {
        match self {
            Self::Time { at, is_relative } => Some((*at, *is_relative)),
            Self::Text(text) => Some((string_to_datetime(&Utc, text.trim()).ok()?, false)),
            _ => None,
        }
    }

    fn whole(&self) -> Option<i64> {
        match self {
            Self::Number(number) => number.to_i64(),
            Self::Text(text) => text.trim().parse().ok(),
            _ => None,
        }
    }

    fn year(&self) -> Option<Self> {
        Some(Self::Number(self.time()?.0.year().into()))
    }

    /// Such as `7 days`. One of several parts is counted in seconds, with its months as they were in 1970.
    fn interval(text: &str) -> Option<Self> {
        let words = Vec::from_iter(text.split_whitespace());
        let mut parts = words.chunks(2).map(|own| Some((own[0].parse().ok()?, Period::named(own.get(1)?)?)));
        if words.len() <= 2 {
            return parts.next()?.map(|(count, period)| Self::Interval(count, period));
        }
        let end = parts.try_fold(DateTime::UNIX_EPOCH, |time, part| part?.1.after(part?.0, time))?;
        Some(Self::Interval(end.timestamp(), Period::Second))
    }

    fn moved(&self, change: impl FnOnce(DateTime<Utc>) -> Option<DateTime<Utc>>) -> Option<Self> {
        let (at, is_relative) = self.time()?;
        Some(Self::Time { at: change(at)?, is_relative })
    }

    /// A number that is added to a time is one of days.
    fn plus(&self, sign: i64, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Number(own), Self::Number(other)) => {
                Self::number(&(own + other * BigDecimal::from(sign)).to_string())
            }
            (Self::Interval(..), _) if sign > 0 && other.time().is_some() => other.plus(1, self),
            (_, Self::Interval(count, period)) => self.moved(|time| period.after(count.checked_mul(sign)?, time)),
            _ => self.moved(|time| Period::Day.after(other.whole()?.checked_mul(sign)?, time)),
        }
    }

    fn cast(self, to: &DataType) -> Option<Self> {
        match (to, &self) {
            (DataType::Date, _) => self.moved(|time| Period::Day.start(time)),
            (DataType::Timestamp(..) | DataType::TimestampNtz(_) | DataType::Datetime(_), _) => self.moved(Some),
            (_, Self::Time { .. }) => None,
            _ => Some(self),
        }
    }

    /// The value of `expr` in a query that ran at `now`.
    pub(super) fn of(expr: &Expr, now: DateTime<Utc>) -> Option<Self> {
        let of = |expr: &Expr| Self::of(expr, now);
        match expr {
            Expr::Value(value) => Self::of_value(&value.value),
            Expr::Nested(inner) | Expr::AtTimeZone { timestamp: inner, .. } => of(inner),
            Expr::TypedString(typed) => Self::of_value(&typed.value.value)?.cast(&typed.data_type),
            Expr::Cast { expr, data_type, .. } => of(expr)?.cast(data_type),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => Self::Number(0.into()).plus(-1, &of(expr)?),
            Expr::BinaryOp { left, op, right } => match (op, of(left)?, of(right)?) {
                (BinaryOperator::Plus, left, right) => left.plus(1, &right),
                (BinaryOperator::Minus, left, right) => left.plus(-1, &right),
                (BinaryOperator::Multiply, Self::Number(left), Self::Number(right)) => {
                    Self::number(&(left * right).to_string())
                }
                (BinaryOperator::Multiply, Self::Interval(count, period), times)
                | (BinaryOperator::Multiply, times, Self::Interval(count, period)) => {
                    Some(Self::Interval(count.checked_mul(times.whole()?)?, period))
                }
                _ => None,
            },
            Expr::Interval(interval) => match (of(&interval.value)?, &interval.leading_field) {
                (count, Some(field)) => Some(Self::Interval(count.whole()?, Period::named(&field.to_string())?)),
                (Self::Text(text), None) => Self::interval(&text),
                _ => None,
            },
            Expr::Extract { field: ast::DateTimeField::Year, expr, .. } => of(expr)?.year(),
            Expr::Function(function) => Self::of_call(function, now),
            _ => None,
        }
    }

    fn of_value(value: &ast::Value) -> Option<Self> {
        match value {
            ast::Value::Number(digits, _) => Self::number(digits),
            ast::Value::Boolean(truth) => Some(Self::Boolean(*truth)),
            ast::Value::Null => Some(Self::Null),
            ast::Value::HexStringLiteral(digits) => hex::decode(digits).ok().map(Self::Bytes),
            other => other.clone().into_string().map(Self::Text),
        }
    }

    fn of_call(function: &ast::Function, now: DateTime<Utc>) -> Option<Self> {
        let (of, (name, arguments)) = (|expr: &Expr| Self::of(expr, now), call(function)?);
        let present = Self::Time { at: now, is_relative: true };
        match (&*name, &arguments[..]) {
            ("now" | "current_timestamp" | "localtimestamp" | "sysdate" | "getdate", _) => Some(present),
            ("current_date" | "curdate" | "today", _) => present.cast(&DataType::Date),
            ("date" | "to_date" | "from_iso8601_date", [only]) => of(only)?.cast(&DataType::Date),
            ("timestamp" | "to_timestamp" | "from_iso8601_timestamp", [only]) => of(only)?.moved(Some),
            ("date_add" | "dateadd" | "timestampadd", [period, count, time]) => {
                of(time)?.plus(1, &Self::Interval(of(count)?.whole()?, Period::of(period)?))
            }
            ("date_add" | "dateadd", [time, more]) => of(time)?.plus(1, &of(more)?),
            ("year", [time]) => of(time)?.year(),
            ("date_sub", [time, less]) => of(time)?.plus(-1, &of(less)?),
            ("add_months", [time, count]) => of(time)?.plus(1, &Self::Interval(of(count)?.whole()?, Period::Month)),
            ("date_trunc", [period, time]) | ("trunc", [time, period]) => {
                of(time)?.moved(|own| Period::of(period)?.start(own))
            }
            _ => None,
        }
    }
}

/// A function's name in lower case and its arguments, if those are plain.
pub(super) fn call(function: &ast::Function) -> Option<(String, Vec<&Expr>)> {
    let arguments = match &function.args {
        FunctionArguments::List(list) => &list.args[..],
        FunctionArguments::None => &[],
        FunctionArguments::Subquery(_) => return None,
    };
    let plain = arguments.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    Some((function.name.0.last()?.as_ident()?.value.to_lowercase(), plain.collect::<Option<_>>()?))
}
