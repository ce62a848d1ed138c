//! Position deletes that land during a rewrite follow their rows to its outputs.

use iceberg::spec::Operation;

use crate::faults::Fate;
use crate::lake::Lake;

const NO_STRAYS: [&str; 0] = [];

fn deleting(lake: &Lake, ids: Vec<i64>) -> Fate {
    lake.meanwhile(move |other| async move { other.delete_positions(&ids, ids[0] % 2 == 0).await })
}

async fn summary(lake: &Lake, key: &str) -> String {
    let table = lake.table().await;
    let summary = table.metadata().current_snapshot().unwrap().summary();
    assert_eq!(summary.operation, Operation::Replace);
    summary.additional_properties.get(key).cloned().unwrap_or_default()
}

#[tokio::test]
async fn however_often_they_come_the_rewrite_is_written_once() {
    for (version, strategy) in [(2, "BINPACK"), (2, "ZORDER BY id, p"), (3, "SORT BY id DESC")] {
        let lake = Lake::filled(version, 2, 3).await;
        lake.delete_positions(&[1], true).await;
        let mut lineage = lake.lineage().await;
        lake.fates((2..10).map(|id| deleting(&lake, vec![id, id + 100])));
        lake.sql(&format!("OPTIMIZE t FULL {strategy}")).await;
        let is_kept = |id: &i64| !(1..10).contains(id) && !(102..110).contains(id);
        assert_eq!(lake.ids().await, Vec::from_iter((0..120).filter(is_kept)));
        assert_eq!(
            [summary(&lake, "added-records").await, summary(&lake, "total-position-deletes").await],
            ["119", "16"]
        );
        lineage.retain(|row| is_kept(&row[0].unwrap()));
        assert_eq!((lake.lineage().await, lake.live_deletes().await), (lineage, 2));
        assert_eq!(lake.strays().await, NO_STRAYS);
    }
}

#[tokio::test]
async fn of_rows_that_are_alike_only_as_many_go() {
    let lake = Lake::new("(id BIGINT, tags MAP<STRING, ARRAY<INT>>)", 2).await;
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')").await;
    lake.sql("INSERT INTO t SELECT value % 2, map(['k'], [[1, NULL]]) FROM range(6)").await;
    lake.fates([lake.meanwhile(|other| async move {
        other.sql("INSERT INTO t SELECT 0, map(['k'], [[1, NULL]])").await;
        other.sql("DELETE FROM t WHERE id = 1").await;
    })]);
    lake.sql("OPTIMIZE t FULL SORT BY id").await;
    assert_eq!((lake.ids().await, summary(&lake, "added-position-deletes").await), (vec![0; 4], "3".into()));
}

#[tokio::test]
async fn deletes_that_are_rolled_back_are_not_carried() {
    for version in [2, 3] {
        let lake = Lake::filled(version, 1, 2).await;
        let start = lake.table().await.metadata().current_snapshot_id().unwrap();
        let rollback = lake.meanwhile(move |other| async move { other.point("main", start).await });
        lake.fates([deleting(&lake, vec![4]), rollback, deleting(&lake, vec![6])]);
        lake.sql("OPTIMIZE t FULL SORT BY id DESC").await;
        assert_eq!(lake.ids().await, Vec::from_iter((0..40).filter(|id| *id != 6)));
        assert_eq!(lake.strays().await, NO_STRAYS);
    }
}

#[tokio::test]
async fn keys_that_are_converted_during_a_rewrite_stay_deleted() {
    for version in [2, 3] {
        let lake = Lake::filled(version, 1, 2).await;
        lake.fates([lake.meanwhile(|other| async move {
            other.delete_keys_everywhere(&[3]).await;
            other.sql("CALL system.convert_equality_deletes('t')").await;
        })]);
        lake.sql("OPTIMIZE t FULL SORT BY id DESC").await;
        assert_eq!(lake.ids().await, Vec::from_iter((0..40).filter(|id| *id != 3)));
    }
}

#[tokio::test]
async fn a_conversion_looks_again_at_what_a_rewrite_has_moved() {
    let lake = Lake::filled(2, 1, 2).await;
    let start = lake.table().await.metadata().current_snapshot_id().unwrap();
    // The rewrite's outputs keep the sequence number of `start`, so the keys reach them.
    lake.fates([lake.meanwhile(|other| async move { other.delete_keys_everywhere(&[3]).await })]);
    lake.sql("OPTIMIZE t FULL SORT BY id DESC").await;
    let rewritten = lake.table().await.metadata().current_snapshot().unwrap().clone();
    assert_ne!(rewritten.parent_snapshot_id(), Some(start));
    lake.point("main", rewritten.parent_snapshot_id().unwrap()).await;
    lake.fates([lake.meanwhile(move |other| async move { other.point("main", rewritten.snapshot_id()).await })]);
    lake.sql("CALL system.convert_equality_deletes('t')").await;
    assert_eq!(lake.ids().await, Vec::from_iter((0..40).filter(|id| *id != 3)));
    assert_eq!(lake.numbers("SELECT CAST(content AS BIGINT) FROM t.delete_files").await, [1]);
}
