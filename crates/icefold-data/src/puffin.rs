//! Lays out a Puffin file. See <https://iceberg.apache.org/puffin-spec/>.

use icefold_table::footer_checksum;
use serde_json::{Value as Json, json};

const MAGIC: &[u8] = b"PFA1";

/// A file's blobs so far, none of them compressed.
pub(crate) struct Puffin {
    bytes: Vec<u8>,
    blobs: Vec<Json>,
}

impl Puffin {
    pub(crate) fn new() -> Self {
        Self { bytes: MAGIC.to_vec(), blobs: Vec::new() }
    }

    /// Where the next blob would begin.
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Adds a blob, which the footer describes by `metadata` and its place.
    pub(crate) fn add(&mut self, blob: &[u8], mut metadata: Json) {
        (metadata["offset"], metadata["length"]) = (self.size().into(), blob.len().into());
        self.bytes.extend(blob);
        self.blobs.push(metadata);
    }

    /// The whole file.
    pub(crate) fn finish(mut self) -> Vec<u8> {
        let created_by = footer_checksum::writer_name();
        let footer = json!({"blobs": self.blobs, "properties": {"created-by": created_by}}).to_string();
        self.bytes.extend([MAGIC, footer.as_bytes(), &(footer.len() as u32).to_le_bytes(), &[0; 4], MAGIC].concat());
        self.bytes
    }
}
