//! Between instants and what a zone's clocks show, by Java's rules for the hours that are skipped or come twice.

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Offset, TimeZone};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};

pub(crate) const MICROS: i64 = 1_000_000;
pub(crate) const DAY_SECONDS: i64 = 86_400;
pub(crate) const DAY_MICROS: i64 = DAY_SECONDS * MICROS;
/// The zone database's changes are listed up to this year. Its rules go on.
const LAST_LISTED_YEAR: i32 = 2099;

/// Whether the clocks of this zone can be set forward or back.
pub fn has_changing_offset(zone: &str) -> bool {
    !zone.starts_with(['+', '-']) && !["UTC", "Etc/UTC"].contains(&zone)
}

pub(crate) fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => MICROS,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

pub(crate) fn out_of_range() -> DataFusionError {
    exec_datafusion_err!("a date or time is out of range for its type")
}

pub(crate) fn date_of(days: i64) -> Result<NaiveDate> {
    i32::try_from(days).ok().and_then(NaiveDate::from_epoch_days).ok_or_else(out_of_range)
}

pub(crate) fn days_of(date: NaiveDate) -> i64 {
    date.to_epoch_days().into()
}

/// A zone, for times that count in one unit from 1970.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock {
    offsets: Offsets,
    pub(crate) per_second: i64,
}

#[derive(Debug, Clone, Copy)]
enum Offsets {
    Fixed(i64),
    Changing(Tz),
}

impl Clock {
    pub(crate) fn new(zone: Option<&str>, unit: TimeUnit) -> Result<Self> {
        let mut clock = Self { offsets: Offsets::Fixed(0), per_second: per_second(unit) };
        if let Some(name) = zone {
            clock.offsets = Offsets::Changing(name.parse()?);
            if !has_changing_offset(name) {
                clock.offsets = Offsets::Fixed(clock.offset_at_second(0));
            }
        }
        Ok(clock)
    }

    /// That of a timestamp type. One without a zone shows its own value.
    pub(crate) fn of(kind: &DataType) -> Result<Self> {
        match kind {
            DataType::Timestamp(unit, zone) => Self::new(zone.as_deref(), *unit),
            _ => Self::new(None, TimeUnit::Microsecond),
        }
    }

    pub(crate) fn in_unit_of(self, other: Self) -> Self {
        Self { per_second: other.per_second, ..self }
    }

    pub(crate) fn per_day(self) -> i64 {
        self.per_second * DAY_SECONDS
    }

    fn offset_at_second(self, second: i64) -> i64 {
        let zone = match self.offsets {
            Offsets::Fixed(offset) => return offset,
            Offsets::Changing(zone) => zone,
        };
        let time = DateTime::from_timestamp(second, 0).unwrap_or_default().naive_utc();
        // A year with the same calendar has its changes on the same days.
        let twin = |year| time.with_year(year).filter(|twin| twin.weekday() == time.weekday());
        let listed = (time.year() > LAST_LISTED_YEAR).then(|| (0..28).find_map(|back| twin(LAST_LISTED_YEAR - back)));
        zone.offset_from_utc_datetime(&listed.flatten().unwrap_or(time)).fix().local_minus_utc().into()
    }

    /// In seconds east of Greenwich.
    pub(crate) fn offset(self, instant: i64) -> i64 {
        match self.offsets {
            Offsets::Fixed(offset) => offset,
            Offsets::Changing(_) => self.offset_at_second(instant.div_euclid(self.per_second)),
        }
    }

    pub(crate) fn wall(self, instant: i64) -> Result<i64> {
        instant.checked_add(self.offset(instant) * self.per_second).ok_or_else(out_of_range)
    }

    /// A skipped time moves forward. One that comes twice is the first, unless the second has the `preferred` offset.
    pub(crate) fn instant(self, wall: i64, preferred: Option<i64>) -> Result<i64> {
        let second = wall.div_euclid(self.per_second);
        let [before, after] =
            [-DAY_SECONDS, DAY_SECONDS].map(|step| self.offset_at_second(second.saturating_add(step)));
        let fits = |offset: &i64| self.offset_at_second(second.saturating_sub(*offset)) == *offset;
        let offset = preferred.into_iter().chain([before, after]).find(fits).unwrap_or(before);
        wall.checked_sub(offset * self.per_second).ok_or_else(out_of_range)
    }

    /// What the clocks show, as a date and time.
    pub(crate) fn show(self, instant: i64) -> Result<NaiveDateTime> {
        let wall = self.wall(instant)?;
        let nanos = wall.rem_euclid(self.per_second) * (1_000_000_000 / self.per_second);
        let time = DateTime::from_timestamp(wall.div_euclid(self.per_second), nanos as u32);
        Ok(time.ok_or_else(out_of_range)?.naive_utc())
    }

    /// The instant at which the clocks show `time`.
    pub(crate) fn read(self, time: NaiveDateTime, preferred: Option<i64>) -> Result<i64> {
        let (time, per_second) = (time.and_utc(), i128::from(self.per_second));
        let part = i128::from(time.timestamp_subsec_nanos()) * per_second / 1_000_000_000;
        let wall = i64::try_from(i128::from(time.timestamp()) * per_second + part).map_err(|_| out_of_range())?;
        self.instant(wall, preferred)
    }
}
