//! The Arrow types of an ORC file's columns, with Iceberg's field ids.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use icefold_base::{Result, bail};
use orc_rust::proto::Type;
use orc_rust::proto::r#type::Kind;

use super::tail::damaged;
use crate::read::file_schema::with_id;

/// What every file of a transactional table has, with the table's own columns in the last.
const OF_TRANSACTIONS: [&str; 6] = ["operation", "originaltransaction", "bucket", "rowid", "currenttransaction", "row"];

/// The columns. `types` must be a tree.
pub(super) fn fields(types: &[Type]) -> Result<Fields> {
    if types[0].field_names.iter().map(|name| name.to_lowercase()).eq(OF_TRANSACTIONS) {
        bail!(Unsupported, "it is of a transactional Hive table, whose files may have rows that were deleted");
    }
    match field(types, 0, "")?.data_type() {
        DataType::Struct(fields) => Ok(fields.clone()),
        _ => bail!(Unsupported, "its rows are no structs"),
    }
}

fn field(types: &[Type], column: u32, name: &str) -> Result<Field> {
    let own = &types[column as usize];
    let attribute = |key: &str| own.attributes.iter().find(|pair| pair.key() == key).map(|pair| pair.value());
    let unit =
        if attribute("iceberg.timestamp-unit") == Some("NANOS") { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
    // Spark stores these as plain numbers, which is what every other reader would take them for.
    let is_sparks_own = |kind: &&str| kind.starts_with("time") || kind.starts_with("interval");
    if let Some(kind) = attribute("spark.sql.catalyst.type").filter(is_sparks_own)
        && matches!(own.kind(), Kind::Int | Kind::Long)
    {
        bail!(Unsupported, "it stores column {name} in Spark's own way as a {kind}; write it again as Parquet");
    }
    let kind = match (Kind::try_from(own.kind.unwrap_or_default()), &own.subtypes[..]) {
        (Ok(Kind::Boolean), []) => DataType::Boolean,
        (Ok(Kind::Byte), []) => DataType::Int8,
        (Ok(Kind::Short), []) => DataType::Int16,
        (Ok(Kind::Int), []) => DataType::Int32,
        (Ok(Kind::Long), []) => DataType::Int64,
        (Ok(Kind::Float), []) => DataType::Float32,
        (Ok(Kind::Double), []) => DataType::Float64,
        (Ok(Kind::String | Kind::Varchar | Kind::Char), []) => DataType::Utf8,
        (Ok(Kind::Binary), []) => DataType::Binary,
        (Ok(Kind::Date), []) => DataType::Date32,
        (Ok(Kind::Timestamp), []) => DataType::Timestamp(unit, None),
        (Ok(Kind::TimestampInstant), []) => DataType::Timestamp(unit, Some("UTC".into())),
        (Ok(Kind::Decimal), []) if (1..=38).contains(&own.precision()) && own.scale() <= own.precision() => {
            DataType::Decimal128(own.precision() as u8, own.scale() as i8)
        }
        (Ok(Kind::List), &[item]) => DataType::List(field(types, item, "element")?.into()),
        (Ok(Kind::Map), &[key, value]) => {
            let entry = vec![field(types, key, "key")?.with_nullable(false), field(types, value, "value")?];
            DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
        }
        (Ok(Kind::Struct), inner) if inner.len() == own.field_names.len() && (column == 0 || !inner.is_empty()) => {
            let fields = inner.iter().zip(&own.field_names).map(|(&child, name)| field(types, child, name));
            DataType::Struct(fields.collect::<Result<_>>()?)
        }
        (Ok(kind @ (Kind::Union | Kind::Decimal | Kind::Struct)), _) => {
            bail!(
                Unsupported,
                "its column {name} is a {} that Iceberg has no type for",
                kind.as_str_name().to_lowercase()
            )
        }
        (Err(_), _) => bail!(Unsupported, "its column {name} has a type that is not supported"),
        _ => return Err(damaged(format_args!("the type of column {name} has the wrong parts"))),
    };
    Ok(with_id(Field::new(name, kind, true), attribute("iceberg.id").and_then(|id| id.parse().ok())))
}

/// Whether `kind`, or any type within it, passes `test`.
pub(super) fn has(kind: &DataType, test: &dyn Fn(&DataType) -> bool) -> bool {
    match kind {
        DataType::Struct(fields) => fields.iter().any(|field| has(field.data_type(), test)),
        DataType::List(item) | DataType::Map(item, _) => has(item.data_type(), test),
        other => test(other),
    }
}
