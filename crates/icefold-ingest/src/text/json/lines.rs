//! Lines of JSON, parsed one level at a time, so that keys keep their order and numbers their digits.

use std::borrow::Cow;
use std::fmt;

use icefold_base::Result;
use icefold_storage::Input;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::text::{Text, at_line, read_line, shown};

/// Some whole lines of a file.
pub(crate) struct Lines {
    pub(crate) input: Input,
    pub(crate) bytes: Vec<u8>,
    first: u64,
}

impl Lines {
    /// Up to `count` lines of about `bytes` in all, of which the first has the number `next`. `None` at the end.
    pub(crate) fn read(
        text: &mut Text,
        input: &Input,
        next: &mut u64,
        count: usize,
        bytes: usize,
    ) -> Result<Option<Self>> {
        let mut lines = Self { input: input.clone(), bytes: Vec::new(), first: *next };
        for _ in 0..count {
            if lines.bytes.len() >= bytes || read_line(text, input, *next, &mut lines.bytes)? == 0 {
                break;
            }
            // The last line of a file that is still growing may get its end later.
            *next += u64::from(lines.bytes.ends_with(b"\n"));
        }
        Ok((!lines.bytes.is_empty()).then_some(lines))
    }

    /// Those that are not blank, with their numbers.
    pub(crate) fn iter(&self) -> Result<impl Iterator<Item = (u64, &str)>> {
        let text = std::str::from_utf8(&self.bytes).map_err(|cause| {
            let before = self.bytes[..cause.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
            at_line(&self.input, self.first + before as u64, "it is not UTF-8, as JSON must be")
        })?;
        // Files that were joined have byte order marks within.
        let lines = text.split('\n').map(|line| line.trim_start_matches('\u{FEFF}').trim());
        Ok((self.first..).zip(lines).filter(|line| !line.1.is_empty()))
    }
}

/// An object whose values are yet to be parsed.
#[derive(Debug, Default, Clone)]
pub(crate) struct Object<'a>(pub(crate) Vec<(Cow<'a, str>, &'a RawValue)>);

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
pub(crate) struct Borrowed<'a>(#[serde(borrow)] pub(crate) Cow<'a, str>);

pub(crate) fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|cause| within_line(&cause))
}

/// Every piece is on the first line of what the parser sees.
fn within_line(cause: &serde_json::Error) -> String {
    cause.to_string().replace(" at line 1 column ", " at column ")
}

impl<'a> Object<'a> {
    pub(crate) fn of_line(line: &'a str) -> Result<Self, String> {
        if line.starts_with('[') || line == "{" {
            return Err("the file must be JSON Lines, with one whole object on each line".into());
        }
        serde_json::from_str(line).map_err(|cause| {
            let rest = line.get(cause.column().saturating_sub(1)..).filter(|_| cause.is_syntax());
            let hint = match rest {
                _ if line.contains('\r') => "; its lines end in CR, and must end in LF".into(),
                Some(rest) => format!(", where it has {}", shown(rest)),
                None => String::new(),
            };
            format!("it is no JSON object: {}{hint}", within_line(&cause))
        })
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.0.iter().any(|entry| entry.0 == key)
    }

    /// `None` for a null too.
    pub(crate) fn get(&self, key: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|entry| entry.0 == key).map(|entry| entry.1).filter(|value| value.get() != "null")
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::with_capacity(8)))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((Borrowed(key), value)) = entries.next_entry()? {
            self.0.push((key, value));
        }
        Ok(self)
    }
}
