//! Reads change events from files, as the rows to write and the keys to delete.

mod debezium;
mod doubts;
mod position;
mod resume;
mod schema;
mod stand_ins;
mod suspects;

use std::io::BufRead;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::{SortOptions, filter_record_batch};
pub use doubts::{Accepted, Doubt};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use iceberg::spec::NestedFieldRef;
use icefold_base::Result;
use icefold_base::resources::{Resources, spawn};
use icefold_storage::{Input, Storage};
use icefold_table::Table;
use icefold_table::schema::comparable_rows;
pub use position::Position;
pub use resume::Resumed;
pub use stand_ins::Placeholders;

use self::position::Mark;
use self::suspects::Suspect;
use crate::text::json::lines::Lines;
pub use crate::text::json::scalar::Encoding;
use crate::text::{self, BATCH_BYTES, at_line, streamed};

/// What the events are read as.
#[derive(Debug)]
pub struct Target {
    /// The table's columns.
    pub fields: Vec<NestedFieldRef>,
    /// Those that tell rows apart.
    pub key: Vec<NestedFieldRef>,
    /// What the user says of some columns, which goes before what the events say.
    pub encodings: Vec<(String, Encoding)>,
    /// What stands for a value that the connector does not have.
    pub placeholders: Placeholders,
    /// The partition columns in a key of several, which may be there only because the table is partitioned by them.
    pub moving_key: Option<String>,
    /// What the user says is as it should be.
    pub accepted: Accepted,
}

/// Some events, which follow each other and share a schema.
#[derive(Debug)]
struct Events {
    input: Input,
    /// What the inserts and updates leave.
    rows: RecordBatch,
    /// Each key that an event touches, in order.
    keys: RecordBatch,
    /// For each key, whether the next of `rows` is its.
    has_row: Vec<bool>,
    /// In the order of their keys.
    suspects: Vec<Suspect>,
    count: u64,
}

/// What a line says that only the lines before it can judge, and those may be in an earlier run.
#[derive(Debug)]
enum Marker {
    Delete,
    Tombstone,
    /// The events from here on are of this table of the source's.
    Table(String),
}

#[derive(Debug, Default)]
struct Decoded {
    events: Vec<Events>,
    /// With their lines.
    markers: Vec<(u64, Marker)>,
    may_lack_deletes: bool,
}

/// The events of some lines of one file.
#[derive(Debug)]
pub struct Chunk {
    input: Input,
    decoded: Decoded,
    mark: Mark,
    /// Whether it completes a batch of the size that was asked for.
    pub ends_batch: bool,
}

impl Chunk {
    /// Whether it has flattened rows of a connector that is not set to pass deletes on.
    pub fn may_lack_deletes(&self) -> bool {
        self.decoded.may_lack_deletes
    }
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
    inputs: Vec<Input>,
    resumed: &Resumed,
    target: Arc<Target>,
    batch_lines: usize,
    threads: usize,
) -> Result<BoxStream<'static, Result<Chunk>>> {
    let (accepted, position) = (target.accepted.clone(), resumed.position.clone());
    let elsewhere = resumed.applied_elsewhere();
    let waiting = position.waiting(inputs, &accepted)?;
    let lines = streamed(storage, move |downloads, emit| {
        let mut left = batch_lines;
        // Before the first batch, which may be of a file that is too old to be known.
        for (input, _) in waiting.iter().filter(|own| own.1.is_none() && !accepted.has(Doubt::RepeatedFiles)) {
            elsewhere.check(input, || text::open(downloads, input, None))?;
        }
        for (input, earlier) in waiting {
            let mut text = text::open(downloads, &input, None)?;
            let mut mark = Mark::resume(&input, earlier, &mut text)?;
            loop {
                let before = mark.line;
                let lines = Lines::read(&mut text, &input, &mut mark.line, left, BATCH_BYTES)?;
                if lines.as_ref().is_some_and(|lines| !lines.bytes.trim_ascii().is_empty()) {
                    position.check_in_order(&input, &accepted)?;
                }
                mark.pass(lines.as_ref().map_or(&[], |lines| &lines.bytes), &input, &mut text)?;
                left = left.saturating_sub((mark.line - before) as usize);
                // Tombstones alone make no commit, and would leave their file unfinished in the position.
                let next = text.fill_buf().ok().and_then(|held| held.split(|&byte| byte == b'\n').next());
                left = left.max(next.is_some_and(debezium::is_tombstone).into());
                if !emit((input.clone(), lines, mark.clone(), left == 0)) {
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
    let decode = move |(input, lines, mark, ends_batch): (Input, Option<Lines>, Mark, bool)| {
        let target = target.clone();
        spawn(async move {
            let decoded = lines.map(|lines| debezium::decode(&lines, &target)).transpose()?.unwrap_or_default();
            Ok(Chunk { input, decoded, mark, ends_batch })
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
    pub fn push(&mut self, chunk: Chunk, position: &mut Position, accepted: &Accepted) -> Result<()> {
        for (line, marker) in chunk.decoded.markers {
            position.note(marker, accepted).map_err(|cause| at_line(&chunk.input, line, cause))?;
        }
        self.events.extend(chunk.decoded.events);
        position.advance(chunk.mark);
        Ok(())
    }

    /// Fails if a change holds a stand-in that only `table`, or an earlier change, shows to be one.
    pub async fn check(&self, target: &Target, table: &Table, resources: &Resources) -> Result<()> {
        suspects::judge(&self.events, target, table, resources).await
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
