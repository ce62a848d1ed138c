//! A statement's rows, as Arrow streams.
//!
//! The first of them are read at once, so that a statement has taken effect, or failed, when the call returns. Most
//! results are then whole, and can be read many times. The rest of a large one streams, and so can be read once.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use arrow::ffi::FFI_ArrowSchema;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt};
use icefold_base::error;
use parking_lot::Mutex;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::{exception, of_datafusion};
use crate::retype;
use crate::waiting::Engine;

/// How much of a result is read at once.
const HELD_BYTES: usize = 64 << 20;
/// How much is fetched for each wait, after that.
const FETCHED_BYTES: usize = 4 << 20;

/// The next rows of a result, and the stream of the others unless there are none.
pub(crate) struct Start {
    schema: SchemaRef,
    held: VecDeque<RecordBatch>,
    rest: Option<SendableRecordBatchStream>,
}

impl Start {
    pub(crate) async fn read(batches: SendableRecordBatchStream) -> (Self, Option<DataFusionError>) {
        // PyArrow cannot filter or sort views of strings, and so neither can pandas.
        let schema = retype::schema(&batches.schema(), &|kind| match kind {
            DataType::Utf8View => Some(DataType::Utf8),
            DataType::BinaryView => Some(DataType::Binary),
            // Polars knows only offsets of whole hours. The instants stay the same.
            DataType::Timestamp(unit, Some(zone)) if zone.starts_with(['+', '-']) && !zone.ends_with("00") => {
                Some(DataType::Timestamp(*unit, Some("UTC".into())))
            }
            _ => None,
        });
        let to = schema.clone();
        let plain = batches.map(move |batch| Ok(retype::batch(&batch?, &to)?));
        Self::up_to(HELD_BYTES, Box::pin(RecordBatchStreamAdapter::new(schema, plain))).await
    }

    async fn up_to(most: usize, mut batches: SendableRecordBatchStream) -> (Self, Option<DataFusionError>) {
        let (mut start, mut bytes) = (Self { schema: batches.schema(), held: VecDeque::new(), rest: None }, 0);
        while bytes < most {
            match batches.try_next().await {
                Ok(Some(batch)) => {
                    // A batch may be a slice of a much larger one.
                    let sizes = batch.columns().iter().map(|own| own.to_data().get_slice_memory_size().unwrap_or(0));
                    bytes += sizes.sum::<usize>();
                    start.held.push_back(batch);
                }
                end => return (start, end.err()),
            }
        }
        (Self { rest: Some(batches), ..start }, None)
    }

    /// Adds about `bytes` more to those that are held.
    fn fetch(&mut self, py: Python<'_>, engine: &Engine, bytes: usize) -> PyResult<()> {
        let Some(rest) = self.rest.take() else { return Ok(()) };
        let (more, failure) = engine.wait(py, Self::up_to(bytes, rest))?;
        failure.map_or(Ok(()), |failure| Err(of_datafusion(failure)))?;
        self.held.extend(more.held);
        self.rest = more.rest;
        Ok(())
    }
}

struct Shared {
    engine: Arc<Engine>,
    schema: SchemaRef,
    /// `None` once a reader has taken the stream, or it has failed.
    start: Mutex<Option<Start>>,
}

impl Shared {
    /// A copy if the result is whole.
    fn take(&self) -> PyResult<Start> {
        let mut start = self.start.lock();
        let taken = match &*start {
            Some(Start { schema, held, rest: None }) => {
                Some(Start { schema: schema.clone(), held: held.clone(), rest: None })
            }
            _ => start.take(),
        };
        drop(start);
        let spent = "this result is too large to keep, and has been read already; call to_arrow() first, or run the query again";
        taken.ok_or_else(|| exception(error!(Invalid, "{spent}")))
    }
}

#[pyclass(frozen, module = "icefold._native")]
pub(crate) struct Rows(Arc<Shared>);

impl Rows {
    pub(crate) fn new(engine: Arc<Engine>, start: Start) -> Self {
        Self(Arc::new(Shared { engine, schema: start.schema.clone(), start: Mutex::new(Some(start)) }))
    }
}

#[pymethods]
impl Rows {
    fn names(&self) -> Vec<String> {
        self.0.schema.fields().iter().map(|field| field.name().clone()).collect()
    }

    fn schema_capsule<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(self.0.schema.as_ref()).map_err(of_datafusion)?;
        PyCapsule::new(py, schema, Some(c"arrow_schema".into()))
    }

    /// Some consumers ask for a stream only to learn its schema, so it takes no row before it is read.
    fn stream_capsule<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let reader = Reader { shared: self.0.clone(), own: None };
        PyCapsule::new(py, FFI_ArrowArrayStream::new(Box::new(reader)), Some(c"arrow_array_stream".into()))
    }

    /// Reads the rest into memory.
    fn load(&self, py: Python<'_>) -> PyResult<()> {
        let mut start = self.0.take()?;
        start.fetch(py, &self.0.engine, usize::MAX)?;
        *self.0.start.lock() = Some(start);
        Ok(())
    }

    /// Reads the rest, and keeps none of it.
    fn drain(&self, py: Python<'_>) -> PyResult<()> {
        let mut start = self.0.take()?;
        while start.rest.is_some() {
            start.held.clear();
            start.fetch(py, &self.0.engine, HELD_BYTES)?;
        }
        Ok(())
    }

    /// The first row, for a caller that must not need PyArrow.
    fn first_as_json(&self) -> PyResult<String> {
        let first = self.0.take()?.held.into_iter().find(|batch| batch.num_rows() > 0);
        let rows = first.map(|batch| icefold_ingest::text::show::json_rows(&batch)).transpose().map_err(exception)?;
        Ok(String::from_utf8_lossy(&rows.and_then(|mut rows| rows.next()).unwrap_or_default()).into())
    }

    /// The first rows as a table, and whether there are more.
    fn text(&self, most: usize) -> PyResult<(String, bool)> {
        let (mut left, mut shown, mut has_more) = (most, Vec::new(), true);
        if let Some(start) = &*self.0.start.lock() {
            for batch in start.held.iter().filter(|_| most > 0) {
                shown.push(batch.slice(0, batch.num_rows().min(left)));
                left = left.saturating_sub(batch.num_rows());
            }
            has_more = start.rest.is_some() || start.held.iter().map(RecordBatch::num_rows).sum::<usize>() > most;
        }
        Ok((icefold_cli::embedded::table_text(self.0.schema.clone(), &shown).map_err(exception)?, has_more))
    }
}

struct Reader {
    shared: Arc<Shared>,
    own: Option<Start>,
}

impl Reader {
    fn read(&mut self, py: Python<'_>) -> PyResult<Option<RecordBatch>> {
        // After a failure there is none, so that a consumer who asks again is not told that the rows have ended.
        let mut own = self.own.take().map_or_else(|| self.shared.take(), Ok)?;
        if own.held.is_empty() {
            own.fetch(py, &self.shared.engine, FETCHED_BYTES)?;
        }
        Ok(self.own.insert(own).held.pop_front())
    }
}

impl Iterator for Reader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        // Rows that are here need no GIL, which the consumer's own thread may hold while it waits for this one.
        if self.own.is_none() {
            let is_unspent = self.shared.start.lock().is_some();
            self.own = is_unspent.then(|| self.shared.take().ok()).flatten();
        }
        if let Some(own) = self.own.as_mut().filter(|own| !own.held.is_empty() || own.rest.is_none()) {
            return own.held.pop_front().map(Ok);
        }
        Python::attach(|py| {
            let read = self.read(py).map_err(|raised| {
                // Arrow's interface carries only a message, so Python must hear of Ctrl-C again.
                if raised.is_instance_of::<PyKeyboardInterrupt>(py) {
                    py.import("_thread").and_then(|thread| thread.call_method0("interrupt_main")).ok();
                    return ArrowError::ExternalError("cancelled".into());
                }
                ArrowError::ExternalError(raised.to_string().replace('\0', " ").into())
            });
            read.transpose()
        })
    }
}

impl RecordBatchReader for Reader {
    fn schema(&self) -> SchemaRef {
        self.shared.schema.clone()
    }
}
