//! Keeps secrets, and bulk data, out of the history.

use datafusion::sql::sqlparser::tokenizer::Token;
use icefold_table::is_secret;

use super::Query;

const MAX_CHARACTERS: usize = 10_000;
const MASK: &str = "***";

pub(super) fn mask(query: &mut Query) {
    let Ok(tokens) = icefold_sql::tokenize(&query.sql) else {
        // Without tokens there is no telling where a value begins.
        if is_secret(&query.sql) || has_credentials(&query.sql) {
            query.sql = MASK.into();
        }
        return shorten(query);
    };
    let mut follows_secret_key = false;
    for token in tokens {
        let (text, is_quoted) = match &token.token {
            Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => (text, true),
            Token::EscapedStringLiteral(text) | Token::Number(text, _) => (text, true),
            Token::DollarQuotedString(text) => (&text.value, true),
            Token::Word(word) => (&word.value, word.quote_style.is_some()),
            _ => continue,
        };
        let is_hidden = is_quoted && !text.is_empty() && (follows_secret_key || has_credentials(text));
        for spelling in [text.replace('\'', "''"), text.clone()].iter().filter(|_| is_hidden) {
            query.sql = query.sql.replace(spelling, MASK);
            query.error = query.error.take().map(|error| error.replace(spelling, MASK));
        }
        follows_secret_key = !is_hidden && is_secret(text);
    }
    shorten(query);
}

/// A URL with a password or a signature.
fn has_credentials(text: &str) -> bool {
    text.split_once("://").is_some_and(|(_, rest)| {
        let login = rest.split('/').next().and_then(|authority| authority.split_once('@'));
        login.is_some_and(|login| login.0.contains(':')) || rest.split_once('?').is_some_and(|url| url.1.contains('='))
    })
}

fn shorten(query: &mut Query) {
    for text in [Some(&mut query.sql), query.error.as_mut()].into_iter().flatten() {
        if let Some((end, _)) = text.char_indices().nth(MAX_CHARACTERS) {
            text.replace_range(end.., " ...");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(sql: &str) -> String {
        let mut query = Query::new("http", sql);
        mask(&mut query);
        query.sql
    }

    #[test]
    fn secrets_go_and_the_rest_stays() {
        assert_eq!(
            masked("ALTER TABLE t SET TBLPROPERTIES ('s3.secret-access-key' = 'it''s', 'owner' = 'ops')"),
            "ALTER TABLE t SET TBLPROPERTIES ('s3.secret-access-key' = '***', 'owner' = 'ops')"
        );
        assert_eq!(masked("SELECT * FROM 's3://me:pw@b/k.csv'"), "SELECT * FROM '***'");
        assert_eq!(
            masked("SELECT 'abfss://box@account/k', token FROM t"),
            "SELECT 'abfss://box@account/k', token FROM t"
        );
        assert_eq!(masked("SET password = 'never closed"), "***");
    }
}
