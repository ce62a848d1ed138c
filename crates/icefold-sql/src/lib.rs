//! Icefold's SQL: its dialects, the statements it adds to DataFusion's, and scripts.
//!
//! This crate is a part of [Icefold](https://docs.rs/icefold). Only what that crate re-exports is a stable API.
//!
//! ```
//! use icefold_sql::{Dialect, Statement, parse};
//!
//! let Statement::Optimize(optimize) = parse("optimize db.t zorder by (a, b)", Dialect::Spark)? else { panic!() };
//! assert_eq!(optimize.to_string(), "OPTIMIZE TABLE db.t ZORDER BY a, b");
//! # Ok::<(), icefold_sql::ParseError>(())
//! ```

pub mod ast;
mod dialect;
mod dialect_choice;
mod display;
mod error;
mod parser;
pub mod places;
mod quotes;
pub mod script;
mod spark_tokens;
mod stars;
mod tokens;

pub use ast::Statement;
pub use dialect::Dialect;
pub use dialect_choice::DialectChoice;
pub use display::{quote_name, quote_text};
pub use error::ParseError;
pub use parser::{
    MAX_NESTING, parse, parse_column_definitions, parse_columns, parse_condition, parse_name, parse_sort_column,
    parse_sort_order,
};
pub use quotes::string_that_spark_reads_otherwise;
pub use stars::sets_all;
pub use tokens::tokenize;
