//! The names of the options of `OPTIMIZE`, for [`RewriteDataFiles::option`](super::RewriteDataFiles::option).
//!
//! Sizes may be written like `128MB`.

macro_rules! names {
    ($($constant:ident = $name:literal: $meaning:literal,)*) => {
        $(#[doc = $meaning] pub const $constant: &str = $name;)*
        pub(super) const ALL: &[&str] = &[$($name),*];
    };
}

names! {
    TARGET_FILE_SIZE_BYTES = "target-file-size-bytes": "The size of the new files. By default the table's own target.",
    TARGET_FILE_SIZE = "target-file-size": "Another name for [`TARGET_FILE_SIZE_BYTES`].",
    MIN_FILE_SIZE_BYTES = "min-file-size-bytes": "A smaller file is a candidate. By default 75% of the target.",
    FILE_SIZE_THRESHOLD = "file-size-threshold": "As Trino has it: a smaller file is a candidate, unless it is near the target already.",
    MAX_FILE_SIZE_BYTES = "max-file-size-bytes": "A larger file is split. By default 180% of the target.",
    MIN_INPUT_FILES = "min-input-files": "How many small files are worth packing even if they do not fill one. By default 5.",
    REWRITE_ALL = "rewrite-all": "Whether every file that the filter chooses is rewritten.",
    DELETE_FILE_THRESHOLD = "delete-file-threshold": "A file with this many delete files is rewritten.",
    DELETE_RATIO_THRESHOLD = "delete-ratio-threshold": "A file with this share of its rows deleted is rewritten. By default 0.3.",
    MAX_FILE_GROUP_SIZE_BYTES = "max-file-group-size-bytes": "The most bytes in a group. By default 100 GB. A clustered partition is still cut as a whole.",
    MAX_FILE_GROUP_INPUT_FILES = "max-file-group-input-files": "The most files in a group.",
    MAX_FILES_TO_REWRITE = "max-files-to-rewrite": "The most files in all.",
    MAX_BYTES_TO_REWRITE = "max-bytes-to-rewrite": "The most bytes in all, spent where they gain most.",
    MAX_CONCURRENT_FILE_GROUP_REWRITES = "max-concurrent-file-group-rewrites": "The most groups at once, memory permitting.",
    REWRITE_JOB_ORDER = "rewrite-job-order": "`none`, `bytes-asc`, `bytes-desc`, `files-asc` or `files-desc`.",
    PARTIAL_PROGRESS_ENABLED = "partial-progress.enabled": "Whether groups are committed in batches as they finish.",
    PARTIAL_PROGRESS_MAX_COMMITS = "partial-progress.max-commits": "The most batches. By default 10.",
    PARTIAL_PROGRESS_MAX_FAILED_COMMITS = "partial-progress.max-failed-commits": "More failed batches than this is an error.",
    USE_STARTING_SEQUENCE_NUMBER = "use-starting-sequence-number": "Whether concurrent equality deletes reach the new files, rather than conflict.",
    OUTPUT_SPEC_ID = "output-spec-id": "The partition spec of the new files. By default the current one.",
    REMOVE_DANGLING_DELETES = "remove-dangling-deletes": "Whether one more commit drops dead delete files throughout the table.",
    DRY_RUN = "dry-run": "Whether to report what would be rewritten, and write nothing.",
    BRANCH = "branch": "The branch to rewrite. By default main.",
}

/// Names one of the rules of health. The statement replaces it by other options, so the builder does not take it.
pub(crate) const DUE: &str = "due";

/// Accepted so that Spark's scripts run, and reported as ignored.
pub(super) const SPARK_ONLY: &[&str] =
    &["compression-factor", "shuffle-partitions-per-file", "var-length-contribution", "max-output-size"];

/// Those that mean nothing for delete files.
pub(super) const FOR_DATA_ONLY: &[&str] = &[
    FILE_SIZE_THRESHOLD,
    DELETE_FILE_THRESHOLD,
    DELETE_RATIO_THRESHOLD,
    MAX_BYTES_TO_REWRITE,
    USE_STARTING_SEQUENCE_NUMBER,
    OUTPUT_SPEC_ID,
    REMOVE_DANGLING_DELETES,
    DRY_RUN,
    BRANCH,
];
