//! Gives a table a wholly new definition, and keeps its history.

use std::sync::Arc;

use iceberg::TableUpdate;
use iceberg::spec::{
    FormatVersion, ListType, MAIN_BRANCH, MapType, NestedFieldRef, PartitionField, Schema, SchemaRef, SortOrder,
    StructType, Transform, Type, UnboundPartitionField,
};
use icefold_base::{Result, bail};

use super::columns::can_widen;
use super::partitioning::with_default_spec;
use crate::schema::children;
use crate::{TableVersion, name_mapping};

/// `fields` with the ids that they get in `table`. One of the same name, and the same or a wider type, keeps its id,
/// so that other branches can still be read. Any other gets a new one, so that it never takes old values for its own.
pub fn with_ids_in(table: &TableVersion, fields: &[NestedFieldRef]) -> Vec<NestedFieldRef> {
    numbered(fields, table.fields(), &mut table.metadata().last_column_id())
}

fn numbered(fields: &[NestedFieldRef], earlier: &[NestedFieldRef], last_id: &mut i32) -> Vec<NestedFieldRef> {
    let number = |field: &NestedFieldRef| {
        let is_alike = |old: &&NestedFieldRef| {
            let is_nested_alike = field.field_type.is_nested()
                && std::mem::discriminant(&*field.field_type) == std::mem::discriminant(&*old.field_type);
            old.name == field.name && (is_nested_alike || can_widen(&old.field_type, &field.field_type))
        };
        let (old, mut own) = (earlier.iter().find(is_alike), (**field).clone());
        *last_id += i32::from(old.is_none());
        own.id = old.map_or(*last_id, |old| old.id);
        let below = old.map(|old| children(&old.field_type)).unwrap_or_default();
        let inner = numbered(&children(&field.field_type), &below, last_id);
        *own.field_type = match (&*field.field_type, &inner[..]) {
            (Type::Struct(_), _) => Type::Struct(StructType::new(inner)),
            (Type::List(_), [element]) => Type::List(ListType::new(element.clone())),
            (Type::Map(_), [key, value]) => Type::Map(MapType::new(key.clone(), value.clone())),
            (other, _) => other.clone(),
        };
        Arc::new(own)
    };
    fields.iter().map(number).collect()
}

/// A column of `old` whose name stands for another column in `new`. Rows written for `old` would be null there.
pub fn displaced_column<'a>(old: &'a Schema, new: &Schema) -> Option<&'a str> {
    let is_displaced = |(id, name): &(&i32, &String)| {
        new.field_by_id(**id).is_none() && new.field_id_by_name(name).is_some_and(|now| old.field_by_id(now).is_none())
    };
    old.field_id_to_name_map().iter().filter(is_displaced).min().map(|found| found.1.as_str())
}

/// The updates that give `table` these columns, numbered by [`with_ids_in`], this partitioning and no write order.
pub fn redefine(
    table: &TableVersion,
    fields: &[NestedFieldRef],
    partitioning: &[UnboundPartitionField],
) -> Result<Vec<TableUpdate>> {
    let schema = Schema::builder().with_fields(fields.to_vec()).build()?;
    let mut branches = table.refs().iter().filter(|(name, own)| own.is_branch() && *name != MAIN_BRANCH);
    if let (Some((branch, _)), Some(column)) = (branches.next(), displaced_column(table.schema(), &schema)) {
        bail!(
            Unsupported,
            "the branch {branch} of table {} shares its columns, and would lose the values of {column} with the new \
             type; keep the type, call the column otherwise, or drop the branch first",
            table.name()
        );
    }
    // Java checks every spec, the old ones too, whenever it loads a table.
    for field in table.specs().flat_map(|spec| &spec.fields) {
        if schema.field_id_by_name(&field.name).is_some_and(|id| id != field.source_id) {
            bail!(
                Unsupported,
                "table {} is or was partitioned by {}, and other engines could not load it with a column of that name \
                 and another type; call the column otherwise, or drop the table first",
                table.name(),
                field.name
            );
        }
    }
    let mut ordered_by = table.metadata().sort_orders_iter().flat_map(|order| &order.fields);
    let is_lost = |id: i32| schema.field_by_id(id).is_none() && table.schema().field_by_id(id).is_some();
    if let Some(lost) = ordered_by.find(|field| is_lost(field.source_id)) {
        bail!(
            Unsupported,
            "table {} is or was ordered by {}, and Spark could not write to it without that column; keep the column \
             and its type, or drop the table first",
            table.name(),
            table.schema().name_by_field_id(lost.source_id).unwrap_or_default()
        );
    }
    let names_a_lost_column = |key: &&String| {
        let column = key.split_once(".column.").filter(|_| key.starts_with("write."));
        column.is_some_and(|(_, name)| schema.field_id_by_name(name).is_none())
    };
    let removals = table.metadata().properties().keys().filter(names_a_lost_column).cloned().collect();
    let spec = with_default_spec(table, partition_fields(table, &schema, partitioning)?)?;
    // To Java, "the one just added" is none if the table had its like already.
    let is_same = |old: &&SchemaRef| old.as_struct() == schema.as_struct() && old.identifier_field_ids().len() == 0;
    let mut updates = match table.schemas_newest_first().find(is_same) {
        Some(same) => vec![TableUpdate::SetCurrentSchema { schema_id: same.schema_id() }],
        None => vec![TableUpdate::AddSchema { schema }, TableUpdate::SetCurrentSchema { schema_id: -1 }],
    };
    updates.extend(spec);
    updates.extend([
        TableUpdate::AddSortOrder { sort_order: SortOrder::unsorted_order() },
        TableUpdate::SetDefaultSortOrder { sort_order_id: SortOrder::unsorted_order().order_id },
        TableUpdate::RemoveProperties { removals },
        TableUpdate::SetProperties { updates: name_mapping::extended(table, fields)?.into_iter().collect() },
    ]);
    Ok(updates)
}

fn partition_fields(
    table: &TableVersion,
    schema: &Schema,
    wanted: &[UnboundPartitionField],
) -> Result<Vec<PartitionField>> {
    let (metadata, is_v1) = (table.metadata(), table.version() == FormatVersion::V1);
    let (mut fields, mut last_id) = (Vec::new(), metadata.last_partition_id().max(999));
    let is_same = |old: &PartitionField, new: &UnboundPartitionField| {
        (old.source_id, old.transform) == (new.source_id, new.transform)
    };
    // Format v1 knows partition fields by their place, so the old ones stay, as void if they are not wanted.
    for old in metadata.default_partition_spec().fields().iter().filter(|_| is_v1) {
        if schema.field_by_id(old.source_id).is_none() {
            bail!(
                Unsupported,
                "table {} has format 1, where the column of the partition field {} must stay; set format-version to 2 first",
                table.name(),
                old.name
            );
        }
        let mut kept = old.clone();
        if !wanted.iter().any(|new| is_same(old, new)) {
            kept.transform = Transform::Void;
            if wanted.iter().any(|new| new.name == old.name) {
                kept.name = format!("{}_{}", old.name, old.field_id);
            }
        }
        fields.push(kept);
    }
    for new in wanted {
        if fields.iter().any(|kept| is_same(kept, new)) {
            continue;
        }
        let mut earlier = metadata.partition_specs_iter().flat_map(|spec| spec.fields());
        let earlier = earlier.find(|old| !is_v1 && is_same(old, new));
        last_id += i32::from(earlier.is_none());
        let field_id = earlier.map_or(last_id, |old| old.field_id);
        // Fields of all specs are shown side by side, and so need names of their own.
        let is_taken = |old: &crate::partition::SpecField| old.name == new.name && old.id != field_id;
        let is_taken = !is_v1 && table.specs().flat_map(|spec| &spec.fields).any(is_taken);
        let name = if is_taken { format!("{}_{field_id}", new.name) } else { new.name.clone() };
        fields.push(PartitionField { source_id: new.source_id, field_id, name, transform: new.transform });
    }
    Ok(fields)
}
