//! Carries the rows of buckets, packed and as dictionary codes, from the processes that read to those that write.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use icefold_base::Result;
use icefold_table::partition::Partition;
use icefold_table::portable::{pack, unpack};

use super::keying::take_in;
use super::run::Run;
use super::{Clusterer, Keying, Pass, Writer};
use crate::columnar::{Chunk, Column, Physical, SharedDictionary, Weights, wire};

/// Each message has its own dictionaries, so it should have many rows. They are collected up to this size.
const RUN_BYTES: usize = 192 << 20;
const MESSAGE_BYTES: usize = 16 << 20;

/// Divides rows among some writers.
pub struct Scatter {
    writer: Arc<Writer>,
    pass: Arc<Pass>,
    writers: usize,
    physical: Vec<Option<Physical>>,
    dictionaries: Arc<[SharedDictionary]>,
    run: Run,
}

impl Scatter {
    /// For rows that come with their range ids by the model of `pass`.
    pub fn new(writer: Arc<Writer>, pass: Arc<Pass>, writers: usize) -> Self {
        let physical = Keying::Located(pass.clone()).physical(&writer);
        let dictionaries = physical.iter().map(|_| SharedDictionary::new(&writer.budget)).collect();
        Self { writer, pass, writers, physical, dictionaries, run: Run::default() }
    }

    /// Which of all `buckets` one of some `writers` gets. Where rows have many partitions, there is one bucket, and
    /// the writers divide the partitions.
    pub fn buckets_of(writer: usize, writers: usize, buckets: usize) -> Range<usize> {
        if buckets == 1 {
            0..1
        } else {
            (writer * buckets).div_ceil(writers)..((writer + 1) * buckets).div_ceil(writers)
        }
    }

    /// Takes a batch's columns, and returns whether it is time for [`Self::messages`].
    pub fn push(&mut self, columns: &[ArrayRef]) -> Result<bool> {
        let (chunk, parts) = take_in(&self.writer, &self.physical, columns)?;
        self.writer.metrics.repartition.rows.add(chunk.rows as u64);
        self.run.push(chunk, parts);
        Ok(self.run.bytes >= RUN_BYTES.min(self.writer.budget.room_for(2 * self.run.bytes) / 2))
    }

    /// The rows taken so far as messages, each with the writer that it is for.
    pub async fn messages(&mut self) -> Result<Vec<(usize, Vec<u8>)>> {
        let (model, data_columns) = (&self.pass.model, self.writer.format.columns.len());
        let (chunks, parts) =
            std::mem::take(&mut self.run).divide(Arc::new(model.buckets.clone()), data_columns).await?;
        let (mut by_writer, buckets) = (BTreeMap::<_, Vec<u32>>::new(), model.buckets());
        for ((partition, bucket), rows) in parts {
            let writer = match buckets {
                1 => crc32fast::hash(&pack(&partition)?) as usize % self.writers,
                _ => bucket * self.writers / buckets,
            };
            by_writer.entry((writer, partition)).or_default().extend(rows);
        }
        let (rows, dictionaries) = (chunks.iter().map(|chunk| chunk.rows).sum(), self.dictionaries.clone());
        let columns = Chunk::join(chunks, move |place, pieces| dictionaries[place].join_with_values(pieces)).await?;

        let (weights, mut messages) = (Weights::new(&columns, rows), Vec::new());
        for ((writer, partition), rows) in &by_writer {
            for stretch in weights.stretches(rows, MESSAGE_BYTES) {
                let mut out = Vec::new();
                wire::put(&mut out, 0, &pack(&(partition, stretch.len()))?);
                columns.iter().try_for_each(|column| column.write(&rows[stretch.clone()], &mut out).map(drop))?;
                messages.push((*writer, out));
                tokio::task::yield_now().await;
            }
        }
        // The shuffle keeps its rows in the temporary folder, and would fill it.
        let temp = &self.writer.resources.temp;
        if temp.room() < messages.iter().map(|message| message.1.len() as u64).sum() {
            return Err(temp.too_small());
        }
        Ok(messages)
    }
}

impl Clusterer {
    /// Takes a message from [`Scatter::messages`].
    pub async fn receive(&self, mut message: &[u8]) -> Result<()> {
        let (partition, rows): (Partition, usize) = unpack(wire::get(&mut message)?.1)?;
        let columns = self.physical.iter().map(|physical| Column::read(&mut message, *physical, None, None));
        let chunk = Chunk { columns: columns.collect::<Result<_>>()?, rows };
        self.hold(chunk, vec![(partition, (0..rows as u32).collect())]).await
    }
}
