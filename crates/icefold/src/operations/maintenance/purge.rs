//! `REORG TABLE ... APPLY (PURGE)`: leaves a snapshot in none of whose files a deleted row or a dropped column is.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::execution::SessionState;
use iceberg::spec::MAIN_BRANCH;
use icefold_base::resources::{Resources, run_all, unless_cancelled};
use icefold_commit::purge::keepers;
use icefold_commit::{Change, Kind, Outcome};
use icefold_data::deletes;
use icefold_data::read::has_dropped_columns;
use icefold_sql::ast::Name;
use icefold_table::predicate::Predicate;
use icefold_table::scan::ScanTask;
use icefold_table::{Table, name_mapping};
use tokio_util::sync::CancellationToken;

use super::equality_deletes::{self, live_deletes};
use crate::expressions::filter::Filter;
use crate::rewrite::{self, Choice, Request};
use crate::session::error::Result;
use crate::session::{Extension, resources};

/// What a purge did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PurgeResult {
    /// The data files that were replaced.
    pub rewritten_data_files_count: u64,
    /// The data files that replaced them.
    pub added_data_files_count: u64,
    /// The delete files and deletion vectors that were dropped.
    pub removed_delete_files_count: u64,
    /// The last snapshot committed, if any.
    pub snapshot_id: Option<i64>,
    /// The snapshots that still list files which main does not have. Those files stay until all of these expire.
    pub kept_by_snapshots: Vec<i64>,
    /// The branches and tags that keep any of those from expiring.
    pub kept_by_refs: Vec<String>,
}

pub(super) async fn purge(
    state: &SessionState,
    table: &Table,
    predicate: &Predicate,
    cancel: &CancellationToken,
) -> Result<PurgeResult> {
    let (extension, resources) = (Extension::in_config(state.config()), resources(&state.task_ctx()));
    let deletes = live_deletes(&table.refresh().await?, MAIN_BRANCH, |_| true).await?;
    // An equality delete holds the keys of its rows, and may outlive their files.
    let converted = equality_deletes::convert(table, MAIN_BRANCH, predicate, (&extension, &resources), cancel).await?;
    let mut result = PurgeResult { snapshot_id: converted.snapshot_id, ..PurgeResult::default() };
    let table = table.refresh().await?;
    let paths = unless_cancelled(cancel, files_to_purge(&table, predicate, &resources)).await?;
    if !paths.is_empty() {
        let (filters, choice) = (vec![Filter::Translated(predicate.clone())], Choice::Only(Arc::new(paths)));
        let request = Request { full: true, filters, choice, ..Request::new(Name(Vec::new())) };
        let done = unless_cancelled(cancel, rewrite::execute_on(state.clone(), table.clone(), request)).await?;
        (result.rewritten_data_files_count, result.added_data_files_count) =
            (done.rewritten_data_files_count, done.added_data_files_count);
        result.snapshot_id = done.snapshot_id.or(result.snapshot_id);
    }
    for kind in [Kind::DropDeadDeletes, Kind::DropRemovedEntries] {
        if let Outcome::Committed(committed) =
            icefold_commit::commit(&table, &Change::new(MAIN_BRANCH, kind), cancel).await?
        {
            extension.committed(&table, &committed);
            result.snapshot_id = Some(committed.snapshot.snapshot_id());
        }
    }
    let table = table.refresh().await?;
    result.removed_delete_files_count =
        deletes.difference(&live_deletes(&table, MAIN_BRANCH, |_| true).await?).count() as u64;
    let kept = unless_cancelled(cancel, keepers(&table)).await?;
    Ok(PurgeResult { kept_by_snapshots: kept.snapshots, kept_by_refs: kept.refs, ..result })
}

async fn files_to_purge(table: &Table, predicate: &Predicate, resources: &Resources) -> Result<HashSet<Arc<str>>> {
    let tasks = table.plan_scan(table.head(MAIN_BRANCH)?.map(Arc::as_ref), predicate, &[]).await?.tasks;
    tasks.iter().try_for_each(|task| task.check_readable())?;
    let deleted = deletes::find(table, &tasks, &Predicate::ALWAYS, resources).await?;
    let (with_deletes, mut others): (Vec<_>, Vec<_>) =
        tasks.into_iter().partition(|task| deleted.of(&task.file().path).is_some());
    // Ids are given out one by one, so a table that still has them all has never dropped a column.
    let has_all_ids = table.schema().field_id_to_fields().len() as i32 >= table.metadata().last_column_id();
    others.retain(|_| !has_all_ids || table.properties().get(name_mapping::PROPERTY).is_some());
    let look_into = |task: Arc<ScanTask>| {
        let table = table.clone();
        async move {
            let found = has_dropped_columns(&table, task.file()).await;
            Ok(found.map_err(|cause| cause.context(format_args!("cannot read {}", task.file().path)))?.then_some(task))
        }
    };
    let with_columns =
        run_all(others.into_iter().map(look_into).collect(), table.reads_at_once(resources.threads)).await?;
    Ok(with_deletes.iter().chain(with_columns.iter().flatten()).map(|task| task.file().path.clone()).collect())
}
