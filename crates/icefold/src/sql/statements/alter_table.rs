//! `ALTER TABLE`. Each change is worked out from the table's latest version, on every attempt.

use std::collections::HashMap;

use iceberg::TableUpdate;
use iceberg::spec::{FormatVersion, NullOrder, SortDirection, SortField, SortOrder, Transform};
use icefold_base::settings::{self, Work};
use icefold_base::{Result, bail};
use icefold_sql::ast::{
    ClusterBy, ColumnEdit, ColumnPlace, Name, Options, PartitionTerm, SetRef, SortColumn, TableChange,
};
use icefold_table::Table;
use icefold_table::evolve::{self, ColumnChange, PartitionField, Position, RefChange, WhenPresent};
use icefold_table::layout::{CLUSTER_AUTO, CLUSTER_KEYS};
use icefold_table::properties::Properties;

use super::{Handled, Scope};
use crate::expressions::keys::key_columns;
use crate::expressions::types;
use crate::session::Extension;
use crate::tables::exec::check_writable;

pub(super) async fn run(scope: &Scope<'_>, name: &Name, change: TableChange) -> Handled {
    let table = scope.resolver().iceberg_table(name).await?;
    let checked = move |table: &Table| {
        let updates = updates(table, &change)?;
        // A table that is past writing already must stay open to the change that mends it.
        if check_writable(table).is_ok() {
            check_writable(&table.preview(&updates)?)?;
        }
        Ok(updates)
    };
    let commit = |_| async move { Ok(icefold_commit::update(&table, checked).await?) };
    Extension::in_config(scope.state.config()).run_to_the_end(commit).await?;
    scope.done()
}

fn set(key: &str, value: String) -> TableUpdate {
    TableUpdate::SetProperties { updates: [(key.into(), value)].into() }
}

fn updates(table: &Table, change: &TableChange) -> Result<Vec<TableUpdate>> {
    Ok(match change {
        TableChange::ClusterBy(how) => cluster_by(table, how.as_ref())?,
        TableChange::UnsetProperties(keys) => vec![TableUpdate::RemoveProperties { removals: keys.clone() }],
        TableChange::SetProperties(pairs) => properties(table, pairs)?,
        TableChange::Columns(edits) => columns(table, edits)?,
        TableChange::Partitioning { drop, add } => partitioning(table, drop.as_ref(), add.as_ref())?,
        TableChange::WriteOrder { order, distribution } => {
            let mut updates = write_order(table, order)?;
            updates.extend(distribution.map(|mode| set("write.distribution-mode", mode.into())));
            updates
        }
        TableChange::SetRef(statement) => evolve::set_ref(table, &ref_change(statement)?)?,
        TableChange::DropRef { is_branch, if_exists, name } => evolve::drop_ref(table, name, *is_branch, *if_exists)?,
    })
}

pub(super) fn properties(table: &Table, pairs: &Options) -> Result<Vec<TableUpdate>> {
    let (mut given, mut updates) = (HashMap::from_iter(pairs.iter().cloned()), Vec::new());
    settings::check(settings::Scope::Table, Work::Set, &given)?;
    given.keys().try_for_each(|key| settings::check_table_spelling(key))?;
    if given.contains_key("format-version") {
        let versions = [("1", FormatVersion::V1), ("2", FormatVersion::V2), ("3", FormatVersion::V3)];
        let format_version = Properties(&given).choice("format-version", &versions)?;
        if format_version < table.version() {
            bail!(
                Invalid,
                "table {} has format {}, and cannot go back to {format_version}",
                table.name(),
                table.version()
            );
        }
        given.remove("format-version");
        updates
            .extend((format_version > table.version()).then_some(TableUpdate::UpgradeFormatVersion { format_version }));
    }
    updates.extend((!given.is_empty()).then_some(TableUpdate::SetProperties { updates: given }));
    Ok(updates)
}

fn columns(table: &Table, edits: &[(Name, ColumnEdit)]) -> Result<Vec<TableUpdate>> {
    let (mut last_id, mut changes) = (table.metadata().last_column_id(), Vec::new());
    let position = |place: &ColumnPlace| match place {
        ColumnPlace::First => Position::First,
        ColumnPlace::After(other) => Position::After(other.clone()),
    };
    for (name, edit) in edits {
        let change = match edit {
            ColumnEdit::Add(definition, place) => {
                let field = types::column(definition, &mut last_id)?;
                types::check_distinct(std::slice::from_ref(&field))?;
                ColumnChange::Add(field, place.as_ref().map(position))
            }
            ColumnEdit::Drop { if_exists } => ColumnChange::Drop(*if_exists),
            ColumnEdit::Rename(name) => ColumnChange::Rename(name.clone()),
            ColumnEdit::Type(kind) => ColumnChange::Widen(*types::field("", kind, false, &mut 0)?.field_type),
            ColumnEdit::Comment(text) => ColumnChange::Comment(text.clone()),
            ColumnEdit::Move(place) => ColumnChange::Move(position(place)),
            ColumnEdit::Required(required) => ColumnChange::Require(*required),
            ColumnEdit::Identifier(is_one) => ColumnChange::Identify(*is_one),
        };
        changes.push((name.0.clone(), change));
    }
    evolve::change_columns(table, &changes)
}

fn partitioning(
    table: &Table,
    dropped: Option<&PartitionTerm>,
    added: Option<&(PartitionTerm, Option<String>)>,
) -> Result<Vec<TableUpdate>> {
    let named = |term: &PartitionTerm| {
        let (name, fields) = (term.column.0.join("."), table.metadata().default_partition_spec().fields());
        let is_a_fields = fields.iter().any(|field| field.name.eq_ignore_ascii_case(&name));
        match types::partition_field(term, table.fields()) {
            Ok(field) if term.transform.is_some() || !is_a_fields => {
                Ok(PartitionField::Of(field.source_id, field.transform))
            }
            Err(error) if term.transform.is_some() => Err(error),
            _ => Ok(PartitionField::Named(name)),
        }
    };
    let dropped = dropped.map(named).transpose()?;
    let Some((term, name)) = added else { return evolve::change_partitioning(table, dropped.as_ref(), None) };
    let field = types::partition_field(term, table.fields())?;
    // Unlike in CREATE TABLE, Spark puts the number in the name here.
    let name = name.clone().unwrap_or_else(|| match field.transform {
        Transform::Bucket(number) | Transform::Truncate(number) => format!("{}_{number}", field.name),
        _ => field.name.clone(),
    });
    evolve::change_partitioning(table, dropped.as_ref(), Some((field.source_id, field.transform, &name)))
}

fn write_order(table: &Table, order: &[SortColumn]) -> Result<Vec<TableUpdate>> {
    let field = |column: &SortColumn| {
        let term = types::term(&column.term, table.fields(), "sort")?;
        Ok(SortField {
            source_id: term.column.id,
            transform: term.transform,
            direction: if column.descending { SortDirection::Descending } else { SortDirection::Ascending },
            null_order: if column.nulls_first { NullOrder::First } else { NullOrder::Last },
        })
    };
    let fields = order.iter().map(field).collect::<Result<Vec<_>>>()?;
    let sort_order = SortOrder { order_id: (!fields.is_empty()).into(), fields };
    Ok(vec![TableUpdate::AddSortOrder { sort_order }, TableUpdate::SetDefaultSortOrder { sort_order_id: -1 }])
}

fn ref_change(statement: &SetRef) -> Result<RefChange> {
    if [statement.max_ref_age_ms, statement.max_snapshot_age_ms].contains(&Some(0)) {
        bail!(Invalid, "a time of retention must be above zero");
    }
    Ok(RefChange {
        name: statement.name.clone(),
        is_branch: statement.is_branch,
        snapshot_id: statement.snapshot_id,
        max_ref_age_ms: statement.max_ref_age_ms,
        min_snapshots_to_keep: statement.min_snapshots.map(|count| count.try_into().unwrap_or(i32::MAX)),
        max_snapshot_age_ms: statement.max_snapshot_age_ms,
        may_create: statement.creates,
        when_present: match (statement.replaces, statement.if_not_exists) {
            (true, _) => WhenPresent::Replace,
            (_, true) => WhenPresent::Keep,
            _ => WhenPresent::Fail,
        },
    })
}

/// The properties that say how a table is clustered, if at all.
pub(super) fn cluster_by(table: &Table, how: Option<&ClusterBy>) -> Result<Vec<TableUpdate>> {
    let remove =
        |keys: &[&str]| TableUpdate::RemoveProperties { removals: keys.iter().map(|&key| key.into()).collect() };
    Ok(match how {
        None => vec![remove(&[CLUSTER_KEYS, CLUSTER_AUTO])],
        Some(ClusterBy::Auto) => vec![remove(&[CLUSTER_KEYS]), set(CLUSTER_AUTO, "true".into())],
        Some(ClusterBy::Keys(keys)) => {
            let ids = Vec::from_iter(key_columns(table.fields(), keys)?.iter().map(|column| column.id.to_string()));
            vec![remove(&[CLUSTER_AUTO]), set(CLUSTER_KEYS, ids.join(","))]
        }
    })
}
