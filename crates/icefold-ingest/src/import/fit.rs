//! Whether files of one schema can be read as a table's rows, and their metrics if so.

use arrow::datatypes::{DataType, TimeUnit};
use iceberg::spec::{NameMapping, NestedFieldRef, PrimitiveType, Transform, Type};
use icefold_base::{Result, bail, names};
use icefold_data::read::file_schema::{self, FileField};
use icefold_data::write::{Bounds, FileFormat, Measured};
use icefold_table::manifest::ColumnStats;
use icefold_table::partition::{Partition, Spec};
use icefold_table::schema::children;
use icefold_table::schema::shape::same_name;
use icefold_table::{TableVersion, Value};
use parquet::schema::types::SchemaDescriptor;

use super::footer::is_orc;
use super::{Readers, stored};

pub(super) struct Fit<'a> {
    schema: &'a SchemaDescriptor,
    readers: Readers,
    leaves: Vec<Leaf>,
    /// The required columns that only the path gives.
    required_keys: Vec<i32>,
}

struct Leaf {
    place: usize,
    field: NestedFieldRef,
    /// What a stored bound is multiplied by to give the table's, or `None` if it cannot be.
    scale: Option<i128>,
    /// Whether the table forbids a null here, and the file's schema does not.
    must_count_no_nulls: bool,
}

impl<'a> Fit<'a> {
    pub(super) fn new(
        table: &TableVersion,
        spec: &Spec,
        schema: &'a SchemaDescriptor,
        mapping: &NameMapping,
        readers: Readers,
    ) -> Result<Self> {
        let stored = file_schema::by_name(schema, mapping)?;
        if readers == Readers::Any {
            check_ids(&stored, &file_schema::fields(schema, Some(mapping))?)?;
        }
        let is_key = |id| spec.fields.iter().any(|key| key.source_id == id && key.transform == Transform::Identity);
        let is_stored = |id| stored.iter().any(|file| file.id == Some(id));
        let (from_path, from_file): (Vec<_>, Vec<_>) =
            table.fields().iter().cloned().partition(|field| is_key(field.id) && !is_stored(field.id));
        let required_keys = from_path.iter().filter(|field| field.required).map(|field| field.id).collect();
        let mut fit = Self { schema, readers, leaves: Vec::new(), required_keys };
        fit.add(&from_file, &stored, true)?;
        Ok(fit)
    }

    fn add(&mut self, fields: &[NestedFieldRef], stored: &[FileField], is_always_there: bool) -> Result<()> {
        let is_stored = |field: &&NestedFieldRef| stored.iter().any(|file| file.id == Some(field.id));
        if let Some(missing) =
            fields.iter().find(|field| field.required && field.initial_default.is_none() && !is_stored(field))
        {
            bail!(Invalid, "it lacks the column {}, which the table requires", missing.name);
        }
        for (place, file) in stored.iter().enumerate() {
            let name = &file.name;
            let Some(field) = fields.iter().find(|field| file.id == Some(field.id)) else {
                let hint = names::suggestion(name, fields.iter().map(|field| &field.name).filter(|own| *own != name));
                let why = if file.id.is_some() { "was dropped from the table" } else { "the table lacks" };
                bail!(Invalid, "it has a column {name} that {why}, and whose values would be lost{hint}");
            };
            if field.name != *name && fields.iter().any(|other| other.id != field.id && same_name(&other.name, name)) {
                bail!(
                    Invalid,
                    "its column {name} would be read as {}, which had that name before; copy its rows with read_parquet",
                    field.name
                );
            }
            if stored[..place].iter().any(|other| other.id == file.id) {
                bail!(Invalid, "it has two columns for {}", field.name);
            }
            let may_break_the_rule = field.required && file.arrow.is_nullable();
            match (&*field.field_type, file.arrow.data_type()) {
                (Type::Primitive(kind), stored) if !stored.is_nested() => {
                    // Below something that may be null, a footer's count of nulls is not of this column alone.
                    if may_break_the_rule && !is_always_there {
                        bail!(Invalid, "its column {name} may hold nulls, which the table forbids");
                    }
                    let (place, scale) = (file.leaves.start, self.scale(file, kind)?);
                    self.leaves.push(Leaf {
                        place,
                        field: field.clone(),
                        scale,
                        must_count_no_nulls: may_break_the_rule,
                    });
                }
                (Type::Struct(_), DataType::Struct(_))
                | (Type::List(_), DataType::List(_))
                | (Type::Map(_), DataType::Map(..)) => {
                    if may_break_the_rule {
                        bail!(Invalid, "its column {name} may hold nulls, which the table forbids");
                    }
                    let is_struct = field.field_type.is_struct();
                    self.add(
                        &children(&field.field_type),
                        &file.children,
                        is_always_there && is_struct && !file.arrow.is_nullable(),
                    )?;
                }
                (_, DataType::Null) if self.readers == Readers::Icefold => {}
                (kind, stored) => bail!(Invalid, "it stores column {name} as {stored}, and the table has a {kind}"),
            }
        }
        Ok(())
    }

    fn scale(&self, file: &FileField, kind: &PrimitiveType) -> Result<Option<i128>> {
        use PrimitiveType::*;
        let Some(own) = stored::primitive(file, self.schema, self.readers)? else { return Ok(None) };
        // Old writers marked neither text nor UUIDs, nor whether a timestamp is an instant.
        let is_unmarked = matches!(
            (&own, kind),
            (Binary, String) | (Fixed(16), Uuid) | (Timestamp, Timestamptz) | (Timestamptz, Timestamp)
        );
        if stored::widen(&own, kind).is_none() && (!is_unmarked || is_orc(self.schema)) {
            bail!(Invalid, "it stores column {} as {own}, and the table has a {kind}", file.name);
        }
        if self.readers == Readers::Any
            && *kind == Long
            && matches!(file.arrow.data_type(), DataType::Int8 | DataType::Int16)
        {
            bail!(
                Unsupported,
                "it stores column {} in 8 or 16 bits, which Spark cannot read as a bigint; copy its rows with read_parquet or read_orc",
                file.name
            );
        }
        Ok(match file.arrow.data_type() {
            DataType::Timestamp(TimeUnit::Millisecond, _) => Some(1000),
            DataType::Float16 | DataType::Time32(_) | DataType::Time64(TimeUnit::Nanosecond) => None,
            _ => Some(1),
        })
    }

    /// As the table's metrics modes ask. It is an error if the footer contradicts the table or the path.
    pub(super) fn metrics(
        &self,
        format: &FileFormat,
        leaves: &[Measured],
        spec: &Spec,
        partition: &Partition,
    ) -> Result<Vec<ColumnStats>> {
        let keys =
            || spec.fields.iter().zip(partition.values.iter()).filter(|(key, _)| key.transform == Transform::Identity);
        if let Some((key, _)) =
            keys().find(|(key, value)| value.is_none() && self.required_keys.contains(&key.source_id))
        {
            bail!(Invalid, "its partition value {} is null, which the table forbids", key.name);
        }
        let mut columns = Vec::new();
        for Leaf { place, field, scale, must_count_no_nulls } in &self.leaves {
            let mut measured = leaves[*place].clone();
            if *must_count_no_nulls && measured.nulls != Some(0) {
                bail!(Invalid, "its column {} may hold nulls, which the table forbids", field.name);
            }
            let is_text = field.field_type.as_primitive_type() == Some(&PrimitiveType::String);
            let typed = |bound: Value| match bound {
                Value::Int(number) => Some(number * (*scale)?)
                    .filter(|scaled| *scale == Some(1) || i64::try_from(*scaled).is_ok())
                    .map(Value::Int),
                Value::Bytes(bytes) if is_text && std::str::from_utf8(&bytes).is_err() => None,
                bound => scale.map(|_| bound),
            };
            if let Bounds::Between(low, high) = measured.bounds.clone() {
                measured.bounds =
                    typed(low).zip(typed(high)).map_or(Bounds::Unknown, |(low, high)| Bounds::Between(low, high));
            }
            // Some engines would read the path's value and others the file's.
            if let Some((_, value)) = keys().find(|(key, _)| key.source_id == field.id) {
                let agrees = match (value, &measured.bounds) {
                    (None, bounds) => !matches!(bounds, Bounds::Between(..)),
                    (Some(_), _) if measured.nulls.is_some_and(|nulls| nulls > 0) => false,
                    (Some(value), Bounds::Between(low, high)) => {
                        value.as_float() == Some(0.0) || (low, high) == (value, value)
                    }
                    (Some(_), _) => true,
                };
                if !agrees {
                    bail!(Invalid, "its column {} has other values than its path says", field.name);
                }
            }
            columns.extend(format.stats_of(field.id, &measured));
        }
        columns.sort_by_key(|column| column.id);
        Ok(columns)
    }
}

/// Engines go by a file's own field ids if it has any, so those must agree with its names.
fn check_ids(by_name: &[FileField], as_read: &[FileField]) -> Result<()> {
    for (named, read) in by_name.iter().zip(as_read) {
        if named.id.is_some() && named.id != read.id {
            bail!(
                Unsupported,
                "its column {} has another field id than the table's; copy its rows with read_parquet",
                named.name
            );
        }
        check_ids(&named.children, &read.children)?;
    }
    Ok(())
}
