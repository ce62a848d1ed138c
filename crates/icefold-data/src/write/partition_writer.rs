//! What it takes to write any rows of one partition, and how their keys are read.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow::array::{ArrayRef, UInt32Array, UInt64Array};
use arrow::buffer::ScalarBuffer;
use icefold_base::{Result, bail, error};
use icefold_curve::buckets::KeyModel;
use icefold_curve::{Cutter, Ties};
use icefold_table::partition::Partition;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

use super::Writer;
use crate::columnar::{Column, MAX_LOADED_BYTES, Spool, Store, Values};

/// About how many bytes of rows are loaded at once. More would only take memory, and miss the cache.
pub(super) const PIECE_BYTES: usize = 96 << 20;

/// The memory that the pieces of all partitions share. Ordering and encoding a piece takes as much again.
pub(super) struct Workspace {
    pub(super) store: Arc<Store>,
    pub(super) piece_bytes: usize,
    /// In kilobytes.
    room: Arc<Semaphore>,
    all_bytes: usize,
}

impl Workspace {
    pub(super) fn new<'a>(writer: &Writer, store: Arc<Store>, spools: impl Iterator<Item = &'a Spool>) -> Self {
        let (bytes, rows) = spools.fold((0, 0), |(bytes, rows), own| (bytes + own.working_bytes(), rows + own.rows()));
        let (unpacked, threads) = (bytes as f64 / rows.max(1) as f64, writer.resources.threads);
        let encoded = writer.bytes_per_row.unwrap_or(unpacked / 3.0);
        // A piece holds whole row groups, and several if they are to be boxes of even size.
        let least_rows =
            writer.format.small_row_group(encoded).map_or(writer.row_group_rows(encoded) * 4 / 3, |rows| 4 * rows);
        let wanted = ((least_rows as f64 * unpacked) as usize).clamp(PIECE_BYTES, MAX_LOADED_BYTES / 2);
        // A piece's columns are encoded side by side, so fewer pieces than threads keep those busy.
        let at_once = threads.min(2 + threads / 4).max(1);
        let copies = 2.0 + 2.0 * store.copied_share();
        let room =
            (store.working_room((copies * (bytes.min(at_once * wanted) + 4) as f64) as usize) as f64 / copies) as usize;
        let at_once = at_once.min(room / (wanted / 2)).max(1);
        let piece_bytes = wanted.min(room / at_once).max(1);
        let all_bytes = (piece_bytes * at_once).next_multiple_of(1024);
        Self { store, piece_bytes, room: Arc::new(Semaphore::new(all_bytes >> 10)), all_bytes }
    }

    /// Waits until rows of this size may be loaded.
    pub(super) async fn room_for(&self, working_bytes: usize) -> Result<OwnedSemaphorePermit> {
        let kilobytes = working_bytes.min(self.piece_bytes.max(working_bytes / 2)).min(self.all_bytes) >> 10;
        self.room.clone().acquire_many_owned(kilobytes as u32).await.map_err(|cause| error!(Internal, "{cause}"))
    }
}

pub(super) struct PartitionWriter {
    pub(super) writer: Arc<Writer>,
    pub(super) workspace: Arc<Workspace>,
    pub(super) partition: Partition,
    pub(super) model: Arc<KeyModel>,
    is_located: bool,
    /// The latest measurement, or else a guess.
    pub(super) bytes_per_row: parking_lot::Mutex<f64>,
    pub(super) is_measured: AtomicBool,
    /// As found on the first file that had room for several.
    pub(super) row_group_rows: OnceCell<usize>,
}

impl PartitionWriter {
    pub(super) fn new(
        writer: Arc<Writer>,
        workspace: Arc<Workspace>,
        partition: Partition,
        model: Arc<KeyModel>,
        is_located: bool,
        bytes_per_row: f64,
    ) -> Self {
        let (bytes_per_row, (is_measured, row_group_rows)) = (bytes_per_row.into(), Default::default());
        Self { writer, workspace, partition, model, is_located, bytes_per_row, is_measured, row_group_rows }
    }

    /// About how many files some rows make.
    pub(super) fn files(&self, spool: &Spool) -> f64 {
        spool.rows() as f64 * *self.bytes_per_row.lock() / self.writer.capacity()
    }

    /// The range ids of some rows, from the columns that follow the table's.
    pub(super) fn ids(&self, keys: &[Column]) -> Result<Vec<ScalarBuffer<u32>>> {
        if self.is_located {
            return located_ids(keys);
        }
        let each = self.model.ranges.iter().zip(arrays(keys)?).map(|(ranges, key)| ranges.ids(&key).map(Into::into));
        Ok(each.collect::<Result<_, _>>()?)
    }

    /// Their positions on the curve, or else their sort keys.
    pub(super) fn order(&self, keys: &[Column], ids: &[ScalarBuffer<u32>]) -> Result<ArrayRef> {
        match (self.model.curve, keys.last()) {
            (Some(curve), _) if !self.is_located => {
                let ids = ids.iter().take(self.writer.format.curve_keys).map(AsRef::as_ref);
                Ok(Arc::new(UInt64Array::from(curve.positions(&Vec::from_iter(ids)))))
            }
            (_, Some(last)) => array(last),
            (_, None) => bail!(Internal, "the rows come without keys"),
        }
    }

    /// Cuts by the model's range ids.
    pub(super) fn cutter(&self) -> Cutter<'_> {
        let ties = if self.model.curve.is_some() { Ties::Split } else { Ties::SplitEqualValues };
        Cutter {
            keys: Some(&self.model.ranges),
            queries: self.model.queries.as_deref(),
            sizing: self.writer.sizing,
            ties,
        }
    }
}

fn array(key: &Column) -> Result<ArrayRef> {
    Ok(match key {
        Column::Arrow(array) => array.clone(),
        Column::Flat(flat) => match flat.plain_values()? {
            Values::Narrow(ids) => Arc::new(UInt32Array::new(ids, None)),
            Values::Wide(positions) => Arc::new(UInt64Array::new(positions, None)),
            Values::Bytes(keys) => Arc::new(keys),
        },
    })
}

pub(super) fn arrays(keys: &[Column]) -> Result<Vec<ArrayRef>> {
    keys.iter().map(array).collect()
}

/// All but the last of the keys of rows that come with their range ids.
pub(super) fn located_ids(keys: &[Column]) -> Result<Vec<ScalarBuffer<u32>>> {
    let ids = |key: &Column| match key {
        Column::Flat(flat) if let Values::Narrow(ids) = flat.plain_values()? => Ok(ids),
        _ => bail!(Internal, "the rows do not come with their range ids"),
    };
    keys[..keys.len().saturating_sub(1)].iter().map(ids).collect()
}
