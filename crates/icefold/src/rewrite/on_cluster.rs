//! Spreads the rewrite of one group over a cluster. The client reads no rows but a few, to estimate their size.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use icefold_base::plural::counted;
use icefold_base::resources::unless_cancelled;
use icefold_base::size::format_size;
use icefold_base::{bail, error};
use icefold_curve::buckets::Buckets;
use icefold_data::write::{Sample, size_ratio};
use icefold_storage::{NewFiles, local_path};
use icefold_table::layout::Layout;
use icefold_table::portable::{FileList, pack, unpack};
use icefold_table::scan::ScanTask;
use icefold_table::select::Group;
use tokio_util::sync::CancellationToken;

use super::job::Job;
use super::round::{Outputs, Round};
use super::task_spec::{TaskOutput, TaskSpec};
use crate::session::cluster::{Cluster, SPEC, Shape, Source, Step, files_payload};
use crate::session::error::Result;

/// A group that makes fewer files than this is one task, and a task that packs makes at least as many.
const MIN_FILES_TO_SPREAD: f64 = 4.0;
/// So many input files are worth reading side by side, however little they hold.
const MANY_INPUTS: usize = 5000;
/// About how much of a reader's input goes to one writer, which fetches that part into memory whole.
const BYTES_PER_BLOCK: f64 = (16 << 20) as f64;
/// Every writer's plan says where each block of the shuffle is, and a plan may take 16 MB.
const MAX_BLOCKS: usize = 16_384;
const MAX_READERS: usize = 1024;
const MAX_WRITERS: usize = 128;
/// With fewer, some slots would get far more rows than others.
const BUCKETS_PER_SLOT: usize = 3;
/// Each writer is sent the dictionaries, so there are no more than two for each slot, or one for so many input bytes.
const BYTES_PER_WRITER: u64 = 1 << 30;

#[derive(Debug, Clone)]
pub(super) struct Distributor {
    pub(super) cluster: Arc<dyn Cluster>,
    pub(super) slots: usize,
}

/// Up to `count` stretches of about equal size.
fn slices(tasks: &[Arc<ScanTask>], count: usize) -> Vec<&[Arc<ScanTask>]> {
    let total: u64 = tasks.iter().map(|task| task.file().size).sum();
    let (mut slices, mut start, mut seen) = (Vec::new(), 0, 0);
    for (place, task) in tasks.iter().enumerate() {
        let due = total as f64 * (slices.len() + 1) as f64 / count as f64;
        if place > start && slices.len() + 1 < count && (seen + task.file().size / 2) as f64 >= due {
            slices.push(&tasks[start..place]);
            start = place;
        }
        seen += task.file().size;
    }
    slices.push(&tasks[start..]);
    slices
}

fn payloads_of(slices: &[&[Arc<ScanTask>]]) -> Result<Vec<(String, Bytes)>> {
    let payload =
        |(partition, tasks): (usize, &&[Arc<ScanTask>])| Ok((files_payload(partition), pack(&FileList::new(*tasks))?));
    slices.iter().enumerate().map(payload).collect()
}

fn source(job: &Job, spec: &TaskSpec, lists: &[(String, Bytes)], files: &NewFiles) -> Result<Source> {
    let payloads = [(SPEC.into(), pack(spec)?)].into_iter().chain(lists.iter().cloned()).collect();
    let (storage, counters) = (job.table.storage().clone(), job.metrics.tasks.clone());
    Ok(Source { payloads, storage, counters, files: files.clone() })
}

impl Distributor {
    fn is_large(job: &Job, group: &Group) -> bool {
        let files = group.bytes() as f64 / job.settings.rules.target_file_size as f64;
        files >= MIN_FILES_TO_SPREAD || group.tasks.len() >= MANY_INPUTS
    }

    fn most_writers(&self, group: &Group) -> usize {
        ((group.bytes() / BYTES_PER_WRITER) as usize).max(2 * self.slots).clamp(2, MAX_WRITERS)
    }

    /// The files of each task that reads, for a group that makes about `files` files.
    fn divide<'a>(&self, job: &Job, group: &'a Group, files: f64) -> Vec<&'a [Arc<ScanTask>]> {
        let count = match (&job.layout, &group.partition) {
            _ if !Self::is_large(job, group) => 1,
            // Each task would write a small file to every partition.
            (Layout::Packed, None) => 1,
            (Layout::Packed, Some(_)) => ((files / MIN_FILES_TO_SPREAD) as usize).min(4 * self.slots),
            _ => {
                let writers = (files / 8.0).clamp(2.0, self.most_writers(group) as f64);
                let for_memory = (group.bytes() as f64 / writers / BYTES_PER_BLOCK) as usize;
                for_memory.max(2 * self.slots).min(MAX_BLOCKS / writers as usize).min(MAX_READERS)
            }
        };
        slices(&group.tasks, count.max(1))
    }

    /// What a dry run says of `groups`, after serialising every task's files as a real run would.
    pub(super) fn describe(&self, job: &Job, groups: &[Group]) -> Result<String> {
        let (mut tasks, mut most_files, mut most_bytes) = (0, 0, 0);
        for group in groups {
            let spec = TaskSpec::new(job, group, 0);
            let slices = self.divide(job, group, spec.files(job, spec.rows));
            tasks += slices.len();
            most_files = slices.iter().map(|slice| slice.len()).fold(most_files, usize::max);
            most_bytes = payloads_of(&slices)?.iter().map(|payload| payload.1.len()).fold(most_bytes, usize::max);
        }
        Ok(format!(
            "on the cluster, {} in {} would read at most {} each, listed in {}",
            counted(tasks, "task"),
            counted(groups.len(), "group"),
            counted(most_files, "file"),
            format_size(most_bytes as u64)
        ))
    }

    /// Adds the keys of the group to `sample`.
    pub(super) async fn sample(
        &self,
        job: &Job,
        group: &Group,
        sample: &mut Sample,
        cancel: &CancellationToken,
    ) -> Result<()> {
        group.tasks.iter().try_for_each(|task| task.check_allowed(job.table.storage()))?;
        let spec = TaskSpec::new(job, group, 0);
        let lists = payloads_of(&self.divide(job, group, spec.files(job, spec.rows)))?;
        let source = source(job, &spec, &lists, &NewFiles::new(job.table.storage()))?;
        self.survey(source, lists.len(), sample, cancel).await.map(drop)
    }

    /// Adds to `sample` what so many `readers` find, and returns their live rows.
    async fn survey(
        &self,
        source: Source,
        readers: usize,
        sample: &mut Sample,
        cancel: &CancellationToken,
    ) -> Result<u64> {
        let mut live_rows = 0;
        for answer in self.cluster.run(source, Shape::Each(Step::Survey, readers), cancel).await? {
            let (rows, keys) = answer.split_first_chunk().ok_or_else(|| error!(Internal, "a sample is cut short"))?;
            live_rows += u64::from_le_bytes(*rows);
            sample.merge(keys)?;
        }
        Ok(live_rows)
    }

    /// The group's new files, which are stored for good, and its live rows.
    pub(super) async fn write(
        &self,
        job: &Job,
        group: &Group,
        round: &Round,
        run: u64,
        files: &NewFiles,
        cancel: &CancellationToken,
    ) -> Result<(Outputs, u64)> {
        group.tasks.iter().try_for_each(|task| task.check_allowed(job.table.storage()))?;
        let (target, is_large) = (job.settings.rules.target_file_size, Self::is_large(job, group));
        let mut spec = TaskSpec { round: round.clone(), ..TaskSpec::new(job, group, run) };
        // Tasks cannot join buckets that turn out small, so the input's own size is too rough a guide.
        let inputs = Vec::from_iter(&group.tasks);
        let estimate = || unless_cancelled(cancel, size_ratio(&job.table, &job.format, &job.layout, &inputs, target));
        if is_large && job.layout == Layout::Packed {
            spec.bytes_per_row *= estimate().await?;
        }
        let lists = payloads_of(&self.divide(job, group, spec.files(job, spec.rows)))?;
        let (readers, source) = (lists.len(), |spec: &TaskSpec| source(job, spec, &lists, files));

        let (mut shape, mut live_rows) = (Shape::Each(Step::Rewrite, readers), 0);
        if is_large && job.layout != Layout::Packed {
            let (started, mut sample) = (Instant::now(), Sample::new(spec.rows, spec.files(job, spec.rows)));
            let (rows, ratio) = tokio::join!(self.survey(source(&spec)?, readers, &mut sample, cancel), estimate());
            live_rows = rows?;
            spec.bytes_per_row *= ratio?;
            let expected = spec.files(job, live_rows);
            let buckets =
                if group.partition.is_some() { Buckets::AtLeast(BUCKETS_PER_SLOT * self.slots) } else { Buckets::One };
            let model = match round {
                Round::Divide { model, .. } => Some(model.clone()),
                _ => sample.model(&job.layout, round.whole(), expected, buckets)?.map(Arc::new),
            };
            let Some(model) = model else { return Ok((Outputs::default(), live_rows)) };
            job.metrics.buckets.add(model.buckets() as u64);
            job.metrics.sample_time.add_time_since(started);
            let wanted =
                if group.partition.is_some() { model.buckets() } else { (expected / MIN_FILES_TO_SPREAD) as usize };
            spec.writers = wanted.clamp(1, (MAX_BLOCKS / readers).min(self.most_writers(group)));
            spec.model = Some(model);
            shape = Shape::Shuffle { readers, writers: spec.writers };
        }

        let (started, mut outputs) = (Instant::now(), Outputs::default());
        for answer in self.cluster.run(source(&spec)?, shape, cancel).await? {
            let own: TaskOutput = unpack(&answer)?;
            live_rows += own.live_rows;
            outputs.files.extend(own.outputs.files);
            outputs.buckets.extend(own.outputs.buckets);
        }
        job.metrics.write_time.add_time_since(started);
        files.keep_only(&BTreeSet::from_iter(outputs.files.iter().map(|file| &*file.path))).await;
        for file in outputs.files.iter().filter(|file| local_path(&file.path).is_some()) {
            if !job.table.storage().exists(&file.path).await? {
                bail!(Storage, "an executor wrote {} where the client cannot see it; use shared storage", file.path);
            }
        }
        Ok((outputs, live_rows))
    }
}
