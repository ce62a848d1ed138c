//! `DROP TABLE`, which leaves the files unless it says `PURGE`.

use icefold_base::{ErrorKind, bail};
use icefold_sql::ast::Name;
use icefold_table::TableName;

use super::{Handled, Scope};
use crate::session::Extension;
use crate::tables::catalog::Resolved;

pub(super) async fn run(scope: &Scope<'_>, name: &Name, if_exists: bool, purge: bool) -> Handled {
    let resolved = match scope.resolver().table(name).await {
        // A table whose metadata cannot be read can still be forgotten.
        Err(failure)
            if !purge
                && matches!(failure.kind(), Some(ErrorKind::Storage | ErrorKind::Corrupt | ErrorKind::Unsupported)) =>
        {
            let Some((last, namespace)) = name.0.split_last() else { return Err(failure) };
            let Some((catalog, namespace)) = scope.resolver().namespace(namespace, true) else { return Err(failure) };
            return if catalog.catalog.drop_table(&TableName::new(namespace, last)).await? {
                scope.done()
            } else {
                Err(failure)
            };
        }
        resolved => resolved?,
    };
    let table = match resolved {
        Resolved::Iceberg(_, table) => table,
        Resolved::Missing(..) if if_exists => return scope.done(),
        Resolved::Missing(catalog, wanted) => return Err(catalog.missing(&wanted).await?.into()),
        Resolved::Other(_) => return Ok(None),
    };
    if purge && !table.properties().flag("gc.enabled", true)? {
        bail!(
            Invalid,
            "table {} has gc.enabled set to false, so its files may belong to others; drop it without PURGE",
            table.name()
        );
    }
    if purge {
        icefold_commit::cleanup::purge(&table)
            .await?
            .iter()
            .for_each(|note| Extension::in_config(scope.state.config()).notice(note));
    } else {
        table.catalog().drop_table(table.name()).await?;
    }
    scope.done()
}
