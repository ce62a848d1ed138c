//! Manifests and manifest lists, read and written by field id.
//!
//! See <https://iceberg.apache.org/spec/#manifests>.

mod avro_schemas;
mod list;
mod names;
mod read;
mod write;

use std::sync::Arc;

use iceberg::spec::PrimitiveType;
use icefold_base::file_name::FileName;
pub use list::encode_list;
pub use list::{Counts, FieldSummary, ManifestFile};
pub use names::{Named, names_in};
pub use read::Stats;
use serde::{Deserialize, Serialize};
pub use write::ManifestWriter;

use crate::partition::Partition;
use crate::predicate::{Claims, Summary};
use crate::schema::DELETED_FILE_PATH;
use crate::value::Value;

/// What a file holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// Rows.
    Data,
    /// Positions of deleted rows, in a delete file or a deletion vector.
    PositionDeletes,
    /// Keys of deleted rows.
    EqualityDeletes,
}

/// What a snapshot did with a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    /// Kept it.
    Existing,
    /// Added it.
    Added,
    /// Removed it.
    Deleted,
}

/// A data or delete file, as a manifest describes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are those of the specification's data_file")]
pub struct DataFile {
    pub content: Content,
    pub path: Arc<str>,
    /// In upper case.
    pub format: Arc<str>,
    pub partition: Partition,
    pub record_count: u64,
    /// Set if the count is zero, or other metadata contradicts it, and the file has not been asked yet.
    pub is_count_in_doubt: bool,
    pub size: u64,
    /// Ordered by field id.
    pub columns: Vec<ColumnStats>,
    pub key_metadata: Option<Box<[u8]>>,
    pub split_offsets: Vec<i64>,
    pub equality_ids: Vec<i32>,
    pub sort_order_id: Option<i32>,
    pub first_row_id: Option<i64>,
    pub referenced_data_file: Option<Arc<str>>,
    pub content_offset: Option<i64>,
    pub content_size: Option<i64>,
}

/// What a manifest knows of one column of one file. Bounds are in Iceberg's binary form.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "one entry of each of the specification's metrics maps")]
pub struct ColumnStats {
    pub id: i32,
    pub size: Option<i64>,
    pub values: Option<i64>,
    pub nulls: Option<i64>,
    pub nans: Option<i64>,
    pub lower: Option<Box<[u8]>>,
    pub upper: Option<Box<[u8]>>,
}

/// A manifest's entry for a file, with everything inherited filled in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// What the manifest's snapshot did with the file.
    pub status: Status,
    /// The snapshot that added the file, or that removed it.
    pub snapshot_id: i64,
    /// The data sequence number, which decides what deletes apply.
    pub sequence_number: i64,
    /// The sequence number of the commit that added the file. Old writers left it out.
    pub file_sequence_number: Option<i64>,
    /// The file.
    pub file: DataFile,
}

/// Tells a file from every other. Deletion vectors share their Puffin files.
pub type FileId = (Arc<str>, Option<i64>);

impl DataFile {
    /// A Parquet data file without statistics.
    pub fn new(path: Arc<str>, partition: Partition) -> Self {
        Self {
            content: Content::Data,
            path,
            format: "PARQUET".into(),
            partition,
            record_count: 0,
            is_count_in_doubt: false,
            size: 0,
            columns: Vec::new(),
            key_metadata: None,
            split_offsets: Vec::new(),
            equality_ids: Vec::new(),
            sort_order_id: None,
            first_row_id: None,
            referenced_data_file: None,
            content_offset: None,
            content_size: None,
        }
    }

    /// What tells this file from every other.
    pub fn id(&self) -> FileId {
        (self.path.clone(), self.content_offset)
    }

    /// Whether this is in the one format that is written.
    pub fn is_parquet(&self) -> bool {
        &*self.format == "PARQUET"
    }

    /// Whether this is a deletion vector.
    pub fn is_deletion_vector(&self) -> bool {
        self.content == Content::PositionDeletes && &*self.format == "PUFFIN"
    }

    /// The statistics of a column.
    pub fn column(&self, id: i32) -> Option<&ColumnStats> {
        self.columns.binary_search_by_key(&id, |column| column.id).ok().map(|at| &self.columns[at])
    }

    /// What a column may hold, going by its statistics. [`crate::TableVersion::summary`] checks them against the schema too.
    pub fn summary(&self, id: i32, kind: &PrimitiveType) -> Summary {
        self.checked_summary(id, kind, false)
    }

    pub(crate) fn checked_summary(&self, id: i32, kind: &PrimitiveType, is_required: bool) -> Summary {
        let Some(&ColumnStats { values, nulls, nans, ref lower, ref upper, .. }) = self.column(id) else {
            return Summary::unknown(kind);
        };
        // Java combines the bounds of a file's row groups as if UUIDs were signed, which can leave values out.
        let is_sound =
            *kind != PrimitiveType::Uuid || self.split_offsets.len() == 1 || FileName::of(&self.path).is_some();
        let bound = |bytes: &Option<Box<[u8]>>| Value::from_bytes(bytes.as_deref().filter(|_| is_sound)?, kind);
        let (rows, lower, upper) = (self.record_count, bound(lower), bound(upper));
        let claims = Claims { rows, is_required, values, nulls, nans, lower, upper };
        claims.summary(kind).unwrap_or_else(|| Summary::unknown(kind))
    }

    /// The one data file that this position delete file or deletion vector refers to, if metadata says so.
    pub fn only_target(&self) -> Option<&str> {
        if self.content != Content::PositionDeletes {
            return None;
        }
        self.referenced_data_file.as_deref().or_else(|| {
            let paths = self.column(DELETED_FILE_PATH).filter(|paths| paths.lower == paths.upper)?;
            std::str::from_utf8(paths.lower.as_deref()?).ok()
        })
    }
}
