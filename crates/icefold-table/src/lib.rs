//! The model of an Apache Iceberg table: metadata, manifests, scan planning and the choice of files to rewrite.
//!
//! A [`TableVersion`] is one state of the metadata, and a [`Table`] is one that a [`catalog::Catalog`] keeps.
//! [`TableVersion::plan_scan`] finds its files, and [`select`] chooses among them. No row is read here.
//!
//! This crate is a part of [Icefold](https://docs.rs/icefold). Only what that crate re-exports is a stable API.

#[doc(hidden)]
pub mod avro;
mod by_path;
pub mod catalog;
pub mod evolve;
pub mod folders;
pub mod footer;
pub mod footer_checksum;
pub mod history;
pub mod hive_table;
pub mod layout;
pub mod manifest;
pub mod metadata_file;
pub mod metadata_tables;
pub mod name_mapping;
pub mod partition;
pub mod portable;
pub mod predicate;
pub mod properties;
pub mod scan;
pub mod schema;
pub mod select;
mod table;
mod table_name;
pub mod transform;
mod unified_partition;
pub mod uuid_order;
pub mod value;
mod version;
pub mod workload;

pub use table::Table;
pub use table_name::TableName;
pub use value::Value;
pub use version::{Definition, TableVersion};
