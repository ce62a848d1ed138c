//! The catalogs that Icefold has clients for, REST and SQL, and PyIceberg's configuration of them. Start at [`open()`].
//!
//! This crate is a part of [Icefold](https://docs.rs/icefold). Only what that crate re-exports is a stable API.

mod defaults;
mod open;
pub mod pyiceberg;
mod rest;
mod sql;

pub use open::{open, sqlite_file};
pub use sql::SqlCatalog;
