//! Dates and times that Spark or Hive wrote in Java's old calendar, which is the Julian one before 15 October 1582.
//!
//! A footer says so, and Spark converts on reading. Iceberg's readers do not, and see 15 June 1500 as the 25th.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType};
use chrono::NaiveDate;
use icefold_base::{Result, error};
use icefold_table::footer::OpenFile;
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescPtr;

pub(super) const MICROS_PER_DAY: i64 = 86_400_000_000;
/// 15 October 1582, in days since 1970.
pub(super) const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// 1 January 1900. Before it, Java's old and new time zones have other offsets.
pub(super) const FIRST_AGREED_DAY: i64 = -25_567;
/// 1 January 1970 as astronomers number days, which INT96 does too.
const JULIAN_DAY_OF_1970: i64 = 2_440_588;

/// How a column's values are brought into the Gregorian calendar.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rebase {
    /// Dates, and instants that were written in UTC.
    ByDay,
    /// Instants that were written in another zone, or in one that the footer does not name. Old ones are refused.
    ByZone,
}

/// For each Parquet column, how it is converted, if it has to be.
pub(crate) fn rebases(metadata: &ParquetMetaData) -> Vec<Option<Rebase>> {
    let pairs = metadata.file_metadata().key_value_metadata().map_or(&[][..], Vec::as_slice);
    let get = |key: &str| pairs.iter().find(|pair| pair.key == key).map(|pair| pair.value.as_deref().unwrap_or(""));
    // Spark 2 wrote no marks, and at first not even its version.
    let spark = get("org.apache.spark.version").or(get("org.apache.spark.sql.parquet.row.metadata").map(|_| "2"));
    let is_before = |version: &str| spark.is_some_and(|own| own < version);
    let is_old = is_before("3.0") || get("org.apache.spark.legacyDateTime").is_some();
    let is_int96_old = is_before("3.1") || get("org.apache.spark.legacyINT96").is_some();
    let is_hives = get("writer.date.proleptic") == Some("false");
    let in_utc = get("org.apache.spark.timeZone")
        .is_some_and(|zone| ["UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z", "+00:00"].contains(&zone));
    let of_instants = if in_utc { Rebase::ByDay } else { Rebase::ByZone };
    let rebase = |column: &ColumnDescPtr| match column.converted_type() {
        _ if column.physical_type() == Physical::INT96 => (is_int96_old || is_hives).then_some(of_instants),
        _ if matches!(column.logical_type_ref(), Some(LogicalType::Timestamp { is_adjusted_to_u_t_c: false, .. })) => {
            None
        }
        ConvertedType::DATE => (is_old || is_hives).then_some(Rebase::ByDay),
        ConvertedType::TIMESTAMP_MILLIS | ConvertedType::TIMESTAMP_MICROS => is_old.then_some(of_instants),
        _ => None,
    };
    metadata.file_metadata().schema_descr().columns().iter().map(rebase).collect()
}

impl Rebase {
    /// Values from this day on are the same in both calendars.
    fn first_safe_day(self) -> i64 {
        if self == Self::ByDay { FIRST_GREGORIAN_DAY } else { FIRST_AGREED_DAY }
    }

    fn day(self, stored: i64) -> Result<i64> {
        match self {
            _ if stored >= self.first_safe_day() => Ok(stored),
            Self::ByDay => gregorian_day(stored).ok_or_else(|| error!(Unsupported, "a date is too far in the past")),
            Self::ByZone => Err(error!(
                Unsupported,
                "it has times before 1900 in Java's old calendar and the writer's time zone, which cannot be \
                 converted here; write it again with Spark's CORRECTED rebase modes"
            )),
        }
    }

    pub(super) fn apply(self, array: &ArrayRef) -> Result<ArrayRef> {
        Ok(match array.data_type() {
            DataType::Date32 => {
                let days = array.as_primitive::<Date32Type>();
                Arc::new(days.try_unary::<_, Date32Type, _>(|day| self.day(day.into()).map(|day| day as i32))?)
            }
            DataType::Timestamp(TimeUnit::Microsecond, zone) => {
                let moved = |time: i64| {
                    let day = time.div_euclid(MICROS_PER_DAY);
                    self.day(day).map(|own| time.saturating_add((own - day) * MICROS_PER_DAY))
                };
                let times = array.as_primitive::<TimestampMicrosecondType>();
                Arc::new(times.try_unary::<_, TimestampMicrosecondType, _>(moved)?.with_timezone_opt(zone.clone()))
            }
            _ => array.clone(),
        })
    }
}

/// The day that has the year, month and day of month which `stored` has in the Julian calendar.
fn gregorian_day(stored: i64) -> Option<i64> {
    // Years that begin on 1 March have their leap day last. Such a year 0 began this long before 1970.
    let days = stored + 719_470;
    let year = (4 * days + 3).div_euclid(1461);
    let day_of_year = days - (1461 * year).div_euclid(4);
    let first_of_march = NaiveDate::from_ymd_opt(year.try_into().ok()?, 3, 1)?;
    // A leap day that only the Julian calendar has becomes 1 March, as in Spark.
    Some(i64::from(first_of_march.to_epoch_days()) + day_of_year)
}

/// The Parquet columns of `file` that hold a value which Spark and Iceberg's readers would read differently.
pub async fn shifted_columns(file: &OpenFile) -> Result<Vec<usize>> {
    let mut shifted = Vec::new();
    for (leaf, rebase) in rebases(&file.metadata).into_iter().enumerate() {
        let Some(rebase) = rebase else { continue };
        for group in file.metadata.row_groups().iter().filter(|group| group.num_rows() > 0) {
            if earliest_day(file, group.column(leaf), group.num_rows() as usize).await? < rebase.first_safe_day() {
                shifted.push(leaf);
                break;
            }
        }
    }
    Ok(shifted)
}

/// From the chunk's bounds if it has any, which INT96 does not, and else from its values.
async fn earliest_day(file: &OpenFile, chunk: &ColumnChunkMetaData, rows: usize) -> Result<i64> {
    let is_in_millis = chunk.column_descr().converted_type() == ConvertedType::TIMESTAMP_MILLIS;
    let day_of = |time: &i64| time.div_euclid(if is_in_millis { MICROS_PER_DAY / 1000 } else { MICROS_PER_DAY });
    match chunk.statistics() {
        Some(Statistics::Int32(days)) if let Some(&day) = days.min_opt() => return Ok(day.into()),
        Some(Statistics::Int64(times)) if let Some(time) = times.min_opt() => return Ok(day_of(time)),
        _ => {}
    }
    let data = file.source.fetch(&[OpenFile::bytes_of(chunk)]).await?;
    let pages = SerializedPageReader::new(Arc::new(data), chunk, rows, None)?;
    match get_column_reader(chunk.column_descr_ptr(), Box::new(pages)) {
        ColumnReader::Int32ColumnReader(days) => least(days, |&day| day.into()),
        ColumnReader::Int64ColumnReader(times) => least(times, day_of),
        ColumnReader::Int96ColumnReader(times) => {
            least(times, |time| i64::from(time.data()[2] as i32) - JULIAN_DAY_OF_1970)
        }
        _ => Ok(i64::MAX),
    }
}

fn least<T: parquet::data_type::DataType>(mut column: ColumnReaderImpl<T>, day: impl Fn(&T::T) -> i64) -> Result<i64> {
    let mut least = i64::MAX;
    loop {
        let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
        if column.read_records(8192, Some(&mut definitions), Some(&mut repetitions), &mut values)?.0 == 0 {
            return Ok(least);
        }
        least = values.iter().map(&day).fold(least, i64::min);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_julian_date_keeps_its_year_month_and_day() {
        let day = |text: &str| i64::from(text.parse::<NaiveDate>().unwrap().to_epoch_days());
        // What a reader of the Gregorian calendar sees, and what was meant.
        let cases = [
            ("1582-10-15", "1582-10-15"),
            ("1582-10-14", "1582-10-04"),
            ("1500-06-25", "1500-06-15"),
            ("1500-03-10", "1500-03-01"),
            ("1000-01-06", "1000-01-01"),
            ("0250-07-01", "0250-07-01"),
            ("0000-12-30", "0001-01-01"),
        ];
        for (seen, meant) in cases {
            assert_eq!(Rebase::ByDay.day(day(seen)).unwrap(), day(meant), "{seen}");
        }
        assert!(Rebase::ByZone.day(day("1899-12-31")).is_err());
    }
}
