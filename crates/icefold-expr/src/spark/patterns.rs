//! Spark's date patterns, such as `yyyy-MM-dd HH:mm:ss`.

use std::fmt::Write;

use chrono::{Datelike, Month, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use datafusion::common::{Result, exec_err};

use super::spelled;
use crate::zone::Clock;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Part {
    Literal(char),
    /// A letter, and how often it is written.
    Field(char, usize),
}

pub(super) struct Pattern {
    written: String,
    parts: Vec<Part>,
}

impl Pattern {
    pub(super) fn new(written: &str, is_for_parsing: bool) -> Result<Self> {
        let (mut parts, mut rest, mut is_quoted) = (Vec::new(), written.chars().peekable(), false);
        while let Some(next) = rest.next() {
            let mut count = 1;
            match next {
                '\'' if rest.next_if_eq(&'\'').is_none() => is_quoted = !is_quoted,
                _ if is_quoted || !(next.is_ascii_alphabetic() || "[]{}#".contains(next)) => {
                    parts.push(Part::Literal(next))
                }
                _ => {
                    while rest.next_if_eq(&next).is_some() {
                        count += 1;
                    }
                    let is_known = match next {
                        'y' | 'M' => count <= 4,
                        'd' | 'H' | 'h' | 'm' | 's' => count <= 2,
                        'D' | 'X' | 'x' | 'Z' => count <= 3,
                        'S' => count <= 9,
                        'a' => count == 1,
                        'E' => count <= 4 && !is_for_parsing,
                        'Q' | 'q' | 'k' | 'K' => count <= 2 && !is_for_parsing,
                        _ => false,
                    };
                    // Java reads a field of no fixed width by what follows it.
                    let follows_open_field = is_for_parsing
                        && matches!(parts.last(), Some(Part::Field('y' | 'M' | 'd' | 'D' | 'H' | 'h' | 'm' | 's', 1)))
                        && next != 'a';
                    if !is_known || follows_open_field {
                        return exec_err!(
                            "'{}' in the date pattern '{written}' is refused in Spark's dialect",
                            next.to_string().repeat(count)
                        );
                    }
                    parts.push(Part::Field(next, count));
                }
            }
        }
        if is_quoted {
            exec_err!("the date pattern '{written}' has a quote that is not closed")
        } else {
            Ok(Self { written: written.into(), parts })
        }
    }

    /// The one in `last`, if that is this pattern.
    pub(super) fn cached<'a>(last: &'a mut Option<Self>, written: &str, is_for_parsing: bool) -> Result<&'a Self> {
        let own =
            last.take().filter(|own| own.written == written).map_or_else(|| Self::new(written, is_for_parsing), Ok)?;
        Ok(last.insert(own))
    }

    pub(super) fn format(&self, clock: Clock, instant: i64) -> Result<String> {
        let (time, mut out) = (clock.show(instant)?, String::new());
        for part in &self.parts {
            let (letter, count) = match *part {
                Part::Literal(own) => {
                    out.push(own);
                    continue;
                }
                Part::Field(letter, count) => (letter, count),
            };
            let named = |short, long| time.format(if count == 4 { long } else { short }).to_string();
            let number = |own: u32| format!("{own:0count$}");
            out += &match (letter, count) {
                ('y', 2) => number(time.year().unsigned_abs() % 100),
                ('y', 4) => time.format("%Y").to_string(),
                ('y', _) => format!("{}{}", if time.year() < 0 { "-" } else { "" }, number(time.year().unsigned_abs())),
                ('M', 3..) => named("%b", "%B"),
                ('E', _) => named("%a", "%A"),
                ('a', _) => named("%p", "%p"),
                ('M', _) => number(time.month()),
                ('d', _) => number(time.day()),
                ('D', _) => number(time.ordinal()),
                ('Q' | 'q', _) => number(time.month0() / 3 + 1),
                ('H', _) => number(time.hour()),
                ('k', _) => number((time.hour() + 23) % 24 + 1),
                ('h', _) => number(time.hour12().1),
                ('K', _) => number(time.hour() % 12),
                ('m', _) => number(time.minute()),
                ('s', _) => number(time.second()),
                ('S', _) => format!("{:09}", time.nanosecond())[..count].into(),
                _ => offset_text(letter, count, clock.offset(instant)),
            };
        }
        Ok(out)
    }

    /// What the clocks show, and the zone if `text` names one. `None` if it does not fit.
    pub(super) fn parse(&self, text: &str) -> Option<(NaiveDateTime, Option<Clock>)> {
        let (mut rest, mut fields, mut zone) = (text, Vec::<(char, u32)>::new(), None);
        for (place, part) in self.parts.iter().enumerate() {
            let mut skip = |wanted: &str| {
                let (start, after) = rest.split_at_checked(wanted.len())?;
                start.eq_ignore_ascii_case(wanted).then(|| rest = after)
            };
            let (letter, value) = match *part {
                Part::Literal(own) => {
                    skip(own.encode_utf8(&mut [0; 4]))?;
                    continue;
                }
                Part::Field('a', _) => ('a', (0..2).find(|&half| skip(["AM", "PM"][half as usize]).is_some())?),
                Part::Field('M', count @ 3..) => {
                    let name = |month: u32| Month::try_from(month as u8).map_or("", |own| own.name());
                    (
                        'M',
                        (1..=12).find(|&month| {
                            skip(&name(month)[..if count == 3 { 3 } else { name(month).len() }]).is_some()
                        })?,
                    )
                }
                Part::Field(letter @ ('X' | 'x' | 'Z'), count) => {
                    let has_minutes = count > 1
                        || letter == 'Z'
                        || rest.get(3..5).is_some_and(|own| own.bytes().all(|digit| digit.is_ascii_digit()));
                    let has_colon = count == 3 && letter != 'Z';
                    let is_z = letter == 'X' && rest.starts_with(['Z', 'z']);
                    let own;
                    (own, rest) = rest.split_at_checked(if is_z {
                        1
                    } else {
                        3 + 2 * usize::from(has_minutes) + usize::from(has_colon)
                    })?;
                    let fits = is_z || (own.starts_with(['+', '-']) && own.find(':') == has_colon.then_some(3));
                    zone = Some(spelled::zone(&own.to_uppercase()).ok().flatten().filter(|_| fits)?);
                    continue;
                }
                // A year beyond four digits has a sign, and the digits that the fields after it leave over.
                Part::Field('y', count @ (1 | 4)) if rest.starts_with('-') || (count == 4 && rest.starts_with('+')) => {
                    let width = |part: &Part| {
                        if let Part::Field('M' | 'd' | 'H' | 'm' | 's', 2) = part { Some(2) } else { None }
                    };
                    let left_over: usize = self.parts[place + 1..].iter().map_while(width).sum();
                    let digits = rest[1..].bytes().take_while(u8::is_ascii_digit).count().checked_sub(left_over)?;
                    let year;
                    (year, rest) = rest.split_at(1 + digits);
                    (
                        'y',
                        year.parse::<i32>()
                            .ok()
                            .filter(|_| digits >= count + usize::from(year.starts_with('+')))?
                            .cast_unsigned(),
                    )
                }
                Part::Field(letter, count) => {
                    let is_followed =
                        matches!(self.parts.get(place + 1), Some(Part::Field(next, _)) if !"aXxZ".contains(*next));
                    let widths = match (letter, count) {
                        ('S', _) => 1..=count,
                        (_, 1) | ('y', 3) if !is_followed => count..=9,
                        ('D', 2) => 2..=3,
                        _ => count..=count,
                    };
                    let digits;
                    (digits, rest) =
                        rest.split_at(rest.bytes().take(*widths.end()).take_while(u8::is_ascii_digit).count());
                    let number: u32 = digits.parse().ok().filter(|_| widths.contains(&digits.len()))?;
                    match (letter, count) {
                        ('S', _) => ('S', number * 10u32.pow(9 - digits.len() as u32)),
                        ('y', 2) => ('y', 2000 + number),
                        _ => (letter, number),
                    }
                }
            };
            if fields.iter().any(|own| own.0 == letter && own.1 != value) {
                return None;
            }
            fields.push((letter, value));
        }
        Some((resolve(&fields).filter(|_| rest.is_empty())?, zone))
    }
}

fn resolve(fields: &[(char, u32)]) -> Option<NaiveDateTime> {
    let field = |letter| fields.iter().find(|own| own.0 == letter).map(|own| own.1);
    let agrees = |letter, value| field(letter).is_none_or(|own| own == value);
    let year = field('y').unwrap_or(1970).cast_signed();
    let date = match field('D') {
        Some(day) => {
            NaiveDate::from_yo_opt(year, day).filter(|own| agrees('M', own.month()) && agrees('d', own.day()))?
        }
        None => NaiveDate::from_ymd_opt(year, field('M').unwrap_or(1), field('d').unwrap_or(1))?,
    };
    let hour = field('H').unwrap_or(field('h').unwrap_or(0) % 12 + 12 * field('a').unwrap_or(0));
    let time =
        NaiveTime::from_hms_nano_opt(hour, field('m').unwrap_or(0), field('s').unwrap_or(0), field('S').unwrap_or(0))?;
    (agrees('h', time.hour12().1) && agrees('a', hour / 12)).then(|| date.and_time(time))
}

fn offset_text(letter: char, count: usize, seconds: i64) -> String {
    let (hours, minutes) = (seconds.abs() / 3600, seconds.abs() / 60 % 60);
    if letter == 'X' && hours + minutes == 0 {
        return "Z".into();
    }
    let mut text = format!("{}{hours:02}", if seconds < 0 && hours + minutes > 0 { '-' } else { '+' });
    if count > 1 || letter == 'Z' || minutes > 0 {
        write!(text, "{}{minutes:02}", if count == 3 && letter != 'Z' { ":" } else { "" }).ok();
    }
    text
}
