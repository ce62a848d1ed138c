//! The codec for a table that names none. Iceberg's default is gzip, which such a table's writers seldom use.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use iceberg::TableUpdate;
use icefold_base::Result;
use icefold_data::read::guarded;
use icefold_table::TableVersion;
use icefold_table::footer::OpenFile;
use icefold_table::scan::ScanTask;
use parquet::basic::Compression;

const CODEC: &str = "write.parquet.compression-codec";
const LEVEL: &str = "write.parquet.compression-level";
/// The footers that are read.
const MAX_FILES: usize = 8;

/// `table` as if it named the codec that most bytes of some `inputs` have, unless it says how to compress.
pub(super) async fn as_of_inputs(table: &TableVersion, inputs: &[&Arc<ScanTask>]) -> Result<Option<TableVersion>> {
    // A level by itself is meant for the default codec.
    if inputs.is_empty() || [CODEC, LEVEL].iter().any(|key| table.properties().get(key).is_some()) {
        return Ok(None);
    }
    let some = inputs.iter().step_by(inputs.len().div_ceil(MAX_FILES));
    let footers =
        join_all(Vec::from_iter(some.map(|task| guarded(OpenFile::open(table.storage(), task.file()))))).await;
    let mut bytes = BTreeMap::<&str, i64>::new();
    // A file that cannot be read is for the rewrite to report.
    for file in footers.into_iter().flatten() {
        for chunk in file.metadata.row_groups().iter().flat_map(|group| group.columns()) {
            let total = bytes.entry(name(chunk.compression())).or_default();
            *total = total.saturating_add(chunk.compressed_size());
        }
    }
    let commonest = bytes.into_iter().max_by_key(|codec| codec.1);
    let updates = commonest.map(|(codec, _)| [(CODEC.into(), codec.into())].into());
    updates.map(|updates| table.preview(&[TableUpdate::SetProperties { updates }])).transpose()
}

fn name(codec: Compression) -> &'static str {
    match codec {
        Compression::GZIP(_) => "gzip",
        Compression::SNAPPY => "snappy",
        Compression::BROTLI(_) => "brotli",
        Compression::LZ4_RAW => "lz4",
        // Engines disagree on the old LZ4's framing, and files that nobody compressed get what a new table would.
        Compression::ZSTD(_) | Compression::UNCOMPRESSED | Compression::LZO | Compression::LZ4 => "zstd",
    }
}
