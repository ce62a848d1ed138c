//! Changes an Iceberg table: snapshots with their validation, metadata updates, rollback and clean-up.
//!
//! Start at [`commit`], which takes a [`Change`] and retries when another writer is faster. [`update()`] does the same
//! for metadata alone. The rule on files is that none is deleted unless it is certain that no commit refers to it.
//!
//! This crate is a part of [Icefold](https://docs.rs/icefold). Only what that crate re-exports is a stable API.

mod attempts;
pub mod bookmark;
mod carry;
mod change;
pub mod cleanup;
mod dead_deletes;
mod delete_compaction;
#[cfg(test)]
mod fixtures;
mod landing;
mod live_files;
mod merge;
mod overwrite;
pub mod publish;
pub mod purge;
mod retry;
pub mod rollback;
mod send;
mod snapshot;
pub mod statistics;
mod summary;
mod update;
mod validate;

pub use attempts::{MAX_REPLANS, check_committable, commit};
pub use change::{
    Change, Committed, Kind, Outcome, Outdated, PropertyChange, ReadSet, Rewrite, RowChange, SequencedFile,
};
pub use delete_compaction::{CompactedDeletes, DeleteCompaction};
pub use landing::{Landing, Replacement};
pub use merge::Regrouping;
pub use overwrite::{Overwrite, OwnScan};
pub use update::update;
