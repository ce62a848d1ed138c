//! Rewrites one group of files, up to the point where it can be committed.

use std::sync::Arc;
use std::time::Instant;

use datafusion::physical_plan::{ExecutionPlan, collect};
use icefold_base::file_name::FileName;
use icefold_base::resources::{Budget, MEMORY_FLOOR, Resources, run_all, unless_cancelled};
use icefold_base::{bail, error};
use icefold_commit::Rewrite;
use icefold_curve::buckets::Buckets;
use icefold_data::read::DeletedRows;
use icefold_data::write::{Copyable, Placement, Sample, Writer};
use icefold_storage::NewFiles;
use icefold_table::layout::{Layout, PACKED};
use icefold_table::manifest::DataFile;
use icefold_table::partition::{Partition, Partitioner};
use icefold_table::scan::{ScanTask, check_row_counts};
use icefold_table::select::Group;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::job::Job;
use super::on_cluster::Distributor;
use super::recipe::Recipe;
use super::work::{Work, files_of, live_row_groups};
use crate::session::error::Result;

/// A group whose new files are safely stored.
pub(super) struct Written {
    pub(super) group: Group,
    pub(super) rewrite: Rewrite,
    pub(super) files: NewFiles,
}

/// What all groups of a run share.
pub(super) struct Run {
    pub(super) id: u64,
    pub(super) resources: Resources,
    pub(super) groups_at_once: usize,
    pub(super) cancel: CancellationToken,
    /// Set if groups are written on a cluster, where their deletes are found too.
    pub(super) distributor: Option<Distributor>,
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
        deleted: &Arc<DeletedRows>,
    ) -> Result<Written> {
        let Some(start) = job.snapshot.clone() else { bail!(Internal, "a group has no snapshot") };
        let files = NewFiles::new(job.table.storage());
        let work = async {
            let (outputs, live) = match &self.distributor {
                // It is not simply dropped when cancelled, since it must learn what the executors have written.
                Some(distributor) => distributor.write(job, group, self.id, &files, &self.cancel).await?,
                None => (
                    unless_cancelled(&self.cancel, self.write(job, plan, group, deleted, &files)).await?,
                    group.tasks.iter().map(|task| deleted.live_rows(task)).sum(),
                ),
            };
            let written: u64 = outputs.iter().map(|file| file.record_count).sum();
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
            Ok(outputs) => {
                let rewrite = Rewrite {
                    start,
                    inputs: group.tasks.clone(),
                    outputs,
                    keeps_sequence_number: job.settings.keeps_sequence_number,
                };
                Ok(Written { group: group.clone(), rewrite, files })
            }
            Err(failure) => {
                files.discard().await;
                Err(failure)
            }
        }
    }

    /// A writer under a name of its own, which has the layout, the target and the run of `kept` if that is given.
    pub(super) fn writer(
        &self,
        recipe: &Recipe,
        partition: Option<&Partition>,
        kept: Option<FileName>,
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
        let (target, writer) = (rules.target_file_size, rand::random());
        let is_settled = recipe.is_clustering && !rules.has_budget();
        let name = match kept {
            Some(kept) => FileName { writer, ..kept },
            None => FileName { layout: recipe.layout.fingerprint(), target, run: self.id, is_settled, writer },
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
        deleted: &Arc<DeletedRows>,
        files: &NewFiles,
    ) -> Result<Vec<DataFile>> {
        let (rules, is_packing) = (&recipe.settings.rules, recipe.layout == Layout::Packed);
        let live_rows = |tasks: &[Arc<ScanTask>]| tasks.iter().map(|task| deleted.live_rows(task)).sum::<u64>();
        if live_rows(&group.tasks) == 0 {
            return Ok(Vec::new());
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
        let (mut kept, mut row_groups) = (None, Vec::new());
        if let ([only], true) = (&group.tasks[..], rules.keeps_clustered)
            && group.partition.as_ref() == Some(&only.file().partition)
            && let Some(name) = FileName::of(&only.file().path).filter(|name| name.layout != PACKED)
        {
            let stays_whole = rules.rewrite_all || only.file().size <= rules.max_file_size;
            if let Some(deleted) = deleted.of(&only.file().path).filter(|_| stays_whole) {
                row_groups = live_row_groups(recipe, only, &deleted).await?;
            }
            kept = Some(FileName { target: if stays_whole { name.target } else { rules.target_file_size }, ..name });
        }
        let writer = self.writer(recipe, group.partition.as_ref(), kept, bytes_per_row, files, megabytes)?;

        let (started, mut model, mut copies, mut decoded) = (Instant::now(), None, Vec::new(), group.tasks.clone());
        if !is_packing {
            let rows = live_rows(&group.tasks);
            let expected = rows as f64 * bytes_per_row / rules.target_file_size as f64;
            let sample = Sample::new(rows, expected);
            let sample = sample.read(&recipe.table, &recipe.layout, 0, &group.tasks, deleted, &self.resources).await?;
            let buckets = if group.partition.is_some() { Buckets::Large } else { Buckets::One };
            model = sample.model(&recipe.layout, expected, buckets)?.map(Arc::new);
            recipe.metrics.buckets.add(model.as_ref().map_or(0, |model| model.buckets() as u64));
        } else if !rules.rewrite_all {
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

        let work = Work { copies, row_groups, ..Work::new(recipe, decoded, deleted, writer, model)? };
        files_of(&collect(plan.clone(), work.into_context(recipe)).await?)
    }
}
