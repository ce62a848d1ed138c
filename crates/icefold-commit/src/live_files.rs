//! The files at a branch's head, remembered between attempts so that a retry reads only what is new.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use icefold_base::Result;
use icefold_base::resources::run_all;
use icefold_data::deletes::positions;
use icefold_table::TableVersion;
use icefold_table::manifest::{Entry, FileId, ManifestFile, Stats};
use icefold_table::scan::{DeleteIndex, MANIFESTS_AT_ONCE};

use crate::{Change, Kind, Overwrite};

type ManifestKey = (Arc<str>, Option<i64>);

fn key_of(manifest: &ManifestFile) -> ManifestKey {
    (manifest.path.clone(), manifest.first_row_id)
}

#[derive(Default)]
pub(super) struct Cache {
    /// By path and first row id, since a later commit may give the same manifest one.
    manifests: HashMap<ManifestKey, Arc<[Arc<Entry>]>>,
    /// Which statistics the data manifests were read with.
    data_stats: Option<Stats>,
    targets: HashMap<FileId, Arc<HashSet<Arc<str>>>>,
    /// The files whose rows have been found to be what their statistics said.
    pub(super) confirmed: HashSet<Arc<str>>,
}

pub(super) struct LiveFiles {
    /// By manifest. If there are no deletes, only the manifests that hold files to remove are sure to be here.
    pub(super) by_manifest: HashMap<Arc<str>, Arc<[Arc<Entry>]>>,
    pub(super) data: HashMap<Arc<str>, Arc<Entry>>,
    pub(super) deletes: HashMap<FileId, Arc<Entry>>,
    pub(super) index: DeleteIndex,
}

impl Cache {
    /// As much of the head, whose manifests these are, as `change` needs to know.
    pub(super) async fn live_files(
        &mut self,
        table: &TableVersion,
        manifests: &[ManifestFile],
        change: &Change,
    ) -> Result<LiveFiles> {
        let overwrites = matches!(change.kind, Kind::Overwrite { .. });
        let looks_for_duplicates = matches!(change.kind, Kind::Import { refuses_duplicates: true, .. });
        let needs_all = !change.removed().is_empty() || overwrites || looks_for_duplicates;
        let targets = change.read_set().into_iter().flat_map(|read| &read.targets);
        let origins: HashSet<&str> =
            change.rewrites().iter().flat_map(|r| &r.inputs).chain(targets).map(|task| &*task.manifest).collect();
        let removes_files = needs_all || !origins.is_empty() || matches!(change.kind, Kind::DropDeadDeletes);
        let (delete_manifests, mut data_manifests): (Vec<_>, Vec<_>) = manifests
            .iter()
            .filter(|manifest| removes_files && manifest.may_have_live_files())
            .partition(|m| m.holds_deletes);
        let mut by_manifest = self.read(table, &delete_manifests, &Stats::All).await?;
        let deletes: HashMap<_, _> =
            by_manifest.values().flat_map(|list| list.iter()).map(|e| (e.file.id(), e.clone())).collect();
        let index = DeleteIndex::new(table, deletes.values().cloned())?;

        let is_origin = |manifest: &&ManifestFile| origins.contains(&*manifest.path);
        if deletes.is_empty() && !needs_all && data_manifests.iter().copied().filter(is_origin).count() == origins.len()
        {
            data_manifests.retain(is_origin);
        }
        let placing = if overwrites { Overwrite::columns(table) } else { Vec::new() };
        let stats = Stats::only(index.equality_ids().into_iter().chain(placing));
        if self.data_stats.replace(stats.clone()).is_some_and(|earlier| earlier != stats) {
            self.manifests.retain(|(path, _), _| by_manifest.contains_key(path));
        }
        let data_lists = self.read(table, &data_manifests, &stats).await?;
        let mut data = HashMap::default();
        for entry in data_lists.values().flat_map(|list| list.iter()) {
            data.insert(entry.file.path.clone(), entry.clone());
        }
        by_manifest.extend(data_lists);
        Ok(LiveFiles { by_manifest, data, deletes, index })
    }

    async fn read(
        &mut self,
        table: &TableVersion,
        manifests: &[&ManifestFile],
        stats: &Stats,
    ) -> Result<HashMap<Arc<str>, Arc<[Arc<Entry>]>>> {
        let read = |manifest: &&ManifestFile| {
            let (table, manifest, stats) = (table.clone(), (*manifest).clone(), stats.clone());
            async move { Ok((key_of(&manifest), table.live_entries(&manifest, &stats).await?.into())) }
        };
        let unread =
            manifests.iter().filter(|manifest| !self.manifests.contains_key(&key_of(manifest))).map(read).collect();
        self.manifests.extend(run_all(unread, MANIFESTS_AT_ONCE).await?);
        Ok(manifests.iter().filter_map(|m| Some((m.path.clone(), self.manifests.get(&key_of(m))?.clone()))).collect())
    }

    /// The data files that a position delete file refers to. If metadata does not say, the file is read: a streaming
    /// writer's deletes are mostly of its own new files, and must not count against the whole partition.
    pub(super) async fn targets(
        &mut self,
        table: &TableVersion,
        delete: &Arc<Entry>,
    ) -> Result<Arc<HashSet<Arc<str>>>> {
        if let Some(only) = delete.file.only_target() {
            return Ok(Arc::new(HashSet::from_iter([only.into()])));
        }
        if let Some(known) = self.targets.get(&delete.file.id()) {
            return Ok(known.clone());
        }
        let targets = Arc::new(HashSet::from_iter(positions::read(table, delete, |_| true).await?.into_keys()));
        self.targets.insert(delete.file.id(), targets.clone());
        Ok(targets)
    }
}
