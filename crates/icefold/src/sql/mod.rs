//! From the text of a statement to what carries it out.

mod procedures;
mod sources;
pub(crate) mod statements;
