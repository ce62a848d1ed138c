//! `icefold demo`: the Star Schema Benchmark as one flat table, queried as loaded, packed, z-ordered and cut for its queries.

use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::physical_plan::{ExecutionPlan, collect};
use icefold::IcefoldContext;
use icefold_sql::quote_text;

use crate::failure::Failure;
use crate::flags::Flags;
use crate::output::{Format, Printer};
use crate::runner::Runner;
use crate::stderr::say;

const TABLE: &str = "ssb.lo_iceberg";
const FLAT: &str = "SELECT * FROM lineorder JOIN dates ON lo_orderdate = d_datekey JOIN customer ON lo_custkey = c_custkey \
    JOIN supplier ON lo_suppkey = s_suppkey JOIN part ON lo_partkey = p_partkey";
/// About what a flat row and a footer take, and how many small files to load. The rewrites then make about a hundred.
const BYTES_PER_ROW: f64 = 85.0;
const FOOTER_BYTES: u64 = 12_000;
const LOADED_FILES: f64 = 300.0;
const CITIES: &str = "c_city IN ('UNITED KI1', 'UNITED KI5') AND s_city IN ('UNITED KI1', 'UNITED KI5')";

/// The name and text of each query of the benchmark's third flight.
fn queries() -> [(&'static str, String); 4] {
    let years = "d_year BETWEEN 1992 AND 1997";
    [
        ("Q3.1", "c_nation, s_nation", format!("c_region = 'ASIA' AND s_region = 'ASIA' AND {years}")),
        ("Q3.2", "c_city, s_city", format!("c_nation = 'UNITED STATES' AND s_nation = 'UNITED STATES' AND {years}")),
        ("Q3.3", "c_city, s_city", format!("{CITIES} AND {years}")),
        ("Q3.4", "c_city, s_city", format!("{CITIES} AND d_yearmonth = 'Dec1997'")),
    ]
    .map(|(name, grouping, filter)| {
        let sql = format!(
            "SELECT {grouping}, d_year, sum(lo_revenue) AS revenue FROM {TABLE} WHERE {filter} GROUP BY 1, 2, 3 ORDER BY d_year, revenue DESC, 1, 2"
        );
        (name, sql)
    })
}

struct Measurement {
    query: &'static str,
    layout: &'static str,
    answer: String,
    millis: f64,
    scan: datafusion::physical_plan::metrics::MetricsSet,
}

impl Measurement {
    fn count(&self, name: &str) -> i64 {
        self.scan.sum_by_name(name).map_or(0, |value| value.as_usize() as i64)
    }
}

pub async fn run(flags: &Flags, scale: f64) -> Result<(), Failure> {
    let folder = flags.temp_dir.clone().unwrap_or_else(std::env::temp_dir);
    std::fs::create_dir_all(&folder)?;
    let warehouse = tempfile::Builder::new().prefix("icefold-demo-").tempdir_in(folder)?;
    let runner = Runner::new(flags, Some(warehouse.path())).await?;
    for view in ["lineorder", "customer", "supplier", "part"] {
        runner.query(&format!("CREATE VIEW {view} AS SELECT * FROM ssb_{view}({scale})")).await?;
    }
    runner.query("CREATE VIEW dates AS SELECT * FROM ssb_dates()").await?;
    runner.query("CREATE NAMESPACE ssb").await?;

    let small = (6e6 * scale * BYTES_PER_ROW / LOADED_FILES) as u64 + FOOTER_BYTES;
    let mut measurements: Vec<Measurement> = Vec::new();
    let log = warehouse.path().join("queries.sql");
    std::fs::write(&log, queries().map(|query| query.1 + ";\n").concat())?;
    for layout in ["as loaded", "BINPACK", "ZORDER", "AUTO"] {
        // Rows are spread at random, so the first query chose every file. Fewer, ordered files compress better.
        let target = measurements.first().map_or(0, |loaded| loaded.count("file_bytes_chosen")) * 7 / 10 / 100;
        let optimize = |how: &str| format!("OPTIMIZE TABLE {TABLE}{how} OPTIONS ('target-file-size' = '{target}')");
        let statements = match layout {
            "as loaded" => {
                let properties = format!("TBLPROPERTIES ('write.target-file-size-bytes' = '{small}')");
                vec![format!("CREATE TABLE {TABLE} USING iceberg {properties} AS {FLAT} DISTRIBUTE BY random()")]
            }
            "BINPACK" => vec![optimize(" BINPACK")],
            "ZORDER" => vec![optimize(" ZORDER BY c_region,s_region,d_year")],
            _ => vec![
                format!(
                    "CALL system.learn_workload(table => '{TABLE}', source => {})",
                    quote_text(&log.to_string_lossy())
                ),
                format!("ALTER TABLE {TABLE} CLUSTER BY AUTO"),
                optimize(""),
            ],
        };
        let (started, say) = (Instant::now(), |text: String| (!flags.quiet).then(|| say!("{text}")));
        for sql in statements {
            say(format!("{sql};"));
            runner.query(&sql).await?;
        }
        say(format!("  took {:.1} s\n", started.elapsed().as_secs_f64()));
        for (query, sql) in queries() {
            measurements.push(runner.until_signal(measure(&runner, query, layout, &sql)).await?);
        }
    }
    measurements.sort_by_key(|measurement| measurement.query);
    if let Some(pair) =
        measurements.windows(2).find(|pair| pair[0].query == pair[1].query && pair[0].answer != pair[1].answer)
    {
        return Err(Failure::new(format!("the answer to {} changed after {}", pair[1].query, pair[1].layout)));
    }
    print(flags.format, &measurements)
}

async fn measure(
    runner: &Runner,
    query: &'static str,
    layout: &'static str,
    sql: &str,
) -> Result<Measurement, Failure> {
    let started = Instant::now();
    let mut plan: Arc<dyn ExecutionPlan> = runner.ctx.icefold_sql(sql).await?.create_physical_plan().await?;
    let answer = collect(plan.clone(), runner.ctx.task_ctx()).await?;
    let millis = started.elapsed().as_secs_f64() * 1000.0;
    while let Some(&child) = plan.children().first() {
        plan = child.clone();
    }
    let answer = arrow::util::pretty::pretty_format_batches(&Vec::from_iter(
        answer.into_iter().filter(|batch| batch.num_rows() > 0),
    ))?
    .to_string();
    Ok(Measurement { query, layout, answer, millis, scan: plan.metrics().unwrap_or_default() })
}

fn print(format: Format, all: &[Measurement]) -> Result<(), Failure> {
    let text = |of: fn(&Measurement) -> &str| Arc::new(StringArray::from_iter_values(all.iter().map(of))) as ArrayRef;
    let count = |of: fn(&Measurement) -> i64| Arc::new(Int64Array::from_iter_values(all.iter().map(of))) as ArrayRef;
    let tenths = |of: fn(&Measurement) -> f64| {
        Arc::new(Float64Array::from_iter_values(all.iter().map(|m| (of(m) * 10.0).round() / 10.0))) as ArrayRef
    };
    let batch = RecordBatch::try_from_iter([
        ("query", text(|m| m.query)),
        ("layout", text(|m| m.layout)),
        ("files", count(|m| m.count("files_read") + m.count("files_skipped"))),
        ("files_read", count(|m| m.count("files_read"))),
        ("file_bytes", count(|m| m.count("file_bytes_chosen"))),
        ("bytes_read", count(|m| m.count("bytes_read"))),
        (
            "rows_skipped_percent",
            tenths(|m| {
                100.0 * m.count("rows_skipped") as f64
                    / (m.count("rows_skipped") + m.count("rows_decoded")).max(1) as f64
            }),
        ),
        ("time_ms", tenths(|m| m.millis)),
    ])?;
    let mut printer = Printer::new(format.into(), batch.schema());
    printer.push(batch)?;
    printer.finish()?;
    if format == Format::Table {
        writeln!(std::io::stdout(), "Each query gave equal answers on all four layouts.")?;
    }
    Ok(())
}
