//! The rows that each snapshot added and removed.

use std::collections::hash_map::RandomState;
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{ArrayData, BooleanArray, RecordBatch, make_array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field};
use foldhash::HashMap;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use iceberg::spec::{MAIN_BRANCH, Operation, SnapshotRef};
use icefold_base::resources::{Resources, spawn};
use icefold_base::{Result, bail, error};
use icefold_table::TableVersion;
use icefold_table::manifest::{Entry, Stats, Status};
use icefold_table::predicate::Predicate;
use icefold_table::scan::{ScanTask, Split};
use icefold_table::schema::comparable_rows;
use roaring::RoaringBitmap;
use tokio::sync::mpsc;

use crate::deletes;
use crate::read::Reader;

/// Some rows that one snapshot added or removed.
#[derive(Debug)]
pub struct Changed {
    /// The snapshot.
    pub snapshot_id: i64,
    /// Whether it removed them.
    pub is_delete: bool,
    /// The rows.
    pub rows: RecordBatch,
}

/// A file, and the rows of it that did not change.
type Part = (Arc<Entry>, Option<Arc<RoaringBitmap>>);

#[derive(Default)]
struct Difference {
    removed: Vec<Part>,
    added: Vec<Part>,
    /// Whether files were replaced, so that rows which only moved are among both.
    has_moved_rows: bool,
}

/// The snapshots after `from` up to `to`, oldest first. Without `to` they end at main's head, and without `from`
/// they begin at the oldest that is left.
pub fn snapshots_between(table: &TableVersion, from: Option<i64>, to: Option<i64>) -> Result<Vec<SnapshotRef>> {
    let (name, head) = (table.name(), to.map_or_else(|| table.head(MAIN_BRANCH), |id| table.snapshot(id).map(Some))?);
    let mut between = Vec::from_iter(table.ancestors(head).take_while(|own| Some(own.snapshot_id()) != from).cloned());
    between.reverse();
    let Some(from) = from else { return Ok(between) };
    let Some(start) = table.metadata().snapshot_by_id(from) else {
        bail!(
            NotFound,
            "table {name} has no snapshot {from}; if it has expired, the changes since are no longer known"
        );
    };
    if !table.ancestors(head).any(|own| own.snapshot_id() == from) {
        let end = head.map_or("its head".into(), |head| format!("snapshot {}", head.snapshot_id()));
        let gap = between
            .first()
            .filter(|first| first.parent_snapshot_id().is_some() && first.timestamp_ms() > start.timestamp_ms());
        match gap {
            Some(_) => bail!(NotFound, "snapshots of table {name} between {from} and {end} have expired"),
            None => bail!(
                Invalid,
                "snapshot {from} of table {name} is no ancestor of {end}: it was rolled back, or is later or on another branch"
            ),
        }
    }
    Ok(between)
}

/// The changes of `snapshots`, which follow each other: for each, its deletes and then its inserts.
///
/// If the first one's parent is gone, all of its rows count as inserts.
pub fn changes(
    table: &TableVersion,
    snapshots: Vec<SnapshotRef>,
    reader: Reader,
    resources: Resources,
) -> BoxStream<'static, Result<Changed>> {
    let (table, reader) = (table.clone(), Arc::new(reader));
    let start = move || {
        let (out, mut received) = mpsc::channel(2);
        let work = spawn(async move {
            for snapshot in snapshots {
                let difference = self::difference(&table, &snapshot, &resources).await?;
                Emitter { reader: &reader, snapshot_id: snapshot.snapshot_id(), out: &out }
                    .emit(difference, &resources)
                    .await?;
            }
            Ok(())
        });
        let failure = stream::once(work).filter_map(|ended| std::future::ready(ended.err().map(Err)));
        stream::poll_fn(move |context| received.poll_recv(context)).map(Ok).chain(failure)
    };
    stream::once(async move { start() }).flatten().boxed()
}

async fn difference(table: &TableVersion, snapshot: &SnapshotRef, resources: &Resources) -> Result<Difference> {
    let parent = snapshot.parent_snapshot_id().and_then(|id| table.metadata().snapshot_by_id(id));
    match (parent, &snapshot.summary().operation) {
        (Some(_), Operation::Replace) => return Ok(Difference::default()),
        (Some(_), Operation::Append) => return appended(table, snapshot).await,
        _ => {}
    }
    let before = table.plan_scan(parent.map(Arc::as_ref), &Predicate::ALWAYS, &[]).await?.tasks;
    let mut after = table.plan_scan(Some(snapshot), &Predicate::ALWAYS, &[]).await?.tasks;
    let deletes_of =
        |task: &ScanTask| std::collections::BTreeSet::from_iter(task.deletes.iter().map(|own| own.file.id()));
    let mut earlier = HashMap::from_iter(before.iter().map(|task| (task.file().path.clone(), task.clone())));
    after.retain(|task| {
        let is_same = earlier.get(&task.file().path).is_some_and(|own| deletes_of(own) == deletes_of(task));
        !is_same || earlier.remove(&task.file().path).is_none()
    });
    let before = Vec::from_iter(before.into_iter().filter(|task| earlier.contains_key(&task.file().path)));
    before.iter().chain(&after).try_for_each(|task| task.check_readable())?;
    let was_deleted = deletes::find(table, &before, &Predicate::ALWAYS, resources).await?;
    let is_deleted = deletes::find(table, &after, &Predicate::ALWAYS, resources).await?;

    let mut difference = Difference::default();
    for task in &after {
        let (path, entry) = (&task.file().path, &task.entry);
        if earlier.remove(path).is_none() {
            difference.added.push((entry.clone(), is_deleted.of(path)));
            continue;
        }
        let (was, is) = (was_deleted.of(path).unwrap_or_default(), is_deleted.of(path).unwrap_or_default());
        for (changed, parts) in [(&*is - &*was, &mut difference.removed), (&*was - &*is, &mut difference.added)] {
            let mut others = RoaringBitmap::new();
            others.insert_range(0..entry.file.record_count as u32);
            parts.extend((!changed.is_empty()).then(|| (entry.clone(), Some(Arc::new(others - changed)))));
        }
    }
    let gone = before.iter().filter(|task| earlier.contains_key(&task.file().path));
    difference.removed.extend(gone.map(|task| (task.entry.clone(), was_deleted.of(&task.file().path))));
    difference.has_moved_rows = !earlier.is_empty() && !difference.added.is_empty();
    Ok(difference)
}

/// Reads only the manifests that the snapshot wrote. No delete reaches a file in the snapshot that appends it.
async fn appended(table: &TableVersion, snapshot: &SnapshotRef) -> Result<Difference> {
    let (id, mut added) = (snapshot.snapshot_id(), Vec::new());
    for manifest in
        table.manifests(snapshot).await?.iter().filter(|own| own.added_snapshot_id == id && !own.holds_deletes)
    {
        for entry in table.live_entries(manifest, &Stats::none()).await? {
            if entry.status == Status::Added && entry.snapshot_id == id {
                ScanTask { entry: entry.clone(), deletes: Vec::new(), manifest: manifest.path.clone() }
                    .check_readable()?;
                added.push((entry, None));
            }
        }
    }
    Ok(Difference { added, ..Difference::default() })
}

struct Emitter<'a> {
    reader: &'a Arc<Reader>,
    snapshot_id: i64,
    out: &'a mpsc::Sender<Changed>,
}

impl Emitter<'_> {
    fn rows(&self, parts: &[Part]) -> BoxStream<'static, Result<RecordBatch>> {
        let reader = self.reader.clone();
        stream::iter(parts.to_vec()).flat_map(move |(entry, others)| reader.read(Split::whole(&entry), others)).boxed()
    }

    async fn emit(&self, difference: Difference, resources: &Resources) -> Result<()> {
        let sides = [(true, &difference.removed), (false, &difference.added)];
        // For each distinct row, how many more times it was added than removed.
        let (mut surplus, hashers) = (HashMap::<u128, i64>::default(), [RandomState::new(), RandomState::new()]);
        let memory = resources.memory.reserve("icefold changes");
        for (is_delete, parts) in sides.iter().filter(|_| difference.has_moved_rows) {
            let mut batches = self.rows(parts);
            while let Some(batch) = batches.try_next().await? {
                for row in fingerprints(&batch, &hashers)? {
                    *surplus.entry(row).or_default() += if *is_delete { -1 } else { 1 };
                }
                if !memory.try_resize(surplus.capacity() * 2 * size_of::<(u128, i64)>()) {
                    bail!(
                        Resources,
                        "snapshot {} rewrote more rows than can be compared in the memory limit",
                        self.snapshot_id
                    );
                }
            }
        }
        for (is_delete, parts) in sides {
            let (mut batches, sign) = (self.rows(parts), if is_delete { -1 } else { 1 });
            while let Some(mut rows) = batches.try_next().await? {
                if difference.has_moved_rows {
                    let is_change = |row: u128| {
                        let left = surplus.get_mut(&row).filter(|left| left.signum() == sign);
                        Some(left.map(|left| *left -= sign).is_some())
                    };
                    let kept = BooleanArray::from_iter(fingerprints(&rows, &hashers)?.into_iter().map(is_change));
                    rows = arrow::compute::filter_record_batch(&rows, &kept)?;
                }
                let changed = Changed { snapshot_id: self.snapshot_id, is_delete, rows };
                self.out.send(changed).await.map_err(|_| error!(Cancelled, "the statement was cancelled"))?;
            }
        }
        Ok(())
    }
}

/// 128 bits for each row, keyed at random, so that no two different rows can be expected or made to share them.
fn fingerprints(batch: &RecordBatch, hashers: &[RandomState; 2]) -> Result<Vec<u128>> {
    let columns = batch.columns().iter().map(|column| Ok(make_array(maps_as_lists(column.to_data())?)));
    let rows = comparable_rows(&columns.collect::<Result<Vec<_>>>()?, |_| SortOptions::default())?;
    let fingerprint = |row: &[u8]| u128::from(hashers[0].hash_one(row)) << 64 | u128::from(hashers[1].hash_one(row));
    Ok(rows.iter().map(|row| fingerprint(row.data())).collect())
}

/// Arrow's row format takes no maps, which are laid out as lists of their entries.
fn maps_as_lists(data: ArrayData) -> Result<ArrayData> {
    let children = data.child_data().iter().cloned().map(maps_as_lists).collect::<Result<Vec<_>>>()?;
    let field = |child: &ArrayData| Arc::new(Field::new("", child.data_type().clone(), true));
    let data_type = match (data.data_type(), &children[..]) {
        (DataType::Struct(_), _) => DataType::Struct(children.iter().map(field).collect()),
        (DataType::List(_) | DataType::Map(..), [only]) => DataType::List(field(only)),
        _ => return Ok(data),
    };
    Ok(data.into_builder().data_type(data_type).child_data(children).build()?)
}
