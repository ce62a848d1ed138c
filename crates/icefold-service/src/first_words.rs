//! What kind of statement a text is, as far as that can be told without a session.

use datafusion::sql::sqlparser::tokenizer::Token;
use icefold_sql::{Dialect, Statement};

/// The first tokens of a statement, without spaces and comments. They are the same in either dialect that reads it.
pub(crate) fn first_tokens(sql: &str) -> Option<Vec<Token>> {
    let tokens = [Dialect::DataFusion, Dialect::Spark]
        .into_iter()
        .find_map(|dialect| icefold_sql::tokenize(sql, dialect).ok())?;
    let mut tokens =
        Vec::from_iter(tokens.into_iter().map(|own| own.token).filter(|own| !matches!(own, Token::Whitespace(_))));
    let is_word = |token: &Token, words: &[&str]| words.iter().any(|word| token.to_string().eq_ignore_ascii_case(word));
    // A write is known by what follows its WITH clause.
    let start = tokens.iter().take_while(|own| is_word(own, &["EXPLAIN", "ANALYZE", "VERBOSE"])).count();
    if tokens.get(start).is_some_and(|first| is_word(first, &["WITH"])) {
        let mut depth = 0;
        let ends_clause = |pair: &[Token]| {
            depth += i32::from(pair[0] == Token::LParen) - i32::from(pair[0] == Token::RParen);
            let verbs = ["SELECT", "VALUES", "FROM", "INSERT", "UPDATE", "DELETE", "MERGE"];
            depth == 0 && pair[0] == Token::RParen && is_word(&pair[1], &verbs)
        };
        let end = tokens.windows(2).position(ends_clause);
        end.into_iter().for_each(|end| drop(tokens.drain(start..=end)));
    }
    tokens.truncate(32);
    Some(tokens)
}

/// Whether all that it does is to read.
pub(crate) fn is_query(sql: &str) -> bool {
    let words = first_tokens(sql).unwrap_or_default().into_iter().map(|token| token.to_string().to_uppercase());
    let first = words.into_iter().find(|word| !["EXPLAIN", "ANALYZE", "VERBOSE", "("].contains(&word.as_str()));
    first.is_some_and(|word| ["SELECT", "WITH", "VALUES", "FROM"].contains(&word.as_str()))
}

/// Whether it works on one table after another, so that a client who stops reading would cut that short.
pub(crate) fn works_as_it_goes(sql: &str) -> bool {
    matches!(
        icefold_sql::parse(sql, Dialect::Spark).or_else(|_| icefold_sql::parse(sql, Dialect::DataFusion)),
        Ok(Statement::OptimizeAll { .. } | Statement::VacuumAll { .. })
    )
}

pub(crate) fn only_explains(sql: &str) -> bool {
    let mut words = first_tokens(sql).unwrap_or_default().into_iter().map(|token| token.to_string().to_uppercase());
    words.next().is_some_and(|first| first == "EXPLAIN") && words.next().is_none_or(|second| second != "ANALYZE")
}
