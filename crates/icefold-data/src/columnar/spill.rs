//! Columns in a temporary file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use icefold_base::{Error, Result, error};
use parking_lot::Mutex;

use super::wire::damaged;
use super::{Column, Physical, SharedDictionary};

/// A file without a name, which the system removes when it is closed, however the process ends.
#[derive(Debug)]
pub(super) struct SpillFile {
    file: Mutex<File>,
    folder: PathBuf,
}

/// Where the pieces of one column are, and the parts of them that are not worth writing.
#[derive(Debug, Clone)]
pub(super) struct SpilledColumn {
    pub(super) bytes: Range<u64>,
    is_compressed: bool,
    physical: Option<Physical>,
    shared: Option<Arc<SharedDictionary>>,
}

impl SpillFile {
    pub(super) fn create(folder: Option<&Path>) -> Result<Self> {
        let folder =
            folder.ok_or_else(|| error!(Resources, "the rows do not fit in memory, and spilling is switched off"))?;
        let file = tempfile::tempfile_in(folder).map_err(|cause| failed(folder, &cause))?;
        Ok(Self { file: Mutex::new(file), folder: folder.into() })
    }

    pub(super) fn write(&self, pieces: &[Column], shared: Option<Arc<SharedDictionary>>) -> Result<SpilledColumn> {
        let mut out = Vec::with_capacity(pieces.iter().map(Column::bytes).sum());
        pieces.iter().try_for_each(|piece| piece.write(&mut out))?;
        let physical = match pieces.first() {
            Some(Column::Flat(flat)) => Some(flat.physical),
            _ => None,
        };
        let is_compressed = compresses_well(pieces, &out);
        let stored = if is_compressed { lz4_flex::compress_prepend_size(&out) } else { out };
        let mut file = self.file.lock();
        let written = file.seek(SeekFrom::End(0)).and_then(|start| file.write_all(&stored).map(|()| start));
        let start = written.map_err(|cause| failed(&self.folder, &cause))?;
        Ok(SpilledColumn { bytes: start..start + stored.len() as u64, is_compressed, physical, shared })
    }

    pub(super) fn read(&self, column: &SpilledColumn) -> Result<Vec<Column>> {
        let length = column.bytes.end - column.bytes.start;
        let mut bytes = Vec::with_capacity(length as usize);
        let mut file = self.file.lock();
        let read = file
            .seek(SeekFrom::Start(column.bytes.start))
            .and_then(|_| Read::take(&mut *file, length).read_to_end(&mut bytes));
        drop(file);
        read.map_err(|cause| failed(&self.folder, &cause))?;
        if column.is_compressed {
            bytes = lz4_flex::decompress_size_prepended(&bytes).map_err(|_| damaged())?;
        }

        let (mut rest, mut pieces) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            pieces.push(Column::read(&mut rest, column.physical, column.shared.as_deref())?);
        }
        Ok(pieces)
    }
}

/// Dictionary codes in random order shrink little, and take LZ4 the longest. Long values may repeat further apart
/// than a sample reaches, so only codes are judged by one.
fn compresses_well(pieces: &[Column], bytes: &[u8]) -> bool {
    const SAMPLE_BYTES: usize = 4096;
    let are_codes = pieces.iter().all(|piece| matches!(piece, Column::Flat(flat) if flat.is_shared));
    let sample = bytes.get(bytes.len() / 2..).and_then(|rest| rest.get(..SAMPLE_BYTES)).filter(|_| are_codes);
    sample.is_none_or(|sample| lz4_flex::compress(sample).len() < SAMPLE_BYTES * 3 / 4)
}

fn failed(folder: &Path, cause: &dyn std::fmt::Display) -> Error {
    error!(Resources, "cannot spill to {}: {cause}; use a temporary folder with room, or more memory", folder.display())
}
