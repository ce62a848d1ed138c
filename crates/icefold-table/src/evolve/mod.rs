//! Changes of a table's columns, partitioning and refs, each worked out as updates to one version of it.

mod columns;
mod partitioning;
mod refs;
mod replace;

pub use columns::{ColumnChange, Position, change_columns};
pub use partitioning::{PartitionField, add_unpartitioned_spec, change_partitioning};
pub use refs::{RefChange, WhenPresent, drop_ref, set_ref};
pub use replace::{displaced_column, redefine, with_ids_in};
