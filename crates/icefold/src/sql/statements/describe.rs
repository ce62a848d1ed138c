//! `DESCRIBE`, `SHOW CREATE TABLE` and `SHOW TBLPROPERTIES`, with Spark's columns.

use std::collections::BTreeMap;

use iceberg::spec::Transform;
use icefold_base::bail;
use icefold_base::config::is_secret;
use icefold_sql::ast::Name;
use icefold_sql::{quote_name, quote_text};
use icefold_table::Table;
use icefold_table::layout::{CLUSTER_AUTO, CLUSTER_KEYS, Layout};
use icefold_table::schema::{UTC, iceberg_fields};
use icefold_table::workload::WORKLOAD;

use super::{Handled, Scope, texts};
use crate::expressions::types::{column_sql, field_sql, transform_sql, type_sql};
use crate::session::error::Result;
use crate::tables::catalog::Resolved;

async fn find(scope: &Scope<'_>, name: &Name) -> Result<Option<Table>> {
    match scope.resolver().table(name).await? {
        Resolved::Iceberg(_, table) => Ok(Some(table)),
        Resolved::Missing(..) if scope.resolver().part(name).await?.is_some() => Ok(None),
        Resolved::Missing(catalog, wanted) => Err(catalog.missing(&wanted).await?.into()),
        Resolved::Other(_) => Ok(None),
    }
}

pub(super) async fn columns(scope: &Scope<'_>, name: &Name) -> Handled {
    let fields = match (find(scope, name).await?, scope.resolver().part(name).await?) {
        (Some(table), _) => table.fields().to_vec(),
        (_, Some((_, table, part))) => iceberg_fields(part.provider(table, UTC.into())?.schema().fields(), &mut 0)?,
        _ => return Ok(None),
    };
    scope.rows(vec![
        ("col_name", texts(fields.iter().map(|field| field.name.clone()))),
        ("data_type", texts(fields.iter().map(|field| type_sql(&field.field_type)))),
        ("comment", texts(fields.iter().map(|field| field.doc.clone()))),
    ])
}

/// As `PARTITIONED BY` lists them.
pub(super) fn partition_terms(table: &Table) -> Result<Vec<String>> {
    let mut terms = Vec::new();
    for field in
        table.metadata().default_partition_spec().fields().iter().filter(|field| field.transform != Transform::Void)
    {
        let Some(column) = table.column_ever(field.source_id) else {
            bail!(Corrupt, "partition field {} has no column", field.name)
        };
        terms.push(transform_sql(field.transform, &column_sql(&column)));
    }
    Ok(terms)
}

pub(super) async fn show_create(scope: &Scope<'_>, name: &Name) -> Handled {
    let Some(table) = find(scope, name).await? else { return Ok(None) };
    let (metadata, name) = (table.metadata(), table.name());
    let columns: Vec<String> = table.fields().iter().map(|field| field_sql(field, " ")).collect();
    let mut lines = vec![format!(
        "CREATE TABLE {}.{} (\n  {})\nUSING iceberg",
        quote_name(&name.namespace),
        quote_name(&name.name),
        columns.join(",\n  ")
    )];
    let terms = partition_terms(&table)?;
    lines.extend((!terms.is_empty()).then(|| format!("PARTITIONED BY ({})", terms.join(", "))));
    if Layout::is_auto(&table).unwrap_or(false) {
        lines.push("CLUSTER BY AUTO".into());
    } else if let Ok(Layout::Curve(_, keys)) = Layout::of_table(&table) {
        lines.push(format!("CLUSTER BY ({})", Vec::from_iter(keys.iter().map(column_sql)).join(", ")));
    }
    lines.push(format!("LOCATION {}", quote_text(metadata.location())));

    let mut properties = BTreeMap::from_iter(metadata.properties().clone());
    // These go by field ids, which a new table gives out afresh.
    properties.retain(|key, _| ![CLUSTER_KEYS, CLUSTER_AUTO, WORKLOAD].contains(&key.as_str()));
    properties.insert("format-version".into(), (table.version() as u8).to_string());
    let pairs = properties.iter().map(|(key, value)| {
        format!("{} = {}", quote_text(key), quote_text(if is_secret(key) { "(hidden)" } else { value }))
    });
    lines.push(format!("TBLPROPERTIES (\n  {})", pairs.collect::<Vec<_>>().join(",\n  ")));
    scope.rows(vec![("createtab_stmt", texts([lines.join("\n")]))])
}

pub(super) async fn properties(scope: &Scope<'_>, name: &Name, wanted: Option<String>) -> Handled {
    let table = scope.resolver().iceberg_table(name).await?;
    let mut properties = BTreeMap::from_iter(table.metadata().properties().clone());
    let current = table.metadata().current_snapshot_id().map_or("none".into(), |id| id.to_string());
    properties.extend([
        ("current-snapshot-id".into(), current),
        ("format-version".into(), (table.version() as u8).to_string()),
    ]);
    properties.retain(|key, _| wanted.as_ref().is_none_or(|wanted| wanted == key));
    let values = properties.iter().map(|(key, value)| if is_secret(key) { "(hidden)".into() } else { value.clone() });
    scope.rows(vec![("key", texts(properties.keys().cloned())), ("value", texts::<String>(values))])
}
