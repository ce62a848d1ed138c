//! Writes data files.
//!
//! A [`Packer`] fills files with rows as they come, and a [`Clusterer`] arranges them by keys. Both size files by
//! the bytes really encoded, and share one [`Writer`].

mod arrow_chunk;
mod bounds;
mod boxes;
mod bucketed;
mod checksums;
mod cluster;
mod copy;
mod encoded_chunk;
mod estimate;
mod file;
mod flat_chunk;
mod format;
mod in_memory;
pub mod kernels;
mod keying;
mod location;
mod pack;
mod pages;
mod partition_writer;
mod passes;
mod pieces;
mod position_deletes;
mod rle;
mod row_group;
mod run;
mod sample;
mod shuffle;
mod statistics;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use arrow::array::ArrayRef;
pub use bounds::{Bounds, Measured};
pub use bucketed::{Bucketed, Sorted};
pub use cluster::Clusterer;
pub use copy::Copyable;
pub use estimate::size_ratio;
pub use format::FileFormat;
use icefold_base::file_name::FileName;
use icefold_base::resources::{Budget, Resources};
use icefold_base::{Result, bail};
use icefold_curve::Sizing;
use icefold_storage::NewFiles;
use icefold_table::partition::{Partition, Partitioner, RowsByPartition};
pub use keying::Keying;
pub use pack::Packer;
pub use passes::{Pass, Passes};
pub use position_deletes::{DeleteWriter, FileRows};
pub use sample::Sample;
pub use shuffle::Scatter;

use crate::columnar::{Chunk, Column, Physical};
use crate::metrics::WriteMetrics;

/// Everything about the files that one piece of work writes, apart from their rows.
#[derive(Debug)]
pub struct Writer {
    /// Their columns and encoding.
    pub format: Arc<FileFormat>,
    /// Which partition each row goes to.
    pub placement: Placement,
    /// Their name, which includes their target size.
    pub name: FileName,
    /// How far from that size they may be.
    pub sizing: Sizing,
    /// A first guess at the encoded bytes of a row.
    pub bytes_per_row: Option<f64>,
    /// Where they are recorded, to be synced or discarded.
    pub files: NewFiles,
    /// The memory for this work.
    pub budget: Arc<Budget>,
    /// The statement's threads and temporary folder.
    pub resources: Resources,
    /// What is counted.
    pub metrics: Arc<WriteMetrics>,
    /// How many have been begun.
    pub count: AtomicU32,
}

/// Which partition each row goes to.
#[derive(Debug)]
pub enum Placement {
    /// All rows are known to be in this one.
    Fixed(Partition),
    /// Each row's is worked out.
    ByRow(Partitioner),
}

impl Writer {
    /// The bytes of pages that make a file of the target size. Even one row takes about a footer's worth in page
    /// headers, so a target near that is exceeded rather than met with a file for each row.
    fn capacity(&self) -> f64 {
        let overhead = self.format.overhead as f64;
        (self.name.target as f64 - overhead).max(2.0 * overhead)
    }

    /// How many rows make a row group.
    fn row_group_rows(&self, bytes_per_row: f64) -> usize {
        self.format.large_row_group(bytes_per_row)
    }

    /// How each of the table's columns is held.
    fn physical(&self) -> Vec<Option<Physical>> {
        self.format.columns.iter().map(|column| column.physical).collect()
    }

    /// A batch as a chunk whose columns are held as `physical` says, and its rows by partition.
    fn take_in(&self, columns: &[ArrayRef], physical: &[Option<Physical>]) -> Result<(Chunk, RowsByPartition)> {
        let rows = columns.first().map_or(0, |column| column.len());
        if columns.len() != physical.len() || u32::try_from(rows).is_err() {
            bail!(Internal, "a batch of {} columns and {rows} rows does not fit the table", columns.len());
        }
        let converted = columns.iter().zip(physical).map(|(column, physical)| Column::new(column, *physical));
        let parts = match &self.placement {
            Placement::Fixed(partition) => vec![(partition.clone(), (0..rows as u32).collect())],
            Placement::ByRow(partitioner) => partitioner.split(columns, rows)?,
        };
        Ok((Chunk { columns: converted.collect::<Result<_>>()?, rows }, parts))
    }
}

#[cfg(test)]
mod tests;
