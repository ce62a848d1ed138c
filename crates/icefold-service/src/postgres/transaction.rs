//! Transaction blocks. Every statement commits by itself, so a block can stop what follows an error, and undo nothing.

use icefold_base::bail;
use pgwire::messages::response::TransactionStatus;

use super::command::{Access, Command};
use crate::failure::{Failure, Kind, Result};

/// Where a connection stands.
#[derive(Debug, Default)]
pub(super) struct Transaction {
    /// Whether BEGIN has been said. Otherwise all else here lasts for one query string, or until the next Sync.
    is_block: bool,
    access: Access,
    has_written: bool,
    is_partway: bool,
    has_failed: bool,
    /// As each transaction begins.
    is_read_only_by_default: bool,
}

impl Transaction {
    pub(super) fn is_read_only(&self) -> bool {
        self.access.unwrap_or(self.is_read_only_by_default)
    }

    pub(super) fn set_default(&mut self, access: Access) {
        // A block keeps the access that it began with.
        self.access = self.access.or(self.is_block.then_some(self.is_read_only_by_default));
        self.is_read_only_by_default = access.unwrap_or(self.is_read_only_by_default);
    }

    pub(super) fn set_access(&mut self, access: Access) {
        self.access = access.or(self.access);
    }

    pub(super) fn begin(&mut self, access: Access) {
        self.is_block = true;
        self.set_access(access);
    }

    /// Fails if an error has ended the block's work.
    pub(super) fn check_may_run(&self, command: &Command) -> Result<()> {
        if self.has_failed && !matches!(command, Command::Commit | Command::Rollback | Command::Empty) {
            let message = "current transaction is aborted, commands ignored until end of transaction block";
            return Err(Failure::new(Kind::InFailedBlock, message));
        }
        Ok(())
    }

    /// For a statement that has committed a part of its work, and may yet fail.
    pub(super) fn note_partial_write(&mut self) {
        self.is_partway = true;
    }

    pub(super) fn note_write(&mut self) {
        (self.has_written, self.is_partway) = (true, false);
    }

    /// Takes note of `failure`, and gives it as the client should read it.
    pub(super) fn note_failure(&mut self, mut failure: Failure) -> Failure {
        self.has_failed = self.is_block;
        if self.has_written && failure.kind != Kind::InFailedBlock {
            failure.message += "; the writes before this statement stay committed";
        }
        self.has_written |= std::mem::take(&mut self.is_partway);
        self.has_written |= failure.kind == Kind::Engine(icefold_base::ErrorKind::CommitUnknown);
        failure
    }

    /// Ends it by COMMIT, or else by ROLLBACK, and returns the tag of the answer.
    pub(super) fn end(&mut self, commits: bool) -> Result<&'static str> {
        let (commits, has_written) = (commits && !self.has_failed, self.has_written);
        self.reset();
        if has_written && !commits {
            bail!(
                Unsupported,
                "nothing was undone: every statement commits by itself; rollback_to_snapshot takes a table back"
            );
        }
        Ok(if commits { "COMMIT" } else { "ROLLBACK" })
    }

    /// Ends it unless it is a block, once the client has had all its answers.
    pub(super) fn end_turn(&mut self) -> TransactionStatus {
        match (self.is_block, self.has_failed) {
            (true, true) => TransactionStatus::Error,
            (true, false) => TransactionStatus::Transaction,
            (false, _) => {
                self.reset();
                TransactionStatus::Idle
            }
        }
    }

    fn reset(&mut self) {
        *self = Self { is_read_only_by_default: self.is_read_only_by_default, ..Self::default() };
    }
}
