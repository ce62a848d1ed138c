//! Finds the queries in a file, whichever kind of log it is.

mod export;
mod json;
mod record;
mod script;

use std::io::{Cursor, Read};

use icefold_base::{Result, bail};
use icefold_ingest::text::{open, unreadable};
use icefold_storage::{Downloads, Input};
pub(crate) use json::SeenIds;
pub(crate) use record::{Content, Emit, Record};

/// How much of a file tells its kind.
const HEAD_BYTES: u64 = 64 << 10;

/// Gives each record of `input` to `emit`.
pub(crate) fn read(downloads: &Downloads, input: &Input, seen: &mut SeenIds, emit: Emit<'_>) -> Result<()> {
    let (mut text, mut head, location) = (open(downloads, input, None)?, Vec::new(), &input.location);
    (&mut text).take(HEAD_BYTES).read_to_end(&mut head).map_err(|cause| unreadable(input, &cause))?;
    if [&b"LZ4Block"[..], b"\x82SNAPPY", b"ZV\x01"].iter().any(|mark| head.starts_with(mark)) {
        bail!(
            Unsupported,
            "{location} is compressed with lz4, snappy or lzf; set spark.eventLog.compression.codec to zstd"
        );
    }
    if head.iter().take(256).any(|&byte| byte == 0) {
        bail!(
            Invalid,
            "{location} has zero bytes, so it is no text, or UTF-16 without a byte order mark; save it as UTF-8"
        );
    }
    let text = Box::new(Cursor::new(head.clone()).chain(text));
    let is_json = |line: &[u8]| match line.trim_ascii_start() {
        [b'{', rest @ ..] => matches!(rest.trim_ascii_start(), [b'"' | b'}', ..]),
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [b'"' | b'{' | b']', ..]),
        _ => false,
    };
    let name = input.name.to_lowercase();
    let has_extension = |known: &[&str]| name.split('.').skip(1).any(|own| known.contains(&own));
    if is_json(&head) || has_extension(&["json", "jsonl", "ndjson"]) {
        json::read(text, input, seen, emit)
    } else if let Some(header) = export::Header::find(&head).filter(|_| !has_extension(&["sql"])) {
        header.read(text, input, emit)
    } else if has_extension(&["csv", "tsv"]) {
        bail!(Invalid, "{location} has no column for the queries' text; call it query, query_text, sql or statement")
    } else {
        script::read(text, &head, input, emit)
    }
}
