//! Finds the filters that reach a table's scans, in a query's text, a plan or a report.
//!
//! Nothing here is planned or run. A log is in another engine's dialect and names tables that are not at hand, and
//! a filter that is misread costs some skipping and never a row.

mod compare;
mod condition;
mod literal;
mod relations;
mod scan_report;
mod scope;
mod spark_plan;
mod target;

use icefold_sql::{Dialect, MAX_NESTING};
use icefold_table::workload::Filter;
use sqlparser::ast::{Statement, Use};
use sqlparser::dialect::SnowflakeDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
pub(crate) use target::Target;

use self::relations::{View, Views, Walk};
use self::scope::name_parts;
use self::target::Naming;
use crate::outcome::Reason;

const MAX_TOKENS: usize = 100_000;
/// The statements that may read a table, or change what later ones mean.
const OF_USE: &str = "select with from table values insert update delete merge create use unload";
/// Those that do neither, in any engine's dialect.
const OF_NO_USE: &str = "alter analyze begin cache call comment commit copy deallocate desc describe drop execute \
    explain get grant list msck optimize prepare put refresh reset revoke rollback set show start truncate vacuum";

pub(crate) type Parsed = Result<Vec<Statement>, Reason>;

/// The statements of `text`, in the first dialect that reads it.
pub(crate) fn parse(text: &str) -> Parsed {
    let own = |dialect: Dialect| statements(icefold_sql::tokenize(text, dialect).ok(), dialect.grammar());
    let snowflake =
        || statements(Tokenizer::new(&SnowflakeDialect, text).tokenize_with_location().ok(), &SnowflakeDialect);
    let or = |parsed: Parsed, next: &dyn Fn() -> Parsed| {
        if matches!(parsed, Err(Reason::Unparsed)) { next() } else { parsed }
    };
    or(or(own(Dialect::DataFusion), &|| own(Dialect::Spark)), &snowflake)
}

fn statements(tokens: Option<Vec<TokenWithSpan>>, dialect: &dyn sqlparser::dialect::Dialect) -> Parsed {
    let mut tokens = tokens.ok_or(Reason::Unparsed)?;
    tokens.retain(|own| !matches!(own.token, Token::Whitespace(_)));
    let first = tokens.iter().find(|own| own.token != Token::LParen).map(|own| own.token.to_string().to_lowercase());
    let is_among = |words: &str| words.split(' ').any(|word| Some(word) == first.as_deref());
    if tokens.len() > MAX_TOKENS {
        return Err(Reason::TooLarge);
    } else if !is_among(OF_USE) {
        return Err(if is_among(OF_NO_USE) || first.is_none() { Reason::NoQuery } else { Reason::Unparsed });
    }
    let mut parser = Parser::new(dialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens);
    let mut read = || -> Result<_, ParserError> {
        // Athena's wraps a query.
        if is_among("unload") {
            parser.next_token();
            parser.expect_token(&Token::LParen)?;
            return Ok(vec![Statement::Query(parser.parse_query()?)]);
        }
        let mut all = Vec::new();
        while parser.peek_token_ref().token != Token::EOF {
            all.push(parser.parse_statement()?);
            while parser.consume_token(&Token::SemiColon) {}
        }
        Ok(all)
    };
    read().map_err(|_| Reason::Unparsed)
}

/// Reads the records of a source in order.
pub(crate) struct Reader<'a> {
    target: &'a Target,
    views: Views,
    /// As the last USE has left it.
    namespace: Option<String>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(target: &'a Target) -> Self {
        Self { target, views: Views::default(), namespace: None }
    }

    /// A USE lasts as long as its file, and a view beyond.
    pub(crate) fn end_script(&mut self) {
        self.namespace = None;
    }

    /// Whether this name with dots is the table's.
    pub(crate) fn is_target(&self, name: &str) -> bool {
        self.target.named_by_dots(name) == Naming::This
    }

    /// The filter of each scan of the table, by statements that ran in `namespace` at `now`.
    pub(crate) fn statements(
        &mut self,
        all: Vec<Statement>,
        namespace: Option<&str>,
        now: i64,
    ) -> Result<Vec<Filter>, Reason> {
        let (mut scans, mut reason) = (Vec::new(), Reason::NoQuery);
        for statement in all {
            let namespace = namespace.map(str::to_lowercase).or_else(|| self.namespace.clone());
            match statement {
                Statement::CreateView(view) => {
                    let columns = view.columns.iter().map(|column| column.name.value.to_lowercase()).collect();
                    let own = View { query: view.query, columns, namespace, is_temporary: view.temporary };
                    self.views.extend(name_parts(&view.name).pop().map(|name| (name, own)));
                }
                Statement::Use(Use::Object(name) | Use::Schema(name)) => self.namespace = name_parts(&name).pop(),
                other => match Walk::new(self.target, &self.views, now).statement(&other, namespace.as_deref()) {
                    Ok(more) => scans.extend(more),
                    Err(own) => reason = own,
                },
            }
        }
        if scans.is_empty() { Err(reason) } else { Ok(scans) }
    }

    /// The same for a physical plan of Spark's.
    pub(crate) fn spark_plan(&self, plan: &str, now: i64) -> Result<Vec<Filter>, Reason> {
        spark_plan::scans(plan, self.target, now)
    }

    /// The same for the JSON of a scan report's table and filter.
    pub(crate) fn scan_report(&self, report: &str, now: i64) -> Result<Vec<Filter>, Reason> {
        let report: serde_json::Value = serde_json::from_str(report).map_err(|_| Reason::BadJson)?;
        self.target.named_by_dots(report["table"].as_str().unwrap_or_default()).require()?;
        Ok(vec![scan_report::filter(&report["filter"], true, self.target, now)])
    }
}
