//! The name mapping that files without field ids are read by.

use iceberg::spec::{MappedField, NameMapping, NestedFieldRef};
use icefold_base::{Result, bail};
use icefold_data::read::file_schema::{self, FileField};
use icefold_table::schema::children;
use icefold_table::schema::shape::same_name;
use icefold_table::{TableVersion, name_mapping};
use parquet::schema::types::SchemaDescriptor;

/// The table's own mapping, with its columns' names and each other case that the files spell them in.
///
/// `in_order` are the columns of a Hive table, which Hive 1 called `_col0`, `_col1` and so on in ORC files.
pub(super) fn for_files<'a>(
    table: &TableVersion,
    in_order: &[String],
    schemas: impl Iterator<Item = &'a SchemaDescriptor>,
) -> Result<NameMapping> {
    let own = name_mapping::of(table)?.map(|mapping| mapping.fields().to_vec()).unwrap_or_default();
    let mut mapped = name_mapping::extend(own, table.fields());
    for schema in schemas {
        let stored = file_schema::by_name(schema, &NameMapping::new(Vec::new()))?;
        let is_numbered = |(place, file): (usize, &FileField)| file.name == format!("_col{place}");
        if stored.iter().enumerate().all(is_numbered) && !in_order.iter().any(|name| name.starts_with("_col")) {
            stored.iter().zip(in_order).try_for_each(|(file, name)| add_name(&mut mapped, table, name, &file.name))?;
        }
        mapped = with_spellings(&mapped, table.fields(), &stored);
    }
    Ok(NameMapping::new(mapped))
}

fn add_name(mapped: &mut [MappedField], table: &TableVersion, column: &str, name: &String) -> Result<()> {
    let id = table.fields().iter().find(|field| same_name(&field.name, column)).map(|field| field.id);
    match mapped.iter().find(|own| own.names().contains(name)) {
        Some(own) if own.field_id() == id => return Ok(()),
        Some(_) => bail!(Invalid, "the table reads {name} in files as another column than {column}; use INSERT"),
        None => {}
    }
    for own in mapped.iter_mut().filter(|own| id.is_some() && own.field_id() == id) {
        let inner = own.fields().iter().map(|inner| (**inner).clone()).collect();
        *own = MappedField::new(id, own.names().iter().chain([name]).cloned().collect(), inner);
    }
    Ok(())
}

fn with_spellings(mapped: &[MappedField], fields: &[NestedFieldRef], stored: &[FileField]) -> Vec<MappedField> {
    let extended = |own: &MappedField| {
        let Some(field) = fields.iter().find(|field| own.field_id() == Some(field.id)) else { return own.clone() };
        let is_taken = |name: &String| mapped.iter().any(|other| other.names().contains(name));
        let is_own = |file: &&FileField| {
            own.names().contains(&file.name) || (!is_taken(&file.name) && same_name(&file.name, &field.name))
        };
        let Some(file) = stored.iter().find(is_own) else { return own.clone() };
        let names = own.names().iter().chain((!is_taken(&file.name)).then_some(&file.name)).cloned().collect();
        let inner = Vec::from_iter(own.fields().iter().map(|inner| (**inner).clone()));
        MappedField::new(own.field_id(), names, with_spellings(&inner, &children(&field.field_type), &file.children))
    };
    mapped.iter().map(extended).collect()
}
