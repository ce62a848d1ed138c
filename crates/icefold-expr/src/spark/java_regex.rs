//! Java's regular expressions, translated for the `regex` crate. What that cannot do alike is refused.

use std::fmt::Write;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use regex::{Captures, Regex};

const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

pub(super) struct JavaRegex {
    pub(super) written: String,
    regex: Regex,
    /// For a text that ends in a line break, before which `$` matches too.
    before_break: Option<Regex>,
}

fn refused(pattern: &str, why: &str) -> DataFusionError {
    exec_datafusion_err!("the regular expression '{pattern}' {why}")
}

impl JavaRegex {
    pub(super) fn new(pattern: &str) -> Result<Self> {
        let compile = |translated: &str| {
            Regex::new(translated).map_err(|cause| {
                let cause = cause.to_string();
                refused(pattern, &format!("is refused: {}", cause.rsplit("error: ").next().unwrap_or_default()))
            })
        };
        let (plain, other) = (translate(pattern, r"\z")?, translate(pattern, "(?mR:$)")?);
        let before_break = (plain != other).then(|| compile(&other)).transpose()?;
        Ok(Self { written: pattern.into(), regex: compile(&plain)?, before_break })
    }

    /// The one in `last`, if that has this pattern.
    pub(super) fn cached<'a>(last: &'a mut Option<Self>, pattern: &str) -> Result<&'a Self> {
        let own = last.take().filter(|own| own.written == pattern).map_or_else(|| Self::new(pattern), Ok)?;
        Ok(last.insert(own))
    }

    pub(super) fn groups(&self) -> usize {
        self.regex.captures_len() - 1
    }

    pub(super) fn for_text(&self, text: &str) -> Result<&Regex> {
        let Some(other) = self.before_break.as_ref().filter(|_| text.ends_with(LINE_ENDS)) else {
            return Ok(&self.regex);
        };
        match text.strip_suffix("\r\n").or(text.strip_suffix(['\n', '\r'])) {
            Some(line) if !line.contains(['\n', '\r']) => Ok(other),
            _ => Err(refused(&self.written, "has $, and a text has several lines and ends in a break; write \\z")),
        }
    }

    /// As Java finds them: an empty match may follow another match directly.
    pub(super) fn matches<'t>(&self, text: &'t str) -> Result<impl Iterator<Item = Captures<'t>>> {
        let (regex, mut from) = (self.for_text(text)?, 0);
        Ok(std::iter::from_fn(move || {
            let found = (from <= text.len()).then(|| regex.captures_at(text, from))??;
            let whole = found.get(0)?;
            from = whole.end()
                + if whole.is_empty() { text[whole.end()..].chars().next().map_or(1, char::len_utf8) } else { 0 };
            Some(found)
        }))
    }
}

/// What a backslash begins.
enum Escape {
    Character(char),
    Other(String),
}

fn escape(rest: &mut std::str::Chars, is_in_class: bool) -> Option<Escape> {
    let letter = rest.next()?;
    let mut braced = || {
        let (name, after) = rest.as_str().strip_prefix('{')?.split_once('}')?;
        *rest = after.chars();
        Some(name)
    };
    let class =
        |members: &str| Escape::Other(format!("[{}{members}]", if letter.is_ascii_uppercase() { "^" } else { "" }));
    Some(match letter {
        'd' | 'D' => class("0-9"),
        'w' | 'W' => class("0-9A-Za-z_"),
        's' | 'S' => class(r" \t\n\x0B\f\r"),
        'p' | 'P' => match braced()? {
            name @ ("Alpha" | "Digit" | "Alnum" | "Upper" | "Lower" | "Punct" | "Space" | "XDigit" | "ASCII"
            | "Cntrl" | "Print") => class(&format!("[:{}:]", name.to_lowercase())),
            category if category.len() <= 2 => class(&format!(r"\p{{{category}}}")),
            _ => return None,
        },
        'b' | 'B' | 'A' | 'z' if !is_in_class => Escape::Other(format!(r"(?:\{letter})")),
        'x' | 'u' => {
            let (digits, after) = rest.as_str().split_at_checked(if letter == 'x' { 2 } else { 4 })?;
            *rest = after.chars();
            Escape::Character(char::from_u32(u32::from_str_radix(digits, 16).ok()?)?)
        }
        't' => Escape::Character('\t'),
        'n' => Escape::Character('\n'),
        'r' => Escape::Character('\r'),
        'f' => Escape::Character('\x0C'),
        _ if letter.is_ascii_alphanumeric() => return None,
        _ => Escape::Character(letter),
    })
}

/// A range of characters as members of a class. Java ignores case only in ASCII.
fn members(first: char, last: char, ignores_case: bool) -> String {
    let mut text = format!(r"\x{{{:X}}}-\x{{{:X}}}", u32::from(first), u32::from(last));
    let letters = ('A'..='z').filter(|own| ignores_case && own.is_ascii_alphabetic() && (first..=last).contains(own));
    text.extend(letters.flat_map(|own| [own.to_ascii_lowercase(), own.to_ascii_uppercase()]));
    text
}

fn translate(pattern: &str, end: &str) -> Result<String> {
    let flags = pattern
        .strip_prefix("(?")
        .and_then(|rest| rest.split_once(')'))
        .filter(|own| own.0.chars().all(|flag| "is".contains(flag)));
    let (flags, body) = flags.unwrap_or(("", pattern));
    let (ignores_case, mut rest, mut out) = (flags.contains('i'), body.chars(), String::new());
    let unknown = |what: &str| refused(pattern, &format!("has {what}, which is refused in Spark's dialect"));
    let (mut is_in_class, mut class_began) = (false, false);
    while let Some(next) = rest.next() {
        let is_first_member = std::mem::take(&mut class_began);
        let character = match (next, is_in_class) {
            ('\\', _) => {
                match escape(&mut rest, is_in_class).ok_or_else(|| unknown("a back reference or a rare escape"))? {
                    Escape::Character(own) => own,
                    Escape::Other(text) => {
                        out += &text;
                        continue;
                    }
                }
            }
            ('[', true) => return Err(unknown("a class within a class")),
            ('&', true) if rest.as_str().starts_with('&') => return Err(unknown("an intersection")),
            (']', true) if is_first_member => next,
            ('[', false) | (']', true) => {
                (is_in_class, class_began) = (!is_in_class, !is_in_class);
                out.push(next);
                out.extend((is_in_class && rest.as_str().starts_with('^')).then(|| rest.next()).flatten());
                continue;
            }
            ('.' | '$', false) => {
                out += if next == '$' {
                    end
                } else if flags.contains('s') {
                    "(?s:.)"
                } else {
                    r"[^\n\r\x{85}\x{2028}\x{2029}]"
                };
                continue;
            }
            ('(' | '{' | '*' | '+' | '?' | ')' | '|' | '^', false) => {
                let after = rest.as_str();
                let length = match next {
                    '{' => after.find('}').map_or(0, |close| close + 1),
                    '(' if after.starts_with("?:") => 2,
                    '(' if after.starts_with("?<") && !after[2..].starts_with(['=', '!']) => {
                        after.find('>').map_or(0, |close| close + 1)
                    }
                    '(' if after.starts_with('?') => return Err(unknown("a lookaround or a flag")),
                    _ => 0,
                };
                if "{*+?".contains(next) && after[length..].starts_with(['+', '*']) {
                    return Err(unknown("a possessive quantifier"));
                }
                write!(out, "{next}{}", &after[..length]).ok();
                rest = after[length..].chars();
                continue;
            }
            _ => next,
        };
        let mut last = character;
        if let Some(after) = rest.as_str().strip_prefix('-').filter(|after| is_in_class && !after.starts_with(']')) {
            rest = after.chars();
            last = match rest.next() {
                Some('\\') if let Some(Escape::Character(own)) = escape(&mut rest, true) => own,
                Some(own) if !"\\[".contains(own) => own,
                _ => return Err(unknown("a range that ends in no character")),
            };
        }
        let members = members(character, last, ignores_case);
        out += &if is_in_class { members } else { format!("[{members}]") };
    }
    Ok(out)
}
