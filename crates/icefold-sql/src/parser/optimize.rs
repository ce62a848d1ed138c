//! `OPTIMIZE`.

use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Token, Word};

use super::{IcefoldParser, Result, other_engines, run};
use crate::ast::{Name, Optimize, Options, SortColumn, Statement, Strategy};

impl IcefoldParser {
    pub(super) fn optimize_statement(&mut self) -> Result<Statement> {
        if let Some(tables) = self.all_tables()? {
            return Ok(Statement::OptimizeAll { tables, dry_run: self.dry_run_of_all()? });
        }
        self.take("TABLE");
        let table = self.name("a table")?;
        if self.take("REWRITE MANIFESTS") {
            return Ok(other_engines::call("rewrite_manifests", &table, Vec::new()));
        }
        Ok(Statement::Optimize(self.optimize(table)?))
    }

    /// `DRY RUN` as in VACUUM, or the option as in OPTIMIZE. Tables differ, so no other option could suit them all.
    fn dry_run_of_all(&mut self) -> Result<bool> {
        let start = self.inner.peek_token_ref().span.start;
        let options = if self.take("OPTIONS") { self.options()? } else { Options::new() };
        match &options[..] {
            [] if self.is_at_end() => Ok(false),
            [] if self.take("DRY RUN") => Ok(true),
            [(name, value)]
                if let (true, Ok(is_on)) = (name.eq_ignore_ascii_case("dry-run"), value.to_lowercase().parse()) =>
            {
                Ok(is_on)
            }
            _ => Err(ParserError::ParserError(format!(
                "OPTIMIZE ALL TABLES takes only LIKE and DRY RUN; each table's CLUSTER BY and properties say the rest{start}"
            ))),
        }
    }

    fn optimize(&mut self, table: Name) -> Result<Box<Optimize>> {
        let full = self.take("FULL");
        let mut filter = self.take("WHERE").then(|| self.inner.parse_expr()).transpose()?;
        let is_dremio = self.is_word(0, "REWRITE") || self.inner.peek_token_ref().token == Token::LParen;
        let strategy = self.strategy()?;
        // Athena and Dremio write the filter after the strategy, and Dremio its options on either side of that.
        let mut options = if is_dremio { self.dremio_options()? } else { Options::new() };
        if filter.is_none() && (self.take("WHERE") || self.take("FOR PARTITIONS")) {
            filter = Some(self.inner.parse_expr()?);
            options.extend(self.dremio_options()?);
        }
        if self.take("OPTIONS") {
            options.extend(self.options()?);
        }
        if self.is_word(0, "REWRITE") && self.is_word(1, "MANIFESTS") {
            return self.expected("the end of the statement; give REWRITE MANIFESTS an OPTIMIZE of its own");
        }
        if !self.is_at_end() && options.is_empty() {
            return self.expected(match (&filter, &strategy) {
                (_, Some(_)) => "OPTIONS or the end of the statement",
                (Some(_), None) => "BINPACK, SORT BY, ZORDER BY, HILBERT BY or OPTIONS",
                (None, None) => "WHERE, BINPACK, SORT BY, ZORDER BY, HILBERT BY or OPTIONS",
            });
        }
        Ok(Box::new(Optimize { table, full, filter, strategy, options }))
    }

    fn strategy(&mut self) -> Result<Option<Strategy>> {
        Ok(Some(if self.take("BINPACK") {
            Strategy::BinPack
        } else if self.take("REWRITE") {
            self.expect("DATA")?;
            if !self.take("USING") {
                return Ok(None);
            }
            self.expect("BIN_PACK")?;
            Strategy::BinPack
        } else if self.take("SORT") {
            self.expect("BY")?;
            Strategy::Sort(self.list(Self::sort_column)?)
        } else if self.take("ZORDER") {
            self.expect("BY")?;
            Strategy::ZOrder(self.columns()?)
        } else if self.take("HILBERT") {
            self.expect("BY")?;
            Strategy::Hilbert(self.columns()?)
        } else {
            return Ok(None);
        }))
    }

    pub(super) fn sort_column(&mut self) -> Result<SortColumn> {
        let term = self.partition_term()?;
        let descending = !self.take("ASC") && self.take("DESC");
        let nulls_first = match self.take("NULLS") {
            false => !descending,
            true if self.take("FIRST") => true,
            true if self.take("LAST") => false,
            true => return self.expected("FIRST or LAST"),
        };
        Ok(SortColumn { term, descending, nulls_first })
    }

    fn options(&mut self) -> Result<Options> {
        if self.inner.consume_tokens(&[Token::LParen, Token::RParen]) {
            return Ok(Options::new());
        }
        Ok(self.in_parentheses(Self::option)?.concat())
    }

    /// One pair, or pairs within double quotes: `"'key' = 'value'"`.
    fn option(&mut self) -> Result<Options> {
        let next = self.inner.peek_token();
        let is_alone = matches!(self.inner.peek_nth_token_ref(1).token, Token::Comma | Token::RParen);
        match next.token {
            Token::Word(Word { value, quote_style: Some('"'), .. }) | Token::SingleQuotedString(value)
                if is_alone && value.contains(['=', ' ']) =>
            {
                self.inner.advance_token();
                let pairs =
                    run(&value, |inner| inner.separated(Self::pair).and_then(|p| inner.expect_end().map(|()| p)));
                pairs.map_err(|error| {
                    ParserError::ParserError(format!("{} in the quoted options{}", error.message, next.span.start))
                })
            }
            _ => Ok(vec![self.pair()?]),
        }
    }
}
