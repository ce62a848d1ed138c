//! Trino's and Dremio's maintenance statements, as the `OPTIMIZE` or `CALL` that means the same.

use sqlparser::ast::{Expr, Value};
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::Token;

use super::{IcefoldParser, Result, run};
use crate::ast::{Argument, Call, Name, Optimize, Options, Statement};

/// What Trino keeps when it is given no `retention_threshold`.
const TRINO_RETENTION_SECONDS: u64 = 7 * 86_400;

fn text(value: impl ToString) -> Argument {
    Argument::Value(Expr::value(Value::SingleQuotedString(value.to_string())).into())
}

/// `CALL system.<procedure>(table => <table>, ...)`
pub(super) fn call(procedure: &str, table: &Name, more: Vec<(&str, Argument)>) -> Statement {
    let arguments = [("table", text(table))].into_iter().chain(more);
    Statement::Call(Call {
        name: Name(vec!["system".into(), procedure.into()]),
        arguments: arguments.map(|(name, value)| (Some(name.into()), value)).collect(),
    })
}

/// The seconds in a duration of Trino's, such as `7d` or `1.5h`, rounded up.
fn seconds(duration: &str) -> Option<u64> {
    let (count, unit) = duration.split_at(duration.find(char::is_alphabetic)?);
    let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0)];
    let seconds = count.trim().parse::<f64>().ok()? * units.iter().find(|known| known.0 == unit.trim())?.1;
    (0.0..4e9).contains(&seconds).then(|| seconds.ceil() as u64)
}

/// Dremio reads a time in UTC, whatever the session's zone.
fn in_utc(time: &str) -> String {
    match time.trim().split_once([' ', 'T']) {
        None => format!("{} 00:00:00Z", time.trim()),
        Some((_, clock)) if clock.contains(|c: char| c.is_alphabetic() || "+-".contains(c)) => time.into(),
        Some(_) => format!("{}Z", time.trim()),
    }
}

impl IcefoldParser {
    /// What follows Trino's `ALTER TABLE t EXECUTE`.
    pub(super) fn trino_procedure(&mut self, table: Name) -> Result<Statement> {
        if self.take("optimize") {
            // Trino merges any two small files.
            let mut options = vec![("min-input-files".into(), "2".into())];
            options.extend(self.maybe_arguments(|parser| {
                parser.trino_parameter(&["file_size_threshold"])?;
                Ok(("file-size-threshold".into(), parser.inner.parse_literal_string()?))
            })?);
            let filter = self.take("WHERE").then(|| self.inner.parse_expr()).transpose()?;
            return Ok(Statement::Optimize(Box::new(Optimize { table, full: false, filter, strategy: None, options })));
        }
        if self.take("optimize_manifests") {
            let _ = self.inner.consume_tokens(&[Token::LParen, Token::RParen]);
            return Ok(call("rewrite_manifests", &table, Vec::new()));
        }
        let (procedure, parameters): (_, &[_]) = if self.take("expire_snapshots") {
            ("expire_snapshots", &["retention_threshold", "retain_last", "clean_expired_metadata"])
        } else if self.take("remove_orphan_files") {
            ("remove_orphan_files", &["retention_threshold"])
        } else {
            return self.expected("optimize, optimize_manifests, expire_snapshots or remove_orphan_files");
        };
        let mut arguments = self.maybe_arguments(|parser| match parser.trino_parameter(parameters)? {
            "retention_threshold" => {
                let Token::SingleQuotedString(given) = parser.inner.peek_token().token else {
                    return parser.expected("a duration such as '7d'");
                };
                let Some(seconds) = seconds(&given) else { return parser.expected("a duration such as '7d'") };
                parser.inner.advance_token();
                Ok(("older_than", ago(seconds)?))
            }
            name => Ok((name, Argument::Value(parser.inner.parse_expr()?.into()))),
        })?;
        if arguments.iter().all(|(name, _)| *name != "older_than") {
            arguments.push(("older_than", ago(TRINO_RETENTION_SECONDS)?));
            // A default must not take away what the table's own properties keep.
            let is_on = Argument::Value(Expr::value(Value::Boolean(true)).into());
            arguments.extend((procedure == "expire_snapshots").then_some(("keep_table_retention", is_on)));
        }
        Ok(call(procedure, &table, arguments))
    }

    fn maybe_arguments<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.inner.peek_token_ref().token == Token::LParen { self.maybe_none(item) } else { Ok(Vec::new()) }
    }

    /// One of `names`, and the arrow after it.
    fn trino_parameter(&mut self, names: &[&'static str]) -> Result<&'static str> {
        let Some(name) = names.iter().find(|name| self.take(name)) else { return self.expected(&names.join(" or ")) };
        self.inner.expect_token(&Token::RArrow)?;
        Ok(name)
    }

    /// Dremio's `(TARGET_FILE_SIZE_MB = 256, ...)`, if that comes next.
    pub(super) fn dremio_options(&mut self) -> Result<Options> {
        const OPTIONS: [(&str, &str, &str); 4] = [
            ("TARGET_FILE_SIZE_MB", "target-file-size-bytes", "MB"),
            ("MIN_FILE_SIZE_MB", "min-file-size-bytes", "MB"),
            ("MAX_FILE_SIZE_MB", "max-file-size-bytes", "MB"),
            ("MIN_INPUT_FILES", "min-input-files", ""),
        ];
        self.maybe_arguments(|parser| {
            let Some((_, name, unit)) = OPTIONS.into_iter().find(|option| parser.take(option.0)) else {
                return parser.expected("TARGET_FILE_SIZE_MB, MIN_FILE_SIZE_MB, MAX_FILE_SIZE_MB or MIN_INPUT_FILES");
            };
            parser.inner.expect_token(&Token::Eq)?;
            Ok((name.into(), format!("{}{unit}", parser.whole_number::<u32>("a whole number")?)))
        })
    }

    /// Dremio's `EXPIRE SNAPSHOTS ...` or `REMOVE ORPHAN FILES ...`, if that comes next.
    pub(super) fn dremio_vacuum(&mut self, table: &Name) -> Result<Option<Statement>> {
        let (procedure, other) = if self.take("EXPIRE SNAPSHOTS") {
            ("expire_snapshots", "retain_last")
        } else if self.take("REMOVE ORPHAN FILES") {
            ("remove_orphan_files", "location")
        } else {
            return Ok(None);
        };
        let mut arguments = Vec::new();
        while !self.is_at_end() {
            let Some(name) = ["older_than", other].into_iter().find(|name| self.take(name)) else {
                return self.expected(&format!("older_than, {other} or the end of the statement"));
            };
            let _ = self.inner.consume_token(&Token::Eq);
            arguments.push(match name {
                "older_than" => (name, text(in_utc(&self.inner.parse_literal_string()?))),
                _ => (name, Argument::Value(self.inner.parse_prefix()?.into())),
            });
        }
        Ok(Some(call(procedure, table, arguments)))
    }
}

fn ago(seconds: u64) -> Result<Argument> {
    let time = run(&format!("now() - INTERVAL '{seconds}' SECOND"), |parser| parser.inner.parse_expr());
    Ok(Argument::Value(time.map_err(|error| ParserError::ParserError(error.message))?.into()))
}
