//! One column of one row group, ready to be stored.

use bytes::Bytes;
use parquet::column::writer::ColumnCloseResult;

use super::bounds::Measured;

pub(super) struct EncodedChunk {
    /// Each with its checksum.
    pub(super) pages: Bytes,
    pub(super) close: ColumnCloseResult,
    pub(super) measured: Measured,
}
