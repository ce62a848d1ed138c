//! One entry of a log, and what the columns of an export mean.

use std::fmt;

use arrow::compute::kernels::cast_utils::string_to_datetime;
use chrono::Utc;
use icefold_base::Result;

use crate::outcome::Reason;

/// The longest query. Trino's own limit is the same.
pub(super) const MAX_QUERY_BYTES: usize = 1 << 20;

/// Takes the records of a file.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(Record) -> Result<()>;

pub(crate) struct Record {
    pub(crate) place: Place,
    pub(crate) content: Content,
    pub(crate) time_ms: Option<i64>,
    /// Whether it has a time in a form that is not read.
    pub(crate) has_unknown_time: bool,
    /// That of the tables which it names alone.
    pub(crate) namespace: Option<String>,
    /// The tables that it is known to have read, each after its namespace.
    pub(crate) inputs: Vec<String>,
    /// How often it ran.
    pub(crate) runs: f64,
}

pub(crate) enum Content {
    Sql(String),
    SparkPlan(String),
    /// Its JSON.
    ScanReport(String),
    Skipped(Reason),
}

/// Where in its file a record is, counted from 1.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Line(u64),
    Record(u64),
}

/// What a column of an export holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Text,
    Time,
    Namespace,
    State,
    Runs,
}

/// The names that exports give each, the likeliest first. Case and punctuation do not count.
const NAMES: [(Role, &str); 5] = [
    (Role::Text, "querytext query querystring sqltext sql statementtext statement"),
    (
        Role::Time,
        "starttime submissiondatetime createtime created createdat startedat querystarttime submittedat started \
         starttimestamp eventtime timestamp time date",
    ),
    (Role::Namespace, "schemaname schema database namespace"),
    (Role::State, "executionstatus querystate state status"),
    (Role::Runs, "executions calls runs count"),
];

/// The role of a column of this name, and how many other names would be preferred.
pub(super) fn role_of(name: &str) -> Option<(Role, usize)> {
    let name: String = name.chars().filter(|c| !" _-.".contains(*c)).flat_map(char::to_lowercase).collect();
    NAMES.iter().find_map(|(role, names)| Some((*role, names.split(' ').position(|own| own == name)?)))
}

impl Content {
    pub(super) fn sql(text: &str) -> Self {
        match text {
            _ if text.len() > MAX_QUERY_BYTES => Self::Skipped(Reason::TooLarge),
            _ if text.contains(char::REPLACEMENT_CHARACTER) => Self::Skipped(Reason::NotUtf8),
            _ => Self::Sql(text.into()),
        }
    }

    pub(crate) fn text(&self) -> &str {
        match self {
            Self::Sql(text) | Self::SparkPlan(text) | Self::ScanReport(text) => text,
            Self::Skipped(_) => "",
        }
    }
}

impl Record {
    pub(super) fn new(place: Place, content: Content) -> Self {
        Self { place, content, time_ms: None, has_unknown_time: false, namespace: None, inputs: Vec::new(), runs: 1.0 }
    }

    /// A row of an export, which has `cell` for each role.
    pub(super) fn of_export<T: AsRef<str>>(place: Place, cell: impl Fn(Role) -> Option<T>) -> Self {
        let cell = |role| cell(role).filter(|own| !own.as_ref().trim().is_empty());
        let state = cell(Role::State).map(|state| state.as_ref().trim().to_lowercase()).unwrap_or_default();
        let has_failed = ["fail", "cancel", "abort", "incident", "error"].iter().any(|word| state.starts_with(word));
        let content = match cell(Role::Text) {
            Some(_) if has_failed => Content::Skipped(Reason::Failed),
            Some(text) => Content::sql(text.as_ref()),
            None => Content::Skipped(Reason::UnknownRecord),
        };
        let runs = cell(Role::Runs).and_then(|runs| count(runs.as_ref().trim()));
        let time_ms = cell(Role::Time).map(|time| time_ms(time.as_ref().trim()));
        Self {
            time_ms: time_ms.flatten(),
            has_unknown_time: time_ms == Some(None),
            namespace: cell(Role::Namespace).map(|own| own.as_ref().trim().into()).filter(|own| own != "NULL"),
            runs: runs.filter(|runs| (1.0..1e12).contains(runs)).unwrap_or(1.0),
            ..Self::new(place, content)
        }
    }
}

/// A count is whole, so a mark before three digits can only part thousands.
fn count(text: &str) -> Option<f64> {
    let groups = Vec::from_iter(text.split(|c: char| ",.'".contains(c) || c.is_whitespace()));
    let is_three_digits = |own: &&str| own.len() == 3 && own.bytes().all(|byte| byte.is_ascii_digit());
    let is_grouped = groups[0].len() <= 3 && groups[1..].iter().all(is_three_digits);
    if is_grouped { groups.concat().parse().ok() } else { text.parse().ok() }
}

/// A time in ISO's order, or counted from 1970 in whichever unit puts it within a few centuries of now.
fn time_ms(text: &str) -> Option<i64> {
    match text.parse::<f64>() {
        Ok(count) => [1e3, 1.0, 1e-3, 1e-6]
            .into_iter()
            .map(|unit| count * unit)
            .find(|ms| (1e11..1e13).contains(ms))
            .map(|ms| ms as i64),
        Err(_) => string_to_datetime(&Utc, text.trim_end_matches(" Z")).ok().map(|time| time.timestamp_millis()),
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Record(number) => write!(f, "record {number}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_read_with_any_mark_for_thousands() {
        for text in ["1200", "1,200", "1.200", "1 200", "1\u{202f}200", "1200.0", "1200.000", "1.2e3"] {
            assert_eq!(count(text), Some(1200.0), "{text}");
        }
    }

    #[test]
    fn times_are_read_as_athena_snowflake_and_trino_write_them() {
        let spellings = [
            "2026-12-31T10:00:00.000000+00:00",
            "2026-12-31 02:00:00.000 -0800",
            "2026-12-31 10:00:00.000 UTC",
            "2026-12-31 11:00:00.000 Europe/Berlin",
            "2026-12-31 10:00:00.000 Z",
            "1798711200.0",
            "1798711200000",
        ];
        spellings.iter().for_each(|text| assert_eq!(time_ms(text), Some(1_798_711_200_000), "{text}"));
        assert_eq!((time_ms("31/12/2026"), time_ms("1500")), (None, None));
    }
}
