//! The headers of Parquet pages, which the parquet crate keeps to itself.
//!
//! See `PageHeader` in <https://github.com/apache/parquet-format/blob/master/src/main/thrift/parquet.thrift>.

use std::io::Read;

use icefold_base::{Result, bail, error};
use parquet::basic::Encoding;
use parquet::file::metadata::ColumnChunkMetaData;
use thrift::protocol::{TCompactInputProtocol, TCompactOutputProtocol, TInputProtocol, TOutputProtocol, TType};

/// In Thrift's compact form: the next field by number, and a 32-bit integer.
const NEXT_INTEGER: u8 = 0x15;
/// What a field's first byte adds for each number that it is past the field before.
const ONE_FIELD_ON: u8 = 0x10;

#[derive(Debug, Default)]
pub(crate) struct PageHeader {
    /// Of the header itself.
    pub(crate) bytes: usize,
    /// Of the page that follows it, as stored.
    pub(crate) body_bytes: usize,
    /// The same, decompressed.
    plain_bytes: usize,
    /// The CRC-32 of the stored ones.
    pub(crate) checksum: Option<u32>,
    /// `None` unless it is a data page.
    pub(crate) data: Option<DataPage>,
}

#[derive(Debug, Default)]
pub(crate) struct DataPage {
    values: i32,
    /// Only version 2 pages count them.
    rows: Option<i32>,
    encoding: i32,
}

impl PageHeader {
    pub(crate) fn read(input: impl Read) -> Result<Self> {
        let mut input = input.take(u64::MAX);
        let header = Self::decode(&mut TCompactInputProtocol::new(&mut input));
        let header = header.map_err(|_| error!(Corrupt, "a page's header is damaged"))?;
        Ok(Self { bytes: (u64::MAX - input.limit()) as usize, ..header })
    }

    fn decode(input: &mut dyn TInputProtocol) -> thrift::Result<Self> {
        let (mut header, mut kind) = (Self::default(), 0);
        let (mut of_v1, mut of_v2) = (DataPage::default(), DataPage::default());
        each_integer(input, &mut Vec::new(), &mut |path, number| match path {
            [1] => kind = number,
            [2] => header.plain_bytes = number as u32 as usize,
            [3] => header.body_bytes = number as u32 as usize,
            [4] => header.checksum = Some(number as u32),
            [5, 1] => of_v1.values = number,
            [5, 2] => of_v1.encoding = number,
            [8, 1] => of_v2.values = number,
            [8, 3] => of_v2.rows = Some(number),
            [8, 4] => of_v2.encoding = number,
            _ => {}
        })?;
        header.data = match kind {
            0 => Some(of_v1),
            3 => Some(of_v2),
            _ => None,
        };
        Ok(header)
    }

    /// Appends `header`, which has no checksum, to `out` with this one.
    pub(crate) fn write_with_checksum(header: &[u8], checksum: u32, out: &mut Vec<u8>) -> Result<()> {
        let unusual = || error!(Unsupported, "a page's header has its fields in an unusual order");
        // The type and the two sizes come first, and the checksum is the fourth field.
        let mut start = 0;
        for _ in 0..3 {
            let [NEXT_INTEGER, number @ ..] = &header[start..] else { return Err(unusual()) };
            start += 2 + number.iter().position(|byte| byte & 0x80 == 0).ok_or_else(unusual)?;
        }
        let [next @ 0x20..=0xFF, rest @ ..] = &header[start..] else { return Err(unusual()) };
        out.extend_from_slice(&header[..start]);
        out.push(NEXT_INTEGER);
        TCompactOutputProtocol::new(&mut *out)
            .write_i32(checksum as i32)
            .map_err(|cause| error!(Internal, "{cause}"))?;
        out.push(next - ONE_FIELD_ON);
        out.extend_from_slice(rest);
        Ok(())
    }
}

/// Gives `visit` each 32-bit integer of a struct and of those directly in it, with the field ids that lead there.
fn each_integer(
    input: &mut dyn TInputProtocol,
    path: &mut Vec<i16>,
    visit: &mut dyn FnMut(&[i16], i32),
) -> thrift::Result<()> {
    input.read_struct_begin()?;
    loop {
        let field = input.read_field_begin()?;
        let Some(id) = field.id else { return input.read_struct_end() };
        path.push(id);
        match field.field_type {
            TType::I32 => visit(path, input.read_i32()?),
            TType::Struct if path.len() == 1 => each_integer(input, path, visit)?,
            other => input.skip(other)?,
        }
        path.pop();
    }
}

/// Checks a chunk's page headers against its footer. A page's checksum leaves out its header, and a wrong count
/// there would move every later value to another row.
///
/// `open` reads on from a place that is counted from the chunk's start. Returns each page's number of values, which for
/// a dictionary is none, and its size once decompressed.
pub(crate) fn check_headers<R: Read>(
    chunk: &ColumnChunkMetaData,
    open: impl Fn(u64) -> Result<R>,
) -> Result<Vec<(usize, usize)>> {
    let (column, is_flat) = (chunk.column_path(), chunk.column_descr().max_rep_level() == 0);
    let (mut start, mut values, mut pages) = (0, 0, Vec::new());
    while start < chunk.compressed_size() as u64 && values < chunk.num_values() {
        let header = PageHeader::read(open(start)?)?;
        start += (header.bytes + header.body_bytes) as u64;
        pages.push((header.data.as_ref().map_or(0, |page| page.values.max(0) as usize), header.plain_bytes));
        let Some(page) = header.data else { continue };
        values += i64::from(page.values);
        let is_used = |encoding: Encoding| encoding as i32 == page.encoding;
        let is_listed = match chunk.page_encoding_stats_mask() {
            Some(of_data_pages) => of_data_pages.encodings().any(is_used),
            None => chunk.encodings().any(is_used),
        };
        // Some writers list their encodings carelessly, but none of those that write checksums.
        if (header.checksum.is_some() && !is_listed) || (is_flat && page.rows.is_some_and(|rows| rows != page.values)) {
            bail!(Corrupt, "a page header of column {column} is damaged");
        }
    }
    if values != chunk.num_values() {
        bail!(Corrupt, "the pages of column {column} have {values} values, and its footer says {}", chunk.num_values());
    }
    Ok(pages)
}
