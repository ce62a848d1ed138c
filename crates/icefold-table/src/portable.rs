//! A table and some of its files, in a form that another process can read and write them by, without the catalog.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use icefold_base::{Result, error};
use icefold_storage::Storage;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::manifest::Entry;
use crate::metadata_file::MetadataFile;
use crate::scan::{ScanTask, Split};
use crate::{TableName, TableVersion};

/// The parts of table metadata that grow with its history, and that reading or writing a file does not need.
const HISTORY: [&str; 6] =
    ["snapshot-log", "metadata-log", "refs", "current-snapshot-id", "statistics", "partition-statistics"];

/// `value` as compressed bytes. Both ends run the same version, so this is no stored format.
pub fn pack(value: &impl Serialize) -> Result<Bytes> {
    let json = serde_json::to_vec(value).map_err(|cause| error!(Internal, "{cause}"))?;
    let mut packed = lz4_flex::compress_prepend_size(&json);
    packed.shrink_to_fit();
    Ok(packed.into())
}

/// The reverse of [`pack`].
pub fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    // The parser's own message could quote a credential.
    let value = lz4_flex::decompress_size_prepended(bytes).ok().and_then(|json| serde_json::from_slice(&json).ok());
    value.ok_or_else(|| error!(Internal, "a message from another process cannot be read; run one version everywhere"))
}

/// A table's schemas, specs, orders and properties.
#[derive(Default, Serialize, Deserialize)]
pub struct PortableTable {
    namespace: String,
    name: String,
    metadata: serde_json::Value,
}

impl PortableTable {
    /// Those of `table`.
    pub fn new(table: &TableVersion) -> Self {
        let all = table.metadata_file().json().as_object().into_iter().flatten();
        let kept = all.filter(|(key, _)| !HISTORY.contains(&key.as_str()));
        let TableName { namespace, name } = table.name().clone();
        Self { namespace, name, metadata: kept.map(|(key, value)| (key.clone(), value.clone())).collect() }
    }

    /// The version, without snapshots.
    pub fn open(self, storage: &Storage) -> Result<TableVersion> {
        let name = TableName::new(self.namespace, self.name);
        Ok(TableVersion::new(storage, &name, None, MetadataFile::from_json(self.metadata)?))
    }
}

/// The files of one task. A delete file is listed once, however many of them it applies to.
#[derive(Default, Serialize, Deserialize)]
pub struct FileList {
    deletes: Vec<Arc<Entry>>,
    files: Vec<(Arc<Entry>, Vec<u32>)>,
    /// Places in `files`, with the bytes to read of each. Empty if they are read whole.
    splits: Vec<(usize, Range<u64>)>,
}

impl FileList {
    /// Whole files.
    pub fn new<'a>(tasks: impl IntoIterator<Item = &'a Arc<ScanTask>>) -> Self {
        let (mut list, mut places) = (Self::default(), HashMap::default());
        for task in tasks {
            let place_of = |delete: &Arc<Entry>| {
                *places.entry(delete.file.id()).or_insert_with(|| {
                    list.deletes.push(delete.clone());
                    list.deletes.len() as u32 - 1
                })
            };
            let deletes = task.deletes.iter().map(place_of).collect();
            list.files.push((task.entry.clone(), deletes));
        }
        list
    }

    /// For each list of splits, those with their files' deletes, which are looked up in `tasks`.
    pub fn of_splits(tasks: &[Arc<ScanTask>], lists: &[Vec<Split>]) -> Result<Vec<Self>> {
        let by_entry = HashMap::from_iter(tasks.iter().map(|task| (Arc::as_ptr(&task.entry), task)));
        let list = |splits: &Vec<Split>| {
            let (mut own, mut ranges) = (Vec::<&Arc<ScanTask>>::new(), Vec::new());
            for split in splits {
                if own.last().is_none_or(|last| !Arc::ptr_eq(&last.entry, &split.entry)) {
                    let task = by_entry.get(&Arc::as_ptr(&split.entry));
                    own.push(task.ok_or_else(|| error!(Internal, "a split is of no chosen file"))?);
                }
                ranges.push((own.len() - 1, split.bytes.clone()));
            }
            Ok(Self { splits: ranges, ..Self::new(own) })
        };
        lists.iter().map(list).collect()
    }

    /// The files, and the splits if any were given.
    pub fn open(self) -> (Vec<Arc<ScanTask>>, Vec<Split>) {
        let task = |(entry, deletes): &(Arc<Entry>, Vec<u32>)| {
            let deletes = deletes.iter().map(|&place| self.deletes[place as usize].clone()).collect();
            Arc::new(ScanTask { entry: entry.clone(), deletes, manifest: "".into() })
        };
        let split =
            |(place, bytes): &(usize, Range<u64>)| Split { entry: self.files[*place].0.clone(), bytes: bytes.clone() };
        (self.files.iter().map(task).collect(), self.splits.iter().map(split).collect())
    }
}
