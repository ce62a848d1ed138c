//! Learns what a table's queries filter by, and predicts what they would read.
//!
//! [`learn`] reads logs of queries, [`store`] keeps what is fit to be kept of their filters with the table, and
//! [`Forecast`] judges layouts by them.
//!
//! This crate is a part of [Icefold](https://docs.rs/icefold). Only what that crate re-exports is a stable API.

mod advice;
mod ages;
mod forecast;
mod learning;
mod logs;
mod outcome;
mod privacy;
mod reading;
mod sample;
mod show;
mod storing;

pub use advice::{BestKeys, Recut, best_keys, recut};
pub use ages::with_ages;
pub use forecast::Forecast;
pub use learning::learn;
pub use outcome::Outcome;
pub use show::filter_text;
pub use storing::store;
