//! Recognises Icefold's statements, and leaves the rest to DataFusion.

mod alter;
mod optimize;
mod other_engines;
mod procedures;
mod tables;
#[cfg(test)]
mod tests;

use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::ast::{AllTables, ColumnDefinition, Name, Options, SortColumn, Statement, Strategy};
use crate::{Dialect, ParseError};

/// How deeply expressions, queries and types may nest.
pub const MAX_NESTING: usize = 100;
/// How many operators one expression may chain. Each is a level of its tree, which is walked recursively.
const MAX_CHAIN: usize = 2000;

type Result<T> = std::result::Result<T, ParserError>;

/// Parses one statement, which may end in a semicolon.
pub fn parse(sql: &str, dialect: Dialect) -> std::result::Result<Statement, ParseError> {
    run_in(dialect, sql, |parser| {
        let statement = parser.statement()?;
        if statement != Statement::Other {
            while parser.inner.consume_token(&Token::SemiColon) {}
            parser.expect_end()?;
        }
        Ok(statement)
    })
}

/// Parses a name such as ``db.`my table` ``.
pub fn parse_name(text: &str) -> std::result::Result<Name, ParseError> {
    run(text, |parser| parser.name("a name").and_then(|name| parser.expect_end().map(|()| name)))
}

/// Parses a list of columns such as `a, b.c`.
pub fn parse_columns(text: &str) -> std::result::Result<Vec<Name>, ParseError> {
    run(text, |parser| parser.columns().and_then(|names| parser.expect_end().map(|()| names)))
}

/// Parses names with types, such as `a INT, b STRING`.
pub fn parse_column_definitions(text: &str) -> std::result::Result<Vec<ColumnDefinition>, ParseError> {
    run(text, |parser| parser.column_definitions().and_then(|columns| parser.expect_end().map(|()| columns)))
}

/// Parses one column of `SORT BY`, such as `a DESC`.
pub fn parse_sort_column(text: &str) -> std::result::Result<SortColumn, ParseError> {
    run(text, |parser| parser.sort_column().and_then(|column| parser.expect_end().map(|()| column)))
}

/// Parses the `sort_order` of `rewrite_data_files`, such as `a DESC, b` or `zorder(a, b)`.
pub fn parse_sort_order(text: &str) -> std::result::Result<Strategy, ParseError> {
    run(text, |parser| parser.sort_order().and_then(|order| parser.expect_end().map(|()| order)))
}

/// Parses the `where` of a procedure, which is in the dialect of Spark, as the procedures are.
pub fn parse_condition(text: &str) -> std::result::Result<sqlparser::ast::Expr, ParseError> {
    run_in(Dialect::Spark, text, |parser| {
        parser.inner.parse_expr().and_then(|condition| parser.expect_end().map(|()| condition))
    })
}

fn run<T>(sql: &str, parse: impl FnOnce(&mut IcefoldParser) -> Result<T>) -> std::result::Result<T, ParseError> {
    run_in(Dialect::DataFusion, sql, parse)
}

fn run_in<T>(
    dialect: Dialect,
    sql: &str,
    parse: impl FnOnce(&mut IcefoldParser) -> Result<T>,
) -> std::result::Result<T, ParseError> {
    let tokens = crate::tokenize(sql, dialect)?;
    check_limits(&tokens)?;
    let inner = Parser::new(dialect.grammar()).with_tokens_with_locations(tokens).with_recursion_limit(MAX_NESTING);
    parse(&mut IcefoldParser { inner }).map_err(|error| ParseError::from_parser(&error, sql))
}

fn check_limits(tokens: &[TokenWithSpan]) -> std::result::Result<(), ParseError> {
    // For each open bracket, the operators since the last comma.
    let mut chains = vec![0];
    for TokenWithSpan { token, span } in tokens {
        let (depth, chain) = (chains.len(), chains.last().copied().unwrap_or(0));
        match token {
            Token::LParen | Token::LBracket if depth > MAX_NESTING => {
                return Err(ParseError::at(
                    span.start,
                    format!("the statement nests more than {MAX_NESTING} levels deep"),
                ));
            }
            Token::LParen | Token::LBracket => chains.push(0),
            Token::RParen | Token::RBracket if depth > 1 => drop(chains.pop()),
            Token::Comma => chains[depth - 1] = 0,
            Token::Whitespace(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Period | Token::Eq => {}
            Token::Word(word)
                if !["AND", "OR", "IS", "UNION", "JOIN"].iter().any(|w| word.value.eq_ignore_ascii_case(w)) => {}
            _ if chain == MAX_CHAIN => {
                let message = format!("an expression chains more than {MAX_CHAIN} operators; use IN, or split it");
                return Err(ParseError::at(span.start, message));
            }
            _ => chains[depth - 1] += 1,
        }
    }
    Ok(())
}

struct IcefoldParser {
    inner: Parser<'static>,
}

impl IcefoldParser {
    fn statement(&mut self) -> Result<Statement> {
        const NAMESPACE: [&str; 3] = ["NAMESPACE", "DATABASE", "SCHEMA"];
        if self.take("OPTIMIZE") {
            return self.optimize_statement();
        }
        if self.take("EXPLAIN") {
            let (analyze, verbose) = (self.take("ANALYZE"), self.take("VERBOSE") || self.take("EXTENDED"));
            let start = self.inner.peek_token_ref().span.start;
            let may_optimize = self.is_word(0, "OPTIMIZE") || (self.is_word(0, "ALTER") && self.is_word(1, "TABLE"));
            if !may_optimize {
                return Ok(Statement::Other);
            }
            let Statement::Optimize(optimize) = self.statement()? else {
                let message = "EXPLAIN takes a query, a change of rows or the OPTIMIZE of one table's data";
                return Err(ParserError::ParserError(format!("{message}{start}")));
            };
            return Ok(Statement::Explain { analyze, verbose, optimize });
        }
        if self.is_word(0, "MERGE") && self.is_word(1, "WITH") {
            let start = self.inner.peek_token_ref().span.start;
            let message = "MERGE WITH SCHEMA EVOLUTION is not supported; add the columns with ALTER TABLE first";
            return Err(ParserError::ParserError(format!("{message}{start}")));
        }
        let must_exist = self.take("REPLACE TABLE");
        let or_replace = must_exist || self.take("CREATE OR REPLACE TABLE");
        Ok(if or_replace || self.take("CREATE TABLE") {
            Statement::CreateTable(self.create_table(or_replace, must_exist)?)
        } else if self.take("CALL") {
            Statement::Call(self.call()?)
        } else if self.take("VACUUM") {
            self.vacuum()?
        } else if self.take("REORG") {
            self.reorg()?
        } else if self.take("ANALYZE") {
            self.analyze()?
        } else if self.take("ALTER TABLE") {
            let name = self.name("a table")?;
            match self.take("RENAME TO") {
                false if self.take("EXECUTE") => self.trino_procedure(name)?,
                true => Statement::RenameTable { name, to: self.name("a new name")? },
                false => Statement::AlterTable { name, change: self.table_change()? },
            }
        } else if self.take("DROP TABLE") {
            Statement::DropTable {
                if_exists: self.take("IF EXISTS"),
                name: self.name("a table")?,
                purge: self.take("PURGE"),
            }
        } else if let Some(word) = NAMESPACE.into_iter().find(|word| self.take(&format!("CREATE {word}"))) {
            Statement::CreateNamespace {
                if_not_exists: self.take("IF NOT EXISTS"),
                name: self.name("a namespace")?,
                says_namespace: word == "NAMESPACE",
            }
        } else if NAMESPACE.iter().any(|word| self.take(&format!("DROP {word}"))) {
            let (if_exists, name) = (self.take("IF EXISTS"), self.name("a namespace")?);
            Statement::DropNamespace { if_exists, name, cascade: !self.take("RESTRICT") && self.take("CASCADE") }
        } else if self.take("USE") {
            self.take_before_name(&[&NAMESPACE[..], &["CATALOG"]].concat());
            Statement::Use(self.name("a namespace")?)
        } else if NAMESPACE.iter().any(|word| self.take(&format!("SHOW {word}S"))) {
            Statement::ShowNamespaces { catalog: self.scope()?, like: self.like()? }
        } else if self.take("SHOW TABLES") {
            Statement::ShowTables { namespace: self.scope()?, like: self.like()? }
        } else if self.take("SHOW CREATE TABLE") {
            Statement::ShowCreateTable(self.name("a table")?)
        } else if self.take("SHOW TBLPROPERTIES") {
            let name = self.name("a table")?;
            let keys =
                (!self.is_at_end()).then(|| self.in_parentheses(|parser| parser.text_until(&[Token::RParen], "a key")));
            Statement::ShowProperties { name, key: keys.transpose()?.and_then(|mut keys| keys.pop()) }
        } else if self.take("SHOW COLUMNS IN") || self.take("SHOW COLUMNS FROM") {
            Statement::Describe(self.name("a table")?)
        } else if self.take("SHOW PARTITIONS") {
            let name = self.name("a table")?;
            if self.is_word(0, "PARTITION") {
                return self.expected(&format!("no PARTITION clause; filter {name}.partitions with WHERE instead"));
            }
            Statement::ShowPartitions(name)
        } else if self.take("REFRESH TABLE") {
            Statement::Refresh(self.name("a table")?)
        } else if self.take("DESCRIBE") || self.take("DESC") {
            self.describe()?
        } else if self.take("SET TIME ZONE") || self.take("SET TIMEZONE") {
            let _ = self.take("TO") || self.inner.consume_token(&Token::Eq);
            Statement::SetTimeZone(self.text_until(&[Token::SemiColon], "a time zone")?)
        } else if self.take("SET icefold") {
            let place = self.inner.peek_token().span.start;
            let wrong = |message: &str| ParserError::ParserError(format!("{message}{place}"));
            if !(self.inner.consume_token(&Token::Period) && self.take("dialect")) {
                return Err(wrong("the only setting of Icefold's is icefold.dialect"));
            }
            let _ = self.take("TO") || self.inner.consume_token(&Token::Eq);
            Statement::SetDialect(self.text_until(&[Token::SemiColon], "a dialect")?.parse().map_err(wrong)?)
        } else if let Some(engine) = ["spark", "hive"].into_iter().find(|engine| self.take(&format!("SET {engine}"))) {
            let key = format!("{engine}{}", self.text_until(&[Token::Eq], "a setting")?);
            self.inner.expect_token(&Token::Eq)?;
            Statement::SetSpark { key, value: self.text_until(&[Token::SemiColon], "a value")? }
        } else if self.take("RESET spark") {
            Statement::ResetSpark(format!("spark{}", self.text_until(&[Token::SemiColon], "a setting")?))
        } else {
            Statement::Other
        })
    }

    fn describe(&mut self) -> Result<Statement> {
        if self.take_before_name(&["HISTORY"]) {
            let name = self.name("a table")?;
            let limit = self.take("LIMIT").then(|| self.whole_number("a whole number")).transpose()?;
            return Ok(Statement::DescribeHistory { name, limit });
        } else if self.take_before_name(&["DETAIL"]) {
            return Ok(Statement::DescribeDetail(self.name("a table")?));
        }
        self.take_before_name(&["TABLE"]);
        self.take_before_name(&["EXTENDED", "FORMATTED"]);
        // Anything but a lone name is a query to describe.
        Ok(self.name("a table").ok().filter(|_| self.is_at_end()).map_or(Statement::Other, Statement::Describe))
    }

    /// `ALL TABLES IN ...`, if that comes next. What it applies to is never left to a default.
    fn all_tables(&mut self) -> Result<Option<AllTables>> {
        if !self.take("ALL TABLES") {
            return Ok(None);
        } else if !(self.take("IN") || self.take("FROM")) {
            return self.expected("IN and a namespace or catalog");
        }
        let is_clause = ["LIKE", "RETAIN", "DRY", "OPTIONS"].iter().any(|word| self.is_word(1, word));
        let is_catalog = !is_clause && self.take_before_name(&["CATALOG"]);
        let within = self.name("a namespace")?;
        let like = self.take("LIKE").then(|| self.inner.parse_literal_string()).transpose()?;
        Ok(Some(AllTables { within, is_catalog, like }))
    }

    fn is_word(&self, ahead: usize, expected: &str) -> bool {
        let token = &self.inner.peek_nth_token_ref(ahead).token;
        matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
    }

    /// Consumes `words`, which are separated by spaces, if they all come next.
    fn take(&mut self, words: &str) -> bool {
        let is_next = words.split(' ').enumerate().all(|(ahead, word)| self.is_word(ahead, word));
        words.split(' ').filter(|_| is_next).for_each(|_| self.inner.advance_token());
        is_next
    }

    /// Consumes one of `words` if a name follows it, since it could be a name itself.
    fn take_before_name(&mut self, words: &[&str]) -> bool {
        matches!(self.inner.peek_nth_token_ref(1).token, Token::Word(_)) && words.iter().any(|word| self.take(word))
    }

    fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { self.expected(words) }
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        self.inner.expected(what, self.inner.peek_token())
    }

    fn is_at_end(&self) -> bool {
        matches!(self.inner.peek_token_ref().token, Token::EOF | Token::SemiColon)
    }

    fn expect_end(&self) -> Result<()> {
        if self.inner.peek_token_ref().token == Token::EOF { Ok(()) } else { self.expected("the end of the statement") }
    }

    fn word(&mut self, what: &str) -> Result<String> {
        match self.inner.peek_token().token {
            Token::Word(word) if !word.value.is_empty() => {
                self.inner.advance_token();
                Ok(word.value)
            }
            _ => self.expected(what),
        }
    }

    fn name(&mut self, what: &str) -> Result<Name> {
        let mut parts = vec![self.word(what)?];
        while self.inner.consume_token(&Token::Period) {
            parts.push(self.word(what)?);
        }
        Ok(Name(parts))
    }

    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.inner.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn in_parentheses<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.inner.expect_token(&Token::LParen)?;
        let items = self.separated(item)?;
        if self.inner.consume_token(&Token::RParen) { Ok(items) } else { self.expected("a comma or )") }
    }

    /// A list, with or without parentheses.
    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.inner.peek_token_ref().token == Token::LParen {
            self.in_parentheses(item)
        } else {
            self.separated(item)
        }
    }

    fn columns(&mut self) -> Result<Vec<Name>> {
        self.list(|parser| parser.name("a column"))
    }

    /// One quoted string, or bare tokens such as `128MB` or `dry-run` up to one of `ends`.
    fn text_until(&mut self, ends: &[Token], what: &str) -> Result<String> {
        let mut text = String::new();
        loop {
            match self.inner.peek_token().token {
                Token::SingleQuotedString(quoted) if text.is_empty() => return Ok(self.after(quoted)),
                Token::Word(word) if word.quote_style.is_some() && text.is_empty() => return Ok(self.after(word.value)),
                Token::SingleQuotedString(_) | Token::EOF => break,
                token if ends.contains(&token) => break,
                token => text.push_str(&self.after(token.to_string())),
            }
        }
        if text.is_empty() { self.expected(what) } else { Ok(text) }
    }

    fn after(&mut self, text: String) -> String {
        self.inner.advance_token();
        text
    }

    fn pair(&mut self) -> Result<(String, String)> {
        let key = self.text_until(&[Token::Eq, Token::Comma, Token::RParen], "a key in single quotes")?;
        if !self.inner.consume_token(&Token::Eq)
            && !matches!(self.inner.peek_token_ref().token, Token::SingleQuotedString(_))
        {
            return self.expected("= and a value");
        }
        Ok((key, self.text_until(&[Token::Comma, Token::RParen], "a value")?))
    }

    fn pairs(&mut self) -> Result<Options> {
        self.in_parentheses(Self::pair)
    }

    fn scope(&mut self) -> Result<Option<Name>> {
        (self.take("IN") || self.take("FROM")).then(|| self.name("a name")).transpose()
    }

    fn like(&mut self) -> Result<Option<String>> {
        (self.take("LIKE") || !self.is_at_end()).then(|| self.inner.parse_literal_string()).transpose()
    }
}
