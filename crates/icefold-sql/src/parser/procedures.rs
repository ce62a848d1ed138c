//! `CALL`, and the statements that stand for procedures: `VACUUM`, `REORG` and `ANALYZE`.

use std::str::FromStr;

use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;

use super::{IcefoldParser, Result};
use crate::ast::{Argument, Call, Statement, Strategy};

impl IcefoldParser {
    pub(super) fn call(&mut self) -> Result<Call> {
        let name = self.name("a procedure")?;
        let argument = |parser: &mut Self| {
            let is_named = parser.inner.peek_nth_token_ref(1).token == Token::RArrow;
            let name =
                is_named.then(|| parser.word("an argument's name").map(|name| parser.after(name))).transpose()?;
            Ok((name, parser.argument()?))
        };
        Ok(Call { name, arguments: self.maybe_none(argument)? })
    }

    /// A list in parentheses, which may be empty.
    pub(super) fn maybe_none<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.inner.consume_tokens(&[Token::LParen, Token::RParen]) {
            Ok(Vec::new())
        } else {
            self.in_parentheses(item)
        }
    }

    fn argument(&mut self) -> Result<Argument> {
        let is_call = self.inner.peek_nth_token_ref(1).token == Token::LParen;
        if is_call && (self.take("ARRAY") || self.take("MAKE_ARRAY")) {
            return Ok(Argument::Array(self.maybe_none(|parser| parser.inner.parse_expr())?));
        }
        if is_call && self.take("MAP") {
            let pair = |parser: &mut Self| {
                let key = parser.inner.parse_expr()?;
                if !parser.inner.consume_token(&Token::Comma) {
                    return parser.expected("a comma and the key's value");
                }
                Ok((key, parser.inner.parse_expr()?))
            };
            return Ok(Argument::Map(self.maybe_none(pair)?));
        }
        Ok(match self.inner.parse_expr()? {
            Expr::Array(array) => Argument::Array(array.elem),
            Expr::Map(map) => Argument::Map(map.entries.into_iter().map(|entry| (*entry.key, *entry.value)).collect()),
            other => Argument::Value(other.into()),
        })
    }

    pub(super) fn vacuum(&mut self) -> Result<Statement> {
        if let Some(tables) = self.all_tables()? {
            let (retain_ms, dry_run) = self.retention()?;
            return Ok(Statement::VacuumAll { tables, retain_ms, dry_run });
        }
        self.take_before_name(&["TABLE"]);
        let name = self.name("a table")?;
        if let Some(call) = self.dremio_vacuum(&name)? {
            return Ok(call);
        }
        let (retain_ms, dry_run) = self.retention()?;
        Ok(Statement::Vacuum { name, retain_ms, dry_run })
    }

    /// `[RETAIN ...] [DRY RUN]`
    fn retention(&mut self) -> Result<(Option<i64>, bool)> {
        let retain_ms = self.take("RETAIN").then(|| self.duration_ms()).transpose()?;
        let dry_run = self.take("DRY RUN");
        if !self.is_at_end() {
            return self.expected("RETAIN, DRY RUN or the end of the statement");
        }
        Ok((retain_ms, dry_run))
    }

    pub(super) fn reorg(&mut self) -> Result<Statement> {
        self.take_before_name(&["TABLE"]);
        let name = self.name("a table")?;
        let filter = self.take("WHERE").then(|| self.inner.parse_expr().map(Box::new)).transpose()?;
        if !self.take("APPLY") {
            return self.expected("APPLY (PURGE)");
        }
        self.in_parentheses(|parser| parser.expect("PURGE"))?;
        Ok(Statement::Reorg { name, filter })
    }

    pub(super) fn analyze(&mut self) -> Result<Statement> {
        self.take_before_name(&["TABLE"]);
        let name = self.name("a table")?;
        if !self.is_at_end() {
            self.expect("COMPUTE STATISTICS")?;
        }
        let columns = if self.take("FOR COLUMNS") {
            Some(self.columns()?)
        } else if self.take("FOR ALL COLUMNS") || self.is_at_end() {
            Some(Vec::new())
        } else if self.take("NOSCAN") {
            None
        } else {
            return self.expected("FOR COLUMNS, FOR ALL COLUMNS, NOSCAN or the end of the statement");
        };
        Ok(Statement::Analyze { name, columns })
    }

    pub(super) fn whole_number<T: FromStr>(&mut self, what: &str) -> Result<T> {
        let Token::Number(digits, _) = self.inner.peek_token().token else { return self.expected(what) };
        let Ok(number) = digits.parse() else { return self.expected(what) };
        self.inner.advance_token();
        Ok(number)
    }

    pub(super) fn duration_ms(&mut self) -> Result<i64> {
        let count: u32 = self.whole_number("a whole number of days, hours or minutes")?;
        let units = [("DAY", 86_400_000), ("HOUR", 3_600_000), ("MINUTE", 60_000)];
        match units.into_iter().find(|(unit, _)| self.take(unit) || self.take(&format!("{unit}S"))) {
            Some((_, millis)) => Ok(i64::from(count) * millis),
            None => self.expected("DAYS, HOURS or MINUTES"),
        }
    }

    /// The `sort_order` of `rewrite_data_files`.
    pub(super) fn sort_order(&mut self) -> Result<Strategy> {
        let is_curve = |parser: &Self| {
            (parser.is_word(0, "ZORDER") || parser.is_word(0, "HILBERT"))
                && parser.inner.peek_nth_token_ref(1).token == Token::LParen
        };
        let mixed = "no more, since a curve cannot be mixed with plain columns";
        if is_curve(self) {
            let curve =
                if self.word("")?.eq_ignore_ascii_case("ZORDER") { Strategy::ZOrder } else { Strategy::Hilbert };
            let strategy = curve(self.columns()?);
            return if self.is_at_end() { Ok(strategy) } else { self.expected(mixed) };
        }
        let column = |parser: &mut Self| if is_curve(parser) { parser.expected(mixed) } else { parser.sort_column() };
        self.list(column).map(Strategy::Sort)
    }
}
