//! Commits beside other writers, and catalogs and stores that fail.

use std::sync::Arc;

use iceberg::spec::Transform;
use icefold::ErrorKind;
use icefold_table::Value;
use icefold_table::manifest::Status;
use icefold_table::partition::Partition;
use parking_lot::Mutex;

use crate::faults::{Damage, Fate, Strike};
use crate::lake::{Lake, kind};

const NO_STRAYS: [String; 0] = [];
const IN_THREE_COMMITS: &str = "partial-progress.enabled=true partial-progress.max-commits=3";

#[tokio::test]
async fn entries_keep_their_history_and_outputs_take_the_starting_sequence_number() {
    for (version, start) in [(1, 0), (2, 2), (3, 2)] {
        let lake = Lake::filled(version, 2, 2).await;
        let before = lake.tasks().await;
        lake.sql("OPTIMIZE t WHERE p = 0 OPTIONS ('min-input-files' = 1)").await;
        let (entries, head) = (lake.entries(false).await, lake.table().await.metadata().current_snapshot_id().unwrap());
        assert_eq!(entries.iter().filter(|entry| entry.status == Status::Deleted).count(), 2);
        for entry in entries {
            let old = before.iter().find(|task| task.file().path == entry.file.path).map(|task| &task.entry);
            let expected = match (entry.status, old) {
                (Status::Added, None) => (head, start, Some(start + i64::from(version > 1))),
                (Status::Deleted, Some(old)) => (head, old.sequence_number, old.file_sequence_number),
                (Status::Existing, Some(old)) => (old.snapshot_id, old.sequence_number, old.file_sequence_number),
                other => panic!("{other:?}"),
            };
            assert_eq!((entry.snapshot_id, entry.sequence_number, entry.file_sequence_number), expected);
        }
    }
}

#[tokio::test]
async fn partial_progress_commits_in_batches() {
    for (options, commits) in [(IN_THREE_COMMITS, 3), ("", 1)] {
        let lake = Lake::filled(2, 10, 2).await;
        assert_eq!(lake.pack(options).await.unwrap().rewritten_data_files_count, 20);
        assert_eq!(lake.snapshots().await, 2 + commits);
    }
}

#[tokio::test]
async fn groups_that_fail_to_write_leave_nothing_behind() {
    let strict = format!("{IN_THREE_COMMITS} partial-progress.max-failed-commits=0");
    for (options, failed_files, commits) in [("", None, 0), (IN_THREE_COMMITS, Some(6), 2), (&strict, None, 2)] {
        let lake = Lake::filled(2, 10, 2).await;
        *lake.store.strikes.lock() =
            ["p=1/", "p=4/", "p=7/"].map(|path| Strike { damage: Damage::LandsButFails, path, skip: 0 }).into();
        assert_eq!(lake.pack(options).await.ok().map(|result| result.failed_data_files_count), failed_files);
        assert_eq!((lake.snapshots().await, lake.strays().await, lake.ids().await.len()), (2 + commits, vec![], 400));
    }
}

#[tokio::test]
async fn a_rejected_batch_is_deleted_and_the_others_land() {
    let lake = Lake::filled(2, 10, 2).await;
    lake.fates([Fate::Normal, Fate::Rejected]);
    let result = lake.pack(IN_THREE_COMMITS).await.unwrap();
    assert_eq!((result.added_data_files_count, result.failed_data_files_count, lake.strays().await), (6, 8, vec![]));
}

#[tokio::test]
async fn files_are_deleted_only_when_a_commit_certainly_failed() {
    let cases = [
        (Fate::Rejected, Some(ErrorKind::Catalog), 2, false),
        (Fate::FailsUnexplained, Some(ErrorKind::CommitUnknown), 2, true),
        (Fate::LandsAndCatalogDies, Some(ErrorKind::CommitUnknown), 3, false),
        (Fate::LandsSilently, None, 3, false),
        (Fate::LandsButLosesRace, None, 3, false),
    ];
    for (fate, error, snapshots, leaves_files) in cases {
        let lake = Lake::filled(2, 1, 2).await;
        lake.fates([fate]);
        let result = lake.pack("").await;
        *lake.catalog.is_down.lock() = false;
        assert_eq!(result.is_err().then(|| kind(result)), error);
        assert_eq!((lake.snapshots().await, !lake.strays().await.is_empty()), (snapshots, leaves_files));
        assert_eq!(lake.ids().await, Vec::from_iter(0..40));
    }
}

#[tokio::test]
async fn lost_races_are_retried_as_often_as_the_table_allows() {
    for (limit, losses, lands) in [(Some(4), 3, true), (Some(4), 5, false), (None, 12, true)] {
        let lake = Lake::filled(2, 1, 2).await;
        if let Some(limit) = limit {
            lake.sql(&format!("ALTER TABLE t SET TBLPROPERTIES ('commit.retry.num-retries' = {limit})")).await;
        }
        // A fourth manifest would hit a full disk, so retries must reuse the first three.
        lake.store.strikes.lock().push(Strike { damage: Damage::DiskFull, path: "-m0.avro", skip: 3 });
        lake.fates((0..losses).map(|turn| {
            lake.meanwhile(|other| async move {
                other.sql(&format!("ALTER TABLE t SET TBLPROPERTIES ('turn' = {turn})")).await;
            })
        }));
        let result = lake.pack("").await;
        assert_eq!(result.is_err().then(|| kind(result)), (!lands).then_some(ErrorKind::Conflict));
        assert_eq!(lake.strays().await, NO_STRAYS);
    }
}

#[tokio::test]
async fn conflicts_on_a_table_that_never_changes_are_given_up() {
    let lake = Lake::filled(2, 1, 2).await;
    lake.fates((0..12).map(|_| Fate::LosesRace));
    let error = lake.pack("").await.unwrap_err().to_string();
    assert!(error.contains("the table has not changed"), "{error}");
    assert_eq!((lake.snapshots().await, lake.strays().await), (2, vec![]));
}

#[tokio::test]
async fn of_two_rewrites_of_the_same_files_one_commits() {
    let lake = Lake::filled(2, 1, 2).await;
    lake.fates([lake.meanwhile(|other| async move { drop(other.pack("").await.unwrap()) })]);
    let result = lake.pack("").await.unwrap();
    assert_eq!((result.snapshot_id, lake.snapshots().await, lake.strays().await), (None, 3, vec![]));
    assert!(result.note.unwrap().contains("another writer"));
    assert_eq!(lake.ids().await, Vec::from_iter(0..40));
}

#[tokio::test]
async fn a_key_deleted_during_the_rewrite_stays_deleted() {
    for (options, live_deletes) in [("", 1), ("use-starting-sequence-number=false", 0)] {
        let lake = Lake::new("(id BIGINT)", 2).await;
        lake.sql("INSERT INTO t VALUES (10), (20), (30)").await;
        lake.fates([lake.meanwhile(|other| async move {
            other.delete_keys_everywhere(&[20]).await;
            other.sql("INSERT INTO t VALUES (40)").await;
        })]);
        assert!(lake.pack(&format!("rewrite-all=true {options}")).await.unwrap().snapshot_id.is_some());
        assert_eq!((lake.ids().await, lake.live_deletes().await), (vec![10, 30, 40], live_deletes));
    }
}

#[tokio::test]
async fn a_group_that_keeps_conflicting_is_given_up() {
    for version in [2, 3] {
        for (deletes, options, added) in [
            (1, "", Some(2)),
            (4, "", None),
            (4, "partial-progress.enabled=true partial-progress.max-commits=1", Some(1)),
        ] {
            let lake = Lake::filled(version, 2, 2).await;
            let delete = |id: i64| {
                let even = Partition { spec_id: 0, values: [Some(Value::Int(0))].into() };
                lake.meanwhile(move |other| async move { other.delete_keys(&[Some(2 * id)], [even]).await })
            };
            lake.fates((0..deletes).map(delete));
            match lake.pack(&format!("use-starting-sequence-number=false {options}")).await {
                Ok(result) => assert_eq!(Some(result.added_data_files_count), added),
                failed => assert_eq!((kind(failed), added), (ErrorKind::Conflict, None)),
            }
            assert_eq!(lake.ids().await, Vec::from_iter((0..80).filter(|id| id % 2 == 1 || *id >= 2 * deletes)));
            assert_eq!(lake.strays().await, NO_STRAYS);
        }
    }
}

#[tokio::test]
async fn a_streaming_writers_deletes_of_its_own_files_are_no_conflict() {
    let lake = Lake::filled(2, 1, 2).await;
    let upsert = |id: i64| {
        lake.meanwhile(move |other| async move {
            other.sql(&format!("INSERT INTO t VALUES ({id}, 0)")).await;
            other.delete_positions(&[id], false).await;
        })
    };
    lake.fates((100..106).map(upsert));
    assert_eq!(lake.pack("").await.unwrap().rewritten_data_files_count, 2);
    assert_eq!(lake.ids().await, Vec::from_iter(0..40));
}

#[tokio::test]
async fn keys_deleted_in_the_old_partition_conflict_with_a_move_to_a_new_spec() {
    let lake = Lake::filled(2, 1, 2).await;
    lake.partition_by(Some((1, Transform::Bucket(2)))).await;
    lake.fates((0..4).map(|id| lake.meanwhile(move |other| async move { other.delete_keys_everywhere(&[id]).await })));
    assert_eq!(kind(lake.pack("").await), ErrorKind::Conflict);
    assert_eq!(lake.pack("").await.unwrap().added_data_files_count, 2);
    assert_eq!(lake.ids().await, Vec::from_iter(4..40));
}

#[tokio::test]
async fn a_rollback_during_the_rewrite_is_a_conflict() {
    for version in [2, 3] {
        let lake = Lake::filled(version, 1, 2).await;
        let earlier = lake.table().await.metadata().current_snapshot_id().unwrap();
        lake.sql("INSERT INTO t VALUES (99, 5)").await;
        lake.fates([lake.meanwhile(move |other| async move { other.point("main", earlier).await })]);
        assert_eq!((kind(lake.pack("").await), lake.strays().await), (ErrorKind::Conflict, vec![]));
    }
}

#[tokio::test]
async fn a_branch_is_rewritten_without_moving_main() {
    for version in [1, 2] {
        let lake = Lake::filled(version, 1, 10).await;
        lake.point("audit", lake.table().await.metadata().current_snapshot_id().unwrap()).await;
        lake.sql("INSERT INTO t VALUES (999, 0)").await;
        let main = lake.table().await.metadata().current_snapshot_id();
        let (result, table) = (lake.pack("branch=audit").await.unwrap(), lake.table().await);
        assert_eq!((result.rewritten_data_files_count, result.added_data_files_count), (10, 1));
        assert_eq!(
            (table.metadata().current_snapshot_id(), Some(table.refs()["audit"].snapshot_id)),
            (main, result.snapshot_id)
        );
    }
}

#[tokio::test]
async fn files_of_older_specs_go_to_the_output_spec() {
    for (options, spec_id, added) in [("", 1, 4), ("output-spec-id=0", 0, 1)] {
        let lake = Lake::filled(2, 1, 5).await;
        lake.partition_by(Some((1, Transform::Bucket(4)))).await;
        assert_eq!(kind(lake.pack("output-spec-id=7").await), ErrorKind::NotFound);
        assert_eq!(lake.pack(options).await.unwrap().added_data_files_count, added);
        assert!(lake.tasks().await.iter().all(|task| task.file().partition.spec_id == spec_id));
        assert_eq!(lake.numbers("SELECT id FROM t WHERE id = 77").await, [77]);
    }
}

#[tokio::test]
async fn rows_keep_the_ids_that_another_writer_gives_them_during_a_rewrite() {
    const UPGRADE: &str = "ALTER TABLE t SET TBLPROPERTIES ('format-version' = 3)";
    for is_upgraded_before in [false, true] {
        let (lake, given) = (Lake::filled(2, 2, 2).await, Arc::new(Mutex::new(Vec::new())));
        if is_upgraded_before {
            lake.sql(UPGRADE).await;
        }
        let seen = given.clone();
        lake.fates([lake.meanwhile(|lake| async move {
            lake.sql(UPGRADE).await;
            lake.sql("INSERT INTO t VALUES (1000, 0)").await;
            let lineage = lake.lineage().await;
            *seen.lock() = lineage;
        })]);
        assert_eq!(lake.pack("").await.unwrap().rewritten_data_files_count, 4);
        let given = given.lock().clone();
        assert!(given.len() == 81 && given.iter().all(|row| row[1].is_some()));
        assert_eq!(lake.lineage().await, given);
    }
}

#[tokio::test]
async fn an_overwrite_that_read_its_table_starts_again_after_another_writer() {
    let rivals = [
        ("INSERT INTO t VALUES (1000, 0)", Vec::from_iter((2..40).chain([1000]))),
        ("DELETE FROM t WHERE id >= 10", Vec::from_iter(2..10)),
        ("OPTIMIZE t FULL", Vec::from_iter(2..40)),
    ];
    for version in 1..=3 {
        for (rival, expected) in rivals.clone() {
            let lake = Lake::filled(version, 2, 1).await;
            lake.fates([lake.meanwhile(|lake| async move { drop(lake.sql(rival).await) })]);
            lake.sql("INSERT OVERWRITE t SELECT * FROM t WHERE id >= 2").await;
            assert_eq!((lake.ids().await, lake.strays().await), (expected, vec![]), "{rival}");
        }
    }
}

#[tokio::test]
async fn an_overwrite_that_read_its_table_keeps_a_column_that_came_meanwhile() {
    let lake = Lake::filled(2, 1, 1).await;
    lake.fates([lake.meanwhile(|lake| async move {
        lake.sql("ALTER TABLE t ADD COLUMN extra BIGINT").await;
        lake.sql("INSERT INTO t VALUES (1000, 0, 7)").await;
    })]);
    lake.sql("INSERT OVERWRITE t SELECT * FROM t").await;
    assert_eq!(lake.numbers("SELECT extra FROM t WHERE id = 1000").await, [7]);
}

#[tokio::test]
async fn an_overwrite_conflicts_only_within_what_it_replaces() {
    let append = |lake: &Lake, id: i64, p: i64| {
        lake.meanwhile(move |lake| async move { drop(lake.sql(&format!("INSERT INTO t VALUES ({id}, {p})")).await) })
    };
    let sql = "INSERT OVERWRITE t PARTITION (p = 0) SELECT id FROM t WHERE p = 0";
    let lake = Lake::filled(2, 2, 1).await;
    lake.fates((0..4).map(|id| append(&lake, 100 + id, 1)));
    lake.sql(sql).await;
    lake.fates((0..4).map(|id| append(&lake, 200 + id, 0)));
    assert_eq!(kind(lake.try_sql(sql).await), ErrorKind::Conflict);
    assert_eq!((lake.ids().await.len(), lake.strays().await), (48, vec![]));

    // The host's own planner cannot start again, and gets the conflict at once.
    lake.fates([append(&lake, 300, 0)]);
    let frame = lake.ctx.sql("INSERT OVERWRITE lake.default.t SELECT * FROM lake.default.t").await.unwrap();
    assert_eq!((kind(frame.collect().await), lake.ids().await.len()), (ErrorKind::Conflict, 49));
}
