//! Finds the rows that equality deletes remove.
//!
//! Deleted keys go into hash sets, and the key columns of the data files are looked up in them. When the sets fill
//! their share of memory, that pass is made and they start afresh, so any number of keys fits.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::row::Rows;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use futures::{StreamExt, TryStreamExt};
use hashbrown::HashTable;
use icefold_base::resources::{Resources, in_order, run_all};
use icefold_base::{Result, error};
use icefold_table::TableVersion;
use icefold_table::manifest::{Content, DataFile, Entry};
use icefold_table::partition::Partition;
use icefold_table::predicate::Predicate;
use icefold_table::scan::{ScanTask, Split, is_global};
use icefold_table::schema::{ColumnPath, Form, Strings, comparable_rows};
use roaring::RoaringBitmap;

use super::ByFile;
use crate::read::Reader;

/// The delete files that can share a set: those on the same columns, for the same partition or for all.
type Scope = (Vec<i32>, Option<Partition>);

fn scope_of(table: &TableVersion, delete: &DataFile) -> Scope {
    (delete.equality_ids.clone(), (!is_global(table, delete)).then(|| delete.partition.clone()))
}

/// Adds to `deleted` the rows of `tasks` that `deletes` remove.
pub(super) async fn mark(
    table: &TableVersion,
    mut deletes: Vec<Arc<Entry>>,
    tasks: &[Arc<ScanTask>],
    predicate: &Predicate,
    resources: &Resources,
    deleted: &mut ByFile,
) -> Result<()> {
    deletes.sort_by_cached_key(|delete| scope_of(table, &delete.file));
    let mut columns: HashMap<Vec<i32>, Arc<KeyColumns>> = HashMap::default();
    let mut streams = Vec::new();
    for delete in deletes {
        let scope = Arc::new(scope_of(table, &delete.file));
        if !columns.contains_key(&scope.0) {
            columns.insert(scope.0.clone(), Arc::new(KeyColumns::new(table, &delete.file, predicate)?));
        }
        let columns = columns[&scope.0].clone();
        let batches = columns.of_deletes.read(Split::whole(&delete), None);
        streams.push(
            batches.map(move |batch| Ok((scope.clone(), delete.sequence_number, columns.keys(&batch?)?))).boxed(),
        );
    }

    let memory = resources.memory.reserve("icefold equality deletes");
    let allowance = (resources.memory_limit() / 4).min(1 << 30);
    let at_once = table.reads_at_once(resources.threads) / 2;
    let mut sets: HashMap<Scope, KeySet> = HashMap::default();
    let (mut keys, mut held) = (in_order(streams.into_iter(), at_once), 0);
    loop {
        let next = keys.try_next().await?;
        if let Some((scope, sequence_number, keys)) = &next {
            let set = sets.entry(Scope::clone(scope)).or_default();
            held -= set.bytes();
            keys.iter().for_each(|key| set.insert(key.data(), *sequence_number));
            held += set.bytes();
            // A set that grows briefly needs three times its size.
            if held < allowance && memory.try_resize(3 * held) {
                continue;
            }
        }
        let full = Arc::new(std::mem::take(&mut sets));
        let mut lookups = Vec::new();
        for task in tasks {
            let deletes = task.deletes.iter().filter(|delete| delete.file.content == Content::EqualityDeletes);
            let scopes: foldhash::HashSet<Scope> = deletes.map(|delete| scope_of(table, &delete.file)).collect();
            for scope in scopes.into_iter().filter(|scope| full.contains_key(scope)) {
                for split in task.splits(64 << 20) {
                    let (columns, full, scope) = (columns[&scope.0].clone(), full.clone(), scope.clone());
                    lookups.push(async move {
                        Ok((split.entry.file.path.clone(), columns.look_up(split, &full[&scope]).await?))
                    });
                }
            }
        }
        for (path, rows) in run_all(lookups, at_once).await? {
            *deleted.entry(path).or_default() |= rows;
        }
        held = 0;
        if next.is_none() {
            return Ok(());
        }
    }
}

/// Reads one list of equality columns, in their latest types so that files from before a widening compare equal.
struct KeyColumns {
    paths: Vec<ColumnPath>,
    of_deletes: Arc<Reader>,
    of_data: Arc<Reader>,
}

impl KeyColumns {
    fn new(table: &TableVersion, delete: &DataFile, predicate: &Predicate) -> Result<Self> {
        let path = |&id: &i32| {
            table.column_ever(id).ok_or_else(|| {
                error!(Unsupported, "{} deletes by field {id}, which is no primitive column of any schema", delete.path)
            })
        };
        let paths = delete.equality_ids.iter().map(path).collect::<Result<Vec<_>>>()?;
        let reader = || Reader::new(table, paths.iter().map(ColumnPath::alone).collect(), Form::new(Strings::Offsets));
        let (of_deletes, of_data) =
            (reader()?.for_delete_files(), reader()?.with_predicate(predicate.clone()).for_query());
        Ok(Self { of_deletes: Arc::new(of_deletes), of_data: Arc::new(of_data), paths })
    }

    /// Null equals null in this form.
    fn keys(&self, batch: &RecordBatch) -> Result<Rows> {
        let values = self.paths.iter().zip(batch.columns()).map(|(path, column)| path.values_alone(column));
        comparable_rows(&values.collect::<Result<Vec<_>>>()?, |_| SortOptions::default())
    }

    async fn look_up(&self, split: Split, set: &KeySet) -> Result<RoaringBitmap> {
        let sequence_number = split.entry.sequence_number;
        let mut found = RoaringBitmap::new();
        let mut batches = self.of_data.read_with_positions(split);
        while let Some((batch, positions)) = batches.try_next().await? {
            let keys = self.keys(&batch)?;
            let rows = keys.iter().zip(positions.into_iter().flatten());
            found.extend(rows.filter(|(key, _)| set.deleted_at(key.data()) > Some(sequence_number)).map(|row| row.1));
        }
        Ok(found)
    }
}

/// Keys, each with the sequence number of its latest delete.
#[derive(Default)]
struct KeySet {
    slots: HashTable<Slot>,
    text: Vec<u8>,
    hasher: RandomState,
}

/// A short key, such as a number, is held here, which saves a second miss of the processor's cache.
struct Slot {
    /// The key, or else where it starts in the text.
    inline: [u8; 12],
    length: u32,
    sequence_number: i64,
}

impl Slot {
    fn new(key: &[u8], sequence_number: i64, text: &mut Vec<u8>) -> Self {
        let mut inline = [0; 12];
        match inline.get_mut(..key.len()) {
            Some(room) => room.copy_from_slice(key),
            None => {
                inline[..4].copy_from_slice(&(text.len() as u32).to_ne_bytes());
                text.extend_from_slice(key);
            }
        }
        Self { inline, length: key.len() as u32, sequence_number }
    }

    fn key<'a>(&'a self, text: &'a [u8]) -> &'a [u8] {
        let (length, [a, b, c, d, ..]) = (self.length as usize, self.inline);
        self.inline.get(..length).unwrap_or_else(|| &text[u32::from_ne_bytes([a, b, c, d]) as usize..][..length])
    }
}

impl KeySet {
    fn insert(&mut self, key: &[u8], sequence_number: i64) {
        let Self { slots, text, hasher } = self;
        let entry =
            slots.entry(hasher.hash_one(key), |slot| slot.key(text) == key, |slot| hasher.hash_one(slot.key(text)));
        let slot = entry.or_insert_with(|| Slot::new(key, sequence_number, text)).into_mut();
        slot.sequence_number = slot.sequence_number.max(sequence_number);
    }

    fn deleted_at(&self, key: &[u8]) -> Option<i64> {
        self.slots.find(self.hasher.hash_one(key), |slot| slot.key(&self.text) == key).map(|slot| slot.sequence_number)
    }

    fn bytes(&self) -> usize {
        self.slots.allocation_size() + self.text.capacity()
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_key_set_agrees_with_a_map() {
        let (mut rng, mut set, mut map) = (StdRng::seed_from_u64(2), KeySet::default(), HashMap::default());
        for _ in 0..5000 {
            let key = Vec::from_iter((0..rng.random_range(0..16)).map(|_| rng.random_range(0..2u8)));
            assert_eq!(set.deleted_at(&key), map.get(&key).copied());
            let number = rng.random_range(0..9);
            set.insert(&key, number);
            map.entry(key).and_modify(|latest: &mut i64| *latest = number.max(*latest)).or_insert(number);
        }
    }
}
