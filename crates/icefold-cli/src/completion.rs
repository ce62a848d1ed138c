//! Completes keywords, tables, metadata tables, columns, functions, procedures and their arguments.

use std::collections::BTreeSet;

use arrow::array::AsArray;
use datafusion::prelude::SessionContext;
use icefold::{IcefoldContext, hosting};
use icefold_sql::quote_name;
use tokio::runtime::Handle;

const KEYWORDS: &str = "ADD ALL ALTER ANALYZE AND APPLY AS ASC AUTO BETWEEN BINPACK BRANCH BY CALL CASE CLUSTER COLUMN COMPUTE COPY \
    CREATE DELETE DESC DESCRIBE DETAIL DISTINCT DISTRIBUTE DROP DRY EXECUTE EXISTS EXPLAIN FIELD FIRST FROM FULL GROUP HAVING HILBERT HISTORY INSERT \
    INTO JOIN LAST LEFT LIKE LIMIT MATCHED MERGE NAMESPACE NAMESPACES NOT NULL NULLS OPTIMIZE OPTIONS ORDER ORDERED \
    OVERWRITE PARTITION PARTITIONED PARTITIONS PURGE RENAME REORG REPLACE RETAIN RUN SELECT SET SHOW SORT STATISTICS TABLE TABLES TAG \
    TBLPROPERTIES THEN TIMESTAMP UNION UPDATE USE USING VACUUM VALUES VERSION VIEW WHEN WHERE WITH WRITE ZORDER";
/// The words that a table's name follows.
const BEFORE_TABLE: [&str; 15] = [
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
    "history",
    "detail",
    "partitions",
    "\\d",
    "\\boxes",
];

pub struct Assistant {
    runtime: Handle,
    ctx: SessionContext,
    /// Of the statement that is being typed.
    pub earlier_lines: String,
}

fn fits(candidate: &str, word: &str) -> bool {
    candidate.to_lowercase().replace('`', "").starts_with(&word.to_lowercase())
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || "_.\\".contains(c)
}

impl Assistant {
    pub fn new(runtime: Handle, ctx: SessionContext) -> Self {
        Self { runtime, ctx, earlier_lines: String::new() }
    }

    /// One column of a statement's result, as names. A failure just offers nothing.
    fn names(&self, sql: &str, column: usize) -> Vec<String> {
        let batches =
            self.runtime.block_on(async { self.ctx.icefold_sql(sql).await?.collect().await }).unwrap_or_default();
        let columns = batches.iter().filter_map(|batch| batch.column(column).as_string_opt::<i32>());
        columns.flatten().flatten().map(quote_name).collect()
    }

    /// After a name and a dot: the tables of a namespace, or the metadata tables of a table.
    fn parts_of(&self, name: &str) -> Vec<String> {
        let mut parts = self.names(&format!("SHOW TABLES IN {name}"), 1);
        if !self.names(&format!("SHOW TBLPROPERTIES {name}"), 0).is_empty() {
            parts.extend(hosting::metadata_tables().map(String::from));
        }
        parts.iter().map(|part| format!("{name}.{part}")).collect()
    }

    /// In a CALL: the procedures, and after one's name its arguments.
    fn within_call(called: &str, word: &str) -> Vec<String> {
        let procedures = hosting::procedures();
        let Some((name, _)) = called.split_once('(') else {
            let catalog = word.split_once('.').map(|own| own.0).filter(|first| !first.eq_ignore_ascii_case("system"));
            let catalog = catalog.map_or(String::new(), |name| format!("{name}."));
            return procedures.iter().map(|(name, _)| format!("{catalog}system.{name}(")).collect();
        };
        let own = procedures.iter().filter(|own| name.trim().rsplit('.').next() == Some(own.0));
        own.flat_map(|own| &own.1).map(|argument| format!("{argument} => ")).collect()
    }

    fn functions(&self) -> Vec<String> {
        let state = self.ctx.state();
        let names = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
        names.chain(state.window_functions().keys()).map(|name| format!("{name}(")).collect()
    }

    fn candidates(&self, line: &str, before: &str, word: &str) -> Vec<String> {
        let statement = before.rsplit(';').next().unwrap_or_default().trim_start().to_lowercase();
        // The functions that take a table's name take it in quotes.
        let is_in_quotes = before.ends_with('\'');
        if let Some(called) = statement.strip_prefix("call").filter(|rest| rest.starts_with(char::is_whitespace))
            && !is_in_quotes
        {
            return Self::within_call(called, word);
        } else if let Some((name, _)) = word.rsplit_once('.') {
            return self.parts_of(name);
        }
        let previous = statement.split_whitespace().next_back().unwrap_or_default();
        let wants_namespace = ["use", "\\dt"].contains(&previous) || statement.trim_end().ends_with("tables in");
        if wants_namespace {
            return self.names("SHOW NAMESPACES", 0);
        } else if BEFORE_TABLE.contains(&previous) || is_in_quotes {
            let namespaces = self.names("SHOW NAMESPACES", 0).into_iter().map(|namespace| namespace + ".");
            let others = match previous {
                "optimize" | "vacuum" => vec!["TABLE".into(), "ALL TABLES IN ".into()],
                "describe" | "desc" => vec!["HISTORY ".into(), "DETAIL ".into()],
                "from" | "join" => {
                    let own = self.ctx.state().table_functions().keys().cloned().collect::<Vec<_>>();
                    own.into_iter().chain(hosting::file_functions().map(String::from)).map(|name| name + "(").collect()
                }
                _ => Vec::new(),
            };
            // Before a letter is typed, they would bury the tables.
            let others = others.into_iter().filter(|_| !word.is_empty());
            return self.names("SHOW TABLES", 1).into_iter().chain(namespaces).chain(others).collect();
        }
        let words: Vec<&str> = line.split(|c| !is_in_name(c)).filter(|word| !word.is_empty()).collect();
        let tables = words.windows(2).filter(|pair| BEFORE_TABLE.contains(&pair[0].to_lowercase().as_str()));
        let columns = tables.flat_map(|pair| self.names(&format!("DESCRIBE {}", pair[1]), 0));
        let is_lower = word.chars().any(char::is_lowercase);
        let keywords =
            KEYWORDS.split_whitespace().map(|keyword| if is_lower { keyword.to_lowercase() } else { keyword.into() });
        let mut near =
            Vec::from_iter(columns.chain(keywords).chain(crate::commands::NAMES.split(' ').map(String::from)));
        // There are hundreds of functions, so they are offered only where no column or keyword fits.
        if !near.iter().any(|own| fits(own, word)) {
            near = self.functions();
        }
        near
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
        let [whole, up_to_word] = [line, before].map(|text| format!("{}{text}", self.earlier_lines));
        let candidates = self.candidates(&whole, &up_to_word, word).into_iter().filter(|own| fits(own, word));
        Ok((before.len(), BTreeSet::from_iter(candidates).into_iter().collect()))
    }
}

impl rustyline::validate::Validator for Assistant {}

impl rustyline::hint::Hinter for Assistant {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Assistant {}

impl rustyline::Helper for Assistant {}
