//! Samples the keys of the rows to be clustered.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array};
use futures::TryStreamExt;
use icefold_base::Result;
use icefold_base::resources::{Resources, run_all};
use icefold_curve::buckets::{Buckets, KeyModel};
use icefold_table::TableVersion;
use icefold_table::layout::Layout;
use icefold_table::portable::{pack, unpack};
use icefold_table::scan::{ScanTask, Split};
use icefold_table::schema::{ColumnPath, Form, Strings, flatten};
use icefold_table::workload::Keyed;
use parking_lot::Mutex;

use crate::columnar::{Column, wire};
use crate::read::{DeletedRows, Reader};

const MAX_SAMPLE_BYTES: usize = 12 << 20;

/// A uniform sample of bounded size.
///
/// Each row draws a lot from its place, and those below a threshold are kept. The threshold halves whenever the
/// sample is too large, so the outcome does not depend on the order in which rows are seen.
pub struct Sample {
    threshold: u32,
    parts: Vec<(Vec<u32>, Vec<ArrayRef>)>,
    bytes: usize,
}

impl Sample {
    /// An empty sample of `rows` rows, which will make about `files` files.
    pub fn new(rows: u64, files: f64) -> Self {
        let share = (256.0 * files).clamp(65_536.0, 500_000.0) / rows.max(1) as f64;
        Self { threshold: (share * f64::from(u32::MAX)) as u32, parts: Vec::new(), bytes: 0 }
    }

    /// The lots and the rows to keep, of `count` rows whose first has the place `first`.
    pub(super) fn draw(threshold: u32, first: u64, count: usize) -> (Vec<u32>, UInt32Array) {
        let lots = (0..count as u32).map(|row| (lot(first.wrapping_add(row.into())), row));
        let (lots, rows): (Vec<u32>, Vec<u32>) = lots.filter(|(lot, _)| *lot <= threshold).unzip();
        (lots, rows.into())
    }

    pub(super) fn threshold(&self) -> u32 {
        self.threshold
    }

    pub(super) fn add(&mut self, lots: Vec<u32>, keys: Vec<ArrayRef>) -> Result<()> {
        let mut waiting = vec![(lots, keys)];
        while let Some((lots, keys)) = waiting.pop() {
            let kept = UInt32Array::from_iter_values(
                (0..lots.len() as u32).filter(|&row| lots[row as usize] <= self.threshold),
            );
            let keys = take(&keys, &kept)?;
            self.bytes += keys.iter().map(|key| key.to_data().get_slice_memory_size().unwrap_or(0)).sum::<usize>();
            self.parts.push((kept.values().iter().map(|&row| lots[row as usize]).collect(), keys));
            if self.bytes > MAX_SAMPLE_BYTES && self.threshold > 0 {
                (self.threshold, self.bytes) = (self.threshold / 2, 0);
                waiting.append(&mut self.parts);
            }
        }
        Ok(())
    }

    /// Adds the live rows of `tasks`, of which it reads only the keys.
    ///
    /// Each `slice` of the rows draws its own lots, so that the samples of several can be merged.
    pub async fn read(
        self,
        table: &TableVersion,
        layout: &Layout,
        slice: usize,
        tasks: &[Arc<ScanTask>],
        deleted: &DeletedRows,
        resources: &Resources,
    ) -> Result<Self> {
        let (columns, own) = (layout.columns().into_iter().cloned().collect(), layout.clone());
        let splits = ((slice as u64) << 20..).zip(tasks.iter().flat_map(|task| task.splits(64 << 20))).collect();
        self.read_as(table, columns, Arc::new(move |values| own.keys(&values)), splits, deleted, resources).await
    }

    /// The values of `columns` in about this `share` of the rows of `splits`. None at all if no row is live.
    pub async fn of_columns(
        table: &TableVersion,
        columns: &[ColumnPath],
        splits: Vec<Split>,
        share: f64,
        deleted: &DeletedRows,
        resources: &Resources,
    ) -> Result<Vec<ArrayRef>> {
        let sample = Self { threshold: (share * f64::from(u32::MAX)) as u32, parts: Vec::new(), bytes: 0 };
        let splits = (0..).zip(splits).collect();
        sample.read_as(table, columns.into(), Arc::new(Ok), splits, deleted, resources).await?.finish()
    }

    /// Adds the `keys` that are made of `columns`, in each of the numbered `splits`.
    async fn read_as(
        self,
        table: &TableVersion,
        columns: Arc<[ColumnPath]>,
        keys: Arc<dyn Fn(Vec<ArrayRef>) -> Result<Vec<ArrayRef>> + Send + Sync>,
        splits: Vec<(u64, Split)>,
        deleted: &DeletedRows,
        resources: &Resources,
    ) -> Result<Self> {
        let fields = columns.iter().map(ColumnPath::alone).collect();
        let reader = Arc::new(Reader::new(table, fields, Form::new(Strings::Coded))?.with_batch_size(65_536, 2 << 20));
        let sample = Arc::new(Mutex::new(self));

        let read = |(number, split): (u64, Split)| {
            let (sample, columns, keys) = (sample.clone(), columns.clone(), keys.clone());
            let mut batches = reader.read(split.clone(), deleted.of(&split.entry.file.path));
            async move {
                let mut place = number << 32;
                while let Some(batch) = batches.try_next().await? {
                    let threshold = sample.lock().threshold();
                    let (lots, rows) = Self::draw(threshold, place, batch.num_rows());
                    place += batch.num_rows() as u64;
                    let values = columns.iter().zip(take(batch.columns(), &rows)?);
                    let keys = keys(values.map(|(path, column)| path.values_alone(&column)).collect::<Result<_>>()?)?;
                    sample.lock().add(lots, keys)?;
                }
                Ok(())
            }
        };
        run_all(splits.into_iter().map(read).collect(), table.reads_at_once(resources.threads)).await?;
        Ok(std::mem::replace(&mut *sample.lock(), Self::new(0, 0.0)))
    }

    /// What the sample tells of rows that will make about `files` files, and may be a part of those that another model
    /// is of. `None` if no live row was read.
    pub fn model(
        self,
        layout: &Layout,
        whole: Option<&KeyModel>,
        files: f64,
        buckets: Buckets,
    ) -> Result<Option<KeyModel>> {
        let keys = self.finish()?;
        Ok(match layout {
            _ if keys.is_empty() => None,
            _ if let Some(whole) = whole => Some(whole.within(&keys, files, buckets)?),
            Layout::Auto(workload, columns) if layout.curve().is_some() => {
                // One column may take every cut, down to the row groups.
                let boundaries = (256.0 * files).clamp(4096.0, 65_536.0) as usize;
                let Keyed { ranges, expected, .. } = Keyed::new(workload, columns, &keys, boundaries)?;
                Some(KeyModel::for_queries(&keys, ranges.into(), expected, files, buckets)?)
            }
            _ => Some(KeyModel::new(&keys, layout.curve(), files, buckets)?),
        })
    }

    /// The sample, for another process to [`Self::merge`].
    pub fn into_bytes(self) -> Result<Vec<u8>> {
        let (mut out, lots) = (Vec::new(), self.parts.iter().flat_map(|part| &part.0));
        wire::put(&mut out, 0, &pack(&(self.threshold, Vec::from_iter(lots)))?);
        for key in self.finish()? {
            let rows = Vec::from_iter(0..key.len() as u32);
            Column::Arrow(key).write(&rows, &mut out)?;
        }
        Ok(out)
    }

    /// Adds the sample of another slice of the rows.
    pub fn merge(&mut self, mut other: &[u8]) -> Result<()> {
        let (threshold, lots): (u32, Vec<u32>) = unpack(wire::get(&mut other)?.1)?;
        if threshold < self.threshold {
            (self.threshold, self.bytes) = (threshold, 0);
            std::mem::take(&mut self.parts).into_iter().try_for_each(|(lots, keys)| self.add(lots, keys))?;
        }
        let mut keys = Vec::new();
        while !other.is_empty() {
            if let Column::Arrow(key) = Column::read(&mut other, None, None, None)? {
                keys.push(key);
            }
        }
        if keys.is_empty() { Ok(()) } else { self.add(lots, keys) }
    }

    /// One array for each key, or none at all if no batch was seen.
    pub(super) fn finish(self) -> Result<Vec<ArrayRef>> {
        let keys = self.parts.first().map_or(0, |part| part.1.len());
        let joined =
            |key: usize| arrow::compute::concat(&Vec::from_iter(self.parts.iter().map(|part| part.1[key].as_ref())));
        Ok((0..keys).map(joined).collect::<Result<_, _>>()?)
    }
}

pub(super) fn take(columns: &[ArrayRef], rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| flatten(&arrow::compute::take(column, rows, None)?)).collect()
}

/// A well-mixed number that is always the same for the same place.
pub(super) fn lot(place: u64) -> u32 {
    let mixed = place.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((mixed ^ (mixed >> 29)).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 32) as u32
}
