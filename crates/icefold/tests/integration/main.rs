//! What `.slt` files cannot show: other writers, faults, hosts and properties.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a test's helpers may fail the test")]

mod care;
mod carrying;
mod commits;
mod deletes;
mod embedding;
mod faults;
mod lake;
mod memory;
mod model;
mod pruning;
mod row_changes;
