//! What a snapshot does, and what became of it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use iceberg::spec::{FormatVersion, Operation, SnapshotRef};
use icefold_data::moves::Moves;
use icefold_table::manifest::{Content, DataFile, Entry, FileId, Status};
use icefold_table::predicate::Predicate;
use icefold_table::properties::Verb;
use icefold_table::scan::ScanTask;

use crate::bookmark::Bookmark;
use crate::{Landing, Overwrite, OwnScan, Regrouping};

/// What one snapshot does to a branch.
#[derive(Debug, Clone)]
pub struct Change {
    /// The branch that it extends.
    pub branch: String,
    /// What it does there.
    pub kind: Kind,
    /// How its snapshot enters the table.
    pub landing: Landing,
}

/// The kinds of change. Each has its own validation.
#[derive(Debug, Clone)]
pub enum Kind {
    /// Adds new data files.
    Append(Vec<DataFile>),
    /// Adds data files that were there before.
    Import {
        /// The files.
        files: Vec<DataFile>,
        /// The name mapping that they need, and the record of their source.
        properties: Vec<PropertyChange>,
        /// Whether a file that the table has already is an error.
        refuses_duplicates: bool,
    },
    /// Replaces rows, whatever files they are in by then.
    Overwrite {
        /// The new data files.
        files: Vec<DataFile>,
        /// The rows that go.
        replaced: Overwrite,
        /// The scans of the same branch that the new rows were made from.
        own_scans: Vec<OwnScan>,
    },
    /// Adds data files and equality deletes, which hold whatever other writers do.
    Upsert {
        /// The files of both kinds.
        files: Vec<DataFile>,
        /// How far that takes the table in its source.
        bookmark: Option<Bookmark>,
    },
    /// Removes rows that a scan has found, and adds others.
    Rows(RowChange),
    /// Replaces equality deletes, which it supersedes, with the positions of their rows.
    ConvertDeletes {
        /// The new delete files, and the old ones.
        change: RowChange,
        /// The data files that were searched for the keys. The old ones must reach no other.
        searched: HashSet<Arc<str>>,
    },
    /// Replaces data files with others of the same rows.
    RewriteData(Vec<Rewrite>),
    /// Replaces position delete files with others that say the same.
    RewriteDeletes {
        /// The data files that they refer to.
        read_set: ReadSet,
        /// The old ones, which must be there.
        removed: Vec<FileId>,
        /// The new ones.
        added: Vec<SequencedFile>,
    },
    /// Drops every delete file that reaches no data.
    DropDeadDeletes,
    /// Writes manifests again without their entries for removed files, which hold those files' bounds and partitions.
    DropRemovedEntries,
    /// Writes manifests again, which must be there.
    RewriteManifests(Regrouping),
}

/// Rows deleted by position, by rewriting files, or by both, and rows added.
#[derive(Debug, Clone)]
pub struct RowChange {
    /// What it was worked out from.
    pub read_set: ReadSet,
    /// New data files, and new position delete files or deletion vectors.
    pub added: Vec<DataFile>,
    /// The delete files that those stand in for, which must be there.
    pub superseded: Vec<FileId>,
    /// Data files that are written again without the rows, or only removed.
    pub rewrites: Vec<Rewrite>,
}

/// A new file that takes an earlier sequence number than its commit's.
#[derive(Debug, Clone)]
pub struct SequencedFile {
    /// The file.
    pub file: DataFile,
    /// Its data sequence number.
    pub sequence_number: i64,
}

/// A table property that is set along with a snapshot.
#[derive(Debug, Clone)]
pub struct PropertyChange {
    /// Its name.
    pub key: String,
    /// The value that it must still have.
    pub before: Option<String>,
    /// The value that it gets.
    pub after: String,
}

/// What a change has read, and so what other writers must not have changed.
#[derive(Debug, Clone)]
pub struct ReadSet {
    /// The snapshot that was read, if the branch had any.
    pub start: Option<SnapshotRef>,
    /// The table's version then, which decided the kind of the delete files.
    pub version: FormatVersion,
    /// The data files that new position deletes refer to, with the deletes that they had.
    pub targets: Vec<Arc<ScanTask>>,
    /// Whether rows of those are written again. One that another writer has deleted since would come back.
    pub copies_rows: bool,
    /// Set if no rows that may match can have been added since, by the isolation level of this kind of statement.
    pub no_new_rows: Option<(Predicate, Verb)>,
}

impl ReadSet {
    /// Nothing yet, of `start`.
    pub fn new(start: Option<&SnapshotRef>, version: FormatVersion) -> Self {
        Self { start: start.cloned(), version, targets: Vec::new(), copies_rows: false, no_new_rows: None }
    }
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
    /// Where the rows went. With it, later position deletes are carried onto the outputs, and without it they conflict.
    pub moves: Option<Arc<Moves>>,
}

/// What became of a [`Change`].
#[derive(Debug)]
#[must_use]
pub enum Outcome {
    /// It landed.
    Committed(Committed),
    /// There turned out to be nothing to change.
    Unchanged,
    /// Nothing landed, because these rewrites no longer hold. The others can be committed without them.
    Outdated(Vec<Outdated>),
}

/// A rewrite that another writer got in the way of.
#[derive(Debug)]
pub struct Outdated {
    /// Its place among the change's rewrites.
    pub place: usize,
    /// What the other writer did.
    pub reason: String,
}

/// A snapshot that landed.
#[derive(Debug, Clone)]
pub struct Committed {
    /// The snapshot.
    pub snapshot: SnapshotRef,
    /// The delete files that it dropped because they reach no data.
    pub dead_deletes: Vec<Arc<Entry>>,
    /// The rows that other writers deleted from its inputs, and that it deletes from its outputs.
    pub deletes_carried: u64,
    /// What went wrong after it had landed.
    pub note: Option<String>,
    /// How many tries it took.
    pub attempts: u32,
    /// How long.
    pub duration: Duration,
}

impl Change {
    /// `kind`, on `branch`.
    pub fn new(branch: &str, kind: Kind) -> Self {
        Self { branch: branch.into(), kind, landing: Landing::Head }
    }

    /// What the snapshot is recorded as.
    pub(crate) fn operation(&self) -> Operation {
        let outputs = self.rewrites().iter().flat_map(|rewrite| &rewrite.outputs);
        let is_data = |file: &DataFile| file.content == Content::Data;
        let adds_rows = self.added().iter().chain(outputs).any(is_data);
        match &self.kind {
            Kind::Append(_) | Kind::Import { .. } => Operation::Append,
            // An append can be published onto any later snapshot, where the rows that a MERGE missed may exist.
            Kind::Rows(own)
                if own.rewrites.is_empty()
                    && own.added.iter().all(is_data)
                    && matches!(self.landing, Landing::Head) =>
            {
                Operation::Append
            }
            Kind::Overwrite { .. } | Kind::Upsert { .. } | Kind::Rows(_) if adds_rows => Operation::Overwrite,
            Kind::Overwrite { .. } | Kind::Upsert { .. } | Kind::Rows(_) => Operation::Delete,
            // Java's rewrites look for new position deletes only in deletes and overwrites. One that missed these
            // would count on the equality deletes to reach its outputs, and bring their rows back.
            Kind::ConvertDeletes { .. } => Operation::Delete,
            Kind::RewriteData(_)
            | Kind::RewriteDeletes { .. }
            | Kind::DropDeadDeletes
            | Kind::DropRemovedEntries
            | Kind::RewriteManifests(_) => Operation::Replace,
        }
    }

    /// Whether the branch has the same rows afterwards.
    pub(crate) fn keeps_rows(&self) -> bool {
        matches!(self.kind, Kind::ConvertDeletes { .. }) || self.operation() == Operation::Replace
    }

    fn row_change(&self) -> Option<&RowChange> {
        match &self.kind {
            Kind::Rows(change) | Kind::ConvertDeletes { change, .. } => Some(change),
            _ => None,
        }
    }

    /// The new files that take the commit's own sequence number, apart from those of rewrites.
    pub(crate) fn added(&self) -> &[DataFile] {
        match &self.kind {
            Kind::Append(files)
            | Kind::Import { files, .. }
            | Kind::Overwrite { files, .. }
            | Kind::Upsert { files, .. } => files,
            _ => self.row_change().map_or(&[], |own| &own.added),
        }
    }

    /// The delete files that it removes by name.
    pub(crate) fn removed(&self) -> &[FileId] {
        match &self.kind {
            Kind::RewriteDeletes { removed, .. } => removed,
            _ => self.row_change().map_or(&[], |own| &own.superseded),
        }
    }

    pub(crate) fn rewrites(&self) -> &[Rewrite] {
        match &self.kind {
            Kind::RewriteData(rewrites) => rewrites,
            _ => self.row_change().map_or(&[], |own| &own.rewrites),
        }
    }

    pub(crate) fn read_set(&self) -> Option<&ReadSet> {
        match &self.kind {
            Kind::RewriteDeletes { read_set, .. } => Some(read_set),
            _ => self.row_change().map(|own| &own.read_set),
        }
    }
}

impl Rewrite {
    /// How `output` will stand in a snapshot with the sequence number `committed_at`.
    pub(super) fn entry_of(&self, output: &DataFile, committed_at: i64) -> Entry {
        Entry {
            status: Status::Added,
            snapshot_id: self.start.snapshot_id(),
            sequence_number: if self.keeps_sequence_number { self.start.sequence_number() } else { committed_at },
            file_sequence_number: Some(committed_at),
            file: output.clone(),
        }
    }
}
