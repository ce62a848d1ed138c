//! Which table goes next, and when one that failed is tried again.

use std::time::Duration;

/// A table that has waited for this many rounds goes before any that gains more.
const PATIENCE: u32 = 10;
const MAX_BACK_OFF: Duration = Duration::from_hours(6);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Waiting {
    pub(crate) gain_per_byte: f64,
    pub(crate) waited: Duration,
}

/// The place in `waiting` of the table to start on.
pub(crate) fn pick(waiting: &[Waiting], interval: Duration) -> Option<usize> {
    let overdue = |one: &Waiting| Some(one.waited).filter(|&waited| waited >= interval.saturating_mul(PATIENCE));
    let order =
        |a: &Waiting, b: &Waiting| overdue(a).cmp(&overdue(b)).then(a.gain_per_byte.total_cmp(&b.gain_per_byte));
    (0..waiting.len()).max_by(|&a, &b| order(&waiting[a], &waiting[b]))
}

pub(crate) fn back_off(interval: Duration, failures: u32) -> Duration {
    interval.saturating_mul(2u32.saturating_pow(failures)).min(MAX_BACK_OFF)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    #[test]
    fn the_best_gain_goes_first_and_yet_every_table_gets_its_turn() {
        // Two tables are always due again, and each run takes a round.
        let mut waiting = [9.0, 8.0, 0.1, 0.0].map(|gain_per_byte| Waiting { gain_per_byte, waited: Duration::ZERO });
        let mut turns = Vec::new();
        for _ in 0..13 {
            let next = pick(&waiting, MINUTE).unwrap();
            waiting.iter_mut().for_each(|one| one.waited += MINUTE);
            waiting[next].waited = Duration::ZERO;
            turns.push(next);
        }
        assert_eq!(turns, [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3]);
        assert_eq!(pick(&[], MINUTE), None);
    }

    #[test]
    fn waits_double_up_to_a_limit() {
        assert_eq!([1, 2, 3, 1000].map(|failures| back_off(MINUTE, failures)), [2, 4, 8, 360].map(Duration::from_mins));
    }
}
