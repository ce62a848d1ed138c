//! Has a cluster read the files of a rewrite for their rows' fingerprints, when deletes must follow their rows.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::NestedFieldRef;
use icefold_base::{Result, error};
use icefold_data::moves::{Fingerprinter, Fingerprints, HashKey, LocalFingerprinter};
use icefold_storage::{NewFiles, Storage};
use icefold_table::portable::{FileList, PortableTable, pack};
use icefold_table::scan::{ScanTask, Split};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::session::cluster::{Cluster, SPEC, Shape, Source, Step, Task, files_payload};
use crate::session::resources;

/// What the client holds for a row while it takes in a task's answer.
const BYTES_PER_ROW: usize = 64;
/// No task is given many more rows.
const MAX_TASK_ROWS: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
struct Spec {
    table: PortableTable,
    fields: Vec<NestedFieldRef>,
    key: HashKey,
}

/// Runs tasks in waves, whose answers together fit in the client's memory.
#[derive(Debug, Clone)]
pub(super) struct ClusterFingerprinter {
    pub(super) here: LocalFingerprinter,
    pub(super) cluster: Arc<dyn Cluster>,
    pub(super) slots: usize,
    pub(super) cancel: CancellationToken,
}

impl ClusterFingerprinter {
    async fn run(
        &self,
        lists: Vec<FileList>,
        splits: Vec<Vec<Split>>,
        key: HashKey,
    ) -> Result<Vec<(Arc<str>, Vec<u128>)>> {
        let LocalFingerprinter { table, fields, .. } = &self.here;
        let mut payloads =
            vec![(SPEC.into(), pack(&Spec { table: PortableTable::new(table), fields: fields.clone(), key })?)];
        for (partition, list) in lists.iter().enumerate() {
            payloads.push((files_payload(partition), pack(list)?));
        }
        let (storage, files) = (table.storage().clone(), NewFiles::new(table.storage()));
        let source = Source { payloads, storage, counters: Default::default(), files };
        let mut prints = Vec::new();
        for answer in self.cluster.run(source, Shape::Each(Step::Fingerprint, lists.len()), &self.cancel).await? {
            let mut numbers = answer.as_chunks().0.iter().map(|number| u128::from_le_bytes(*number));
            while let Some(header) = numbers.next() {
                let split = splits.get((header >> 64) as usize).and_then(|own| own.get((header >> 32) as u32 as usize));
                let path =
                    split.ok_or_else(|| error!(Internal, "a task has read other files"))?.entry.file.path.clone();
                prints.push((path, numbers.by_ref().take(header as u32 as usize).collect()));
            }
        }
        Ok(prints)
    }
}

impl Fingerprinter for ClusterFingerprinter {
    fn read(&self, tasks: Vec<Arc<ScanTask>>, key: HashKey) -> Fingerprints {
        let wave_rows = (self.here.resources.memory_limit() / 4 / BYTES_PER_ROW).max(1);
        let rows = tasks.iter().map(|task| task.file().record_count as usize).sum::<usize>();
        let task_rows = (wave_rows.min(rows) / self.slots.max(1)).clamp(1 << 16, MAX_TASK_ROWS);
        let (mut lists, mut filled) = (Vec::<Vec<Split>>::new(), 0.0);
        for split in tasks.iter().flat_map(|task| task.splits(0)) {
            let file = &split.entry.file;
            let rows = file.record_count as f64 * split.size() as f64 / file.size.max(1) as f64;
            match lists.last_mut().filter(|_| filled + rows <= task_rows as f64) {
                Some(list) => list.push(split),
                None => {
                    lists.push(vec![split]);
                    filled = 0.0;
                }
            }
            filled += rows;
        }
        let waves = Vec::from_iter(lists.chunks((wave_rows / task_rows).max(1)).map(<[_]>::to_vec));
        let (this, tasks) = (self.clone(), Arc::new(tasks));
        let run = move |wave: Vec<Vec<Split>>| {
            let (this, tasks) = (this.clone(), tasks.clone());
            async move { this.run(FileList::of_splits(&tasks, &wave)?, wave, key).await }
        };
        stream::iter(waves).then(run).map_ok(|prints| stream::iter(prints).map(Ok)).try_flatten().boxed()
    }
}

/// A task's answer: lists of fingerprints, each after a header with the task, the split and the list's length.
pub(super) async fn answer(task: &Task, storage: &Storage) -> Result<Vec<u8>> {
    let Spec { table, fields, key } = task.read(SPEC).await?;
    let (tasks, splits) = task.read::<FileList>(&files_payload(task.partition)).await?.open();
    let mut resources = resources(&task.context);
    // An executor runs as many tasks at once as it has threads.
    resources.threads = 1;
    let here = LocalFingerprinter { table: table.open(storage)?, fields, resources };
    let (mut read, mut bytes) = (here.read_splits(tasks, splits.clone(), key), Vec::new());
    while let Some((path, prints)) = read.try_next().await? {
        let split = splits.iter().position(|split| split.entry.file.path == path).unwrap_or(u32::MAX as usize);
        let header = (task.partition as u128) << 64 | (split as u128) << 32 | prints.len() as u128;
        bytes.extend([header].into_iter().chain(prints).flat_map(u128::to_le_bytes));
    }
    Ok(bytes)
}
