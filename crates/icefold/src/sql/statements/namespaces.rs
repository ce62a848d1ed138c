//! Creating, dropping, listing and entering namespaces.

use std::sync::Arc;

use arrow::array::BooleanArray;
use icefold_base::{bail, names};
use icefold_sql::ast::Name;
use icefold_table::TableName;

use super::{Handled, Scope, set, texts};
use crate::operations::health::matching;
use crate::session::error::Result;
use crate::tables::catalog::{AttachedCatalog, DEFAULT_NAMESPACE};

/// The namespace's own spelling. `default` always exists.
async fn existing(catalog: &AttachedCatalog, namespace: &str) -> Result<String> {
    match catalog.find_namespace(namespace).await? {
        Some(exact) => Ok(exact),
        None if namespace.eq_ignore_ascii_case(DEFAULT_NAMESPACE) => Ok(DEFAULT_NAMESPACE.into()),
        None => bail!(
            NotFound,
            "namespace {namespace} does not exist{}",
            names::suggestion(namespace, catalog.catalog.namespaces().await?)
        ),
    }
}

pub(super) async fn create(scope: &Scope<'_>, name: &Name, if_not_exists: bool, says_namespace: bool) -> Handled {
    let resolver = scope.resolver();
    // In a host's own catalog, SCHEMA and DATABASE keep the meaning that DataFusion gives them.
    let is_ours = says_namespace || name.0.len() > 1 || resolver.current_catalog().is_some();
    let Some((catalog, namespace)) = resolver.namespace(&name.0, true).filter(|_| is_ours) else { return Ok(None) };
    let is_new =
        catalog.find_namespace(&namespace).await?.is_none() && catalog.catalog.create_namespace(&namespace).await?;
    if !is_new && !if_not_exists {
        bail!(AlreadyExists, "namespace {namespace} already exists");
    }
    scope.done()
}

pub(super) async fn drop(scope: &Scope<'_>, name: &Name, if_exists: bool, cascade: bool) -> Handled {
    let resolver = scope.resolver();
    let Some((catalog, namespace)) =
        resolver.namespace(&name.0, true).filter(|_| !resolver.is_hosts_namespace(&name.0))
    else {
        return Ok(None);
    };
    if if_exists && catalog.find_namespace(&namespace).await?.is_none() {
        return scope.done();
    }
    let namespace = existing(&catalog, &namespace).await?;
    for table in catalog.tables(&namespace).await? {
        if !cascade {
            bail!(Invalid, "namespace {namespace} still has the table {table}; drop its tables first, or add CASCADE");
        }
        catalog.catalog.drop_table(&TableName::new(&namespace, table)).await?;
    }
    catalog.catalog.drop_namespace(&namespace).await?;
    scope.done()
}

pub(super) async fn switch_to(scope: &Scope<'_>, name: &Name) -> Handled {
    let resolver = scope.resolver();
    let whole_catalog = if let [only] = &name.0[..] { resolver.catalog(only) } else { None };
    let (catalog, namespace) = match (resolver.namespace(&name.0, true), whole_catalog, &name.0[..]) {
        (_, _, [schema]) if resolver.is_hosts_namespace(&name.0) => {
            (scope.state.config().options().catalog.default_catalog.clone(), schema.clone())
        }
        (Some((catalog, namespace)), whole, _) => match (existing(&catalog, &namespace).await, whole) {
            (Err(_), Some(whole)) => (whole.name, DEFAULT_NAMESPACE.into()),
            (exact, _) => (catalog.name, exact?),
        },
        (None, _, [catalog, schema]) if scope.ctx.catalog(catalog).is_some_and(|own| own.schema(schema).is_some()) => {
            (catalog.clone(), schema.clone())
        }
        _ => bail!(NotFound, "namespace {name} does not exist"),
    };
    scope.ctx.execute_logical_plan(set::plan("datafusion.catalog.default_catalog", &catalog)).await?;
    scope.ctx.execute_logical_plan(set::plan("datafusion.catalog.default_schema", &namespace)).await?;
    scope.done()
}

pub(super) async fn show(scope: &Scope<'_>, within: Option<Name>, like: Option<String>) -> Handled {
    let resolver = scope.resolver();
    let parts = within.map(|name| name.0).unwrap_or_default();
    let (catalog, parent) = match (resolver.catalog(&parts.join(".")), resolver.namespace(&parts, true)) {
        (Some(catalog), _) => (catalog, String::new()),
        (_, Some((catalog, _))) if parts.is_empty() => (catalog, String::new()),
        (_, Some((catalog, parent))) => (catalog, format!("{}.", parent.to_lowercase())),
        _ => bail!(NotFound, "no such Iceberg catalog is attached"),
    };
    let mut namespaces = catalog.catalog.namespaces().await?;
    if !parent.is_empty() && !namespaces.iter().any(|name| format!("{}.", name.to_lowercase()).starts_with(&parent)) {
        bail!(NotFound, "there is no catalog or namespace {}", parts.join("."));
    }
    namespaces.retain(|name| name.to_lowercase().starts_with(&parent));
    scope.rows(vec![("namespace", texts(matching(namespaces, like.as_deref())?))])
}

pub(super) async fn show_tables(scope: &Scope<'_>, within: Option<Name>, like: Option<String>) -> Handled {
    let (resolver, parts) = (scope.resolver(), within.map(|name| name.0).unwrap_or_default());
    let is_hosts = resolver.is_hosts_namespace(&parts) && scope.state.config().information_schema();
    let Some((catalog, namespace)) = resolver.namespace(&parts, true).filter(|_| !is_hosts) else { return Ok(None) };
    let namespace = existing(&catalog, &namespace).await?;
    let stored = matching(catalog.catalog.tables(&namespace).await?, like.as_deref())?;
    let local =
        matching(catalog.local_tables(&namespace).into_iter().map(|table| table.name).collect(), like.as_deref())?;
    let count = stored.len() + local.len();
    let is_temporary = BooleanArray::from(Vec::from_iter((0..count).map(|row| row >= stored.len())));
    scope.rows(vec![
        ("namespace", texts(vec![namespace; count])),
        ("tableName", texts([stored, local].concat())),
        ("isTemporary", Arc::new(is_temporary)),
    ])
}
