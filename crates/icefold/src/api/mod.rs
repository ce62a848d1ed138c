//! What a program calls.

pub(crate) mod context;
pub mod hosting;
pub mod remote;
mod setup;
