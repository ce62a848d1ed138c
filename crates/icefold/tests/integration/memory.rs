//! Rewrites that do not fit their memory give what rewrites that fit do.

use std::sync::Arc;

use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use icefold::ErrorKind;

use crate::lake::{Lake, kind};

const CHECKSUM: &str = "SELECT CAST(sum(id * (a + 1) + length(text) * ascii(text) + length(l[1])) AS BIGINT) FROM t";

/// About 40 MB of rows, in a session with this much memory.
async fn lake(megabytes: usize, disk: DiskManagerMode) -> Lake {
    let mut lake = Lake::new("(id BIGINT, a INT, text STRING, l ARRAY<STRING>)", 2).await;
    lake.sql("INSERT INTO t SELECT value, value * 7919 % 100, repeat(md5(CAST(value AS STRING)), 60), [repeat('x', value % 9)] FROM range(20000)").await;
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(megabytes << 20, 1.0)
        .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(disk));
    lake.ctx = SessionContext::new_with_config_rt(
        SessionConfig::new().with_target_partitions(2),
        Arc::new(runtime.build().unwrap()),
    );
    lake.ctx.runtime_env().register_object_store(&"memory://lake".parse().unwrap(), lake.store.clone());
    icefold::IcefoldContext::attach_custom_catalog(&lake.ctx, "lake", lake.catalog.clone());
    lake
}

#[tokio::test]
async fn spilled_rows_are_clustered_and_sorted_all_the_same() {
    let lake = lake(33, DiskManagerMode::OsTmpDirectory).await;
    let before = lake.numbers(CHECKSUM).await;
    for strategy in ["ZORDER BY a, id OPTIONS ('target-file-size' = '64KB')", "SORT BY id DESC"] {
        let plan = arrow::util::pretty::pretty_format_batches(
            &lake.sql(&format!("EXPLAIN ANALYZE OPTIMIZE t {strategy}")).await,
        )
        .unwrap()
        .to_string();
        let repartition = plan.lines().find(|line| line.contains("RangeRepartitionExec")).unwrap();
        assert!(repartition.contains("bytes_spilled=") && !repartition.contains("bytes_spilled=0"), "{plan}");
        assert_eq!(lake.numbers(CHECKSUM).await, before);
    }
    lake.sql("SET datafusion.execution.target_partitions = 1").await;
    assert_eq!(
        lake.numbers("SELECT count(*) FROM (SELECT id, lag(id) OVER () AS last FROM t) WHERE id <> last - 1").await,
        [0]
    );
}

#[tokio::test]
async fn with_nowhere_to_spill_it_makes_more_passes() {
    let lake = lake(33, DiskManagerMode::Disabled).await;
    // The checksum's own rows would queue up between threads on a busy machine, and have nowhere to spill either.
    lake.sql("SET datafusion.optimizer.enable_round_robin_repartition = false").await;
    let before = lake.numbers(CHECKSUM).await;
    let plan = lake.sql("EXPLAIN ANALYZE OPTIMIZE t ZORDER BY a, id").await;
    let plan = arrow::util::pretty::pretty_format_batches(&plan).unwrap().to_string();
    assert!(plan.contains("passes=") && !plan.contains("passes=1]") && !plan.contains("passes=1,"), "{plan}");
    assert_eq!(lake.numbers(CHECKSUM).await, before);
    assert_eq!((lake.snapshots().await, lake.strays().await), (2, vec![]));
}

#[tokio::test]
async fn too_little_memory_or_nowhere_to_spill_is_a_clear_error() {
    let insert = "INSERT INTO t SELECT * FROM t";
    for (megabytes, disk, sql) in
        [(8, DiskManagerMode::OsTmpDirectory, "OPTIMIZE t ZORDER BY a, id"), (40, DiskManagerMode::Disabled, insert)]
    {
        let lake = lake(megabytes, disk).await;
        assert_eq!(kind(lake.try_sql(sql).await), ErrorKind::Resources);
        assert_eq!((lake.snapshots().await, lake.strays().await), (1, vec![]));
    }
}
