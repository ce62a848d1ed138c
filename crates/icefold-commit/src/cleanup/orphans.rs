//! Finds and deletes the files in a table's folder that no table reaches.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use foldhash::HashSet;
use iceberg::spec::MAIN_BRANCH;
use icefold_base::plural::agreeing;
use icefold_base::resources::{run_all, unless_cancelled};
use icefold_base::{Result, bail};
use icefold_storage::canonical::{folder_key, overlap, prefix_of, split};
use icefold_storage::{Listed, absolute_location};
use icefold_table::Table;
use icefold_table::history::format_time;
use tokio_util::sync::CancellationToken;

use super::candidates::Candidates;
use super::reach::Walk;
use super::unreadable::{doubt, stop_unless_ignored};
use super::{CATALOG_FORBIDS, DAY_MS};
use super::{files_stay, neighbours};
use crate::cleanup::{check_gc_enabled, may_delete_files};

/// Which files are orphans. The default is those in the table's location that are three days old.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct OrphanOptions {
    /// Only files last changed before this are orphans. It must be at least 24 hours ago.
    pub older_than: Option<DateTime<Utc>>,
    /// A folder of the table's to look in.
    pub location: Option<String>,
    /// Whether to find them and delete nothing.
    pub dry_run: bool,
    /// The most deletions at once.
    pub max_concurrent_deletes: Option<usize>,
    /// Files with the times they were last changed, to go by instead of listing the folder.
    pub file_list: Option<Vec<(String, DateTime<Utc>)>>,
    /// Schemes, separated by commas, that mean the same as another. `s3a` and `s3n` always mean `s3`.
    pub equal_schemes: HashMap<String, String>,
    /// Authorities, separated by commas, that mean the same as another.
    pub equal_authorities: HashMap<String, String>,
    /// What to do with a file that has the path of a live one, and another scheme or authority.
    pub prefix_mismatch_mode: PrefixMismatch,
}

/// What to do with a file that has the path of a live one, and another scheme or authority.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PrefixMismatch {
    /// Stop, before anything is deleted.
    #[default]
    Error,
    /// Keep it.
    Ignore,
    /// Take it for an orphan.
    Delete,
}

#[derive(Default)]
struct Stray {
    size: u64,
    /// A live file with its path, and another scheme or authority.
    resembles: Option<String>,
}

/// Deletes the orphans, and returns them in order with their size in all. `notice` hears of files that were kept.
pub async fn remove_orphan_files(
    table: &Table,
    options: &OrphanOptions,
    notice: &(dyn Fn(&str) + Send + Sync),
    cancel: &CancellationToken,
) -> Result<(Vec<Arc<str>>, u64)> {
    let table = table.refresh().await?;
    if !options.dry_run && !may_delete_files(&table)? {
        bail!(Denied, "no file was deleted, since {CATALOG_FORBIDS}; dry_run lists the orphans");
    }
    let strays = unless_cancelled(cancel, find_orphans(&table, options, notice)).await?;
    let orphans = strays.locations();
    if !options.dry_run {
        let deletion = table.storage().delete_with_checksums(orphans.clone(), options.max_concurrent_deletes);
        unless_cancelled(cancel, deletion).await?;
    }
    Ok((orphans, strays.files.values().map(|file| file.1.size).sum()))
}

async fn find_orphans(
    table: &Table,
    options: &OrphanOptions,
    notice: &(dyn Fn(&str) + Send + Sync),
) -> Result<Candidates<Stray>> {
    check_gc_enabled(table)?;
    table.check_not_encrypted()?;
    let now = Utc::now().timestamp_millis();
    let age = super::retention::max_age_in_athena(table)?.unwrap_or(0).max(3 * DAY_MS);
    let cutoff = options.older_than.map_or(now.saturating_sub(age), |time| time.timestamp_millis());
    if cutoff > now - DAY_MS {
        let time = format_time(cutoff);
        bail!(
            Invalid,
            "older_than is {time}, and must be at least 24 hours ago, since a writer may be about to commit a younger file"
        );
    }
    let root = root_to_clean(table, options)?;
    let (root_key, mut strays) = (folder_key(&root), Candidates::<Stray>::default());
    let (mut present, mut metadata_files, mut linked) = (HashSet::default(), Vec::new(), Vec::new());
    // A given list may cover other buckets, with the same paths in them.
    let full_root = absolute_location(&root)?;
    let is_in_store = |listed: &str| is_same_store(&full_root, listed, options);
    let mut consider = |file: Listed| {
        let key = strays.keys.of(&file.location);
        let Some(below_root) = key.strip_prefix(&root_key) else { return };
        if let Some(target) = file.link_target {
            return linked.push(target);
        }
        if is_metadata_file(below_root) && is_in_store(&file.location) {
            metadata_files.push(file.location.clone());
        }
        if file.modified_ms < cutoff && !is_exempt(table, below_root) {
            strays.files.insert(key.clone(), (file.location, Stray { size: file.size, resembles: None }));
        }
        present.insert(key);
    };
    match &options.file_list {
        Some(files) => files.iter().for_each(|(location, time)| consider(Listed::given(location, time))),
        None => table.storage().list(&root, &mut consider).await?,
    }
    linked.iter().for_each(|target| strays.spare(target));
    // Athena's count of earlier metadata files may be more than the log holds. Their names rise with time.
    if let Some(count) = table.properties().number::<usize>("vacuum_max_metadata_files_to_keep")? {
        metadata_files.sort_by_cached_key(|file| icefold_storage::natural_key(file));
        metadata_files.iter().rev().take(count.saturating_add(1)).for_each(|file| strays.spare(file));
    }

    let mut walk = Walk::default();
    if options.file_list.is_none() {
        check_listing(table, &root_key, &present).await?;
    }
    drop(present);
    let latest = table.refresh().await?;
    walk.everything(&latest, |live| strike_out(&mut strays, live, options)).await?;
    strays.files.retain(|_, (listed, stray)| stray.resembles.is_some() || is_in_store(listed));
    if strays.files.is_empty() {
        return Ok(strays);
    }
    if options.location.is_some() || options.file_list.is_some() {
        metadata_files.extend(metadata_files_around(table, &root).await?);
    }
    spare_other_tables(&latest, &root, metadata_files, &mut strays, notice).await?;
    // Old files may have been imported while the others were being read.
    walk.everything(&latest.refresh().await?, |live| strike_out(&mut strays, live, options)).await?;

    let mismatch = strays.files.values().find_map(|(listed, stray)| Some((listed, stray.resembles.as_ref()?)));
    match (mismatch, options.prefix_mismatch_mode) {
        (Some((listed, live)), PrefixMismatch::Error) => bail!(
            Invalid,
            "no file was deleted, since {listed} may or may not be the table's {live}; say so with equal_schemes or \
             equal_authorities, or set prefix_mismatch_mode to IGNORE or DELETE"
        ),
        (_, PrefixMismatch::Ignore) => strays.files.retain(|_, file| file.1.resembles.is_none()),
        _ => {}
    }
    Ok(strays)
}

fn root_to_clean(table: &Table, options: &OrphanOptions) -> Result<String> {
    let Some(asked) = &options.location else { return Ok(table.metadata().location().trim_end_matches('/').into()) };
    let is_own = |folder: &String| {
        prefix_of(folder).1 == prefix_of(asked).1 && folder_key(asked).starts_with(&folder_key(folder))
    };
    if !table.folders().iter().any(is_own) {
        bail!(
            Invalid,
            "the location {asked} is outside table {}, and every file there would look like an orphan; name a \
             folder within its location, write.data.path or write.metadata.path",
            table.name()
        );
    }
    if asked.starts_with("file:") { Ok(asked.trim_end_matches('/').into()) } else { absolute_location(asked) }
}

/// Hidden names are other programs' business, and the rest here are catalogs' own files.
fn is_exempt(table: &Table, below_root: &str) -> bool {
    let is_partition = |name: &str| {
        let fields = table.specs().flat_map(|spec| &spec.fields);
        name.split_once('=').is_some_and(|(before, _)| fields.into_iter().any(|field| field.name == before))
    };
    let name = split(below_root).1;
    let database = ["-wal", "-shm", "-journal"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
    below_root.split('/').any(|name| name.starts_with(['_', '.']) && !is_partition(name))
        || name == "version-hint.text"
        || [".db", ".sqlite", ".sqlite3"].iter().any(|end| database.ends_with(end))
}

/// A current file that the listing lacks means that paths are spelled in some way that is not understood here.
async fn check_listing(table: &Table, root_key: &str, present: &HashSet<String>) -> Result<()> {
    let (mut walk, mut keys, mut checks) = (Walk::default(), icefold_storage::canonical::Keys::default(), Vec::new());
    let manifests = walk.manifests(table, table.head(MAIN_BRANCH)?.cloned().into_iter().collect()).await?;
    let note = |file: &icefold_table::manifest::DataFile| {
        let key = keys.of(&file.path);
        if key.starts_with(root_key) && !present.contains(&key) {
            let (storage, path) = (table.storage().clone(), file.path.clone());
            checks.push(async move {
                if !storage.exists(&path).await? {
                    bail!(Corrupt, "no file was deleted, since the table has {path}, which is not there");
                }
                Ok(())
            });
        }
    };
    walk.files(table, manifests, note).await?;
    run_all(checks, 16).await.map(drop)
}

/// The metadata files of any table that `root` lies in, which a listing of `root` alone would miss.
async fn metadata_files_around(table: &Table, root: &str) -> Result<Vec<Arc<str>>> {
    let (location, mut files) = (table.metadata().location().trim_end_matches('/'), Vec::new());
    let above = std::iter::successors(Some(root), |folder| Some(folder.rsplit_once('/')?.0));
    let mut folders = Vec::from_iter(above.take_while(|folder| folder_key(folder).len() > folder_key(location).len()));
    folders.push(location);
    for folder in folders {
        let mut keep = |file: Listed| files.extend(is_metadata_file(&file.location).then_some(file.location));
        table.storage().list(&format!("{folder}/metadata"), &mut keep).await?;
    }
    Ok(files)
}

/// How another table of the catalog may have come to hold files under the folder being cleaned.
#[derive(Clone, Copy)]
enum Relation {
    WritesThere,
    Borrows,
}

async fn spare_other_tables(
    table: &Table,
    root: &str,
    metadata_files: Vec<Arc<str>>,
    strays: &mut Candidates<Stray>,
    notice: &(dyn Fn(&str) + Send + Sync),
) -> Result<()> {
    let (mut known, mut others) = (vec![table.clone()], Vec::new());
    let mut unrelated = Vec::new();
    let (tables, unreadable) = neighbours::in_catalog(table, |_| true).await?;
    let tell = |spared: usize, owner: &str| {
        if spared > 0 {
            notice(&format!(
                "{}, since {} to {owner}",
                files_stay(spared),
                agreeing(spared, "it belongs", "they belong")
            ));
        }
    };
    for other in unreadable {
        let before = strays.files.len();
        if let Some(note) = other.files(table, &[root.to_owned()], |location| strays.spare(location)).await? {
            notice(&note);
        }
        tell(before - strays.files.len(), &format!("table {}", other.name));
    }
    for table in tables {
        let relation = if table.folders().iter().any(|folder| overlap(folder, root)) {
            Relation::WritesThere
        } else if neighbours::borrows(&table) {
            Relation::Borrows
        } else {
            unrelated.push(table);
            continue;
        };
        known.push(table.clone());
        others.push((format!("table {}", table.name()), table, Vec::new(), Some(relation)));
    }
    for (table, versions) in neighbours::in_files(&known, metadata_files).await? {
        let label = format!("the table whose metadata is {}", table.metadata_location().unwrap_or_default());
        others.push((label, table, versions, None));
    }
    let own_key = folder_key(table.metadata().location());
    for (label, table, versions, relation) in others {
        let before = strays.files.len();
        versions.iter().for_each(|file| strays.spare(file));
        // A table inside this one has its own orphans, and its own rules for them.
        let key = folder_key(table.metadata().location());
        if !own_key.starts_with(&key) {
            strays.files.retain(|file, _| !file.starts_with(&key));
        }
        let spare = |location: &str| strays.spare(location);
        let walked = match relation {
            // No catalog has it, and it may be half deleted.
            None => Walk::allowing_missing().everything(&table, spare).await,
            Some(Relation::Borrows) => Walk::of_neighbour(&table, spare).await,
            Some(Relation::WritesThere) => Walk::default().everything(&table, spare).await,
        };
        walked.map_err(|cause| doubt(&label, cause))?;
        tell(before - strays.files.len(), &label);
    }
    // Only a table's manifests remember where an earlier `write.data.path` was.
    for other in unrelated {
        let before = strays.files.len();
        if before == 0 {
            break;
        }
        if let Err(cause) = Walk::of_neighbour(&other, |location| strays.spare(location)).await {
            notice(&stop_unless_ignored(table, other.name(), cause)?);
        }
        tell(before - strays.files.len(), &format!("table {}", other.name()));
    }
    Ok(())
}

fn is_metadata_file(path: &str) -> bool {
    path.ends_with(".metadata.json") || path.ends_with(".metadata.json.gz")
}

/// Takes the file at the location `live` out of `strays`, or marks the one that only resembles it.
fn strike_out(strays: &mut Candidates<Stray>, live: &str, options: &OrphanOptions) {
    let key = strays.keys.of(live);
    let Some((listed, stray)) = strays.files.get_mut(&key) else { return };
    if is_same_store(live, listed, options) {
        strays.files.remove(&key);
    } else {
        stray.resembles = Some(live.into());
    }
}

/// Whether `listed` has the scheme and authority of `own`, as far as that has them.
fn is_same_store(own: &str, listed: &str, options: &OrphanOptions) -> bool {
    let meaning = |name: &str, equal: &HashMap<String, String>| {
        let is_named = |names: &&String| names.split(',').any(|each| each.trim().eq_ignore_ascii_case(name));
        equal.iter().find(|pair| is_named(&pair.0)).map_or(name.into(), |pair| pair.1.trim().to_lowercase())
    };
    let scheme = |name: &str| match meaning(name, &options.equal_schemes).as_str() {
        "s3a" | "s3n" => "s3".to_owned(),
        "" => "file".to_owned(),
        other => other.to_owned(),
    };
    let authority = |name: &str| meaning(name, &options.equal_authorities);
    let (own, other) = (prefix_of(own), prefix_of(listed));
    (own.0.is_empty() || scheme(&own.0) == scheme(&other.0))
        && (own.1.is_empty() || authority(&own.1) == authority(&other.1))
}
