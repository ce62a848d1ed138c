//! Carries the rows of buckets, still as dictionary codes, from the processes that read to those that write.

use arrow::array::ArrayRef;
use icefold_base::Result;
use icefold_table::partition::Partition;
use icefold_table::portable::{pack, unpack};

use super::Clusterer;
use crate::columnar::{Chunk, Column, wire};

impl Clusterer {
    /// Divides a batch's columns into messages, each with the one of `writers` that it is for.
    ///
    /// The buckets of one partition go to different writers, as far as there are enough.
    pub fn scatter(&self, columns: &[ArrayRef], writers: usize) -> Result<Vec<(usize, Vec<u8>)>> {
        let message = |((partition, bucket), chunk): ((Partition, usize), Chunk)| {
            let mut out = Vec::with_capacity(chunk.columns.iter().map(Column::bytes).sum());
            wire::put(&mut out, 0, &pack(&(&partition, bucket, chunk.rows))?);
            chunk.columns.iter().try_for_each(|column| column.write(&mut out))?;
            Ok(((crc32fast::hash(&pack(&partition)?) as usize + bucket) % writers, out))
        };
        self.divide(columns)?.into_iter().map(message).collect()
    }

    /// Takes a message from [`Self::scatter`].
    pub async fn receive(&self, mut message: &[u8]) -> Result<()> {
        let (partition, bucket, rows) = unpack(wire::get(&mut message)?.1)?;
        let mut columns = Vec::new();
        while !message.is_empty() {
            let physical = self.writer.format.columns.get(columns.len()).and_then(|column| column.physical);
            columns.push(Column::read(&mut message, physical, None)?);
        }
        self.hold(vec![((partition, bucket), Chunk { columns, rows })]).await
    }
}
