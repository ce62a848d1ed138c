//! What a query must be given. Listing tables takes a request for each namespace, and their columns one for each table.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, JoinOperator, Select, SetExpr, TableFactor, visit_expressions,
};
use icefold_base::Result;

use super::{Translator, folded, in_catalog, schema};

#[derive(Debug, Clone, Default)]
pub(in crate::postgres::catalog) struct Needs {
    pub(in crate::postgres::catalog) namespaces: bool,
    pub(in crate::postgres::catalog) tables: bool,
    /// Conditions on `_listed`. The tables that pass any are loaded, for their columns and comments.
    pub(in crate::postgres::catalog) details: Vec<String>,
}

/// The relations of a SELECT, each with whether every row of the result has one of its rows.
fn relations(select: &Select) -> Vec<(&TableFactor, bool)> {
    use JoinOperator::*;
    let mut all = Vec::new();
    for from in &select.from {
        let is_plain = from
            .joins
            .iter()
            .all(|join| matches!(join.join_operator, Join(_) | Inner(_) | CrossJoin(_) | Left(_) | LeftOuter(_)));
        all.push((&from.relation, is_plain));
        all.extend(
            from.joins
                .iter()
                .map(|join| (&join.relation, is_plain && !matches!(join.join_operator, Left(_) | LeftOuter(_)))),
        );
    }
    all
}

/// Whether it has no rows whatever tables there are, since it joins something that Iceberg does not have.
pub(super) fn is_always_empty(select: &Select) -> bool {
    relations(select).into_iter().filter(|own| own.1).any(|(relation, _)| match relation {
        TableFactor::Table { name, .. } => in_catalog(name).is_some_and(|name| schema::is_always_empty(&name)),
        TableFactor::Derived { subquery, .. } => {
            matches!(&*subquery.body, SetExpr::Select(inner) if is_always_empty(inner))
        }
        _ => false,
    })
}

fn conjuncts(condition: &Expr) -> Vec<&Expr> {
    match condition {
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => [conjuncts(left), conjuncts(right)].concat(),
        Expr::Nested(inner) => conjuncts(inner),
        other => vec![other],
    }
}

impl Translator {
    /// Notes a table that the current SELECT reads, or one that a function's translation does.
    pub(super) fn note_use(&mut self, table: &str) {
        self.needs.namespaces |= ["pg_namespace", "_namespaces"].contains(&table);
        self.reads_details |= ["pg_attribute", "pg_description", "_comments"].contains(&table);
        self.needs.tables |= self.reads_details || ["pg_class", "pg_tables", "pg_views", "_classes"].contains(&table);
    }

    /// The part of a SELECT's condition that chooses among tables, as a condition on `_listed`.
    pub(super) fn choice_of_tables(&mut self, select: &Select) -> Result<String> {
        // With two aliases of one table, a condition on one would say nothing of the other.
        let alias_of = |table: &str| {
            let uses =
                Vec::from_iter(relations(select).into_iter().filter_map(|(relation, is_inner)| match relation {
                    TableFactor::Table { name, alias, .. } if in_catalog(name).is_some_and(|own| own == table) => {
                        Some((alias.as_ref().map_or(table.into(), |alias| folded(&alias.name)), is_inner))
                    }
                    _ => None,
                }));
            uses.first().filter(|_| uses[1..].iter().all(|other| !other.1)).map(|first| first.0.clone())
        };
        let (class, namespace, attribute) = (alias_of("pg_class"), alias_of("pg_namespace"), alias_of("pg_attribute"));
        let chooses = |condition: &&Expr| {
            // A test for null would be about the tables that have no columns.
            let is_equality = matches!(condition, Expr::BinaryOp { op: BinaryOperator::Eq, .. } | Expr::InList { .. });
            let is_listed = |table: Option<String>, column: String| {
                let is_of = |alias: &Option<String>| alias.is_some() && (table.is_none() || table == *alias);
                match column.as_str() {
                    "oid" => table.is_some() && is_of(&class),
                    "relname" | "relnamespace" | "relkind" => is_of(&class),
                    "nspname" => is_of(&namespace),
                    "attrelid" => is_equality && is_of(&attribute),
                    _ => false,
                }
            };
            let each = visit_expressions(*condition, |expr| {
                let fits = match expr {
                    Expr::Identifier(column) => is_listed(None, folded(column)),
                    Expr::CompoundIdentifier(parts) if let [.., table, column] = &parts[..] => {
                        is_listed(Some(folded(table)), folded(column))
                    }
                    Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. } => false,
                    Expr::Function(call) => !call.name.to_string().to_lowercase().contains("description"),
                    _ => true,
                };
                if fits { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            each.is_continue()
        };
        let chosen = select.selection.iter().flat_map(conjuncts).filter(chooses);
        let mut apart = Translator { is_unqualified: true, ..Translator::default() };
        let conditions = chosen.map(|condition| Ok(apart.expression(condition)?.0)).chain([Ok("1".into())]);
        Ok(format!("({})", conditions.collect::<Result<Vec<_>>>()?.join(" AND ")))
    }
}
