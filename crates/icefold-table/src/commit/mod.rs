//! The one commit path: builds a snapshot on the branch's head, and retries when another writer is faster.
//!
//! The rule on files is that none is deleted unless it is certain that no commit refers to it.

mod bookmark;
mod dead_deletes;
mod live_files;
mod merge;
mod overwrite;
mod retry;
mod snapshot;
mod summary;
mod update;
mod validate;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use bookmark::{Bookmark, Proof};
use iceberg::TableRequirement;
use iceberg::spec::{FormatVersion, Operation, SnapshotRef};
pub use merge::Regrouping;
pub use overwrite::{Overwrite, OwnScan};
use tokio_util::sync::CancellationToken;

use self::retry::Backoff;
use self::snapshot::SnapshotBuilder;
use crate::catalog::{Commit, CommitOutcome};
use crate::manifest::{DataFile, Entry, FileId};
use crate::predicate::Predicate;
use crate::scan::ScanTask;
use crate::{Error, ErrorKind, Result, Table, bail, error};

/// What one snapshot does.
#[derive(Debug, Clone)]
pub struct Change {
    /// What it is recorded as.
    pub operation: Operation,
    /// The branch it extends.
    pub branch: String,
    /// New data and delete files, which take the commit's sequence number.
    pub added: Vec<DataFile>,
    /// Files that it removes, which must be there.
    pub removed: Vec<FileId>,
    /// Files that it replaces with others of the same rows.
    pub rewrites: Vec<Rewrite>,
    /// Whether it drops every delete file that reaches no data, and not only those beside the rewritten files.
    pub drops_all_dead_deletes: bool,
    /// New delete files that say what some removed ones said, each with the sequence number that it takes.
    pub restated: Vec<(DataFile, i64)>,
    /// Rows that it removes, whatever files they are in by then.
    pub overwrites: Option<Overwrite>,
    /// The scans of the same branch that an overwrite's new rows were made from.
    pub own_scans: Vec<OwnScan>,
    /// Manifests that it writes again, which must be there.
    pub regroups: Option<Regrouping>,
    /// What it was worked out from.
    pub premise: Option<Premise>,
    /// Table properties that it sets, each with the value that it must still have.
    pub properties: HashMap<String, (Option<String>, String)>,
    /// How far it takes the table in some source.
    pub bookmark: Option<Bookmark>,
    /// Whether the added files were there before, and so may be in the table already, which is an error.
    pub refuses_duplicates: bool,
}

/// What must not have changed for a change that deletes rows to be right.
#[derive(Debug, Clone)]
pub struct Premise {
    /// The snapshot that was read.
    pub start: SnapshotRef,
    /// The table's version then, which decided the kind of the delete files.
    pub version: FormatVersion,
    /// The data files that new position deletes refer to, with the deletes that they had.
    pub targets: Vec<Arc<ScanTask>>,
    /// Set if no rows that may match this can have been added since.
    pub no_new_rows: Option<Predicate>,
}

/// Some files, replaced by others that hold the same live rows.
#[derive(Debug, Clone)]
pub struct Rewrite {
    /// The snapshot in which the rows were read.
    pub start: SnapshotRef,
    /// What was read, with the deletes that were applied.
    pub inputs: Vec<Arc<ScanTask>>,
    /// What was written.
    pub outputs: Vec<DataFile>,
    /// Whether the outputs take the start's sequence number, so that later equality deletes still reach their rows.
    pub keeps_sequence_number: bool,
}

/// What became of a [`Change`].
#[derive(Debug)]
#[must_use]
pub enum Outcome {
    /// It landed.
    Committed(Committed),
    /// There turned out to be nothing to change.
    Unchanged,
    /// Nothing landed, because these rewrites, by their place in the change, no longer hold for the reasons given.
    /// The others can be committed without them.
    Outdated(Vec<(usize, String)>),
}

/// A snapshot that landed.
#[derive(Debug, Clone)]
pub struct Committed {
    /// The snapshot.
    pub snapshot: SnapshotRef,
    /// The delete files that it dropped because they reach no data.
    pub dead_deletes: Vec<Arc<Entry>>,
    /// How many tries it took.
    pub attempts: u32,
    /// How long.
    pub duration: Duration,
}

impl Change {
    /// A change that does nothing yet.
    pub fn new(operation: Operation, branch: &str) -> Self {
        Self {
            operation,
            branch: branch.into(),
            added: Vec::new(),
            removed: Vec::new(),
            rewrites: Vec::new(),
            drops_all_dead_deletes: false,
            restated: Vec::new(),
            overwrites: None,
            own_scans: Vec::new(),
            regroups: None,
            premise: None,
            properties: HashMap::new(),
            bookmark: None,
            refuses_duplicates: false,
        }
    }
}

impl Table {
    /// Refuses a table that no commit could be made to, so that no work is wasted on it.
    pub fn check_committable(&self) -> Result<()> {
        self.check_not_encrypted()?;
        Backoff::for_commit(self)?;
        Backoff::for_status_check(self)?;
        let properties = self.properties();
        properties.manifest_codec()?;
        properties.metadata_is_zipped()?;
        properties.manifest_size()?;
        properties.manifests_to_merge()?;
        properties.flag("write.metadata.delete-after-commit.enabled", false)?;
        self.check_folder("write.metadata.path")?;
        self.storage().check_reachable(&self.metadata_path("x"))?;
        let rebuilt = self.metadata_file().updated(self.metadata_location(), &[]);
        rebuilt
            .map(drop)
            .map_err(|cause| error!(Unsupported, "the metadata of table {} cannot be updated: {cause}", self.name()))
    }

    /// Commits `change`, whose files must have been synced.
    ///
    /// After an error of any kind but [`ErrorKind::CommitUnknown`], the change certainly did not land and its files
    /// may be deleted. Cancelling takes effect between attempts.
    pub async fn commit(&self, change: &Change, cancel: &CancellationToken) -> Result<Outcome> {
        let mut builder = SnapshotBuilder::new(self, change);
        let outcome = self.try_until_settled(&mut builder, cancel).await;
        match &outcome {
            Ok(Outcome::Committed(_)) => builder.discard_unused().await,
            Err(error) if error.kind() == ErrorKind::CommitUnknown => {}
            _ => builder.discard_all().await,
        }
        outcome
    }

    async fn try_until_settled(
        &self,
        builder: &mut SnapshotBuilder<'_>,
        cancel: &CancellationToken,
    ) -> Result<Outcome> {
        let (started, mut backoff) = (Instant::now(), Backoff::for_commit(self)?);
        let mut table = self.refresh().await?;
        loop {
            let attempt = match builder.build(&table).await? {
                Ok(attempt) => attempt,
                Err(outcome) => return Ok(outcome),
            };
            let (snapshot, commit) = (attempt.snapshot, attempt.commit);
            let has_landed = |table: &Table| table.metadata().snapshot_by_id(snapshot.snapshot_id()).is_some();
            if cancel.is_cancelled() {
                commit.files.discard().await;
                bail!(Cancelled, "the statement was cancelled");
            }
            let Some(newer) = table.send(&commit, has_landed).await? else {
                let (attempts, duration) = (backoff.attempts(), started.elapsed());
                return Ok(Outcome::Committed(Committed {
                    snapshot,
                    dead_deletes: attempt.dead_deletes,
                    attempts,
                    duration,
                }));
            };
            backoff.wait(&newer, cancel).await?;
            table = newer.refresh().await?;
        }
    }

    /// That this is still the same table, or still none.
    fn identity(&self) -> Vec<TableRequirement> {
        vec![if self.is_staged() {
            TableRequirement::NotExist
        } else {
            TableRequirement::UuidMatch { uuid: self.metadata().uuid() }
        }]
    }

    /// Gives `commit` to the catalog. `None` if it landed, or the table's newer version if it lost a race.
    async fn send(&self, commit: &Commit, has_landed: impl Fn(&Table) -> bool) -> Result<Option<Table>> {
        let answer = self.catalog().commit(commit).await;
        let (rejection, is_certain) = match answer {
            Ok(CommitOutcome::Committed) => {
                self.delete_evicted_metadata(commit).await;
                return Ok(None);
            }
            Ok(CommitOutcome::LostRace) => (None, true),
            Ok(CommitOutcome::Rejected(error)) => (Some(error), true),
            Err(error) => (Some(error), false),
        };
        // A client that resends a request is refused the second time, so even a refusal is checked.
        let mut checks = Backoff::for_status_check(self).unwrap_or_else(|_| Backoff::once());
        let latest = loop {
            match Self::load(self.catalog(), self.storage(), self.name()).await {
                Ok(Some(latest)) if has_landed(&latest) => return Ok(None),
                Ok(latest) if is_certain => break latest,
                _ if checks.pause().await => {}
                checked => return Err(self.unknown(rejection.or(checked.err()))),
            }
        };
        commit.files.discard().await;
        match (rejection, latest) {
            (Some(error), _) if error.kind() == ErrorKind::CommitUnknown => {
                Err(Error::new(ErrorKind::Catalog, error.to_string()))
            }
            (Some(error), _) => Err(error.context(format_args!("cannot commit to table {}", self.name()))),
            (None, Some(_)) if self.is_staged() => bail!(AlreadyExists, "table {} already exists", self.name()),
            (None, Some(latest)) if latest.metadata().uuid() == self.metadata().uuid() => Ok(Some(latest)),
            (None, None) if self.is_staged() => Ok(Some(self.clone())),
            (None, _) => bail!(NotFound, "table {} was dropped", self.name()),
        }
    }

    fn unknown(&self, cause: Option<Error>) -> Error {
        let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        error!(
            CommitUnknown,
            "it is unknown whether the commit to table {} landed{cause}; no file was deleted, so look at its snapshots before running again",
            self.name()
        )
    }

    /// The commit has landed, so a failure here only leaves orphans.
    async fn delete_evicted_metadata(&self, commit: &Commit) {
        let evicted = Vec::from_iter(commit.evicted.lock().drain(..).map(Arc::from));
        if !evicted.is_empty() {
            self.storage().delete_with_checksums(evicted, None).await.ok();
        }
    }
}
