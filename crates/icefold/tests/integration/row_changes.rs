//! UPDATE, MERGE and REPLACE TABLE beside other writers.

use icefold::ErrorKind;

use crate::faults::Fate;
use crate::lake::{Lake, kind};

const MODES: [(u8, &str); 4] = [(2, "copy-on-write"), (2, "merge-on-read"), (3, "copy-on-write"), (3, "merge-on-read")];
const UPSERT: &str = "MERGE INTO t USING (VALUES (1, 10), (9, 90)) AS s (id, v) ON t.id = s.id \
    WHEN MATCHED THEN UPDATE SET v = t.v + s.v WHEN NOT MATCHED THEN INSERT *";
const ROWS: &str = "SELECT id * 1000 + v FROM t";

async fn lake(version: u8, mode: &str, isolation: &str) -> Lake {
    let lake = Lake::new("(id BIGINT, v INT)", version).await;
    for verb in ["delete", "update", "merge"] {
        let properties = format!("'write.{verb}.mode' = '{mode}', 'write.{verb}.isolation-level' = '{isolation}'");
        lake.sql(&format!("ALTER TABLE t SET TBLPROPERTIES ({properties})")).await;
    }
    lake.sql("INSERT INTO t VALUES (1, 1), (2, 2)").await;
    lake
}

fn running(lake: &Lake, sql: &'static str) -> Fate {
    lake.meanwhile(move |other| async move {
        for statement in sql.split(';') {
            other.sql(statement).await;
        }
    })
}

#[tokio::test]
async fn no_update_is_lost_and_no_deleted_row_returns_at_either_level() {
    for (version, mode) in MODES {
        for isolation in ["serializable", "snapshot"] {
            let lake = lake(version, mode, isolation).await;
            lake.fates([running(&lake, "UPDATE t SET v = v + 100 WHERE id = 1")]);
            lake.sql(UPSERT).await;
            assert_eq!(lake.numbers(ROWS).await, [1111, 2002, 9090]);
            lake.fates([running(&lake, "DELETE FROM t WHERE id = 1")]);
            lake.sql("UPDATE t SET v = v + 1").await;
            lake.fates([lake.meanwhile(|other| async move { other.delete_keys_everywhere(&[2]).await })]);
            lake.sql("UPDATE t SET v = v + 1").await;
            assert_eq!((lake.numbers(ROWS).await, lake.strays().await), (vec![9092], vec![]), "{version} {mode}");
        }
    }
}

#[tokio::test]
async fn only_a_serializable_merge_sees_a_key_that_came_meanwhile() {
    for (version, mode) in MODES {
        for (isolation, rows) in [("serializable", &[1011, 2002, 9095][..]), ("snapshot", &[1011, 2002, 9005, 9090])] {
            let lake = lake(version, mode, isolation).await;
            lake.fates([running(&lake, "INSERT INTO t VALUES (9, 5)")]);
            lake.sql(UPSERT).await;
            assert_eq!(lake.numbers(ROWS).await, rows);
        }
    }
}

#[tokio::test]
async fn two_merges_into_an_empty_table_insert_a_key_once() {
    let lake = Lake::new("(id BIGINT, v INT)", 2).await;
    lake.fates([running(&lake, UPSERT)]);
    lake.sql(UPSERT).await;
    assert_eq!(lake.numbers(ROWS).await, [1020, 9180]);
}

#[tokio::test]
async fn rows_of_other_keys_are_no_conflict_and_rows_of_its_own_end_in_one() {
    let lake = lake(2, "merge-on-read", "serializable").await;
    lake.fates((0..6).map(|_| running(&lake, "INSERT INTO t VALUES (5, 0)")));
    lake.sql(UPSERT).await;
    lake.fates((0..4).map(|_| running(&lake, "UPDATE t SET v = 0 WHERE id = 1")));
    assert_eq!(kind(lake.try_sql(UPSERT).await), ErrorKind::Conflict);
    assert_eq!(lake.numbers("SELECT id * 1000 + v FROM t WHERE id <> 5").await, [1000, 2002, 9090]);
    assert_eq!(lake.strays().await, [""; 0]);
}

#[tokio::test]
async fn an_update_keeps_a_column_that_came_meanwhile() {
    for (version, mode) in MODES {
        let lake = lake(version, mode, "snapshot").await;
        lake.fates([running(&lake, "ALTER TABLE t ADD COLUMN w BIGINT; UPDATE t SET w = id * 7")]);
        lake.sql("UPDATE t SET v = 0").await;
        assert_eq!(lake.numbers("SELECT w + v FROM t").await, [7, 14]);
    }
}

#[tokio::test]
async fn a_table_that_is_replaced_by_its_own_rows_loses_none_that_came_meanwhile() {
    let lake = lake(2, "copy-on-write", "serializable").await;
    let replace = "CREATE OR REPLACE TABLE t USING iceberg AS SELECT id FROM t";
    lake.fates([running(&lake, "INSERT INTO t VALUES (3, 3)")]);
    assert_eq!(kind(lake.try_sql(replace).await), ErrorKind::Conflict);
    lake.fates([running(&lake, "OPTIMIZE t FULL")]);
    lake.sql(replace).await;
    assert_eq!((lake.ids().await, lake.table().await.fields().len(), lake.strays().await), (vec![1, 2, 3], 1, vec![]));
}

#[tokio::test]
async fn rows_of_the_old_columns_do_not_land_in_a_table_that_was_replaced() {
    let lake = lake(2, "copy-on-write", "serializable").await;
    lake.fates([running(&lake, "CREATE OR REPLACE TABLE t USING iceberg AS SELECT 'a' AS id")]);
    assert_eq!(kind(lake.try_sql("INSERT INTO t VALUES (3, 3)").await), ErrorKind::Conflict);
    assert_eq!(lake.numbers("SELECT count(*) FROM t").await, [1]);
}
