//! Clean-up, deletes and overwrites beside other writers and under faults, through the embedded API.

use chrono::{TimeDelta, Utc};
use icefold::{ErrorKind, ExpireOptions, IcefoldContext, Maintenance};

use crate::faults::{Damage, Fate, Strike};
use crate::lake::{Lake, kind};

fn everything() -> ExpireOptions {
    let mut options = ExpireOptions::default();
    options.older_than = Some(Utc::now() + TimeDelta::hours(1));
    options
}

/// Three files that were packed into one, and the snapshot before that.
async fn packed() -> (Lake, Maintenance, i64) {
    let lake = Lake::filled(2, 1, 3).await;
    let before = lake.pack("").await.unwrap().previous_snapshot_id.unwrap();
    let care = lake.ctx.maintain("t").await.unwrap();
    (lake, care, before)
}

#[tokio::test]
async fn expiry_frees_what_a_dry_run_said() {
    let (lake, care, _) = packed().await;
    let mut dry = everything();
    dry.dry_run = true;
    let predicted = care.expire_snapshots(dry).await.unwrap();
    assert_eq!(
        (predicted.expired_snapshots_count, predicted.deleted_data_files_count, lake.snapshots().await),
        (3, 3, 4)
    );
    assert_eq!(care.expire_snapshots(everything()).await.unwrap(), predicted);
    assert_eq!((lake.snapshots().await, lake.strays().await, lake.ids().await.len()), (1, vec![], 60));
}

#[tokio::test]
async fn a_snapshot_that_is_tagged_during_expiry_keeps_its_files() {
    let (lake, care, before) = packed().await;
    lake.fates([lake.meanwhile(|lake| async move {
        lake.sql(&format!("ALTER TABLE t CREATE TAG late AS OF VERSION {before}")).await;
    })]);
    let result = care.expire_snapshots(everything()).await.unwrap();
    assert_eq!((result.expired_snapshots_count, result.deleted_data_files_count), (2, 0));
    assert_eq!(lake.numbers("SELECT id FROM t VERSION AS OF 'late'").await, lake.ids().await);
}

#[tokio::test]
async fn a_rollback_during_expiry_keeps_its_files() {
    let (lake, care, before) = packed().await;
    lake.fates([lake.meanwhile(|lake| async move {
        lake.ctx.maintain("t").await.unwrap().rollback_to_snapshot(before).await.unwrap();
    })]);
    care.expire_snapshots(everything()).await.unwrap();
    assert_eq!((lake.tasks().await.len(), lake.ids().await.len()), (3, 60));
}

#[tokio::test]
async fn expiry_deletes_nothing_after_a_read_error_or_an_unknown_outcome() {
    let (lake, care, _) = packed().await;
    let stored = lake.stored().await;
    for skip in 0..8 {
        lake.store.strikes.lock().push(Strike { damage: Damage::Truncated, path: ".avro", skip });
        assert_eq!(kind(care.expire_snapshots(everything()).await), ErrorKind::Corrupt);
        assert_eq!((lake.snapshots().await, &lake.stored().await), (4, &stored));
    }
    lake.fates([Fate::LandsAndCatalogDies]);
    assert_eq!(kind(care.expire_snapshots(everything()).await), ErrorKind::CommitUnknown);
    let after = lake.stored().await;
    assert!(stored.iter().all(|file| after.contains(file)));
}

#[tokio::test]
async fn a_delete_is_worked_out_again_when_another_writer_gets_in_its_way() {
    let others = ["DELETE FROM t WHERE id = 7", "INSERT INTO t VALUES (-5, 0)", "OPTIMIZE t FULL ZORDER BY id"];
    for (version, mode) in [(1, "copy-on-write"), (3, "copy-on-write"), (2, "merge-on-read"), (3, "merge-on-read")] {
        for other in others {
            let lake = Lake::filled(version, 2, 2).await;
            lake.sql(&format!("ALTER TABLE t SET TBLPROPERTIES ('write.delete.mode' = '{mode}')")).await;
            lake.fates([lake.meanwhile(|lake| async move { drop(lake.sql(other).await) })]);
            lake.sql("DELETE FROM t WHERE id < 4").await;
            let expected = Vec::from_iter((4..80).filter(|&id| id != 7 || other != others[0]));
            assert_eq!((lake.ids().await, lake.strays().await), (expected, vec![]), "v{version} {mode} beside {other}");
        }
    }
}

#[tokio::test]
async fn under_snapshot_isolation_a_delete_leaves_rows_that_came_later() {
    let lake = Lake::filled(2, 1, 1).await;
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('write.delete.isolation-level' = 'snapshot')").await;
    lake.fates([lake.meanwhile(|lake| async move { drop(lake.sql("INSERT INTO t VALUES (-5, 0)").await) })]);
    lake.sql("DELETE FROM t WHERE id < 19").await;
    assert_eq!(lake.ids().await, [-5, 19]);
}

#[tokio::test]
async fn an_overwrite_also_replaces_what_landed_while_it_wrote() {
    let lake = Lake::filled(2, 2, 1).await;
    lake.fates([lake.meanwhile(|lake| async move { drop(lake.sql("INSERT INTO t VALUES (100, 0), (101, 1)").await) })]);
    lake.sql("INSERT OVERWRITE t PARTITION (p = 0) VALUES (200)").await;
    assert_eq!(lake.ids().await, Vec::from_iter((1..40).step_by(2).chain([101, 200])));
}

#[tokio::test]
async fn merged_manifests_outlast_lost_races_and_keep_row_ids() {
    let lake = Lake::filled(3, 2, 4).await;
    let before = lake.lineage().await;
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('commit.manifest.min-count-to-merge' = 3)").await;
    lake.fates([Fate::LosesRace, Fate::LosesRace]);
    lake.ctx.icefold_sql("OPTIMIZE t FULL WHERE p = 0").await.unwrap().collect().await.unwrap();
    assert_eq!(lake.numbers("SELECT count(*) FROM t.manifests").await, [1]);
    assert_eq!((lake.lineage().await, lake.strays().await), (before, vec![]));
}

#[tokio::test]
async fn rewriting_manifests_keeps_a_concurrent_append() {
    let lake = Lake::filled(2, 2, 4).await;
    lake.fates([lake.meanwhile(|lake| async move { drop(lake.sql("INSERT INTO t VALUES (160, 0)").await) })]);
    let result = lake.ctx.maintain("t").await.unwrap().rewrite_manifests(None, &[]).await.unwrap();
    assert_eq!((result.rewritten_manifests_count, result.added_manifests_count), (4, 1));
    assert_eq!((lake.ids().await, lake.strays().await), (Vec::from_iter(0..=160), vec![]));
}
