//! Refuses the dates and times of ORC and Avro files on whose meaning readers disagree.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Date32Type, TimestampMicrosecondType, TimestampMillisecondType};
use icefold_base::{Result, bail};

use super::calendar::{FIRST_AGREED_DAY, FIRST_GREGORIAN_DAY, MICROS_PER_DAY};

/// What a file leaves open about its dates and times.
#[derive(Debug, Clone, Copy)]
pub(super) struct Doubts {
    /// Whether they may be in Java's old calendar.
    pub(super) calendar: bool,
    /// Whether its times were converted by the rules of some time zone.
    pub(super) zone: bool,
}

/// 1 January 2100, from which on no summer time is known here.
const FIRST_DAY_WITHOUT_RULES: i64 = 47_482;

impl Doubts {
    /// Fails if any value in the column `name` is in doubt.
    pub(super) fn check(self, name: &str, values: &dyn Array) -> Result<()> {
        let check_times = |days: &mut dyn Iterator<Item = i64>| {
            for day in days {
                self.check_day(name, day)?;
                // Around the new year, every zone is as it was on the last day of 2099.
                let is_known = |date: chrono::NaiveDate| chrono::Datelike::month(&date) % 12 <= 1;
                let date = || chrono::NaiveDate::from_epoch_days(day.try_into().ok()?);
                if self.zone
                    && (day < FIRST_AGREED_DAY || (day >= FIRST_DAY_WITHOUT_RULES && !date().is_some_and(is_known)))
                {
                    bail!(
                        Unsupported,
                        "column {name} has times before 1900 or after 2099 in the writer's time zone, which cannot be \
                         converted here; write it again as Parquet with the engine that wrote it"
                    );
                }
            }
            Ok(())
        };
        match values.data_type() {
            _ if !self.calendar && !self.zone => Ok(()),
            DataType::Date32 => {
                let first = arrow::compute::min(values.as_primitive::<Date32Type>());
                first.map_or(Ok(()), |day| self.check_day(name, day.into()))
            }
            _ if let Some(times) = values.as_primitive_opt::<TimestampMicrosecondType>() => {
                check_times(&mut times.iter().flatten().map(|time| time.div_euclid(MICROS_PER_DAY)))
            }
            _ if let Some(times) = values.as_primitive_opt::<TimestampMillisecondType>() => {
                check_times(&mut times.iter().flatten().map(|time| time.div_euclid(MICROS_PER_DAY / 1000)))
            }
            DataType::Struct(_) => values.as_struct().columns().iter().try_for_each(|own| self.check(name, own)),
            DataType::List(_) => self.check(name, values.as_list::<i32>().values()),
            DataType::Map(..) => self.check(name, values.as_map().entries()),
            _ => Ok(()),
        }
    }

    fn check_day(self, name: &str, day: i64) -> Result<()> {
        if self.calendar && day < FIRST_GREGORIAN_DAY {
            bail!(
                Unsupported,
                "column {name} has dates or times before 15 October 1582, which may be in Java's old calendar and \
                 would then shift; write it again as Parquet with the engine that wrote it"
            );
        }
        Ok(())
    }
}
