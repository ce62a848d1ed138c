//! Brings rows into Iceberg tables: [`text`] files, change streams ([`cdc`]), and Parquet folders in place ([`import`]).
//!
//! This crate is a part of [Icefold](https://docs.rs/icefold). Only what that crate re-exports is a stable API.

pub mod cdc;
pub mod import;
pub mod text;
