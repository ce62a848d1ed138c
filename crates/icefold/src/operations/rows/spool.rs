//! Keeps batches for later: in memory up to a limit, and then in a temporary file.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use icefold_base::error;
use icefold_base::resources::{Reservation, Resources};
use icefold_base::temp_space::{TempFile, TempSpace};

use crate::session::error::Result;

/// Where blocks are put. Their memory is counted for as long as this is kept.
pub(super) struct Spool {
    memory: Box<dyn Reservation>,
    held: usize,
    limit: usize,
    temp: TempSpace,
    file: Option<Arc<TempFile>>,
}

/// One batch, in Arrow's IPC form, which shares no buffer with another and so has a known size.
#[derive(Clone)]
pub(super) struct Block {
    place: Place,
    pub(super) bytes: usize,
    pub(super) rows: usize,
}

#[derive(Clone)]
enum Place {
    Memory(Buffer),
    /// From this byte on.
    Disk(Arc<TempFile>, u64),
}

impl Spool {
    pub(super) fn new(resources: &Resources, limit: usize) -> Self {
        let memory = resources.memory.reserve("icefold merge rows");
        Self { memory, held: 0, limit, temp: resources.temp.clone(), file: None }
    }

    pub(super) fn put(&mut self, batch: &RecordBatch) -> Result<Block> {
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(&compacted(batch)?)?;
        let encoded = writer.into_inner()?;
        let (bytes, rows) = (encoded.len(), batch.num_rows());
        if self.held + bytes <= self.limit && self.memory.try_resize(self.held + bytes) {
            self.held += bytes;
            return Ok(Block { place: Place::Memory(Buffer::from(&encoded[..])), bytes, rows });
        }
        let file = self.file.clone().map_or_else(|| self.temp.create().map(Arc::new), Ok)?;
        let start = self.file.insert(file.clone()).extend(bytes as u64).ok_or_else(|| self.temp.too_small())?;
        file.write(start, &encoded)?;
        Ok(Block { place: Place::Disk(file, start), bytes, rows })
    }
}

impl Block {
    pub(super) fn read(&self) -> Result<RecordBatch> {
        let mut encoded = match &self.place {
            Place::Memory(encoded) => encoded.clone(),
            Place::Disk(file, start) => {
                let mut encoded = vec![0; self.bytes];
                file.read(*start, &mut encoded)?;
                encoded.into()
            }
        };
        Ok(StreamDecoder::new().decode(&mut encoded)?.ok_or_else(|| error!(Internal, "spilled rows are cut short"))?)
    }
}

/// `batch` without the bytes that only other rows use. Views keep whole pages of the files that they came from.
pub(super) fn compacted(batch: &RecordBatch) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(batch.schema(), batch.columns().iter().map(own_bytes).collect::<Result<_>>()?)?)
}

fn own_bytes(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        kind if kind.is_nested() => {
            let data = array.to_data();
            let children = data.child_data().iter().map(|child| Ok(own_bytes(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}
