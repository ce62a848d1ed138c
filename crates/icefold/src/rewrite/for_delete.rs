//! Copy-on-write: the files that hold the rows to remove are rewritten as by OPTIMIZE, with those rows left out.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::execution::SessionState;
use futures::{StreamExt, stream};
use icefold_base::file_name::FileName;
use icefold_base::resources::unless_cancelled;
use icefold_base::{ErrorKind, bail};
use icefold_commit::Rewrite;
use icefold_data::deletes;
use icefold_sql::ast::Name;
use icefold_storage::NewFiles;
use icefold_table::Table;
use icefold_table::layout::PACKED;
use icefold_table::manifest::DataFile;
use icefold_table::predicate::Predicate;
use icefold_table::scan::ScanTask;
use icefold_table::select::Group;
use roaring::RoaringBitmap;
use tokio_util::sync::CancellationToken;

use super::group::Run;
use super::job::Job;
use super::logical::for_groups;
use super::options::{BRANCH, USE_STARTING_SEQUENCE_NUMBER};
use super::rounds::uncommitted;
use super::{Choice, Request, job_for};
use crate::expressions::filter::Filter;
use crate::session::error::{Failure, Result};
use crate::session::resources;

/// The rows to delete.
pub(crate) struct Found {
    /// By file.
    pub(crate) rows: HashMap<Arc<str>, RoaringBitmap>,
    /// Those files.
    pub(crate) tasks: Vec<Arc<ScanTask>>,
    /// Holds for every row to delete.
    pub(crate) predicate: Predicate,
}

/// Writes the new files. What has been written is in `files`, even after a failure.
///
/// `added` has the statement's files of new rows. Small ones go into the rewrite of their partition, and leave the list.
pub(crate) async fn rewrite_without(
    state: &SessionState,
    table: &Table,
    branch: &str,
    found: &Found,
    added: &mut Vec<DataFile>,
    files: &mut Vec<NewFiles>,
    cancel: &CancellationToken,
) -> Result<Vec<Rewrite>> {
    let request = Request {
        full: true,
        filters: vec![Filter::Translated(found.predicate.clone())],
        options: vec![(BRANCH.into(), branch.into()), (USE_STARTING_SEQUENCE_NUMBER.into(), "false".into())],
        choice: Choice::Only(Arc::new(found.rows.keys().cloned().collect())),
        ..Request::new(Name(Vec::new()))
    };
    let (job, resources) = (job_for(state.clone(), table.clone(), request).await?, resources(&state.task_ctx()));
    if job.chosen().count() != found.rows.len() {
        bail!(Internal, "not every file with rows to delete was chosen, so nothing was committed");
    }
    let mut deleted =
        unless_cancelled(cancel, deletes::find(table, &found.tasks, &Predicate::ALWAYS, &resources)).await?;
    found.rows.iter().for_each(|(path, rows)| deleted.add(path, rows));

    let (at_once, deleted) = ((2 * resources.threads).min(job.groups.len()).max(1), Arc::new(deleted));
    let plan = for_groups(&job.recipe).await?;
    let run = Run::new(resources, at_once, cancel.child_token());
    let groups = with_new_rows(&job, added);
    let groups = Vec::from_iter(groups.iter().map(|group| run.rewrite_whole(&job, &plan, group, &deleted)));
    let mut finished = stream::iter(groups).buffer_unordered(at_once);
    let (mut rewrites, mut failure) = (Vec::new(), None::<Failure>);
    while let Some(written) = finished.next().await {
        match written {
            Ok(mut written) => {
                written.rewrite.inputs.retain(|input| found.rows.contains_key(&input.file().path));
                files.push(written.files);
                rewrites.push(written.rewrite);
            }
            Err(cause) => {
                run.cancel.cancel();
                failure = failure.filter(|first| first.kind() != Some(ErrorKind::Cancelled)).or(Some(cause));
            }
        }
    }
    failure.map_or(Ok(rewrites), Err)
}

/// The job's groups, with those of the `added` files that would be small ones beside them.
fn with_new_rows(job: &Job, added: &mut Vec<DataFile>) -> Vec<Group> {
    let mut small = BTreeMap::<_, Vec<DataFile>>::new();
    for file in added.extract_if(.., |file| file.size < job.rules.min_file_size) {
        small.entry(file.partition.clone()).or_default().push(file);
    }
    let mut groups = job.groups.clone();
    for group in &mut groups {
        // A clustered file that is written by itself keeps its bounds only without them.
        let is_clustered =
            |task: &Arc<ScanTask>| FileName::of(&task.file().path).is_some_and(|name| name.layout != PACKED);
        if !(job.rules.keeps_clustered && group.tasks.iter().any(is_clustered)) {
            let own = group.partition.as_ref().and_then(|partition| small.remove(partition));
            group.tasks.extend(own.iter().flatten().map(uncommitted));
        }
    }
    added.extend(small.into_values().flatten());
    groups
}
