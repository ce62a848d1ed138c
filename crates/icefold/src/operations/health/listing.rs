//! The tables of a namespace or a catalog.

use arrow::array::StringArray;
use datafusion::execution::SessionState;
use icefold_base::{bail, names};
use icefold_sql::ast::{AllTables, Name};
use icefold_table::{Table, TableName};

use crate::session::error::Result;
use crate::tables::catalog::{AttachedCatalog, DEFAULT_NAMESPACE, Resolver};

/// A table that a catalog has named, and that has not been loaded.
#[derive(Clone)]
pub(crate) struct Listed {
    pub(super) catalog: AttachedCatalog,
    pub(super) id: TableName,
}

impl Listed {
    /// With its catalog, so that it means the same in any session.
    pub(crate) fn name(&self) -> Name {
        Name(vec![self.catalog.name.clone(), self.id.namespace.clone(), self.id.name.clone()])
    }

    /// `None` if it has been dropped since.
    pub(crate) async fn load(&self) -> Result<Option<Table>> {
        Ok(Table::load(&self.catalog.catalog, &self.catalog.storage, &self.id).await?)
    }
}

/// In the order of their names. As in `USE`, a namespace goes before a catalog of the same name.
///
/// A namespace does not include those nested in it.
pub(crate) async fn all_tables(state: &SessionState, wanted: &AllTables) -> Result<Vec<Listed>> {
    let (resolver, parts) = (Resolver::new(state), &wanted.within.0);
    let place = resolver.namespace(parts, true).filter(|_| !wanted.is_catalog);
    let whole = if let [only] = &parts[..] { resolver.catalog(only) } else { None };
    let exact = match &place {
        // A session may have no usable default catalog, and still name another.
        Some((catalog, namespace)) => match catalog.find_namespace(namespace).await {
            Err(_) if whole.as_ref().is_some_and(|whole| whole.name != catalog.name) => None,
            found => found?,
        },
        None => None,
    };
    // That namespace always exists, so the word never comes to mean every table.
    let is_default = |namespace: &str| namespace.eq_ignore_ascii_case(DEFAULT_NAMESPACE);
    let (catalog, namespaces) = match (place, exact, whole) {
        (Some((catalog, _)), Some(exact), _) => (catalog, vec![exact]),
        (Some((catalog, namespace)), ..) if is_default(&namespace) => (catalog, Vec::new()),
        (_, _, Some(catalog)) => (catalog.clone(), catalog.catalog.namespaces().await?),
        (Some((catalog, namespace)), ..) => {
            let hint = names::suggestion(&namespace, catalog.catalog.namespaces().await?);
            bail!(NotFound, "there is no namespace or catalog {}{hint}", wanted.within)
        }
        _ => bail!(NotFound, "there is no Iceberg catalog {}", wanted.within),
    };
    let mut listed = Vec::new();
    for namespace in namespaces {
        for name in matching(catalog.catalog.tables(&namespace).await?, wanted.like.as_deref())? {
            listed.push(Listed { catalog: catalog.clone(), id: TableName::new(&namespace, name) });
        }
    }
    listed.sort_by_cached_key(|table| table.name().0);
    Ok(listed)
}

/// Takes Spark's patterns, with `*` and `|`, as well as SQL's.
pub(crate) fn matching(mut names: Vec<String>, like: Option<&str>) -> Result<Vec<String>> {
    let Some(like) = like else { return Ok(names) };
    let (all, mut is_match) = (StringArray::from(names.clone()), vec![false; names.len()]);
    for pattern in like.replace('*', "%").split('|') {
        let found = arrow::compute::kernels::comparison::ilike(&all, &StringArray::new_scalar(pattern))?;
        found.values().set_indices().for_each(|row| is_match[row] = true);
    }
    let mut is_match = is_match.into_iter();
    names.retain(|_| is_match.next().unwrap_or(false));
    Ok(names)
}
