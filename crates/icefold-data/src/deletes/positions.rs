//! Reads position delete files and deletion vectors.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use icefold_base::{Result, bail, error};
use icefold_storage::Source;
use icefold_table::TableVersion;
use icefold_table::manifest::{DataFile, Entry};
use icefold_table::scan::Split;
use icefold_table::schema::{Form, Strings, position_delete_fields};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::ByFile;
use crate::read::Reader;

pub(crate) const VECTOR_MAGIC: [u8; 4] = [0xD1, 0xD3, 0x39, 0x64];

/// The rows that `delete` removes from the data files that are `wanted`.
pub async fn read(table: &TableVersion, delete: &Arc<Entry>, wanted: impl Fn(&str) -> bool) -> Result<ByFile> {
    let mut deleted = ByFile::default();
    if delete.file.is_deletion_vector() {
        let rows = read_vector(table, &delete.file).await;
        let rows =
            rows.map_err(|error| error.context(format_args!("cannot read a deletion vector in {}", delete.file.path)))?;
        deleted.extend(delete.file.only_target().filter(|path| wanted(path)).map(|path| (path.into(), rows)));
        return Ok(deleted);
    }
    let reader = Reader::new(table, position_delete_fields().to_vec(), Form::new(Strings::Views))?.for_delete_files();
    let mut batches = Arc::new(reader).read(Split::whole(delete), None);
    while let Some(batch) = batches.try_next().await? {
        let (paths, positions) = (batch.column(0).as_string_view(), batch.column(1).as_primitive::<Int64Type>());
        let mut start = 0;
        while start < batch.num_rows() {
            let path = paths.value(start);
            let end = (start..batch.num_rows()).find(|&row| paths.value(row) != path).unwrap_or(batch.num_rows());
            if wanted(path) {
                let rows = positions.values()[start..end].iter().filter_map(|&position| u32::try_from(position).ok());
                deleted.entry(path.into()).or_default().extend(rows);
            }
            start = end;
        }
    }
    Ok(deleted)
}

/// A blob is its length, the magic, a 64-bit Roaring bitmap, and a checksum of those last two.
async fn read_vector(table: &TableVersion, file: &DataFile) -> Result<RoaringBitmap> {
    let (Some(offset @ 0..), Some(size @ 12..)) = (file.content_offset, file.content_size) else {
        bail!(Corrupt, "the manifest does not say where it is");
    };
    let mut source = Source::open(table.storage(), &file.path, file.size).await?;
    let blob = source.read_first(|_| offset as u64..offset as u64 + size as u64).await?;
    let (content, checksum) = blob[4..].split_at(blob.len() - 8);
    let Some(bitmap) = content.strip_prefix(&VECTOR_MAGIC) else { bail!(Corrupt, "it is no deletion vector") };
    if blob[..4] != (content.len() as u32).to_be_bytes() || checksum != crc32fast::hash(content).to_be_bytes() {
        bail!(Corrupt, "its length or checksum is wrong");
    }
    let rows = RoaringTreemap::deserialize_from(bitmap).map_err(|cause| error!(Corrupt, "{cause}"))?;
    if rows.len() != file.record_count {
        bail!(Corrupt, "it has {} positions, and the manifest says {}", rows.len(), file.record_count);
    }
    Ok(rows.bitmaps().find(|(high_bits, _)| *high_bits == 0).map(|(_, rows)| rows.clone()).unwrap_or_default())
}
