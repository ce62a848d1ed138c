//! Icefold's SQL: its dialect, the statements it adds to DataFusion's, and scripts.
//!
//! This crate is a part of [Icefold](https://docs.rs/icefold). Only what that crate re-exports is a stable API.
//!
//! ```
//! use icefold_sql::{Statement, parse};
//!
//! let Statement::Optimize(optimize) = parse("optimize db.t zorder by (a, b)")? else { unreachable!() };
//! assert_eq!(optimize.to_string(), "OPTIMIZE TABLE db.t ZORDER BY a, b");
//! # Ok::<(), icefold_sql::ParseError>(())
//! ```

pub mod ast;
mod dialect;
mod display;
mod error;
mod parser;
pub mod script;
mod tokens;

pub use ast::Statement;
pub use dialect::IcefoldDialect;
pub use display::{quote_name, quote_text};
pub use error::ParseError;
pub use parser::{
    MAX_NESTING, parse, parse_column_definitions, parse_columns, parse_condition, parse_name, parse_sort_column,
    parse_sort_order,
};
pub use tokens::tokenize;
