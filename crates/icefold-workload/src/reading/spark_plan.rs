//! The filters that Spark has pushed to Iceberg's scans, as its physical plans print them.
//!
//! ```text
//! IcebergScan(table=lake.db.t, schemaId=0, ..., filters=id >= 1, (a = 'x' OR d >= 20806), runtimeFilters=, groupedBy=)
//! lake.db.t (branch=null) [filters=id >= 1, groupedBy=]
//! ```
//!
//! This is not SQL: names have no quotes, and the quotes within a string are not escaped.

use icefold_table::workload::Filter;

use super::compare::{Comparison, Operand, Part};
use super::condition::joined;
use super::literal::Literal;
use super::target::Target;
use crate::outcome::Reason;

const MAX_DEPTH: usize = 2000;
/// What may follow a scan's filters.
const ENDS: [&str; 4] = [", runtimeFilters=", ", groupedBy=", "]", ")"];
const COMPARISONS: [(&str, Comparison); 6] = [
    (" = ", Comparison::Equal),
    (" != ", Comparison::NotEqual),
    (" < ", Comparison::Below),
    (" <= ", Comparison::AtMost),
    (" > ", Comparison::Above),
    (" >= ", Comparison::AtLeast),
];
const OTHER_TESTS: [&str; 8] =
    [" IS NULL", " IS NOT NULL", " IS NAN", " IS NOT NAN", " IN (", " NOT IN (", " LIKE ", " NOT LIKE "];

/// The filter of each scan of the table.
pub(super) fn scans(plan: &str, target: &Target, now: i64) -> Result<Vec<Filter>, Reason> {
    let (mut scans, mut reason) = (Vec::new(), Reason::OtherTable);
    for (before, filters) in plan.lines().filter_map(|line| line.split_once("filters=")) {
        let name = match before.split_once("Scan(table=") {
            Some((_, rest)) => rest.split(',').next(),
            None => before.strip_suffix(" [").and_then(|rest| rest.split(" (branch=").next()?.rsplit(' ').next()),
        };
        match target.named_by_dots(name.unwrap_or_default()).require() {
            Ok(()) => scans.push(Text { rest: filters, target, now }.list().ok_or(Reason::Unparsed)?),
            Err(own) => reason = reason.max(own),
        }
    }
    // A plan may be printed at several stages.
    scans.sort();
    scans.dedup();
    if scans.is_empty() { Err(reason) } else { Ok(scans) }
}

struct Text<'a> {
    rest: &'a str,
    target: &'a Target,
    now: i64,
}

impl Text<'_> {
    fn take(&mut self, word: &str) -> bool {
        self.rest.strip_prefix(word).map(|rest| self.rest = rest).is_some()
    }

    fn list(&mut self) -> Option<Filter> {
        let mut all = Filter::always();
        while !self.rest.is_empty() && !ENDS.iter().any(|end| self.rest.starts_with(end)) {
            self.take(", ");
            all = all.and(self.condition(true, 0)?);
        }
        Some(all)
    }

    fn condition(&mut self, truth: bool, depth: usize) -> Option<Filter> {
        let filter = if depth > MAX_DEPTH {
            return None;
        } else if self.take("NOT (") {
            self.condition(!truth, depth + 1)?
        } else if self.take("(") {
            let left = self.condition(truth, depth + 1)?;
            let is_and = self.take(" AND ");
            (is_and || self.take(" OR ")).then_some(())?;
            joined([left, self.condition(truth, depth + 1)?], is_and == truth)
        } else {
            return self.test(truth);
        };
        self.take(")").then_some(filter)
    }

    fn test(&mut self, truth: bool) -> Option<Filter> {
        let is_whole =
            |word: &&str| self.rest.strip_prefix(*word).is_some_and(|rest| rest.starts_with([',', ')', ']']));
        if let Some(word) = ["true", "false"].into_iter().find(is_whole) {
            self.take(word);
            return Some(if (word == "true") == truth { Filter::always() } else { Filter::NEVER });
        }
        let tests = || COMPARISONS.iter().map(|own| own.0).chain(OTHER_TESTS);
        let (at, test) = self
            .rest
            .match_indices(' ')
            .find_map(|(at, _)| Some((at, tests().find(|own| self.rest[at..].starts_with(own))?)))?;
        let operand =
            self.target.column(&self.rest[..at]).map(|column| Operand { column, part: Part::Whole, now: self.now });
        self.rest = &self.rest[at + test.len()..];

        let mut constants = Vec::new();
        if test.ends_with('(') {
            while !self.take(")") {
                self.take(", ");
                constants.push(self.constant()?);
            }
        } else if test.ends_with(' ') {
            constants.push(self.constant()?);
        }
        let Some(operand) = operand else { return Some(Filter::always()) };
        let is_wanted = truth != test.contains(" NOT ");
        Some(match (test, &constants[..]) {
            (" IS NULL" | " IS NOT NULL", _) => operand.is_null(is_wanted),
            (" IN (" | " NOT IN (", all) if is_wanted => {
                joined(all.iter().map(|own| operand.compared(Comparison::Equal, own)), false)
            }
            (" LIKE " | " NOT LIKE ", [pattern]) if is_wanted => operand.is_like(pattern),
            (_, [only]) if let Some((_, how)) = COMPARISONS.iter().find(|own| own.0 == test) => {
                operand.compared(how.when(truth), only)
            }
            _ => Filter::always(),
        })
    }

    fn constant(&mut self) -> Option<Literal> {
        let is_binary = self.take("X'");
        if is_binary || self.take("'") {
            let ends = |rest: &str| {
                rest.is_empty() || [", ", ")", "]", " AND ", " OR "].iter().any(|end| rest.starts_with(end))
            };
            let (end, _) = self.rest.match_indices('\'').find(|(at, _)| ends(&self.rest[at + 1..]))?;
            let text = self.rest;
            self.rest = &text[end + 1..];
            return Some(if is_binary {
                hex::decode(&text[..end]).map_or(Literal::Unknown, Literal::Bytes)
            } else {
                Literal::Text(text[..end].into())
            });
        }
        let (word, rest) = self.rest.split_at(self.rest.find([',', ')', ']', ' ']).filter(|&end| end > 0)?);
        self.rest = rest;
        Some(
            word.parse()
                .map(Literal::Boolean)
                .ok()
                .or_else(|| Literal::number(word))
                .unwrap_or_else(|| Literal::Text(word.into())),
        )
    }
}
