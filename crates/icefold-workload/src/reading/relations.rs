//! Pushes a statement's conditions down to the scans of the table, through views, common tables, joins and unions.

use std::collections::HashMap;
use std::ops::ControlFlow;

use icefold_table::workload::Filter;
use sqlparser::ast::*;

use super::condition::Condition;
use super::literal::call;
use super::scope::{Output, Scope, by_place, column_name, name_parts};
use super::target::{Naming, Target};
use crate::outcome::Reason;

/// A common table is followed each time it is named, which could take for ever.
const MAX_RELATIONS: usize = 10_000;
const MAX_VIEW_DEPTH: usize = 32;

pub(super) struct View {
    pub(super) query: Box<Query>,
    pub(super) columns: Vec<String>,
    pub(super) namespace: Option<String>,
    /// Such a view hides a table of its name.
    pub(super) is_temporary: bool,
}

/// By the last part of their names.
pub(super) type Views = HashMap<String, View>;

/// What the names of tables mean at some place in a statement.
#[derive(Clone, Copy)]
struct Names<'a> {
    common_tables: &'a [&'a Cte],
    namespace: Option<&'a str>,
    view_depth: usize,
}

struct Scan {
    filter: Filter,
    is_padded: bool,
}

/// One statement's way down.
pub(super) struct Walk<'a> {
    target: &'a Target,
    views: &'a Views,
    now: i64,
    scans: Vec<Scan>,
    relations: usize,
    has_namesake: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn new(target: &'a Target, views: &'a Views, now: i64) -> Self {
        Self { target, views, now, scans: Vec::new(), relations: 0, has_namesake: false }
    }

    /// The filter of each scan of the table.
    pub(super) fn statement(mut self, statement: &Statement, namespace: Option<&str>) -> Result<Vec<Filter>, Reason> {
        if !self.reads(statement, Names { common_tables: &[], namespace, view_depth: 0 }) {
            Err(Reason::NoQuery)
        } else if self.relations > MAX_RELATIONS {
            Err(Reason::TooLarge)
        } else if self.scans.is_empty() {
            Err(if self.has_namesake { Reason::OtherNamespace } else { Reason::OtherTable })
        } else {
            Ok(self.scans.into_iter().map(|scan| scan.filter).collect())
        }
    }

    /// Whether it is a statement that reads rows.
    fn reads(&mut self, statement: &Statement, names: Names<'_>) -> bool {
        match statement {
            Statement::Query(query)
            | Statement::Insert(Insert { source: Some(query), .. })
            | Statement::CreateTable(CreateTable { query: Some(query), .. }) => drop(self.query(query, names)),
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
                self.rows(from.iter().chain(delete.using.iter().flatten()), delete.selection.as_ref(), names);
            }
            Statement::Update(update) => {
                let from = update
                    .from
                    .iter()
                    .flat_map(|(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from))| from);
                self.rows([&update.table].into_iter().chain(from), update.selection.as_ref(), names);
            }
            Statement::Merge(merge) => {
                let mut scope = Scope::default();
                self.relation(&merge.table, &mut scope, names);
                let merged_into = scope.scans(0..scope.relations.len());
                self.relation(&merge.source, &mut scope, names);
                scope.note_equals(&merge.on, self.target);
                self.narrow(&merged_into, &merge.on, &scope);
            }
            _ => return false,
        }
        true
    }

    fn query(&mut self, query: &Query, names: Names<'_>) -> Vec<Output> {
        let own = query.with.iter().flat_map(|with| &with.cte_tables);
        let common_tables = Vec::from_iter(names.common_tables.iter().copied().chain(own));
        let outputs = self.body(&query.body, Names { common_tables: &common_tables, ..names });
        // A filter above a limit skips nothing below it.
        if query.limit_clause.is_some() || query.fetch.is_some() { vec![Output::Unknown] } else { outputs }
    }

    fn body(&mut self, body: &SetExpr, names: Names<'_>) -> Vec<Output> {
        match body {
            SetExpr::Select(select) => self.select(select, names),
            SetExpr::Query(query) => self.query(query, names),
            SetExpr::SetOperation { left, right, .. } => {
                let (left, right) = (self.body(left, names), self.body(right, names));
                let (mut columns, mut right) = (by_place(left, self.target), by_place(right, self.target).into_iter());
                columns.iter_mut().zip(&mut right).for_each(|(own, other)| own.1.extend(other.1));
                columns.into_iter().chain(right).map(|(name, origins)| Output::Named(name, origins)).collect()
            }
            SetExpr::Insert(own) | SetExpr::Update(own) | SetExpr::Delete(own) | SetExpr::Merge(own) => {
                self.reads(own, names);
                vec![Output::Unknown]
            }
            SetExpr::Values(_) | SetExpr::Table(_) => vec![Output::Unknown],
        }
    }

    fn select(&mut self, select: &Select, names: Names<'_>) -> Vec<Output> {
        let scope = self.rows(&select.from, select.selection.as_ref(), names);
        let mut windows = Vec::new();
        if let Some(Distinct::On(keys)) = &select.distinct {
            windows.push(keys.clone());
        }
        let has_subtotals = has_subtotals(&select.group_by);
        // A plain column there is one of the grouping, and so may be filtered first.
        if let Some(having) = &select.having {
            let hides_a_column = |item: &SelectItem| match item {
                SelectItem::ExprWithAlias { alias, .. } => {
                    !scope.named(&[alias.value.to_lowercase()], self.target).is_empty()
                }
                _ => false,
            };
            if !has_subtotals && !select.projection.iter().any(hides_a_column) {
                self.narrow(&scope.scans(0..scope.relations.len()), having, &scope);
            }
            self.look_into(having, names, &mut windows);
        }
        select.qualify.iter().for_each(|own| self.look_into(own, names, &mut windows));

        let mut outputs = Vec::new();
        for item in &select.projection {
            let (expr, name) = match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAliases { expr, .. } => {
                    (expr, column_name(expr).and_then(|mut own| own.pop()))
                }
                SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias.value.to_lowercase())),
                SelectItem::Wildcard(options) => {
                    let all = scope.relations.iter().flat_map(|own| own.1.clone());
                    outputs.extend(self.unchanged_by(options, all.collect()));
                    continue;
                }
                SelectItem::QualifiedWildcard(kind, options) => {
                    let SelectItemQualifiedWildcardKind::ObjectName(name) = kind else { continue };
                    let name = name_parts(name).pop();
                    let all = scope.relations.iter().filter(|own| own.0 == name).flat_map(|own| own.1.clone());
                    outputs.extend(self.unchanged_by(options, all.collect()));
                    continue;
                }
            };
            self.look_into(expr, names, &mut windows);
            outputs.push(Output::Named(name.unwrap_or_default(), scope.origins(expr, self.target)));
        }
        self.relations += outputs.len() / 64;
        if select.top.is_some() || has_subtotals || self.relations > MAX_RELATIONS {
            return vec![Output::Unknown];
        } else if windows.is_empty() {
            return outputs;
        }
        // Only a filter on what every window is partitioned by passes them.
        let keys = Vec::from_iter(
            windows.iter().map(|own| Vec::from_iter(own.iter().flat_map(|key| scope.origins(key, self.target)))),
        );
        let passing = by_place(outputs, self.target).into_iter().map(|(name, mut origins)| {
            origins.retain(|origin| keys.iter().all(|own| own.contains(origin)));
            Output::Named(name, origins)
        });
        passing.collect()
    }

    /// Those of `outputs` that a star's `EXCEPT`, `EXCLUDE`, `REPLACE` or `RENAME` does not mention.
    fn unchanged_by(&self, options: &WildcardAdditionalOptions, outputs: Vec<Output>) -> Vec<Output> {
        let text = options.to_string().to_lowercase();
        if text.is_empty() {
            return outputs;
        }
        let is_mentioned = |name: &str| text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|own| own == name);
        let left = by_place(outputs, self.target).into_iter().filter(|own| !is_mentioned(&own.0));
        // Their places are no longer known.
        [Output::Unknown].into_iter().chain(left.map(|(name, origins)| Output::Named(name, origins))).collect()
    }

    /// The relations of a `FROM`, narrowed by their joins and by the `WHERE`.
    fn rows<'f>(
        &mut self,
        from: impl IntoIterator<Item = &'f TableWithJoins>,
        condition: Option<&Expr>,
        names: Names<'_>,
    ) -> Scope {
        let mut scope = Scope::default();
        from.into_iter().for_each(|own| self.joins(own, &mut scope, names));
        if let Some(condition) = condition {
            // Twice, for a chain of equalities in any order.
            (0..2).for_each(|_| scope.note_equals(condition, self.target));
            self.narrow(&scope.scans(0..scope.relations.len()), condition, &scope);
            self.look_into(condition, names, &mut Vec::new());
        }
        scope
    }

    fn joins(&mut self, joined: &TableWithJoins, scope: &mut Scope, names: Names<'_>) {
        use JoinOperator::*;
        let first = scope.relations.len();
        self.relation(&joined.relation, scope, names);
        for join in &joined.joins {
            let middle = scope.relations.len();
            self.relation(&join.relation, scope, names);
            let (left, right) = (scope.scans(first..middle), scope.scans(middle..scope.relations.len()));
            let both = [&left[..], &right].concat();
            // Of a side that is kept whole, the ON filters nothing.
            let (constraint, narrowed, padded): (_, &[usize], &[usize]) = match &join.join_operator {
                Join(on) | Inner(on) | CrossJoin(on) | StraightJoin(on) | Semi(on) | LeftSemi(on) | RightSemi(on) => {
                    (on, &both, &[])
                }
                Left(on) | LeftOuter(on) | Anti(on) | LeftAnti(on) => (on, &right, &right),
                Right(on) | RightOuter(on) | RightAnti(on) => (on, &left, &left),
                FullOuter(on) => (on, &[], &both),
                _ => continue,
            };
            match constraint {
                JoinConstraint::On(condition) => {
                    scope.note_equals(condition, self.target);
                    self.narrow(narrowed, condition, scope);
                    self.look_into(condition, names, &mut Vec::new());
                }
                JoinConstraint::Using(columns) => {
                    columns.iter().map(name_parts).for_each(|name| scope.note_equal(name.clone(), &name, self.target));
                }
                JoinConstraint::Natural | JoinConstraint::None => {}
            }
            padded.iter().for_each(|&scan| self.scans[scan].is_padded = true);
        }
    }

    /// Adds a relation to `scope`.
    fn relation(&mut self, relation: &TableFactor, scope: &mut Scope, names: Names<'_>) {
        self.relations += 1;
        let (name, outputs, alias) = match relation {
            _ if self.relations > MAX_RELATIONS => return,
            TableFactor::Table { name, alias, args: None, .. } => {
                let mut parts = name_parts(name);
                let outputs = self.named(&parts, names);
                (parts.pop(), outputs, alias)
            }
            TableFactor::Derived { subquery, alias, .. } => (None, self.query(subquery, names), alias),
            TableFactor::NestedJoin { table_with_joins, .. } => return self.joins(table_with_joins, scope, names),
            TableFactor::Pivot { table, .. } | TableFactor::Unpivot { table, .. } => {
                return self.relation(table, scope, names);
            }
            _ => (None, vec![Output::Unknown], &None),
        };
        let name = alias.as_ref().map(|alias| alias.name.value.to_lowercase()).or(name);
        scope.relations.push((name, self.renamed(outputs, alias.iter().flat_map(column_aliases).collect())));
    }

    fn named(&mut self, parts: &[String], names: Names<'_>) -> Vec<Output> {
        let is_named = |own: &&Cte| parts.len() == 1 && own.alias.name.value.to_lowercase() == parts[0];
        if let Some(place) = names.common_tables.iter().rposition(is_named) {
            let own = names.common_tables[place];
            let outputs = self.query(&own.query, Names { common_tables: &names.common_tables[..place], ..names });
            return self.renamed(outputs, column_aliases(&own.alias).collect());
        }
        let naming = self.target.named_by(parts, names.namespace);
        let is_hidden = matches!(parts, [only] if self.views.get(only).is_some_and(|view| view.is_temporary));
        if naming == Naming::This && !is_hidden {
            self.scans.push(Scan { filter: Filter::always(), is_padded: false });
            return vec![Output::Scan(self.scans.len() - 1)];
        }
        self.has_namesake |= naming == Naming::Namesake;
        let view = parts.last().and_then(|name| self.views.get(name)).filter(|_| names.view_depth < MAX_VIEW_DEPTH);
        let Some(View { query, columns, namespace, .. }) = view else { return vec![Output::Unknown] };
        let outputs = self.query(
            query,
            Names { common_tables: &[], namespace: namespace.as_deref(), view_depth: names.view_depth + 1 },
        );
        self.renamed(outputs, columns.clone())
    }

    fn renamed(&self, outputs: Vec<Output>, names: Vec<String>) -> Vec<Output> {
        if names.is_empty() {
            return outputs;
        }
        let mut names = names.into_iter();
        by_place(outputs, self.target)
            .into_iter()
            .map(|(own, origins)| Output::Named(names.next().unwrap_or(own), origins))
            .collect()
    }

    fn narrow(&mut self, scans: &[usize], condition: &Expr, scope: &Scope) {
        for &scan in scans {
            self.relations += 1;
            if self.relations > MAX_RELATIONS {
                return;
            }
            let (own, target, now) = (&mut self.scans[scan], self.target, self.now);
            let more = Condition { target, scope, scan, is_padded: own.is_padded, now }.when(condition, true);
            own.filter = std::mem::replace(&mut own.filter, Filter::NEVER).and(more);
        }
    }

    /// Walks the subqueries of `expr`, and collects what each of its windows is partitioned by.
    fn look_into(&mut self, expr: &Expr, names: Names<'_>, windows: &mut Vec<Vec<Expr>>) {
        let _ = expr.visit(&mut Inside { walk: self, names, windows, depth: 0 });
    }
}

/// Whether it gives rows that have nulls for keys, and sum up others.
fn has_subtotals(grouping: &GroupByExpr) -> bool {
    let is_set = |key: &Expr| match key {
        Expr::Function(function) => call(function).is_some_and(|own| ["rollup", "cube"].contains(&&*own.0)),
        _ => matches!(key, Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_)),
    };
    match grouping {
        GroupByExpr::All(modifiers) => !modifiers.is_empty(),
        GroupByExpr::Expressions(keys, modifiers) => !modifiers.is_empty() || keys.iter().any(is_set),
    }
}

fn column_aliases(alias: &TableAlias) -> impl Iterator<Item = String> {
    alias.columns.iter().map(|column| column.name.value.to_lowercase())
}

struct Inside<'a, 'b> {
    walk: &'a mut Walk<'b>,
    names: Names<'a>,
    windows: &'a mut Vec<Vec<Expr>>,
    /// Of subqueries. What is within one is that one's to look into.
    depth: usize,
}

impl Visitor for Inside<'_, '_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        if self.depth == 0 {
            self.walk.query(query, self.names);
        }
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _query: &Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::Function(Function { over: Some(window), .. }) if self.depth == 0 => self.windows.push(match window {
                WindowType::WindowSpec(spec) => spec.partition_by.clone(),
                WindowType::NamedWindow(_) => Vec::new(),
            }),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
