//! Some rows, packed: in memory, or in a temporary file.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use icefold_base::Result;
use icefold_base::temp_space::TempFile;

use super::wire::damaged;
use super::{Chunk, Column, Physical, SharedDictionary, Weights, bits};

/// What it takes to keep track of a block.
const INDEX_BYTES: usize = 128;

/// What the blocks of one writer have in common.
#[derive(Debug)]
pub(crate) struct Shape {
    /// By column: the table's, and then the keys.
    pub(super) physical: Vec<Option<Physical>>,
    /// The same, or none for rows that are read back while others still arrive.
    pub(super) dictionaries: Vec<SharedDictionary>,
    pub(super) data_columns: usize,
    /// What the blocks take in memory.
    pub(super) resident: AtomicUsize,
    /// Whether any is on disk.
    pub(super) has_spilled: AtomicBool,
}

/// The table's columns and the keys lie apart, so that rows can be sampled and routed by reading little.
#[derive(Debug)]
pub(crate) struct Block {
    shape: Arc<Shape>,
    pub(super) rows: usize,
    /// Once unpacked.
    pub(super) bytes: usize,
    data: Part,
    /// With the rows' weights after them.
    keys: Part,
}

#[derive(Debug)]
pub(super) enum Part {
    Memory(Box<[u8]>),
    Disk { file: Arc<TempFile>, start: u64, length: usize, checksum: u32, is_compressed: bool },
}

impl Part {
    fn resident_bytes(&self) -> usize {
        if let Self::Memory(bytes) = self { bytes.len() } else { 0 }
    }

    /// What is in memory needs none.
    fn buffer(&self) -> Vec<u8> {
        if let Self::Disk { length, .. } = self { vec![0; *length] } else { Vec::new() }
    }

    fn fetch(&self, buffer: &mut [u8]) -> Result<()> {
        if let Self::Disk { file, start, .. } = self { file.read(*start, buffer) } else { Ok(()) }
    }

    fn open<'a>(&'a self, fetched: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        match self {
            Self::Memory(bytes) => Ok(Cow::Borrowed(bytes)),
            Self::Disk { checksum, .. } if crc32fast::hash(fetched) != *checksum => Err(damaged()),
            Self::Disk { is_compressed: false, .. } => Ok(Cow::Borrowed(fetched)),
            Self::Disk { .. } => lz4_flex::decompress_size_prepended(fetched).map(Cow::Owned).map_err(|_| damaged()),
        }
    }
}

/// What has come off the disk of one block.
#[derive(Default)]
pub(super) struct Fetched {
    data: Vec<u8>,
    keys: Vec<u8>,
}

impl Block {
    pub(super) fn new(shape: &Arc<Shape>, rows: usize, bytes: usize, [data, keys]: [Part; 2]) -> Self {
        let block = Self { shape: shape.clone(), rows, bytes, data, keys };
        shape.resident.fetch_add(block.resident_bytes(), Ordering::Relaxed);
        block
    }

    fn resident_bytes(&self) -> usize {
        INDEX_BYTES + self.data.resident_bytes() + self.keys.resident_bytes()
    }

    pub(super) fn is_on_disk(&self) -> bool {
        matches!(self.data, Part::Disk { .. })
    }

    /// Room for its keys, and perhaps its data.
    pub(super) fn buffers(&self, with_data: bool) -> Fetched {
        Fetched { data: if with_data { self.data.buffer() } else { Vec::new() }, keys: self.keys.buffer() }
    }

    /// Fills those, and waits for the disk.
    pub(super) fn fetch(&self, buffers: &mut Fetched) -> Result<()> {
        self.data.fetch(&mut buffers.data).and_then(|()| self.keys.fetch(&mut buffers.keys))
    }

    /// The keys and weights of all rows.
    pub(super) fn keys(&self, fetched: &Fetched) -> Result<(Chunk, Weights)> {
        let bytes = self.keys.open(&fetched.keys)?;
        let (mut rest, all) = (&bytes[..], self.shape.physical.len());
        let columns = self.columns(&mut rest, self.shape.data_columns..all, None)?;
        let weights = Weights { varying: bits::unpack(&mut rest).ok_or_else(damaged)?, columns: all };
        Ok((Chunk { columns, rows: self.rows }, weights))
    }

    /// The table's columns, of all rows or the `chosen` ones.
    pub(super) fn data(&self, fetched: &Fetched, chosen: Option<&[u32]>) -> Result<Vec<Column>> {
        self.columns(&mut &self.data.open(&fetched.data)?[..], 0..self.shape.data_columns, chosen)
    }

    fn columns(&self, rest: &mut &[u8], places: std::ops::Range<usize>, chosen: Option<&[u32]>) -> Result<Vec<Column>> {
        let Shape { physical, dictionaries, .. } = &*self.shape;
        places.map(|place| Column::read(rest, physical[place], dictionaries.get(place), chosen)).collect()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.shape.resident.fetch_sub(self.resident_bytes(), Ordering::Relaxed);
    }
}
