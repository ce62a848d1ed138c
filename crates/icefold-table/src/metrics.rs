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

impl ReadMetrics {
    /// Every counter, always in the same order.
    pub fn all(&self) -> [&Counter; 10] {
        [
            &self.row_groups_read,
            &self.row_groups_skipped_by_bounds,
            &self.row_groups_skipped_by_dictionary,
            &self.row_groups_skipped_by_bloom_filter,
            &self.rows_decoded,
            &self.rows_skipped,
            &self.rows_skipped_by_page_index,
            &self.rows_deleted,
            &self.bytes_read,
            &self.bytes_skipped,
        ]
    }
}

impl WriteMetrics {
    /// Every counter, always in the same order, under the name that EXPLAIN ANALYZE shows.
    pub fn all(&self) -> [(&'static str, &Counter); 10] {
        [
            ("files_written", &self.files_written),
            ("row_groups_written", &self.row_groups_written),
            ("row_groups_copied", &self.row_groups_copied),
            ("rows_written", &self.rows_written),
            ("rows_measured", &self.rows_measured),
            ("bytes_written", &self.bytes_written),
            ("bytes_spilled", &self.bytes_spilled),
            ("spill_time", &self.spill_time),
            ("load_time", &self.load_time),
            ("encode_time", &self.encode_time),
        ]
    }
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
