//! The rows of an Iceberg table: Parquet in and out, ORC and Avro in, deletes, and the changes between snapshots.
//!
//! A [`read::Reader`] gives batches, without the rows that [`deletes::find`] names. A [`write::Packer`] or
//! [`write::Clusterer`] makes files of them. Nothing is committed here.
//!
//! This crate is a part of [Icefold](https://docs.rs/icefold). Only what that crate re-exports is a stable API.

pub mod changelog;
mod columnar;
pub mod deletes;
mod measured;
pub mod metrics;
pub mod moves;
mod page_header;
mod puffin;
pub mod read;
pub mod statistics;
pub mod write;
