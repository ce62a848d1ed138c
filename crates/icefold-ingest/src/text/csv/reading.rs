//! The ways in which numbers, dates and times are spelled.

use std::borrow::Cow;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

const SPACES: [char; 5] = [' ', '\u{A0}', '\u{202F}', '\'', '’'];

/// Those that leave no doubt about the century.
const DATE_FORMATS: [&str; 10] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%B-%Y",
    "%d %B %Y",
    "%B %d, %Y",
];
const SHORT_YEAR_FORMATS: [&str; 4] = ["%d.%m.%y", "%d/%m/%y", "%m/%d/%y", "%d-%B-%y"];

/// One way to read every value of a column.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Reading {
    Boolean,
    /// `1234.5`
    Plain,
    /// `1,234.5`
    Commas,
    /// `1 234.5`
    Spaces,
    /// `1234,5` or `1.234,5`
    DecimalComma,
    /// `$12`, `12%` or `(12)`, whose meaning is not ours to decide.
    Decorated,
    /// In this format, with a time or without.
    Date(Cow<'static, str>),
}

/// A value in the spelling that Arrow casts.
pub(super) struct Read<'a> {
    pub(super) text: Cow<'a, str>,
    /// Whether a number has a fraction or exponent, or a sign or unit if it is [`Reading::Decorated`], or a date has a time.
    pub(super) is_fine: bool,
    /// Whether a date has a zone.
    pub(super) has_zone: bool,
    /// Whether it could be a code, such as `007` or `+4930`, or has more digits than a number keeps.
    pub(super) may_be_text: bool,
}

impl Reading {
    pub(super) fn numbers(decimal: Option<char>) -> Vec<Self> {
        match decimal {
            Some(',') => vec![Self::DecimalComma],
            Some(_) => vec![Self::Plain, Self::Commas, Self::Spaces],
            None => vec![Self::Plain, Self::Commas, Self::DecimalComma, Self::Spaces],
        }
    }

    pub(super) fn dates(format: Option<&str>) -> Vec<Self> {
        match format {
            Some(own) => vec![Self::Date(own.to_owned().into()), Self::Date(DATE_FORMATS[0].into())],
            None => {
                DATE_FORMATS.into_iter().chain(SHORT_YEAR_FORMATS).map(|format| Self::Date(format.into())).collect()
            }
        }
    }

    pub(super) fn has_short_year(&self) -> bool {
        matches!(self, Self::Date(Cow::Borrowed(format)) if SHORT_YEAR_FORMATS.contains(format))
    }

    /// Whether a header with this name is more likely a row of values. Columns are often named after years.
    pub(super) fn is_value(name: &str) -> bool {
        let is_year = name.parse().is_ok_and(|year: u32| (1900..2200).contains(&year));
        !is_year && [Self::Plain, Self::DecimalComma].iter().any(|reading| reading.read(name).is_some())
    }

    pub(super) fn read<'a>(&self, text: &'a str) -> Option<Read<'a>> {
        let simple = |text: &'a str| Read { text: text.into(), is_fine: false, has_zone: false, may_be_text: false };
        match self {
            Self::Boolean => ["true", "false"].into_iter().find(|own| own.eq_ignore_ascii_case(text)).map(simple),
            Self::Plain if ["NaN", "inf", "-inf", "Infinity", "-Infinity"].contains(&text) => {
                Some(Read { is_fine: true, ..simple(text) })
            }
            Self::Plain => number(text, '.', |_| false),
            Self::Commas => number(text, '.', |c| c == ','),
            Self::Spaces => number(text, '.', |c| SPACES.contains(&c)),
            Self::DecimalComma => number(text, ',', |c| c == '.' || SPACES.contains(&c)),
            Self::Decorated => {
                let bare = text.trim_matches(|c| "$€£¥₹%()-− \u{A0}".contains(c));
                let readings = [Self::Commas, Self::DecimalComma];
                readings.iter().find_map(|reading| reading.read(bare)).map(|number| Read {
                    is_fine: bare != text.trim_start_matches(['-', '−']),
                    may_be_text: number.may_be_text,
                    ..simple(text)
                })
            }
            Self::Date(Cow::Owned(format)) if has_clock(format) => date_and_time(text, format),
            Self::Date(format) => date(text, format),
        }
    }
}

fn number(text: &str, point: char, is_separator: impl Fn(char) -> bool) -> Option<Read<'_>> {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = text.strip_prefix(['-', '+', '−']).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).map_or((unsigned, None), |(a, b)| (a, Some(b)));
    let (whole, fraction) = mantissa.split_once(point).map_or((mantissa, None), |(a, b)| (a, Some(b)));
    let is_grouped = !is_digits(whole);
    let is_group = |(place, group): (usize, &str)| {
        is_digits(group)
            && if place == 0 { (1..=3).contains(&group.len()) && !group.starts_with('0') } else { group.len() == 3 }
    };
    let is_well_formed = (!is_grouped || whole.split(&is_separator).enumerate().all(is_group))
        && fraction.map_or(!whole.is_empty(), |digits| !digits.is_empty() && is_digits(digits))
        && exponent.is_none_or(|exponent| {
            exponent.parse::<i16>().is_ok_and(|exponent| exponent.abs() < 300 || is_double(unsigned))
        });
    if !is_well_formed {
        return None;
    }
    let is_fine = fraction.is_some() || exponent.is_some();
    let canonical = |c: char| match c {
        '−' => Some('-'),
        _ if c == point => Some('.'),
        _ => Some(c).filter(|c| !is_separator(*c)),
    };
    let spelled: Cow<str> = if is_grouped || point != '.' || !text.is_ascii() {
        text.chars().filter_map(canonical).collect()
    } else {
        text.into()
    };
    let digits = mantissa.trim_matches(['0', point]).bytes().filter(u8::is_ascii_digit).count();
    let is_too_long = if is_fine { digits > 17 } else { whole.len() > 18 && spelled.parse::<i64>().is_err() };
    // A product code such as 12E3 has no sign in its exponent, and no point.
    let is_code = exponent.is_some_and(is_digits) && fraction.is_none();
    let may_be_text = is_too_long || is_code || text.starts_with('+') || (whole.len() > 1 && whole.starts_with('0'));
    Some(Read { text: spelled, is_fine, has_zone: false, may_be_text })
}

/// Whether a double holds it, without becoming zero or infinite.
fn is_double(text: &str) -> bool {
    text.parse::<f64>().is_ok_and(|value| value.is_finite() && value != 0.0)
}

fn has_clock(format: &str) -> bool {
    let mut letters =
        format.split('%').skip(1).filter_map(|rest| rest.trim_start_matches(['-', '_', '0']).chars().next());
    letters.any(|letter| "HIklRTXrcs+".contains(letter))
}

/// In a format that spells the time too.
fn date_and_time<'a>(text: &str, format: &str) -> Option<Read<'a>> {
    let (clock, zone) = match DateTime::parse_from_str(text, format) {
        Ok(instant) => (instant.naive_utc(), "+00:00"),
        // A zone's name does not tell its offset, and would be passed over.
        Err(_) if format.contains("%Z") => return None,
        Err(_) => (NaiveDateTime::parse_from_str(text, format).ok()?, ""),
    };
    let (text, may_be_text) = (format!("{}T{}{zone}", clock.date(), clock.time()), clock.nanosecond() % 1000 != 0);
    (1000..=9999).contains(&clock.year()).then(|| Read {
        text: text.into(),
        is_fine: true,
        has_zone: !zone.is_empty(),
        may_be_text,
    })
}

fn date<'a>(text: &'a str, format: &str) -> Option<Read<'a>> {
    let (day, clock) = match text.split_once(':') {
        Some((before, _)) => {
            let day = before.trim_end_matches(|c: char| c.is_ascii_digit());
            (day.strip_suffix([' ', 'T'])?.trim_end_matches([',', ' ']), Some(&text[day.len()..]))
        }
        None => (text, None),
    };
    let parsed = NaiveDate::parse_from_str(day, format).ok()?;
    // Without these, a version such as 1.2.10 or a score such as 1-2-3 would be a date.
    let has_whole_year = !format.contains("%Y") || day.contains(&format!("{:04}", parsed.year()));
    if !has_whole_year || !(1..=9999).contains(&parsed.year()) || (format == "%d.%m.%y" && day.len() != 8) {
        return None;
    }
    let Some(clock) = clock else {
        return Some(Read { text: parsed.to_string().into(), is_fine: false, has_zone: false, may_be_text: false });
    };
    let (time, zone) = match clock.strip_suffix('Z').or(clock.strip_suffix(" UTC")) {
        Some(time) => (time, "+00"),
        None => clock.find(['+', '-']).map_or((clock, ""), |at| (clock[..at].trim_end(), &clock[at..])),
    };
    let formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
    let time = formats.into_iter().find_map(|format| NaiveTime::parse_from_str(time, format).ok())?;
    let offset = zone.get(1..).unwrap_or("00").replace(':', "");
    if !matches!(offset.len(), 2 | 4) || !offset.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let zone =
        if zone.is_empty() { String::new() } else { format!("{}{}:{:0<2}", &zone[..1], &offset[..2], &offset[2..]) };
    let may_be_text = time.nanosecond() % 1000 != 0;
    Some(Read { text: format!("{parsed}T{time}{zone}").into(), is_fine: true, has_zone: !zone.is_empty(), may_be_text })
}
