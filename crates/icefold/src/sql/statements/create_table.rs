//! `CREATE TABLE`. With a query, the table and its rows appear in one commit or not at all.

use std::any::Any;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::DataFrame;
use iceberg::spec::{MAIN_BRANCH, NestedFieldRef, PrimitiveType, Schema, Type, UnboundPartitionSpec};
use icefold_base::{ErrorKind, bail};
use icefold_commit::{Change, Kind, Landing, Replacement};
use icefold_sql::ast::CreateTable;
use icefold_table::schema::iceberg_fields;
use icefold_table::{Definition, Table, TableName};
use sqlparser::ast::{self, SelectItem, SetExpr};

use super::alter_table::cluster_by;
use super::planning::{self, Planned};
use super::{Handled, Scope, replace_table};
use crate::expressions::types;
use crate::expressions::whole_micros::with_whole_micros;
use crate::session::Extension;
use crate::session::audit::Destination;
use crate::session::error::Result;
use crate::tables::catalog::{IcebergProvider, Version};
use crate::tables::exec::check_writable;

pub(super) async fn run(scope: &Scope<'_>, mut statement: CreateTable, sql: &str) -> Handled {
    let (resolver, name) = (scope.resolver(), statement.name.clone());
    let Some((table_name, namespace)) = name.0.split_last() else { return Ok(None) };
    let asks_for_iceberg =
        statement.using.is_some() || statement.location.is_some() || !statement.properties.is_empty();
    let asks_for_iceberg = asks_for_iceberg
        || statement.must_exist
        || !statement.partitioned_by.is_empty()
        || statement.cluster_by.is_some();
    let (catalog, namespace) = match resolver.namespace(namespace, true) {
        Some(place) if asks_for_iceberg || !resolver.is_hosts_namespace(namespace) => place,
        None if asks_for_iceberg => bail!(NotFound, "no Iceberg catalog is attached for {name}"),
        _ => return Ok(None),
    };
    if let Some(other) = statement.using.as_ref().filter(|format| !format.eq_ignore_ascii_case("iceberg")) {
        bail!(Unsupported, "tables are made USING iceberg, and not {other}");
    }
    let name = TableName::new(catalog.namespace_for_new_table(&namespace).await?, table_name);
    let is_local =
        catalog.local_tables(&name.namespace).iter().any(|local| local.name.eq_ignore_ascii_case(table_name));
    let existing = catalog.find_table(&name).await?;
    match is_local || existing.is_some() {
        true if statement.if_not_exists => return scope.done(),
        true if is_local || !statement.or_replace => bail!(AlreadyExists, "table {name} already exists"),
        false if statement.must_exist => return Err(catalog.missing(&name).await?.into()),
        _ => {}
    }

    let mut fields = types::fields(&statement.columns, &mut 0)?;
    let mut rows = None;
    if let Some(query) = statement.query.take() {
        let aliases = aliases(&query);
        let mut planned =
            planning::plan(scope, datafusion::sql::parser::Statement::Statement(ast::Statement::Query(query).into()))
                .await?;
        if fields.is_empty() {
            // DataFusion lowers an unquoted alias, where Spark keeps it as typed.
            let as_typed = |field: &arrow::datatypes::FieldRef| match aliases
                .iter()
                .find(|alias| alias.to_lowercase() == *field.name())
            {
                Some(alias) => Arc::new((**field).clone().with_name(alias)),
                None => field.clone(),
            };
            fields = iceberg_fields(&Vec::from_iter(planned.plan.schema().fields().iter().map(as_typed)), &mut 0)?;
            keep_uuids(&mut fields, &planned.plan)?;
            planned.plan = with_whole_micros(planned.plan)?;
        }
        rows = Some(planned.with_text(sql));
    }
    if fields.is_empty() {
        bail!(Invalid, "table {name} would have no columns");
    }
    types::check_distinct(&fields)?;
    if let Some(table) = existing {
        Extension::in_config(scope.state.config()).audit().check_may_publish(&table, "replacing a table")?;
        let replacement = replace_table::plan(table, &statement, &fields, rows.as_ref().map(|rows| &rows.plan))?;
        return replace(scope, replacement, rows).await.and_then(|()| scope.done());
    }
    let partition_fields = statement
        .partitioned_by
        .iter()
        .map(|term| types::partition_field(term, &fields))
        .collect::<Result<Vec<_>, _>>()?;
    let spec = UnboundPartitionSpec::builder().add_partition_fields(partition_fields)?.build();
    let schema = Schema::builder().with_fields(fields).build()?;
    let (storage, location) = match statement.location {
        Some(location) => (catalog.storage.clone(), catalog.chosen_location(&name, &location).await?),
        None => catalog.home_of(&name).await?,
    };
    let properties = catalog.properties_of_new_table(statement.properties).await?;
    let mut table = Table::stage(
        &catalog.catalog,
        &storage,
        &name,
        Definition { spec, properties, ..Definition::new(schema, location) },
    )?;
    // A fence must know where a server would put the table.
    if rows.is_some() || Extension::in_config(scope.state.config()).is_fenced {
        table = table.staged_by_catalog().await?;
    }
    if let Some(how) = &statement.cluster_by {
        // Staging is what gives the columns their final ids.
        table = table.preview(&cluster_by(&table, Some(how))?)?;
    }
    check_writable(&table)?;

    let created = match rows {
        Some(rows) => insert(scope, table, rows, None).await,
        None => {
            Extension::in_config(scope.state.config())
                .run_to_the_end(|_| async move { Ok(icefold_commit::update(&table, |_| Ok(Vec::new())).await?) })
                .await
        }
    };
    match created {
        Err(failure) if !(statement.if_not_exists && failure.kind() == Some(ErrorKind::AlreadyExists)) => Err(failure),
        _ => scope.done(),
    }
}

async fn replace(scope: &Scope<'_>, replacement: Replacement, rows: Option<Planned>) -> Result<()> {
    let table = replacement.base.preview(&replacement.updates)?;
    check_writable(&table)?;
    let (branch, landing) = (MAIN_BRANCH.to_owned(), Landing::Replacement(Arc::new(replacement)));
    if let Some(rows) = rows {
        rows.check_unambiguous(scope, "REPLACE TABLE")?;
        return insert(scope, table, rows, Some(Destination { branch, landing })).await;
    }
    let change = Change { branch, kind: Kind::Append(Vec::new()), landing };
    let commit = |cancel| async move { Ok(icefold_commit::commit(&table, &change, &cancel).await.map(drop)?) };
    Extension::in_config(scope.state.config()).run_to_the_end(commit).await
}

fn aliases(query: &ast::Query) -> Vec<String> {
    let SetExpr::Select(select) = &*query.body else { return Vec::new() };
    let alias = |item: &SelectItem| {
        if let SelectItem::ExprWithAlias { alias, .. } = item { Some(alias.value.clone()) } else { None }
    };
    select.projection.iter().filter_map(alias).collect()
}

/// A query shows a uuid as 16 bytes. A column of those that has the name of a uuid column it reads is a uuid too.
fn keep_uuids(fields: &mut [NestedFieldRef], query: &LogicalPlan) -> Result<()> {
    let (uuid, bytes) = (Type::from(PrimitiveType::Uuid), Type::from(PrimitiveType::Fixed(16)));
    query.apply(|node| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
        let provider = source_as_provider(&scan.source)?;
        let read =
            (provider.as_ref() as &dyn Any).downcast_ref::<IcebergProvider>().map_or(&[][..], IcebergProvider::fields);
        for field in fields.iter_mut().filter(|field| *field.field_type == bytes) {
            if read.iter().any(|source| source.name == field.name && *source.field_type == uuid) {
                *Arc::make_mut(field).field_type = uuid.clone();
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

async fn insert(scope: &Scope<'_>, table: Table, rows: Planned, destination: Option<Destination>) -> Result<()> {
    let Planned { plan: rows, shuffles, .. } = rows;
    let mut provider =
        IcebergProvider::at(table.clone(), Version::Unnamed, Extension::in_config(scope.state.config()).zone())?;
    (provider.shuffles, provider.destination) = (shuffles, destination);
    let (given, wanted) = (rows.schema().clone(), provider.schema());
    if given.fields().len() != wanted.fields().len() {
        bail!(Invalid, "the table has {} columns, and the query gives {}", wanted.fields().len(), given.fields().len());
    }
    let rows = icefold_expr::assigned_rows(&scope.state, scope.dialect(), rows, wanted.fields())?;
    let columns = rows.schema().columns().into_iter().zip(wanted.fields());
    let columns = Vec::from_iter(columns.map(|(column, field)| Expr::Column(column).alias(field.name())));
    let rows = LogicalPlanBuilder::new(rows).project(columns)?.build()?;
    let plan = LogicalPlanBuilder::insert_into(
        rows,
        table.name().name.as_str(),
        provider_as_source(Arc::new(provider)),
        InsertOp::Append,
    )?;
    DataFrame::new(scope.adapted(), plan.build()?).collect().await?;
    Ok(())
}
