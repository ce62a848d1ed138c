//! What the Hive Metastore and Glue both keep of a table, beside the place of its metadata.

use std::collections::BTreeMap;

use iceberg::spec::{PrimitiveType, Type};
use icefold_base::{Result, error};
use icefold_table::{TableName, TableVersion};

pub(crate) type Parameters = BTreeMap<String, String>;

pub(crate) const METADATA_LOCATION: &str = "metadata_location";
pub(crate) const TABLE_TYPE: &str = "table_type";
pub(crate) const EXTERNAL_TABLE: &str = "EXTERNAL_TABLE";
/// The longest value that Java gives a Metastore.
pub(crate) const MAX_VALUE_BYTES: usize = 32_672;

pub(crate) fn is_iceberg(parameters: &Parameters) -> bool {
    parameters.get(TABLE_TYPE).is_some_and(|kind| kind.eq_ignore_ascii_case("iceberg"))
}

/// The metadata file of `table`, or an error if it is of another kind.
pub(crate) fn metadata_location(table: &TableName, parameters: &Parameters) -> Result<String> {
    let location = parameters.get(METADATA_LOCATION).filter(|_| is_iceberg(parameters));
    location.cloned().ok_or_else(|| {
        error!(Unsupported, "{table} is not an Iceberg table, and can only be imported, with migrate or snapshot")
    })
}

/// Makes `parameters`, which are those of `base` if there is one, say what `next` does. Those of others stay.
pub(crate) fn bring_in_step(
    parameters: &mut Parameters,
    base: Option<&TableVersion>,
    next: &TableVersion,
    location: &str,
) {
    parameters.retain(|key, _| base.is_none_or(|base| !base.metadata().properties().contains_key(key)));
    let properties = next.metadata().properties().iter();
    let fitting = properties.filter(|(key, value)| key.len() <= 255 && value.len() <= MAX_VALUE_BYTES);
    parameters.extend(fitting.map(|(key, value)| (key.clone(), value.clone())));
    parameters.extend([(TABLE_TYPE.into(), "ICEBERG".into()), (METADATA_LOCATION.into(), location.into())]);
    let previous = base.and_then(TableVersion::metadata_location);
    parameters.extend(previous.map(|previous| ("previous_metadata_location".into(), previous.into())));
}

/// As Hive spells it. It is only for show, since engines go by the metadata file.
pub(crate) fn hive_type(kind: &Type) -> String {
    use PrimitiveType::*;
    let name = match kind {
        Type::Primitive(Boolean) => "boolean",
        Type::Primitive(Int) => "int",
        Type::Primitive(Long) => "bigint",
        Type::Primitive(Float) => "float",
        Type::Primitive(Double) => "double",
        Type::Primitive(Date) => "date",
        Type::Primitive(Timestamp | Timestamptz | TimestampNs | TimestamptzNs) => "timestamp",
        Type::Primitive(String | Time | Uuid) | Type::Variant(_) => "string",
        Type::Primitive(Binary | Fixed(_)) => "binary",
        Type::Primitive(Decimal { precision, scale }) => return format!("decimal({precision},{scale})"),
        Type::List(list) => return format!("array<{}>", hive_type(&list.element_field.field_type)),
        Type::Map(map) => {
            return format!("map<{},{}>", hive_type(&map.key_field.field_type), hive_type(&map.value_field.field_type));
        }
        Type::Struct(inner) => {
            let fields = inner.fields().iter().map(|field| format!("{}:{}", field.name, hive_type(&field.field_type)));
            return format!("struct<{}>", Vec::from_iter(fields).join(","));
        }
    };
    name.into()
}
