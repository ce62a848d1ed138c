//! `partitions`. As in Spark, rows are counted before deletes.

use std::collections::BTreeMap;

use icefold_base::Result;

use super::arrays::*;
use crate::manifest::{Content, Entry};
use crate::{TableVersion, Value};

#[derive(Default)]
pub(super) struct Totals(BTreeMap<Vec<Option<Value>>, Total>);

#[derive(Default)]
struct Total {
    spec_id: i32,
    /// By [`Content`].
    rows: [i64; 3],
    files: [i32; 3],
    data_bytes: i64,
    /// The time and id of the latest snapshot that added a file and has not expired.
    updated: Option<(i64, i64)>,
}

impl Totals {
    pub(super) fn add(&mut self, shape: &Shape, table: &TableVersion, Entry { file, snapshot_id, .. }: &Entry) {
        let total = self.0.entry(shape.widened(table, &file.partition)).or_default();
        total.spec_id = total.spec_id.max(file.partition.spec_id);
        total.rows[file.content as usize] += file.record_count as i64;
        total.files[file.content as usize] += 1;
        total.data_bytes += if file.content == Content::Data { file.size as i64 } else { 0 };
        let added = table.metadata().snapshot_by_id(*snapshot_id).map(|added| (added.timestamp_ms(), *snapshot_id));
        total.updated = total.updated.max(added);
    }

    pub(super) fn columns(self, shape: &Shape) -> Result<Columns> {
        let (partitions, totals): (Vec<_>, Vec<Total>) = self.0.into_iter().unzip();
        let mut columns = Columns::from_iter(shape.partitions(&partitions)?);
        if !columns.is_empty() {
            columns.push(("spec_id".into(), ints(totals.iter().map(|total| total.spec_id))));
        }
        let rows = |content: Content| longs(totals.iter().map(|total| total.rows[content as usize]));
        let files = |content: Content| ints(totals.iter().map(|total| total.files[content as usize]));
        columns.extend(columns![
            "record_count" => rows(Content::Data),
            "file_count" => files(Content::Data),
            "total_data_file_size_in_bytes" => longs(totals.iter().map(|total| total.data_bytes)),
            "position_delete_record_count" => rows(Content::PositionDeletes),
            "position_delete_file_count" => files(Content::PositionDeletes),
            "equality_delete_record_count" => rows(Content::EqualityDeletes),
            "equality_delete_file_count" => files(Content::EqualityDeletes),
            "last_updated_at" => shape.instants(totals.iter().map(|total| Some(total.updated?.0))),
            "last_updated_snapshot_id" => longs(totals.iter().map(|total| Some(total.updated?.1))),
        ]);
        Ok(columns)
    }
}
