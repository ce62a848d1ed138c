//! Writes the statistics files that other engines plan queries by.

mod distinct;
mod partitions;

pub use distinct::write_distinct_counts;
pub use partitions::write_partition_statistics;
