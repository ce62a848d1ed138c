//! Moves row groups from one file to another without decoding them.

use std::sync::Arc;

use iceberg::spec::PrimitiveType;
use icefold_base::Result;
use icefold_storage::{Ranges, Storage};
use icefold_table::footer::OpenFile;
use icefold_table::manifest::Entry;
use icefold_table::schema::{LAST_UPDATED_SEQUENCE_NUMBER, ROW_ID};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::Type;

use super::encoded_chunk::EncodedChunk;
use super::format::{FileFormat, Leaf};
use super::row_group::RowGroup;
use super::statistics::{measure, stored_statistics};
use super::{Writer, checksums};
use crate::page_header::{PageHeader, check_headers};
use crate::read::{bloom_filter, sound_column_index};

/// A file whose row groups are as good as new ones would be.
#[derive(Debug, Clone)]
pub struct Copyable {
    pub(super) entry: Arc<Entry>,
    storage: Storage,
}

impl Copyable {
    /// Looks at a file that has no deleted rows and stays in its partition.
    pub async fn check(writer: &Writer, storage: &Storage, entry: &Arc<Entry>) -> Result<Option<Self>> {
        let (format, target) = (&writer.format, writer.name.target);
        // Small row groups are what bin-packing is there to remove, and large ones would not add up to the target.
        let healthy = (format.row_group_bytes.min(target) / 8).max(1 << 20)
            ..=(target / 5 * 2).min(format.row_group_bytes / 4 * 5);
        if entry.file.size < *healthy.start() || !entry.file.is_parquet() {
            return Ok(None);
        }
        let opened =
            OpenFile::open(storage, &entry.file).await.and_then(|own| own.check_rows(&entry.file).map(|()| own));
        let metadata = opened.map_err(|error| error.context(format_args!("cannot read {}", entry.file.path)))?.metadata;
        let groups = metadata.row_groups();
        let size = |group: &RowGroupMetaData| group.compressed_size() as u64;
        let is_copyable = have_same_fields(metadata.file_metadata().schema(), format.schema.root_schema())
            && groups.iter().map(size).sum::<u64>() >= healthy.start() * groups.len().max(1) as u64
            && groups.iter().all(|group| {
                size(group) <= *healthy.end()
                    && (1..=format.row_group_rows).contains(&(group.num_rows() as usize))
                    && group
                        .columns()
                        .iter()
                        .zip(&format.leaves)
                        .all(|(chunk, leaf)| is_as_asked(format, chunk, leaf, entry))
            });
        Ok(is_copyable.then(|| Self { entry: entry.clone(), storage: storage.clone() }))
    }

    pub(super) async fn open(&self) -> Result<OpenFile> {
        let mut file = OpenFile::open_to_copy(&self.storage, &self.entry.file).await?;
        file.load_page_index().await?;
        Ok(file)
    }

    pub(super) async fn row_group(&self, format: &FileFormat, file: &OpenFile, index: usize) -> Result<RowGroup> {
        let group = file.metadata.row_group(index);
        let data = file.source.fetch(&Vec::from_iter(group.columns().iter().map(OpenFile::bytes_of))).await?;
        let mut chunks = Vec::new();
        for (place, (chunk, leaf)) in group.columns().iter().zip(&format.leaves).enumerate() {
            let range = OpenFile::bytes_of(chunk);
            let pages = data.get_bytes(range.start, (range.end - range.start) as usize)?;
            check_pages(&data, &pages, chunk, group.num_rows() as usize)?;
            let column_index = leaf.kind.as_ref().and_then(|kind| sound_column_index(file, index, place, kind));
            let mut close = ColumnCloseResult {
                bytes_written: chunk.compressed_size() as u64,
                rows_written: group.num_rows() as u64,
                metadata: described_for(leaf, chunk)?,
                bloom_filter: bloom_filter(file, chunk).await?,
                column_index: column_index.cloned(),
                offset_index: file.metadata.offset_index().and_then(|all| all.get(index)?.get(place)).cloned(),
            };
            let measured = measure(chunk, leaf.kind.as_ref(), Some(0));
            chunks.push(EncodedChunk { pages: checksums::add(&pages, &mut close)?, close, measured });
        }
        Ok(RowGroup { chunks, rows: group.num_rows() as usize })
    }
}

/// Whether two groups differ in nothing but their fields' names.
fn have_same_fields(stored: &Type, wanted: &Type) -> bool {
    let is_same = |(stored, wanted): (&Arc<Type>, &Arc<Type>)| {
        let described = |field: &Type| {
            let info = field.get_basic_info();
            (
                info.has_id().then(|| info.id()),
                info.repetition(),
                info.logical_type_ref().cloned(),
                info.converted_type(),
            )
        };
        described(stored) == described(wanted)
            && match (&**stored, &**wanted) {
                (
                    Type::PrimitiveType { physical_type: a, type_length: x, .. },
                    Type::PrimitiveType { physical_type: b, type_length: y, .. },
                ) => a == b && (x == y || *y < 0),
                _ => stored.is_group() && wanted.is_group() && have_same_fields(stored, wanted),
            }
    };
    stored.get_fields().len() == wanted.get_fields().len()
        && stored.get_fields().iter().zip(wanted.get_fields()).all(is_same)
}

/// Whether a chunk has what the table asks of new files, and all that the new file's metrics need.
fn is_as_asked(format: &FileFormat, chunk: &ColumnChunkMetaData, leaf: &Leaf, entry: &Entry) -> bool {
    let measured = measure(chunk, leaf.kind.as_ref(), Some(0));
    // A footer does not count NaNs.
    let is_float = matches!(leaf.kind, Some(PrimitiveType::Float | PrimitiveType::Double));
    let inherits_lineage = [ROW_ID, LAST_UPDATED_SEQUENCE_NUMBER].contains(&leaf.id) && measured.nulls != Some(0);
    let codec = format.properties.compression(leaf.descriptor.path());
    std::mem::discriminant(&chunk.compression()) == std::mem::discriminant(&codec)
        && chunk.file_path().is_none()
        && (leaf.bloom_filter.is_none() || chunk.bloom_filter_length().is_some())
        && (format.dictionary_limits(leaf).is_some() || chunk.dictionary_page_offset().is_none())
        && (leaf.kind.is_none() || (measured.nulls.is_some() && measured.bounds != super::bounds::Bounds::Unknown))
        && (!is_float || entry.file.column(leaf.id).is_some_and(|stats| stats.nans == Some(0)))
        && !inherits_lineage
}

/// Looks for damage that the pages' checksums cannot show, so that it is not passed on under new ones.
fn check_pages(data: &Ranges, pages: &[u8], chunk: &ColumnChunkMetaData, rows: usize) -> Result<()> {
    check_headers(chunk, |start| Ok(pages.get(start as usize..).unwrap_or_default()))?;
    // Without them there is only the codec to object.
    if PageHeader::read(pages)?.checksum.is_none() {
        SerializedPageReader::new(Arc::new(data.clone()), chunk, rows, None)?.try_for_each(|page| page.map(drop))?;
    }
    Ok(())
}

/// The chunk's description, as a column of our schema.
fn described_for(leaf: &Leaf, chunk: &ColumnChunkMetaData) -> Result<ColumnChunkMetaData> {
    let mut described = ColumnChunkMetaData::builder(leaf.descriptor.clone())
        .set_compression(chunk.compression())
        .set_encodings_mask(*chunk.encodings_mask())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_num_values(chunk.num_values())
        .set_data_page_offset(chunk.data_page_offset())
        .set_dictionary_page_offset(chunk.dictionary_page_offset())
        .set_unencoded_byte_array_data_bytes(chunk.unencoded_byte_array_data_bytes());
    if let Some(statistics) = chunk.statistics() {
        described = described.set_statistics(stored_statistics(statistics, chunk, 0).unwrap_or(statistics.clone()));
    }
    if let Some(pages) = chunk.page_encoding_stats() {
        described = described.set_page_encoding_stats(pages.clone());
    }
    Ok(described.build()?)
}
