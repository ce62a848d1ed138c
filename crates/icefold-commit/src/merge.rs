//! Writes some manifests again as fewer, or in the order of their partitions.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use iceberg::spec::MAIN_BRANCH;
use icefold_base::Result;
use icefold_storage::NewFiles;
use icefold_table::manifest::{Entry, ManifestFile, ManifestWriter, Stats, Status};
use icefold_table::{TableVersion, Value};

/// Manifests of one spec, to be written again by ranges of their partitions.
#[derive(Debug, Clone)]
pub struct Regrouping {
    /// The manifests.
    pub sources: Vec<ManifestFile>,
    /// The places, in the spec, of the fields that decide which files share a manifest.
    pub sort_by: Vec<usize>,
}

/// The groups of `list` that the table's properties ask to merge. The newest manifests come first.
pub(super) fn bins(table: &TableVersion, list: &[ManifestFile]) -> Result<Vec<Vec<ManifestFile>>> {
    let (Some(min_count), target) = (table.properties().manifests_to_merge()?, table.properties().manifest_size()?)
    else {
        return Ok(Vec::new());
    };
    let mut kinds: BTreeMap<(bool, i32), Vec<Vec<ManifestFile>>> = BTreeMap::new();
    // Filled from the oldest on, so that full bins stay as they are while new manifests arrive.
    for manifest in list.iter().rev() {
        let bins = kinds.entry((manifest.holds_deletes, manifest.spec_id)).or_default();
        let fits = |bin: &&mut Vec<ManifestFile>| bytes_of(bin).saturating_add(manifest.length as u64) <= target;
        match bins.last_mut().filter(fits) {
            Some(bin) => bin.insert(0, manifest.clone()),
            None => bins.push(vec![manifest.clone()]),
        }
    }
    let is_due = |bin: &Vec<ManifestFile>| {
        let newest = list.iter().find(|manifest| manifest.holds_deletes == bin[0].holds_deletes);
        let is_growing = newest.is_some_and(|newest| newest.path == bin[0].path);
        let is_writable = table.spec(bin[0].spec_id).is_ok_and(|spec| spec.check_known().is_ok());
        is_writable && bin.len() > 1 && (!is_growing || bin.len() >= min_count)
    };
    Ok(kinds.into_values().flatten().filter(is_due).collect())
}

fn bytes_of(manifests: &[ManifestFile]) -> u64 {
    manifests.iter().map(|manifest| manifest.length as u64).sum()
}

/// One manifest with the entries of `bin`. What the snapshot itself adds and removes is still marked so.
pub(super) async fn merge(
    table: &TableVersion,
    files: &NewFiles,
    bin: &[ManifestFile],
    snapshot_id: i64,
) -> Result<Vec<ManifestFile>> {
    let mut writer = ManifestWriter::new(table, files, bin[0].spec_id, bin[0].holds_deletes, snapshot_id)?.unsplit();
    let mut lists = table.entries_in_order(bin.to_vec(), Stats::All);
    while let Some(entries) = lists.try_next().await? {
        for entry in entries {
            match (entry.status, entry.snapshot_id == snapshot_id) {
                (Status::Added, true) => {
                    writer.add(&entry.file, Some(entry.sequence_number).filter(|&number| number != i64::MAX)).await?
                }
                (Status::Deleted, true) => writer.carry(&entry, Status::Deleted).await?,
                (Status::Deleted, false) => {}
                _ => writer.carry(&entry, Status::Existing).await?,
            }
        }
    }
    writer.finish().await
}

impl Regrouping {
    /// All manifests of a spec on main, unless they are as few as they can be. Data and deletes count apart.
    pub async fn plan(table: &TableVersion, spec_id: i32, sort_by: Vec<usize>) -> Result<Option<Self>> {
        table.spec(spec_id)?.check_known()?;
        let Some(head) = table.head(MAIN_BRANCH)? else { return Ok(None) };
        let (all, target) = (table.manifests(head).await?, table.properties().manifest_size()?);
        let mut sources = Vec::new();
        for holds_deletes in [false, true] {
            let own = Vec::from_iter(
                all.iter().filter(|m| (m.spec_id, m.holds_deletes) == (spec_id, holds_deletes)).cloned(),
            );
            if own.len() > 1 || bytes_of(&own) > target {
                for manifest in own {
                    sources.push(table.with_counts(manifest).await?);
                }
            }
        }
        Ok((!sources.is_empty()).then_some(Self { sources, sort_by }))
    }

    /// The new manifests. Sources are read twice, so that only partition values and encoded bytes are ever held.
    pub(super) async fn write(
        &self,
        table: &TableVersion,
        files: &NewFiles,
        snapshot_id: i64,
    ) -> Result<Vec<ManifestFile>> {
        let mut written = Vec::new();
        for holds_deletes in [false, true] {
            let sources: Vec<_> = self.sources.iter().filter(|m| m.holds_deletes == holds_deletes).cloned().collect();
            let Some(spec_id) = sources.first().map(|first| first.spec_id) else { continue };
            let mut partitions = Vec::new();
            let is_live = |entry: &Entry| entry.status != Status::Deleted;
            let mut lists = table.entries_in_order(sources.clone(), Stats::none());
            while let Some(entries) = lists.try_next().await? {
                partitions.extend(entries.into_iter().filter(is_live).map(|entry| entry.file.partition.values));
            }
            let key = |entry: usize| -> Vec<&Option<Value>> {
                self.sort_by.iter().filter_map(|&place| partitions[entry].get(place)).collect()
            };
            let mut order = Vec::from_iter(0..partitions.len());
            order.sort_by_cached_key(|&entry| key(entry));
            let count = bytes_of(&sources).div_ceil(table.properties().manifest_size()?) as usize;
            let count = count.min(order.len());
            let mut homes = vec![0; order.len()];
            order.iter().enumerate().for_each(|(rank, &entry)| homes[entry] = rank * count / order.len());

            let writer = || Ok(ManifestWriter::new(table, files, spec_id, holds_deletes, snapshot_id)?.unsplit());
            let mut writers = (0..count).map(|_| writer()).collect::<Result<Vec<_>>>()?;
            let mut homes = homes.into_iter();
            let mut lists = table.entries_in_order(sources, Stats::All);
            while let Some(entries) = lists.try_next().await? {
                for entry in entries.into_iter().filter(is_live) {
                    let Some(home) = homes.next() else {
                        icefold_base::bail!(Corrupt, "a manifest changed while it was being read")
                    };
                    writers[home].carry(&entry, Status::Existing).await?;
                }
            }
            for writer in writers {
                written.extend(writer.finish().await?);
            }
        }
        Ok(written)
    }
}
