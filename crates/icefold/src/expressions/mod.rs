//! The parts of a statement: conditions, constants, types, keys and arguments, and Icefold's scalar functions.

pub(crate) mod arguments;
pub(crate) mod assertions;
pub(crate) mod constant;
pub(crate) mod curve;
pub(crate) mod dates;
pub(crate) mod filter;
pub(crate) mod keys;
pub(crate) mod names;
pub(crate) mod types;
pub(crate) mod variants;
pub(crate) mod whole_micros;
