//! The partition columns and values that Hive keeps in a file's path.

use arrow::array::StringArray;
use arrow::compute::{CastOptions, cast_with_options};
use chrono::NaiveDate;
use iceberg::spec::{PrimitiveType, Transform};
use icefold_base::{Result, bail, error};
use icefold_table::partition::{Partition, Spec, SpecField};
use icefold_table::schema::shape::same_name;
use icefold_table::schema::{UTC, primitive_to_arrow};
use icefold_table::{TableVersion, Value};

pub(super) const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// Hive writes `%` and two hex digits for what a path cannot hold. Other writers do so for every byte beyond ASCII.
fn unescape(text: &str) -> Result<String> {
    let unescaped = percent_encoding::percent_decode_str(text).decode_utf8();
    Ok(unescaped.map_err(|_| error!(Invalid, "the folder name {text} is not valid UTF-8 once unescaped"))?.into())
}

/// The `key=value` folders of a path below a table's folder.
pub(super) fn partition_of(path: &str) -> Result<Vec<(String, Option<String>)>> {
    let mut pairs: Vec<(String, Option<String>)> = Vec::new();
    for folder in path.rsplit_once('/').into_iter().flat_map(|(folders, _)| folders.split('/')) {
        let numbered =
            |prefix| folder.strip_prefix(prefix).is_some_and(|rest: &str| rest.len() >= 7 && rest.starts_with('0'));
        if numbered("base_") || numbered("delta_") {
            bail!(Unsupported, "{path} is in a transactional Hive table, whose files may have rows that were deleted");
        }
        let Some((key, value)) = folder.split_once('=').filter(|(key, _)| !key.is_empty()) else { continue };
        let (key, value) = (unescape(key)?, unescape(value)?);
        if pairs.iter().any(|pair| same_name(&pair.0, &key)) {
            bail!(Invalid, "{path} has the partition column {key} twice");
        }
        pairs.push((key, Some(value).filter(|value| value != NULL_PARTITION)));
    }
    Ok(pairs)
}

/// A type only if it spells every value as the path does, so that `007` stays text.
pub(super) fn type_of<'a>(mut values: impl Iterator<Item = &'a str> + Clone) -> PrimitiveType {
    fn keeps<T: std::str::FromStr + ToString>(text: &str) -> bool {
        text.parse::<T>().is_ok_and(|value| value.to_string() == text)
    }
    match () {
        () if values.clone().next().is_none() => PrimitiveType::String,
        () if values.clone().all(keeps::<i32>) => PrimitiveType::Int,
        () if values.clone().all(keeps::<i64>) => PrimitiveType::Long,
        () if values.all(keeps::<NaiveDate>) => PrimitiveType::Date,
        () => PrimitiveType::String,
    }
}

/// The table's spec that is by exactly these columns, and for each of its fields the place of its key.
pub(super) fn spec_for<'a>(table: &'a TableVersion, keys: &[String]) -> Result<(&'a Spec, Vec<Option<usize>>)> {
    let key_of = |field: &SpecField| {
        let column = table.fields().iter().find(|column| column.id == field.source_id)?;
        keys.iter().position(|key| same_name(key, &column.name)).filter(|_| field.transform == Transform::Identity)
    };
    let fits = |spec: &&Spec| {
        let used = Vec::from_iter(spec.fields.iter().filter(|field| field.transform != Transform::Void).map(key_of));
        used.len() == keys.len() && used.iter().all(Option::is_some)
    };
    let current = table.spec(table.metadata().default_partition_spec_id())?;
    let Some(spec) = std::iter::once(current).chain(table.specs()).find(fits) else {
        let own = Vec::from_iter(current.fields.iter().map(|field| field.name.as_str())).join(", ");
        let (name, keys) = (table.name(), keys.join(", "));
        bail!(
            Invalid,
            "its folders are partitioned by ({keys}), and table {name} by ({own}); use INSERT to rewrite the rows"
        );
    };
    Ok((spec, spec.fields.iter().map(key_of).collect()))
}

pub(super) fn typed(spec: &Spec, keys: &[Option<usize>], texts: &[Option<String>]) -> Result<Partition> {
    let value = |(field, key): (&SpecField, &Option<usize>)| {
        let Some(text) = key.and_then(|key| texts[key].as_deref()) else { return Ok(None) };
        let wrong = || error!(Invalid, "its partition value {}={text} is no {}", field.name, field.kind);
        match field.kind {
            PrimitiveType::Uuid => {
                return Ok(Some(Value::Bytes(uuid::Uuid::parse_str(text).map_err(|_| wrong())?.into_bytes().into())));
            }
            // A cast would round these.
            PrimitiveType::Decimal { precision, scale } => {
                return Ok(Some(Value::Int(crate::text::exact_decimal(text, precision, scale).ok_or_else(wrong)?)));
            }
            PrimitiveType::Date if text.len() > 10 => return Err(wrong()),
            _ => {}
        }
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let cast = cast_with_options(&StringArray::from(vec![text]), &primitive_to_arrow(&field.kind, UTC), &strict);
        Value::from_array(&cast.map_err(|_| wrong())?, 0)
    };
    Ok(Partition { spec_id: spec.id, values: spec.fields.iter().zip(keys).map(value).collect::<Result<_>>()? })
}
