//! Runs an OPTIMIZE: rewrites its groups, commits them, and plans again those that another writer has outdated.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::physical_plan::ExecutionPlan;
use icefold_base::plural::agreeing;
use icefold_base::resources::unless_cancelled;
use icefold_base::{ErrorKind, bail, error};
use icefold_commit::{Change, Committed, Kind, MAX_REPLANS, Outcome, Outdated};
use icefold_curve::buckets::KeyModel;
use icefold_data::deletes;
use icefold_data::moves::{Fingerprinter, LocalFingerprinter, Moves};
use icefold_data::read::DeletedRows;
use icefold_table::predicate::Predicate;
use icefold_table::scan::ScanTask;
use icefold_table::select::Group;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::RewriteResult;
use super::fingerprints::ClusterFingerprinter;
use super::group::{Run, Written};
use super::job::Job;
use super::logical::for_groups;
use super::on_cluster::Distributor;
use super::round::{BucketsOfFiles, Round};
use super::rounds::{Step, groups_of, second_round, uncommitted};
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
        if let Some(distributor) = distributor.filter(|_| !job.groups.is_empty()) {
            let groups = Vec::from_iter(job.groups.iter().flat_map(|group| groups_of(&job, group, None)));
            notes.push(distributor.describe(&job, &groups)?);
        }
    } else {
        let (had_work, own, row_groups) =
            (!job.groups.is_empty(), job.clone(), &planned.metrics.tasks.write.row_groups_written);
        let written_before = row_groups.get();
        let failures;
        (result, failures) =
            extension.run_to_the_end(|cancel| Driver::new(job, child, result, distributor, cancel).drive()).await?;
        notes.extend(result.note.take());
        if had_work && result.snapshot_id.is_none() {
            notes.insert(0, "nothing to do: another writer rewrote or removed the chosen files first".into());
        } else if had_work && failures.is_empty() {
            let written = (row_groups.get() - written_before).max(result.added_data_files_count);
            notes.extend(own.weak_keys(&own.outlook(), written as f64));
        }
        notes.extend(failures.first().map(|first| {
            let count = result.failed_data_files_count;
            let left = agreeing(count, "file was left as it was", "files were left as they were");
            format!("{count} {left}: {}", first.message())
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
    /// How many groups make a batch.
    batch_size: usize,
    /// The batches that the groups begun so far should make, and those that have landed.
    batches: usize,
    commits: usize,
    /// For each partition that is rewritten in two rounds, the buckets of the first round's files that have landed.
    divided: Vec<(Arc<KeyModel>, BucketsOfFiles)>,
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
        let mut run = Run::new(resources, 1, cancel.child_token());
        run.distributor = distributor;
        let groups = Vec::from_iter(job.groups.iter().map(|group| run.groups_of(&job, group).len()));
        run.groups_at_once = at_once.min(groups.iter().sum()).max(1);
        // A second round has about as many steps as the first.
        let steps: usize = groups.iter().map(|&count| if count > 1 { 2 * count } else { 1 }).sum();
        let batch_size =
            job.settings.partial_progress.map_or(usize::MAX, |(commits, _)| steps.div_ceil(commits).max(1));
        let (failures, batch, batches, commits, divided) = Default::default();
        Self { job, child, run: Arc::new(run), result, failures, batch, batch_size, batches, commits, divided }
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

    /// Writes and commits `steps`.
    async fn rewrite_each(
        &mut self,
        (job, child, deleted): (&Arc<Job>, &Arc<dyn ExecutionPlan>, &Arc<DeletedRows>),
        steps: Vec<Step>,
        running: &mut JoinSet<(usize, Result<Written>)>,
    ) -> Result<()> {
        self.batches += steps.len().div_ceil(self.batch_size);
        let mut waiting = steps.into_iter();
        loop {
            for (group, round) in waiting.by_ref().take(self.run.groups_at_once - running.len()) {
                let (run, job, child, deleted) = (self.run.clone(), job.clone(), child.clone(), deleted.clone());
                running.spawn(
                    async move { (group.tasks.len(), step(&run, &job, &child, &(group, round), &deleted).await) },
                );
            }
            let Some(finished) = running.join_next().await else { return self.commit_batch().await };
            match finished? {
                (_, Ok(written)) => self.batch.push(written),
                (files, Err(failure)) => self.let_pass(failure, files)?,
            }
            if self.batch.len() >= self.batch_size {
                self.commit_batch().await?;
            }
        }
    }

    /// The groups, or with partial progress the first round of those that take two. One commit leaves no room for that.
    async fn first_steps(&mut self, deleted: &DeletedRows) -> Result<Vec<Step>> {
        let (job, mut steps) = (self.job.clone(), Vec::new());
        for group in &job.groups {
            if job.settings.partial_progress.is_none_or(|(commits, _)| commits < 2) {
                steps.push((group.clone(), Round::Only));
                continue;
            }
            match self.run.first_round(&job, group, deleted).await {
                Ok(own) => steps.extend(own),
                Err(failure) => self.let_pass(failure, group.tasks.len())?,
            }
        }
        // The second round needs a commit of its own.
        let commits = job.settings.partial_progress.map_or(1, |(commits, _)| commits);
        let first_commits = commits - usize::from(steps.iter().any(|step| step.1.divides()));
        self.batch_size = self.batch_size.max(steps.len().div_ceil(first_commits.max(1)));
        Ok(steps)
    }

    /// Rewrites the buckets that the first round has left, as the table has them now.
    async fn finish_buckets(&mut self, running: &mut JoinSet<(usize, Result<Written>)>) -> Result<()> {
        let job = unless_cancelled(&self.run.cancel, self.job.plan_again()).await?;
        if !self.is_alike(&job) {
            let note =
                "the table's partitioning or keys changed meanwhile, so the new files still overlap; run it again";
            self.result.note = Some(note.into());
            return Ok(());
        }
        // A WHERE chose the first round's inputs, and need not match each of its outputs.
        let every_row = Predicate::ALWAYS;
        let scan =
            unless_cancelled(&self.run.cancel, job.table.plan_scan(job.snapshot.as_deref(), &every_row, &[])).await?;
        let divided = std::mem::take(&mut self.divided);
        let steps =
            Vec::from_iter(divided.iter().flat_map(|(model, buckets)| second_round(model, buckets, &scan.tasks)));
        inputs(&steps).iter().try_for_each(|task| task.check_readable())?;
        let commits = job.settings.partial_progress.map_or(1, |(commits, _)| commits);
        self.batch_size = steps.len().div_ceil(commits.saturating_sub(self.batches).max(1)).max(1);
        let (child, deleted) = (for_groups(&job.recipe).await?, self.deleted_rows(&job, inputs(&steps)).await?);
        self.rewrite_each((&job, &child, &deleted), steps, running).await
    }

    /// Whether a later plan cuts rows as the first did.
    fn is_alike(&self, later: &Job) -> bool {
        let keys = |job: &Job| Vec::from_iter(job.layout.columns().into_iter().map(|key| (key.id, key.kind.clone())));
        later.settings.output_spec_id == self.job.settings.output_spec_id
            && later.layout.fingerprint() == self.job.layout.fingerprint()
            && keys(later) == keys(&self.job)
    }

    async fn rewrite_all(&mut self, running: &mut JoinSet<(usize, Result<Written>)>) -> Result<()> {
        let (job, child) = (self.job.clone(), self.child.clone());
        let deleted = self.deleted_rows(&job, job.chosen().cloned().collect()).await?;
        let steps = self.first_steps(&deleted).await?;
        self.rewrite_each((&job, &child, &deleted), steps, running).await?;
        if !self.divided.is_empty() {
            drop(deleted);
            self.finish_buckets(running).await?;
        }

        if self.commits == 0 && !self.failures.is_empty() {
            return Err(self.failures.swap_remove(0));
        }
        let missed = self.batches.saturating_sub(self.commits);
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

    async fn deleted_rows(&self, job: &Job, mut tasks: Vec<Arc<ScanTask>>) -> Result<Arc<DeletedRows>> {
        // On a cluster, each task finds its own.
        tasks.retain(|_| self.run.distributor.is_none());
        let started = Instant::now();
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
        for Written { group, round, rewrite, buckets, .. } in std::mem::take(&mut self.batch) {
            match round {
                // Files that were added and removed again count as neither.
                Round::Finish(_) => {
                    result.added_data_files_count =
                        result.added_data_files_count.saturating_sub(group.tasks.len() as u64);
                    result.added_bytes_count = result.added_bytes_count.saturating_sub(group.bytes());
                }
                _ => {
                    result.rewritten_data_files_count += group.tasks.len() as u64;
                    result.rewritten_bytes_count += group.bytes();
                }
            }
            if let Round::Divide { model, .. } = round {
                match self.divided.iter_mut().find(|known| Arc::ptr_eq(&known.0, &model)) {
                    Some(known) => known.1.extend(buckets),
                    None => self.divided.push((model, buckets)),
                }
            }
            result.added_data_files_count += rewrite.outputs.len() as u64;
            result.added_bytes_count += rewrite.outputs.iter().map(|file| file.size).sum::<u64>();
        }
        result.removed_delete_files_count += committed.dead_deletes.len() as u64;
        if result.snapshot_id.replace(committed.snapshot.snapshot_id()).is_none() {
            result.previous_snapshot_id = committed.snapshot.parent_snapshot_id();
        }
        job.metrics.commits.add(1);
        job.metrics.deletes_carried.add(committed.deletes_carried);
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
                stale.push((written.group, written.round));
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
        let mut steps = Vec::new();
        for (group, round) in stale {
            let paths: HashSet<&str> = group.tasks.iter().map(|task| &*task.file().path).collect();
            let tasks: Vec<Arc<ScanTask>> =
                job.scan.tasks.iter().filter(|task| paths.contains(&*task.file().path)).cloned().collect();
            tasks.iter().try_for_each(|task| task.check_readable())?;
            let is_same = tasks.len() == paths.len() && job.settings.output_spec_id == self.job.settings.output_spec_id;
            let is_same = is_same
                && group.partition.as_ref().is_none_or(|partition| partition.spec_id == job.settings.output_spec_id);
            if is_same {
                steps.push((
                    Group { tasks, partition: group.partition.clone() },
                    if self.is_alike(&job) { round } else { Round::Only },
                ));
            } else {
                steps.extend(job.choose(&tasks)?.into_iter().map(|group| (group, Round::Only)));
            }
            job.metrics.groups_planned_again.add(1);
        }
        let (deleted, child) = (self.deleted_rows(&job, inputs(&steps)).await?, for_groups(&job.recipe).await?);
        for own in steps {
            match step(&self.run, &job, &child, &own, &deleted).await {
                Ok(written) => self.batch.push(written),
                Err(failure) => self.let_pass(failure, own.0.tasks.len())?,
            }
        }
        Ok(())
    }
}

fn inputs(steps: &[Step]) -> Vec<Arc<ScanTask>> {
    steps.iter().flat_map(|step| step.0.tasks.clone()).collect()
}

async fn step(
    run: &Run,
    job: &Job,
    child: &Arc<dyn ExecutionPlan>,
    (group, round): &Step,
    deleted: &Arc<DeletedRows>,
) -> Result<Written> {
    let mut written = match round {
        Round::Only => run.rewrite_whole(job, child, group, deleted).await?,
        _ => run.rewrite(job, child, group, round, deleted).await?,
    };
    let (table, fields) = (job.recipe.table.clone(), job.fields.clone());
    let here = LocalFingerprinter { table, fields, resources: run.resources.clone() };
    let fingerprinter: Arc<dyn Fingerprinter> = match run.distributor.clone() {
        Some(Distributor { cluster, slots }) => {
            Arc::new(ClusterFingerprinter { here, cluster, slots, cancel: run.cancel.clone() })
        }
        None => Arc::new(here),
    };
    let outputs = written.rewrite.outputs.iter().map(uncommitted).collect();
    written.rewrite.moves =
        Some(Arc::new(Moves::new(group.tasks.clone(), outputs, fingerprinter, run.move_room.clone())));
    Ok(written)
}

async fn report_progress(job: Arc<Job>) {
    let (extension, rows) =
        (Extension::in_config(job.state.config()), job.chosen().map(|task| task.file().record_count).sum());
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        // Further passes read rows again, and a second round writes them again.
        let rows_written = job.metrics.tasks.write.rows_written.get().min(rows);
        let rows_read = job.metrics.tasks.scan.rows.get().clamp(rows_written, rows);
        let progress = Progress { table: job.table.name().to_string(), rows, rows_read, rows_written };
        extension.tell(|listener| listener.progress(&progress));
    }
}
