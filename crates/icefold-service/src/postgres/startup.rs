//! The settings that a client sends as it connects. Each is obeyed, harmless or refused.

use std::collections::BTreeMap;

use arrow::array::timezone::Tz;
use icefold_base::{Result, bail, error};
use icefold_sql::quote_text;

use super::command::{DRIVER_SETTINGS, boolean, is_utf8};

/// What they come to.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Startup {
    pub(super) is_read_only: bool,
    /// Any name will do, and `pg_catalog` gives it back.
    pub(super) database: String,
    /// To run before the client's first.
    pub(super) statements: Vec<String>,
}

impl Startup {
    pub(super) fn of(parameters: &BTreeMap<String, String>) -> Result<Self> {
        let database = parameters.get("database").or(parameters.get("user")).cloned().unwrap_or_default();
        let mut startup = Self { database, ..Self::default() };
        let options = parameters.get("options").map_or(Ok(Vec::new()), |options| settings_in(options))?;
        // As in PostgreSQL, a parameter of its own goes before one among the options.
        let all = options.iter().map(|(name, value)| (name, value)).chain(parameters);
        for (name, value) in BTreeMap::from_iter(all.map(|(name, value)| (name.to_lowercase(), value))) {
            match name.as_str() {
                "user" | "database" | "options" => {}
                _ if name.starts_with("_pq_.") || DRIVER_SETTINGS.contains(&&*name.to_uppercase()) => {}
                "client_encoding" if is_utf8(value) => {}
                "client_encoding" => bail!(Unsupported, "the client_encoding must be UTF8, and is {value}"),
                "default_transaction_read_only" => {
                    startup.is_read_only = boolean(value).ok_or_else(|| error!(Invalid, "{name} must be on or off"))?
                }
                "timezone" if zone(value).parse::<Tz>().is_ok() => {
                    startup.statements.push(format!("SET TIME ZONE {}", quote_text(&zone(value))))
                }
                "search_path" if let Ok(only) = icefold_sql::parse_name(value) => {
                    startup.statements.push(format!("USE {only}"))
                }
                "statement_timeout" | "lock_timeout" | "idle_in_transaction_session_timeout" if value == "0" => {}
                "standard_conforming_strings" if boolean(value) == Some(true) => {}
                "replication" if boolean(value) == Some(false) => {}
                _ => bail!(
                    Unsupported,
                    "the setting {name} is not supported, or not with this value; connect without it"
                ),
            }
        }
        Ok(startup)
    }
}

/// `-c name=value` and `--name=value`, separated by spaces that no backslash comes before.
fn settings_in(options: &str) -> Result<Vec<(String, String)>> {
    let (mut words, mut characters) = (vec![String::new()], options.chars());
    while let Some(character) = characters.next() {
        match (character, words.last_mut()) {
            ('\\', Some(word)) => word.extend(characters.next()),
            (_, Some(word)) if !character.is_ascii_whitespace() => word.push(character),
            _ => words.push(String::new()),
        }
    }
    let (mut words, mut settings) = (words.iter().filter(|word| !word.is_empty()), Vec::new());
    while let Some(word) = words.next() {
        let setting = if word == "-c" {
            words.next().map(String::as_str)
        } else {
            word.strip_prefix("--").or(word.strip_prefix("-c"))
        };
        let Some((name, value)) = setting.and_then(|setting| setting.split_once('=')) else {
            bail!(Unsupported, "the options must be settings, as in -c name=value");
        };
        settings.push((name.replace('-', "_"), value.into()));
    }
    Ok(settings)
}

/// JDBC sends a fixed offset as POSIX writes it, where `GMT-01:00` is east of Greenwich.
fn zone(name: &str) -> String {
    let offset = name.strip_prefix("GMT").or(name.strip_prefix("UTC")).unwrap_or_default();
    let (sign, digits) = match offset.split_at_checked(1) {
        Some(("-", digits)) => ('+', digits),
        Some(("+", digits)) => ('-', digits),
        _ => return name.into(),
    };
    let (hours, minutes) = digits.split_once(':').unwrap_or((digits, "00"));
    format!("{sign}{hours:0>2}:{minutes}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_read_as_postgresql_reads_them() {
        let of = |name: &str, value: &str| Startup::of(&[(name.into(), value.into())].into());
        for options in
            ["-c default_transaction_read_only=on", r"-capplication_name=a\ b --Default-Transaction-Read-Only=1"]
        {
            assert!(of("options", options).unwrap().is_read_only, "{options}");
        }
        assert_eq!(of("TimeZone", "GMT-01:00").unwrap().statements, ["SET TIME ZONE '+01:00'"]);
        assert!(of("options", "-c role=admin").is_err() && of("client_encoding", "LATIN1").is_err());
    }
}
