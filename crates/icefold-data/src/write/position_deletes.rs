//! Writes position delete files, and on format v3 deletion vectors.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use iceberg::spec::FormatVersion;
use icefold_base::{Result, bail, error};
use icefold_storage::NewFiles;
use icefold_table::manifest::{ColumnStats, Content, DataFile, Entry};
use icefold_table::partition::Partition;
use icefold_table::properties::Properties;
use icefold_table::schema::{
    DELETED_FILE_PATH, DELETED_POSITION, Form, Strings, parquet_types, position_delete_fields,
};
use icefold_table::{TableVersion, footer_checksum};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use roaring::{RoaringBitmap, RoaringTreemap};
use serde_json::json;

use super::checksums;
use super::format::compression;
use super::location::Locations;
use crate::deletes::positions::VECTOR_MAGIC;
use crate::puffin::Puffin;

/// A data file, and some of its rows, of which there is at least one.
pub type FileRows = (Arc<Entry>, Arc<RoaringBitmap>);

/// Writes the positions of deleted rows, as the table's `write.delete.*` properties ask.
#[derive(Debug)]
pub struct DeleteWriter {
    table: TableVersion,
    locations: Locations,
    parquet: WriterProperties,
    /// A file is closed after the data file with which it reaches this size.
    target_bytes: u64,
    is_by_file: bool,
}

impl DeleteWriter {
    /// Refuses properties that cannot be honoured.
    pub fn new(table: &TableVersion, target_bytes: Option<u64>) -> Result<Self> {
        let properties = table.properties();
        let format = ["write.delete.format.default", "write.format.default"].map(|key| (key, properties.get(key)));
        if let Some((key, Some(format))) = format.into_iter().find(|own| own.1.is_some())
            && !format.eq_ignore_ascii_case("parquet")
            && table.version() < FormatVersion::V3
        {
            bail!(
                Unsupported,
                "table {} asks for {format} files in {key}, and only Parquet can be written; set that property to parquet",
                table.name()
            );
        }
        let mut codec = HashMap::new();
        for name in ["compression-codec", "compression-level"] {
            let key = format!("write.parquet.{name}");
            let value = properties.get(&format!("write.delete.parquet.{name}")).or(properties.get(&key));
            codec.extend(value.map(|value| (key, value.to_owned())));
        }
        let parquet = WriterProperties::builder()
            .set_created_by(footer_checksum::writer_name())
            .set_key_value_metadata(Some(footer_checksum::blank()))
            .set_compression(compression(Properties(&codec))?)
            .set_column_dictionary_enabled("pos".into(), false)
            .set_statistics_truncate_length(None);
        Ok(Self {
            table: table.clone(),
            locations: Locations::new(table)?,
            parquet: parquet.build(),
            target_bytes: target_bytes.map_or_else(|| properties.target_delete_file_size(), Ok)?,
            is_by_file: properties.choice("write.delete.granularity", &[("file", true), ("partition", false)])?,
        })
    }

    /// The files that delete `rows`. A deletion vector must hold all earlier position deletes of its file too.
    pub async fn write(&self, mut rows: Vec<FileRows>, files: &NewFiles) -> Result<Vec<DataFile>> {
        rows.sort_by(|(a, _), (b, _)| (&a.file.partition, &a.file.path).cmp(&(&b.file.partition, &b.file.path)));
        let mut written = Vec::new();
        for mut rest in rows.chunk_by(|(a, _), (b, _)| a.file.partition == b.file.partition) {
            while let Some((first, _)) = rest.first() {
                let (bytes, described, taken) = if self.table.version() >= FormatVersion::V3 {
                    self.puffin(self.describe(&first.file.partition, "puffin")?, rest)?
                } else {
                    self.parquet(self.describe(&first.file.partition, "parquet")?, rest)?
                };
                let size = bytes.len() as u64;
                if let Some(file) = described.first() {
                    files.put(&file.path, bytes.into()).await?;
                }
                written.extend(described.into_iter().map(|file| DataFile { size, ..file }));
                rest = &rest[taken..];
            }
        }
        Ok(written)
    }

    fn describe(&self, partition: &Partition, extension: &str) -> Result<DataFile> {
        let name = format!("{}-deletes.{extension}", uuid::Uuid::new_v4());
        let path = self.locations.of(self.table.spec(partition.spec_id)?, partition, &name);
        let (content, format) = (Content::PositionDeletes, extension.to_uppercase().into());
        Ok(DataFile { content, format, ..DataFile::new(path.into(), partition.clone()) })
    }

    /// One file's bytes and description, and how many of `rows` it took.
    fn parquet(&self, mut file: DataFile, rows: &[FileRows]) -> Result<(Vec<u8>, Vec<DataFile>, usize)> {
        let fields = position_delete_fields();
        let schema = Form::new(Strings::Offsets).schema(&fields)?;
        let (message, properties) = (parquet_types::message(&fields)?, Arc::new(self.parquet.clone()));
        let new_file = || SerializedFileWriter::new(Vec::new(), message.clone(), properties.clone());
        let scratch = new_file()?;
        let mut writers = ArrowRowGroupWriterFactory::new(&scratch, schema.clone()).create_column_writers(0)?;
        let mut taken = 0;
        for (data, positions) in rows {
            let mut positions = positions.iter().map(i64::from).peekable();
            while positions.peek().is_some() {
                let some = Int64Array::from_iter_values(positions.by_ref().take(8192));
                let paths = StringArray::from_iter_values(std::iter::repeat_n(&*data.file.path, some.len()));
                file.record_count += some.len() as u64;
                let columns = [Arc::new(paths) as ArrayRef, Arc::new(some)];
                for ((writer, field), values) in writers.iter_mut().zip(schema.fields()).zip(&columns) {
                    compute_leaves(field, values)?.iter().try_for_each(|leaf| writer.write(leaf))?;
                }
            }
            taken += 1;
            let bytes: usize = writers.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum();
            if self.is_by_file || bytes as u64 >= self.target_bytes {
                break;
            }
        }
        let (rows, count) = (&rows[..taken], Some(file.record_count as i64));
        let stats =
            |id, lower, upper| ColumnStats { id, values: count, nulls: Some(0), lower, upper, ..Default::default() };
        let position = |row: Option<u32>| row.map(|row| i64::from(row).to_le_bytes().into());
        let path = |data: Option<&FileRows>| data.map(|(data, _)| data.file.path.as_bytes().into());
        let (lowest, highest) =
            (rows.iter().filter_map(|r| r.1.min()).min(), rows.iter().filter_map(|r| r.1.max()).max());
        file.columns = vec![
            stats(DELETED_POSITION, position(lowest), position(highest)),
            stats(DELETED_FILE_PATH, path(rows.first()), path(rows.last())),
        ];
        file.referenced_data_file = (taken == 1).then(|| rows[0].0.file.path.clone());

        let mut output = new_file()?;
        let mut group = output.next_row_group()?;
        for (pages, close) in checksums::add_to_arrow_chunks(scratch, writers)? {
            group.append_column(&pages, close)?;
        }
        group.close()?;
        let mut bytes = output.into_inner()?;
        footer_checksum::fill_in(&mut bytes);
        Ok((bytes, vec![file], taken))
    }

    fn puffin(&self, file: DataFile, rows: &[FileRows]) -> Result<(Vec<u8>, Vec<DataFile>, usize)> {
        const ROW_POSITION: i32 = 2_147_483_645;
        let (mut puffin, mut vectors) = (Puffin::new(), Vec::new());
        for (data, positions) in rows {
            let (mut positions, mut content) = (RoaringBitmap::clone(positions), VECTOR_MAGIC.to_vec());
            positions.optimize();
            let count = positions.len();
            let serialized = RoaringTreemap::from_bitmaps([(0, positions)]).serialize_into(&mut content);
            serialized.map_err(|cause| error!(Internal, "{cause}"))?;
            let blob = [&(content.len() as u32).to_be_bytes()[..], &content, &crc32fast::hash(&content).to_be_bytes()]
                .concat();
            vectors.push(DataFile {
                record_count: count,
                referenced_data_file: Some(data.file.path.clone()),
                content_offset: Some(puffin.size() as i64),
                content_size: Some(blob.len() as i64),
                ..file.clone()
            });
            let metadata = json!({
                "type": "deletion-vector-v1", "fields": [ROW_POSITION], "snapshot-id": -1, "sequence-number": -1,
                "properties": {"referenced-data-file": &*data.file.path, "cardinality": count.to_string()},
            });
            puffin.add(&blob, metadata);
            if puffin.size() as u64 >= self.target_bytes {
                break;
            }
        }
        let taken = vectors.len();
        Ok((puffin.finish(), vectors, taken))
    }
}
