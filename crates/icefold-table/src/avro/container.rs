//! Avro files: a header, then compressed blocks of records.

use std::cell::RefCell;
use std::io::{Read, Write};

use bytes::Bytes;
use flate2::{Decompress, FlushDecompress, Status};
use icefold_base::{Error, Result, bail, error};

use super::{Decoder, Encoder, Schema};

const MAGIC: &[u8] = b"Obj\x01";
const BLOCK_BYTES: usize = 256 << 10;
const ZLIB_HEADER_BYTES: usize = 2;
/// Writers use blocks of well under a megabyte.
const MAX_BLOCK_BYTES: u64 = 1 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    Null,
    Deflate,
    Snappy,
    Zstandard,
}

impl Codec {
    const NAMES: [(Self, &str); 4] =
        [(Self::Null, "null"), (Self::Deflate, "deflate"), (Self::Snappy, "snappy"), (Self::Zstandard, "zstandard")];

    fn compress(self, block: &[u8]) -> std::io::Result<Vec<u8>> {
        match self {
            Self::Null => Ok(block.to_vec()),
            Self::Deflate => {
                // Deflate is the one codec that every engine has, and Avro's has no checksum. So zlib's stays behind
                // the stream, where readers are used to it: Python's writers leave most of it there too.
                let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(3));
                encoder.write_all(block)?;
                Ok(encoder.finish()?.split_off(ZLIB_HEADER_BYTES))
            }
            Self::Snappy => {
                let checksum = crc32fast::hash(block).to_be_bytes();
                Ok([&snap::raw::Encoder::new().compress_vec(block)?[..], &checksum].concat())
            }
            Self::Zstandard => {
                let mut compressor = zstd::bulk::Compressor::new(1)?;
                compressor.include_checksum(true)?;
                compressor.compress(block)
            }
        }
    }

    fn decompress(self, block: &[u8], out: &mut Vec<u8>) -> Option<()> {
        out.clear();
        match self {
            Self::Null => out.extend_from_slice(block),
            Self::Deflate => {
                let rest = inflate(block, out)?;
                (rest.is_empty() || adler2::adler32_slice(out).to_be_bytes().starts_with(rest)).then_some(())?;
            }
            Self::Snappy => {
                let (block, checksum) = block.split_last_chunk()?;
                *out = snap::raw::Decoder::new().decompress_vec(block).ok()?;
                (crc32fast::hash(out) == u32::from_be_bytes(*checksum)).then_some(())?;
            }
            Self::Zstandard => {
                zstd::Decoder::with_buffer(block).ok()?.take(MAX_BLOCK_BYTES).read_to_end(out).ok()?;
            }
        }
        Some(())
    }
}

/// Gives what follows the stream in `block`.
fn inflate<'a>(block: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
    thread_local! {
        /// PyIceberg writes a block for each record, and making one of these takes longer than such a block does.
        static INFLATER: RefCell<Decompress> = RefCell::new(Decompress::new(false));
    }
    INFLATER.with_borrow_mut(|inflater| {
        inflater.reset(false);
        while (out.len() as u64) < MAX_BLOCK_BYTES {
            out.reserve(out.len().max(block.len()).max(1024));
            let (read, written) = (inflater.total_in(), out.len());
            match inflater.decompress_vec(block.get(read as usize..)?, out, FlushDecompress::None).ok()? {
                Status::StreamEnd => return block.get(inflater.total_in() as usize..),
                _ if (read, written) == (inflater.total_in(), out.len()) => break,
                _ => {}
            }
        }
        None
    })
}

/// What comes before a file's blocks.
pub struct Header {
    pub schema: Schema,
    /// In bytes.
    pub length: usize,
    metadata: Vec<[Vec<u8>; 2]>,
    codec: Codec,
    marker: Vec<u8>,
}

impl Header {
    /// From the first `bytes` of a file.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut rest = Decoder::new(bytes.strip_prefix(MAGIC).ok_or_else(|| error!(Corrupt, "it is no Avro file"))?);
        let mut metadata = Vec::new();
        let entries = rest.blocks(|entry| {
            metadata.push([entry.bytes()?.to_vec(), entry.bytes()?.to_vec()]);
            Some(())
        });
        let marker = entries.and_then(|()| rest.fixed(16)).ok_or_else(damaged)?.to_vec();
        let length = bytes.len() - rest.remaining();
        let header = Self { schema: Schema::Null, length, metadata, codec: Codec::Null, marker };
        let codec = header.get("avro.codec").unwrap_or(b"null");
        let Some(&(codec, _)) = Codec::NAMES.iter().find(|(_, name)| name.as_bytes() == codec) else {
            bail!(Unsupported, "the Avro codec {} is not supported", String::from_utf8_lossy(codec));
        };
        Ok(Self { schema: Schema::parse(header.get("avro.schema").unwrap_or_default())?, codec, ..header })
    }

    /// One entry of its metadata.
    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.metadata.iter().find(|[own, _]| own == key.as_bytes()).map(|[_, value]| &value[..])
    }

    /// Puts the records of the next of `blocks` in `out`, and says how many they are.
    pub fn read_block(&self, blocks: &mut Decoder<'_>, out: &mut Vec<u8>) -> Option<u64> {
        let count = u64::try_from(blocks.long()?).ok()?;
        self.codec.decompress(blocks.bytes()?, out)?;
        (blocks.fixed(16)? == self.marker && count <= out.len() as u64).then_some(count)
    }
}

/// A file in memory, whose header has been read.
pub(crate) struct Container<'a> {
    header: Header,
    blocks: Decoder<'a>,
}

impl<'a> Container<'a> {
    pub(crate) fn open(bytes: &'a [u8]) -> Result<Self> {
        let header = Header::parse(bytes)?;
        Ok(Self { blocks: Decoder::new(&bytes[header.length..]), header })
    }

    /// Calls `record` for each record, which it must read whole.
    pub(crate) fn for_each(mut self, mut record: impl FnMut(&mut Decoder<'_>, &Schema) -> Option<()>) -> Result<()> {
        let mut block = Vec::new();
        while self.blocks.remaining() > 0 {
            let mut read_block = || {
                let count = self.header.read_block(&mut self.blocks, &mut block)?;
                let mut decoder = Decoder::new(&block);
                (0..count).try_for_each(|_| record(&mut decoder, &self.header.schema))?;
                (decoder.remaining() == 0).then_some(())
            };
            read_block().ok_or_else(damaged)?;
        }
        Ok(())
    }
}

/// The error for bytes that do not fit the schema.
pub fn damaged() -> Error {
    error!(Corrupt, "it is damaged or cut short: a block cannot be decoded, or fails its checksum")
}

/// Builds a file in memory.
pub(crate) struct ContainerWriter {
    file: Encoder,
    block: Encoder,
    records: i64,
    codec: Codec,
    marker: [u8; 16],
}

impl ContainerWriter {
    pub(crate) fn new(schema: &serde_json::Value, codec: Codec, metadata: &[(&str, String)]) -> Self {
        let codec_name = Codec::NAMES.iter().find(|entry| entry.0 == codec).map_or("null", |entry| entry.1);
        let own = [("avro.schema", schema.to_string()), ("avro.codec", codec_name.into())];
        let (mut file, marker) = (Encoder::default(), rand::random::<[u8; 16]>());
        file.fixed(MAGIC);
        file.array(own.iter().chain(metadata), |file, (key, value)| {
            file.bytes(key);
            file.bytes(value);
        });
        file.fixed(&marker);
        Self { file, block: Encoder::default(), records: 0, codec, marker }
    }

    pub(crate) fn append(&mut self, record: impl FnOnce(&mut Encoder)) -> Result<()> {
        record(&mut self.block);
        self.records += 1;
        if self.block.written.len() >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    /// The size so far, without the open block.
    pub(crate) fn size(&self) -> usize {
        self.file.written.len()
    }

    pub(crate) fn finish(mut self) -> Result<Bytes> {
        self.end_block()?;
        Ok(self.file.written.into())
    }

    fn end_block(&mut self) -> Result<()> {
        if self.records > 0 {
            let block = self.codec.compress(&self.block.written).map_err(|cause| error!(Internal, "{cause}"))?;
            self.file.long(std::mem::take(&mut self.records));
            self.file.bytes(block);
            self.file.fixed(&self.marker);
            self.block.written.clear();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<i64>> {
        let mut numbers = Vec::new();
        Container::open(bytes)?.for_each(|decoder, _| decoder.long().map(|number| numbers.push(number)))?;
        Ok(numbers)
    }

    #[test]
    fn every_codec_round_trips_and_a_cut_block_is_an_error() {
        let numbers = [0, -1, 64, i64::MIN, i64::MAX];
        for (codec, _) in Codec::NAMES {
            let mut writer = ContainerWriter::new(&"long".into(), codec, &[]);
            let header = writer.size();
            numbers.iter().for_each(|&number| writer.append(|encoder| encoder.long(number)).unwrap());
            let bytes = writer.finish().unwrap();
            assert_eq!(read(&bytes).unwrap(), numbers);
            assert!((0..bytes.len()).filter(|&end| end != header).all(|end| read(&bytes[..end]).is_err()));
        }
    }

    #[test]
    fn no_flipped_bit_in_a_compressed_block_gives_other_records() {
        let numbers = Vec::from_iter((0..60).map(|number| number * number * 7919));
        for codec in [Codec::Deflate, Codec::Snappy, Codec::Zstandard] {
            let mut writer = ContainerWriter::new(&"long".into(), codec, &[]);
            let header = writer.size();
            numbers.iter().for_each(|&number| writer.append(|encoder| encoder.long(number)).unwrap());
            let bytes = writer.finish().unwrap();
            for bit in 8 * header..8 * bytes.len() {
                let mut damaged = bytes.to_vec();
                damaged[bit / 8] ^= 1 << (bit % 8);
                assert!(read(&damaged).ok().is_none_or(|read| read == numbers), "{codec:?}, bit {bit}");
            }
        }
    }
}
