//! The footer of an ORC file. orc-rust's own reading of it drops field ids, and trusts every number in it.

use std::io::Read;

use bytes::Bytes;
use icefold_base::{Error, Result, bail, error};
use icefold_storage::Source;
use orc_rust::compression::Decompressor;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{CompressionKind, Footer, PostScript, Type};
use orc_rust::reader::metadata::{FileMetadata, read_metadata};
use prost::Message;

/// Most footers fit in this.
const TAIL_BYTES: u64 = 32 << 10;
const MAX_FOOTER_BYTES: u64 = 256 << 20;
/// A chunk's header has 23 bits for its length.
const MAX_CHUNK_BYTES: u64 = 1 << 23;
const MAX_DEPTH: usize = 64;

pub(super) struct Tail {
    pub(super) footer: Footer,
    pub(super) writer_version: u32,
    /// The compression and the types, in the form that orc-rust takes.
    pub(super) metadata: FileMetadata,
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Corrupt, "it is damaged: {cause}")
}

impl Tail {
    pub(super) async fn read(source: &mut Source) -> Result<Self> {
        let no_orc = || error!(Corrupt, "it is no ORC file, or is cut short");
        let end = source.read_first(|size| size.saturating_sub(TAIL_BYTES)..size).await?;
        let script_start =
            end.last().and_then(|&length| end.len().checked_sub(1 + usize::from(length))).ok_or_else(no_orc)?;
        let script = PostScript::decode(&end[script_start..end.len() - 1]).ok().filter(|own| own.magic() == "ORC");
        let script = script.ok_or_else(no_orc)?;
        if script.compression.is_some_and(|own| CompressionKind::try_from(own).is_err()) {
            bail!(Unsupported, "it has a compression, such as Brotli, that is not supported for ORC");
        }
        let footer_end = source.size() - (end.len() - script_start) as u64;
        let footer_start = footer_end.checked_sub(script.footer_length()).ok_or_else(no_orc)?;
        if script.compression_block_size() > MAX_CHUNK_BYTES {
            return Err(no_orc());
        }
        let stored = match script_start.checked_sub(script.footer_length() as usize) {
            Some(start) => end.slice(start..script_start),
            None => source.read(footer_start..footer_end).await?,
        };
        let empty = Type { kind: Some(Kind::Struct.into()), ..Type::default() };
        let footer: Footer = decode(stored, &metadata(&script, vec![empty])?)?;
        check(&footer, footer_start)?;
        Ok(Self { metadata: metadata(&script, footer.types.clone())?, writer_version: script.writer_version(), footer })
    }
}

/// A message that is compressed as the rest of `file` is.
pub(super) fn decode<T: Message + Default>(stored: Bytes, file: &FileMetadata) -> Result<T> {
    let (mut plain, stream) = (Vec::new(), Decompressor::new(stored, file.compression(), Vec::new()));
    stream.take(MAX_FOOTER_BYTES).read_to_end(&mut plain).map_err(damaged)?;
    T::decode(&plain[..]).map_err(damaged)
}

/// A message as a file has it. With compression, that is in chunks that say that they were not worth compressing.
pub(super) fn encode(message: &impl Message, is_compressed: bool) -> Vec<u8> {
    let plain = message.encode_to_vec();
    let chunk = |bytes: &[u8]| [&(2 * bytes.len() as u32 + 1).to_le_bytes()[..3], bytes].concat();
    if is_compressed { plain.chunks(1 << 20).flat_map(chunk).collect() } else { plain }
}

/// orc-rust makes this only from a file, so it is given one that has nothing else.
fn metadata(script: &PostScript, types: Vec<Type>) -> Result<FileMetadata> {
    let mut file = encode(&Footer { types, ..Footer::default() }, script.compression() != CompressionKind::None);
    let script = PostScript { footer_length: Some(file.len() as u64), metadata_length: Some(0), ..script.clone() };
    file.extend(script.encode_to_vec());
    file.push(script.encoded_len() as u8);
    read_metadata(&mut Bytes::from(file)).map_err(damaged)
}

fn check(footer: &Footer, footer_start: u64) -> Result<()> {
    if footer.encryption.as_ref().is_some_and(|own| !own.variants.is_empty()) {
        bail!(Unsupported, "it has encrypted columns, which is not supported");
    }
    let (mut end, mut rows) = (0, 0u64);
    for stripe in &footer.stripes {
        let lengths = [stripe.index_length(), stripe.data_length(), stripe.footer_length()];
        let own_end = lengths.into_iter().fold(stripe.offset(), u64::saturating_add);
        if stripe.offset() < end || own_end > footer_start {
            return Err(damaged("its stripes overlap, or lie past its end"));
        }
        (end, rows) = (own_end, rows.saturating_add(stripe.number_of_rows()));
    }
    if rows != footer.number_of_rows() || rows > u32::MAX.into() {
        return Err(damaged(format_args!(
            "it says that it has {} rows, and its stripes {rows}",
            footer.number_of_rows()
        )));
    }
    match end_of_type(&footer.types, 0, 0) {
        Some(end) if end == footer.types.len() => Ok(()),
        _ => Err(damaged("its types are no tree")),
    }
}

/// The number of the first column after `column` and all within it, which must follow it in order.
pub(super) fn end_of_type(types: &[Type], column: usize, depth: usize) -> Option<usize> {
    let own = types.get(column).filter(|_| depth <= MAX_DEPTH)?;
    let follow =
        |next: usize, &child: &u32| end_of_type(types, Some(next).filter(|_| next == child as usize)?, depth + 1);
    own.subtypes.iter().try_fold(column + 1, follow)
}
