//! Splits a script into statements, and fills in its variables.

use std::collections::HashMap;

use sqlparser::tokenizer::Location;

use crate::ParseError;

/// A statement or a backslash command of a script.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Piece<'a> {
    /// Its text, from its first token to before its semicolon.
    pub text: &'a str,
    /// The line it begins on, counted from 1.
    pub line: u64,
    /// The character it begins at within that line, counted from 1.
    pub column: u64,
    /// Whether it has its semicolon. A backslash command ends with its line.
    pub is_ended: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stretch {
    Code,
    Comment,
    /// Within this quote character.
    Quoted(char),
    /// Within quotes that have escapes of another kind, or that never close.
    Raw,
}

/// The kind and length of the stretch that `rest` begins with. Code goes a word or a character at a time.
fn next_stretch(rest: &str) -> (Stretch, usize) {
    let until = |from: usize, end: &str| rest[from..].find(end).map(|at| from + at + end.len());
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let unclosed = (Stretch::Raw, rest.len());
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
        [quote @ (b'\'' | b'"' | b'`'), ..] => {
            until(1, &rest[..1]).map_or(unclosed, |end| (Stretch::Quoted(*quote as char), end))
        }
        [b'E' | b'e', b'\'', text @ ..] => {
            let mut is_escaped = false;
            let closes = |&byte: &u8| {
                !std::mem::replace(&mut is_escaped, false) && {
                    is_escaped = byte == b'\\';
                    byte == b'\''
                }
            };
            text.iter().position(closes).map_or(unclosed, |at| (Stretch::Raw, at + 3))
        }
        [b'$', b'$', ..] => (Stretch::Raw, until(2, "$$").unwrap_or(rest.len())),
        _ => match rest.find(|c| !is_word(c)).unwrap_or(rest.len()) {
            0 => (Stretch::Code, rest.chars().next().map_or(0, char::len_utf8)),
            word => (Stretch::Code, word),
        },
    }
}

/// The line and column that follow `text`, which begins at `from`.
fn advance(from: (u64, u64), text: &str) -> (u64, u64) {
    text.chars().fold(from, |(line, column), c| if c == '\n' { (line + 1, 1) } else { (line, column + 1) })
}

/// The pieces of `script`. Only the last can lack its end.
pub fn split(script: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut at, mut place) = (Vec::new(), 0, (1, 1));
    let mut open: Option<(usize, (u64, u64))> = None;
    while at < script.len() {
        let rest = &script[at..];
        let (stretch, mut length) = next_stretch(rest);
        match (&rest[..length], open) {
            (";", _) => {
                let piece = |(start, (line, column))| Piece {
                    text: script[start..at].trim_end(),
                    line,
                    column,
                    is_ended: true,
                };
                pieces.extend(open.take().map(piece));
            }
            ("\\", None) => {
                length = rest.find('\n').unwrap_or(rest.len());
                pieces.push(Piece { text: rest[..length].trim_end(), line: place.0, column: place.1, is_ended: true });
            }
            // Scripts that were joined together have a byte order mark at each seam.
            (text, None) if stretch != Stretch::Comment && !text.trim().is_empty() && text != "\u{FEFF}" => {
                open = Some((at, place))
            }
            _ => {}
        }
        place = advance(place, &rest[..length]);
        at += length;
    }
    pieces.extend(open.map(|(start, (line, column))| Piece {
        text: script[start..].trim_end(),
        line,
        column,
        is_ended: false,
    }));
    pieces
}

/// Replaces each `${NAME}` outside comments. Within quotes a value stays text, whatever quotes it has itself.
pub fn substitute(statement: &str, variables: &HashMap<String, String>) -> Result<String, ParseError> {
    let (mut out, mut at) = (String::new(), 0);
    while at < statement.len() {
        let rest = &statement[at..];
        let (stretch, mut length) = next_stretch(rest);
        if rest.starts_with("${") {
            length = rest.find('}').map_or(length, |end| end + 1);
        }
        let mut text = &rest[..length];
        while let Some((before, after)) = text.split_once("${").filter(|_| stretch != Stretch::Comment)
            && let Some((name, after)) = after.split_once('}')
        {
            let Some(value) = variables.get(name) else {
                let (line, column) = advance((1, 1), &statement[..at + length - text.len() + before.len()]);
                let message = format!("the variable {name} is not set; give it with --var {name}=VALUE");
                return Err(ParseError::at(Location::new(line, column), message));
            };
            out.push_str(before);
            out.push_str(&match stretch {
                Stretch::Quoted(quote) => value.replace(quote, &format!("{quote}{quote}")),
                Stretch::Raw if !rest.starts_with('$') => value.replace('\\', "\\\\").replace('\'', "\\'"),
                _ => value.clone(),
            });
            text = after;
        }
        out.push_str(text);
        at += length;
    }
    Ok(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn semicolons_in_quotes_and_comments_end_nothing() {
        let script = "-- it's; a note\nSELECT ';', \"a;\" /* ; /* ; */ */;;\n\\d t\n  SELECT E'\\';', $$;$$ -- ;";
        let found: Vec<_> = split(script).into_iter().map(|p| (p.text, p.line, p.column, p.is_ended)).collect();
        let first = "SELECT ';', \"a;\" /* ; /* ; */ */";
        assert_eq!(found, [(first, 2, 1, true), ("\\d t", 3, 1, true), ("SELECT E'\\';', $$;$$ -- ;", 4, 3, false)]);
    }

    #[test]
    fn a_value_within_quotes_stays_text() {
        let variables = HashMap::from([("who".into(), "O'Brien".into()), ("t".into(), "db.t".into())]);
        let filled = substitute("SELECT 'Mr ${who}' FROM ${t} -- ${unset}", &variables);
        assert_eq!(filled.unwrap(), "SELECT 'Mr O''Brien' FROM db.t -- ${unset}");
        let error = substitute("SELECT\n 'a${unset}'", &variables).unwrap_err();
        assert_eq!((error.line, error.column), (2, 4));
    }
}
