//! What a query can read beside tables: files, and a table's changes.
//!
//! Their columns are known only after some I/O, which DataFusion's table functions cannot wait for. So each is opened
//! before the statement is planned, and stands in it as a table of a catalog that only that statement has.

mod changes;
mod files;

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    SchemaProvider, TableProvider,
};
use datafusion::execution::{SessionState, SessionStateBuilder};
pub(crate) use files::external_table;
use iceberg::spec::NestedFieldRef;
use icefold_base::bail;
use icefold_ingest::text::Wanted;
use icefold_sql::ast::Argument;
use sqlparser::ast::*;

use self::files::Format;
use crate::expressions::arguments::Arguments;
use crate::expressions::names::name_of;
use crate::session::error::Result;
use crate::tables::catalog::Resolver;

/// No name that a user can type without quotes.
pub(crate) const CATALOG: &str = "$sources";
const CHANGES: &str = "table_changes";

/// The names of them all.
pub(crate) fn functions() -> impl Iterator<Item = &'static str> {
    [Format::Csv, Format::Json, Format::Parquet, Format::Orc, Format::Iceberg]
        .map(Format::function)
        .into_iter()
        .chain([CHANGES])
}

/// A source as it is written.
struct Call {
    /// `None` for a table's changes.
    format: Option<Format>,
    arguments: Vec<(Option<String>, Argument)>,
}

fn call_of(state: &SessionState, factor: &TableFactor) -> Option<Call> {
    let TableFactor::Table { name, args, .. } = factor else { return None };
    let path =
        |path: &Ident| vec![(None, Argument::Value(Expr::value(Value::SingleQuotedString(path.value.clone())).into()))];
    match (&Vec::from_iter(name.0.iter().filter_map(ObjectNamePart::as_ident))[..], args) {
        ([function], Some(given)) if !state.table_functions().contains_key(&function.value.to_lowercase()) => {
            let function = function.value.to_lowercase();
            let format = if function == CHANGES { None } else { Some(Format::named(function.strip_prefix("read_")?)?) };
            Some(Call { format, arguments: given.args.iter().map(argument).collect::<Option<_>>()? })
        }
        ([file], None) if file.quote_style == Some('\'') => {
            Some(Call { format: Some(Format::of_path(&file.value)?), arguments: path(file) })
        }
        ([format, file], None) if file.quote_style == Some('`') && file.value.contains(['/', '.']) => {
            Some(Call { format: Some(Format::named(&format.value)?), arguments: path(file) })
        }
        _ => None,
    }
}

fn argument(given: &FunctionArg) -> Option<(Option<String>, Argument)> {
    let (name, value) = match given {
        FunctionArg::Named { name, arg, .. } | FunctionArg::ExprNamed { name: Expr::Identifier(name), arg, .. } => {
            (Some(name), arg)
        }
        FunctionArg::Unnamed(arg) => (None, arg),
        FunctionArg::ExprNamed { .. } => return None,
    };
    let FunctionArgExpr::Expr(value) = value else { return None };
    Some(match (name, value) {
        (None, Expr::BinaryOp { left, op: BinaryOperator::Eq, right }) if matches!(**left, Expr::Identifier(_)) => {
            (Some(left.to_string()), Argument::Value(right.clone()))
        }
        _ => (name.map(|name| name.value.clone()), Argument::Value(value.clone().into())),
    })
}

struct Replacer<'a> {
    state: &'a SessionState,
    calls: Vec<Call>,
}

impl VisitorMut for Replacer<'_> {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let (Some(call), TableFactor::Table { name, args, .. }) = (call_of(self.state, factor), factor) {
            let parts = [CATALOG.into(), self.calls.len().to_string(), call.label().into()];
            (*name, *args) = (Vec::from(parts.map(|part| Ident::with_quote('"', part))).into(), None);
            self.calls.push(call);
        }
        ControlFlow::Continue(())
    }
}

impl Call {
    fn label(&self) -> &'static str {
        self.format.map_or(CHANGES, Format::function)
    }

    async fn open(self, state: &SessionState, wanted: &Wanted) -> Result<Arc<dyn TableProvider>> {
        let parameters = self.format.map_or("table, from_snapshot_id, to_snapshot_id", Format::parameters);
        let (has_start, label) = (self.arguments.len() > 1, self.label());
        let arguments = Arguments::new(state, label, parameters, self.arguments)?;
        match self.format {
            Some(format) => files::open(state, format, &arguments, wanted).await,
            None if has_start => changes::open(state, &arguments).await,
            None => bail!(Invalid, "write {CHANGES}('db.t', from_snapshot_id), with NULL for all that the table has"),
        }
    }
}

/// Whether the query is `SELECT * FROM` one source, perhaps with a WHERE.
fn is_whole_source(state: &SessionState, query: &Query) -> bool {
    let SetExpr::Select(select) = &*query.body else { return false };
    let is_star = matches!(&select.projection[..], [SelectItem::Wildcard(options)] if options.to_string().is_empty());
    is_star
        && query.with.is_none()
        && matches!(&select.from[..], [only] if only.joins.is_empty() && call_of(state, &only.relation).is_some())
}

/// Puts tables in place of the statement's sources. Returns a session that has those, unless there are none.
///
/// Files may be read only if `may_read_files`.
pub(crate) async fn open_in(
    state: &SessionState,
    statement: &mut Statement,
    may_read_files: bool,
) -> Result<Option<SessionState>> {
    // Such an INSERT takes the table's types, and goes by name if the names are the table's.
    let mut wanted = Vec::new();
    if let Statement::Insert(Insert {
        table: TableObject::TableName(name),
        source: Some(query),
        columns,
        partitioned: None,
        ..
    }) = statement
        && columns.is_empty()
        && is_whole_source(state, query)
        && let Some((_, table, _)) = Resolver::new(state).part(&name_of(name)).await?
    {
        wanted = table.fields().to_vec();
    }
    let columns = Wanted { fields: wanted.clone(), by_place: true };
    let (state, tables) = open_all(state, statement, &columns, may_read_files).await?.unzip();
    if let (Statement::Insert(insert), Some([only, ..])) = (statement, tables.as_deref())
        && !wanted.is_empty()
    {
        let own = |field: &arrow::datatypes::FieldRef| {
            icefold_base::names::find(field.name(), &wanted, |own| &own.name).ok().flatten()
        };
        let (schema, quoted) =
            (only.schema(), |field: &NestedFieldRef| ObjectName::from(vec![Ident::with_quote('"', &field.name)]));
        let is_misplaced = |(place, field): (usize, &arrow::datatypes::FieldRef)| {
            own(field).is_some_and(|own| wanted.get(place) != Some(own))
        };
        match schema.fields().iter().find(|field| own(field).is_none()) {
            None => insert.columns = schema.fields().iter().filter_map(own).map(quoted).collect(),
            Some(other) if schema.fields().iter().enumerate().any(is_misplaced) => {
                bail!(
                    Invalid,
                    "the table has no column {}, and has others of these in another order; list the columns to select",
                    other.name()
                )
            }
            Some(_) => {}
        }
    }
    Ok(state)
}

/// As [`open_in`], for a query by itself. Columns of text files that are named as in `wanted` take those types.
pub(crate) async fn open_in_query(
    state: &SessionState,
    query: &mut Query,
    wanted: &Wanted,
    may_read_files: bool,
) -> Result<Option<SessionState>> {
    Ok(open_all(state, query, wanted, may_read_files).await?.map(|opened| opened.0))
}

/// As [`open_in_query`], with the types of the table `target`. A guess at them would read the key 007 as 7.
pub(crate) async fn open_beside(
    state: &SessionState,
    query: &mut Query,
    target: &TableFactor,
    may_read_files: bool,
) -> Result<Option<SessionState>> {
    let (mut replacer, mut wanted) = (Replacer { state, calls: Vec::new() }, Wanted::default());
    let _ = VisitMut::visit(&mut query.clone(), &mut replacer);
    if let (TableFactor::Table { name, .. }, false) = (target, replacer.calls.is_empty())
        && let Some((_, table, _)) = Resolver::new(state).part(&name_of(name)).await?
    {
        wanted = Wanted { fields: table.fields().to_vec(), by_place: false };
    }
    open_in_query(state, query, &wanted, may_read_files).await
}

async fn open_all(
    state: &SessionState,
    statement: &mut (impl VisitMut + Send),
    wanted: &Wanted,
    may_read_files: bool,
) -> Result<Option<(SessionState, Vec<Arc<dyn TableProvider>>)>> {
    let mut replacer = Replacer { state, calls: Vec::new() };
    let _ = statement.visit(&mut replacer);
    if replacer.calls.is_empty() {
        return Ok(None);
    }
    let (own, mut tables) = (MemoryCatalogProvider::new(), Vec::new());
    for (place, call) in replacer.calls.into_iter().enumerate() {
        if call.format.is_some() && !may_read_files {
            bail!(Denied, "this session may not read files, since it may not run DDL");
        }
        let (schema, label) = (MemorySchemaProvider::new(), call.label());
        tables.push(call.open(state, wanted).await?);
        schema.register_table(label.into(), tables[place].clone())?;
        own.register_schema(&place.to_string(), Arc::new(schema))?;
    }
    let (all, known) = (MemoryCatalogProviderList::new(), state.catalog_list());
    for name in known.catalog_names() {
        known.catalog(&name).and_then(|catalog| all.register_catalog(name, catalog));
    }
    all.register_catalog(CATALOG.into(), Arc::new(own));
    Ok(Some((SessionStateBuilder::new_from_existing(state.clone()).with_catalog_list(Arc::new(all)).build(), tables)))
}
