//! `OPTIMIZE ... ZORDER BY` for Apache Iceberg tables, as an extension of a DataFusion session that you already have.
//!
//! Start at [`IcefoldContext`]. The session keeps its own tables, functions, query planner and memory pool.
//!
//! ```
//! use datafusion::prelude::*;
//! use icefold::{IcefoldContext, options};
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! # let warehouse = tempfile::tempdir()?;
//! let ctx = SessionContext::new();
//! ctx.attach_warehouse(warehouse.path())?;
//! ctx.icefold_sql("CREATE TABLE t USING iceberg AS SELECT value % 7 AS a, value % 11 AS b FROM range(1000)").await?;
//!
//! let result = ctx
//!     .rewrite_data_files("t")
//!     .filter(col("a").gt(lit(1)))
//!     .zorder(["a", "b"])
//!     .option(options::TARGET_FILE_SIZE_BYTES, "128MB")
//!     .execute()
//!     .await?;
//! assert_eq!(result.rewritten_data_files_count, 1);
//! # Ok(())
//! # }
//! ```

mod catalog;
mod constant;
mod context;
mod delete;
mod error;
mod exec;
mod filter;
mod functions;
#[doc(hidden)]
pub mod hosting;
mod ingest;
mod listener;
mod maintenance;
mod optimize;
mod procedures;
#[doc(hidden)]
pub mod remote;
mod session;
mod sources;
mod statements;

pub use context::IcefoldContext;
pub use error::find_error;
pub use icefold_sql::ParseError;
pub use icefold_table::catalog::{Catalog, Commit, CommitOutcome, TableName};
pub use icefold_table::cleanup::{ExpireOptions, ExpireResult, OrphanOptions, PrefixMismatch};
pub use icefold_table::{Error, ErrorKind};
pub use listener::{Listener, Progress, Report};
pub use maintenance::{Maintenance, Moved, RewriteDeletesResult, RewriteManifestsResult, VacuumResult};
pub use optimize::{RewriteDataFiles, RewriteResult, options};
