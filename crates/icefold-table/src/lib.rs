//! Apache Iceberg tables without a query engine: catalogs, commits, manifests, deletes, and Parquet in and out.
//!
//! A [`Table`] is one version of a table. [`Table::plan_scan`] finds its files, [`select`] chooses among them,
//! [`read`] and [`mod@write`] move their rows, and [`Table::commit`] makes the next version.
//!
//! This crate is a part of [Icefold](https://docs.rs/icefold). Only what that crate re-exports is a stable API.

mod error;

mod avro;
pub mod catalog;
pub mod cdc;
pub mod changelog;
pub mod cleanup;
mod columnar;
pub mod commit;
mod config;
pub mod deletes;
pub mod evolve;
pub mod file_name;
mod folders;
mod footer_checksum;
pub mod history;
mod http;
pub mod import;
pub mod layout;
pub mod manifest;
mod metadata_file;
pub mod metadata_tables;
pub mod metrics;
pub mod names;
mod page_header;
pub mod partition;
pub mod portable;
pub mod predicate;
pub mod properties;
pub mod read;
pub mod resources;
pub mod scan;
pub mod schema;
pub mod select;
pub mod settings;
pub mod size;
pub mod storage;
mod table;
pub mod text;
pub mod transform;
mod uuid_order;
mod value;
pub mod write;

pub use config::is_secret;
pub use error::{Error, ErrorKind, Result};
pub use table::Table;
pub use value::{Value, string_after};
