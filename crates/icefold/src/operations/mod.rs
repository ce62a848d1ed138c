//! What is done to a table beside a query, an insert or a rewrite, however it was asked for.

pub(crate) mod clustering_info;
pub mod health;
pub(crate) mod ingest;
pub(crate) mod maintenance;
pub(crate) mod rows;
pub(crate) mod workload;
