//! What a host can hear of a statement while it runs.

use std::fmt;
use std::time::Duration;

use icefold_commit::Committed;
use icefold_table::Table;
use icefold_table::predicate::Predicate;
use icefold_table::scan::ScanPlan;
use serde_json::{Map, Value, json};

/// Hears of progress, notices and metrics. Its methods are called on the statement's own tasks, so keep them quick.
pub trait Listener: Send + Sync {
    /// Called a few times a second during a rewrite.
    fn progress(&self, _progress: &Progress) {}

    /// Something that a user should know, and that is no error.
    fn notice(&self, _message: &str) {}

    /// Called after each scan is planned and after each commit.
    fn report(&self, _report: &Report) {}
}

/// How far a rewrite has come.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Progress {
    /// The table.
    pub table: String,
    /// The rows of the chosen files.
    pub rows: u64,
    /// The rows read so far.
    pub rows_read: u64,
    /// The rows written so far.
    pub rows_written: u64,
}

/// A scan report or a commit report, with the field names of the Iceberg REST catalog's metrics endpoint.
#[derive(Clone)]
pub struct Report {
    json: Value,
    /// A query's table and what it wants of it, with the constants that the report itself leaves out.
    pub(crate) wanted: Option<(Table, Predicate)>,
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Report").field(&self.json).finish()
    }
}

fn counter(name: &str, value: u64) -> (String, Value) {
    (name.into(), json!({"unit": if name.ends_with("bytes") { "bytes" } else { "count" }, "value": value}))
}

fn timer(name: &str, duration: Duration) -> (String, Value) {
    (name.into(), json!({"time-unit": "nanoseconds", "count": 1, "total-duration": duration.as_nanos() as u64}))
}

impl Report {
    fn new(json: Value) -> Self {
        Self { json, wanted: None }
    }

    /// The same, for a query that wants the rows of `table` which match `predicate`.
    pub(crate) fn of_query(self, table: &Table, predicate: &Predicate) -> Self {
        Self { wanted: Some((table.clone(), predicate.clone())), ..self }
    }

    /// The report, as it would be posted.
    pub fn as_json(&self) -> &Value {
        &self.json
    }

    /// The snapshot that was committed, if this is a commit report.
    pub fn committed_snapshot_id(&self) -> Option<i64> {
        self.json["snapshot-id"].as_i64().filter(|_| self.json["report-type"] == "commit-report")
    }

    pub(crate) fn scan(
        table: &Table,
        snapshot_id: i64,
        filter: Value,
        fields: &[iceberg::spec::NestedFieldRef],
        plan: &ScanPlan,
    ) -> Self {
        let counts = &plan.counts;
        let deletes: std::collections::HashMap<_, _> =
            plan.tasks.iter().flat_map(|t| &t.deletes).map(|d| (d.file.id(), &d.file)).collect();
        let count = |is_wanted: fn(&icefold_table::manifest::DataFile) -> bool| {
            deletes.values().filter(|file| is_wanted(file)).count() as u64
        };
        let metrics = Map::from_iter([
            timer("total-planning-duration", counts.planning_time),
            counter("result-data-files", plan.tasks.len() as u64),
            counter("skipped-data-files", counts.data_files.saturating_sub(plan.tasks.len() as u64)),
            counter("result-delete-files", deletes.len() as u64),
            counter("skipped-delete-files", counts.delete_files.saturating_sub(deletes.len() as u64)),
            counter("total-data-manifests", counts.data_manifests),
            counter("scanned-data-manifests", counts.data_manifests_read),
            counter("skipped-data-manifests", counts.data_manifests - counts.data_manifests_read),
            counter("total-delete-manifests", counts.delete_manifests),
            counter("scanned-delete-manifests", counts.delete_manifests_read),
            counter("skipped-delete-manifests", counts.delete_manifests - counts.delete_manifests_read),
            counter("total-file-size-in-bytes", plan.tasks.iter().map(|task| task.file().size).sum()),
            counter(
                "total-delete-file-size-in-bytes",
                deletes.values().map(|file| file.content_size.map_or(file.size, |s| s as u64)).sum(),
            ),
            counter("indexed-delete-files", deletes.len() as u64),
            counter("equality-delete-files", count(|file| !file.equality_ids.is_empty())),
            counter(
                "positional-delete-files",
                count(|file| file.equality_ids.is_empty() && !file.is_deletion_vector()),
            ),
            counter("dvs", count(|file| file.is_deletion_vector())),
        ]);
        Self::new(json!({
            "report-type": "scan-report",
            "table-name": table.name().to_string(),
            "snapshot-id": snapshot_id,
            "filter": filter,
            "schema-id": table.metadata().current_schema_id(),
            "projected-field-ids": Vec::from_iter(fields.iter().map(|field| field.id)),
            "projected-field-names": Vec::from_iter(fields.iter().map(|field| &field.name)),
            "metrics": metrics,
            "metadata": {"table-uuid": table.metadata().uuid().to_string()},
        }))
    }

    pub(crate) fn commit(table: &Table, committed: &Committed) -> Self {
        let summary = committed.snapshot.summary();
        let counted = summary.additional_properties.iter().filter(|(key, _)| *key != "changed-partition-count");
        let counters = counted.filter_map(|(key, value)| {
            let name =
                key.replace("deleted-", "removed-").replace("position-", "positional-").replace("-size", "-size-bytes");
            Some(counter(&name, value.parse().ok()?))
        });
        let own = [timer("total-duration", committed.duration), counter("attempts", committed.attempts.into())];
        Self::new(json!({
            "report-type": "commit-report",
            "table-name": table.name().to_string(),
            "snapshot-id": committed.snapshot.snapshot_id(),
            "sequence-number": committed.snapshot.sequence_number(),
            "operation": summary.operation.as_str(),
            "metrics": Map::from_iter(counters.chain(own)),
        }))
    }
}
