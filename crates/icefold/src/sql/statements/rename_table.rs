//! `ALTER TABLE ... RENAME TO`, which changes only the catalog's entry.

use icefold_base::bail;
use icefold_sql::ast::Name;
use icefold_table::TableName;

use super::{Handled, Scope};

pub(super) async fn run(scope: &Scope<'_>, name: &Name, to: &Name) -> Handled {
    let resolver = scope.resolver();
    let (catalog, table) = resolver.iceberg_table_and_catalog(name).await?;
    let Some((last, parts)) = to.0.split_last() else { bail!(Invalid, "a table needs a name") };
    // As in Spark, the new name is looked up from where the table is, and not from where the session is.
    let namespace = match (parts, parts.first().and_then(|first| resolver.catalog(first))) {
        ([], _) => table.name().namespace.clone(),
        ([_, rest @ ..], Some(named)) if !rest.is_empty() && named.name == catalog.name => rest.join("."),
        ([_, _, ..], Some(named)) => {
            bail!(
                Unsupported,
                "a table cannot move from catalog {} to {}; use register_table",
                catalog.name,
                named.name
            )
        }
        _ => parts.join("."),
    };
    let wanted = TableName::new(catalog.namespace_for_new_table(&namespace).await?, last);
    let is_local = catalog.local_tables(&wanted.namespace).iter().any(|local| local.name.eq_ignore_ascii_case(last));
    // Its own name in another case is free.
    let is_taken =
        catalog.find_table(&wanted).await?.is_some_and(|other| other.name() != table.name() || *other.name() == wanted);
    if is_local || is_taken || !catalog.catalog.rename_table(table.name(), &wanted).await? {
        bail!(AlreadyExists, "table {wanted} already exists");
    }
    scope.done()
}
