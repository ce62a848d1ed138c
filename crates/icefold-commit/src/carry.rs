//! Carries the position deletes that land during a rewrite onto its outputs.
//!
//! A writer that keeps deleting leaves little time between its commits, so each attempt does only what is new.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use iceberg::spec::{FormatVersion, SnapshotRef};
use icefold_base::resources::{run_all, unless_cancelled};
use icefold_base::{ErrorKind, Result};
use icefold_data::deletes::positions;
use icefold_data::moves::RowsByFile;
use icefold_data::write::DeleteWriter;
use icefold_storage::NewFiles;
use icefold_table::TableVersion;
use icefold_table::manifest::{Content, DataFile, Entry, FileId};
use icefold_table::scan::{MANIFESTS_AT_ONCE, ScanTask};
use tokio_util::sync::CancellationToken;

use crate::live_files::LiveFiles;
use crate::{Outdated, Rewrite};

/// The deletes that have been carried so far.
#[derive(Default)]
pub(super) struct Carried {
    /// The head and the format version that they were found under.
    found_at: Option<(i64, FormatVersion)>,
    /// The delete files that have been read.
    read: HashSet<FileId>,
    /// What those delete of the inputs, and so of the outputs.
    of_inputs: RowsByFile,
    of_outputs: RowsByFile,
    /// The delete file of each output that has an up-to-date one.
    files: HashMap<Arc<str>, DataFile>,
}

/// How far carrying has got.
pub(super) enum Progress {
    /// [`Carried::files`] holds for this head.
    Done,
    /// It took so long that the head should be looked at again.
    Slow,
    /// These rewrites have no room for their moves.
    Stuck(Vec<Outdated>),
}

impl Carried {
    /// The delete files to commit, in order.
    pub(super) fn files(&self) -> Vec<DataFile> {
        let mut files = Vec::from_iter(self.files.values().cloned());
        files.sort_by(|a, b| a.path.cmp(&b.path));
        files
    }

    pub(super) fn rows(&self) -> u64 {
        self.of_outputs.values().map(|rows| rows.len()).sum()
    }

    /// Takes up the deletes that `head` has for the inputs of `rewrites`, which must all be live.
    pub(super) async fn catch_up(
        &mut self,
        table: &TableVersion,
        head: &SnapshotRef,
        live: &LiveFiles,
        rewrites: &[Rewrite],
        files: &NewFiles,
        cancel: &CancellationToken,
    ) -> Result<Progress> {
        // A rollback brings deleted rows back, and an upgrade changes the kind of the delete files.
        let still_holds = |(id, version)| {
            version == table.version() && table.ancestors(Some(head)).any(|own| own.snapshot_id() == id)
        };
        if !self.found_at.is_none_or(still_holds) {
            *self = Self::default();
        }
        self.found_at = Some((head.snapshot_id(), table.version()));

        let deleted = self.newly_deleted(table, live, rewrites).await?;
        let (mut is_slow, mut stuck) = (false, Vec::new());
        for (place, rewrite) in rewrites.iter().enumerate() {
            let is_touched = rewrite.inputs.iter().any(|input| deleted.contains_key(&input.file().path));
            let Some(moves) = rewrite.moves.as_ref().filter(|_| is_touched) else { continue };
            is_slow |= !moves.are_known();
            match unless_cancelled(cancel, moves.follow(&deleted)).await {
                Ok(followed) => followed.into_iter().for_each(|(path, rows)| {
                    self.files.remove(&path);
                    *self.of_outputs.entry(path).or_default() |= rows;
                }),
                Err(cause) if cause.kind() == ErrorKind::Resources => {
                    let reason = format!("another writer deleted rows, and there is no room to follow them ({cause})");
                    stuck.push(Outdated { place, reason });
                }
                Err(cause) => return Err(cause),
            }
        }
        if !stuck.is_empty() {
            return Ok(Progress::Stuck(stuck));
        }
        if is_slow {
            return Ok(Progress::Slow);
        }
        self.write(table, rewrites, files).await.map(|()| Progress::Done)
    }

    async fn newly_deleted(
        &mut self,
        table: &TableVersion,
        live: &LiveFiles,
        rewrites: &[Rewrite],
    ) -> Result<RowsByFile> {
        let mut unread: HashMap<FileId, (Arc<Entry>, HashSet<Arc<str>>)> = HashMap::default();
        for rewrite in rewrites.iter().filter(|rewrite| rewrite.moves.is_some() && !live.deletes.is_empty()) {
            for current in rewrite.inputs.iter().filter_map(|input| live.data.get(&input.file().path)) {
                let mut deletes = live.index.of(current);
                deletes.retain(|delete| {
                    delete.file.content == Content::PositionDeletes
                        && delete.sequence_number > rewrite.start.sequence_number()
                        && !self.read.contains(&delete.file.id())
                });
                let task = ScanTask { entry: current.clone(), deletes, manifest: "".into() };
                task.check_readable()?;
                for delete in task.deletes {
                    let (_, paths) = unread.entry(delete.file.id()).or_insert_with(|| (delete, HashSet::default()));
                    paths.insert(current.file.path.clone());
                }
            }
        }
        self.read.extend(unread.keys().cloned());
        let read = |(delete, paths): (Arc<Entry>, HashSet<Arc<str>>)| {
            let table = table.clone();
            async move { positions::read(&table, &delete, |path| paths.contains(path)).await }
        };
        let mut deleted = RowsByFile::default();
        for (path, rows) in
            run_all(unread.into_values().map(read).collect(), MANIFESTS_AT_ONCE).await?.into_iter().flatten()
        {
            let known = self.of_inputs.entry(path.clone()).or_default();
            let new = rows - &*known;
            *known |= &new;
            *deleted.entry(path).or_default() |= new;
        }
        deleted.retain(|_, rows| !rows.is_empty());
        Ok(deleted)
    }

    /// Writes a delete file for each output that lacks one. It is for that output alone, so that it can be kept.
    async fn write(&mut self, table: &TableVersion, rewrites: &[Rewrite], files: &NewFiles) -> Result<()> {
        if self.files.len() == self.of_outputs.len() {
            return Ok(());
        }
        let writer = DeleteWriter::new(table, None)?;
        for rewrite in rewrites {
            for output in &rewrite.outputs {
                let Some(rows) = self.of_outputs.get(&output.path).filter(|_| !self.files.contains_key(&output.path))
                else {
                    continue;
                };
                let written =
                    writer.write(vec![(Arc::new(rewrite.entry_of(output, 0)), Arc::new(rows.clone()))], files);
                self.files.extend(written.await?.into_iter().map(|file| (output.path.clone(), file)));
            }
        }
        Ok(())
    }
}
