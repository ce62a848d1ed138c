//! CSV and JSON Lines files. What is ambiguous is an error that names the file, the line and the way out.

pub mod csv;
pub mod json;
pub mod show;

use std::io::{BufRead, BufReader, Read};

use arrow::array::RecordBatch;
use encoding_rs::Encoding;
use futures::stream::{self, BoxStream, StreamExt};
use iceberg::spec::NestedFieldRef;
use icefold_base::resources::spawn;
use icefold_base::text::decoded;
use icefold_base::{Error, Result, bail, error, names};
use icefold_storage::{Downloads, Input, Storage};
use icefold_table::schema::shape::same_name;

/// The longest line of JSON, or row of CSV.
pub const MAX_LINE_BYTES: usize = 64 << 20;
pub(crate) const MAX_COLUMNS: usize = 10_000;
/// About how much text makes a batch.
pub(crate) const BATCH_BYTES: usize = 2 << 20;

/// The text of a file.
pub type Text = Box<dyn BufRead + Send>;

/// The bytes that these hexadecimal digits stand for.
fn from_hex(text: &str) -> Option<Vec<u8>> {
    let (pairs, []) = text.as_bytes().as_chunks::<2>() else { return None };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8)).collect()
}

/// The files at `path`, of which there is at least one.
async fn inputs_at(storage: &Storage, path: &str) -> Result<Vec<Input>> {
    let inputs = storage.inputs(path).await?;
    if inputs.is_empty() {
        bail!(Invalid, "{path} is empty or has no files, and so has no columns");
    }
    Ok(inputs)
}

/// The columns of the table that a file's rows are for, whose types the file's own columns take.
#[derive(Debug, Clone, Default)]
pub struct Wanted {
    /// In the table's order.
    pub fields: Vec<NestedFieldRef>,
    /// Whether a column with an unknown name may go by its place, as in an INSERT.
    pub by_place: bool,
}

/// For each of a file's columns, its field among the user's `types`, or else among those `wanted`.
fn declared_types<'a>(
    input: &Input,
    columns: &[&str],
    types: &'a [NestedFieldRef],
    Wanted { fields: wanted, by_place }: &'a Wanted,
) -> Result<Vec<Option<&'a NestedFieldRef>>> {
    if let Some(other) = types.iter().find(|field| !columns.iter().any(|name| same_name(name, &field.name))) {
        bail!(Invalid, "{} has no column {}{}", input.location, other.name, names::suggestion(&other.name, columns));
    }
    let place_of = |name: &str| wanted.iter().position(|field| same_name(&field.name, name));
    // An INSERT goes by position only if that agrees with the names that it knows.
    let is_in_order = columns.iter().enumerate().all(|(place, name)| place_of(name).is_none_or(|own| own == place));
    let field = |(place, name): (usize, &&str)| {
        let own = types.iter().find(|field| same_name(&field.name, name));
        own.or_else(|| wanted.get(if *by_place && is_in_order { place } else { place_of(name)? }))
    };
    Ok(columns.iter().enumerate().map(field).collect())
}

/// A file as UTF-8 without a byte order mark, whether it was compressed, or saved as UTF-16 or in `encoding`.
pub fn open(downloads: &Downloads, input: &Input, encoding: Option<&'static Encoding>) -> Result<Text> {
    let (mut raw, failed) = (BufReader::new(downloads.open(input)?), |cause| unreadable(input, &cause));
    let mut plain: Text = match raw.fill_buf().map_err(failed)? {
        [0x1F, 0x8B, ..] => Box::new(BufReader::new(flate2::bufread::MultiGzDecoder::new(raw))),
        [0x28, 0xB5, 0x2F, 0xFD, ..] => Box::new(BufReader::new(zstd::Decoder::with_buffer(raw).map_err(failed)?)),
        _ => Box::new(raw),
    };
    let location = &input.location;
    match plain.fill_buf().map_err(failed)? {
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => {
            bail!(Invalid, "{location} is a workbook or a zip archive; save it as CSV, or unpack it")
        }
        [b'P', b'A', b'R', b'1', ..=0x1F, ..] => bail!(Invalid, "{location} is a Parquet file; use read_parquet"),
        _ => Ok(Box::new(BufReader::with_capacity(256 << 10, decoded(plain, encoding)))),
    }
}

/// The error for a file that could not be read to its end.
pub fn unreadable(input: &Input, cause: &std::io::Error) -> Error {
    let own = cause.get_ref().and_then(|inner| inner.downcast_ref::<Error>());
    own.cloned().unwrap_or_else(|| error!(Corrupt, "cannot read {}: {cause}", input.location))
}

/// An error in a line of a file.
pub(crate) fn at_line(input: &Input, line: u64, cause: impl std::fmt::Display) -> Error {
    let location = input.location.strip_prefix("file://").unwrap_or(&input.location);
    error!(Invalid, "{location}, line {line}: {cause}")
}

/// A value as a message shows it.
pub(crate) fn shown(text: &str) -> String {
    let short: String = text.chars().take(60).map(|c| if c.is_control() { ' ' } else { c }).collect();
    format!("'{short}{}'", if text.chars().nth(60).is_some() { "..." } else { "" })
}

/// Adds the next line to `out`, with its end, and returns its length.
pub fn read_line(text: &mut Text, input: &Input, line: u64, out: &mut Vec<u8>) -> Result<usize> {
    let length =
        text.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', out).map_err(|cause| unreadable(input, &cause))?;
    if length > MAX_LINE_BYTES {
        return Err(at_line(input, line, "it is longer than 64 MB, which is the limit"));
    }
    Ok(length)
}

/// What `read` gives to its second argument, which returns false once no more is wanted. Nothing is read until then.
pub(crate) fn streamed<T: Send + 'static>(
    storage: &Storage,
    read: impl FnOnce(&Downloads, &mut dyn FnMut(T) -> bool) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    let storage = storage.clone();
    let start = async move {
        let (out, mut received) = tokio::sync::mpsc::channel(1);
        let work = move |downloads: &Downloads| read(downloads, &mut |item| out.blocking_send(item).is_ok());
        let work = spawn(async move { storage.read_inputs(work).await });
        let failure = stream::once(work).filter_map(|ended| std::future::ready(ended.err().map(Err)));
        stream::poll_fn(move |context| received.poll_recv(context)).map(Ok).chain(failure)
    };
    stream::once(start).flatten().boxed()
}

/// The rows of some files.
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A decimal number, perhaps with an exponent, as a whole number of `10^-scale`, unless that would change it.
pub(crate) fn exact_decimal(text: &str, precision: u32, scale: u32) -> Option<i128> {
    let (number, exponent) =
        text.split_once(['e', 'E']).map_or(Some((text, 0)), |(a, b)| Some((a, b.parse::<i16>().ok()?)))?;
    let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.len() + fraction.len() == 0 {
        return None;
    }
    let fraction = fraction.trim_end_matches('0');
    let add = |sum: i128, digit: char| sum.checked_mul(10)?.checked_add(digit.to_digit(10)?.into());
    let digits = whole.chars().chain(fraction.chars()).try_fold(0, add)?;
    let signed = if number.starts_with('-') { -digits } else { digits };
    rescale(signed, fraction.len() as i64 - i64::from(exponent), precision, scale)
}

/// `digits / 10^from` as a whole number of `10^-scale`, unless that would change it.
pub(crate) fn rescale(digits: i128, from: i64, precision: u32, scale: u32) -> Option<i128> {
    let shift = i64::from(scale) - from;
    let rescaled = match 10i128.checked_pow(u32::try_from(shift.unsigned_abs()).ok()?) {
        _ if digits == 0 => 0,
        factor if shift >= 0 => digits.checked_mul(factor?)?,
        factor => Some(digits / factor?).filter(|whole| Some(whole * factor.unwrap_or(1)) == Some(digits))?,
    };
    (rescaled.unsigned_abs() < 10u128.checked_pow(precision)?).then_some(rescaled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_are_read_exactly_or_not_at_all() {
        for (text, wanted) in
            [("12.5", 1250), ("-.01", -1), ("1E2", 10_000), ("1230e-3", 123), ("0e999", 0), ("1.500", 150)]
        {
            assert_eq!(exact_decimal(text, 5, 2), Some(wanted), "{text}");
        }
        for text in ["1.005", "1000", "", ".", "1,5", "--1", "1e", "1e-99"] {
            assert_eq!(exact_decimal(text, 5, 2), None, "{text}");
        }
    }
}
