//! A checksum for the footers that Icefold writes. Parquet has none, and one wrong bit there can empty a column.
//!
//! It is an entry of the footer's own key-value metadata: the CRC-32 of the footer with zeros in the value's place.

use std::ops::Range;

use parquet::file::metadata::{FileMetaData, KeyValue};

const KEY: &str = "icefold.footer-crc32";
const BLANK: &str = "00000000";
/// The footer's length and the magic number.
const END_BYTES: usize = 8;

/// What every file's `created_by` is.
pub fn writer_name() -> String {
    format!("icefold version {}", env!("CARGO_PKG_VERSION"))
}

/// The entry to write, which [`fill_in`] completes.
pub fn blank() -> Vec<KeyValue> {
    vec![KeyValue::new(KEY.into(), BLANK.to_owned())]
}

/// The length of the footer that `tail` ends with, and of what follows that.
pub(crate) fn length(tail: &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(*tail.last_chunk::<END_BYTES>()?.first_chunk()?) as usize + END_BYTES)
}

/// Where the value is in `tail`, and what it should be.
fn expected(tail: &[u8]) -> Option<(Range<usize>, String)> {
    let start = tail.len().checked_sub(length(tail)?)?;
    // Thrift has a byte for the value's field, and one for its length.
    let value = start + tail[start..].windows(KEY.len()).rposition(|own| own == KEY.as_bytes())? + KEY.len() + 2;
    let mut crc = crc32fast::Hasher::new();
    [tail.get(start..value)?, BLANK.as_bytes(), tail.get(value + BLANK.len()..)?]
        .iter()
        .for_each(|part| crc.update(part));
    Some((value..value + BLANK.len(), format!("{:08x}", crc.finalize())))
}

/// `tail` is the end of a new file, with its whole footer.
pub fn fill_in(tail: &mut [u8]) {
    if let Some((place, value)) = expected(tail) {
        tail[place].copy_from_slice(value.as_bytes());
    }
}

/// Whether the footer has a checksum. Programs that rewrite a file copy its entries, and give their own name.
pub(crate) fn is_in(footer: &FileMetaData) -> bool {
    footer.created_by().is_some_and(|writer| writer.starts_with("icefold "))
        && footer.key_value_metadata().is_some_and(|entries| entries.iter().any(|entry| entry.key == KEY))
}

/// `tail` is the end of a file that has one, with its whole footer.
pub(crate) fn matches(tail: &[u8]) -> bool {
    expected(tail).is_some_and(|(place, value)| tail[place] == *value.as_bytes())
}
