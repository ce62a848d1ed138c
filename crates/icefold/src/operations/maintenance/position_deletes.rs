//! `rewrite_position_delete_files`.

use std::collections::HashSet;

use iceberg::spec::MAIN_BRANCH;
use icefold_base::ErrorKind;
use icefold_base::resources::unless_cancelled;
use icefold_commit::{Change, CompactedDeletes, DeleteCompaction, Kind, Outcome};
use icefold_sql::ast::Options;
use icefold_storage::NewFiles;
use icefold_table::manifest::DataFile;
use tokio_util::sync::CancellationToken;

use super::Maintenance;
use crate::expressions::filter::{Filter, choose_files};
use crate::rewrite::Settings;
use crate::session::error::Result;
use crate::session::resources;

/// What `rewrite_position_delete_files` did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RewriteDeletesResult {
    /// The delete files that were replaced.
    pub rewritten_delete_files_count: u64,
    /// The delete files or deletion vectors that replaced them.
    pub added_delete_files_count: u64,
    /// The size of the replaced files.
    pub rewritten_bytes_count: u64,
    /// The size of the new ones.
    pub added_bytes_count: u64,
}

pub(super) async fn rewrite(
    of: &Maintenance,
    filter: Option<Filter>,
    options: &Options,
    cancel: &CancellationToken,
) -> Result<RewriteDeletesResult> {
    let (table, mut result) = (of.table.refresh().await?, RewriteDeletesResult::default());
    let (settings, predicate) =
        (Settings::for_deletes(options, &table)?, choose_files(&of.state, &table, filter.as_slice())?);
    let planned = unless_cancelled(cancel, DeleteCompaction::plan(&table, &predicate, &settings.rules)).await?;
    let Some(plan) = planned else { return Ok(result) };
    let (commits, mut failures_left) = settings.partial_progress.unwrap_or((1, 0));
    let (resources, mut last_failure) = (resources(&of.state.task_ctx()), None);
    // A commit also drops the delete files that reach no data, which later batches may have among their own.
    let mut swept = HashSet::new();
    for groups in plan.groups.chunks(plan.groups.len().div_ceil(commits)) {
        let files = NewFiles::new(table.storage());
        let work = async {
            let CompactedDeletes { read_set, mut removed, added } =
                unless_cancelled(cancel, plan.rewrite(groups, &resources, &files)).await?;
            removed.retain(|file| !swept.contains(file));
            let change = Change::new(MAIN_BRANCH, Kind::RewriteDeletes { read_set, removed, added: added.clone() });
            if let Outcome::Committed(committed) = icefold_commit::commit(&table, &change, cancel).await? {
                swept.extend(committed.dead_deletes.iter().map(|delete| delete.file.id()));
                of.extension().committed(&table, &committed);
            }
            Ok::<_, icefold_base::Error>(added)
        };
        match work.await {
            Ok(added) => {
                let size = |file: &DataFile| file.content_size.map_or(file.size, |size| size as u64);
                result.rewritten_delete_files_count += groups.iter().map(|group| group.tasks.len() as u64).sum::<u64>();
                result.rewritten_bytes_count += groups.iter().map(|group| group.bytes()).sum::<u64>();
                result.added_delete_files_count += added.len() as u64;
                result.added_bytes_count += added.iter().map(|own| size(&own.file)).sum::<u64>();
            }
            Err(error) if error.kind() == ErrorKind::CommitUnknown => return Err(error.into()),
            Err(error) => {
                files.discard().await;
                if failures_left == 0 || error.kind() == ErrorKind::Cancelled {
                    return Err(error.into());
                }
                of.extension().notice(&format!("some delete files were left as they were: {error}"));
                (failures_left, last_failure) = (failures_left - 1, Some(error));
            }
        }
    }
    last_failure.filter(|_| result.rewritten_delete_files_count == 0).map_or(Ok(result), |error| Err(error.into()))
}
