//! Which files an overwrite replaces, and whether that would lose rows that it was not meant to.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;
use iceberg::spec::{Operation, SnapshotRef, Transform};
use icefold_base::{Result, bail};
use icefold_data::read::Reader;
use icefold_table::manifest::{Content, DataFile, Entry, Stats, Status};
use icefold_table::partition::{Partition, SpecField};
use icefold_table::predicate::{Predicate, Summary, Test};
use icefold_table::scan::{ScanTask, Split, is_global};
use icefold_table::schema::{ColumnPath, Form, Strings};
use icefold_table::{TableVersion, Value, transform};

/// The rows that a change replaces. They are found anew on every attempt, among the files at the branch's head.
#[derive(Debug, Clone)]
pub enum Overwrite {
    /// Those with these values of these partition fields, and so all rows if there are none.
    Rows(Vec<(SpecField, Option<Value>)>),
    /// Those in the partitions that the change adds files to.
    Partitions,
}

/// A scan of the very branch that an overwrite replaces rows of.
#[derive(Debug, Clone)]
pub struct OwnScan {
    /// The branch's head at the time.
    pub head: Option<SnapshotRef>,
    /// The schema that the overwrite was planned for.
    pub schema_id: i32,
    /// What it chose files by.
    pub predicate: Predicate,
    /// The files that it chose.
    pub tasks: Vec<Arc<ScanTask>>,
}

/// Values of partition fields, which together name the rows of one partition or more.
type Target<'a> = Vec<(&'a SpecField, &'a Option<Value>)>;

/// An overwrite, once its new files are known.
pub(super) struct Reach<'a> {
    table: &'a TableVersion,
    targets: Vec<Target<'a>>,
    /// Set if the targets are these whole partitions, of this spec.
    partitions: Option<(i32, HashSet<&'a Partition>)>,
}

/// Where a file's rows lie, as its manifest has it.
enum Place<'r, 'a> {
    Inside,
    /// Inside this target, going by the bounds of its columns.
    InsideByBounds(&'r Target<'a>),
    Outside,
    Mixed,
}

impl Overwrite {
    /// The columns whose bounds can place a file that was written under another spec.
    pub(super) fn columns(table: &TableVersion) -> Vec<i32> {
        let specs = table.specs().filter(|_| table.specs().nth(1).is_some());
        specs.flat_map(|spec| &spec.fields).map(|field| field.source_id).collect()
    }

    pub(super) fn reach<'a>(&'a self, table: &'a TableVersion, added: &'a [DataFile]) -> Result<Reach<'a>> {
        if let Self::Rows(values) = self {
            let targets = vec![values.iter().map(|(field, value)| (field, value)).collect()];
            return Ok(Reach { table, targets, partitions: None });
        }
        let (partitions, mut targets) = (HashSet::from_iter(added.iter().map(|file| &file.partition)), Vec::new());
        for partition in &partitions {
            let values = table.spec(partition.spec_id)?.fields.iter().zip(partition.values.iter());
            targets.push(values.filter(|(field, _)| field.transform != Transform::Void).collect());
        }
        Ok(Reach { table, targets, partitions: added.first().map(|file| (file.partition.spec_id, partitions)) })
    }
}

impl<'a> Reach<'a> {
    fn place(&self, file: &DataFile) -> Place<'_, 'a> {
        if let Some((_, partitions)) = self.partitions.as_ref().filter(|own| own.0 == file.partition.spec_id) {
            return if partitions.contains(&file.partition) { Place::Inside } else { Place::Outside };
        }
        let mut place = Place::Outside;
        for target in &self.targets {
            let by_partition = target.iter().map(|(field, value)| holds_by_partition(self.table, file, field, value));
            let either = |(known, (field, value)): (Option<bool>, &(&SpecField, &Option<Value>))| {
                known.or_else(|| holds_by_bounds(file, field, value))
            };
            let each = Vec::from_iter(by_partition.clone().zip(target).map(either));
            if each.iter().all(|holds| *holds == Some(true)) {
                let needs_bounds = by_partition.clone().any(|known| known.is_none());
                return if needs_bounds { Place::InsideByBounds(target) } else { Place::Inside };
            } else if !each.contains(&Some(false)) {
                place = Place::Mixed;
            }
        }
        place
    }

    /// The files among `live` that hold only rows to replace. One that may hold others as well is refused.
    ///
    /// A file that only its bounds place is read, unless it is among those `confirmed`.
    pub(super) async fn files<'e>(
        &self,
        live: Vec<&'e Arc<Entry>>,
        confirmed: &mut HashSet<Arc<str>>,
    ) -> Result<Vec<&'e Arc<Entry>>> {
        let mut replaced = Vec::new();
        for entry in live {
            let is_inside = match self.place(&entry.file) {
                Place::Outside => continue,
                Place::Mixed => false,
                Place::InsideByBounds(target) if confirmed.insert(entry.file.path.clone()) => {
                    !self.has_a_row_outside(entry, target).await?
                }
                Place::Inside | Place::InsideByBounds(_) => true,
            };
            if !is_inside {
                bail!(
                    Unsupported,
                    "{} was written under an older partitioning, and may hold rows both inside and outside what is \
                     overwritten; run OPTIMIZE {} FULL first, or use DELETE and INSERT",
                    entry.file.path,
                    self.table.name()
                );
            }
            replaced.push(entry);
        }
        Ok(replaced)
    }

    async fn has_a_row_outside(&self, entry: &Arc<Entry>, target: &Target<'a>) -> Result<bool> {
        let is_outside = |row: &Row| {
            target.iter().any(|(field, value)| {
                let source = row.get(&field.source_id).and_then(Option::as_ref);
                source.and_then(|source| partition_value(field, source)) != **value
            })
        };
        let ids = Vec::from_iter(target.iter().map(|(field, _)| field.source_id));
        has_a_row(self.table, entry, &ids, &Predicate::ALWAYS, is_outside).await
    }

    /// Fails unless `scan` saw all that it was meant to of the files that are `replaced`.
    ///
    /// Rows that another writer has added to them since would be lost, and deleted ones would come back.
    pub(super) async fn check_scan(
        &self,
        scan: &OwnScan,
        head: Option<&SnapshotRef>,
        replaced: &[&Arc<Entry>],
    ) -> Result<()> {
        let (table, start) = (self.table, scan.head.as_ref().map(|start| start.snapshot_id()));
        let since = Vec::from_iter(table.ancestors(head).take_while(|own| Some(own.snapshot_id()) != start));
        let conflict =
            |what: &str| bail!(Conflict, "another writer {what}; nothing was committed, and running again is safe");
        if since.last().map_or(head.map(|head| head.snapshot_id()), |oldest| oldest.parent_snapshot_id()) != start {
            return conflict("rolled the table back, or expired its history");
        }
        // The rows that were read may have values in a column that the overwrite does not know.
        if table.schema().schema_id() != scan.schema_id {
            return conflict("changed the columns");
        }
        let stats = Stats::only(Overwrite::columns(table));
        for snapshot in since.iter().filter(|snapshot| snapshot.summary().operation != Operation::Replace) {
            let id = snapshot.snapshot_id();
            for manifest in table.manifests(snapshot).await?.iter().filter(|own| own.added_snapshot_id == id) {
                let is_within = |Entry { status, snapshot_id, file, .. }: &Entry| {
                    let is_outside = matches!(self.place(file), Place::Outside) && !is_global(table, file);
                    let is_change =
                        *status == Status::Added || (*status == Status::Deleted && file.content == Content::Data);
                    *snapshot_id == id && is_change && !is_outside
                };
                if table.entries(manifest, &stats).await?.iter().any(is_within) {
                    return conflict("changed rows that the overwrite had read and would replace");
                }
            }
        }

        // A file that the scan skipped would leave the table on its manifest's word alone.
        let read = HashSet::from_iter(scan.tasks.iter().map(|task| &task.file().path));
        let is_newer = |entry: &Entry| since.iter().any(|snapshot| snapshot.snapshot_id() == entry.snapshot_id);
        let ids = Vec::from_iter(scan.predicate.tests().into_iter().map(|test| test.0));
        let matches = |row: &Row| {
            let passes =
                &mut |id, test: &Test| row.get(&id).is_some_and(|own| Summary::of(own.as_ref()).may_pass(test));
            scan.predicate.may_match(passes)
        };
        for entry in replaced.iter().filter(|entry| !read.contains(&entry.file.path) && !is_newer(entry)) {
            if has_a_row(table, entry, &ids, &scan.predicate, matches).await? {
                bail!(
                    Corrupt,
                    "{} has rows that its manifest's statistics leave out; run OPTIMIZE {} FULL, which mends them",
                    entry.file.path,
                    table.name()
                );
            }
        }
        Ok(())
    }
}

/// Some values of a row, by field id.
type Row = HashMap<i32, Option<Value>>;

/// Whether a row of the file `is_wanted`, going by the fields `ids`. Only rows that may match `predicate` count.
async fn has_a_row(
    table: &TableVersion,
    entry: &Arc<Entry>,
    ids: &[i32],
    predicate: &Predicate,
    is_wanted: impl Fn(&Row) -> bool,
) -> Result<bool> {
    let ids = std::collections::BTreeSet::from_iter(ids);
    let paths = Vec::from_iter(ids.into_iter().filter_map(|&id| table.column_ever(id)));
    let reader = Reader::new(table, paths.iter().map(ColumnPath::alone).collect(), Form::new(Strings::Offsets))?;
    let mut batches = Arc::new(reader.with_predicate(predicate.clone()).for_query()).read(Split::whole(entry), None);
    let mut row = Row::default();
    while let Some(batch) = batches.try_next().await? {
        let columns = paths.iter().zip(batch.columns()).map(|(path, column)| path.values_alone(column));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for place in 0..batch.num_rows() {
            for (path, column) in paths.iter().zip(&columns) {
                row.insert(path.id, Value::from_array(column, place)?);
            }
            if is_wanted(&row) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn partition_value(field: &SpecField, source: &Value) -> Option<Value> {
    transform::apply(field.transform, &field.source_kind, source).ok().flatten()
}

/// Whether all rows of `file` give `value` for `field`, or none does. `None` if its partition cannot tell.
fn holds_by_partition(table: &TableVersion, file: &DataFile, field: &SpecField, value: &Option<Value>) -> Option<bool> {
    let apply = |source: &Value| partition_value(field, source);
    let own = table.spec(file.partition.spec_id).ok()?.fields.iter().zip(file.partition.values.iter());
    for (own, stored) in own.filter(|(own, _)| own.source_id == field.source_id) {
        if own.transform == field.transform {
            return Some(stored == value);
        } else if own.transform == Transform::Identity {
            return Some(stored.as_ref().and_then(apply) == *value);
        }
    }
    None
}

/// The same, going by the statistics of the field's source.
fn holds_by_bounds(file: &DataFile, field: &SpecField, value: &Option<Value>) -> Option<bool> {
    let apply = |source: &Value| partition_value(field, source);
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
