//! Gets rows into a table from outside: Parquet files where they lie, and change events.

mod apply_changes;
pub(crate) mod hive;
mod hive_source;
mod import;

pub(crate) use apply_changes::{ChangeSource, apply_changes};
pub(crate) use import::{FilesOf, add_files, migrate};
