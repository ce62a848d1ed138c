//! Reads change events from files, as the rows to write and the keys to delete.

mod debezium;
mod position;

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::{SortOptions, filter_record_batch};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use iceberg::spec::NestedFieldRef;
pub use position::Position;

use self::position::Mark;
use crate::Result;
use crate::resources::spawn;
use crate::schema::comparable_rows;
use crate::storage::{Input, Storage};
use crate::text::json::lines::Lines;
pub use crate::text::json::scalar::Encoding;
use crate::text::{self, BATCH_BYTES, streamed};

/// What the events are read as.
#[derive(Debug)]
pub struct Target {
    /// The table's columns.
    pub fields: Vec<NestedFieldRef>,
    /// Those that tell rows apart.
    pub key: Vec<NestedFieldRef>,
    /// What the user says of some columns, which goes before what the events say.
    pub encodings: Vec<(String, Encoding)>,
}

/// Some events, which follow each other and share a schema.
#[derive(Debug)]
struct Events {
    /// What the inserts and updates leave.
    rows: RecordBatch,
    /// Each key that an event touches, in order.
    keys: RecordBatch,
    /// For each key, whether the next of `rows` is its.
    has_row: Vec<bool>,
    count: u64,
}

/// The events of some lines of one file.
#[derive(Debug)]
pub struct Chunk {
    events: Vec<Events>,
    mark: Mark,
    /// Whether it completes a batch of the size that was asked for.
    pub ends_batch: bool,
}

/// The changes of one commit.
#[derive(Debug, Default)]
pub struct Batch {
    events: Vec<Events>,
}

/// What a batch comes to, once only the last change of each key is left.
#[derive(Debug, Default)]
pub struct Outcome {
    /// The rows to add.
    pub rows: Vec<RecordBatch>,
    /// The keys whose earlier rows go, each once.
    pub keys: Vec<RecordBatch>,
    /// How many events there were.
    pub changes: u64,
}

/// The events of `inputs` that come after `position`, in order, with a chunk ending after every `batch_lines` lines.
pub fn read(
    storage: &Storage,
    (inputs, position): (Vec<Input>, &Position),
    target: Arc<Target>,
    (batch_lines, threads): (usize, usize),
) -> Result<BoxStream<'static, Result<Chunk>>> {
    let waiting = position.waiting(inputs)?;
    let lines = streamed(storage, move |downloads, emit| {
        let mut left = batch_lines;
        for (input, earlier) in waiting {
            let mut text = text::open(downloads, &input, None)?;
            let mut mark = Mark::resume(&input, earlier, &mut text)?;
            loop {
                let before = mark.line;
                let lines = Lines::read(&mut text, (&input, &mut mark.line), (left, BATCH_BYTES))?;
                mark.pass(lines.as_ref().map_or(&[], |lines| &lines.bytes), &input, &mut text)?;
                left = left.saturating_sub((mark.line - before) as usize);
                if !emit((lines, mark.clone(), left == 0)) {
                    return Ok(());
                }
                left = if left == 0 { batch_lines } else { left };
                if mark.is_complete() {
                    break;
                }
            }
        }
        Ok(())
    });
    let decode = move |(lines, mark, ends_batch): (Option<Lines>, Mark, bool)| {
        let target = target.clone();
        spawn(async move {
            let events = lines.map(|lines| debezium::decode(&lines, &target)).transpose()?.unwrap_or_default();
            Ok(Chunk { events, mark, ends_batch })
        })
    };
    // An error comes in its turn, so that the batches before it land.
    Ok(lines
        .map(move |lines| lines.map(&decode))
        .map(|work| async move { work?.await })
        .buffered(2 * threads)
        .into_stream()
        .boxed())
}

impl Batch {
    /// Takes the chunk's events, and moves `position` past them.
    pub fn push(&mut self, chunk: Chunk, position: &mut Position) {
        self.events.extend(chunk.events);
        position.advance(chunk.mark);
    }

    /// What it holds, and will need to find the last change of each key.
    pub fn bytes(&self) -> usize {
        let of = |own: &Events| {
            own.rows.get_array_memory_size() + 2 * own.keys.get_array_memory_size() + 48 * own.has_row.len()
        };
        self.events.iter().map(of).sum()
    }

    /// Leaves the last change of each key.
    pub fn settle(self) -> Result<Outcome> {
        let comparable =
            |events: &Events| comparable_rows(events.keys.columns() as &[ArrayRef], |_| SortOptions::default());
        let keys = self.events.iter().map(comparable).collect::<Result<Vec<_>>>()?;
        let (mut seen, mut outcome) = (foldhash::HashSet::default(), Outcome::default());
        seen.reserve(keys.iter().map(|keys| keys.num_rows()).sum());
        for (events, keys) in self.events.into_iter().zip(&keys).rev() {
            let mut is_last = Vec::from_iter(keys.iter().rev().map(|key| seen.insert(key.data())));
            is_last.reverse();
            let rows = is_last.iter().zip(&events.has_row).filter(|own| *own.1).map(|own| Some(*own.0));
            outcome.rows.push(filter_record_batch(&events.rows, &BooleanArray::from_iter(rows))?);
            outcome.keys.push(filter_record_batch(&events.keys, &BooleanArray::from(is_last))?);
            outcome.changes += events.count;
        }
        for batches in [&mut outcome.rows, &mut outcome.keys] {
            batches.retain(|batch| batch.num_rows() > 0);
            batches.reverse();
        }
        Ok(outcome)
    }
}
