//! Icefold inside a session that is somebody else's.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::error::Result;
use datafusion::execution::context::{QueryPlanner, SQLOptions};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::*;
use icefold::{IcefoldContext, Listener, Report};
use parking_lot::Mutex;

use crate::lake::Lake;

#[derive(Debug, Default)]
struct HostPlanner(AtomicUsize);

#[async_trait]
impl QueryPlanner for HostPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, state: &SessionState) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        DefaultPhysicalPlanner::default().create_physical_plan(plan, state).await
    }
}

#[derive(Default)]
struct Reports(Mutex<Vec<serde_json::Value>>);

impl Listener for Reports {
    fn report(&self, report: &Report) {
        self.0.lock().push(report.as_json().clone());
    }
}

#[tokio::test]
async fn a_host_keeps_its_planner_and_tables() {
    let planner = Arc::new(HostPlanner::default());
    let ctx = SessionContext::from(
        SessionStateBuilder::new().with_default_features().with_query_planner(planner.clone()).build(),
    );
    ctx.sql("CREATE TABLE own (id BIGINT PRIMARY KEY) AS VALUES (1), (2), (3)").await.unwrap();
    let lake = Lake::in_session(ctx, "(id BIGINT, c2 STRING)", 2).await;
    lake.sql("INSERT INTO t SELECT id, 'foo' FROM own").await;
    let result = lake
        .ctx
        .rewrite_data_files("default.t")
        .filter(col("id").eq(lit(1)))
        .filter(col("c2").eq(lit("foo")))
        .zorder(["c2", "ID"])
        .execute()
        .await;
    assert_eq!(result.unwrap().rewritten_data_files_count, 1);
    lake.sql("OPTIMIZE t SORT BY id DESC").await;

    let planned = planner.0.load(Ordering::Relaxed);
    assert_eq!(lake.numbers("SELECT id FROM t JOIN own USING (id)").await, [1, 2, 3]);
    assert_eq!(planner.0.load(Ordering::Relaxed), planned + 1);
    assert_eq!(lake.ctx.sql("SELECT * FROM lake.default.t").await.unwrap().count().await.unwrap(), 3);
    lake.sql("CREATE TABLE also_own (id BIGINT PRIMARY KEY)").await;
    assert!(lake.ctx.table_exist("also_own").unwrap());
}

#[tokio::test]
async fn it_works_beside_the_provider_of_iceberg_datafusion() {
    use iceberg::memory::{MEMORY_CATALOG_WAREHOUSE, MemoryCatalogBuilder};
    use iceberg::{Catalog, CatalogBuilder, NamespaceIdent};
    let theirs = MemoryCatalogBuilder::default()
        .load("theirs", [(MEMORY_CATALOG_WAREHOUSE.into(), "memory:///theirs".into())].into())
        .await
        .unwrap();
    theirs.create_namespace(&NamespaceIdent::new("db".into()), Default::default()).await.unwrap();
    let lake = Lake::filled(2, 1, 2).await;
    lake.ctx.register_catalog(
        "theirs",
        Arc::new(iceberg_datafusion::IcebergCatalogProvider::try_new(Arc::new(theirs)).await.unwrap()),
    );
    lake.sql("CREATE TABLE theirs.db.copy (id BIGINT)").await;
    lake.sql("INSERT INTO theirs.db.copy SELECT id FROM t").await;
    lake.pack("").await.unwrap();
    assert_eq!(lake.numbers("SELECT id FROM theirs.db.copy").await, lake.ids().await);
    assert!(
        lake.try_sql("OPTIMIZE theirs.db.copy").await.unwrap_err().to_string().contains("not a table of an attached")
    );
}

#[tokio::test]
async fn a_hosts_provider_stays_when_its_catalog_is_attached() {
    use iceberg::memory::{MEMORY_CATALOG_WAREHOUSE, MemoryCatalogBuilder};
    use iceberg::{Catalog, CatalogBuilder, NamespaceIdent};
    let folder = tempfile::tempdir().unwrap();
    let warehouse = folder.path().display().to_string();
    let theirs = MemoryCatalogBuilder::default()
        .load("lake", [(MEMORY_CATALOG_WAREHOUSE.into(), "memory:///lake".into())].into());
    let theirs = theirs.await.unwrap();
    theirs.create_namespace(&NamespaceIdent::new("theirs".into()), Default::default()).await.unwrap();
    let provider = iceberg_datafusion::IcebergCatalogProvider::try_new(Arc::new(theirs)).await.unwrap();
    let ctx = SessionContext::new();
    ctx.register_catalog("lake", Arc::new(provider));

    let uri = format!("sqlite:///{warehouse}/catalog.db");
    ctx.attach_catalog("lake", &[("uri".into(), uri), ("warehouse".into(), warehouse)].into()).unwrap();
    for sql in
        ["CREATE NAMESPACE lake.db", "CREATE TABLE lake.db.t AS SELECT * FROM range(5)", "OPTIMIZE lake.db.t FULL"]
    {
        ctx.icefold_sql(sql).await.unwrap().collect().await.unwrap();
    }
    assert_eq!(ctx.icefold_sql("SELECT * FROM lake.db.t").await.unwrap().count().await.unwrap(), 5);
    assert_eq!(ctx.rewrite_data_files("lake.db.t").sort(["value"]).execute().await.unwrap().added_data_files_count, 1);
    ctx.icefold_sql("CREATE OR REPLACE VIEW lake.theirs.v AS SELECT * FROM lake.db.t").await.unwrap();
    assert_eq!(ctx.icefold_sql("SELECT * FROM lake.theirs.v").await.unwrap().count().await.unwrap(), 5);
    let kept = ctx.catalog("lake").unwrap();
    assert_eq!(kept.schema_names(), ["theirs"]);
    assert!(kept.schema("theirs").unwrap().table_names().is_empty(), "a view is no table of the host's");
}

#[tokio::test]
async fn planning_writes_nothing_and_options_can_forbid_writing() {
    let lake = Lake::filled(2, 1, 2).await;
    let frame = lake.ctx.icefold_sql("OPTIMIZE t FULL").await.unwrap();
    lake.sql("EXPLAIN OPTIMIZE t ZORDER BY id, p").await;
    let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false);
    for sql in [
        "OPTIMIZE t FULL",
        "EXPLAIN ANALYZE OPTIMIZE t FULL",
        "DROP TABLE t",
        "INSERT INTO t VALUES (1, 1)",
        "ALTER TABLE t CLUSTER BY (id)",
    ] {
        assert!(lake.ctx.icefold_sql_with_options(sql, read_only).await.is_err(), "{sql}");
    }
    assert_eq!((lake.snapshots().await, lake.strays().await), (2, vec![]));
    lake.sql("INSERT INTO t VALUES (40, 0)").await;
    frame.collect().await.unwrap();
    assert_eq!((lake.tasks().await.len(), lake.ids().await.len()), (1, 41));
}

#[tokio::test]
async fn a_listener_gets_scan_and_commit_reports() {
    let (lake, reports) = (Lake::filled(2, 2, 2).await, Arc::new(Reports::default()));
    lake.ctx.set_icefold_listener(reports.clone());
    lake.sql("OPTIMIZE t FULL WHERE p = 1").await;
    let [scan, commit] = &reports.0.lock().clone()[..] else { panic!("there should be two reports") };
    assert_eq!(
        (&scan["report-type"], &scan["metrics"]["skipped-data-files"]["value"]),
        (&"scan-report".into(), &2.into())
    );
    assert_eq!(
        (&commit["operation"], &commit["metrics"]["removed-data-files"]["value"]),
        (&"replace".into(), &2.into())
    );
}

#[tokio::test]
async fn a_hosts_own_sql_keeps_datafusions_meaning() {
    let lake = Lake::in_session(SessionContext::new(), "(id BIGINT)", 2).await;
    lake.sql("SET icefold.dialect = 'spark'").await;
    let query = "SELECT CAST(7 / 2 * 2 AS BIGINT) + CAST(0.1 + 0.2 = 0.3 AS BIGINT) AS n";
    assert_eq!(lake.numbers(query).await, [8]);
    let own = lake.ctx.sql(query).await.unwrap().collect().await.unwrap();
    assert_eq!(arrow::util::display::array_value_to_string(own[0].column(0), 0).unwrap(), "6");
}
