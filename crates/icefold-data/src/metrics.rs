//! What was read, skipped and written, and how long it took.

use std::sync::Arc;

use icefold_base::metrics::Counter;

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
    /// In nanoseconds, summed over threads.
    pub decode_time: Counter,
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
    /// The part of the sort's time that went to bringing rows together in memory.
    pub load_time: Counter,
    /// Dividing rows into buckets.
    pub repartition: Arc<StageMetrics>,
    /// Cutting buckets into files, and ordering each one's rows.
    pub sort: Arc<StageMetrics>,
    /// Encoding row groups.
    pub encode: Arc<StageMetrics>,
}

/// What one stage on a row's way did. Times are in nanoseconds, summed over threads.
#[derive(Debug, Default)]
#[allow(missing_docs, reason = "each name says what it counts")]
pub struct StageMetrics {
    pub rows: Counter,
    pub time: Counter,
    pub bytes_spilled: Counter,
    pub spill_time: Counter,
}

impl StageMetrics {
    /// Every counter, always in the same order.
    pub fn all(&self) -> [&Counter; 4] {
        [&self.rows, &self.time, &self.bytes_spilled, &self.spill_time]
    }
}

impl ReadMetrics {
    /// Every counter, always in the same order.
    pub fn all(&self) -> [&Counter; 11] {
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
            &self.decode_time,
        ]
    }
}

impl WriteMetrics {
    /// What was written, under the names that EXPLAIN ANALYZE shows.
    pub fn output(&self) -> [(&'static str, &Counter); 6] {
        [
            ("files_written", &self.files_written),
            ("row_groups_written", &self.row_groups_written),
            ("row_groups_copied", &self.row_groups_copied),
            ("rows_written", &self.rows_written),
            ("rows_measured", &self.rows_measured),
            ("bytes_written", &self.bytes_written),
        ]
    }

    /// The stages, in the order that rows pass them.
    pub fn stages(&self) -> [&StageMetrics; 3] {
        [&self.repartition, &self.sort, &self.encode]
    }

    /// Every counter, always in the same order.
    pub fn all(&self) -> impl Iterator<Item = &Counter> {
        let stages = self.stages().into_iter().flat_map(StageMetrics::all);
        self.output().into_iter().map(|named| named.1).chain([&self.load_time]).chain(stages)
    }
}
