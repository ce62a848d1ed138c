//! Queries, select lists and joins.

use datafusion::sql::sqlparser::ast::*;
use icefold_base::{Result, bail, error};

use super::{Sql, Translator, folded, in_catalog, needs, null_or_refusal, quoted, schema};

fn unsupported<T>(what: &str) -> Result<T> {
    bail!(Unsupported, "{what} is not supported in a query of pg_catalog")
}

/// The name that PostgreSQL gives a column without an alias.
fn name_of(expr: &Expr) -> String {
    match expr {
        Expr::Identifier(column) => folded(column),
        Expr::CompoundIdentifier(parts) => parts.last().map(folded).unwrap_or_default(),
        Expr::Function(call) => call.name.0.last().and_then(|part| part.as_ident()).map(folded).unwrap_or_default(),
        Expr::Cast { expr, .. } | Expr::Nested(expr) | Expr::Collate { expr, .. } => name_of(expr),
        Expr::Case { .. } => "case".into(),
        Expr::Exists { .. } => "exists".into(),
        _ => "?column?".into(),
    }
}

impl Translator {
    pub(super) fn joined<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut each: impl FnMut(&mut Self, T) -> Result<String>,
    ) -> Result<String> {
        Ok(items.into_iter().map(|item| each(self, item)).collect::<Result<Vec<_>>>()?.join(", "))
    }

    pub(super) fn query(&mut self, query: &Query) -> Result<String> {
        let mut sql = String::new();
        if let Some(with) = &query.with {
            if with.recursive {
                return unsupported("WITH RECURSIVE");
            }
            let tables = self.joined(&with.cte_tables, |this, table| {
                let (name, inner) = (folded(&table.alias.name), this.subquery(&table.query)?);
                // SQLite would take it for the table that a function's translation reads.
                if name.starts_with('_') || schema::has(&name) {
                    return unsupported(&format!("the name {name} in WITH"));
                }
                let columns = Vec::from_iter(table.alias.columns.iter().map(|own| quoted(&folded(&own.name))));
                let columns = if columns.is_empty() { String::new() } else { format!("({})", columns.join(", ")) };
                this.common_tables.insert(name.clone());
                Ok(format!("{}{columns} AS {inner}", quoted(&name)))
            })?;
            sql = format!("WITH {tables} ");
        }
        sql += &self.body(&query.body)?;
        match query.order_by.as_ref().map(|order| &order.kind) {
            Some(OrderByKind::Expressions(keys)) => sql += &self.order_by(keys)?,
            Some(_) => return unsupported("this ORDER BY"),
            None => {}
        }
        match (&query.limit_clause, &query.fetch) {
            (Some(LimitClause::LimitOffset { limit, offset, .. }), None) => {
                let limit = limit.as_ref().map_or(Ok("-1".into()), |rows| self.plain(rows))?;
                let offset = offset.as_ref().map_or(Ok("0".into()), |rows| self.plain(&rows.value))?;
                sql += &format!(" LIMIT {limit} OFFSET {offset}");
            }
            (None, None) => {}
            _ => return unsupported("FETCH"),
        }
        Ok(sql)
    }

    /// In parentheses.
    pub(super) fn subquery(&mut self, query: &Query) -> Result<String> {
        self.depth += 1;
        let sql = self.query(query)?;
        self.depth -= 1;
        Ok(format!("({sql})"))
    }

    /// PostgreSQL sorts nulls high, and SQLite low.
    pub(super) fn order_by(&mut self, keys: &[OrderByExpr]) -> Result<String> {
        let keys = self.joined(keys, |this, OrderByExpr { expr, options, .. }| {
            let direction = if options.asc == Some(false) { "DESC" } else { "ASC" };
            let nulls = if options.nulls_first.unwrap_or(direction == "DESC") { "FIRST" } else { "LAST" };
            Ok(format!("{} {direction} NULLS {nulls}", this.plain(expr)?))
        })?;
        Ok(if keys.is_empty() { keys } else { format!(" ORDER BY {keys}") })
    }

    fn body(&mut self, body: &SetExpr) -> Result<String> {
        Ok(match body {
            SetExpr::Select(select) => self.select(select)?,
            SetExpr::Query(query) => format!("SELECT * FROM ({})", self.query(query)?),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let all = if *set_quantifier == SetQuantifier::All { " ALL" } else { "" };
                // SQLite's operators all bind alike.
                let (left, nested) = (self.body(left)?, matches!(**right, SetExpr::SetOperation { .. }));
                let right = self.body(right).map(|sql| if nested { format!("SELECT * FROM ({sql})") } else { sql })?;
                format!("{left} {op}{all} {right}")
            }
            SetExpr::Values(values) => {
                let row = |this: &mut Self, row: &Parens<Vec<Expr>>| Ok(format!("({})", this.list(row.iter())?));
                format!("VALUES {}", self.joined(&values.rows, row)?)
            }
            _ => return unsupported("a change"),
        })
    }

    fn select(&mut self, select: &Select) -> Result<String> {
        let (needs_before, outer_reads) = (self.needs.clone(), std::mem::take(&mut self.reads_details));
        let distinct = match &select.distinct {
            _ if select.into.is_some() || !select.named_window.is_empty() => return unsupported("INTO or WINDOW"),
            Some(Distinct::On(_)) => return unsupported("DISTINCT ON"),
            Some(Distinct::Distinct) => "DISTINCT ",
            _ => "",
        };
        let from = self.joined(&select.from, Self::tables)?;
        let mut sql = format!("SELECT {distinct}{}", self.select_list(&select.projection)?);
        let first_type = self.first_type.take();
        let GroupByExpr::Expressions(groups, _) = &select.group_by else { return unsupported("GROUP BY ALL") };
        let clauses = [
            ("FROM", from),
            ("WHERE", self.list(&select.selection)?),
            ("GROUP BY", self.list(groups)?),
            ("HAVING", self.list(&select.having)?),
        ];
        sql.extend(clauses.iter().filter(|clause| !clause.1.is_empty()).map(|(word, text)| format!(" {word} {text}")));
        if needs::is_always_empty(select) {
            self.needs = needs_before;
        } else if self.reads_details {
            let choice = self.choice_of_tables(select)?;
            self.needs.details.extend(choice);
        }
        (self.reads_details, self.first_type) = (outer_reads, first_type);
        Ok(sql)
    }

    fn select_list(&mut self, items: &[SelectItem]) -> Result<String> {
        let mut types = Some(Vec::new());
        let list = self.joined(items, |this, item| {
            let (expr, name) = match item {
                SelectItem::UnnamedExpr(expr) => (expr, name_of(expr)),
                SelectItem::ExprWithAlias { expr, alias } => (expr, folded(alias)),
                SelectItem::Wildcard(_) => {
                    types = None;
                    return Ok("*".into());
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), _)
                    if let Some(table) = in_catalog(table) =>
                {
                    types = None;
                    return Ok(format!("{}.*", quoted(&table)));
                }
                _ => return unsupported("this item of the select list"),
            };
            let Sql(sql, kind) = this.expression(expr)?;
            this.types.extend(kind.clone().map(|kind| (name.clone(), kind)));
            types.iter_mut().for_each(|types| types.push(kind.clone()));
            Ok(format!("{sql} AS {}", quoted(&name)))
        })?;
        self.first_type = types.iter().flatten().next().cloned().flatten();
        if self.depth == 0 {
            self.outermost.get_or_insert(types.unwrap_or_default());
        }
        Ok(list)
    }

    fn tables(&mut self, from: &TableWithJoins) -> Result<String> {
        use JoinOperator::*;
        let mut sql = self.relation(&from.relation)?;
        for join in &from.joins {
            let (words, constraint) = match &join.join_operator {
                Join(on) | Inner(on) | CrossJoin(on) => ("JOIN", on),
                Left(on) | LeftOuter(on) => ("LEFT JOIN", on),
                Right(on) | RightOuter(on) => ("RIGHT JOIN", on),
                FullOuter(on) => ("FULL JOIN", on),
                _ => return unsupported("this kind of join"),
            };
            let relation = self.relation(&join.relation)?;
            sql += &match constraint {
                JoinConstraint::On(condition) => format!(" {words} {relation} ON {}", self.plain(condition)?),
                JoinConstraint::Using(columns) => {
                    let columns = Vec::from_iter(columns.iter().filter_map(in_catalog).map(|name| quoted(&name)));
                    format!(" {words} {relation} USING ({})", columns.join(", "))
                }
                JoinConstraint::Natural => format!(" NATURAL {words} {relation}"),
                JoinConstraint::None => format!(" {words} {relation}"),
            };
        }
        Ok(sql)
    }

    fn relation(&mut self, relation: &TableFactor) -> Result<String> {
        let (sql, alias) = match relation {
            TableFactor::Table { name, alias, .. } if in_catalog(name).is_some_and(|own| own == "pg_get_keywords") => {
                ("_keywords".into(), alias)
            }
            TableFactor::Table { name, args: Some(TableFunctionArgs { args, .. }), alias, .. }
            | TableFactor::Function { name, args, alias, .. } => {
                let arguments = self.arguments(args)?.into_iter().map(|own| own.0).collect();
                return Ok(self.function_in_from(&name.to_string(), arguments, alias));
            }
            TableFactor::UNNEST { array_exprs, alias, .. } => {
                let arguments = array_exprs.iter().map(|own| self.plain(own)).collect::<Result<_>>()?;
                return Ok(self.function_in_from("unnest", arguments, alias));
            }
            TableFactor::Table { name, alias, .. } => {
                let own = in_catalog(name).filter(|own| schema::has(own) || self.common_tables.contains(own));
                let missing =
                    || error!(NotFound, "pg_catalog has no table {name} here, and cannot be joined with others");
                let own = own.ok_or_else(missing)?;
                self.note_use(&own);
                (quoted(&own), alias)
            }
            TableFactor::Derived { subquery, alias, .. } => (self.subquery(subquery)?, alias),
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (format!("({})", self.tables(table_with_joins)?), alias)
            }
            _ => return unsupported("this item of FROM"),
        };
        let Some(alias) = alias else { return Ok(sql) };
        let (name, columns) =
            (quoted(&folded(&alias.name)), alias.columns.iter().map(|own| quoted(&folded(&own.name))));
        Ok(match Vec::from_iter(columns).join(", ") {
            columns if columns.is_empty() => format!("{sql} AS {name}"),
            columns => format!("(WITH _named ({columns}) AS (SELECT * FROM {sql}) SELECT * FROM _named) AS {name}"),
        })
    }

    /// It has no rows if an argument is null, as every array of the catalog is.
    fn function_in_from(&mut self, name: &str, arguments: Vec<String>, alias: &Option<TableAlias>) -> String {
        let names = alias.iter().flat_map(|alias| alias.columns.iter().map(|own| &own.name).chain([&alias.name]));
        self.without_rows.extend(names.map(folded));
        format!("json_each({})", null_or_refusal(&format!("the function {name}"), &arguments))
    }
}
