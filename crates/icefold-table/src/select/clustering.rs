//! How well files are clustered, and how well they could be, judged from their bounds alone.

use std::sync::Arc;

use icefold_curve::{Extent, best_share};

use super::distribution::Distribution;
use super::rows_of;
use crate::manifest::DataFile;
use crate::scan::ScanTask;
use crate::schema::ColumnPath;

/// The space of some keys, with each key measured in shares of the rows.
pub(super) struct Space {
    keys: Vec<Distribution>,
    /// By path.
    boxes: foldhash::HashMap<Arc<str>, FileBox>,
}

/// A file's bounding box.
#[derive(Clone)]
pub(super) struct FileBox(Vec<Side>);

#[derive(Clone, Copy)]
struct Side {
    /// `None` if the file has no bounds, or no values.
    cells: Option<(usize, usize)>,
    shares: (f64, f64),
}

impl Side {
    fn width(&self) -> f64 {
        self.shares.1 - self.shares.0
    }
}

impl FileBox {
    pub(super) fn mean_width(&self) -> f64 {
        self.0.iter().map(Side::width).sum::<f64>() / self.0.len().max(1) as f64
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| a.cells.zip(b.cells).is_none_or(|(a, b)| a.0 <= b.1 && b.0 <= a.1))
    }

    fn including(mut self, other: Self) -> Self {
        for (own, other) in self.0.iter_mut().zip(other.0).filter(|(_, other)| other.width() > 0.0) {
            if own.width() == 0.0 {
                *own = other;
            }
            own.cells = own.cells.zip(other.cells).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
            own.shares = (own.shares.0.min(other.shares.0), own.shares.1.max(other.shares.1));
        }
        self
    }
}

impl Space {
    pub(super) fn new<'a>(files: impl Iterator<Item = &'a DataFile> + Clone, keys: &[&ColumnPath]) -> Self {
        let (mut sides, mut distributions) = (Vec::from_iter(files.clone().map(|_| Vec::new())), Vec::new());
        for key in keys {
            let (mut bounded, mut places) = (Vec::new(), Vec::new());
            for (place, file) in files.clone().enumerate() {
                let summary = file.summary(key.id, &key.kind);
                sides[place].push(Side { cells: None, shares: (0.0, if summary.values { 1.0 } else { 0.0 }) });
                if let Some((lower, upper)) = summary.lower.zip(summary.upper) {
                    let nulls = file.column(key.id).and_then(|stats| stats.nulls).unwrap_or(0);
                    // Zeros of either sign are equal in bounds, and may come in the other order.
                    let (lower, upper) = if lower <= upper { (lower, upper) } else { (upper, lower) };
                    bounded.push((lower, upper, (file.record_count as f64 - nulls as f64).max(0.0)));
                    places.push(place);
                }
            }
            let (distribution, spans) = Distribution::new(bounded);
            for (place, cells) in places.into_iter().zip(spans) {
                sides[place][distributions.len()] = Side { cells: Some(cells), shares: distribution.shares(cells) };
            }
            distributions.push(distribution);
        }
        Self {
            keys: distributions,
            boxes: files.map(|file| file.path.clone()).zip(sides.into_iter().map(FileBox)).collect(),
        }
    }

    /// A file that the space was not made from may lie anywhere in it.
    pub(super) fn box_of(&self, file: &DataFile) -> FileBox {
        let anywhere = || FileBox(vec![Side { cells: None, shares: (0.0, 1.0) }; self.keys.len()]);
        self.boxes.get(&file.path).cloned().unwrap_or_else(anywhere)
    }

    /// At most a few hundred boxes that cover `tasks`, so that comparing levels stays cheap.
    pub(super) fn outlines(&self, tasks: &[Arc<ScanTask>]) -> Vec<FileBox> {
        tasks.chunks(tasks.len().div_ceil(256).max(1)).filter_map(|some| self.outline(some)).collect()
    }

    fn outline(&self, tasks: &[Arc<ScanTask>]) -> Option<FileBox> {
        tasks.iter().map(|task| self.box_of(task.file())).reduce(FileBox::including)
    }

    /// The rows of `tasks` that a point filter on one key reads, as a mean over the keys.
    pub(super) fn cost(&self, tasks: &[Arc<ScanTask>]) -> f64 {
        tasks.iter().map(|task| task.file().record_count as f64 * self.box_of(task.file()).mean_width()).sum()
    }

    /// For each key, how much of it `tasks` cover.
    pub(super) fn extents(&self, tasks: &[Arc<ScanTask>]) -> Option<Vec<Extent>> {
        let extent = |(side, distribution): (&Side, &Distribution)| Extent {
            width: side.width(),
            values: side.cells.map_or(f64::INFINITY, |cells| distribution.values(cells)),
        };
        Some(self.outline(tasks)?.0.iter().zip(&self.keys).map(extent).collect())
    }

    /// For each key, the share of `tasks`' rows that a point filter would read if they were clustered into `files` files.
    fn shares_if_clustered(&self, tasks: &[Arc<ScanTask>], files: usize) -> Vec<f64> {
        self.extents(tasks).map_or_else(|| vec![0.0; self.keys.len()], |extents| best_share(&extents, files as f64))
    }

    /// For each key, the rows of `tasks` that a point filter reads.
    pub(super) fn rows_read(&self, tasks: &[Arc<ScanTask>]) -> Vec<f64> {
        let mut rows = vec![0.0; self.keys.len()];
        for task in tasks {
            for (sum, side) in rows.iter_mut().zip(self.box_of(task.file()).0) {
                *sum += task.file().record_count as f64 * side.width();
            }
        }
        rows
    }

    pub(super) fn cost_if_clustered(&self, tasks: &[Arc<ScanTask>], files: usize) -> f64 {
        rows_of(tasks) as f64 * self.shares_if_clustered(tasks, files).iter().sum::<f64>()
            / self.keys.len().max(1) as f64
    }
}

/// How well some files are clustered on some keys.
#[derive(Debug, Clone, PartialEq)]
pub struct Clustering {
    /// By key.
    pub keys: Vec<KeyClustering>,
    /// How many files a filter on all keys reads, for the values of a row of the table.
    pub depth: f64,
    /// For each file, where it begins and ends on each key, as shares of the rows.
    pub boxes: Vec<Vec<(f64, f64)>>,
}

/// The shares of all rows that a filter on one value of a key reads, for a value drawn from the table's rows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct KeyClustering {
    /// Now.
    pub read: f64,
    /// If each partition were clustered on all the keys, into as many files as it has now.
    pub best: f64,
    /// How many files have no bounds for the key, and so are always read.
    pub files_without_bounds: usize,
}

impl Clustering {
    /// Measures `tasks`.
    pub fn measure(tasks: &[Arc<ScanTask>], keys: &[&ColumnPath]) -> Self {
        let space = Space::new(tasks.iter().map(|task| task.file()), keys);
        let total = rows_of(tasks).max(1) as f64;
        let boxes: Vec<FileBox> = tasks.iter().map(|task| space.box_of(task.file())).collect();
        let read = space.rows_read(tasks);
        let clustered = |tasks: &[Arc<ScanTask>], files: usize| {
            Vec::from_iter(
                space.shares_if_clustered(tasks, files).into_iter().map(|share| share * rows_of(tasks) as f64 / total),
            )
        };
        let mut partitions = std::collections::BTreeMap::<_, Vec<_>>::new();
        tasks.iter().for_each(|task| partitions.entry(&task.file().partition).or_default().push(task.clone()));
        let best: Vec<Vec<f64>> = partitions.values().map(|tasks| clustered(tasks, tasks.len())).collect();

        let key = |key: usize| {
            let read = read[key] / total;
            let is_unbounded = |file: &&FileBox| file.0[key].cells.is_none() && file.0[key].width() > 0.0;
            let best = best.iter().map(|shares| shares[key]).sum::<f64>().min(read);
            KeyClustering { read, best, files_without_bounds: boxes.iter().filter(is_unbounded).count() }
        };
        let shares = boxes.iter().map(|file| file.0.iter().map(|side| side.shares).collect()).collect();
        Self { keys: (0..keys.len()).map(key).collect(), depth: depth(tasks, &boxes), boxes: shares }
    }
}

/// The mean number of boxes over a row, taking each file's rows to be spread evenly over its own box.
fn depth(tasks: &[Arc<ScanTask>], boxes: &[FileBox]) -> f64 {
    let covered = |own: &Side, other: &Side| match own.width() {
        0.0 => f64::from(other.shares.0 <= own.shares.0 && own.shares.0 <= other.shares.1),
        width => (own.shares.1.min(other.shares.1) - own.shares.0.max(other.shares.0)).max(0.0) / width,
    };
    let (mut weighted, mut rows) = (0.0, 0.0);
    // Some of the files are enough for a mean, and keep this from growing with the square of their number.
    let samples = (8_000_000 / tasks.len().max(1)).clamp(64, 256);
    for (task, own) in tasks.iter().zip(boxes).step_by(tasks.len().div_ceil(samples).max(1)) {
        let over = boxes
            .iter()
            .map(|other| own.0.iter().zip(&other.0).map(|(own, other)| covered(own, other)).product::<f64>());
        weighted += task.file().record_count as f64 * over.sum::<f64>();
        rows += task.file().record_count as f64;
    }
    if rows > 0.0 { weighted / rows } else { 0.0 }
}
