//! Which files an overwrite replaces.

use std::sync::Arc;

use foldhash::HashSet;
use iceberg::spec::Transform;

use crate::manifest::{DataFile, Entry};
use crate::partition::{Partition, SpecField};
use crate::{Result, Table, Value, bail, transform};

/// The rows that a change replaces. They are found anew on every attempt, among the files at the branch's head.
#[derive(Debug, Clone)]
pub enum Overwrite {
    /// Those with these values of these partition fields, and so all rows if there are none.
    Rows(Vec<(SpecField, Option<Value>)>),
    /// Those in the partitions that the change adds files to.
    Partitions,
}

impl Overwrite {
    /// The columns whose bounds can place a file that was written under another spec.
    pub(super) fn columns(table: &Table) -> Vec<i32> {
        let specs = table.specs().filter(|_| table.specs().nth(1).is_some());
        specs.flat_map(|spec| &spec.fields).map(|field| field.source_id).collect()
    }

    /// The files among `live` that hold only such rows. One that may hold others as well is refused.
    pub(super) fn files<'a>(
        &self,
        table: &Table,
        added: &[DataFile],
        live: impl Iterator<Item = &'a Arc<Entry>>,
    ) -> Result<Vec<&'a DataFile>> {
        let partitions: HashSet<&Partition> = added.iter().map(|file| &file.partition).collect();
        let mut targets: Vec<Vec<(&SpecField, &Option<Value>)>> = Vec::new();
        match self {
            Self::Rows(values) => targets.push(values.iter().map(|(field, value)| (field, value)).collect()),
            Self::Partitions => {
                for partition in &partitions {
                    let values = table.spec(partition.spec_id)?.fields.iter().zip(partition.values.iter());
                    targets.push(values.filter(|(field, _)| field.transform != Transform::Void).collect());
                }
            }
        }
        let own_spec = added.first().map(|file| file.partition.spec_id).filter(|_| matches!(self, Self::Partitions));
        let mut replaced = Vec::new();
        for Entry { file, .. } in live.map(Arc::as_ref) {
            if own_spec == Some(file.partition.spec_id) {
                replaced.extend(partitions.contains(&file.partition).then_some(file));
                continue;
            }
            let mut is_mixed = false;
            for target in &targets {
                let each: Vec<_> = target.iter().map(|(field, value)| holds(table, file, field, value)).collect();
                if each.iter().all(|holds| *holds == Some(true)) {
                    replaced.push(file);
                    is_mixed = false;
                    break;
                }
                is_mixed |= !each.contains(&Some(false));
            }
            if is_mixed {
                bail!(
                    Unsupported,
                    "{} was written under an older partitioning, and may hold rows both inside and outside what is \
                     overwritten; run OPTIMIZE {} FULL first, or use DELETE and INSERT",
                    file.path,
                    table.name()
                );
            }
        }
        Ok(replaced)
    }
}

/// Whether all rows of `file` give `value` for `field`, or none does. `None` if metadata cannot tell.
fn holds(table: &Table, file: &DataFile, field: &SpecField, value: &Option<Value>) -> Option<bool> {
    let apply = |source: &Value| transform::apply(field.transform, &field.source_kind, source).ok().flatten();
    let own = table.spec(file.partition.spec_id).ok()?.fields.iter().zip(file.partition.values.iter());
    for (own, stored) in own.filter(|(own, _)| own.source_id == field.source_id) {
        if own.transform == field.transform {
            return Some(stored == value);
        } else if own.transform == Transform::Identity {
            return Some(stored.as_ref().and_then(apply) == *value);
        }
    }
    let summary = file.summary(field.source_id, &field.source_kind);
    if !summary.values && !summary.nans {
        return Some(value.is_none());
    }
    let Some(value) = value else { return (!summary.nulls).then_some(false) };
    let (lower, upper) = summary.lower.zip(summary.upper).filter(|_| !summary.nans)?;
    if lower != upper && !field.transform.preserves_order() {
        return None;
    }
    let (lower, upper) = (apply(&lower)?, apply(&upper)?);
    if lower <= upper && (*value < lower || *value > upper) {
        return Some(false);
    }
    (lower == upper && !summary.nulls).then_some(true)
}
