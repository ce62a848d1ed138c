//! MERGE's `UPDATE SET *` and `INSERT *`, which sqlparser's grammar lacks.

use sqlparser::ast::{Assignment, Expr};
use sqlparser::keywords::Keyword::{self, INSERT, SET, THEN, UPDATE};
use sqlparser::tokenizer::{Token, TokenWithSpan};

/// Without quotes, it is a name that nobody can type.
const STAR: &str = "*";

/// Spells `INSERT *` as `INSERT ROW`, and the star of `UPDATE SET *` as an assignment that [`sets_all`] knows.
pub(crate) fn respelled(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let (mut spelled, mut last) = (Vec::with_capacity(tokens.len()), [Keyword::NoKeyword; 3]);
    for own in tokens {
        let at = |token| TokenWithSpan::new(token, own.span);
        let before = last;
        match &own.token {
            Token::Whitespace(_) => {}
            Token::Word(word) => last = [last[1], last[2], word.keyword],
            _ => last = [Keyword::NoKeyword; 3],
        }
        match (&own.token, before) {
            (Token::Mul, [_, THEN, INSERT]) => spelled.push(at(Token::make_keyword("ROW"))),
            (Token::Mul, [THEN, UPDATE, SET]) => {
                spelled.extend([Token::make_word(STAR, None), Token::Eq, Token::make_word(STAR, None)].map(at))
            }
            _ => spelled.push(own),
        }
    }
    spelled
}

/// Whether this stands for the star of `UPDATE SET *`.
pub fn sets_all(assignment: &Assignment) -> bool {
    matches!(&assignment.value, Expr::Identifier(name) if name.value == STAR && name.quote_style.is_none())
}
