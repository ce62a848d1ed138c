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

/// The line and column of the likeliest mention of `name`, which may have several parts, or be within a string.
///
/// Only the last part must match, since an error may give a table its namespace.
pub fn place_of(name: &str, is_function: bool, sql: &str, dialect: Dialect) -> Option<(u64, u64)> {
    let mut parts = name.rsplit('.').map(|part| part.trim_matches(['"', '`']));
    let (last, before_last) = (parts.next()?, parts.next());
    let mut tokens = tokenize(sql, dialect).ok()?;
    tokens.retain(|own| !matches!(own.token, Token::Whitespace(_)));
    let back = |at: usize, steps: usize| at.checked_sub(steps).map(|at| &tokens[at].token);
    let is_word = |token: Option<&Token>, text: &str| matches!(token, Some(Token::Word(word)) if word.value.eq_ignore_ascii_case(text));
    let is_mention = |&at: &usize| match &tokens[at].token {
        Token::SingleQuotedString(text) => text.rsplit('.').next().is_some_and(|own| own.eq_ignore_ascii_case(last)),
        token => is_word(Some(token), last) && !is_word(back(at, 1), "AS"),
    };
    let doubts = |&at: &usize| {
        let is_called = tokens.get(at + 1).is_some_and(|next| next.token == Token::LParen);
        let is_whole = before_last.is_some_and(|part| is_word(back(at, 2), part))
            || (before_last.is_some() && ["FROM", "JOIN"].iter().any(|word| is_word(back(at, 1), word)));
        (!matches!(tokens[at].token, Token::Word(_)), is_function && !is_called, !is_whole)
    };
    let mut at = (0..tokens.len()).filter(is_mention).min_by_key(doubts)?;
    while at >= 2 && tokens[at - 1].token == Token::Period {
        at -= 2;
    }
    Some((tokens[at].span.start.line, tokens[at].span.start.column))
}
