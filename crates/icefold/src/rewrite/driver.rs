//! Runs an OPTIMIZE: rewrites its groups, commits them, and plans again those that another writer has outdated.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::physical_plan::ExecutionPlan;
use icefold_base::resources::unless_cancelled;
use icefold_base::{ErrorKind, bail, error};
use icefold_commit::{Change, Committed, Kind, MAX_REPLANS, Outcome, Outdated};
use icefold_data::deletes;
use icefold_data::read::DeletedRows;
use icefold_table::predicate::Predicate;
use icefold_table::scan::ScanTask;
use icefold_table::select::Group;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::RewriteResult;
use super::group::{Run, Written};
use super::job::Job;
use super::logical::for_groups;
use super::on_cluster::Distributor;
use crate::session::error::{Failure, Result};
use crate::session::listener::Progress;
use crate::session::{Extension, resources};

/// Executes `child` for each group of the job.
pub(super) async fn run(planned: Arc<Job>, child: Arc<dyn ExecutionPlan>) -> Result<RewriteResult> {
    let (started, extension) = (Instant::now(), Extension::in_config(planned.state.config()));
    let distributor = match extension.cluster() {
        Some(cluster) => Some(Distributor { slots: cluster.slots().await?, cluster }),
        None => None,
    };
    // A frame may be executed long after it was planned, or twice.
    let job = planned.plan_again().await?;
    let child = if Arc::ptr_eq(&job, &planned) { child } else { for_groups(&job.recipe).await? };
    let mut result = RewriteResult {
        previous_snapshot_id: job.snapshot.as_ref().map(|s| s.snapshot_id()),
        ..RewriteResult::default()
    };
    let dry_run = if job.settings.is_dry_run { Some(job.rules_for_prediction().await) } else { None };
    let mut notes = job.notes(dry_run.as_ref()).await;
    if let Some(rules) = dry_run {
        for group in &job.groups {
            result.rewritten_data_files_count += group.tasks.len() as u64;
            result.rewritten_bytes_count += group.bytes();
            result.added_data_files_count += rules.files_for(group.bytes()) as u64;
        }
        notes.extend(
            distributor.filter(|_| !job.groups.is_empty()).map(|distributor| distributor.describe(&job)).transpose()?,
        );
    } else {
        let (had_work, own, row_groups) =
            (!job.groups.is_empty(), job.clone(), &planned.metrics.tasks.write.row_groups_written);
        let written_before = row_groups.get();
        let failures;
        (result, failures) =
            extension.run_to_the_end(|cancel| Driver::new(job, child, result, distributor, cancel).drive()).await?;
        if had_work && result.snapshot_id.is_none() {
            notes.insert(0, "nothing to do: another writer rewrote or removed the chosen files first".into());
        } else if had_work && failures.is_empty() {
            notes.extend(own.weak_keys((row_groups.get() - written_before).max(result.added_data_files_count) as f64));
        }
        notes.extend(failures.first().map(|first| {
            format!("{} files were left as they were: {}", result.failed_data_files_count, first.message())
        }));
    }
    let note = (!notes.is_empty()).then(|| notes.join("; "));
    Ok(RewriteResult { elapsed: planned.planning_time + started.elapsed(), note, ..result })
}

struct Driver {
    job: Arc<Job>,
    child: Arc<dyn ExecutionPlan>,
    run: Arc<Run>,
    result: RewriteResult,
    /// What partial progress has let pass.
    failures: Vec<Failure>,
    /// Groups that are written and not yet committed. They are discarded if the run ends first.
    batch: Vec<Written>,
    commits: usize,
}

impl Driver {
    fn new(
        job: Arc<Job>,
        child: Arc<dyn ExecutionPlan>,
        result: RewriteResult,
        distributor: Option<Distributor>,
        cancel: CancellationToken,
    ) -> Self {
        let resources = resources(&job.state.task_ctx());
        let cores = distributor.as_ref().map_or(resources.threads, |distributor| distributor.slots);
        let at_once = job.settings.max_concurrent_groups.unwrap_or((2 * cores).max(5));
        let mut run = Run::new(resources, at_once.min(job.groups.len()), cancel.child_token());
        run.distributor = distributor;
        Self { job, child, run: Arc::new(run), result, failures: Vec::new(), batch: Vec::new(), commits: 0 }
    }

    async fn drive(mut self) -> Result<(RewriteResult, Vec<Failure>)> {
        let _progress = AbortOnDropHandle::new(tokio::spawn(report_progress(self.job.clone())));
        let mut running = JoinSet::new();
        let outcome = self.rewrite_all(&mut running).await;
        if outcome.is_err() {
            self.run.cancel.cancel();
            while let Some(stopped) = running.join_next().await {
                self.batch.extend(stopped.ok().and_then(|(_, written)| written.ok()));
            }
            self.discard_batch().await;
        }
        outcome.map(|()| (self.result, self.failures))
    }

    async fn rewrite_all(&mut self, running: &mut JoinSet<(usize, Result<Written>)>) -> Result<()> {
        let job = self.job.clone();
        let batch_size =
            job.settings.partial_progress.map_or(usize::MAX, |(commits, _)| job.groups.len().div_ceil(commits).max(1));
        let deleted = self.deleted_rows(&job, &job.groups).await?;
        let mut waiting = 0..job.groups.len();
        loop {
            for group in waiting.by_ref().take(self.run.groups_at_once - running.len()) {
                let (run, job, child, deleted) = (self.run.clone(), job.clone(), self.child.clone(), deleted.clone());
                running.spawn(async move { (group, run.rewrite(&job, &child, &job.groups[group], &deleted).await) });
            }
            let Some(finished) = running.join_next().await else { break };
            match finished? {
                (_, Ok(written)) => self.batch.push(written),
                (group, Err(failure)) => self.let_pass(failure, job.groups[group].tasks.len())?,
            }
            if self.batch.len() >= batch_size {
                self.commit_batch().await?;
            }
        }
        self.commit_batch().await?;

        if self.commits == 0 && !self.failures.is_empty() {
            return Err(self.failures.swap_remove(0));
        }
        let missed = job.groups.len().div_ceil(batch_size).saturating_sub(self.commits);
        if let (Some(first), Some((_, allowed))) = (self.failures.first(), job.settings.partial_progress)
            && missed > allowed
        {
            let message = format!(
                "{missed} commits failed, more than partial-progress.max-failed-commits; {} landed and stay",
                self.commits
            );
            return Err(icefold_base::Error::new(first.kind().unwrap_or(ErrorKind::Storage), first.message())
                .context(message)
                .into());
        }
        if job.settings.removes_dangling_deletes {
            let sweep = Change::new(&job.settings.branch, Kind::DropDeadDeletes);
            if let Outcome::Committed(committed) = icefold_commit::commit(&job.table, &sweep, &self.run.cancel).await? {
                self.record(&committed);
            }
        }
        Ok(())
    }

    /// With partial progress a failure costs only its own files, unless it leaves the table in doubt.
    fn let_pass(&mut self, failure: Failure, files: usize) -> Result<()> {
        if self.job.settings.partial_progress.is_none()
            || matches!(failure.kind(), Some(ErrorKind::Cancelled | ErrorKind::CommitUnknown))
        {
            return Err(failure);
        }
        self.result.failed_data_files_count += files as u64;
        self.failures.push(failure);
        Ok(())
    }

    async fn deleted_rows(&self, job: &Job, groups: &[Group]) -> Result<Arc<DeletedRows>> {
        let groups = if self.run.distributor.is_some() { &[] } else { groups };
        let (started, tasks): (_, Vec<_>) =
            (Instant::now(), groups.iter().flat_map(|group| group.tasks.clone()).collect());
        let every_row = Predicate::ALWAYS;
        let find = deletes::find(&job.table, &tasks, &every_row, &self.run.resources);
        let deleted = unless_cancelled(&self.run.cancel, find).await?;
        job.metrics.deletes_time.add_time_since(started);
        Ok(Arc::new(deleted))
    }

    async fn discard_batch(&mut self) {
        for written in std::mem::take(&mut self.batch) {
            written.files.discard().await;
        }
    }

    async fn commit_batch(&mut self) -> Result<()> {
        for replans in 0.. {
            if self.batch.is_empty() {
                break;
            }
            let rewrites = self.batch.iter().map(|written| written.rewrite.clone()).collect();
            let (change, started) =
                (Change::new(&self.job.settings.branch, Kind::RewriteData(rewrites)), Instant::now());
            let outcome = icefold_commit::commit(&self.job.table, &change, &self.run.cancel).await;
            self.job.metrics.commit_time.add_time_since(started);
            match outcome {
                Ok(Outcome::Committed(committed)) => {
                    self.commits += 1;
                    self.record(&committed);
                }
                Ok(Outcome::Outdated(outdated)) => self.replace_outdated(outdated, replans < MAX_REPLANS).await?,
                Ok(Outcome::Unchanged) => bail!(Internal, "a rewrite changed nothing"),
                Err(error) => {
                    let files = self.batch.iter().map(|written| written.group.tasks.len()).sum();
                    // The table may refer to these files now.
                    if error.kind() == ErrorKind::CommitUnknown {
                        self.batch.clear();
                    }
                    self.discard_batch().await;
                    self.let_pass(error.into(), files)?;
                }
            }
        }
        Ok(())
    }

    /// Counts the batch as landed, which takes its files out of reach of any clean-up.
    fn record(&mut self, committed: &Committed) {
        let (result, job) = (&mut self.result, &self.job);
        for Written { group, rewrite, .. } in std::mem::take(&mut self.batch) {
            result.rewritten_data_files_count += group.tasks.len() as u64;
            result.rewritten_bytes_count += group.bytes();
            result.added_data_files_count += rewrite.outputs.len() as u64;
            result.added_bytes_count += rewrite.outputs.iter().map(|file| file.size).sum::<u64>();
        }
        result.removed_delete_files_count += committed.dead_deletes.len() as u64;
        if result.snapshot_id.replace(committed.snapshot.snapshot_id()).is_none() {
            result.previous_snapshot_id = committed.snapshot.parent_snapshot_id();
        }
        job.metrics.commits.add(1);
        job.metrics.commit_attempts.add(committed.attempts.into());
        Extension::in_config(job.state.config()).committed(&job.table, committed);
    }

    /// Takes the outdated groups out of the batch, and puts in rewrites of their files as they are now.
    async fn replace_outdated(&mut self, outdated: Vec<Outdated>, may_replan: bool) -> Result<()> {
        let mut stale = Vec::new();
        for Outdated { place, reason } in outdated.into_iter().rev() {
            let written = self.batch.remove(place);
            written.files.discard().await;
            if may_replan {
                stale.push(written.group);
            } else {
                let conflict =
                    error!(Conflict, "{reason}, on each of {} tries; running again is safe", MAX_REPLANS + 1);
                self.let_pass(conflict.into(), written.group.tasks.len())?;
            }
        }
        if stale.is_empty() {
            return Ok(());
        }
        // The columns may have changed too, so everything is worked out afresh.
        let job = unless_cancelled(&self.run.cancel, self.job.plan_again()).await?;
        let mut groups = Vec::new();
        for group in stale {
            let paths: HashSet<&str> = group.tasks.iter().map(|task| &*task.file().path).collect();
            let tasks: Vec<Arc<ScanTask>> =
                job.scan.tasks.iter().filter(|task| paths.contains(&*task.file().path)).cloned().collect();
            tasks.iter().try_for_each(|task| task.check_readable())?;
            let is_same = tasks.len() == paths.len() && job.settings.output_spec_id == self.job.settings.output_spec_id;
            let is_same = is_same
                && group.partition.as_ref().is_none_or(|partition| partition.spec_id == job.settings.output_spec_id);
            groups.extend(if is_same {
                vec![Group { tasks, partition: group.partition.clone() }]
            } else {
                job.choose(&tasks)?
            });
            job.metrics.groups_planned_again.add(1);
        }
        let (deleted, child) = (self.deleted_rows(&job, &groups).await?, for_groups(&job.recipe).await?);
        for group in groups {
            match self.run.rewrite(&job, &child, &group, &deleted).await {
                Ok(written) => self.batch.push(written),
                Err(failure) => self.let_pass(failure, group.tasks.len())?,
            }
        }
        Ok(())
    }
}

async fn report_progress(job: Arc<Job>) {
    let (extension, rows) =
        (Extension::in_config(job.state.config()), job.chosen().map(|task| task.file().record_count).sum());
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let rows_written = job.metrics.tasks.write.rows_written.get();
        let progress = Progress {
            table: job.table.name().to_string(),
            rows,
            rows_read: job.metrics.tasks.scan.rows.get().max(rows_written),
            rows_written,
        };
        extension.tell(|listener| listener.progress(&progress));
    }
}
