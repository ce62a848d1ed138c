//! The care of one table beyond OPTIMIZE, for Rust callers and for the procedures.

mod equality_deletes;
mod manifests;
mod position_deletes;
mod purge;
mod statistics;

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::Expr;
pub use equality_deletes::ConvertDeletesResult;
use iceberg::spec::MAIN_BRANCH;
use icefold_base::bail;
use icefold_base::size::format_size;
use icefold_commit::cleanup::{self, ExpireOptions, ExpireResult, OrphanOptions};
use icefold_commit::publish::{self, Published};
use icefold_commit::rollback::{self, Destination, Moved};
use icefold_sql::ast::{Name, Options};
use icefold_storage::{absolute_location, local_path};
use icefold_table::Table;
pub use manifests::RewriteManifestsResult;
pub use position_deletes::RewriteDeletesResult;
pub use purge::PurgeResult;
use tokio_util::sync::CancellationToken;

use crate::expressions::filter::{Filter, choose_files};
use crate::session::{Extension, resources};
use crate::tables::catalog::{Resolved, Resolver};

/// The procedures on one table. Each acts on the table as it is when called, and dropping one cancels it.
#[derive(Debug, Clone)]
pub struct Maintenance {
    state: Arc<SessionState>,
    pub(crate) table: Table,
}

/// What a `VACUUM` did, or for a dry run what it would do.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VacuumResult {
    /// The expiry.
    pub expired: ExpireResult,
    /// The orphans, in order.
    pub orphan_files: Vec<String>,
    /// Their size.
    pub orphan_bytes_count: u64,
}

impl Maintenance {
    pub(crate) async fn of(state: SessionState, name: &Name) -> crate::session::error::Result<Self> {
        let table = Resolver::new(&state).iceberg_table(name).await?;
        Ok(Self { state: Arc::new(state), table })
    }

    /// Enters an existing table in a catalog.
    pub(crate) async fn register(state: SessionState, name: &Name, file: &str) -> crate::session::error::Result<Self> {
        let Resolved::Missing(catalog, mut wanted) = Resolver::new(&state).table(name).await? else {
            bail!(AlreadyExists, "table {name} already exists")
        };
        wanted.namespace = catalog.namespace_for_new_table(&wanted.namespace).await?;
        let is_relative = local_path(file).is_some_and(|path| std::path::Path::new(path).is_relative());
        let file = if is_relative { absolute_location(file)? } else { file.into() };
        let table = Table::register(&catalog.catalog, &catalog.storage, &wanted, &file).await?;
        Ok(Self { state: Arc::new(state), table })
    }

    fn extension(&self) -> Arc<Extension> {
        Extension::in_config(self.state.config())
    }

    async fn run<T, F>(&self, work: impl FnOnce(Self, CancellationToken) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = crate::session::error::Result<T>> + Send + 'static,
    {
        Ok(self.extension().run_to_the_end(|cancel| work(self.clone(), cancel)).await?)
    }

    /// Expires old snapshots, and deletes the files that only they reached.
    pub async fn expire_snapshots(&self, options: ExpireOptions) -> Result<ExpireResult> {
        let expire =
            |this: Self, cancel| async move { Ok(cleanup::expire_snapshots(&this.table, &options, &cancel).await?) };
        let result = self.run(expire).await?;
        result.notes.iter().for_each(|note| self.extension().notice(note));
        Ok(result)
    }

    /// Deletes old files in the table's folder that no table reaches, and returns them in order.
    pub async fn remove_orphan_files(&self, options: OrphanOptions) -> Result<Vec<String>> {
        let is_dry_run = options.dry_run;
        let (orphans, bytes) = self.orphans(options).await?;
        if bytes > 0 {
            let verb = if is_dry_run { "would be" } else { "were" };
            self.extension().notice(&format!("{} {verb} freed", format_size(bytes)));
        }
        Ok(orphans)
    }

    async fn orphans(&self, options: OrphanOptions) -> Result<(Vec<String>, u64)> {
        self.run(|this, cancel| async move {
            let extension = this.extension();
            let (files, bytes) =
                cleanup::remove_orphan_files(&this.table, &options, &|text| extension.notice(text), &cancel).await?;
            Ok((files.iter().map(ToString::to_string).collect(), bytes))
        })
        .await
    }

    /// Removes the orphans that are both older than `retain` and three days old, and then expires the snapshots that
    /// are older than `retain`, or than the table's properties say.
    pub async fn vacuum(&self, retain: Option<Duration>, dry_run: bool) -> Result<VacuumResult> {
        let ago =
            |age| TimeDelta::from_std(age).ok().and_then(|age| Utc::now().checked_sub_signed(age)).unwrap_or_default();
        let (mut expiry, mut orphans) = (ExpireOptions::default(), OrphanOptions::default());
        (expiry.older_than, expiry.dry_run) = (retain.map(ago), dry_run);
        (orphans.older_than, orphans.dry_run) =
            (retain.filter(|age| *age > Duration::from_hours(72)).map(ago), dry_run);
        if !cleanup::may_delete_files(&self.table).map_err(crate::session::error::external)? {
            self.extension()
                .notice("orphans were not looked for, since the catalog or table sets s3.delete-enabled to false");
            return Ok(VacuumResult { expired: self.expire_snapshots(expiry).await?, ..VacuumResult::default() });
        }
        // This comes first since it finds a live file that is missing, and then the old snapshots are all that is left.
        let (orphan_files, orphan_bytes_count) = self.orphans(orphans).await?;
        let expired = self.expire_snapshots(expiry).await?;
        Ok(VacuumResult { expired, orphan_files, orphan_bytes_count })
    }

    /// Writes the manifests of a partition spec, by default the current one, again as few and in the order of the
    /// partition fields `sort_by`, by default all.
    pub async fn rewrite_manifests(&self, spec_id: Option<i32>, sort_by: &[String]) -> Result<RewriteManifestsResult> {
        let sort_by = sort_by.to_vec();
        self.run(|this, cancel| async move { manifests::rewrite(&this, spec_id, &sort_by, &cancel).await }).await
    }

    /// Packs the position delete files of the partitions that `filter` may match. It takes those of the
    /// [`options`](crate::options) that are about sizes, groups and partial progress.
    pub async fn rewrite_position_delete_files(
        &self,
        filter: Option<Expr>,
        options: &[(&str, &str)],
    ) -> Result<RewriteDeletesResult> {
        let options = options.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        self.rewrite_deletes(filter.map(|filter| Filter::Built(filter.into())), options).await
    }

    pub(crate) async fn rewrite_deletes(
        &self,
        filter: Option<Filter>,
        options: Options,
    ) -> Result<RewriteDeletesResult> {
        self.run(|this, cancel| async move { position_deletes::rewrite(&this, filter, &options, &cancel).await }).await
    }

    /// Turns the equality deletes of the files that `filter` may match into position deletes or deletion vectors.
    pub async fn convert_equality_deletes(&self, filter: Option<Expr>) -> Result<ConvertDeletesResult> {
        self.convert_deletes(filter.map(|filter| Filter::Built(filter.into())), None).await
    }

    pub(crate) async fn convert_deletes(
        &self,
        filter: Option<Filter>,
        branch: Option<String>,
    ) -> Result<ConvertDeletesResult> {
        self.run(|this, cancel| async move {
            let (predicate, branch) = (choose_files(&this.state, &this.table, filter.as_slice())?, branch.as_deref());
            let session = (&*this.extension(), &resources(&this.state.task_ctx()));
            equality_deletes::convert(&this.table, branch.unwrap_or(MAIN_BRANCH), &predicate, session, &cancel).await
        })
        .await
    }

    /// Rewrites those of the files that `filter` may match that hold deleted rows or dropped columns.
    pub async fn purge(&self, filter: Option<Expr>) -> Result<PurgeResult> {
        self.purge_where(filter.map(|filter| Filter::Built(filter.into()))).await
    }

    pub(crate) async fn purge_where(&self, filter: Option<Filter>) -> Result<PurgeResult> {
        self.run(|this, cancel| async move {
            purge::purge(&this.state, &this.table, &choose_files(&this.state, &this.table, filter.as_slice())?, &cancel)
                .await
        })
        .await
    }

    /// Counts the distinct values of `columns`, by default all of a primitive type, in a snapshot, by default main's.
    /// Returns the statistics file, unless the table has no snapshot.
    pub async fn compute_table_stats(&self, snapshot_id: Option<i64>, columns: &[String]) -> Result<Option<String>> {
        let columns = columns.to_vec();
        self.run(|this, cancel| async move {
            let names = columns.iter().map(|name| icefold_sql::parse_name(name)).collect::<Result<Vec<_>, _>>()?;
            Ok(statistics::of_columns(&this.table, snapshot_id, &names, &resources(&this.state.task_ctx()), &cancel)
                .await?)
        })
        .await
    }

    /// Adds up the partitions of a snapshot, by default main's. Returns the statistics file, unless there are no files.
    pub async fn compute_partition_stats(&self, snapshot_id: Option<i64>) -> Result<Option<String>> {
        self.run(|this, cancel| async move { Ok(statistics::of_partitions(&this.table, snapshot_id, &cancel).await?) })
            .await
    }

    /// Brings the changes that were staged under `wap_id` to main.
    pub async fn publish_changes(&self, wap_id: &str) -> Result<Published> {
        let wap_id = wap_id.to_owned();
        self.run(|this, cancel| async move {
            let table = this.table.refresh().await?;
            Ok(publish::cherry_pick(&table, publish::staged_as(&table, &wap_id)?, &cancel).await?)
        })
        .await
    }

    /// Brings the changes of one snapshot to main.
    pub async fn cherrypick_snapshot(&self, snapshot_id: i64) -> Result<Published> {
        self.run(|this, cancel| async move { Ok(publish::cherry_pick(&this.table, snapshot_id, &cancel).await?) }).await
    }

    /// Moves main back to one of its ancestors.
    pub async fn rollback_to_snapshot(&self, snapshot_id: i64) -> Result<Moved> {
        self.move_main(Destination::Ancestor(snapshot_id)).await
    }

    /// Moves main back to its newest ancestor from before `time`.
    pub async fn rollback_to_timestamp(&self, time: DateTime<Utc>) -> Result<Moved> {
        self.move_main(Destination::AncestorBefore(time.timestamp_millis())).await
    }

    /// Moves main to any snapshot.
    pub async fn set_current_snapshot(&self, snapshot_id: i64) -> Result<Moved> {
        self.move_main(Destination::Snapshot(snapshot_id)).await
    }

    /// Moves main to the snapshot of a branch or tag.
    pub async fn set_current_ref(&self, name: &str) -> Result<Moved> {
        self.move_main(Destination::Ref(name.into())).await
    }

    /// Moves `branch` up to the branch or tag `to`, which must descend from it, or creates it there.
    pub async fn fast_forward(&self, branch: &str, to: &str) -> Result<Moved> {
        let (branch, to) = (branch.to_owned(), to.to_owned());
        self.run(|this, _| async move { Ok(rollback::fast_forward(&this.table, &branch, &to).await?) }).await
    }

    async fn move_main(&self, destination: Destination) -> Result<Moved> {
        self.run(|this, _| async move { Ok(rollback::move_main(&this.table, &destination).await?) }).await
    }
}
