//! Tells quotes and comments from code, and reads Spark's strings.

use crate::Dialect;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Stretch {
    Code,
    Comment,
    /// Within this quote character, which is doubled to stand for itself.
    Quoted(char),
    /// Within this one, where a backslash escapes too.
    Escaped(char),
    /// Within quotes that have no escapes, or that never close.
    Raw,
}

/// The kind and length of the stretch that `rest` begins with. Code goes a word or a character at a time.
pub(crate) fn next_stretch(rest: &str, dialect: Dialect) -> (Stretch, usize) {
    let until = |from: usize, end: &str| rest[from..].find(end).map(|at| from + at + end.len());
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (unclosed, is_spark) = ((Stretch::Raw, rest.len()), dialect == Dialect::Spark);
    let escaped = |open: usize| {
        let (bytes, mut at) = (rest.as_bytes(), open + 1);
        while let Some(&byte) = bytes.get(at) {
            match byte == bytes[open] {
                true if bytes.get(at + 1) != Some(&byte) => return (Stretch::Escaped(byte.into()), at + 1),
                is_doubled => at += 1 + usize::from(is_doubled || byte == b'\\'),
            }
        }
        unclosed
    };
    match rest.as_bytes() {
        [b'-', b'-', ..] => (Stretch::Comment, rest.find(['\n', '\r']).unwrap_or(rest.len())),
        [b'/', b'*', ..] => {
            let (mut depth, mut at) = (1, 2);
            while depth > 0 && at < rest.len() {
                let step = [("/*", 1), ("*/", -1)]
                    .into_iter()
                    .find(|(mark, _)| rest.as_bytes()[at..].starts_with(mark.as_bytes()));
                (depth, at) = step.map_or((depth, at + 1), |(_, change)| (depth + change, at + 2));
            }
            if depth == 0 { (Stretch::Comment, at) } else { unclosed }
        }
        [b'\'' | b'"', ..] if is_spark => escaped(0),
        [b'R' | b'r', b'\'' | b'"', ..] if is_spark => {
            until(2, &rest[1..2]).map_or(unclosed, |end| (Stretch::Raw, end))
        }
        [quote @ (b'\'' | b'"' | b'`'), ..] => {
            until(1, &rest[..1]).map_or(unclosed, |end| (Stretch::Quoted(*quote as char), end))
        }
        [b'E' | b'e', b'\'', ..] => escaped(1),
        [b'$', b'$', ..] => (Stretch::Raw, until(2, "$$").unwrap_or(rest.len())),
        _ => match rest.find(|c| !is_word(c)).unwrap_or(rest.len()) {
            0 => (Stretch::Code, rest.chars().next().map_or(0, char::len_utf8)),
            word => (Stretch::Code, word),
        },
    }
}

/// Each stretch of `sql`, with its text.
pub(crate) fn stretches(mut sql: &str, dialect: Dialect) -> impl Iterator<Item = (Stretch, &str)> {
    std::iter::from_fn(move || {
        let (stretch, length) = (!sql.is_empty()).then(|| next_stretch(sql, dialect))?;
        let text;
        (text, sql) = sql.split_at(length);
        Some((stretch, text))
    })
}

/// The value of a stretch, if it is one of Spark's strings.
pub(crate) fn spark_string(stretch: Stretch, text: &str) -> Option<String> {
    match (stretch, text.as_bytes()) {
        (Stretch::Raw, [b'R' | b'r', open, .., close]) if open == close => Some(text[2..text.len() - 1].into()),
        (Stretch::Escaped(quote), _) if text.starts_with(quote) => Some(unescaped(&text[1..text.len() - 1], quote)),
        _ => None,
    }
}

fn unescaped(mut rest: &str, quote: char) -> String {
    // A character beyond 16 bits may be spelled as two escapes.
    let mut units = Vec::<u16>::with_capacity(rest.len());
    while let Some(first) = rest.chars().next() {
        let number = |from: usize, digits: usize, radix: u32| {
            let text = rest.get(from..from + digits).filter(|text| text.chars().all(|c| c.is_digit(radix)))?;
            Some((u32::from_str_radix(text, radix).ok()?, from + digits))
        };
        let (code, length) = match rest[first.len_utf8()..].chars().next().filter(|_| first == '\\') {
            None => (first.into(), first.len_utf8() + usize::from(first == quote)),
            Some('u') if let Some(found) = number(2, 4, 16) => found,
            Some('U') if let Some(found) = number(2, 8, 16) => found,
            Some('0' | '1') if let Some(found) = number(1, 3, 8) => found,
            // LIKE needs these two as they are.
            Some('%' | '_') => (first.into(), 1),
            Some(other) => {
                let named = [('0', 0), ('b', 8), ('t', 9), ('n', 10), ('r', 13), ('Z', 26)];
                (named.iter().find(|own| own.0 == other).map_or(other.into(), |own| own.1), 1 + other.len_utf8())
            }
        };
        match char::from_u32(code) {
            Some(character) => units.extend(&*character.encode_utf16(&mut [0; 2])),
            None => units.push(code.try_into().unwrap_or(0xFFFD)),
        }
        rest = rest.get(length..).unwrap_or_default();
    }
    String::from_utf16_lossy(&units)
}

/// The first string of `sql`, as DataFusion reads that, which has another value in Spark.
pub fn string_that_spark_reads_otherwise(sql: &str) -> Option<&str> {
    let differs = |text: &&str| text.match_indices('\\').any(|(at, _)| !text[at + 1..].starts_with(['%', '_']));
    let strings = stretches(sql, Dialect::DataFusion).filter(|own| own.0 == Stretch::Quoted('\''));
    strings.map(|own| own.1).find(differs)
}
