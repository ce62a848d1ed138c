//! Completes keywords, tables and columns, and knows when a statement has ended.

use std::collections::BTreeSet;

use arrow::array::AsArray;
use datafusion::prelude::SessionContext;
use icefold::IcefoldContext;
use icefold_sql::{quote_name, script};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use tokio::runtime::Handle;

const KEYWORDS: &str = "ADD ALTER ANALYZE AND APPLY AS ASC AUTO BETWEEN BINPACK BRANCH BY CALL CASE CLUSTER COLUMN COMPUTE COPY \
    CREATE DELETE DESC DESCRIBE DISTINCT DISTRIBUTE DROP EXISTS EXPLAIN FIELD FIRST FROM FULL GROUP HAVING HILBERT INSERT \
    INTO JOIN LAST LEFT LIKE LIMIT MATCHED MERGE NAMESPACE NAMESPACES NOT NULL NULLS OPTIMIZE OPTIONS ORDER ORDERED \
    OVERWRITE PARTITION PARTITIONED PURGE RENAME REORG REPLACE RETAIN SELECT SET SHOW SORT STATISTICS TABLE TABLES TAG \
    TBLPROPERTIES THEN TIMESTAMP UNION UPDATE USE USING VACUUM VALUES VERSION VIEW WHEN WHERE WITH WRITE ZORDER";
/// The words that a table's name follows.
const BEFORE_TABLE: [&str; 12] = [
    "vacuum",
    "update",
    "overwrite",
    "from",
    "join",
    "into",
    "table",
    "optimize",
    "describe",
    "desc",
    "\\d",
    "\\boxes",
];

pub struct Assistant {
    runtime: Handle,
    ctx: SessionContext,
}

pub fn is_farewell(text: &str) -> bool {
    ["quit", "exit"].contains(&text.trim().trim_end_matches(';').to_lowercase().as_str())
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || "_.\\".contains(c)
}

impl Assistant {
    pub fn new(runtime: Handle, ctx: SessionContext) -> Self {
        Self { runtime, ctx }
    }

    /// One column of a statement's result, as names. A failure just offers nothing.
    fn names(&self, sql: &str, column: usize) -> Vec<String> {
        let batches =
            self.runtime.block_on(async { self.ctx.icefold_sql(sql).await?.collect().await }).unwrap_or_default();
        let columns = batches.iter().filter_map(|batch| batch.column(column).as_string_opt::<i32>());
        columns.flatten().flatten().map(quote_name).collect()
    }

    fn candidates(&self, line: &str, before: &str, word: &str) -> Vec<String> {
        if let Some((namespace, _)) = word.rsplit_once('.') {
            return self
                .names(&format!("SHOW TABLES IN {namespace}"), 1)
                .iter()
                .map(|table| format!("{namespace}.{table}"))
                .collect();
        }
        let previous = before.split_whitespace().next_back().unwrap_or_default().to_lowercase();
        if BEFORE_TABLE.contains(&previous.as_str()) || previous == "use" {
            let suffix = if previous == "use" { "" } else { "." };
            let namespaces = self.names("SHOW NAMESPACES", 0).into_iter().map(|namespace| namespace + suffix);
            return self
                .names("SHOW TABLES", 1)
                .into_iter()
                .chain(namespaces)
                .chain((previous == "optimize").then(|| "TABLE".into()))
                .collect();
        }
        let words: Vec<&str> = line.split(|c| !is_in_name(c)).filter(|word| !word.is_empty()).collect();
        let tables = words.windows(2).filter(|pair| BEFORE_TABLE.contains(&pair[0].to_lowercase().as_str()));
        let columns = tables.flat_map(|pair| self.names(&format!("DESCRIBE {}", pair[1]), 0));
        let is_lower = word.chars().any(char::is_lowercase);
        let keywords =
            KEYWORDS.split_whitespace().map(|keyword| if is_lower { keyword.to_lowercase() } else { keyword.into() });
        columns.chain(keywords).chain(crate::commands::NAMES.map(String::from)).collect()
    }
}

impl rustyline::completion::Completer for Assistant {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _context: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let before = line[..at].trim_end_matches(is_in_name);
        let word = &line[before.len()..at];
        let fits = |candidate: &String| candidate.to_lowercase().replace('`', "").starts_with(&word.to_lowercase());
        let candidates: BTreeSet<String> = self.candidates(line, before, word).into_iter().filter(fits).collect();
        Ok((before.len(), candidates.into_iter().collect()))
    }
}

impl Validator for Assistant {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        let is_ended = is_farewell(context.input())
            || script::split(context.input(), icefold::hosting::dialect(&self.ctx))
                .last()
                .is_none_or(|piece| piece.is_ended);
        Ok(if is_ended { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl rustyline::hint::Hinter for Assistant {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Assistant {}

impl rustyline::Helper for Assistant {}
