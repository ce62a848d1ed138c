//! Prints `OPTIMIZE` as SQL that parses to the same statement.

use std::fmt;
use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Ident, Value, visit_expressions_mut};

use crate::ast::{Name, Optimize, PartitionTerm, SortColumn, Strategy};

/// The words that could be taken for a clause where a name is expected.
const CLAUSE_WORDS: [&str; 6] = ["table", "full", "where", "none", "options", "if"];

/// A string literal that has the same value in both dialects.
pub fn quote_text(text: &str) -> String {
    let quoted = format!("'{}'", text.replace('\'', "''"));
    if text.contains('\\') { format!("E{}", quoted.replace('\\', "\\\\")) } else { quoted }
}

/// One part of a name, in backticks if it needs them.
pub fn quote_name(part: &str) -> String {
    let is_plain = part.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !CLAUSE_WORDS.iter().any(|word| word.eq_ignore_ascii_case(part));
    if is_plain { part.into() } else { format!("`{}`", part.replace('`', "``")) }
}

fn list<T>(items: &[T], spell: impl Fn(&T) -> String) -> String {
    items.iter().map(spell).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|part| quote_name(part)).collect::<Vec<_>>().join("."))
    }
}

impl fmt::Display for SortColumn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = if self.descending { "DESC" } else { "ASC" };
        let PartitionTerm { transform, argument, column } = &self.term;
        match (transform, argument) {
            (Some(transform), Some(argument)) => write!(f, "{}({argument}, {column})", quote_name(transform))?,
            (Some(transform), None) => write!(f, "{}({column})", quote_name(transform))?,
            (None, _) => write!(f, "{column}")?,
        }
        write!(f, " {direction} NULLS {}", if self.nulls_first { "FIRST" } else { "LAST" })
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BinPack => f.write_str("BINPACK"),
            Self::Sort(columns) => write!(f, "SORT BY {}", list(columns, ToString::to_string)),
            Self::ZOrder(columns) => write!(f, "ZORDER BY {}", list(columns, ToString::to_string)),
            Self::Hilbert(columns) => write!(f, "HILBERT BY {}", list(columns, ToString::to_string)),
        }
    }
}

impl fmt::Display for Optimize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OPTIMIZE TABLE {}{}", self.table, if self.full { " FULL" } else { "" })?;
        if let Some(filter) = &self.filter {
            write!(f, " WHERE {}", with_exact_quotes(filter.clone()))?;
        }
        if let Some(strategy) = &self.strategy {
            write!(f, " {strategy}")?;
        }
        if !self.options.is_empty() {
            let spell = |(key, value): &(String, String)| format!("{} = {}", quote_text(key), quote_text(value));
            write!(f, " OPTIONS ({})", list(&self.options, spell))?;
        }
        Ok(())
    }
}

/// sqlparser takes two quotes in a row, or one after a backslash, to be escaped already. So text is quoted here.
fn with_exact_quotes(mut expr: Expr) -> Expr {
    let spell_out = |ident: &mut Ident| {
        if let Some(quote) = ident.quote_style.take() {
            ident.value = format!("{quote}{}{quote}", ident.value.replace(quote, &format!("{quote}{quote}")));
        }
    };
    let _ = visit_expressions_mut(&mut expr, |expr| {
        match expr {
            Expr::Identifier(ident) => spell_out(ident),
            Expr::CompoundIdentifier(idents) => idents.iter_mut().for_each(spell_out),
            Expr::Value(literal) => {
                if let Value::SingleQuotedString(text) = &literal.value {
                    literal.value = Value::Placeholder(quote_text(text));
                }
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    expr
}
