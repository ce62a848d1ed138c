//! Keeps secrets, and bulk data, out of the history. What has been masked or shortened is never offered to run.

use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use icefold_base::config::is_secret;
use icefold_sql::Dialect;

use super::Query;

const MAX_CHARACTERS: usize = 4000;
const MASK: &str = "'***'";

/// The statements that have made a session what it is, on which the meaning of the next one depends.
#[derive(Debug)]
pub(crate) struct Preamble(Option<String>);

impl Default for Preamble {
    fn default() -> Self {
        Self(Some(String::new()))
    }
}

impl Preamble {
    /// The script that runs `sql` as this session would, unless a part of it may not be shown.
    pub(crate) fn script_for(&self, sql: &str) -> Option<String> {
        let script = format!("{}{sql}", self.0.as_ref()?);
        (script.chars().nth(MAX_CHARACTERS).is_none() && without_secrets(sql).0 == sql).then_some(script)
    }

    /// Takes note of a statement that has succeeded.
    pub(crate) fn note(&mut self, sql: &str) {
        let tokens = Tokenizer::new(&Dialect::DataFusion, sql).with_unescape(false).tokenize().unwrap_or_default();
        let is_content = |token: &Token| !matches!(token, Token::Whitespace(_) | Token::SemiColon);
        let words =
            Vec::from_iter(tokens.iter().filter(|t| is_content(t)).take(5).map(|t| t.to_string().to_uppercase()));
        let is_lasting = match words.first().map(String::as_str) {
            Some("USE" | "SET" | "RESET" | "PREPARE") => true,
            Some("CREATE" | "DROP") => words[1..]
                .iter()
                .find(|word| !["OR", "REPLACE", "TEMPORARY", "TEMP"].contains(&word.as_str()))
                .is_some_and(|noun| noun == "VIEW"),
            _ => false,
        };
        // A comment at its end would swallow the semicolon.
        let ends_in_comment =
            tokens.iter().rev().take_while(|token| !is_content(token)).any(|t| t.to_string().starts_with("--"));
        let line = format!("{}{};\n", sql.trim_end().trim_end_matches(';'), if ends_in_comment { "\n" } else { "" });
        if is_lasting
            && !self.0.as_ref().is_some_and(|so_far| *so_far == line || so_far.ends_with(&format!("\n{line}")))
        {
            self.0 = self.script_for(&line);
        }
    }
}

pub(super) fn mask(query: &mut Query) {
    let (sql, mut hidden) = without_secrets(&query.sql);
    query.sql = sql;
    shorten(query);
    let repeats =
        |error: &String| hidden.drain(..).any(|text| error.contains(&text) || error.contains(&text.replace("''", "'")));
    if query.error.as_ref().is_some_and(repeats) {
        query.error = Some("the message is left out, since it may repeat a secret".into());
    }
}

/// The statement, and the texts that were taken out of it.
fn without_secrets(sql: &str) -> (String, Vec<String>) {
    let tokens = Tokenizer::new(&Dialect::DataFusion, sql).with_unescape(false).tokenize().ok();
    let Some(tokens) = tokens.filter(|_| !sql.contains("\\'") && !sql.contains("\\\"")) else {
        // Without tokens, or with quotes that the dialects end in other places, there is no telling where a value begins.
        return (if is_secret(sql) || has_credentials(sql) { MASK } else { sql }.into(), Vec::new());
    };
    let (mut kept, mut hidden, mut follows_secret_key) = (String::new(), Vec::new(), false);
    let first = tokens.iter().find(|token| !matches!(token, Token::Whitespace(_)));
    let is_setting = first.is_some_and(|first| first.to_string().eq_ignore_ascii_case("SET"));
    for (at, token) in tokens.iter().enumerate() {
        // A setting's value needs no quotes.
        if is_setting && *token == Token::Eq && is_secret(&kept) {
            hidden.extend(
                tokens[at + 1..]
                    .iter()
                    .map(|token| unquoted(&token.to_string()).into())
                    .filter(|text: &String| text.len() > 1),
            );
            return (format!("{kept}= {MASK}"), hidden);
        }
        let text = token.to_string();
        let is_value = !matches!(token, Token::Whitespace(_))
            && (matches!(token, Token::Number(..)) || text.ends_with(['\'', '"', '$']));
        if is_value && !unquoted(&text).is_empty() && (follows_secret_key || has_credentials(&text)) {
            hidden.push(unquoted(&text).into());
            kept += MASK;
            follows_secret_key = false;
        } else {
            if is_value || matches!(token, Token::Word(_)) {
                follows_secret_key = is_secret(&text);
            }
            kept += &text;
        }
    }
    (if hidden.is_empty() { sql.into() } else { kept }, hidden)
}

fn unquoted(literal: &str) -> &str {
    let is_quote = |c: char| "'\"$".contains(c);
    literal.split_once(is_quote).map_or(literal, |(_, rest)| rest.trim_matches(is_quote)).trim()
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
        assert_eq!(masked("SET password = 'never closed"), "'***'");
        assert_eq!(masked("SET spark.s3a.secret.key = key-abc"), "SET spark.s3a.secret.key = '***'");
        assert_eq!(
            masked("f('token' = 'a', 'secret' = E'bab', password => N'c')"),
            "f('token' = '***', 'secret' = '***', password => '***')"
        );
        assert_eq!(masked(&"token = '*' OR ".repeat(100)), "token = '***' OR ".repeat(100));
    }

    #[test]
    fn an_error_that_repeats_a_secret_is_left_out() {
        let mut query = Query { error: Some("it's is wrong".into()), ..Query::new("http", "f(token => 'it''s')") };
        mask(&mut query);
        assert!(!query.error.unwrap().contains("it's"));
    }
}
