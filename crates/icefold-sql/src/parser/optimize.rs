//! `OPTIMIZE`.

use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Token, Word};

use super::{IcefoldParser, Result, run};
use crate::ast::{Optimize, Options, SortColumn, Strategy};

impl IcefoldParser {
    pub(super) fn optimize(&mut self) -> Result<Box<Optimize>> {
        self.take("TABLE");
        let (table, full) = (self.name("a table")?, self.take("FULL"));
        let mut filter = self.take("WHERE").then(|| self.inner.parse_expr()).transpose()?;
        let strategy = self.strategy()?;
        // Athena writes the filter after the strategy.
        if filter.is_none() && self.take("WHERE") {
            filter = Some(self.inner.parse_expr()?);
        }
        let options = if self.take("OPTIONS") { self.options()? } else { Options::new() };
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
            self.expect("DATA USING BIN_PACK")?;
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
