//! Partition specs with their types, and the partition of each row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::SortOptions;
use arrow::util::display::array_value_to_string;
use foldhash::HashMap;
use iceberg::spec::{NestedFieldRef, PrimitiveType, Transform};
use icefold_base::{Result, bail, error};

use crate::Value;
use crate::schema::{ColumnPath, UTC, comparable_rows, flatten, primitive_to_arrow};
use crate::transform::{self, civil};

/// One partition: a spec, and a value for each of its fields.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Partition {
    /// The spec's id.
    pub spec_id: i32,
    /// The values, in the order of the spec's fields.
    pub values: Arc<[Option<Value>]>,
}

/// A partition spec, with the types of its fields worked out.
#[derive(Debug, Clone, PartialEq)]
pub struct Spec {
    /// The spec's id.
    pub id: i32,
    /// Its fields.
    pub fields: Vec<SpecField>,
}

/// A field of a [`Spec`].
#[derive(Debug, Clone, PartialEq)]
pub struct SpecField {
    /// The partition field's own id.
    pub id: i32,
    /// Its name.
    pub name: String,
    /// The id of the column it is made from.
    pub source_id: i32,
    /// That column's latest type, even if it has been dropped.
    pub source_kind: PrimitiveType,
    /// How it is made.
    pub transform: Transform,
    /// The type of its values.
    pub kind: PrimitiveType,
}

impl Spec {
    /// Whether all rows share one partition.
    pub fn is_unpartitioned(&self) -> bool {
        self.fields.iter().all(|field| field.transform == Transform::Void)
    }

    /// Refuses a spec whose manifests cannot be written.
    pub fn check_known(&self) -> Result<()> {
        match self.fields.iter().find(|field| field.transform == Transform::Unknown) {
            Some(field) => bail!(Unsupported, "partition field {} has an unknown transform", field.name),
            None => Ok(()),
        }
    }

    /// The partition's name, `a=1/b=x`, with each name and value passed through `escape`.
    pub fn describe(&self, partition: &Partition, escape: impl Fn(&str) -> String) -> String {
        let parts = self.fields.iter().zip(partition.values.iter()).map(|(field, value)| {
            let text = value.as_ref().map_or_else(|| "null".into(), |value| field.describe(value));
            format!("{}={}", escape(&field.name), escape(&text))
        });
        parts.collect::<Vec<_>>().join("/")
    }
}

impl SpecField {
    pub(crate) fn describe(&self, value: &Value) -> String {
        let date = |days| {
            let (year, month, day) = civil(days);
            format!("{year:04}-{month:02}-{day:02}")
        };
        match (self.transform, value, &self.kind) {
            (Transform::Year, Value::Int(years), _) => format!("{:04}", 1970 + years),
            (Transform::Month, Value::Int(months), _) => {
                format!("{:04}-{:02}", 1970 + months.div_euclid(12), months.rem_euclid(12) + 1)
            }
            (Transform::Hour, Value::Int(hours), _) => {
                format!("{}-{:02}", date(hours.div_euclid(24)), hours.rem_euclid(24))
            }
            (_, Value::Int(days), PrimitiveType::Date) => date(*days),
            (_, Value::Bytes(bytes), PrimitiveType::Uuid) => {
                uuid::Uuid::from_slice(bytes).unwrap_or_default().to_string()
            }
            _ => Value::to_array(&[Some(value.clone())], &primitive_to_arrow(&self.kind, UTC))
                .ok()
                .and_then(|array| array_value_to_string(&array, 0).ok())
                .unwrap_or_else(|| format!("{value:?}")),
        }
    }
}

/// A transform of a column, ready to be applied to batches.
#[derive(Debug, Clone, PartialEq)]
pub struct Term {
    /// The column.
    pub column: ColumnPath,
    /// What is done to it.
    pub transform: Transform,
}

impl Term {
    /// Applies the transform to the column's values, which may be a dictionary.
    pub fn apply(&self, values: &ArrayRef) -> Result<ArrayRef> {
        if self.transform == Transform::Identity {
            return Ok(values.clone());
        }
        if let Some(dictionary) = values.as_any_dictionary_opt().filter(|d| d.values().len() < values.len()) {
            return Ok(dictionary.with_values(self.apply(dictionary.values())?));
        }
        let (values, source) = (flatten(values)?, &self.column.kind);
        let results = (0..values.len()).map(|row| match Value::from_array(&values, row)? {
            Some(value) => transform::apply(self.transform, source, &value),
            None => Ok(None),
        });
        let data_type = primitive_to_arrow(&transform::result_type(self.transform, source), UTC);
        Value::to_array(&results.collect::<Result<Vec<_>>>()?, &data_type)
    }
}

/// Partitions, each with the numbers of its rows.
pub type RowsByPartition = Vec<(Partition, Vec<u32>)>;

/// Finds the partition of each row.
#[derive(Debug)]
pub struct Partitioner {
    spec_id: i32,
    /// `None` for a void field.
    terms: Vec<Option<Term>>,
}

impl Partitioner {
    /// Prepares to partition rows with the columns `fields`, or refuses a spec that cannot be written.
    pub fn new(spec: &Spec, fields: &[NestedFieldRef]) -> Result<Self> {
        let term = |field: &SpecField| match field.transform {
            Transform::Void => Ok(None),
            Transform::Unknown => bail!(Unsupported, "partition field {} has an unknown transform", field.name),
            transform => {
                let column = ColumnPath::by_id(fields, field.source_id).ok_or_else(|| {
                    error!(Unsupported, "partition field {} is made from a column that was dropped", field.name)
                })?;
                Ok(Some(Term { column, transform }))
            }
        };
        Ok(Self { spec_id: spec.id, terms: spec.fields.iter().map(term).collect::<Result<_>>()? })
    }

    /// The only partition, if there is only one.
    pub fn only_partition(&self) -> Option<Partition> {
        let values = || self.terms.iter().map(|_| None).collect();
        self.terms.iter().all(Option::is_none).then(|| Partition { spec_id: self.spec_id, values: values() })
    }

    /// The partitions that occur in a batch, each with its rows in order.
    pub fn split(&self, columns: &[ArrayRef], rows: usize) -> Result<RowsByPartition> {
        if let Some(partition) = self.only_partition() {
            return Ok(vec![(partition, (0..rows as u32).collect())]);
        }
        let evaluate = |term: &Term| flatten(&term.apply(&term.column.values(columns)?)?);
        let results = self.terms.iter().map(|term| term.as_ref().map(evaluate).transpose());
        let results = results.collect::<Result<Vec<_>>>()?;
        let keys = comparable_rows(&results.iter().flatten().cloned().collect::<Vec<_>>(), |_| SortOptions::default())?;

        let mut places = HashMap::default();
        let mut parts: Vec<(Partition, Vec<u32>)> = Vec::new();
        for (row, key) in keys.iter().enumerate() {
            let place = *places.entry(key.data()).or_insert(parts.len());
            if place == parts.len() {
                let values = results.iter().map(|r| r.as_ref().map_or(Ok(None), |r| Value::from_array(r, row)));
                parts.push((Partition { spec_id: self.spec_id, values: values.collect::<Result<_>>()? }, Vec::new()));
            }
            parts[place].1.push(row as u32);
        }
        Ok(parts)
    }
}
