//! What all of Icefold's crates share: errors, settings, names, sizes, and the memory and threads of a statement.
//!
//! This crate is a part of [Icefold](https://docs.rs/icefold). Only what that crate re-exports is a stable API.

mod error;
pub mod text;

pub mod config;
pub mod damage;
pub mod file_name;
pub mod metrics;
pub mod names;
pub mod plural;
pub mod resources;
pub mod settings;
pub mod size;
pub mod temp_space;

pub use error::{Error, ErrorKind, Result};
