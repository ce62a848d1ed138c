//! Remembers an import in a table property, for when the snapshots that show its files have expired.

use iceberg::spec::{MAIN_BRANCH, SnapshotRef};
use icefold_base::{Result, bail};
use icefold_commit::PropertyChange;
use icefold_storage::canonical::{folder_key, prefix_of};
use icefold_storage::{Input, absolute_location};
use icefold_table::TableVersion;

/// An import of one folder, or of some of its partitions.
#[derive(Debug)]
pub struct Receipt {
    /// The property's name.
    key: String,
    oldest: Input,
    /// When the latest file was written.
    newest_ms: i64,
}

impl Receipt {
    /// For the `files` that `filter` has chosen at `path`, unless there are none.
    pub(super) fn new<'a>(
        path: &str,
        filter: &[(String, String)],
        files: impl Iterator<Item = &'a Input> + Clone,
    ) -> Result<Option<Self>> {
        let (location, mut parts) = (absolute_location(path)?, Vec::new());
        parts.extend(filter.iter().map(|(key, value)| format!("{}={value}", key.to_lowercase())));
        parts.sort();
        let source = format!("{}{}{}", prefix_of(&location).1, folder_key(&location), parts.join("/"));
        let key = format!("icefold.imported.{:08x}", crc32fast::hash(source.as_bytes()));
        let newest_ms = files.clone().map(|file| file.modified_ms).max().unwrap_or(0);
        Ok(files.min_by_key(|file| file.modified_ms).map(|oldest| Self { key, oldest: oldest.clone(), newest_ms }))
    }

    /// Fails if the same source was imported before the table's history begins, and some of these files were there then.
    pub fn check(&self, table: &TableVersion) -> Result<()> {
        let earlier = table.properties().get(&self.key).and_then(|text| text.split_once(' '));
        let earlier = earlier.and_then(|(time, newest)| time.parse::<i64>().ok().zip(newest.parse::<i64>().ok()));
        let (Some((imported_ms, newest_ms)), Some(head)) = (earlier, table.head(MAIN_BRANCH)?) else { return Ok(()) };
        // The commit's own check goes by the snapshots, as far as they reach.
        let tells_more = |snapshot: &SnapshotRef| {
            let files = snapshot.summary().additional_properties.get("total-data-files");
            snapshot.timestamp_ms() <= imported_ms || files.is_some_and(|count| count == "0")
        };
        let has_a_past = |oldest: &SnapshotRef| oldest.parent_snapshot_id().is_some() || oldest.sequence_number() > 1;
        let has_expired = table.ancestors(Some(head)).last().is_some_and(has_a_past);
        if has_expired && self.oldest.modified_ms <= newest_ms && !table.ancestors(Some(head)).any(tells_more) {
            bail!(
                AlreadyExists,
                "table {} has imported some of these files before, such as {}; adding them again would repeat their rows",
                table.name(),
                self.oldest.location
            );
        }
        Ok(())
    }

    /// The property that records this import.
    pub fn record(&self, table: &TableVersion) -> PropertyChange {
        let after = format!("{} {}", chrono::Utc::now().timestamp_millis(), self.newest_ms);
        PropertyChange { key: self.key.clone(), before: table.properties().get(&self.key).map(String::from), after }
    }
}
