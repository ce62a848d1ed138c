//! Encodes one row group of a flat column.
//!
//! `ArrowWriter` hashes every value for its dictionary and compares it for its statistics. Here the column comes
//! with an ordered dictionary already, so both follow from the codes.

use arrow::array::Array;
use iceberg::spec::PrimitiveType;
use icefold_base::{Result, bail};
use icefold_table::{Value, uuid_order};
use parquet::bloom_filter::Sbbf;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnIndexBuilder;
use parquet::file::properties::EnabledStatistics;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::bounds::{Bounds, Measured, lower_bound, telling_length, upper_bound};
use super::encoded_chunk::EncodedChunk;
use super::format::{BloomFilter, FileFormat, Leaf};
use super::pages::Pages;
use super::rle;
use crate::columnar::{Flat, Limits, Physical, Values, hardly_repeat, intern, keep_used};

/// The values of the rows that are not null.
struct Present {
    values: Values,
    /// Each row's place in `values`. Without these, there is one value for each row.
    codes: Option<Vec<u32>>,
    is_ordered: bool,
}

impl Present {
    fn new(column: &Flat, rows: &[u32], dictionary: Option<Limits>) -> Result<Self> {
        let (values, codes) = match column.codes_of(rows) {
            Some(mut codes) => (keep_used(&column.values, &mut codes)?, Some(codes)),
            None => (column.values.gather(rows.iter().map(|&row| row as usize))?, None),
        };
        // Values that did not repeat enough in the whole column may do so in a part of it. Numbers were tried
        // only for a small dictionary.
        let may_repeat = rows.len() < column.len() || !matches!(values, Values::Bytes(_));
        let limits = dictionary.filter(|_| !column.is_ordered && !rows.is_empty() && may_repeat);
        let interned =
            limits.map(|limits| intern(&[&values], column.physical, rows.len(), limits)).transpose()?.flatten();
        let Some((values, mut recodings)) = interned else {
            return Ok(Self { values, codes, is_ordered: column.is_ordered });
        };
        let recoding = recodings.swap_remove(0);
        let codes = match codes {
            Some(codes) => codes.into_iter().map(|code| recoding[code as usize]).collect(),
            None => recoding,
        };
        Ok(Self { values, codes: Some(codes), is_ordered: true })
    }

    /// Many long texts that do not repeat are left where they are, to be gathered a page at a time.
    fn of_long_texts(column: &Flat, rows: &[u32]) -> Option<Self> {
        const SAMPLE: usize = 2048;
        const LONG: usize = 32;
        let (Values::Bytes(texts), None) = (&column.values, &column.codes) else { return None };
        if rows.len() < 4 * SAMPLE || column.values.bytes() < LONG * texts.len() {
            return None;
        }
        // In stretches, since ordering brings equal values together.
        let sample = rows.chunks(rows.len() / 16).flat_map(|stretch| stretch.iter().take(SAMPLE / 16));
        let is_unique = hardly_repeat(sample.map(|&row| texts.value(row as usize)));
        is_unique.then(|| Self { values: column.values.clone(), codes: Some(rows.to_vec()), is_ordered: false })
    }

    fn bytes_in(&self, start: usize, end: usize) -> usize {
        match &self.codes {
            Some(codes) => self.values.bytes_of(codes[start..end].iter().map(|&code| code as usize)),
            None => self.values.slice(start, end - start).bytes(),
        }
    }

    fn values_in(&self, start: usize, end: usize) -> Result<Values> {
        match &self.codes {
            Some(codes) => self.values.gather(codes[start..end].iter().map(|&code| code as usize)),
            None => Ok(self.values.slice(start, end - start)),
        }
    }
}

/// A chunk whose pages may still have to be compressed.
pub(super) struct Draft {
    pub(super) pages: Pages,
    physical: Physical,
    /// Unless it gets no statistics.
    kind: Option<PrimitiveType>,
    measured: Measured,
    page_bounds: Vec<(Bounds, usize)>,
    bloom_filter: Option<Sbbf>,
}

impl Draft {
    pub(super) fn finish(self) -> Result<EncodedChunk> {
        let (bytes, mut close) = self.pages.finish(self.measured.values as usize)?;
        let measured = Measured { size: bytes.len() as i64, ..self.measured };
        if let Some(kind) = &self.kind {
            add_statistics(&mut close, kind, self.physical, &measured, self.page_bounds)?;
        }
        close.bloom_filter = self.bloom_filter;
        Ok(EncodedChunk { pages: bytes, close, measured })
    }
}

/// Encodes `rows` of `column`, in that order.
pub(super) fn encode(format: &FileFormat, leaf: &Leaf, column: &Flat, rows: &[u32]) -> Result<Draft> {
    let (properties, path, physical) = (&format.properties, leaf.descriptor.path(), column.physical);
    let nulls = column.nulls_of(rows);
    if nulls.is_some() && leaf.descriptor.max_def_level() == 0 {
        bail!(Invalid, "column {} is required, and cannot take a null", leaf.descriptor.name());
    }
    let valid_rows: Option<Vec<u32>> = nulls.as_ref().map(|nulls| nulls.valid_indices().map(|at| rows[at]).collect());
    let valid_rows = valid_rows.as_deref().unwrap_or(rows);
    let limits = format.dictionary_limits(leaf);
    let present = match Present::of_long_texts(column, valid_rows).filter(|_| leaf.bloom_filter.is_none()) {
        Some(present) => present,
        None => Present::new(column, valid_rows, limits)?,
    };

    let (entries, width) = (present.values.len(), rle::width_for(present.values.len()));
    let value_bytes = present.values.bytes() as f64 / entries.max(1) as f64;
    let coded_bytes = present.values.bytes() + valid_rows.len() * usize::from(width) / 8;
    let codes = present.codes.as_deref().filter(|_| present.is_ordered && entries > 0);
    let dictionary_codes = codes.filter(|_| {
        limits.is_some_and(|limits| present.values.bytes() <= limits.bytes)
            && (coded_bytes as f64) < 0.9 * value_bytes * valid_rows.len() as f64
    });
    // NaNs come last in a dictionary. Without them, the least and greatest codes give the bounds.
    let bounding_codes = codes.filter(|_| !present.values.value(entries - 1, physical).is_nan());

    let mut pages = Pages::new(
        format,
        leaf,
        if dictionary_codes.is_some() { 0 } else { (value_bytes * valid_rows.len() as f64) as usize },
    );
    let mut body = Vec::new();
    if dictionary_codes.is_some() {
        write_plain(&present.values, physical, &mut body);
        pages.write_dictionary(&mut body, entries)?;
    }
    let bytes_per_row = if dictionary_codes.is_some() { f64::from(width) / 8.0 } else { value_bytes };
    let page_bytes = properties.column_data_page_size_limit(path);
    let fitting_rows = (page_bytes as f64 / bytes_per_row.max(0.1)) as usize;
    let page_rows = fitting_rows.clamp(1, properties.data_page_row_count_limit());

    let (mut measured, mut page_bounds, mut first_row, mut start) = (Measured::NOTHING, Vec::new(), 0, 0);
    while first_row < rows.len() {
        let nulls_in = |count: usize| nulls.as_ref().map(|nulls| nulls.slice(first_row, count));
        let end_of = |count: usize| start + count - nulls_in(count).map_or(0, |nulls| nulls.null_count());
        let mut count = page_rows.min(rows.len() - first_row);
        // A reader holds a page whole, so a few huge values must not all land in one.
        while dictionary_codes.is_none() && count > 1 && present.bytes_in(start, end_of(count)) > 2 * page_bytes {
            count = count.div_ceil(2);
        }
        let (page_nulls, end) = (nulls_in(count), end_of(count));
        let null_count = start + count - end;

        let mut levels = Vec::new();
        match page_nulls {
            Some(nulls) => rle::encode(&Vec::from_iter(nulls.iter().map(u32::from)), 1, &mut levels),
            None if leaf.descriptor.max_def_level() > 0 => rle::run(1, count, 1, &mut levels),
            None => {}
        }
        pages.begin_body(&levels, &mut body);
        let needs_values = dictionary_codes.is_none() || bounding_codes.is_none();
        let values = needs_values.then(|| present.values_in(start, end)).transpose()?;
        match (dictionary_codes, &values) {
            (Some(codes), _) => {
                body.push(width);
                rle::encode(&codes[start..end], width, &mut body);
            }
            (None, values) => values.iter().for_each(|values| write_plain(values, physical, &mut body)),
        }
        pages.write_data(&levels, &mut body, count, null_count)?;

        let (bounds, nans) = match (bounding_codes, &values) {
            (Some(codes), _) if start < end => {
                // Signed, because every processor can compare those several at a time.
                let (low, high) = codes[start..end]
                    .iter()
                    .fold((i32::MAX, 0), |(low, high), &c| (low.min(c as i32), high.max(c as i32)));
                (Some((present.values.value(low as usize, physical), present.values.value(high as usize, physical))), 0)
            }
            (None, Some(values)) => values.bounds(physical),
            _ => (None, 0),
        };
        let bounds = bounds.map_or(Bounds::Empty, |(lower, upper)| Bounds::Between(lower, upper));
        page_bounds.push((bounds.clone(), null_count));
        measured.include(Measured {
            size: 0,
            values: count as i64,
            nulls: Some(null_count as i64),
            nans: Some(nans as i64),
            bounds,
        });
        (first_row, start) = (first_row + count, end);
    }

    let kind = leaf.kind.clone().filter(|_| properties.statistics_enabled(path) != EnabledStatistics::None);
    let bloom_filter = leaf.bloom_filter.map(|wanted| bloom_filter(format, wanted, &present.values));
    Ok(Draft { pages, physical, kind, measured, page_bounds, bloom_filter })
}

impl FileFormat {
    pub(super) fn dictionary_limits(&self, leaf: &Leaf) -> Option<Limits> {
        let is_enabled = self.properties.dictionary_enabled(leaf.descriptor.path());
        is_enabled.then(|| Limits { bytes: self.properties.dictionary_page_size_limit() })
    }
}

fn write_plain(values: &Values, physical: Physical, out: &mut Vec<u8>) {
    out.reserve(values.bytes());
    match values {
        Values::Narrow(values) => out.extend(values.iter().flat_map(|value| value.to_le_bytes())),
        Values::Wide(values) => out.extend(values.iter().flat_map(|value| value.to_le_bytes())),
        Values::Bytes(values) => {
            for value in (0..values.len()).map(|index| values.value(index)) {
                if physical == Physical::Bytes {
                    out.extend_from_slice(&(value.len() as u32).to_le_bytes());
                }
                out.extend_from_slice(value);
            }
        }
    }
}

fn bloom_filter(format: &FileFormat, wanted: BloomFilter, values: &Values) -> Sbbf {
    let distinct = wanted.distinct_values.unwrap_or(values.len() as u64).max(1);
    let bytes = -(distinct as f64) / (1.0 - wanted.false_positives.powf(1.0 / 8.0)).ln();
    // The size is rounded up to a power of two, which must stay within the limit too.
    let mut filter = Sbbf::new_with_num_of_bytes((bytes as usize).min(1 << format.bloom_filter_max_bytes.ilog2()));
    match values {
        Values::Narrow(values) => values.iter().for_each(|value| filter.insert(&value.to_le_bytes()[..])),
        Values::Wide(values) => values.iter().for_each(|value| filter.insert(&value.to_le_bytes()[..])),
        Values::Bytes(values) => values.iter().flatten().for_each(|value| filter.insert(value)),
    }
    filter
}

/// Adds the chunk's statistics and its column index.
fn add_statistics(
    close: &mut ColumnCloseResult,
    kind: &PrimitiveType,
    physical: Physical,
    measured: &Measured,
    pages: Vec<(Bounds, usize)>,
) -> Result<()> {
    let plain = |value: &Value, zero: f64| match (physical, value) {
        (Physical::Decimal(width), Value::Int(number)) => number.to_be_bytes()[16 - width..].to_vec(),
        // The format wants a lower bound of zero to be negative, and an upper one positive.
        (_, Value::Float(number)) if *number == 0.0 => Value::Float(zero).to_bytes(kind),
        (Physical::Int32, _) => value.to_bytes(&PrimitiveType::Int),
        (Physical::Int64, _) => value.to_bytes(&PrimitiveType::Long),
        _ => value.to_bytes(kind),
    };
    let stored = |bounds: &Bounds| {
        let Bounds::Between(lower, upper) = bounds else { return None };
        let (lower, upper) = (plain(lower, -0.0), plain(upper, 0.0));
        let length = telling_length(&lower, &upper);
        let is_exact = lower.len().max(upper.len()) <= length || physical != Physical::Bytes;
        Some((lower_bound(&lower, kind, length).to_vec(), upper_bound(&upper, kind, length).unwrap_or(upper), is_exact))
    };
    // Readers that order NaN last would skip it by bounds that leave it out.
    let has_nans = measured.nans != Some(0);
    let (mut bounds, nulls) =
        (stored(&measured.bounds).filter(|_| !has_nans), measured.nulls.map(|nulls| nulls as u64));
    if *kind == PrimitiveType::Uuid {
        let safe = bounds.and_then(|(lower, upper, _)| uuid_order::in_both_orders(&lower, &upper));
        bounds = safe.map(|[lower, upper]| (lower, upper, false));
    }
    macro_rules! statistics {
        ($variant:ident, $read:expr) => {{
            let (lower, upper, is_exact) =
                bounds.map_or((None, None, false), |(l, u, exact)| ($read(l), $read(u), exact));
            Statistics::$variant(
                ValueStatistics::new(lower, upper, None, nulls, false)
                    .with_min_is_exact(is_exact)
                    .with_max_is_exact(is_exact),
            )
        }};
    }
    let statistics = match physical {
        Physical::Int32 => statistics!(Int32, |bytes: Vec<u8>| bytes.try_into().ok().map(i32::from_le_bytes)),
        Physical::Int64 => statistics!(Int64, |bytes: Vec<u8>| bytes.try_into().ok().map(i64::from_le_bytes)),
        Physical::Float => statistics!(Float, |bytes: Vec<u8>| bytes.try_into().ok().map(f32::from_le_bytes)),
        Physical::Double => statistics!(Double, |bytes: Vec<u8>| bytes.try_into().ok().map(f64::from_le_bytes)),
        Physical::Bytes => statistics!(ByteArray, |bytes: Vec<u8>| Some(bytes.into())),
        Physical::Fixed | Physical::Decimal(_) => statistics!(FixedLenByteArray, |bytes: Vec<u8>| Some(bytes.into())),
    };
    close.metadata = close.metadata.clone().into_builder().set_statistics(statistics).build()?;
    if !has_nans {
        let mut index = ColumnIndexBuilder::new(close.metadata.column_type());
        for (bounds, nulls) in pages {
            let (lower, upper, _) = stored(&bounds).unwrap_or_default();
            index.append(bounds == Bounds::Empty, lower, upper, nulls as i64);
        }
        close.column_index = Some(index.build()?);
    }
    Ok(())
}
