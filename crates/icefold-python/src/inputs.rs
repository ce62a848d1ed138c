//! A Python object with Arrow's stream interface, as a table that can only be read.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, MutableArrayData, RecordBatch, RecordBatchOptions, RecordBatchReader, make_array};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use arrow::ffi_stream::ArrowArrayStreamReader;
use arrow_pyarrow::FromPyArrow;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::PartitionStream;
use icefold_base::error;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::errors::of_datafusion;
use crate::retype;

/// A data frame comes as one batch, and operators size their memory for batches like this.
const BATCH_ROWS: usize = 8192;

struct Input {
    name: String,
    schema: SchemaRef,
    rows: Source,
}

enum Source {
    Kept(Vec<RecordBatch>),
    /// Until it is read. Asked again, a stream would seem to have no rows.
    Once(Mutex<Option<ArrowArrayStreamReader>>),
}

/// Its instants are shown in the session's `zone`, as a table's are, so that they mean the same once they are stored.
pub(crate) fn table(
    name: &str,
    data: &Bound<'_, PyAny>,
    is_kept: bool,
    zone: &str,
) -> PyResult<Arc<dyn TableProvider>> {
    let reader = ArrowArrayStreamReader::from_pyarrow_bound(data)?;
    let schema = retype::schema(&reader.schema(), &|kind| match kind {
        DataType::Timestamp(unit, Some(_)) => Some(DataType::Timestamp(*unit, Some(zone.into()))),
        _ => None,
    });
    let rows = match is_kept {
        true => Source::Kept(data.py().detach(|| copies(reader)).map_err(of_datafusion)?),
        false => Source::Once(Mutex::new(Some(reader))),
    };
    let input = Arc::new(Input { name: name.into(), schema: schema.clone(), rows });
    Ok(Arc::new(StreamingTable::try_new(schema, vec![input]).map_err(of_datafusion)?))
}

/// Arrow shares NumPy's buffers, which their owner may change later.
fn copies(reader: ArrowArrayStreamReader) -> Result<Vec<RecordBatch>, ArrowError> {
    let copy = |values: &ArrayRef| {
        let data = values.to_data();
        let mut copy = MutableArrayData::new(vec![&data], false, data.len());
        copy.extend(0, 0, data.len());
        make_array(copy.freeze())
    };
    let each = reader.map(|batch| {
        let batch = batch?;
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(batch.schema(), batch.columns().iter().map(copy).collect(), &rows)
    });
    each.collect()
}

impl PartitionStream for Input {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches: Option<Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>> = match &self.rows {
            Source::Kept(batches) => Some(Box::new(batches.clone().into_iter().map(Ok))),
            Source::Once(reader) => reader.lock().take().map(|reader| Box::new(reader) as _),
        };
        let (mut stream, name) = (RecordBatchReceiverStream::builder(self.schema.clone(), 2), self.name.clone());
        let (sender, schema) = (stream.tx(), self.schema.clone());
        // A Python producer takes the GIL, and may wait for it.
        stream.spawn_blocking(move || {
            let external = |error: icefold::Error| DataFusionError::External(error.into());
            let spent = || {
                error!(Invalid, "the input {name} is a stream, and has been read already; pass a table or a data frame to a statement that reads it twice, or may after a conflict")
            };
            for batch in batches.ok_or_else(|| external(spent()))? {
                let batch = batch.and_then(|batch| retype::batch(&batch, &schema)).map_err(|cause| external(error!(Invalid, "the input {name} failed: {cause}")))?;
                for start in (0..batch.num_rows()).step_by(BATCH_ROWS) {
                    if sender.blocking_send(Ok(batch.slice(start, BATCH_ROWS.min(batch.num_rows() - start)))).is_err() {
                        return Ok(());
                    }
                }
            }
            Ok(())
        });
        stream.build()
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Input").field(&self.name).finish()
    }
}
