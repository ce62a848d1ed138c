//! Rewrites a partition in two rounds, where it cannot be rewritten at once.
//!
//! One sample of the whole partition gives its first cuts. The first round divides the rows of each group of files
//! among those buckets, and the second rewrites each bucket. So the partition ends as one layer of boxes, although no
//! step takes more than a group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, stream};
use icefold_base::resources::unless_cancelled;
use icefold_commit::Rewrite;
use icefold_curve::buckets::{Buckets, KeyModel};
use icefold_data::read::DeletedRows;
use icefold_data::write::Sample;
use icefold_storage::NewFiles;
use icefold_table::layout::Layout;
use icefold_table::manifest::{DataFile, Entry, Status};
use icefold_table::scan::ScanTask;
use icefold_table::select::Group;

use super::group::{Run, Written};
use super::job::Job;
use super::round::{BucketsOfFiles, Round};
use crate::session::error::Result;
use crate::tables::exec::new_run_id;

/// A bucket of the first round makes at least this many files, or those would be off size.
const MIN_BUCKET_FILES: f64 = 4.0;
/// How much larger than a group a bucket may be, before it is cut again.
const BUCKET_SLACK: f64 = 1.25;
/// Writing the rows twice costs about as much as this many passes over the input.
const MAX_PASSES: u64 = 6;

/// A group, and what it is rewritten for.
pub(super) type Step = (Group, Round);

fn files_of(job: &Job, group: &Group) -> f64 {
    group.bytes() as f64 / job.settings.rules.target_file_size as f64
}

/// The groups that the first round takes `partition` in, or else the partition itself.
///
/// One machine needs no groups, as long as a few passes will do. A cluster's disks hold a group at a time, and partial
/// progress commits by groups. `room` is what one machine has for rows.
pub(super) fn groups_of(job: &Job, partition: &Group, room: Option<u64>) -> Vec<Group> {
    let is_one_piece = job.layout == Layout::Packed
        || partition.partition.is_none()
        || files_of(job, partition) < 2.0 * MIN_BUCKET_FILES
        || (job.settings.partial_progress.is_none() && room >= Some(partition.bytes() / MAX_PASSES));
    if is_one_piece {
        return vec![partition.clone()];
    }
    let groups = job.rules.pack(partition.tasks.clone()).into_iter();
    groups.map(|tasks| Group { partition: partition.partition.clone(), tasks }).collect()
}

/// The steps of the second round, for those of `tasks` that have `buckets`.
pub(super) fn second_round(model: &Arc<KeyModel>, buckets: &BucketsOfFiles, tasks: &[Arc<ScanTask>]) -> Vec<Step> {
    let mut by_bucket = BTreeMap::<usize, Vec<Arc<ScanTask>>>::new();
    for task in tasks {
        buckets.get(&task.file().path).inspect(|&&bucket| by_bucket.entry(bucket).or_default().push(task.clone()));
    }
    let group = |tasks: Vec<Arc<ScanTask>>| Group { partition: Some(tasks[0].file().partition.clone()), tasks };
    by_bucket.into_values().map(|tasks| (group(tasks), Round::Finish(model.clone()))).collect()
}

/// A file that no snapshot has, to be read as one of the table's. Its rows carry their own lineage.
pub(super) fn uncommitted(file: &DataFile) -> Arc<ScanTask> {
    let entry = Entry {
        status: Status::Added,
        snapshot_id: 0,
        sequence_number: 0,
        file_sequence_number: None,
        file: file.clone(),
    };
    Arc::new(ScanTask { entry: Arc::new(entry), deletes: Vec::new(), manifest: "".into() })
}

impl Run {
    /// As [`groups_of`], with the room that this run has.
    pub(super) fn groups_of(&self, job: &Job, partition: &Group) -> Vec<Group> {
        let room = || self.resources.temp.room() + self.resources.memory_limit() as u64 / 3;
        groups_of(job, partition, self.distributor.is_none().then(room))
    }

    /// The steps that rewrite `partition`: itself, or else the first of two rounds.
    pub(super) async fn first_round(&self, job: &Job, partition: &Group, deleted: &DeletedRows) -> Result<Vec<Step>> {
        let groups = self.groups_of(job, partition);
        let whole = || Ok(vec![(partition.clone(), Round::Only)]);
        if groups.len() == 1 {
            return whole();
        }
        let (rows, files) =
            (partition.tasks.iter().map(|task| task.file().record_count).sum(), files_of(job, partition));
        let mut sample = Sample::new(rows, files);
        match &self.distributor {
            Some(distributor) => {
                for group in &groups {
                    distributor.sample(job, group, &mut sample, &self.cancel).await?;
                }
            }
            None => {
                let read = sample.read(&job.table, &job.layout, 0, &partition.tasks, deleted, &self.resources);
                sample = unless_cancelled(&self.cancel, read).await?;
            }
        }
        let Some(model) = sample.model(&job.layout, None, files, Buckets::One)? else { return whole() };
        let max_share = (BUCKET_SLACK / groups.len() as f64).max(2.0 * MIN_BUCKET_FILES / files).min(0.6);
        let model = Arc::new(model.with_smaller_buckets(0, max_share));
        // Keys of one value leave nothing to overlap.
        let round = || {
            if model.buckets() > 1 { Round::Divide { model: model.clone(), run: new_run_id() } } else { Round::Only }
        };
        Ok(groups.into_iter().map(|group| (group, round())).collect())
    }

    /// Rewrites `group` for one commit, in two rounds if need be. On any failure, its files are gone by the time this
    /// returns.
    pub(super) async fn rewrite_whole(
        &self,
        job: &Job,
        plan: &Arc<dyn ExecutionPlan>,
        group: &Group,
        deleted: &Arc<DeletedRows>,
    ) -> Result<Written> {
        let steps = self.first_round(job, group, deleted).await?;
        let mut written = self.rewrite_each(job, plan, &steps, deleted).await?;
        if let [(_, Round::Divide { model, .. }), ..] = &steps[..] {
            let tasks = Vec::from_iter(written.iter().flat_map(|own| &own.rewrite.outputs).map(uncommitted));
            let buckets = written.iter().flat_map(|own| own.buckets.clone()).collect();
            let finished = self.rewrite_each(job, plan, &second_round(model, &buckets, &tasks), deleted).await;
            let rows = |all: &[Written]| -> u64 {
                all.iter().flat_map(|own| &own.rewrite.outputs).map(|file| file.record_count).sum()
            };
            let divided_rows = rows(&written);
            discard(written).await;
            written = finished?;
            if rows(&written) != divided_rows {
                discard(written).await;
                icefold_base::bail!(Internal, "the second round lacks rows of the first, so nothing was committed");
            }
        } else if written.len() == 1 {
            return Ok(written.swap_remove(0));
        }
        let files = NewFiles::new(job.table.storage());
        let outputs = Vec::from_iter(written.into_iter().flat_map(|own| own.rewrite.outputs));
        outputs.iter().for_each(|file| files.adopt(file.path.clone()));
        let rewrite = Rewrite { outputs, ..Written::rewrite_of(job, group)? };
        Ok(Written { group: group.clone(), round: Round::Only, rewrite, buckets: BucketsOfFiles::new(), files })
    }

    /// All of `steps`, or none.
    async fn rewrite_each(
        &self,
        job: &Job,
        plan: &Arc<dyn ExecutionPlan>,
        steps: &[Step],
        deleted: &Arc<DeletedRows>,
    ) -> Result<Vec<Written>> {
        let has_failed = &AtomicBool::new(false);
        let each = Vec::from_iter(steps.iter().map(|(group, round)| async move {
            if has_failed.load(Ordering::Relaxed) {
                return Ok(None);
            }
            let written = self.rewrite(job, plan, group, round, deleted).await;
            written.map(Some).inspect_err(|_| has_failed.store(true, Ordering::Relaxed))
        }));
        let (mut finished, mut written, mut failure) =
            (stream::iter(each).buffer_unordered(self.groups_at_once), Vec::new(), None);
        while let Some(outcome) = finished.next().await {
            match outcome {
                Ok(own) => written.extend(own),
                Err(cause) => failure = failure.or(Some(cause)),
            }
        }
        let Some(failure) = failure else { return Ok(written) };
        discard(written).await;
        Err(failure)
    }
}

async fn discard(all: Vec<Written>) {
    for written in all {
        written.files.discard().await;
    }
}
