//! Gives the tables and columns of a statement their exact names.
//!
//! DataFusion lowers unquoted names and then matches exactly, so it cannot find a column `UnitPrice` as typed.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Fields};
use datafusion::common::TableReference;
use icefold_base::{bail, names};
use icefold_sql::ast::Name;
use icefold_table::schema::UTC;
use sqlparser::ast::*;

use super::{Scope, time_travel};
use crate::expressions::names::name_of;
use crate::session::Extension;
use crate::session::error::Result;
use crate::sql::sources;
use crate::tables::catalog::Resolved;

type Flow = ControlFlow<()>;

/// Respells `statement`, and returns the names that it has in double quotes.
pub(super) async fn make_exact(
    scope: &Scope<'_>,
    statement: &mut (impl Visit + VisitMut + Send),
) -> Result<Vec<String>> {
    let _ = VisitMut::visit(statement, &mut AllColumns);
    let mut found = Found::default();
    let _ = Visit::visit(statement, &mut found);
    let (resolver, mut speller) = (scope.resolver(), Speller { own_names: found.quoted_aliases, ..Speller::default() });
    for (name, own) in &found.versions_in_own_definition {
        if versions_of(name, &found.tables) > *own {
            bail!(Invalid, "{name} is a query of the WITH clause, and so has no versions");
        }
    }
    for (name, alias, clause) in found.tables {
        if name.0.len() == 1 && clause.is_none() && found.common_tables.contains(&name.0[0].to_lowercase()) {
            continue;
        }
        let part = resolver.part(&name).await?;
        let (reference, schema) = match part {
            Some((catalog, table, mut part)) => {
                if let Some(clause) = &clause
                    && part.version.replace(time_travel::version(&scope.state, &table, clause)?).is_some()
                {
                    bail!(Invalid, "{name} names a version already, and so takes no AS OF");
                }
                let reference = TableReference::full(catalog.name, table.name().namespace.as_str(), part.name(&table));
                (Some(reference), Some(part.provider(table, UTC.into())?.schema()))
            }
            None => match resolver.table(&name).await? {
                Resolved::Other(_) if clause.is_some() => {
                    bail!(Invalid, "{name} is not an Iceberg table, and so has no versions")
                }
                Resolved::Missing(catalog, wanted) if !scope.state.table_functions().contains_key(&wanted.name) => {
                    return Err(resolver.missing(&name, &catalog, &wanted).await?.into());
                }
                Resolved::Missing(..) | Resolved::Iceberg(..) => continue,
                Resolved::Other(reference) => {
                    if name.0.iter().any(|part| part.eq_ignore_ascii_case("information_schema")) {
                        for catalog in
                            scope.state.catalog_list().catalog_names().iter().filter_map(|name| resolver.catalog(name))
                        {
                            if let Err(failure) = catalog.list_all().await {
                                Extension::of(scope.ctx).notice(&format!(
                                    "catalog {} is left out: {}",
                                    catalog.name,
                                    failure.message()
                                ));
                            }
                        }
                    }
                    let reference = match &name.0[..] {
                        [catalog, place, own] if catalog == sources::CATALOG => {
                            Some(TableReference::full(&**catalog, &**place, &**own))
                        }
                        _ => reference,
                    };
                    let typed = reference.clone().unwrap_or_else(|| name.0.join(".").into());
                    let provider = match scope.state.schema_for_ref(typed.clone()) {
                        Ok(schema) => schema.table(typed.table()).await.ok().flatten(),
                        Err(_) => None,
                    };
                    (reference, provider.map(|provider| provider.schema()))
                }
            },
        };
        let mut columns = BTreeSet::new();
        schema.inspect(|schema| collect_names(schema.fields(), &mut columns));
        speller.all.extend(columns.iter().cloned().chain(reference.iter().map(|reference| reference.table().into())));
        speller
            .by_table
            .entry(alias.or(name.0.last().cloned()).unwrap_or_default().to_lowercase())
            .or_default()
            .extend(columns);
        speller.tables.extend(reference.map(|reference| ((name, clause), reference)));
    }
    // A statement about the host's tables alone keeps DataFusion's rules.
    if !speller.tables.is_empty() {
        if let Some(clause) = found.ignored {
            bail!(Unsupported, "{clause} after a table's name is not supported; choose rows with WHERE");
        }
        let _ = VisitMut::visit(statement, &mut speller);
    }
    // DataFusion would ignore a clause that is left, and silently read the current rows.
    let mut left = Found::default();
    let _ = Visit::visit(statement, &mut left);
    if left.has_version {
        bail!(Invalid, "only an Iceberg table can be read AS OF a version or time");
    }
    Ok(found.quoted)
}

/// `FROM t` alone means all columns to those who write it. DataFusion would give none.
struct AllColumns;

impl VisitorMut for AllColumns {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.flavor = SelectFlavor::Standard;
            select.projection = vec![SelectItem::Wildcard(WildcardAdditionalOptions::default())];
        }
        Flow::Continue(())
    }
}

/// DataFusion wants distinct names even where, as in an INSERT, only places count. To it `CAST(n AS INT)` is called `n`.
fn name_apart(items: &mut [SelectItem]) {
    let mut seen = BTreeSet::new();
    for (place, item) in items.iter_mut().enumerate() {
        if let SelectItem::UnnamedExpr(expr) = item
            && (matches!(expr, Expr::Cast { .. }) || !seen.insert(expr.to_string().to_lowercase()))
        {
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::new(format!("__column_{place}")) };
        }
    }
}

fn collect_names(fields: &Fields, names: &mut BTreeSet<String>) {
    for field in fields {
        names.insert(field.name().clone());
        match field.data_type() {
            DataType::Struct(children) => collect_names(children, names),
            DataType::List(inner) | DataType::Map(inner, _) => collect_names(&Fields::from([inner.clone()]), names),
            _ => {}
        }
    }
}

type Mention = (Name, Option<String>, Option<TableVersion>);

fn versions_of(name: &str, tables: &[Mention]) -> usize {
    tables
        .iter()
        .filter(|table| table.2.is_some() && matches!(&table.0.0[..], [only] if only.to_lowercase() == name))
        .count()
}

#[derive(Default)]
struct Versions(Vec<Mention>);

impl Visitor for Versions {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> Flow {
        if let TableFactor::Table { name, version, .. } = factor {
            self.0.push((name_of(name), None, version.clone()));
        }
        Flow::Continue(())
    }
}

#[derive(Default)]
struct Found {
    /// With their aliases and versions.
    tables: Vec<Mention>,
    common_tables: BTreeSet<String>,
    quoted: Vec<String>,
    quoted_aliases: BTreeSet<String>,
    has_version: bool,
    /// For each common table, how often its own query reads a version of the table that it hides.
    versions_in_own_definition: HashMap<String, usize>,
    /// A clause after a table's name that DataFusion would pass over.
    ignored: Option<&'static str>,
}

impl Visitor for Found {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &Statement) -> Flow {
        if let Statement::Insert(Insert { table: TableObject::TableName(name), .. }) = statement {
            self.tables.push((name_of(name), None, None));
        }
        Flow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &Query) -> Flow {
        for table in query.with.iter().flat_map(|with| &with.cte_tables) {
            let (name, mut inner) = (table.alias.name.value.to_lowercase(), Versions::default());
            let _ = Visit::visit(&*table.query, &mut inner);
            *self.versions_in_own_definition.entry(name.clone()).or_default() += versions_of(&name, &inner.0);
        }
        self.common_tables.extend(
            query.with.iter().flat_map(|with| &with.cte_tables).map(|table| table.alias.name.value.to_lowercase()),
        );
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> Flow {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias: Ident { value, quote_style: Some(_), .. }, .. } = item {
                self.quoted_aliases.insert(value.clone());
            }
        }
        Flow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> Flow {
        if let TableFactor::Table { name, alias, args, version, partitions, sample, .. } = factor {
            self.ignored = self
                .ignored
                .or((!partitions.is_empty()).then_some("PARTITION"))
                .or(sample.as_ref().map(|_| "TABLESAMPLE"));
            self.has_version |= version.is_some();
            self.tables.extend(
                args.is_none()
                    .then(|| (name_of(name), alias.as_ref().map(|alias| alias.name.value.clone()), version.clone())),
            );
        }
        Flow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> Flow {
        if let Expr::Identifier(Ident { value, quote_style: Some('"'), .. }) = expr {
            self.quoted.push(value.clone());
        }
        Flow::Continue(())
    }
}

/// Aliases are respelled like everything else, so that they still match what refers to them.
#[derive(Default)]
struct Speller {
    tables: HashMap<(Name, Option<TableVersion>), TableReference>,
    /// The names of all tables, columns and struct fields.
    all: BTreeSet<String>,
    /// By each table's alias or name, in lower case.
    by_table: HashMap<String, BTreeSet<String>>,
    own_names: BTreeSet<String>,
}

impl Speller {
    fn spell_among(&self, ident: &mut Ident, known: &BTreeSet<String>) {
        let is_own = ident.quote_style.is_some() && self.own_names.contains(&ident.value);
        if let (Ok(Some(exact)), false) = (names::find(&ident.value, known, |name| name), is_own) {
            *ident = Ident { value: exact.clone(), quote_style: Some('"'), span: ident.span };
        }
    }

    fn spell(&self, ident: &mut Ident) {
        self.spell_among(ident, &self.all);
    }

    fn spell_name(&self, name: &mut ObjectName, known: &BTreeSet<String>) {
        for part in &mut name.0 {
            if let ObjectNamePart::Identifier(ident) = part {
                self.spell_among(ident, known);
            }
        }
    }

    fn spell_table(&self, name: &mut ObjectName, version: Option<TableVersion>) {
        if let Some(exact) = self.tables.get(&(name_of(name), version)) {
            *name = Vec::from_iter(exact.to_vec().into_iter().map(|part| Ident::with_quote('"', part))).into();
        }
    }

    /// The full name of the table that `qualifier.*` means, which DataFusion finds by no other. Not if it has an alias.
    fn table_called(&self, qualifier: &ObjectName, from: &[TableWithJoins]) -> Option<ObjectName> {
        let lower = |name: &ObjectName| Vec::from_iter(name_of(name).0.iter().map(|part| part.to_lowercase()));
        let mut factors =
            from.iter().flat_map(|own| own.joins.iter().map(|join| &join.relation).chain([&own.relation]));
        factors.find_map(|factor| {
            let TableFactor::Table { name, alias: None, args: None, version, .. } = factor else { return None };
            let mut exact = name.clone();
            self.spell_table(&mut exact, version.clone());
            lower(&exact).ends_with(&lower(qualifier)).then_some(exact).filter(|exact| exact != name)
        })
    }

    fn spell_alias(&self, alias: &mut TableAlias) {
        self.spell(&mut alias.name);
        alias.columns.iter_mut().for_each(|column| self.spell(&mut column.name));
    }
}

impl VisitorMut for Speller {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> Flow {
        if let Statement::Insert(Insert { table: TableObject::TableName(name), columns, source, .. }) = statement {
            if let Some(SetExpr::Select(select)) = source.as_mut().map(|query| &mut *query.body) {
                name_apart(&mut select.projection);
            }
            let own =
                name_of(name).0.last().and_then(|table| self.by_table.get(&table.to_lowercase())).unwrap_or(&self.all);
            columns.iter_mut().for_each(|column| self.spell_name(column, own));
            self.spell_table(name, None);
        }
        Flow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        query
            .with
            .iter_mut()
            .flat_map(|with| &mut with.cte_tables)
            .for_each(|table| self.spell_alias(&mut table.alias));
        Flow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        use JoinOperator::*;
        // DataFusion gives every subquery the same name, and then refuses two of them.
        let subqueries = select.projection.iter_mut().enumerate();
        for (place, item) in
            subqueries.filter(|item| matches!(item.1, SelectItem::UnnamedExpr(Expr::Subquery(_)))).skip(1)
        {
            if let SelectItem::UnnamedExpr(expr) = item {
                *item = SelectItem::ExprWithAlias {
                    expr: expr.clone(),
                    alias: Ident::new(format!("subquery_{}", place + 1)),
                };
            }
        }
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => self.spell(alias),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                    match self.table_called(name, &select.from) {
                        Some(exact) => *name = exact,
                        None => self.spell_name(name, &self.all),
                    }
                }
                _ => {}
            }
        }
        for join in select.from.iter_mut().flat_map(|table| &mut table.joins) {
            if let Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) =
                &mut join.join_operator
                && let JoinConstraint::Using(columns) = on
            {
                columns.iter_mut().for_each(|column| self.spell_name(column, &self.all));
            }
        }
        Flow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        match factor {
            TableFactor::Table { name, args: None, version, alias, .. }
                if self.tables.contains_key(&(name_of(name), version.clone())) =>
            {
                let typed = name.0.last().and_then(ObjectNamePart::as_ident).cloned();
                self.spell_table(name, version.take());
                // A part of a table has another name now, and its columns are still qualified as typed.
                let is_renamed = |typed: &Ident| {
                    name_of(name).0.last().is_some_and(|own| own.to_lowercase() != typed.value.to_lowercase())
                };
                let implied = typed.filter(is_renamed).map(|name| TableAlias {
                    explicit: true,
                    name,
                    columns: Vec::new(),
                    at: None,
                });
                *alias = alias.take().or(implied);
            }
            TableFactor::Table { name, args: None, .. } if name.0.len() == 1 => self.spell_name(name, &self.all),
            _ => {}
        }
        if let TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } = factor
        {
            self.spell_alias(alias);
        }
        Flow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        match expr {
            Expr::Identifier(ident) => self.spell(ident),
            Expr::CompoundIdentifier(idents) => {
                if let Some((first, rest)) = idents.split_first_mut() {
                    let own = self.by_table.get(&first.value.to_lowercase()).unwrap_or(&self.all);
                    rest.iter_mut().for_each(|ident| self.spell_among(ident, own));
                    self.spell(first);
                }
            }
            _ => {}
        }
        Flow::Continue(())
    }
}
