//! Iceberg catalogs and tables as DataFusion sees them, with the operators that scan them and insert into them.

pub(crate) mod catalog;
pub(crate) mod exec;
pub(crate) mod remote_scan;
