//! As much of Avro as manifests and data files need.
//!
//! The Avro crate builds a tree of values for every record and matches fields by name. That loses partition
//! values whose names are no Avro identifier, and it cannot skip the statistics of columns that nobody asked for,
//! which are most of a manifest's bytes.

mod container;
mod decode;
mod encode;
mod schema;

pub(crate) use container::{Codec, Container, ContainerWriter};
pub use container::{Header, damaged};
pub use decode::Decoder;
pub(crate) use encode::Encoder;
pub use schema::{Field, Schema};
