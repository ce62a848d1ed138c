//! The time of day at which automatic runs may start.

use std::fmt;
use std::str::FromStr;

use arrow::array::timezone::Tz;
use chrono::{DateTime, NaiveTime, Utc};

/// A daily span such as `22:00-06:00` or `22:00-06:00 Europe/Paris`. Without a zone it is in UTC.
#[derive(Debug, Clone)]
pub struct Window {
    from: NaiveTime,
    until: NaiveTime,
    zone: Tz,
    zone_name: String,
}

impl Window {
    pub(crate) fn contains(&self, time: DateTime<Utc>) -> bool {
        let time = time.with_timezone(&self.zone).time();
        let (has_begun, has_ended) = (self.from <= time, self.until <= time);
        if self.from < self.until { has_begun && !has_ended } else { has_begun || !has_ended }
    }
}

impl FromStr for Window {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (span, zone_name) = text.trim().split_once(' ').unwrap_or((text.trim(), "UTC"));
        let time = |text: &str| NaiveTime::parse_from_str(if text == "24:00" { "00:00" } else { text }, "%H:%M").ok();
        let times = span.split_once('-').and_then(|(from, until)| time(from).zip(time(until)));
        let ((from, until), zone) = times
            .zip(zone_name.trim().parse().ok())
            .ok_or("write a span such as 22:00-06:00, or '22:00-06:00 Europe/Paris'")?;
        Ok(Self { from, until, zone, zone_name: zone_name.trim().into() })
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{} {}", self.from.format("%H:%M"), self.until.format("%H:%M"), self.zone_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_may_span_midnight_and_follows_its_zone() {
        let open_hours = |text: &str, day: &str| {
            let window: Window = text.parse().unwrap();
            Vec::from_iter((0..24).filter(|hour| window.contains(format!("{day}T{hour:02}:00:00Z").parse().unwrap())))
        };
        assert_eq!(open_hours("09:00-11:00", "2026-01-01"), [9, 10]);
        assert_eq!(open_hours("23:00-02:00", "2026-01-01"), [0, 1, 23]);
        assert_eq!(open_hours("23:00-02:00 Europe/Paris", "2026-07-01"), [21, 22, 23]);
        assert_eq!(open_hours("00:00-24:00", "2026-01-01").len(), 24);
        assert!("9-11".parse::<Window>().is_err() && "09:00-11:00 Mars".parse::<Window>().is_err());
    }
}
