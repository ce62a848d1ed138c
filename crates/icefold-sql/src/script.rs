//! Splits a script into statements, and fills in its variables.

use std::collections::HashMap;

use sqlparser::tokenizer::Location;

use crate::quotes::{Stretch, next_stretch};
use crate::{Dialect, DialectChoice, ParseError};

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
    /// The dialect that it was read in.
    pub dialect: Dialect,
}

/// The line and column that follow `text`, which begins at `from`.
fn advance(from: (u64, u64), text: &str, after: &str) -> (u64, u64) {
    let mut characters = text.chars().peekable();
    let mut place = from;
    while let Some(c) = characters.next() {
        let next = characters.peek().copied().or(after.chars().next());
        place = if c == '\n' || (c == '\r' && next != Some('\n')) { (place.0 + 1, 1) } else { (place.0, place.1 + 1) };
    }
    place
}

/// Gives a script's pieces one by one, since each may change the dialect that the next is read in.
#[derive(Debug)]
pub struct Splitter<'a> {
    rest: &'a str,
    place: (u64, u64),
}

impl<'a> Splitter<'a> {
    /// At the start of `script`.
    pub fn new(script: &'a str) -> Self {
        Self { rest: script, place: (1, 1) }
    }

    /// The next piece. Only the last can lack its end.
    pub fn next_piece(&mut self, dialect: Dialect) -> Option<Piece<'a>> {
        let mut open: Option<(&'a str, (u64, u64))> = None;
        let piece = |(from, (line, column)): (&'a str, _), end: &str, is_ended| Piece {
            text: from[..from.len() - end.len()].trim_end(),
            line,
            column,
            is_ended,
            dialect,
        };
        while !self.rest.is_empty() {
            let (rest, place) = (self.rest, self.place);
            let (stretch, mut length) = next_stretch(rest, dialect);
            let is_command = open.is_none() && rest.starts_with('\\');
            if is_command {
                length = rest.find(['\n', '\r']).unwrap_or(rest.len());
            }
            (self.rest, self.place) = (&rest[length..], advance(place, &rest[..length], &rest[length..]));
            match (&rest[..length], open) {
                _ if is_command => return Some(piece((rest, place), self.rest, true)),
                (";", Some(open)) => return Some(piece(open, rest, true)),
                // Scripts that were joined together have a byte order mark at each seam.
                (";" | "\u{FEFF}", _) => {}
                (text, None) if stretch != Stretch::Comment && !text.trim().is_empty() => open = Some((rest, place)),
                _ => {}
            }
        }
        open.map(|open| piece(open, "", false))
    }
}

/// The pieces of `script`, in a session that begins with `choice`.
pub fn split(script: &str, mut choice: DialectChoice) -> Vec<Piece<'_>> {
    let mut splitter = Splitter::new(script);
    Vec::from_iter(std::iter::from_fn(|| {
        let piece = splitter.next_piece(choice.dialect())?;
        if piece.text.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("SET")) {
            choice = crate::parse(piece.text, piece.dialect).map_or(choice, |statement| choice.after(&statement));
        }
        Some(piece)
    }))
}

/// Replaces each `${NAME}` outside comments. Within quotes a value stays text, whatever quotes it has itself.
pub fn substitute(piece: &Piece, variables: &HashMap<String, String>) -> Result<String, ParseError> {
    let (statement, mut out, mut at) = (piece.text, String::new(), 0);
    while at < statement.len() {
        let rest = &statement[at..];
        let (stretch, mut length) = next_stretch(rest, piece.dialect);
        if rest.starts_with("${") {
            length = rest.find('}').map_or(length, |end| end + 1);
        }
        let mut text = &rest[..length];
        while let Some((before, after)) = text.split_once("${").filter(|_| stretch != Stretch::Comment)
            && let Some((name, after)) = after.split_once('}')
        {
            let wrong = |message: String| {
                let (line, column) = advance((1, 1), &statement[..at + length - text.len() + before.len()], "");
                Err(ParseError::at(Location::new(line, column), message))
            };
            let Some(value) = variables.get(name) else {
                return wrong(format!("the variable {name} is not set; give it with --var {name}=VALUE"));
            };
            out.push_str(before);
            out.push_str(&match stretch {
                Stretch::Quoted(quote) => value.replace(quote, &format!("{quote}{quote}")),
                Stretch::Escaped(quote) => value.replace('\\', "\\\\").replace(quote, &format!("\\{quote}")),
                Stretch::Raw if !rest.starts_with('$') && value.contains(['\'', '"']) => {
                    return wrong(format!("the variable {name} has a quote, which a raw string cannot hold"));
                }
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
        let pieces = split(script, DialectChoice::Open);
        let found = Vec::from_iter(pieces.into_iter().map(|p| (p.text, p.line, p.column, p.is_ended)));
        let first = "SELECT ';', \"a;\" /* ; /* ; */ */";
        assert_eq!(found, [(first, 2, 1, true), ("\\d t", 3, 1, true), ("SELECT E'\\';', $$;$$ -- ;", 4, 3, false)]);
    }

    #[test]
    fn a_setting_of_sparks_changes_where_later_strings_end() {
        let script = r"SELECT '\'; SET spark.a = 1; SELECT '\';', r'\'; SELECT 1";
        let texts = |choice| Vec::from_iter(split(script, choice).into_iter().map(|piece| piece.text));
        assert_eq!(texts(DialectChoice::Open), [r"SELECT '\'", "SET spark.a = 1", r"SELECT '\';', r'\'", "SELECT 1"]);
        assert_eq!(texts(DialectChoice::default())[2], r"SELECT '\'");
    }

    #[test]
    fn a_value_within_quotes_stays_text() {
        let variables = HashMap::from([("who".into(), r"O'Brien\".into()), ("t".into(), "db.t".into())]);
        let fill = |sql, choice| substitute(&split(sql, choice)[0], &variables);
        let sql = "SELECT 'Mr ${who}' FROM ${t} -- ${unset}";
        assert_eq!(fill(sql, DialectChoice::Open).unwrap(), r"SELECT 'Mr O''Brien\' FROM db.t -- ${unset}");
        assert_eq!(fill(sql, DialectChoice::ImpliedSpark).unwrap(), r"SELECT 'Mr O\'Brien\\' FROM db.t -- ${unset}");
        let error = fill("SELECT\n 'a${unset}'", DialectChoice::Open).unwrap_err();
        assert_eq!((error.line, error.column), (2, 4));
    }
}
