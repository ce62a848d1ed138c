//! Adds and drops partition fields. Files keep the spec that they were written under.

use iceberg::TableUpdate;
use iceberg::spec::{self, FormatVersion, Transform, UnboundPartitionSpec};
use icefold_base::{Result, bail, error, names};
use serde_json::json;

use crate::TableVersion;

/// A partition field, as a statement names it.
#[derive(Debug, Clone)]
pub enum PartitionField {
    /// By its own name.
    Named(String),
    /// By its column's id and its transform.
    Of(i32, Transform),
}

/// The updates that drop one field, add one, or both. A new one has a column's id, a transform and a name.
pub fn change_partitioning(
    table: &TableVersion,
    dropped: Option<&PartitionField>,
    added: Option<(i32, Transform, &str)>,
) -> Result<Vec<TableUpdate>> {
    let (metadata, is_v1) = (table.metadata(), table.version() == FormatVersion::V1);
    table.spec(metadata.default_partition_spec_id())?.check_known()?;
    let mut fields = metadata.default_partition_spec().fields().to_vec();
    if let Some(dropped) = dropped {
        let mut live = fields.iter().enumerate().filter(|field| field.1.transform != Transform::Void);
        let known = Vec::from_iter(live.clone().map(|field| field.1.name.as_str())).join(", ");
        let found = match dropped {
            PartitionField::Named(name) => names::find(name, live, |field| &field.1.name)?,
            PartitionField::Of(id, transform) => live.find(|f| (f.1.source_id, f.1.transform) == (*id, *transform)),
        };
        let Some((place, _)) = found else {
            let known = if known.is_empty() { "none" } else { &known };
            bail!(NotFound, "table {} has no such partition field; it has {known}", table.name());
        };
        // Format v1 knows partition fields by their place.
        if is_v1 { fields[place].transform = Transform::Void } else { drop(fields.remove(place)) }
    }
    if let Some((source_id, transform, name)) = added {
        if let Some(same) = fields.iter().find(|field| (field.source_id, field.transform) == (source_id, transform)) {
            bail!(AlreadyExists, "table {} is partitioned so already, by {}", table.name(), same.name);
        }
        let column = metadata.current_schema().field_id_by_name(name);
        if column.is_some_and(|id| (id, transform) != (source_id, Transform::Identity)) {
            bail!(Invalid, "a partition field cannot be called {name}, as a column is; give it another name with AS");
        }
        match fields.iter_mut().find(|field| field.name == name) {
            Some(void) if void.transform == Transform::Void => void.name = format!("{name}_{}", void.field_id),
            Some(_) => bail!(AlreadyExists, "there is a partition field {name} already; give another name with AS"),
            None => {}
        }
        let mut earlier = metadata.partition_specs_iter().flat_map(|spec| spec.fields());
        let earlier = earlier.find(|field| !is_v1 && (field.source_id, field.transform) == (source_id, transform));
        let field_id = earlier.map_or(metadata.last_partition_id().max(999) + 1, |field| field.field_id);
        fields.push(spec::PartitionField { source_id, field_id, name: name.into(), transform });
    }
    with_default_spec(table, fields)
}

/// The updates that make new files partitioned by `fields`.
pub(super) fn with_default_spec(table: &TableVersion, fields: Vec<spec::PartitionField>) -> Result<Vec<TableUpdate>> {
    if let Some(same) = table.metadata().partition_specs_iter().find(|spec| spec.fields() == fields) {
        return Ok(vec![TableUpdate::SetDefaultSpec { spec_id: same.spec_id() }]);
    }
    // Made from JSON, since iceberg-rust's builder refuses specs that Java writes, such as day(ts) beside hour(ts).
    let spec_id = table.specs().map(|spec| spec.id + 1).max().unwrap_or(0);
    let spec = serde_json::from_value(json!({"spec-id": spec_id, "fields": fields}));
    let spec = spec.map_err(|cause| error!(Internal, "{cause}"))?;
    Ok(vec![TableUpdate::AddSpec { spec }, TableUpdate::SetDefaultSpec { spec_id: -1 }])
}

/// Gives the table a spec without fields, unless it has one. New files are not written by it.
///
/// It is the only spec whose equality deletes reach every partition.
pub fn add_unpartitioned_spec(table: &TableVersion) -> Vec<TableUpdate> {
    if table.specs().any(|spec| spec.is_unpartitioned()) {
        return Vec::new();
    }
    let id = table.specs().map(|spec| spec.id + 1).max().unwrap_or(0);
    vec![TableUpdate::AddSpec { spec: UnboundPartitionSpec::builder().with_spec_id(id).build() }]
}
