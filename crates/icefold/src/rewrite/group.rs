//! Rewrites one group of files, up to the point where it can be committed.

use std::sync::Arc;
use std::time::Instant;

use datafusion::physical_plan::{ExecutionPlan, collect};
use icefold_base::file_name::FileName;
use icefold_base::resources::{Budget, MEMORY_FLOOR, Resources, run_all, unless_cancelled};
use icefold_base::{bail, error};
use icefold_commit::Rewrite;
use icefold_curve::buckets::Buckets;
use icefold_data::moves::MoveRoom;
use icefold_data::read::{DeletedRows, check_row_counts};
use icefold_data::write::{Copyable, Passes, Placement, Sample, Writer};
use icefold_storage::NewFiles;
use icefold_table::layout::{Layout, PACKED};
use icefold_table::partition::{Partition, Partitioner};
use icefold_table::scan::ScanTask;
use icefold_table::select::Group;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::job::Job;
use super::on_cluster::Distributor;
use super::recipe::Recipe;
use super::round::{BucketsOfFiles, Outputs, Round};
use super::work::{Work, files_of, live_row_groups};
use crate::session::error::Result;

/// A group whose new files are safely stored.
pub(super) struct Written {
    pub(super) group: Group,
    pub(super) round: Round,
    pub(super) rewrite: Rewrite,
    /// As in [`Outputs`].
    pub(super) buckets: BucketsOfFiles,
    pub(super) files: NewFiles,
}

impl Written {
    /// The rewrite of `group`, as yet without outputs.
    pub(super) fn rewrite_of(job: &Job, group: &Group) -> Result<Rewrite> {
        let Some(start) = job.snapshot.clone() else { bail!(Internal, "a group has no snapshot") };
        let keeps_sequence_number = job.settings.keeps_sequence_number;
        Ok(Rewrite { start, inputs: group.tasks.clone(), outputs: Vec::new(), keeps_sequence_number, moves: None })
    }
}

/// What all groups of a run share.
pub(super) struct Run {
    pub(super) id: u64,
    pub(super) resources: Resources,
    pub(super) groups_at_once: usize,
    pub(super) cancel: CancellationToken,
    /// Set if groups are written on a cluster, where their deletes are found too.
    pub(super) distributor: Option<Distributor>,
    pub(super) move_room: Arc<MoveRoom>,
    /// Memory in megabytes. A large group waits for room, rather than spill beside small ones.
    memory: Semaphore,
    megabytes: usize,
}

impl Run {
    pub(super) fn new(resources: Resources, groups_at_once: usize, cancel: CancellationToken) -> Self {
        // The rest is for the positions of deleted rows.
        let megabytes = (resources.memory_limit() / 16 * 15).clamp(MEMORY_FLOOR, 1 << 50) >> 20;
        Self {
            id: crate::tables::exec::new_run_id(),
            move_room: Arc::new(MoveRoom::new(&resources)),
            resources,
            groups_at_once: groups_at_once.max(1),
            cancel,
            distributor: None,
            memory: Semaphore::new(megabytes),
            megabytes,
        }
    }

    /// On any failure, the group's files are gone by the time this returns.
    pub(super) async fn rewrite(
        &self,
        job: &Job,
        plan: &Arc<dyn ExecutionPlan>,
        group: &Group,
        round: &Round,
        deleted: &Arc<DeletedRows>,
    ) -> Result<Written> {
        let (rewrite, files) = (Written::rewrite_of(job, group)?, NewFiles::new(job.table.storage()));
        let work = async {
            let (outputs, live) = match &self.distributor {
                // It is not simply dropped when cancelled, since it must learn what the executors have written.
                Some(distributor) => distributor.write(job, group, round, self.id, &files, &self.cancel).await?,
                None => (
                    unless_cancelled(&self.cancel, self.write(job, plan, group, round, deleted, &files)).await?,
                    group.tasks.iter().map(|task| deleted.live_rows(task)).sum(),
                ),
            };
            let written: u64 = outputs.files.iter().map(|file| file.record_count).sum();
            if written != live {
                bail!(
                    Internal,
                    "{live} rows were to be rewritten and {written} were written, so nothing was committed"
                );
            }
            // Otherwise every file has been opened, and so checked, on the way.
            if live == 0 {
                unless_cancelled(&self.cancel, check_row_counts(&job.table, &group.tasks)).await?;
            }
            unless_cancelled(&self.cancel, files.sync()).await?;
            Ok(outputs)
        };
        match work.await {
            Ok(Outputs { files: outputs, buckets }) => {
                let (group, round, rewrite) = (group.clone(), round.clone(), Rewrite { outputs, ..rewrite });
                Ok(Written { group, round, rewrite, buckets, files })
            }
            Err(failure) => {
                files.discard().await;
                Err(failure)
            }
        }
    }

    /// The name of a new writer's files.
    pub(super) fn name(&self, recipe: &Recipe, round: &Round) -> FileName {
        let rules = &recipe.settings.rules;
        let (run, is_settled) = match round {
            Round::Divide { run, .. } => (*run, false),
            _ => (self.id, recipe.is_clustering && !rules.has_budget()),
        };
        let (layout, target) = (recipe.layout.fingerprint(), rules.target_file_size);
        FileName { layout, target, run, is_settled, writer: rand::random() }
    }

    pub(super) fn writer(
        &self,
        recipe: &Recipe,
        partition: Option<&Partition>,
        name: FileName,
        bytes_per_row: f64,
        files: &NewFiles,
        megabytes: usize,
    ) -> Result<Arc<Writer>> {
        let rules = &recipe.settings.rules;
        let placement = match partition {
            Some(partition) => Placement::Fixed(partition.clone()),
            None => {
                Placement::ByRow(Partitioner::new(recipe.table.spec(recipe.settings.output_spec_id)?, &recipe.fields)?)
            }
        };
        Ok(Arc::new(Writer {
            format: recipe.format.clone(),
            placement,
            name,
            sizing: rules.sizing(),
            bytes_per_row: Some(bytes_per_row),
            files: files.clone(),
            budget: Arc::new(Budget::new(&self.resources, megabytes << 20)?),
            resources: self.resources.clone(),
            metrics: recipe.metrics.tasks.write.clone(),
            count: 0.into(),
        }))
    }

    /// Executes `plan` for the group, in this process.
    pub(super) async fn write(
        &self,
        recipe: &Recipe,
        plan: &Arc<dyn ExecutionPlan>,
        group: &Group,
        round: &Round,
        deleted: &Arc<DeletedRows>,
        files: &NewFiles,
    ) -> Result<Outputs> {
        let (rules, is_packing) = (&recipe.settings.rules, recipe.layout == Layout::Packed);
        let live_rows = |tasks: &[Arc<ScanTask>]| tasks.iter().map(|task| deleted.live_rows(task)).sum::<u64>();
        if live_rows(&group.tasks) == 0 {
            return Ok(Outputs::default());
        }
        // Packing holds a row group at a time, and clustering would like to hold everything.
        let held = if is_packing && group.partition.is_some() {
            group.bytes().min(rules.target_file_size).min(128 << 20)
        } else {
            group.bytes()
        };
        let fair_share = self.megabytes / self.groups_at_once;
        let megabytes = ((held >> 20) as usize * 10).max(fair_share).clamp(MEMORY_FLOOR >> 20, self.megabytes);
        let _room = self.memory.acquire_many(megabytes as u32).await.map_err(|cause| error!(Internal, "{cause}"))?;

        let bytes_per_row =
            group.bytes() as f64 / group.tasks.iter().map(|task| task.file().record_count).sum::<u64>() as f64;
        // A clustered file that is packed by itself keeps its order and its row groups, and so stays clustered.
        let (mut own_name, mut row_groups) = (self.name(recipe, round), Vec::new());
        if let ([only], true) = (&group.tasks[..], rules.keeps_clustered)
            && group.partition.as_ref() == Some(&only.file().partition)
            && let Some(name) = FileName::of(&only.file().path).filter(|name| name.layout != PACKED)
        {
            let stays_whole = rules.rewrite_all || only.file().size <= rules.max_file_size;
            if let Some(deleted) = deleted.of(&only.file().path).filter(|_| stays_whole) {
                row_groups = live_row_groups(recipe, only, &deleted).await?;
            }
            let target = if stays_whole { name.target } else { rules.target_file_size };
            own_name = FileName { target, writer: own_name.writer, ..name };
        }
        let writer = self.writer(recipe, group.partition.as_ref(), own_name, bytes_per_row, files, megabytes)?;
        if !is_packing {
            return self.arrange(recipe, plan, group, round, deleted, writer).await;
        }

        let (started, mut copies, mut decoded) = (Instant::now(), Vec::new(), group.tasks.clone());
        if !rules.rewrite_all {
            // Whoever asks for FULL wants the table's current settings applied to every row.
            let check = |task: &Arc<ScanTask>| {
                let is_whole =
                    group.partition.as_ref() == Some(&task.file().partition) && deleted.of(&task.file().path).is_none();
                let (writer, table, entry) = (writer.clone(), recipe.table.clone(), task.entry.clone());
                async move { if is_whole { Copyable::check(&writer, table.storage(), &entry).await } else { Ok(None) } }
            };
            let checked = run_all(group.tasks.iter().map(check).collect(), 16).await?;
            decoded =
                group.tasks.iter().zip(&checked).filter(|pair| pair.1.is_none()).map(|pair| pair.0.clone()).collect();
            copies = checked.into_iter().flatten().collect();
        }
        recipe.metrics.sample_time.add_time_since(started);

        let work = Work { copies, row_groups, ..Work::new(recipe, decoded, deleted, writer, None)? };
        Ok(Outputs { files: files_of(&collect(plan.clone(), work.into_context(recipe)).await?)?, ..Outputs::default() })
    }

    /// Samples the group's keys, and executes `plan` for each pass that its rows need.
    async fn arrange(
        &self,
        recipe: &Recipe,
        plan: &Arc<dyn ExecutionPlan>,
        group: &Group,
        round: &Round,
        deleted: &Arc<DeletedRows>,
        writer: Arc<Writer>,
    ) -> Result<Outputs> {
        let (started, rows) = (Instant::now(), Vec::from_iter(group.tasks.iter().map(|task| deleted.live_rows(task))));
        let model = if let Round::Divide { model, .. } = round {
            model.clone()
        } else {
            let all_rows = rows.iter().sum();
            let expected = all_rows as f64 * writer.bytes_per_row.unwrap_or(0.0) / writer.name.target as f64;
            let sample = Sample::new(all_rows, expected);
            let sample = sample.read(&recipe.table, &recipe.layout, 0, &group.tasks, deleted, &self.resources).await?;
            let buckets = if group.partition.is_some() { Buckets::Large } else { Buckets::One };
            let model = sample.model(&recipe.layout, round.whole(), expected, buckets)?;
            Arc::new(model.ok_or_else(|| error!(Internal, "a group has live rows, and none was read"))?)
        };
        recipe.metrics.buckets.add(model.buckets() as u64);
        recipe.metrics.sample_time.add_time_since(started);

        let (mut passes, mut outputs) = (Passes::new(writer.clone(), model, rows, round.divides()), Outputs::default());
        while let Some(pass) = passes.next().await? {
            let tasks = group.tasks[pass.inputs.clone()].to_vec();
            let work = Work::new(recipe, tasks, deleted, writer.clone(), Some(pass.clone()))?;
            match collect(plan.clone(), work.into_context(recipe)).await {
                Err(_) if passes.may_try_again() => continue,
                written => outputs.files.extend(files_of(&written?)?),
            }
            outputs.buckets = pass.buckets_of_files();
            recipe.metrics.passes.add(1);
        }
        Ok(outputs)
    }
}
