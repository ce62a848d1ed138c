//! What a footer and a page index claim of one column, as far as that can be true.

use std::ops::Range;

use iceberg::spec::PrimitiveType;
use icefold_table::Value;
use icefold_table::footer::OpenFile;
use icefold_table::predicate::{Claims, Summary};
use icefold_table::value::signed_big_endian;
use parquet::basic::Type as Physical;
use parquet::data_type::AsBytes;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;

/// A Parquet column outside any list or map, whose bounds are those of a table's column.
pub(super) struct Bounded {
    pub(super) leaf: usize,
    pub(super) kind: PrimitiveType,
    pub(super) physical: Physical,
    /// What a stored integer is multiplied by to give the table's.
    pub(super) scale: i128,
}

impl Bounded {
    /// A value in its PLAIN encoding.
    fn value(&self, bytes: &[u8]) -> Option<Value> {
        match (self.physical, &self.kind) {
            (Physical::INT32 | Physical::INT64, _) => {
                Some(Value::Int(Value::from_bytes(bytes, &PrimitiveType::Long)?.as_int()? * self.scale))
            }
            (_, PrimitiveType::Decimal { .. }) => signed_big_endian(bytes).map(Value::Int),
            (_, kind) => Value::from_bytes(bytes, kind),
        }
    }

    fn claims(&self, group: &RowGroupMetaData) -> Claims {
        let (chunk, rows) = (group.column(self.leaf), group.num_rows());
        let is_required = chunk.column_descr().max_def_level() == 0;
        let mut claims = Claims { rows: rows as u64, is_required, values: Some(rows), ..Claims::default() };
        if let Some(stats) = chunk.statistics() {
            // The old fields compared bytes as signed.
            let is_bytes = matches!(self.physical, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY);
            let is_sound = !(is_bytes && stats.is_min_max_deprecated());
            let bound = |bytes: Option<&[u8]>| self.value(bytes.filter(|_| is_sound)?);
            (claims.lower, claims.upper) = (bound(stats.min_bytes_opt()), bound(stats.max_bytes_opt()));
            claims.nulls = stats.null_count_opt().map(|nulls| nulls as i64);
        }
        claims
    }

    pub(super) fn summary(&self, group: &RowGroupMetaData) -> Summary {
        self.claims(group).summary(&self.kind).unwrap_or_else(|| Summary::unknown(&self.kind))
    }

    /// Each page's rows and what they may hold. `None` if there is no index, or any part of it cannot be true.
    pub(super) fn pages(&self, file: &OpenFile, row_group: usize) -> Option<Vec<(Range<usize>, Summary)>> {
        let index = file.metadata.column_index()?.get(row_group)?.get(self.leaf)?;
        let pages = file.metadata.offset_index()?.get(row_group)?.get(self.leaf)?.page_locations();
        if matches!(index, ColumnIndexMetaData::NONE)
            || index.num_pages() != pages.len() as u64
            || index.null_counts().is_some_and(|counts| counts.len() != pages.len())
        {
            return None;
        }
        let chunk = self.claims(file.metadata.row_group(row_group));
        let nulls = index.null_counts().map(|counts| counts.iter().copied().fold(0, i64::saturating_add));
        if nulls.zip(chunk.nulls).is_some_and(|(of_pages, of_chunk)| of_pages != of_chunk) {
            return None;
        }
        let whole = chunk.clone().summary(&self.kind)?;
        let starts = pages.iter().map(|page| page.first_row_index as usize);
        let ranges = starts.clone().zip(starts.skip(1).chain([chunk.rows as usize])).map(|(start, end)| start..end);
        let summarize = |(page, rows): (usize, Range<usize>)| {
            let ([lower, upper], count) = (self.page_bounds(index, page), rows.len() as i64);
            let (is_null, nulls) = (index.is_null_page(page), index.null_count(page));
            if is_null && (chunk.is_required || nulls.is_some_and(|nulls| nulls != count)) {
                return None;
            }
            let claims = Claims { rows: count as u64, values: Some(count), nulls, lower, upper, ..chunk.clone() };
            let mut summary = claims.summary(&self.kind)?;
            // Some writers mark a page of nothing but NaNs as null, so those stay possible.
            summary.values &= !is_null;
            summary.may_share_a_value_with(&whole).then_some((rows, summary))
        };
        ranges.enumerate().map(summarize).collect()
    }

    fn page_bounds(&self, index: &ColumnIndexMetaData, page: usize) -> [Option<Value>; 2] {
        macro_rules! bounds {
            ($index:expr) => {
                [$index.min_value(page), $index.max_value(page)].map(|bound| self.value(bound?.as_bytes()))
            };
        }
        match index {
            ColumnIndexMetaData::BOOLEAN(index) => bounds!(index),
            ColumnIndexMetaData::INT32(index) => bounds!(index),
            ColumnIndexMetaData::INT64(index) => bounds!(index),
            ColumnIndexMetaData::FLOAT(index) => bounds!(index),
            ColumnIndexMetaData::DOUBLE(index) => bounds!(index),
            ColumnIndexMetaData::BYTE_ARRAY(index) | ColumnIndexMetaData::FIXED_LEN_BYTE_ARRAY(index) => bounds!(index),
            _ => [None, None],
        }
    }
}

/// The index of a column that is stored as we would store `kind`, if all of it can be true.
pub(crate) fn sound_column_index<'a>(
    file: &'a OpenFile,
    row_group: usize,
    leaf: usize,
    kind: &PrimitiveType,
) -> Option<&'a ColumnIndexMetaData> {
    let physical = file.metadata.row_group(row_group).column(leaf).column_type();
    Bounded { leaf, kind: kind.clone(), physical, scale: 1 }.pages(file, row_group)?;
    file.metadata.column_index()?.get(row_group)?.get(leaf)
}
