//! Adds Icefold to a DataFusion session that has a table of its own.

use datafusion::error::Result;
use datafusion::prelude::*;
use icefold::IcefoldContext;
use icefold::options::TARGET_FILE_SIZE_BYTES;

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    ctx.sql("CREATE TABLE events AS SELECT value % 3 AS c1, 'foo' AS c2, value AS c3 FROM range(10000)").await?;

    let warehouse = tempfile::tempdir()?;
    ctx.attach_warehouse(warehouse.path())?;
    ctx.icefold_sql("CREATE NAMESPACE db").await?;
    ctx.icefold_sql("CREATE TABLE db.t PARTITIONED BY (c1) AS SELECT * FROM events").await?;

    let result = ctx
        .rewrite_data_files("db.t")
        .filter(col("c1").eq(lit(1)))
        .filter(col("c2").eq(lit("foo")))
        .zorder(["c2", "c3"])
        .option(TARGET_FILE_SIZE_BYTES, "500000000")
        .execute()
        .await?;
    println!("{result:#?}");
    ctx.icefold_sql("OPTIMIZE db.t ZORDER BY c2, c3").await?.show().await
}
