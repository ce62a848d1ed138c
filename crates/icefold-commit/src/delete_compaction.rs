//! Rewrites position delete files as fewer, without the rows whose data file is gone.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use iceberg::spec::{FormatVersion, MAIN_BRANCH, SnapshotRef};
use icefold_base::Result;
use icefold_base::resources::Resources;
use icefold_data::deletes;
use icefold_data::write::DeleteWriter;
use icefold_storage::NewFiles;
use icefold_table::Table;
use icefold_table::manifest::{Content, Entry, FileId, Stats};
use icefold_table::predicate::Predicate;
use icefold_table::scan::{Pruner, ScanTask};
use icefold_table::select::{self, Group, Rules};

use crate::attempts::check_committable;
use crate::{ReadSet, SequencedFile};

/// The delete files to rewrite, and the data files that they reach.
#[derive(Debug)]
pub struct DeleteCompaction {
    table: Table,
    start: SnapshotRef,
    writer: DeleteWriter,
    targets: HashMap<FileId, Vec<Arc<ScanTask>>>,
    /// Each holds delete files of one partition.
    pub groups: Vec<Group>,
}

/// New delete files that are written, and not yet committed.
#[derive(Debug)]
pub struct CompactedDeletes {
    /// The data files that they refer to.
    pub read_set: ReadSet,
    /// The files that they stand in for.
    pub removed: Vec<FileId>,
    /// The new files.
    pub added: Vec<SequencedFile>,
}

impl DeleteCompaction {
    /// Chooses among the position delete files of the partitions that may match `predicate`, by size.
    pub async fn plan(table: &Table, predicate: &Predicate, rules: &Rules) -> Result<Option<Self>> {
        check_committable(table)?;
        let writer = DeleteWriter::new(table, Some(rules.target_file_size))?;
        let Some(start) = table.head(MAIN_BRANCH)? else { return Ok(None) };
        let (pruner, mut files) = (Pruner::new(table, predicate), Vec::new());
        for manifest in table.manifests(start).await?.into_iter().filter(|manifest| manifest.holds_deletes) {
            let mut entries = table.live_entries(&manifest, &Stats::none()).await?;
            entries.retain(|entry| is_position_file(entry) && pruner.keeps_file(&entry.file));
            let task = |entry| ScanTask { entry, deletes: Vec::new(), manifest: manifest.path.clone() };
            files.extend(entries.into_iter().map(task).map(Arc::new));
        }
        let mut rules = Rules { needs_gain: false, ..rules.clone() };
        // A data file has one deletion vector, and so its deletes must be in one group.
        if table.version() >= FormatVersion::V3 {
            (rules.max_group_size, rules.max_group_files) = (u64::MAX, usize::MAX);
        }
        let mut groups = Vec::new();
        for spec in table.specs() {
            let own = Vec::from_iter(files.iter().filter(|task| task.file().partition.spec_id == spec.id).cloned());
            let chosen = select::choose(&own, None, spec, &rules);
            if !chosen.is_empty() {
                spec.check_known()?;
            }
            groups.extend(chosen);
        }
        if groups.is_empty() {
            return Ok(None);
        }
        groups.iter().flat_map(|group| &group.tasks).try_for_each(|task| task.check_readable())?;
        let mut targets: HashMap<FileId, Vec<_>> = HashMap::default();
        for task in table.plan_scan(Some(start), &Predicate::ALWAYS, &[]).await?.tasks {
            for delete in task.deletes.iter().filter(|delete| is_position_file(delete)) {
                targets.entry(delete.file.id()).or_default().push(task.clone());
            }
        }
        Ok(Some(Self { table: table.clone(), start: start.clone(), writer, targets, groups }))
    }

    /// Writes the new files of `groups`.
    pub async fn rewrite(&self, groups: &[Group], resources: &Resources, files: &NewFiles) -> Result<CompactedDeletes> {
        let (version, mut removed, mut added) = (self.table.version(), Vec::new(), Vec::new());
        let mut read_set = ReadSet::new(Some(&self.start), version);
        for group in groups {
            let inputs: HashSet<FileId> = group.tasks.iter().map(|task| task.file().id()).collect();
            let reached = inputs.iter().filter_map(|id| self.targets.get(id)).flatten();
            let reached: HashMap<_, _> = reached.map(|task| (&task.file().path, task)).collect();
            let is_read = |delete: &&Arc<Entry>| {
                inputs.contains(&delete.file.id()) || (version >= FormatVersion::V3 && is_position_file(delete))
            };
            let narrowed = |task: &Arc<ScanTask>| ScanTask {
                deletes: task.deletes.iter().filter(is_read).cloned().collect(),
                ..ScanTask::clone(task)
            };
            let tasks: Vec<_> = reached.into_values().map(narrowed).map(Arc::new).collect();
            let deleted = deletes::find(&self.table, &tasks, &Predicate::ALWAYS, resources).await?;
            let rows = tasks.iter().filter_map(|task| Some((task.entry.clone(), deleted.of(&task.file().path)?)));
            let read = tasks.iter().flat_map(|task| &task.deletes).chain(group.tasks.iter().map(|task| &task.entry));
            let sequence_number = read.map(|delete| delete.sequence_number).max().unwrap_or(0);
            let written = self.writer.write(rows.collect(), files).await?;
            added.extend(written.into_iter().map(|file| SequencedFile { file, sequence_number }));
            removed.extend(inputs);
            read_set.targets.extend(tasks.into_iter().filter(|task| deleted.of(&task.file().path).is_some()));
        }
        files.sync().await?;
        Ok(CompactedDeletes { read_set, removed, added })
    }
}

fn is_position_file(entry: &Entry) -> bool {
    entry.file.content == Content::PositionDeletes && !entry.file.is_deletion_vector()
}
