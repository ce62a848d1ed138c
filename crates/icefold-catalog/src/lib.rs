//! The catalogs that Icefold has clients for (REST, SQL, the Hive Metastore and Glue) and PyIceberg's configuration of them. Start at [`open()`].
//!
//! This crate is a part of [Icefold](https://docs.rs/icefold). Only what that crate re-exports is a stable API.

mod defaults;
mod exchange;
#[cfg(feature = "glue")]
mod glue;
#[cfg(feature = "hive")]
mod hive;
#[cfg(any(feature = "glue", feature = "hive"))]
mod hive_entry;
mod open;
pub mod pyiceberg;
mod rest;
#[cfg(feature = "s3")]
mod sigv4;
mod sql;

pub use open::{open, sqlite_file};
pub use sql::SqlCatalog;
pub use sql::hosts_sqlite::{HostsSqlite, SqliteAnswer, SqliteFailure, SqliteStatement, use_hosts_sqlite};
