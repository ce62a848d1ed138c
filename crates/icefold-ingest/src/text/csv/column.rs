//! Decides a column's type from all its values.

use std::borrow::Cow;

use iceberg::spec::{NestedFieldRef, PrimitiveType};
use icefold_base::Result;
use icefold_storage::Input;

use super::Options;
use super::reading::Reading;
use crate::text::{at_line, exact_decimal, from_hex, shown};

/// What spreadsheets and databases write for a missing value.
const MARKERS: [&str; 13] =
    ["null", "\\n", "n/a", "na", "none", "-", "#n/a", "#value!", "#div/0!", "#ref!", "#name?", "#num!", "#null!"];

/// A value, and where it is.
type Example = (String, Input, u64);

/// What the values so far allow.
pub(super) struct Evidence {
    declared: Option<PrimitiveType>,
    candidates: Vec<Candidate>,
    /// The latest value that ruled out a reading, and so tells the most.
    example: Option<Example>,
    marker: Option<Example>,
    /// Whether a whole number has more digits than a double keeps.
    has_long_number: bool,
}

struct Candidate {
    reading: Reading,
    is_fine: bool,
    has_zone: bool,
}

/// How a column is read.
#[derive(Debug)]
pub(super) struct Typed {
    pub(super) kind: PrimitiveType,
    /// `None` if its text is cast as it is.
    reading: Option<Reading>,
}

pub(super) fn keep_as_text(name: &str) -> String {
    format!("keep it as text with types => '`{}` string'", name.replace('`', "``").replace('\'', "''"))
}

impl Options {
    fn is_null(&self, cell: &str) -> bool {
        cell.is_empty() || self.null.as_deref().is_some_and(|null| null == cell.trim())
    }
}

impl Typed {
    /// Such values are spelled in hexadecimal digits.
    pub(super) fn is_bytes(&self) -> bool {
        matches!(self.kind, PrimitiveType::Binary | PrimitiveType::Uuid | PrimitiveType::Fixed(_))
    }

    /// Whether `""` is a value in this column, and not a null.
    pub(super) fn has_empty_value(&self, options: &Options) -> bool {
        matches!(self.kind, PrimitiveType::String | PrimitiveType::Binary) && options.null.as_deref() != Some("\"\"")
    }

    /// The cell in the spelling that Arrow casts, or a null. `None` if it is no value of this type.
    pub(super) fn canonical<'a>(&self, cell: &'a str, options: &Options) -> Option<Option<Cow<'a, str>>> {
        let cell = if self.kind == PrimitiveType::String { cell } else { cell.trim() };
        let is_in_micros =
            matches!(self.kind, PrimitiveType::Time | PrimitiveType::Timestamp | PrimitiveType::Timestamptz);
        if is_in_micros && has_nanoseconds(cell) {
            return None;
        }
        if self.is_bytes() && !options.is_null(cell) {
            let digits = if self.kind == PrimitiveType::Uuid { cell.replace('-', "") } else { cell.into() };
            let length = from_hex(&digits)?.len() as u64;
            let fits = match self.kind {
                PrimitiveType::Fixed(own) => length == own,
                _ => length == 16 || self.kind == PrimitiveType::Binary,
            };
            return fits.then(|| Some(digits.into()));
        }
        let Some(reading) = self.reading.as_ref().filter(|_| !options.is_null(cell)) else {
            return Some((!options.is_null(cell)).then_some(cell.into()));
        };
        let read = reading.read(cell)?;
        // A cast would round, or drop the time.
        let text = match self.kind {
            PrimitiveType::Decimal { precision, scale } => {
                let digits = exact_decimal(&read.text, precision, scale)?;
                let (sign, width) = (if digits < 0 { "-" } else { "" }, scale as usize + 1);
                let digits = format!("{:0width$}", digits.unsigned_abs());
                let (whole, fraction) = digits.split_at(digits.len() - scale as usize);
                format!("{sign}{whole}.{fraction}0").into()
            }
            PrimitiveType::Int | PrimitiveType::Long if read.is_fine => {
                exact_decimal(&read.text, 38, 0)?.to_string().into()
            }
            PrimitiveType::Float
                if read.text.parse().is_ok_and(|own: f64| own.is_finite() && (own as f32).is_infinite()) =>
            {
                return None;
            }
            PrimitiveType::Date if read.is_fine => read.text.strip_suffix("T00:00:00")?.to_owned().into(),
            _ => read.text,
        };
        Some(Some(text))
    }
}

/// A cast would cut them off.
fn has_nanoseconds(time: &str) -> bool {
    let fraction = time.rsplit_once('.').map_or("", |parts| parts.1);
    fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0')
}

impl Evidence {
    pub(super) fn new(declared: Option<&NestedFieldRef>, options: &Options) -> Self {
        use PrimitiveType::*;
        // What no text can be cast to stays text.
        let declared = declared.map(|field| field.field_type.as_primitive_type());
        let declared = declared.map(|kind| kind.cloned().unwrap_or(String)).or(options.all_text.then_some(String));
        let (numbers, dates) = (Reading::numbers(options.decimal), Reading::dates(options.date_format.as_deref()));
        let readings = match &declared {
            None => [vec![Reading::Boolean], numbers, dates, vec![Reading::Decorated]].concat(),
            Some(Int | Long | Float | Double | Decimal { .. }) => numbers,
            Some(Date | Timestamp | Timestamptz | TimestampNs | TimestamptzNs) => dates,
            Some(_) => Vec::new(),
        };
        let candidates =
            readings.into_iter().map(|reading| Candidate { reading, is_fine: false, has_zone: false }).collect();
        Self { declared, candidates, example: None, marker: None, has_long_number: false }
    }

    /// Whether there have been values, and all are numbers, dates or booleans.
    pub(super) fn has_type(&self) -> bool {
        self.example.is_some() && !self.candidates.is_empty()
    }

    pub(super) fn see(&mut self, cell: &str, input: &Input, line: u64, name: &str, options: &Options) -> Result<()> {
        let (cell, before) = (cell.trim(), self.candidates.len());
        if before == 0 || options.is_null(cell) {
            return Ok(());
        }
        let example = || Some((cell.to_owned(), input.clone(), line));
        if MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(cell)) {
            self.marker = self.marker.take().or_else(example);
            return Ok(());
        }
        // By far the most common case, which every reading of numbers takes alike.
        let is_small = cell.len() < 16 && !cell.starts_with('0') && cell.bytes().all(|byte| byte.is_ascii_digit());
        if is_small && self.example.is_some() && self.candidates[0].reading == Reading::Plain {
            return Ok(());
        }
        let is_declared = self.declared.is_some();
        self.candidates.retain_mut(|own| {
            let Some(read) = own.reading.read(cell).filter(|read| is_declared || !read.may_be_text) else {
                return false;
            };
            (own.is_fine, own.has_zone) = (own.is_fine || read.is_fine, own.has_zone || read.has_zone);
            self.has_long_number |=
                own.reading != Reading::Decorated && !read.is_fine && read.text.trim_start_matches('-').len() > 15;
            true
        });
        if let (Some(kind), []) = (&self.declared, &self.candidates[..]) {
            return Err(at_line(
                input,
                line,
                format_args!("{} in column {name} is no {kind}, or not spelled like those before it", shown(cell)),
            ));
        }
        if self.candidates.len() < before || self.example.is_none() {
            self.example = example();
        }
        Ok(())
    }

    pub(super) fn decide(self, name: &str, delimiter: u8, options: &Options) -> Result<Typed> {
        let as_text = Typed { kind: self.declared.clone().unwrap_or(PrimitiveType::String), reading: None };
        let (Some(first), Some(example)) = (self.candidates.first(), &self.example) else { return Ok(as_text) };
        let ask = |(value, input, line): &Example, question: &str, fix: &str| {
            let (value, keep) = (shown(value), keep_as_text(name));
            Err(at_line(input, *line, format_args!("{value} in column {name} {question}; {fix}, or {keep}")))
        };
        if let Some(marker) = &self.marker {
            return ask(
                marker,
                "is not like its other values",
                &format!("if it stands for null say null_value => {}", shown(&marker.0)),
            );
        }
        let has = |reading: Reading| self.candidates.iter().find(|own| own.reading == reading);
        let (by_commas, in_doubt) = (delimiter == b',', options.decimal.is_none());
        let comma = has(Reading::DecimalComma);
        let chosen = match &first.reading {
            // A spreadsheet groups digits with a no-break space or an apostrophe. A plain space may be in a code.
            Reading::DecimalComma if !first.is_fine && !example.0.contains([' ', '.']) => Some(first),
            Reading::Plain if first.is_fine && comma.is_some_and(|own| !own.is_fine) && delimiter == b';' => None,
            Reading::Commas if comma.is_some() && !by_commas => None,
            Reading::DecimalComma if in_doubt && (by_commas || !first.is_fine) => None,
            Reading::Spaces if in_doubt && !first.is_fine => None,
            Reading::Decorated if !first.is_fine => {
                return ask(example, "is not spelled like the numbers before it", "give them all one decimal mark");
            }
            Reading::Decorated => {
                return ask(example, "looks like a number with a sign or unit", "save it as a plain number");
            }
            Reading::Date(_) if first.reading.has_short_year() => {
                return ask(
                    example,
                    "looks like a date without its century",
                    "say how to read it, as in date_format => '%d/%m/%y'",
                );
            }
            Reading::Date(_)
                if options.date_format.is_none()
                    && self.candidates.iter().filter(|own| !own.reading.has_short_year()).count() > 1 =>
            {
                return ask(
                    example,
                    "may have its day or its month first",
                    "say which, as in date_format => '%d/%m/%Y'",
                );
            }
            _ => Some(first),
        };
        let Some(chosen) = chosen else {
            return ask(
                example,
                "can be read as a number in more than one way",
                "give its decimal mark, as decimal => ',' or decimal => '.'",
            );
        };
        let inferred = match (&chosen.reading, chosen.is_fine) {
            (Reading::Boolean, _) => PrimitiveType::Boolean,
            (Reading::Date(_), false) => PrimitiveType::Date,
            (Reading::Date(_), true) if chosen.has_zone => PrimitiveType::Timestamptz,
            (Reading::Date(_), true) => PrimitiveType::Timestamp,
            (_, false) => PrimitiveType::Long,
            (_, true) if self.has_long_number && self.declared.is_none() => return Ok(as_text),
            (_, true) => PrimitiveType::Double,
        };
        Ok(Typed { kind: self.declared.clone().unwrap_or(inferred), reading: Some(chosen.reading.clone()) })
    }
}
