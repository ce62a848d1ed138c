//! Splits SQL into tokens, with Spark's spellings in the forms that sqlparser takes.

use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

use crate::quotes::{Stretch, stretches};
use crate::{Dialect, ParseError, spark_tokens, stars};

/// The tokens of `sql`. After `VERSION AS OF`, a string becomes a placeholder that holds it in single quotes.
pub fn tokenize(sql: &str, dialect: Dialect) -> Result<Vec<TokenWithSpan>, ParseError> {
    let sql = with_line_feeds(sql, dialect);
    let mut tokens = if dialect == Dialect::Spark { spark_tokens::tokenize(&sql, plain)? } else { plain(&sql)? };
    let places = Vec::from_iter((0..tokens.len()).filter(|&at| !matches!(tokens[at].token, Token::Whitespace(_))));
    for window in places.windows(5) {
        let is = |at: usize, expected: &str| is_word(&tokens[window[at]].token, expected);
        let is_version = is(1, "VERSION") || is(1, "SYSTEM_VERSION");
        if !(is(2, "AS") && is(3, "OF") && (is_version || is(1, "TIMESTAMP") || is(1, "SYSTEM_TIME"))) {
            continue;
        }
        if is(0, "FOR") {
            tokens[window[0]].token = Token::Whitespace(Whitespace::Space);
        }
        tokens[window[1]].token = Token::make_keyword(if is_version { "VERSION" } else { "TIMESTAMP" });
        let name = match &tokens[window[4]].token {
            Token::SingleQuotedString(name) if is_version => name,
            Token::Word(word) if is_version && word.quote_style == Some('"') => &word.value,
            _ => continue,
        };
        tokens[window[4]].token = Token::Placeholder(format!("'{}'", name.replace('\'', "''")));
    }
    move_insert_columns(&mut tokens);
    Ok(stars::respelled(tokens))
}

fn plain(sql: &str) -> Result<Vec<TokenWithSpan>, ParseError> {
    let tokens = Tokenizer::new(&Dialect::DataFusion, sql).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| ParseError::at(error.location, error.message.to_lowercase()))?;
    for TokenWithSpan { token, .. } in &mut tokens {
        if let Token::EscapedStringLiteral(text) = token {
            *token = Token::SingleQuotedString(std::mem::take(text));
        }
    }
    Ok(tokens)
}

/// sqlparser lets a comment run on past a line that ends in a lone CR. Strings stay as they are.
fn with_line_feeds(sql: &str, dialect: Dialect) -> std::borrow::Cow<'_, str> {
    if sql.matches('\r').count() == sql.matches("\r\n").count() {
        return sql.into();
    }
    stretches(sql, dialect)
        .map(|own| if own == (Stretch::Code, "\r") { "\n" } else { own.1 })
        .collect::<String>()
        .into()
}

fn is_word(token: &Token, expected: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
}

/// Turns `INSERT ... PARTITION (...) (columns)` into `INSERT ... (columns) PARTITION (...)`.
fn move_insert_columns(tokens: &mut [TokenWithSpan]) -> Option<()> {
    let next = |from: usize| (from..tokens.len()).find(|&at| !matches!(tokens[at].token, Token::Whitespace(_)));
    let closing = |open: usize| {
        let mut depth = 0;
        (open..tokens.len()).find(|&at| {
            depth += i32::from(tokens[at].token == Token::LParen) - i32::from(tokens[at].token == Token::RParen);
            depth == 0
        })
    };
    let open = tokens.iter().position(|token| token.token == Token::LParen)?;
    let clause = tokens[..open].iter().rposition(|token| !matches!(token.token, Token::Whitespace(_)))?;
    let columns = next(closing(open)? + 1).filter(|&at| tokens[at].token == Token::LParen)?;
    let (end, after_first) = (closing(columns)?, next(next(columns + 1)? + 1)?);
    if is_word(&tokens[next(0)?].token, "INSERT")
        && is_word(&tokens[clause].token, "PARTITION")
        && matches!(tokens[after_first].token, Token::Comma | Token::RParen)
    {
        tokens[clause..=end].rotate_left(columns - clause);
    }
    Some(())
}
