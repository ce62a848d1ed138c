//! Deletes are applied, choose files, and go once they reach no data.

use icefold_table::partition::Partition;

use crate::lake::Lake;

#[tokio::test]
async fn the_share_of_deleted_rows_chooses_files() {
    for (version, deleted_of_twenty, rewritten) in [(2, 5, 0), (2, 8, 5), (3, 10, 5)] {
        let lake = Lake::filled(version, 1, 5).await;
        lake.delete_positions(&Vec::from_iter((0..100).filter(|id| id % 20 < deleted_of_twenty)), true).await;
        let before = lake.lineage().await;
        let result = lake.pack("min-file-size-bytes=0 min-input-files=10").await.unwrap();
        assert_eq!((result.rewritten_data_files_count, result.removed_delete_files_count), (rewritten, rewritten));
        assert_eq!((lake.live_deletes().await as u64, lake.lineage().await), (5 - rewritten, before));
    }
}

#[tokio::test]
async fn the_number_of_delete_files_chooses_files() {
    let lake = Lake::filled(2, 1, 5).await;
    lake.delete_positions(&[0, 20, 40, 60, 80], true).await;
    lake.delete_positions(&[61, 81], true).await;
    assert_eq!(lake.pack("min-file-size-bytes=0 delete-file-threshold=2").await.unwrap().rewritten_data_files_count, 2);
    assert_eq!(lake.ids().await.len(), 93);
}

#[tokio::test]
async fn a_file_with_no_live_rows_goes_without_a_successor() {
    for version in [2, 3] {
        let lake = Lake::filled(version, 1, 1).await;
        lake.delete_positions(&Vec::from_iter(0..20), true).await;
        let result = lake.pack("").await.unwrap();
        assert_eq!(
            (result.rewritten_data_files_count, result.added_data_files_count, lake.live_deletes().await),
            (1, 0, 0)
        );
    }
}

#[tokio::test]
async fn a_shared_delete_file_stays_until_its_last_target_goes() {
    let lake = Lake::filled(2, 1, 2).await;
    lake.delete_positions(&[1, 21], false).await;
    for (filter, live_deletes) in [("id < 20", 1), ("id >= 20", 0)] {
        lake.sql(&format!("OPTIMIZE t WHERE {filter} SORT BY id")).await;
        let snapshots = lake.snapshots().await;
        lake.sql(&format!("OPTIMIZE t WHERE {filter} SORT BY id")).await;
        assert_eq!(
            (lake.live_deletes().await, lake.ids().await.len(), lake.snapshots().await),
            (live_deletes, 38, snapshots)
        );
    }
}

#[tokio::test]
async fn a_where_never_hides_a_delete() {
    let lake = Lake::filled(2, 1, 1).await;
    lake.delete_keys_everywhere(&[1]).await;
    lake.sql("OPTIMIZE t FULL WHERE id = 9").await;
    assert_eq!((lake.numbers("SELECT id FROM t WHERE id < 3").await, lake.live_deletes().await), (vec![0, 2], 0));
}

#[tokio::test]
async fn null_keys_equal_only_null_keys() {
    for (deleted, left) in [(Some(1), [-1, 2]), (None, [1, 2])] {
        let lake = Lake::new("(id BIGINT)", 2).await;
        lake.sql("INSERT INTO t VALUES (1), (2), (NULL)").await;
        lake.delete_keys(&[deleted], [Partition { spec_id: 0, values: [].into() }]).await;
        lake.pack("rewrite-all=true").await.unwrap();
        assert_eq!(lake.ids().await, left);
    }
}

#[tokio::test]
async fn the_dangling_pass_drops_dead_deletes_elsewhere_and_keeps_a_global_one() {
    let lake = Lake::filled(2, 2, 1).await;
    lake.delete_keys(&[Some(0)], [Partition { spec_id: 0, values: [Some(icefold_table::Value::Int(9))].into() }]).await;
    lake.partition_by(None).await;
    lake.delete_keys(&[Some(1)], [Partition { spec_id: 1, values: [].into() }]).await;
    let snapshots = lake.snapshots().await;
    lake.sql("OPTIMIZE t FULL WHERE p = 0 OPTIONS ('remove-dangling-deletes' = true)").await;
    assert_eq!((lake.snapshots().await - snapshots, lake.live_deletes().await), (2, 1));
    assert_eq!(lake.numbers("SELECT id FROM t WHERE id < 3").await, [0, 2]);
}

#[tokio::test]
async fn rows_of_an_upgraded_table_keep_their_lineage() {
    let lake = Lake::filled(2, 1, 2).await;
    lake.pack("").await.unwrap();
    lake.update(vec![iceberg::TableUpdate::UpgradeFormatVersion { format_version: iceberg::spec::FormatVersion::V3 }])
        .await;
    lake.sql("INSERT INTO t VALUES (100, 0)").await;
    lake.delete_positions(&[7], true).await;
    let before = lake.lineage().await;
    assert!(before.iter().all(|row| row[1].is_some() && row[2] == Some(if row[0] == Some(100) { 4 } else { 2 })));
    lake.sql("OPTIMIZE t SORT BY id DESC").await;
    assert_eq!(lake.lineage().await, before);
}
