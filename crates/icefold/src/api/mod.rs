//! What a program calls.

pub(crate) mod context;
pub mod hosting;
mod messages;
pub mod remote;
mod setup;
