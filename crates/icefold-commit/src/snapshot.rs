//! Builds the snapshot for a change on the branch's current head.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use iceberg::spec::{FormatVersion, Snapshot, SnapshotRef, Summary};
use iceberg::{TableRequirement, TableUpdate};
use icefold_base::resources::run_all;
use icefold_base::{Result, bail};
use icefold_storage::NewFiles;
use icefold_table::Table;
use icefold_table::catalog::Commit;
use icefold_table::manifest::{
    Content, DataFile, Entry, FileId, ManifestFile, ManifestWriter, Stats, Status, encode_list,
};
use tokio_util::sync::CancellationToken;

use crate::carry::{Carried, Progress};
use crate::live_files::Cache;
use crate::send::identity;
use crate::update::requirements_of;
use crate::{Change, Kind, Landing, Outcome, Overwrite, dead_deletes, merge, statistics, summary, validate};

/// One try, with its manifest list written.
pub(super) struct Attempt {
    pub(super) snapshot: SnapshotRef,
    pub(super) commit: Commit,
    pub(super) dead_deletes: Vec<Arc<Entry>>,
    pub(super) deletes_carried: u64,
}

/// What came of building on one version of the table.
pub(super) enum Built {
    Attempt(Box<Attempt>),
    /// There is to be no attempt.
    Settled(Outcome),
    /// It took so long that the table has most likely moved on.
    Stale,
}

/// What some new manifests were written for. A later attempt that needs the same reuses them.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Purpose {
    Added(FormatVersion),
    /// The delete files at these paths.
    Carried(FormatVersion, Vec<Arc<str>>),
    Filtered {
        version: FormatVersion,
        source: Arc<str>,
        first_row_id: Option<i64>,
        removed: BTreeSet<FileId>,
    },
}

pub(super) struct SnapshotBuilder<'a> {
    change: &'a Change,
    /// The version that the change was made for.
    planned: Table,
    /// The same on every attempt, so that finding it in the table proves that one landed.
    snapshot_id: i64,
    cache: Cache,
    carried: Carried,
    files: NewFiles,
    written: HashMap<Purpose, Vec<ManifestFile>>,
    /// Made on the first attempt alone, so that a busy writer cannot make every attempt a slow one.
    merged: Option<Vec<Merged>>,
    in_use: HashSet<Arc<str>>,
}

/// Manifests that can stand in for others, as long as all of those are still there.
struct Merged {
    version: FormatVersion,
    sources: HashSet<(Arc<str>, Option<i64>)>,
    manifests: Vec<ManifestFile>,
}

impl Merged {
    fn new(table: &Table, sources: &[ManifestFile], manifests: Vec<ManifestFile>) -> Self {
        let live = sources.iter().filter(|source| source.may_have_live_files() || source.is_uncommitted());
        Self { version: table.version(), sources: live.map(|m| (m.path.clone(), m.first_row_id)).collect(), manifests }
    }

    /// Puts the manifests in the place of their sources, or returns false.
    fn apply(&self, table: &Table, list: &mut Vec<ManifestFile>) -> bool {
        let is_source =
            |manifest: &ManifestFile| self.sources.contains(&(manifest.path.clone(), manifest.first_row_id));
        if self.version != table.version() || list.iter().filter(|m| is_source(m)).count() != self.sources.len() {
            return false;
        }
        let place = list.iter().position(is_source).unwrap_or(0);
        list.retain(|manifest| !is_source(manifest));
        list.splice(place..place, self.manifests.iter().cloned());
        true
    }
}

impl<'a> SnapshotBuilder<'a> {
    pub(super) fn new(table: &Table, change: &'a Change) -> Self {
        let mut fresh = std::iter::repeat_with(|| rand::random_range(1..i64::MAX));
        let snapshot_id = fresh.find(|&id| table.metadata().snapshot_by_id(id).is_none()).unwrap_or(1);
        let (cache, carried, written, merged, in_use) = Default::default();
        let (planned, files) = (table.clone(), NewFiles::new(table.storage()));
        Self { change, planned, snapshot_id, cache, carried, files, written, merged, in_use }
    }

    /// Builds on `base`, the table's latest version.
    pub(super) async fn build(&mut self, base: &Table, cancel: &CancellationToken) -> Result<Built> {
        let change = self.change;
        base.check_not_encrypted()?;
        change.landing.check(base)?;
        let table = &match &change.landing {
            Landing::Replacement(own) => base.preview(&own.updates)?,
            _ => base.clone(),
        };
        validate::check_columns(&self.planned, table, change)?;
        let head = change.landing.parent(table, &change.branch)?;
        let mut manifests = Vec::new();
        if let Some(head) = head {
            for manifest in table.manifests(head).await? {
                manifests.push(table.with_counts(manifest).await?);
            }
        }
        let live = self.cache.live_files(table, &manifests, change).await?;
        let outdated = validate::check(table, head, &live, &mut self.cache, change).await?;
        if !outdated.is_empty() {
            return Ok(Built::Settled(Outcome::Outdated(outdated)));
        }
        if let Some(head) = head {
            match self.carried.catch_up(table, head, &live, change.rewrites(), &self.files, cancel).await? {
                Progress::Done => {}
                Progress::Slow => return Ok(Built::Stale),
                Progress::Stuck(outdated) => return Ok(Built::Settled(Outcome::Outdated(outdated))),
            }
        }
        let carried = self.carried.files();

        let inputs = || change.rewrites().iter().flat_map(|rewrite| &rewrite.inputs).map(|task| task.file().id());
        let mut removed: HashSet<FileId> = inputs().collect();
        if removed.len() < inputs().count() {
            bail!(Internal, "two rewrites of one commit claim the same file");
        }
        removed.extend(change.removed().iter().cloned());
        if let Kind::Overwrite { files, replaced, own_scans } = &change.kind {
            let reach = replaced.reach(table, files)?;
            let replaced = reach.files(live.data.values().collect(), &mut self.cache.confirmed).await?;
            for scan in own_scans {
                reach.check_scan(scan, head, &replaced).await?;
            }
            removed.extend(replaced.into_iter().map(|entry| entry.file.id()));
        }
        let dead_deletes = dead_deletes::find(table, &live, &mut self.cache, change, &removed).await?;
        removed.extend(dead_deletes.iter().map(|delete| delete.file.id()));
        let is_cleaned = |manifest: &ManifestFile| {
            matches!(change.kind, Kind::DropRemovedEntries)
                && manifest.counts.is_some_and(|own| own.deleted_files() > 0)
        };
        let changes_no_file = removed.is_empty() && change.added().is_empty() && !manifests.iter().any(is_cleaned);
        // An audit is published by its snapshot, so it needs one even if it is empty.
        let needs_snapshot = matches!(change.kind, Kind::RewriteManifests(_))
            || matches!(change.landing, Landing::AuditBranch | Landing::Staged(_) | Landing::Replacement(_));
        if changes_no_file && !needs_snapshot {
            return Ok(Built::Settled(Outcome::Unchanged));
        }

        let version = table.version();
        let mut removed_entries: Vec<&Entry> = Vec::new();
        let own =
            [Purpose::Added(version), Purpose::Carried(version, carried.iter().map(|own| own.path.clone()).collect())];
        let mut sources: Vec<(Option<Purpose>, Option<&ManifestFile>)> =
            own.map(|purpose| (Some(purpose), None)).into();
        for manifest in manifests.iter().filter(|manifest| manifest.may_have_live_files()) {
            let entries = live.by_manifest.get(&manifest.path).into_iter().flat_map(|entries| entries.iter());
            let own: Vec<&Entry> =
                entries.map(Arc::as_ref).filter(|entry| removed.contains(&entry.file.id())).collect();
            let (source, first_row_id) = (manifest.path.clone(), manifest.first_row_id);
            let filtered =
                Purpose::Filtered { version, source, first_row_id, removed: own.iter().map(|e| e.file.id()).collect() };
            sources.push(((!own.is_empty() || is_cleaned(manifest)).then_some(filtered), Some(manifest)));
            removed_entries.extend(own);
        }
        // A file that is listed twice counts twice to every reader, and so must have been read twice.
        if removed_entries.iter().filter(|entry| entry.file.content == Content::Data).count()
            > removed.iter().filter(|id| live.data.contains_key(&id.0)).count()
        {
            bail!(Unsupported, "table {} lists a data file twice; remove the duplicate entry first", table.name());
        }
        self.write_manifests(table, &sources, &carried).await?;

        let mut list = Vec::new();
        for (purpose, source) in &sources {
            match purpose {
                Some(purpose) => list.extend(self.written.get(purpose).into_iter().flatten().cloned()),
                None => list.extend(source.cloned()),
            }
        }
        self.merge(table, &mut list).await?;
        self.in_use =
            list.iter().map(|manifest| &manifest.path).chain(carried.iter().map(|file| &file.path)).cloned().collect();
        let mut summary = summary::summarize(
            head.map(Arc::as_ref),
            self.added().map(|added| added.0).chain(&carried),
            removed_entries.iter().map(|e| &e.file),
        );
        summary.extend(match &change.kind {
            Kind::Overwrite { replaced: Overwrite::Partitions, .. } => {
                Some(("replace-partitions".into(), "true".into()))
            }
            Kind::Upsert { bookmark: Some(own), .. } => Some((own.key.clone(), own.after.clone())),
            _ => None,
        });
        summary.extend(change.landing.summary());
        let kept = list.iter().filter(|manifest| !manifest.is_uncommitted()).count();
        let earlier = sources.iter().filter(|source| source.1.is_some()).count();
        let manifest_counts = [("created", list.len() - kept), ("kept", kept), ("replaced", earlier - kept)];
        summary.extend(manifest_counts.map(|(name, count)| (format!("manifests-{name}"), count.to_string())));
        let (snapshot, commit) = self.finish(base, table, head, list, summary).await?;
        Ok(Built::Attempt(Box::new(Attempt { snapshot, commit, dead_deletes, deletes_carried: self.carried.rows() })))
    }

    /// Regroups the manifests that the change names, or else merges those that the table's properties ask to.
    async fn merge(&mut self, table: &Table, list: &mut Vec<ManifestFile>) -> Result<()> {
        let snapshot_id = self.snapshot_id;
        if self.merged.is_none() {
            let merge = |bin: Vec<ManifestFile>| {
                let (table, files) = (table.clone(), self.files.clone());
                async move { Ok(Merged::new(&table, &bin, merge::merge(&table, &files, &bin, snapshot_id).await?)) }
            };
            self.merged = Some(match &self.change.kind {
                Kind::RewriteManifests(own) => {
                    vec![Merged::new(table, &own.sources, own.write(table, &self.files, snapshot_id).await?)]
                }
                _ => run_all(merge::bins(table, list)?.into_iter().map(merge).collect(), 4).await?,
            });
            self.files.sync().await?;
        }
        for merged in self.merged.iter().flatten() {
            if !merged.apply(table, list) && matches!(self.change.kind, Kind::RewriteManifests(_)) {
                bail!(Conflict, "another writer replaced a manifest; nothing was committed, and running again is safe");
            }
        }
        Ok(())
    }

    /// The new files, each with its sequence number unless it inherits the commit's.
    fn added(&self) -> impl Iterator<Item = (&'a DataFile, Option<i64>)> + use<'a> {
        let outputs = self.change.rewrites().iter().flat_map(|rewrite| {
            let number = rewrite.keeps_sequence_number.then(|| rewrite.start.sequence_number());
            rewrite.outputs.iter().map(move |file| (file, number))
        });
        let sequenced = if let Kind::RewriteDeletes { added, .. } = &self.change.kind { &added[..] } else { &[] };
        let sequenced = sequenced.iter().map(|own| (&own.file, Some(own.sequence_number)));
        self.change.added().iter().map(|file| (file, None)).chain(outputs).chain(sequenced)
    }

    async fn write_manifests(
        &mut self,
        table: &Table,
        sources: &[(Option<Purpose>, Option<&ManifestFile>)],
        carried: &[DataFile],
    ) -> Result<()> {
        let mut jobs = Vec::new();
        for (purpose, source) in sources {
            let Some(purpose) = purpose.as_ref().filter(|purpose| !self.written.contains_key(purpose)) else {
                continue;
            };
            let files = self.files.clone();
            let (table, purpose, snapshot_id) = (table.clone(), purpose.clone(), self.snapshot_id);
            match source {
                Some(source) => jobs.push(filter(table, files, (*source).clone(), purpose, snapshot_id)),
                None => {
                    let added = match purpose {
                        Purpose::Carried(..) => carried.iter().map(|file| (file, None)).collect(),
                        _ => self.added().collect(),
                    };
                    self.written.insert(purpose, self.write_added(&table, added).await?);
                }
            }
        }
        // Each holds a whole manifest with all its statistics.
        let largest = sources.iter().filter_map(|source| source.0.as_ref().and(source.1)).map(|m| m.length).max();
        self.written.extend(run_all(jobs, if largest < Some(1 << 20) { 32 } else { 4 }).await?);
        self.files.sync().await
    }

    async fn write_added(&self, table: &Table, added: Vec<(&DataFile, Option<i64>)>) -> Result<Vec<ManifestFile>> {
        let mut kinds: BTreeMap<(bool, i32), Vec<_>> = BTreeMap::new();
        for (file, number) in added {
            kinds.entry((file.content != Content::Data, file.partition.spec_id)).or_default().push((file, number));
        }
        let mut manifests = Vec::new();
        for ((holds_deletes, spec_id), mut added) in kinds {
            // Neighbouring partitions share a manifest, which its summary can then rule out.
            added.sort_by_key(|(file, _)| &file.partition);
            let mut writer = ManifestWriter::new(table, &self.files, spec_id, holds_deletes, self.snapshot_id)?;
            for (file, number) in added {
                writer.add(file, number).await?;
            }
            manifests.extend(writer.finish().await?);
        }
        Ok(manifests)
    }

    /// `table` is `base`, with any new definition.
    async fn finish(
        &self,
        base: &Table,
        table: &Table,
        head: Option<&SnapshotRef>,
        mut list: Vec<ManifestFile>,
        summary: std::collections::HashMap<String, String>,
    ) -> Result<(SnapshotRef, Commit)> {
        let (metadata, branch) = (table.metadata(), &self.change.branch);
        let (sequence_number, first_row_id) = (metadata.next_sequence_number(), metadata.next_row_id());
        let mut next_row_id = first_row_id as i64;
        list.sort_by_key(|manifest| manifest.holds_deletes);
        for manifest in &mut list {
            manifest.sequence_number = manifest.sequence_number.min(sequence_number);
            manifest.min_sequence_number = manifest.min_sequence_number.min(sequence_number);
            if table.version() >= FormatVersion::V3 && !manifest.holds_deletes && manifest.first_row_id.is_none() {
                manifest.first_row_id = Some(next_row_id);
                next_row_id += manifest.counts.unwrap_or_default().live_rows();
            }
        }
        let parent_id = head.map(|head| head.snapshot_id());
        let snapshot = Snapshot::builder()
            .with_snapshot_id(self.snapshot_id)
            .with_parent_snapshot_id(parent_id)
            .with_sequence_number(sequence_number)
            // Time travel needs history in order, even if another writer's clock is ahead of ours.
            .with_timestamp_ms(
                chrono::Utc::now()
                    .timestamp_millis()
                    .max(metadata.last_updated_ms())
                    .max(head.map_or(0, |head| head.timestamp_ms() + 1)),
            )
            .with_manifest_list(table.metadata_path(&format!(
                "snap-{}-1-{}.avro",
                self.snapshot_id,
                uuid::Uuid::new_v4()
            )))
            .with_summary(Summary { operation: self.change.operation(), additional_properties: summary })
            .with_schema_id(metadata.current_schema_id());
        let snapshot = match table.version() {
            FormatVersion::V3 => snapshot.with_row_range(first_row_id, next_row_id as u64 - first_row_id).build(),
            _ => snapshot.build(),
        };

        let (mut requirements, mut updates) = match &self.change.landing {
            Landing::Replacement(own) => (requirements_of(base, &own.updates), own.updates.clone()),
            _ => (identity(base), Vec::new()),
        };
        let snapshot_id = base.refs().get(branch).map(|reference| reference.snapshot_id);
        requirements.extend(
            (!base.is_staged()).then(|| TableRequirement::RefSnapshotIdMatch { r#ref: branch.clone(), snapshot_id }),
        );
        updates.push(TableUpdate::AddSnapshot { snapshot: snapshot.clone() });
        if !matches!(self.change.landing, Landing::Staged(_)) {
            updates.extend(table.pointing(branch, self.snapshot_id));
        }
        updates.extend(parent_id.and_then(|id| statistics::carried(table, self.change, id, self.snapshot_id)));
        let properties = match &self.change.kind {
            Kind::Import { properties, .. } if !properties.is_empty() => {
                Some(properties.iter().map(|own| (own.key.clone(), own.after.clone())).collect())
            }
            Kind::Upsert { bookmark: Some(own), .. } => Some(own.properties(sequence_number, self.snapshot_id).into()),
            _ => None,
        };
        updates.extend(properties.map(|updates| TableUpdate::SetProperties { updates }));
        let commit = Commit::new(base, requirements, updates).written_as(table);
        let stored = async {
            commit.files.put(snapshot.manifest_list(), encode_list(table.version(), &snapshot, &list)?).await?;
            commit.files.sync().await
        };
        if let Err(error) = stored.await {
            commit.files.discard().await;
            return Err(error);
        }
        Ok((Arc::new(snapshot), commit))
    }

    /// Deletes the manifests that the snapshot that landed has no use for.
    pub(super) async fn discard_unused(self) {
        self.files.discard_except(|path| self.in_use.contains(path)).await;
    }

    pub(super) async fn discard_all(self) {
        self.files.discard().await;
    }
}

/// Writes `source` again, with the files that `purpose` names marked as removed.
async fn filter(
    table: Table,
    files: NewFiles,
    source: ManifestFile,
    purpose: Purpose,
    snapshot_id: i64,
) -> Result<(Purpose, Vec<ManifestFile>)> {
    let mut writer = ManifestWriter::new(&table, &files, source.spec_id, source.holds_deletes, snapshot_id)?;
    for entry in table.live_entries(&source, &Stats::All).await? {
        let is_removed = matches!(&purpose, Purpose::Filtered { removed, .. } if removed.contains(&entry.file.id()));
        writer.carry(&entry, if is_removed { Status::Deleted } else { Status::Existing }).await?;
    }
    Ok((purpose, writer.finish().await?))
}
