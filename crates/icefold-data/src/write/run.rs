//! The batches that are packed together.

use std::collections::BTreeMap;
use std::sync::Arc;

use icefold_base::Result;
use icefold_base::resources::in_parallel;
use icefold_curve::buckets::Tree;
use icefold_table::partition::{Partition, RowsByPartition};

use super::partition_writer::located_ids;
use crate::columnar::{COLUMN_OVERHEAD, Chunk};

/// Batches as they came.
#[derive(Default)]
pub(super) struct Run {
    pub(super) chunks: Vec<(Chunk, RowsByPartition)>,
    pub(super) bytes: usize,
    /// Of those, the ones that count twice against the memory.
    pub(super) copied_bytes: usize,
    pub(super) rows: usize,
}

/// The rows of a partition and a leaf, counted through all chunks of a run.
pub(super) type Parts = Vec<((Partition, usize), Vec<u32>)>;

impl Run {
    pub(super) fn push(&mut self, chunk: Chunk, parts: RowsByPartition) {
        self.bytes += chunk.bytes() + 4 * chunk.rows + COLUMN_OVERHEAD * parts.len();
        self.copied_bytes += chunk.copied_bytes();
        self.rows += chunk.rows;
        self.chunks.push((chunk, parts));
    }

    /// Each chunk, with its rows by partition and by leaf of `tree`.
    pub(super) async fn route(self, tree: Arc<Tree>, data_columns: usize) -> Result<Vec<(Chunk, Parts)>> {
        // Very small chunks are not worth a task each.
        let values = self.rows / self.chunks.len().max(1) * 4;
        let route = move |(chunk, partitions): (Chunk, RowsByPartition)| {
            let ids =
                if matches!(*tree, Tree::Leaf(_)) { Vec::new() } else { located_ids(&chunk.columns[data_columns..])? };
            let mut parts = Vec::new();
            for (partition, rows) in partitions {
                let mut leaves = Vec::new();
                tree.route(&ids, 0, rows, &mut leaves);
                parts.extend(leaves.into_iter().map(|(leaf, rows)| ((partition.clone(), leaf), rows)));
            }
            Ok((chunk, parts))
        };
        in_parallel(self.chunks, values, route).await
    }

    /// The chunks, and their rows by partition and by leaf of `tree`.
    pub(super) async fn divide(self, tree: Arc<Tree>, data_columns: usize) -> Result<(Vec<Chunk>, Parts)> {
        Ok(joined(self.route(tree, data_columns).await?))
    }
}

/// The chunks, and their parts as one list.
pub(super) fn joined(routed: Vec<(Chunk, Parts)>) -> (Vec<Chunk>, Parts) {
    let (mut chunks, mut all, mut before) = (Vec::new(), BTreeMap::<_, Vec<u32>>::new(), 0);
    for (chunk, parts) in routed {
        parts
            .into_iter()
            .for_each(|(key, rows)| all.entry(key).or_default().extend(rows.iter().map(|row| before + row)));
        before += chunk.rows as u32;
        chunks.push(chunk);
    }
    (chunks, all.into_iter().collect())
}
