//! Finds tokens in a statement's text: its parameters, and the name that an error is about.

use std::ops::Range;

use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use crate::{Dialect, ParseError, tokenize};

/// Each parameter of `sql`, such as `$1`, `$name` or `?`, as its place in the text. In the order written.
pub fn parameters(sql: &str, dialect: Dialect) -> Result<Vec<Range<usize>>, ParseError> {
    let (mut line, mut column) = (1, 1);
    let mut places = sql.char_indices().map(|(offset, c)| {
        let here = Location { line, column };
        (line, column) = if c == '\n' { (line + 1, 1) } else { (line, column + 1) };
        (here, offset)
    });
    let mut tokens = tokenize(sql, dialect)?;
    tokens.sort_by_key(|token| token.span.start);
    let mut found = Vec::new();
    for TokenWithSpan { token, span } in tokens {
        let text = match &token {
            Token::Placeholder(text) => text,
            Token::Question => "?",
            _ => continue,
        };
        let start = places.find(|place| place.0 == span.start).map(|place| place.1);
        let start = start.filter(|&start| sql[start..].starts_with(text));
        let start = start.ok_or_else(|| ParseError::at(span.start, format!("{text} cannot stand here")))?;
        found.push(start..start + text.len());
    }
    Ok(found)
}

/// The line and column of the first mention of `name`, which may have several parts.
///
/// The last part counts, since an error may give a table its namespace. The name may be within quotes of either kind.
pub fn place_of(name: &str, sql: &str, dialect: Dialect) -> Option<(u64, u64)> {
    let last = name.rsplit('.').next()?.trim_matches(['"', '`']);
    let mut tokens = tokenize(sql, dialect).ok()?;
    tokens.retain(|own| !matches!(own.token, Token::Whitespace(_)));
    let is_word =
        |own: &TokenWithSpan| matches!(&own.token, Token::Word(word) if word.value.eq_ignore_ascii_case(last));
    let is_text = |own: &TokenWithSpan| match &own.token {
        Token::SingleQuotedString(text) => text.rsplit('.').next().is_some_and(|own| own.eq_ignore_ascii_case(last)),
        _ => false,
    };
    let mut at = tokens.iter().position(is_word).or_else(|| tokens.iter().position(is_text))?;
    while at >= 2 && tokens[at - 1].token == Token::Period {
        at -= 2;
    }
    Some((tokens[at].span.start.line, tokens[at].span.start.column))
}
