//! From the text of a statement to what carries it out.

pub(crate) mod procedures;
pub(crate) mod sources;
pub(crate) mod statements;
