//! Deletes files that a table no longer needs.
//!
//! Each clean-up first collects candidates, and then strikes out whatever any table is seen to reach. All reading is
//! done before the first deletion, so an error leaves every file in place.

mod expire;
pub(crate) mod location;
mod neighbours;
mod orphans;
mod reach;
mod retention;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use expire::ExpireResult;
pub use orphans::{OrphanOptions, PrefixMismatch};
pub use retention::ExpireOptions;

use self::location::Candidates;
use self::reach::Walk;
use crate::{Result, Table, bail};

const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;

impl Table {
    /// Refuses a table whose files may belong to others.
    pub fn check_gc_enabled(&self) -> Result<()> {
        if !self.properties().flag("gc.enabled", true)? {
            bail!(
                Invalid,
                "table {} has gc.enabled set to false, so its files may belong to others, and none is deleted",
                self.name()
            );
        }
        Ok(())
    }

    /// Refuses properties that would stop every clean-up.
    pub fn check_retention(&self) -> Result<()> {
        self.properties().flag("gc.enabled", true)?;
        retention::decide(self, &ExpireOptions::default(), 0).map(drop)
    }

    /// The live files, manifests and manifest lists of all snapshots, and the statistics and metadata files.
    pub async fn reachable_files(&self) -> Result<BTreeSet<Arc<str>>> {
        let mut files = BTreeSet::new();
        Walk::default().everything(self, |location| files.extend([location.into()])).await?;
        Ok(files)
    }

    /// Drops the table, and deletes the files that it reaches and no table beside it does.
    pub async fn purge(&self) -> Result<()> {
        self.check_gc_enabled()?;
        let mut files = Candidates::default();
        Walk::default().everything(self, |location| files.insert(location.into(), ())).await?;
        for twin in neighbours::twins(self).await? {
            Walk::default().everything(&twin, |location| files.spare(location)).await?;
        }
        // The files go only once no catalog entry leads to them.
        if self.catalog().drop_table(self.name()).await? {
            let deleted = self.storage().delete_with_checksums(files.locations(), None).await;
            deleted.map_err(|cause| cause.context("the table was dropped, but some of its files remain"))?;
        }
        Ok(())
    }
}
