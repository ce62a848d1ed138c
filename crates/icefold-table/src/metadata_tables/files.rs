//! `files` and `entries`.

use icefold_base::Result;

use super::arrays::*;
use crate::manifest::{ColumnStats, Content, Entry};
use crate::{TableVersion, Value};

pub(super) fn files(shape: &Shape, table: &TableVersion, entries: &[Entry]) -> Result<Columns> {
    Ok([stored(shape, table, entries)?, readable_metrics(shape, entries)?].concat())
}

pub(super) fn entries(shape: &Shape, table: &TableVersion, entries: &[Entry]) -> Result<Columns> {
    let own = columns![
        "status" => ints(entries.iter().map(|entry| entry.status as i32)),
        "snapshot_id" => longs(entries.iter().map(|entry| entry.snapshot_id)),
        "sequence_number" => longs(entries.iter().map(|entry| entry.sequence_number)),
        "file_sequence_number" => longs(entries.iter().map(|entry| entry.file_sequence_number)),
        "data_file" => record(stored(shape, table, entries)?)?,
    ];
    Ok([own, readable_metrics(shape, entries)?].concat())
}

fn stored(shape: &Shape, table: &TableVersion, entries: &[Entry]) -> Result<Columns> {
    let files = || entries.iter().map(|entry| &entry.file);
    let stats = || files().flat_map(|file| &file.columns);
    let by_column = |has: &dyn Fn(&ColumnStats) -> bool, values| {
        let sizes = files().map(|file| file.columns.iter().filter(|column| has(column)).count());
        let nulls = files().zip(sizes.clone()).map(|(file, size)| size > 0 || file.content != Content::PositionDeletes);
        // The keys are longs, since DataFusion looks a key up only if it has the type of the literal.
        maps(
            sizes.collect(),
            Some(nulls.collect()),
            longs(stats().filter(|column| has(column)).map(|column| i64::from(column.id))),
            values,
        )
    };
    let counts =
        |count: fn(&ColumnStats) -> Option<i64>| by_column(&|c| count(c).is_some(), longs(stats().filter_map(count)));
    let bounds = |bound: fn(&ColumnStats) -> Option<&[u8]>| {
        by_column(&|column| bound(column).is_some(), binaries(stats().filter_map(bound).map(Some)))
    };
    let mut columns = columns![
        "content" => ints(files().map(|file| file.content as i32)),
        "file_path" => texts(files().map(|file| Some(&file.path))),
        "file_format" => texts(files().map(|file| Some(&file.format))),
        "spec_id" => ints(files().map(|file| file.partition.spec_id)),
    ];
    columns.extend(shape.partitions(&Vec::from_iter(files().map(|file| shape.widened(table, &file.partition))))?);
    let offsets = longs(files().flat_map(|file| &file.split_offsets).copied());
    let equality_ids = ints(files().flat_map(|file| &file.equality_ids).copied());
    columns.extend(columns![
        "record_count" => longs(files().map(|file| file.record_count as i64)),
        "file_size_in_bytes" => longs(files().map(|file| file.size as i64)),
        "column_sizes" => counts(|column| column.size)?,
        "value_counts" => counts(|column| column.values)?,
        "null_value_counts" => counts(|column| column.nulls)?,
        "nan_value_counts" => counts(|column| column.nans)?,
        "lower_bounds" => bounds(|column| column.lower.as_deref())?,
        "upper_bounds" => bounds(|column| column.upper.as_deref())?,
        "key_metadata" => binaries(files().map(|file| file.key_metadata.as_ref())),
        "split_offsets" => lists(files().map(|file| file.split_offsets.len()).collect(), offsets, true)?,
        "equality_ids" => lists(files().map(|file| file.equality_ids.len()).collect(), equality_ids, true)?,
        "sort_order_id" => ints(files().map(|file| file.sort_order_id)),
        "first_row_id" => longs(files().map(|file| file.first_row_id)),
        "referenced_data_file" => texts(files().map(|file| file.referenced_data_file.as_ref())),
        "content_offset" => longs(files().map(|file| file.content_offset)),
        "content_size_in_bytes" => longs(files().map(|file| file.content_size)),
    ]);
    Ok(columns)
}

fn readable_metrics(shape: &Shape, entries: &[Entry]) -> Result<Columns> {
    let mut leaves = Columns::new();
    for (name, (id, kind)) in &shape.leaves {
        let stats = Vec::from_iter(entries.iter().map(|entry| entry.file.column(*id)));
        let count = |count: fn(&ColumnStats) -> Option<i64>| longs(stats.iter().map(|&stats| count(stats?)));
        let bound = |bound: fn(&ColumnStats) -> Option<&[u8]>| {
            shape.values(stats.iter().map(|&stats| Value::from_bytes(bound(stats?)?, kind)).collect(), kind)
        };
        let metrics = columns![
            "column_size" => count(|column| column.size),
            "value_count" => count(|column| column.values),
            "null_value_count" => count(|column| column.nulls),
            "nan_value_count" => count(|column| column.nans),
            "lower_bound" => bound(|column| column.lower.as_deref())?,
            "upper_bound" => bound(|column| column.upper.as_deref())?,
        ];
        leaves.push((name.clone(), record(metrics)?));
    }
    Ok(columns!["readable_metrics" => record(leaves)?])
}
