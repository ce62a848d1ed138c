//! One type for the partitions of all of a table's specs, as metadata tables and partition statistics show them.

use std::collections::BTreeMap;

use iceberg::spec::Transform;

use crate::partition::{Partition, SpecField};
use crate::{TableVersion, Value};

impl TableVersion {
    /// The partition fields of every spec whose column is still there, by id.
    pub fn unified_partition_fields(&self) -> Vec<SpecField> {
        let schema = self.metadata().current_schema();
        let mut fields: BTreeMap<i32, SpecField> = BTreeMap::new();
        for field in self.specs().flat_map(|spec| &spec.fields).filter(|f| schema.field_by_id(f.source_id).is_some()) {
            match fields.get_mut(&field.id) {
                Some(earlier) if field.transform == Transform::Void => earlier.name = field.name.clone(),
                _ => drop(fields.insert(field.id, field.clone())),
            }
        }
        fields.into_values().collect()
    }

    /// A partition's value for each of the `unified` fields.
    pub fn unified_partition(&self, unified: &[SpecField], partition: &Partition) -> Vec<Option<Value>> {
        let own = self.spec(partition.spec_id).map_or(&[][..], |spec| &spec.fields);
        let value = |field: &SpecField| partition.values.get(own.iter().position(|own| own.id == field.id)?)?.clone();
        unified.iter().map(value).collect()
    }
}
