//! What a query must be given. Listing tables takes a request for each namespace, and their columns one for each table.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, JoinConstraint, JoinOperator,
    Select, SetExpr, TableFactor, visit_expressions,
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

/// A column's table, if that is written, and its name.
type Column = (Option<String>, String);

fn column_in(expr: &Expr) -> Option<Column> {
    match expr {
        Expr::Identifier(name) => Some((None, folded(name))),
        Expr::CompoundIdentifier(parts) if let [.., table, name] = &parts[..] => {
            Some((Some(folded(table)), folded(name)))
        }
        _ => None,
    }
}

/// The pairs of columns that a SELECT's joins and condition say are equal, each in both orders.
fn equalities(select: &Select) -> Vec<(Column, Column)> {
    use JoinOperator::*;
    let of_joins = select.from.iter().flat_map(|from| &from.joins).filter_map(|join| match &join.join_operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) if let JoinConstraint::On(condition) = on => Some(condition),
        _ => None,
    });
    let pairs = of_joins.chain(&select.selection).flat_map(conjuncts).filter_map(|condition| match condition {
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => column_in(left).zip(column_in(right)),
        _ => None,
    });
    pairs.flat_map(|(a, b)| [(a.clone(), b.clone()), (b, a)]).collect()
}

fn is_of_comments(call: &Function) -> bool {
    in_catalog(&call.name).is_some_and(|name| ["obj_description", "col_description"].contains(&name.as_str()))
}

impl Translator {
    /// Notes a table that the current SELECT reads, or one that a function's translation does.
    pub(super) fn note_use(&mut self, table: &str) {
        self.needs.namespaces |= ["pg_namespace", "_namespaces"].contains(&table);
        self.reads_details |= ["pg_attribute", "pg_description", "_comments"].contains(&table);
        self.needs.tables |= self.reads_details || ["pg_class", "pg_tables", "pg_views", "_classes"].contains(&table);
    }

    /// The part of a SELECT's condition that chooses among tables, as a condition on `_listed`.
    ///
    /// `None` if all that it reads is the comments of something else.
    pub(super) fn choice_of_tables(&mut self, select: &Select) -> Result<Option<String>> {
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
        let (ties, has_comments) = (equalities(select), alias_of("pg_description").is_some());
        let is_id =
            |(table, name): &Column| name == "attrelid" || (name == "oid" && (table.is_none() || *table == class));
        let tied_to = |column: &str| Vec::from_iter(ties.iter().filter(|tie| tie.0.1 == column).map(|tie| &tie.1));
        let (mut has_calls, mut are_calls_tied) = (false, true);
        let _ = visit_expressions(select, |expr| {
            if let Expr::Function(call) = expr
                && is_of_comments(call)
                && let FunctionArguments::List(list) = &call.args
            {
                has_calls = true;
                are_calls_tied &= matches!(list.args.first(), Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(id)))
                    if column_in(id).is_some_and(|id| is_id(&id)));
            }
            ControlFlow::<()>::Continue(())
        });
        let are_comments_tied = tied_to("objoid").into_iter().any(is_id);
        let is_of_others = |own: &Column| own.1 == "oid" && !is_id(own);
        if attribute.is_none() && !has_calls && !are_comments_tied && tied_to("objoid").into_iter().any(is_of_others) {
            return Ok(None);
        }
        // A condition on one table says something of another's rows only if the two are joined by the table's id.
        let is_tied = are_calls_tied
            && (!has_comments || are_comments_tied)
            && (attribute.is_none() || class.is_none() || tied_to("attrelid").into_iter().any(is_id));
        if !is_tied {
            return Ok(Some("1".into()));
        }
        let is_own = |own: &&Column| own.1 == "oid" && own.0 == namespace;
        let namespace = namespace.clone().filter(|_| class.is_some() && tied_to("relnamespace").iter().any(is_own));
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
                    Expr::Function(call) => !is_of_comments(call),
                    _ => true,
                };
                if fits { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            each.is_continue()
        };
        let chosen = select.selection.iter().flat_map(conjuncts).filter(chooses);
        let mut apart = Translator { is_unqualified: true, ..Translator::default() };
        let conditions = chosen.map(|condition| Ok(apart.expression(condition)?.0)).chain([Ok("1".into())]);
        Ok(Some(format!("({})", conditions.collect::<Result<Vec<_>>>()?.join(" AND "))))
    }
}
