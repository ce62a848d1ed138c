//! Keeps the name mapping, by which files without field ids are read, in step with the columns.

use iceberg::spec::{MappedField, NameMapping, NestedFieldRef};
use icefold_base::{Result, error};

use crate::TableVersion;
use crate::schema::children;

/// The table property that holds it.
pub const PROPERTY: &str = "schema.name-mapping.default";

/// The table's mapping, if it has one.
pub fn of(table: &TableVersion) -> Result<Option<NameMapping>> {
    table.properties().parse(PROPERTY, "a name mapping", |text| text.parse().ok())
}

/// The table's mapping with the names of `fields` added, as a property, if it has one.
pub(crate) fn extended(table: &TableVersion, fields: &[NestedFieldRef]) -> Result<Option<(String, String)>> {
    let Some(mapping) = of(table)? else { return Ok(None) };
    Ok(Some((PROPERTY.into(), to_json(&NameMapping::new(extend(mapping.fields().to_vec(), fields)))?)))
}

/// A mapping as the property holds it.
pub fn to_json(mapping: &NameMapping) -> Result<String> {
    serde_json::to_string(mapping).map_err(|cause| error!(Internal, "{cause}"))
}

/// A name stays with the field that had it first. Otherwise old files would fill a new column with a dropped one's values.
pub fn extend(mut mapped: Vec<MappedField>, fields: &[NestedFieldRef]) -> Vec<MappedField> {
    for field in fields {
        let is_taken = mapped.iter().any(|other| other.names().contains(&field.name));
        let place = mapped.iter().position(|other| other.field_id() == Some(field.id));
        let (mut names, inner) = place.map_or_else(Default::default, |place| {
            (mapped[place].names().to_vec(), mapped[place].fields().iter().map(|inner| (**inner).clone()).collect())
        });
        names.extend((!is_taken).then(|| field.name.clone()));
        let entry = MappedField::new(Some(field.id), names, extend(inner, &children(&field.field_type)));
        match place {
            Some(place) => mapped[place] = entry,
            None if !is_taken => mapped.push(entry),
            None => {}
        }
    }
    mapped
}
