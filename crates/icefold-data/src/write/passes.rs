//! Divides a rewrite into passes over its input, each of which keeps the rows of some buckets, so that those fit in
//! memory and the temporary folder.
//!
//! What packed rows take is known only from packing some. So the first pass tries for all rows, and gives up as soon
//! as it sees that they will not fit.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use icefold_base::Result;
use icefold_base::temp_space::TempSpace;
use icefold_curve::buckets::{Cells, KeyModel};
use parking_lot::Mutex;

use super::file::OutputFile;
use super::partition_writer::located_ids;
use super::{Placement, Writer};
use crate::columnar::{Column, Store};

/// A pass is planned to fill this much of the room, since its rows are counted from a sample.
const PLANNED_FILL: f64 = 0.92;
/// After a pass that did not fit all the same, the plans are this much smaller.
const CAUTION: f64 = 0.7;
/// In a row.
const MAX_FAILURES: usize = 12;
/// Each pass reads all of the input, so with more than this it is better to find more room.
const MAX_PASSES: usize = 100;

/// One reading of some input files.
pub struct Pass {
    /// The keys' ranges, and all buckets.
    pub model: Arc<KeyModel>,
    /// Which of the input files it reads.
    pub inputs: Range<usize>,
    /// The buckets whose rows it keeps.
    pub(super) buckets: Range<usize>,
    /// About how many those are.
    pub(super) rows: u64,
    /// Whether no file may hold rows of two buckets.
    pub(super) keeps_apart: bool,
    /// Whether a file that is still small may go on from the last pass, and to the next.
    pub(super) joins: (bool, bool),
    /// Whether it stops as soon as its rows seem too many.
    is_trial: bool,
    pub(super) files: Arc<Mutex<Files>>,
    state: Mutex<State>,
}

/// What the passes of one rewrite have written.
#[derive(Default)]
pub(super) struct Files {
    pub(super) unfinished: Option<OutputFile>,
    /// By path, if buckets are kept apart.
    pub(super) buckets: HashMap<Arc<str>, usize>,
}

#[derive(Default)]
struct State {
    store: Weak<Store>,
    /// Packed.
    bytes_per_row: Option<f64>,
    /// Whether it stopped for lack of room, before it wrote anything.
    is_short: bool,
}

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a pass over the files {:?} for the buckets {:?}", self.inputs, self.buckets)
    }
}

impl Pass {
    /// The only pass of a writer that is sent about so many `rows`, all of these `buckets`.
    pub fn only(model: Arc<KeyModel>, buckets: Range<usize>, rows: u64, keeps_apart: bool) -> Self {
        let (inputs, joins, files, state) = Default::default();
        Self { model, inputs, buckets, rows, keeps_apart, joins, is_trial: false, files, state }
    }

    /// The bucket of each file written so far, by its path, if buckets are kept apart.
    pub fn buckets_of_files(&self) -> HashMap<Arc<str>, usize> {
        self.files.lock().buckets.clone()
    }

    /// Which of so many `rows` it keeps, in order, unless it keeps every bucket.
    pub(super) fn kept_rows(&self, keys: &[Column], rows: usize) -> Result<Option<Vec<u32>>> {
        if self.buckets == (0..self.model.buckets()) {
            return Ok(None);
        }
        let mut leaves = Vec::new();
        self.model.buckets.route(&located_ids(keys)?, 0, (0..rows as u32).collect(), &mut leaves);
        let mut kept =
            Vec::from_iter(leaves.into_iter().filter(|own| self.buckets.contains(&own.0)).flat_map(|own| own.1));
        // The stable sort merges stretches that are in order already.
        kept.sort();
        Ok(Some(kept))
    }

    /// Its buckets in about `count` cells.
    pub(super) fn cells(&self, count: usize) -> Cells {
        let share: f64 = self.model.shares()[self.buckets.clone()].iter().sum();
        self.model.cells(self.buckets.clone(), share / count.max(1) as f64)
    }

    pub(super) fn keeps_rows_in(&self, store: &Arc<Store>) {
        self.state.lock().store = Arc::downgrade(store);
    }

    /// Learns from the rows packed so far, and refuses to go on if the rest will find no room.
    pub(super) fn check_room(&self, store: &Store, temp: &TempSpace) -> Result<()> {
        let mut state = self.state.lock();
        let is_first = state.bytes_per_row.is_none();
        state.bytes_per_row = store.bytes_per_row();
        let expected = state.bytes_per_row.unwrap_or(0.0) * self.rows as f64;
        state.is_short = store.is_full() || (self.is_trial && is_first && !store.has_room_for(expected as usize));
        if state.is_short { Err(temp.too_small()) } else { Ok(()) }
    }
}

/// The passes of one group of files.
pub struct Passes {
    writer: Arc<Writer>,
    model: Arc<KeyModel>,
    /// The live rows of each input file.
    rows: Vec<u64>,
    keeps_apart: bool,
    files: Arc<Mutex<Files>>,
    /// The first bucket that is not written, and if it takes several passes, its first file that is not read.
    next: (usize, usize),
    bytes_per_row: Option<f64>,
    /// Those begun.
    count: usize,
    failures: usize,
    last: Option<Arc<Pass>>,
}

impl Passes {
    /// For input files with these numbers of live `rows`.
    pub fn new(writer: Arc<Writer>, model: Arc<KeyModel>, rows: Vec<u64>, keeps_apart: bool) -> Self {
        let (files, next, bytes_per_row, count, failures, last) = Default::default();
        Self { writer, model, rows, keeps_apart, files, next, bytes_per_row, count, failures, last }
    }

    /// Whether the last pass failed only for lack of room, so that a smaller one may take its place.
    pub fn may_try_again(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.state.lock().is_short) && self.failures < MAX_FAILURES
    }

    /// Counts the last pass as done, unless it was short of room.
    async fn learn(&mut self) {
        let Some(last) = self.last.take() else { return };
        let State { store, bytes_per_row, is_short } = std::mem::take(&mut *last.state.lock());
        self.bytes_per_row = bytes_per_row.or(self.bytes_per_row).or(self.writer.bytes_per_row);
        self.failures = if is_short && !last.is_trial { self.failures + 1 } else { 0 };
        if !is_short {
            self.next = if last.inputs.end < self.rows.len() {
                (last.buckets.start, last.inputs.end)
            } else {
                (last.buckets.end, 0)
            };
        }
        // Tasks that were stopped take a moment to let go of their rows.
        for _ in (0..2000).take_while(|_| store.strong_count() > 0 && self.next.0 < self.model.buckets()) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// The share of all rows that a pass can keep.
    fn fitting_share(&self, all_rows: f64) -> f64 {
        let Some(bytes) = self.bytes_per_row.map(|each| each * all_rows) else { return f64::INFINITY };
        // Some of the memory for rows will go to dictionaries.
        let in_memory = self.writer.budget.room_for(bytes as usize) as f64 * 0.75;
        (self.writer.resources.temp.room() as f64 + in_memory) * PLANNED_FILL * CAUTION.powi(self.failures as i32)
            / bytes
    }

    /// The next pass, if there are rows left.
    pub async fn next(&mut self) -> Result<Option<Arc<Pass>>> {
        self.learn().await;
        let ((bucket, input), all_rows) = (self.next, self.rows.iter().sum::<u64>() as f64);
        if bucket >= self.model.buckets() {
            return Ok(None);
        }
        let fitting = self.fitting_share(all_rows);
        // Only the first pass has seen rows of all buckets. A later one may have met the few huge ones.
        self.count += 1;
        if (self.count == 2 && fitting * (MAX_PASSES as f64) < 1.0) || self.count > 2 * MAX_PASSES {
            return Err(self.writer.resources.temp.too_small());
        }
        // Buckets that are kept apart are someone else's plan.
        if input == 0 && !self.keeps_apart && self.model.shares()[bucket] > fitting {
            self.model = Arc::new(self.model.with_smaller_buckets(bucket, fitting));
        }

        let shares = self.model.shares();
        let count = if input == 0 { fitting_count(shares[bucket..].iter().copied(), fitting) } else { 1 };
        let (buckets, share) = (bucket..bucket + count, shares[bucket..bucket + count].iter().sum::<f64>());
        // A bucket that is still too large is taken a few files at a time.
        let of_inputs = self.rows[input..].iter().map(|&rows| share * rows as f64 / all_rows);
        let inputs = input..if share > fitting { input + fitting_count(of_inputs, fitting) } else { self.rows.len() };
        let is_one_partition = matches!(self.writer.placement, Placement::Fixed(_));
        let is_whole = inputs.len() == self.rows.len() && !self.keeps_apart && is_one_partition;
        let pass = Pass {
            rows: (share * self.rows[inputs.clone()].iter().sum::<u64>() as f64) as u64,
            joins: (is_whole && bucket > 0, is_whole && buckets.end < shares.len()),
            is_trial: self.bytes_per_row.is_none(),
            files: self.files.clone(),
            inputs,
            ..Pass::only(self.model.clone(), buckets, 0, self.keeps_apart)
        };
        Ok(Some(self.last.insert(Arc::new(pass)).clone()))
    }
}

/// How many of the first `shares` stay within `limit` together, and at least one.
fn fitting_count(shares: impl Iterator<Item = f64>, mut limit: f64) -> usize {
    let fits = |share: &f64| {
        limit -= share;
        limit >= 0.0
    };
    shares.take_while(fits).count().max(1)
}
