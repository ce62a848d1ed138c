//! The counter that all metrics are made of.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

/// A number that many tasks add to.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Adds `amount`.
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    /// Adds the nanoseconds since `start`.
    pub fn add_time_since(&self, start: Instant) {
        self.add(start.elapsed().as_nanos() as u64);
    }

    /// The total so far.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
