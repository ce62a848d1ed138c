//! A filtered scan returns what the filter returns on the rows themselves, and skips what it can.

use datafusion::physical_plan::collect;
use icefold::IcefoldContext;
use rand::prelude::*;

use crate::lake::Lake;

const COLUMNS: &str =
    "(id BIGINT, i INT, d DOUBLE, f FLOAT, s STRING, m DECIMAL(9, 2), day DATE, ts TIMESTAMP, n STRUCT<x: INT>)";

/// Each operand, with values that occur in it and values that do not.
const OPERANDS: [(&str, &[&str]); 14] = [
    ("i", &["-2147483648", "-7", "0", "3", "12", "2147483647", "5000000000", "1.5", "NULL"]),
    ("i + 5", &["0", "8"]),
    ("CAST(i AS DOUBLE)", &["-0.5", "3"]),
    ("d", &["-1.5", "0.0", "-0.0", "0.1", "CAST('NaN' AS DOUBLE)", "CAST('inf' AS DOUBLE)"]),
    ("f", &["0.1", "CAST(0.1 AS FLOAT)", "2"]),
    ("s", &["''", "'a'", "'a%'", "'aÿ'", "'b_'", "'xxxxxxxxxxxxxxxxxxxx1'", "'é'"]),
    ("m", &["-3.5", "0", "0.25", "0.251"]),
    (
        "day",
        &[
            "DATE '1969-12-31'",
            "'2024-02-29'",
            "TIMESTAMP '2024-02-29 12:00:00'",
            "DATE '2024-03-01' - INTERVAL '1' DAY",
        ],
    ),
    ("day + INTERVAL '1' MONTH", &["DATE '2024-03-29'"]),
    ("ts", &["'1969-12-31 23:59:59.999999'", "TIMESTAMP '2024-01-01 00:00:00'", "DATE '2024-01-01'"]),
    ("year(ts)", &["1969", "2023", "2024"]),
    ("CAST(ts AS DATE)", &["DATE '2023-12-31'", "DATE '2024-01-01'"]),
    ("date_trunc('month', ts)", &["'2024-01-01'"]),
    ("n.x", &["0", "1"]),
];

fn row(id: usize, rng: &mut StdRng) -> String {
    let choices: [&[&str]; 8] = [
        &["-2147483648", "-7", "0", "3", "12", "2000"],
        &["-1.5", "0.0", "-0.0", "0.1", "'NaN'", "'inf'"],
        &["0.1", "2.0", "'NaN'"],
        &["''", "'a'", "'a%'", "'ab'", "'aÿ'", "'b_'", "'xxxxxxxxxxxxxxxxxxxx1'", "'xxxxxxxxxxxxxxxxxxxx2'", "'é'"],
        &["-3.5", "0", "0.25", "700"],
        &["'1969-12-31'", "'2024-02-29'", "'2024-03-01'"],
        &["'1969-12-31 23:59:59.999999'", "'2023-12-31 23:30:00'", "'2024-01-01 00:00:00'", "'2024-01-01 04:00:00'"],
        &["named_struct('x', 0)", "named_struct('x', 1)"],
    ];
    let cells = choices.map(|choices| if rng.random_bool(0.15) { "NULL" } else { choices.choose(rng).unwrap() });
    format!("({id}, {})", cells.join(", "))
}

fn condition(rng: &mut StdRng, depth: u32) -> String {
    let (operand, values) = OPERANDS.choose(rng).unwrap();
    let (a, b) = (values.choose(rng).unwrap(), values.choose(rng).unwrap());
    match rng.random_range(if depth == 0 { 3 } else { 0 }..12) {
        0 | 1 => format!(
            "({} {} {})",
            condition(rng, depth - 1),
            ["AND", "OR"].choose(rng).unwrap(),
            condition(rng, depth - 1)
        ),
        2 => format!("NOT ({})", condition(rng, depth - 1)),
        3 => format!("({operand} IS NULL)"),
        4 => format!("{operand} IN ({a}, {b}, {a}, {b}, {a})"),
        5 => format!("{operand} BETWEEN {a} AND {b}"),
        6 => format!(
            "s {}LIKE '{}'",
            ["", "NOT "].choose(rng).unwrap(),
            ["a%", "a\\%", "b_", "aÿ%", "xxxxxxxxxxxxxxxxxx%", "%b"].choose(rng).unwrap()
        ),
        _ => format!("({operand} {} {a})", ["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM"].choose(rng).unwrap()),
    }
}

#[tokio::test]
async fn pruning_never_loses_a_row() {
    let layouts = [
        "",
        "PARTITIONED BY (truncate(10, i), bucket(2, s))",
        "PARTITIONED BY (day(ts), d)",
        "PARTITIONED BY (truncate(2, s), month(day))",
    ];
    let blooms = ["i", "d", "f", "s", "m"]
        .map(|column| format!("'write.parquet.bloom-filter-enabled.column.{column}' = true"))
        .join(", ");
    for (seed, layout) in (0..).zip(layouts) {
        let mut rng = StdRng::seed_from_u64(seed);
        let sizes = "'write.parquet.row-group-limit' = 4, 'write.parquet.page-row-limit' = 2";
        let lake = Lake::new(
            &format!(
                "{COLUMNS} {layout} TBLPROPERTIES ({sizes}{}{})",
                if seed % 2 == 0 { ", " } else { "" },
                if seed % 2 == 0 { &blooms } else { "" }
            ),
            2,
        )
        .await;
        lake.sql(&format!("SET TIME ZONE '{}'", ["UTC", "America/New_York", "+05:30", "UTC"][seed as usize])).await;
        for file in 0..4 {
            let rows =
                Vec::from_iter((0..8).map(|at| format!("INSERT INTO t VALUES {}", row(file * 8 + at, &mut rng))))
                    .join(", ");
            lake.sql(&rows.replace(", INSERT INTO t VALUES", ",")).await;
        }
        lake.sql("CREATE TABLE plain AS SELECT * FROM t").await;
        assert!(lake.ctx.table_exist("plain").unwrap(), "the twin must be DataFusion's own table");
        for _ in 0..100 {
            let condition = condition(&mut rng, 2);
            let expected = lake.numbers(&format!("SELECT id FROM plain WHERE {condition}")).await;
            assert_eq!(
                lake.numbers(&format!("SELECT id FROM t WHERE {condition}")).await,
                expected,
                "seed {seed}: {condition}"
            );
        }
    }
}

#[tokio::test]
async fn every_level_skips() {
    let sizes = "'write.parquet.row-group-limit' = 1000, 'write.parquet.page-row-limit' = 100, 'write.parquet.bloom-filter-enabled.column.even' = true";
    let lake = Lake::new(
        &format!("(id BIGINT, ts TIMESTAMP, even BIGINT, s STRING) PARTITIONED BY (year(ts)) TBLPROPERTIES ({sizes})"),
        2,
    )
    .await;
    for year in [2023, 2024] {
        lake.sql(&format!(
            "INSERT INTO t SELECT value, '{year}-05-01', value * 14 % 4000, chr(97 + value % 2 * 2) FROM range(3000)"
        ))
        .await;
    }
    let cases = [
        ("year(ts) = 2024", "manifests_skipped", 1),
        ("CAST(ts AS DATE) = '2023-05-01'", "files_skipped", 1),
        ("id = 1234", "row_groups_skipped_by_bounds", 4),
        ("id = 1234", "rows_decoded", 200),
        ("even = 1001", "row_groups_skipped_by_bloom_filter", 6),
        ("s = 'b'", "row_groups_skipped_by_dictionary", 6),
    ];
    for (condition, metric, expected) in cases {
        let mut plan = lake
            .ctx
            .icefold_sql(&format!("SELECT id FROM t WHERE {condition}"))
            .await
            .unwrap()
            .create_physical_plan()
            .await
            .unwrap();
        collect(plan.clone(), lake.ctx.task_ctx()).await.unwrap();
        while let Some(&child) = plan.children().first() {
            plan = child.clone();
        }
        assert_eq!(plan.metrics().unwrap().sum_by_name(metric).unwrap().as_usize(), expected, "{condition}: {metric}");
    }
}

#[tokio::test]
async fn an_equality_finds_the_same_few_rows_as_a_plain_filter() {
    let properties = "'write.parquet.row-group-limit' = 5000, 'write.parquet.page-row-limit' = 300, 'write.delete.mode' = 'merge-on-read'";
    let columns = "(id BIGINT, k INT, s STRING, page INT, list ARRAY<BIGINT>, text STRING)";
    let lake = Lake::new(&format!("{columns} TBLPROPERTIES ({properties})"), 2).await;
    let rows = "SELECT value AS id, nullif(value * 7919 % 701, 5) AS k, 's' || (value * 31 % 997) AS s, value / 900 % 3 AS page, \
                make_array(value, -value) AS list, md5(CAST(value AS STRING)) AS text FROM range(12000)";
    lake.sql(&format!("CREATE TABLE plain AS {rows} WHERE value % 7 <> 0")).await;
    lake.sql(&format!("INSERT INTO t {rows}")).await;
    lake.sql("DELETE FROM t WHERE id % 7 = 0").await;
    let (mut rng, mut found) = (StdRng::seed_from_u64(0), 0);
    for _ in 0..10 {
        let (a, b) = (rng.random_range(0..720), rng.random_range(0..12));
        for condition in
            [format!("k = {a}"), format!("s = 's{a}' AND page = 1"), format!("k IN ({a}, {b}, 701, 702) AND id > 4000")]
        {
            let query = |table| format!("SELECT id - list[2] + ascii(text) FROM {table} WHERE {condition}");
            let expected = lake.numbers(&query("plain")).await;
            assert_eq!(lake.numbers(&query("t")).await, expected, "{condition}");
            found += expected.len();
        }
    }
    assert!(found > 100);
}
