//! Does the work that the rules find due.

use std::collections::BTreeSet;

use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use icefold_base::plural::counted;
use icefold_base::size::format_size;
use icefold_base::{bail, names};
use icefold_commit::cleanup::{ExpireOptions, OrphanOptions};
use icefold_sql::ast::Name;
use icefold_sql::quote_text;

use super::{Due, Work, assess};
use crate::operations::maintenance::Maintenance;
use crate::rewrite::options::{self, DUE};
use crate::rewrite::{self, Request};
use crate::session::error::Result;
use crate::session::{Extension, beside, resources};
use crate::tables::catalog::Resolver;

/// The work that is an OPTIMIZE.
const REWRITES: [Work; 3] = [Work::Deletes, Work::SmallFiles, Work::Clustering];

impl Due {
    /// The SQL that does it, on the table of this name.
    pub fn statement(&self, table: &str) -> String {
        let call = |procedure: &str| format!("CALL system.{procedure}(table => {})", quote_text(table));
        match self.work {
            Work::Deletes | Work::SmallFiles | Work::Clustering => {
                format!("OPTIMIZE {table} OPTIONS ('{DUE}' = '{}')", self.work.name())
            }
            Work::EqualityDeletes => call("convert_equality_deletes"),
            Work::Manifests => call("rewrite_manifests"),
            Work::Expire => call("expire_snapshots"),
            Work::Orphans => call("remove_orphan_files"),
        }
    }

    /// Makes `request` choose the files that the rule judged. Its own options stay.
    fn narrow(&self, request: &mut Request) {
        for (name, value) in &self.options {
            if request.options.iter().all(|given| !given.0.trim().eq_ignore_ascii_case(name)) {
                request.options.push(((*name).into(), value.to_string()));
            }
        }
        request.partitions = Some(self.partitions.clone());
    }
}

/// Replaces the option `due`, if `request` has it, by the partitions and thresholds that it stands for.
pub(crate) async fn narrow_to_due(state: &SessionState, mut request: Request) -> Result<Request> {
    let is_due = |option: &mut (String, String)| option.0.trim().eq_ignore_ascii_case(DUE);
    let given = Vec::from_iter(request.options.extract_if(.., is_due));
    let value = match &given[..] {
        [] => return Ok(request),
        [(_, value)] => value.trim(),
        _ => bail!(Invalid, "the option {DUE} is given twice"),
    };
    let Some(work) = names::find(value, REWRITES, |work| work.name())? else {
        bail!(Invalid, "the option {DUE} is '{value}', and must be small-files, deletes or clustering")
    };
    let has_branch = request.options.iter().any(|option| option.0.trim().eq_ignore_ascii_case(options::BRANCH));
    if request.strategy.is_some() || request.full || has_branch {
        bail!(
            Invalid,
            "the option {DUE} goes by the table's own layout on main; leave out FULL, a strategy and a branch"
        );
    }
    let table = Resolver::new(state).iceberg_table(&request.table).await?;
    match assess(&table, None, &resources(&state.task_ctx())).await?.due.iter().find(|due| due.work == work) {
        Some(due) => due.narrow(&mut request),
        None => request.partitions = Some(Default::default()),
    }
    Ok(request)
}

/// What some work did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mended {
    /// In the order that it was done.
    pub work: Vec<Work>,
    /// Data files, delete files and manifests alike.
    pub files_removed: u64,
    /// The same.
    pub files_added: u64,
    /// The size of the data files that were replaced.
    pub bytes_rewritten: u64,
    /// What the user should know.
    pub notes: Vec<String>,
}

/// Work on one table. What it has done stays known if a later step fails or is cancelled.
#[derive(Debug)]
pub struct Mending {
    state: SessionState,
    table: Name,
    /// So far.
    pub done: Mended,
}

impl Mending {
    /// Nothing is done yet.
    pub fn new(ctx: &SessionContext, table: Name) -> Self {
        Extension::of(ctx);
        Self::in_state(beside::state(ctx), table)
    }

    pub(crate) fn in_state(state: SessionState, table: Name) -> Self {
        Self { state, table, done: Mended::default() }
    }

    /// Does whatever is due, but never deletes a file. Gives the health before and after.
    ///
    /// One piece of work may settle or cause another, so the table is judged anew after each. Each is done once at
    /// most, or a busy table would hold this up for ever.
    pub async fn all_that_is_due(&mut self) -> datafusion::error::Result<(u8, u8)> {
        let (resources, mut tried, mut before) = (resources(&self.state.task_ctx()), BTreeSet::new(), None);
        loop {
            let table = Resolver::new(&self.state).iceberg_table(&self.table).await?;
            let found = assess(&table, None, &resources).await.map_err(crate::session::error::external)?;
            let before = *before.get_or_insert(found.health);
            match found.due.iter().find(|due| tried.insert(due.work)) {
                Some(due) => self.run(due, None).await?,
                None => return Ok((before, found.health)),
            }
        }
    }

    /// Does one piece of work. A rewrite stops at `max_bytes`.
    pub async fn run(&mut self, due: &Due, max_bytes: Option<u64>) -> datafusion::error::Result<()> {
        let (maintenance, done) = (Maintenance::of(self.state.clone(), &self.table), &mut self.done);
        let (removed, added) = match due.work {
            Work::Deletes | Work::SmallFiles | Work::Clustering => {
                let mut request = Request::new(self.table.clone());
                let budget = max_bytes.filter(|&most| due.bytes > most);
                request.options.extend(budget.map(|most| (options::MAX_BYTES_TO_REWRITE.into(), most.to_string())));
                due.narrow(&mut request);
                let result = rewrite::execute(self.state.clone(), request).await?;
                done.bytes_rewritten += result.rewritten_bytes_count;
                done.notes.extend(result.note);
                (result.rewritten_data_files_count + result.removed_delete_files_count, result.added_data_files_count)
            }
            Work::EqualityDeletes => {
                let result = maintenance.await?.convert_equality_deletes(None).await?;
                (result.removed_equality_delete_files_count, result.added_delete_files_count)
            }
            Work::Manifests => {
                let result = maintenance.await?.rewrite_manifests(None, &[]).await?;
                (result.rewritten_manifests_count, result.added_manifests_count)
            }
            Work::Expire => {
                let result = maintenance.await?.expire_snapshots(ExpireOptions::default()).await?;
                let freed = format_size(result.deleted_bytes_count);
                let expired = counted(result.expired_snapshots_count, "snapshot");
                done.notes.push(format!("{expired} expired, and {freed} were freed"));
                let deletes = result.deleted_position_delete_files_count + result.deleted_equality_delete_files_count;
                let metadata = result.deleted_manifest_files_count + result.deleted_manifest_lists_count;
                (result.deleted_data_files_count + deletes + metadata + result.deleted_statistics_files_count, 0)
            }
            Work::Orphans => (maintenance.await?.remove_orphan_files(OrphanOptions::default()).await?.len() as u64, 0),
        };
        done.work.push(due.work);
        done.files_removed += removed;
        done.files_added += added;
        Ok(())
    }
}
