//! What was read, skipped and written, and how long it took.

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

/// What happened inside the files that a scan opened.
#[derive(Debug, Default)]
#[allow(missing_docs, reason = "each name says what it counts")]
pub struct ReadMetrics {
    pub row_groups_read: Counter,
    pub row_groups_skipped_by_bounds: Counter,
    pub row_groups_skipped_by_dictionary: Counter,
    pub row_groups_skipped_by_bloom_filter: Counter,
    pub rows_decoded: Counter,
    pub rows_skipped: Counter,
    pub rows_skipped_by_page_index: Counter,
    pub rows_deleted: Counter,
    /// Of the wanted columns, compressed.
    pub bytes_read: Counter,
    pub bytes_skipped: Counter,
}

/// What a writer did. Times are in nanoseconds.
#[derive(Debug, Default)]
#[allow(missing_docs, reason = "each name says what it counts")]
pub struct WriteMetrics {
    pub files_written: Counter,
    pub row_groups_written: Counter,
    pub row_groups_copied: Counter,
    pub rows_written: Counter,
    pub bytes_written: Counter,
    /// Rows encoded only to learn their size.
    pub rows_measured: Counter,
    pub bytes_spilled: Counter,
    pub spill_time: Counter,
    pub load_time: Counter,
    pub encode_time: Counter,
}

/// What was read from object stores, and from the cache before them.
#[derive(Debug, Default)]
#[allow(missing_docs, reason = "each name says what it counts")]
pub struct Traffic {
    pub cache_hits: Counter,
    pub cache_misses: Counter,
    pub bytes_from_cache: Counter,
    pub bytes_fetched: Counter,
}
