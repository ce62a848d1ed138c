//! Queries through Icefold's scan and through iceberg-datafusion's, on one table: `benches/run select`.
#![allow(clippy::unwrap_used, missing_docs, reason = "a benchmark may stop on a fault")]

use std::sync::Arc;
use std::time::Instant;

use arrow::array::AsArray;
use arrow::util::pretty::pretty_format_batches;
use datafusion::prelude::SessionContext;
use iceberg::TableIdent;
use iceberg::io::FileIO;
use iceberg::table::StaticTable;
use iceberg_datafusion::IcebergStaticTableProvider;
use icefold::IcefoldContext;

const RUNS: usize = 5;
const TABLE: &str = "
    CREATE TABLE ours USING iceberg TBLPROPERTIES ('write.target-file-size-bytes' = '4MB') AS
    SELECT value AS id, value * 7919 % 1000 AS a, value * 104729 % 99991 AS b, value * 37e-2 AS x,
           'city ' || (value * 31 % 250) AS city, substr(md5(CAST(value AS STRING)), 1, 16) AS text
    FROM range(6000000)";
const QUERIES: [(&str, &str); 5] = [
    ("all columns", "SELECT sum(id), sum(a), sum(b), max(x), max(city), max(text) FROM {}"),
    ("group by", "SELECT city, sum(b) FROM {} GROUP BY city ORDER BY city"),
    ("filter that skips files", "SELECT count(*), max(text) FROM {} WHERE id BETWEEN 3000000 AND 3001000"),
    ("filter that skips nothing", "SELECT count(*), sum(b) FROM {} WHERE a < 500"),
    ("selective filter, wide rows", "SELECT * FROM {} WHERE b = 4242 ORDER BY id"),
];

/// The median time in milliseconds, and the result.
async fn measure(ctx: &SessionContext, sql: &str) -> (f64, String) {
    let (mut times, mut rows) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        let started = Instant::now();
        rows = ctx.icefold_sql(sql).await.unwrap().collect().await.unwrap();
        times.push(started.elapsed().as_secs_f64() * 1000.0);
    }
    times.sort_by(f64::total_cmp);
    let text = pretty_format_batches(&rows).unwrap().to_string();
    (times[RUNS / 2], text.lines().skip(3).flat_map(|line| line.split(['|', ' ', '+', '-'])).collect())
}

#[tokio::main]
async fn main() {
    let (ctx, warehouse) = (SessionContext::new(), tempfile::tempdir().unwrap());
    ctx.attach_warehouse(warehouse.path()).unwrap();
    ctx.icefold_sql(TABLE).await.unwrap();
    let log = ctx.icefold_sql("SELECT file FROM ours.metadata_log_entries").await.unwrap().collect().await.unwrap();
    let (file, name) = (log[0].column(0).as_string::<i32>().value(0), TableIdent::from_strs(["db", "t"]).unwrap());
    let table = StaticTable::from_metadata_file(file, name, FileIO::new_with_fs()).await.unwrap().into_table();
    ctx.register_table("theirs", Arc::new(IcebergStaticTableProvider::try_new_from_table(table).await.unwrap()))
        .unwrap();

    println!("| Query | Icefold, ms | iceberg-datafusion, ms |\n|---|---|---|");
    for (name, query) in QUERIES {
        let (ours, theirs) =
            (measure(&ctx, &query.replace("{}", "ours")).await, measure(&ctx, &query.replace("{}", "theirs")).await);
        assert_eq!(ours.1, theirs.1, "{name}");
        println!("| {name} | {:.0} | {:.0} |", ours.0, theirs.0);
    }
}
