//! Errors that point into the SQL.

use sqlparser::parser::ParserError;
use sqlparser::tokenizer::Location;

use crate::MAX_NESTING;

/// A statement that cannot be parsed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message} (line {line}, column {column})")]
#[non_exhaustive]
pub struct ParseError {
    /// What was wrong.
    pub message: String,
    /// The line, counted from 1.
    pub line: u64,
    /// The character within the line, counted from 1.
    pub column: u64,
}

impl ParseError {
    pub(crate) fn at(location: Location, message: impl Into<String>) -> Self {
        Self { message: message.into(), line: location.line, column: location.column }
    }

    /// Takes the place out of sqlparser's message. An error without one is at the end of `sql`.
    pub fn from_parser(error: &ParserError, sql: &str) -> Self {
        let (ParserError::TokenizerError(text) | ParserError::ParserError(text)) = error else {
            return Self::at(Location::new(1, 1), format!("the statement nests more than {MAX_NESTING} levels deep"));
        };
        let placed = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
        });
        let (message, location) = placed.unwrap_or((text, end_of(sql)));
        let message = message.replacen("Expected: ", "expected ", 1).replacen("found: ", "found ", 1);
        Self::at(location, message.replace("found EOF", "found the end of the statement"))
    }
}

fn end_of(sql: &str) -> Location {
    let lines = sql.trim_end().lines();
    Location::new(lines.clone().count().max(1) as u64, lines.last().map_or(0, |line| line.chars().count()) as u64 + 1)
}
