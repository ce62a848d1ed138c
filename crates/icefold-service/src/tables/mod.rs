//! What the server knows of every table: its health, the work that is due, and the runs under way.

pub(crate) mod live;
pub(crate) mod queue;
pub(crate) mod registry;
pub(crate) mod watched;
