//! One data file being written.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use icefold_base::Result;
use icefold_storage::Upload;
use icefold_table::footer::OpenFile;
use icefold_table::footer_checksum;
use icefold_table::manifest::DataFile;
use icefold_table::partition::Partition;
use parquet::file::writer::SerializedFileWriter;

use super::Writer;
use super::bounds::Measured;
use super::row_group::RowGroup;

pub(super) struct OutputFile {
    writer: Arc<Writer>,
    parquet: SerializedFileWriter<Blocks>,
    upload: Upload,
    file: DataFile,
    measured: Vec<Measured>,
    /// Comparable with [`Writer::capacity`].
    pub(super) bytes: f64,
}

impl OutputFile {
    pub(super) fn create(writer: &Arc<Writer>, partition: &Partition) -> Result<Self> {
        let format = &writer.format;
        let name = writer.name.numbered(writer.count.fetch_add(1, Ordering::Relaxed));
        let path: Arc<str> = format.locations.of(&format.spec, partition, &name).into();
        Ok(Self {
            writer: writer.clone(),
            parquet: SerializedFileWriter::new(
                Blocks::default(),
                format.schema.root_schema_ptr(),
                format.properties.clone(),
            )?,
            upload: writer.files.create(path.clone())?,
            file: DataFile { sort_order_id: Some(format.sort_order_id), ..DataFile::new(path, partition.clone()) },
            measured: vec![Measured::NOTHING; format.leaves.len()],
            bytes: 0.0,
        })
    }

    pub(super) async fn append(&mut self, row_group: RowGroup) -> Result<()> {
        self.bytes += row_group.bytes();
        self.file.record_count += row_group.rows as u64;
        self.writer.metrics.rows_written.add(row_group.rows as u64);
        self.writer.metrics.row_groups_written.add(1);
        self.splice(row_group)?;
        self.hand_over().await
    }

    fn splice(&mut self, row_group: RowGroup) -> Result<()> {
        let mut group = self.parquet.next_row_group()?;
        for (chunk, measured) in row_group.chunks.into_iter().zip(&mut self.measured) {
            measured.include(chunk.measured);
            group.append_column(&chunk.pages, chunk.close)?;
        }
        group.close()?;
        Ok(())
    }

    async fn hand_over(&mut self) -> Result<()> {
        for block in std::mem::take(&mut self.parquet.inner_mut().0) {
            self.file.size += block.len() as u64;
            self.upload.write(Bytes::from(block)).await?;
        }
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Result<DataFile> {
        footer_checksum::blank().into_iter().for_each(|entry| self.parquet.append_key_value_metadata(entry));
        let metadata = self.parquet.finish()?;
        let mut tail = std::mem::take(&mut self.parquet.inner_mut().0).concat();
        footer_checksum::fill_in(&mut tail);
        self.parquet.inner_mut().0.push(tail);
        self.hand_over().await?;
        self.upload.finish().await?;
        let starts = metadata.row_groups().iter().filter_map(|group| group.columns().first());
        self.file.split_offsets = starts.map(|chunk| OpenFile::bytes_of(chunk).start as i64).collect();
        let leaves = self.writer.format.leaves.iter().zip(&self.measured);
        self.file.columns =
            leaves.filter_map(|(leaf, measured)| measured.stats(leaf.id, leaf.kind.as_ref(), leaf.metrics)).collect();
        self.file.columns.sort_by_key(|column| column.id);
        self.writer.metrics.files_written.add(1);
        self.writer.metrics.bytes_written.add(self.file.size);
        Ok(self.file)
    }
}

/// Collects a row group in blocks, so that it is not copied again as it grows and is freed as it is uploaded.
#[derive(Default)]
struct Blocks(Vec<Vec<u8>>);

impl Write for Blocks {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        match self.0.last_mut() {
            Some(block) if block.capacity() - block.len() >= bytes.len() => block.extend_from_slice(bytes),
            last => {
                let capacity = last.map_or(0, |block| 2 * block.capacity()).clamp(32 << 10, 1 << 20);
                let mut block = Vec::with_capacity(capacity.max(bytes.len()));
                block.extend_from_slice(bytes);
                self.0.push(block);
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
