//! What kind of answer a statement has, going by its first words.

use datafusion::sql::sqlparser::tokenizer::{Token, Word};
use icefold_sql::ast::Argument;
use icefold_sql::{Dialect, Statement};

use crate::first_words::first_tokens;

/// Drivers set these as they connect. Nothing here depends on them.
pub(super) const DRIVER_SETTINGS: [&str; 5] =
    ["APPLICATION_NAME", "EXTRA_FLOAT_DIGITS", "CLIENT_MIN_MESSAGES", "DATESTYLE", "INTERVALSTYLE"];
/// PostgreSQL's own, of which `pg_settings` has the values.
const SHOWN_SETTINGS: &str = "CLIENT_ENCODING DATESTYLE DEFAULT_TRANSACTION_ISOLATION INTEGER_DATETIMES \
    MAX_IDENTIFIER_LENGTH SEARCH_PATH SERVER_ENCODING SERVER_VERSION SERVER_VERSION_NUM STANDARD_CONFORMING_STRINGS \
    TIMEZONE TRANSACTION_ISOLATION";
const TRANSACTION_WORDS: &str =
    ", TRANSACTION WORK ISOLATION LEVEL SERIALIZABLE REPEATABLE READ COMMITTED UNCOMMITTED ONLY WRITE NOT DEFERRABLE";

/// Whether a transaction is to be read-only, if that is said.
pub(super) type Access = Option<bool>;

/// As PostgreSQL spells them, perhaps in quotes.
pub(super) fn boolean(text: &str) -> Option<bool> {
    match text.trim().trim_matches('\'').to_lowercase().as_str() {
        "t" | "true" | "1" | "on" | "y" | "yes" => Some(true),
        "f" | "false" | "0" | "off" | "n" | "no" => Some(false),
        _ => None,
    }
}

/// Whether a client with this encoding gets its text as it is. PostgreSQL converts nothing for `SQL_ASCII` either.
pub(super) fn is_utf8(encoding: &str) -> bool {
    ["UTF8", "UNICODE", "SQLASCII"].contains(&encoding.replace(['\'', '-', '_'], "").to_uppercase().as_str())
}

/// `None` unless these are all modes of a transaction. What follows a missing semicolon must not be passed over.
fn modes(words: &[&str]) -> Option<Access> {
    let are_known = words.iter().all(|word| TRANSACTION_WORDS.split(' ').any(|known| known == *word));
    are_known.then(|| words.iter().rfind(|word| ["ONLY", "WRITE"].contains(word)).map(|word| *word == "ONLY"))
}

/// Whether a statement of maintenance that has run has changed anything, given whether it committed a snapshot.
pub(super) fn may_have_written(sql: &str, has_committed: bool) -> bool {
    let is_dry_run = |(name, value): &(Option<String>, Argument)| {
        name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case("dry_run"))
            && matches!(value, Argument::Value(flag) if flag.to_string().eq_ignore_ascii_case("true"))
    };
    match icefold_sql::parse(sql, Dialect::DataFusion) {
        Ok(Statement::Optimize(_) | Statement::OptimizeAll { .. }) => has_committed,
        Ok(Statement::Vacuum { dry_run, .. } | Statement::VacuumAll { dry_run, .. }) => !dry_run,
        Ok(Statement::Call(call)) => !call.arguments.iter().any(is_dry_run),
        _ => true,
    }
}

fn is_procedure(sql: &str) -> bool {
    matches!(icefold_sql::parse(sql, Dialect::DataFusion), Ok(Statement::Optimize(_) | Statement::Call(_)))
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Command {
    Empty,
    /// It has rows, and planning it changes nothing.
    Rows {
        writes: bool,
    },
    /// Its tag ends in the number of rows changed.
    Count(&'static str),
    /// It has only this tag.
    Done {
        tag: String,
        writes: bool,
    },
    /// One of PostgreSQL's settings, and a query that gives it.
    Show(String),
    /// `SET search_path`, and the `USE` that it stands for.
    Use {
        statement: String,
        has_more: bool,
    },
    /// `SAVEPOINT` or `RELEASE`. Drivers wrap their own queries in these. Nothing can be rolled back to one.
    Savepoint(&'static str),
    /// One of PostgreSQL's own that cannot be obeyed, and why.
    Refused(&'static str),
    Begin(Access),
    SetTransaction(Access),
    SetSession(Access),
    Commit,
    Rollback,
    /// A prepared statement, or all.
    Deallocate(Option<String>),
}

impl Command {
    pub(super) fn of(sql: &str) -> Self {
        // The statement's own parser reports what is wrong with it.
        let Some(tokens) = first_tokens(sql) else { return Self::Rows { writes: false } };
        let words = Vec::from_iter(tokens.iter().map(|token| token.to_string().to_uppercase()));
        let show = |name: &str| Self::Show(format!("SELECT pg_catalog.current_setting('{name}') AS {name}"));
        match Vec::from_iter(words.iter().map(String::as_str))[..] {
            [] => Self::Empty,
            ["BEGIN", ref rest @ ..] | ["START", "TRANSACTION", ref rest @ ..] if let Some(access) = modes(rest) => {
                Self::Begin(access)
            }
            ["SET", "TRANSACTION", ref rest @ ..] if let Some(access) = modes(rest) => Self::SetTransaction(access),
            ["SET", "SESSION", "CHARACTERISTICS", "AS", ref rest @ ..] if let Some(access) = modes(rest) => {
                Self::SetSession(access)
            }
            ["COMMIT" | "END"] | ["COMMIT" | "END", "WORK" | "TRANSACTION"] => Self::Commit,
            ["ROLLBACK" | "ABORT"] | ["ROLLBACK" | "ABORT", "WORK" | "TRANSACTION"] => Self::Rollback,
            ["DEALLOCATE", "ALL"] | ["DEALLOCATE", "PREPARE", "ALL"] => Self::Deallocate(None),
            ["DEALLOCATE", _] | ["DEALLOCATE", "PREPARE", _] if let Some(Token::Word(name)) = tokens.last() => {
                Self::Deallocate(Some(name.value.clone()))
            }
            ["SET", name, "=" | "TO", _] | ["SET", name, "=" | "TO", _, ",", _] if DRIVER_SETTINGS.contains(&name) => {
                Self::SetSession(None)
            }
            ["SET", "CLIENT_ENCODING", "=" | "TO", encoding] if is_utf8(encoding) => Self::SetSession(None),
            ["SET", ref scope @ .., name, "=" | "TO", value]
                if let ([] | ["SESSION"] | ["LOCAL"], Some(is_on)) = (scope, boolean(value))
                    && name.ends_with("TRANSACTION_READ_ONLY") =>
            {
                if name.starts_with("DEFAULT") {
                    Self::SetSession(Some(is_on))
                } else {
                    Self::SetTransaction(Some(is_on))
                }
            }
            ["SET", "SEARCH_PATH", "=" | "TO", ref path @ ..]
            | ["SET", "SESSION", "SEARCH_PATH", "=" | "TO", ref path @ ..] => {
                match &tokens[tokens.len() - path.len()..] {
                    [Token::Word(Word { value, .. }) | Token::SingleQuotedString(value), more @ ..]
                        if more.iter().step_by(2).all(|token| *token == Token::Comma) =>
                    {
                        Self::Use {
                            statement: format!("USE {}", icefold_sql::quote_name(value)),
                            has_more: !more.is_empty(),
                        }
                    }
                    _ => Self::Refused(
                        "search_path takes a namespace; write USE catalog.namespace for that of another catalog",
                    ),
                }
            }
            ["ROLLBACK", "TO", ..] => {
                Self::Refused("nothing can be rolled back to a savepoint, since every statement commits by itself")
            }
            ["SAVEPOINT", _] => Self::Savepoint("SAVEPOINT"),
            ["RELEASE", _] | ["RELEASE", "SAVEPOINT", _] => Self::Savepoint("RELEASE"),
            ["SHOW", "TRANSACTION", "ISOLATION", "LEVEL"] => show("transaction_isolation"),
            ["SHOW", name] if SHOWN_SETTINGS.split_whitespace().any(|known| known == name) => show(name),
            // Trino's spelling of OPTIMIZE and of the procedures.
            ["ALTER", ..] if is_procedure(sql) => Self::Rows { writes: true },
            ["INSERT", ..] => Self::Count("INSERT 0"),
            ["DELETE" | "TRUNCATE", ..] => Self::Count("DELETE"),
            ["UPDATE", ..] => Self::Count("UPDATE"),
            ["MERGE", ..] => Self::Count("MERGE"),
            [verb @ ("CREATE" | "DROP" | "ALTER"), ref rest @ ..] => {
                let noun = rest.iter().find(|word| !["OR", "REPLACE", "TEMPORARY", "TEMP"].contains(word));
                Self::Done { tag: format!("{verb} {}", noun.unwrap_or(&"")), writes: noun != Some(&"VIEW") }
            }
            ["REPLACE", ..] => Self::Done { tag: "CREATE TABLE".into(), writes: true },
            [verb @ ("SET" | "USE" | "RESET" | "REFRESH" | "PREPARE"), ..] => {
                Self::Done { tag: verb.into(), writes: false }
            }
            ["OPTIMIZE" | "CALL" | "VACUUM" | "REORG" | "ANALYZE", ..] => Self::Rows { writes: true },
            _ => Self::Rows { writes: false },
        }
    }

    /// The query that gives its rows, if it has any.
    pub(super) fn query<'a>(&'a self, sql: &'a str) -> Option<&'a str> {
        match self {
            Self::Rows { .. } => Some(sql),
            Self::Show(query) => Some(query),
            _ => None,
        }
    }

    pub(super) fn writes(&self) -> bool {
        matches!(self, Self::Count(_) | Self::Rows { writes: true } | Self::Done { writes: true, .. })
    }
}
