//! The rows of the history, as SQLite, JSON and SQL results have them.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType::{self, Int64, Utf8};
use arrow::datatypes::{Field, Schema, TimeUnit};
use chrono::Utc;
use icefold_base::Result;
use icefold_table::schema::UTC;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use crate::failure::Failure;
use crate::log::format_time;

pub(crate) trait Record: Serialize + DeserializeOwned + Sync {
    const TABLE: &str;

    /// In the table's order.
    fn columns() -> Vec<(&'static str, DataType)>;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    #[default]
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) id: String,
    pub(crate) table_name: String,
    pub(crate) table_uuid: String,
    pub(crate) work: String,
    pub(crate) trigger: String,
    pub(crate) reason: String,
    pub(crate) state: State,
    pub(crate) started_at: String,
    pub(crate) elapsed_ms: u64,
    /// Not stored.
    pub(crate) progress: Option<f64>,
    pub(crate) files_removed: u64,
    pub(crate) files_added: u64,
    pub(crate) bytes_rewritten: u64,
    #[serde(serialize_with = "as_text")]
    pub(crate) snapshot_id: Option<i64>,
    pub(crate) note: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Query {
    pub(crate) id: String,
    pub(crate) source: String,
    pub(crate) sql: String,
    pub(crate) state: State,
    pub(crate) started_at: String,
    pub(crate) elapsed_ms: u64,
    pub(crate) rows: u64,
    pub(crate) files_read: u64,
    pub(crate) files_skipped: u64,
    pub(crate) error: Option<String>,
    /// The script that runs it again with the same meaning, if that can be shown whole. It is stored apart.
    pub(crate) recall: Option<String>,
    /// Whether the client was given only the first `rows`. It is stored apart too.
    #[serde(default)]
    pub(crate) truncated: bool,
}

/// A row for [`Query::truncated`].
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Cut {
    pub(super) query_id: String,
}

impl Record for Cut {
    const TABLE: &str = "cuts";

    fn columns() -> Vec<(&'static str, DataType)> {
        typed(Utf8, &["query_id"])
    }
}

/// A row for [`Query::recall`].
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Recall {
    pub(super) query_id: String,
    pub(super) script: String,
}

impl Record for Recall {
    const TABLE: &str = "recalls";

    fn columns() -> Vec<(&'static str, DataType)> {
        typed(Utf8, &["query_id", "script"])
    }
}

/// The columns that one scan could have skipped files by.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Filter {
    pub(crate) query_id: String,
    pub(crate) table_uuid: String,
    /// A JSON array of names.
    pub(crate) columns: String,
}

/// Browsers round numbers of this size.
fn as_text<S: Serializer>(id: &Option<i64>, serializer: S) -> Result<S::Ok, S::Error> {
    id.map(|id| id.to_string()).serialize(serializer)
}

fn typed(kind: DataType, names: &[&'static str]) -> Vec<(&'static str, DataType)> {
    names.iter().map(|&name| (name, kind.clone())).collect()
}

fn start() -> Vec<(&'static str, DataType)> {
    typed(DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())), &["started_at"])
}

impl State {
    pub(crate) fn after(failure: Option<&Failure>) -> Self {
        failure.map_or(Self::Succeeded, |failure| if failure.is_cancelled() { Self::Cancelled } else { Self::Failed })
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl Record for Run {
    const TABLE: &str = "runs";

    fn columns() -> Vec<(&'static str, DataType)> {
        let texts = typed(Utf8, &["id", "table_name", "table_uuid", "work", "trigger", "reason", "state"]);
        let numbers = typed(Int64, &["elapsed_ms", "files_removed", "files_added", "bytes_rewritten", "snapshot_id"]);
        [texts, start(), numbers, typed(Utf8, &["note"])].concat()
    }
}

impl Query {
    pub(crate) fn new(source: &str, sql: &str) -> Self {
        let (id, started_at) = (uuid::Uuid::new_v4().to_string(), format_time(Utc::now()));
        Self { id, source: source.into(), sql: sql.into(), started_at, ..Self::default() }
    }
}

impl Record for Query {
    const TABLE: &str = "queries";

    fn columns() -> Vec<(&'static str, DataType)> {
        let numbers = typed(Int64, &["elapsed_ms", "rows", "files_read", "files_skipped"]);
        [typed(Utf8, &["id", "source", "sql", "state"]), start(), numbers, typed(Utf8, &["error"])].concat()
    }
}

impl Filter {
    /// From a scan report, if its filter narrows any column.
    pub(crate) fn of_scan(report: &Value) -> Option<Self> {
        let columns = narrowed_by(&report["filter"]);
        let table_uuid = report["metadata"]["table-uuid"].as_str().filter(|_| !columns.is_empty())?.into();
        Some(Self { query_id: String::new(), table_uuid, columns: Value::from_iter(columns).to_string() })
    }

    pub(crate) fn names(&self) -> Vec<String> {
        serde_json::from_str(&self.columns).unwrap_or_default()
    }
}

fn narrowed_by(filter: &Value) -> BTreeSet<&str> {
    match filter["type"].as_str() {
        Some("and") => &narrowed_by(&filter["left"]) | &narrowed_by(&filter["right"]),
        Some("or") => &narrowed_by(&filter["left"]) & &narrowed_by(&filter["right"]),
        Some("in" | "lt" | "lt-eq" | "gt" | "gt-eq" | "is-null") => filter["term"].as_str().into_iter().collect(),
        _ => BTreeSet::new(),
    }
}

impl Record for Filter {
    const TABLE: &str = "filters";

    fn columns() -> Vec<(&'static str, DataType)> {
        typed(Utf8, &["query_id", "table_uuid", "columns"])
    }
}

/// The fields of `rows` that `columns` name.
pub(crate) fn to_batch(columns: Vec<(&str, DataType)>, rows: &[impl Serialize]) -> Result<RecordBatch> {
    let fields = Vec::from_iter(columns.into_iter().map(|(name, kind)| Field::new(name, kind, true)));
    let schema = Arc::new(Schema::new(fields));
    let mut decoder = arrow::json::ReaderBuilder::new(schema.clone()).build_decoder()?;
    decoder.serialize(rows)?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema)))
}
