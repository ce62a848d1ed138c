//! What kind of answer a statement has, going by its first words.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::SERVER_VERSION;

/// Drivers set these as they connect. Nothing here depends on them.
const DRIVER_SETTINGS: [&str; 8] = [
    "APPLICATION_NAME",
    "EXTRA_FLOAT_DIGITS",
    "CLIENT_MIN_MESSAGES",
    "DATESTYLE",
    "INTERVALSTYLE",
    "CLIENT_ENCODING",
    "CHARACTERISTICS",
    "TRANSACTION",
];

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
    Begin,
    Commit,
    Rollback,
    /// A prepared statement, or all.
    Deallocate(Option<String>),
    Ignored,
}

impl Command {
    pub(super) fn of(sql: &str) -> Self {
        // The statement's own parser reports what is wrong with it.
        let Ok(tokens) = icefold_sql::tokenize(sql) else { return Self::Rows { writes: false } };
        let mut tokens =
            tokens.iter().map(|token| &token.token).filter(|token| !matches!(token, Token::Whitespace(_))).peekable();
        if tokens.peek().is_none() {
            return Self::Empty;
        }
        let written = tokens.map_while(|token| if let Token::Word(word) = token { Some(&word.value) } else { None });
        let written = Vec::from_iter(written.take(5));
        let words = Vec::from_iter(written.iter().map(|word| word.to_uppercase()));
        let show = |name: &str, value: &str| Self::Show(format!("SELECT '{value}' AS {name}"));
        match Vec::from_iter(words.iter().map(String::as_str))[..] {
            ["BEGIN", ..] | ["START", "TRANSACTION", ..] => Self::Begin,
            ["COMMIT" | "END", ..] => Self::Commit,
            ["ROLLBACK" | "ABORT"] | ["ROLLBACK" | "ABORT", "WORK" | "TRANSACTION"] => Self::Rollback,
            ["DEALLOCATE", .., "ALL"] => Self::Deallocate(None),
            ["DEALLOCATE", .., _] => Self::Deallocate(written.last().map(|name| name.to_string())),
            ["SET", "SESSION", name, ..] | ["SET", name, ..] if DRIVER_SETTINGS.contains(&name) => Self::Ignored,
            ["SHOW", "TRANSACTION", "ISOLATION", "LEVEL"] | ["SHOW", "TRANSACTION_ISOLATION"] => {
                show("transaction_isolation", "read committed")
            }
            ["SHOW", "SERVER_VERSION"] => show("server_version", SERVER_VERSION),
            ["SHOW", "STANDARD_CONFORMING_STRINGS"] => show("standard_conforming_strings", "on"),
            ["INSERT", ..] => Self::Count("INSERT 0"),
            ["DELETE" | "TRUNCATE", ..] => Self::Count("DELETE"),
            [verb @ ("CREATE" | "DROP" | "ALTER"), ref rest @ ..] => {
                let noun = rest.iter().find(|word| !["OR", "REPLACE", "TEMPORARY", "TEMP"].contains(word));
                Self::Done { tag: format!("{verb} {}", noun.unwrap_or(&"")), writes: noun != Some(&"VIEW") }
            }
            ["REPLACE", ..] => Self::Done { tag: "CREATE TABLE".into(), writes: true },
            [verb @ ("SET" | "USE" | "RESET" | "REFRESH" | "PREPARE"), ..] => {
                Self::Done { tag: verb.into(), writes: false }
            }
            ["OPTIMIZE" | "CALL" | "VACUUM", ..] => Self::Rows { writes: true },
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
