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

// From the bottom up. Each layer uses only those before it.
mod session;

mod expressions;

mod tables;

mod rewrite;

mod operations;

mod sql;

mod api;

pub use api::context::IcefoldContext;
pub use api::{hosting, remote};
pub use icefold_base::{Error, ErrorKind};
pub use icefold_commit::cleanup::{ExpireOptions, ExpireResult, OrphanOptions, PrefixMismatch};
pub use icefold_commit::publish::Published;
pub use icefold_commit::rollback::Moved;
pub use icefold_sql::ParseError;
pub use icefold_table::TableName;
pub use icefold_table::catalog::{Catalog, Commit, CommitOutcome};
pub use operations::maintenance::{
    ConvertDeletesResult, Maintenance, PurgeResult, RewriteDeletesResult, RewriteManifestsResult, VacuumResult,
};
pub use rewrite::{RewriteDataFiles, RewriteResult, options};
pub use session::error::find_error;
pub use session::listener::{Listener, Progress, Report};
